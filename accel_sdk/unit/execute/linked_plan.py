"""A plan with its launches, and how it takes in new scalars, inputs and sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs

from accel_sdk.errors import Error, StateError
from accel_sdk.protocols import Launch
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.launch.step import Step, chain, link
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare.base import Clock
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.execute.plan import Draft, Plan, Planner, Task, is_same
from accel_sdk.unit.execute.records import Record, fingerprint, set_unreadable
from accel_sdk.unit.execute.scalars import TracedScalars

_Changes = dict[int, dict[str, Any]]  # new arguments, by the position of their step


def _steps(records: Sequence[Record]) -> list[Step]:
    return [step for record in records for step in record.steps]


class Optimised(NamedTuple):
    """A plan as the passes made it, and what they were given."""

    plan: Plan
    records: Sequence[Record]
    written: set[Storage]

    @classmethod
    def of(
        cls, units: Sequence[Any], records: Sequence[Record], device: Device, planner: Planner
    ) -> Optimised:
        given = [(u, step) for u, r in zip(units, records, strict=True) for step in r.steps]
        tasks = tuple(Task(step, (unit,), ((n, ""),)) for n, (unit, step) in enumerate(given))
        plan = planner.optimise(Plan(device, tuple(units), tasks))
        return cls(plan, records, {storage for record in records for storage in record.writes})

    def is_written(self, layouts: Sequence[Layout]) -> bool:
        """Whether the plan may write to one of them."""
        spaces = {storage.position()[0] for storage in self.written} if layouts else ()
        return any(layout.storage.position()[0] in spaces for layout in layouts)

    def revised(self, records: Sequence[Record]) -> Plan | None:
        """The plan for other sizes, scalars or inputs, if all that its passes relied on holds."""
        plan, after = self.plan, _steps(records)
        if plan.redo is None or not self._matches(records):
            return None
        draft = Draft([step.arguments for step in after], plan.notes)
        if not all(redo(draft) for redo in plan.redo):
            return None
        tasks = []
        for task, arguments in zip(plan.tasks, draft.arguments, strict=True):
            step = after[task.sources[0][0]]
            if arguments is not step.arguments:
                try:
                    step = (task.step if type(task.step) is Call else step).given(arguments)
                except Error:
                    return None
            tasks.append(Task(step, task.units, task.sources))
        return attrs.evolve(plan, tasks=tuple(tasks), notes=draft.notes)

    def _matches(self, records: Sequence[Record]) -> bool:
        """Whether the same programs work on the same storage, inputs that none writes aside."""
        swapped: list[Layout] = []
        for old, new in zip(self.records, records, strict=True):
            if old is new:
                continue
            if len(old.steps) != len(new.steps) or old.fills != new.fills:
                return False
            for a, b in zip(old.steps, new.steps, strict=True):
                if a.form != b.form or not _has_same_guards(a, b):
                    return False
                for x, y in zip(a.arguments.values(), b.arguments.values(), strict=True):
                    if type(x) is Array and x.placement[0] is not y.placement[0]:  # type: ignore[index]
                        swapped += x.layout, y.layout
        return not self.is_written(swapped) and all(s.movable for s in self.plan.hidden)


def _has_same_guards(old: Step, new: Step) -> bool:
    if type(old) is not Call or type(new) is not Call:
        return type(old) is type(new)
    return old.program is new.program and not new.variant.translation.suspects.found


class LinkedPlan:
    def __init__(
        self, origin: Optimised, plan: Plan, records: Sequence[Record], planner: Planner
    ) -> None:
        self.origin, self.plan, self.records, self.planner = origin, plan, records, planner
        self.device = plan.device
        self.launches: list[Launch] = []
        self.launch: Launch
        self.epoch = -1
        self.updates: dict[int, Callable[[Sequence[Any]], None]] = {}  # of some of the launches
        self._traced: TracedScalars | None = None
        self._is_ahead = False  # whether the launches have newer scalars than the plan
        self._misses = 0  # of the trace, in a row

    def link(self, like: LinkedPlan | None = None) -> None:
        """It takes from `like` the launches that would be the same."""
        steps, kept = [task.step for task in self.plan.tasks], {}
        if like and like.origin is self.origin and like.epoch == self.device.epoch:
            pairs = enumerate(zip(like.plan.tasks, steps, strict=True))
            same = (at for at, (task, step) in pairs if _is_same_call(task.step, step))
            kept = {at: like.launches[at] for at in same if at not in like.updates}
        new = iter(link([step for at, step in enumerate(steps) if at not in kept]))
        self.launches = [kept.get(at) or next(new) for at in range(len(steps))]
        self.updates, self._traced, self._is_ahead = {}, None, False
        self.launch, self.epoch = self.planner.link(self.plan, self.launches), self.device.epoch

    def unlink(self) -> None:
        """Lets go of the launches, and so of the buffers that they were bound to."""
        self.launches, self.launch, self.epoch = [], chain(()), -1
        self.updates, self._traced, self._is_ahead = {}, None, False

    def take_scalars(self) -> bool:
        """The quick way, for when only varying settings have changed. False if it will not do."""
        if self._traced is not None:
            self._is_ahead = True
            if self._traced.apply():
                self._misses = 0
                return True
        self._misses += 1
        return False

    def trace_scalars(self) -> None:
        """After a miss. As some settings can never be traced, it tries ever more rarely."""
        if self._misses.bit_count() == 1 and self.planner.links_only_launches:
            if not self.plan.before and all(task.sources for task in self.plan.tasks):
                with self.plan.revealed():
                    self._traced = TracedScalars(self.plan, self.records, self.updates)

    def refresh(self) -> bool:
        """Takes in new scalars and inputs. False if more than that has changed."""
        if not all(storage.movable for storage in self.plan.hidden):
            return False  # another library has been given it since, and can be told of no error
        if self._is_ahead:
            for at, update in self.updates.items():
                update(self.plan.tasks[at].step.free_values)  # type: ignore[attr-defined]
            self._is_ahead = False
        traced, self._traced, updates = self._traced, None, dict(self.updates)
        changes: _Changes = {}
        records, position = [], 0
        with self.plan.revealed():
            for unit, record in zip(self.plan.units, self.records, strict=True):
                record.restore()
                if record.fingerprint != fingerprint(unit):
                    allocation.resolve(unit, self.device)
                    old, record = record, Record.of(unit, self.device)
                    traced = traced if old.fingerprint[1:] == record.fingerprint[1:] else None
                    forms, old_forms = ([step.form for step in r.steps] for r in (record, old))
                    if record.layouts != old.layouts or forms != old_forms:
                        return False
                    for n, pair in enumerate(zip(old.steps, record.steps, strict=True), position):
                        if changed := _differences(*pair):
                            changes[n] = changed
                records.append(record)
                position += len(record.steps)
        after = _steps(records) if changes else []
        if changes and not (self._plan_holds(changes, after) and self._pass_on(changes, after)):
            return False
        self.records = records
        if traced and updates == self.updates and traced.holds():
            self._traced = traced
        return True

    def _plan_holds(self, changes: _Changes, after: list[Step]) -> bool:
        """Whether every pass would do the same again."""
        before = _steps(self.records)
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
        if self.origin.is_written([*moved, *moved.values()]):
            return False
        # Passes may have merged the uses of an array, so all of them must move together.
        arguments = (value for step in after for value in step.arguments.values())
        return not any(isinstance(value, Array) and value.layout in moved for value in arguments)

    def _pass_on(self, changes: _Changes, after: list[Step]) -> bool:
        """Gives the new arguments to the tasks that have them, and to their launches."""
        tasks, stale = list(self.plan.tasks), {}
        if self.plan.before or not all(task.sources for task in tasks):
            return False
        for at, task in enumerate(tasks):
            own = {p + k: v for n, p in task.sources for k, v in changes.get(n, {}).items()}
            if not own:
                continue
            for n, prefix in task.sources:
                given = after[n].arguments.items()
                if not all(is_same(own.get(prefix + name, value), value) for name, value in given):
                    return False
            tasks[at] = Task(task.step.given(own), task.units, task.sources)
            stale[at] = not any(isinstance(value, Array) for value in own.values())
        plan = attrs.evolve(self.plan, tasks=tuple(tasks))
        if self.epoch == self.device.epoch:
            self._relink(plan, stale)
        self.plan = plan
        return True

    def _relink(self, plan: Plan, stale: dict[int, bool]) -> None:
        """`stale` says of each task that has changed whether only its scalars have."""
        launches, self.epoch, epoch = list(self.launches), -1, self.epoch
        for at, scalars_only in stale.items():
            old, step = self.plan.tasks[at].step, plan.tasks[at].step
            if scalars_only and type(step) is Call and _follows(step, old):
                if at in self.updates:
                    self.updates[at](step.free_values)
                    continue
                if found := step.updatable():
                    launches[at], self.updates[at] = found
                    continue
            self.updates.pop(at, None)
            (launches[at],) = link([step])
        if launches != self.launches or not self.planner.links_only_launches:
            self.launch, self.launches = self.planner.link(plan, launches), launches
        self.epoch = epoch

    def unhide(self) -> None:
        for storage in self.plan.hidden:
            set_unreadable(storage, "")

    def hide(self) -> None:
        """Marks what this plan leaves unfilled, though another with the same units may fill it."""
        for storage in self.origin.written:
            name = self.plan.hidden.get(storage)
            advice = name and f"{name} was optimised away: list it in the workflow's outputs=[...]"
            set_unreadable(storage, advice or "")

    def about_to_run(self) -> None:
        """Refuses to read what another plan left unfilled, and notes what this one will."""
        filled: set[Storage] = set()
        for unit, record in zip(self.plan.units, self.records, strict=True):
            filled |= record.fills
            for storage in record.reads:
                if storage.stale and storage not in filled:
                    raise StateError(f"{unit.name}: {storage.stale}")
        for storage in filled:
            storage.awaits_run = False
            if storage.stale != storage.unreadable:
                storage.set_stale(storage.unreadable)
                Clock.tick()


def _follows(new: Call, old: Step) -> bool:
    return type(old) is Call and old.can_take(new.values, new.proof)


def _differences(old: Step, new: Step) -> dict[str, Any]:
    return {k: v for k, v in new.arguments.items() if not is_same(old.arguments[k], v)}


def _is_same_call(old: Step, new: Step) -> bool:
    if old is new:
        return True
    plain = type(old) is Call and type(new) is Call and old.proof is new.proof
    return plain and all(map(is_same, old.arguments.values(), new.arguments.values()))
