"""Sharing a real GPU with CuPy."""

import gc
import warnings

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel

with warnings.catch_warnings(action="ignore"):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")

pytestmark = pytest.mark.filterwarnings("default")
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
LARGE = 1 << 26  # so that work on it is still running when the host goes on


@kernel
def double(x, y):
    for i in parallel(x.shape):
        y[i] = 2 * x[i]


def place(array):
    return array.data.ptr, array.shape, array.strides


@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:, 2:], np.s_[::2, 1::2], np.s_[:, 3]], ids=str)
def test_a_round_trip_keeps_one_address_and_both_see_writes(gpu, key):
    theirs, expected = cupy.zeros((4, 6), np.float32), GRID.copy()
    x = gpu.array(theirs[key], copy=False)
    assert place(cupy.from_dlpack(x)) == place(cupy.asarray(x)) == place(theirs[key])
    theirs += cupy.asarray(GRID)
    assert np.array_equal(x.numpy(), GRID[key])
    x[...] = expected[key] = -1
    assert np.array_equal(theirs.get(), expected)


def test_a_kernel_takes_its_arrays():
    y = cupy.empty((4, 6), np.float32)
    double(cupy.asarray(GRID), y)
    assert np.array_equal(y.get(), 2 * GRID)


@pytest.mark.parametrize("kind", ["null", "non_blocking", "ptds"])
def test_work_takes_its_turn_on_the_stream_of_the_import(gpu, kind):
    with cupy.cuda.Stream(**{kind: True}):
        theirs = cupy.zeros(LARGE, np.float32)
        x, y = gpu.array(theirs, copy=False), gpu.empty(LARGE)
        for _ in range(10):
            theirs += 1
            double(x, y)
            accel.copy(y, x)
        assert bool((theirs == 2046).all())


def test_an_import_outlives_its_stream(gpu):
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.zeros(LARGE, np.float32)
        for _ in range(50):
            theirs += 1
        x = gpu.array(theirs, copy=False)
    del theirs
    gc.collect()
    double(x, y := gpu.empty(LARGE))
    assert (y.numpy() == 100).all()


def test_an_export_outlives_its_array(gpu):
    theirs = cupy.from_dlpack(gpu.array(GRID))
    gc.collect()
    gpu.zeros(GRID.shape)
    assert np.array_equal(theirs.get(), GRID)
