"""Layers that standardise their input."""

import math
from typing import Any

import attrs
import numpy as np
from attrs.validators import ge, le

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel, sqrt
from accel_sdk.units.common import Host, Results, Steps, as_float, viewed, widened


@kernel
def layer_norm(x, weights, bias, y, epsilon):
    for i in parallel(x.shape[:-1]):
        centred = x[i] - x[i].mean()
        y[i] = centred * (1 / sqrt(np.mean(centred**2) + epsilon)) * weights + bias


@accel.define
class LayerNorm(accel.Unit):
    """Layer normalisation, over the last axis.

    `y = (x - mean) / sqrt(variance + epsilon) * weights + bias`, with each row's own mean and
    variance. `weights` start at 1, and `bias` at 0.
    """

    epsilon: float = attrs.field(default=1e-5, validator=ge(0))
    x: accel.Array = accel.input("... C")
    y: accel.Array = accel.output("... C")
    weights: accel.Array = accel.parameter("C", init=1)
    bias: accel.Array = accel.parameter("C")

    def steps(self) -> Steps:
        yield layer_norm.bind(self.x, self.weights, self.bias, self.y, as_float(self.epsilon))

    def reference(self, x: Host, weights: Host, bias: Host) -> Results:
        centred = x - _row_means(x)
        return {"y": centred / np.sqrt(_row_means(centred**2) + self.epsilon) * weights + bias}


@kernel
def rms_norm(x, weights, y, epsilon):
    for i in parallel(x.shape[:-1]):
        y[i] = x[i] * (1 / sqrt(np.mean(x[i] ** 2) + epsilon)) * weights


@accel.define
class RMSNorm(accel.Unit):
    """Root mean square normalisation, over the last axis.

    `y = x / sqrt(mean(x**2) + epsilon) * weights`, where `weights` start at 1.
    """

    epsilon: float = attrs.field(default=1e-5, validator=ge(0))
    x: accel.Array = accel.input("... C")
    y: accel.Array = accel.output("... C")
    weights: accel.Array = accel.parameter("C", init=1)

    def steps(self) -> Steps:
        yield rms_norm.bind(self.x, self.weights, self.y, as_float(self.epsilon))

    def reference(self, x: Host, weights: Host) -> Results:
        return {"y": x / np.sqrt(_row_means(x**2) + self.epsilon) * weights}


@kernel
def batch_statistics(rows, mean, variance):
    mean[:] = rows.mean(0)
    variance[:] = np.mean((rows - mean) ** 2, 0)


@kernel
def moving_average(running, value, momentum, gain):
    running += momentum * (gain * value - running)


@kernel
def standardise(x, mean, variance, weights, bias, y, epsilon):
    for i in parallel(y.shape):  # as one loop, it fuses with a convolution before it
        c = i[-1]
        y[i] = (x[i] - mean[c]) * (weights[c] / sqrt(variance[c] + epsilon)) + bias[c]


def _wide(unit: "BatchNorm") -> np.dtype[Any]:
    return widened(unit.x)


@accel.define
class BatchNorm(accel.Unit):
    """Batch normalisation, for each channel along the last axis.

    `y = (x - mean) / sqrt(variance + epsilon) * weights + bias`.

    - `training`: if True, it uses the batch's own mean and variance, and updates the running `mean`
      and `variance`. If False, it uses the running ones, and leaves them alone.
    - `momentum`: how far each run moves the running values towards the batch's, from 0 to 1. The
      running variance is unbiased.
    """

    epsilon: float = attrs.field(default=1e-5, validator=ge(0))
    momentum: float = attrs.field(default=0.1, validator=[ge(0), le(1)])
    training: bool = True
    x: accel.Array = accel.input("B ... C")
    y: accel.Array = accel.output("B ... C")
    weights: accel.Array = accel.parameter("C", init=1)
    bias: accel.Array = accel.parameter("C")
    mean: accel.Array = accel.state("C", _wide)
    variance: accel.Array = accel.state("C", _wide, init=1, within=(0, math.inf))

    def steps(self) -> Steps:
        count, channels = math.prod(self.x.shape[:-1]), self.x.shape[-1]
        mean, variance, wide = self.mean, self.variance, _wide(self)
        if self.training and count:
            mean, variance = self.scratch(channels, wide), self.scratch(channels, wide)
            yield batch_statistics.bind(
                (yield from viewed(self, self.x, count, channels)), mean, variance
            )
            momentum = as_float(self.momentum)
            yield moving_average.bind(self.mean, mean, momentum, 1.0)
            yield moving_average.bind(self.variance, variance, momentum, count / max(count - 1, 1))
        arrays = self.x, mean, variance, self.weights, self.bias, self.y
        yield standardise.bind(*arrays, as_float(self.epsilon))

    def reference(self, x: Host, weights: Host, bias: Host, mean: Host, variance: Host) -> Results:
        results, axes, count = {}, tuple(range(x.ndim - 1)), math.prod(x.shape[:-1])
        running = {"mean": mean, "variance": variance}
        if self.training and count:
            mean = x.sum(axes) / count
            variance = ((x - mean) ** 2).sum(axes) / count
            seen = {"mean": mean, "variance": variance * count / max(count - 1, 1)}
            results = {n: old + self.momentum * (seen[n] - old) for n, old in running.items()}
        y = (x - mean) / np.sqrt(variance + self.epsilon) * weights + bias
        return running | results | {"y": y}


def _row_means(x: Host) -> Any:
    return x.sum(-1, keepdims=True) / max(x.shape[-1], 1)
