"""Kinds of fault that users of similar software have reported."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import accel_sdk as accel
from accel_conformance.layers import reported as r
from accel_conformance.scripts import standalone
from accel_conformance.trial import Check, Level, Trial

_QUICK = (
    *(r.mixed_layouts, r.empty_arrays, r.prime_sizes, r.offsets_past_32_bits, r.scalar_types),
    *(r.floor_division, r.nan_in_max, r.float64_precision, r.no_hidden_float64, r.wrong_dtype),
    *(r.aliasing, r.index_out_of_range, r.host_reuse, r.threads, r.absent_device),
)
_PROCESSES = (r.teardown, r.fork)
_SLOW = (r.loops_past_32_bits, r.cache_race)


def _run(function: Callable[[accel.Device], object], trial: Trial) -> None:
    with trial.example(lambda: standalone(function, trial.device)):
        function(trial.device)
    trial.score.decided += 1


def checks(level: Level) -> Iterator[Check]:
    for function in (*_QUICK, *_PROCESSES, *_SLOW * (level == "full")):
        name = function.__name__.replace("_", "-")
        yield Check(name, functools.partial(_run, function), "quick" * (function in _QUICK))
