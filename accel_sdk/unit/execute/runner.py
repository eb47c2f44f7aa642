"""Runs units in order, and keeps their plans in step with their settings and inputs.

Host work cuts the order into segments. Each has its own plans, one for each set of shapes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import attrs

from accel_sdk.protocols import Launch
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.step import chain
from accel_sdk.unit.declare import base
from accel_sdk.unit.declare.base import BaseUnit, Clock, links_of, state_of
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.execute.linked_plan import LinkedPlan, Optimised
from accel_sdk.unit.execute.plan import Plan, Planner
from accel_sdk.unit.execute.records import Record, fingerprint

_REMEMBERED_PLANS = 64
_TRIED_PLANS = 8  # for a new size, as trying many would cost more than planning anew


@attrs.frozen
class Controlled:
    """Part of an order that `drive` runs as often as it sees fit."""

    drive: Callable[[Launch], None]
    order: Sequence[BaseUnit | Controlled]


class Segment:
    """Units with no host work between them, though the first may begin with some."""

    def __init__(self, units: list[BaseUnit], device: Device, planner: Planner) -> None:
        self.units, self.device, self.planner = units, device, planner
        self.host = units[0].on_run if base.works_on_host(units[0]) else None
        self.current: LinkedPlan
        self._previous: LinkedPlan | None = None  # whose launches the current one may take over
        self._plans: dict[Hashable, LinkedPlan] = {}
        self._planned = self._checked = self._structure = self._wired = -1  # by the clock

    def __call__(self) -> None:
        if self.host is not None:
            self.host()
        if self._checked != Clock.now or self.current.epoch != self.device.epoch:
            self._check()
        self.current.launch()

    def _check(self) -> None:
        now, structure = Clock.now, Clock.structure
        scalars_only = structure == self._structure and self.current.epoch == self.device.epoch
        if not (scalars_only and self.current.take_scalars()):
            self.plan()
            self.current.about_to_run()
            if self.current.epoch != self.device.epoch:
                self._link()
            elif scalars_only:
                self.current.trace_scalars()
        self._checked, self._structure = now, structure

    def _link(self) -> None:
        for each in self._plans.values():
            if each.launches and each.epoch != self.device.epoch:
                each.unlink()
        self.current.link(self._previous)

    def plan(self) -> Plan:
        """What the next run would launch, host work aside."""
        if self._planned != Clock.now:
            self._structure = -1
            self.update()
        return self.current.plan

    def _shapes(self) -> Hashable:
        links = [links_of(unit) for unit in self.units]
        made = {id(array) for each in links for array in each.made}
        arrays = (array for each in links for array in each.given if id(array) not in made)
        resized = (item for unit in self.units for item in state_of(unit).resized.items())
        return *(array.placement and array.placement[1:4] for array in arrays), *resized

    def update(self, resolved: bool = False) -> None:
        now, key = Clock.now, self._shapes()
        found = self._plans.get(key)
        if found is None or not found.refresh():
            found = self._new_plan(resolved)
        self._plans.pop(key, None)
        self._previous = next(reversed(self._plans.values()), None)
        self._plans[key] = self.current = found
        if len(self._plans) > _REMEMBERED_PLANS:
            del self._plans[next(iter(self._plans))]
        found.hide()
        self._planned = now

    def _new_plan(self, resolved: bool) -> LinkedPlan:
        if not resolved and self._wired != Clock.wired:
            self.planner.check()
        self._wired = Clock.wired
        records = self._records(resolved)
        origins = {id(p.origin): p.origin for p in reversed(self._plans.values())}
        for origin in itertools.islice(origins.values(), _TRIED_PLANS):
            if plan := origin.revised(records):
                return LinkedPlan(origin, plan, records, self.planner)
        if not resolved:
            self.planner.check()
        origin = Optimised.of(self.units, records, self.device, self.planner)
        return LinkedPlan(origin, origin.plan, records, self.planner)

    def _records(self, resolved: bool) -> list[Record]:
        """A unit is asked for its steps only if something that they depend on has changed."""
        known: list[Record | None] = [None] * len(self.units)
        if self._plans:
            self.current.unhide()
            known = list(self.current.records)
        for n, (unit, record) in enumerate(zip(self.units, known, strict=True)):
            if record and record.fingerprint == fingerprint(unit):
                record.restore()
            elif not resolved:
                allocation.resolve(unit, self.device)
                known[n] = None
        pairs = zip(self.units, known, strict=True)
        return [record or Record.of(unit, self.device) for unit, record in pairs]


def begin(unit: BaseUnit) -> bool:
    """Calls `on_init` if that is still due, and says whether it changed anything."""
    state = state_of(unit)
    version = state.version
    if not state.begun:
        unit.on_init()
        state.begun = True
    return version != state.version


class Runner:
    def __init__(
        self, order: Sequence[BaseUnit | Controlled], device: Device, planner: Planner
    ) -> None:
        self.device, self.planner = device, planner
        self.segments: list[Segment] = []
        self.launch = self._cut(order)

    def _cut(self, order: Sequence[BaseUnit | Controlled]) -> Launch:
        parts: list[Launch] = []
        for item in order:
            if isinstance(item, Controlled):
                parts.append(functools.partial(item.drive, self._cut(item.order)))
            elif parts and isinstance(parts[-1], Segment) and not base.works_on_host(item):
                parts[-1].units.append(item)
            else:
                self.segments.append(Segment([item], self.device, self.planner))
                parts.append(self.segments[-1])
        return chain(parts)

    def units(self) -> Iterator[BaseUnit]:
        return (unit for segment in self.segments for unit in segment.units)

    def prepare(self) -> None:
        """Infers every shape, then plans, and only then compiles."""
        self.planner.check()
        for unit in self.units():
            state_of(unit).device = self.device
            allocation.resolve(unit, self.device)
            if begin(unit):
                allocation.resolve(unit, self.device)  # `on_init` may have changed a setting
        self.planner.shaped()
        for segment in self.segments:
            segment.update(resolved=True)
        programs: list[Any] = []
        for segment in self.segments:
            for task in segment.current.plan.tasks:
                task.step.prepare(programs)
        self.device.compile(programs)
        for segment in self.segments:
            segment.current.link()
