"""Removes work whose result is known already, or never wanted."""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence

from accel_sdk.frontend.identity import fingerprint
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.execute.plan import Draft, Plan, Task
from accel_sdk.workflow.passes import usage


def drop_dead(plan: Plan) -> Plan:
    """Drops the steps that write only temporaries which nothing goes on to read."""
    wanted: set[Storage] = set()
    kept, hide, notes = [], [], []
    for at, task in reversed([*enumerate(plan.tasks)]):
        written = [layout.storage for layout in task.step.writes]
        if all(storage in plan.temporaries and storage not in wanted for storage in written):
            hide += written
            notes.append(("Dropped", f"{task}: nothing reads its result"))
        else:
            wanted.update(layout.storage for layout in task.step.reads)
            kept.append(at)
    kept.reverse()

    def redo(draft: Draft) -> bool:
        draft.arguments = [draft.arguments[at] for at in kept]
        return True

    tasks = (plan.tasks[at] for at in kept)
    return usage.revised(plan, tasks, hide, notes=reversed(notes), redo=redo)


def merge_identical(plan: Plan) -> Plan:
    """Has the readers of a temporary read an earlier array that was made in the same way."""
    versions: collections.Counter[Storage | None] = collections.Counter()
    seen: dict[Hashable, tuple[int, list[Storage]]] = {}
    same: dict[Storage, Storage] = {}
    tasks: list[Task] = []
    pinned: set[tuple[int, str]] = set()
    notes = []
    groups: list[list[int]] = []  # for each of `tasks`, the positions of those that it stands for
    positions = itertools.count()

    def move(layout: Layout) -> Layout:
        return layout._replace(storage=same[layout.storage]) if layout.storage in same else layout

    for run, whole in _runs(plan.tasks):
        run = [usage.moved(task, move) for task in run] if same else run
        made = list(dict.fromkeys(layout.storage for t in run for layout in t.step.writes))
        if whole and plan.fresh.issuperset(made) and all(type(t.step) is Call for t in run):
            key = tuple(_value_number(task, made, versions) for task in run)
            start, earlier = seen.setdefault(key, (len(tasks), made))
            if earlier is not made and all(storage in plan.temporaries for storage in made):
                same.update(zip(made, earlier, strict=True))
                for at, task in enumerate(run, start):
                    notes.append(("Merged", f"{task} is the same as {tasks[at]}"))
                    pinned |= usage.pins(task, usage.arrays_of(task))
                    pinned |= usage.pins(tasks[at], usage.arrays_of(task))
                    tasks[at] = usage.merged(tasks[at].step, [tasks[at], task])
                    groups[at].append(next(positions))
                continue
        versions.update(map(usage.alias_class, made))
        tasks += run
        groups += ([next(positions)] for _ in run)

    def redo(draft: Draft) -> bool:
        moved = [usage.moved_arguments(arguments, move) for arguments in draft.arguments]
        draft.arguments = [moved[first] for first, *_ in groups]
        return all(usage.agree(moved[first], moved[at]) for first, *rest in groups for at in rest)

    return usage.revised(plan, tasks, same, pinned, notes, redo) if notes else usage.unchanged(plan)


def _runs(tasks: Sequence[Task]) -> Iterator[tuple[list[Task], bool]]:
    """Neighbours that write to the same storage, and whether nothing else does."""
    writes = [{layout.storage for layout in task.step.writes} for task in tasks]
    writers = collections.Counter(storage for each in writes for storage in each)
    start = 0
    own: collections.Counter[Storage] = collections.Counter()
    for end in range(1, len(tasks) + 1):
        own.update(writes[end - 1])
        if end == len(tasks) or own.keys().isdisjoint(writes[end]):
            yield list(tasks[start:end]), all(writers[s] == count for s, count in own.items())
            start, own = end, collections.Counter()


def _value_number(
    task: Task, made: list[Storage], versions: collections.Counter[Storage | None]
) -> Hashable:
    def operand(value: object) -> Hashable:
        if not isinstance(value, Array):
            return fingerprint(value)
        storage, place = value.layout.storage, value.layout[1:]
        if storage in made:
            return made.index(storage), place
        return (storage, versions[usage.alias_class(storage)]), place

    return task.step.form, *map(operand, task.step.arguments.values())
