"""Loops that the cpu schedule passes through buffers keep their meaning, at every edge of those."""

import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.lang import argmax, atomic_add, atomic_max, kernel, parallel, random_bits
from accel_sdk.runtime.backends import tuning


@pytest.fixture(params=[0, 1 << 40], ids=["streamed", "cached"])
def cpu(opencl, request):
    tuning.attempt(opencl, {"cache_bytes": request.param, "chunk": 1 << 12})
    yield opencl
    tuning.attempt(opencl, {})


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-99, 100, shape).astype(dtype)


def fenced(device, shape, dtype, offset):
    """An array in the middle of sevens, and a function that reads it once they are seen intact."""
    size = int(np.prod(shape))
    whole = device.array(np.full(size + 80, 7, dtype))

    def read():
        values = whole.numpy()
        assert (np.delete(values, np.s_[offset : offset + size]) == 7).all()
        return values[offset : offset + size].reshape(shape)

    return whole[offset : offset + size].reshape(shape), read


@kernel
def rows(x, gain, y, kept, best):
    for i in parallel(len(x)):
        total = sum(x[i, k] for k in range(x.shape[1]))
        best[i] = argmax(x[i, k] for k in range(x.shape[1]))
        for k in parallel(x.shape[1]):
            y[i, k] = (x[i, k] - total) * gain[k]
            if x[i, k] > 0:
                kept[i, k] = -x[i, k]


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_short_rows_of_every_length(cpu, dtype):
    for length in range(1, 35):
        for count in (32, 33, 65, 1031):
            x, gain = integers(count, length, dtype=dtype), integers(length, dtype=dtype)
            (y, read_y), (kept, read_kept) = (fenced(cpu, x.shape, dtype, n) for n in (length, 3))
            rows(cpu.array(x), cpu.array(gain), y, kept, best := cpu.empty(count, np.int64))
            np.testing.assert_array_equal(read_y(), (x - x.sum(1, keepdims=True)) * gain)
            np.testing.assert_array_equal(read_kept(), np.where(x > 0, -x, 7))
            np.testing.assert_array_equal(best.numpy(), x.argmax(1))


@kernel
def combine(a, b, y):
    for i in parallel(y.shape):
        y[i] = a[i] - b[i]


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_results_are_whole_at_any_alignment(cpu, dtype):
    for offset in range(0, 40, 3):
        for shape in [(1, 127), (3, 129), (2, 513), (1, 20_011)]:
            a, b = integers(*shape, dtype=dtype), integers(shape[0], shape[1] + 1, dtype=dtype)
            y, read = fenced(cpu, shape, dtype, offset)
            combine(cpu.array(a), cpu.array(b)[:, 1:], y)
            np.testing.assert_array_equal(read(), a - b[:, 1:])


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_tiles_are_turned_whichever_array_runs_the_other_way(cpu, dtype):
    for m, n in [(2, 2), (15, 17), (16, 128), (129, 31), (257, 300)]:
        a, b = integers(2, m, n, dtype=dtype), integers(2, n, m, dtype=dtype)
        here, there = cpu.array(a), cpu.array(b).transpose(0, 2, 1)
        y, read = fenced(cpu, a.shape, dtype, 5)
        combine(here, there, y)
        np.testing.assert_array_equal(read(), a - b.transpose(0, 2, 1))
        y, read = fenced(cpu, b.shape, dtype, 5)
        combine(here, there, y.transpose(0, 2, 1))
        np.testing.assert_array_equal(read(), a.transpose(0, 2, 1) - b)


@kernel
def draw(y, seed, start):
    for i in parallel(len(y)):
        pair = 2 * (start + i)
        y[i] = random_bits(seed, start + i) ^ random_bits(seed, pair) + random_bits(seed, pair + 1)


@pytest.mark.parametrize("start", [0, 1, 2, 3, 2**34 - 5, 2**63 - 7, 2**64 - 601])
def test_random_words_are_those_of_their_counters_across_carries(cpu, start):
    for count in (1, 5, 512, 513, 3001):
        draw(y := cpu.empty(count, np.uint32), np.uint64(9), np.uint64(start))
        counters, bits = np.arange(count, dtype=np.uint64) + start, ir.PRIMITIVES["random_bits"]
        one, even, odd = (
            bits.numpy(np.uint64(9), c) for c in (counters, 2 * counters, 2 * counters + 1)
        )
        np.testing.assert_array_equal(y.numpy(), one ^ even + odd)


@kernel
def scatter(x, counts, peaks):
    for i in parallel(len(x)):
        atomic_add(counts, x[i] & 3, 1)
        if x[i] > 0:
            atomic_add(counts, x[i] & 3, 1)
        elif x[i] < -50:
            atomic_max(peaks, x[i] & 1, -x[i])


def test_deferred_atomics_happen_only_where_they_were_reached(cpu):
    for count in (1, 511, 513, 20_011):
        x, counts, peaks = integers(count, dtype=np.int32), np.zeros(4, "i4"), np.zeros(2, "i4")
        scatter(cpu.array(x), counts, peaks)
        np.testing.assert_array_equal(counts, np.bincount(x & 3, 1 + (x > 0), 4))
        assert peaks.tolist() == [(-x[(x < -50) & (x & 1 == n)]).max(initial=0) for n in (0, 1)]


@kernel
def columns(x, y):
    for j in parallel(len(y)):
        y[j] = sum(x[i, j] for i in range(len(x)))


def test_column_sums_take_every_row_once(cpu):
    for shape in [(0, 9), (7, 8), (8, 65), (23, 4097), (17, 9001)]:
        columns(cpu.array(x := integers(*shape)), y := cpu.empty(shape[1]))
        np.testing.assert_array_equal(y.numpy(), x.sum(0))
