"""Exponentials, logarithms, powers, and the hyperbolic functions."""

import decimal
import math
from fractions import Fraction

import numpy as np

from accel_sdk.passes.formulas.floats import (
    clip,
    info,
    nearest,
    pieces,
    polynomial,
    power_of_two,
    series,
    split_exponent,
    upper_half,
    with_sign,
)
from accel_sdk.passes.functions import Traced, call, where


def _ln(x: float) -> Fraction:
    return Fraction(decimal.Context(60).ln(decimal.Decimal(x)))


_LN2 = float(_ln(2))


def _logarithm_of(value: float, like: Traced) -> list[float]:
    """In two parts, of which the first is exact when an exponent multiplies it."""
    return pieces(_ln(value), info(like).nmant - info(like).nexp)


def _rise(high: Traced, low: Traced | None = None) -> Traced:
    """e^r - 1, where r = high + low is at most (ln 2) / 2 in size."""
    r = high if low is None else high + low
    bend = r * r * series(r, lambda n: 1 / math.factorial(n + 2), -0.348, 0.348, 0.6)
    return (bend if low is None else bend + low) + high


def _reduced(x: Traced, extra: Traced | None = None) -> tuple[Traced, Traced]:
    """A word with n in its low bits, and the f for which e^(x + extra) is 2^n (1 + f)."""
    n, word = nearest((x if extra is None else x + extra) * (1 / _LN2))
    high, low = _logarithm_of(2, x)
    return word, _rise(x - n * high, n * -low if extra is None else extra - n * low)


def _scaled(word: Traced, rise: Traced) -> Traced:
    """2^n (1 + rise), by two factors, as 2^n itself may overflow or be subnormal."""
    half = word >> 1
    return (rise + 1) * power_of_two(half) * power_of_two(word - half)


def _exponents(x: Traced) -> tuple[float, float]:
    """Of the powers of two that are just past 0 and infinity."""
    return info(x).minexp - info(x).nmant - 2, info(x).maxexp + 0.25


def exp(x: Traced) -> Traced:
    least, most = _exponents(x)
    return _scaled(*_reduced(clip(x, least * _LN2, most * _LN2)))


def exp2(x: Traced) -> Traced:
    x = clip(x, *_exponents(x))
    n, word = nearest(x)
    return _scaled(word, _rise((x - n) * _LN2))


def _quarter_expm1(x: Traced) -> Traced:
    """(e^x - 1) / 4, which is finite wherever sinh is."""
    word, rise = _reduced(clip(x, -50, (info(x).maxexp + 1.25) * _LN2))
    scale = power_of_two(word, -2)
    return scale * rise + (scale - 0.25)


def expm1(x: Traced) -> Traced:
    return where(abs(x) < 1e-20, x, 4 * _quarter_expm1(x))


def sinh(x: Traced) -> Traced:
    q = _quarter_expm1(size := abs(x))
    return where(size < 1e-20, x, with_sign(2 * q + 0.5 * (q / (q + 0.25)), x))


def cosh(x: Traced) -> Traced:
    q = _quarter_expm1(abs(x)) + 0.25
    return 2 * q + 0.125 / q


def tanh(x: Traced) -> Traced:
    size = 2 * abs(x)
    word, rise = _reduced(where(size > 40, 40, size))
    scale = power_of_two(word)
    grown = scale * rise + (scale - 1)  # e^size - 1, accurate near 0
    return with_sign(grown / (grown + 2), x)


def _atanh_tail(s: Traced, most: float, epsilons: float) -> Traced:
    """2 atanh(s) / s - 2, for s up to `most` in size."""
    z = s * s
    return z * series(z, lambda n: 2 / (2 * n + 3), 0, most * most, epsilons)


def _log_parts(x: Traced, subnormal: bool = True) -> tuple[Traced, Traced, Traced]:
    """n, f and d, where x = 2^n (1 + f), and ln(1 + f) = f - d."""
    n, m = split_exponent(x, subnormal)
    f = m - 1
    s, half_square = f / (m + 1), 0.5 * f * f
    return n, f, half_square - s * (half_square + _atanh_tail(s, 0.1716, 4))


def _in_domain(x: Traced, logarithm: Traced) -> Traced:
    return where(x < 0, np.nan, where(x.equals(0), -np.inf, where(x < np.inf, logarithm, x)))


def log(x: Traced) -> Traced:
    (n, f, d), (high, low) = _log_parts(x), _logarithm_of(2, x)
    return _in_domain(x, n * high + (f - (d - n * low)))


def log1p(a: Traced) -> Traced:
    x = 1 + a
    lost = where(x > 2, 1 - (x - a), a - (x - 1))
    (n, f, d), (high, low) = _log_parts(x, subnormal=False), _logarithm_of(2, x)
    return where(a.equals(0), a, _in_domain(x, n * high + (f - (d - (n * low + lost / x)))))


def log2(x: Traced) -> Traced:
    n, f, d = _log_parts(x)
    return _in_domain(x, (f - d) * (1 / _LN2) + n)


def log10(x: Traced) -> Traced:
    """In twice the precision, so that a power of ten gives a whole number."""
    high, low = _long_log(x)
    first, second = pieces(1 / _ln(10), info(x).nmant // 2)
    return _in_domain(x, high * first + (high * second + low * (first + second)))


def asinh(x: Traced) -> Traced:
    a = abs(x)
    return with_sign(_log_of_twice(a, a + a * a / (1 + call("sqrt", 1 + a * a))), x)


def acosh(x: Traced) -> Traced:
    t = x - 1
    return where(x < 1, np.nan, _log_of_twice(x, t + call("sqrt", 2 * t + t * t)))


def _log_of_twice(x: Traced, otherwise: Traced) -> Traced:
    """ln 2x where x is so large that its square might overflow, and else log1p(otherwise)."""
    large = x > 2.0**30
    return log1p(where(large, x - 1, otherwise)) + where(large, x.like(_LN2), 0)


def atanh(x: Traced) -> Traced:
    a = abs(x)
    return with_sign(0.5 * log1p(2 * a / (1 - a)), x)


def _long_log(x: Traced) -> tuple[Traced, Traced]:
    """ln x as a float with half its digits, and the rest. It is n ln 2 + ln c + 2 atanh(s)."""
    n, m = split_exponent(x)
    below, above, centres = m < 0.893, m > 1.118, (0.796875, 1.0, 1.25)
    rows = zip(*((c, *_logarithm_of(c, x)) for c in centres), strict=True)
    c, c_high, c_low = (where(below, a, where(above, x.like(z), b)) for a, b, z in rows)
    gap, total = m - c, m + c
    inverse, total_high = 1 / total, upper_half(total)
    s_high = upper_half(gap * inverse)
    s_low = (gap - s_high * total_high - s_high * (m - (total_high - c))) * inverse
    s, (two_high, two_low) = s_high + s_low, _logarithm_of(2, x)
    whole = n * two_high + c_high
    rest = s * _atanh_tail(s, 0.0617, 0.5) + (2 * s_low + (n * two_low + c_low))
    high = upper_half(whole + 2 * s_high + rest)
    return high, whole - high + 2 * s_high + rest


def power(x: Traced, y: Traced) -> Traced:
    size, exponent = abs(x), clip(y, -(2.0**70), 2.0**70)
    (high, low), y_high = _long_log(size), upper_half(exponent)
    product, extra = y_high * high, (exponent - y_high) * high + exponent * low
    far = 1.1 * _exponents(x)[0] * _LN2
    extra = where(abs(product) < -far, extra, 0)
    result = _scaled(*_reduced(clip(product, far, -far), extra))
    limit = where((size > 1) ^ (y > 0), 0, x.like(np.inf))
    result = where(size.equals(0), limit, where(size.equals(np.inf), limit, result))
    whole, half = call("floor", y).equals(y), 0.5 * y
    odd = with_sign(result, where(call("floor", half).equals(half), 0, x))
    result = where(whole, odd, where(where(size < np.inf, x, 0) < 0, np.nan, result))
    result = where(x.equals(x), where(y.equals(y), result, y), x)
    return where(y.equals(0), 1, where(x.equals(1), 1, result))


def cbrt(x: Traced) -> Traced:
    """A series gives half of the digits, and a step of Newton's method the rest."""
    n, m = split_exponent(size := abs(x))
    third, word = nearest(n * (1 / 3))
    left = n - 3 * third
    scale, root = (where(left < 0, 1 / c, where(left > 0, x.like(c), 1)) for c in (2, 2 ** (1 / 3)))

    def binomial(count: int) -> float:
        return math.prod((1 / 3 - k) / (k + 1) for k in range(count))

    y = root * series(m - 1, binomial, -0.293, 0.415, 0.1 / math.sqrt(info(x).eps))
    y = y - (y - m * scale / (y * y)) * (1 / 3)
    result = with_sign(y * power_of_two(word), x)
    return where(size < np.inf, where(size > 0, result, x), x)


def erf(x: Traced) -> Traced:
    """Past 1, it is 1 - e^-x² g, with g a polynomial in 1 / (x + 3)."""

    def taylor(n: int) -> float:
        return (-2 if n % 2 else 2) / math.sqrt(math.pi) / (math.factorial(n) * (2 * n + 1))

    def scaled_complement(t: float) -> float:
        at = 72 / (5 * t + 13) - 3
        return math.erfc(at) * math.exp(at * at)

    size = abs(x)
    size = where(size > 6, 6, size)
    z, degree = size * size, 5 if x.dtype.itemsize == 4 else 13
    fit = np.polynomial.chebyshev.chebinterpolate(np.vectorize(scaled_complement), degree)
    g = polynomial(14.4 / (size + 3) - 2.6, np.polynomial.chebyshev.cheb2poly(fit).tolist())
    word, rise = _reduced(-z)
    far = 1 - (rise + 1) * power_of_two(word) * g
    return where(size < 1, x * series(z, taylor, 0, 1, 1), with_sign(far, x))
