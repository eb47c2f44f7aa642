import numpy as np
import pytest

from accel_sdk.lang import argmax, argmin, kernel, parallel


@kernel
def search_rows(x, first, last):
    for i in parallel(len(x)):
        first[i] = argmax(x[i, k] for k in range(3, x.shape[1]))
        last[i] = argmin(x[i, k] for k in range(3, x.shape[1]))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("length", [2050, 2051, 5000])
def test_a_search_by_blocks_finds_the_first_extreme(cpu, dtype, length):
    x = np.random.default_rng(0).integers(-9, 9, (8, length)).astype(dtype)
    low, high = (-np.inf, np.nan) if dtype is np.float32 else (-128, 127)
    x[0], x[1], x[2, -1], x[3, [1500, 1026, -1]], x[4, [2000, -2]] = low, high, 50, high, low
    first, last = cpu.empty(8, np.int64), cpu.empty(8, np.int64)
    search_rows(cpu.array(x), first, last)
    assert first.numpy().tolist() == x[:, 3:].argmax(1).tolist()
    assert last.numpy().tolist() == x[:, 3:].argmin(1).tolist()
