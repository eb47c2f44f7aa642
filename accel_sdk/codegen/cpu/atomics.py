"""Atomics go to a copy for each item. Those are merged in order, so results repeat bit for bit."""

import functools
import math

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import address, less, load, stride, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import ITEM, Binding, CpuContext, Request
from accel_sdk.codegen.cpu.partition import chunk
from accel_sdk.codegen.lowering import neutral
from accel_sdk.codegen.nodes import Shared, View
from accel_sdk.ir.analysis.effects import fetched, scattered
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import Accumulate
from accel_sdk.passes.remarks import remark


@attrs.frozen
class Copies:
    """Of an array that a stage only updates with `op`, for every item but the first."""

    array: ir.Array
    op: str
    offset: ir.Uniform  # in scratch memory
    size: ir.Uniform

    def declare(self, out: Builder) -> ir.Array:
        return out.scratch(f"{self.array.name} copies", self.array.dtype, self.offset, self.size)


def copies_for(loop: ir.Stmt, items: ir.Uniform) -> list[Copies] | None:
    """None if the loop also uses such an array in another way, so that one item must do all."""
    found, in_place = [], fetched(loop)
    for array, op in scattered(loop).items():
        if array in in_place:
            continue
        if op is None or array.space != "argument":
            return None
        parts = (f"{array.name} {part}'{items.name}" for part in ("copies at", "size"))
        found.append(Copies(array, op, *(ir.Uniform(part, ir.INDEX) for part in parts)))
    return found


def one_item(binding: Binding) -> None:
    binding.items = 1


def room_for_copies(copies: Copies, exact: bool, binding: Binding) -> None:
    """`exact` is whether the stage gives the same bits however it is split."""
    view = binding.views[copies.array]
    size = math.prod(view.shape)
    worthwhile = binding.operations // max(4 * size, 1) if view.contiguous else 1
    most = binding.threads if exact else binding.cores
    binding.items = max(min(binding.items, most, worthwhile), 1)
    binding.set(copies.size, size)
    binding.set(copies.offset, binding.reserve((binding.items - 1) * size * view.dtype.itemsize))


@rewrites(Shared)
def privatise_atomics(shared: Shared, context: CpuContext) -> ir.Body | None:
    """The first item updates the array itself, and each other one a copy that starts empty."""
    (loop,), out = shared.body, Builder(context.names)
    if (found := copies_for(loop, context.items)) is None:
        text = "not parallel: it mixes atomics with other uses of an array"
        remark(loop.axes, text, "cores", final=True)
        return Request(functools.partial(one_item)), shared
    totals: list[ir.Array | ir.Var] = [copies.array for copies in found]
    totals += [loop.value] if isinstance(loop, Accumulate) else []
    exact = not context.fastmath and all(total.dtype.kind != "f" for total in totals)
    own = {copies.array: _own_copy(out, copies, exact) for copies in found}
    for array in own:
        text = f"each core updates a copy of `{array.name}`, if that is dense and small"
        remark(loop.axes[-1], text)
    body = rewrite_statements(
        (shared,), ir.Atomic, lambda a: attrs.evolve(a, array=own.get(a.array, a.array))
    )
    return (*out.body, *body) if own else None


def _own_copy(out: Builder, copies: Copies, exact: bool) -> ir.Array:
    array, later, mine = copies.array, less(0, ITEM), sub(ITEM, 1)
    out.emit(Request(functools.partial(room_for_copies, copies, exact)))
    memory, axes = copies.declare(out), range(len(array.shape))
    with out.when(later), out.loop("at", 0, copies.size) as at:
        out.store(load(memory, mine, at), neutral(copies.op, array.dtype))
    start = ir.Select(later, address(memory, mine, 0), address(array, *(0 for _ in axes)))
    own = attrs.evolve(array, name=out.names.fresh(f"my {array.name}"))
    out.emit(View(own, start, tuple(stride(array, axis) for axis in axes)))
    return own


def merge(found: list[Copies], context: CpuContext) -> ir.Body:
    """A stage of its own, in which each item merges all the copies of a chunk of each array."""
    out = Builder(context.names)
    for copies in found:
        array, memory = copies.array, copies.declare(out)
        start = address(array, *(0 for _ in array.shape))
        flat = out.view(f"{array.name} flat", array.dtype, start)
        ends = chunk(out, copies.size, context.items)
        with out.loop("copy", 0, sub(context.items, 1)) as copy, out.loop("at", *ends) as at:
            out.store(load(flat, at), apply(copies.op, load(flat, at), load(memory, copy, at)))
    return out.body
