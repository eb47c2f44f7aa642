"""Elementary functions and loads leave an innermost loop only if that changes nothing."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.invariants import hoist_invariants, vary_conditions
from accel_sdk.lang import cos, exp, kernel, parallel
from codegen.dumps import CPU, after, blank, has, in_dialect
from language.agreement import assert_same, on_device


@kernel
def outer(a, b, y):
    for i in parallel(len(a)):
        for j in range(len(b)):
            half = a[i] / 2
            y[i, j] = cos(half) * cos(b[j])


@kernel
def overwritten(a, b, y):
    for i in parallel(len(a)):
        for j in range(len(b)):
            y[i, j] = exp(-y[i, 0]) + b[j]


@kernel
def after_the_first(a, b, y):
    for i in parallel(len(a)):
        for j in range(1, len(b)):
            y[i, j] = exp(-y[i, 0]) + b[j]


@kernel
def reassigned(a, b, y):
    for i in parallel(len(a)):
        for j in range(len(b)):
            t = a[i]
            if b[j] > 0.5:
                t = b[j]
            y[i, j] = exp(t)


@kernel
def conditional(a, b, y):
    for i in parallel(len(a)):
        for j in range(len(b)):
            if i + 1 < len(a):
                y[i, j] = exp(a[i + 1])


@kernel
def far(a, b, y):
    for i in parallel(len(a)):
        for j in range(len(b)):
            if i * 2**40 < len(a):
                y[i, j] = a[i * 2**40] * b[j]


@kernel
def chosen(a, b, y):
    for i in parallel(len(a)):
        for j in range(len(b)):
            y[i, j] = b[j] if a[i] > 0.5 and b[j] > 0.5 else 2


@kernel
def switched(a, b, y):
    for i, k in parallel(y.shape[0], y.shape[1]):
        for j in range(len(b)):
            if i < 5:
                y[i, k, j] = a[i, k] * b[j]


def divided(x, d, y):
    for i in parallel(len(x)):
        y[i] = x[i] / d


def by_constants(x, y):
    for i in parallel(len(x)):
        y[i, 0], y[i, 1] = x[i] / 4, x[i] / 1e-40


def dividing(x, d, y):
    for i in parallel(len(x)):
        y[i] = d / x[i]


fast = kernel(fastmath=True)


def hoisted(body, a_pass=hoist_invariants, simd="#pragma omp simd"):
    return after(a_pass, in_dialect(CPU, simd=simd), body, blank(99), blank(99), blank(99, 99))


def test_a_function_of_the_outer_index_is_computed_once_if_the_loop_runs():
    expected = """
        if 0 < b_n0:
            a_item: f32 = a[i]
            ...
            same: f32 = cos(half)
            ...
                y[i, j] = same * cos(b[j])
    """
    assert has(hoisted(outer), expected)


def test_a_load_leaves_its_branch_with_a_bounds_check():
    expected = """
        a_item: f32 = 0.0
        if (0 <= (i + 1)) && ((i + 1) < a_n0):
            a_item = a[i + 1]
    """
    assert has(hoisted(conditional), expected)


def test_what_may_change_stays():
    assert hoisted(after_the_first) is None
    assert has(hoisted(reassigned), "y[i, j] = exp(t_3)")


def test_an_invariant_condition_becomes_a_test_of_the_index_only_for_omp_simd():
    assert "lane < until" in hoisted(chosen, vary_conditions)
    assert hoisted(chosen, vary_conditions, simd="") is None
    assert hoisted(after_the_first, vary_conditions) is None


def test_a_load_that_unswitching_made_certain_waits_for_its_loop_to_run():
    schedule, args = in_dialect(CPU, simd="#pragma omp simd"), (blank(9, 9), blank(99))
    expected = """
        if 0 < b_n0:
            a_item: f32 = a[i, k]
    """
    assert has(after(vary_conditions, schedule, switched, *args, blank(9, 9, 99)), expected)


@pytest.mark.parametrize("body", [outer, overwritten, reassigned, conditional, far, chosen])
@pytest.mark.parametrize("columns", [1, 7, 300])
def test_the_values_are_pythons(device, body, columns):
    rng = np.random.default_rng(0)
    a, b, y = rng.random(70, "f4"), rng.random(columns, "f4"), rng.random((70, columns), "f4")
    expected = y.copy()
    body.__wrapped__(a, b, expected)
    body(a, b, result := device.array(y))
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6)


def test_only_fastmath_inverts_a_divisor_and_only_one_that_does_not_change():
    args = blank(99), np.float32(3), blank(99)
    text = after(hoist_invariants, CPU, fast(divided), *args)
    assert has(text, "inverse: f32 = 1.0 / (d * scale)")
    assert "= (x[i] * inverse) * scale" in text
    assert after(hoist_invariants, CPU, kernel(divided), *args) is None
    assert after(hoist_invariants, CPU, fast(dividing), *args) is None


def test_a_constant_is_inverted_at_once_unless_that_would_overflow():
    text = after(hoist_invariants, CPU, fast(by_constants), blank(99), blank(99, 2))
    assert "x[i] * 0.25" in text
    assert "(x[i] * inverse) * scale" in text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_reciprocal_is_close_for_divisors_of_any_size(cpu, dtype):
    kind, body = np.finfo(dtype), fast(divided)
    sizes = [0, 3 * kind.smallest_subnormal, kind.tiny / 3, kind.tiny, 0.1, 1, 7]
    sizes += [kind.max / 9, kind.max / 7, kind.max, np.inf, np.nan]
    x = np.array([*sizes, *(-size for size in sizes)] * 3, dtype)
    for d in x[: 2 * len(sizes)]:
        _, y = on_device(cpu, body, x, d, x)
        with np.errstate(all="ignore"):
            expected = x / d
        finite = np.isfinite(expected)
        assert_same(y[~finite], expected[~finite])
        # It rounds twice, and the true quotient once, each by half a unit in the last place.
        np.testing.assert_allclose(y, expected, rtol=1.5 * kind.eps, atol=kind.smallest_subnormal)
