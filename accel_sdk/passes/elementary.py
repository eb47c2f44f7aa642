"""Puts formulas in the place of library functions, which are calls and do not vectorise."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from accel_sdk import ir
from accel_sdk.ir.text import tag
from accel_sdk.passes.formulas import circular, exponential, remainders
from accel_sdk.passes.functions import Call, Function, Traced, trace


class Formula(NamedTuple):
    """`value` is the primitive's, except for the rare operands at which it `fails`."""

    value: Callable[..., Traced]
    fails: Callable[..., Traced] | None = None


_WHOLE: dict[str, Callable[..., Traced]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log2": exponential.log2,
    "log10": exponential.log10,
    "log1p": exponential.log1p,
    "power": exponential.power,
    "cbrt": exponential.cbrt,
    "erf": exponential.erf,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "arcsinh": exponential.asinh,
    "arccosh": exponential.acosh,
    "arctanh": exponential.atanh,
    "arcsin": circular.asin,
    "arccos": circular.acos,
    "arctan": circular.atan,
    "arctan2": circular.atan2,
    "hypot": circular.hypot,
}
_PERIODIC = {"sin": circular.sin, "cos": circular.cos, "tan": circular.tan}
_DIVISIONS = {
    "fmod": remainders.fmod,
    "remainder": remainders.remainder,
    "floor_divide": remainders.floor_divide,
}
_F32, _F64 = np.dtype(np.float32), np.dtype(np.float64)

FORMULAS: dict[tuple[str, ir.DType], Formula] = {
    **{(op, dtype): Formula(f) for op, f in _WHOLE.items() for dtype in (_F32, _F64)},
    **{(op, _F32): Formula(f) for op, f in _PERIODIC.items()},
    **{(op, _F64): Formula(f, circular.is_far) for op, f in _PERIODIC.items()},
    **{
        (op, dtype): Formula(f, remainders.is_hard)
        for op, f in _DIVISIONS.items()
        for dtype in (_F32, _F64)
    },
}


@functools.cache
def function(op: str, dtype: ir.DType) -> Function:
    name = f"inline_{op}_{tag(dtype)}"
    return trace(name, dtype, ir.PRIMITIVES[op].arity, FORMULAS[op, dtype].value)


@functools.cache
def _test(op: str, dtype: ir.DType) -> Function | None:
    fails, name = FORMULAS[op, dtype].fails, f"no_inline_{op}_{tag(dtype)}"
    return trace(name, dtype, ir.PRIMITIVES[op].arity, fails) if fails else None


def formula(call: ir.Apply) -> Call:
    """It may be wrong where `failure` holds."""
    return Call(function(call.op, call.dtype), call.args)


def failure(call: ir.Apply) -> Call | None:
    """Whether its formula is wrong for its operands, if that can be."""
    test = _test(call.op, call.dtype)
    return Call(test, call.args) if test else None
