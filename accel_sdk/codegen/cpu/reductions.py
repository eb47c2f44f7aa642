"""Reductions in explicit lanes, since a compiler reorders neither floats nor a search."""

import collections

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import (
    ONE,
    TRUE,
    ZERO,
    add,
    address,
    at_most,
    equal,
    less,
    load,
    stride,
)
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import LINE, CpuContext
from accel_sdk.codegen.cpu.vectorise import obstacle, verdict
from accel_sdk.codegen.nodes import Builtin, Do
from accel_sdk.ir.analysis.cost import constant_trips
from accel_sdk.ir.analysis.effects import Element, assigned, certain, declared, is_invariant
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.reductions import Accumulate, beats, innermost, iteration, opened, serial
from accel_sdk.passes.remarks import remark

_VECTORS = 4  # in an accumulator, which hide the latency of an addition
_BLOCK = 1024  # terms of a search, and a whole number of accumulators
_LONGEST_AHEAD = 1 << 18  # bytes of a row that the cache can hold beside the current one


def vectorise_reductions(body: ir.Body, context: CpuContext) -> ir.Body:
    """For an innermost reduction of floats, or a search, each lane has an accumulator."""
    sweeps: collections.Counter[ir.Array] = collections.Counter()

    def rule(loop: ir.Reduce | Accumulate) -> ir.Body | None:
        reason = obstacle(loop.body)
        ordered = loop.op not in ir.PRIMITIVES or loop.dtype.kind == "f"
        text = f"not vectorised: {reason}" if reason else verdict(loop.body, context)
        remark(loop.axes[-1], text, "vectors", final=True)
        if reason or not ordered:  # a compiler may reorder integers itself
            return None
        lets, loop = opened(loop, context.names) if isinstance(loop, ir.Reduce) else ((), loop)
        rows = [] if loop.position or not context.dialect.prefetch else _rows(loop)
        sweeps.update(array for array, _ in rows)
        # Memory would be idle during a row's second reduction, so that fetches the next row.
        ahead = [(array, index) for array, index in rows if sweeps[array] == 2]
        if loop.position and _is_long_and_pure(loop):
            return *lets, *_by_blocks(loop, context)
        return *lets, *innermost(loop, lambda row: _by_length(row, ahead, context), context.names)

    return rewrite_statements(body, ir.Reduce | Accumulate, rule)


def _is_long_and_pure(loop: Accumulate) -> bool:
    """Whether a search may be long, and can compute its terms twice."""
    is_short = len(loop.axes) > 1 or (constant_trips(loop.axes[0]) or _BLOCK) < _BLOCK
    return not (is_short or ir.written(loop.body) or assigned(loop.body) - declared(loop.body))


def _by_blocks(loop: Accumulate, context: CpuContext) -> ir.Body:
    """An extreme costs a fraction of a search, so it searches only the block with the best one."""
    out, (axis,) = Builder(context.names), loop.axes
    op, empty = loop.op.removeprefix("arg") + "imum", ir.Const(ir.identity(loop.op, loop.dtype))
    done, chosen = out.let("done", axis.start), out.let("chosen", axis.start)
    with out.when(at_most(add(done, 2 * _BLOCK), axis.stop)):
        best = out.let("best", empty)
        with out.repeat(at_most(add(done, _BLOCK), axis.stop)), out.copied():
            peak, end = out.let("peak", empty), out.let("end", add(done, _BLOCK))
            block = attrs.evolve(axis, start=done, stop=end)
            extreme = Accumulate(op, peak, None, loop.origin, (block,), loop.body)
            _in_lanes(
                out, extreme, out.let("at", done), [_vector(loop, context) * _VECTORS], [], context
            )
            with out.when(beats(loop.op, peak, best)):
                out.assign(best, peak)
                out.assign(chosen, done)
            out.assign(done, end)
    with out.loop("part", ir.Select(less(axis.start, done), ZERO, ONE), 2) as part:
        start = out.let("start", ir.Select(equal(part, 0), chosen, done))
        stop = out.let("stop", ir.Select(equal(part, 0), add(chosen, _BLOCK), axis.stop))
        rest = attrs.evolve(loop, axes=(attrs.evolve(axis, start=start, stop=stop),))
        out.emit(*_by_length(rest, [], context))
    return out.body


def _vector(loop: Accumulate, context: CpuContext) -> int:
    return context.vector_bytes // max(loop.dtype.itemsize, 4)


def _rows(loop: Accumulate) -> list[Element]:
    """An element of each array that the loop runs along a row of."""
    rows = {
        array: index
        for array, index in certain(loop.body, ir.Load)
        if array.space == "argument" and 0 < len(index) - 1 == array.unit_axis
        if index[-1] == loop.axes[-1].index and is_invariant(index[:-1], declared(loop))
    }
    return list(rows.items())


def _by_length(loop: Accumulate, ahead: list[Element], context: CpuContext) -> ir.Body:
    """Several vectors at a time, and then one. What is too short for one goes term by term."""
    out, (axis,) = Builder(context.names), loop.axes
    count, done = _vector(loop, context), out.let("done", axis.start)
    if not loop.position:
        with out.when(at_most(add(done, _VECTORS * count), axis.stop)), out.copied():
            _in_lanes(out, loop, done, [_VECTORS * count, count], ahead, context)
    fewest = 2 * count if loop.position else count // 2
    with out.when(at_most(add(done, fewest), axis.stop)), out.copied():
        _in_lanes(out, loop, done, [count], None, context)
    with out.otherwise():
        rest = attrs.evolve(loop, axes=(attrs.evolve(axis, start=done),))
        out.emit(*serial(rest, context.names, blocks=False))
    return out.body


def _in_lanes(
    out: Builder,
    loop: Accumulate,
    done: ir.Var,
    counts: list[int],
    ahead: list[Element] | None,
    context: CpuContext,
) -> None:
    """Takes the terms from `done` on that fill each of `counts` lanes, or with no `ahead` all."""
    (axis,), masked, width = loop.axes, ahead is None, counts[0]
    values = out.buffer("lanes", loop.dtype, width)
    with out.loop("lane", 0, width) as lane:
        out.store(load(values, lane), ir.Const(ir.identity(loop.op, loop.dtype)))
    places = out.buffer("places", ir.INDEX, width, zeroed=True) if loop.position else values
    for count in counts:
        more = less(done, axis.stop) if masked else at_most(add(done, count), axis.stop)
        with out.copied(), out.repeat(more):
            _prefetch(out, ahead or [], done, count)
            with out.loop("lane", 0, count, hint=context.vectorise(trips=count)) as lane:
                out.emit(ir.Let(axis.index, add(done, lane)))
                with out.when(less(axis.index, axis.stop) if masked else TRUE):
                    out.emit(*iteration(loop, out.names, (load(values, lane), load(places, lane))))
            out.assign(done, add(done, count))
    if loop.position:
        return _keep_best(out, loop, loop.position, values, places, width)
    while width := width // 2:
        with out.loop("lane", 0, width) as lane:
            pair = load(values, lane), load(values, add(lane, width))
            out.store(pair[0], apply(loop.op, *pair))
    out.assign(loop.value, apply(loop.op, loop.value, load(values, 0)))


def _prefetch(out: Builder, rows: list[Element], done: ir.Var, count: int) -> None:
    """The same `count` elements of the row after each of `rows`."""
    for array, (*head, row, _) in rows:
        size = array.dtype.itemsize
        with (
            out.when(at_most(stride(array, len(head)), _LONGEST_AHEAD // size)),
            out.loop("at", done, add(done, count), LINE // size) as at,
        ):
            out.emit(Do(Builtin("prefetch", (address(array, *head, add(row, 1), at),))))


def _keep_best(
    out: Builder, loop: Accumulate, position: ir.Var, values: ir.Array, places: ir.Array, count: int
) -> None:
    """Of the lanes' searches, and of two as good the earlier."""
    with out.loop("lane", 0, count) as lane:
        value, place = load(values, lane), load(places, lane)
        as_good = apply("invert", beats(loop.op, loop.value, value))
        earlier = apply("bitwise_and", as_good, less(place, position))
        wins = out.let("wins", apply("bitwise_or", beats(loop.op, value, loop.value), earlier))
        out.assign(loop.value, ir.Select(wins, value, loop.value))
        out.assign(position, ir.Select(wins, place, position))
