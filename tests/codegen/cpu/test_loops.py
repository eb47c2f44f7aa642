"""Each way that loops are reshaped for speed keeps their meaning."""

import itertools

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_opencl.dialect import OPENCL
from accel_sdk.codegen import CpuSchedule, GpuSchedule
from accel_sdk.codegen.cpu.outer_loops import vectorise_outer_loops
from accel_sdk.codegen.cpu.transpose import tile_transposes
from accel_sdk.lang import argmin, exp, kernel, parallel
from codegen.dumps import CPU, after, blank
from language.agreement import agree, assert_same, on_device, place, together
from language.authors import define


def integers(*shape, dtype=np.float32):
    """Small enough that sums of their products are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("name", ["cbrt", "exp"])
def test_a_dialect_s_override_wins_in_both_schedules(name):
    k = define(f"@kernel\ndef k(x):\n    for i in parallel(len(x)): x[i] = np.{name}(x[i])")
    program = k.bind(accel.device("numpy").zeros(3)).program
    dialect = attrs.evolve(OPENCL, overrides={f"{name}_f32": "return mended(a);"})
    for schedule in (
        CpuSchedule(dialect=dialect, cores=1),
        GpuSchedule(dialect=dialect, cores=1, max_group_size=64, local_bytes=1 << 15),
    ):
        assert "return mended(a);" in schedule.generate([program]).source


@kernel
def product(a, b, bias, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(a[i, k] * b[k, j] for k in range(a.shape[1])) + bias[j]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "layouts", [*itertools.product(["dense", "transposed"], repeat=2)], ids=str
)
def test_products_are_right_at_odd_sizes_in_every_transposition(device, layouts, dtype):
    for m, k, n in [(2, 2, 2), (7, 3, 67), (53, 259, 17), (131, 521, 547), (1031, 5, 3), (3, 0, 2)]:
        a, b, bias = (integers(*shape, dtype=dtype) for shape in [(m, k), (k, n), (n,)])
        y = device.array(np.full((m, n), np.nan, dtype))
        product(place(device, a, layouts[0]), place(device, b, layouts[1]), device.array(bias), y)
        np.testing.assert_array_equal(y.numpy(), a @ b + bias)


@kernel
def correlate(x, w, y):
    for i, f in parallel(y.shape):
        y[i, f] = sum(x[i + u, c] * w[u, c, f] for u in range(len(w)) for c in range(x.shape[1]))


@kernel
def correlate_back(x, y, w):
    for f, u, c in parallel(y.shape[1], len(w), x.shape[1]):
        w[u, c, f] = sum(y[i, f] * x[i + u, c] for i in range(len(y)))


@pytest.mark.parametrize("channels", [2, 3, 19])
def test_products_over_several_axes(device, channels):
    x, w, y = integers(300, channels), integers(5, channels, 21), integers(296, 21)
    forward, back = together(device, [(correlate, x, w, y), (correlate_back, x, y, w)])
    windows = np.lib.stride_tricks.sliding_window_view(x, 5, axis=0)
    np.testing.assert_array_equal(forward[2], np.einsum("icu,ucf->if", windows, w))
    np.testing.assert_array_equal(back[2], np.einsum("icu,if->ucf", windows, y))


@kernel
def column_sums(x, y):
    for j in parallel(len(y)):
        y[j] = sum(x[i, j] for i in range(len(x)))


@kernel
def row_sums(x, y):
    for i in parallel(len(y)):
        y[i] = sum(x[i, j] for j in range(x.shape[1]))


@pytest.mark.parametrize("cols", [3, 8, 20, 63, 64, 65, 257, 1031])
def test_sums_along_either_axis(device, cols):
    x = integers(301, cols)
    down, along = together(device, [(column_sums, x, x[0]), (row_sums, x, x[:, 0])])
    np.testing.assert_array_equal(down[1], x.sum(0))
    np.testing.assert_array_equal(along[1], x.sum(1))


@kernel
def nearest(x, centres, y):
    for i in parallel(len(x)):
        y[i] = argmin(
            sum((x[i, d] - centres[c, d]) ** 2 for d in range(3)) for c in range(len(centres))
        )


@kernel
def escape(y):
    for i, j in parallel(y.shape):
        u = v = 0.0
        while u * u + v * v < 4 and y[i, j] < 30:
            u, v = u * u - v * v + j / 16 - 2, 2 * u * v + i / 4
            y[i, j] += 1


@kernel
def either(x, y):
    for j in parallel(len(y)):
        if y[j] > 0:
            for i in range(len(x)):
                if x[i, j] == 4:
                    break
                y[j] += x[i, j]
        elif y[j] < -2:
            continue
        else:
            y[j] = max(x[i, j] for i in range(len(x)))
        y[j] += 100


IN_STEP = [
    (column_sums, integers(5, 9), integers(9)),
    (nearest, integers(41, 3), integers(7, 3), np.ones(41, np.int32)),
    (nearest, integers(41, 3), integers(0, 3), np.ones(41, np.int32)),
    (escape, np.zeros((3, 41), np.int32)),
    (either, integers(6, 41), integers(41)),
]


def test_iterations_that_run_in_step_may_part_ways(device):
    agree(device, *IN_STEP)


@pytest.mark.parametrize("call", IN_STEP, ids=lambda call: call[0].name)
def test_those_iterations_do_run_in_lanes(call):
    k, *hosts = call
    assert after(vectorise_outer_loops, CPU, k, *map(accel.device("numpy").array, hosts))


@kernel
def swap_axes(x, y):
    for n, i, j in parallel(y.shape):
        y[n, i, j] = x[n, j, i]


@pytest.mark.parametrize("shape", [(2, 33, 65), (1, 1031, 517), (3, 2, 100), (2, 0, 3)], ids=str)
def test_a_transpose_goes_in_tiles(device, shape):
    x = integers(*shape)
    assert_same(on_device(device, swap_axes, x, x.mT * 0)[1], x.mT)
    assert after(tile_transposes, CPU, swap_axes, blank(2, 3, 3), blank(2, 3, 3))


@kernel
def softmax(x, y):
    rows, cols = x.shape
    for i in parallel(rows):
        peak = max(x[i, k] for k in range(cols))
        total = sum(exp(x[i, k] - peak) for k in range(cols))
        for k in parallel(cols):
            y[i, k] = exp(x[i, k] - peak) / total


@pytest.mark.parametrize("cols", [3, 10, 131])
def test_a_reused_term_is_right_also_in_place(device, cols):
    host = integers(7, cols)
    expected = np.exp(host, dtype=float) / np.exp(host, dtype=float).sum(1, keepdims=True)
    x, y = device.array(host), device.array(host)
    for out in (y, x):
        softmax(x, out)
        np.testing.assert_allclose(out.numpy(), expected, rtol=(cols + 8) * 2.0**-24)
