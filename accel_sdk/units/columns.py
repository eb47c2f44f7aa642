"""Joining and blending columns."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_sdk.units._common import ANYTHING


def _spans(arrays: Sequence[accel.Array]) -> list[slice]:
    """Where each array lies along the last axis, once they are joined."""
    edges = itertools.accumulate((array.shape[-1] for array in arrays), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _joined_shape(unit: "Concat") -> tuple[int, ...]:
    return (*unit.inputs[0].shape[:-1], _spans(unit.inputs)[-1].stop)


@accel.define
class Concat(accel.Unit):
    """`y` is the `inputs` side by side along the last axis. Their other axes and dtypes agree."""

    inputs: Sequence[accel.Array] = accel.input("... _", ANYTHING, many=True)
    y: accel.Array = accel.output(_joined_shape)

    def steps(self) -> Iterator[accel.Step]:
        for array, span in zip(self.inputs, _spans(self.inputs), strict=True):
            if array.dtype != self.y.dtype:
                raise accel.DTypeError(f"`inputs` mix {self.y.dtype} and {array.dtype}")
            yield accel.copy.bind(array, self.y[..., span])

    def reference(self, inputs: Sequence[NDArray[np.generic]]) -> dict[str, NDArray[np.generic]]:
        return {"y": np.concatenate(inputs, -1)}
