"""Runs a loop in square tiles, where its arrays disagree on which axis lies along memory.

The group reads the odd ones into local memory along their own axis, and uses them along the other.
"""

import contextlib
from collections.abc import Iterator

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import add, both, ceil_div, div, less, load, mod, mul
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.gpu.distribute import coalesced, strided, unravel
from accel_sdk.codegen.gpu.nodes import GROUP, INT, ITEM, LOCAL_BARRIER, GpuContext
from accel_sdk.codegen.nodes import Shared, Unroll
from accel_sdk.ir.analysis import cost, effects
from accel_sdk.ir.analysis.locality import across_memory, along_memory
from accel_sdk.ir.tree import substitute
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark


@attrs.frozen
class Transpose:
    """The loop's stores go along memory with `across`, and these `loads` with `down`."""

    down: ir.Range
    across: ir.Range
    loads: tuple[ir.Load, ...]


def transposed(loop: ir.Parallel, side: int, nbytes: int) -> Transpose | None:
    """The loads that every iteration makes of arrays that none changes, as far as tiles fit."""
    body = loop.body
    if len(loop.axes) < 2 or effects.has_loop(body) or not all(map(cost.is_on_host, loop.axes)):
        return None

    def stores(axis: ir.Range) -> int:
        return sum(isinstance(each, ir.Store) for each in along_memory(body, axis.index))

    across = max(reversed(coalesced(loop)), key=stores)
    varying, written = ir.assigned(body) | effects.declared(body), ir.written(body)
    strays = [
        each
        for each in (ir.Load(*element) for element in effects.certain(body, ir.Load))
        if each.array.space == "argument" and each.array not in written
        if effects.is_invariant(each.index, varying)
        if across_memory(each, across.index) and not along_memory(each, across.index)
    ]
    for down in reversed(loop.axes):
        loads = [each for each in strays if along_memory(each, down.index)]
        while sum(side * (side + 1) * each.dtype.itemsize for each in loads) > nbytes:
            loads.pop()
        if loads:
            return Transpose(down, across, tuple(loads))
    return None


@rewrites(Shared)
def tile_transposes(shared: Shared, context: GpuContext) -> ir.Body | None:
    """In the entry point that a loop gets if some of its loads are `transposed`."""
    if context.staging != "tiles":
        return None
    (loop,), out, side = shared.body, Builder(context.names), min(context.warp_size, context.size)
    found = transposed(loop, side, context.staging_bytes)
    assert found is not None
    pair = found.down, found.across
    remark(pair, "transposed in tiles, through local memory", "staging")
    others = [axis for axis in loop.axes if axis not in pair]
    tiles = {  # padding spreads a column over memory's banks
        each: out.buffer(f"{each.array.name} tile", each.dtype, side, side + 1, shared=True)
        for each in found.loads
    }
    extents = out.extents(pair)
    sizes = [*out.extents(others), *(out.let("tiles", ceil_div(n, side)) for n in extents)]
    lane, lines = out.let("lane", mod(ITEM, side)), context.size // side

    @contextlib.contextmanager
    def elements(along: ir.Range) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """Each place in the tile, with neighbouring items side by side on one axis."""
        turn = context.names.var("turn", INT)
        with out.copied(), out.loop(turn, 0, side // lines, hint=Unroll(4)):
            line = out.let("line", add(div(ITEM, side), mul(turn, lines)))
            place = (lane, line) if along is found.down else (line, lane)
            for axis, corner, offset in zip(pair, corners, place, strict=True):
                out.emit(ir.Let(axis.index, add(corner, offset)))
            with out.when(both(*(less(a.index, n) for a, n in zip(pair, extents, strict=True)))):
                yield place

    with strided(out, GROUP, mul(*sizes), context.groups) as at:
        *outer, band, strip = unravel(out, at, sizes)
        out.emit(*(ir.Let(axis.index, n) for axis, n in zip(others, outer, strict=True)))
        corners = [out.let("corner", mul(n, side)) for n in (band, strip)]
        with elements(found.down) as place:
            for each, tile in tiles.items():
                out.store(load(tile, *place), each)
        out.emit(LOCAL_BARRIER)
        with elements(found.across) as place:
            copies = {each: load(tile, *place) for each, tile in tiles.items()}
            out.emit(*substitute(loop.body, copies, ir.Load))
        out.emit(LOCAL_BARRIER)
    return out.body
