"""A serial loop, whether or not it can end early, as a range and a body."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients import statements
from accel_sdk.frontend.gradients.code import Writer, reads, writes
from accel_sdk.frontend.gradients.liveness import prune
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements


class Serial:
    """A `For`, or the block around a loop that counts its turns. `axis` has those that it took."""

    def __init__(self, out: Writer, statement: ir.For | ir.Block) -> None:
        self.out, self.statement, self.after = out, statement, list[ir.Stmt]()
        if isinstance(statement, ir.For):
            self.axis, self.body = statement.axis, statement.body
            self.capacity = out.capacity(self.axis)
            return
        loop: Any = statement.body[0]
        turns, self.body = loop.body[0].var, loop.body[1:-1]
        if isinstance(loop, ir.For):
            end = apply("minimum", apply("add", loop.axis.start, turns), loop.axis.stop)
            self.axis = attrs.evolve(loop.axis, stop=out.let(self.after, "stop", end))
            self.capacity = out.capacity(loop.axis)
        else:
            stop = out.let(self.after, "stop", turns)
            self.axis, self.capacity = out.axis("turn", ir.index(0), stop, loop.line), None

    def around(self, body: ir.Body) -> ir.Body:
        """The loop, with another body."""
        if isinstance(self.statement, ir.For):
            return (ir.For(self.axis, body),)
        loop: Any = self.statement.body[0]
        counted = attrs.evolve(loop, body=(loop.body[0], *body, loop.body[-1]))
        return ir.Block(self.statement.label, (counted,)), *self.after

    def reversed(self, body: ir.Body) -> ir.Body:
        """Turns that only add to what is outside them keep their order, which suits memory."""
        body, _ = prune(self.out, body, writes(body))
        changed = writes(body)
        plain = rewrite_statements(body, ir.Assign | ir.Atomic, _term_alone)
        if changed.isdisjoint(reads(plain) | writes(plain)):
            return (ir.For(self.axis, body),)
        back, turn = self.out.descending(self.axis)
        return (ir.For(back, (ir.Let(self.axis.index, turn), *body)),)


def _term_alone(update: Any) -> ir.Stmt | None:
    if (term := statements.term(update)) is None:
        return None
    return ir.If(term, tuple(map(ir.Yield, getattr(update, "index", ()))))
