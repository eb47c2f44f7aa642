"""Activation functions, alone and as the last part of a layer."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, exp, expm1, function, kernel, log1p, parallel, tanh
from accel_sdk.units.common import Host, Results, Steps

Name: TypeAlias = Literal["relu", "softplus", "sigmoid", "tanh", "scaled_tanh"]

HEIGHT, SLOPE = 1.7159, 0.6666  # LeCun's: the scaled tanh takes ±1 to ±1


@function
def activated(name, z):
    if name == "relu":
        return max(z, 0)
    if name == "softplus":
        return max(z, 0) + log1p(exp(-abs(z)))
    if name == "sigmoid":
        return 1 / (1 + exp(-z))
    if name == "tanh":
        return tanh(z)
    if name == "scaled_tanh":
        return HEIGHT * tanh(SLOPE * z)
    return z


@function
def derivative(name, y):
    """From the function's value, so that its argument need not be kept."""
    if name == "relu":
        return y > 0
    if name == "softplus":
        return -expm1(-y)
    if name == "sigmoid":
        return y * (1 - y)
    if name == "tanh":
        return 1 - y * y
    return HEIGHT * SLOPE - SLOPE / HEIGHT * y * y


# Each function, and its derivative in terms of its value.
REFERENCES: dict[Name | None, tuple[Callable[[Host], Host], Callable[[Host], Host]]] = {
    None: (lambda z: z, np.ones_like),
    "relu": (lambda z: np.maximum(z, 0), lambda y: y > 0),
    "softplus": (lambda z: np.logaddexp(z, 0), lambda y: -np.expm1(-y)),
    "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), lambda y: y * (1 - y)),
    "tanh": (np.tanh, lambda y: 1 - y**2),
    "scaled_tanh": (
        lambda z: HEIGHT * np.tanh(SLOPE * z),
        lambda y: HEIGHT * SLOPE * (1 - (y / HEIGHT) ** 2),
    ),
}


@kernel
def activate(x, y, name: Const):
    for i in parallel(y.shape):
        y[i] = activated(name, x[i])


@kernel
def finish_layer(y, bias, name: Const):
    for i in parallel(y.shape):
        y[i] = activated(name, y[i] if bias is None else y[i] + bias[i[-1]])


@kernel
def activation_gradient(y, dy, dx, name: Const):
    for i in parallel(dx.shape):
        dx[i] = dy[i] * derivative(name, y[i])


@accel.define
class Activation(accel.Unit):
    """`y = f(x)`, where `function` names f.

    "relu" is max(x, 0), "softplus" is log(1 + exp(x)), "sigmoid" is 1 / (1 + exp(-x)), and
    "scaled_tanh" is 1.7159 tanh(0.6666 x), beside the plain "tanh".
    """

    function: Name = "relu"
    x: accel.Array = accel.input("...")
    y: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield activate.bind(self.x, self.y, self.function)

    def reference(self, x: Host) -> Results:
        return {"y": REFERENCES[self.function][0](x)}

    def backward(self, dy: accel.Array) -> "ActivationGradient":
        return self.derive(ActivationGradient, dy=dy)


@accel.define
class ActivationGradient(accel.Unit):
    """`dx = dy * f'`, with f' computed from the activation's output `y`."""

    function: Name = "relu"
    y: accel.Array = accel.input("...")
    dy: accel.Array = accel.input("...", "y")
    dx: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield activation_gradient.bind(self.y, self.dy, self.dx, self.function)

    def reference(self, y: Host, dy: Host) -> Results:
        return {"dx": dy * REFERENCES[self.function][1](y)}
