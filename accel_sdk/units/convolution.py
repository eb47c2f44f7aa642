"""The convolutional layer."""

import math
from functools import partial
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.units.common import Host, Results, Shape, Steps
from accel_sdk.units.filling import Filling, gabor
from accel_sdk.units.layer import (
    Layer,
    LayerGradient,
    by_neuron,
    filling_scale,
    first_bias,
    first_weights,
    host_by_neuron,
    host_stored,
    stored_shape,
)
from accel_sdk.units.window import Padding, Pair, Window, margins, pair

Either: TypeAlias = "Conv2D | Conv2DGradient"


def _window(unit: Either) -> Window:
    return Window.of(unit.size, unit.stride, unit.padding)


def _y_shape(unit: Either) -> Shape:
    return _window(unit).maps_shape(f"{unit.name}.x", unit.x.shape, unit.filters)


def _weights_shape(unit: Either) -> Shape:
    return stored_shape(unit, *_by_neuron_shape(unit))


def _bias_shape(unit: Either) -> Shape | None:
    return (unit.filters,) if unit.use_bias else None


def _first_filters(unit: "Conv2D", shape: Shape, rng: np.random.Generator) -> Host:
    if unit.filling != "gabor":
        return first_weights(_limits, unit, shape, rng)
    return host_stored(unit, gabor(filling_scale(_limits, unit), _by_neuron_shape(unit), rng))


def _by_neuron_shape(unit: Either) -> Shape:
    return (unit.filters, *_window(unit).size, unit.x.shape[3])


def _limits(unit: "Conv2D") -> tuple[float, float]:
    return 1 / (unit.input_max * math.sqrt(math.prod(_by_neuron_shape(unit)[1:]) or 1)), 0.05


def _example(draw: Any) -> dict[str, Any]:
    window, (height, width) = Window.example(draw)
    return {
        **window.settings(),
        "filters": draw.size(),
        "B": draw.size(),
        "H": height,
        "W": width,
    }


@accel.define
class Conv2D(Layer):
    """`y = activation(x ⋆ weights + bias)`: the cross-correlation of images with `filters` filters.

    `size` and `stride` are integers or (y, x) pairs. `padding` adds zeros, and is an integer, a
    (y, x) pair or ((top, bottom), (left, right)). `y` is (B, OH, OW, filters), where
    OH = (H + top + bottom - ky) // sy + 1, and OW likewise. `weights` are (filters, ky, kx, C), or
    (ky, kx, C, filters) if `transposed`. Patches are never stored, at any batch size.

    The other settings are those of `Dense`, and a "gabor" `filling` gives waves at evenly spread
    angles. The default `scale` is min(0.05, 1 / (`input_max` sqrt(ky kx C))), with the second term
    divided by 3 for a gaussian filling.
    """

    filters: int = attrs.field(validator=attrs.validators.gt(0))
    size: Pair = attrs.field(validator=pair)
    stride: Pair = attrs.field(default=1, validator=pair)
    padding: Padding = attrs.field(default=0, validator=margins)
    filling: Filling | Literal["gabor"] = "uniform"  # type: ignore[assignment]
    input_max: float = attrs.field(default=1.0, validator=attrs.validators.gt(0))
    x: accel.Array = accel.input("B H W C")
    y: accel.Array = accel.output(_y_shape)
    weights: accel.Array = accel.parameter(_weights_shape, init=_first_filters)
    bias: accel.Array = accel.parameter(_bias_shape, init=partial(first_bias, _limits))

    example = staticmethod(_example)

    def steps(self) -> Steps:
        yield _window(self).gather(self.x, by_neuron(self, self.weights), self.y)
        yield from self._finish(self.y, self.bias)

    def reference(self, x: Host, weights: Host, bias: Host | None = None) -> Results:
        z = np.einsum("bijuvc,fuvc->bijf", _window(self).patches(x), host_by_neuron(self, weights))
        return {"y": self._host_finish(z, bias)}

    def backward(self, dy: accel.Array) -> "Conv2DGradient":
        return self.derive(Conv2DGradient, dy=dy)


@accel.define
class Conv2DGradient(LayerGradient):
    """The gradients of `Conv2D`, summed over the batch. Without `need_dx` there is no `dx`."""

    filters: int = attrs.field(validator=attrs.validators.gt(0))
    size: Pair = attrs.field(validator=pair)
    stride: Pair = attrs.field(default=1, validator=pair)
    padding: Padding = attrs.field(default=0, validator=margins)
    x: accel.Array = accel.input("B H W C")
    y: accel.Array = accel.input(_y_shape, "x")
    dy: accel.Array = accel.input(_y_shape, "x")
    weights: accel.Array = accel.input(_weights_shape, "x")
    dx: accel.Array = accel.output(lambda unit: unit.x.shape if unit.need_dx else None)
    dweights: accel.Array = accel.output(_weights_shape)
    dbias: accel.Array = accel.output(_bias_shape)

    example = staticmethod(_example)

    def steps(self) -> Steps:
        delta = yield from self._delta(self.y, self.dy, self.dbias)
        if self.need_dx:
            yield from _window(self).spread(delta, by_neuron(self, self.weights), self.dx)
        yield _window(self).match(self.x, delta, by_neuron(self, self.dweights))

    def reference(self, x: Host, y: Host, dy: Host, weights: Host) -> Results:
        window, delta = _window(self), self._host_delta(y, dy)
        dweights = np.einsum("bijf,bijuvc->fuvc", delta, window.patches(x))
        results = {"dweights": host_stored(self, dweights)}
        if self.use_bias:
            results["dbias"] = delta.sum((0, 1, 2))
        if self.need_dx:
            patches = np.tensordot(delta, host_by_neuron(self, weights), 1)
            results["dx"] = window.fold(patches, x.shape[1:3])
        return results
