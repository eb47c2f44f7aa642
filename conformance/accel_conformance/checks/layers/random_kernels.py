"""Random kernels: exact ones against plain Python, and ones with library functions by bounds."""

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import accel_sdk as accel
from accel_conformance.checks.batching import Check
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.fuzzing import ARRAY_THEMES, Case, draw, draw_arrays, shrink
from accel_conformance.inputs.fuzzing.shrinking import C
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.oracle.compare import ConformanceError

_THEMES = {  # the quick level takes the first three of each
    "branches": ("elementwise", "transposes", "scatter"),
    "loops": ("columns", "locals", "sweeps"),
    "nesting": ("teams", "totals", "choices", "rows"),
    "everything": ("anything", "steps", "products"),
}
_FULL_THEMES = _THEMES | {"plain loops": ("nests", "stencils", "nests")}
_RUNS = (3_000, ""), (50_000, "m"), (50_000, "n")  # operations, and which size is long
_INEXACT_BUDGET = 3_000
_KINDS: tuple[values.Kind, ...] = ("normal", "small", "special")
_ARRAY_PROGRAMS = 6
_CUTS = 40  # simpler kernels to try: each costs a build


def _exactly(context: Context, case: Case) -> None:
    with context.example(lambda: case.script(context.device.spec)):
        context.score.decided += case.check(context.device)


def _within_bounds(context: Context, case: Case) -> None:
    for kind in _KINDS:
        case.example(kind).check(context)


def check_shrinking(test: Callable[[C], None], case: C) -> None:
    failures: list[ConformanceError] = []

    def fails(case: C) -> bool:
        try:
            test(case)
        except ConformanceError as failure:
            if not failures or type(failure.__cause__) is type(failures[0].__cause__):
                failures.append(failure)
                return True
        return False

    if fails(case):
        shrink(case, fails, _CUTS)
        raise failures[-1]


def _cases(themes: tuple[str, ...], real: str, context: Context) -> tuple[list[Case], list[Case]]:
    rng = random.Random(int(context.rng().integers(2**63)))
    fetches = context.device.info.fetching_atomics
    programs = [
        draw(rng, theme, real, fetches=fetches)
        for theme in context.by_level(themes[:3], themes * 3)
    ]
    exact = [p.case(rng, budget, long=long) for p in programs for budget, long in _RUNS]
    inexact = [
        draw(rng, theme, real, inexact=True).case(rng, _INEXACT_BUDGET)
        for theme in context.by_level(themes[:1], themes * 2)
    ]
    return exact, inexact


def _kernels(themes: tuple[str, ...], real: str, context: Context) -> Iterator[Example]:
    return (case.example() for cases in _cases(themes, real, context) for case in cases)


def _programs(themes: tuple[str, ...], real: str, context: Context) -> None:
    context.device.require(np.dtype(real))
    for test, cases in zip((_exactly, _within_bounds), _cases(themes, real, context), strict=True):
        for case in cases:
            check_shrinking(partial(test, context), case)


def _in_numpy(theme: str, real: str, context: Context) -> None:
    context.device.require(np.dtype(real))
    rng = random.Random(int(context.rng().integers(2**63)))
    for program in [draw_arrays(rng, theme, real) for _ in range(_ARRAY_PROGRAMS)]:
        for budget, long in _RUNS:
            try:
                check_shrinking(partial(_exactly, context), program.case(rng, budget, long=long))
            except ConformanceError as failure:
                if not isinstance(failure.__cause__, accel.KernelError):  # no device's fault
                    raise


def checks(level: Level) -> Iterator[Check]:
    reals = ["float32"] + ["float64"] * (level == "full")
    groups = _FULL_THEMES if level == "full" else _THEMES
    for (name, themes), real in itertools.product(groups.items(), reals):
        run, kernels = partial(_programs, themes, real), partial(_kernels, themes, real)
        yield Check(f"{name}/{real}", run, kernels=kernels)
    for theme, real in itertools.product(ARRAY_THEMES if level == "full" else (), reals):
        yield Check(f"{theme}/{real}", partial(_in_numpy, theme, real))
