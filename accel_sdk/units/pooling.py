"""Pooling. The window is compiled in, so that its loops unroll and the channels vectorise."""

import math
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, function, isnan, kernel, parallel, where
from accel_sdk.units.common import Host, Results, Shape, Steps
from accel_sdk.units.window import NamedPadding, Padding, Pair, Window, margins, pair


@accel.define
class Pool(accel.Unit):
    size: Pair = attrs.field(default=2, validator=pair)
    stride: Pair | None = attrs.field(default=None, validator=pair)
    padding: Padding | NamedPadding = attrs.field(default=0, validator=margins)
    x: accel.Array = accel.input("B H W C")

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        size, stride, padding = draw.choice(
            ((2, 2), None, 0), ((3, 2), (2, 3), 0), ((1, 3), 1, 0), ((3, 2), 2, ((1, 2), (0, 1)))
        )
        height, width = (extent + draw.size(0) for extent in size)
        sizes = {"B": draw.size(), "H": height, "W": width}
        return {"size": size, "stride": stride, "padding": padding} | sizes

    def _geometry(self) -> tuple[Shape, Shape, Shape | None]:
        window = _window(self)
        return (
            window.size,
            window.stride,
            window.before if any(window.before + window.after) else None,
        )


def _window(unit: Pool) -> Window:
    return Window.over(unit.x, unit.size, unit.stride or unit.size, unit.padding)


def _y_shape(unit: Pool) -> Shape:
    window = _window(unit)
    if any(
        max(a, b) >= n for a, b, n in zip(window.before, window.after, window.size, strict=True)
    ):
        raise accel.ShapeError(
            f"{unit.name}: a padding of {unit.padding} could hold a whole window of {window.size}: "
            "make `padding` less than `size`"
        )
    return window.maps_shape(f"{unit.name}.x", unit.x.shape, unit.x.shape[3])


@function
def under(x, b, i, j, c, k, size, stride, before, fill):
    """Pixel `k` of the window at stop (i, j)."""
    row, column = i * stride[0] + k // size[1], j * stride[1] + k % size[1]
    if before is None:
        return x[b, row, column, c]
    row, column = row - before[0], column - before[1]
    return x[b, row, column, c] if 0 <= row < x.shape[1] and 0 <= column < x.shape[2] else fill


@kernel
def max_pool(x, y, winner, size: Const, stride: Const, before: Const):
    for b, i, j, c in parallel(y.shape):
        peak, place = under(x, b, i, j, c, 0, size, stride, before, -np.inf), np.int32(0)
        for k in range(1, size[0] * size[1]):
            value = under(x, b, i, j, c, k, size, stride, before, -np.inf)
            beats = (value > peak) | (isnan(value) & ~isnan(peak))
            peak, place = where(beats, value, peak), where(beats, np.int32(k), place)
        y[b, i, j, c], winner[b, i, j, c] = peak, place


@kernel
def average_pool(x, y, size: Const, stride: Const, before: Const):
    for b, i, j, c in parallel(y.shape):
        area = size[0] * size[1]
        total = sum(under(x, b, i, j, c, k, size, stride, before, 0) for k in range(area))
        y[b, i, j, c] = total / area


@kernel
def unpool(dy, winner, dx, size: Const, stride: Const, before: Const):
    """Each pixel collects from the windows that it won, or with no `winner` from all over it."""
    top, left = (0, 0) if before is None else before
    for b, m, n, c in parallel(dx.shape):
        total, row, column = 0.0, m + top, n + left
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
        dx[b, m, n, c] = total


@accel.define
class MaxPool2D(Pool):
    """Max pooling: `y` is the largest value in each window of the images `x`, channel by channel.

    - `size`: the height and width of the window, as one integer or a (y, x) pair.
    - `stride`: how far the window moves, by default its `size`. A window that would stick out past
      the padding is left out.
    - `padding`: as for `Conv2D`, "same" included. It must be less than `size`, and counts as -inf.

    `argmax` is the largest value's place in its window, counted row by row. The first of a tie
    wins, and a NaN beats any number.
    """

    y: accel.Array = accel.output(_y_shape)
    argmax: accel.Array = accel.output(_y_shape, np.int32)

    def steps(self) -> Steps:
        yield max_pool.bind(self.x, self.y, self.argmax, *self._geometry())

    def reference(self, x: Host) -> Results:
        window = _window(self)
        patches = window.patches(x, -np.inf)
        patches = patches.reshape(*patches.shape[:3], math.prod(window.size), x.shape[3])
        return {"y": patches.max(3), "argmax": patches.argmax(3)}

    def backward(self, dy: accel.Array) -> "MaxPool2DGradient":
        return self.derive(MaxPool2DGradient, dy=dy)


@accel.define
class MaxPool2DGradient(Pool):
    """The gradient of `MaxPool2D`: each value of `dy` goes to the pixel that won its window.

    Only the shape of `x` is used.
    """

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
    """Average pooling: `y` is the mean of each window of the images `x`, channel by channel.

    The settings are as for `MaxPool2D`, but the padding is zeros, which count in the mean.
    """

    y: accel.Array = accel.output(_y_shape)

    def steps(self) -> Steps:
        yield average_pool.bind(self.x, self.y, *self._geometry())

    def reference(self, x: Host) -> Results:
        return {"y": _window(self).patches(x).mean((3, 4))}

    def backward(self, dy: accel.Array) -> "AvgPool2DGradient":
        return self.derive(AvgPool2DGradient, dy=dy)


@accel.define
class AvgPool2DGradient(Pool):
    """The gradient of `AvgPool2D`: each value of `dy` is spread evenly over its window.

    Only the shape of `x` is used.
    """

    dy: accel.Array = accel.input(_y_shape, "x")
    dx: accel.Array = accel.output("B H W C")

    def steps(self) -> Steps:
        yield unpool.bind(self.dy, None, self.dx, *self._geometry())

    def reference(self, x: Host, dy: Host) -> Results:
        window = _window(self)
        shares = dy[:, :, :, None, None] / np.full((*window.size, 1), math.prod(window.size))
        return {"dx": window.fold(shares, x.shape[1:3])}


@kernel
def global_pool(x, y, takes_peak: Const):
    y[...] = x.max((1, 2)) if takes_peak else x.mean((1, 2))


@accel.define
class GlobalAvgPool2D(accel.Unit):
    """`y` is the mean of each channel of each image."""

    x: accel.Array = accel.input("B H W C")
    y: accel.Array = accel.output("B C")

    def steps(self) -> Steps:
        yield global_pool.bind(self.x, self.y, False)

    def reference(self, x: Host) -> Results:
        return {"y": x.sum((1, 2)) / (x.shape[1] * x.shape[2])}


@accel.define
class GlobalMaxPool2D(accel.Unit):
    """`y` is the largest value of each channel of each image."""

    x: accel.Array = accel.input("B H W C")
    y: accel.Array = accel.output("B C")

    def steps(self) -> Steps:
        yield global_pool.bind(self.x, self.y, True)

    def reference(self, x: Host) -> Results:
        return {"y": x.max((1, 2), initial=-np.inf)}
