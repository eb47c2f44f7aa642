"""Random kernels with branches, loops and nested parallelism."""

from __future__ import annotations

import functools
import itertools
import random
from collections.abc import Iterator

import numpy as np
from hypothesis import strategies as st

from accel_conformance import values
from accel_conformance.kernels import Example, compile_together
from accel_conformance.layers.grammar import Statement, Writer, source
from accel_conformance.scripts import define
from accel_conformance.trial import SEEDS, Check, Level, Trial
from accel_conformance.verdict import ConformanceError

_FEATURES = {
    "branches": ("branches",),
    "loops": ("branches", "loops"),
    "nesting": ("nesting",),
    "everything": ("branches", "loops", "nesting"),
}
_CUTS = 40  # simpler kernels to try: each costs a build

Inputs = tuple[values.Kind, int, int, int]


def _example(trial: Trial, loop: Statement, dtypes: str, inputs: Inputs) -> Example:
    kind, rows, columns, seed = inputs
    rng, (real, whole) = trial.rng(seed), map(np.dtype, dtypes.split())
    x, m = (values.filled(kind, (rows, columns), dtype, rng) for dtype in (real, whole))
    y, n, row_y = (
        values.poison(*each) for each in ((x.shape, real), (x.shape, whole), ((rows, 2), real))
    )
    row_n, bins = values.poison((rows,), whole), np.zeros(4, np.int32)
    return Example.of(define(source(loop)), x, m, 0.75, y, n, row_y, row_n, bins)


def _check(trial: Trial, loop: Statement, dtypes: str) -> None:
    failed: list[Inputs] = []

    def test(inputs: Inputs) -> None:
        failed.append(inputs)
        _example(trial, loop, dtypes, inputs).check(trial)
        failed.pop()

    kinds: st.SearchStrategy[values.Kind] = st.sampled_from(("normal", "small", "special"))
    try:
        trial.explore(
            st.tuples(kinds, st.integers(1, 70), st.integers(1, 20), SEEDS),
            test,
            trial.by_level(3, 5),
        )
        test(("normal", 67, 5, 0))
    except ConformanceError as failure:
        raise _shrunk(trial, loop, dtypes, failed[-1], failure) from None


def _shrunk(
    trial: Trial, loop: Statement, dtypes: str, inputs: Inputs, failure: ConformanceError
) -> ConformanceError:
    cuts = loop.simpler()
    for _ in range(_CUTS):
        if (cut := next(cuts, None)) is None:
            break
        try:
            _example(trial, cut, dtypes, inputs).check(trial)
        except ConformanceError as simpler:
            failure, cuts = simpler, cut.simpler()
    return failure


def _programs(features: tuple[str, ...], dtypes: str, trial: Trial) -> None:
    trial.device.require(np.dtype(dtypes.split()[0]))
    writer = Writer(random.Random(int(trial.rng().integers(2**63))), features)
    loops = [writer.loop() for _ in range(trial.by_level(2, 8))]
    compile_together(trial, (_example(trial, x, dtypes, ("small", 2, 2, 0)) for x in loops))
    for loop in loops:
        _check(trial, loop, dtypes)


def checks(level: Level) -> Iterator[Check]:
    pairs = {"float32": "f4 i4"} | ({"float64": "f8 i8"} if level == "full" else {})
    for (name, features), real in itertools.product(_FEATURES.items(), pairs):
        yield Check(f"{name}/{real}", functools.partial(_programs, features, pairs[real]))
