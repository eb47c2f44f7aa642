"""A parallel loop, seen as the updates in it and what it takes to compute each on its own."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import attrs

from accel_sdk import ir
from accel_sdk.frontend import accumulation
from accel_sdk.frontend.gradients.code import (
    Place,
    Writer,
    declared_by,
    free_reads,
    reads,
    writes,
)
from accel_sdk.frontend.gradients.liveness import prune
from accel_sdk.ir.analysis.cost import is_costly
from accel_sdk.ir.analysis.effects import declarations, has_loop
from accel_sdk.ir.tree import axes, bodies


@attrs.frozen(eq=False)
class Update:
    """`statement` adds `term` to an element, or to a variable from outside the loop."""

    statement: Any
    target: Place
    index: tuple[ir.Expr, ...]
    term: ir.Expr
    loops: tuple[ir.Range, ...]
    conditions: tuple[ir.Expr, ...]


@attrs.frozen(eq=False)
class Definition:
    """A variable has its one value that others read once the statement `last` has run."""

    var: ir.Var
    last: ir.Stmt
    body: ir.Body
    loops: tuple[ir.Range, ...]
    number: int


class Needs(NamedTuple):
    repeated: set[Definition]
    stored: set[Definition]  # as they are dear, or cannot be computed again


class Nest:
    def __init__(self, out: Writer, loop: ir.Parallel) -> None:
        self.out, self.loop = out, loop
        self.own, self.changed = set(declarations(loop)), writes((loop,))
        self.updates: list[Update] = []
        self.definitions: dict[Place, Definition] = {}
        self._block(loop.body, loop.axes, ())

    def _block(self, body: ir.Body, loops: Any, conditions: Any) -> None:
        changes = [writes((statement,)) for statement in body]
        for n, statement in enumerate(body):
            if isinstance(var := declared_by(statement), ir.Var):
                self._define(var, body[n:], changes[n:], loops)
            match statement:
                case ir.Atomic("add", array, index, term) if array in self.changed:
                    self.updates.append(Update(statement, array, index, term, loops, conditions))
                case ir.Assign(var, value) if var in self.changed:
                    if added := accumulation.term_of(value, var, "add"):
                        self.updates.append(Update(statement, var, (), added, loops, conditions))
                case ir.If(condition, then, otherwise):
                    self._block(then, loops, (*conditions, condition))
                    opposite = ir.Apply("invert", (condition,), ir.BOOL)
                    self._block(otherwise, loops, (*conditions, opposite))
                case ir.For() | ir.Parallel():
                    self._block(statement.body, (*loops, *axes(statement)), conditions)

    def _define(self, var: ir.Var, rest: ir.Body, changes: list[set[Place]], loops: Any) -> None:
        last = max((n for n, changed in enumerate(changes) if var in changed), default=0)
        own = rest[: last + 1]
        if last:
            own = prune(self.out, own, {var})[0]
            others = (x for x in rest[1 : last + 1] if var in reads(x))
            if any(not writes((x,)) <= {var} or declared_by(x) for x in others):
                return
        self.definitions[var] = Definition(var, rest[last], own, loops, len(self.definitions))

    def is_rectangular(self, loops: Iterable[ir.Range]) -> bool:
        ends = tuple((axis.start, axis.stop) for axis in loops)
        return self.out.is_invariant(ends) and self.own.isdisjoint(reads(ends))

    def is_repeatable(self, tree: Any, readable: set[Place]) -> bool:
        """Whether another loop can compute it from the definitions and from memory.

        Of what this loop changes, that can read only the arrays that are `readable`.
        """
        for place in free_reads(tree):
            is_own_value = isinstance(place, ir.Array) or place not in self.definitions
            if place in self.changed - readable:
                return False
            if place in self.own and is_own_value and not self.is_index(place):
                return False
        return True

    def is_index(self, place: object) -> bool:
        return any(axis.index == place for update in self.updates for axis in update.loops)

    def may_filter(self, conditions: tuple[ir.Expr, ...], load: ir.Load) -> bool:
        """Whether they may leave elements of an array unread. A test of other indices does not."""
        parts = self._with_definitions(conditions)
        if ir.find(parts, ir.Load):
            return True
        tests = [x for x in ir.find(parts, ir.Apply) if x.dtype == ir.BOOL != x.args[0].dtype]
        others = (reads(self._with_definitions((test,))) - reads(load) for test in tests)
        return bool(conditions) and not (tests and all(any(map(self.is_index, x)) for x in others))

    def _with_definitions(self, parts: tuple[Any, ...]) -> tuple[Any, ...]:
        found, pending = set[Place](), [*reads(parts)]
        while pending:
            if (place := pending.pop()) not in found and place in self.definitions:
                found.add(place)
                parts += (body := self.definitions[place].body)
                pending += reads(body)
        return parts

    def needs(self, update: Update, readable: set[Place], stores_costly: bool) -> Needs:
        roots = (update.term, update.index, update.conditions)
        repeated, stored, pending = set(), set(), [*reads(roots)]
        while pending:
            found = self.definitions.get(pending.pop())
            if found is None or found in repeated or found in stored:
                continue
            is_dear = any(map(is_costly, ir.walk(found.body)))
            is_dear &= stores_costly or len(found.loops) < len(update.loops)
            is_dear |= has_loop(found.body)
            # Computing it again would repeat its changes to other variables too.
            if is_dear or writes(found.body) or not self.is_repeatable(found.body, readable):
                stored.add(found)
            else:
                repeated.add(found)
                pending += free_reads(found.body)
        return Needs(repeated, stored)

    def readable_before(self) -> set[Place]:
        """The arrays that an iteration has finished reading before it writes to them."""
        seen, spoilt = set[Place](), set[Place]()
        for statement in self.loop.body:
            own = writes((statement,))
            spoilt |= reads(statement) & (seen | own if bodies(statement) else seen)
            seen |= own
        return {x for x in self.changed - spoilt if isinstance(x, ir.Array)}
