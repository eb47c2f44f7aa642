"""Functions that are written in the IR, by running a formula on stand-ins for its operands."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import spell, tag
from accel_sdk.ir.tree import Private, private_node


@private_node()
@attrs.frozen
class Bitcast(Private):
    """The bits of a float as an unsigned integer, or the other way round."""

    value: ir.Expr
    dtype: ir.DType

    def __str__(self) -> str:
        return f"as_{tag(self.dtype)}({spell(self.value)})"


@attrs.frozen(eq=False)
class Function:
    """Gives `result`, once the `Let`s of `body` have run. Its multiply-adds may be contracted."""

    name: str
    parameters: tuple[ir.Var, ...]
    body: ir.Body
    result: ir.Expr


@private_node()
@attrs.frozen
class Call(Private):
    function: Function
    args: tuple[ir.Expr, ...]

    @property
    def dtype(self) -> ir.DType:
        return self.function.result.dtype

    def __str__(self) -> str:
        return f"{self.function.name}({spell(self.args)})"


def _operator(op: str, reflected: bool = False) -> Callable[[Traced, Any], Traced]:
    def method(self: Traced, other: Any) -> Traced:
        operands = (self, self.like(other))[:: -1 if reflected else 1]
        dtype = ir.PRIMITIVES[op].result or self.dtype
        return Traced(functools.partial(apply, op), dtype, *operands)

    return method


class Traced:
    """A value in a formula. A Python number that meets it takes its dtype."""

    def __init__(self, make: Callable[..., Any], dtype: ir.DType, *operands: Traced) -> None:
        self.make, self.dtype, self.operands, self.uses = make, dtype, operands, 0
        for operand in operands:
            operand.uses += 1

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __lt__, __gt__ = _operator("divide"), _operator("less"), _operator("greater")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __xor__, equals = _operator("bitwise_xor"), _operator("equal")
    __rtruediv__ = _operator("divide", True)

    def __abs__(self) -> Traced:
        return call("absolute", self)

    def __neg__(self) -> Traced:
        return call("negative", self)

    def __invert__(self) -> Traced:
        return call("invert", self)

    def like(self, other: Any) -> Traced:
        return other if isinstance(other, Traced) else constant(self.dtype.type(other))

    def astype(self, kind: type[np.generic]) -> Traced:
        return Traced(lambda value: ir.Cast(value, np.dtype(kind)), np.dtype(kind), self)

    def view(self, kind: type[np.generic]) -> Traced:
        return Traced(lambda value: Bitcast(value, np.dtype(kind)), np.dtype(kind), self)


def constant(value: np.generic) -> Traced:
    return Traced(lambda: ir.Const(value), value.dtype)


def call(op: str, *args: Traced) -> Traced:
    return Traced(functools.partial(apply, op), args[0].dtype, *args)


def where(condition: Traced, then: Any, otherwise: Any) -> Traced:
    """At least one arm must be traced."""
    typed = then if isinstance(then, Traced) else otherwise
    test = condition if condition.dtype == ir.BOOL else condition.astype(np.bool_)
    return Traced(ir.Select, typed.dtype, test, typed.like(then), typed.like(otherwise))


def trace(name: str, dtype: ir.DType, arity: int, formula: Callable[..., Traced]) -> Function:
    """A value that the formula uses more than once gets a variable."""
    parameters, body = tuple(ir.Var(each, dtype) for each in "abc"[:arity]), list[ir.Stmt]()

    @functools.cache
    def lower(value: Traced) -> ir.Expr:
        expr: ir.Expr = value.make(*map(lower, value.operands))
        if value.uses < 2 or not value.operands:
            return expr
        body.append(ir.Let(var := ir.Var(f"t{len(body)}", value.dtype), expr))
        return var

    result = lower(formula(*(Traced(lambda each=each: each, dtype) for each in parameters)))
    return Function(name, parameters, tuple(body), result)
