"""Runs iterations in lanes though each has a row of its own, by transposing a block of the rows.

A *panel* is that copy, with an element for each lane on its last axis. It pays where a row is used
many times or for much arithmetic: in products and distances of any kind, and in recurrences.
"""

import contextlib
import functools
import math
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import (
    ZERO,
    add,
    address,
    at_most,
    both,
    less,
    load,
    minimum,
    mul,
    stride,
    sub,
)
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu import routines, transpose
from accel_sdk.codegen.cpu.lanes import NARROW, Lanes, Unsuited
from accel_sdk.codegen.cpu.nodes import ITEM, LINE, Binding, CpuContext, Forall, Request
from accel_sdk.codegen.cpu.outer_loops import FEWEST, full_lanes, say_in_step
from accel_sdk.codegen.nodes import Shared
from accel_sdk.ir.analysis import cost, dependence, effects
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, bodies, rewrite_statements, size, statements, traits
from accel_sdk.passes import guards, jam
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import serial
from accel_sdk.passes.remarks import remark

_VECTORS = 4  # across a panel
_MOST_BYTES = 4 << 20  # of an item's panels
_CACHED = 1 << 20  # bytes for each core, as each of its items has panels of its own
_HEAVY = 7  # operations of an iteration, which pay for transposing elements that are used once
_MAX_JAMMED = 40  # nodes of an innermost loop
_BLOCK = 96  # iterations of a leading axis that share a panel


@attrs.frozen
class _Rows:
    """An array whose subscript on `axis` is the parallel index."""

    array: ir.Array
    axis: int

    @property
    def others(self) -> list[int]:
        return [n for n in range(len(self.array.shape)) if n != self.axis]


def _innermost(body: ir.Body, around: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
    """Each innermost loop, after the loops around it."""
    found = []
    for each in body:
        inner = (*around, each) if traits(each).is_loop else around
        deeper = [nest for nested in bodies(each) for nest in _innermost(nested, inner)]
        found += deeper or ([inner] if traits(each).is_loop else [])
    return found


def _is_recurrence(loop: Any) -> bool:
    return not isinstance(loop, ir.For) or not dependence.is_parallel(guards.unguarded(loop))


def _moving(nest: tuple[Any, ...], level: Any) -> set[ir.Var]:
    own = [axis.index for axis in axes(level)]
    return effects.dependents(nest[0], [*own, *effects.assigned(level)])


def _rows_of(access: ir.Access, index: ir.Var) -> _Rows | None:
    if access.array.space == "argument" and access.index.count(index) == 1 < len(access.index):
        return _Rows(access.array, access.index.index(index))
    return None


def _wanted(index: ir.Var, body: ir.Body) -> list[_Rows]:
    """The rows that innermost loops go along, if those loops had better not be vectorised."""
    nests, found, pays = _innermost(body), dict[_Rows, None](), False
    deepest = max(map(len, nests), default=0)
    for nest in nests:
        loop = nest[-1]
        for access in ir.accesses(loop.body):
            used = effects.variables(access.index)
            if not (rows := _rows_of(access, index)) or not used & _moving(nest, loop):
                continue
            is_reused = any(not used & _moving(nest, level) for level in nest[:-1] if axes(level))
            if is_reused or rows.axis != access.array.unit_axis:
                found[rows] = None
                is_heavy = isinstance(loop, ir.For) and (
                    len(nest) > 1 or cost.arithmetic(loop.body) >= _HEAVY
                )
                pays |= (is_reused or is_heavy) and len(nest) == deepest and _is_recurrence(loop)
    return list(found) if pays else []


@rewrites(Shared)
def block_leading_axis(shared: Shared, context: CpuContext) -> Shared | None:
    """For `parallel(n, m)`, a block of `n` goes inside `m`, if that can then share a panel."""
    (loop,) = shared.body
    if not isinstance(loop, ir.Parallel) or len(loop.axes) < 2 or ir.find(loop.axes, ir.Load):
        return None
    *rest, leading, last = loop.axes
    if not effects.has_loop(loop.body) or ir.find(loop.body, ir.Parallel):
        return None
    moving = effects.dependents(loop.body, [leading.index])
    reads = [each for nest in _innermost(loop.body) for each in ir.find(nest[-1].body, ir.Load)]
    if not any(
        _rows_of(each, last.index) and not moving & effects.variables(each.index) for each in reads
    ):
        return None
    out, block, length = Builder(context.names), context.names.var("block"), ir.index(_BLOCK)
    start = out.let("start", apply("multiply", block, length))
    stop = out.let("stop", minimum(apply("add", start, length), leading.stop))
    out.emit(ir.For(attrs.evolve(leading, start=start, stop=stop), loop.body))
    if not _wanted(last.index, out.body):
        return None
    remark(leading, "parallel, in blocks")
    count = apply("floor_divide", apply("add", leading.stop, ir.index(_BLOCK - 1)), length)
    return Shared((ir.Parallel((*rest, ir.Range(block, ir.index(0), count), last), out.body),))


def room_for_panels(
    found: list[_Rows], width: int, offset: ir.Uniform, each: ir.Uniform, binding: Binding
) -> None:
    """There are none if they would be large, half empty or little used."""
    counts = [math.prod(binding.views[r.array].shape[n] for n in r.others) for r in found]
    nbytes = sum(n * width * r.array.dtype.itemsize for n, r in zip(counts, found, strict=True))
    binding.set(each, nbytes := -(-nbytes // LINE) * LINE)
    is_used = binding.trips >= width and binding.operations >= 2 * sum(counts) * binding.trips
    if not (is_used and 0 < nbytes <= _MOST_BYTES):
        return binding.set(offset, -1)
    full_lanes(width, binding)
    most = max(_CACHED // nbytes, 1) * binding.cores
    binding.items = min(binding.items, most)
    binding.set(offset, binding.reserve(binding.items * nbytes))


@rewrites(Forall)
def vectorise_over_panels(loop: Forall, context: CpuContext) -> ir.Body | None:
    """The plain loop is kept, for the sizes at which panels do not pay."""
    if loop.settled or any(not isinstance(each, ir.Stmt) for each in statements(loop.body)):
        return None
    if not (found := _wanted(loop.axis.index, loop.body)):
        return None
    for rows in found:  # whole rows are written back, so they must be this iteration's alone
        uses = [each for each in ir.accesses(loop.body) if each.array == rows.array]
        owned = all(_rows_of(each, loop.axis.index) == rows for each in uses)
        owned &= loop.outermost and len(context.indices) == 1
        if rows.array in context.written and not (owned and not ir.find(loop, ir.Atomic)):
            return None
    try:
        return _with_panels(loop, found, context)
    except Unsuited:
        return None


def _with_panels(loop: Forall, found: list[_Rows], context: CpuContext) -> ir.Body:
    out, names, axis = Builder(context.names), context.names, loop.axis
    widest = max(4, *(rows.array.dtype.itemsize for rows in found))
    width = min(_VECTORS * context.vector_bytes // widest, NARROW)
    offset, each = (ir.Uniform(names.fresh(f"panels {n}"), ir.INDEX) for n in ("at", "each"))
    first, count = (names.var(f"{axis.index.name} {part}") for part in ("first", "count"))
    out.emit(Request(functools.partial(room_for_panels, found, width, offset, each)))
    exist = (at_most(axis.stop, rows.array.shape[rows.axis]) for rows in found)
    with out.when(both(at_most(0, offset), at_most(add(axis.start, FEWEST), axis.stop), *exist)):
        panels, start = {}, add(offset, mul(ITEM, each))
        for rows in sorted(found, key=lambda rows: -rows.array.dtype.itemsize):
            array = rows.array
            shape = [array.shape[n] for n in rows.others]
            strides = (mul(*shape[n + 1 :], width) for n in range(len(shape)))
            panels[rows] = out.scratch(f"{array.name} panel", array.dtype, start, *strides)
            start = add(start, mul(*shape, width * array.dtype.itemsize))

        def on_panels(node: Any) -> Any:
            if isinstance(node, ir.Access) and (rows := _rows_of(node, axis.index)) in panels:
                at = (*(node.index[n] for n in rows.others), apply("subtract", axis.index, first))
                return attrs.evolve(node, array=panels[rows], index=at)
            return node

        body = _unroll_and_jam(axis.index, ir.rewrite(loop.body, on_panels), context)
        lanes = Lanes(axis.index, body, first, count, width, context, padded=set(panels.values()))
        with out.copied(), out.loop(first, axis.start, axis.stop, width):
            out.emit(ir.Let(count, minimum(sub(axis.stop, first), width)))
            for rows, panel in panels.items():
                _Transfer(out, rows, panel, first, count, width, context).load()
            out.emit(*lanes.body)
            for rows, panel in panels.items():
                if rows.array in context.written:
                    _Transfer(out, rows, panel, first, count, width, context).store()
    with out.otherwise():
        out.emit(loop)
    say_in_step(loop, width, ", on transposed copies of their rows if those fit the cache")
    return out.body


def _unroll_and_jam(index: ir.Var, body: ir.Body, context: CpuContext) -> ir.Body:
    """A tile in registers: each vector of a panel serves several turns of a loop."""
    names, count = context.names, 4 if context.vector_bytes == 64 else 2

    def rule(loop: ir.For) -> ir.Body | None:
        bounds = loop.axis.start, loop.axis.stop
        if not jam.can_jam(loop.body) or not effects.is_invariant(bounds, varying):
            return None
        together = jam.Jam(loop.axis.index, loop.body)
        inner = [each for each in together.loops if not effects.has_loop(each.body)]
        if len(inner) != 1 or size(inner[0].body) > _MAX_JAMMED:
            return None
        if not together.keeps_order() and not dependence.is_parallel(loop):
            return None
        whole, rest = jam.in_blocks(loop, together, count, names)
        return whole, ir.For(rest, loop.body)

    reused = {
        nest[-2].axis.index for nest in _innermost(body) if nest[1:] and type(nest[-2]) is ir.For
    }
    body = rewrite_statements(body, ir.Reduce, lambda each: serial(each, names))
    varying = effects.dependents(body, [index, *effects.assigned(body)])
    return rewrite_statements(
        body, ir.For, lambda each: rule(each) if each.axis.index in reused else None
    )


@attrs.frozen
class _Transfer:
    """Between `count` of an array's rows, from `first` on, and their panel."""

    out: Builder
    rows: _Rows
    panel: ir.Array
    first: ir.Var
    count: ir.Var
    width: int
    context: CpuContext

    def load(self) -> None:
        self._move(inwards=True)
        out, zero = self.out, ir.Const(self.panel.dtype.type(0))
        with out.when(less(self.count, self.width)), contextlib.ExitStack() as loops:
            shape = self.rows.array.shape
            at = [loops.enter_context(out.loop("at", 0, shape[n])) for n in self.rows.others]
            with out.loop("lane", self.count, self.width) as lane:
                out.store(load(self.panel, *at, lane), zero)

    def store(self) -> None:
        self._move(inwards=False)

    def _move(self, inwards: bool) -> None:
        out, array, axis = self.out, self.rows.array, self.rows.axis
        along = array.unit_axis if transpose.is_transposable(array) else None
        with contextlib.ExitStack() as loops:
            at = [
                ZERO if n == along else loops.enter_context(out.loop("at", 0, array.shape[n]))
                for n in self.rows.others
            ]
            lane = (
                ZERO
                if along in self.rows.others
                else loops.enter_context(out.loop("lane", 0, self.count))
            )
            own = load(self.panel, *at, lane)
            theirs = load(array, *at[:axis], add(self.first, lane), *at[axis:])
            if along not in self.rows.others:
                return out.store(*((own, theirs) if inwards else (theirs, own)))
            sides = [
                (address(array, *theirs.index), stride(array, axis), self.count),
                (
                    address(self.panel, *own.index),
                    stride(self.panel, self.rows.others.index(along)),
                    array.shape[along],
                ),
            ]
            source, target = sides if inwards else sides[::-1]
            options = array.dtype, self.context.vector_bytes, False, False
            out.call(routines.transpose, options, *source[:2], *target[:2], source[2], target[2])
