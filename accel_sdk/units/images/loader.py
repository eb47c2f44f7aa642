"""The loader of images."""

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

import accel_sdk as accel
from accel_sdk.unit.declare.base import state_of
from accel_sdk.units.arithmetic import normalize
from accel_sdk.units.common import FLOATS, Host, Results, Shape, Steps, as_rows
from accel_sdk.units.images import colour, reference
from accel_sdk.units.images.colour import FLAT
from accel_sdk.units.images.decoding import stretched
from accel_sdk.units.images.feed import Feed
from accel_sdk.units.images.framing import Sample
from accel_sdk.units.images.settings import ImageSettings, Normalization
from accel_sdk.units.loader import shard_rows

_PER_SAMPLE = ("none", "linear", "exp")


def _batch_shape(unit: "ImageLoader") -> Shape:
    return (len(shard_rows(unit, 0)),)


def _statistic_shape(unit: "ImageLoader") -> Shape | None:
    return None if unit.normalization in _PER_SAMPLE else unit.sample_shape


def _measure(batches: Iterable[Host], normalization: Normalization) -> tuple[Any, Any]:
    """`mean` and `gain`. What never varies gets a gain of 1, and so becomes zero."""
    total: Any = 0
    low: Any = np.inf
    high: Any = -np.inf
    count = 0
    for batch in batches:
        total, count = total + batch.sum(0, np.float64), count + len(batch)
        low, high = np.minimum(low, batch.min(0)), np.maximum(high, batch.max(0))
    if normalization == "internal_mean":
        return total / count, 1
    if normalization == "range_linear":
        low, high = low.min(), high.max()
    if normalization == "mean_disp":
        return total / count, 1 / np.where(high - low > FLAT, high - low, 1)
    return (low + high) / 2, 2 / np.where(high - low > FLAT, high - low, 2)


@accel.define
class ImageLoader(ImageSettings):
    """Serves batches of images from a `folder` that holds one folder for each class.

    `y` has the images, as float32 from 0 to 255 unless normalised. `labels` has their positions in
    `classes`, and `indices` says which samples they are. `batch_size`, `seed`, `shard`, `epoch` and
    `position` are as for `BatchLoader`. `workers` threads decode `prefetch` batches ahead, and the
    device does the rest. The settings apply in this order:

    - **Files**: it reads PNG, JPEG, BMP, TIFF, WebP and GIF at any depth, and turns them upright as
      their EXIF or XMP data says. Hidden files and other suffixes are ignored. A broken image, or
      one of more than `max_pixels`, is a `FileError`. With `skip_broken`, all are decoded once
      first, and `skipped` holds those that failed. `class_names` fixes the order of the classes,
      for a test folder that may lack one.
    - **Parts**: a share `validation_ratio` of each class is held out, and `part` says whether to
      serve "train" or "validation". By default, `shuffle` is on only for "train". After
      `shuffle_limit` epochs, the order stays as it is.
    - **Scale**: `scale` is a factor or (height, width), and resizing is bicubic. With
      `keep_aspect`, the image is fitted into that size and centred.
    - **Crop**: each image gives `crops` random windows of size `crop`, in pixels or as fractions.
      `boxes` says where the objects are, by mapping names such as "cats/1.jpg" to
      (top, left, bottom, right). `smart_crop` keeps a window near its box. The output `overlap` is
      the share of each sample that lies in its box, or 1 if there is none.
    - **Mirror and rotate**: `mirror=True` gives each sample both ways, and "random" flips half of
      them. Each sample comes at every angle in `rotations`, in radians anticlockwise. In the
      numbering of samples, crops vary fastest.
    - **Background**: `background_image` (a file or an array), or else `background_color`, in grey,
      RGB or RGBA. It shows around an image, and through it unless the colour space has alpha.
    - **Colour**: each `color_space` has the ranges that OpenCV uses for 8 bits. `sobel` adds a
      channel of edge strength: the length of the gradient of the grey image.
    - **Normalisation**: `normalization` is "none", or one of these.

    | `normalization` | Effect |
    |---|---|
    | "linear" | Each sample spans -1 to 1. |
    | "exp" | Each sample goes through a softmax. |
    | "pointwise" | Each position spans -1 to 1 over the training part. |
    | "range_linear" | The training part as a whole spans -1 to 1. |
    | "mean_disp" | Subtracts each position's mean, and divides by its maximum less its minimum. |
    | "internal_mean" | Subtracts each position's mean. |
    | "external_mean" | Subtracts the `mean` that you pass, or a `mean_file` (.npy or an image). |

    The last five give `(y - mean) * gain`. Those two are measured once over the training part,
    unless you pass them.
    """

    y: accel.Array = accel.output(lambda u: (*_batch_shape(u), *u.sample_shape), np.float32)
    labels: accel.Array = accel.output(_batch_shape, np.int32)
    indices: accel.Array = accel.output(_batch_shape, np.int64)
    overlap: accel.Array = accel.output(_batch_shape, np.float32)
    mean: accel.Array = accel.state(_statistic_shape, FLOATS, init=lambda self: self._first_mean())
    gain: accel.Array = accel.state(_statistic_shape, FLOATS, init=lambda self: self._first_gain())

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.mean_file is not None and self.normalization != "external_mean":
            raise accel.ArgumentError(
                'ImageLoader: `mean_file` needs normalization="external_mean"'
            )
        if self.normalization in _PER_SAMPLE and (self.mean.placement or self.gain.placement):
            raise accel.ArgumentError(
                f'ImageLoader: normalization="{self.normalization}" takes no `mean` or `gain`'
            )

    @staticmethod
    def example(draw: Any) -> dict[str, Any]:
        """A small folder and settings, for conformance to check it with."""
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
            "color_space": draw.choice(*get_args(colour.Space)),
        }

    def _feed(self) -> Feed:
        def make() -> Feed:
            longest = max(max(entry.size) for entry in self._catalogue().entries)
            rows = max(*_batch_shape(self), 1)
            framing, background = self._framing(), self._background()
            return Feed(self.device, framing, background, rows, longest, self._workers())

        return self._remember("feed", (state_of(self).version, self.random_seed), make)

    def _batch(self, place: tuple[int, int]) -> list[Sample]:
        epoch, position = place
        shuffled = epoch if self.shuffle_limit is None else min(epoch, self.shuffle_limit - 1)
        return self._samples(self.part, epoch, self._batch_at(shuffled, position).tolist())

    def on_run(self) -> None:
        places = [self._place()]
        for _ in range(self.prefetch):
            places.append(self._after(*places[-1]))
        count = self._feed().load(places, self._batch)
        if (shape := (count, *self.sample_shape)) != state_of(self).resized.get("y"):
            self.resize(y=shape, labels=(count,), indices=(count,), overlap=(count,))
        self.epoch, self.position = self._after(*places[0])

    def _colour(self, pictures: accel.Array, y: accel.Array) -> Steps:
        yield colour.convert.bind(pictures, y, self.color_space)
        if self.sobel:
            yield colour.sobel.bind(pictures, y[..., -1])

    def _preprocess(self, y: accel.Array, scratch: Callable[..., accel.Array]) -> Steps:
        """All but normalising."""
        feed = self._feed()
        pictures = scratch((len(y), *feed.background.shape), np.float32)
        yield from feed.arrange(pictures, any(self.rotations), scratch)
        yield from self._colour(pictures, y)

    def steps(self) -> Steps:
        plain = self.y if self.normalization == "none" else self.scratch(self.y.shape)
        yield from self._preprocess(plain, self.scratch)
        if self.normalization == "linear":
            yield colour.spread_rows.bind(as_rows(plain), as_rows(self.y))
        elif self.normalization == "exp":
            yield colour.softmax_rows.bind(as_rows(plain), as_rows(self.y))
        elif self.normalization != "none":
            yield normalize.bind(plain, self.mean, self.gain, self.y)
        feed, count = self._feed(), len(self.y)
        yield accel.copy.bind(feed.identities[:count, 0], self.indices)
        yield accel.copy.bind(feed.identities[:count, 1], self.labels)
        yield accel.copy.bind(feed.overlaps[:count], self.overlap)

    def _training_batches(self) -> Iterator[Host]:
        feed, numbers = self._feed(), range(len(self._entries("train")) * self.samples_per_image)
        batches = [numbers[at : at + feed.rows] for at in numbers[:: feed.rows]]
        y = self.device.empty((feed.rows, *self.sample_shape), np.float32)
        steps = list(self._preprocess(y, self.device.empty))
        for n in range(len(batches)):
            ahead = batches[n : n + 1 + self.prefetch]
            count = feed.load(ahead, lambda batch: self._samples("train", 0, batch))
            for step in steps:
                step()
            yield y[:count].numpy()

    def _statistics(self) -> Any:
        make = functools.partial(_measure, self._training_batches(), self.normalization)
        return self._remember("statistics", state_of(self).version, make)

    def _first_gain(self) -> Any:
        return 1 if self.normalization.endswith("_mean") else self._statistics()[1]

    def _first_mean(self) -> Any:
        if self.normalization != "external_mean":
            return self._statistics()[0]
        if self.mean_file is None:
            raise accel.ArgumentError(f'{self.name}: "external_mean" needs `mean` or `mean_file`')
        path = Path(self.mean_file)
        if path.suffix.lower() == ".npy":
            try:
                return np.atleast_3d(np.load(path))
            except (OSError, ValueError, EOFError) as error:
                raise accel.FileError(f"{path} cannot be read as an array: {error}") from None
        picture = stretched(path, self.sample_shape[:2], self.max_pixels)
        mean = self.device.empty((1, *self.sample_shape), np.float32)
        for step in self._colour(self.device.array(picture[None], np.float32), mean):
            step()
        return mean[0]

    def reference(self, **statistics: Host) -> Results:
        """The batch that the next run gives. It shares the decoding with the unit."""
        patches = list(map(self._framing().cut, self._batch(self._place())))
        y, background = np.zeros((len(patches), *self.sample_shape)), self._background()
        for n, patch in enumerate(patches):
            picture = reference.picture(patch, background)
            coloured = reference.coloured(picture, self.color_space, self.sobel)
            y[n] = reference.normalised(coloured, self.normalization)
        if self.normalization not in _PER_SAMPLE:
            y = (y - statistics["mean"]) * statistics["gain"]
        return {
            "y": y,
            "labels": np.array([patch.sample.label for patch in patches], np.int32),
            "indices": np.array([patch.sample.number for patch in patches], np.int64),
            "overlap": np.array([patch.overlap for patch in patches]),
        }
