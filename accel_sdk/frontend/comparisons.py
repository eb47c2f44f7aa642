"""Comparisons of all that a kernel can hold. Each gives Python's answer, or is refused."""

import ast
import enum
import functools
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.arrays.elementwise import is_scalar, primitive
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Builder
from accel_sdk.frontend.composites import ArrayValue
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import TRUTH
from accel_sdk.frontend.symbolic import Computed, Span, describe, is_literal, is_number

_PRIMITIVES: dict[type, str] = {
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal",
    ast.Gt: "greater", ast.GtE: "greater_equal",
}  # fmt: skip
_NEVER_A_NUMBER = (str, bytes, tuple, type(None), type, np.dtype, enum.Enum)


def negate(b: Builder, truth: Any) -> Any:
    if isinstance(truth, Computed):
        return Computed(ir.Apply("invert", (truth.expr,), ir.BOOL), TRUTH)
    return b.apply("equal", b.cast(truth, TRUTH), False)


def compare(w: Workspace, op: ast.cmpop, left: Any, right: Any) -> Any:
    b, sides = w.b, (left, right)
    are_numeric = all(map(is_scalar, sides)) or any(isinstance(x, ArrayValue) for x in sides)
    if are_numeric and type(op) in _PRIMITIVES:
        return primitive(w, _PRIMITIVES[type(op)], left, right)
    match op:
        case ast.Is():
            return _identical(b, left, right)
        case ast.IsNot():
            return negate(b, _identical(b, left, right))
        case ast.In():
            return _contained(b, left, right)
        case ast.NotIn():
            return negate(b, _contained(b, left, right))
        case ast.Eq():
            return _equal(b, left, right)
        case ast.NotEq():
            return negate(b, _equal(b, left, right))
    return b.apply(_PRIMITIVES[type(op)], left, right)


def _identical(b: Builder, left: Any, right: Any) -> Any:
    sides = left, right
    if not all(map(is_number, sides)):
        return left is right
    if all(map(is_literal, sides)) and any(isinstance(side, bool | enum.Enum) for side in sides):
        return left is right
    if all(b.type(side) == TRUTH for side in sides):
        return b.apply("equal", left, right)
    if any(b.type(side) == TRUTH for side in sides):
        if not any(isinstance(side, Computed) for side in sides):
            return False
    raise Refusal(f"`is` asks whether {b.type(left)} and {b.type(right)} are one object: use `==`")


def _contained(b: Builder, item: Any, container: Any) -> Any:
    if isinstance(item, str) and isinstance(container, str):
        return item in container
    if not isinstance(container, tuple):
        raise Refusal(
            "in a kernel `in` needs a tuple on its right: for an array, write `(x == value).any()`"
        )
    item = b.shared(item)
    return _joined(b, "bitwise_or", [_equal(b, item, other) for other in container])


def _joined(b: Builder, op: str, truths: list[Any]) -> Any:
    joined = functools.reduce(functools.partial(b.apply, op), truths, op == "bitwise_and")
    return b.cast(joined, TRUTH)


def _equal(b: Builder, left: Any, right: Any) -> Any:
    sides = left, right
    if all(map(is_number, sides)) or any(isinstance(side, ArrayValue) for side in sides):
        return b.apply("equal", left, right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        if len(left) != len(right):
            return False
        return _joined(b, "bitwise_and", [_equal(b, *p) for p in zip(left, right, strict=True)])
    if all(is_literal(side) and not isinstance(side, Span) for side in sides):
        if isinstance(answer := left == right, bool | np.bool_):
            return bool(answer)
    elif all(is_number(side) or isinstance(side, _NEVER_A_NUMBER) for side in sides):
        return False
    raise Refusal(f"a kernel cannot compare {describe(left)} with {describe(right)}")
