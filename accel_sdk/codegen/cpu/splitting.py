"""Splits a loop's range, so that its interior runs with no tests of its index."""

import itertools
from collections.abc import Callable
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import add, at_most, both, div, equal, less, minimum, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import CpuContext, Forall
from accel_sdk.codegen.nodes import Counted
from accel_sdk.ir.analysis import dependence
from accel_sdk.ir.analysis.effects import (
    assigned,
    certain,
    declarations,
    declared,
    has_loop,
    is_invariant,
    variables,
)
from accel_sdk.ir.analysis.locality import along_memory
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, operands, rewrite_outermost, statements, substitute
from accel_sdk.passes import boundaries, guards
from accel_sdk.passes.loops import hoist_bounds, over
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import Accumulate, opened
from accel_sdk.passes.remarks import remark

_LONG_ROW = 16  # iterations, which pay for a division


def split_nests(body: ir.Body, context: CpuContext) -> ir.Body:
    """For the outermost independent loop that runs along memory, and so may run in lanes."""

    def rule(loop: Forall | ir.For) -> ir.Body | None:
        if not has_loop(loop.body) or not along_memory(loop.body, loop.axis.index):
            return None
        if isinstance(loop, ir.For) and not dependence.is_parallel(guards.unguarded(loop)):
            return None
        return _split(loop, context)

    return rewrite_outermost(body, Forall | ir.For, rule)


@rewrites(Forall | ir.For | ir.Reduce | Accumulate)
def split_loops(loop: Any, context: CpuContext) -> ir.Body | None:
    """For each innermost loop that may be long."""
    if has_loop(loop.body) or len(axes(loop)) > 1 or getattr(loop, "settled", False):
        return None
    lets, loop = opened(loop, context.names) if isinstance(loop, ir.Reduce) else ((), loop)
    return (parts := _split(loop, context)) and (*lets, *parts)


def _split(loop: Any, context: CpuContext) -> ir.Body | None:
    bounds, (axis,) = hoist_bounds(axes(loop), loop.body, context.names)
    changing, own = declared(loop) | assigned(loop), {*ir.written(loop), *declarations(loop)}
    held = {  # read once, so that what is tested is what is used
        ir.Load(array, index): context.names.var(f"{array.name} item", array.dtype)
        for array, index in certain(loop.body, ir.Load)
        if array.dtype.kind in "iu" and array not in own and is_invariant(index, changing)
    }
    body = substitute(loop.body, held, ir.Load)
    if not (inside := boundaries.interior(axis, body)):
        return None
    out = Builder(context.names)

    def part(start: ir.Expr, stop: ir.Expr, body: ir.Body, rare: bool = False) -> None:
        span = attrs.evolve(axis, start=start, stop=stop)
        plain = rare and isinstance(loop, Forall | ir.For) and not has_loop(body)
        with out.copied():
            out.emit(Counted(span, body) if plain else over(loop, span, body))

    out.emit(*bounds)
    with out.when(less(axis.start, axis.stop)):
        out.emit(*(ir.Let(var, load) for load, var in held.items()))
        (_versions if inside.only_guards else _pieces)(out, axis, inside, body, part)
    return out.body


def _versions(
    out: Builder,
    axis: ir.Range,
    inside: boundaries.Interior,
    body: ir.Body,
    part: Callable[..., None],
) -> None:
    remark(axis, "some guards are checked once, before it")
    with out.when(
        both(inside.holds, at_most(inside.start, axis.start), at_most(axis.stop, inside.stop))
    ):
        part(axis.start, axis.stop, inside.body)
    with out.otherwise():
        part(axis.start, axis.stop, body, rare=True)


def _pieces(
    out: Builder,
    axis: ir.Range,
    inside: boundaries.Interior,
    body: ir.Body,
    part: Callable[..., None],
) -> None:
    """The two ends share one copy of the loop."""
    remark(axis, "split: between its ends, it needs no tests of its index")
    start = out.let("start", ir.Select(inside.holds, minimum(inside.start, axis.stop), axis.stop))
    stop = out.let("stop", apply("maximum", inside.stop, start))
    with out.loop("side", 0, 2) as side:
        before = equal(side, 0)
        ends = ir.Select(before, axis.start, stop), ir.Select(before, start, axis.stop)
        part(out.let("first", ends[0]), out.let("last", ends[1]), body)
        with out.when(before):
            part(start, stop, inside.body)


@rewrites(ir.For)
def hoist_guards(loop: ir.For, context: CpuContext) -> ir.If | None:
    """Those that test the same thing at each iteration, before the loop has had any effect."""
    changing, written = declared(loop) | assigned(loop), ir.written(loop)
    moved: list[ir.Stmt] = []
    for each in itertools.takewhile(
        lambda s: isinstance(s, ir.Let) or guards.is_guard(s), loop.body
    ):
        own = operands(each)
        if changing.isdisjoint(variables(own)) and not any(
            a.array in written for a in ir.accesses(own)
        ):
            if declared(each).isdisjoint(assigned(loop)):
                moved.append(each)
                changing -= declared(each)
    if not any(map(guards.is_guard, moved)) or ir.find(loop.axis, ir.Load):
        return None
    rest = tuple(each for each in loop.body if each not in moved)
    return ir.If(apply("less", loop.axis.start, loop.axis.stop), (*moved, ir.For(loop.axis, rest)))


@rewrites(ir.For)
def split_at_pivot(loop: ir.For, context: CpuContext) -> ir.Body | None:
    """A loop that stores `a[j]` and reads `a[k]` is independent before `k`, and again after it."""
    index, changing = loop.axis.index, declared(loop) | assigned(loop)
    stores = ir.find(loop.body, ir.Store)
    if has_loop(loop.body) or len(stores) != 1 or stores[0].index.count(index) != 1:
        return None
    if ir.find(loop.body, ir.Atomic):  # which might change the pivot too
        return None
    (store,), last = stores, list(statements(loop.body))[-1]
    pivots = [
        ir.Load(array, at)
        for array, at in certain(loop.body, ir.Load)
        if array == store.array and is_invariant(at, changing)
    ]
    if len(pivots) != 1 or last is not store or dependence.is_parallel(loop):
        return None
    out, (pivot,) = Builder(context.names), pivots
    held = context.names.var(f"{store.array.name} pivot", pivot.dtype)
    if not dependence.is_parallel(ir.For(loop.axis, body := ir.replace(loop.body, pivot, held))):
        return None
    bounds, (axis,) = hoist_bounds((loop.axis,), loop.body, context.names)
    remark(axis, f"split at the element of `{store.array.name}` that every iteration reads")
    out.emit(*bounds)
    at = out.let("pivot", pivot.index[store.index.index(index)])
    first = out.let("first", axis.start)
    with out.repeat(less(first, axis.stop)):
        after = ir.Select(equal(first, at), add(first, 1), axis.stop)
        stop = out.let("stop", ir.Select(less(first, at), minimum(at, axis.stop), after))
        out.emit(ir.Let(held, pivot), ir.For(attrs.evolve(axis, start=first, stop=stop), body))
        out.assign(first, stop)
    return out.body


@rewrites(Forall)
def split_flat_indices(loop: Forall, context: CpuContext) -> ir.Body | None:
    """A loop that takes `p // n` and `p % n` goes row by row, if rows are long."""
    axis, changing = loop.axis, declared(loop) | assigned(loop)
    calls = [each for each in ir.find(loop.body, ir.Apply) if each.args[0] == axis.index]
    lengths = (each.args[1] for each in calls if each.op == "floor_divide")
    length = next((n for n in lengths if apply("remainder", axis.index, n) in calls), None)
    if length is None or not is_invariant(length, changing) or has_loop(loop.body):
        return None
    out = Builder(context.names)
    remark(axis, "split into rows, in which its quotient and remainder need no division")
    with out.when(both(at_most(_LONG_ROW, length), at_most(0, axis.start))), out.copied():
        first = out.let("first", axis.start)
        with out.repeat(less(first, axis.stop)):
            row = out.let("row", div(first, length))
            origin = out.let("origin", mul(row, length))
            stop = out.let("stop", add(origin, minimum(length, sub(axis.stop, origin))))
            parts: dict[ir.Expr, ir.Expr] = {
                apply("floor_divide", axis.index, length): row,
                apply("remainder", axis.index, length): apply("subtract", axis.index, origin),
            }
            span = attrs.evolve(axis, start=out.let("start", first), stop=stop)
            out.emit(Forall(span, substitute(loop.body, parts, ir.Apply)))
            out.assign(first, stop)
    with out.otherwise():
        out.emit(attrs.evolve(loop, settled=True))
    return out.body
