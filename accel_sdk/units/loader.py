"""Batches from a data set that stays on the device."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel, random_bits
from accel_sdk.unit.declare.base import state_of
from accel_sdk.units.common import ANYTHING, Host, Results, Steps, valid_shard
from accel_sdk.units.random import words

ROUNDS = 6
EPOCHS = 1 << 28  # so that a round's number fits the upper half of a signed counter


@kernel
def permute(order, noise, seed, epoch, bits, shuffle):
    """A Feistel network on 2 * `bits` bits, applied again until it lands inside the data set."""
    for turn, half in parallel(noise.shape):
        noise[turn, half] = random_bits(seed, (epoch * ROUNDS + turn) << 32 | half)
    for i in parallel(len(order)):
        at = i
        while shuffle:
            left, right = at >> bits, at & ((1 << bits) - 1)
            for turn in range(ROUNDS):
                left, right = right, (left + noise[turn, right]) & ((1 << bits) - 1)
            at = left << bits | right
            if at < len(order):
                break
        order[i] = at


@kernel
def take_batch(data, targets, order, cursor, y, labels, indices, batch_size, rank, ranks):
    for i in parallel(len(indices)):
        indices[i] = sample = order[cursor[()] + i * ranks + rank]
        for j in parallel(y.shape[1:]):
            y[i, j] = data[sample, j]
        if targets is not None:
            for j in parallel(labels.shape[1:]):
                labels[i, j] = targets[sample, j]
    cursor[()] += batch_size


def _half_bits(count: int) -> int:
    return (max(count - 1, 15).bit_length() + 1) // 2


@accel.define
class Loader(accel.Unit):
    """A place in an endless series of epochs, each of which visits all `samples` once.

    An epoch takes `batches` runs, and its last batch may be short. The order depends only on the
    seed and `epoch`, so setting `epoch` and `position` resumes. With `shard=(rank, ranks)` the
    loader gives `batch[rank::ranks]` of each batch.
    """

    batch_size: int = attrs.field(default=100, validator=attrs.validators.gt(0))
    shuffle: bool = True
    seed: int | None = None
    shard: tuple[int, int] = attrs.field(default=(0, 1), validator=valid_shard)
    epoch: int = accel.counter()
    position: int = accel.counter()

    @property
    def samples(self) -> int:
        """The size of the data set."""
        raise NotImplementedError

    @property
    def batches(self) -> int:
        """The number of runs in an epoch."""
        return -(-self.samples // self.batch_size)

    def _batch_at(self, epoch: int, position: int) -> NDArray[np.int64]:
        """This shard's samples: `permute` on the host, for one batch."""
        at = np.array(shard_rows(self, position), np.uint64)
        bits, seed = _half_bits(self.samples), self.random_seed
        pending = np.full(len(at), self.shuffle)
        while pending.any():
            left, right = divmod(at[pending], 1 << bits)
            for turn in range(ROUNDS):
                counter = right + (int(epoch) * ROUNDS + turn << 32)
                left, right = right, (left + words(seed, counter)) % (1 << bits)
            at[pending] = (left << bits) + right
            pending = at >= self.samples
        return at.astype(np.int64)

    def _after(self, epoch: int, position: int) -> tuple[int, int]:
        position += self.batch_size
        return (epoch, position) if position < self.samples else (epoch + 1, 0)

    def _place(self) -> tuple[int, int]:
        """`epoch` and `position`, which anyone may have assigned, checked."""
        for name, end in ("epoch", EPOCHS), ("position", max(self.samples, 1)):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or not 0 <= value < end:
                raise accel.UsageError(
                    f"{self.name}.{name} is {value!r}, but must be an integer from 0 to {end - 1}"
                )
        return int(self.epoch), int(self.position)


def shard_rows(unit: Loader, position: int) -> range:
    """This shard's places in an epoch's order, for the batch that starts at `position`."""
    rank, ranks = unit.shard
    return range(position + rank, min(position + unit.batch_size, unit.samples), ranks)


def _like_targets(unit: "BatchLoader") -> tuple[int, ...] | None:
    return None if unit.targets is None else (unit.samples, *unit.targets.shape[1:])


def _batch_of(unit: "BatchLoader", array: accel.Array | None) -> tuple[int, ...] | None:
    return None if array is None else (len(shard_rows(unit, 0)), *array.shape[1:])


@accel.define
class BatchLoader(Loader):
    """Serves a data set that stays on the device, one batch in each run.

    `y` has the next samples of `data`, `labels` the matching rows of `targets`, and `indices` says
    which samples they were. An epoch visits every sample once, and takes `batches` runs.

    - `batch_size`: the number of samples in a batch. The last of an epoch may have fewer.
    - `shuffle`, `seed`: whether each epoch has a random order, and its seed.
    - `epoch`, `position`: where the next batch starts. The order depends only on the seed and
      `epoch`, so set these two to resume.
    - `shard`: (rank, ranks), which `DataParallel` sets. It gives `batch[rank::ranks]` of each
      batch.
    """

    data: accel.Array = accel.input("N ...", ANYTHING)
    targets: accel.OptionalArray = accel.input(_like_targets, ANYTHING, optional=True)
    y: accel.Array = accel.output(lambda u: _batch_of(u, u.data))
    labels: accel.Array = accel.output(lambda u: _batch_of(u, u.targets), "targets")
    indices: accel.Array = accel.output(lambda u: (len(shard_rows(u, 0)),), np.int64)

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        samples, ranks = draw.size(), draw.size(1, 3)
        return {
            "N": samples,
            "shard": (draw.size(0, ranks - 1), ranks),
            "epoch": draw.size(0),
            "position": draw.size(0, samples - 1),
        }

    @property
    def samples(self) -> int:
        return len(self.data)

    def on_init(self) -> None:
        # The cursor moves on the device, so that a run need not wait for the one before it.
        self._permutation = self.device.empty(self.samples, np.int64)
        self._cursor = self.device.empty((), np.int64)
        self._ready: object = None  # what the order and the cursor are right for

    def on_run(self) -> None:
        (epoch, position), seed = self._place(), self.random_seed
        if len(self._permutation) != self.samples:
            self.on_init()
        if self._ready != (epoch, position, self.shuffle, seed):
            bits = _half_bits(self.samples)
            noise = self.device.empty((ROUNDS, 1 << bits), np.int64)
            permute(self._permutation, noise, np.uint64(seed), epoch, bits, self.shuffle)
            self._cursor[...] = position
        size = len(shard_rows(self, position))
        shapes = {"y": (size, *self.data.shape[1:]), "indices": (size,)}
        if self.targets is not None:
            shapes["labels"] = size, *self.targets.shape[1:]
        if shapes != state_of(self).resized:
            self.resize(**shapes)
        self._ready = epoch, position + self.batch_size, self.shuffle, seed
        self.epoch, self.position = self._after(epoch, position)

    def steps(self) -> Steps:
        inputs = self.data, self.targets, self._permutation, self._cursor
        outputs = self.y, None if self.targets is None else self.labels, self.indices
        yield take_batch.bind(*inputs, *outputs, self.batch_size, *self.shard)

    def reference(self, data: Host, targets: Host | None = None) -> Results:
        """The batch that the next run gives."""
        at = self._batch_at(*self._place())
        results = {"y": data[at], "indices": at}
        return results if targets is None else results | {"labels": targets[at]}
