"""A schedule's own arithmetic on indices, with constants folded."""

from __future__ import annotations

import functools
import operator
from typing import Any, TypeAlias

import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.nodes import Address, Infix, Stride
from accel_sdk.ir.primitives import apply

# An int, or any expression: the public `Expr` does not list the private nodes.
Term: TypeAlias = Any

ZERO, ONE, TRUE = ir.index(0), ir.index(1), ir.Const(np.True_)
_FOLDS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_NEUTRAL = {"+": ZERO, "-": ZERO, "*": ONE, "/": ONE, "&&": TRUE}


def expr(term: Term) -> Term:
    return ir.index(term) if isinstance(term, int) else term


def infix(op: str, a: Term, b: Term) -> Term:
    """Division and remainder take operands that are not negative."""
    a, b = expr(a), expr(b)
    if op in _FOLDS and isinstance(a, ir.Const) and isinstance(b, ir.Const) and b.value:
        return ir.index(_FOLDS[op](int(a.value), int(b.value)))
    if b == _NEUTRAL.get(op):
        return a
    return b if op in ("+", "*", "&&") and a == _NEUTRAL[op] else Infix(op, a, b)


def add(*terms: Term) -> Term:
    return functools.reduce(functools.partial(infix, "+"), terms, ZERO)


def mul(*terms: Term) -> Term:
    return functools.reduce(functools.partial(infix, "*"), terms, ONE)


def both(*tests: Term) -> Term:
    """A test is made only if those before it hold."""
    return functools.reduce(functools.partial(infix, "&&"), tests, TRUE)


sub, div, mod, mask = (functools.partial(infix, op) for op in "-/%&")
less, at_most, equal = (functools.partial(infix, op) for op in ("<", "<=", "=="))


def ceil_div(a: Term, b: Term) -> Term:
    return div(add(a, sub(b, 1)), b)


def _wide(term: Term) -> Term:
    return term if (term := expr(term)).dtype == ir.INDEX else ir.Cast(term, ir.INDEX)


def minimum(a: Term, b: Term) -> Term:
    return apply("minimum", _wide(a), _wide(b))


def count(axis: ir.Range) -> Term:
    """The iterations of an axis whose bounds can be read at any time."""
    return ir.Select(less(axis.start, axis.stop), sub(axis.stop, axis.start), ZERO)


def address(array: ir.Array, *index: Term) -> Term:
    return Address(array, tuple(map(expr, index)))


def load(array: ir.Array, *index: Term) -> ir.Load:
    return ir.Load(array, tuple(map(expr, index)))


def stride(array: ir.Array, axis: int) -> Term:
    return ONE if axis == array.unit_axis else Stride(array, axis)


def are_dense(arrays: list[ir.Array], extents: list[Term]) -> Term:
    """Whether all lie in C order with this shape."""
    pairs = (
        (stride(array, axis), mul(*extents[axis + 1 :]))
        for array in arrays
        for axis in range(len(extents))
    )
    return both(*(equal(*pair) for pair in pairs if pair != (ONE, ONE)))
