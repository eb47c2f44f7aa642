"""A kernel that calls on the host, as the steps before, during and after each such call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.protocols import Launch
from accel_sdk.runtime.launch.call import Call, OpaqueCall
from accel_sdk.runtime.launch.step import Step, chain
from accel_sdk.runtime.memory.layout import Layout


class Series(Step):
    def __init__(self, first: Call) -> None:
        self.name, self.device, self.first = first.name, first.device, first
        self.arguments = arguments = first.arguments
        self.steps: list[Step] = [first]
        for call, variant in first.variant.rest:
            given = {name: arguments[array] for name, array in call.arrays.items()}
            given |= {name: formulas.evaluate(f, arguments) for name, f in call.scalars.items()}
            self.steps.append(OpaqueCall(call.callee, self.device, given))
            self.steps.append(Call(self.name, self.device, variant, arguments))

    @property
    def result(self) -> Any:
        return self.first.result

    def _visible(self, layouts: Sequence[Layout]) -> list[Layout]:
        own = [self.arguments[name].layout for name in self.first.temporaries]
        return [layout for layout in layouts if layout not in own]

    @property
    def reads(self) -> Sequence[Layout]:
        return self._visible([layout for step in self.steps for layout in step.reads])

    @property
    def writes(self) -> Sequence[Layout]:
        return self._visible([layout for step in self.steps for layout in step.writes])

    @property
    def form(self) -> Hashable:
        return self.first.form

    def given(self, changes: Mapping[str, Any]) -> Step:
        step = self.first.given(changes)
        return Series(step) if isinstance(step, Call) and step.variant.rest else step

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        if launch := self.first.implementation():
            return lambda: launch
        working = (s for s in self.steps if not isinstance(s, Call) or s.program.body)
        finishers = [step.prepare(programs) for step in working]
        return lambda: chain([*(finish() for finish in finishers), *self.first.printing()])
