"""Stores a result that the caches could not hold past them, so its old contents are not fetched."""

import collections
import functools
import math

from accel_sdk import ir
from accel_sdk.codegen import arithmetic
from accel_sdk.codegen.arithmetic import add, address, at_most, div, less, minimum, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu import routines
from accel_sdk.codegen.cpu.nodes import ITEM, LINE, Binding, CpuContext, Forall, Request
from accel_sdk.codegen.cpu.strips import LENGTH, is_flat
from accel_sdk.ir.analysis import cost, effects
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.remarks import remark

_SLOT = 8 * LENGTH  # bytes of scratch in which an item gathers one strip of results
_ITEMS = 16  # for each core: every one of them has a slot of its own to bring into the cache


def slots_if_large(array: ir.Array, offset: ir.Uniform, binding: Binding) -> None:
    view = binding.views[array]
    if math.prod(view.shape) * view.dtype.itemsize <= binding.cache_bytes:
        return binding.set(offset, -1)
    binding.items = min(binding.items, _ITEMS * binding.cores)
    binding.set(offset, binding.reserve(binding.items * _SLOT))


def request_slots(out: Builder, array: ir.Array) -> ir.Uniform:
    """Their offset in scratch memory, which is negative unless `array` is to be streamed."""
    offset = ir.Uniform(out.names.fresh(f"{array.name} slots"), ir.INDEX)
    out.emit(Request(functools.partial(slots_if_large, array, offset)))
    return offset


def stream_stores(body: ir.Body, context: CpuContext) -> ir.Body:
    """For a store that fills a row, of an array that the stage uses nowhere else."""
    if not context.dialect.stream:
        return body
    uses = collections.Counter(access.array for access in ir.accesses(body))

    def fills_row(store: ir.Store, loop: Forall) -> bool:
        array, index = store.array, list(store.index)
        if array.space != "argument" or uses[array] > 1 or array.unit_axis is None:
            return False
        along = index.pop(array.unit_axis) == loop.axis.index
        return along and effects.is_invariant(tuple(index), effects.declared(loop))

    def rule(loop: Forall) -> ir.Body | None:
        # Costly arithmetic hides the wait for memory, and a flush would stall it.
        if not is_flat(loop) or any(map(cost.is_costly, ir.find(loop.body, ir.Apply))):
            return None
        stores = (s for s in loop.body if isinstance(s, ir.Store) and fills_row(s, loop))
        return next((_through_slot(loop, store, context) for store in stores), None)

    return rewrite_statements(body, Forall, rule)


def _through_slot(loop: Forall, store: ir.Store, context: CpuContext) -> ir.Body:
    """The loop stores through a pointer, which is either to its item's slot or to the array."""
    out, axis, array, dtype = Builder(context.names), loop.axis, store.array, store.array.dtype
    remark(axis, "streaming stores: a result that is larger than the caches bypasses them")
    offset, first = request_slots(out, array), out.let("first", axis.start)
    long = at_most(2 * LINE, sub(axis.stop, axis.start))
    streaming = out.let("streaming", arithmetic.both(at_most(0, offset), long))
    with out.repeat(less(first, axis.stop)):
        home = address(array, *ir.replace(store.index, axis.index, first))
        stop, target = out.let("stop", axis.stop), address(out.view("target", dtype, home), 0)
        slot = address(out.scratch("slot", dtype, add(offset, mul(ITEM, _SLOT))), 0)
        way = out.view(f"{array.name} out", dtype, ir.Select(streaming, slot, target))
        with out.when(streaming):  # so that the next strip starts on a cache line
            past = div(arithmetic.mask(ir.Cast(target, ir.INDEX), LINE - 1), dtype.itemsize)
            out.assign(stop, minimum(stop, add(first, sub(LENGTH, past))))
        diverted = ir.Store(way, (sub(axis.index, first),), store.value)
        strip = tuple(diverted if statement is store else statement for statement in loop.body)
        out.emit(Forall(ir.Range(axis.index, first, stop), strip))
        with out.when(streaming):
            options = dtype, context.vector_bytes, False
            out.call(routines.stream, options, slot, target, sub(stop, first))
        out.assign(first, stop)
    return out.body
