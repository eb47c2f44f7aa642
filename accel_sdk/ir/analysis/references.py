"""Each access as the dependence test sees it: affine subscripts, inside loops that count from 0."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import attrs

from accel_sdk.ir import nodes as ir
from accel_sdk.ir import tree
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.analysis.affine import Affine, Scope, Term, atom

MOST_ITERATIONS = 2**48  # that a nest of loops is taken to run: three days, at one a nanosecond


@attrs.frozen
class Assumptions:
    """What a caller knows. `values` has uniforms' values, or how they follow from other symbols.

    Unless it is `strict`, no index is taken to overflow or to divide by zero.
    """

    values: Mapping[ir.Uniform, Affine] = attrs.field(factory=dict, eq=False)
    naturals: frozenset[Hashable] = frozenset()  # the symbols that are not negative
    strict: bool = True
    traced: bool = False  # `values` may hold the symbols of a trace, which no cache must keep


class Counter(NamedTuple):
    """The atom that counts a loop's iterations from 0. Of two accesses, the second's is primed."""

    loop: str
    primed: bool = False


@attrs.frozen(cache_hash=True)
class Level:
    """A loop around an access. Its `index` and `trips` may hold the counters of outer loops."""

    counter: Counter
    index: Affine | None = None
    trips: Affine | None = None  # at most
    is_full: bool = False  # it makes all its trips, in every iteration of the loops around it
    limit: int = MOST_ITERATIONS  # of its counter


@attrs.frozen(eq=False, slots=False)
class Reference:
    """An access. Two that reach one element are equal in each subscript that they both have."""

    access: ir.Access
    levels: tuple[Level, ...]  # the outermost first
    subscripts: dict[Hashable, Affine]  # by axis, where it is affine
    private_to: int  # how many of `levels` give each iteration an array of its own
    assumptions: Assumptions

    @property
    def writes(self) -> bool:
        return not isinstance(self.access, ir.Load)

    @functools.cached_property
    def primed(self) -> dict[Hashable, Affine]:
        return {key: primed(form) for key, form in self.subscripts.items()}

    @property
    def pattern(self) -> Hashable:
        """What it shares with the references that differ only in their `offsets`."""
        terms = (
            (key, term, times if _has_counter(term) else None)
            for key, form in self.subscripts.items()
            for term, times in {(): 0, **form.terms}.items()
        )
        return self.access.array.name, self.levels, *terms

    @property
    def offsets(self) -> tuple[int, ...]:
        """The coefficients of the terms with no counter: 1 and 2 in `y[i + 1 + 2 * n]`."""
        terms = (each for f in self.subscripts.values() for each in {(): 0, **f.terms}.items())
        return tuple(times for term, times in terms if not _has_counter(term))


def _has_counter(term: Term) -> bool:
    return any(type(each) is Counter for each in term)


def counters(form: Affine) -> set[Counter]:
    return {each for each in form.atoms if isinstance(each, Counter)}


@functools.lru_cache(1024)
def primed(form: Affine) -> Affine:
    return form.substitute({each: atom(Counter(each.loop, True)) for each in counters(form)})


def magnitude(form: Affine, levels: tuple[Level, ...]) -> int:
    """How far from zero it can be, whatever its symbols are."""
    limits = {level.counter.loop: level.limit for level in levels}
    return sum(
        abs(times) * math.prod(limits[a.loop] if isinstance(a, Counter) else 2**63 for a in term)
        for term, times in form.terms.items()
    )


def references(
    body: ir.Body, assumptions: Assumptions | None = None, *, read_only: bool = False
) -> list[Reference]:
    """The accesses to the arrays that `body` writes, and with `read_only` to the others too.

    Variables from outside `body` are symbols.
    """
    collector = _Collector(body, assumptions or Assumptions(), read_only)
    return list(collector.block(body, (), is_full=not effects.escapes(body)))


def by_array(found: Iterable[Reference]) -> dict[str, list[Reference]]:
    groups: dict[str, list[Reference]] = {}
    for reference in found:
        groups.setdefault(reference.access.array.name, []).append(reference)
    return groups


def references_in(
    loop: ir.Stmt, assumptions: Assumptions | None = None, *, read_only: bool = False
) -> list[Reference]:
    """Those of a loop's iterations, which leave out what its own bounds read."""
    return [each for each in references((loop,), assumptions, read_only=read_only) if each.levels]


@functools.lru_cache(1024)
def _level(
    counter: Counter,
    start: Affine | None,
    stops: tuple[Affine | None, ...],
    outer: tuple[Level, ...],
    is_full: bool,
    strict: bool,
) -> Level:
    """A loop that ends at the least of `stops`."""
    if start is None:
        return Level(counter)

    def is_spanned(stop: Affine) -> bool:
        """Whether a loop that runs makes `stop - start` trips, though either may have wrapped."""
        if not strict or ((stop - start).constant or 0) > 0:
            return True
        if is_full and magnitude(stop - start, outer) < 2**64 - MOST_ITERATIONS:
            return True
        ends = (end for end in (start, stop) if [end] != [*map(atom, end.atoms)])
        return all(magnitude(end, outer) < 2**63 for end in ends)

    index = start + atom(counter)
    if not (bounds := [stop - start for stop in stops if stop and is_spanned(stop)]):
        return Level(counter, index)
    trips = min(bounds, key=lambda trips: bool(counters(trips)))
    size = magnitude(trips, outer)
    return Level(counter, index, trips, is_full, size if size < 2**63 else MOST_ITERATIONS)


class _Collector:
    def __init__(self, body: ir.Body, assumptions: Assumptions, read_only: bool) -> None:
        self.assumptions, self.read_only = assumptions, read_only
        self.scope = Scope(body, assumptions.values)
        self.depths: dict[str, int] = {}  # at which each local array is declared

    def block(self, body: ir.Body, levels: tuple[Level, ...], is_full: bool) -> Iterator[Reference]:
        for statement in body:
            yield from self.accesses(statement, levels)
            inner, is_loop = levels, tree.traits(statement).is_loop
            for axis in tree.axes(statement):
                inner += (self.level(axis, levels, is_full),)
            if is_loop and inner is levels:
                inner += (Level(Counter(f"loop {id(statement)}")),)
            for nested in tree.bodies(statement):
                yield from self.block(nested, inner, is_loop and inner[-1].is_full)
            if isinstance(statement, ir.Local) and statement.array.space == "private":
                self.depths[statement.array.name] = len(levels)
            self.scope.declare(statement)

    def affine(self, expr: ir.Expr) -> Affine | None:
        form = self.scope.form(expr)
        products = (term for term in form.terms if len(term) > 1) if form else ()
        return None if any(sum(type(a) is Counter for a in t) > 1 for t in products) else form

    def level(self, axis: ir.Range, outer: tuple[Level, ...], is_full: bool) -> Level:
        counter, start = Counter(axis.index.name), self.affine(axis.start)
        if not start and not outer:  # it is evaluated only once
            start = atom(axis)
        stop = self.scope.definition(axis.stop)
        is_least = isinstance(stop, ir.Apply) and stop.op == "minimum"
        ends = tuple(map(self.affine, stop.args if is_least else [axis.stop]))  # type: ignore[union-attr]
        is_full &= not is_least
        make = _level.__wrapped__ if self.assumptions.traced else _level
        level = make(counter, start, ends, outer, is_full, self.assumptions.strict)
        self.scope.vary(axis.index, level.index)
        return level

    def accesses(self, statement: ir.Stmt, levels: tuple[Level, ...]) -> Iterator[Reference]:
        reads = tree.find(tree.operands(statement), ir.Load, ir.Sample)
        samplers = {id(read.origin): read.sampler for read in reads if isinstance(read, ir.Sample)}
        for access in (*reads, statement):
            if not isinstance(access, ir.Access):
                continue
            if self.read_only or access.array.name in self.scope.written:
                subscripts = dict(self.subscripts(access))
                if sampler := samplers.get(id(access)):  # it reads all along these axes
                    for axis in range(len(sampler.address)):
                        del subscripts[sampler.axis + axis]
                depth = self.depths.get(access.array.name, 0)
                yield Reference(access, levels, subscripts, depth, self.assumptions)

    def subscripts(self, access: ir.Access) -> Iterator[tuple[Hashable, Affine]]:
        """An index `[e // n, e % n]` has the subscript `e`, under a key that has `n`."""
        divisions = {}
        for axis, index in enumerate(access.index):
            if form := self.affine(index):
                yield axis, form
            elif isinstance(value := self.scope.definition(index), ir.Apply):
                divisions[axis] = value.op, [*map(self.affine, value.args)]
        for q, r in itertools.permutations(divisions, 2):
            match divisions[q], divisions[r]:
                case ("floor_divide", [Affine() as e, Affine() as n] as both), ("remainder", same):
                    is_nonzero = n.constant or n == self.affine(access.array.shape[r])
                    if both == same and not counters(n):
                        if is_nonzero or not self.assumptions.strict:
                            yield (q, r, n), e
