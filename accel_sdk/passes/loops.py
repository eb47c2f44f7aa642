"""Small steps that many passes take with a loop's range."""

from collections.abc import Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.names import Names


def hoist_bounds(
    axes: Sequence[ir.Range], body: ir.Body, names: Names
) -> tuple[ir.Body, tuple[ir.Range, ...]]:
    """Statements that evaluate the bounds, and axes whose bounds can then be read at any time."""
    lets: list[ir.Stmt] = []

    def held(hint: str, bound: ir.Expr) -> ir.Expr:
        if isinstance(bound, ir.Const | ir.Uniform):
            return bound
        if isinstance(bound, ir.Var) and bound not in ir.assigned(body):
            return bound
        lets.append(ir.Let(var := names.var(hint), bound))
        return var

    fixed = [attrs.evolve(a, start=held("start", a.start), stop=held("stop", a.stop)) for a in axes]
    return tuple(lets), tuple(fixed)


def hoist_overwritten_bounds(body: ir.Body, names: Names) -> ir.Body:
    """Every work-item evaluates a shared loop's bounds, and another may have begun to write."""

    def rule(loop: ir.Parallel | ir.Reduce) -> ir.Body | None:
        read = {load.array for load in ir.find(loop.axes, ir.Load)}
        if not read or read.isdisjoint(ir.written(loop.body)):
            return None
        lets, axes = hoist_bounds(loop.axes, loop.body, names)
        return *lets, attrs.evolve(loop, axes=axes)

    return rewrite_statements(body, ir.Parallel | ir.Reduce, rule)


def over(loop: Any, axis: ir.Range, body: ir.Body) -> Any:
    """A loop of the same kind, which has one axis."""
    changes: Any = {"axis": axis} if hasattr(loop, "axis") else {"axes": (axis,)}
    return attrs.evolve(loop, body=body, **changes)


def span(start: ir.Expr, stop: ir.Expr) -> ir.Expr:
    """The number of iterations."""
    return apply("subtract", apply("maximum", stop, start), start)


def nest(axes: Sequence[ir.Range], body: ir.Body) -> ir.Body:
    """`body` inside a `For` for each of `axes`."""
    for axis in reversed(axes):
        body = (ir.For(axis, body),)
    return body
