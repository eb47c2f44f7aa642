"""A table of learned vectors."""

from typing import Any

import attrs
import numpy as np
from attrs.validators import gt, optional

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel
from accel_sdk.units.common import FLOATS, INTEGERS, Host, Results, Shape, Steps


@kernel
def look_up(x, weights, y):
    for i in parallel(x.shape):
        y[i] = weights[x[i]]


def _normal(shape: Shape, rng: np.random.Generator) -> Host:
    return rng.standard_normal(shape)


@accel.define
class Embedding(accel.Unit):
    """A table of learned vectors: `y = weights[x]`, where `x` holds integer indices.

    - `count`: the number of vectors.
    - `features`: the number of values in each.
    - `seed`: for the first `weights`, which are standard normal.

    With `weights` given, those may be left out. An index that is negative or too large raises
    `IndexError`, when a result is next read or waited for.
    """

    count: int | None = attrs.field(default=None, validator=optional(gt(0)))
    features: int | None = attrs.field(default=None, validator=optional(gt(0)))
    seed: int | None = None
    x: accel.Array = accel.input("...", INTEGERS, within=(0, "count"))
    weights: accel.Array = accel.parameter("count features", FLOATS, init=_normal)
    y: accel.Array = accel.output("... features", "weights")

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        return {"count": draw.size(), "features": draw.size()}

    def steps(self) -> Steps:
        yield look_up.bind(self.x, self.weights, self.y)

    def reference(self, x: Host, weights: Host) -> Results:
        return {"y": weights[x]}
