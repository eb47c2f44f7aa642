"""Rotates a photograph, halves it again and again, and draws the pyramid.

python examples/rotate_photo.py photo.jpg --angle 30 --device opencl
"""

import argparse

import numpy as np
from command_line import run
from PIL import Image, ImageOps

import accel_sdk as accel
from accel_sdk.units import Downsample, Rotate


def pyramid(
    photo: np.ndarray, angle: float, levels: int, device: str | None = None
) -> list[np.ndarray]:
    """The rotated photograph and its halves. Only they come back from the device."""
    stages = [Rotate(x=photo[None], angle=angle, expand=True, fill=255)]
    for _ in range(levels):
        stages.append(Downsample(x=stages[-1].y))
    accel.Workflow(stages, outputs=[stage.y for stage in stages]).init(device).run()
    return [stage.y.numpy()[0] for stage in stages]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", help="the photograph to rotate")
    parser.add_argument("--angle", type=float, default=30, help="in degrees, anticlockwise")
    parser.add_argument("--levels", type=int, default=4, help="how often to halve it")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    parser.add_argument("--output", default="rotated.png", help="the picture to write")
    options = parser.parse_args()
    with Image.open(options.image) as file:
        photo = np.asarray(ImageOps.exif_transpose(file).convert("RGB"))

    first, *halves = pyramid(photo, options.angle, options.levels, options.device)
    height, width, _ = first.shape
    sheet, top = np.full((height, width + width // 2, 3), 255, np.uint8), 0
    sheet[:, :width] = first
    for half in halves:
        sheet[top : top + half.shape[0], width : width + half.shape[1]] = half
        top += half.shape[0]
    Image.fromarray(sheet).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    run(main)
