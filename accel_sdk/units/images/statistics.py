"""The `mean` and `gain` of the normalisations that look at a whole data set."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np

from accel_sdk.units.common import Host
from accel_sdk.units.images.colour import FLAT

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
PER_SAMPLE = ("none", "linear", "exp")


def measure(batches: Iterable[Host], normalization: Normalization) -> tuple[Any, Any]:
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
