"""What every loss has."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

import accel_sdk as accel
from accel_sdk.units import common


@accel.define
class Loss(accel.Unit):
    tallies: ClassVar[Mapping[str, Literal["sum", "max", "min", "scaled max"]]] = {}
    """How each tally combines over the shards of a batch. "scaled" ones are divided by `mean`."""

    mean: bool = True

    def reset(self) -> None:
        """Starts the running totals again."""
        for name in self.tallies:
            if (tally := getattr(self, name)).placement is not None:
                tally[...] = self.ports()[name].init


def wide(unit: Any) -> np.dtype[np.generic]:
    return common.widened(unit.x)
