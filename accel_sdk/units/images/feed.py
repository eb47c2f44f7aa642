"""Decodes ahead on threads, and carries one batch at a time to the device."""

import math
import types
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

import accel_sdk as accel
from accel_sdk.units.common import Host, Steps
from accel_sdk.units.images.framing import Framing, Patch, Sample
from accel_sdk.units.images.geometry import TAPS, cubic_taps, resample, turn_onto

Key = TypeVar("Key", bound=Hashable)


class Feed:
    """For up to `rows` samples at a time, from images no larger than `longest_side`."""

    def __init__(
        self,
        device: accel.Device,
        framing: Framing,
        background: Host,
        rows: int,
        longest_side: int,
        workers: int,
    ) -> None:
        self.framing, self.rows = framing, rows
        shape = rows, *framing.largest_patch(longest_side), background.shape[2] + 1
        self.pixels, self.background = device.zeros(shape, np.uint8), device.array(background)
        self.spans = device.zeros((rows, 2, 3), np.float32)
        self.turns = device.zeros((rows, 2), np.float32)
        self.overlaps = device.zeros(rows, np.float32)
        self.identities = device.zeros((rows, 2), np.int64)  # number and label
        self._workers = workers
        self._pool = ThreadPoolExecutor(workers, "accel-images")
        self._started: dict[Hashable, list[Future[list[Patch]]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Threads cannot be copied, so a copy of a loader has no feed until it needs one."""
        return types.NoneType, ()

    def _start(self, samples: Sequence[Sample]) -> list[Future[list[Patch]]]:
        share, cut = max(math.ceil(len(samples) / self._workers), 1), self.framing.cut
        shares = (samples[at : at + share] for at in range(0, len(samples), share))
        return [self._pool.submit(list, map(cut, part)) for part in shares]

    def load(self, keys: Sequence[Key], batch: Callable[[Key], Sequence[Sample]]) -> int:
        """Uploads the first key's `batch` and gives its size. The others are decoded meanwhile."""
        for stale in self._started.keys() - set(keys):
            for future in self._started.pop(stale):
                future.cancel()
        for key in keys:
            if key not in self._started:
                self._started[key] = self._start(batch(key))
        patches = [patch for future in self._started.pop(keys[0]) for patch in future.result()]
        if patches:
            self._upload(patches)
        return len(patches)

    def _upload(self, patches: Sequence[Patch]) -> None:
        count, samples = len(patches), [patch.sample for patch in patches]
        pixels = np.zeros((count, *self.pixels.shape[1:]), np.uint8)
        for slot, patch in zip(pixels, patches, strict=True):
            height, width, _ = patch.pixels.shape
            if height > slot.shape[0] or width > slot.shape[1]:
                raise accel.FileError(
                    f"{patch.sample.path} has grown since its folder was read: make a new loader"
                )
            slot[:height, :width] = patch.pixels
        self.pixels[:count] = pixels
        self.spans[:count] = [patch.spans for patch in patches]
        self.turns[:count] = [(math.cos(s.angle), math.sin(s.angle)) for s in samples]
        self.overlaps[:count] = [patch.overlap for patch in patches]
        self.identities[:count] = [(sample.number, sample.label) for sample in samples]

    def arrange(self, y: accel.Array, rotate: bool, scratch: Callable[..., accel.Array]) -> Steps:
        """The steps that turn what was uploaded into the pictures `y`, in RGB or RGBA."""
        pixels, spans, turns = (array[: len(y)] for array in (self.pixels, self.spans, self.turns))
        batch, height, width, _ = y.shape
        rows = scratch((batch, height, *pixels.shape[2:]), np.float32)
        canvas = scratch((batch, height, width, pixels.shape[3]), np.float32)
        run = math.prod(pixels.shape[2:])  # going down, a whole row is one run of values
        passes = (
            (pixels.reshape(*pixels.shape[:2], run), rows.reshape(batch, height, run)),
            (rows.transpose(0, 2, 1, 3), canvas.transpose(0, 2, 1, 3)),
        )
        for axis, (source, target) in enumerate(passes):
            firsts = scratch(target.shape[:2], np.int32)
            taps = scratch((*target.shape[:2], TAPS), np.float32)
            yield cubic_taps.bind(spans[:, axis], firsts, taps)
            yield resample.bind(source, firsts, taps, target)
        yield turn_onto.bind(canvas, turns if rotate else None, self.background, y)
