"""The suite. A layer runs only if those that it comes `after` have no failure that blocks it."""

from collections.abc import Callable, Iterable

import attrs

from accel_conformance.checks.batching import Check
from accel_conformance.inputs.context import Level

from . import (
    constructs,
    faults,
    gradients,
    memory,
    primitives,
    random_kernels,
    reductions,
    units,
    workflows,
)


@attrs.frozen
class Layer:
    name: str
    checks: Callable[[Level], Iterable[Check]]
    after: tuple[str, ...] = ()

    def named(self, level: Level) -> dict[str, Check]:
        return {f"{self.name}/{check.name}": check for check in self.checks(level)}


LAYERS = (
    Layer("memory", memory.checks),
    Layer("primitives", primitives.checks, after=("memory",)),
    Layer("reductions", reductions.checks, after=("primitives",)),
    Layer("constructs", constructs.checks, after=("primitives",)),
    Layer("kernels", random_kernels.checks, after=("reductions", "constructs")),
    Layer("gradients", gradients.checks, after=("reductions", "constructs")),
    Layer("units", units.checks, after=("reductions",)),
    Layer("workflows", workflows.checks, after=("units",)),
    Layer("faults", faults.checks, after=("memory",)),
)


def all_checks(level: Level) -> dict[str, Check]:
    return {name: check for layer in LAYERS for name, check in layer.named(level).items()}
