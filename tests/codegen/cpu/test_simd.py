"""Loops that a compiler's vectoriser gets wrong if it is left to itself."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.simd import drop_unsafe_simd, widen_simd
from accel_sdk.lang import kernel, local, parallel
from codegen.dumps import CPU, after, blank, in_dialect

GCC = in_dialect(CPU, simd="#pragma omp simd")


@kernel
def pivot(x, y, p):
    assert 0 <= p < 2
    for i in parallel(len(y)):
        y[i, 0] *= 2
        x[i, 0] = y[i, p]
        y[i, 1] *= 2


@kernel
def one_hot(x, y, p):
    for i in parallel(len(y)):
        y[i, 0] = 0
        y[i, int(x[i, p] > 0)] = 1
        y[i, 1] += 2


@kernel
def respelled(x, y):
    for i in parallel(len(x)):
        y[2 * i + 3] *= 2
        if x[i] > 0:
            y[2 * (i + 1)] = 9
        y[2 * i + 2] *= 2


@kernel
def square_complex(x, y, p):
    for i in parallel(len(y)):
        y[i, 0] = x[i, 0] * x[i, 0] - x[i, 1] * x[i, 1]
        y[i, 1] = x[i, 0] * x[i, 1] + x[i, 1] * x[i, 0]


@kernel
def next_row(x, y, p):
    for i in parallel(y.shape[1] - 1):
        y[1, i] = y[0, i] + y[0, i + 1]


@kernel
def narrow(x, y, p):
    y[0, 0] = np.float32(x[0, 0])
    y[0, 1] = np.float32(x[0, 1])


@kernel
def from_zero(x, y, p):
    for i in parallel(len(y)):
        y[i, 0] = 0.0 - abs(x[i, 0] * p)


@pytest.mark.parametrize(
    ("body", "dropped"),
    [(pivot, True), (one_hot, True), (square_complex, False), (next_row, False)],
)
def test_the_pragma_goes_only_where_two_accesses_may_or_may_not_meet(body, dropped):
    arguments = blank(99, 2), blank(99, 2), 0
    assert bool(after(drop_unsafe_simd, GCC, body, *arguments)) == dropped
    assert after(drop_unsafe_simd, CPU, body, *arguments) is None


@pytest.mark.parametrize(("dtype", "lanes"), [("u1", 64), ("i2", 32), ("f4", None)])
def test_the_narrowest_array_fills_a_vector(dtype, lanes):
    text = after(widen_simd, GCC, next_row, blank(1), blank(2, 99, dtype=dtype), 0)
    assert f"width={lanes}" in text if lanes else text is None


@pytest.mark.parametrize("body", [pivot, one_hot, square_complex, narrow, from_zero])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_bits_are_pythons(device, body, dtype):
    expected = np.random.default_rng(0).normal(size=(2, 103, 2)).astype(dtype)
    x, y = map(device.array, expected)
    body(x, y, 0)
    body.__wrapped__(*expected, 0)
    assert np.stack([x.numpy(), y.numpy()]).tobytes() == expected.tobytes()


def test_an_element_that_is_spelled_in_two_ways_is_one_element(device):
    x, expected = np.float32([1, -1, -1] * 35), np.ones(212, "f4")
    respelled(x, y := device.array(expected))
    respelled.__wrapped__(x, expected)
    assert np.array_equal(y.numpy(), expected)


@kernel
def diagonals(x, y, z, n):
    for i in parallel(len(y)):
        for k in range(4):
            square, other = local((4, 4), np.uint32), local((16, 2), np.uint32)
            square[k, k] = x[k]
            y[i] += np.uint32(sum(square[a, b] for a in range(4) for b in range(4)))
            z[i] += np.uint32(sum(other[a, b] for a in range(n) for b in range(2)))


def test_a_store_to_a_varying_place_in_a_local_is_seen_by_its_loads(device):
    y, z = device.zeros(64, "u4"), device.zeros(64, "u4")
    diagonals(np.uint32([1, 2, 4, 8]), y, z, 2)
    assert y.numpy().tolist() == [15] * 64
