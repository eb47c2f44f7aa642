"""Which values get memory, and what loops a statement becomes."""

import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.ir.text import show
from accel_sdk.lang import kernel
from language.in_numpy import bound, function_of


@pytest.mark.parametrize(
    "text",
    [
        "np.sqrt((a - b) ** 2 + x).T[1:] * 2",
        "t = np.exp(a)\nt / (1 + t)",
        "np.where(a > 0, a, np.zeros_like(a)).sum(1) + np.arange(m)",
        "np.maximum(2 * a @ square + x, 0)",
        "a[a > 0] *= b[a > 0]\na[b < 0].sum()",
        "a[1:, 1:] -= np.outer(a[1:, 0], a[0, 1:])",
        "for _ in range(m):\n    y[1:] = x[:-1]\n    x, y = y, x",
        "for i in parallel(n):\n    d = points[i] / np.linalg.norm(points[i])\n    points[i] = d",
    ],
)
def test_a_chain_allocates_nothing_but_its_result(text):
    step = bound(text)
    assert not step.temporaries
    assert not ir.find(step.program.body, ir.Local)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("a - a.mean(0)", [(70,)]),
        ("a -= a[0]", [(70,)]),
        ("x[1:] = x[:-1]", [(69,)]),
        ("t = np.exp(x)\nt[1:] - t[:-1]", [(70,)]),
        ("d = x + 1\nx[0] = 0\nd * 2", [(70,)]),
        ("a @ square + b @ square", [(50, 70)]),
    ],
)
def test_what_is_repeated_or_overwritten_is_stored(text, shapes):
    step = bound(text)
    assert [step.arguments[name].shape for name in step.temporaries] == shapes


def test_a_product_keeps_the_form_that_schedules_block():
    (loop,) = ir.find(bound("np.maximum(h * a @ square + x, 0)").program.body, ir.Parallel)
    assert ir.contraction(loop)


def test_rows_become_the_same_statements_as_scalars():
    text = show(bound("for i in parallel(n):\n    points[i] *= h").program.body)
    stores = [line.strip() for line in text.splitlines()[1:]]
    assert stores == [f"points[i, {k}] = points[i, {k}] * h" for k in range(3)]


def test_independent_iterations_become_the_parallel_loop():
    (loop,) = bound("for i in range(m):\n    b[i, 1:] = a[i, 1:] - a[i, :-1]").program.body
    assert len(loop.axes) == 2


def test_a_time_loop_goes_inside_where_each_element_needs_only_its_own_past():
    text = "for j in range(1, n):\n    a[:, j] += a[:, j - 1]\n    b[:, j] = a[:, j] * j"
    (loop,) = bound(text).program.body
    assert (type(loop), *map(type, loop.body)) == (ir.Parallel, ir.For)


@pytest.mark.parametrize(("n", "outermost"), [(70, ir.Parallel), (70_000, ir.For)])
def test_only_small_statements_share_a_launch(n, outermost):
    function = function_of("for t in range(m):\n    y[:] = x[::-1] * h\n    x += y")
    (loop,) = kernel(function).bind(np.ones(n), np.ones(n), 9, 0.5).step.program.body[-1:]
    assert type(loop) is outermost


def test_a_costly_scalar_stays_outside_the_loop_over_elements():
    body = bound("for t in range(m):\n    scale = np.sin(h * t)\n    a += scale * b").program.body
    for loop in ir.find(body, ir.Parallel):
        assert not loop.axes[1:] or "sin(" not in show(loop.body)
