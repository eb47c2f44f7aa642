"""Where multiply-adds are fused, for a compiler that takes no pragma for it."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.fma import contract_multiply_adds
from accel_sdk.lang import exp, kernel, parallel
from codegen.dumps import CPU, after, blank, in_dialect

FUSING = in_dialect(CPU, contract="", fma="fma($a, $b, $c)")


def signs(a, b, c, y):
    for i in parallel(len(a)):
        y[0, i] = a[i] * b[i] + c[i]
        y[1, i] = c[i] + a[i] * b[i]
        y[2, i] = a[i] * b[i] - c[i]
        y[3, i] = c[i] - a[i] * b[i]


@kernel
def grow(x):
    for i in parallel(len(x)):
        x[i] = 2 * exp(x[i]) + 1


def fused(schedule, body, dtype="f4"):
    arrays = *(blank(9, dtype=dtype) for _ in "abc"), blank(4, 9, dtype=dtype)
    return (after(contract_multiply_adds, schedule, body, *arrays) or "").count("fma(")


def test_an_authors_arithmetic_is_fused_only_in_floats_under_fastmath():
    assert fused(FUSING, kernel(fastmath=True)(signs)) == 4
    assert fused(FUSING, kernel(fastmath=True)(signs), "i4") == 0
    assert fused(FUSING, kernel(signs)) == 0
    assert fused(CPU, kernel(fastmath=True)(signs)) == 0


def test_an_elementary_function_is_fused_and_what_is_around_it_is_not():
    helpers, body = FUSING.generate([grow.bind(blank(9)).program]).source.split("grow_kernel", 1)
    assert "fma(" in helpers
    assert "fma(" not in body


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_sign_is_kept(device, dtype):
    a, b, c = (np.full(40, value, dtype) for value in (3, 5, 2))
    y = device.empty((4, 40), dtype)
    kernel(fastmath=True)(signs)(a, b, c, y)
    assert y.numpy().T.tolist() == [[17, 17, 13, -13]] * 40
