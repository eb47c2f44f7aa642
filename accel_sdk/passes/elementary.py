"""Puts formulas in the place of library functions, which are calls and do not vectorise."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from accel_sdk import ir
from accel_sdk.ir.text import tag
from accel_sdk.passes.formulas import circular, exponential, remainders
from accel_sdk.passes.functions import Call, Function, Traced, call, trace, where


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


@functools.cache
def _checked(op: str, dtype: ir.DType) -> Function:
    value, fails = FORMULAS[op, dtype]
    if not fails:
        return function(op, dtype)

    def either(*args: Traced) -> Traced:
        return where(fails(*args), call(op, *args), value(*args))

    return trace(f"checked_{op}_{tag(dtype)}", dtype, ir.PRIMITIVES[op].arity, either)


def checked(node: ir.Apply) -> Call:
    """Its formula, or the library's function where that would be wrong."""
    return Call(_checked(node.op, node.dtype), node.args)


def formula(node: ir.Apply) -> Call:
    """It may be wrong where `failure` holds."""
    return Call(function(node.op, node.dtype), node.args)


def failure(node: ir.Apply) -> Call | None:
    """Whether its formula is wrong for its operands, if that can be."""
    test = _test(node.op, node.dtype)
    return Call(test, node.args) if test else None


def expand(
    body: ir.Body, is_wanted: Callable[[ir.Apply], bool], into: Callable[[ir.Apply], Call] = formula
) -> ir.Body:
    """With what `into` gives in the place of each primitive that `is_wanted`."""

    def rule(node: ir.Node) -> ir.Node | Call:
        return into(node) if isinstance(node, ir.Apply) and is_wanted(node) else node

    expanded: ir.Body = ir.rewrite(body, rule)
    return expanded
