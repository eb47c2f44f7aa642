"""What a production may use where it stands, and the rules that keep a kernel free of races.

Each parallel loop gives every array that it touches one role: all iterations only read it, all
update it by one atomic operation, or each owns the elements that have its indices on certain axes.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import attrs

from accel_conformance.inputs import values
from accel_conformance.inputs.fuzzing.cases import Argument, computed_as
from accel_conformance.inputs.fuzzing.grammar import BaseScope, BaseState

T = TypeVar("T")
Use: TypeAlias = Literal["read", "write", "add", "max", "min", "xor", "fetch"]
Pins: TypeAlias = dict[int, str]  # the index that an iteration must use on each of some axes

_MAX_RANK = 4


@attrs.frozen
class Index:
    """A Python integer in `range(dimension)`."""

    name: str
    dimension: str


@attrs.frozen
class Place:
    """An array, or with no `dimensions` a variable, declared inside `home` parallel loops.

    An "input" is never written, and a "total" only has small terms added to it.
    """

    name: str
    dtype: str
    dimensions: tuple[str, ...] | None = None
    kind: Literal["input", "total", "work", "private", "table"] = "private"
    home: int = 0
    spare: int = 0


@attrs.define
class Region:
    """A parallel loop. `owners` has the index by which each of its axes owns elements."""

    owners: Sequence[Index]
    roles: dict[str, Use | Pins] = attrs.Factory(dict)


@attrs.define
class KernelState(BaseState):
    dtypes: Sequence[str]
    fuel: int
    """How many more statements may have others inside them."""
    arguments: dict[Place, Argument] = attrs.Factory(dict)
    limits: dict[str, int] = attrs.Factory(dict)
    """The most that a size may be, if a local array is to hold that many."""
    written: Place | None = None
    """The array of the latest store. Using it again is the way to find a stale copy."""


@attrs.define
class Scope(BaseScope[KernelState]):
    places: list[Place] = attrs.Factory(list)
    indices: list[Index] = attrs.Factory(list)
    regions: tuple[Region, ...] = ()
    exits: tuple[Callable[[Scope], str], ...] = ()
    """What writes each statement that may leave from here."""
    sealed: frozenset[Place] | None = None
    """Within an expression, the only places that may change are private, and not among these."""
    accumulators: tuple[tuple[Place, Use], ...] = ()
    """Variables from outside the parallel loop, which it may only combine terms into."""

    def child(self, **changes: Any) -> Scope:
        return attrs.evolve(self, places=[*self.places], indices=[*self.indices], **changes)

    def deeper(self) -> Scope:
        """For the operands of an expression."""
        self.require(self.depth > 0)
        return self.child(depth=self.depth - 1)

    def new_indices(self, dimensions: Sequence[str]) -> list[Index]:
        return [Index(self.state.name("k"), each) for each in dimensions]

    def looping(self, *indices: Index, **changes: Any) -> Scope:
        self.require(len(self.nest) + len(indices) <= _MAX_RANK)
        inner = self.child(nest=(*self.nest, *(i.dimension for i in indices)), **changes)
        inner.indices += indices
        return inner

    def latest(self, options: Sequence[T]) -> T:
        """Any of them, but most often the last."""
        return self.pick(options[-1:] if self.chance(0.6) else options)

    def dtype(self) -> str:
        return computed_as(self.pick(self.state.dtypes))

    def declare(self, dtype: str, dimensions: tuple[str, ...] | None = None) -> Place:
        name = self.state.name("v" if dimensions is None else "own")
        self.places.append(place := Place(name, dtype, dimensions, home=len(self.regions)))
        return place

    def variables(self) -> list[Place]:
        return [place for place in self.places if place.dimensions is None]

    def may_change(self, place: Place) -> bool:
        if place.kind == "private":
            return place.home == len(self.regions) and place not in (self.sealed or ())
        return self.sealed is None and place.kind in ("work", "total")

    def argument(self, kind: Any, dtype: str, dimensions: Any, below: str = "") -> Place:
        stem = {"input": "x", "work": "y", "total": "z", "table": "at"}[kind]
        layout = self.pick(values.LAYOUTS) if self.chance(0.3, "layout") else "dense"
        spare = 2 * self.chance(0.15, "layout")
        place = Place(self.state.name(stem), dtype, dimensions, kind, spare=spare)
        self.state.arguments[place] = Argument(place.name, dtype, dimensions, layout, spare, below)
        return place

    def new_dimensions(self, owned: bool) -> tuple[str, ...]:
        """Those of some of the loops around it. If `owned`, of all the parallel ones."""
        owners = [index.dimension for region in self.regions for index in region.owners]
        others = [*(collections.Counter(self.nest) - collections.Counter(owners)).elements()]
        if not owned and self.chance(0.3, "broadcast"):
            owners = [each for each in owners if self.chance(0.4)]
        others = [self.latest(others)] if others and not self.chance(0.15, "extra axis") else others
        dimensions = owners if owned and self.chance(0.12, "same target") else owners + others
        if len(dimensions) < 2 and self.chance(0.3, "extra axis"):
            dimensions.append(self.pick("nnd"))
        if self.chance(0.2, "columns"):
            dimensions.reverse()
        elif self.chance(0.1, "layout"):
            self.state.rng.shuffle(dimensions)
        return tuple(dimensions)

    def array(
        self, use: Use, suits: Callable[[Place], bool], new: Callable[[], Place]
    ) -> tuple[Place, Pins]:
        """An array that may be used so, and the indices that this iteration is held to."""
        known = [
            place
            for place in (*self.state.arguments, *self.places)
            if place.dimensions is not None and suits(place)
            if use == "read" or self.may_change(place)
        ]
        if use != "read" and self.state.written in known and self.chance(0.15, "same target"):
            known = [self.state.written]
        at_hand = {index.dimension for index in self.indices}
        if self.chance(0.9):
            known = [p for p in known if p.kind == "private" or at_hand >= {*(p.dimensions or ())}]
        while known and not self.chance(0.1 if use == "read" else 0.4, "new array"):
            known.remove(place := self.latest(known))
            if (pins := self.claim(place, use)) is not None:
                return place, pins
        self.require(use == "read" or self.sealed is None)
        pins = self.claim(place := new(), use)
        assert pins is not None
        return place, pins

    def sees(self, place: Place | None) -> bool:
        return place in self.state.arguments or place in self.places

    def claim(self, place: Place, use: Use) -> Pins | None:
        """Gives `place` a role in each parallel loop, unless `use` could race with another."""
        pins: Pins = {}
        roles = []
        for region in self.regions[place.home :]:
            role = region.roles.get(place.name) or self._role(region, place, use, pins)
            if isinstance(role, dict):
                pins |= role
            elif role != use or use == "write":
                return None
            roles.append(role)
        for region, role in zip(self.regions[place.home :], roles, strict=True):
            region.roles[place.name] = role
        return pins

    def reserve(self, dtype: str, dimensions: tuple[str, ...]) -> Place:
        """A new array that no other statement of these parallel loops may touch."""
        place = self.argument("work", dtype, dimensions)
        for region in self.regions:
            region.roles[place.name] = "fetch"
        return place

    def _role(self, region: Region, place: Place, use: Use, taken: Pins) -> Use | Pins:
        odds = {"write": 1, "read": 0.7}.get(use, 0.15)
        if place.kind not in ("work", "total") or not self.chance(odds):
            return use
        free = {n: d for n, d in enumerate(place.dimensions or ()) if n not in taken}
        pins = {}
        for owner in region.owners:
            if (axis := next((n for n in free if free[n] == owner.dimension), None)) is None:
                return use
            del free[axis]
            pins[axis] = owner.name
        return pins
