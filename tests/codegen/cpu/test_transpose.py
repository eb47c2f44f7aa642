"""A parallel loop down columns gives way to the one around it, which runs along memory."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.transpose import serialise_columns
from accel_sdk.lang import kernel, parallel
from codegen.dumps import CPU, after, blank
from language.agreement import LAYOUTS, agree


@kernel
def down_columns(x, y):
    for j in parallel(x.shape[1]):
        peak = max(x[i, j] for i in range(len(x)))
        for i in parallel(len(x)):
            y[i, j] = x[i, j] - peak


@kernel
def along_rows(x, y):
    for i in parallel(len(x)):
        peak = max(x[i, j] for j in range(x.shape[1]))
        for j in parallel(x.shape[1]):
            y[i, j] = x[i, j] - peak


def test_only_a_loop_down_columns_is_made_serial():
    args = blank(99, 99), blank(99, 99)
    assert after(serialise_columns, CPU, down_columns, *args).count("parallel") == 1
    assert not after(serialise_columns, CPU, along_rows, *args)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_values_are_pythons(device, layout):
    x = np.random.default_rng(0).random((9, 70), np.float32)
    agree(device, (down_columns, x, np.zeros_like(x)), layout=layout)
