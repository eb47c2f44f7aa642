"""A program's stages as launches: which go together, and how they are bound."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import stages
from accel_sdk.codegen.gpu.nodes import Uniforms
from accel_sdk.codegen.module import Launcher, Signature
from accel_sdk.codegen.stages import Stage
from accel_sdk.protocols import Capturable, Driver, Launch, View


@attrs.frozen
class Entry:
    """An entry point, and the size of its groups."""

    name: str
    size: int
    signature: Signature


@attrs.frozen
class Run:
    """One launch, with the uniforms and the bytes of scratch that only it needs."""

    entry: Entry
    groups: int
    values: Uniforms = attrs.Factory(dict)
    nbytes: int = 0


Plan: TypeAlias = Callable[[Uniforms, Sequence[View]], list[Run]]


def iterations(axes: Sequence[ir.Range], uniforms: Uniforms) -> int | None:
    counts = [ir.trips(axis, uniforms) for axis in axes]
    return None if None in counts else math.prod(count or 0 for count in counts)


def batches(order: stages.Order) -> list[list[Stage]]:
    """The stages, with flat loops together where they follow one another and need not wait."""
    found: list[list[Stage]] = [[]]
    for node in order:
        if not isinstance(node, Stage):
            found += [*batches(node.order), []]
        elif all(stages.independent(node, stage) for stage in found[-1]):
            found[-1].append(node)
        else:
            found.append([node])
    return [batch for batch in found if batch]


@attrs.frozen
class GpuKernel:
    staged: stages.Staged
    plans: Mapping[Stage, Plan]

    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Uniforms
    ) -> Launch:
        runs = {stage: plan(uniforms, views) for stage, plan in self.plans.items()}
        counts = {stage.groups.name: np.int64(r.groups) for stage in runs for r in runs[stage]}
        extra = max((run.nbytes for each in runs.values() for run in each), default=0)
        nbytes = self.staged.scratch_bytes + extra
        scratch = driver.allocate(nbytes) if nbytes else None

        def launch(stage: Stage, run: Run) -> Launch:
            values = {**uniforms, **counts, **run.values, stage.groups.name: np.int64(run.groups)}
            arguments = [*run.entry.signature.arguments(views, values), scratch]
            return launcher(run.entry.name, arguments, run.groups, run.entry.size)

        def launches(following: Sequence[Stage]) -> list[Launch]:
            each = [launch(stage, run) for stage in following for run in runs.get(stage, ())]
            if len(each) != 1 and isinstance(driver, Capturable):
                return [driver.capture(each)]  # which a whole plan's capture can take apart again
            return each

        return self.staged.sequence(launches, {**uniforms, **counts}, driver, scratch)
