"""Cheaper operations in the place of powers and divisions that have a constant operand."""

import functools
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import tag
from accel_sdk.passes.functions import Call, Function, Traced, call, trace, where
from accel_sdk.passes.pipeline import Context

# Those whose products keep within the 16 ULPs of `power`, at one for each rounding of a factor.
_WHOLE, _HALVES = [*range(-8, 0), *range(1, 17)], [n / 2 for n in range(-5, 16, 2)]


def _repeated(x: Traced, times: int) -> Traced:
    if times == 1:
        return x
    root = _repeated(x, times // 2)
    return root * root * x if times % 2 else root * root


def _raised(exponent: float, x: Traced) -> Traced:
    if exponent in _WHOLE:
        return _repeated(x if exponent > 0 else 1 / x, int(abs(exponent)))
    x = where(x.equals(-np.inf), np.inf, x + 0)  # where a power is not like a square root
    if exponent < 0:
        return _repeated(1 / call("sqrt", x), int(-2 * exponent))
    return call("sqrt", x) * _repeated(x, int(exponent)) if exponent > 1 else call("sqrt", x)


@functools.cache
def _power(exponent: float, dtype: ir.DType) -> Function:
    name = f"{exponent:g}".replace("-", "minus_").replace(".5", "_and_a_half")
    return trace(f"to_the_{name}_{tag(dtype)}", dtype, 1, functools.partial(_raised, exponent))


def _cheaper(node: Any) -> Any:
    match node:
        case ir.Apply("power", (x, ir.Const(n)), dtype):
            if n in (_WHOLE + _HALVES if dtype.kind == "f" else _WHOLE[8:]):
                return Call(_power(float(n), dtype), (x,))
        case ir.Apply("floor_divide" | "remainder" as op, (x, ir.Const(n)), dtype):
            if dtype.kind in "iu" and n > 0 and int(n).bit_count() == 1:
                if op == "remainder":
                    return apply("bitwise_and", x, ir.Const(dtype.type(int(n) - 1)))
                return apply("right_shift", x, ir.Const(dtype.type(int(n).bit_length() - 1)))
    return node


def reduce_strength(body: ir.Body, context: Context) -> ir.Body:
    """Small powers are products and square roots, and division by a power of two is a shift."""
    reduced: ir.Body = ir.rewrite(body, _cheaper)
    return reduced
