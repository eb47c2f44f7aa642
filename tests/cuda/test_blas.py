"""`accel.matmul` goes to cuBLAS wherever that gives what the kernel's body would."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import accel_sdk as accel
from accel_cuda import blas
from codegen.gpu_cases import numbers


@pytest.fixture
def gemms(gpu, monkeypatch):
    if gpu.driver.blas is None:
        pytest.skip("cuBLAS is not installed")
    calls, real = [], blas.Blas._call

    def spy(self, name, *arguments):
        calls.extend([name] * ("gemm" in name))
        real(self, name, *arguments)

    monkeypatch.setattr(blas.Blas, "_call", spy)
    return calls


def laid_out(device, matrix, order):
    """By rows or by columns, as part of a larger array."""
    if order == "F":
        return laid_out(device, matrix.T, "C").T
    return device.array(np.pad(matrix, 1, constant_values=np.nan))[1:-1, 1:-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "n", "k"), [(3, 5, 4), (1, 5, 4), (3, 1, 4), (3, 5, 1), (1, 1, 1)])
def test_every_layout(gpu, gemms, dtype, m, n, k):
    a, b, c = numbers(m, k, dtype=dtype), numbers(k, n, dtype=dtype), numbers(m, n, dtype=dtype)
    for orders in itertools.product("CF", repeat=3):
        left, right, out = map(laid_out, [gpu] * 3, (a, b, c), orders)
        accel.matmul(left, right, out, alpha=2, beta=-0.5)
        assert_array_equal(out.numpy(), 2 * a @ b - 0.5 * c)
        assert np.isnan(out.base.numpy()).sum() == out.base.size - m * n
    assert len(gemms) == 8


def test_float32_keeps_all_its_bits(gpu, gemms):
    a, out = np.eye(256, dtype=np.float32) * np.float32(1 + 2**-20), gpu.empty((256, 256))
    accel.matmul(gpu.array(a), gpu.array(np.eye(256, dtype=np.float32)), out)
    assert_array_equal(out.numpy(), a)
    assert gemms == ["Sgemm_v2"]


def test_a_product_in_a_graph_replays(gpu, gemms):
    x, y = gpu.array(np.float32([[1, 1], [0, 1]])), gpu.empty((2, 2))
    one = x.clone()
    accel.repeat(6, accel.matmul.bind(x, one, y), accel.copy.bind(y, x))()
    assert x.numpy().tolist() == [[1, 7], [0, 1]]
    assert len(gemms) == 3  # twice directly, and once to record it


@pytest.mark.parametrize(
    ("take", "alpha"),
    [(np.s_[::2, ::2], 1), (np.s_[2::-1, :3], 1), (np.s_[:3, :0], 1), (np.s_[:3, :3], 0)],
    ids=["strided", "reversed", "no terms", "zero times NaN"],
)
def test_the_body_does_what_cublas_would_not(gpu, gemms, take, alpha):
    a = numbers(6, 6)
    a[0, 0] = np.nan
    b, out = numbers(a[take].shape[1], 4), gpu.empty((3, 4))
    accel.matmul(gpu.array(a)[take], gpu.array(b), out, alpha)
    assert_array_equal(out.numpy(), alpha * (a[take] @ b))
    assert not gemms


def test_the_spec_can_turn_it_off(gemms):
    device, a = accel.device("cuda:0,cublas=off"), numbers(3, 3)
    accel.matmul(device.array(a), device.array(a), out := device.empty((3, 3)))
    assert_array_equal(out.numpy(), a @ a)
    assert not gemms


def test_without_the_library_the_body_runs_unless_the_spec_insists(gpu, gemms, monkeypatch):
    from accel_cuda.backend import CudaBackend

    monkeypatch.setattr(blas, "installed", lambda context: None)
    device, a = (
        accel.Device("cuda:0", "cuda", gpu.info, lambda: CudaBackend().open(0, {})),
        numbers(3, 3),
    )
    accel.matmul(device.array(a), device.array(a), out := device.empty((3, 3)))
    assert_array_equal(out.numpy(), a @ a)
    assert not gemms
    with pytest.raises(accel.DeviceError, match="pip install nvidia-cublas"):
        CudaBackend().open(0, {"cublas": "on"})
