"""Numba: parallel loops on all cores, with the fast-math that its reductions need to vectorise."""

import math
from collections.abc import Callable

import numba
import numpy as np
from numba import float32, prange
from workloads import BINS, HIGH, LOW, Array, Job, Shape


def _compiled(
    shape: Callable[..., Shape | int] = lambda x, *_: x.shape, dtype: type = np.float32
) -> Callable[[Callable], Callable[..., Job]]:
    """Makes a workload of a function whose last argument is its result."""

    def decorate(function: Callable) -> Callable[..., Job]:
        jitted = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)(function)

        def workload(*inputs: Array | int) -> Job:
            y = np.empty(shape(*inputs), dtype)
            return lambda: jitted(*inputs, y), lambda: y

        return workload

    return decorate


CORES = numba.get_num_threads()


@_compiled()
def copy(x, y):
    for i in prange(len(y)):
        y[i] = x[i]


@_compiled()
def add(a, b, y):
    for i in prange(len(y)):
        y[i] = a[i] + b[i]


@_compiled()
def chain(x, y):
    for i in prange(len(y)):
        y[i] = math.tanh((x[i] * float32(1.5) + float32(0.25)) * x[i] - float32(0.5))


@_compiled(lambda x: 1)
def total(x, y):
    result = float32(0)
    for i in prange(len(x)):
        result += x[i]
    y[0] = result


@_compiled()
def softmax(x, y):
    for i in prange(len(x)):
        peak, total = x[i].max(), float32(0)
        for k in range(x.shape[1]):
            y[i, k] = math.exp(x[i, k] - peak)
            total += y[i, k]
        for k in range(x.shape[1]):
            y[i, k] /= total


@_compiled()
def layer_norm(x, gain, bias, y):
    cols = x.shape[1]
    for i in prange(len(x)):
        mean = squares = float32(0)
        for k in range(cols):
            mean += x[i, k]
        mean /= float32(cols)
        for k in range(cols):
            squares += (x[i, k] - mean) * (x[i, k] - mean)
        scale = float32(1) / math.sqrt(squares / float32(cols) + float32(1e-5))
        for k in range(cols):
            y[i, k] = (x[i, k] - mean) * scale * gain[k] + bias[k]


@_compiled(lambda x: x.shape[1])
def column_sums(x, y):
    parts = np.zeros((CORES, len(y)), np.float32)
    for core in prange(CORES):
        mine = parts[core]
        for i in range(core * len(x) // CORES, (core + 1) * len(x) // CORES):
            for j in range(len(y)):
                mine[j] += x[i, j]
    y[:] = parts.sum(0)


@_compiled(lambda x: x.shape[::-1])
def transpose(x, y):
    for band in prange(len(y) // 64):
        for left in range(0, len(x), 8):
            for i in range(64 * band, 64 * band + 64):
                for j in range(8):
                    y[i, left + j] = x[left + j, i]


@_compiled(lambda x: BINS, np.int64)
def histogram(x, y):
    parts = np.zeros((CORES, BINS + 16), np.int64)
    for core in prange(CORES):
        mine = parts[core]
        for value in x[core * len(x) // CORES : (core + 1) * len(x) // CORES]:
            if LOW <= value <= HIGH:
                mine[min(np.uint32((value - LOW) * (BINS / (HIGH - LOW))), BINS - 1)] += 1
    y[:] = parts.sum(0)[:BINS]


@numba.njit(parallel=True, fastmath=True, cache=True)
def _relax(a, b):
    for i in prange(1, len(a) - 1):
        above, row, below, out = a[i - 1], a[i], a[i + 1], b[i]
        for j in range(len(row) - 2):
            out[j + 1] = float32(0.2) * (
                row[j + 1] + above[j + 1] + below[j + 1] + row[j] + row[j + 2]
            )


def stencil(grid: Array, steps: int) -> Job:
    a, b = grid.copy(), grid.copy()
    return lambda: [(_relax(a, b), _relax(b, a)) for _ in range(steps // 2)], lambda: a


@_compiled(lambda real, imaginary, _: (len(imaginary), len(real)), np.int32)
def mandelbrot(real, imaginary, limit, counts):
    for core in prange(CORES):
        for i in range(core, len(imaginary), CORES):
            for j in range(len(real)):
                x, y, count = real[j], imaginary[i], 0
                while count < limit and x * x + y * y <= float32(4):
                    x, y = x * x - y * y + real[j], float32(2) * x * y + imaginary[i]
                    count += 1
                counts[i, j] = count


@_compiled()
def gravity(at, mass, pull):
    for i in prange(len(mass)):
        x = y = z = float32(0)
        for j in range(len(mass)):
            dx, dy, dz = at[0, j] - at[0, i], at[1, j] - at[1, i], at[2, j] - at[2, i]
            squared = dx * dx + dy * dy + dz * dz + float32(0.01)
            force = mass[j] / (squared * math.sqrt(squared))
            x, y, z = x + force * dx, y + force * dy, z + force * dz
        pull[0, i], pull[1, i], pull[2, i] = x, y, z
