"""Proves indices in range, from a step's shapes and scalars."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from accel_sdk.errors import ExtentError, RangeError
from accel_sdk.ir import nodes as ir
from accel_sdk.ir.analysis import affine
from accel_sdk.ir.analysis.cost import known, trips
from accel_sdk.ir.analysis.dependence import Space
from accel_sdk.ir.analysis.effects import assigned, own_accesses, variables
from accel_sdk.ir.analysis.references import Assumptions, references
from accel_sdk.ir.checks import Fail, hidden_axes, spell_axis
from accel_sdk.ir.tree import children, find, operands, unknown

Check: TypeAlias = tuple[ir.Site, str, int]  # an access, its array and one axis
Overflows: TypeAlias = tuple[tuple[ir.Uniform, str], ...]  # uniforms out of range, and why

TRUE, FALSE = ir.Const(np.True_), ir.Const(np.False_)


class Unproved(NamedTuple):
    """What needs a guard."""

    indices: frozenset[Check]
    overflows: Overflows


class Interval(NamedTuple):
    """Closed. `over` holds the loop indices that sweep it, if both ends are sure to be reached."""

    low: int
    high: int
    over: frozenset[ir.Var] | None = None


Facts: TypeAlias = dict[ir.Expr, Interval]

_CORNERS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": max,
    "minimum": min,
}
# For `a op b`: whether to swap the operands to read `a + gap <= b`, the gap, and the opposite op.
_ORDER = {
    "less": (False, 1, "greater_equal"),
    "less_equal": (False, 0, "greater"),
    "greater": (True, 1, "less_equal"),
    "greater_equal": (True, 0, "less"),
}
_NEGATIVE = ": only a constant counts from the end, so wrap with `%`"
_ANY = Interval(-(2**64), 2**64)


def _hull(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), max(a.high, b.high))


def combine(op: str, a: Interval, b: Interval = _ANY) -> Interval:
    """All that a primitive may give for integers from these intervals."""
    if op in _CORNERS or (op == "floor_divide" and b.low > 0):
        corners = [_CORNERS.get(op, operator.floordiv)(x, y) for x in a[:2] for y in b[:2]]
        swept = a.over is not None and b.over is not None and not a.over & b.over
        return Interval(min(corners), max(corners), a.over | b.over if swept else None)  # type: ignore[operator]
    match op:
        case "negative":
            return Interval(-a.high, -a.low, a.over)
        case "absolute":
            return Interval(0, max(-a.low, a.high))
        case "remainder" if b.low >= 0:
            return Interval(0, max(b.high - 1, 0))
        case "bitwise_and" if a.low >= 0 or b.low >= 0:
            return Interval(0, min(side.high for side in (a, b) if side.low >= 0))
        case "right_shift" if a.low >= 0 and 0 <= b.low < 64:
            return Interval(0, a.high >> b.low)
    return _ANY


class _Prover:
    """Interval analysis. Loads are never trusted, so a proof holds for any data."""

    def __init__(
        self, program: ir.Program, uniforms: Mapping[str, Any], overflows: Overflows
    ) -> None:
        self.name, self.uniforms, self.overflows = program.name, uniforms, overflows
        self.unproved: set[Check] = set()
        self.may_cancel = False  # whether some of those could be sums of related indices
        self.reachable: set[ir.Uniform] = set()  # of those that overflow
        changing = assigned(program.body)
        self.conditions = {  # named ones that still hold wherever their name is used
            let.var: let.value
            for let in find(program.body, ir.Let)
            if let.var.dtype == ir.BOOL and changing.isdisjoint(variables(let))
        }

    def interval(self, expr: ir.Expr, facts: Facts) -> Interval:
        if expr.dtype.kind not in "iu":
            return Interval(0, 1) if expr.dtype == ir.BOOL else _ANY
        if (value := known(expr, self.uniforms)) is not None:
            return Interval(value, value, frozenset())
        if facts and expr in facts:
            return facts[expr]
        match expr:
            case ir.Apply(op, args):
                found = combine(op, *(self.interval(arg, facts) for arg in args))
            case ir.Cast(source):
                found = self.interval(source, facts)
            case ir.Select(condition, then, otherwise):
                found = _hull(
                    self.interval(then, self.assume(condition, True, facts)),
                    self.interval(otherwise, self.assume(condition, False, facts)),
                )
            case _:
                found = _ANY
        limits = np.iinfo(expr.dtype)
        fits = limits.min <= found.low and found.high <= limits.max
        return found if fits else Interval(limits.min, limits.max)

    def assume(self, condition: ir.Expr, holds: bool, facts: Facts) -> Facts:
        """`facts`, and what follows from the outcome of `condition`."""
        match condition:
            case ir.Var() if condition in self.conditions:
                return self.assume(self.conditions[condition], holds, facts)
            case ir.Apply("invert", (inner,)):
                return self.assume(inner, not holds, facts)
            case ir.Select(first, second, ir.Const(np.False_)) if holds:
                return self.assume(second, True, self.assume(first, True, facts))
            case ir.Select(first, ir.Const(np.True_), second) if not holds:
                return self.assume(second, False, self.assume(first, False, facts))
            case ir.Apply(op, (first, second)) if op == ("bitwise_and" if holds else "bitwise_or"):
                return self.assume(second, holds, self.assume(first, holds, facts))
            case ir.Apply(op, (a, b)) if op in _ORDER and a.dtype.kind in "iu":
                swap, gap, _ = _ORDER[op if holds else _ORDER[op][2]]
                a, b = (b, a) if swap else (a, b)
                below, above = self.interval(a, facts), self.interval(b, facts)
                learned = {
                    a: Interval(below.low, min(below.high, above.high - gap)),
                    b: Interval(max(above.low, below.low + gap), above.high),
                }
                # Another iteration could change what a load gives.
                return facts | {e: i for e, i in learned.items() if not find(e, ir.Load)}
        return facts

    def check(self, access: ir.Access, facts: Facts, certain: bool) -> None:
        assert access.site is not None
        shape = tuple(known(extent, self.uniforms) or 0 for extent in access.array.shape)
        for axis, (index, extent) in enumerate(zip(access.index, shape, strict=True)):
            low, high, over = self.interval(index, facts)
            if low > high or (low >= 0 and high < extent):
                continue
            if certain and over is not None:
                raise ExtentError(
                    f"{access.site.file}:{access.site.line}: in {self.name}: index "
                    f"{low if low < 0 else high} is out of range for {spell_axis(access, axis)}, "
                    f"whose shape is {shape[hidden_axes(access) :]}{_NEGATIVE * (low < 0)}"
                )
            self.unproved.add((access.site, access.array.name, axis))
            self.may_cancel |= high - low < 2**32 - 1  # narrower than a loaded index

    def block(self, body: ir.Body, facts: Facts, certain: bool) -> Facts | None:
        """The facts at the end of `body`, or None if that is never reached.

        `certain` says that `body` runs for every value of the enclosing loops' indices.
        """
        for statement in body:
            for uniform, message in self.overflows:
                when = evaluates(operands(statement), uniform, self.uniforms)
                if certain and when == TRUE:
                    raise RangeError(message)
                if when != FALSE:
                    self.reachable.add(uniform)
            for access in own_accesses(statement):
                self.check(access, facts, certain)
            match statement:
                case ir.Let(var, value):
                    facts = facts | {var: self.interval(value, facts)}
                case ir.Assign(var, value):
                    facts = _without({var}, facts) | {var: self.interval(value, facts)}
                case ir.If():
                    if (after := self.branch(statement, facts, certain)) is None:
                        return None
                    facts, certain = after, certain and not find(statement, Fail)
                case ir.Exit() | Fail():
                    return None
                case ir.Block(_, inner):
                    self.block(inner, facts, False)
                    facts = _without(assigned(inner), facts)
                case ir.Loop(inner):
                    facts = _without(assigned(inner), facts)
                    self.block(inner, facts, False)
                case ir.For(axis, inner):
                    facts = self.loop((axis,), inner, facts, certain)
                case ir.Parallel(axes, inner) | ir.Reduce(axes=axes, body=inner):
                    facts = self.loop(axes, inner, facts, certain)
                    if isinstance(statement, ir.Reduce) and statement.op.startswith("arg"):
                        start, stop = (self.interval(end, facts) for end in operands(statement))
                        facts |= {statement.var: Interval(0, max(stop.high - start.low - 1, 0))}
                case ir.Store() | ir.Atomic() | ir.Local() | ir.Yield():
                    pass
                case _:
                    raise unknown(statement)
        return facts

    def decided(self, condition: ir.Expr) -> int | None:
        match condition:
            case ir.Apply("less", (ir.Const(low), ir.Uniform(name, ir.INDEX))):
                return int(int(low) < self.uniforms[name])
        return known(condition, self.uniforms)

    def branch(self, branch: ir.If, facts: Facts, certain: bool) -> Facts | None:
        if (taken := self.decided(branch.condition)) is not None:
            return self.block(branch.then if taken else branch.otherwise, facts, certain)
        a = self.block(branch.then, self.assume(branch.condition, True, facts), False)
        b = self.block(branch.otherwise, self.assume(branch.condition, False, facts), False)
        if a is None or b is None:
            return b if a is None else a
        return {e: i if i == b[e] else _hull(i, b[e]) for e, i in a.items() if e in b}

    def loop(self, axes: tuple[ir.Range, ...], body: ir.Body, facts: Facts, certain: bool) -> Facts:
        indices: Facts = {}
        for axis in axes:
            start, stop = self.interval(axis.start, facts), self.interval(axis.stop, facts)
            indices[axis.index] = Interval(start.low, stop.high - 1, frozenset([axis.index]))
            certain &= trips(axis, self.uniforms) is not None
        facts = _without(assigned(body), facts)
        if all(low <= high for low, high, _ in indices.values()):
            self.block(body, facts | indices, certain)
        return facts


def _without(changed: set[ir.Var], facts: Facts) -> Facts:
    return {e: i for e, i in facts.items() if not changed or changed.isdisjoint(variables(e))}


def evaluates(tree: Any, uniform: ir.Uniform, values: Mapping[str, Any]) -> ir.Expr:
    """The condition under which the value of `tree` is computed from `uniform`."""
    if tree == uniform:
        return TRUE
    if isinstance(tree, ir.Select):
        arms = [evaluates(arm, uniform, values) for arm in (tree.then, tree.otherwise)]
        if isinstance(tree.condition, ir.Uniform) and tree.condition.name in values:
            arms = [arms[not values[tree.condition.name]]] * 2
        chosen = arms[0] if arms[0] == arms[1] else ir.Select(tree.condition, *arms)
        parts = [evaluates(tree.condition, uniform, values), chosen]
    else:
        parts = [evaluates(part, uniform, values) for part in children(tree)]
    parts = [part for part in parts if part != FALSE] or [FALSE]
    if TRUE in parts:
        return TRUE
    return functools.reduce(lambda a, b: ir.Apply("bitwise_or", (a, b), ir.BOOL), parts)


def _outside_as_forms(program: ir.Program, uniforms: Mapping[str, Any]) -> set[Any]:
    """The checks that affine forms leave. Unlike intervals, they see that `i - k` is not negative
    while `k` is in `range(i)`."""
    indices = (uniform for uniform in program.uniforms if uniform.dtype == ir.INDEX)
    values = {u: affine.constant(known(u, uniforms) or 0) for u in indices}
    assumptions = Assumptions(values, traced=True)
    left = set()
    for reference in references(program.body, assumptions, read_only=True):
        space, access = Space(reference.levels, (), assumptions), reference.access
        for axis, extent in enumerate(access.array.shape):
            span = (form := reference.subscripts.get(axis)) and space.span(form)
            if not span or span.low < 0 or span.high >= (known(extent, uniforms) or 0):
                left.add((access.site, access.array.name, axis))
    return left


def decisive(program: ir.Program) -> tuple[str, ...]:
    """The uniforms that `unproved` reads."""
    return tuple(uniform.name for uniform in program.uniforms if uniform.dtype.kind != "f")


def unproved(
    program: ir.Program, uniforms: Mapping[str, Any], overflows: Overflows = ()
) -> Unproved:
    """Raises for an index, or a uniform that is reached, that is sure to be out of range."""
    prover = _Prover(program, uniforms, overflows)
    prover.block(program.body, {}, certain=True)
    if prover.may_cancel:
        prover.unproved &= _outside_as_forms(program, uniforms)
    reachable = tuple(overflow for overflow in overflows if overflow[0] in prover.reachable)
    return Unproved(frozenset(prover.unproved), reachable)
