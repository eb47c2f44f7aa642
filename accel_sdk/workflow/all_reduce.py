"""The host steps that keep ranks with different samples in one and the same state."""

import collections
import contextlib
import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import UsageError
from accel_sdk.protocols import View
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.runtime.pickling import as_byte_array
from accel_sdk.unit.declare.base import BaseUnit
from accel_sdk.unit.declare.ports import any_shape, input
from accel_sdk.unit.unit import Unit, define
from accel_sdk.workflow.ranks import ranks

_ALIGN = 64
_KINDS = "sum", "max", "min", "scaled max"  # the last is of values that a loss's `mean` divides


def tallies(unit: BaseUnit) -> dict[str, tuple[Array, str]]:
    """The state in use that adds up over samples, and how."""
    declared: dict[str, str] = getattr(unit, "tallies", {})
    for name, how in declared.items():
        if name not in unit.ports() or how not in _KINDS:
            raise UsageError(
                f"{unit.name}.tallies has {name!r}: {how!r}, but it must map the names of state "
                f"ports to one of {_KINDS}"
            )
    return {name: (getattr(unit, name), how) for name, how in declared.items()}


def is_loss(unit: BaseUnit) -> bool:
    return {"loss", "gradient"} <= {n for n, port in unit.ports().items() if port.role == "output"}


@define
class _Exchange(Unit):
    """`arrays` are the outputs that it changes, so that they are made before it, and are kept."""

    arrays: Sequence[Array] = input(any_shape, ir.DTYPES, optional=True, many=True)


def _metrics(unit: Any) -> dict[str, tuple[Array, str]]:
    found = {name: tally for name, tally in tallies(unit).items() if tally[0].placement}
    return found | {"loss": (unit.loss, "loss")} if is_loss(unit) else found


@contextlib.contextmanager
def _on_host(unit: BaseUnit) -> Iterator[dict[str, tuple[NDArray[Any], str]]]:
    """Maps a unit's metrics. They move into one buffer, since each mapping waits for the device."""
    metrics = _metrics(unit)
    storages = list(dict.fromkeys(array.layout.storage for array, _ in metrics.values()))
    if len(storages) > 1 and all(storage.movable for storage in storages):
        starts = [0, *itertools.accumulate(-(-s.nbytes // _ALIGN) * _ALIGN for s in storages)]
        (home := Storage(unit.device)).reserve(starts.pop())
        for storage, start in zip(storages, starts, strict=True):
            storage.place(home, start)
    with contextlib.ExitStack() as stack:
        roots = dict.fromkeys(storage.root()[0] for storage in storages)
        memory = {root: stack.enter_context(as_byte_array(root).map("rw")) for root in roots}
        found = {}
        for name, (array, how) in metrics.items():
            root, start = array.layout.storage.root()
            found[name] = View(None, *array.layout[1:]).over(memory[root][start:], 0), how
        yield found


@define
class Recall(Unit):
    """Notes a unit's tallies before it runs, which tells this rank's part from what all had."""

    unit: BaseUnit

    def on_run(self) -> None:
        with _on_host(self.unit) as metrics:
            self.earlier = {name: values.copy() for name, (values, _) in metrics.items()}
            for values, how in metrics.values():
                if how == "scaled max":
                    values[...] = 0


@define
class Merge(_Exchange):
    """Makes a unit's tallies and loss those of the whole batch, in one small all-reduce.

    A mean is over this rank's samples: it is multiplied by their number, and divided by everyone's.
    """

    recall: Recall

    @np.errstate(all="ignore")  # a loss that has diverged is a value, as it is on the device
    def on_run(self) -> None:
        unit: Any = self.recall.unit
        had, averages = self.recall.earlier, is_loss(unit) and unit.mean
        with _on_host(unit) as metrics:
            own = len(unit.gradient) if averages else 1
            if averages and "seen" in metrics:
                own = int(metrics["seen"][0] - had["seen"])
            parts = {n: _part(how, had[n], values, own) for n, (values, how) in metrics.items()}
            totals = _summed(
                f"merge the metrics of {unit.name}", parts | {"": np.array(own, float)}
            )
            everyones = max(float(totals[""]), 1) if averages else 1
            for name, (values, how) in metrics.items():
                values[...] = _merged(how, had[name], totals[name], everyones)
        if averages:
            with unit.gradient.map("rw") as gradient:
                gradient *= own / everyones


def _part(how: str, had: NDArray[Any], values: NDArray[Any], factor: int) -> Any:
    """This rank's term of the sum over the ranks."""
    wide = values.astype(np.float64)
    if how == "sum":
        return wide - had
    if how == "loss":
        return wide * factor
    rows = np.zeros((ranks().size, *values.shape))  # each fills its own, so the sum gathers them
    rows[ranks().rank] = wide * factor if how == "scaled max" else wide
    return rows


def _merged(how: str, had: NDArray[Any], total: NDArray[Any], divisor: float) -> Any:
    if how == "sum":
        return had + total.astype(had.dtype)
    if how == "loss":
        return total / divisor
    if how == "scaled max":
        return np.maximum(had, total.max(0) / divisor)
    return total.max(0) if how == "max" else total.min(0)


def _summed(purpose: str, parts: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    flat = np.concatenate(list(parts.values()), axis=None)
    ranks().all_reduce(purpose, flat)
    pieces = np.split(flat, np.cumsum([part.size for part in parts.values()]))
    return {
        name: piece.reshape(part.shape)
        for (name, part), piece in zip(parts.items(), pieces, strict=False)
    }


@define
class AllReduce(_Exchange):
    """Sums the optimisers' gradients over the ranks, in place.

    A workflow lays them end to end, so that this is one all-reduce. Mixed dtypes take more.
    """

    def on_run(self) -> None:
        for layout in _joined(self.arrays):
            with Array(layout).map("rw") as gradients:
                ranks().all_reduce("sum the gradients", gradients)


def _joined(arrays: Sequence[Array]) -> list[Layout]:
    """The same elements, with those that lie end to end in one buffer as one vector."""
    found: list[Layout] = []
    spans: dict[tuple[Storage, ir.DType], dict[int, int]] = collections.defaultdict(dict)
    for layout in dict.fromkeys(array.layout for array in arrays if array.size):
        root, start = layout.storage.root()
        if layout.contiguous:
            first = start // layout.dtype.itemsize + layout.offset
            spans[root, layout.dtype][first] = first + math.prod(layout.shape)
        else:
            found.append(layout)
    for (root, dtype), ends in spans.items():
        while ends:
            first = end = min(ends)
            while end in ends:
                end = ends.pop(end)
            found.append(Layout(root, dtype, (end - first,), (1,), first))
    return found


@define
class Audit(Unit):
    """After the first run, refuses state that depends on a rank's samples and is not merged."""

    unmerged: dict[str, Array]

    def on_run(self) -> None:
        if self.unmerged:
            own = {
                key: hashlib.sha256(array.numpy().tobytes()).digest()
                for key, array in self.unmerged.items()
                if array.placement
            }
            everyones = ranks().all_gather("compare the state", own)
            for key in own:
                if len({theirs.get(key) for theirs in everyones}) > 1:
                    raise UsageError(
                        f"{key} differs between the ranks: DataParallel merges only what "
                        "optimisers update and what a unit lists in its `tallies`"
                    )
            self.unmerged.clear()
