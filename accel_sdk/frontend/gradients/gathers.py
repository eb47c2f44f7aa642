"""Turns the atomics of a reverse sweep into loops in which each element gathers its own terms.

The reverse of a read adds to the element that was read. Where iterations share such elements, the
update moves to a loop of its own: over the elements, and then over the iterations that reach each.
So the gradient of a product is two products, and that of a stencil a stencil.
"""

import collections
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients import blocks, inversion, names
from accel_sdk.frontend.gradients.atomics import plain_where_owned, summed_first, uses_by_array
from accel_sdk.frontend.gradients.code import (
    Place,
    Writer,
    added,
    empty_sum,
    free_reads,
    has,
    reads,
    under,
    writes,
    zero,
)
from accel_sdk.frontend.gradients.inversion import Solution, size_now, trips_now
from accel_sdk.frontend.gradients.liveness import prune
from accel_sdk.frontend.gradients.nests import Definition, Needs, Nest, Update
from accel_sdk.ir.analysis.cost import arithmetic
from accel_sdk.ir.analysis.dependence import any_carried
from accel_sdk.ir.analysis.effects import declarations, has_loop
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.markers import Temporary
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_outermost, rewrite_statements, traits
from accel_sdk.passes.loops import nest as serial_nest

_SMALL_ARRAY = 1 << 22  # elements that a stored value may take, whatever the loop's own arrays have
_CHEAP = 8  # operations of a term that is computed again for each of several sums
_MANY_TAPS = 3  # loops, from which a costly value is stored for them


class _Move(NamedTuple):
    """Updates that share their loops and their conditions, and all but constants of their index."""

    updates: list[Update]
    solutions: list[Solution] | None  # with none, the loops only change places


@attrs.define
class _Gathering:
    out: Writer
    nest: Nest
    stored: dict[Definition, ir.Array] = attrs.Factory(dict)
    readable: set[Place] = attrs.Factory(set)
    stores_costly: bool = False

    def moves(self) -> list[_Move]:
        nest, found = self.nest, []
        uses, depth = uses_by_array(self.out, nest.loop), len(nest.loop.axes)
        for target in dict.fromkeys(update.target for update in nest.updates):
            own = [update for update in nest.updates if update.target == target]
            if isinstance(target, ir.Var):
                is_plain = len(own) == len(
                    [x for x in ir.find(nest.loop, ir.Assign) if x.var == target]
                )
                found += self.classes(own) if is_plain else []
                continue
            by_update = {id(use.access): use for use in uses[target.name]}
            if len(uses[target.name]) > len(own) or not any_carried(uses[target.name], depth):
                continue
            shared = [x for x in own if any_carried([by_update[id(x.statement)]], depth)]
            rest = [by_update[id(x.statement)] for x in own if x not in shared]
            found += self.classes(own if any_carried(rest, depth) else shared)
        return [move for move in found if self.is_affordable(move)]

    def classes(self, updates: list[Update]) -> list[_Move]:
        groups: dict[Hashable, list[Update]] = collections.defaultdict(list)
        for update in updates:
            if self.nest.is_rectangular(update.loops):
                varying = tuple(None if type(at) is ir.Const else at for at in update.index)
                groups[update.loops, update.conditions, varying].append(update)
        found = []
        for group in groups.values():
            stays = self.can_interchange(group)
            solutions: Any = None
            if not stays or len(groups) > 1:
                solutions = [inversion.solve(self.nest, update) for update in group]
            if solutions and all(solutions):
                found.append(_Move(group, solutions))
            elif stays:
                found.append(_Move(group, None))
        return found

    def split(self, update: Update) -> tuple[tuple[ir.Range, ...], tuple[ir.Range, ...]]:
        """The loops that its index follows, in the order of the axes, and the others."""
        order = [x for at in update.index for x in self.variables(at)]
        own = sorted(
            (x for x in update.loops if x.index in order), key=lambda x: order.index(x.index)
        )
        return tuple(own), tuple(x for x in update.loops if x.index not in order)

    def variables(self, at: ir.Expr) -> list[ir.Var]:
        return ir.find(self.resolved(at), ir.Var)

    def resolved(self, at: ir.Expr) -> ir.Expr:
        out = self.out
        return out.w.b.lower(out.w.sizes.value(out.w.sizes.form(at)), ir.INDEX)

    def can_interchange(self, group: list[Update]) -> bool:
        """Whether each iteration of the loops that its index follows has elements of its own."""
        if not self.out.is_invariant(group[0].index):
            return False
        own, _ = self.split(group[0])
        index = tuple(map(self.resolved, group[0].index))
        if not self.nest.own.difference(x.index for x in own).isdisjoint(reads(index)):
            return False
        if not own:
            return True
        loop = self.out.from_zero(own, (attrs.evolve(group[0].statement, index=index),))
        return not any_carried(uses_by_array(self.out, loop)[group[0].target.name], len(own))

    def needs(self, move: _Move) -> Needs:
        needs = (self.nest.needs(x, self.readable, self.stores_costly) for x in move.updates)
        return Needs(*(set().union(*parts) for parts in zip(*needs, strict=True)))

    def is_affordable(self, move: _Move) -> bool:
        roots = tuple((x.term, x.index, x.conditions) for x in move.updates)
        if not self.nest.is_repeatable(roots, set()):
            return False
        out, arrays = self.out, {each.array for each in ir.accesses(self.nest.loop)}
        room = max(_SMALL_ARRAY, 2 * sum(size_now(out, array.shape) for array in arrays))
        room = max(room, trips_now(out, self.nest.loop.axes))
        return all(
            all(out.capacity(axis) is not None for axis in each.loops)
            and trips_now(out, each.loops) <= room
            for each in self.needs(move).stored
        )

    def place(self, definition: Definition) -> tuple[ir.Array, tuple[ir.Expr, ...]]:
        out, var, loops = self.out, definition.var, definition.loops
        if definition not in self.stored:
            self.stored[definition] = out.array(var.name, var.dtype, [*map(out.capacity, loops)])
        at = (
            x.index if x.start == ir.index(0) else apply("subtract", x.index, x.start)
            for x in loops
        )
        return self.stored[definition], tuple(at)

    def terms(self, move: _Move, tests: Sequence[ir.Expr], uses: Any, last: ir.Body) -> ir.Body:
        """`last` under the move's conditions, with each variable declared once it is safe to."""
        repeated, stored = self.needs(move)
        by_var: dict[Any, Definition] = {each.var: each for each in repeated | stored}
        done = set()

        def declared(tree: Any) -> ir.Body:
            result: list[ir.Stmt] = []
            for each in sorted(
                (by_var[x] for x in free_reads(tree) & by_var.keys()), key=lambda x: x.number
            ):
                if each in done:
                    continue
                done.add(each)
                own = (
                    (ir.Let(each.var, self.out.load(*self.place(each))),)
                    if each in stored
                    else each.body
                )
                result += (*declared(own), *own)
            return tuple(result)

        def nested(conditions: Sequence[ir.Expr]) -> ir.Body:
            if not conditions:
                return *declared(uses), *last
            return *declared(conditions[0]), ir.If(conditions[0], nested(conditions[1:]))

        test = [functools.reduce(functools.partial(apply, "bitwise_and"), tests)] if tests else []
        return nested([*test, *move.updates[0].conditions])

    def summed(
        self, move: _Move, loops: tuple[ir.Range, ...], lets: ir.Body, tests: list[ir.Expr]
    ) -> tuple[ir.Body, list[ir.Var]]:
        """Statements that leave the sum of each update's terms over `loops` in a variable."""
        out, updates, body = self.out, move.updates, list[ir.Stmt]()
        terms = tuple(update.term for update in updates)
        work = arithmetic(self.terms(move, tests, terms, ()))
        if not loops or (
            updates[1:] and work > _CHEAP and (move.solutions or self.split(updates[0])[0])
        ):
            totals = [out.variable(body, "total", empty_sum(term.dtype)) for term in terms]
            last = tuple(map(added, totals, terms))
            return (
                *body,
                *serial_nest(loops, (*lets, *self.terms(move, tests, terms, last))),
            ), totals
        totals = [out.var("total", term.dtype) for term in terms]
        for total, update in zip(totals, updates, strict=True):
            inner = (*lets, *self.yielded(_Move([update], move.solutions), tests))
            body.append(ir.Reduce(total, "add", total.dtype, loops, inner))
        return tuple(body), totals

    def yielded(self, move: _Move, tests: list[ir.Expr]) -> ir.Body:
        """A product keeps its form under conditions, with one factor 0, so that it is blocked."""
        out, (update,) = self.out, move.updates
        term, guarded = update.term, reads((tuple(tests), update.conditions))
        while (found := self.nest.definitions.get(term)) and type(found.body[-1]) is ir.Let:  # type: ignore[arg-type]
            if found in self.needs(move).stored or found.body[1:]:
                break
            term = found.body[0].value  # type: ignore[union-attr]
        if guarded and isinstance(term, ir.Apply) and term.op == "multiply":
            for free, other in (term.args, term.args[::-1]):
                if self.is_safe(free, move):
                    factor = out.variable(body := list[ir.Stmt](), "factor", zero(term.dtype))
                    body += self.terms(move, tests, other, (ir.Assign(factor, other),))
                    return *body, ir.Yield(apply("multiply", factor, free))
        return self.terms(move, tests, term, (ir.Yield(term),))

    def is_safe(self, value: ir.Expr, move: _Move) -> bool:
        """Whether it is an element that can be read where the move's conditions do not hold."""
        if not isinstance(value, ir.Load) or not all(map(self.nest.is_index, value.index)):
            return False
        if self.nest.may_filter(move.updates[0].conditions, value):
            return False  # it may be NaN there, and 0 times that is not 0
        for equation in move.solutions[0].equations if move.solutions else ():
            extent = move.updates[0].target.shape[equation.axis]  # type: ignore[union-attr]
            is_exact = equation.step.constant == 1 and not equation.rest.terms
            if equation.loop.index in value.index:
                if not (is_exact and self.out.is_whole(equation.loop, extent)):
                    return False
        return all(map(self.out.is_inside, value.index, value.array.shape))

    def delivered(self, update: Update, index: Any, total: ir.Expr, is_sure: bool) -> ir.Body:
        if isinstance(update.target, ir.Var):
            return (added(update.target, total),)
        atomic = attrs.evolve(update.statement, index=tuple(index), value=total)
        return under([] if is_sure else [apply("not_equal", total, zero(total.dtype))], (atomic,))

    def interchanged(self, move: _Move) -> ir.Body:
        own, others = self.split(move.updates[0])
        body, totals = self.summed(move, others, (), [])
        for update, total in zip(move.updates, totals, strict=True):
            index, shape = [*map(self.resolved, update.index)], getattr(update.target, "shape", ())
            body += self.delivered(update, index, total, all(map(self.out.is_inside, index, shape)))
        return (self.out.from_zero(own, body),) if own else body

    def inverted(self, moves: list[_Move]) -> ir.Body:
        """One loop over the elements, for moves that solve for the same axes of one array."""
        out, array, body = self.out, moves[0].updates[0].target, list[ir.Stmt]()
        assert isinstance(array, ir.Array)
        assert moves[0].solutions
        line = moves[0].updates[0].loops[0].line
        along = [each.axis for each in moves[0].solutions[0].equations]
        own = {n: out.axis("at", ir.index(0), array.shape[n], line) for n in along}
        sums: dict[Any, tuple[Update, ir.Expr]] = {}
        for move in moves:
            assert move.solutions
            equations, loops, _ = move.solutions[0]
            pairs = [
                inversion.inverted(out, x, own[x.axis].index, array.shape[x.axis])
                for x in equations
            ]
            tests = [test for _, some in pairs for test in some]
            statements, totals = self.summed(move, loops, tuple(let for let, _ in pairs), tests)
            body += statements
            for update, solution, total in zip(move.updates, move.solutions, totals, strict=True):
                index = tuple(at or own[n].index for n, at in enumerate(solution.fixed))
                sums[index] = (
                    update,
                    apply("add", sums[index][1], total) if index in sums else total,
                )
        for index, (update, value) in sums.items():
            value = out.let(body, "total", value)
            body += self.delivered(
                update, index, value, all(map(out.is_inside, index, array.shape))
            )
        return (ir.Parallel(tuple(own.values()), tuple(body)),)

    def run(self) -> ir.Body | None:
        out, nest = self.out, self.nest
        self.stores_costly = len(moves := self.moves()) >= _MANY_TAPS
        if not (moves := self.moves() if self.stores_costly else moves):
            return None
        self.readable = nest.readable_before() - {x.target for x in nest.updates}
        if not (is_first := not any(self.needs(move).stored for move in moves)):
            self.readable = set()
        gathers, groups = list[ir.Stmt](), collections.defaultdict(list)
        for move in moves:
            if move.solutions:
                along = tuple(each.axis for each in move.solutions[0].equations)
                groups[move.updates[0].target, along].append(move)
            else:
                gathers += self.interchanged(move)
        gathers += (each for group in groups.values() for each in self.inverted(group))
        gone = {id(update.statement) for move in moves for update in move.updates}
        stores = collections.defaultdict(list)
        for definition in self.stored:
            stores[id(definition.last)].append(out.store(*self.place(definition), definition.var))

        def rest(body: ir.Body) -> ir.Body:
            result: list[ir.Stmt] = []
            for each in (each for each in body if id(each) not in gone):
                inner: Any = {name: rest(getattr(each, name)) for name in traits(each).bodies}
                result += (attrs.evolve(each, **inner), *stores.get(id(each), ()))
            return tuple(result)

        left: ir.Body = (ir.Parallel(nest.loop.axes, rest(nest.loop.body)),)
        left, _ = prune(out, left, writes(left), checks=True)
        declared = tuple(map(Temporary, self.stored.values()))
        return (*gathers, *left) if is_first else (*declared, *left, *gathers)


def _held(out: Writer, loop: ir.Parallel) -> ir.Parallel:
    """With a variable for what an update or a branch reads of the things that the loop changes."""
    changing = {*writes((loop,)), *ir.written(loop), *ir.assigned(loop)}

    def rule(statement: Any) -> ir.Body | None:
        before: list[ir.Stmt] = []
        if isinstance(statement, ir.If):
            if changing.isdisjoint(reads(statement.condition)):
                return None
            taken = out.let(before, "taken", statement.condition)
            return *before, attrs.evolve(statement, condition=taken)

        def held(node: Any) -> Any:
            is_read = (
                isinstance(node, ir.Load | ir.Var) and getattr(node, "array", node) in changing
            )
            is_own = node == getattr(statement, "var", None)
            return out.let(before, "g", node) if is_read and not is_own else node

        if isinstance(statement, ir.Assign) and statement.var in declared:
            return None
        statement = attrs.evolve(statement, value=ir.rewrite(statement.value, held))
        return *before, statement

    declared = set(declarations(loop))
    return ir.Parallel(
        loop.axes, rewrite_statements(loop.body, ir.If | ir.Atomic | ir.Assign, rule)
    )


def without_contention(out: Writer, body: ir.Body) -> ir.Body:
    def gathered(loop: Any) -> ir.Body:
        if isinstance(loop, ir.Reduce) or has(loop.body, ir.Fetch, Fail):
            return (loop,)
        if not has(loop.body, ir.Atomic) and not has_loop(loop.body):
            if not (writes((loop,)) - ir.written(loop)) or not ir.written(loop):
                return (loop,)
        inner = rewrite_statements(loop.body, ir.For | ir.Parallel, lambda x: summed_first(out, x))
        loop = ir.Parallel(loop.axes, inner)
        if out.depth:
            return (loop,)
        gathers = _Gathering(out, nest := Nest(out, _held(out, loop))).run() or (loop,)
        if not out.w.is_on_host or any(
            type(x) is ir.Parallel and ir.contraction(x) for x in gathers
        ):
            return gathers
        uses = uses_by_array(out, loop)
        targets = (x.target for x in nest.updates if x.target.name in uses)
        shared = {x for x in targets if any_carried(uses[x.name], 1)}
        has_totals = any(isinstance(update.target, ir.Var) for update in nest.updates)
        if has_totals or not blocks.suits(out, nest, shared):
            return gathers
        (owned,) = plain_where_owned(out, (loop,))  # in blocks, that could no longer be proved
        return blocks.in_blocks(out, cast(ir.Parallel, owned), shared)

    return names.unique(out, rewrite_outermost(body, ir.Parallel | ir.Reduce, gathered))
