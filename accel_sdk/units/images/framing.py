"""Which part of an image a sample shows, and the pixels that the device needs for it."""

import math
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

from accel_sdk.units.common import Host
from accel_sdk.units.images.decoding import Size, decoded, opened, upright_size

_MARGIN = 5  # pixels round a window, for the filter to reach into


class Sample(NamedTuple):
    number: int
    label: int
    path: Path
    box: tuple[float, ...] | None  # top, left, bottom and right, in the upright image
    draws: tuple[float, float]  # in [0, 1), for the crop's origin
    mirrored: bool
    angle: float


class Span(NamedTuple):
    """On one axis, pixel `i` of a sample is centred at `origin + (i + 0.5) * step` in a patch.

    The image covers the patch from 0 to `extent`. The step is negative to mirror, and less than 2.
    """

    origin: float
    step: float
    extent: float


class Patch(NamedTuple):
    """The last channel of `pixels` is how far each covers the background."""

    sample: Sample
    pixels: Host
    spans: tuple[Span, Span]
    overlap: float


def canvas_size(size: Size, scale: float | Size) -> Size:
    """The size of an image after scaling, with any padding, and before cropping."""
    if isinstance(scale, tuple):
        return scale
    return max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)


@attrs.frozen
class Framing:
    """A loader's settings, as its threads see them. `size` is that of a sample."""

    size: Size
    scale: float | Size
    keep_aspect: bool
    smart_crop: bool
    keep_alpha: bool
    max_pixels: int

    def largest_patch(self, longest_side: int) -> tuple[int, ...]:
        return tuple(min(2 * (count + _MARGIN + 2), longest_side) for count in self.size)

    def cut(self, sample: Sample) -> Patch:
        """Decodes an image, and keeps what the sample shows of it.

        A large one is first averaged down by a whole factor, which bounds the memory of a batch.
        """
        with opened(sample.path, self.max_pixels) as image:
            size = upright_size(image)
            scaled = self._scaled(size)
            picture = decoded(image, min(size[0] / scaled[0], size[1] / scaled[1]) / 2)
        (top, tall), (left, wide) = (self._place(sample, size, scaled, axis) for axis in (0, 1))
        rows, down, y_span = _window(picture.height, scaled[0], top, self.size[0])
        columns, across, x_span = _window(picture.width, scaled[1], left, self.size[1])
        if sample.mirrored:
            x_span = Span(x_span.origin + self.size[1] * x_span.step, -x_span.step, x_span.extent)

        picture = picture.crop((columns.start, rows.start, columns.stop, rows.stop))
        if not self.keep_alpha:
            picture = picture.convert("RGBa")  # premultiplied, so that hidden colours stay hidden
        pixels = np.asarray(picture.reduce((across, down)))
        if self.keep_alpha:
            pixels = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
        return Patch(sample, pixels, (y_span, x_span), tall * wide)

    def _scaled(self, size: Size) -> Size:
        canvas = canvas_size(size, self.scale)
        if not (self.keep_aspect and isinstance(self.scale, tuple)):
            return canvas
        factor = min(canvas[0] / size[0], canvas[1] / size[1])
        return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)

    def _place(self, sample: Sample, size: Size, scaled: Size, axis: int) -> tuple[int, float]:
        """Where a sample starts in the scaled image, and the share of it that is in the box."""
        count, room = self.size[axis], canvas_size(size, self.scale)[axis]
        padding, low, high = (room - scaled[axis]) // 2, -math.inf, math.inf
        if sample.box is not None:
            low, high = (padding + end * scaled[axis] / size[axis] for end in sample.box[axis::2])
        first, stop = 0, room - count + 1
        if self.smart_crop and sample.box is not None:
            first = min(max(math.floor(low) - count, 0), stop - 1)
            stop = max(min(math.ceil(high) + count, stop), first + 1)
        if count > room:
            start = -((count - room) // 2)
        else:
            start = first + int(sample.draws[axis] * (stop - first))
        return start - padding, max(min(high, start + count) - max(low, start), 0) / count


def _window(length: int, scaled: int, start: int, count: int) -> tuple[range, int, Span]:
    """The pixels that give `count` from `start` on, once `length` has become `scaled`.

    With them come the factor to average them by, and where the sample then lies.
    """
    ratio, factor = length / scaled, max(length // scaled, 1)
    first = min(max(math.floor(start * ratio) - _MARGIN * factor, 0), length - 1)
    first -= first % factor
    stop = min(max(math.ceil((start + count) * ratio) + _MARGIN * factor, first + 1), length)
    span = Span((start * ratio - first) / factor, ratio / factor, (stop - first) / factor)
    return range(first, stop), factor, span
