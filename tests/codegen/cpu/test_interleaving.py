"""Dense short rows get constant strides, and any others the plain loop."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.interleaving import version_interleaved
from accel_sdk.lang import kernel, parallel
from codegen.dumps import CPU, after, blank, has
from language.agreement import LAYOUTS, agree


@kernel
def mixed(rgb, out):
    for i in parallel(len(out)):
        out[i, 0] = rgb[i, 0] + rgb[i, 2]
        out[i, 1] = rgb[i, 1] * 3


@kernel
def gathered(rgb, out):
    for i in parallel(len(out)):
        out[i] = rgb[2 * i, 0] + rgb[2 * i, 1]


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
