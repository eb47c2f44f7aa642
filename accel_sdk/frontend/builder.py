"""Arithmetic on a kernel's numbers: on the host where it can be, and otherwise as IR."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError
from accel_sdk.frontend import formulas, limits, numbers
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import DOUBLE, INT, TRUTH, Type

_REPEATABLE = 12  # nodes


@attrs.frozen
class Host:
    """A number that depends only on scalars and shapes."""

    formula: Formula
    type: Type


@attrs.frozen
class Computed:
    """A number that the device computes."""

    expr: ir.Expr
    type: Type


Number: TypeAlias = Host | Computed


def number(value: Any) -> Number:
    if isinstance(value, Host | Computed):
        return value
    if numbers.is_number(value):
        return Host(formulas.Literal(value), numbers.type_of(value))
    if isinstance(value, ir.Array):
        raise Refusal(f"`{value.name}` is a whole array: index it inside `for i in parallel(...)`")
    if isinstance(value, tuple):
        raise Refusal(
            "expected a number, not a tuple: `parallel` takes an extent for each axis and no "
            "start, so over several axes it gives a tuple"
        )
    raise Refusal(f"expected a number, not {describe(value)}")


def describe(value: Any) -> str:
    if isinstance(value, Host | Computed):
        return str(value.type)
    return "an array" if isinstance(value, ir.Array) else f"a {type(value).__name__}"


def is_literal(value: Any) -> bool:
    """Whether a value is known while translating."""
    if isinstance(value, tuple):
        return all(map(is_literal, value))
    return not isinstance(value, Host | Computed)


class Builder:
    """Collects the statements and uniforms of one attempt at a translation.

    Its methods take and give literals, `Host` and `Computed` numbers alike.
    """

    def __init__(self, real: ir.DType, merged: dict[Hashable, Type]) -> None:
        self.real = real
        self.merged = merged  # outlives the attempt: see `Merge`
        self.block: list[ir.Stmt] = []
        self.uniforms: dict[tuple[Formula, ir.DType], ir.Uniform] = {}
        self.hints: dict[Formula, str] = {}
        self.mutable: set[ir.Expr] = set()
        self.sampling: dict[str, dict[str, Any]] = {}  # each argument's defaults for `sample`
        self._names: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))

    def name(self, hint: str) -> str:
        name = hint
        while name in self._names:
            name = f"{hint}_{next(self._numbers[hint])}"
        self._names.add(name)
        return name

    def var(self, hint: str, dtype: ir.DType) -> ir.Var:
        return ir.Var(self.name(hint), dtype)

    def emit(self, *statements: ir.Stmt) -> None:
        self.block.extend(statements)

    @contextlib.contextmanager
    def into(self, block: list[ir.Stmt] | None = None) -> Iterator[list[ir.Stmt]]:
        outer, self.block = self.block, [] if block is None else block
        try:
            yield self.block
        finally:
            self.block = outer

    def lower(self, value: Any, dtype: ir.DType) -> ir.Expr:
        """`value` as an expression of `dtype`. A host value is rounded once, here."""
        match number(value):
            case Computed(expr):
                return expr if expr.dtype == dtype else ir.Cast(expr, dtype)
            case Host(formulas.Literal(literal)):
                return ir.Const(numbers.convert(literal, dtype))
            case Host(formula):
                limits.check_formula(formula)
                if (formula, dtype) not in self.uniforms:
                    hint = self.hints.get(formula) or "of_" + "_".join(formulas.mentions(formula))
                    self.uniforms[formula, dtype] = ir.Uniform(self.name(hint), dtype)
                return self.uniforms[formula, dtype]

    def computed(self, value: Any) -> Computed:
        """`value` on the device, where a weak float has the kernel's float dtype."""
        type_ = numbers.promote([number(value).type], self.real)
        return Computed(self.lower(value, type_.dtype), type_)

    def hold(self, value: Any, hint: str) -> Any:
        """`value` as it is now, safe from later assignments and stores."""
        match value:
            case tuple():
                limits.check_tuple(value)
                return tuple(self.hold(item, hint) for item in value)
            case Host(formula):
                limits.check_formula(formula)
                self.hints.setdefault(formula, hint)
            case Computed(expr, type_):
                if expr in self.mutable or not isinstance(expr, ir.Var | ir.Const | ir.Uniform):
                    var = self.var(hint, expr.dtype)
                    self.emit(ir.Let(var, expr))
                    return Computed(var, type_)
        return value

    def shared(self, value: Any) -> Any:
        """`value`, in a form that is small enough to use twice."""
        if isinstance(value, Computed) and len(list(ir.walk(value.expr))) > _REPEATABLE:
            return self.hold(value, "shared")
        return value

    def apply(self, op: str, *values: Any) -> Any:
        if op == "power":
            values = values[0], numbers.exponent(number(values[0]).type, values[1])
        args = [number(value) for value in values]
        if is_literal(values):
            return numbers.compute(op, *values)
        types = tuple(arg.type for arg in args)
        if host := _formulas(args):
            return Host(formulas.Compute(op, host), numbers.resolve(op, types, DOUBLE)[1])
        dtype, result = numbers.resolve(op, types, self.real)
        if op in numbers.COMPARISONS and {t.dtype for t in types} >= {np.dtype(np.uint64)}:
            if any(t.dtype.kind == "i" for t in types):
                return self._compare_mixed(op, tuple(map(self.shared, values)))
        if op == "power" and is_literal(values[1]) and values[1] == 2:
            op, args = "multiply", [self.shared(args[0])] * 2
        lowered = tuple(self.lower(arg, dtype) for arg in args)
        return Computed(ir.Apply(op, lowered, result.dtype), result)

    def _compare_mixed(self, op: str, values: tuple[Any, ...]) -> Any:
        """Compares uint64 with a signed integer exactly, though no dtype holds both."""
        signed = [number(value).type.dtype.kind == "i" for value in values]
        unsigned = Type(np.dtype(np.uint64))
        clamped = [self.cast(self.apply("maximum", value, 0), unsigned) for value in values]
        negative = self.apply("less", values[signed.index(True)], 0)
        if_negative = numbers.compute(op, *(-flag for flag in signed))
        return self.select(negative, if_negative, self.apply(op, *clamped))

    def cast(self, value: Any, to: Type) -> Any:
        """An explicit cast. `to` is weak for `int(v)`, `float(v)` and `bool(v)`."""
        source = number(value)
        if is_literal(value):
            return numbers.cast(value, to)
        if isinstance(source, Host):
            type_ = Type(numbers.widened(to.dtype), to.weak)
            return (
                source if source.type == to else Host(formulas.Convert(source.formula, to), type_)
            )
        to = numbers.promote([to], self.real)
        rounded = Computed(self.lower(source, to.dtype), to)
        dtype = numbers.widened(to.dtype)
        return Computed(self.lower(rounded, dtype), Type(dtype, to.weak))

    def truth(self, value: Any) -> Any:
        if isinstance(value, str | tuple | None):
            return bool(value)
        return value if number(value).type.dtype == ir.BOOL else self.cast(value, TRUTH)

    def index(self, value: Any, role: str) -> Any:
        """`value` as a weak integer."""
        if number(value).type.dtype.kind not in "iu":
            raise DTypeError(f"{role} must be an integer, not {number(value).type}: use int(...)")
        return self.cast(value, INT)

    def join(self, a: Type, b: Type) -> Type:
        """The type of a value that is `a` on one path and `b` on another."""
        joined = numbers.promote([a, b], self.real)
        if any(not t.weak and t != joined for t in (a, b)):
            raise DTypeError(f"this is {a} on one path and {b} on another: cast one to the other")
        return joined

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        """One of two numbers, both of which are safe to evaluate."""
        if is_literal(condition):
            return then if condition else otherwise
        args = [number(value) for value in (condition, then, otherwise)]
        type_ = self.join(args[1].type, args[2].type)
        if _formulas(args):
            type_ = numbers.promote([type_], DOUBLE)
            arms = [number(self.cast(arm, type_)) for arm in (then, otherwise)]
            return Host(formulas.Choose(*_formulas([args[0], *arms])), type_)
        lowered = (self.lower(arm, type_.dtype) for arm in args[1:])
        return Computed(ir.Select(self.lower(condition, ir.BOOL), *lowered), type_)


def _formulas(args: list[Number]) -> tuple[Formula, ...]:
    """The formulas of `args` if all are on the host, else none."""
    host = tuple(arg.formula for arg in args if isinstance(arg, Host))
    return host if len(host) == len(args) else ()


class Retry(Exception):
    """A `Merge` has changed its type, so what was built from it is wrong."""


class Merge:
    """A value that is assigned on several paths: a variable, or a tuple of them.

    Its type must cover assignments that have not been read yet. When one changes the type, the
    translation starts again from the new one.
    """

    def __init__(self, builder: Builder, key: Hashable, hint: str) -> None:
        self.builder, self.key, self.hint = builder, key, hint
        self.value: Any = None
        self._variables: dict[tuple[int, ...], ir.Var] = {}
        self._seen: dict[tuple[int, ...], Type] = {}
        self._assigned = False

    def assign(self, value: Any, emit: type[ir.Let | ir.Assign] = ir.Assign) -> None:
        if self._assigned and _outline(value) != _outline(self.value):
            raise Refusal(
                f"`{self.hint}` is {describe(self.value)} on one path and {describe(value)} on "
                "another: only numbers can depend on a branch or a loop"
            )
        self._assigned = True
        self.value = self._assign(value, (), emit)

    def declarations(self) -> list[ir.Stmt]:
        return [ir.Let(var, ir.Const(var.dtype.type(0))) for var in self._variables.values()]

    def _assign(self, value: Any, path: tuple[int, ...], emit: type[ir.Let | ir.Assign]) -> Any:
        if isinstance(value, tuple):
            return tuple(self._assign(item, (*path, n), emit) for n, item in enumerate(value))
        if _outline(value) is not Computed:
            return value
        builder, given = self.builder, number(value).type
        seen = self._seen[path] = builder.join(self._seen.get(path, given), given)
        declared = builder.merged.setdefault((self.key, path), seen)
        needed = numbers.promote([declared, seen], builder.real) if seen.weak else seen
        if needed != declared:
            builder.merged[self.key, path] = needed
            raise Retry
        if path not in self._variables:
            self._variables[path] = builder.var(self.hint, declared.dtype)
            builder.mutable.add(self._variables[path])
        builder.emit(emit(self._variables[path], builder.lower(value, declared.dtype)))
        return Computed(self._variables[path], declared)


def _outline(value: Any) -> Any:
    """What must be the same on every path."""
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    return Computed if isinstance(value, Host | Computed) or numbers.is_number(value) else value
