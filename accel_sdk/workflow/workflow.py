"""Units that are planned and run as one."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from accel_sdk.errors import ArgumentError, StateError, UsageError
from accel_sdk.runtime.array import Array
from accel_sdk.runtime.device import Device
from accel_sdk.unit.plan import Planner
from accel_sdk.unit.runner import Controlled
from accel_sdk.unit.unit import Unit, define
from accel_sdk.workflow.wiring import Wiring


@define
class Workflow(Unit):
    """Runs `units` in the order listed. It is a unit too, so workflows nest.

    `outputs` are the arrays to keep readable, by default those that no unit consumes.
    """

    units: Sequence[Unit] = ()
    outputs: Sequence[Array] | None = None

    def __init__(
        self, units: Iterable[Unit], *, outputs: Iterable[Array] | None = None, **fields: Any
    ) -> None:
        listed = None if outputs is None else _all_of(Array, outputs, "outputs")
        self.__attrs_init__(units=_all_of(Unit, units, "units"), outputs=listed, **fields)  # type: ignore[attr-defined]
        for unit, count in collections.Counter(self._tree()).items():
            if count > 1:
                raise UsageError(
                    f"{unit.name} is listed {count} times: clone it, or repeat the run"
                )
        self._name_units()

    def __getitem__(self, name: str) -> Unit:
        """The unit of this name, which is how to reach into a clone."""
        first, _, rest = name.partition(".")
        for unit in self.units:
            if unit.name == name:
                return unit
            if unit.name == first and isinstance(unit, Workflow):
                return unit[rest]
        raise UsageError(
            f"{self.name} has no {name!r}, only {', '.join(u.name for u in self.units)}"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {', '.join(unit.name for unit in self.units)}>"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("units", "outputs", "mode") and self._built:
            raise StateError(
                f"a workflow's `{name}` is fixed: make a new Workflow of the same units"
            )
        super().__setattr__(name, value)

    def _name_units(self) -> None:
        """Numbers the units that were given no name, where several have the same class."""
        taken: set[str] = set()
        numbers = collections.defaultdict(lambda: itertools.count(2))  # type: ignore[var-annotated]
        for unit in sorted(self.units, key=lambda unit: not unit._named):
            if unit.name in taken and unit._named:
                raise UsageError(
                    f"two units are named {unit.name!r}: names are the keys of their state"
                )
            stem = unit.name
            while unit.name in taken:
                unit.name = f"{stem}_{next(numbers[stem])}"
                unit._named = False
            taken.add(unit.name)

    def _tree(self) -> Iterator[Unit]:
        for unit in self.units:
            yield from unit._tree()
        yield self

    def _members(self) -> Iterator[tuple[str, Unit]]:
        yield "", self
        for unit in self.units:
            yield from ((f"{unit.name}.{prefix}", member) for prefix, member in unit._members())

    def _order(self) -> Sequence[Unit | Controlled]:
        own = [self] if self._works_on_host() else []
        return [*own, *(item for unit in self.units for item in unit._order())]

    def _start(self, device: Device) -> None:
        for prefix, unit in self._members():
            unit._path = unit._path or prefix.removesuffix(".")
        super()._start(device)

    def _planner(self) -> Planner:
        planner = Planner()
        planner.check = lambda: Wiring(list(self._tree())).check()
        return planner


def _all_of(kind: type, items: Iterable[Any], what: str) -> tuple[Any, ...]:
    if isinstance(items, kind) or not isinstance(items, Iterable):
        raise ArgumentError(
            f"a workflow's `{what}` are a list: put brackets round this {type(items).__name__}"
        )
    items = tuple(items)
    for item in items:
        if not isinstance(item, kind):
            raise ArgumentError(
                f"a workflow's `{what}` are of type {kind.__name__}, unlike {item!r}"
            )
    return items
