"""Elementwise arithmetic."""

from typing import Any, ClassVar

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, kernel
from accel_sdk.unit.declare.ports import any_shape
from accel_sdk.unit.declare.shapes import Dimensions
from accel_sdk.units.common import ANYTHING, NUMBERS, Host, Results, Shape, Steps


def _broadcast(unit: "Binary | MultiplyGradient") -> Shape:
    try:
        return np.broadcast_shapes(unit.a.shape, unit.b.shape)
    except ValueError:
        describe = Dimensions(unit).describe
        a, b = (f"{describe(n, x)} has shape {x.shape}" for n, x in (("a", unit.a), ("b", unit.b)))
        raise accel.ShapeError(f"{a} and {b}, which do not broadcast") from None


def _example(draw: Any) -> dict[str, Any]:
    rows, columns = draw.size(), draw.size()
    full, column = (rows, columns), (rows, 1)
    a, b = draw.choice((full, full), (full, (columns,)), (column, (2, 1, columns)), ((), full))
    return {"a": a, "b": b}


@accel.define
class Binary(accel.Unit):
    a: accel.Array = accel.input("...", NUMBERS)
    b: accel.Array = accel.input(any_shape, "a")
    y: accel.Array = accel.output(_broadcast)

    example = staticmethod(_example)


@kernel
def sum_products(dy, factor, out, axes: Const):
    out[...] = (dy if factor is None else dy * factor).sum(axes, keepdims=True)


def _unbroadcast(dy: accel.Array, factor: accel.Array | None, out: accel.Array) -> accel.Step:
    """Sums `dy * factor` over the axes along which an array like `out` was repeated."""
    if out.shape == dy.shape:
        return accel.copy.bind(dy, out) if factor is None else multiply.bind(dy, factor, out)
    out = out[(None,) * (dy.ndim - out.ndim)]
    axes = tuple(axis for axis in range(dy.ndim) if out.shape[axis] != dy.shape[axis])
    return sum_products.bind(dy, factor, out, axes)


def _summed_to(dy: Host, shape: Shape) -> Any:
    total = dy.sum(tuple(range(dy.ndim - len(shape))))
    return total.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)


@kernel
def add(a, b, y):
    y[...] = a + b


@accel.define
class Add(Binary):
    """`y = a + b`, with NumPy's broadcasting."""

    def steps(self) -> Steps:
        yield add.bind(self.a, self.b, self.y)

    def reference(self, a: Host, b: Host) -> Results:
        return {"y": a + b}

    def backward(self, dy: accel.Array) -> "AddGradient":
        return self.derive(AddGradient, dy=dy)


def _sum_shape(unit: "AddGradient") -> Shape | None:
    return None if unit.a is None or unit.b is None else _broadcast(unit)  # type: ignore[arg-type]


@accel.define
class AddGradient(accel.Unit):
    """The gradient of `Add`: `da = db = dy`, summed wherever `a` or `b` was broadcast.

    Only the shapes of `a` and `b` are used.
    """

    __accel_inspects__: ClassVar = frozenset({"a", "b"})

    dy: accel.Array = accel.input(_sum_shape)
    a: accel.OptionalArray = accel.input(any_shape, NUMBERS, optional=True)
    b: accel.OptionalArray = accel.input(any_shape, NUMBERS, optional=True)
    da: accel.Array = accel.output(lambda unit: (unit.dy if unit.a is None else unit.a).shape)
    db: accel.Array = accel.output(lambda unit: (unit.dy if unit.b is None else unit.b).shape)

    @staticmethod
    def example(draw: Any) -> dict[str, Any]:
        shapes = _example(draw)
        return shapes | {"dy": np.broadcast_shapes(*shapes.values())}

    def steps(self) -> Steps:
        yield _unbroadcast(self.dy, None, self.da)
        yield _unbroadcast(self.dy, None, self.db)

    def reference(self, dy: Host, a: Host | None = None, b: Host | None = None) -> Results:
        da, db = (dy if x is None else _summed_to(dy, x.shape) for x in (a, b))
        return {"da": da, "db": db}


@kernel
def multiply(a, b, y):
    y[...] = a * b


@accel.define
class Multiply(Binary):
    """`y = a * b`, with NumPy's broadcasting."""

    def steps(self) -> Steps:
        yield multiply.bind(self.a, self.b, self.y)

    def reference(self, a: Host, b: Host) -> Results:
        return {"y": a * b}

    def backward(self, dy: accel.Array) -> "MultiplyGradient":
        return self.derive(MultiplyGradient, dy=dy)


@accel.define
class MultiplyGradient(accel.Unit):
    """The gradient of `Multiply`: `da = dy * b` and `db = dy * a`, summed where broadcast."""

    a: accel.Array = accel.input("...")
    b: accel.Array = accel.input(any_shape, "a")
    dy: accel.Array = accel.input(_broadcast, "a")
    da: accel.Array = accel.output("...")
    db: accel.Array = accel.output(lambda unit: unit.b.shape)

    example = staticmethod(_example)

    def steps(self) -> Steps:
        yield _unbroadcast(self.dy, self.b, self.da)
        yield _unbroadcast(self.dy, self.a, self.db)

    def reference(self, a: Host, b: Host, dy: Host) -> Results:
        return {"da": _summed_to(dy * b, a.shape), "db": _summed_to(dy * a, b.shape)}


@accel.define
class Copy(accel.Unit):
    """Copies an array: `y = x`."""

    x: accel.Array = accel.input("...", ANYTHING)
    y: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield accel.copy.bind(self.x, self.y)

    def reference(self, x: Host) -> Results:
        return {"y": x}

    def backward(self, dy: accel.Array) -> "CopyGradient":
        return CopyGradient(dy=dy)


@accel.define
class CopyGradient(accel.Unit):
    """The gradient of `Copy`: `dx = dy`."""

    dy: accel.Array = accel.input("...")
    dx: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield accel.copy.bind(self.dy, self.dx)

    def reference(self, dy: Host) -> Results:
        return {"dx": dy}


@kernel
def normalize(x, mean, scale, y):
    y[...] = (x.astype(y.dtype) - mean) * scale


@accel.define
class Normalize(accel.Unit):
    """Shifts and scales each sample: `y = (x - mean) * scale`.

    `mean` and `scale` have the shape of one sample. `x` may hold integers, such as pixels, which
    are first cast to the dtype of `mean`.
    """

    x: accel.Array = accel.input("B ...", NUMBERS)
    mean: accel.Array = accel.input("...")
    scale: accel.Array = accel.input("...", "mean")
    y: accel.Array = accel.output("B ...", "mean")

    def steps(self) -> Steps:
        yield normalize.bind(self.x, self.mean, self.scale, self.y)

    def reference(self, x: Host, mean: Host, scale: Host) -> Results:
        return {"y": (x.astype(mean.dtype) - mean) * scale}

    def backward(self, dy: accel.Array) -> "NormalizeGradient":
        return self.derive(NormalizeGradient, dy=dy)


@accel.define
class NormalizeGradient(accel.Unit):
    """The gradient of `Normalize`: `dx = dy * scale` for each sample."""

    dy: accel.Array = accel.input("B ...")
    scale: accel.Array = accel.input("...", "dy")
    dx: accel.Array = accel.output("B ...")

    def steps(self) -> Steps:
        yield multiply.bind(self.dy, self.scale, self.dx)

    def reference(self, dy: Host, scale: Host) -> Results:
        return {"dx": dy * scale}
