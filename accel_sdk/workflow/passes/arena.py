"""Lets temporaries share memory when their lifetimes do not meet."""

import bisect
import collections

from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.execute.plan import Draft, Plan
from accel_sdk.workflow.passes import usage

_ALIGNMENT = 64  # a cache line, and more than any vector load asks for
_MOST_SPARE = 1 << 20  # bytes, as a larger array's work dwarfs its planning
_HEADING = "Memory"


class _Arena:
    """Offsets in a buffer of at most `capacity` bytes, which is as long as it has had to be."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.peak = capacity, 0
        self.gaps = [(0, capacity)]

    def take(self, nbytes: int) -> int | None:
        """From the smallest gap that will do."""
        fits = [
            (stop - start, n) for n, (start, stop) in enumerate(self.gaps) if stop - start >= nbytes
        ]
        if not fits:
            return None
        start, stop = self.gaps[n := min(fits)[1]]
        self.gaps[n : n + 1] = [(start + nbytes, stop)] * (start + nbytes < stop)
        self.peak = max(self.peak, start + nbytes)
        return start

    def give_back(self, start: int, stop: int) -> None:
        n = bisect.bisect(self.gaps, (start, stop))
        if n < len(self.gaps) and self.gaps[n][0] == stop:
            stop = self.gaps.pop(n)[1]
        if n and self.gaps[n - 1][1] == start:
            start = self.gaps.pop(n := n - 1)[0]
        self.gaps.insert(n, (start, stop))


class _Placement:
    """A place in the plan's pool for each temporary, for just as long as it is needed."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.capacity = plan, plan.device.info.max_allocation
        self.sizes: dict[Storage, int] = {}
        for task in plan.tasks:
            for layout in usage.touched(task.step):
                if layout.storage in plan.temporaries:
                    size = _aligned(layout.span()[1])
                    self.sizes[layout.storage] = max(self.sizes.get(layout.storage, 0), size)
        self.births, self.deaths = collections.defaultdict(list), collections.defaultdict(list)
        for storage, (first, last) in usage.lifetimes(plan.tasks).items():
            if storage in self.sizes:
                self.births[first].append(storage)
                self.deaths[last].append(storage)
        self.places: dict[Storage, tuple[int, int]] = {}
        self.notes: list[tuple[str, str]] = []
        self.lay_out(self.sizes)

    def lay_out(self, sizes: dict[Storage, int]) -> None:
        plan, places, notes = self.plan, {}, []
        arenas: list[_Arena] = []
        for at in range(len(plan.tasks)):
            for storage in sorted(self.births[at], key=lambda storage: -sizes[storage]):
                places[storage] = n, start = _place(arenas, sizes[storage], self.capacity)
                where = f"bytes {start:,} to {start + sizes[storage]:,} of pool {n}"
                notes.append((_HEADING, f"{plan.temporaries[storage]}: {where}"))
            for storage in self.deaths[at]:
                n, start = places[storage]
                arenas[n].give_back(start, start + sizes[storage])
        plan.pool.extend(Storage(plan.device) for _ in arenas[len(plan.pool) :])
        for block, arena in zip(plan.pool, arenas, strict=False):
            if arena.peak > block.nbytes:
                block.release()  # no contents are worth keeping, or holding twice
                block.reserve(arena.peak)
        self.sizes, self.places, self.notes = sizes, places, notes

    def move(self, layout: Layout) -> Layout:
        storage, dtype, shape, strides, offset = layout
        if storage not in self.places:
            return layout
        n, start = self.places[storage]
        return Layout(self.plan.pool[n], dtype, shape, strides, offset + start // dtype.itemsize)

    def redo(self, draft: Draft) -> bool:
        """Each keeps its place while it fits. One that has grown gets room to grow further."""
        sizes = self.sizes
        arrays = (a for each in draft.arguments for a in each.values() if isinstance(a, Array))
        grown: dict[Storage, int] = {}
        for layout in {array.layout for array in arrays if array.layout.storage in sizes}:
            if (size := layout.span()[1]) > sizes[layout.storage]:
                ample = min(size + min(size // 4, _MOST_SPARE), self.capacity - _ALIGNMENT)
                grown[layout.storage] = max(
                    _aligned(max(size, ample)), grown.get(layout.storage, 0)
                )
        if grown:
            self.lay_out(sizes | grown)
        draft.arguments = [usage.moved_arguments(each, self.move) for each in draft.arguments]
        draft.notes = *(note for note in draft.notes if note[0] != _HEADING), *self.notes
        return True


def _aligned(nbytes: int) -> int:
    return -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT


def share_memory(plan: Plan) -> Plan:
    """Moves the temporaries into the plan's pool."""
    placement = _Placement(plan)
    tasks = (usage.moved(task, placement.move) for task in plan.tasks)
    return usage.revised(plan, tasks, placement.places, notes=placement.notes, redo=placement.redo)


def _place(arenas: list[_Arena], nbytes: int, capacity: int) -> tuple[int, int]:
    for n, arena in enumerate(arenas):
        if (start := arena.take(nbytes)) is not None:
            return n, start
    arenas.append(_Arena(max(capacity, nbytes)))  # if that is too large, allocating it will say so
    return _place(arenas, nbytes, capacity)
