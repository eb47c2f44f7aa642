"""Elementwise arithmetic."""

import accel_sdk as accel
from accel_sdk.lang import kernel
from accel_sdk.units.common import ANYTHING, NUMBERS, Host, Results, Steps


@kernel
def add(a, b, y):
    y[...] = a + b


@accel.define
class Add(accel.Unit):
    """`y = a + b`, for arrays of one shape."""

    a: accel.Array = accel.input("...", NUMBERS)
    b: accel.Array = accel.input("...", "a")
    y: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield add.bind(self.a, self.b, self.y)

    def reference(self, a: Host, b: Host) -> Results:
        return {"y": a + b}

    def backward(self, dy: accel.Array) -> "AddGradient":
        return AddGradient(dy=dy)


@accel.define
class AddGradient(accel.Unit):
    """`da = db = dy`."""

    dy: accel.Array = accel.input("...")
    da: accel.Array = accel.output("...")
    db: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield accel.copy.bind(self.dy, self.da)
        yield accel.copy.bind(self.dy, self.db)

    def reference(self, dy: Host) -> Results:
        return {"da": dy, "db": dy}


@kernel
def multiply(a, b, y):
    y[...] = a * b


@accel.define
class Multiply(accel.Unit):
    """`y = a * b`, for arrays of one shape."""

    a: accel.Array = accel.input("...", NUMBERS)
    b: accel.Array = accel.input("...", "a")
    y: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield multiply.bind(self.a, self.b, self.y)

    def reference(self, a: Host, b: Host) -> Results:
        return {"y": a * b}

    def backward(self, dy: accel.Array) -> "MultiplyGradient":
        return self.derive(MultiplyGradient, dy=dy)


@accel.define
class MultiplyGradient(accel.Unit):
    """`da = dy * b` and `db = dy * a`."""

    a: accel.Array = accel.input("...")
    b: accel.Array = accel.input("...", "a")
    dy: accel.Array = accel.input("...", "a")
    da: accel.Array = accel.output("...")
    db: accel.Array = accel.output("...")

    def steps(self) -> Steps:
        yield multiply.bind(self.dy, self.b, self.da)
        yield multiply.bind(self.dy, self.a, self.db)

    def reference(self, a: Host, b: Host, dy: Host) -> Results:
        return {"da": dy * b, "db": dy * a}


@accel.define
class Copy(accel.Unit):
    """`y = x`."""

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
    """`dx = dy`."""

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
    """`y = (x - mean) * scale` for each sample. `x` may be integers, and is cast first."""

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
    """`dx = dy * scale` for each sample."""

    dy: accel.Array = accel.input("B ...")
    scale: accel.Array = accel.input("...", "dy")
    dx: accel.Array = accel.output("B ...")

    def steps(self) -> Steps:
        yield multiply.bind(self.dy, self.scale, self.dx)

    def reference(self, dy: Host, scale: Host) -> Results:
        return {"dx": dy * scale}
