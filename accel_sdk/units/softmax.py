"""Softmax over the last axis."""

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import argmax, exp, kernel, parallel
from accel_sdk.units.common import Host, Results, Steps


@kernel
def softmax(x, y, winner):
    classes = x.shape[-1]
    for i in parallel(x.shape[:-1]):
        peak = max(x[i, k] for k in range(classes))
        winner[i] = argmax(x[i, k] for k in range(classes))
        total = sum(exp(x[i, k] - peak) for k in range(classes))
        for k in parallel(classes):
            y[i, k] = exp(x[i, k] - peak) / total


@accel.define
class Softmax(accel.Unit):
    """Turns `x` into probabilities `y`, along the last axis.

    `argmax` is the position of the largest, the first of any tie.
    """

    x: accel.Array = accel.input("... C")
    y: accel.Array = accel.output("... C")
    argmax: accel.Array = accel.output("...", np.int32)

    def steps(self) -> Steps:
        yield softmax.bind(self.x, self.y, self.argmax)

    def reference(self, x: Host) -> Results:
        rise = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        winner = x.argmax(-1) if x.shape[-1] else np.zeros(x.shape[:-1], int)
        return {"y": rise / rise.sum(-1, keepdims=True), "argmax": winner}

    def backward(self, dy: accel.Array) -> "SoftmaxGradient":
        return self.derive(SoftmaxGradient, dy=dy)


@kernel
def softmax_gradient(y, dy, dx):
    classes = y.shape[-1]
    for i in parallel(y.shape[:-1]):
        mean = sum(y[i, k] * dy[i, k] for k in range(classes))
        for k in parallel(classes):
            dx[i, k] = y[i, k] * (dy[i, k] - mean)


@accel.define
class SoftmaxGradient(accel.Unit):
    """The gradient of `Softmax`: `dx = y * (dy - sum(y * dy))`, over the last axis."""

    y: accel.Array = accel.input("... C")
    dy: accel.Array = accel.input("... C", "y")
    dx: accel.Array = accel.output("... C")

    def steps(self) -> Steps:
        yield softmax_gradient.bind(self.y, self.dy, self.dx)

    def reference(self, y: Host, dy: Host) -> Results:
        return {"dx": y * (dy - (y * dy).sum(-1, keepdims=True))}
