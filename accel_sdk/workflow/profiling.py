"""The linker that times every launch, and its results."""

import collections
import functools
import json
import os
import time
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from accel_sdk.protocols import Launch
from accel_sdk.runtime.builtin import copy
from accel_sdk.runtime.device import Device
from accel_sdk.unit.execute.plan import Plan
from accel_sdk.unit.persist.snapshot import reporting
from accel_sdk.workflow.linkers import Linker

_EVENTS = 100_000  # the latest are kept for the trace


@functools.cache
def copy_bandwidth(device: Device) -> float:
    """The bytes a second, read and written, of the best of a few copies too large for a cache."""
    count = min(1 << 24, device.info.max_allocation // 4, device.info.memory // 32)
    step = copy.bind(device.zeros(count, np.float32), device.zeros(count, np.float32))
    return 8 * count / min(_timed(device, step)[1] for _ in range(5))


def _timed(device: Device, launch: Launch) -> tuple[float, float]:
    start = time.perf_counter()
    launch()
    device.synchronize()
    return start, time.perf_counter() - start


@attrs.define
class Row:
    """The totals of one step. `nbytes` counts each array that it reads or writes once a call."""

    name: str
    calls: int = 0
    seconds: float = 0
    nbytes: int = 0


class Profile(Linker):
    """The time that each step took. A workflow with `mode="profile"` has one as its `profile`.

    `print` it for a table. It waits for each launch, so a short one shows the cost of the wait too.
    """

    name = "profile"

    def __init__(self) -> None:
        self._device: Device | None = None
        self._rows: dict[tuple[str, int], Row] = {}
        self._events = collections.deque[tuple[str, float, float, int]](maxlen=_EVENTS)

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        self._device = device = plan.device
        seen: collections.Counter[str] = collections.Counter()
        steps = []
        for task, launch in zip(plan.tasks, launches, strict=True):
            seen[name := str(task)] += 1
            nbytes = sum(a.nbytes for a in (*set(task.step.reads), *set(task.step.writes)))
            steps.append((self._rows.setdefault((name, seen[name]), Row(name)), launch, nbytes))

        def run() -> None:
            device.synchronize()
            for row, launch, nbytes in steps:
                start, seconds = _timed(device, launch)
                row.calls += 1
                row.seconds += seconds
                row.nbytes += nbytes
                self._events.append((row.name, start, seconds, nbytes))

        return run

    @property
    def rows(self) -> list[Row]:
        """One for each step that has run, with its `name`, `calls`, `seconds` and `nbytes`."""
        return [row for row in self._rows.values() if row.calls]

    def reset(self) -> None:
        """Forgets the runs so far, such as those that warmed the caches."""
        self._events.clear()
        for row in self._rows.values():
            row.calls, row.seconds, row.nbytes = 0, 0, 0

    def __str__(self) -> str:
        if not self.rows or self._device is None:
            return "nothing has run yet"
        total, limit = sum(row.seconds for row in self.rows), copy_bandwidth(self._device)
        lines = [
            f"{'calls':>7}{'ms/call':>10}{'time':>7}{'MB/call':>10}{'GB/s':>8}{'of copy':>9}  step"
        ]
        for row in self.rows:
            rate = row.nbytes / row.seconds
            lines.append(
                f"{row.calls:7}{row.seconds / row.calls * 1e3:10.3f}{row.seconds / total:7.1%}"
                f"{row.nbytes / row.calls / 1e6:10.3f}{rate / 1e9:8.1f}{rate / limit:9.0%}"
                f"  {row.name}"
            )
        lines.append(f"{total * 1e3:.3f} ms in all; a copy moves {limit / 1e9:.1f} GB/s")
        return "\n".join(lines)

    def trace(self, path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """The latest launches in Chrome's trace format, written to `path` if there is one."""
        zero = self._events[0][1] if self._events else 0
        events = [
            {"name": name, "ph": "X", "pid": 0, "tid": 0, "args": {"bytes": nbytes}}
            | {"ts": (start - zero) * 1e6, "dur": seconds * 1e6}
            for name, start, seconds, nbytes in self._events
        ]
        trace = {"traceEvents": events}
        if path is not None:
            with reporting("write", path) as file:
                file.write_text(json.dumps(trace), encoding="utf-8")
        return trace
