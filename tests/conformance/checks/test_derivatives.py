"""`check_kernel` holds a gradient to finite differences of the kernel that it comes from."""

import runpy
from typing import NamedTuple

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_kernel
from accel_sdk import lang
from accel_sdk.lang import function, kernel, parallel

X = np.random.default_rng(0).standard_normal(9).astype(np.float32)


@kernel
def energy(x, k):
    return 0.5 * k * np.sum((x[1:] - x[:-1]) ** 2) + np.max(x)


energy_gradient = accel.grad(energy, "x")


@kernel
def descend(x, k):
    x -= 0.1 * energy_gradient(x, k)


@kernel
def squash(x, y):
    for i in parallel(len(x)):
        y[i] = np.tanh(x[i] * y[i])


@function
def softplus(x):
    return np.log1p(np.exp(x))


@softplus.custom_vjp
def _(x, g):
    return g / (1 + np.exp(x))  # the sign of the exponent is wrong


@kernel
def misruled(x):
    return sum(softplus(x[i]) for i in range(len(x)))


@function
def held(x):
    return lang.stop_gradient(x)


@kernel
def stopped(x):
    return sum(x[i] * held(x[i]) for i in range(len(x)))


class Spring(NamedTuple):
    x: np.ndarray
    k: float


@kernel
def spring_energy(spring):
    return spring.k * np.sum(spring.x**2)


def test_a_right_gradient_passes_at_every_size():
    check_kernel(energy_gradient, X, 2.0, device="numpy", examples=2)


@pytest.mark.parametrize(
    ("derived", "args"),
    [
        (accel.value_and_grad(energy, ("x", "k")), (X, 2.0)),
        (accel.vjp(squash, ("x", "y"), of="y"), (X, X + 1, X + 2)),
        (accel.vjp(energy_gradient, "x"), (X, 2.0, X + 1)),
        (accel.grad(spring_energy, "spring"), (Spring(X, 2.0),)),
        (energy_gradient, (np.ones(5, np.float32), 2.0)),
        (accel.grad(stopped, "x"), (X,)),
        (descend, (X, 2.0)),
    ],
    ids=["value", "written", "second", "struct", "tie", "stopped", "caller"],
)
def test_each_kind_of_gradient_passes(derived, args):
    check_kernel(derived, *args, device="numpy", examples=0)


@pytest.mark.parametrize(
    ("derived", "args"),
    [
        (accel.grad(misruled, "x"), (X,)),
        (accel.value_and_grad(misruled, ("x",)), (X,)),
        (accel.vjp(misruled, "x"), (X, 3.0)),
    ],
)
def test_a_wrong_rule_fails_with_a_script_that_fails_again(derived, args, tmp_path):
    with pytest.raises(AssertionError, match=r"misruled is wrong: .* dx is") as caught:
        check_kernel(derived, *args, device="numpy", examples=0)
    (path := tmp_path / "example.py").write_text(caught.value.script)
    with pytest.raises(AssertionError) as again:
        runpy.run_path(str(path))
    assert again.value.reason == caught.value.reason


def test_a_gradient_that_differences_cannot_tell_does_not_pass():
    @kernel
    def undefined(x):
        return np.sum(np.sqrt(x))

    with pytest.raises(AssertionError, match="not smooth or not finite"):
        check_kernel(accel.grad(undefined, "x"), X, device="numpy", examples=0)
