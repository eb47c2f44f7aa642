"""The transpose of a convolution."""

import math
from functools import partial
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np
from attrs.validators import gt, optional

import accel_sdk as accel
from accel_sdk.lang import function, kernel, parallel
from accel_sdk.units import layer
from accel_sdk.units.common import Host, Results, Shape, Steps
from accel_sdk.units.layer import Layer, LayerGradient, first_bias, first_weights
from accel_sdk.units.window import Padding, Pair, Window, margins, pair

Either: TypeAlias = "ConvTranspose2D | ConvTranspose2DGradient"


@function
def hits(at, size, stride, stops):
    """How many stops of a window cover one place along an axis, or 1 if none does."""
    return max(min(at // stride, stops - 1) - max((at - size) // stride, -1), 1)


@kernel
def average_overlaps(x, y, rows, columns, height, width, down, across, top, left):
    for b, i, j, c in parallel(y.shape):
        count = hits(i + top, height, down, rows) * hits(j + left, width, across, columns)
        y[b, i, j, c] = x[b, i, j, c] / count


def _filter_shape(unit: Either) -> Shape:
    """(ky, kx, channels), from the weights wherever the settings are silent."""
    size, channels = unit.size, unit.channels
    if size is None or channels is None:
        if unit.weights is None or unit.weights.placement is None or unit.weights.ndim != 4:
            raise accel.ArgumentError(
                f"{unit.name} needs `channels` and `size`, or `weights` of shape "
                "(input channels, height, width, output channels)"
            )
        _, height, width, depth = layer.by_neuron(unit, unit.weights).shape
        size, channels = size or (height, width), channels or depth
    return (*Window.of(size, 1).size, channels)


def _window(unit: Either) -> Window:
    return Window.of(_filter_shape(unit)[:2], unit.stride, unit.padding)


def _y_shape(unit: Either) -> Shape:
    window, stops = _window(unit), unit.x.shape[1:3]
    least = window.reach(stops)
    most = tuple(n + stride - 1 for n, stride in zip(least, window.stride, strict=True))
    size = least if unit.output_size is None else Window.of(unit.output_size, 1).size
    if min(*size, *stops) < 1 or window.output_size(size) != stops:
        raise accel.ShapeError(
            f"{unit.name} cannot turn an `x` of shape {unit.x.shape} into images of {size}: with "
            f"this `size`, `stride` and `padding`, `output_size` lies between {least} and {most}, "
            "and must be positive"
        )
    return (len(unit.x), *size, _filter_shape(unit)[2])


def _weights_shape(unit: Either) -> Shape:
    return layer.stored_shape(unit, unit.x.shape[3], *_filter_shape(unit))


def _bias_shape(unit: Either) -> Shape | None:
    return _filter_shape(unit)[2:] if unit.use_bias else None


def _average(unit: Either, source: accel.Array, target: accel.Array) -> accel.Step:
    window = _window(unit)
    geometry = *unit.x.shape[1:3], *window.size, *window.stride, *window.before
    return average_overlaps.bind(source, target, *geometry)


def _host_average(unit: Either, images: Host) -> Host:
    if unit.overlap == "sum":
        return images
    window = _window(unit)
    ones = np.ones((1, *unit.x.shape[1:3], *window.size, 1), images.dtype)
    counts = window.fold(ones, images.shape[1:3])
    return np.asarray(images / np.maximum(counts, 1))


def _limits(unit: "ConvTranspose2D") -> tuple[float, float]:
    return 1 / math.sqrt(math.prod(_filter_shape(unit)) or 1), 0.05


@accel.define
class ConvTransposeBase(layer.Affine):
    channels: int | None = attrs.field(default=None, validator=optional(gt(0)))
    size: Pair | None = attrs.field(default=None, validator=pair)
    stride: Pair = attrs.field(default=1, validator=pair)
    padding: Padding = attrs.field(default=0, validator=margins)
    output_size: Pair | None = attrs.field(default=None, validator=pair)
    overlap: Literal["sum", "mean"] = "sum"
    use_bias: bool = False
    x: accel.Array = accel.input("B H W F")

    @staticmethod
    def example(draw: Any) -> dict[str, Any]:
        window, image = Window.example(draw)
        sizes = dict(zip("BHW", (draw.size(), *window.output_size(image)), strict=True))
        return {**window.settings(), **sizes, "channels": draw.size(), "output_size": image}


@accel.define
class ConvTranspose2D(ConvTransposeBase, Layer):
    """A transposed convolution: turns a `Conv2D`'s output back into images of its input's size.

    Each pixel of `x` adds a weighted filter to a patch of `y`. It is the transpose of the `Conv2D`
    with the same `size`, `stride` and `padding`, though here `padding` must be in numbers.

    - `channels`: the number of channels of `y`.
    - `output_size`: the height and width of `y`. With a stride above 1 several sizes fit, and the
      default is the smallest.
    - `overlap`: whether to take the "sum" or the "mean" where patches overlap.

    `weights` have shape (channels of `x`, height, width, `channels`), as that `Conv2D` has them. To
    share them, pass its `weights`, and leave out `size` and `channels`. The other settings are as
    for `Conv2D`, but `use_bias` is off by default.
    """

    y: accel.Array = accel.output(_y_shape)
    weights: accel.Array = accel.parameter(_weights_shape, init=partial(first_weights, _limits))
    bias: accel.Array = accel.parameter(_bias_shape, init=partial(first_bias, _limits))

    def steps(self) -> Steps:
        yield from _window(self).convolve_transposed(
            self, self.x, layer.by_neuron(self, self.weights), self.y
        )
        if self.overlap == "mean":
            yield _average(self, self.y, self.y)
        yield from self._finish(self.y, self.bias)

    def reference(self, x: Host, weights: Host, bias: Host | None = None) -> Results:
        patches = np.tensordot(x, layer.by_neuron(self, weights), 1)
        images = _window(self).fold(patches, _y_shape(self)[1:3])
        return {"y": self._host_finish(_host_average(self, images), bias)}

    def backward(self, dy: accel.Array) -> Any:
        return self._gradient(ConvTranspose2DGradient, dy)


@accel.define
class ConvTranspose2DGradient(ConvTransposeBase, LayerGradient):
    """The gradients of `ConvTranspose2D`, summed over the batch, with `dx` only if `need_dx`."""

    y: accel.Array = accel.input(_y_shape, "x")
    dy: accel.Array = accel.input(_y_shape, "x")
    weights: accel.Array = accel.input(_weights_shape, "x")
    dx: accel.Array = accel.output(lambda unit: unit.x.shape if unit.need_dx else None)
    dweights: accel.Array = accel.output(_weights_shape)
    dbias: accel.Array = accel.output(_bias_shape)

    def steps(self) -> Steps:
        delta = yield from self._delta(self.y, self.dy, self.dbias)
        if self.overlap == "mean":
            averaged = self.scratch(delta.shape, delta.dtype)
            yield _average(self, delta, averaged)
            delta = averaged
        if self.need_dx:
            yield from _window(self).convolve(
                self, delta, layer.by_neuron(self, self.weights), self.dx
            )
        yield from _window(self).filter_gradient(
            self, delta, self.x, layer.by_neuron(self, self.dweights)
        )

    def reference(self, x: Host, y: Host, dy: Host, weights: Host) -> Results:
        delta = self._host_delta(y, dy)
        patches = _window(self).patches(_host_average(self, delta))
        results = {"dweights": layer.host_stored(self, np.einsum("bijf,bijuvc->fuvc", x, patches))}
        if self.use_bias:
            results["dbias"] = delta.sum((0, 1, 2))
        if self.need_dx:
            filters = layer.by_neuron(self, weights)
            results["dx"] = np.einsum("bijuvc,fuvc->bijf", patches, filters)
        return results
