"""Serial reductions and unrolling give public nodes, so the numpy backend can run the result."""

import pytest

from accel_sdk import ir
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.names import Names
from accel_sdk.passes.reductions import serial
from accel_sdk.passes.unroll import unroll, unroll_and_jam
from language.programs import assert_text, body_of, evaluate, translated


def serialised(body, blocks=True):
    names = Names()
    return rewrite_statements(body, ir.Reduce, lambda loop: serial(loop, names, blocks))


def unrolled(body):
    return unroll(body, Names())


def jammed(body):
    names = Names()
    return rewrite_statements(body, ir.For, lambda loop: unroll_and_jam(loop, names))


def test_a_search_keeps_the_first_of_its_best():
    assert_text(
        serialised(body_of("y[0] = argmax(at[k] for k in range(1, n))")[:1]),
        """
        argmax: i64 = 0
        best'1: i64 = -9223372036854775808
        for k in 1..n:
            term'1: i64 = at[k]
            wins'1: b8 = invert(term'1 <= best'1)
            best'1 = term'1 if wins'1 else best'1
            argmax = (k - 1) if wins'1 else argmax
        """,
    )


@pytest.mark.parametrize(
    ("terms", "loops"),
    [
        ("x[0] for k in range(256)", 1),
        ("x[0] for k in range(257)", 2),
        ("at[0] for k in range(n)", 1),
    ],
)
def test_only_a_long_sum_of_floats_goes_in_blocks(terms, loops):
    assert len(ir.find(serialised(body_of(f"y[0] = sum({terms})")), ir.For)) == loops


def test_each_copy_of_a_body_has_names_of_its_own():
    assert_text(
        unrolled(body_of("for k in range(2):\n    v = x[k]\n    y[k] = v * v")),
        """
        v''1: f32 = x[0]
        y[0] = v''1 * v''1
        v''2: f32 = x[1]
        y[1] = v''2 * v''2
        """,
    )


def test_copies_do_not_hold_their_local_arrays_at_the_same_time():
    body = unrolled(body_of("for k in range(2):\n    own = local(9, y.dtype)\n    y[k] = own[k]"))
    assert [[type(each) for each in copy.body] for copy in body] == [[ir.Local, ir.Store]] * 2


@pytest.mark.parametrize("stop", ["33", "n"])
def test_a_loop_that_may_be_long_is_not_unrolled(stop):
    body = body_of(f"for k in range({stop}):\n    y[0] += 1")
    assert unrolled(body) is body


@pytest.mark.parametrize(
    ("rewrite", "text"),
    [
        (serialised, "y[0] = sum(x[k % 6] * j for k in range(n * 50) for j in range(m))"),
        (serialised, "y[0] = argmin(x[k] for k in range(2, n))"),
        (serialised, "for i in parallel(n):\n    y[i] = max(a[i, k] for k in range(i + 1))"),
        (unrolled, "for k in range(1, 5):\n    if x[k] > 4: continue\n    y[k] += y[k - 1]"),
        (unrolled, "y[0] = sum(a[j, k] for j in range(2) for k in range(3))"),
        (jammed, "v = 0\nfor k in range(1, n * m + 1):\n    v = v * 3 + k\nat[0] = v"),
    ],
)
def test_values_stay(rewrite, text):
    translation = translated(text)
    body = translation.program.body
    assert rewrite(body) != body
    assert evaluate(translation, rewrite(body)) == evaluate(translation, body)
