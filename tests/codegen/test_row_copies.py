"""Short rows are worked on in a copy, which must hold whatever is read before it is written."""

import numpy as np

from accel_sdk.codegen import cpu_turning
from accel_sdk.lang import kernel, parallel
from language.agreement import together


@kernel
def replace_and_sum(x, y):
    for i in parallel(len(x)):
        for k in range(x.shape[1]):
            x[i, k] = 1
            y[i, k] = sum(x[i, m] for m in range(x.shape[1]))


@kernel
def replace_and_spread(x, y):
    for i in parallel(len(x)):
        for k in range(x.shape[1]):
            x[i, k] = 1
            for m in parallel(x.shape[1]):
                y[i, m] += x[i, m]


@kernel
def replace_and_double(x, y):
    for i in parallel(len(x)):
        for k in range(x.shape[1]):
            x[i, k] = 1
            y[i, k] += 2 * x[i, k]


def test_an_inner_loop_sees_the_elements_that_are_yet_to_be_overwritten(opencl):
    x, y = np.full((100, 4), 5, np.float32), np.zeros((100, 4), np.float32)
    kernels = replace_and_sum, replace_and_spread, replace_and_double
    results = together(opencl, [(k, x, y) for k in kernels])
    for (_, got), row in zip(results, ([16, 12, 8, 4], [4, 8, 12, 16], [2] * 4), strict=True):
        assert got.tolist() == [row] * 100


def test_a_row_that_is_only_read_where_it_was_written_is_not_copied_in():
    x = np.zeros((100, 4), np.float32)
    (loop,) = replace_and_double.bind(x, x.copy()).step.program.body
    rows = cpu_turning.short_rows(loop.axes[0], loop.body).rows
    assert {row.start.array.name: row.read for row in rows} == {"x": False, "y": True}
