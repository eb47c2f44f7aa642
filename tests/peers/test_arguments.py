"""PyTorch's tensors and JAX's arrays as a kernel's arguments."""

import jax.numpy as jnp
import pytest
import torch

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel


@kernel
def scale(x, gain, y):
    for i, j in parallel(y.shape):
        y[i, j] = gain * x[i, j]


@pytest.fixture(autouse=True)
def _on_each_device(device, monkeypatch):
    monkeypatch.setenv("ACCEL_DEVICE", device.spec)


def grid():
    return torch.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "source",
    [grid, lambda: grid().T, lambda: grid()[1:, 1:].expand(4, 2), lambda: jnp.asarray(grid())],
    ids=["dense", "transposed", "expanded", "jax"],
)
def test_each_call_reads_and_writes_its_own_tensors(source):
    for gain in (1.0, 2.0, 3.0, 4.0):
        scale(x := source(), gain, y := torch.zeros(x.shape))
        assert y.tolist() == (gain * x).tolist()


def test_what_a_kernel_would_get_wrong_is_refused_after_calls_that_were_not():
    for _ in range(3):
        scale(grid(), 1.0, y := grid())
    with pytest.raises(accel.UsageError, match="writes to `y`, which is read-only"):
        scale(grid(), 1.0, jnp.zeros((2, 3)))
    with pytest.raises(accel.ArgumentError, match=r"pass x\.detach\(\)"):
        scale(grid().requires_grad_(), 1.0, y)
    with pytest.raises(accel.ArgumentError, match="resolve_neg"):
        scale(torch.complex(grid(), grid()).conj().imag, 1.0, y)
    with pytest.raises(accel.ArgumentError, match="`x` is a Tensor that cannot be used"):
        scale(grid().bfloat16(), 1.0, y)
