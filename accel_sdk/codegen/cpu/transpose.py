"""Reorders or tiles the stage's loop, so that its last axis runs along memory."""

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import address, minimum, stride, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu import routines
from accel_sdk.codegen.cpu.nodes import LINE, CpuContext, Forall
from accel_sdk.codegen.nodes import Shared
from accel_sdk.ir.analysis.effects import certain, dependents, is_vectorisable, variables
from accel_sdk.ir.analysis.locality import along_memory
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.loops import nest
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

_PADDING = 16  # of a tile's rows: a power of two would crowd a few cache sets


def is_transposable(array: ir.Array) -> bool:
    return array.space == "argument" and array.dtype.itemsize >= 4 and array.unit_axis is not None


def _disagreement(loop: ir.Stmt) -> tuple[ir.Range, dict[ir.Access, ir.Range]] | None:
    """The one other axis that accesses run along, of those that the last moves; and each's axis."""
    if not isinstance(loop, ir.Parallel) or len(loop.axes) == 1 or ir.find(loop.axes, ir.Load):
        return None
    moving = dependents(loop.body, [loop.axes[-1].index])
    along = {
        access: axis
        for axis in loop.axes
        for access in along_memory(loop.body, axis.index)
        if variables(access.index) & moving
    }
    others = set(along.values()) - {loop.axes[-1]}
    return (others.pop(), along) if len(others) == 1 else None


@rewrites(Shared)
def interchange(shared: Shared, context: CpuContext) -> Shared | None:
    """If all accesses run along another axis, that one goes last."""
    (loop,) = shared.body
    if not (found := _disagreement(loop)) or loop.axes[-1] in found[1].values():
        return None
    remark(other := found[0], "made the innermost axis: the arrays run along it")
    return Shared((ir.Parallel((*(a for a in loop.axes if a != other), other), loop.body),))


@rewrites(ir.Parallel)
def serialise_columns(outer: ir.Parallel, context: CpuContext) -> ir.Parallel | None:
    """An inner parallel loop that goes down columns is made serial, if the outer one goes along
    the rows. The outer one can then run in lanes."""

    def rule(inner: ir.Parallel) -> ir.Body | None:
        stores = set(ir.find(inner.body, ir.Store))
        if not stores or not stores <= set(along_memory(inner.body, outer.axes[-1].index)):
            return None
        if any(along_memory(inner.body, axis.index) for axis in inner.axes):
            return None
        remark(inner.axes, "serial: the loop around it runs along memory")
        return nest(inner.axes, inner.body)

    body = rewrite_statements(outer.body, ir.Parallel, rule)
    return None if body is outer.body else ir.Parallel(outer.axes, body)


@rewrites(Shared)
def tile_transposes(shared: Shared, context: CpuContext) -> Shared | None:
    """If accesses run along two axes, the loop goes in tiles, and reads transposed copies."""
    (loop,) = shared.body
    found = _disagreement(loop)
    if not found or loop.axes[-1] not in found[1].values() or not is_vectorisable(loop.body):
        return None
    (outer, along), inner = found, loop.axes[-1]
    if {axis for access, axis in along.items() if isinstance(access, ir.Store)} == {outer}:
        outer, inner = inner, outer
    return Shared((_tiled(loop, outer, inner, context),))


def _tiled(loop: ir.Parallel, outer: ir.Range, inner: ir.Range, context: CpuContext) -> ir.Parallel:
    out, side, tiles, spans = Builder(context.names), context.tile, [], []
    for axis in (outer, inner):
        remark(axis, "parallel, in tiles: the arrays run along different axes")
        tile, size = context.names.var(f"{axis.index.name} tile"), ir.index(side)
        count = apply("floor_divide", apply("add", axis.stop, ir.index(side - 1)), size)
        tiles.append(ir.Range(tile, ir.index(0), count))
        start = out.let("start", apply("multiply", tile, size))
        stop = out.let("stop", minimum(apply("add", start, size), axis.stop))
        spans.append(ir.Range(axis.index, start, stop))
    indices, written, body = {axis.index for axis in loop.axes}, ir.written(loop.body), loop.body
    against = {  # only what every iteration loads is sure to be in range
        array: index
        for array, index in certain(body, ir.Load)
        if is_transposable(array) and array not in written
        if set(index) <= indices and len(set(index)) == len(index)
        if index[array.unit_axis or 0] == outer.index and inner.index in index
    }
    starts: dict[ir.Expr, ir.Expr] = {span.index: span.start for span in spans}
    for array, index in list(against.items())[:2]:
        pitch = side + _PADDING
        copy = out.buffer(f"{array.name} transposed", array.dtype, side, pitch, alignment=LINE)
        corner = address(array, *(starts.get(each, each) for each in index))
        operands = corner, stride(array, index.index(inner.index)), address(copy, 0, 0), pitch
        sizes = (sub(span.stop, span.start) for span in reversed(spans))
        out.call(
            routines.transpose, (array.dtype, context.vector_bytes, False, True), *operands, *sizes
        )
        within = tuple(apply("subtract", span.index, span.start) for span in spans)
        body = ir.replace(body, ir.Load(array, index), ir.Load(copy, within))
    out.emit(ir.For(spans[0], (Forall(spans[1], body),)))
    rest = (axis for axis in loop.axes if axis not in (outer, inner))
    return ir.Parallel((*rest, *tiles), out.body)
