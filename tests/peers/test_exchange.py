"""Sharing memory with PyTorch and JAX, and Rotate against torch's sampler."""

import gc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import accel_sdk as accel
from accel_sdk.units import Rotate

VIEWS = [np.s_[...], np.s_[1:, 2:], np.s_[::2, 1::2], np.s_[:, 3], np.s_[2, 3, ...]]


def grid():
    return torch.arange(24, dtype=torch.float32).reshape(4, 6).clone()


def place(tensor):
    return tensor.data_ptr(), tensor.shape, tensor.stride()


@pytest.mark.parametrize("key", VIEWS, ids=str)
def test_a_round_trip_keeps_one_address_and_both_sides_see_writes(device, key):
    theirs = torch.zeros(4, 6)
    x = device.array(theirs[key], copy=False)
    assert place(torch.from_dlpack(x)) == place(theirs[key])
    theirs += grid()
    assert np.array_equal(x.numpy(), grid()[key])
    accel.copy(device.zeros(x.shape), x)
    device.synchronize()
    expected = grid()
    expected[key] = 0
    assert torch.equal(theirs, expected)


@pytest.mark.parametrize("key", VIEWS, ids=str)
def test_an_export_outlives_its_array_and_then_lets_go(device, key):
    x = device.array(grid())
    memory, tensor = weakref.ref(x.layout.storage), torch.from_dlpack(x[key].T)
    tensor += 1
    assert np.array_equal(x[key].numpy(), grid()[key] + 1)
    del x
    gc.collect()
    assert memory() is not None
    assert np.array_equal(tensor.numpy().T, grid()[key] + 1)
    del tensor
    assert memory() is None


def test_a_tensor_s_memory_lives_exactly_as_long_as_the_last_view(device):
    host, released = np.ones(6, np.float32), []
    weakref.finalize(host, released.append, "once")
    tensor = torch.from_numpy(host)
    view = device.array(tensor, copy=False)[2:]
    assert view.base is tensor
    del host, tensor
    gc.collect()
    assert not released
    del view
    gc.collect()
    assert released == ["once"]


@pytest.mark.parametrize(
    ("tensor", "reason"),
    [
        (torch.ones(2, requires_grad=True), "gradient"),
        (torch.ones(2, dtype=torch.bfloat16), "dtype"),
    ],
)
def test_what_torch_or_the_sdk_cannot_share_says_why(device, tensor, reason):
    with pytest.raises(accel.UsageError, match=reason):
        device.array(tensor, copy=False)


def test_a_jax_array_is_shared_read_only(device):
    theirs = jnp.arange(6.0)
    x = device.array(theirs, copy=False)
    assert x.readonly
    assert np.from_dlpack(x).ctypes.data == theirs.unsafe_buffer_pointer()
    assert jnp.from_dlpack(x.clone()).tolist() == theirs.tolist()


def test_rotate_matches_grid_sample(device):
    image = torch.rand(1, 1, 64, 64, generator=torch.manual_seed(0))
    cos, sin = np.cos(np.radians(30)), np.sin(np.radians(30))
    turn = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]], dtype=torch.float64)
    places = torch.nn.functional.affine_grid(turn, image.shape, align_corners=False)
    expected = torch.nn.functional.grid_sample(image.double(), places, align_corners=False)
    unit = Rotate(x=device.array(image.permute(0, 2, 3, 1), copy=False), angle=30).init()
    unit.run()
    assert unit.y.numpy()[0, ..., 0] == pytest.approx(expected[0, 0].numpy(), abs=2**-16)
