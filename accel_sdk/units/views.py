"""Views of an array, as units. Unlike a plain view, they follow when it changes its shape."""

from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.units.common import ANYTHING, Host, Results, Shape, Steps, must

_order = must("each axis once, counted from 0", lambda axes: sorted(axes) == [*range(len(axes))])


def _transposed(unit: "Transpose") -> Shape:
    if len(unit.axes) != unit.x.ndim:
        raise accel.ShapeError(
            f"{unit.name}.x has shape {unit.x.shape}, but `axes` is {unit.axes}: "
            f"it must list all {unit.x.ndim} axes"
        )
    return tuple(unit.x.shape[axis] for axis in unit.axes)


@accel.define
class Transpose(accel.Unit):
    """Reorders axes: `y = x.transpose(axes)`."""

    axes: tuple[int, ...] = attrs.field(validator=_order)
    x: accel.Array = accel.input("...", ANYTHING)
    y: accel.Array = accel.output(_transposed)

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        axes = draw.choice((1, 0), (0, 2, 1, 3), (2, 0, 1))
        return {"axes": axes, "x": tuple(draw.size() for _ in axes)}

    def steps(self) -> Steps:
        yield accel.copy.bind(self.x.transpose(*self.axes), self.y)

    def reference(self, x: Host) -> Results:
        return {"y": x.transpose(self.axes)}


def _reshaped(unit: "Reshape") -> Shape:
    try:
        return np.broadcast_to(0, unit.x.size).reshape(unit.shape).shape
    except ValueError:
        raise accel.ShapeError(
            f"{unit.name}.x has shape {unit.x.shape}: cannot reshape its {unit.x.size} elements "
            f"into {unit.shape}"
        ) from None


@accel.define
class Reshape(accel.Unit):
    """`y = x.reshape(shape)`, where one extent may be -1.

    `Reshape(shape=(-1, C))` makes each token of a batch of sequences a sample, as a loss wants.
    """

    shape: tuple[int, ...]
    x: accel.Array = accel.input("...", ANYTHING)
    y: accel.Array = accel.output(_reshaped)

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        x = draw.size(), draw.size(), draw.size()
        return {"x": x, "shape": draw.choice((-1, x[2]), (x[1], x[0], -1), (-1,))}

    def steps(self) -> Steps:
        yield accel.copy.bind(self.x, self.y.reshape(self.x.shape))

    def reference(self, x: Host) -> Results:
        return {"y": x.reshape(self.shape)}
