"""Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), or any data set in its IDX files."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

FOLDER = "/usr/share/datasets/fashion-mnist"  # from `apt install dataset-fashion-mnist`
CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()


def _read(folder: str | Path, name: str, rank: int) -> np.ndarray:
    paths = [path for end in (".gz", "") if (path := Path(folder, name + end)).is_file()]
    if not paths:
        raise OSError(
            f"{folder} has no {name}[.gz]: `apt install dataset-fashion-mnist`, or pass --data"
        )
    raw = paths[0].read_bytes()
    try:
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except (EOFError, OSError, zlib.error) as error:
        raise OSError(f"{paths[0]} is damaged: {error}") from None
    start = 4 + 4 * rank
    shape = [int.from_bytes(raw[at : at + 4]) for at in range(4, start, 4)]
    if raw[:4] != bytes([0, 0, 8, rank]) or len(raw) != start + math.prod(shape):
        raise OSError(f"{paths[0]} is not a whole IDX file of bytes with {rank} axes")
    return np.frombuffer(raw, np.uint8, offset=start).reshape(shape)


def load(folder: str | Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and labels of "train" or "t10k"."""
    return _read(folder, f"{part}-images-idx3-ubyte", 3), _read(
        folder, f"{part}-labels-idx1-ubyte", 1
    )


def export(folder: str | Path, target: str | Path, count: int) -> None:
    """Writes the first `count` training images as PNG files, in a folder for each class."""
    from PIL import Image

    images, labels = load(folder, "train")
    for n, (image, label) in enumerate(zip(images[:count], labels, strict=False)):
        path = Path(target, CLASSES[label], f"{n}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def mosaic(images: np.ndarray, columns: int) -> np.ndarray:
    """Images side by side, in rows of `columns`."""
    return np.block([list(images[at : at + columns]) for at in range(0, len(images), columns)])
