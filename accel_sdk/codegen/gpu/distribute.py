"""Deals a loop's iterations out to items, neighbours taking neighbouring iterations.

Which item takes which iteration depends on shapes and strides, and never on addresses.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen import arithmetic
from accel_sdk.codegen.arithmetic import ZERO, Term, add, div, equal, less, mod, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.gpu import packs
from accel_sdk.codegen.gpu.nodes import (
    ACTIVE,
    GROUP,
    INT,
    ITEM,
    PACK_BYTES,
    Cyclic,
    GpuContext,
    Together,
)
from accel_sdk.codegen.nodes import Routine, Shared, Unroll
from accel_sdk.ir.analysis.effects import has_loop
from accel_sdk.ir.analysis.locality import along_memory, collapsible
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.loops import hoist_bounds, nest
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import BLOCK, Accumulate, is_long_sum, iteration
from accel_sdk.passes.remarks import remark

_QUOTIENT = """\
// A GPU takes some hundred instructions to divide in 64 bits.
if (a < b) return 0;
return a >> 32 ? a / b : ($T)(($u32)a / ($u32)b);"""


def quotient(library: Library) -> str:
    return library.define("quotient_i64", ir.INDEX, [ir.INDEX] * 2, _QUOTIENT)


def strided(out: Builder, first: Term, stop: Term, step: Term) -> AbstractContextManager[ir.Var]:
    """Most such loops run once or twice, and unrolling them would take registers."""
    return out.loop("at", first, stop, step, Unroll(1))


def unravel(out: Builder, at: ir.Expr, sizes: Sequence[ir.Expr]) -> list[ir.Expr]:
    """The indices, from 0, of iteration `at` of a nest of loops."""
    indices = []
    for size in reversed(sizes[1:]):
        outer = out.let("outer", Routine(functools.partial(quotient), (at, size)))
        indices.append(sub(at, mul(outer, size)))
        at = outer
    return [at, *reversed(indices)]


def locate(out: Builder, axes: Sequence[ir.Range], at: ir.Expr, sizes: Sequence[ir.Expr]) -> None:
    """Declares the indices of `axes` at iteration `at`."""
    for axis, index in zip(axes, unravel(out, at, sizes), strict=True):
        out.emit(ir.Let(axis.index, add(axis.start, index)))


def global_index(context: GpuContext) -> tuple[ir.Expr, ir.Expr]:
    """This item's number among those of all groups, and how many there are."""
    return add(mul(GROUP, context.size), ITEM), mul(context.groups, context.size)


def coalesced(loop: Any) -> tuple[ir.Range, ...]:
    """The loop's axes, with the one that runs along memory last."""
    axes: tuple[ir.Range, ...] = loop.axes
    if len(axes) == 1:
        return axes
    best = max(reversed(axes), key=lambda axis: len(along_memory(loop.body, axis.index)))
    return (*(axis for axis in axes if axis is not best), best)


@rewrites(Shared)
def assign_rows_to_teams(shared: Shared, context: GpuContext) -> ir.Body | None:
    """Where the entry point has teams, each iteration of the stage's loop goes to one."""
    (loop,), out, teams = shared.body, Builder(context.names), context.size // context.team
    if context.team == 1 or not isinstance(loop, ir.Parallel):
        return None
    first = add(mul(GROUP, teams), div(ITEM, context.team)) if teams > 1 else GROUP
    bounds, axes = hoist_bounds(loop.axes, loop.body, context.names)
    out.emit(*bounds)
    sizes = out.extents(axes)
    with strided(out, first, mul(*sizes), mul(context.groups, teams)) as at:
        locate(out, axes, at, sizes)
        out.emit(Together(loop.body))
    return out.body


@rewrites(Shared)
def assign_iterations_to_items(shared: Shared, context: GpuContext) -> ir.Body:
    """Ties in a search go to the lower group, so there each takes a stretch of its own."""
    (loop,), out = shared.body, Builder(context.names)
    remark(loop.axes, "parallel: neighbouring work-items take neighbouring iterations", "items")
    if isinstance(loop, ir.Parallel) and has_loop(loop.body):
        cyclic = Cyclic((loop,), add(mul(GROUP, ACTIVE), ITEM), mul(context.groups, ACTIVE))
        return (ir.If(less(ITEM, ACTIVE), (cyclic,)),)
    if not (isinstance(loop, Accumulate) and loop.position):
        return (Cyclic((loop,), *global_index(context)),)
    (axis,), (size,) = loop.axes, out.extents(loop.axes)
    each = out.let("each", mul(add(div(div(size, context.groups), PACK_BYTES), 1), PACK_BYTES))
    begin, end = (
        out.let(hint, add(axis.start, arithmetic.minimum(mul(group, each), size)))
        for hint, group in (("begin", GROUP), ("end", add(GROUP, 1)))
    )
    stretch = attrs.evolve(loop, axes=(ir.Range(axis.index, begin, end),))
    return *out.body, Cyclic((stretch,), ITEM, ir.index(context.size))


def _by_blocks(out: Builder, loop: Accumulate, context: GpuContext) -> tuple[ir.Body, ir.Body]:
    """An iteration of a sum over a nest, which counts out its own blocks, and what ends the sum."""
    zero, none = ir.Const(loop.dtype.type(0)), ir.Const(INT.type(0))
    part, taken = context.names.var("part", loop.dtype), context.names.var("taken", INT)
    out.emit(ir.Let(part, zero), ir.Let(taken, none))
    end = ir.Assign(loop.value, apply("add", loop.value, part))
    flush = ir.If(equal(taken, BLOCK), (end, ir.Assign(part, zero), ir.Assign(taken, none)))
    term = iteration(attrs.evolve(loop, value=part), context.names)
    return (*term, ir.Assign(taken, apply("add", taken, ir.Const(INT.type(1)))), flush), (end,)


@rewrites(Cyclic)
def flatten_loops(cyclic: Cyclic, context: GpuContext) -> ir.Body:
    """Each `Cyclic` nest becomes one loop, after one that takes packs of iterations if it can."""
    (loop,), out, first = cyclic.body, Builder(context.names), cyclic.first
    end: ir.Body = ()
    if not isinstance(loop, Accumulate):
        work = loop.body
    elif len(loop.axes) > 1 and any(is_long_sum(attrs.evolve(loop, axes=(a,))) for a in loop.axes):
        work, end = _by_blocks(out, loop, context)
    else:
        work = iteration(loop, context.names)
    bounds, axes = hoist_bounds(coalesced(loop), work, context.names)
    out.emit(*bounds)
    sizes = out.extents(axes)
    total = out.let("count", mul(*sizes))
    if (arrays := collapsible(axes, work)) is not None:
        with out.when(arithmetic.are_dense(arrays, sizes)):  # so all is one long row
            out.assign(sizes[-1], total)
    if context.dialect.packs and (found := packs.packs(axes[-1], work)):
        lanes = packs.lanes(found)
        remark(axes[-1], f"vectorised: a work-item moves {lanes} elements in one access")
        whole = sub(total, mod(total, lanes))
        if len(axes) > 1:  # a pack must not run over the end of a row
            fits = arithmetic.infix("||", equal(sizes[-1], total), equal(mod(sizes[-1], lanes), 0))
            whole = ir.Select(fits, whole, ZERO)
        packed, start = out.let("packed", whole), context.names.var("first")
        with out.copied(), strided(out, mul(first, lanes), packed, mul(cyclic.step, lanes)) as at:
            locate(out, (*axes[:-1], attrs.evolve(axes[-1], index=start)), at, sizes)
            packs.several(out, axes[-1].index, start, work, found)
        first = add(packed, first)
    with strided(out, first, total, cyclic.step) as at:
        locate(out, axes, at, sizes)
        out.emit(*work)
    return *out.body, *end


@rewrites(ir.Parallel)
def serialise_nested_loops(loop: ir.Parallel, context: GpuContext) -> ir.Body:
    """A parallel loop that no team shares runs on the item that meets it."""
    bounds, axes = hoist_bounds(loop.axes, loop.body, context.names)
    remark(axes, "not parallel: work-items already share a loop around it", "items")
    return *bounds, *nest(axes, loop.body)
