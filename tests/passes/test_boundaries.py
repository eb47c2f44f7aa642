"""Where a loop's tests of its index all go one way, and what is left of its body there."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.ir.text import show
from accel_sdk.lang import kernel, parallel
from accel_sdk.passes.boundaries import interior
from codegen.dumps import blank, has
from language.agreement import LAYOUTS, agree, assert_same, on_device

FAR = 2**62


@kernel
def wrapped(x, y, k):
    for i in parallel(len(x)):
        y[i] = x[(i + k) % len(x)]


@kernel
def clamped(x, y, k):
    for i in parallel(len(x)):
        y[i] = x[max(i - 1, 0)] - x[min(2 * i, len(x) - 1)]


@kernel
def shifted(x, y, k):
    for i in parallel(len(x)):
        if i + k >= 0 and i + k < len(x):
            y[i] = x[i + k]


@kernel
def windowed(x, y, k):
    for i in parallel(len(x)):
        for j in range(-2, k % 5):
            if 0 <= i - j < len(x):
                y[i] += x[i - j]


@kernel
def squared(x, y, k):
    for i in parallel(len(x)):
        y[i] = x[i * i % len(x)]


@kernel
def drifting(x, y, k):
    shift = 1
    for i in range(len(x)):
        y[i] = x[(i + shift) % len(x)]
        shift += 3


@kernel
def doubled(y):
    for i in range(FAR - 50, FAR + 50):
        y[i - (FAR - 50)] = y[0] + 1 if 2 * i > 0 else 7


def inside(body):
    loop = ir.find(body.bind(blank(99), blank(99), 1).program.body, ir.Parallel, ir.For)[0]
    found = interior(loop.axis if isinstance(loop, ir.For) else loop.axes[0], loop.body)
    return found and show(found.body)


def test_an_index_neither_wraps_nor_is_clamped_in_the_interior():
    assert has(inside(wrapped), "y[i] = x[i + k]")
    assert has(inside(clamped), "y[i] = x[i - 1] - x[2 * i]")


@pytest.mark.parametrize("body", [shifted, windowed])
def test_the_interior_takes_the_arm_that_uses_memory(body):
    assert "if " not in inside(body)
    assert "x[i" in inside(body)


@pytest.mark.parametrize("body", [squared, drifting])
def test_an_index_that_steps_unevenly_has_no_interior(body):
    assert inside(body) is None


@pytest.mark.parametrize("layout", LAYOUTS[:3])
@pytest.mark.parametrize("length", [1, 2, 70])
def test_the_values_are_pythons(device, layout, length):
    x = np.random.default_rng(0).random(length, "f4")
    bodies, shifts = (wrapped, clamped, shifted, windowed, drifting), (0, 3, -3, 99, FAR, -FAR)
    agree(device, *((body, x, x[::-1].copy(), k) for body in bodies for k in shifts), layout=layout)


def test_an_index_that_overflows_still_wraps(device):
    (expected,) = on_device(accel.device("numpy"), doubled, np.zeros(100, "i8"))
    assert_same(*on_device(device, doubled, np.zeros(100, "i8")), expected)
