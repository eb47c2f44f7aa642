"""Sharing a real GPU with torch."""

import gc
import warnings

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel

with warnings.catch_warnings(action="ignore"):
    torch = pytest.importorskip("torch", reason="torch is not installed")

pytestmark = [
    pytest.mark.filterwarnings("default"),
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch has no CUDA"),
]
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
LARGE = 1 << 26  # so that work on it is still running when the host goes on


@kernel
def double(x, y):
    for i in parallel(x.shape):
        y[i] = 2 * x[i]


def place(tensor):
    return tensor.data_ptr(), tensor.shape, tensor.stride()


@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:, 2:], np.s_[::2, 1::2], np.s_[:, 3]], ids=str)
def test_a_round_trip_keeps_one_address_and_both_see_writes(gpu, key):
    theirs, expected = torch.zeros(4, 6, device="cuda"), GRID.copy()
    x = gpu.array(theirs[key], copy=False)
    assert place(torch.from_dlpack(x)) == place(theirs[key])
    theirs += torch.tensor(GRID, device="cuda")
    assert np.array_equal(x.numpy(), GRID[key])
    x[...] = expected[key] = -1
    assert np.array_equal(theirs.cpu().numpy(), expected)


def test_work_keeps_its_order_with_the_default_stream(gpu):
    theirs = torch.zeros(LARGE, device="cuda")
    x, y = gpu.array(theirs, copy=False), gpu.empty(LARGE)
    for _ in range(10):
        theirs += 1
        double(x, y)
        accel.copy(y, x)
    assert bool((theirs == 2046).all())


def test_a_kernel_takes_tensors_that_another_stream_is_filling():
    with torch.cuda.stream(torch.cuda.Stream()):
        x, y = torch.zeros(LARGE, device="cuda"), torch.empty(LARGE, device="cuda")
        double(x, y)  # compiled now, so that the next call is quick
        for _ in range(50):
            x += 1
        double(x, y)
        assert bool((y == 100).all())


def test_an_export_makes_another_stream_wait_and_outlives_its_array(gpu):
    x, y = gpu.empty(LARGE), gpu.empty(LARGE)
    x[...] = 1
    for _ in range(10):
        double(x, y)
        double(y, x)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(x)
        assert bool((tensor == 2**20).all())
    del x
    gc.collect()
    gpu.zeros(LARGE)
    assert bool((tensor == 2**20).all())


def test_torch_does_not_reuse_a_dropped_tensor_while_it_is_being_read(gpu):
    y, stream = gpu.empty(LARGE), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = gpu.array(torch.ones(LARGE, device="cuda"), copy=False)
        for _ in range(50):
            double(x, y)
        del x
        torch.zeros(LARGE, device="cuda")
    assert (y.numpy() == 2).all()


def test_products_in_a_graph_and_torch_s_own_take_turns(gpu):
    one = np.float32([[1, 1], [0, 1]])
    theirs = torch.tensor(one, device="cuda")
    x, y, factor = gpu.array(theirs, copy=False), gpu.empty((2, 2)), gpu.array(one)
    step = accel.repeat(4, accel.matmul.bind(x, factor, y), accel.copy.bind(y, x))
    for _ in range(3):
        step()
        theirs.copy_(theirs @ torch.from_dlpack(factor))
    assert theirs.tolist() == [[1, 16], [0, 1]]
