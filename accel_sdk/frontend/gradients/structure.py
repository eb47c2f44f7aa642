"""Brings active statements into the few forms that the sweeps can reverse."""

import functools
import itertools
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import accumulation, formulas
from accel_sdk.frontend.gradients import names
from accel_sdk.frontend.gradients.activity import leaves
from accel_sdk.frontend.gradients.code import Writer, added, has, writes
from accel_sdk.ir.analysis.bounds import FALSE, TRUE
from accel_sdk.ir.analysis.effects import declarations, escapes
from accel_sdk.ir.markers import Clear, Rule, Seed, Surrogate, Temporary
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.sampling import spelled_out
from accel_sdk.ir.tree import axes, operands, rewrite_outermost, rewrite_statements, statements
from accel_sdk.passes.loops import nest


def is_active(statement: ir.Stmt, active: set[Any]) -> bool:
    """Whether it has anything to do in the reverse sweep, other than to be undone."""
    for each in statements((statement,)):
        if isinstance(each, Seed | ir.Yield | ir.Store | ir.Atomic | ir.Let | ir.Assign):
            if any(leaf in active for leaf, _ in leaves(each.value)):
                return not (isinstance(statement, ir.Reduce) and _is_unused(statement, active))
        if getattr(each, "var", None) in active or getattr(each, "array", None) in active:
            return True
    return False


def _is_unused(reduce: ir.Reduce, active: set[Any]) -> bool:
    return reduce.var not in active and active.isdisjoint(writes((reduce,)))


def in_sequence(out: Writer, loop: ir.Parallel | ir.Reduce, active: Any = ()) -> ir.Body:
    """The same work, one iteration after another. Atomics that need that become plain updates."""

    def plain(atomic: ir.Atomic) -> ir.Body | None:
        return _plain(out, atomic) if _needs_order(atomic, active) else None

    def inner(each: Any) -> ir.Body | None:
        if is_ordered(each, active):
            return in_sequence(out, each, active)
        return (each,)

    body = rewrite_outermost(loop.body, ir.Parallel | ir.Reduce, inner)
    body = rewrite_statements(body, ir.Atomic, plain)
    if isinstance(loop, ir.Parallel):
        return nest(loop.axes, body)
    if loop.op not in ir.PRIMITIVES:
        return _search(out, loop, body)
    before: list[ir.Stmt] = []
    total = out.variable(before, "total", ir.Const(ir.identity(loop.op, loop.dtype)))
    body = yielding(body, lambda value: ir.Assign(total, apply(loop.op, total, value)))
    return *before, *nest(loop.axes, body), ir.Let(loop.var, total)


def _search(out: Writer, loop: ir.Reduce, body: ir.Body) -> ir.Body:
    """An `argmax` or `argmin` as a serial loop. The first NaN wins, or the first extreme."""
    (axis,), before = loop.axes, list[ir.Stmt]()
    op, beats = ("maximum", "greater") if loop.op == "argmax" else ("minimum", "less")
    start = out.invariant(before, "end", axis.start)
    best = out.variable(before, "best", ir.Const(ir.identity(op, loop.dtype)))
    winner = out.variable(before, "winner", ir.index(0))

    def compared(value: ir.Expr) -> ir.Body:
        term = out.let(own := list[ir.Stmt](), "term", value)
        is_first_nan = apply(
            "bitwise_and", apply("not_equal", term, term), apply("equal", best, best)
        )
        won = ir.Assign(best, term), ir.Assign(winner, apply("subtract", axis.index, start))
        return *own, ir.If(apply("bitwise_or", apply(beats, term, best), is_first_nan), won)

    return *before, ir.For(axis, yielding(body, compared)), ir.Let(loop.var, winner)


def _needs_order(atomic: ir.Atomic, active: Any) -> bool:
    return isinstance(atomic, ir.Fetch) or (atomic.op != "add" and atomic.array in active)


def is_ordered(loop: ir.Parallel | ir.Reduce, active: Any = ()) -> bool:
    """Whether what it computes, or the path of its gradient, depends on its iterations' order."""
    if isinstance(loop, ir.Reduce) and any(place in active for place in writes((loop,))):
        return True  # the reverse of a reduction follows only its terms
    atomics = (each for each in statements(loop.body) if isinstance(each, ir.Atomic))
    return any(_needs_order(atomic, active) for atomic in atomics)


def repeatable(out: Writer, body: ir.Body) -> ir.Body:
    """So that running it again gives each iteration the same slots from its atomics."""

    def rule(loop: Any) -> ir.Body:
        return in_sequence(out, loop) if is_ordered(loop) else (loop,)

    return rewrite_outermost(body, ir.Parallel | ir.Reduce, rule)


def _plain(out: Writer, atomic: ir.Atomic) -> ir.Body:
    result: list[ir.Stmt] = []
    array, value = atomic.array, out.invariant(result, "term", atomic.value)
    at = tuple(out.invariant(result, "at", each) for each in atomic.index)
    if isinstance(atomic, ir.Fetch) and atomic.op == "cas" and array.dtype.kind == "f":
        return (atomic,)  # which compares bits
    expected = [out.invariant(result, "expected", x) for x in getattr(atomic, "expected", ())]
    old = getattr(atomic, "var", None) or out.var("old", array.dtype)
    result.append(ir.Let(old, ir.Load(array, at, atomic.site)))
    if expected:
        value = ir.Select(apply("equal", old, *expected), value, old)
    elif atomic.op != "exchange":
        value = apply(atomic.op, old, value)
    return *result, ir.Store(array, at, value, atomic.site)


def yielding(body: ir.Body, rule: Any) -> ir.Body:
    """With `rule` of each term in the place of its `Yield`."""

    def own(each: Any) -> Any:
        return rule(each.value) if isinstance(each, ir.Yield) else each

    return rewrite_outermost(body, ir.Yield | ir.Reduce, own)


def _always_exits(body: ir.Body) -> bool:
    return bool(body) and isinstance(body[-1], ir.Exit)


@attrs.define
class _Structure:
    out: Writer
    active: set[Any]
    flags: dict[str, ir.Var] = attrs.Factory(dict)  # for each open block, whether it still runs

    def running(self, labels: list[str]) -> ir.Expr:
        flags: list[ir.Expr] = [self.flags[label] for label in labels]
        return functools.reduce(functools.partial(apply, "bitwise_and"), flags)

    def block(self, body: ir.Body) -> ir.Body:
        return self.sunk(self.without_exits(body))

    def sunk(self, body: ir.Body) -> ir.Body:
        """A last branch with one arm gets its own copy of the values before it.

        Their reverse then runs only if the arm did, which for pairs of particles is seldom.
        """
        *lets, last = body or (None,)
        if not isinstance(last, ir.If) or bool(last.then) == bool(last.otherwise):
            return body
        is_fixed = all(type(x) is ir.Let and x.var not in self.out.w.b.mutable for x in lets)
        own: Any = [x for x in lets if is_fixed and x.var in self.active]  # type: ignore[union-attr]
        new = {let.var: self.out.var(let.var.name, let.var.dtype) for let in own}
        self.active.update(new.values())
        arms = (arm and names.renamed((*own, *arm), new) for arm in (last.then, last.otherwise))
        return *body[:-1], ir.If(last.condition, *arms)

    def without_exits(self, body: ir.Body) -> ir.Body:
        """With flags and branches in their place."""
        result: list[ir.Stmt] = []
        for n, statement in enumerate(body):
            if isinstance(statement, ir.Exit):
                return *result, ir.Assign(self.flags[statement.label], FALSE)
            labels, rest = escapes((statement,)), body[n + 1 :]
            if isinstance(statement, ir.If) and labels:
                condition, then, otherwise = (
                    statement.condition,
                    statement.then,
                    statement.otherwise,
                )
                if _always_exits(then):
                    statement, rest = ir.If(condition, then, otherwise + rest), ()
                elif _always_exits(otherwise):
                    statement, rest = ir.If(condition, then + rest, otherwise), ()
            result += self.statement(statement) if labels else self.if_active(statement)
            if labels:
                return *result, *[ir.If(self.running(labels), self.block(rest))] * bool(rest)
        return tuple(result)

    def if_active(self, statement: ir.Stmt) -> ir.Body:
        is_open = ir.find(statement, ir.Yield) and not isinstance(statement, ir.Reduce)
        # A copy may move to a tape, which has other axes than its sampler names.
        copies = (x.origin.array in self.out.w.allocations for x in ir.find(statement, ir.Sample))
        wanted = is_open or is_active(statement, self.active) or any(copies)
        return self.statement(statement) if wanted else (statement,)

    def statement(self, statement: Any) -> ir.Body:
        out, before = self.out, list[ir.Stmt]()
        if ir.find(operands(statement), ir.Sample):
            lowered = names.unique(out, spelled_out(statement, itertools.count(), True), False)
            return *lowered[:-1], *self.statement(lowered[-1])
        if axes(statement):
            statement = self.with_invariant_bounds(statement, before)
        match statement:
            case ir.If(condition, then, otherwise):
                return (ir.If(condition, self.block(then), self.block(otherwise)),)
            case ir.Block(label, body):
                self.flags[label] = out.variable(before, "running", TRUE)
                return *before, *self.block(body)
            case ir.For() | ir.Loop():
                return *before, *self.serial(statement)
            case ir.Parallel() | ir.Reduce() if is_ordered(statement, self.active):
                return *before, *self.block(in_sequence(out, statement, self.active))
            case ir.Parallel():
                return *before, *self.parallel(statement)
            case ir.Reduce(op="maximum" | "minimum"):
                return *before, *self.extreme(statement)
            case ir.Reduce(body=body) | Surrogate(body):
                return *before, attrs.evolve(statement, body=self.block(body))
            case Rule((*own, surrogate)):
                return (Rule((*own, *self.statement(surrogate))),)
            case ir.Atomic() if _needs_order(statement, self.active):
                return _plain(out, statement)
        return (statement,)

    def with_invariant_bounds(self, loop: Any, before: list[ir.Stmt]) -> Any:
        own = []
        for axis in axes(loop):
            start, stop = (
                self.out.invariant(before, "end", end) for end in (axis.start, axis.stop)
            )
            self.out.w.sizes.declare(axis.index, start, stop)
            own.append(attrs.evolve(axis, start=start, stop=stop))
        changes: Any = {"axis": own[0]} if isinstance(loop, ir.For) else {"axes": tuple(own)}
        return attrs.evolve(loop, **changes)

    def serial(self, loop: ir.For | ir.Loop) -> ir.Body:
        """A loop that can end early counts its turns, and is all of a block."""
        labels, body, before = escapes(loop.body), self.block(loop.body), list[ir.Stmt]()
        if not labels and isinstance(loop, ir.For):
            return (ir.For(loop.axis, body),)
        turns, label = self.out.variable(before, "turns", ir.index(0)), self.out.w.b.name("done")
        test = ir.If(self.running(labels) if labels else TRUE, (), (ir.Exit(label),))
        counted = attrs.evolve(loop, body=(added(turns, ir.index(1)), *body, test))
        return *before, ir.Block(label, (counted,))

    def parallel(self, loop: ir.Parallel) -> ir.Body:
        """An extreme that it gathers in a variable becomes a reduction."""
        outer = {place for place in writes((loop,)) & self.active if isinstance(place, ir.Var)}
        updates = (each for each in ir.find(loop, ir.Assign) if each.var in outer)
        if all(accumulation.term_of(each.value, each.var, "add") for each in updates):
            return (ir.Parallel(loop.axes, self.block(loop.body)),)
        if has(loop.body, ir.Store, ir.Atomic, Temporary, Rule):
            return self.block(in_sequence(self.out, loop, self.active))
        b = self.out.w.b
        lowered, _ = accumulation.lower(
            (loop,), b.names, formulas.assumptions(b.meanings), False, False
        )
        lowered = names.unique(self.out, lowered, keeps=False)
        self.active.update(var for var in declarations(lowered) if var.dtype.kind == "f")
        return self.block(lowered)

    def extreme(self, reduce: ir.Reduce) -> ir.Body:
        """With one axis, and a term in every iteration, as the search for its winner needs."""
        out, (first, *others), body = self.out, reduce.axes, reduce.body
        if others:
            self.active.add(part := out.var("part", reduce.dtype))
            body = attrs.evolve(reduce, var=part, axes=tuple(others)), ir.Yield(part)
        elif not isinstance(body[-1], ir.Yield) or escapes(body):
            before: list[ir.Stmt] = []
            term = out.variable(before, "term", ir.Const(ir.identity(reduce.op, reduce.dtype)))
            self.active.add(term)
            body = *before, *yielding(body, lambda value: ir.Assign(term, value)), ir.Yield(term)
        return (attrs.evolve(reduce, axes=(first,), body=self.block(body)),)


def with_temporaries(out: Writer, body: ir.Body) -> ir.Body:
    """In place of `local` arrays, which a tape may have to outlive."""
    own = {
        array: out.array(array.name, array.dtype, out.shape(array))
        for array in (local.array for local in ir.find(body, ir.Local))
    }
    body = names.renamed(body, own)
    return rewrite_statements(body, ir.Local, lambda x: (Temporary(x.array), Clear(x.array)))


def structured(out: Writer, body: ir.Body, active: set[Any]) -> ir.Body:
    return _Structure(out, set(active)).block(body)
