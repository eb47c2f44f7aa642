"""Elementary functions leave an innermost loop only if that changes nothing."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.invariants import hoist_invariant_functions
from accel_sdk.lang import cos, exp, kernel, parallel
from codegen.dumps import CPU, after, blank, has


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


def hoisted(body):
    return after(hoist_invariant_functions, CPU, body, blank(99), blank(99), blank(99, 99))


def test_a_function_of_the_outer_index_is_computed_once_if_the_loop_runs():
    expected = """
        if 0 < b_n0:
            half: f32 = a[i] / 2.0
            cos: f32 = cos(half)
            ...
                y[i, j] = cos * cos(b[j])
    """
    assert has(hoisted(outer), expected)


@pytest.mark.parametrize("body", [overwritten, reassigned, conditional])
def test_what_may_change_or_not_run_stays(body):
    assert hoisted(body) is None


@pytest.mark.parametrize("body", [outer, overwritten, reassigned, conditional])
@pytest.mark.parametrize("columns", [1, 7, 300])
def test_the_values_are_pythons(device, body, columns):
    rng = np.random.default_rng(0)
    a, b, y = rng.random(70, "f4"), rng.random(columns, "f4"), rng.random((70, columns), "f4")
    expected = y.copy()
    body.__wrapped__(a, b, expected)
    body(a, b, result := device.array(y))
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6)
