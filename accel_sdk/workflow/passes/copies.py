"""Does away with copies, by laying arrays side by side so that source and target coincide.

Each storage is seen as rows, and a copy as moving some of the columns. Eliding it fixes the
distance between two storages, so there is nothing to search: they join one hub at that distance,
unless columns with different contents would then coincide. In that case the copy stays.
"""

import collections
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from accel_sdk.runtime.builtin import copy
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.execute.plan import Draft, Plan
from accel_sdk.workflow.passes import usage


class _Columns(NamedTuple):
    """Bytes `start` to `stop` of each of a storage's `rows`, which are `pitch` bytes long."""

    storage: Storage
    rows: int
    pitch: int
    start: int
    stop: int


class _Cell(NamedTuple):
    """Bytes `start` to `stop` of each row hold what was made `shift` further on in `origin`."""

    start: int
    stop: int
    origin: Storage
    shift: int

    def moved(self, by: int) -> "_Cell":
        return _Cell(self.start + by, self.stop + by, self.origin, self.shift - by)

    def clashes(self, other: "_Cell") -> bool:
        return self.start < other.stop and other.start < self.stop and self[2:] != other[2:]


@attrs.define(eq=False)
class _Hub:
    """Storages at columns `low` to `high` of the same rows, which may be at most `limit` long."""

    members: dict[Storage, int]
    cells: set[_Cell]
    low: int
    high: int
    limit: float
    anchor: Storage | None  # a member that cannot move, and so is the hub's memory


def _stretched(layout: Layout, old: int, new: int) -> Layout | None:
    """The same elements once rows of `old` bytes are `new` apart, if that is a view of its kind."""
    if old == new or not layout.nbytes:
        return layout
    old, new = old // layout.dtype.itemsize, new // layout.dtype.itemsize
    row, column = divmod(layout.offset, old)
    axes = [
        (n, step, n == 1 or step % old)
        for n, step in zip(layout.shape, layout.strides, strict=True)
    ]
    reaches = [(n - 1) * step for n, step, within in axes if within]
    low, high = (column + sum(end(reach, 0) for reach in reaches) for end in (min, max))
    strides = tuple(step if within else step // old * new for _, step, within in axes)
    result = layout._replace(strides=strides, offset=row * new + column)
    return result if low >= 0 and high < old and result.unit_axis == layout.unit_axis else None


class _Elider:
    def __init__(self, plan: Plan, found: dict[int, tuple[Layout, Layout]]) -> None:
        self.plan = plan
        self.views: dict[Storage, set[Layout]] = collections.defaultdict(set)
        self.shapes: dict[Storage, tuple[int, int]] = {}  # as rows, and the bytes of each
        self.hubs: dict[Storage, _Hub] = {}
        self.rigid: set[Storage] = set()  # hand-written code may take it to be contiguous
        writers: dict[Storage, list[int]] = collections.defaultdict(list)
        last_write: dict[Storage | None, int] = {}
        for at, task in enumerate(plan.tasks):
            for layout in usage.touched(task.step):
                self.views[layout.storage].add(layout)
                if type(task.step) is not Call:
                    self.rigid.add(layout.storage)
            for layout in task.step.writes:
                writers[layout.storage].append(at)
                last_write[usage.alias_class(layout.storage)] = at
        # Only copies of finished values will do, to columns that nothing else writes.
        pairs = {
            at: (a, b)
            for at, (source, target) in found.items()
            if last_write.get(usage.alias_class(source.storage), -1) < at
            and target.storage in plan.fresh
            and (a := self._columns(source))
            and (b := self._columns(target))
        }
        self.copies: dict[int, tuple[_Columns, _Columns]] = {}
        for each in writers.values():
            if all(at in pairs for at in each):
                spans = sorted(pairs[at][1][3:] for at in each)
                if all(one[1] <= other[0] for one, other in itertools.pairwise(spans)):
                    self.copies |= {at: pairs[at] for at in each}
        self.cells: dict[Storage, list[_Cell]] = {}
        for _, (a, b) in sorted(self.copies.items()):
            self.cells.setdefault(b.storage, []).extend(
                cell._replace(start=start, stop=stop).moved(b.start - a.start)
                for cell in self._cells(a.storage)
                if (start := max(cell.start, a.start)) < (stop := min(cell.stop, a.stop))
            )

    def _cells(self, storage: Storage) -> list[_Cell]:
        return self.cells.get(storage) or [_Cell(0, self.shapes[storage][1], storage, 0)]

    def _columns(self, layout: Layout) -> _Columns | None:
        """The layout as columns of every row of its storage, if it is that."""
        storage, size = layout.storage, layout.dtype.itemsize
        *leading, width = layout.shape or (1,)
        steps = [step for step, n in zip(layout.strides, leading, strict=False) if n > 1]
        end = self.shapes.get(storage)
        used = math.prod(end) if end else max(view.span()[1] for view in self.views[storage])
        rows, pitch = math.prod(leading), steps[-1] if steps else used // size
        dense = Layout.dense(storage, layout.dtype, (*leading, pitch))
        axes = zip(layout.shape, layout.strides, dense.strides, strict=False)
        if (
            not layout.nbytes
            or any(n > 1 and step != wanted for n, step, wanted in axes)
            or layout.offset + width > pitch
            or used > rows * pitch * size
            or self.shapes.setdefault(storage, (rows, pitch * size)) != (rows, pitch * size)
        ):
            return None
        start = layout.offset * size
        return _Columns(storage, rows, pitch * size, start, start + width * size)

    def _hub(self, storage: Storage) -> _Hub:
        if storage not in self.hubs:
            rows, pitch = self.shapes[storage]
            anchor = None if storage in self.plan.temporaries else storage
            views = self.views[storage] if rows > 1 else ()
            free = not anchor and storage not in self.rigid
            elastic = free and all(_stretched(view, pitch, 2 * pitch) for view in views)
            limit = math.inf if elastic else pitch
            cells = set(self._cells(storage))
            self.hubs[storage] = _Hub({storage: 0}, cells, 0, pitch, limit, anchor)
        return self.hubs[storage]

    def elide(self, at: int) -> str:
        """Makes the copy's two arrays coincide, or says why they cannot."""
        if at not in self.copies:
            return "its arrays are not finished columns of the same rows"
        a, b = sorted(self.copies[at], key=lambda part: -len(self._hub(part.storage).members))
        hub, other = self.hubs[a.storage], self.hubs[b.storage]
        by = hub.members[a.storage] + a.start - other.members[b.storage] - b.start
        if hub is other:
            return "no order puts its source there" if by else ""
        low, high = min(hub.low, other.low + by), max(hub.high, other.high + by)
        if (hub.anchor and other.anchor) or high - low > min(hub.limit, other.limit):
            return "its arrays have to keep their own layouts"
        cells = {cell.moved(by) for cell in other.cells} - hub.cells
        if any(new.clashes(old) for new in cells for old in hub.cells):
            return "no order puts its source there"
        hub.members |= {storage: column + by for storage, column in other.members.items()}
        hub.cells |= cells
        hub.low, hub.high, hub.limit = low, high, min(hub.limit, other.limit)
        hub.anchor = hub.anchor or other.anchor
        self.hubs |= dict.fromkeys(other.members, hub)
        return ""

    def takes(self, draft: Draft, homes: Mapping[_Hub, Storage]) -> bool:
        """Whether the arrays of each hub have changed in nothing but their number of rows."""
        counts: dict[_Hub, int] = {}
        for task, arguments in zip(self.plan.tasks, draft.arguments, strict=True):
            for name in usage.arrays_of(task):
                old, new = task.step.arguments[name].layout, arguments[name].layout
                if (hub := self.hubs.get(old.storage)) is not None and hub in homes:
                    rows = _rows(old, new, *self.shapes[old.storage])
                    if not rows or counts.setdefault(hub, rows) != rows:
                        return False
        for hub, rows in counts.items():
            if not hub.anchor:
                homes[hub].reserve(rows * (hub.high - hub.low))
        return True


def _rows(old: Layout, new: Layout, rows: int, pitch: int) -> int | None:
    """How many a storage has now, if a view of all its `rows` has grown or shrunk with it."""
    if old == new:
        return rows
    if old._replace(shape=(*new.shape[:1], *old.shape[1:])) != new or not old.shape:
        return None
    each, spare = divmod(old.byte_strides[0], pitch)
    whole = not spare and old.shape[0] * each == rows and min(old.shape[0], new.shape[0]) > 1
    return new.shape[0] * each if whole else None


def elide_copies(plan: Plan) -> Plan:
    """Lets `Concat`, fan-out and other plain copies cost nothing, wherever a layout allows it."""
    found = {
        at: (step.arguments["source"].layout, step.arguments["target"].layout)
        for at, step in enumerate(task.step for task in plan.tasks)
        if type(step) is Call and step.kernel is copy
        if step.arguments["source"].dtype == step.arguments["target"].dtype
        if step.arguments["source"].layout.storage not in plan.replaced
    }
    if not found:
        return usage.unchanged(plan)
    elider = _Elider(plan, found)
    refusals = {at: elider.elide(at) for at in found}
    homes: dict[_Hub, Storage] = {}
    added = {}
    for hub in dict.fromkeys(hub for hub in elider.hubs.values() if len(hub.members) > 1):
        homes[hub] = home = hub.anchor or Storage(plan.device)
        if not hub.anchor:
            home.reserve(elider.shapes[next(iter(hub.members))][0] * (hub.high - hub.low))
            added[home] = " | ".join(plan.temporaries[storage] for storage in hub.members)

    def move(layout: Layout) -> Layout:
        if (hub := elider.hubs.get(layout.storage)) not in homes:
            return layout
        rows, pitch = elider.shapes[layout.storage]
        wide = _stretched(layout, pitch, hub.high - hub.low if rows > 1 else pitch)
        assert wide is not None
        column = (hub.members[layout.storage] - hub.low) // layout.dtype.itemsize
        return wide._replace(storage=homes[hub], offset=wide.offset + column)

    if any(refusals[at] and move(a).overlaps(move(b)) for at, (a, b) in found.items()):
        return usage.unchanged(plan)  # only an array that is joined to itself can bring this about

    def redo(draft: Draft) -> bool:
        if not elider.takes(draft, homes):
            return False
        moved = (usage.moved_arguments(arguments, move) for arguments in draft.arguments)
        draft.arguments = [each for at, each in enumerate(moved) if refusals.get(at, True)]
        return True

    elided = [plan.tasks[at] for at, refusal in refusals.items() if not refusal]
    return usage.revised(
        attrs.evolve(
            plan, temporaries={**plan.temporaries, **added}, fresh=plan.fresh.union(added)
        ),
        (usage.moved(task, move) for at, task in enumerate(plan.tasks) if refusals.get(at, True)),
        hide=(storage for hub in homes for storage in hub.members if storage is not hub.anchor),
        pin=(pin for task in elided for pin in usage.pins(task, usage.arrays_of(task))),
        notes=(
            ("Copies", f"{plan.tasks[at]} {f'stays: {refusal}' if refusal else 'is not needed'}")
            for at, refusal in refusals.items()
        ),
        redo=redo if homes or elided else lambda draft: True,
    )
