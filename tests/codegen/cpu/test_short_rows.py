"""Short rows are worked on in a copy, which must hold whatever is read before it is written."""

import numpy as np

from accel_sdk.codegen.cpu.short_rows import transpose_short_rows
from accel_sdk.lang import kernel, parallel
from codegen.dumps import CPU, after, blank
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
    text = after(transpose_short_rows, CPU, replace_and_double, blank(100, 4), blank(100, 4))
    assert "transpose(&y[first, 0]" in text
    assert "transpose(&x[first, 0]" not in text
