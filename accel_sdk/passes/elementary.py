"""Float32 functions without calls or branches, so that loops over them vectorise.

The polynomials are Taylor's for sine and cosine, and otherwise weighted minimax fits. They keep
within OpenCL's ULP limits whether or not the compiler contracts their multiply-adds.
"""

import functools
from collections.abc import Callable, Container

import numpy as np
from numpy import float32, int32, uint32, uint64

from accel_sdk import ir
from accel_sdk.passes.functions import Call, Function, Traced, constant, trace, where

_SIGN, _MAGNITUDE, _FRACTION = 0x80000000, 0x7FFFFFFF, 0x007FFFFF
_LN2, _LN2_REST = 0.693145752, 1.42860677e-6  # the first part is exact when scaled by an exponent
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer
# The bits of 2 / pi, after a word of zeros.
_WORDS = (0, 0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB)


def _horner(x: Traced, highest: float, *others: float) -> Traced:
    return functools.reduce(lambda total, term: total * x + term, others, x.like(highest))


def _clip(x: Traced, low: float, high: float) -> Traced:
    x = where(x > high, high, x)
    return where(x < low, low, x)


def _power_of_two(biased_exponent: Traced) -> Traced:
    return (biased_exponent << 23).view(float32)


def _reduced(x: Traced) -> tuple[Traced, Traced]:
    """With n = round(x / ln 2): a word with n in its low bits, and e^(x - n ln 2) - 1."""
    shifted = x * 1.44269502 + _ROUNDER
    n = shifted - _ROUNDER
    r = x - n * _LN2 - n * _LN2_REST
    series = _horner(r, 0.0013882518, 0.008366538, 0.0416672, 0.16666543, 0.49999997)
    return shifted.view(uint32), r * r * series + r


def _exp(a: Traced) -> Traced:
    n, rise = _reduced(_clip(a, -104, 89))
    both = n + 254  # two factors of 2^(n/2), as 2^n itself may overflow or be subnormal
    first = both >> 1
    return (rise + 1) * _power_of_two(first) * _power_of_two(both - first)


def _expm1(a: Traced) -> Traced:
    n, rise = _reduced(_clip(a, -20, 89))
    scale = _power_of_two(n + 126)  # 2^(n - 1), as 2^n may overflow
    return where(a * a < 1e-20, a, 2 * (scale * rise + (scale - 0.5)))


def _tanh(a: Traced) -> Traced:
    x = 2 * (a.view(uint32) & _MAGNITUDE).view(float32)
    n, rise = _reduced(where(x > 20, 20, x))
    scale = _power_of_two(n + 127)
    grown = scale * rise + (scale - 1)  # e^x - 1, accurate near 0
    return ((grown / (grown + 2)).view(uint32) | (a.view(uint32) & _SIGN)).view(float32)


def _logarithm(x: Traced, scaled: Traced, bias: Traced | int, slip: Traced | None) -> Traced:
    """Of x = 2^n (1 + f), with f from -0.29 to 0.41. `scaled` is x times 2^(bias - 127)."""
    moved = scaled.view(uint32) + 0x004AFB0D
    n = ((moved >> 23).astype(int32) - bias).astype(float32)
    f = ((moved & _FRACTION) + 0x3F3504F3).view(float32) - 1
    high = (-0.07632276, 0.12760857, -0.13160636, 0.14201882)
    bend = _horner(f, *high, -0.16623327, 0.2000122, -0.25000823, 0.3333333)
    rest = n * _LN2_REST if slip is None else n * _LN2_REST + slip
    result = where(x < np.inf, n * _LN2 + (f + (f * f * (f * bend - 0.5) + rest)), x)
    return where(x < 0, np.nan, where(x.equals(0), -np.inf, result))


def _log(a: Traced) -> Traced:
    tiny = a < 2.0**-126
    return _logarithm(a, where(tiny, a * 2**23, a), where(tiny, constant(int32(150)), 127), None)


def _log1p(a: Traced) -> Traced:
    x = 1 + a
    lost = where(x > 2, 1 - (x - a), a - (x - 1))
    return where(a.equals(0), a, _logarithm(x, x, 127, lost / x))


def _quarter_turns(size: Traced) -> Traced:
    """Payne and Hanek's reduction: a magnitude's bits times 2 / pi, with the point at bit 62."""
    digits, at = (size & _FRACTION) | 0x00800000, (size >> 23) - 120

    def word(n: int) -> Traced:
        low, high = (where(at & 32, at.like(_WORDS[k + 1]), _WORDS[k]) for k in (n, n + 2))
        return where(at & 128, _WORDS[n + 4], where(at & 64, high, low))

    words, up = [word(n) for n in range(4)], at & 31
    first, second, third = (words[n] << up | words[n + 1] >> 1 >> 31 - up for n in range(3))
    wide = digits.astype(uint64)
    top = (digits * first).astype(uint64) << 32
    return top + wide * second.astype(uint64) + (wide * third.astype(uint64) >> 32)


def _sinusoid(a: Traced, cosine: bool) -> Traced:
    """Every argument is reduced in the same way, to |a| = (quarter + rest / 2^64) pi / 2."""
    bits = a.view(uint32)
    size = bits & _MAGNITUDE
    turns, near = _quarter_turns(size), size < 0x3F490FDB
    high, low = (turns >> 30).astype(uint32), turns.astype(uint32) << 2
    parts = high.astype(int32) >> 8, (high & 255) << 16 | low >> 16, low & 65535
    top, middle, bottom = (part.astype(int32).astype(float32) for part in parts)
    rest = (top * 2**24 + middle) * 2**16 + bottom
    quarter = where(near, 0, (turns >> 61).astype(uint32) + 1 >> 1) + int(cosine)
    r = where(near, size.view(float32), rest * 8.51530395e-20)
    s = r * r
    odd = _horner(s, 2.7557319e-6, -1.9841270e-4, 8.3333333e-3, -0.16666667)
    even = _horner(s, -2.7557319e-7, 2.4801587e-5, -1.3888889e-3, 4.1666667e-2, -0.5, 1)
    wave = where(quarter & 1, even, odd * s * r + r)
    flip = quarter << 30 if cosine else quarter << 30 ^ bits
    return where(size < 0x7F800000, (wave.view(uint32) ^ flip & _SIGN).view(float32), a - a)


FORMULAS: dict[str, Callable[[Traced], Traced]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "sin": functools.partial(_sinusoid, cosine=False),
    "cos": functools.partial(_sinusoid, cosine=True),
}


@functools.cache
def function(op: str) -> Function:
    return trace(f"{op}_f32", np.dtype(float32), FORMULAS[op])


def has_formula(call: ir.Apply) -> bool:
    return call.op in FORMULAS and call.dtype == float32


def expand(body: ir.Body, keep: Container[str] = ()) -> ir.Body:
    """With its formula in place of each primitive, unless `keep` has a name like "exp_f32"."""

    def rule(node: ir.Node) -> ir.Node | Call:
        if isinstance(node, ir.Apply) and has_formula(node) and f"{node.op}_f32" not in keep:
            return Call(function(node.op), *node.args)
        return node

    expanded: ir.Body = ir.rewrite(body, rule)
    return expanded
