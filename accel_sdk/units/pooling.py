"""Pooling. The window is compiled in, so that its loops unroll and the channels vectorise."""

import math
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, function, isnan, kernel, parallel, where
from accel_sdk.units.common import Host, Results, Shape, Steps
from accel_sdk.units.window import Pair, Window, pair


@accel.define
class Pool(accel.Unit):
    size: Pair = attrs.field(default=2, validator=pair)
    stride: Pair | None = attrs.field(default=None, validator=pair)
    x: accel.Array = accel.input("B H W C")

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        size, stride = draw.choice(((2, 2), None), ((3, 2), (2, 3)), ((1, 3), 1))
        height, width = (extent + draw.size(0) for extent in size)
        return {"size": size, "stride": stride, "B": draw.size(), "H": height, "W": width}

    def _geometry(self) -> tuple[Shape, Shape]:
        return _window(self).size, _window(self).stride


def _window(unit: Pool) -> Window:
    return Window.of(unit.size, unit.stride or unit.size)


def _y_shape(unit: Pool) -> Shape:
    return _window(unit).maps_shape(f"{unit.name}.x", unit.x.shape, unit.x.shape[3])


@function
def under(x, b, i, j, c, k, size, stride):
    """Pixel `k` of the window at stop (i, j)."""
    return x[b, i * stride[0] + k // size[1], j * stride[1] + k % size[1], c]


@kernel
def max_pool(x, y, winner, size: Const, stride: Const):
    for b, i, j, c in parallel(y.shape):
        peak, place = under(x, b, i, j, c, 0, size, stride), np.int32(0)
        for k in range(1, size[0] * size[1]):
            value = under(x, b, i, j, c, k, size, stride)
            beats = (value > peak) | (isnan(value) & ~isnan(peak))
            peak, place = where(beats, value, peak), where(beats, np.int32(k), place)
        y[b, i, j, c], winner[b, i, j, c] = peak, place


@kernel
def average_pool(x, y, size: Const, stride: Const):
    for b, i, j, c in parallel(y.shape):
        area = size[0] * size[1]
        y[b, i, j, c] = sum(under(x, b, i, j, c, k, size, stride) for k in range(area)) / area


@kernel
def unpool(dy, winner, dx, size: Const, stride: Const):
    """Each pixel collects from the windows that it won, or with no `winner` from all over it."""
    for b, row, column, c in parallel(dx.shape):
        total = 0.0
        for back in range(-(-size[0] // stride[0])):
            for aside in range(-(-size[1] // stride[1])):
                i, j = row // stride[0] - back, column // stride[1] - aside
                u, v = row - i * stride[0], column - j * stride[1]
                if 0 <= i < dy.shape[1] and 0 <= j < dy.shape[2] and u < size[0] and v < size[1]:
                    share = dy[b, i, j, c]
                    if winner is None:
                        total += share / (size[0] * size[1])
                    else:
                        total += share if winner[b, i, j, c] == u * size[1] + v else 0
        dx[b, row, column, c] = total


@accel.define
class MaxPool2D(Pool):
    """`y` is the largest value in each window of the images `x`, channel by channel.

    `size` and `stride` are integers or (y, x) pairs, and `stride` defaults to `size`. Windows lie
    wholly inside the image, so the size of `y` is rounded down. `argmax` is the winner's place in
    its window, counted row by row; the first of a tie wins, and a NaN beats any number.
    """

    y: accel.Array = accel.output(_y_shape)
    argmax: accel.Array = accel.output(_y_shape, np.int32)

    def steps(self) -> Steps:
        yield max_pool.bind(self.x, self.y, self.argmax, *self._geometry())

    def reference(self, x: Host) -> Results:
        window = _window(self)
        patches = window.patches(x)
        patches = patches.reshape(*patches.shape[:3], math.prod(window.size), x.shape[3])
        return {"y": patches.max(3), "argmax": patches.argmax(3)}

    def backward(self, dy: accel.Array) -> "MaxPool2DGradient":
        return self.derive(MaxPool2DGradient, dy=dy)


@accel.define
class MaxPool2DGradient(Pool):
    """Sends each value of `dy` to the pixel that won its window. `x` gives only the shape."""

    argmax: accel.Array = accel.input(_y_shape, np.int32, within=(0, "area"))
    dy: accel.Array = accel.input(_y_shape, "x")
    dx: accel.Array = accel.output("B H W C")

    @property
    def area(self) -> int:
        """The number of pixels in a window."""
        return math.prod(_window(self).size)

    def steps(self) -> Steps:
        yield unpool.bind(self.dy, self.argmax, self.dx, *self._geometry())

    def reference(self, x: Host, argmax: Host, dy: Host) -> Results:
        window = _window(self)
        won = argmax[:, :, :, None, None] == np.arange(self.area).reshape(*window.size, 1)
        return {"dx": window.fold(np.where(won, dy[:, :, :, None, None], 0), x.shape[1:3])}


@accel.define
class AvgPool2D(Pool):
    """`y` is the mean of each window of the images `x`. The settings are those of `MaxPool2D`."""

    y: accel.Array = accel.output(_y_shape)

    def steps(self) -> Steps:
        yield average_pool.bind(self.x, self.y, *self._geometry())

    def reference(self, x: Host) -> Results:
        return {"y": _window(self).patches(x).mean((3, 4))}

    def backward(self, dy: accel.Array) -> "AvgPool2DGradient":
        return self.derive(AvgPool2DGradient, dy=dy)


@accel.define
class AvgPool2DGradient(Pool):
    """Spreads each value of `dy` evenly over its window. `x` gives only the shape."""

    dy: accel.Array = accel.input(_y_shape, "x")
    dx: accel.Array = accel.output("B H W C")

    def steps(self) -> Steps:
        yield unpool.bind(self.dy, None, self.dx, *self._geometry())

    def reference(self, x: Host, dy: Host) -> Results:
        window = _window(self)
        shares = dy[:, :, :, None, None] / np.full((*window.size, 1), math.prod(window.size))
        return {"dx": window.fold(shares, x.shape[1:3])}
