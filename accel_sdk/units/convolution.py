"""The convolutional layer."""

import math
from functools import partial
from typing import Any, Literal

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.units import layer
from accel_sdk.units.common import Filling, Host, Results, Shape, Steps
from accel_sdk.units.layer import Layer, LayerGradient, first_bias, first_weights
from accel_sdk.units.window import NamedPadding, Padding, Pair, Window, margins, pair


@accel.define
class ConvBase(layer.Affine):
    filters: int = attrs.field(validator=attrs.validators.gt(0))
    size: Pair = attrs.field(validator=pair)
    stride: Pair = attrs.field(default=1, validator=pair)
    padding: Padding | NamedPadding = attrs.field(default=0, validator=margins)
    dilation: Pair = attrs.field(default=1, validator=pair)
    groups: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    x: accel.Array = accel.input("B H W C")

    @staticmethod
    def example(draw: Any, dilation: Shape = (1, 1)) -> dict[str, Any]:
        window, (height, width) = Window.example(draw, dilation)
        sizes = {"filters": draw.size(), "B": draw.size(), "H": height, "W": width}
        return window.settings() | sizes | {"dilation": dilation, "groups": 1}


def _window(unit: ConvBase) -> Window:
    return Window.over(unit.x, unit.size, unit.stride, unit.padding, unit.dilation)


def _is_plain(unit: ConvBase) -> bool:
    return unit.groups == 1 and Window.of(1, 1, 0, unit.dilation).dilation == (1, 1)


def _y_shape(unit: ConvBase) -> Shape:
    return _window(unit).maps_shape(f"{unit.name}.x", unit.x.shape, unit.filters)


def _weights_shape(unit: ConvBase) -> Shape:
    return layer.stored_shape(unit, *_by_neuron_shape(unit))


def _bias_shape(unit: ConvBase) -> Shape | None:
    return (unit.filters,) if unit.use_bias else None


def _gabor(scale: float, shape: Shape, rng: np.random.Generator) -> Host:
    """Filters (N, ky, kx, C) that are waves under a bell, at N angles and alike in each channel."""
    count, height, width, _ = shape
    side = max(height, width, 3)
    rows, columns = np.ogrid[(1 - height) / 2 : height / 2, (1 - width) / 2 : width / 2]
    angle = np.linspace(0, np.pi, count, endpoint=False).reshape(-1, 1, 1)
    wavelength, phase = rng.uniform(3, side, angle.shape), rng.uniform(0, 2 * np.pi, angle.shape)
    along = columns * np.cos(angle) + rows * np.sin(angle)
    bell = np.exp(-(rows**2 + columns**2) / (2 * (side / 3) ** 2))
    waves = scale * bell * np.cos(2 * np.pi * along / wavelength + phase)
    return np.broadcast_to(waves[..., None], shape)


def _first_filters(unit: "Conv2D", shape: Shape, rng: np.random.Generator) -> Host:
    if unit.filling != "gabor":
        return first_weights(_limits, unit, shape, rng)
    waves = _gabor(layer.filling_scale(_limits, unit), _by_neuron_shape(unit), rng)
    return layer.host_stored(unit, waves)


def _by_neuron_shape(unit: ConvBase) -> Shape:
    if unit.filters % unit.groups or unit.x.shape[3] % unit.groups:
        raise accel.ShapeError(
            f"{unit.name} has {unit.groups} groups, which must divide both its {unit.filters} "
            f"filters and the {unit.x.shape[3]} channels of its `x`"
        )
    return (unit.filters, *_window(unit).size, unit.x.shape[3] // unit.groups)


def _limits(unit: "Conv2D") -> tuple[float, float]:
    return 1 / (unit.input_max * math.sqrt(math.prod(_by_neuron_shape(unit)[1:]) or 1)), 0.05


@accel.define
class Conv2D(ConvBase, Layer):
    """A convolutional layer, for images of shape (batch, height, width, channels).

    It slides `weights` over `x` without flipping them, adds `bias`, and applies `activation`.

    - `filters`: the number of output channels.
    - `size`: the height and width of a filter. Like `stride` and `dilation`, it is one integer for
      both, or a (y, x) pair.
    - `stride`: how far the filter moves from one output pixel to the next.
    - `padding`: zeros around the image, as an integer, a (y, x) pair or
      ((top, bottom), (left, right)). "valid" is none. "same" adds enough for `y` to have the size
      of `x` divided by `stride`, rounded up, and puts any odd pixel at the bottom or right.
    - `dilation`: the distance between the pixels that a filter reads.
    - `groups`: splits the channels and the filters into this many convolutions side by side.
    - `activation`, `use_bias`, `transposed`, `filling`, `scale`, `bias_filling`, `bias_scale`,
      `seed`: as for `Dense`. The `filling` may also be "gabor", for waves at evenly spread angles.
    - `input_max`: the largest input to expect. The default `scale` is
      `min(0.05, 1 / (input_max * sqrt(n)))` for filters of n weights, with the second term divided
      by 3 for a gaussian filling.

    `weights` have shape (filters, height, width, channels / groups), with the filters last if
    `transposed`. Without dilation, `y` has `(H + top + bottom - height) // stride + 1` rows, and
    likewise columns. No copy of the image's patches is made, at any batch size.
    """

    filling: Filling | Literal["gabor"] = "uniform"  # type: ignore[assignment]
    input_max: float = attrs.field(default=1.0, validator=attrs.validators.gt(0))
    x: accel.Array = accel.input("B H W C")
    y: accel.Array = accel.output(_y_shape)
    weights: accel.Array = accel.parameter(_weights_shape, init=_first_filters)
    bias: accel.Array = accel.parameter(_bias_shape, init=partial(first_bias, _limits))

    @staticmethod
    def example(draw: Any) -> dict[str, Any]:  # type: ignore[override]
        plain = ConvBase.example(draw, draw.choice((1, 1), (1, 1), (2, 3)))
        kind, groups = draw.choice("plain", "plain", "grouped", "depthwise"), draw.size(2, 4)
        each = (1, 1) if kind == "depthwise" else (draw.size(), draw.size(2))
        grouped = {"groups": groups, "C": groups * each[0], "filters": groups * each[1]}
        return plain if kind == "plain" else plain | grouped

    def steps(self) -> Steps:
        yield from _window(self).convolve(
            self, self.x, layer.by_neuron(self, self.weights), self.y, self.groups
        )
        yield from self._finish(self.y, self.bias)

    def reference(self, x: Host, weights: Host, bias: Host | None = None) -> Results:
        filters = np.split(layer.by_neuron(self, weights), self.groups)
        patches = np.split(_window(self).patches(x), self.groups, -1)
        pairs = zip(patches, filters, strict=True)
        z = np.concatenate([np.einsum("bijuvc,fuvc->bijf", *pair) for pair in pairs], -1)
        return {"y": self._host_finish(z, bias)}

    def backward(self, dy: accel.Array) -> Any:
        return self._gradient(Conv2DGradient, dy) if _is_plain(self) else super().backward(dy)


@accel.define
class Conv2DGradient(ConvBase, LayerGradient):
    """The gradients of `Conv2D`, summed over the batch. `dx` is computed only if `need_dx`.

    It takes no `groups` or `dilation`. For a layer that has them, `backward` gives another unit.
    """

    y: accel.Array = accel.input(_y_shape, "x")
    dy: accel.Array = accel.input(_y_shape, "x")
    weights: accel.Array = accel.input(_weights_shape, "x")
    dx: accel.Array = accel.output(lambda unit: unit.x.shape if unit.need_dx else None)
    dweights: accel.Array = accel.output(_weights_shape)
    dbias: accel.Array = accel.output(_bias_shape)

    def steps(self) -> Steps:
        if not _is_plain(self):
            raise accel.UsageError(
                "it takes no `groups` or `dilation`: set them on the Conv2D first, "
                "and then call its `backward` to get a gradient unit that does"
            )
        delta = yield from self._delta(self.y, self.dy, self.dbias)
        if self.need_dx:
            yield from _window(self).convolve_transposed(
                self, delta, layer.by_neuron(self, self.weights), self.dx
            )
        yield from _window(self).filter_gradient(
            self, self.x, delta, layer.by_neuron(self, self.dweights)
        )

    def reference(self, x: Host, y: Host, dy: Host, weights: Host) -> Results:
        window, delta = _window(self), self._host_delta(y, dy)
        dweights = np.einsum("bijf,bijuvc->fuvc", delta, window.patches(x))
        results = {"dweights": layer.host_stored(self, dweights)}
        if self.use_bias:
            results["dbias"] = delta.sum((0, 1, 2))
        if self.need_dx:
            patches = np.tensordot(delta, layer.by_neuron(self, weights), 1)
            results["dx"] = window.fold(patches, x.shape[1:3])
        return results
