"""Ends a short vector loop with a whole vector, for compilers that cannot mask its last one."""

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import ONE, add, at_most, minimum, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import CpuContext
from accel_sdk.codegen.nodes import Counted, Vectorise
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.analysis.cost import constant_trips
from accel_sdk.ir.tree import statements
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark


def is_idempotent(body: ir.Body) -> bool:
    """Whether it reads nothing that it changes, so that running it twice does no harm."""
    if not all(isinstance(s, ir.Let | ir.Assign | ir.Store | ir.If) for s in statements(body)):
        return False
    loaded = {load.array for load in ir.find(body, ir.Load)}
    return effects.assigned(body) <= effects.declared(body) and loaded.isdisjoint(ir.written(body))


@rewrites(Counted)
def overlap_tails(loop: Counted, context: CpuContext) -> ir.Body | None:
    """If iterations may run twice, the last vector overlaps the one before it."""
    hint, axis = loop.hint, loop.axis
    if not (context.dialect.simd and isinstance(hint, Vectorise) and hint.masked):
        return None
    if loop.step != ONE or constant_trips(axis) is not None or not is_idempotent(loop.body):
        return None
    out, width = Builder(context.names), hint.width
    start, stop = out.let("start", axis.start), out.let("stop", axis.stop)
    is_long = at_most(width, sub(stop, start))
    with out.when(is_long), out.copied(), out.loop("vector", start, stop, width) as vector:
        first = out.let("first", minimum(vector, sub(stop, width)))
        with out.loop("lane", 0, width, hint=Vectorise(width)) as lane:
            out.emit(ir.Let(axis.index, add(first, lane)), *loop.body)
    with out.otherwise():
        span = attrs.evolve(axis, start=start, stop=stop)
        out.emit(Counted(span, loop.body, hint=Vectorise(width // 2)))
    remark(
        axis,
        "its last vector overlaps the one before, so it needs no scalar loop for the remainder",
    )
    return out.body
