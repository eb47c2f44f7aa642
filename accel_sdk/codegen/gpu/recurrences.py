"""Feeds a serial loop along each item's own row, such as a scan, through local memory.

A group of one warp copies a chunk of each of its rows, with neighbouring items on neighbouring
elements. Each item then takes its own terms in order, so no bit changes.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import ZERO, add, address, count, less, load, minimum, mul, stride
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.gpu import nodes
from accel_sdk.codegen.gpu.distribute import coalesced, locate, strided
from accel_sdk.codegen.gpu.nodes import GROUP, INT, ITEM, GpuContext
from accel_sdk.codegen.gpu.packs import Pack, packs
from accel_sdk.codegen.nodes import Shared, Unroll
from accel_sdk.ir.analysis import affine, cost, effects
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark


@attrs.frozen
class Recurrence:
    """The `serial` loop of an iteration, and the elements that it goes along."""

    serial: ir.For
    streams: tuple[Pack, ...]


def recurrence(loop: ir.Parallel, size: int, nbytes: int) -> Recurrence | None:
    """A loop that always runs to its end, along rows that lie apart, as far as chunks fit."""
    if ir.find(loop.body, ir.Parallel, ir.Reduce, ir.Fetch):
        return None
    outer = coalesced(loop)[-1].index
    moving = effects.dependents(loop.body, [outer])
    for serial in loop.body:
        if not isinstance(serial, ir.For) or (cost.constant_trips(serial.axis) or size) < size:
            continue
        is_block = abs(affine.step(serial.axis.start, outer, loop.body) or 0) >= size
        streams = [
            each
            for each in packs(serial.axis, serial.body)
            if is_block or (cost.is_on_host(serial.axis) and effects.variables(each.index) & moving)
        ]
        while sum(size * ((size + 1) * s.array.dtype.itemsize + 16) for s in streams) > nbytes:
            streams.pop()
        if streams:
            return Recurrence(serial, tuple(streams))
    return None


def _masked(out: Builder, active: ir.Expr, body: ir.Body) -> None:
    """Runs `body` only on `active` items, but declares its names for all."""
    rest: list[ir.Stmt] = []
    for each in body:
        if isinstance(each, ir.Let):
            out.emit(ir.Let(each.var, ir.Const(each.var.dtype.type(0))))
            rest.append(ir.Assign(each.var, each.value))
        elif isinstance(each, ir.Local):
            out.emit(each)
        else:
            rest.append(each)
    out.emit(ir.If(active, tuple(rest)))


@rewrites(Shared)
def stream_recurrences(shared: Shared, context: GpuContext) -> ir.Body | None:
    """In the entry point that a loop gets if it has a `recurrence`."""
    if context.staging != "chunks":
        return None
    (loop,), out, size, names = shared.body, Builder(context.names), context.size, context.names
    found = recurrence(loop, size, context.staging_bytes)
    assert found is not None
    serial, streams, split = found.serial, found.streams, loop.body.index(found.serial)
    remark(serial.axis, "a long row passes through local memory in chunks", "staging")
    lengths = out.buffer("lengths", ir.INDEX, size, shared=True)
    origins, chunks, flat = {}, {}, {}
    for each in streams:
        name, dtype = each.array.name, each.array.dtype
        origins[each] = out.buffer(f"{name} origins", ir.INDEX, size, shared=True)
        chunks[each] = out.buffer(f"{name} chunks", dtype, size, size + 1, shared=True)
        corner = address(each.array, *[0] * len(each.index))
        flat[each] = out.view(f"{name} elements", dtype, corner)
    axes = coalesced(loop)
    sizes = out.extents(axes)
    total = out.let("count", mul(*sizes))

    @contextlib.contextmanager
    def elements(each: Pack) -> Iterator[tuple[ir.Load, ir.Load]]:
        """This item's element of each row's chunk, in device memory and in the copy."""
        at = out.let("at", add(done, ITEM))
        with (
            out.loop(names.var("row", INT), 0, size, hint=Unroll(16)) as row,
            out.when(less(at, load(lengths, row))),
        ):
            yield load(flat[each], add(load(origins[each], row), at)), load(chunks[each], row, ITEM)

    def rule(node: Any) -> Any:
        for each in streams if isinstance(node, ir.Load | ir.Store) else ():
            if (node.array, node.index) == (each.array, each.index):
                return attrs.evolve(node, array=chunks[each], index=(ITEM, column))
        return node

    with strided(out, mul(GROUP, size), total, mul(context.groups, size)) as first:
        active = out.let("active", less(add(first, ITEM), total))
        locate(out, axes, add(first, ITEM), sizes)
        start, stop, column = names.var("start"), names.var("stop"), names.var("column", INT)
        bounds = ir.Let(start, serial.axis.start), ir.Let(stop, serial.axis.stop)
        _masked(out, active, (*loop.body[:split], *bounds))
        length = out.let("length", count(ir.Range(column, start, stop)))
        out.store(load(lengths, ITEM), length)
        for each in streams:
            origin: ir.Expr = ZERO  # it wraps, as a row with no iterations may have any index
            for n, index in enumerate(ir.replace(each.index, serial.axis.index, start)):
                term = apply("multiply", ir.Cast(index, ir.INDEX), stride(each.array, n))
                origin = apply("add", origin, term)
            out.store(load(origins[each], ITEM), origin)
        out.emit(nodes.MEMORY_BARRIER)
        longest = out.let("longest", 1)  # so that no barrier is conditional
        with out.loop(names.var("row", INT), 0, size) as row:
            out.assign(longest, apply("maximum", longest, load(lengths, row)))
        with strided(out, 0, longest, size) as done:
            for each in (each for each in streams if each.loaded):
                with elements(each) as (home, copy):
                    out.store(copy, home)
            out.emit(nodes.LOCAL_BARRIER)
            left = apply("maximum", apply("subtract", length, done), ZERO)
            with out.loop(column, 0, ir.Cast(minimum(left, size), INT)):
                out.emit(ir.Let(serial.axis.index, add(start, done, column)))
                out.emit(*ir.rewrite(serial.body, rule))
            out.emit(nodes.LOCAL_BARRIER)
            for each in (each for each in streams if each.stored):
                with elements(each) as (home, copy):
                    out.store(home, copy)
            out.emit(nodes.MEMORY_BARRIER)
        out.emit(ir.If(active, loop.body[split + 1 :]))
    return out.body
