"""Finds which extents of a kernel's arguments must grow together, by binding it to other shapes.

Nothing declares them. But binding proves indices in range, so it shows whether shapes fit the body,
and whether an axis has room to spare: a stretch is right if no more has room than in the example.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TypeAlias

import attrs

Axis: TypeAlias = tuple[str, int]  # an integer argument is an axis of itself, number -1
Extents: TypeAlias = Mapping[Axis, int]

_MOST_TRIES = 150


@attrs.frozen
class Coupling:
    """As `leader` grows by one, each axis grows by its rate."""

    leader: Axis
    rates: Mapping[Axis, Fraction]

    def at(self, extents: Extents, size: int) -> dict[Axis, int]:
        """With the leader at `size`, or just past it so that every extent is whole."""
        step = math.lcm(*(rate.denominator for rate in self.rates.values()))
        growth = -((extents[self.leader] - size) // step) * step
        return {axis: int(n + growth * self.rates.get(axis, 0)) for axis, n in extents.items()}


def _equal_groups(extents: Extents, leader: Axis) -> Iterator[frozenset[Axis]]:
    """Sets of axes as long as `leader`, the likeliest first: few arrays need to be square."""
    equal = [axis for axis, n in extents.items() if n == extents[leader] and axis[1] >= 0]
    others = [
        [*axes, None]
        for name, axes in itertools.groupby(equal, lambda axis: axis[0])
        if name != leader[0]
    ]
    yield frozenset(axis for axis in equal if axis[1] == leader[1])
    choices = itertools.islice(itertools.product(*others), 64)
    for choice in sorted(choices, key=lambda choice: choice.count(None)):
        yield frozenset({leader, *filter(None, choice)})
    yield frozenset(equal)


def _guesses(extents: Extents, leader: Axis) -> Iterator[Coupling]:
    """Equal extents alone; then with others that keep their difference, or their ratio."""
    length, groups = extents[leader], list(dict.fromkeys(_equal_groups(extents, leader)))
    counts = frozenset(axis for axis, n in extents.items() if axis[1] < 0 and n == length)
    groups = list(dict.fromkeys((*groups, *(group | counts for group in groups))))
    others = sorted({n for n in extents.values() if n not in (0, length)})
    for count in range(min(len(others), 3) + 1):
        for lengths in itertools.combinations(others, count):
            along = [axis for axis, n in extents.items() if n in lengths]
            aligned = [axis for axis in along if axis[1] == leader[1]]
            arrays = [axis for axis in along if axis[1] >= 0]
            for group, rest in itertools.product(groups, (aligned, arrays, along)):
                rates = dict.fromkeys(group, Fraction(1))
                yield Coupling(leader, rates | dict.fromkeys(rest, Fraction(1)))
                yield Coupling(leader, rates | {a: Fraction(extents[a], length) for a in rest})


def find_couplings(extents: Extents, guards: Callable[[Extents], int | None]) -> Sequence[Coupling]:
    """One for each dimension. `guards` counts those that some extents need, or refuses them."""
    usual = guards(extents)

    def tight(at: Extents, axis: Axis) -> bool:
        return guards({**at, axis: at[axis] - 1}) != usual

    full = [axis for axis, n in extents.items() if n and axis[1] >= 0 and tight(extents, axis)]
    found: list[Coupling] = []
    for leader, length in extents.items():
        if leader[1] < 0 or not length or any(each.rates.get(leader) == 1 for each in found):
            continue
        tried = []
        for coupling in _guesses(extents, leader):
            if (grown := coupling.at(extents, 2 * length)) in tried:
                continue
            if guards(grown) == usual and all(tight(grown, axis) for axis in full):
                found.append(coupling)
                break
            tried.append(grown)
            if len(tried) == _MOST_TRIES:
                break
    return found
