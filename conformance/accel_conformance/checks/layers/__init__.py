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
    about: str
    checks: Callable[[Level], Iterable[Check]]
    after: tuple[str, ...] = ()

    def named(self, level: Level) -> dict[str, Check]:
        return {f"{self.name}/{check.name}": check for check in self.checks(level)}


LAYERS = (
    Layer("memory", "Transfers, views, copies, and the arguments of a launch", memory.checks),
    Layer(
        "primitives",
        "Each operator, function and cast on its own",
        primitives.checks,
        after=("memory",),
    ),
    Layer(
        "reductions",
        "Sums, extremes, atomics, matrix products and random numbers",
        reductions.checks,
        after=("primitives",),
    ),
    Layer(
        "constructs",
        "Loops, branches, indexing and array statements",
        constructs.checks,
        after=("primitives",),
    ),
    Layer(
        "kernels",
        "Randomly generated kernels",
        random_kernels.checks,
        after=("reductions", "constructs"),
    ),
    Layer(
        "gradients",
        "Derived gradients, against finite differences",
        gradients.checks,
        after=("reductions", "constructs"),
    ),
    Layer("units", "Every installed unit", units.checks, after=("reductions",)),
    Layer(
        "workflows",
        "Randomly generated workflows, in every mode",
        workflows.checks,
        after=("units",),
    ),
    Layer("faults", "Bugs that similar software has had", faults.checks, after=("memory",)),
)


def all_checks(level: Level) -> dict[str, Check]:
    return {name: check for layer in LAYERS for name, check in layer.named(level).items()}
