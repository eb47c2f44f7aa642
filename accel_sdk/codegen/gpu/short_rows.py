"""Gives each item a short row of its own, by way of local memory.

An item that read its row itself would be a row apart from its neighbour. So the group copies a
block of rows in and out together, with neighbouring items on neighbouring elements.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import ZERO, add, div, infix, less, load, minimum, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.gpu.distribute import locate, strided
from accel_sdk.codegen.gpu.nodes import GROUP, INT, ITEM, LOCAL_BARRIER, GpuContext, Uniforms
from accel_sdk.codegen.nodes import Shared, Unroll
from accel_sdk.ir.analysis import cost, effects
from accel_sdk.ir.tree import axes, traits
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

_MOST_ARRAYS = 6


def row_arrays(loop: ir.Parallel) -> list[ir.Array]:
    """Those of which each iteration uses only its own row, and several elements of that."""
    if not all(map(cost.is_on_host, loop.axes)):
        return []
    own, found = tuple(axis.index for axis in loop.axes), []
    inner = effects.dependents(loop.body, (axis.index for axis in ir.find(loop.body, ir.Range)))
    accesses = ir.accesses(loop.body)
    for array in dict.fromkeys(access.array for access in accesses):
        uses = [access for access in accesses if access.array == array]
        if array.space != "argument" or array.unit_axis != len(own):
            continue
        if any(isinstance(use, ir.Atomic) or use.index[:-1] != own for use in uses):
            continue
        columns = tuple({use.index[-1] for use in uses})
        if len(columns) > 1 or effects.variables(columns) & inner:
            found.append(array)
    return found[:_MOST_ARRAYS]


def _capacity(array: ir.Array, arrays: Sequence[ir.Array], nbytes: int) -> int:
    return nbytes // len(arrays) // 8 * 8 // array.dtype.itemsize


def rows_at_once(
    loop: ir.Parallel, arrays: Sequence[ir.Array], nbytes: int, uniforms: Uniforms
) -> int:
    """How many fit in `nbytes`. It is 0 if the loop has iterations that an array has no row for."""
    fitting = []
    for array in arrays:
        *rows, width = (ir.known(extent, uniforms) or 0 for extent in array.shape)
        counts = (ir.trips(axis, uniforms) or 0 for axis in loop.axes)
        if width < 2 or any(count > extent for count, extent in zip(counts, rows, strict=True)):
            return 0
        fitting.append(_capacity(array, arrays, nbytes) // (width | 1))
    return min(fitting)


def _overwritten(array: ir.Array, body: ir.Body) -> ir.Expr:
    """How many elements from the start of its row an iteration is certain to store, unread."""
    if any(each.array == array for each in ir.find(body, ir.Load)):
        return ZERO

    def stored(block: ir.Body) -> set[ir.Expr]:
        return {index[-1] for each, index in effects.certain(block, ir.Store) if each == array}

    for statement in body:
        if effects.escapes((statement,)):
            break
        if traits(statement).is_loop and len(ranges := axes(statement)) == 1:
            (axis,), inner = ranges, statement.body  # type: ignore[union-attr]
            if axis.start == ZERO and cost.is_on_host(axis) and axis.index in stored(inner):
                return axis.stop
    columns = stored(body)
    return next(ir.index(n) for n in range(len(columns) + 1) if ir.index(n) not in columns)


@rewrites(Shared)
def stage_short_rows(shared: Shared, context: GpuContext) -> ir.Body | None:
    """In an entry point that is launched only if `rows_at_once` is not 0."""
    if context.staging != "rows":
        return None
    (loop,), out = shared.body, Builder(context.names)
    arrays, written = row_arrays(loop), ir.written(loop)
    remark(loop.axes, "short rows pass through local memory, to be read side by side", "staging")
    copies, pitches, each = {}, {}, ir.index(context.size)  # type: Any, Any, ir.Expr
    for array in arrays:
        room = _capacity(array, arrays, context.staging_bytes)
        copies[array] = out.buffer(f"{array.name} rows", array.dtype, room, shared=True)
        # An odd pitch spreads a column over memory's banks.
        pitches[array] = out.let("pitch", ir.Cast(infix("|", array.shape[-1], 1), INT))
        each = minimum(each, div(room, pitches[array]))
    sizes, each = out.extents(loop.axes), out.let("each", each)
    total = out.let("count", mul(*sizes))

    @contextlib.contextmanager
    def elements(array: ir.Array) -> Iterator[tuple[ir.Load, ir.Load]]:
        """Each of the block's, in device memory and in the copy."""
        width, at = out.let("width", ir.Cast(array.shape[-1], INT)), context.names.var("at", INT)
        with out.copied(), out.loop(at, ITEM, mul(rows, width), context.size, Unroll(4)):
            row = out.let("row", div(at, width))
            column = out.let("column", sub(at, mul(row, width)))
            locate(out, loop.axes, add(first, row), sizes)
            home = load(array, *(axis.index for axis in loop.axes), column)
            yield home, load(copies[array], add(mul(row, pitches[array]), column))

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.Load | ir.Store) or node.array not in copies:
            return node
        at = add(mul(ITEM, pitches[node.array]), ir.Cast(node.index[-1], INT))
        return attrs.evolve(node, array=copies[node.array], index=(at,))

    with strided(out, mul(GROUP, each), total, mul(context.groups, each)) as first:
        rows = out.let("rows", ir.Cast(minimum(each, sub(total, first)), INT))
        for array in arrays:
            if (stored := _overwritten(array, loop.body)) != array.shape[-1]:
                with out.when(less(stored, array.shape[-1])), elements(array) as (home, copy):
                    out.store(copy, home)
        out.emit(LOCAL_BARRIER)
        with out.when(less(ITEM, rows)):
            locate(out, loop.axes, add(first, ITEM), sizes)
            out.emit(*ir.rewrite(loop.body, rule))
        out.emit(LOCAL_BARRIER)
        for array in (each for each in arrays if each in written):
            with elements(array) as (home, copy):
                out.store(home, copy)
    return out.body
