"""Lets temporaries share memory when their lifetimes do not meet."""

import bisect
import collections

from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.execute.plan import Plan
from accel_sdk.workflow.passes import usage

_ALIGNMENT = 64  # a cache line, and more than any vector load asks for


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


def share_memory(plan: Plan) -> Plan:
    """Moves the temporaries into the plan's pool, each for just as long as it is needed."""
    sizes: dict[Storage, int] = {}
    for task in plan.tasks:
        for layout in usage.touched(task.step):
            if layout.storage in plan.temporaries:
                end = -(-max(layout.span()[1], 1) // _ALIGNMENT) * _ALIGNMENT
                sizes[layout.storage] = max(sizes.get(layout.storage, 0), end)
    births, deaths = collections.defaultdict(list), collections.defaultdict(list)
    for storage, (first, last) in usage.lifetimes(plan.tasks).items():
        if storage in sizes:
            births[first].append(storage)
            deaths[last].append(storage)

    arenas: list[_Arena] = []
    places: dict[Storage, tuple[int, int]] = {}
    notes, capacity = [], plan.device.info.max_allocation
    for at in range(len(plan.tasks)):
        for storage in sorted(births[at], key=lambda storage: -sizes[storage]):
            places[storage] = n, start = _place(arenas, sizes[storage], capacity)
            where = f"bytes {start:,} to {start + sizes[storage]:,} of pool {n}"
            notes.append(("Memory", f"{plan.temporaries[storage]}: {where}"))
        for storage in deaths[at]:
            n, start = places[storage]
            arenas[n].give_back(start, start + sizes[storage])
    plan.pool.extend(Storage(plan.device) for _ in arenas[len(plan.pool) :])
    for block, arena in zip(plan.pool, arenas, strict=False):
        if arena.peak > block.nbytes:
            block.release()  # no contents are worth keeping, or holding twice
            block.reserve(arena.peak)

    def move(layout: Layout) -> Layout:
        if layout.storage not in places:
            return layout
        n, start = places[layout.storage]
        offset = layout.offset + start // layout.dtype.itemsize
        return layout._replace(storage=plan.pool[n], offset=offset)

    tasks = (usage.moved(task, move) for task in plan.tasks)
    return usage.revised(plan, tasks, places, notes=notes)


def _place(arenas: list[_Arena], nbytes: int, capacity: int) -> tuple[int, int]:
    for n, arena in enumerate(arenas):
        if (start := arena.take(nbytes)) is not None:
            return n, start
    arenas.append(_Arena(max(capacity, nbytes)))  # if that is too large, allocating it will say so
    return _place(arenas, nbytes, capacity)
