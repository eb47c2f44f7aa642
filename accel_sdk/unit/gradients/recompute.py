"""Finds the values that a unit's arrays had during its run.

Ports hold their last values. Scratch, and outputs before they were overwritten, are computed again.
The earlier values of state are lost.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from accel_sdk.errors import UsageError
from accel_sdk.runtime.builtin import copy
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.unit.gradients.trace import Trace, Variable

Allocate: TypeAlias = Callable[[Layout], Array]
Version: TypeAlias = tuple[Variable, int]  # a variable, after so many calls have written to it

_USE_A_COPY = "copy it to an output first and compute from that"


class Values:
    """Appends to `steps` what the `needs` take. Each is a call's position and an argument."""

    def __init__(
        self, trace: Trace, needs: Iterable[tuple[int, str]], allocate: Allocate, steps: list[Step]
    ) -> None:
        self.trace, self.allocate, self.steps = trace, allocate, steps
        self._arrays: dict[Version, Array] = {}
        self._unused: dict[Variable, Array] = {}
        self._needs = set(needs)
        self._kept = self._missing(self._needs)
        for at in self._calls_to_repeat():
            self._repeat(at)

    def argument(self, at: int, name: str) -> Array:
        """For the call at this position. Unless it is among the needs, only its shape is right."""
        layout, version = self.trace.calls[at].arrays[name], self._version(at, name)
        if (at, name) in self._needs:
            return self._view(version, layout)
        variable, array = version[0], version[0].array
        if array is None or array.layout.storage.unreadable or not variable.can_view(layout, array):
            array = self._any(variable)
        return variable.view(layout, array)

    def _version(self, at: int, name: str) -> Version:
        variable = self.trace.of(self.trace.calls[at].arrays[name])
        return variable, self.trace.versions[at][variable]

    def _is_held(self, variable: Variable, count: int) -> bool:
        # A private array may have been made by `steps`, and then the run filled another.
        lasts = variable.role not in ("scratch", "private") or not count
        return variable.array is not None and lasts and count == self.trace.last[variable]

    def _is_lost(self, variable: Variable, count: int) -> bool:
        return variable.role not in ("output", "scratch") and not self._is_held(variable, count)

    def _missing(self, needs: Iterable[tuple[int, str]]) -> set[Version]:
        """Those that have to be computed."""
        missing = set()
        for at, name in sorted(needs):
            variable, count = version = self._version(at, name)
            if self._is_lost(*version):
                advice = "make it `scratch`" if variable.role == "private" else _USE_A_COPY
                raise UsageError(
                    f"the gradient needs {variable.label} as {self.trace.calls[at].step.name} "
                    f"found it, but the run overwrites it: {advice}, or write a `backward`"
                )
            if count and not self._is_held(*version):
                missing.add(version)
        return missing

    def _calls_to_repeat(self) -> list[int]:
        missing, positions = set(self._kept), []
        for at, call in reversed([*enumerate(self.trace.calls)]):
            before = {name: self._version(at, name) for name in call.writes}
            if wanted := [name for name, (v, count) in before.items() if (v, count + 1) in missing]:
                positions.append(at)
                # What it only updates on the side, such as a running mean, may have any value.
                lost = [name for name in call.reads if self._is_lost(*self._version(at, name))]
                idle = set(lost).difference(call.reads_for(wanted)) if lost else ()
                # It may write only part of an array, so the rest has to be there already.
                missing |= self._missing((at, n) for n in (*call.reads, *wanted) if n not in idle)
        return positions[::-1]

    def _repeat(self, at: int) -> None:
        call, targets = self.trace.calls[at], dict[Variable, Array]()
        for variable, count in dict.fromkeys(self._version(at, name) for name in call.writes):
            old = self._arrays.get((variable, count))
            if old is None or (variable, count) in self._kept:
                targets[variable] = self.allocate(variable.layout)
                old = variable.array if self._is_lost(variable, count) else old
                if old is not None:
                    self.steps.append(copy.bind(old, targets[variable]))
            else:
                targets[variable] = old
            self._arrays[variable, count + 1] = targets[variable]
        arrays = {}
        for name, layout in call.arrays.items():
            variable, _ = version = self._version(at, name)
            is_target = variable in targets
            arrays[name] = (
                variable.view(layout, targets[variable])
                if is_target
                else self._view(version, layout)
            )
        self.steps.append(call.bind(arrays))

    def _view(self, version: Version, layout: Layout) -> Array:
        variable, array = version[0], self._arrays.get(version)
        if variable.array is not None and (self._is_held(*version) or self._is_lost(*version)):
            if variable.can_view(layout, variable.array):
                array = variable.array
            elif array is None:
                array = self._arrays[version] = self.allocate(variable.layout)
                self.steps.append(copy.bind(variable.array, array))
        return variable.view(layout, self._any(variable) if array is None else array)

    def _any(self, variable: Variable) -> Array:
        if variable not in self._unused:
            self._unused[variable] = self.allocate(variable.layout)
        return self._unused[variable]
