"""A trace gives what its code would for other inputs, or declines them."""

import itertools
import math

import numpy as np
import pytest

from accel_sdk.ir.analysis.tracing import Trace, as_float, concrete


def traced(code, *values, **options):
    trace = Trace(values)
    result = code(*trace.inputs)
    assert repr(concrete(result)) == repr(code(*values))
    return trace.function([result], **options)


ARITHMETIC = {
    "both sides": lambda a, b: (3 - a) * (b + 2) - -a + abs(b),
    "division": lambda a, b: a // 2 + a % 3 + 7 // (b * b + 1) + a / 4,
    "powers": lambda a, b: (-2) ** abs(a) + b**2 + (a >> 1) + b.bit_length(),
    "NumPy's scalars": lambda a, b: np.float32(0.1) * a + as_float(b),
}
DECISIONS = {
    "extremes": lambda a, b: max(a, b, 1) - min(a, b),
    "a guarded division": lambda a, b: a // b if b else 0,
    "a loop": lambda a, b: sum(b for _ in range(a)),
    "a lookup": lambda a, b: {2: b}.get(a, 0),
    "sorting": lambda a, b: sorted([a, b, 0])[1],
    "text": lambda a, b: f"{a:03}{b}",
    "math": lambda a, b: math.gcd(a, 6) + math.exp(b),
    "NumPy's functions": lambda a, b: np.sqrt(a * a) + b,
}
PAIRS = list(itertools.product(range(-3, 4), repeat=2))


@pytest.mark.parametrize("code", ARITHMETIC.values(), ids=ARITHMETIC)
def test_arithmetic_holds_for_any_inputs(code):
    function = traced(code, 2, 3)
    assert [repr(function(*pair)) for pair in PAIRS] == [repr([code(*pair)]) for pair in PAIRS]


@pytest.mark.parametrize("code", DECISIONS.values(), ids=DECISIONS)
def test_a_replay_is_right_or_declines(code):
    for example in PAIRS:
        function = traced(code, *example)
        assert function(*example) is not None
        assert all(function(*pair) in (None, [code(*pair)]) for pair in PAIRS)


def test_a_comparison_admits_all_inputs_with_the_same_outcome():
    function = traced(lambda a: a + 1 if a < 10 else 0, 3)
    assert [function(a) for a in (-5, 9, 10)] == [[-4], [10], None]


def test_a_pinned_zero_keeps_its_sign():
    function = traced(lambda a: math.copysign(1, a), 0.0)
    assert (function(0.0), function(-0.0)) == ([1], None)


def test_a_test_of_the_type_is_a_condition():
    function = traced(lambda a: isinstance(a, float), 1.0)
    assert (function(2.5), function(1)) == ([True], None)


def test_conditions_on_inputs_that_do_not_change_are_left_out():
    a, b, _ = (trace := Trace([1, 2, 3])).inputs
    assert a < 5
    assert a + b < 5
    function = trace.function(changing=[1])
    assert (function(9, -9, 0), function(1, 9, 0)) == ([], None)
    assert trace.function(changing=[2]) is None


def test_an_error_that_the_code_catches_is_a_condition():
    def inverse(a):
        try:
            return 1 / a
        except ZeroDivisionError:
            return 0.0

    again = traced(inverse, 0)
    assert again(0) == [0.0]
    assert again(2) is None
