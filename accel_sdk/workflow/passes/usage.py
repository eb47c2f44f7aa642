"""What the tasks of a plan do to its storage, and how a pass points them at other memory."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.execute.plan import Plan, Redo, Task, is_same


def touched(step: Step) -> Iterable[Layout]:
    """The arrays that must have memory for the step to run."""
    if isinstance(step, Call):
        return step.layouts.values()
    return (value.layout for value in step.arguments.values() if isinstance(value, Array))


def lifetimes(tasks: Sequence[Task]) -> dict[Storage, tuple[int, int]]:
    """The first and the last task to touch each storage."""
    found: dict[Storage, tuple[int, int]] = {}
    for at, task in enumerate(tasks):
        for layout in touched(task.step):
            found[layout.storage] = found.get(layout.storage, (at,))[0], at
    return found


def alias_class(storage: Storage) -> Storage | None:
    """The same for any two storages that may overlap."""
    return storage.position()[0]


def moved(task: Task, move: Callable[[Layout], Layout]) -> Task:
    """The task with each array where `move` says. Its strides of 1 must stay so."""
    arguments = moved_arguments(task.step.arguments, move)
    same = arguments is task.step.arguments
    return task if same else attrs.evolve(task, step=task.step.given(arguments))


def moved_arguments(
    arguments: Mapping[str, Any], move: Callable[[Layout], Layout]
) -> Mapping[str, Any]:
    changes = {
        name: Array(layout, None, value.label)
        for name, value in arguments.items()
        if isinstance(value, Array) and (layout := move(old := value.layout)) is not old
    }
    return {**arguments, **changes} if changes else arguments


def agree(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    return all(is_same(value, b[name]) for name, value in a.items())


def unchanged(plan: Plan) -> Plan:
    """What a pass gives when it has found nothing to do, which would be right for any size."""
    return revised(plan, plan.tasks, redo=lambda draft: True)


def pins(task: Task, names: Collection[str]) -> set[tuple[int, str]]:
    """The task's arguments of these names, as entries for `Plan.pinned`."""
    return {
        (position, name.removeprefix(prefix))
        for position, prefix in task.sources
        for name in names
        if name.startswith(prefix)
    }


def arrays_of(task: Task) -> list[str]:
    return [name for name, value in task.step.arguments.items() if isinstance(value, Array)]


def merged(step: Step, tasks: Sequence[Task]) -> Task:
    """One task for several that have the same arguments, for as long as they do."""
    units = tuple(dict.fromkeys(unit for task in tasks for unit in task.units))
    traced = all(task.sources for task in tasks)
    return Task(step, units, tuple(s for task in tasks for s in task.sources) if traced else ())


def revised(
    plan: Plan,
    tasks: Iterable[Task],
    hide: Iterable[Storage] = (),
    pin: Iterable[tuple[int, str]] = (),
    notes: Iterable[tuple[str, str]] = (),
    redo: Redo | None = None,
) -> Plan:
    return attrs.evolve(
        plan,
        tasks=tuple(tasks),
        hidden={**plan.hidden, **{storage: plan.temporaries[storage] for storage in hide}},
        pinned=plan.pinned.union(pin),
        notes=(*plan.notes, *notes),
        redo=None if plan.redo is None or redo is None else (*plan.redo, redo),
    )
