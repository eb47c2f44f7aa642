"""Remainders and whole quotients of floats, which are exact."""

from accel_sdk.passes.formulas.floats import info, upper_half, with_sign
from accel_sdk.passes.functions import Traced, call, where


def is_hard(a: Traced, b: Traced) -> Traced:
    """Whether the quotient has too many digits, or a product might overflow or underflow."""
    kind, size = info(a), abs(b)
    most = where(size < 2.0 ** (kind.maxexp // 2), size * 2.0 ** (kind.nmant // 2 - 1), 0)
    return ~(abs(a) < where(size > 2.0 ** (kind.minexp // 2), most, 0))


def fmod(a: Traced, b: Traced) -> Traced:
    x, y = abs(a), abs(b)
    quotient, high = call("floor", x / y), upper_half(y)
    rest = x - quotient * high - quotient * (y - high)
    return with_sign(where(rest < 0, rest + y, where(rest < y, rest, rest - y)), a)


def _wraps(rest: Traced, b: Traced) -> Traced:
    return with_sign(rest, b) < 0


def remainder(a: Traced, b: Traced) -> Traced:
    rest = fmod(a, b)
    return with_sign(abs(where(_wraps(rest, b), rest + b, rest)), b)


def floor_divide(a: Traced, b: Traced) -> Traced:
    rest = fmod(a, b)
    whole = call("rint", (a - rest) / b) - where(_wraps(rest, b), a.like(1), 0)
    return where(whole.equals(0), with_sign(with_sign(whole, whole), a / b), whole)
