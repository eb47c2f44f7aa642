"""What a gradient stores, and the loops that it is made of."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.lang import kernel, parallel
from gradients.differences import check, on
from gradients.programs import PROGRAMS, normal


def in_place(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2]) - 1e-4 * u[1:-1] ** 3
    return np.sum(u**2)


def swapping(u, rate, steps):
    v = u.copy()
    for _ in range(steps):
        for i in parallel(range(1, len(u) - 1)):
            v[i] = u[i] + rate * (u[i + 1] - 2 * u[i] + u[i - 1]) + 1e-4 * np.sin(u[i])
        u, v = v, u
    return np.sum(u**2)


def each_on_its_own(u, rate, steps):
    for i in parallel(len(u)):
        for _ in range(steps):
            u[i] += 1e-3 * rate * np.sin(u[i])
    return np.sum(u**2)


def until(u, rate, steps):
    time = 0.0
    while time < steps - 0.5:
        u, time = u + 1e-3 * rate * np.sin(u), time + 1
    return np.sum(u**2)


def bound(function, *args, wrt):
    return accel.value_and_grad(kernel(function), wrt).bind(*on(accel.device("numpy"), args))


def held(step):
    return sum(step.layouts[name].nbytes for name in step.variant.own)


@pytest.mark.slow
@pytest.mark.parametrize("function", [in_place, swapping, each_on_its_own, until])
def test_ten_thousand_steps_hold_at_most_250_states(cpu, function):
    args = normal(2000), 0.1, 10_000
    assert held(bound(function, *args, wrt=("u", "rate"))) <= 250 * args[0].nbytes
    check(cpu, function, args[0][:40], *args[1:], primal_on=cpu)


def test_a_linear_loop_stores_no_step():
    function, (u, rate, _) = PROGRAMS["heat"]
    assert held(bound(function, u, rate, 100, wrt="u")) <= 6 * u.nbytes


def test_the_gradient_of_a_product_is_two_products():
    def product(a, b):
        return np.sum(np.tanh(a @ b))

    body = bound(product, normal(9, 8), normal(8, 7), wrt=("a", "b")).program.body
    assert sum(bool(ir.contraction(loop)) for loop in ir.find(body, ir.Parallel)) == 3


@pytest.mark.parametrize(
    "name", ["heat", "swapped_buffers", "long_reaction", "convolution", "pairs", "attention"]
)
def test_an_index_that_can_be_inverted_needs_no_atomics(name):
    function, args = PROGRAMS[name]
    wrt = function.__code__.co_varnames[0]
    assert not ir.find(bound(function, *args, wrt=wrt).program.body, ir.Atomic)


def test_small_parameters_of_much_data_are_summed_in_blocks(device):
    function, _ = PROGRAMS["mixture"]
    args = normal(1100, 17), normal(5, 17), 0.1 * normal(5, 17), normal(5)
    step = bound(function, *args, wrt=("mean", "log_scale"))
    assert any("part" in name for name in step.variant.own)
    check(device, function, *args, wrt=("mean", "log_scale"))
