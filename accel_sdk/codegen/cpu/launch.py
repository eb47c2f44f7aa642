"""Binds a program: how many items share each stage, and which stages take one launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.cpu.nodes import Binding
from accel_sdk.codegen.module import Launcher, Signature
from accel_sdk.codegen.stages import MAX_GROUPS, Stage, Staged
from accel_sdk.protocols import Driver, Launch, View


@attrs.frozen(kw_only=True)
class StagePlan:
    number: int
    merges: bool  # its copies, under the next number
    joins: int  # the number of the first stage from which on it need wait for none
    operations: Callable[[Mapping[str, Any]], int]
    requests: Sequence[Callable[[Binding], None]]


@attrs.frozen(kw_only=True)
class CpuKernel:
    """One entry point, which runs the stages whose numbers are from `first` to `last`."""

    name: str
    signature: Signature
    staged: Staged
    plans: Mapping[Stage, StagePlan]
    binding: Callable[..., Binding]  # with what is known of the device

    def fit(self, stage: Stage, binding: Binding) -> None:
        plan, cores, binding.items = self.plans[stage], binding.cores, 1
        if not isinstance(stage.work, tuple):
            uniforms, axes = binding.uniforms, stage.work.axes
            cost, trips = plan.operations(uniforms), ir.estimate_trips(axes, uniforms)
            if any(ir.trips(axis, uniforms) is None for axis in axes):
                cost = trips = max(cost, cores * binding.chunk)
            binding.operations, binding.trips = cost, trips
            binding.items = max(min(cost // binding.chunk, trips, MAX_GROUPS), 1)
        for request in plan.requests:
            request(binding)
        items = binding.items
        binding.set(stage.groups, items - items % cores if items > cores else items)

    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch:
        by_array, values = dict(zip(self.signature.arrays, views, strict=True)), dict(uniforms)
        binding = self.binding(
            views=by_array, uniforms=values, scratch_bytes=self.staged.scratch_bytes
        )
        for stage in self.plans:
            self.fit(stage, binding)
        scratch = driver.allocate(binding.scratch_bytes) if binding.scratch_bytes else None
        arguments = [*self.signature.arguments(views, values), scratch]

        def launches(run: Sequence[Stage]) -> list[Launch]:
            """Stages that are too small to share, or independent, take one launch between them."""
            spans: list[list[int]] = []  # first, last, groups
            for stage in run:
                plan, groups = self.plans[stage], int(values[stage.groups.name])
                if spans and (groups == spans[-1][2] == 1 or plan.joins <= spans[-1][0]):
                    spans[-1][1:] = plan.number, max(groups, spans[-1][2])
                else:
                    spans.append([plan.number, plan.number, groups])
                if groups > 1 and plan.merges:
                    spans.append([plan.number + 1, plan.number + 1, groups])
            return [
                launcher(self.name, [*arguments, np.int32(first), np.int32(last)], groups, 1)
                for first, last, groups in spans
            ]

        return self.staged.sequence(launches, values, driver, scratch)
