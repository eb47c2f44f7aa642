"""A division by what a loop does not change is a product, with the same results."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.division import divide_by_multiplying
from accel_sdk.lang import kernel, parallel
from codegen.dumps import CPU, after, blank
from language.agreement import together


@kernel
def divided(x, q, r, n):
    for i in parallel(len(x)):
        q[i] = x[i] // n
        r[i] = x[i] % n


@kernel
def in_order(x, q, r, n):
    for i in range(1, len(x)):
        q[i] = x[i] // n
        r[i] = x[i] % n + (r[i - 1] & 0)


@kernel
def by_a_counter(x, q, r, n):
    m = n
    for i in range(len(x)):
        q[i] = x[i] // m
        m += 1


def text(body, dtype):
    arrays = (blank(99, dtype=dtype) for _ in range(3))
    return after(divide_by_multiplying, CPU, body, *arrays, np.dtype(dtype).type(7))


def test_the_plain_loop_is_kept_for_a_divisor_that_is_not_positive():
    fast, plain = text(divided, "i4").split("else:")
    assert "if 0 < n:" in fast
    assert "floor_divide_by_halves_i32(" in fast
    assert "_by_" not in plain


def test_a_changing_divisor_floats_and_narrow_integers_are_left():
    assert text(by_a_counter, "i4") is text(divided, "f4") is text(divided, "i2") is None


@pytest.mark.parametrize("body", [divided, in_order])
@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
def test_quotients_and_remainders_are_numpys(device, body, dtype):
    kind, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = [0, 1, 2, 3, 7, 2**16, kind.max // 2, kind.max // 2 + 1, kind.max - 1, kind.max]
    edges += [-1, -7, kind.min, kind.min + 1] if kind.min else []
    divisors = np.array(edges, dtype)
    x = np.concatenate([divisors, divisors, rng.integers(kind.min, kind.max, 200, dtype)])
    calls = [(body, x, np.zeros_like(x), np.zeros_like(x), n) for n in divisors]
    for n, (_, q, r) in zip(divisors, together(device, calls), strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal([q[1:], r[1:]], [x[1:] // n, x[1:] % n], f"by {n}")
