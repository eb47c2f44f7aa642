"""Small folders and settings, for conformance to check `ImageLoader` with."""

from typing import Any, get_args

import numpy as np

from accel_sdk.units.images.colour import Space
from accel_sdk.units.images.statistics import Normalization


def example(draw: Any) -> dict[str, Any]:
    from PIL import Image

    folder = draw.folder()
    for name in ("a/1.png", "a/2.png", "b/1.png", "b/2.png"):
        shape = draw.size(1, 24), draw.size(1, 24), draw.size(3, 4)
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(draw.rng.integers(0, 256, shape, np.uint8)).save(folder / name)
    crop = draw.choice((3, 4), None, (0.5, 0.9))
    kinds = [kind for kind in get_args(Normalization) if kind != "external_mean"]
    return {
        "folder": folder,
        "batch_size": draw.size(1, 3),
        "validation_ratio": 0.5,
        "max_pixels": 24 * 24,
        "scale": (draw.size(2, 6), draw.size(2, 6)),
        "crop": crop,
        "crops": draw.size(1, 2) if crop else 1,
        "boxes": {"a/1.png": (0, 0, 2, 3)},
        "rotations": (0.0, draw.real(0.1, 6)) if draw.choice(True, False) else (0.0,),
        "sobel": draw.choice(True, False),
        "normalization": draw.choice(*kinds),
        "color_space": draw.choice(*get_args(Space)),
    }
