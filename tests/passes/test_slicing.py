import pytest

from accel_sdk import ir
from accel_sdk.ir.analysis.references import Assumptions
from accel_sdk.passes import slicing
from accel_sdk.passes.names import Names
from language.programs import assert_text, body_of, evaluate, translated


def test_a_slice_keeps_what_its_array_needs_and_the_exits_before_it():
    translation = translated(
        """
        for i in parallel(n):
            t, u = x[i] + 1, x[i] * 2
            a[i, 0] = u
            if t > 5: continue
            y[i] = t
        """
    )
    whole = translation.program.body
    body = slicing.backward_slice(whole, [translation.program.arrays[1]])
    assert_text(
        body,
        """
        parallel i in 0..n:
            block next:
                t: f32 = x[i] + 1.0
                if t > 5.0:
                    exit next
                y[i] = t
        """,
    )
    assert evaluate(translation, body)["y"] == evaluate(translation, whole)["y"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("y[i] = y[i] + 1", {"before"}),
        ("y[i] = 1; x[i] = y[i]", {"after"}),
        ("y[2 * i] = 1; x[i] = y[2 * i + 1]", set()),
        ("for k in range(m): y[i] = y[i] + 1", {"before", "after"}),
    ],
)
def test_whether_loads_come_before_or_after_the_writes_of_their_elements(lines, expected):
    (loop,) = body_of(f"for i in parallel(n):\n {lines}")
    assert slicing.orders(loop, ir.find(loop, ir.Load), Assumptions()) == expected


def test_a_forwarded_store_reaches_its_load_through_a_variable():
    (loop,) = body_of("for i in parallel(n):\n if i > 2: y[i] = 0\n t = y[i]")
    assert_text(
        slicing.forward_stores(loop, Assumptions(), Names()).body,
        """
        y_stored'1: b8 = False
        y_new'1: f32 = 0.0
        if i > 2:
            y_new'1 = 0.0
            y_stored'1 = True
        t: f32 = y_new'1 if y_stored'1 else y[i]
        """,
    )


def test_stores_are_not_forwarded_between_indices_that_may_coincide():
    (loop,) = body_of("for i in parallel(n): a[i, m] = 0; t = a[i, 1]")
    assert slicing.forward_stores(loop, Assumptions(), Names()) is None
