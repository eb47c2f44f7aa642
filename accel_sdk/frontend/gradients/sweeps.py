"""The forward and reverse sweeps.

A serial loop or a branch is *split*: its forward sweep leaves on a tape what its reverse needs.
Any other statement stands *alone*: its reverse starts from the state before it, and computes again
what it needs. Either way, a write is undone only if the reverse of something earlier reads it.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.gradients import checkpoints, names, statements, structure, tapes
from accel_sdk.frontend.gradients.caches import Caches
from accel_sdk.frontend.gradients.code import (
    Place,
    added,
    declared_by,
    empty_sum,
    free_reads,
    in_order,
    reads,
    writes,
    zero,
)
from accel_sdk.frontend.gradients.liveness import prune
from accel_sdk.frontend.gradients.serial import Serial
from accel_sdk.frontend.gradients.snapshots import Part, element_snapshot, snapshot, written_part
from accel_sdk.frontend.gradients.statements import Adjoints
from accel_sdk.frontend.gradients.tapes import Swept
from accel_sdk.ir.analysis.dependence import any_carried
from accel_sdk.ir.analysis.effects import declarations
from accel_sdk.ir.analysis.references import references_in
from accel_sdk.ir.markers import Cotangent, Rule
from accel_sdk.ir.primitives import apply, cast
from accel_sdk.ir.tree import rewrite_statements, traits
from accel_sdk.passes.loops import nest
from accel_sdk.passes.remarks import remark

Total: TypeAlias = tuple[ir.Expr, bool] | None  # a reduction's cotangent, and whether it is masked

_SHORT_LOOP, _SHORT_TAPE = 256, 1 << 29  # turns and bytes
_PRIVATE_LOOP, _PRIVATE_TAPE = 1024, 1 << 16  # the same for each of many iterations
_CACHED_TAPE = 1 << 20
_MOST_REDUCTIONS = 2  # each is a loop of its own, so an inner loop with more runs in order


class _Shared(Exception):
    """An iteration cannot save what it writes without touching another's elements."""


@attrs.frozen
class _Alone:
    forward: ir.Body
    reverse: ir.Body = ()
    needs: frozenset[Place] = frozenset()  # as they were before it


class Sweeps:
    def __init__(self, adjoints: Adjoints) -> None:
        self.adjoints, self.out = adjoints, adjoints.out
        self.active = adjoints.active
        self._done: dict[int, tuple[Any, Any]] = {}
        self._concurrent: list[ir.Parallel] = []

    def once(self, statement: object, compute: Callable[[], Any]) -> Any:
        """A loop's body is swept until its needs settle, which must not repeat the work inside."""
        if id(statement) not in self._done:
            self._done[id(statement)] = statement, compute()
        return self._done[id(statement)][1]

    def pruned(self, body: Iterable[ir.Stmt], needed: Iterable[Place] = ()) -> Swept:
        body, places = tuple(body), self.adjoints.places
        body, live = prune(self.out, body, {*needed, *writes(body) & places})
        return Swept((), body, live - places)

    def block(
        self,
        body: ir.Body,
        needed: set[Place],
        total: Total = None,
        recalls: Mapping[int, ir.Body] | None = None,
    ) -> Swept:
        """`recalls` has statements to follow some of its own, in the forward sweep alone."""
        forward, reverses, opening = list[ir.Stmt](), [], list[ir.Stmt]()
        for n, statement in enumerate(body):
            own, reverse, needed = self.statement(statement, needed, total)
            forward += (*own, *(recalls or {}).get(n, ()))
            reverses.append(reverse)
            if (place := declared_by(statement)) in self.active:
                opening += self.adjoints.declared(place)
        return Swept(tuple(forward), sum(reversed(reverses), tuple(opening)), needed)

    def joint(self, body: ir.Body, total: Total = None, recalls: Any = None) -> ir.Body:
        """Its reverse, from the state before it."""
        forward, reverse, _ = self.block(body, set(), total, recalls)
        return self.pruned(forward + reverse).reverse

    def statement(self, statement: Any, needed: set[Place], total: Total) -> Swept:
        if not traits(statement).bodies:
            sweeps = statements.reverse(self.adjoints, statement, total)
            return self.undone(statement, _Alone(*sweeps), needed)
        is_open = total is not None and not isinstance(statement, ir.Reduce)
        if not structure.is_active(statement, self.active):
            own = structure.yielding((statement,), lambda value: ()) if is_open else (statement,)
            return self.undone(statement, _Alone(own), needed)
        if isinstance(statement, ir.If):
            return self.branch(statement, needed, total)
        if isinstance(statement, ir.For | ir.Block):
            return self.serial(statement, needed, total)
        if not isinstance(alone := self.once(statement, lambda: self.alone(statement)), _Alone):
            return self.block(alone, needed, total)
        return self.undone(statement, alone, needed)

    def part(self, body: ir.Body, place: Place, own: Iterable[ir.Var] = ()) -> Part:
        part = written_part(self.out, body, place, [*own])
        for loop in self._concurrent if isinstance(place, ir.Array) else ():
            if place not in declarations(loop):
                if not {axis.index for axis in loop.axes} <= set(part.index):
                    raise _Shared
        return part

    def saved(self, statement: ir.Stmt, places: set[Place]) -> dict[Place, tuple[ir.Body, ir.Body]]:
        if isinstance(statement, ir.Store | ir.Atomic):
            return {place: element_snapshot(self.out, statement) for place in places}
        return {x: snapshot(self.out, self.part((statement,), x)) for x in in_order(places)}

    def undone(self, statement: ir.Stmt, alone: _Alone, needed: set[Place]) -> Swept:
        """Restores what its reverse reads, and after that what the later ones do."""
        changed = writes((statement,))
        first = changed & alone.needs
        last = (changed & needed) - (first - writes(alone.reverse))
        saved = self.saved(statement, first | last)
        saves = (each for save, _ in saved.values() for each in save)
        before, after = (sum((saved[x][1] for x in in_order(own)), ()) for own in (first, last))
        reverse = (*before, *alone.reverse, *after)
        return Swept((*saves, *alone.forward), reverse, self.pruned(reverse, needed).needed)

    def reading(self, forward: ir.Body, reverse: ir.Body) -> _Alone:
        _, reverse, needs = self.pruned(reverse)
        return _Alone(forward, reverse, frozenset(needs))

    def branch(self, branch: ir.If, needed: set[Place], total: Total) -> Swept:
        out, before, changed = self.out, list[ir.Stmt](), writes((branch,))
        taken = out.invariant(before, "taken", branch.condition)
        then, otherwise = (
            tapes.through_branch(
                out, tapes.close(out, self.block(arm, needed, total), changed), before
            )
            for arm in (branch.then, branch.otherwise)
        )
        forward = ir.If(taken, then.forward, otherwise.forward)
        reverse = ir.If(taken, then.reverse, otherwise.reverse)
        return Swept((*before, forward), (reverse,), then.needed | otherwise.needed | reads(taken))

    def serial(self, statement: ir.For | ir.Block, needed: set[Place], total: Total) -> Swept:
        out, loop = self.out, self.once(statement, lambda: Serial(self.out, statement))
        changed, inner = writes((statement,)), needed - writes((statement,))
        while True:
            closed = tapes.close(out, self.block(loop.body, inner, total), writes(loop.body))
            if (more := closed.swept.needed & changed) <= inner:
                break
            inner |= more
        if closed.kept and not self.is_worth_a_tape(loop, closed):
            alone = self.once(loop, lambda: self.recomputed(loop, total))
            return self.undone(statement, alone, needed)
        before: list[ir.Stmt] = []
        turn: ir.Expr = loop.axis.index
        if loop.axis.start != ir.index(0):
            turn = apply("subtract", turn, loop.axis.start)
        forward, reverse, _ = tapes.through_loop(out, closed, turn, loop.capacity, before)
        saved = self.saved(statement, (needed & changed) - inner).values()
        reverse = (*loop.reversed(reverse), *(each for _, restore in saved for each in restore))
        forward = (*(each for save, _ in saved for each in save), *before, *loop.around(forward))
        return Swept(forward, reverse, self.pruned(reverse, needed).needed)

    def is_worth_a_tape(self, loop: Serial, closed: tapes.Closed) -> bool:
        """Whether one would be small, or no larger than what the loop holds anyway."""
        out, sizes, turns = self.out, self.out.w.sizes, loop.capacity
        if turns is None:
            return False
        nbytes = sizes.product([turns, closed.nbytes(out)])
        longest, largest = (
            (_PRIVATE_LOOP, _PRIVATE_TAPE) if out.depth else (_SHORT_LOOP, _SHORT_TAPE)
        )
        if free_reads(loop.around(loop.body)).isdisjoint(writes(loop.body)):
            largest = min(largest, _CACHED_TAPE)  # each turn can be run again by itself
        if sizes.at_most(turns, longest) and sizes.at_most(nbytes, largest):
            return True
        written = [x for x in writes(loop.body) if isinstance(x, ir.Array)]
        parts = [written_part(out, loop.body, x, [loop.axis.index]) for x in in_order(written)]
        if out.depth:
            held = [part.nbytes(out) for part in parts]
        else:
            used = {access.array for access in ir.accesses(loop.body)} - {*declarations(loop.body)}
            held = [sizes.product([x.dtype.itemsize, *x.shape]) for x in in_order(used)]
        return sizes.at_most(nbytes, sizes.product([checkpoints.FEWEST_SLOTS, sizes.sum(*held)]))

    def recomputed(self, loop: Serial, total: Total) -> _Alone:
        """With checkpoints, or with none if no turn needs what an earlier one wrote."""
        out, body = self.out, structure.repeatable(self.out, loop.body)
        _, step, needs = self.pruned(self.joint(body, total))
        body = structure.yielding(body, lambda value: ())
        changed = writes(body)
        if not (state := needs & changed):
            return self.reading(loop.around(body), loop.reversed(step))
        while not (more := prune(out, body, state)[1] & changed) <= state:
            state |= more
        parts = [self.part(body, place, [loop.axis.index]) for place in in_order(state)]
        count = checkpoints.slots(out, parts, loop.capacity)
        advance = prune(out, body, state)[0]
        reverse = checkpoints.backwards(out, loop.axis, parts, count, advance, step)
        remark(loop.axis, "its gradient saves checkpoints, and runs it again from them")
        return self.reading(loop.around(body), reverse)

    def alone(self, statement: Any) -> _Alone | ir.Body:
        """Or the statements to sweep in its place."""
        if isinstance(statement, Rule):
            return self.rule(statement)
        if isinstance(statement, ir.Reduce) and statement.op != "add":
            return self.extreme(statement)
        self.out.depth += 1
        self._concurrent.append(statement)
        try:
            return self.concurrent(statement)
        except _Shared:
            if isinstance(statement, ir.Reduce):
                raise
            remark(statement.axes, "its gradient has to run in order")
            return nest(statement.axes, statement.body)
        finally:
            self.out.depth -= 1
            self._concurrent.pop()

    def rule(self, rule: Rule) -> _Alone:
        def adjoint(node: Any) -> Any:
            if not isinstance(node, Cotangent) or node in others:
                return node
            if (place := getattr(node.of, "array", node.of)) not in self.active:
                return zero(node.dtype)
            return cast(names.renamed(node.of, {place: self.adjoints[place]}), node.dtype)

        surrogate: Any
        *own, surrogate = rule.body
        outer = tuple(own)
        if self.adjoints.is_last:  # or else the next derivative needs the rules of what it calls
            outer = rewrite_statements(outer, Rule, lambda inner: ())
        others = {*ir.find(tuple(ir.find(outer, Rule)), Cotangent)}
        reverse = ir.rewrite(outer, adjoint) + self.joint(surrogate.body)
        return self.reading(() if self.adjoints.is_last else (rule,), reverse)

    def total(self, reduce: ir.Reduce, before: list[ir.Stmt]) -> Total:
        g = self.out.let(before, "g", self.adjoints[reduce.var])
        return g, reduce.var in self.adjoints.masked

    def extreme(self, reduce: ir.Reduce) -> _Alone:
        """The first of the extreme terms gets all of the gradient."""
        out, (axis,), reverse = self.out, reduce.axes, list[ir.Stmt]()
        op = {"maximum": "argmax", "minimum": "argmin"}[reduce.op]
        reverse.append(attrs.evolve(reduce, var=(winner := out.var("winner")), op=op))
        total, last = self.total(reduce, reverse), apply("subtract", axis.stop, ir.index(1))
        at = ir.Let(axis.index, apply("minimum", apply("add", axis.start, winner), last))
        won = (at, *self.joint(reduce.body, total))
        reverse.append(ir.If(apply("less", axis.start, axis.stop), won))
        return self.reading((reduce,), tuple(reverse))

    def concurrent(self, loop: ir.Parallel | ir.Reduce) -> _Alone:
        out, before, caches = self.out, list[ir.Stmt](), Caches(self.out, loop)
        total = self.total(loop, before) if isinstance(loop, ir.Reduce) else None
        _, body, needs = self.pruned(self.joint(loop.body, total, caches.recalls))
        outer = [x for x in writes(body) & self.adjoints.places if isinstance(x, ir.Var)]
        for var in in_order(outer):  # each iteration adds its terms up first
            own = out.variable(opening := list[ir.Stmt](), var.name, empty_sum(var.dtype))
            body = (*opening, *names.renamed(body, {var: own}), added(var, own))
        is_serial = self.stores_collide(loop) or (out.depth > 1 and len(outer) > _MOST_REDUCTIONS)
        reverse = nest(loop.axes, body) if is_serial else (out.from_zero(loop.axes, body),)
        return self.reading(caches.forward(needs), (*before, *reverse))

    def stores_collide(self, loop: ir.Parallel | ir.Reduce) -> bool:
        """Whether iterations may store to one element. Only one of them may take its gradient."""
        shared = (writes((loop,)) & self.active) - {*declarations(loop)}
        uses = references_in(loop, formulas.assumptions(self.out.w.b.meanings)) if shared else []
        stores = (
            use for use in uses if type(use.access) is ir.Store and use.access.array in shared
        )
        return any_carried([x for x in stores if not statements.term(x.access)], len(loop.axes))
