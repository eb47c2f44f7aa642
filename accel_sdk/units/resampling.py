"""Images that are read between their pixels."""

import math
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, function, kernel, parallel, rint, sample
from accel_sdk.units.common import FLOATS, Host, Results, Steps, must

PIXELS = (*FLOATS, np.dtype(np.uint8), np.dtype(np.uint16))


@function
def pixel(value, image):
    return value if image.dtype.kind == "f" else rint(value)


def _pixels(values: Any, dtype: np.dtype[Any]) -> Any:
    return values if dtype.kind == "f" else np.rint(values).clip(0, np.iinfo(dtype).max)


@kernel
def rotate(x, y, cos, sin, fill, grey: Const):
    """With `grey` the loop over channels is compiled away, so that a CPU vectorises the row."""
    batch, height, width, channels = y.shape
    for n, i, j in parallel(batch, height, width):
        down, across = i - (height - 1) / 2, j - (width - 1) / 2
        row = across * sin + (down * cos + x.shape[1] / 2)
        column = across * cos - (down * sin - x.shape[2] / 2)
        for c in range(1 if grey else channels):
            value = sample(x, (row, column), address="border", fill=fill, layer=n, channel=c)
            y[n, i, j, c] = pixel(value, y)


_finite = must("a finite number", math.isfinite)


def _turn(unit: "Rotate") -> complex:
    """Exact at every right angle."""
    quarters, rest = divmod(float(unit.angle), 90)
    radians = math.radians(rest)
    return (1, 1j, -1, -1j)[int(quarters) % 4] * complex(math.cos(radians), math.sin(radians))


def _size(unit: "Rotate", height: int, width: int) -> tuple[int, int]:
    if not (unit.expand and height and width):
        return height, width
    turn = _turn(unit) * float(unit.zoom)
    cos, sin = abs(turn.real), abs(turn.imag)
    down, across = height * cos + width * sin, width * cos + height * sin
    return math.ceil(round(down, 6)), math.ceil(round(across, 6))


@accel.define
class Rotate(accel.Unit):
    """Turns images anticlockwise about their centres by `angle` degrees, and magnifies by `zoom`.

    Pixels are interpolated linearly, and are `fill` outside. `y` has the size of `x`, or with
    `expand` the size that holds all of the result. Integers are rounded to the nearest.
    """

    angle: float = attrs.field(default=0.0, validator=_finite)
    zoom: float = attrs.field(default=1.0, validator=[_finite, attrs.validators.gt(0)])
    expand: bool = False
    fill: float = 0.0
    x: accel.Array = accel.input("B H W C", PIXELS)
    y: accel.Array = accel.output(lambda u: (len(u.x), *_size(u, *u.x.shape[1:3]), u.x.shape[3]))

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        angle = draw.choice(lambda: draw.real(-180, 180), lambda: 90.0 * draw.size(0, 4))
        return {"angle": angle(), "zoom": draw.real(0.5, 1.5)}

    def steps(self) -> Steps:
        turn, grey = _turn(self) / float(self.zoom), self.x.shape[3] == 1
        if self.y.size:
            yield rotate.bind(self.x, self.y, turn.real, turn.imag, float(self.fill), grey)

    def reference(self, x: Host) -> Results:
        """Weighs every pixel with a tent, and gives `fill` the weight that is left."""
        height, width = _size(self, *x.shape[1:3])
        down, across = np.mgrid[:height, :width]
        places = across - (width - 1) / 2 + 1j * (down - (height - 1) / 2)
        places = places * _turn(self) / self.zoom
        rows, columns = (
            np.maximum(1 - abs(at[..., None] + (n - 1) / 2 - np.arange(n)), 0)
            for at, n in ((places.imag, x.shape[1]), (places.real, x.shape[2]))
        )
        inside = np.einsum("ijh,ijw,nhwc->nijc", rows, columns, x, optimize=True)
        outside = 1 - rows.sum(-1) * columns.sum(-1)
        return {"y": _pixels(inside + self.fill * outside[..., None], x.dtype)}


@kernel
def downsample(x, y):
    batch, height, width, channels = y.shape
    for n, i, c, j in parallel(batch, height, channels, width):
        y[n, i, j, c] = pixel(sample(x, (2 * i + 1, 2 * j + 1), layer=n, channel=c), y)


@accel.define
class Downsample(accel.Unit):
    """Halves the height and width, rounding down: each pixel is the mean of a 2 x 2 block."""

    x: accel.Array = accel.input("B H W C", PIXELS)
    y: accel.Array = accel.output(
        lambda u: (len(u.x), u.x.shape[1] // 2, u.x.shape[2] // 2, u.x.shape[3])
    )

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        return {"H": draw.size(2), "W": draw.size(2)}

    def steps(self) -> Steps:
        if self.y.size:
            yield downsample.bind(self.x, self.y)

    def reference(self, x: Host) -> Results:
        batch, height, width, channels = x.shape
        blocks = x[:, : height // 2 * 2, : width // 2 * 2]
        blocks = blocks.reshape(batch, height // 2, 2, width // 2, 2, channels)
        return {"y": _pixels(blocks.mean((2, 4)), x.dtype)}
