"""Gives the temporaries their memory, once it is known which loops they stand in."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Writer, writes
from accel_sdk.ir.markers import Clear, Temporary
from accel_sdk.ir.tree import traits
from accel_sdk.passes.loops import nest


@attrs.define
class _Allocator:
    out: Writer
    homes: dict[ir.Array, tuple[ir.Array, tuple[ir.Expr, ...]]] = attrs.Factory(dict)

    def moved(self, node: Any) -> Any:
        if (home := self.homes.get(getattr(node, "array", None))) is None:  # type: ignore[arg-type]
            return node
        return attrs.evolve(node, array=home[0], index=(*home[1], *node.index))

    def block(self, body: ir.Body) -> None:
        out, w, b = self.out, self.out.w, self.out.w.b
        untouched: set[ir.Array] = set()  # private arrays, which start as zeros
        for statement in body:
            out.depth = len(w.nest.concurrent)
            if isinstance(statement, Temporary) and out.depth:
                array = statement.array
                stored = w.allocate(out.shape(array), array.dtype)
                self.homes[array] = stored.array, stored.locate(())
                untouched.update([array] * (stored.array.space == "private"))
            elif isinstance(statement, Clear) and statement.array in self.homes:
                if statement.array not in untouched:
                    b.emit(*ir.rewrite(out.cleared(statement.array), self.moved))
            else:
                untouched -= writes((statement,))
                b.emit(*self.statement(statement))

    def statement(self, statement: Any) -> ir.Body:
        w, row = self.out.w, traits(statement)
        if not row.bodies:
            return (ir.rewrite(statement, self.moved),)
        if isinstance(statement, ir.Parallel) and self.is_ordered(statement):
            return self.statement(*nest(statement.axes, statement.body))
        parts = {name: ir.rewrite(getattr(statement, name), self.moved) for name in row.operands}
        for name in row.bodies:
            scope = w.b.into()
            if isinstance(statement, ir.Parallel | ir.Reduce):
                kind: Any = "parallel" if isinstance(statement, ir.Parallel) else "reduction"
                scope = w.nest.inside(kind, statement.axes)
            with scope as block:
                self.block(getattr(statement, name))
            parts[name] = tuple(block)
        return (attrs.evolve(statement, **parts),)

    def is_ordered(self, loop: ir.Parallel) -> bool:
        """As the translator has it: one iteration fills a private array, or a reduction's term."""
        homes = (self.homes.get(place, (place,))[0] for place in writes((loop,)))  # type: ignore[arg-type]
        is_private = any(getattr(home, "space", "") == "private" for home in homes)
        return is_private or any(level.kind == "reduction" for level in self.out.w.nest.levels)


def allocate_temporaries(out: Writer, body: ir.Body) -> ir.Body:
    """Those outside all parallel loops have theirs already, and keep their `Temporary`."""
    depth = out.depth
    with out.w.b.into() as block:
        _Allocator(out).block(body)
    out.depth = depth
    return tuple(block)
