"""A window that slides over images: its geometry, and the products that convolutions are."""

import itertools
from collections.abc import Generator, Iterator
from typing import Any, Literal, Self, TypeAlias

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, function, kernel, parallel
from accel_sdk.units.common import Host, Shape, Steps, must, viewed

Pair: TypeAlias = int | tuple[int, int]
Padding: TypeAlias = Pair | tuple[tuple[int, int], tuple[int, int]]
NamedPadding: TypeAlias = Literal["same", "valid"]

_WORTH_BANDS = 0.8  # with a larger share of useful terms, more launches would cost what they save


def _both(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def _is_pair(value: object, least: int) -> bool:
    parts = _both(value)
    return len(parts) == 2 and all(isinstance(n, int | np.integer) and n >= least for n in parts)


def _is_padding(value: object) -> bool:
    return len(_both(value)) == 2 and all(_is_pair(axis, 0) for axis in _both(value))


pair = must("a positive integer or a (y, x) pair", lambda n: n is None or _is_pair(n, 1))
margins = must(
    "an integer, a (y, x) pair or ((top, bottom), (left, right)), none of them negative",
    lambda value: isinstance(value, str) or _is_padding(value),  # the annotation lists the names
)


@kernel
def pad(lines, padded, top, left):
    """With each row of pixels as one line, since a pixel may have too few channels for a vector."""
    _, height, width = lines.shape
    for b, i, j in parallel(padded.shape):
        is_inside = 0 <= i - top < height and 0 <= j - left < width
        padded[b, i, j] = lines[b, i - top, j - left] if is_inside else 0


@function
def tap(images, b, i, j, u, v, c, stride, dilation=(1, 1)):
    """The pixel under tap (u, v) of the window at stop (i, j)."""
    return images[b, i * stride[0] + u * dilation[0], j * stride[1] + v * dilation[1], c]


@kernel
def correlate(images, filters, maps, stride, dilation):
    _, height, width, channels = filters.shape
    for b, i, j, f in parallel(maps.shape):
        maps[b, i, j, f] = sum(
            tap(images, b, i, j, u, v, c, stride, dilation) * filters[f, u, v, c]
            for u in range(height)
            for v in range(width)
            for c in range(channels)
        )


@kernel
def correlate_groups(images, filters, maps, stride, dilation, groups):
    count, height, width, channels = filters.shape
    each = count // groups
    for g, b, i, j, f in parallel(groups, *maps.shape[:3], each):
        maps[b, i, j, g * each + f] = sum(
            tap(images, b, i, j, u, v, g * channels + c, stride, dilation)
            * filters[g * each + f, u, v, c]
            for u in range(height)
            for v in range(width)
            for c in range(channels)
        )


@kernel
def correlate_channels(images, filters, maps, stride, dilation, size: Const):
    """With a group for each channel and each filter, there is no matrix product to gain from."""
    for b, i, j, c in parallel(maps.shape):
        maps[b, i, j, c] = sum(
            tap(images, b, i, j, u, v, c, stride, dilation) * filters[c, u, v, 0]
            for u in range(size[0])
            for v in range(size[1])
        )


@kernel
def correlate_batch(images, maps, filters, stride):
    batch, height, width, count = maps.shape
    for u, v, c, f in parallel(*filters.shape[1:], count):
        filters[f, u, v, c] = sum(
            tap(images, b, i, j, u, v, c, stride) * maps[b, i, j, f]
            for b in range(batch)
            for i in range(height)
            for j in range(width)
        )


def _padded(
    unit: accel.Unit, images: accel.Array, before: Shape, after: Shape
) -> Generator[accel.Step, None, accel.Array]:
    """A copy with its margins costs less than to test each of the many reads of a pixel."""
    if not any(before + after):
        return images
    batch, height, width, channels = images.shape
    shape = batch, before[0] + height + after[0], before[1] + width + after[1], channels
    lines = yield from viewed(unit, images, batch, height, width * channels)
    padded = unit.scratch(shape, images.dtype)
    yield pad.bind(
        lines, padded.reshape(*shape[:2], shape[2] * channels), before[0], before[1] * channels
    )
    return padded


def _bands(height: int, maps: int, taps: int, top: int) -> Iterator[tuple[slice, slice]]:
    """Rows of an image, and the rows of taps that meet the maps there and not their padding."""
    met = [(max(top - row, 0), max(min(maps + top - row, taps), 0)) for row in range(height)]
    if sum(max(stop - start, 0) for start, stop in met) > _WORTH_BANDS * height * taps:
        met = [(0, taps)] * height
    row = 0
    for ends, band in itertools.groupby(met):
        yield slice(row, row := row + len(list(band))), slice(*ends)


@attrs.frozen
class Window:
    """Each field has an entry for the rows and one for the columns.

    It slides over `images` (B, H, W, C). `maps` (B, OH, OW, F) have a pixel for each place where it
    stops, and `filters` (F, ky, kx, C) are as large as it is.
    """

    size: Shape
    stride: Shape
    before: Shape
    after: Shape
    dilation: Shape = (1, 1)

    @classmethod
    def of(
        cls, size: Pair | Shape, stride: Pair | Shape, padding: Padding = 0, dilation: Pair = 1
    ) -> Self:
        sides = zip(*map(_both, _both(padding)), strict=True)
        parts = _both(size), _both(stride), *sides, _both(dilation)
        return cls(*(tuple(map(int, part)) for part in parts))

    @classmethod
    def over(
        cls,
        images: accel.Array,
        size: Pair,
        stride: Pair,
        padding: Padding | NamedPadding,
        dilation: Pair = 1,
    ) -> Self:
        """As `of`, but "same" pads `images` so that there is a stop for each stride begun."""
        window = cls.of(size, stride, 0 if isinstance(padding, str) else padding, dilation)
        if padding != "same":
            return window
        axes = zip(images.shape[1:3], window.span, window.stride, strict=True)
        totals = [max(span - 1 - (n - 1) % step, 0) for n, span, step in axes]
        before, after = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        return attrs.evolve(window, before=before, after=after)

    @classmethod
    def example(cls, draw: Any, dilation: Shape = (1, 1)) -> tuple[Self, Shape]:
        """For conformance: a window, and the height and width of an image that it fits."""
        size = draw.size(1, 4), draw.size(1, 4)
        stride = draw.choice((1, 1), (2, 3), (2, 1))
        before, after = ((draw.size(0, 2), draw.size(0, 2)) for _ in "ab")
        window = cls(size, stride, before, after, dilation)
        height, width = (max(least, 1) + draw.size(0) for least in window.reach((1, 1)))
        return window, (height, width)

    def settings(self) -> dict[str, Any]:
        padding = tuple(zip(self.before, self.after, strict=True))
        return {"size": self.size, "stride": self.stride, "padding": padding}

    @property
    def span(self) -> Shape:
        """The height and width that it covers, with the gaps between its taps."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True))

    def output_size(self, image: Shape) -> Shape:
        """The height and width of the maps of an image, which are 0 if the window does not fit."""
        axes = zip(image, self.span, self.stride, self.before, self.after, strict=True)
        return tuple(max((n + a + b - size) // stride + 1, 0) for n, size, stride, a, b in axes)

    def reach(self, stops: Shape) -> Shape:
        """The height and width of the smallest image that has these `stops`."""
        axes = zip(stops, self.span, self.stride, self.before, self.after, strict=True)
        return tuple((n - 1) * stride + size - a - b for n, size, stride, a, b in axes)

    def maps_shape(self, name: str, images: Shape, channels: int) -> Shape:
        if not all(stops := self.output_size(images[1:3])):
            padded = np.add(images[1:3], self.before) + self.after
            raise accel.ShapeError(
                f"{name} has shape {images}, and a window of {self.span} does not fit "
                f"{padded[0]} by {padded[1]} pixels: images are (batch, height, width, channels)"
            )
        return (images[0], *stops, channels)

    def convolve(
        self,
        unit: accel.Unit,
        images: accel.Array,
        filters: accel.Array,
        maps: accel.Array,
        groups: int = 1,
    ) -> Steps:
        """Fills `maps` with the product of each filter and each patch of its group's channels."""
        images = yield from _padded(unit, images, self.before, self.after)
        arguments = images, filters, maps, self.stride, self.dilation
        if groups == 1:
            yield correlate.bind(*arguments)
        elif groups == len(filters) == images.shape[3]:
            yield correlate_channels.bind(*arguments, self.size)
        else:
            yield correlate_groups.bind(*arguments, groups)

    def filter_gradient(
        self, unit: accel.Unit, images: accel.Array, maps: accel.Array, filters: accel.Array
    ) -> Steps:
        """Fills `filters` with the sum of all patches, each weighted by its pixel of a map."""
        images = yield from _padded(unit, images, self.before, self.after)
        yield correlate_batch.bind(images, maps, filters, self.stride)

    def convolve_transposed(
        self, unit: accel.Unit, maps: accel.Array, filters: accel.Array, images: accel.Array
    ) -> Steps:
        """Fills `images` with a filter at each stop, weighted by its pixel of a map, and added up.

        Pixels that lie a stride apart meet the same taps of a filter. So each such lattice is a
        plain correlation with those taps reversed, and needs neither atomics nor wasted terms.
        """
        (down, across), stops = self.stride, maps.shape[1:3]
        # The stops that the first and the last pixel would meet, were there no end to them.
        lowest = (np.subtract(self.before, self.size) + self.stride) // self.stride
        highest = (np.add(images.shape[1:3], self.before) - 1) // self.stride
        before, after = (tuple(map(int, n.clip(0))) for n in (-lowest, highest + 1 - stops))
        padded = yield from _padded(unit, maps, before, after)
        for first in np.ndindex(*np.minimum(self.stride, images.shape[1:3])):
            (i, j), (u, v) = np.divmod(np.add(first, self.before), self.stride)
            taps = filters[:, u::down, v::across][:, ::-1, ::-1].transpose(3, 1, 2, 0)
            lattice = images[:, first[0] :: down, first[1] :: across]
            top, left = taps.shape[1] - 1 - int(i), taps.shape[2] - 1 - int(j)
            for rows, met in _bands(lattice.shape[1], maps.shape[1], taps.shape[1], top):
                seen = padded[:, before[0] - top + rows.start + met.start :, before[1] - left :]
                yield correlate.bind(seen, taps[:, met], lattice[:, rows], (1, 1), (1, 1))

    def patches(self, images: Host, fill: float = 0) -> Host:
        """For references: what lies under the window at each stop, as (B, OH, OW, ky, kx, C)."""
        sides = [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)]
        padded = np.pad(images, sides, constant_values=fill)
        views = np.lib.stride_tricks.sliding_window_view(padded, self.span, (1, 2))
        (down, across), (tall, wide) = self.stride, self.dilation
        return np.moveaxis(views[:, ::down, ::across, :, ::tall, ::wide], 3, -1)

    def fold(self, patches: Host, image: Shape) -> Host:
        """For references: images of this height and width in which `patches` are added up."""
        height, width = np.add(image, self.before) + self.after
        padded = np.zeros((len(patches), height, width, patches.shape[-1]), patches.dtype)
        for i, j in np.ndindex(patches.shape[1:3]):
            top, left = i * self.stride[0], j * self.stride[1]
            padded[:, top : top + self.size[0], left : left + self.size[1]] += patches[:, i, j]
        return padded[:, self.before[0] :, self.before[1] :][:, : image[0], : image[1]]
