"""Kinds of fault that users of similar software have reported."""

import functools
from collections.abc import Iterator

import attrs
import numpy as np

from accel_conformance.checks.batching import Check
from accel_conformance.checks.layers import regressions as r
from accel_conformance.checks.recipes import run_quoted
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import Example

_QUICK = (
    *(r.mixed_layouts, r.empty_arrays, r.prime_sizes, r.offsets_past_32_bits, r.scalar_types),
    *(r.floor_division, r.nan_in_max, r.float64_precision, r.no_hidden_float64, r.wrong_dtype),
    *(r.aliasing, r.index_out_of_range, r.host_reuse, r.threads, r.absent_device),
)
_PROCESSES = (r.teardown, r.fork)
_SLOW = (r.loops_past_32_bits, r.cache_race)


def _kernels(context: Context) -> Iterator[Example]:
    """Most of what the quick functions launch."""
    row, matrix = np.ones((2, 2), np.float32)[0], np.ones((2, 2), np.float32)
    for a, b, gain in (
        (row, row.copy(), 1.0),
        (row, row.copy(), 1),
        (row, row.copy(), np.float32(1)),
        (row, row.copy(), np.int8(1)),
        (row, row, 1.0),
        (matrix, matrix.copy(), 1.0),
        (matrix, matrix, 1.0),
    ):
        yield Example.of(r.combine, a, b, gain, a.copy())
    yield Example.of(r.combine, matrix, matrix, 1.0, matrix)
    yield Example.of(r.root, *np.ones((2, 2), np.float64))
    yield Example.of(r.divide, *np.ones((4, 2), np.int32))
    yield Example.of(r.extremes, matrix, matrix.copy())
    yield Example.of(r.scatter, np.zeros(2, np.int64), row)


def checks(level: Level) -> Iterator[Check]:
    for function in (*_QUICK, *_PROCESSES, *_SLOW * (level == "full")):
        check = Check(function.__name__.replace("_", "-"), functools.partial(run_quoted, function))
        yield attrs.evolve(check, group="quick", kernels=_kernels) if function in _QUICK else check
