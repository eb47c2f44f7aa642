"""Brings what a forward block declared into the block that reverses it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import (
    Place,
    Writer,
    declared_by,
    reads,
    writes,
    zero,
)
from accel_sdk.ir.markers import Clear, Cotangent, Temporary


class Swept(NamedTuple):
    """`needed` has the places that must be as `forward` left them when `reverse` starts."""

    forward: ir.Body
    reverse: ir.Body
    needed: set[Place]


class Closed(NamedTuple):
    """A block whose reverse computes again what it can, and still lacks what is `kept`."""

    swept: Swept
    kept: list[Place]

    def nbytes(self, out: Writer) -> Any:
        shapes = ([x.dtype.itemsize, *getattr(x, "shape", ())] for x in self.kept)
        return out.w.sizes.sum(*map(out.w.sizes.product, shapes))


def close(out: Writer, swept: Swept, changed: set[Place]) -> Closed:
    """`changed` is what the loop or the branch around the block writes."""
    forward, reverse, needed = swept.forward, swept.reverse, set(swept.needed)
    restored, opening, kept = writes(reverse), list[ir.Stmt](), []
    changed = changed.union(*(writes((statement,)) for statement in forward))
    # Without its rule, a second copy of a rule's output would pass on no gradient.
    changed |= {each.of for each in ir.find(forward, Cotangent) if isinstance(each.of, ir.Var)}
    for statement in reversed(forward):
        if (place := declared_by(statement)) not in needed:
            if place in restored:
                is_var = isinstance(place, ir.Var)
                opening.append(ir.Let(place, zero(place.dtype)) if is_var else statement)
            continue
        needed.remove(place)
        if isinstance(statement, ir.Let) and changed.isdisjoint(used := reads(statement)):
            opening.append(statement)
            needed |= used - {place}
        else:
            kept.append(place)
    return Closed(Swept(forward, (*reversed(opening), *reverse), needed), kept[::-1])


def through_branch(out: Writer, closed: Closed, before: list[ir.Stmt]) -> Swept:
    """With what is kept declared `before` the branch."""
    (forward, reverse, needed), kept = closed
    forward = tuple(each for each in forward if not _declares(each, kept))
    for place in kept:
        if isinstance(place, ir.Array):
            before.append(Temporary(place))
            needed = needed | {place}
        else:
            cell = out.variable(before, f"{place.name}_kept", zero(place.dtype))
            forward, reverse = (*forward, ir.Assign(cell, place)), (ir.Let(place, cell), *reverse)
            needed = needed | {cell}
    return Swept(forward, reverse, needed)


def through_loop(
    out: Writer, closed: Closed, turn: ir.Expr, capacity: Any, before: list[ir.Stmt]
) -> Swept:
    """With a tape for each thing that is kept, which has an entry for each `turn`."""
    (forward, reverse, needed), kept = closed
    forward, tapes = tuple(each for each in forward if not _declares(each, kept)), dict[Any, Any]()
    for place in kept:
        shape = out.shape(place) if isinstance(place, ir.Array) else ()
        tape = out.temporary(before, f"{place.name}_tape", place.dtype, [capacity, *shape])
        needed = needed | {tape}
        if isinstance(place, ir.Array):
            tapes[place] = tape
        else:
            forward = (*forward, out.store(tape, (turn,), place))
            reverse = (ir.Let(place, out.load(tape, (turn,))), *reverse)

    def on_tape(node: Any) -> Any:
        if (tape := tapes.get(getattr(node, "array", None))) is None:
            return node
        if isinstance(node, Clear):
            return ir.rewrite(out.cleared(node.array), on_tape)
        return attrs.evolve(node, array=tape, index=(turn, *node.index))

    if tapes:
        forward, reverse = (ir.rewrite(body, on_tape) for body in (forward, reverse))
    return Swept(forward, reverse, needed)


def _declares(statement: ir.Stmt, places: Sequence[Place]) -> bool:
    return isinstance(statement, Temporary) and statement.array in places
