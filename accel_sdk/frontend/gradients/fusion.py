"""Joins neighbouring loops of a gradient, which the sweeps write one statement at a time."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Writer, declared_by, free_reads, has, writes
from accel_sdk.ir.analysis.effects import escapes, has_loop
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.tree import size, substitute, traits
from accel_sdk.passes.fusion import Footprint

_LARGEST = 400  # nodes, past which a loop runs short of registers


def _is_flat(loop: ir.Stmt) -> bool:
    if not isinstance(loop, ir.Parallel) and getattr(loop, "op", "") != "add":
        return False
    if not isinstance(loop, ir.Parallel | ir.Reduce) or size(loop) > _LARGEST:
        return False
    is_special = has_loop(loop.body) or escapes(loop.body) or has(loop.body, ir.Atomic, Fail)
    return not is_special and all(isinstance(x, ir.Array) for x in writes(loop.body))


def _joined(out: Writer, first: Any, second: Any) -> ir.Stmt | None:
    """At most one of them may be a sum, whose term is then the last thing in an iteration."""
    sums = [loop for loop in (first, second) if isinstance(loop, ir.Reduce)]
    if (
        not (_is_flat(first) and _is_flat(second))
        or sums[1:]
        or len(first.axes) != len(second.axes)
    ):
        return None
    pairs = [*zip(first.axes, second.axes, strict=True)]
    if not all(a.start == b.start and out.is_same(a.stop, b.stop) for a, b in pairs):
        return None
    if declared_by(first) in free_reads(second) or any(
        type(x.body[-1]) is not ir.Yield for x in sums
    ):
        return None
    bodies = first.body, substitute(second.body, {b.index: a.index for a, b in pairs})
    earlier, later = (Footprint((attrs.evolve(first, body=body),)) for body in bodies)
    if later.conflict([earlier], len(first.axes)):
        return None
    if isinstance(first, ir.Reduce):
        term = out.let(body := [*first.body[:-1]], "term", first.body[-1].value)  # type: ignore[union-attr]
        return attrs.evolve(first, body=(*body, *bodies[1], ir.Yield(term)))
    return attrs.evolve(second, axes=first.axes, body=bodies[0] + bodies[1])  # type: ignore[no-any-return]


def _can_pass(loop: ir.Stmt, other: ir.Stmt) -> bool:
    """Whether `loop` can run before a statement on scalars that precedes it."""
    if not isinstance(other, ir.Let | ir.Assign) or other.var in free_reads(loop):
        return False
    return writes((loop,)).isdisjoint(free_reads(other))


def fused(out: Writer, body: ir.Body) -> ir.Body:
    result: list[ir.Stmt] = []
    for statement in body:
        inner: Any = {x: fused(out, getattr(statement, x)) for x in traits(statement).bodies}
        statement = attrs.evolve(statement, **inner)
        at = len(result) - 1
        while at > 0 and _is_flat(statement) and _can_pass(statement, result[at]):
            at -= 1
        if result and (both := _joined(out, result[at], statement)):
            result[at] = both
        else:
            result.append(statement)
    return tuple(result)
