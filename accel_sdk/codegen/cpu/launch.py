"""Binds a program: how many items share each stage, and which stages take one launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.cpu.nodes import Binding, grain_of
from accel_sdk.codegen.module import Launcher, Signature
from accel_sdk.codegen.stages import MAX_GROUPS, Stage, Staged
from accel_sdk.protocols import Driver, Launch, View

_REMEMBERED_FITS = 64


@attrs.frozen(kw_only=True)
class StagePlan:
    number: int
    merges: bool  # its copies, under the next number
    joins: int  # the number of the first stage from which on it need wait for none
    operations: Callable[[Mapping[str, Any]], int]
    requests: Sequence[Callable[[Binding], None]]


class _Fit(NamedTuple):
    """The host's choices for some shapes and strides."""

    uniforms: dict[str, Any]
    scratch_bytes: int
    spans: dict[Stage, list[tuple[Any, Any, int]]]  # of each run of stages, under its first


@attrs.frozen(kw_only=True)
class CpuKernel:
    """One entry point, which runs the stages whose numbers are from `first` to `last`."""

    name: str
    signature: Signature
    staged: Staged
    plans: Mapping[Stage, StagePlan]
    binding: Callable[..., Binding]  # with what is known of the device
    bounds: Sequence[str]  # the uniforms that are ends of loops
    requests: Sequence[Callable[[Binding], None]]  # that come before any stage's
    _fitted: dict[Hashable, _Fit] = attrs.field(init=False, factory=dict)

    def _fit_stage(self, stage: Stage, binding: Binding) -> None:
        plan, cores, binding.items = self.plans[stage], binding.cores, 1
        binding.grain = 1
        if not isinstance(stage.work, tuple):
            uniforms, axes = binding.uniforms, stage.work.axes
            cost, trips = plan.operations(uniforms), ir.estimate_trips(axes, uniforms)
            if any(ir.trips(axis, uniforms) is None for axis in axes):
                cost = trips = max(cost, cores * binding.chunk)
            binding.operations, binding.trips = cost, trips
            binding.items = max(min(cost // binding.chunk, trips, MAX_GROUPS), 1)
        for request in plan.requests:
            request(binding)
        items = binding.items - binding.items % cores if binding.items > cores else binding.items
        binding.set(stage.groups, items)
        binding.set(
            grain_of(stage.groups), binding.grain if binding.trips > items * binding.grain else 1
        )

    def _fit(self, views: Sequence[View], uniforms: Mapping[str, Any]) -> _Fit:
        """Remembered, as the steps of a plan are often alike but for their arrays."""
        bounds = {name: uniforms[name] for name in self.bounds}
        key = *bounds.values(), *[(view.shape, view.strides) for view in views]
        if (found := self._fitted.get(key)) is None:
            by_array = dict(zip(self.signature.arrays, views, strict=True))
            binding = self.binding(
                views=by_array, uniforms=bounds, scratch_bytes=self.staged.scratch_bytes
            )
            for request in self.requests:
                request(binding)
            for stage in self.plans:
                self._fit_stage(stage, binding)
            if len(self._fitted) >= _REMEMBERED_FITS:
                self._fitted.clear()
            found = self._fitted[key] = _Fit(bounds, binding.scratch_bytes, {})
        return found

    def _spans(self, run: Sequence[Stage], uniforms: Mapping[str, Any]) -> list[Any]:
        """Stages that are too small to share, or independent, take one launch between them."""
        spans: list[list[int]] = []  # first, last, groups
        for stage in run:
            plan, groups = self.plans[stage], int(uniforms[stage.groups.name])
            if spans and (groups == spans[-1][2] == 1 or plan.joins <= spans[-1][0]):
                spans[-1][1:] = plan.number, max(groups, spans[-1][2])
            else:
                spans.append([plan.number, plan.number, groups])
            if groups > 1 and plan.merges:
                spans.append([plan.number + 1, plan.number + 1, groups])
        return [(np.int32(first), np.int32(last), groups) for first, last, groups in spans]

    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch:
        chosen, scratch_bytes, spans = self._fit(views, uniforms)
        values = {**uniforms, **chosen}
        scratch = driver.allocate(scratch_bytes) if scratch_bytes else None
        arguments = [*self.signature.arguments(views, values), scratch]

        def launches(run: Sequence[Stage]) -> list[Launch]:
            if run[0] not in spans:
                spans[run[0]] = self._spans(run, values)
            return [
                launcher(self.name, [*arguments, first, last], groups, 1)
                for first, last, groups in spans[run[0]]
            ]

        return self.staged.sequence(launches, values, driver, scratch)
