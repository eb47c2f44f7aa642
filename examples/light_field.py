"""Views from a light field: one photograph through an array of lenslets, seen from many angles.

Each lenslet is one pixel of a view, and the place beneath it is the direction of the ray. The
capture is uploaded once, and only the angles change from run to run.
"""

import argparse
import math
from collections.abc import Iterator

import numpy as np
from command_line import run
from PIL import Image

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel, rint, sample

SPACING = 9.4  # pixels from one lenslet to the next
FOCAL_RATIO = 4.0  # a lenslet's focal length over its pitch


@kernel
def pick_rays(capture, view, top, left, spacing):
    for i, j, c in parallel(view.shape):
        view[i, j, c] = rint(sample(capture, (top + spacing * i, left + spacing * j), channel=c))


@accel.define
class View(accel.Unit):
    """The scene from `tilt` and `pan`, in radians. `origin` is the centre of any lenslet."""

    spacing: float = SPACING
    origin: float = SPACING / 2
    tilt: float = 0.0
    pan: float = 0.0
    hardware: bool = False
    capture: accel.Array = accel.input("H W C", np.uint8)
    y: accel.Array = accel.output(
        lambda u: (*(round(n / u.spacing) for n in u.capture.shape[:2]), u.capture.shape[2])
    )

    def on_init(self) -> None:
        self._texture = accel.Texture(
            self.capture, address="border", hardware=self.hardware, frozen=True
        )

    def steps(self) -> Iterator[accel.Step]:
        top, left = (
            self.origin % self.spacing + math.tan(angle) * FOCAL_RATIO * self.spacing
            for angle in (self.tilt, self.pan)
        )
        yield pick_rays.bind(self._texture, self.y, top, left, self.spacing)


def synthetic_capture(lenslets: int = 120) -> np.ndarray:
    """Three discs at different depths, before a chequered wall."""
    places = (np.mgrid[: round(lenslets * SPACING), : round(lenslets * SPACING)] + 0.5) / SPACING
    where, direction = (np.floor(places) + 0.5) / lenslets, places % 1 - 0.5
    squares = np.floor(10 * (where - 0.1 * direction)).sum(0) % 2
    capture = np.where(squares[..., None], (225, 225, 215), (150, 160, 170)).astype(np.uint8)
    for centre, nearness, colour in [
        ((0.35, 0.35), 0.0, (40, 110, 200)),
        ((0.45, 0.62), 0.2, (240, 170, 30)),
        ((0.65, 0.45), 0.45, (200, 50, 60)),
    ]:
        rows, columns = where + nearness * direction
        capture[np.hypot(rows - centre[0], columns - centre[1]) < 0.15] = colour
    return capture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--capture", help="an image taken through lenslets (default: synthetic)")
    parser.add_argument("--spacing", type=float, default=SPACING, help="pixels for each lenslet")
    parser.add_argument("--origin", type=float, help="the centre of a lenslet, in pixels")
    parser.add_argument("--hardware", action="store_true", help="use the device's texture units")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    parser.add_argument("--output", default="light_field.png", help="the picture to write")
    options = parser.parse_args()
    if options.capture:
        capture = np.asarray(Image.open(options.capture).convert("RGB"))
    else:
        capture = synthetic_capture()

    origin = options.spacing / 2 if options.origin is None else options.origin
    view = View(capture=capture, spacing=options.spacing, origin=origin, hardware=options.hardware)
    view.init(options.device)

    def seen(tilt: float, pan: float) -> np.ndarray:
        view.tilt, view.pan = tilt, pan
        view.run()
        return np.pad(view.y.numpy(), ((2, 2), (2, 2), (0, 0)), constant_values=255)

    widest = 0.8 * math.atan(0.5 / FOCAL_RATIO)  # beyond the lenslet's edge lies its neighbour
    pans, tilts = (np.linspace(-widest, widest, n).tolist() for n in (5, 3))
    rows = [np.hstack([seen(tilt, pan) for pan in pans]) for tilt in tilts]
    Image.fromarray(np.vstack(rows)).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    run(main)
