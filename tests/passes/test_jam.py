"""Iterations that go through their inner loops together each keep their own order."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.nests import jam_recurrences
from accel_sdk.lang import exp, kernel, parallel
from codegen.dumps import CPU, after, blank, has
from language.agreement import agree


@kernel
def scanned(x, w, y):
    for i in parallel(len(y)):
        state = x[i, 0]
        for k in range(1, len(w)):
            state = state * w[k] + x[i, k]
        for j in range(len(w)):
            y[i, j] = x[i, j] - state


@kernel
def in_place(x, w, y):
    for i in parallel(len(y)):
        for k in range(1, len(w)):
            y[i, k] = y[i, k - 1] * w[k] + x[i, k]


@kernel
def switched(x, w, y):
    for i in parallel(len(y)):
        if len(w) > 40:
            state = x[i, 0]
            for k in range(len(w)):
                state = state * w[k] + x[i, k]
            y[i, 0] = state


@kernel
def ragged(x, w, y):
    for i in parallel(len(y)):
        state = x[i, 0]
        for k in range(i % len(w)):
            state = state * w[k] + x[i, k]
        y[i, 0] = state


@kernel
def leaves(x, w, y):
    for i in parallel(len(y)):
        state = x[i, 0]
        for k in range(len(w)):
            state = state * w[k] + x[i, k]
            if state > 1.5:
                break
        y[i, 0] = state


@kernel
def summed(x, w, y):
    for i in parallel(len(y)):
        total = x[i, 0]
        for k in range(len(w)):
            total += x[i, k] * w[k]
        y[i, 0] = total


@kernel
def costly(x, w, y):
    for i in parallel(len(y)):
        total = x[i, 0]
        for k in range(len(w)):
            total += exp(x[i, k])
        y[i, 0] = total


def jammed(body, dtype="f4"):
    args = (blank(*shape, dtype=dtype) for shape in [(9, 99), (99,), (9, 99)])
    return after(jam_recurrences, CPU, body, *args)


def test_four_iterations_share_a_recurrence_but_not_a_loop_that_vectorises():
    blocks, rest = jammed(scanned).split("forall outermost settled")
    update = "    state_2 = (state_2 * w[k]) + x[i, k]\n"
    assert has(blocks, f"for k in 1..w_n0:\n{update * 4}")
    assert blocks.count("for j in") == 4
    assert rest.count(update) == 1


def test_a_recurrence_may_go_through_memory():
    update = "    y[i, k] = (y[i, k - 1] * w[k]) + x[i, k]\n"
    assert has(jammed(in_place), f"for k in 1..w_n0:\n{update * 4}")


def test_a_branch_that_all_take_alike_is_shared():
    blocks, _ = jammed(switched).split("forall outermost settled")
    assert blocks.count("if of_w:") == blocks.count("for k in") == 1
    assert blocks.count("(state_2 * w[k]) + x[i, k]") == 4


@pytest.mark.parametrize("body", [ragged, leaves, costly])
def test_loops_that_differ_in_length_or_are_busy_stay_apart(body):
    assert jammed(body) is None


def test_a_sum_is_a_recurrence_only_in_floats():
    assert jammed(summed)
    assert jammed(summed, "i4") is None


@pytest.mark.parametrize("rows", [3, 4, 11])
@pytest.mark.parametrize("columns", [37, 45])
def test_no_bit_changes(device, rows, columns):
    """The rows are too long to be transposed, and too few."""
    rng = np.random.default_rng(0)
    (x, y), w = rng.random((2, rows, columns)), rng.random(columns)
    bodies = scanned, in_place, switched, ragged, leaves, summed
    agree(device, *((body, x, w, y) for body in bodies))
