"""Looking ahead for rare events reads nothing out of range, and misses none of them."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu import speculation
from accel_sdk.lang import kernel, parallel, sin, sqrt
from codegen.dumps import CPU, after, blank, has
from language.agreement import agree, on_device

V, W, INTS = blank(99), blank(99), blank(99, dtype="i8")


@kernel
def gathered(x, y, at):
    for i in parallel(len(y)):
        v = x[at[i]]
        y[i] = sqrt(v) / (v + 1) / (v + 2)


@kernel
def chased(x, y, at):
    for i in parallel(len(y)):
        v = x[at[at[i]]]
        y[i] = sqrt(v) / (v + 1) / (v + 2) / (v + 3) / (v + 4)


@kernel
def filtered(x, y, at):
    for i in parallel(len(y)):
        if at[i] > 2**30:
            continue
        v = x[at[i]]
        y[i] = sqrt(v) / (v + 1) / (v + 2)


@kernel
def masked(a, y):
    for i in parallel(len(y)):
        if y[i] > 0.5 and i < len(a):
            y[i] = a[i, 1]


@kernel
def unmasked(a, y):
    for i in parallel(len(y)):
        y[i] = a[i, 1]


@kernel
def sines(x, y):
    for i in parallel(len(y)):
        y[i] = sin(x[i])


@kernel
def stored_first(x, y):
    for i in parallel(len(y)):
        y[i] = x[i]
        if x[i] > 2:
            y[i] += 1
        y[i] = sin(y[i])


def test_guards_are_checked_ahead_unless_the_check_would_need_one():
    expected = """
        fails: i32 = 0
        ...
        if fails == 0:
    """
    assert has(after(speculation.check_guards_ahead, CPU, gathered, V, W, INTS), expected)
    assert after(speculation.check_guards_ahead, CPU, chased, V, W, INTS) is None


@pytest.mark.parametrize("body", [gathered, chased, filtered])
@pytest.mark.parametrize("bad", [-1, 100, 2**30, -(2**63)])
def test_one_bad_index_among_many_fails(device, body, bad):
    rng = np.random.default_rng(0)
    x, y, at = rng.random(100, "f4"), np.zeros(100, "f4"), rng.permutation(100)
    agree(device, (body, x, y, at))
    at[77] = bad
    with pytest.raises(IndexError):
        on_device(device, body, x, y, at)


def test_a_bad_index_that_is_skipped_does_not_fail(device):
    at = np.where(np.arange(100) % 3, np.arange(100), 2**40)
    agree(device, (filtered, np.arange(100, dtype="f4"), np.zeros(100, "f4"), at))


def test_a_strided_load_leaves_its_branch():
    text = after(speculation.speculate_loads, CPU, masked, blank(99, 3), V)
    assert has(text, "a: f32 = a[i, 1]")
    assert has(text, "y[i] = a")
    assert after(speculation.speculate_loads, CPU, unmasked, blank(99, 3), V) is None


@pytest.mark.parametrize("rows", [0, 1, 299, 300])
def test_an_array_may_be_shorter_than_the_loop_that_speculates_on_it(device, rows):
    rng = np.random.default_rng(0)
    agree(device, (masked, rng.random((rows, 3), "f4"), rng.random(300, "f4")))


def test_operands_are_checked_ahead_unless_the_loop_stores_them():
    doubles = blank(99, dtype="f8"), blank(99, dtype="f8")
    assert has(after(speculation.expand_functions, CPU, sines, *doubles), "if rare == 0:")
    assert after(speculation.expand_functions, CPU, stored_first, *doubles) is None


@pytest.mark.parametrize("body", [sines, stored_first])
def test_one_operand_with_no_formula_among_many_is_right(device, body):
    x = np.linspace(0, 1, 100)
    x[77] = 1e300
    _, y = on_device(device, body, x, np.zeros_like(x))
    np.testing.assert_array_max_ulp(y, np.sin(x), 4)
