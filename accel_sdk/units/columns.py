"""Joining and blending columns."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from attrs.validators import ge, optional

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel
from accel_sdk.units import common
from accel_sdk.units.common import ANYTHING, Host, Results, Shape, Steps


def _spans(arrays: Sequence[accel.Array]) -> list[slice]:
    """Where each array lies along the last axis, once they are joined."""
    edges = itertools.accumulate((array.shape[-1] for array in arrays), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _joined_shape(unit: "Concat | ConcatGradient") -> Shape:
    return (*unit.inputs[0].shape[:-1], _spans(unit.inputs)[-1].stop)


@accel.define
class Concat(accel.Unit):
    """Joins `inputs` along the last axis. Their other axes and their dtypes must agree."""

    inputs: accel.ArrayList = accel.input("... _", ANYTHING, many=True)
    y: accel.Array = accel.output(_joined_shape)

    def steps(self) -> Steps:
        for array, span in zip(self.inputs, _spans(self.inputs), strict=True):
            if array.dtype != self.y.dtype:
                raise accel.DTypeError(
                    f"`inputs` mix {self.y.dtype} and {array.dtype}: give them all one dtype"
                )
            yield accel.copy.bind(array, self.y[..., span])

    def reference(self, inputs: Sequence[Host]) -> Results:
        return {"y": np.concatenate(inputs, -1)}

    def backward(self, dy: accel.Array) -> "ConcatGradient":
        return self.derive(ConcatGradient, dy=dy)


@accel.define
class ConcatGradient(accel.Unit):
    """The gradient of `Concat`: cuts `dy` into `dinputs`, with the shapes of `inputs`."""

    inputs: accel.ArrayList = accel.input("... _", many=True)
    dy: accel.Array = accel.input(_joined_shape, "inputs")
    dinputs: tuple[accel.Array, ...] = accel.output(
        lambda unit: [array.shape for array in unit.inputs], each="inputs"
    )

    def steps(self) -> Steps:
        for array, span in zip(self.dinputs, _spans(self.inputs), strict=True):
            yield accel.copy.bind(self.dy[..., span], array)

    def reference(self, inputs: Sequence[Host], dy: Host) -> Results:
        edges = np.cumsum([x.shape[-1] for x in inputs[:-1]], dtype=int)
        return {"dinputs": np.split(dy, edges, -1)}


@kernel
def blend(x, y, alpha, beta):
    for i in parallel(y.shape):
        y[i] = alpha * x[i] + beta * y[i] if beta != 0 else alpha * x[i]


@kernel
def blend_gradient(dy, dx, alpha, start):
    for i, j in parallel(dx.shape):
        k = j - start
        dx[i, j] = alpha * dy[i, k] if 0 <= k < dy.shape[1] else 0


@accel.define
class Blending(accel.Unit):
    alpha: float = 1.0
    input_offset: int = attrs.field(default=0, validator=ge(0))
    output_offset: int = attrs.field(default=0, validator=ge(0))
    length: int | None = attrs.field(default=None, validator=optional(ge(0)))
    x: accel.Array = accel.input("B ...")

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        offset, length = draw.size(0, 3), draw.size()
        width = offset + length + draw.size(0, 3)
        return {"input_offset": offset, "length": draw.choice(length, None), "...": (width,)}


def _blended_columns(unit: Blending) -> tuple[slice, slice]:
    """The columns of `x`, and those of `y`."""
    width, start = math.prod(unit.x.shape[1:]), unit.input_offset
    length = max(width - start, 0) if unit.length is None else unit.length
    if start + length > width:
        raise accel.ShapeError(
            f"{unit.name} takes columns {start} to {start + length} of `x`, which has {width}"
        )
    return slice(start, start + length), slice(unit.output_offset, unit.output_offset + length)


def _fitting(unit: Blending, array: accel.Array | None) -> Shape:
    """The shape of `array` if it has room for the result, or else the least that has."""
    batch, width = len(unit.x), _blended_columns(unit)[1].stop
    shape = array.shape if array is not None and array.placement else ()
    return shape if shape[:1] == (batch,) and math.prod(shape[1:]) >= width else (batch, width)


def _blended_shape(unit: "BlendColumns") -> Shape:
    return _fitting(unit, unit.y if common.given(unit, "y") else None)


@accel.define
class BlendColumns(Blending):
    """Mixes some columns of `x` into some columns of `y`, with each sample flattened to a row.

        i, o = input_offset, output_offset
        y[:, o:o+length] = alpha * x[:, i:i+length] + beta * y[:, o:o+length]

    `length` defaults to the rest of `x`. `y` lasts from run to run, and starts as zeros of shape
    (B, o + length). Pass a wider Array as `y` to update part of it: its other columns are left
    alone. With `beta=0`, what `y` held is never read.
    """

    beta: float = 0.0
    y: accel.Array = accel.state(_blended_shape)

    def steps(self) -> Steps:
        x, (source, target) = (yield from common.rows(self, self.x)), _blended_columns(self)
        yield blend.bind(x[:, source], common.as_rows(self.y)[:, target], self.alpha, self.beta)

    def reference(self, x: Host, y: Host) -> Results:
        (source, target), flat = _blended_columns(self), common.as_rows(y).copy()
        old = self.beta * flat[:, target] if self.beta else 0
        flat[:, target] = self.alpha * common.as_rows(x)[:, source] + old
        return {"y": flat.reshape(y.shape)}

    def backward(self, dy: accel.Array) -> "BlendColumnsGradient":
        return self.derive(BlendColumnsGradient, dy=dy)


@accel.define
class BlendColumnsGradient(Blending):
    """The gradient of `BlendColumns`: `alpha * dy` in the columns taken, and 0 in the rest."""

    dy: accel.Array = accel.input(lambda unit: _fitting(unit, unit.dy), "x")
    dx: accel.Array = accel.output("B ...")

    def steps(self) -> Steps:
        dy, (source, target) = (yield from common.rows(self, self.dy)), _blended_columns(self)
        yield blend_gradient.bind(dy[:, target], common.as_rows(self.dx), self.alpha, source.start)

    def reference(self, x: Host, dy: Host) -> Results:
        (source, target), dx = _blended_columns(self), np.zeros_like(common.as_rows(x))
        dx[:, source] = self.alpha * common.as_rows(dy)[:, target]
        return {"dx": dx.reshape(x.shape)}
