"""The fully connected layer."""

import math

import attrs

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel
from accel_sdk.units._common import as_rows, rows
from accel_sdk.units.activation import REFERENCES, Name, activation_gradient, finish_layer
from accel_sdk.units.filling import Filling, fill


def _weights_shape(unit):
    shape = unit.features, math.prod(unit.x.shape[1:])
    return shape[::-1] if unit.transposed else shape


def _scale(unit) -> float:
    if unit.scale is not None:
        return float(unit.scale)
    gain = {"tanh": 9, "scaled_tanh": 9, "sigmoid": 1}.get(unit.activation, 10)
    root = math.sqrt(gain / sum(_weights_shape(unit)))
    return min(0.5, root / 3 if unit.filling == "gaussian" else root)


def _first_weights(unit, shape, rng):
    return fill(unit.filling, _scale(unit), shape, rng)


def _first_bias(unit, shape, rng):
    return fill(
        unit.bias_filling, _scale(unit) if unit.bias_scale is None else unit.bias_scale, shape, rng
    )


def _bias_shape(unit):
    return (unit.features,) if unit.use_bias else None


@accel.define
class Dense(accel.Unit):
    """`y = activation(x @ weights.T + bias)`, with each sample of `x` flattened to D values.

    `weights` are (features, D), or (D, features) if `transposed`. They start as `filling` says,
    at a `scale` of min(0.5, sqrt(C / (D + features))) by default, where C is 10, or 9 for tanh
    and 1 for sigmoid; the root is divided by 3 for a gaussian filling.
    """

    features: int = attrs.field(validator=attrs.validators.gt(0))
    activation: Name | None = None
    use_bias: bool = True
    transposed: bool = False
    filling: Filling = "uniform"
    scale: float | None = None
    bias_filling: Filling = "uniform"
    bias_scale: float | None = None
    seed: int | None = None
    x: accel.Array = accel.input("B ...")
    y: accel.Array = accel.output("B features")
    weights: accel.Array = accel.parameter(_weights_shape, init=_first_weights)
    bias: accel.Array = accel.parameter(_bias_shape, init=_first_bias)

    def steps(self):
        x = yield from rows(self, self.x)
        yield accel.matmul.bind(x, self.weights if self.transposed else self.weights.T, self.y)
        if self.use_bias or self.activation:
            yield finish_layer.bind(self.y, self.bias if self.use_bias else None, self.activation)

    def reference(self, x, weights, bias=None):
        weights = weights if self.transposed else weights.T
        z = x.reshape(len(x), len(weights)) @ weights + (bias if self.use_bias else 0)
        return {"y": REFERENCES[self.activation][0](z)}

    def backward(self, dy):
        return self.derive(DenseGradient, dy=dy)


@kernel
def sum_columns(x, y):
    for j in parallel(x.shape[1]):
        y[j] = sum(x[i, j] for i in range(x.shape[0]))


@accel.define
class DenseGradient(accel.Unit):
    """The gradients of `Dense`, summed over the batch. Without `need_dx` there is no `dx`."""

    features: int = attrs.field(validator=attrs.validators.gt(0))
    activation: Name | None = None
    use_bias: bool = True
    transposed: bool = False
    need_dx: bool = True
    x: accel.Array = accel.input("B ...")
    y: accel.Array = accel.input("B features", "x")
    dy: accel.Array = accel.input("B features", "x")
    weights: accel.Array = accel.input(_weights_shape, "x")
    dx: accel.Array = accel.output(lambda unit: unit.x.shape if unit.need_dx else None)
    dweights: accel.Array = accel.output(_weights_shape)
    dbias: accel.Array = accel.output(_bias_shape)

    def steps(self):
        delta, weights, dweights = self.dy, self.weights, self.dweights
        if self.activation:
            delta = self.scratch(delta.shape, delta.dtype)
            yield activation_gradient.bind(self.y, self.dy, delta, self.activation)
        x = yield from rows(self, self.x)
        if self.transposed:
            yield accel.matmul.bind(x.T, delta, dweights)
        else:
            yield accel.matmul.bind(delta.T, x, dweights)
        if self.use_bias:
            yield sum_columns.bind(delta, self.dbias)
        if self.need_dx:
            yield accel.matmul.bind(
                delta, weights.T if self.transposed else weights, as_rows(self.dx)
            )

    def reference(self, x, y, dy, weights):
        delta = dy * REFERENCES[self.activation][1](y)
        weights = weights.T if self.transposed else weights
        dweights = delta.T @ x.reshape(len(x), weights.shape[1])
        results = {"dweights": dweights.T if self.transposed else dweights}
        if self.use_bias:
            results["dbias"] = delta.sum(0)
        if self.need_dx:
            results["dx"] = (delta @ weights).reshape(x.shape)
        return results
