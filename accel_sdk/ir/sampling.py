"""What a `Sample` means. One recipe gives both its NumPy value and the IR that computes it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_sdk.ir import nodes as ir
from accel_sdk.ir._numeric import convert
from accel_sdk.ir.primitives import PRIMITIVES, apply, cast
from accel_sdk.ir.tree import find, operands, rewrite, rewrite_statements, traits

_FAR = 2.0**52  # where no float has a fraction left, and int64 is still far from overflow


@attrs.define
class _Recipe:
    """Computes with NumPy. `_Statements` overrides the basic operations, to write IR instead.

    Every index is clipped last of all, so no coordinate can reach outside the image.
    """

    sampler: ir.Sampler
    dtype: ir.DType
    image: Any
    fill: Any

    def number(self, value: float, dtype: ir.DType) -> Any:
        return dtype.type(value)

    def primitive(self, op: str, *args: Any) -> Any:
        return PRIMITIVES[op].numpy(*args)

    def cast(self, value: Any, dtype: ir.DType) -> Any:
        return convert(value, dtype)

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return np.where(condition, then, otherwise)[()]

    def load(self, index: tuple[Any, ...]) -> Any:
        return self.image[index]

    def let(self, hint: str, value: Any) -> Any:
        """Names a value that is used more than once."""
        return value

    def do(self, op: str, first: Any, *rest: Any) -> Any:
        others = (self.number(x, first.dtype) if type(x) in (int, float) else x for x in rest)
        return self.primitive(op, first, *others)

    def clip(self, value: Any, low: Any, high: Any) -> Any:
        return self.do("minimum", self.do("maximum", value, low), high)

    def taps(self, x: Any, count: Any, address: str) -> tuple[list[tuple[Any, Any]], Any]:
        """For one axis: each tap's index and whether it is inside, and the second one's weight."""
        do, let, linear = self.do, self.let, self.sampler.filter == "linear"
        size, last = self.cast(count, x.dtype), do("subtract", count, 1)
        x = let("x", do("multiply", x, size) if self.sampler.normalized else x)
        x = self.select(do("isnan", x), self.number(0, x.dtype), x)
        limits = {"clamp": (0, self.cast(last, x.dtype)), "border": (-1, size)}
        x = do("subtract", x, 0.5) if linear else x
        x = let("x", self.clip(x, *limits.get(address, (-_FAR, _FAR))))
        whole = folded = let("whole", do("floor", x))
        if address not in limits:  # in floats, since processors have no vector integer division
            period = do("multiply", size, 2) if address == "mirror" else size
            periods = do("floor", do("divide", whole, period))
            folded = do("subtract", whole, do("multiply", period, periods))
        first = let("tap", self.cast(folded, ir.INDEX))
        taps: list[tuple[Any, Any]] = []
        for tap in (first, do("add", first, 1))[: 1 + linear]:
            if address == "mirror":
                tap = do("minimum", tap, do("subtract", do("add", count, last), tap))
            elif address == "wrap" and taps:
                tap = self.select(do("equal", tap, count), self.number(0, ir.INDEX), tap)
            index = let("tap", self.clip(tap, 0, last))
            taps.append((index, do("equal", index, tap) if address == "border" else None))
        weight = self.cast(do("subtract", x, whole), self.dtype)
        return taps, let("weight", weight) if linear else None

    def texel(self, index: Sequence[Any], taps: Sequence[tuple[Any, Any]]) -> Any:
        first = self.sampler.axis
        stored = self.load((*index[:first], *(at for at, _ in taps), *index[first + len(taps) :]))
        value = self.cast(stored, self.dtype)
        if self.sampler.scaled:
            value = self.do("divide", value, float(np.iinfo(stored.dtype).max))
        value = self.let("texel", value)  # loaded whatever happens next, so that loops vectorise
        for _, inside in taps:
            value = value if inside is None else self.select(inside, value, self.fill)
        return value

    def blend(self, low: Any, high: Any, weight: Any) -> Any:
        """Exact at a texel's centre, and between equal texels."""
        low = self.let("texel", low)
        rise = self.do("multiply", weight, self.do("subtract", high, low))
        return self.select(self.do("equal", weight, 0), low, self.do("add", low, rise))

    def read(self, shape: Sequence[Any], index: Sequence[Any], at: Sequence[Any]) -> Any:
        axes = list(map(self.taps, at, shape[self.sampler.axis :], self.sampler.address))
        values = [self.texel(index, taps) for taps in itertools.product(*(t for t, _ in axes))]
        for _, weight in reversed(axes):
            if weight is not None:
                values = list(map(self.blend, values[::2], values[1::2], itertools.repeat(weight)))
        return values[0]


@attrs.define
class _Statements(_Recipe):
    body: list[ir.Stmt]
    numbers: Iterator[int]
    is_smooth: bool

    def number(self, value: float, dtype: ir.DType) -> Any:
        return ir.Const(dtype.type(value))

    def primitive(self, op: str, *args: Any) -> Any:
        return apply(op, *args)

    def cast(self, value: Any, dtype: ir.DType) -> Any:
        if value.dtype == np.float16:
            value = ir.Cast(value, np.dtype(np.float32))
        return cast(value, dtype)

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return ir.Select(condition, then, otherwise)

    def load(self, index: tuple[Any, ...]) -> Any:
        return ir.Load(self.image.array, index, self.image.site if self.is_smooth else None)

    def blend(self, low: Any, high: Any, weight: Any) -> Any:
        if not self.is_smooth:
            return super().blend(low, high, weight)
        low = self.let("texel", low)
        return self.do("add", low, self.do("multiply", weight, self.do("subtract", high, low)))

    def let(self, hint: str, value: Any) -> Any:
        if isinstance(value, ir.Var):
            return value
        self.body.append(ir.Let(var := ir.Var(f"{hint} {next(self.numbers)}", value.dtype), value))
        return var


def sample(
    sampler: ir.Sampler,
    dtype: ir.DType,
    image: NDArray[Any],
    index: Sequence[Any],
    at: Sequence[Any],
    fill: Any,
) -> Any:
    """The value of a `Sample` whose origin is at `index`, for NumPy scalars or arrays."""
    recipe = _Recipe(sampler, dtype, image, fill)
    with np.errstate(all="ignore"):
        return recipe.read([np.int64(extent) for extent in image.shape], index, at)


def spelled_out(statement: ir.Stmt, numbers: Iterator[int], is_smooth: bool = False) -> ir.Body:
    """With loads and arithmetic in place of the samples among its own operands.

    For a gradient it `is_smooth`: it has a slope at a texel's centre too, and is yet to be guarded.
    """
    before: list[ir.Stmt] = []

    def expression(part: ir.Node) -> Any:
        if not isinstance(part, ir.Sample):
            return part
        origin = part.origin
        recipe = _Statements(
            part.sampler, part.dtype, origin, part.fill, before, numbers, is_smooth
        )
        return recipe.let("sampled", recipe.read(origin.array.shape, origin.index, part.at))

    own = {
        name: rewrite(getattr(statement, name), expression) for name in traits(statement).operands
    }
    return *before, attrs.evolve(statement, **own)


def lower_samples(program: ir.Program) -> ir.Program:
    """The same program, with loads and arithmetic in place of each `Sample`."""
    if not find(program.body, ir.Sample):
        return program
    numbers = itertools.count(1)

    def statement(node: ir.Stmt) -> ir.Body | None:
        return spelled_out(node, numbers) if find(operands(node), ir.Sample) else None

    return attrs.evolve(program, body=rewrite_statements(program.body, ir.Stmt, statement))
