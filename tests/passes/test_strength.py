"""Powers and divisions by a constant become cheaper, and keep their values."""

import numpy as np
import pytest

from accel_sdk.lang import Const, kernel, parallel
from accel_sdk.passes.strength import reduce_strength
from codegen.dumps import CPU, GPU, after, blank
from language.agreement import agree, together


@kernel
def raised(x, y, n: Const):
    for i in parallel(len(x)):
        y[i] = x[i] ** n


@kernel
def divided(x, y, n: Const):
    for i in parallel(len(x)):
        y[i, 0] = x[i] // n
        y[i, 1] = x[i] % n


@pytest.mark.parametrize("schedule", [CPU, GPU], ids=["cpu", "gpu"])
def test_only_a_small_whole_or_half_power_is_expanded(schedule):
    def text(n):
        return after(reduce_strength, schedule, raised, blank(9), blank(9), n)

    assert "to_the_3_f32(" in text(3)
    assert "to_the_minus_1_and_a_half_f32(" in text(-1.5)
    assert text(17) is None
    assert text(0.3) is None


def test_only_integers_are_divided_by_a_shift_and_only_by_a_power_of_two():
    def text(dtype, n):
        x, y = blank(9, dtype=dtype), blank(9, 2, dtype=dtype)
        return after(reduce_strength, CPU, divided, x, y, n)

    assert ">> 3" in text("i4", 8)
    assert "& 7" in text("i4", 8)
    assert text("i4", 6) is text("i4", -8) is text("f4", 8) is None


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_integers_round_down_and_wrap(device, dtype):
    kind = np.iinfo(dtype)
    x = np.array([kind.min, kind.min + 1, 0, 1, 63, 64, kind.max - 1, kind.max], dtype)
    pairs = np.zeros((len(x), 2), dtype)
    agree(device, *((divided, x, pairs, n) for n in (1, 64, kind.max // 2 + 1)))
    [(_, fifths)] = together(device, [(raised, x, np.zeros_like(x), 5)])
    np.testing.assert_array_equal(fifths, x**5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_keep_their_special_values_and_their_accuracy(device, dtype):
    kind, powers = np.finfo(dtype), [-8, -2.5, -1, -0.5, 0.5, 1.5, 3, 7.5, 16]
    special = [0, kind.smallest_subnormal, kind.max, np.inf, np.nan]
    x = np.array([*special, *np.random.default_rng(0).uniform(0.1, 9, 200)], dtype)
    x = np.concatenate([x, -x])
    results = together(device, [(raised, x, np.zeros_like(x), n) for n in powers])
    for n, (_, y) in zip(powers, results, strict=True):
        with np.errstate(all="ignore"):
            expected = np.power(x, np.full_like(x, n))
        numbers = ~np.isnan(expected)
        assert (np.isnan(y) != numbers).all(), n
        assert (np.signbit(y) == np.signbit(expected))[numbers].all(), n
        np.testing.assert_array_max_ulp(y[numbers], expected[numbers], 16)
