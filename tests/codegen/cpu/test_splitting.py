"""A loop that is split does what the whole did, and fails where that did."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu import splitting
from accel_sdk.lang import argmax, atomic_add, kernel, local, parallel
from codegen.dumps import CPU, after, blank, has
from language.agreement import agree, on_device

V, W, INTS = blank(99), blank(99), blank(99, dtype="i8")


@kernel
def rotated(x, y):
    for i in parallel(len(x)):
        y[i] = x[(i + 1) % len(x)]


@kernel
def copied(x, y):
    for i in parallel(len(x)):
        y[i] = x[i]


@kernel
def with_zeros(x, y):
    for i in parallel(len(x)):
        zeros = local(4, np.int64)
        y[i] = x[(i + 1) % len(x)] + zeros[0]


@kernel
def searched(x, y):
    for r in parallel(1):
        y[r] = argmax(x[(j + 3) % len(x)] for j in range(2, len(x)))


@kernel
def offset(x, y, at):
    for i in parallel(len(y)):
        y[i] = x[i + at[0]]


@kernel
def scaled(x, y, at):
    k, count = at[0], at[1] % len(y)
    for i in range(count):
        y[0] = y[0] * x[k] + y[i]


@kernel
def scaled_later(x, y, at):
    k = at[0]
    for i in range(len(y)):
        y[i] = 1
        y[0] = y[0] * x[k]


@kernel
def pivoted(a, k):
    for j in range(len(a)):
        a[j] += a[k]


@kernel
def pivot_counted(a, k):
    for j in range(len(a)):
        atomic_add(a, j, 1)
        a[j] += a[k]


@kernel
def flat(y, n):
    for p in parallel(len(y)):
        y[p] = p // n * 1000 + p % n


@kernel
def stepped(y, n):
    for p in parallel(len(y)):
        y[p] = p // n


@kernel
def filtered(x, w, y):
    for i in parallel(len(x)):
        total = x[i]
        for k in range(len(w)):
            total = total * w[k] + x[max(i - 1, 0)] - x[(i + 2) % len(x)]
        y[i] = total


@kernel
def filtered_rows(x, w, y):
    for r in parallel(len(x)):
        for i in range(x.shape[1]):
            total = x[r, i]
            for k in range(len(w)):
                total = total * w[k] + x[r, max(i - 1, 0)]
            y[r, i] = total


@kernel
def fed_back(x, w, y):
    for r in parallel(len(x)):
        for i in range(x.shape[1]):
            total = x[r, i]
            for k in range(len(w)):
                total = total * w[k] + y[r, max(i - 1, 0)]
            y[r, i] = total


def test_a_nest_is_split_with_its_inner_loops():
    expected = """
        if side == 0:
            forall outermost i in start..stop:
                ...
                for k in 0..w_n0:
                    total_2 = ((total_2 * w[k]) + x[i - 1]) - x[i + 2]
    """
    assert has(text := after(splitting.split_nests, CPU, filtered, V, blank(9), W), expected), text
    assert after(splitting.split_nests, CPU, rotated, V, W) is None


def test_a_range_is_split_as_a_nest_only_if_its_iterations_are_independent():
    args = blank(9, 99), blank(9), blank(9, 99)
    text = after(splitting.split_nests, CPU, filtered_rows, *args)
    assert has(text, "total_2 = (total_2 * w[k]) + x[r, i - 1]"), text
    assert after(splitting.split_nests, CPU, fed_back, *args) is None


@pytest.mark.parametrize("length", [2, 3, 4, 150])
def test_a_split_nest_keeps_every_bit(device, length):
    rng = np.random.default_rng(0)
    (x, y), w = rng.random((2, 3, length)), rng.random(5)
    agree(device, (filtered, x[0], w, y[0]), (filtered_rows, x, w, y), (fed_back, x, w, y))


def test_the_interior_runs_between_the_two_ends():
    expected = """
        for side in 0..2:
            ...
            if side == 0:
                forall i in start..stop:
                    y_out[i - first] = x[i + 1]
    """
    assert has(after(splitting.split_loops, CPU, rotated, V, W), expected)
    assert after(splitting.split_loops, CPU, copied, V, W) is None


def test_an_offset_is_read_once_and_its_guards_leave_the_loop():
    text = after(splitting.split_loops, CPU, offset, V, W, INTS)
    assert has(text, "at_item: i64 = at[0]")
    assert "for side" not in text


def test_a_guard_is_hoisted_only_from_before_the_loops_effects():
    assert after(splitting.hoist_guards, CPU, scaled, V, W, INTS)
    assert after(splitting.hoist_guards, CPU, scaled_later, V, W, INTS) is None


def test_a_pivot_is_held_unless_an_atomic_may_change_it():
    assert has(after(splitting.split_at_pivot, CPU, pivoted, V, 5), "a_pivot: f32 = a[k]")
    assert after(splitting.split_at_pivot, CPU, pivot_counted, V, 5) is None


def test_a_flat_index_goes_by_rows_only_if_it_is_taken_apart():
    assert has(after(splitting.split_flat_indices, CPU, flat, INTS, 20), "row: i64 = first / n")
    assert after(splitting.split_flat_indices, CPU, stepped, INTS, 20) is None


@pytest.mark.parametrize("length", [3, 100])
def test_the_values_are_pythons(device, length):
    x, y = np.arange(length) % 7, np.zeros(length, "i8")
    calls = [(body, x, y) for body in (rotated, with_zeros, searched)]
    calls += [(body, x + 1, k) for body in (pivoted, pivot_counted) for k in (0, 1, length - 1)]
    agree(device, *calls, *((flat, y, n) for n in (-17, 1, 16, 33, 2**63 - 1)))


@pytest.mark.parametrize("at", [-1, 31, 2**62, -(2**63)])
def test_a_guard_that_has_left_its_loop_still_fails(device, at):
    x, y = np.ones(100, "f4"), np.ones(70, "f4")
    agree(device, (offset, x, y, np.array([30])))
    with pytest.raises(IndexError):
        on_device(device, offset, x, y, np.array([at]))


def test_a_hoisted_guard_fails_only_if_its_loop_runs(device):
    x, y = np.ones(9, "f4"), np.ones(9, "f4")
    agree(device, (scaled, x, y, np.array([2**40, 0])), (scaled, x, y, np.array([8, 5])))
    with pytest.raises(IndexError):
        on_device(device, scaled, x, y, np.array([9, 5]))
