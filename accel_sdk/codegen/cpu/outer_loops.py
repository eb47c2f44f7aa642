"""Chooses which loop of a nest runs in lanes."""

import functools
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import add, at_most, both, less, minimum, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.lanes import NARROW, Lanes, Unsuited
from accel_sdk.codegen.cpu.nodes import Binding, CpuContext, Forall, Request
from accel_sdk.ir.analysis import affine, cost, dependence
from accel_sdk.ir.analysis.effects import declared, has_loop, is_invariant
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, rewrite_outermost, rewrite_statements, statements
from accel_sdk.passes.loops import hoist_bounds, over
from accel_sdk.passes.names import Names
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

FEWEST = 8  # iterations that are worth running in step


def full_lanes(width: int, binding: Binding) -> None:
    """Rather a few items with full lanes than many without."""
    binding.grain = max(binding.grain, width if width <= NARROW else 1)
    if (trips := binding.trips) >= FEWEST:
        binding.items = min(binding.items, max(trips // width, min(trips // FEWEST, binding.cores)))


@rewrites(Forall)
def vectorise_outer_loops(loop: Forall, context: CpuContext) -> ir.Body | None:
    """For a parallel loop that has serial loops inside it, unless those would have to gather."""
    if loop.settled or not has_loop(loop.body):
        return None
    return _in_lanes(loop, context)


def vectorise_inner_nests(body: ir.Body, context: CpuContext) -> ir.Body:
    """An independent `range` loop with loops inside it runs in lanes, as a parallel one would."""

    def rule(loop: ir.For) -> ir.Body | None:
        if not has_loop(loop.body) or cost.constant_trips(loop.axis) in range(FEWEST):
            return None
        if not dependence.is_parallel(loop):
            return None
        bounds, (axis,) = hoist_bounds((loop.axis,), loop.body, context.names)
        return (made := _in_lanes(Forall(axis, loop.body), context)) and (*bounds, *made)

    def unless_settled(loop: ir.For | Forall) -> ir.Body | None:
        return rule(loop) if isinstance(loop, ir.For) else (loop,) if loop.settled else None

    return rewrite_outermost(body, ir.For | Forall, unless_settled)


def _in_lanes(loop: Forall, context: CpuContext) -> ir.Body | None:
    if not all(isinstance(each, ir.Stmt) for each in statements(loop.body)):
        return None
    out, axis, names = Builder(context.names), loop.axis, context.names
    first, count = (names.var(f"{axis.index.name} {part}") for part in ("first", "count"))
    body, conditions = _aligned_windows(axis, loop.body, names)
    try:
        lanes = Lanes(axis.index, body, first, count, context.lanes, context)
    except Unsuited as reason:
        remark(axis, f"not vectorised across its iterations: {reason}", "vectors", final=True)
        return None
    say_in_step(loop, lanes.width)
    if loop.outermost:
        out.emit(Request(functools.partial(full_lanes, lanes.width)))
    enough = both(at_most(add(axis.start, FEWEST), axis.stop), *conditions)
    with out.when(enough), out.copied(), out.loop(first, axis.start, axis.stop, lanes.width):
        out.emit(ir.Let(count, minimum(sub(axis.stop, first), lanes.width)), *lanes.body)
    with out.otherwise():
        out.emit(attrs.evolve(loop, settled=True))
    return out.body


def say_in_step(loop: Forall, width: int, how: str = "") -> None:
    text = f"vectorised across its iterations: up to {width} run their loops in step{how}"
    remark(loop.axis, text, "vectors", final=True)
    text = "vectorised across the loop around it, whose iterations run it in step"
    remark(ir.find(loop.body, ir.Range), text, "vectors", final=True)


def _aligned_windows(axis: ir.Range, body: ir.Body, names: Names) -> tuple[ir.Body, list[ir.Expr]]:
    """With `range(i - a, i + b)` counting from `-a` to `b`, and when that cannot overflow."""
    index, own, offsets = axis.index, declared(body) | ir.assigned(body), list[ir.Expr]()

    def rule(loop: ir.For | ir.Reduce) -> Any:
        *_, window = ranges = axes(loop)
        ends = window.start, window.stop
        if (
            ranges[1:]
            or not is_invariant(ends, own)
            or getattr(loop, "op", "add").startswith("arg")
        ):
            return None
        if any(affine.step(end, index, ()) != 1 for end in ends):
            return None
        start, stop = ir.replace(ends, index, ir.index(0))
        offsets.extend((start, stop))
        shifted = ir.replace(loop.body, window.index, apply("add", window.index, index))
        return over(loop, attrs.evolve(window, start=start, stop=stop), shifted)

    aligned = rewrite_statements(body, ir.For | ir.Reduce, rule)
    small = [*offsets, axis.start, axis.stop] if offsets else []
    return aligned, [both(less(-(2**61), each), less(each, 2**61)) for each in small]
