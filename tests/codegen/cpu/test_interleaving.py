"""Dense short rows get constant strides, and any others the plain loop."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from accel_sdk.codegen.cpu.interleaving import version_interleaved
from accel_sdk.lang import kernel, parallel
from codegen.dumps import CPU, after, blank, has
from language.agreement import LAYOUTS, agree, assert_same, in_python


@kernel
def mixed(rgb, out):
    for i in parallel(len(out)):
        out[i, 0] = rgb[i, 0] + rgb[i, 2]
        out[i, 1] = rgb[i, 1] * 3


@kernel
def gathered(rgb, out):
    for i in parallel(len(out)):
        out[i] = rgb[2 * i, 0] + rgb[2 * i, 1]


@kernel
def rotated(x, y):
    for i in parallel(len(y)):
        y[i, 0] = x[i, 1]
        if x[i, 2] > y[i, 0]:
            y[i, 1] = x[i, 0]
        y[i, 2] = y[i, 1]
        y[i, 0] = max(y[i, 0], x[i, 2])


@kernel
def offset(x, y, s):
    for i in parallel(len(y) - s):
        y[i, 0] = x[i + s, 1]
        y[i + s, 1] = x[i, 0]


def test_whole_rows_get_a_dense_version():
    text = after(version_interleaved, CPU, mixed, blank(99, 3), blank(99, 2))
    assert has(text, "if (rgb.strides[0] == 3) && (out.strides[0] == 2):")


def test_rows_that_are_skipped_do_not():
    assert after(version_interleaved, CPU, gathered, blank(99, 2), blank(40)) is None


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("columns", [3, 4])
def test_both_versions_are_right(device, layout, columns):
    rgb = np.random.default_rng(0).integers(0, 256, (203, columns), np.uint8)
    agree(device, (mixed, rgb, np.zeros((203, 2), np.uint8)), layout=layout)


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4", "i8"])
def test_fields_keep_the_order_of_their_loads_and_stores(device, dtype):
    assert after(version_interleaved, CPU, rotated, *(blank(99, 3, dtype=dtype) for _ in "xy"))
    x, y = np.random.default_rng(0).integers(0, 3, (2, 203, 3)).astype(dtype)
    agree(device, (rotated, x, y))
    rotated(both := device.array(x), both)
    rotated.python(x, x)
    assert_same(both.numpy(), x)


def test_fields_may_come_from_different_rows(device):
    x, y = np.random.default_rng(0).integers(0, 9, (2, 203, 2), "i4")
    agree(device, (offset, x, y, 0), (offset, x, y, 5))


def test_rows_that_overlap_can_be_read(cpu):
    x, y = sliding_window_view(np.arange(500, dtype="f4"), 5)[::3], np.zeros((166, 3), "f4")
    _, expected = in_python(rotated, x, y)
    rotated(x, y)
    assert_same(y, expected)
