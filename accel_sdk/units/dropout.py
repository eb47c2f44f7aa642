"""Dropout."""

import math
from typing import Any

import attrs
import numpy as np
from attrs.validators import ge, le

import accel_sdk as accel
from accel_sdk.lang import flat_index, kernel, parallel, random_uniform
from accel_sdk.units.common import Host, Results, Steps, valid_shard
from accel_sdk.units.random import uniforms

LEAP = np.uint64(0x9E3779B97F4A7C15)  # from one run's key to the next, far from any likely seed


@kernel
def draw_mask(mask, runs, seed, rate, rank, ranks):
    for i in parallel(mask.shape):
        place = flat_index((i[0] * ranks + rank, i[1:]), mask.shape) if mask.ndim else rank
        mask[i] = rate == 0 or random_uniform(seed + np.uint64(runs[()]) * LEAP, place) >= rate


@kernel
def advance(counter, by):
    counter[()] += by


@kernel
def apply_mask(x, mask, y, gain):
    for i in parallel(y.shape):
        y[i] = x[i] * gain if mask[i] else 0


@accel.define
class Dropping(accel.Unit):
    rate: float = attrs.field(default=0.5, validator=[ge(0), le(1)])
    training: bool = True

    def _gain(self) -> float:
        return 1 / (1 - float(self.rate)) if self.training and self.rate < 1 else 1.0


@accel.define
class Dropout(Dropping):
    """Zeroes each value of `x` with probability `rate`, and divides the others by 1 - `rate`.

    - `training`: set it to False for evaluation. Then `y = x`, and nothing is drawn.
    - `seed`: by default it comes from the unit's name.
    - `shard`: (rank, ranks), which `DataParallel` sets. Row i then gets the mask that row
      `i * ranks + rank` would get if the batch were not split between processes.

    `mask` is True where a value was kept. Masks depend only on `seed` and on the count of training
    `runs`. So they are the same on every device, and a clone or a restored unit carries on.
    """

    seed: int | None = None
    shard: tuple[int, int] = attrs.field(default=(0, 1), validator=valid_shard)
    x: accel.Array = accel.input("...")
    y: accel.Array = accel.output("...")
    mask: accel.Array = accel.output("...", bool)
    runs: accel.Array = accel.state("", np.int64, within=(0, 2**62))

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        return {"shard": draw.choice((0, 1), (1, 3))}

    def steps(self) -> Steps:
        rate = np.float32(self.rate if self.training else 0)
        yield draw_mask.bind(self.mask, self.runs, np.uint64(self.random_seed), rate, *self.shard)
        yield apply_mask.bind(self.x, self.mask, self.y, self._gain())
        yield advance.bind(self.runs, int(self.training))

    def reference(self, x: Host, runs: Host) -> Results:
        if not self.training:
            return {"y": x, "mask": np.ones(x.shape, bool), "runs": runs}
        (rank, ranks), width = self.shard, math.prod(x.shape[1:]) or 1
        rows, columns = divmod(np.arange(x.size), width)
        places = ((rows * ranks + rank) * width + columns).astype(np.uint64)
        key = (self.random_seed + int(runs) * int(LEAP)) % 2**64
        mask = (uniforms(key, places) >= np.float32(self.rate)).reshape(x.shape)
        return {"y": np.where(mask, x * self._gain(), 0), "mask": mask, "runs": runs + 1}

    def backward(self, dy: accel.Array) -> "DropoutGradient":
        return self.derive(DropoutGradient, dy=dy)


@accel.define
class DropoutGradient(Dropping):
    """The gradient of `Dropout`: `dx = dy / (1 - rate)` where `mask` is True, and 0 elsewhere.

    If `training` is False, the rate counts as 0.
    """

    dy: accel.Array = accel.input("...")
    mask: accel.Array = accel.input("...", bool)
    dx: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield apply_mask.bind(self.dy, self.mask, self.dx, self._gain())

    def reference(self, dy: Host, mask: Host) -> Results:
        return {"dx": np.where(mask, dy * self._gain(), 0)}
