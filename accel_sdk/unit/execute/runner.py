"""Runs units in order, and keeps their plans in step with their settings and inputs.

Host work cuts the order into segments. Each has its own plans, one for each set of shapes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import attrs

from accel_sdk.errors import ArgumentError, Error, PlacementError, StateError, UsageError
from accel_sdk.frontend.identity import same
from accel_sdk.protocols import Launch
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.step import Step, chain, link
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare import base
from accel_sdk.unit.declare.base import BaseUnit, Clock, linked, owns, state_of
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.execute.plan import Plan, Planner, Task

_REMEMBERED_PLANS = 16


@attrs.frozen
class Controlled:
    """Part of an order that `drive` runs as often as it sees fit."""

    drive: Callable[[Launch], None]
    order: Sequence[BaseUnit | Controlled]


def _fingerprint(unit: BaseUnit) -> Hashable:
    """All that a unit's steps depend on."""
    given = (a.placement for n, p, a in linked(unit) if p.role == "input" or not owns(unit, n))
    return state_of(unit).version, *state_of(unit).resized.items(), *given


def _made(unit: BaseUnit) -> list[Array]:
    return [a for name, port, a in linked(unit) if port.role != "input" and owns(unit, name)]


def _set_unreadable(storage: Storage, unreadable: str) -> None:
    """Other plans of the same units may need the opposite, and look when the clock ticks."""
    if storage.unreadable != unreadable:
        storage.unreadable = unreadable
        Clock.now += 1


@attrs.frozen
class _Record:
    """What a unit gave for one plan."""

    fingerprint: Hashable
    layouts: list[tuple[Array, Layout | None]]
    steps: list[Step]
    reads: frozenset[Storage]
    fills: frozenset[Storage]

    @classmethod
    def of(cls, unit: BaseUnit, device: Device) -> _Record:
        state_of(unit).scratch_used = 0
        for array in (*_made(unit), *state_of(unit).scratch):
            if array.placement is not None:
                _set_unreadable(array.layout.storage, "")
        try:
            given: Any = unit.steps()
            if given is None:
                raise ArgumentError("steps() gave None: yield kernel.bind(...)")
            steps = [given] if isinstance(given, Step) else list(given)
        except Error as error:
            raise type(error)(f"{unit.name}: {error}").with_traceback(error.__traceback__) from None
        _check_steps(unit, steps, device)
        layouts = [(array, array.placement) for array in _made(unit)]
        reads = frozenset(layout.storage for step in steps for layout in step.reads)
        return cls(_fingerprint(unit), layouts, steps, reads, _fills(unit))


def _fills(unit: BaseUnit) -> frozenset[Storage]:
    """The storage that a run of the unit leaves no old values in."""
    whole = (
        array
        for name, port, array in linked(unit)
        if port.role == "output" and array.placement is not None
        if owns(unit, name) or array.nbytes == array.layout.storage.nbytes
    )
    return frozenset(a.layout.storage for a in (*whole, *base.scratch_in_use(unit)))


def _check_steps(unit: BaseUnit, steps: list[Step], device: Device) -> None:
    ports = [(name, port, a.layout) for name, port, a in linked(unit) if a.placement]
    for step in steps:
        if not isinstance(step, Step):
            raise ArgumentError(f"{unit.name}.steps() gave {step!r}: yield kernel.bind(...)")
        if step.device is not device:
            raise PlacementError(f"{unit.name} is on {device.spec}, but gave {step!r}")
        for written in step.writes:
            hit = [(name, port) for name, port, layout in ports if layout.overlaps(written)]
            if hit and all(port.role == "input" for _, port in hit):
                raise UsageError(
                    f"{unit.name}: {step.name} writes to the input `{hit[0][0]}`: "
                    "declare what is updated in place as state"
                )


class _LinkedPlan:
    """A plan, its launches, and what its units gave for it."""

    def __init__(self, segment: Segment) -> None:
        self.device, self.planner = segment.device, segment.planner
        units: tuple[Any, ...] = tuple(segment.units)  # each a `Unit`, as a plan promises
        self.records = [_Record.of(unit, self.device) for unit in units]
        given = [(u, step) for u, r in zip(units, self.records, strict=True) for step in r.steps]
        tasks = tuple(Task(step, (unit,), ((n, ""),)) for n, (unit, step) in enumerate(given))
        self.plan = self.planner.optimise(Plan(self.device, units, tasks))
        self.written = {layout.storage for _, step in given for layout in step.writes}
        self.launches: list[Launch] = []
        self.launch: Launch
        self.epoch = -1

    def link(self) -> None:
        self.launches = link([task.step for task in self.plan.tasks])
        self.launch, self.epoch = self.planner.link(self.plan, self.launches), self.device.epoch

    def refresh(self) -> bool:
        """Takes in new scalars and inputs. False if more than that has changed."""
        if not all(storage.movable for storage in self.plan.hidden):
            return False  # another library has been given it since, and can be told of no error
        changes: dict[int, dict[str, Any]] = {}
        records, position = [], 0
        for unit, record in zip(self.plan.units, self.records, strict=True):
            for array, layout in record.layouts:
                allocation.place(array, layout)
            if record.fingerprint != _fingerprint(unit):
                self.unhide()
                allocation.resolve(unit, self.device)
                old, record = record, _Record.of(unit, self.device)
                forms, old_forms = ([step.form for step in r.steps] for r in (record, old))
                if record.layouts != old.layouts or forms != old_forms:
                    return False
                for n, pair in enumerate(zip(old.steps, record.steps, strict=True), position):
                    if changed := _differences(*pair):
                        changes[n] = changed
            records.append(record)
            position += len(record.steps)
        after = [step for record in records for step in record.steps] if changes else []
        if changes and not (self._plan_holds(changes, after) and self._rebind(changes, after)):
            return False
        self.records = records
        return True

    def _plan_holds(self, changes: dict[int, dict[str, Any]], after: list[Step]) -> bool:
        """Whether every pass would do the same again."""
        before = [step for record in self.records for step in record.steps]
        moved: dict[Layout, Layout] = {}
        for n, changed in changes.items():
            for name, value in changed.items():
                old = before[n].arguments[name]
                if (n, name) in self.plan.pinned:
                    return False
                if isinstance(old, Array):
                    a, b = old.layout, value.layout
                    if a[1:4] != b[1:4] or moved.setdefault(a, b) != b:
                        return False
        if not moved:
            return True
        written = {storage.position()[0] for storage in self.written}
        if any(layout.storage.position()[0] in written for layout in (*moved, *moved.values())):
            return False
        # Passes may have merged the uses of an array, so all of them must move together.
        arguments = (value for step in after for value in step.arguments.values())
        return not any(isinstance(value, Array) and value.layout in moved for value in arguments)

    def _rebind(self, changes: dict[int, dict[str, Any]], after: list[Step]) -> bool:
        tasks, stale = list(self.plan.tasks), []
        if self.plan.before or not all(task.sources for task in tasks):
            return False
        for at, task in enumerate(tasks):
            own = {p + k: v for n, p in task.sources for k, v in changes.get(n, {}).items()}
            if not own:
                continue
            for n, prefix in task.sources:
                given = after[n].arguments.items()
                if not all(_same(own.get(prefix + name, value), value) for name, value in given):
                    return False
            tasks[at] = attrs.evolve(task, step=task.step.given(own))
            stale.append(at)
        plan = attrs.evolve(self.plan, tasks=tuple(tasks))
        if self.epoch == self.device.epoch:
            launches = list(self.launches)
            for at, launch in zip(stale, link([tasks[at].step for at in stale]), strict=True):
                launches[at] = launch
            self.launch, self.launches = self.planner.link(plan, launches), launches
        self.plan = plan
        return True

    def unhide(self) -> None:
        for storage in self.plan.hidden:
            _set_unreadable(storage, "")

    def hide(self) -> None:
        """Marks what this plan leaves unfilled, though another with the same units may fill it."""
        for storage in self.written:
            name = self.plan.hidden.get(storage)
            advice = f"{name} was optimised away: list it in the workflow's outputs=[...]"
            _set_unreadable(storage, advice if name else "")

    def about_to_run(self) -> None:
        """Refuses to read what another plan left unfilled, and notes what this one will."""
        filled: set[Storage] = set()
        for unit, record in zip(self.plan.units, self.records, strict=True):
            filled |= record.fills
            for storage in record.reads:
                if storage.stale and storage not in filled:
                    raise StateError(f"{unit.name}: {storage.stale}")
        for storage in filled:
            if storage.stale != storage.unreadable:
                storage.set_stale(storage.unreadable)
                Clock.now += 1


def _same(a: Any, b: Any) -> bool:
    return bool(a.layout == b.layout) if isinstance(a, Array) else same(a, b)


def _differences(old: Step, new: Step) -> dict[str, Any]:
    return {k: value for k, value in new.arguments.items() if not _same(old.arguments[k], value)}


class Segment:
    """Units with no host work between them, though the first may begin with some."""

    def __init__(self, units: list[BaseUnit], device: Device, planner: Planner) -> None:
        self.units, self.device, self.planner = units, device, planner
        self.host = units[0].on_run if base.works_on_host(units[0]) else None
        self.current: _LinkedPlan
        self._plans: dict[Hashable, _LinkedPlan] = {}
        self._planned = self._checked = -1  # by the clock

    def __call__(self) -> None:
        if self.host is not None:
            self.host()
        if self._checked != Clock.now:
            self._check()
        current = self.current
        if current.epoch != self.device.epoch:
            current.link()
        current.launch()

    def _check(self) -> None:
        now = Clock.now
        self.plan()
        self.current.about_to_run()
        self._checked = now

    def plan(self) -> Plan:
        """What the next run would launch, host work aside."""
        if self._planned != Clock.now:
            self.update()
        return self.current.plan

    def _shapes(self) -> Hashable:
        made = {id(array) for unit in self.units for array in _made(unit)}
        arrays = (a for unit in self.units for _, _, a in linked(unit) if id(a) not in made)
        resized = (item for unit in self.units for item in state_of(unit).resized.items())
        return *(array.placement and array.placement[1:4] for array in arrays), *resized

    def update(self, resolved: bool = False) -> None:
        now, key = Clock.now, self._shapes()
        found = self._plans.get(key)
        if found is None or not found.refresh():
            if not resolved:
                self.planner.check()
                for unit in self.units:
                    allocation.resolve(unit, self.device)
            found = _LinkedPlan(self)
        self._plans.pop(key, None)
        self._plans[key] = self.current = found
        if len(self._plans) > _REMEMBERED_PLANS:
            del self._plans[next(iter(self._plans))]
        found.hide()
        self._planned = now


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
