"""Batches from a data set that stays on the device."""

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.lang import kernel, parallel, random_bits
from accel_sdk.units._common import ANYTHING

ROUNDS = 6


@kernel
def permute(order, seed, epoch, bits, shuffle):
    """A Feistel network on 2 * `bits` bits, applied again until it lands inside the data set."""
    for i in parallel(len(order)):
        at = i
        while shuffle:
            left, right = at >> bits, at & ((1 << bits) - 1)
            for turn in range(ROUNDS):
                noise = int(random_bits(seed, (epoch * ROUNDS + turn) << 32 | right))
                left, right = right, (left + noise) & ((1 << bits) - 1)
            at = left << bits | right
            if at < len(order):
                break
        order[i] = at


@kernel
def take_batch(data, targets, order, cursor, y, labels, indices):
    for i in parallel(len(indices)):
        indices[i] = sample = order[cursor[()] + i]
        for j in parallel(y.shape[1:]):
            y[i, j] = data[sample, j]
        if targets is not None:
            for j in parallel(labels.shape[1:]):
                labels[i, j] = targets[sample, j]
    cursor[()] += len(indices)


def _batch_of(unit, array):
    return None if array is None else (min(unit.batch_size, len(array)), *array.shape[1:])


@accel.define
class BatchLoader(accel.Unit):
    """Each run gives the next `batch_size` samples of `data` as `y`, and of `targets` as `labels`.

    `indices` says which they were. An epoch's last batch may be short, and takes `batches` runs to
    reach. The order depends only on the seed and `epoch`, so setting `epoch` and `position` resumes.
    """

    batch_size: int = attrs.field(default=100, validator=attrs.validators.gt(0))
    shuffle: bool = True
    seed: int | None = None
    epoch: int = accel.counter()
    position: int = accel.counter()
    data: accel.Array = accel.input("N ...", ANYTHING)
    targets: accel.Array | None = accel.input(
        lambda u: (len(u.data), *u.targets.shape[1:]), ANYTHING, optional=True
    )
    y: accel.Array = accel.output(lambda u: _batch_of(u, u.data))
    labels: accel.Array = accel.output(lambda u: _batch_of(u, u.targets), "targets")
    indices: accel.Array = accel.output(lambda u: _batch_of(u, u.data)[:1], np.int64)

    @property
    def batches(self) -> int:
        """The number of runs in an epoch."""
        return -(-len(self.data) // self.batch_size)

    def on_init(self) -> None:
        self._order, self._cursor = (
            self.device.empty(len(self.data), np.int64),
            self.device.empty((), np.int64),
        )
        self._ready = None  # what the order and the cursor on the device are right for

    def on_run(self) -> None:
        count = len(self.data)
        if not 0 <= self.position < max(count, 1):
            raise accel.UsageError(
                f"{self.name}.position is {self.position}, but there are {count} samples"
            )
        if len(self._order) != count:
            self.on_init()
        if self._ready != (self.epoch, self.position, self.shuffle, self.seed):
            bits = max(count - 1, 15).bit_length() + 1 >> 1
            permute(self._order, np.uint64(self.random_seed), self.epoch, bits, self.shuffle)
            self._cursor[...] = self.position
        size = min(self.batch_size, count - self.position)
        if size != len(self.indices) or self.y.shape[1:] != self.data.shape[1:]:
            self.resize(y=(size, *self.data.shape[1:]), indices=(size,))
            if self.targets is not None:
                self.resize(labels=(size, *self.targets.shape[1:]))
        self.position += size
        self._ready = self.epoch, self.position, self.shuffle, self.seed
        if self.position == count:
            self.epoch, self.position = self.epoch + 1, 0

    def steps(self):
        labels = None if self.targets is None else self.labels
        yield take_batch.bind(
            self.data, self.targets, self._order, self._cursor, self.y, labels, self.indices
        )

    def reference(self, data, targets=None):
        """The batch that the next run gives."""
        at = np.arange(
            self.position, min(self.position + self.batch_size, len(data)), dtype=np.uint64
        )
        bits, seed = max(len(data) - 1, 15).bit_length() + 1 >> 1, np.uint64(self.random_seed)
        pending = np.full(len(at), self.shuffle)
        while pending.any():
            left, right = divmod(at[pending], 1 << bits)
            for turn in range(ROUNDS):
                noise = ir.PRIMITIVES["random_bits"].numpy(
                    seed, right + (self.epoch * ROUNDS + turn << 32)
                )
                left, right = right, (left + noise) % (1 << bits)
            at[pending] = (left << bits) + right
            pending = at >= len(data)
        results = {"y": data[at], "indices": at.astype(np.int64)}
        return results if targets is None else results | {"labels": targets[at]}
