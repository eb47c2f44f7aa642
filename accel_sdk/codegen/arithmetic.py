"""A schedule's own arithmetic on indices, with constants folded."""

import functools
import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.nodes import Address, Infix, Stride
from accel_sdk.ir.primitives import apply, cast

Term: TypeAlias = int | ir.Expr

ZERO, ONE, TRUE = ir.index(0), ir.index(1), ir.Const(np.True_)
_FOLDS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_NEUTRAL = {"+": ZERO, "-": ZERO, "*": ONE, "/": ONE, "&&": TRUE}


def expr(term: Term) -> ir.Expr:
    return ir.index(term) if isinstance(term, int) else term


def infix(op: str, a: Term, b: Term) -> ir.Expr:
    """Division and remainder take operands that are not negative."""
    a, b = expr(a), expr(b)
    if op in _FOLDS and isinstance(a, ir.Const) and isinstance(b, ir.Const) and b.value:
        return ir.index(_FOLDS[op](int(a.value), int(b.value)))
    if b == _NEUTRAL.get(op):
        return a
    return b if op in ("+", "*", "&&") and a == _NEUTRAL[op] else Infix(op, a, b)


def _joined(op: str, terms: Sequence[Term]) -> ir.Expr:
    total: ir.Expr = _NEUTRAL[op]
    for term in terms:
        total = infix(op, total, term)
    return total


def add(*terms: Term) -> ir.Expr:
    return _joined("+", terms)


def mul(*terms: Term) -> ir.Expr:
    return _joined("*", terms)


def both(*tests: ir.Expr) -> ir.Expr:
    """A test is made only if those before it hold."""
    return _joined("&&", tests)


sub, div, mod, mask = (functools.partial(infix, op) for op in "-/%&")
less, at_most, equal = (functools.partial(infix, op) for op in ("<", "<=", "=="))


def ceil_div(a: Term, b: Term) -> ir.Expr:
    return div(add(a, sub(b, 1)), b)


def _wide(term: Term) -> ir.Expr:
    return cast(expr(term), ir.INDEX)


def minimum(a: Term, b: Term) -> ir.Expr:
    return apply("minimum", _wide(a), _wide(b))


def count(axis: ir.Range) -> ir.Expr:
    """The iterations of an axis whose bounds can be read at any time."""
    return ir.Select(less(axis.start, axis.stop), sub(axis.stop, axis.start), ZERO)


def address(array: ir.Array, *index: Term) -> ir.Expr:
    return Address(array, tuple(map(expr, index)))


def load(array: ir.Array, *index: Term) -> ir.Load:
    return ir.Load(array, tuple(map(expr, index)))


def stride(array: ir.Array, axis: int) -> ir.Expr:
    return ONE if axis == array.unit_axis else Stride(array, axis)


def are_dense(arrays: list[ir.Array], extents: Sequence[ir.Expr]) -> ir.Expr:
    """Whether all lie in C order with this shape."""
    pairs = (
        (stride(array, axis), mul(*extents[axis + 1 :]))
        for array in arrays
        for axis in range(len(extents))
    )
    return both(*(equal(*pair) for pair in pairs if pair != (ONE, ONE)))
