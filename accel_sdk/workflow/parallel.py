"""Data-parallel training: every rank runs the whole workflow, on its share of each batch."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import attrs

from accel_sdk.errors import UsageError
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare.base import (
    BaseUnit,
    has_own_backward,
    home_device,
    initialised,
    linked,
    members,
    walk,
)
from accel_sdk.unit.declare.ports import fields
from accel_sdk.unit.execute.runner import Controlled
from accel_sdk.unit.gradients.derived import DerivedGradient
from accel_sdk.unit.persist import snapshot, state_dict
from accel_sdk.unit.unit import Unit, define
from accel_sdk.workflow import all_reduce
from accel_sdk.workflow.backward import Seed
from accel_sdk.workflow.dataflow import base_array
from accel_sdk.workflow.ranks import Ranks, ranks
from accel_sdk.workflow.workflow import Workflow


@define
class DataParallel(Workflow):
    """A workflow that splits each batch between the processes, or *ranks*, of an MPI job.

    It takes the arguments of `Workflow`, and outside `mpiexec` it is a plain one. After every run,
    each rank has the parameters, losses and running totals that one process would have, to within
    rounding. All ranks must call `init`, `run` and `load` alike. Only rank 0 writes in `save`.
    """

    def __init__(self, units: Iterable[Unit], **fields: Any) -> None:
        self._before: dict[BaseUnit, list[BaseUnit]] = {}
        self._after: dict[BaseUnit, list[BaseUnit]] = {}
        super().__init__(units, **fields)
        if (job := ranks()).size > 1:
            self._divide(job)

    def init(self, device: Device | str | None = None) -> Self:
        """As `Workflow.init`, on `accel.ranks().device(device)`, and with rank 0's state."""
        return super().init(ranks().device(home_device(self) if device is None else device))

    def on_init(self) -> None:
        if (job := ranks()).size > 1:
            sizes = {u.name: getattr(u, "samples", None) for u in walk(self) if _loads(u)}
            for rank, theirs in enumerate(job.all_gather(f"start {self.name}", sizes)):
                if theirs != sizes:
                    raise UsageError(
                        f"each rank needs the whole data set, but the samples are {sizes} "
                        f"on rank {job.rank} and {theirs} on rank {rank}"
                    )
            contents = job.broadcast("share the first state", lambda: snapshot.capture(self))
            snapshot.restore(self, contents, "the state of rank 0")

    def save(self, path: snapshot.PathLike) -> None:
        if ranks().rank == 0:
            super().save(path)

    def load(self, path: snapshot.PathLike) -> None:
        """Rank 0 reads the file for all, so the ranks need share no file system."""
        contents = ranks().broadcast("load a snapshot", lambda: snapshot.read(path))
        snapshot.restore(initialised(self), contents, path)

    def _divide(self, job: Ranks) -> None:
        units: list[Any] = list(super().__accel_walk__())
        if any(isinstance(unit, DataParallel) for unit in units[:-1]):
            raise UsageError(f"{self.name} holds another DataParallel: make that a Workflow")
        if not any(map(_loads, units)):
            raise UsageError(
                f"every rank would do the same work: list a loader in {self.name}, "
                "or a unit of your own with a `shard` setting"
            )
        for seed in (unit for unit in units if isinstance(unit, Seed)):
            raise UsageError(
                f"{self.name} cannot weight the ranks' shares of {seed.loss.label}: it needs a "
                "loss unit with outputs `loss` and `gradient`, and a `mean` setting"
            )
        updates = {unit: found for unit in units if (found := _updates(unit))}
        gradients = [gradient for found in updates.values() for gradient in found]
        if updates and not any(map(all_reduce.is_loss, units)):
            raise UsageError(
                f"{self.name} cannot weight the ranks' gradients, as no unit is a loss: "
                "list one with outputs `loss` and `gradient`, and a `mean` setting"
            )
        local: set[int] = set()  # the arrays that depend on this rank's samples
        merged = {id(array) for unit in updates for *_, array in linked(unit)}
        readers = (u for u in units if u in updates or hasattr(u, "__accel_reads_gradients__"))
        first_reader: Any = next(readers, None)
        for unit in units:
            if updates and unit is first_reader:
                self._before[unit] = [all_reduce.AllReduce(arrays=gradients)]
                local -= {id(base_array(gradient)) for gradient in gradients}
            ports = [(port.role, id(base_array(array))) for _, port, array in linked(unit)]
            if _loads(unit) or any(key in local for _, key in ports):
                if "shard" in fields(type(unit)).settings:
                    unit.shard = job.rank, job.size
                local |= {key for role, key in ports if role == "output"}
                merged |= {id(array) for array, _ in all_reduce.tallies(unit).values()}
                self._merge_after(unit)
            elif all_reduce.is_loss(unit):
                raise UsageError(
                    f"{unit.name} must score what a loader of {self.name} gives, but its inputs "
                    "do not depend on one, so every rank would count the same samples"
                )
        kept = state_dict.arrays(members(self))
        unmerged = {key: array for key, array in kept.items() if id(array) not in merged}
        last = next(unit for unit in reversed(units) if not isinstance(unit, Workflow))
        self._after.setdefault(last, []).append(all_reduce.Audit(unmerged=unmerged))

    def _merge_after(self, unit: Any) -> None:
        if (loss := all_reduce.is_loss(unit)) and not hasattr(unit, "mean"):
            raise UsageError(
                f"{unit.name} needs a `mean` setting, to say whether it averages over the batch"
            )
        if loss or all_reduce.tallies(unit):
            recall = all_reduce.Recall(unit=unit)
            arrays = [unit.loss, unit.gradient] if loss else []
            self._before.setdefault(unit, []).append(recall)
            self._after[unit] = [all_reduce.Merge(recall=recall, arrays=arrays)]

    def _spliced(self, order: Iterable[Any]) -> Iterator[Any]:
        for item in order:
            if isinstance(item, Controlled):
                yield attrs.evolve(item, order=list(self._spliced(item.order)))
            else:
                yield from (*self._before.get(item, ()), item, *self._after.get(item, ()))

    def __accel_walk__(self) -> Iterator[BaseUnit]:
        return self._spliced(super().__accel_walk__())

    def __accel_order__(self) -> Sequence[BaseUnit | Controlled]:
        return list(self._spliced(super().__accel_order__()))


def ranks_of(unit: BaseUnit) -> Ranks:
    """The ranks that hold this unit's state in common."""
    return ranks() if any(isinstance(each, DataParallel) for each in walk(unit)) else Ranks()


def _loads(unit: BaseUnit) -> bool:
    """A layer with a `shard`, such as dropout, only follows how its input is divided."""
    is_layer = has_own_backward(unit) or isinstance(unit, DerivedGradient)
    return "shard" in fields(type(unit)).settings and not is_layer


def _updates(unit: BaseUnit) -> list[Array]:
    """An optimiser has the gradient of its state `p` as its input `dp`."""
    ports = unit.ports()
    return [
        array
        for name, port, array in linked(unit)
        if port.role == "input" and name[0] == "d" and name[1:] in ports and ports[name[1:]].kept
    ]
