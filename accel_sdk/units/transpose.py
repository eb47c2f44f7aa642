"""Reorders axes."""

from typing import Any

import attrs

import accel_sdk as accel
from accel_sdk.units.common import ANYTHING, Host, Results, Shape, Steps, must

_order = must("each axis once, counted from 0", lambda axes: sorted(axes) == [*range(len(axes))])


def _y_shape(unit: "Transpose") -> Shape:
    if len(unit.axes) != unit.x.ndim:
        raise accel.ShapeError(f"{unit.name}.x has shape {unit.x.shape}, but `axes` is {unit.axes}")
    return tuple(unit.x.shape[axis] for axis in unit.axes)


@accel.define
class Transpose(accel.Unit):
    """`y = x.transpose(axes)`. Unlike a view of `x`, it follows when `x` changes its shape."""

    axes: tuple[int, ...] = attrs.field(validator=_order)
    x: accel.Array = accel.input("...", ANYTHING)
    y: accel.Array = accel.output(_y_shape)

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        axes = draw.choice((1, 0), (0, 2, 1, 3), (2, 0, 1))
        return {"axes": axes, "x": tuple(draw.size() for _ in axes)}

    def steps(self) -> Steps:
        yield accel.copy.bind(self.x.transpose(*self.axes), self.y)

    def reference(self, x: Host) -> Results:
        return {"y": x.transpose(self.axes)}
