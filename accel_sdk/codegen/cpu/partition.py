"""Gives each item a chunk of the stage's loop, and leaves every parallel loop with one axis."""

import contextlib
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import arithmetic
from accel_sdk.codegen.arithmetic import Term, add, div, equal, less, minimum, mod, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import ITEM, CpuContext, Forall, grain_of
from accel_sdk.codegen.nodes import Shared
from accel_sdk.ir.analysis.locality import collapsible
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.loops import hoist_bounds, nest
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark


def chunk(out: Builder, total: ir.Expr, items: ir.Expr, grain: Term = 1) -> tuple[ir.Var, ir.Var]:
    """Where this item's part of `total` iterations begins and ends.

    The parts are in proportion, so that a core gets the same rows in stages of any number of items.
    """
    units = out.let("units", arithmetic.ceil_div(total, grain))
    each, rest = out.let("each", div(units, items)), out.let("rest", mod(units, items))
    begin, end = (
        minimum(mul(add(mul(item, each), div(mul(item, rest), items)), grain), total)
        for item in (ITEM, add(ITEM, 1))
    )
    return out.let("begin", begin), out.let("end", end)


@contextlib.contextmanager
def rows(
    out: Builder, axes: Sequence[ir.Range], extents: Sequence[ir.Expr], begin: ir.Expr, end: ir.Expr
) -> Iterator[tuple[ir.Range, ir.Expr]]:
    """Loops over the rows of iterations `begin` to `end` of a nest, with no division for each.

    It declares the outer indices, and gives the last axis and the number of its first iteration.
    """

    def last(start: ir.Expr, stop: ir.Expr) -> ir.Range:
        if (offset := axes[-1].start) != ir.index(0):
            start, stop = out.let("start", add(offset, start)), out.let("stop", add(offset, stop))
        return ir.Range(axes[-1].index, start, stop)

    if len(axes) == 1:
        yield last(begin, end), begin
        return
    with out.when(less(begin, end)):
        places, rest = list[ir.Var](), begin
        for axis, extent in zip(axes[:0:-1], extents[:0:-1], strict=True):
            places.insert(0, out.let(f"{axis.index.name} at", mod(rest, extent)))
            rest = div(rest, extent)
        places.insert(0, out.let(f"{axes[0].index.name} at", rest))
        done = out.let("done", begin)
        with out.repeat(less(done, end)):
            for axis, place in zip(axes[:-1], places, strict=False):
                out.emit(ir.Let(axis.index, add(axis.start, place)))
            stop = out.let("stop", minimum(add(places[-1], sub(end, done)), extents[-1]))
            yield last(places[-1], stop), done
            out.assign(done, add(done, sub(stop, places[-1])))
            out.assign(places[-1], 0)
            out.assign(places[-2], add(places[-2], 1))
            for n in reversed(range(1, len(axes) - 1)):
                with out.when(equal(places[n], extents[n])):
                    out.assign(places[n], 0)
                    out.assign(places[n - 1], add(places[n - 1], 1))


def workers(context: CpuContext) -> ir.Expr:
    """How many items take a part of the loop. A processor's atomics need aligned addresses."""
    aligned = []
    for array in context.contended:
        start = ir.Cast(arithmetic.address(array, *(0 for _ in array.shape)), np.dtype(np.uint64))
        past = apply("bitwise_and", start, ir.Const(np.uint64(array.dtype.itemsize - 1)))
        aligned.append(equal(past, ir.Const(np.uint64(0))))
    if not aligned:
        return context.items
    return ir.Select(arithmetic.both(*aligned), context.items, ir.index(1))


@rewrites(Shared)
def partition(shared: Shared, context: CpuContext) -> ir.Body:
    """Each item takes one contiguous chunk. Where all arrays are dense, that is one long row."""
    (loop,), out = shared.body, Builder(context.names)
    bounds, axes = hoist_bounds(loop.axes, loop.body, context.names)
    out.emit(*bounds)
    extents = out.extents(axes)
    count = out.let("count", mul(*extents))
    begin, end = chunk(out, count, workers(context), grain_of(context.items))
    if (arrays := collapsible(loop.axes, loop.body)) is not None:
        with out.when(arithmetic.are_dense(arrays, extents)):
            out.assign(extents[-1], end)
    with rows(out, axes, extents, begin, end) as (axis, _):
        if isinstance(loop, ir.Parallel):
            out.emit(Forall(axis, loop.body, outermost=True))
        else:
            out.emit(attrs.evolve(loop, axes=(axis,)))
    verdict = "parallel: the cores share it, when there is work enough to wake them"
    remark(axes, verdict, "cores", final=True)  # even if a tiled time loop has a copy of it
    return out.body


@rewrites(ir.Parallel)
def split_axes(loop: ir.Parallel, context: CpuContext) -> ir.Body:
    """A nested parallel loop runs on the item that meets it."""
    bounds, (*outer, last) = hoist_bounds(loop.axes, loop.body, context.names)
    remark(loop.axes, "on one core: the cores already share a loop around it", "cores")
    return *bounds, *nest(outer, (Forall(last, loop.body),))
