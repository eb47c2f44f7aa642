"""Linkers: the ways to run a plan's launches."""

import abc
import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from accel_sdk.errors import NumericError
from accel_sdk.protocols import Launch
from accel_sdk.runtime.launch.step import replay
from accel_sdk.unit.declare.base import BaseUnit, linked, path_of
from accel_sdk.unit.execute.plan import Plan


class Linker(abc.ABC):
    """Decides how a plan's launches are run: all at once, say, or timed one by one.

    A subclass sets `name` and defines `link`. Each workflow makes one instance of its own, and
    gives it every plan that it is about to run.
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """The passes or tags to run, whatever the mode's query says."""
    refuses: ClassVar[tuple[str, ...]] = ()
    """The passes or tags never to run."""
    history: ClassVar[bool] = False
    """Set it to check the passes: each plan then has `before`, and its IR is verified."""

    @abc.abstractmethod
    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        """Returns a function of no arguments that runs `plan` once.

        `launches` has such a function for each of `plan.tasks`, which queues it on the device.
        """


class Replay(Linker):
    """Queues the launches and never waits: as one graph, where the driver has those."""

    name = "replay"

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        return replay(plan.device, launches)


class NanGuard(Linker):
    """Looks at each unit's ports as soon as it has run."""

    name = "nan_guard"
    refuses = ("fast_run",)  # ports have to exist to be looked at

    def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
        pairs = zip(plan.tasks, launches, strict=True)
        groups = itertools.groupby(pairs, lambda pair: pair[0].units[-1:])
        stages = [(units, [launch for _, launch in group]) for units, group in groups]
        hosts = [unit for unit in plan.units[:1] if not stages or unit not in stages[0][0]]

        def run() -> None:
            for units, own in ((hosts, ()), *stages):
                for launch in own:
                    launch()
                for unit in units:
                    _guard(unit)

        return run


def _faults(unit: BaseUnit, *roles: str) -> Iterator[str]:
    for name, port, array in linked(unit):
        if port.role in roles and array.placement is not None and array.dtype.kind == "f":
            values = array.numpy()
            if (bad := ~np.isfinite(values)).any():
                first = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
                where = f"{path_of(unit)}.{name}"
                share = f"{bad.sum()} of {bad.size} not finite"
                yield f"{where} has {values[first]} at {first} ({share})"


def _guard(unit: BaseUnit) -> None:
    for fault in _faults(unit, "output", "state", "parameter"):
        cause = next(_faults(unit, "input"), None)
        raise NumericError(
            f"{fault}; its input {cause}" if cause else f"{fault}, from finite inputs"
        )
