"""The settings of `ImageLoader`, their checks, and the data set that they describe."""

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, cast

import attrs
import numpy as np
from attrs.validators import and_, ge, gt, lt, optional

import accel_sdk as accel
from accel_sdk.unit.declare.base import state_of
from accel_sdk.units.common import Host, must
from accel_sdk.units.images.colour import Space, channels
from accel_sdk.units.images.decoding import Size, stretched
from accel_sdk.units.images.folder import Catalogue, Entry, scan
from accel_sdk.units.images.framing import Framing, Sample, canvas_size
from accel_sdk.units.loader import Loader
from accel_sdk.units.random import uniforms

T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str]
Normalization: TypeAlias = Literal[
    "none",
    "linear",
    "exp",
    "pointwise",
    "range_linear",
    "mean_disp",
    "internal_mean",
    "external_mean",
]

_LOCAL = {"saved": False}  # a snapshot may be resumed on another machine


def _tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _numbers(value: Any, *lengths: int, kind: type = numbers.Real) -> bool:
    if not isinstance(value, tuple | list) or len(value) not in (lengths or range(1, 2**31)):
        return False
    return all(isinstance(item, kind) and math.isfinite(item) for item in value)  # type: ignore[arg-type]


def _is_size(value: Any) -> bool:
    return _numbers(value, 2, kind=numbers.Integral) and min(value) > 0


def _is_box(value: Any) -> bool:
    return _numbers(value, 4) and value[0] < value[2] and value[1] < value[3]


_file = must("a path", lambda value: isinstance(value, str | os.PathLike))
_scale = must(
    "a positive factor or (height, width) in pixels",
    lambda value: _is_size(value) or (_numbers([value]) and value > 0),
)
_crop = must(
    "(height, width), as whole pixels or as fractions up to 1.0",
    lambda value: _is_size(value) or (_numbers(value, 2) and 0 < min(value) <= max(value) <= 1),
)
_angles = must(
    "a list of angles in radians, each less than a full turn",
    lambda value: _numbers(value) and max(map(abs, value)) < math.tau,
)
_colour = must(
    "levels from 0 to 255: (grey,), (r, g, b) or (r, g, b, alpha)",
    lambda value: _numbers(value, 1, 3, 4) and 0 <= min(value) <= max(value) <= 255,
)
_names = must(
    "a list of different folder names",
    lambda value: (
        isinstance(value, tuple)
        and all(isinstance(name, str) for name in value)
        and len(set(value)) == len(value)
    ),
)


@accel.define
class ImageSettings(Loader):
    folder: File = attrs.field(validator=_file, metadata=_LOCAL)
    class_names: Sequence[str] | None = attrs.field(
        default=None, converter=_tuple, validator=optional(_names)
    )
    skip_broken: bool = False
    max_pixels: int = attrs.field(default=80_000_000, validator=gt(0))
    validation_ratio: float | None = attrs.field(
        default=None, validator=optional(and_(gt(0), lt(1)))
    )
    part: Literal["train", "validation"] = "train"
    shuffle: bool = attrs.Factory(lambda self: self.part == "train", takes_self=True)
    shuffle_limit: int | None = attrs.field(default=None, validator=optional(gt(0)))
    scale: float | Size = attrs.field(default=1.0, converter=_tuple, validator=_scale)
    keep_aspect: bool = True
    crop: tuple[float, float] | None = attrs.field(
        default=None, converter=_tuple, validator=optional(_crop)
    )
    crops: int = attrs.field(default=1, validator=gt(0))
    boxes: Mapping[str, Sequence[float]] | None = None
    smart_crop: bool = True
    mirror: bool | Literal["random"] = False
    rotations: Sequence[float] = attrs.field(default=(0.0,), converter=_tuple, validator=_angles)
    background_color: Sequence[float] = attrs.field(
        default=(255, 20, 147), converter=_tuple, validator=_colour
    )
    background_image: File | Host | None = attrs.field(default=None, metadata=_LOCAL)
    color_space: Space = "RGB"
    sobel: bool = False
    normalization: Normalization = "none"
    mean_file: File | None = attrs.field(default=None, validator=optional(_file), metadata=_LOCAL)
    workers: int | None = attrs.field(default=None, validator=optional(gt(0)), metadata=_LOCAL)
    prefetch: int = attrs.field(default=2, validator=ge(0), metadata=_LOCAL)

    def __attrs_post_init__(self) -> None:
        self._remembered: dict[str, tuple[object, Any]] = {}

    def _remember(self, name: str, key: object, make: Callable[[], T]) -> T:
        """What `make` gave, for as long as `key` stays the same."""
        known, value = self._remembered.get(name, (None, None))
        if value is None or known != key:
            self._remembered[name] = key, (value := make())
        return cast(T, value)

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each label."""
        return self._catalogue().classes

    @property
    def skipped(self) -> Mapping[Path, str]:
        """The files that `skip_broken` left out, each with the reason."""
        return self._catalogue().skipped

    @property
    def samples_per_image(self) -> int:
        """Sample `i` comes from image `i // samples_per_image`."""
        return len(self.rotations) * (2 if self.mirror is True else 1) * self.crops

    @property
    def files(self) -> list[Path]:
        """The images of this `part`."""
        return [Path(self.folder, entry.name) for entry in self._entries(self.part)]

    @property
    def samples(self) -> int:
        """The size of an epoch."""
        return len(self._entries(self.part)) * self.samples_per_image

    @property
    def sample_shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        size = self._remember("size", state_of(self).version, self._sample_size)
        return *size, channels(self.color_space) + self.sobel

    def _workers(self) -> int:
        return self.workers or min(os.cpu_count() or 1, 8)

    def _catalogue(self) -> Catalogue:
        upright = not (_is_size(self.scale) or _is_size(self.crop))  # samples take the images' size
        key = Path(self.folder), self.class_names, self.max_pixels, self.skip_broken, upright
        return self._remember("scan", key, lambda: scan(*key, self._workers()))

    def _entries(self, part: str) -> Sequence[Entry]:
        catalogue, ratio = self._catalogue(), self.validation_ratio
        return self._remember(part, (catalogue, ratio), lambda: catalogue.part(part, ratio))

    def _sample_size(self) -> Size:
        if self.crop is None and self.crops > 1:
            raise accel.ArgumentError(f"{self.name}: crops={self.crops} needs a `crop`")
        if self.crop is not None and _is_size(self.crop):
            return int(self.crop[0]), int(self.crop[1])
        entries = self._catalogue().entries
        sizes = {canvas_size(entry.size, self.scale): entry for entry in reversed(entries)}
        if len(sizes) > 1:
            a, b = (f"{e.name} is {e.size[0]} x {e.size[1]}" for e in list(sizes.values())[:2])
            raise accel.ShapeError(
                f"the images in {self.folder} differ in size ({a}, and {b}): "
                "pass scale=(height, width), or a `crop` in pixels"
            )
        ((height, width),), (tall, wide) = sizes, self.crop or (1, 1)
        return max(int(height * tall), 1), max(int(width * wide), 1)

    def _framing(self) -> Framing:
        if self.boxes is not None:
            self._check_boxes(self.boxes)
        size, keep_alpha = self.sample_shape[:2], channels(self.color_space) == 4
        return Framing(
            size, self.scale, self.keep_aspect, self.smart_crop, keep_alpha, self.max_pixels
        )

    def _check_boxes(self, boxes: object) -> None:
        if not isinstance(boxes, Mapping):
            raise accel.ArgumentError(f"`boxes` takes a dict of file names to boxes, not {boxes!r}")
        names = {entry.name for entry in self._catalogue().entries}
        for name, box in boxes.items():
            if name not in names and Path(self.folder, str(name)) not in self.skipped:
                raise accel.UsageError(
                    f"`boxes` has {name!r}, which is not an image in the folder: "
                    f"its keys look like {min(names)!r}"
                )
            if not _is_box(box):
                raise accel.UsageError(
                    f"the box of {name} is {box}, not (top, left, bottom, right)"
                )

    def _background(self) -> Host:
        """In RGB, or in RGBA if samples keep their alpha."""
        size, given = self.sample_shape[:2], self.background_image
        if isinstance(given, str | os.PathLike):
            given = stretched(Path(given), size, self.max_pixels)
        elif given is None:
            given = np.broadcast_to(self.background_color, (*size, len(self.background_color)))
        image = np.atleast_3d(np.asarray(given, np.float32))
        if image.shape not in [(*size, count) for count in (1, 3, 4)]:
            raise accel.ShapeError(
                f"`background_image` has shape {np.shape(given)}, but must be {size} "
                "in grey, RGB or RGBA"
            )
        rgba = np.full((*size, 4), 255, np.float32)
        rgba[..., : max(image.shape[2], 3)] = image
        return rgba[..., : max(channels(self.color_space), 3)]

    def _samples(self, part: str, epoch: int, numbers: Sequence[int]) -> list[Sample]:
        """A sample's draws depend on nothing but the seed, the epoch and its number."""
        entries, angles, each = self._entries(part), sorted(self.rotations), self.samples_per_image
        counters = (np.array(numbers, np.uint64)[:, None] << 2) + np.arange(3, dtype=np.uint64)
        seed = (self.random_seed + (epoch + 1) * 0x9E3779B97F4A7C15) % 2**64
        samples = []
        for number, (*draws, coin) in zip(numbers, uniforms(seed, counters).tolist(), strict=True):
            entry, view = entries[number // each], number % each // self.crops
            turn, mirrored = divmod(view, 2 if self.mirror is True else 1)
            given = self.boxes.get(entry.name) if self.boxes else None
            box = None if given is None else tuple(given)
            path, angle = Path(self.folder, entry.name), angles[turn]
            flipped = coin < 0.5 if self.mirror == "random" else bool(mirrored)
            samples.append(Sample(number, entry.label, path, box, tuple(draws), flipped, angle))
        return samples
