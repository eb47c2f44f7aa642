"""Nests in the plain style: which pass takes each, and that no bit of its result changes."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.codegen.cpu import nests, outer_loops, panels, time_tiles
from accel_sdk.codegen.cpu.nodes import Binding
from accel_sdk.lang import exp, kernel, parallel
from codegen.dumps import CPU, after, blank
from language.agreement import agree, assert_same, on_device


def noise(*shape, dtype=np.float64):
    """Sums of these round, so their order shows."""
    return (np.random.default_rng(shape).random(shape) * 9).astype(dtype)


@kernel
def product(a, b, c):
    for i in parallel(len(c)):
        for j in range(c.shape[1]):
            c[i, j] = 0
            for k in range(len(b)):
                c[i, j] += 3 * a[i, k] * b[k, j]


@kernel
def grid(a, b, c):
    for i, j in parallel(c.shape):
        best = a[i, 0]
        for k in range(len(b)):
            best = min(best, a[i, k] + b[k, j])
        c[i, j] = best


@kernel
def triangle(x, d):
    for i in parallel(len(x)):
        for j in range(i + 1, len(x)):
            total = x.dtype.type(0)
            for k in range(x.shape[1]):
                total += (x[i, k] - x[j, k]) ** 2
            d[i, j] = d[j, i] = total


@kernel
def nearest(x, centres, label):
    for i in parallel(len(x)):
        best, label[i] = np.inf, -1
        for c in range(len(centres)):
            total = 0.0
            for k in range(x.shape[1]):
                total += abs(x[i, k] - centres[c, k])
            if total < best:
                best, label[i] = total, c


@kernel
def smooth(lengths, x):
    for i in parallel(len(x)):
        for _ in range(4):
            for k in range(1, min(lengths[i], x.shape[1])):
                x[i, k] = 0.3 * x[i, k] + 0.7 * x[i, k - 1]


@kernel
def dots(a, x, y):
    for i in parallel(len(y)):
        total = 0.0
        for k in range(len(x)):
            total += a[i, k] * x[k]
        y[i] = total


@kernel
def windows(x, width, y):
    for i in parallel(len(y)):
        total = 0.0
        for k in range(i, i + width):
            total += x[k]
        y[i] = total


@kernel
def below(x, y):
    for i in parallel(len(x)):
        total = 0.0
        for j in range(i):
            if x[j, 0] < x[i, 0]:
                total += x[i, 1] / (1 + x[j, 1])
        y[i] = total


@kernel
def blur(x, radius, y):
    for i in parallel(len(x)):
        for j in range(x.shape[1]):
            total = 0.0
            for k in range(-radius, radius + 1):
                total += x[i, min(max(j + k, 0), x.shape[1] - 1)]
            y[i, j] = total


@kernel
def loss(a, x, y):
    total = 0.0
    for i in parallel(len(a)):
        z = 0.0
        for k in range(len(x)):
            z += a[i, k] * x[k]
        total += np.floor(exp(z % 1) * 4)
    y[0] = total


@kernel
def weights(a, at, y):
    for i in parallel(len(y)):
        total = 0.1
        for k in range(at.shape[1]):
            if at[i, k] != 3:
                total -= a[i, at[i, k]] * np.floor(exp(a[i, k] % 1) * 4)
        y[i] = total


@kernel
def diffuse(steps, a, b):
    for t in range(1, steps):
        for i, j in parallel(len(a) - 2, a.shape[1]):
            b[i + 1, j] = 0.3 * (a[i, j] + a[i + 1, j] + a[i + 2, j]) + t
        for i in parallel(len(a) - 3):
            for j in range(a.shape[1]):
                a[i + 2, j] = 0.5 * (b[i, j] + b[i + 3, j])


@kernel
def mirror(steps, a, b):
    for _ in range(steps):
        for i in parallel(len(a)):
            b[i] = a[len(a) - 1 - i]
        for i in parallel(len(a)):
            a[i] = b[i] + 1


A, B, C, V, Y = blank(9, 9), blank(9, 9), blank(9, 9), blank(9), blank(9)


@pytest.mark.parametrize(
    ("a_pass", "call", "line"),
    [
        (panels.vectorise_over_panels, (product, A, B, C), "request room_for_panels"),
        (panels.vectorise_over_panels, (triangle, A, C), "furthest = minimum(furthest, end)"),
        (panels.block_leading_axis, (grid, A, B, C), "for i in start..stop:"),
        (outer_loops.vectorise_outer_loops, (windows, V, 1, blank(4)), "total = total + x[k + i]"),
        (outer_loops.vectorise_inner_nests, (blur, A, 1, C), "buffer total_lanes"),
        (nests.jam_recurrences, (dots, A, V, Y), "total = total + (a[i, k] * x[k])"),
        (nests.buffer_terms, (loss, A, V, Y), "yield terms[at]"),
        (nests.buffer_ordered_terms, (weights, A, blank(9, 9, dtype="i4"), Y), "+ terms[at]"),
        (nests.distribute, (loss, A, V, Y), "buffer kept: f32[512]"),
        (time_tiles.tile_time_loops, (diffuse, 2, A, B), "for phase in 0..phases:"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_the_pass_that_takes_a_nest(a_pass, call, line):
    assert line in (text := after(a_pass, CPU, *call)), text


@pytest.mark.parametrize(
    ("a_pass", "call"),
    [
        (panels.vectorise_over_panels, (dots, A, V, Y)),
        (nests.jam_recurrences, (product, A.T, B, C.T)),
        (time_tiles.tile_time_loops, (mirror, 2, V, Y)),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_pass_leaves_a_nest_that_it_would_not_help(a_pass, call):
    assert after(a_pass, CPU, *call) is None


@pytest.fixture
def chosen(monkeypatch):
    """The values that the host gives to the passes' uniforms."""
    found, original = [], Binding.set

    def record(binding, uniform, value):
        found.append((uniform.name.partition("'")[0], value))
        original(binding, uniform, value)

    monkeypatch.setattr(Binding, "set", record)
    return found


@pytest.mark.parametrize("layout", ["dense", "transposed", "strided"])
@pytest.mark.parametrize("rows", [5, 71])
def test_panels_keep_every_bit(device, rows, layout):
    a, b, lengths = noise(rows, 11), noise(11, 10), noise(rows, dtype=np.int64) + 4
    agree(
        device,
        (product, a, b, noise(rows, 10)),
        (product, a.astype("i2"), b.astype("i2"), noise(rows, 10, dtype="i2")),
        (grid, b.T.copy(), a.T.copy(), noise(10, rows)),
        (triangle, a.astype("f4"), noise(rows, rows, dtype="f4")),
        (nearest, a, b.T.copy(), lengths),
        (smooth, lengths, a),
        layout=layout,
    )


def test_panels_are_used_only_where_they_pay(cpu, chosen):
    for rows, depth, used in [(70, 12, True), (6, 12, False), (70, 300_000, False)]:
        chosen.clear()
        product(np.zeros((rows, depth)), np.zeros((depth, 9)), np.zeros((rows, 9)))
        assert (dict(chosen)["panels at"] >= 0) == used


@pytest.mark.parametrize("rows", [3, 9, 70])
def test_other_nests_keep_every_bit(device, rows):
    a, x, y = noise(rows, 37), noise(37), noise(rows)
    agree(
        device,
        (dots, a, x, y),
        (windows, noise(rows + 6), 7, y),
        (windows, x, -2, y),
        (below, a, y),
        (blur, a[:4].copy(), 2, a[:4].copy()),
        (blur, a[:2].copy(), 40, a[:2].copy()),
        (loss, a, x, y),
        (weights, noise(rows, 600), noise(rows, 600, dtype=np.int32), y),
    )


@pytest.mark.parametrize(("steps", "shape"), [(12, (3001, 131)), (40, (200_001, 2))])
def test_time_tiles_keep_every_bit(cpu, chosen, steps, shape):
    call = diffuse, steps, noise(*shape), noise(*shape) + 1
    expected = on_device(accel.device("numpy"), *call)
    for tiled, plain in zip(on_device(cpu, *call), expected, strict=True):
        assert_same(tiled, plain)
    is_large = 16 * np.prod(shape) > 2 * cpu.driver.schedule.cores << 19
    assert (dict(chosen)["phases"] > 0) == is_large


def test_a_small_time_loop_is_not_tiled(cpu, chosen):
    agree(cpu, (diffuse, 5, noise(20, 3), noise(20, 3)))
    assert dict(chosen)["plain"] == 4
