"""The fully connected layer."""

import math
from functools import partial
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.units import layer
from accel_sdk.units.common import Host, Results, Shape, Steps, must, viewed
from accel_sdk.units.layer import Layer, LayerGradient, first_bias, first_weights


def _are_extents(value: Any) -> bool:
    parts = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(part, int | np.integer) and part > 0 for part in parts)


@accel.define
class DenseBase(layer.Affine):
    features: int | tuple[int, ...] = attrs.field(validator=must("positive integers", _are_extents))
    batch_axes: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    x: accel.Array = accel.input("B ...")

    @staticmethod
    def example(draw: Any) -> dict[str, Any]:
        features = draw.choice(draw.size(), (2, draw.size()))
        return {"features": features, "batch_axes": draw.choice(1, 2)}


def _features(unit: DenseBase) -> Shape:
    features = unit.features
    return tuple(map(int, features)) if isinstance(features, tuple | list) else (int(features),)


def _sizes(unit: DenseBase) -> tuple[int, int, int]:
    """The number of samples, of values in each, and of neurons."""
    shape, axes = unit.x.shape, unit.batch_axes
    if len(shape) < axes:
        raise accel.ShapeError(
            f"{unit.name}.x has shape {shape}, but `batch_axes` is {axes}, so it needs more axes"
        )
    return math.prod(shape[:axes]), math.prod(shape[axes:]), math.prod(_features(unit))


def _y_shape(unit: DenseBase) -> Shape:
    return (*unit.x.shape[: unit.batch_axes], *_features(unit))


def _weights_shape(unit: DenseBase) -> Shape:
    _, depth, neurons = _sizes(unit)
    return layer.stored_shape(unit, neurons, depth)


def _bias_shape(unit: DenseBase) -> Shape | None:
    return _sizes(unit)[2:] if unit.use_bias else None


def _limits(unit: "Dense") -> tuple[float, float]:
    gain = {"tanh": 9, "scaled_tanh": 9, "sigmoid": 1}.get(unit.activation or "", 10)
    return math.sqrt(gain / sum(_weights_shape(unit))), 0.5


@accel.define
class Dense(DenseBase, Layer):
    """A fully connected layer: `y = activation(x @ weights.T + bias)`.

    Each sample of `x` is flattened to D values.

    - `features`: the number of neurons, or the shape of one sample of `y`.
    - `activation`: None, or any `function` of `Activation`, such as "relu".
    - `use_bias`: if False, there is no `bias`.
    - `batch_axes`: how many leading axes of `x` count samples. Use 2 for a batch of sequences.
    - `transposed`: if True, `weights` have shape (D, features) instead of (features, D).

    Unless you pass `weights` and `bias`, these settings say how they start:

    - `filling`: "uniform" within ±`scale`, "gaussian" with `scale` as its standard deviation and
      clipped at five of those, or "constant" at `scale`.
    - `scale`: by default `min(0.5, sqrt(C / (D + features)))`, where C is 10, or 9 for either tanh
      and 1 for sigmoid. The root is divided by 3 for a gaussian filling.
    - `bias_filling`, `bias_scale`: the same for the bias. `bias_scale` defaults to `scale`.
    - `seed`: for the random values. By default it comes from the unit's name.
    """

    y: accel.Array = accel.output(_y_shape)
    weights: accel.Array = accel.parameter(_weights_shape, init=partial(first_weights, _limits))
    bias: accel.Array = accel.parameter(_bias_shape, init=partial(first_bias, _limits))

    def steps(self) -> Steps:
        samples, depth, neurons = _sizes(self)
        x = yield from viewed(self, self.x, samples, depth)
        y = self.y.reshape(samples, neurons)
        yield accel.matmul.bind(x, layer.by_neuron(self, self.weights).T, y)
        yield from self._finish(y, self.bias)

    def reference(self, x: Host, weights: Host, bias: Host | None = None) -> Results:
        z = x.reshape(_sizes(self)[:2]) @ layer.by_neuron(self, weights).T
        return {"y": self._host_finish(z, bias).reshape(_y_shape(self))}

    def backward(self, dy: accel.Array) -> Any:
        return self._gradient(DenseGradient, dy)


@accel.define
class DenseGradient(DenseBase, LayerGradient):
    """The gradients of `Dense`, summed over the samples. `dx` is computed only if `need_dx`."""

    y: accel.Array = accel.input(_y_shape, "x")
    dy: accel.Array = accel.input(_y_shape, "x")
    weights: accel.Array = accel.input(_weights_shape, "x")
    dx: accel.Array = accel.output(lambda unit: unit.x.shape if unit.need_dx else None)
    dweights: accel.Array = accel.output(_weights_shape)
    dbias: accel.Array = accel.output(_bias_shape)

    def steps(self) -> Steps:
        samples, depth, neurons = _sizes(self)
        delta = yield from self._delta(self.y, self.dy, self.dbias)
        delta = yield from viewed(self, delta, samples, neurons)
        if self.need_dx:
            dx = self.dx.reshape(samples, depth)
            yield accel.matmul.bind(delta, layer.by_neuron(self, self.weights), dx)
        x = yield from viewed(self, self.x, samples, depth)
        left, right = (x, delta) if self.transposed else (delta, x)
        yield accel.matmul.bind(left.T, right, self.dweights)

    def reference(self, x: Host, y: Host, dy: Host, weights: Host) -> Results:
        samples, depth, neurons = _sizes(self)
        delta = self._host_delta(y, dy).reshape(samples, neurons)
        results = {"dweights": layer.host_stored(self, delta.T @ x.reshape(samples, depth))}
        if self.use_bias:
            results["dbias"] = delta.sum(0)
        if self.need_dx:
            results["dx"] = (delta @ layer.by_neuron(self, weights)).reshape(x.shape)
        return results
