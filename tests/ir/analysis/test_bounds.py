"""The prover, against brute force."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel_sdk.errors import ExtentError
from accel_sdk.ir.analysis import bounds
from language.programs import arguments, translated


def is_proved(translation, **sizes):
    try:
        uniforms, _ = translation.uniforms(arguments(**sizes))
        return not bounds.unproved(translation.program, uniforms).indices
    except ExtentError:
        return False


@pytest.mark.parametrize(
    ("inner", "index"),
    [("i + 1", "i - k"), ("n - i", "i + k"), ("i, n", "k - i"), ("2 * i, 2 * i + 6", "k - 2 * i")],
)
def test_an_index_of_a_triangle_or_a_window_is_proved_exactly_when_it_fits(inner, index):
    translation = translated(f"for i in range(n):\n for k in range({inner}): y[{index}] = 0")
    assert is_proved(translation, size=6, n=6)
    assert not is_proved(translation, size=5, n=6)


def sums(*names):
    factors = st.tuples(*[st.sampled_from([0, 0, 1, 1, -1, 2, 2**62])] * len(names))
    return factors.map(lambda row: " + ".join(map("{} * {}".format, row, names)))


def value(text, **names):
    return eval(f"wrapped({text})", {"wrapped": lambda v: (v + 2**63) % 2**64 - 2**63}, names)


@settings(max_examples=200)
@given(sums("i", "1"), sums("i", "n", "1"), sums("i", "k", "n", "1"), st.booleans())
def test_a_proved_index_is_in_range(start, stop, index, capped):
    end = f"min({stop}, 3)" if capped else stop
    translation = translated(f"for i in range(n):\n for k in range({start}, {end}): y[{index}] = 0")

    for size, n in itertools.product([1, 4, 7], [1, 4, 5]):
        if not translation.uniforms(arguments(size, n))[1] and is_proved(
            translation, size=size, n=n
        ):
            for i in range(n):
                last = value(stop, i=i, n=n)
                turns = range(value(start, i=i), min(last, 3) if capped else last)
                for k in {*turns[:9], *turns[-9:]}:
                    assert 0 <= value(index, i=i, k=k, n=n) < size
