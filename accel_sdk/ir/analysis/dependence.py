"""Whether two accesses can reach one element, and how many iterations apart.

Each pair of subscripts gives an equation in the two accesses' loop counters. It has no solution if
its range or its common divisor misses zero. It bounds the distance along a loop if one step of that
loop moves it further than all else can, as `i` does in `i * cols + k` while `0 <= k < cols`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from accel_sdk.ir import nodes as ir
from accel_sdk.ir import tree
from accel_sdk.ir.analysis import effects, references
from accel_sdk.ir.analysis.affine import Affine, atom, constant
from accel_sdk.ir.analysis.references import Assumptions, Counter, Level, Reference, primed

_MOST_TERMS = 256  # of an expansion: a product of k sums has 2**k


class Distance(NamedTuple):
    """Bounds on a loop's index at the second access, less that at the first.

    (2, 2) is a distance, (1, inf) is a direction, and (-inf, inf) is unknown.
    """

    low: float = -math.inf
    high: float = math.inf

    def __and__(self, other: Distance) -> Distance:
        return Distance(max(self.low, other.low), min(self.high, other.high))


SAME_ITERATION = Distance(0, 0)
Distances: TypeAlias = tuple[Distance, ...]


def dependence(first: Reference, second: Reference) -> Distances | None:
    """A distance for each loop around both, the outermost first, or None if they never meet.

    Conditions are ignored, and so is which of the two writes or comes first.
    """
    if first.access.array.name != second.access.array.name:
        return None
    others = second.primed
    equations = tuple(form - others[key] for key, form in first.subscripts.items() if key in others)
    return _solve(first.levels, second.levels, equations, first.private_to, first.assumptions)


def is_carried(first: Reference, second: Reference, depth: int) -> bool:
    """Whether one may write what the other uses in another iteration of the outer `depth` loops."""
    if not (first.writes or second.writes) or first.access.array.name != second.access.array.name:
        return False
    if _share_indices((first, second), depth):
        return False
    return any(distance != SAME_ITERATION for distance in (dependence(first, second) or ())[:depth])


def any_carried(found: Iterable[Reference], depth: int) -> bool:
    """Whether `is_carried` holds for any two of them, or for one with itself."""
    arrays = references.by_array(found).values()
    doubtful = (uses for uses in arrays if not _share_indices(uses, depth))
    return any(is_carried(*pair, depth) for uses in doubtful for pair in _distinct_pairs(uses))


def _share_indices(uses: Sequence[Reference], depth: int) -> bool:
    """Whether each outer loop's index is a subscript of them all, as it mostly is."""
    first, *rest = uses
    forms = first.subscripts.items()
    shared = [form for key, form in forms if all(form == use.subscripts.get(key) for use in rest)]
    return all(level.index in shared for level in first.levels[:depth])


def _distinct_pairs(uses: Iterable[Reference]) -> Iterator[tuple[Reference, Reference]]:
    """`y[i + 1]` and `y[i + 3]` pose the same problem as `y[i]` and `y[i + 2]`, so skips them."""
    groups: dict[Hashable, dict[tuple[int, ...], Reference]] = {}
    for use in sorted(uses, key=lambda use: use.writes):  # a write stands for the reads like it
        groups.setdefault(use.pattern, {})[use.offsets] = use
    for group in groups.values():
        seen = set()
        for (m, first), (n, second) in itertools.combinations_with_replacement(group.items(), 2):
            gap = tuple(map(operator.sub, m, n))
            if gap not in seen and (first.writes or second.writes):
                seen.add(gap)
                yield first, second
    for one, other in itertools.combinations(groups.values(), 2):
        yield from itertools.product(one.values(), other.values())


def is_parallel(loop: ir.For) -> bool:
    """Whether no iteration depends on another, through memory, a variable or an exit."""
    if effects.escapes(loop.body) or effects.assigned(loop) - effects.declared(loop):
        return False
    if effects.yields(loop.body) or not all(isinstance(node, ir.Node) for node in tree.walk(loop)):
        return False  # what a schedule's private node does is not known here
    return not any_carried(references.references_in(loop), 1)


def in_place_safe(program: ir.Program, name: str) -> bool:
    """Whether no iteration of a parallel loop writes an element of `name` that another uses."""
    for loop in tree.find(program.body, ir.Parallel):
        uses = (use for use in references.references_in(loop) if use.access.array.name == name)
        if any_carried(uses, len(loop.axes)):
            return False
    return True


class Space:
    """The iterations of the loops around one access, or around two."""

    def __init__(
        self, first: Sequence[Level], second: Sequence[Level], assumptions: Assumptions
    ) -> None:
        self.nests, self.strict = (tuple(first), tuple(second)), assumptions.strict
        self.trips = {level.counter: level.trips for level in first}
        self.trips |= {Counter(x.counter.loop, True): x.trips and primed(x.trips) for x in second}
        self.floors = dict.fromkeys(assumptions.naturals, 0)
        for trips in filter(None, self.trips.values()):  # a loop around an access has run
            match [*(trips - trips.offset).terms.items()]:
                case [((symbol,), 1)] if not isinstance(symbol, Counter):
                    floor = 1 - trips.offset
                    self.floors[symbol] = max(self.floors.get(symbol, floor), floor)

    def floor(self, symbolic: Affine | None) -> float:
        """A number that a form with no counters is never below."""
        if symbolic is None or not (symbols := symbolic.atoms) <= self.floors.keys():
            return -math.inf
        terms, floors = symbolic.terms.items(), self.floors
        if all(n > 0 and min(map(floors.__getitem__, term)) >= 0 for term, n in terms if term):
            return sum(n * math.prod(floors[each] for each in term) for term, n in terms)
        if sum(2 ** len(term) for term, _ in terms) > _MOST_TERMS:
            return -math.inf
        if shifts := {each: atom(each) + self.floors[each] for each in symbols}:
            symbolic = symbolic.substitute(shifts)
        rises = all(times > 0 for term, times in symbolic.terms.items() if term)
        return symbolic.offset if rises else -math.inf

    def least(self, form: Affine) -> Affine | None:
        """A lower bound in symbols alone. Inner loops go first, as their trips may vary."""
        for counter, trips in reversed(self.trips.items()):
            if not (step := form.coefficient(counter)).terms:
                continue
            if self.floor(step) >= 0:
                form -= step * atom(counter)
            elif trips and self.floor(-step) >= 0:
                form += step * (trips - 1 - atom(counter))
            else:
                return None
        return form

    def span(self, form: Affine) -> Distance:
        """Numbers that it stays between."""
        return Distance(self.floor(self.least(form)), -self.floor(self.least(-form)))

    def is_exact(self, form: Affine) -> bool:
        """Whether it stays within 2**64 of zero, so that it wraps to zero only if it is zero."""
        if not self.strict or references.magnitude(form, sum(self.nests, ())) < 2**64:
            return True
        for nest in self.nests:
            room = constant(2**63 // references.MOST_ITERATIONS)
            for level in nest:
                if not (level.is_full and level.trips) or references.counters(level.trips):
                    break
                room *= level.trips
            if self.span(room + form).low >= 0 and self.span(room - form).low >= 0:
                return True
        return False

    def may_be_zero(self, form: Affine) -> bool:
        divisor = math.gcd(*(times for term, times in form.terms.items() if term))
        low, high = self.span(form)
        return low <= 0 <= high and not (divisor and form.offset % divisor)

    def quotient(self, dividend: Affine, divisor: Affine) -> Distance:
        """Bounds on `dividend / divisor`, where that is whole."""
        if by := divisor.constant:
            low, high = self.span(dividend if by > 0 else -dividend)
            return Distance(-_floor_divide(-low, abs(by)), _floor_divide(high, abs(by)))
        low_form, negated_high = self.least(dividend), self.least(-dividend)
        if low_form and negated_high:
            term = max(divisor.terms, key=len)
            guess = (low_form - negated_high).terms.get(term, 0) // (2 * divisor.terms[term])
            ends = low_form - divisor * guess, negated_high + divisor * guess
            for size in (divisor, -divisor):
                if all(self.floor(size + end) > 0 for end in ends):
                    return Distance(guess, guess)
        return Distance()

    def distance(self, counter: Counter, gap: Affine, equations: Iterable[Affine]) -> Distance:
        """Bounds on `gap`, which is how far apart the indices of the loop of `counter` are."""
        found = self.span(gap)
        for form in equations:
            step = form.coefficient(counter)
            if step.terms and step == -form.coefficient(Counter(counter.loop, True)):
                found &= self.quotient(form + step * gap, step)
        return found


def _floor_divide(bound: float, by: int) -> float:
    return bound if bound == math.inf else bound // by


@functools.lru_cache(4096)
def _solve(
    first: tuple[Level, ...],
    second: tuple[Level, ...],
    equations: Sequence[Affine],
    private_to: int,
    assumptions: Assumptions,
) -> Distances | None:
    space = Space(first, second, assumptions)
    equations = [*filter(space.is_exact, equations)]
    common = [a for a, b in zip(first, second, strict=False) if a == b]  # as names are unique
    distances = [SAME_ITERATION if n < private_to else Distance() for n in range(len(common))]
    gaps = {n: primed(level.index) - level.index for n, level in enumerate(common) if level.index}
    gaps = {n: gap for n, gap in gaps.items() if len(gap.terms) == 2 or space.is_exact(gap * 2)}
    while all(map(space.may_be_zero, equations)):
        unsolved = len(gaps)
        for n in list(gaps):
            counter = common[n].counter
            low, high = distances[n] = distances[n] & space.distance(counter, gaps[n], equations)
            if low > high:
                return None
            if low == high:  # so the second access's counter follows from the others
                other = Counter(counter.loop, True)
                solved = {other: atom(other) - gaps.pop(n) + int(low)}
                equations = [form.substitute(solved) for form in equations]
                gaps = {m: gap.substitute(solved) for m, gap in gaps.items()}
        if len(gaps) == unsolved:
            return tuple(distances)
    return None
