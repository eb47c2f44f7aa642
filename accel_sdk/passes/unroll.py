"""Writes out the iterations of a loop."""

import math

from accel_sdk import ir
from accel_sdk.ir.analysis.cost import constant_trips, is_costly
from accel_sdk.ir.analysis.effects import escapes, has_loop, is_invariant, is_vectorisable
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, rewrite_statements, size
from accel_sdk.passes.loops import span
from accel_sdk.passes.names import Names
from accel_sdk.passes.reductions import serial
from accel_sdk.passes.remarks import remark

_MAX_TRIPS, _MAX_NODES = 32, 2000  # of a loop that is written out in full
_MAX_LONG = 4  # trips of one that may end early or has a costly function
_JAM, _MAX_JAMMED = 8, 12  # iterations at a time, and the nodes of each


def _copies(loop: ir.For, indices: list[ir.Expr], names: Names) -> ir.Body:
    body = loop.body
    if ir.find(body, ir.Local):  # so that only one copy's arrays are on the stack at a time
        body = (ir.Block(names.fresh("copy"), body),)
    return sum((names.copy(ir.replace(body, loop.axis.index, at)) for at in indices), ())


def unroll(body: ir.Body, names: Names) -> ir.Body:
    """With its short innermost loops of constant length written out, from the inside."""

    def rule(loop: ir.For | ir.Reduce) -> ir.Body | None:
        counts = [constant_trips(axis) for axis in axes(loop)]
        if None in counts or has_loop(loop.body):
            return None
        count = math.prod(each or 1 for each in counts)
        if count > _MAX_TRIPS or count * size(loop.body) > _MAX_NODES:
            return None
        is_long = escapes(loop.body) or any(map(is_costly, ir.find(loop.body, ir.Apply)))
        if is_long and count > _MAX_LONG:
            return None
        if isinstance(loop, ir.Reduce):
            return unroll(serial(loop, names), names)
        remark(loop.axis, "unrolled: it is short, and its length is a constant")
        first = ir.known(loop.axis.start, {}) or 0
        return _copies(loop, [ir.index(first + n) for n in range(counts[0] or 0)], names)

    return rewrite_statements(body, ir.For | ir.Reduce, rule)


def unroll_and_jam(loop: ir.For, names: Names) -> ir.Body | None:
    """A small loop that takes several iterations at a time, so that their reads overlap."""
    axis = loop.axis
    small = is_vectorisable(loop.body) and size(loop.body) <= _MAX_JAMMED
    fixed = is_invariant((axis.start, axis.stop), ir.assigned(loop))
    if not small or not fixed or isinstance(axis.stop, ir.Const):
        return None
    block, times = names.var("block"), ir.index(_JAM)
    blocks = apply("floor_divide", span(axis.start, axis.stop), times)
    first = apply("add", axis.start, apply("multiply", block, times))
    main = _copies(loop, [apply("add", first, ir.index(n)) for n in range(_JAM)], names)
    rest = ir.Range(axis.index, ir.replace(first, block, blocks), axis.stop)
    return ir.For(ir.Range(block, ir.index(0), blocks), main), ir.For(rest, loop.body)
