"""Calls that follow others like them, whose launch is given new arguments in place."""

import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel


@kernel
def mix(flag, x, small, gain, y, half):
    for i in parallel(len(y)):
        y[i] = gain * x[i] + small if flag else 0
    half[0] = gain


@kernel
def gather(x, at, y):
    for i in parallel(len(y)):
        y[i] = x[at[i]]


def as_tensor(array):
    interface = array.__cuda_array_interface__
    return types.SimpleNamespace(__cuda_array_interface__=interface, array=array)


def test_queued_calls_each_keep_their_own_arrays_and_scalars(gpu):
    x, y = gpu.array(np.arange(12, dtype=np.float32)), gpu.zeros((8, 4), np.float32)
    halves = [gpu.zeros(1, np.float16) for _ in y]
    for n, row in enumerate(y):
        mix(n != 5, x[n : n + 4], np.int8(-n), n + 0.5, row, halves[n])
    wanted = [(n != 5) * ((n + 0.5) * np.arange(n, n + 4) - n) for n in range(8)]
    assert_array_equal(y.numpy(), wanted)
    assert [float(half) for half in halves] == [n + 0.5 for n in range(8)]


def test_a_guard_fails_only_in_the_call_that_has_a_bad_index(gpu):
    x, y = gpu.array([5, 6]), gpu.zeros(1, np.int64)
    for _ in range(3):
        gather(x, gpu.array([1]), y)
        assert y.numpy() == 6
        gather(x, gpu.array([2]), y)
        with pytest.raises(accel.BoundsError):
            gpu.synchronize()


def test_a_tensor_picks_its_gpu_and_ndarrays_are_copied_there(gpu, monkeypatch):
    monkeypatch.setenv("ACCEL_DEVICE", "numpy")
    for n in range(3):
        gather(as_tensor(gpu.array([5, 6, 7])), np.array([n]), y := np.zeros(1, np.int64))
        assert y == 5 + n
