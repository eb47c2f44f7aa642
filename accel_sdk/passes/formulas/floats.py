"""What formulas are made of: the fields of a float, and polynomials."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from accel_sdk.passes.functions import Traced, where

_TERMS = 40  # of a Taylor series, which is then as good as whole


def info(x: Traced) -> "np.finfo[np.floating]":  # older NumPy cannot evaluate that
    return np.finfo(x.dtype)


def bits(x: Traced) -> Traced:
    return x.view(np.dtype(f"u{x.dtype.itemsize}").type)


def as_float(word: Traced) -> Traced:
    return word.view(np.dtype(f"f{word.dtype.itemsize}").type)


def clip(x: Traced, low: float, high: float) -> Traced:
    x = where(x > high, high, x)
    return where(x < low, low, x)


def with_sign(size: Traced, of: Traced) -> Traced:
    """`size`, negated if `of` has its sign bit set."""
    return as_float(bits(size) ^ bits(of) & 1 << info(of).bits - 1)


def upper_half(x: Traced) -> Traced:
    """With the lower half of its digits cleared, so that a product of two is exact."""
    return as_float(bits(x) & (1 << info(x).bits) - (1 << info(x).nmant // 2 + 1))


def nearest(x: Traced) -> tuple[Traced, Traced]:
    """The whole number nearest to a small `x`: as a float, and in the low bits of a word."""
    rounder = 1.5 * 2.0 ** info(x).nmant
    shifted = x + rounder
    return shifted - rounder, bits(shifted)


def power_of_two(word: Traced, plus: int = 0) -> Traced:
    """2^(n + plus), where the low bits of `word` hold n."""
    kind = np.finfo(f"f{word.dtype.itemsize}")
    return as_float(word + (kind.maxexp - 1 + plus) << kind.nmant)


def split_exponent(x: Traced, subnormal: bool = True) -> tuple[Traced, Traced]:
    """n and m, such that a positive x is 2^n m, with m from 0.71 to 1.41."""
    kind, bias = info(x), x.like(info(x).maxexp - 1 + 2.0 ** info(x).nmant)
    if subnormal:
        tiny = x < kind.smallest_normal
        x = where(tiny, x * 2.0**kind.nmant, x)
        bias = where(tiny, x.like(kind.maxexp - 1 + 2.0**kind.nmant + kind.nmant), bias)
    values = np.array([0.5**0.5, 1, 2.0**kind.nmant], x.dtype)
    least, one, whole = values.view(f"u{x.dtype.itemsize}").tolist()
    moved = bits(x) + (one - least)
    # Through its bits, as not every processor converts vectors of 64-bit integers.
    n = as_float(moved >> kind.nmant | whole) - bias
    return n, as_float((moved & (1 << kind.nmant) - 1) + least)


def pieces(value: Fraction, *places: int) -> list[float]:
    """Numbers that sum to `value`: a multiple of 2^-place for each of `places`, and the rest."""
    parts: list[Fraction] = []
    for place in places:
        parts.append(Fraction(round((value - sum(parts)) * 2**place), 2**place))
    return [*map(float, parts), float(value - sum(parts))]


def polynomial(x: Traced, coefficients: Sequence[float]) -> Traced:
    """The constant comes first. A long one goes by odd and even terms, which halves its latency."""
    if len(coefficients) > 7:
        square = x * x
        odd, even = (_horner(square, coefficients[n::2]) for n in (1, 2))
        return (even * x + odd) * x + coefficients[0]
    return _horner(x, coefficients)


def _horner(x: Traced, coefficients: Sequence[float]) -> Traced:
    highest, *others = reversed(coefficients)
    return functools.reduce(lambda total, term: total * x + term, others, x.like(highest))


def series(
    x: Traced, term: Callable[[int], float], low: float, high: float, epsilons: float
) -> Traced:
    """The sum of `term(n)` x^n for x from `low` to `high`, to within some machine `epsilons`."""
    terms = [term(n) for n in range(_TERMS)]
    return polynomial(x, economised(terms, low, high, epsilons * float(info(x).eps)))


def economised(terms: list[float], low: float, high: float, tolerance: float) -> list[float]:
    """Chebyshev's economisation: a shorter polynomial, which is nearly the best of its degree."""
    middle, quarter = (low + high) / 2, (high - low) / 4
    monic = [[1.0], [-middle, 1.0]]
    for degree in range(2, len(terms)):
        weight = quarter * quarter * (2 if degree == 2 else 1)
        rows = itertools.zip_longest([0.0, *monic[-1]], monic[-1], monic[-2], fillvalue=0.0)
        monic.append([raised - middle * last - weight * before for raised, last, before in rows])
    while (tolerance := tolerance - 2 * abs(terms[-1]) * math.prod([quarter] * len(terms[1:]))) > 0:
        terms = [a - terms[-1] * b for a, b in zip(terms, monic[len(terms) - 1], strict=True)][:-1]
    return terms
