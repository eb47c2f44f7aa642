"""Activation functions, alone and as the last part of a layer."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, erf, exp, expm1, function, kernel, log1p, parallel, tanh
from accel_sdk.units.common import Host, Results, Steps

Monotonic: TypeAlias = Literal["relu", "softplus", "sigmoid", "tanh", "scaled_tanh"]
Name: TypeAlias = Literal[Monotonic, "gelu", "gelu_tanh", "silu"]

_erf = np.vectorize(math.erf, otypes=[float])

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
    if name == "gelu":
        return 0.5 * z * (1 + erf(z * math.sqrt(0.5)))
    if name == "gelu_tanh":
        return 0.5 * z * (1 + tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z)))
    if name == "silu":
        small = exp(z if z < 0 else -z)  # an overflow would make the derived gradient NaN
        return z * (small if z < 0 else 1) / (1 + small)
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


def is_monotonic(name: Name | None) -> bool:
    """Whether its value tells its derivative, which saves the gradient computing it again."""
    return name is None or name in get_args(Monotonic)


REFERENCES: dict[Name | None, Callable[[Host], Host]] = {
    None: lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "softplus": lambda z: np.logaddexp(z, 0),
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "scaled_tanh": lambda z: HEIGHT * np.tanh(SLOPE * z),
    "gelu": lambda z: z * (1 + _erf(z / 2**0.5)) / 2,
    "gelu_tanh": lambda z: z * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3))) / 2,
    "silu": lambda z: z * np.exp(np.minimum(z, 0)) / (1 + np.exp(-abs(z))),
}
DERIVATIVES: dict[Monotonic | None, Callable[[Host], Host]] = {  # in terms of the value
    None: np.ones_like,
    "relu": lambda y: y > 0,
    "softplus": lambda y: -np.expm1(-y),
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y**2,
    "scaled_tanh": lambda y: HEIGHT * SLOPE * (1 - (y / HEIGHT) ** 2),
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
    """Applies an activation function to each element: `y = function(x)`.

    | `function` | `y` |
    |---|---|
    | "relu" | `max(x, 0)` |
    | "softplus" | `log(1 + exp(x))` |
    | "sigmoid" | `1 / (1 + exp(-x))` |
    | "tanh" | `tanh(x)` |
    | "scaled_tanh" | `1.7159 * tanh(0.6666 * x)` |
    | "silu" | `x * sigmoid(x)` |
    | "gelu" | `x * (1 + erf(x / sqrt(2))) / 2` |
    | "gelu_tanh" | The usual approximation of "gelu" by `tanh` |
    """

    function: Name = "relu"
    x: accel.Array = accel.input("...")
    y: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield activate.bind(self.x, self.y, self.function)

    def reference(self, x: Host) -> Results:
        return {"y": REFERENCES[self.function](x)}

    def backward(self, dy: accel.Array) -> Any:
        if not is_monotonic(self.function):
            return super().backward(dy)
        return self.derive(ActivationGradient, dy=dy)


@accel.define
class ActivationGradient(accel.Unit):
    """The gradient of `Activation`: `dy` times the function's slope, found from its output `y`."""

    function: Monotonic = "relu"
    y: accel.Array = accel.input("...")
    dy: accel.Array = accel.input("...", "y")
    dx: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield activation_gradient.bind(self.y, self.dy, self.dx, self.function)

    def reference(self, y: Host, dy: Host) -> Results:
        return {"dx": dy * DERIVATIVES[self.function](y)}
