"""One image file, as Pillow reads it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

import accel_sdk as accel
from accel_sdk.errors import MissingFileError

if TYPE_CHECKING:
    from PIL.Image import Image

Size: TypeAlias = tuple[int, int]  # height and width

SUFFIXES = frozenset(".png .jpg .jpeg .jpe .jfif .bmp .tif .tiff .webp .gif".split())
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF")  # whatever the suffix says
_ORIENTATION, _TIFF_WIDTH, _TIFF_HEIGHT = 274, 256, 257
_UNDO = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


@contextlib.contextmanager
def opened(path: Path, max_pixels: int) -> Iterator[Image]:
    """An image of which only the header has been read. Any failure within names the file."""
    from PIL import Image, UnidentifiedImageError

    if not path.is_file():
        raise MissingFileError(f"there is no image file at {path}")
    try:
        # Given a path, Pillow maps a raw TIFF into memory, and then scrambles one that is rotated.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise accel.FileError(
                    f"{path} has {image.height} x {image.width} pixels, "
                    f"which is more than max_pixels={max_pixels}"
                )
            yield image
    except (accel.Error, MemoryError):
        raise
    except UnidentifiedImageError:
        raise accel.FileError(
            f"{path} is broken, or is in none of the formats {', '.join(_FORMATS)}"
        ) from None
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise accel.FileError(f"{path} cannot be decoded: {error}") from error


def _orientation(image: Image) -> int:
    """EXIF's number for it, wherever in the file Pillow finds one."""
    if image.format == "PNG":
        image.load()  # its metadata may follow its pixels
    orientation: int = image.getexif().get(_ORIENTATION, 1)
    return orientation


def upright_size(image: Image) -> Size:
    """The size once the image is turned upright. Only a PNG is decoded for this."""
    size = image.height, image.width
    if image.format == "TIFF":  # only some versions of Pillow report it upright
        size = image.getexif()[_TIFF_HEIGHT], image.getexif()[_TIFF_WIDTH]
    return (size[1], size[0]) if _orientation(image) in (5, 6, 7, 8) else size


def decoded(image: Image, shrink: float = 1.0) -> Image:
    """Upright, as 8-bit RGBA. A JPEG may come out up to `shrink` times smaller, which is faster."""
    from PIL import Image

    if shrink >= 2:
        image.draft(None, (max(int(image.width / shrink), 1), max(int(image.height / shrink), 1)))
    image.load()  # which turns a TIFF upright
    undo = None if image.format == "TIFF" else _UNDO.get(_orientation(image))
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these at 255
        levels = np.nan_to_num(np.asarray(image, np.float32)) / (1 if image.mode == "F" else 65535)
        image = Image.fromarray(np.rint(levels.clip(0, 1) * 255).astype(np.uint8))
    image = image.convert("RGBA")
    return image.transpose(Image.Transpose[undo]) if undo else image


def stretched(path: Path, size: Size, max_pixels: int) -> np.typing.NDArray[np.uint8]:
    """A file's RGBA pixels at this size."""
    with opened(path, max_pixels) as image:
        return np.asarray(decoded(image).resize(size[::-1]))
