"""Reductions as plain loops over accumulators.

Floats are summed in blocks: added one by one, 2**24 of them make a float32 sum stop growing.
"""

from collections.abc import Callable
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis.cost import constant_trips
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import spell
from accel_sdk.ir.tree import Private, Traits, private_node, traits
from accel_sdk.passes.loops import hoist_bounds, span
from accel_sdk.passes.names import Names
from accel_sdk.passes.pipeline import Context, rewrites

BLOCK = 256  # terms of a partial sum


@private_node(
    Traits(
        ("axes", "origin"),
        ("body",),
        assigns=("value", "position"),
        is_loop=True,
        takes_yields=True,
    )
)
@attrs.frozen
class Accumulate(Private):
    """A `Reduce` into variables that are already declared, so that it can be cut into parts.

    A search keeps its best `value`, and that one's `position` as a distance from `origin`.
    Its bounds can be read at any time.
    """

    op: str
    value: ir.Var
    position: ir.Var | None
    origin: ir.Expr
    axes: tuple[ir.Range, ...]
    body: ir.Body
    running: bool = attrs.field(default=False, kw_only=True)

    @property
    def dtype(self) -> ir.DType:
        return self.value.dtype

    def __str__(self) -> str:
        targets = spell(tuple(filter(None, (self.value, self.position))))
        return f"accumulate {self.op} into {targets} over {spell(self.axes)}"


def opened(reduce: ir.Reduce, names: Names) -> tuple[ir.Body, Accumulate]:
    """The declarations of its bounds and accumulators, and the loop that follows them."""
    bounds, axes = hoist_bounds(reduce.axes, reduce.body, names)
    empty, zero = ir.Const(ir.identity(reduce.op, reduce.dtype)), ir.index(0)
    if reduce.op in ir.PRIMITIVES:
        loop = Accumulate(
            reduce.op, reduce.var, None, zero, axes, reduce.body, running=reduce.running
        )
        return (*bounds, ir.Let(reduce.var, empty)), loop
    best = names.var("best", reduce.dtype)
    loop = Accumulate(reduce.op, best, reduce.var, axes[0].start, axes, reduce.body)
    return (*bounds, ir.Let(reduce.var, zero), ir.Let(best, empty)), loop


def beats(op: str, term: ir.Expr, best: ir.Expr) -> ir.Expr:
    """Whether a search prefers `term` to an earlier `best`: the first NaN beats all."""
    held = apply("less_equal" if op == "argmax" else "greater_equal", term, best)
    if term.dtype.kind == "f":
        held = apply("bitwise_or", held, apply("isnan", best))
    return apply("invert", held)


def assign(target: ir.Var | ir.Load, value: ir.Expr) -> ir.Stmt:
    if isinstance(target, ir.Var):
        return ir.Assign(target, value)
    return ir.Store(target.array, target.index, value)


def iteration(
    loop: Accumulate, names: Names, into: tuple[ir.Load, ir.Load] | None = None
) -> ir.Body:
    """Its body, with each `Yield` updating its accumulators, or else the elements `into`."""
    value, position = into or (loop.value, loop.position)

    def update(term: ir.Expr) -> ir.Body:
        if position is None or loop.position is None:
            return (assign(value, apply(loop.op, value, term)),)
        held, wins = names.var("term", loop.dtype), names.var("wins", ir.BOOL)
        here: ir.Expr = loop.axes[0].index
        if loop.origin != ir.index(0):
            here = apply("subtract", here, loop.origin)
        return (
            ir.Let(held, term),
            ir.Let(wins, beats(loop.op, held, value)),
            assign(value, ir.Select(wins, held, value)),
            assign(position, ir.Select(wins, here, position)),
        )

    return with_yields(loop.body, update)


def with_yields(body: ir.Body, update: Callable[[ir.Expr], ir.Body]) -> ir.Body:
    """A reduction's body, with `update` of each term in the place of its `Yield`."""
    result: list[Any] = []
    for statement in body:
        if isinstance(statement, ir.Yield):
            result += update(statement.value)
        elif (row := traits(statement)).takes_yields or not row.bodies:
            result.append(statement)
        else:
            nested: Any = {n: with_yields(getattr(statement, n), update) for n in row.bodies}
            result.append(attrs.evolve(statement, **nested))
    return tuple(result)


def is_long_sum(loop: Accumulate) -> bool:
    """Whether it sums floats, and may have more than one block of them along its first axis."""
    count = 0 if loop.running else constant_trips(loop.axes[0])
    return loop.op == "add" and loop.dtype.kind == "f" and (count is None or count > BLOCK)


def in_blocks(
    loop: Accumulate, inner: Callable[[Accumulate], Any], names: Names, length: int = BLOCK
) -> ir.Body:
    """`inner` of the loop. For a long sum, it is given one block of the first axis at a time."""
    if not is_long_sum(loop):
        return tuple(inner(loop))
    (axis, *rest), size = loop.axes, ir.index(length)
    block, begin, end = map(names.var, ("block", "begin", "end"))
    part = names.var("part", loop.dtype)
    body = (
        ir.Let(begin, apply("add", axis.start, apply("multiply", block, size))),
        ir.Let(end, apply("add", begin, apply("minimum", span(begin, axis.stop), size))),
        ir.Let(part, ir.Const(loop.dtype.type(0))),
        *inner(attrs.evolve(loop, value=part, axes=(ir.Range(axis.index, begin, end), *rest))),
        ir.Assign(loop.value, apply("add", loop.value, part)),
    )
    rounded_up = apply("add", span(axis.start, axis.stop), ir.index(length - 1))
    return (ir.For(ir.Range(block, ir.index(0), apply("floor_divide", rounded_up, size)), body),)


def innermost(
    loop: Accumulate, inner: Callable[[Accumulate], Any], names: Names, blocks: bool = True
) -> ir.Body:
    """Plain loops for all axes but the last, around `inner` of what is left."""
    if len(loop.axes) == 1:
        return tuple(inner(loop))

    def outer(part: Accumulate) -> ir.Body:
        rest = attrs.evolve(part, axes=part.axes[1:])
        return (ir.For(part.axes[0], innermost(rest, inner, names, blocks)),)

    return in_blocks(loop, outer, names) if blocks else outer(loop)


def serial(loop: ir.Reduce | Accumulate, names: Names, blocks: bool = True) -> ir.Body:
    """As plain loops. Without `blocks`, for one that is known to be short, terms go one by one."""
    lets, loop = opened(loop, names) if isinstance(loop, ir.Reduce) else ((), loop)

    def in_order(part: Accumulate) -> ir.Body:
        return (ir.For(part.axes[0], iteration(part, names)),)

    def row(part: Accumulate) -> ir.Body:
        return in_blocks(part, in_order, names) if blocks else in_order(part)

    return *lets, *innermost(loop, row, names, blocks)


@rewrites(ir.Reduce | Accumulate)
def serialise_reductions(loop: ir.Reduce | Accumulate, context: Context) -> ir.Body:
    """Every reduction that is left runs in order on the item that meets it."""
    return serial(loop, context.names)
