"""The trigonometric functions, their inverses, and `hypot`."""

import math
from fractions import Fraction

import numpy as np
from numpy import float32, int32, uint32, uint64

from accel_sdk.passes.formulas.floats import (
    as_float,
    bits,
    info,
    nearest,
    pieces,
    series,
    with_sign,
)
from accel_sdk.passes.functions import Traced, call, where

# The bits of 2 / pi, after a word of zeros.
_WORDS = (0, 0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB)
_HALF_PI = Fraction(2**224, sum(word << 32 * n for n, word in enumerate(reversed(_WORDS))))


def is_far(x: Traced) -> Traced:
    """Whether a float64 is too many turns from 0 for `_subtracted`."""
    return abs(x) > 2.0**22


def _subtracted(size: Traced) -> tuple[Traced, Traced]:
    """Cody and Waite's reduction, by parts of pi / 2 whose multiples are exact."""
    quarters, word = nearest(size * float(1 / _HALF_PI))
    for part in pieces(_HALF_PI, 26, 53, 82):
        size = size - quarters * part
    return word, size


def _quarter_turns(size: Traced) -> Traced:
    """Payne and Hanek's reduction: a float32's bits times 2 / pi, with the point at bit 62."""
    digits, at = (size & 0x007FFFFF) | 0x00800000, (size >> 23) - 120

    def word(n: int) -> Traced:
        low, high = (where(at & 32, at.like(_WORDS[k + 1]), _WORDS[k]) for k in (n, n + 2))
        return where(at & 128, _WORDS[n + 4], where(at & 64, high, low))

    words, up = [word(n) for n in range(4)], at & 31
    first, second, third = (words[n] << up | words[n + 1] >> 1 >> 31 - up for n in range(3))
    wide = digits.astype(uint64)
    top = (digits * first).astype(uint64) << 32
    return top + wide * second.astype(uint64) + (wide * third.astype(uint64) >> 32)


def _multiplied(size: Traced) -> tuple[Traced, Traced]:
    turns, near = _quarter_turns(bits(size)), size < math.pi / 4
    high, low = (turns >> 30).astype(uint32), turns.astype(uint32) << 2
    parts = high.astype(int32) >> 8, (high & 255) << 16 | low >> 16, low & 65535
    top, middle, bottom = (part.astype(int32).astype(float32) for part in parts)
    rest = ((top * 2**24 + middle) * 2**16 + bottom) * float(_HALF_PI / 2**64)
    quarter = where(near, 0, (turns >> 61).astype(uint32) + 1 >> 1)
    return quarter, where(near, size, where(size < np.inf, rest, np.nan))


def _quadrant(x: Traced) -> tuple[Traced, Traced, Traced]:
    """A word with q in its low bits, sin r and cos r, where |x| = q pi / 2 + r."""
    quarter, r = (_multiplied if x.dtype == float32 else _subtracted)(abs(x))
    z = r * r
    odd = series(z, lambda n: -((-1) ** n) / math.factorial(2 * n + 3), 0, 0.617, 0.25)
    even = series(z, lambda n: (-1) ** n / math.factorial(2 * n + 4), 0, 0.617, 0.25)
    return quarter, odd * z * r + r, (even * z - 0.5) * z + 1


def _wave(quarter: Traced, sine: Traced, cosine: Traced) -> Traced:
    return with_sign(where(quarter & 1, cosine, sine), as_float(quarter << info(sine).bits - 2))


def sin(x: Traced) -> Traced:
    return with_sign(_wave(*_quadrant(x)), x)


def cos(x: Traced) -> Traced:
    quarter, sine, cosine = _quadrant(x)
    return _wave(quarter + 1, sine, cosine)


def tan(x: Traced) -> Traced:
    quarter, sine, cosine = _quadrant(x)
    return with_sign(where(quarter & 1, -cosine, sine) / where(quarter & 1, sine, cosine), x)


def _arcsine(size: Traced) -> tuple[Traced, Traced]:
    """Whether `size` is past 1/2, and its arcsine if not, or else half of its arccosine."""
    far = size > 0.5
    z = where(far, 0.5 - 0.5 * size, size * size)
    s = where(far, call("sqrt", z), size)

    def taylor(n: int) -> float:
        return math.comb(2 * n + 2, n + 1) / (4 << 2 * n) / (2 * n + 3)

    return far, s * z * series(z, taylor, 0, 0.25, 0.5) + s


def asin(x: Traced) -> Traced:
    far, angle = _arcsine(abs(x))
    return with_sign(where(far, math.pi / 2 - 2 * angle, angle), x)


def acos(x: Traced) -> Traced:
    far, angle = _arcsine(abs(x))
    outer = where(x < 0, math.pi - 2 * angle, 2 * angle)
    return where(far, outer, math.pi / 2 - with_sign(angle, x))


def _arctangent(y: Traced, x: Traced) -> Traced:
    """Of y / x, where neither is negative, both are far from underflow, and one from overflow."""
    steep = y > x
    less, more = where(steep, x, y), where(steep, y, x)
    wide = less > 0.41421356 * more  # than an eighth of a half turn
    t = where(wide, less - more, less) / where(wide, less + more, more)
    z = t * t
    angle = t * z * series(z, lambda n: -((-1) ** n) / (2 * n + 3), 0, 0.1716, 1) + t
    angle = where(wide, angle + math.pi / 4, angle)
    return where(steep, math.pi / 2 - angle, angle)


def atan(x: Traced) -> Traced:
    return with_sign(_arctangent(abs(x), x.like(1)), x)


def atan2(y: Traced, x: Traced) -> Traced:
    up, across = abs(y), abs(x)
    total = up + across
    scale = where(total > 2.0**60, 0.25, x.like(2.0**60))
    angle = _arctangent(up * scale, across * scale)
    angle = where(total.equals(0), 0, where(up.equals(across), math.pi / 4, angle))
    return with_sign(where(with_sign(x.like(1), x) < 0, math.pi - angle, angle), y)


def hypot(x: Traced, y: Traced) -> Traced:
    """Scaled by a power of two where a square would overflow or underflow."""
    a, b, unit = abs(x), abs(y), info(x).maxexp // 128
    large, small = a + b > 2.0 ** (50 * unit), a + b < 2.0 ** (-50 * unit)
    scale, back = (
        where(large, 2.0 ** (-80 * n), where(small, x.like(2.0 ** (100 * n)), 1))
        for n in (unit, -unit)
    )
    u, v = a * scale, b * scale
    length = call("sqrt", u * u + v * v) * back
    return where(a.equals(np.inf), a, where(b.equals(np.inf), b, length))
