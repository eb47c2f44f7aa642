"""The derivative of each primitive, for the device's expressions and the host's formulas alike."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.ir.primitives import apply


@attrs.frozen(eq=False)
class Term(abc.ABC):
    """A value with operators, so that a rule reads as it does in a book."""

    value: Any

    @abc.abstractmethod
    def of(self, op: str, *others: Any) -> Self:
        """A primitive of it and `others`, which may be Python's numbers."""

    @abc.abstractmethod
    def where(self, condition: Term, otherwise: Any) -> Self: ...

    @abc.abstractmethod
    def like(self, other: Any) -> Self:
        """A number as a term of the same type. A term stays as it is."""

    def __add__(self, other: Any) -> Self:
        return self.of("add", other)

    def __sub__(self, other: Any) -> Self:
        return self.of("subtract", other)

    def __rsub__(self, other: Any) -> Self:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Self:
        return self.of("multiply", other)

    def __truediv__(self, other: Any) -> Self:
        return self.of("divide", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.like(other) / self

    def __neg__(self) -> Self:
        return self.of("negative")

    def unless_zero(self, other: Term) -> Self:
        return self.where(other.of("not_equal", 0), 0)


class OnDevice(Term):
    def of(self, op: str, *others: Any) -> Self:
        args = self.value, *(self.like(other).value for other in others)
        if all(isinstance(arg, ir.Const) for arg in args) and op in ("subtract", "not_equal"):
            return type(self)(ir.Const(ir.PRIMITIVES[op].numpy(*(arg.value for arg in args))))
        return type(self)(apply(op, *args))

    def where(self, condition: Term, otherwise: Any) -> Self:
        if isinstance(condition.value, ir.Const):
            return self if condition.value.value else self.like(otherwise)
        return type(self)(ir.Select(condition.value, self.value, self.like(otherwise).value))

    def like(self, other: Any) -> Any:
        is_term = isinstance(other, Term)
        return other if is_term else type(self)(ir.Const(self.value.dtype.type(other)))


class OnHost(Term):
    def of(self, op: str, *others: Any) -> Self:
        return type(self)(formulas.Compute(op, (self.value, *(self.like(x).value for x in others))))

    def where(self, condition: Term, otherwise: Any) -> Self:
        return type(self)(formulas.Choose(condition.value, self.value, self.like(otherwise).value))

    def like(self, other: Any) -> Any:
        return other if isinstance(other, Term) else type(self)(formulas.Literal(float(other)))


Partial = Callable[..., Term]
"""From the cotangent `g`, the result `y` and the operands, one operand's share of `g`."""


def _same(g: Term, *rest: Term) -> Term:
    return g


def _winner(beats: str) -> tuple[Partial, Partial]:
    """A tie is shared, which keeps `max(x, 0) + log1p(exp(-abs(x)))` right at 0."""

    def share(g: Term, own: Term, other: Term) -> Term:
        return (g * 0.5).where(own.of("equal", other), g.where(own.of(beats, other), 0))

    return lambda g, y, a, b: share(g, a, b), lambda g, y, a, b: share(g, b, a)


def _power_base(g: Term, y: Term, a: Term, b: Term) -> Term:
    """`0 ** 0` has no slope by its base. Any other base keeps the slope of this by `b` at 0."""
    if isinstance(b.value, ir.Const | formulas.Literal):
        return g * (b * a.of("power", b - 1)) if b.value.value else g.like(0)
    base = a.where(a.of("not_equal", 0).of("bitwise_or", b.of("not_equal", 0)), 1)
    return g * (b * base.of("power", b - 1))


def _quotient(g: Term, y: Term, a: Term, b: Term) -> Term:
    return -g * ((a - y) / b).of("rint")


_CONSTANT = (
    *("floor_divide", "sign", "floor", "ceil", "trunc", "rint", "random_bits"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("isnan", "isinf", "isfinite"),
)

RULES: Mapping[str, tuple[Partial | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, lambda g, y, a, b: -g),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    "remainder": (_same, _quotient),
    "fmod": (_same, _quotient),
    "negative": (lambda g, y, a: -g,),
    "absolute": (lambda g, y, a: g * a.of("sign"),),
    "copysign": (lambda g, y, a, b: g * a.of("sign") * y.of("sign"), None),
    "power": (_power_base, lambda g, y, a, b: g * (y * a.of("log")).unless_zero(a)),
    "maximum": _winner("greater"),
    "minimum": _winner("less"),
    "sqrt": (lambda g, y, a: g * 0.5 / y,),
    "cbrt": (lambda g, y, a: g / (y * y * 3),),
    "hypot": (
        lambda g, y, a, b: g * (a / y).unless_zero(y),
        lambda g, y, a, b: g * (b / y).unless_zero(y),
    ),
    "exp": (lambda g, y, a: g * y,),
    "exp2": (lambda g, y, a: g * y * math.log(2),),
    "expm1": (lambda g, y, a: g * a.of("exp"),),
    "log": (lambda g, y, a: g / a,),
    "log2": (lambda g, y, a: g / (a * math.log(2)),),
    "log10": (lambda g, y, a: g / (a * math.log(10)),),
    "log1p": (lambda g, y, a: g / (a + 1),),
    "sin": (lambda g, y, a: g * a.of("cos"),),
    "cos": (lambda g, y, a: -g * a.of("sin"),),
    "tan": (lambda g, y, a: g * (y * y + 1),),
    "arcsin": (lambda g, y, a: g / ((1 - a) * (a + 1)).of("sqrt"),),
    "arccos": (lambda g, y, a: -g / ((1 - a) * (a + 1)).of("sqrt"),),
    "arctan": (lambda g, y, a: g / (a * a + 1),),
    "arctan2": (
        lambda g, y, a, b: g * b / (a * a + b * b),
        lambda g, y, a, b: -g * a / (a * a + b * b),
    ),
    "sinh": (lambda g, y, a: g * a.of("cosh"),),
    "cosh": (lambda g, y, a: g * a.of("sinh"),),
    "tanh": (lambda g, y, a: g * (1 - y * y),),
    "arcsinh": (lambda g, y, a: g / a.of("hypot", 1),),
    "arccosh": (lambda g, y, a: g / ((a - 1) * (a + 1)).of("sqrt"),),
    "arctanh": (lambda g, y, a: g / ((1 - a) * (a + 1)),),
    "erf": (lambda g, y, a: g * (-a * a).of("exp") * (2 / math.sqrt(math.pi)),),
    **{name: (None,) * ir.PRIMITIVES[name].arity for name in _CONSTANT},
}
"""For each operand of each primitive, its `Partial`. It is None where the slope is always 0."""

SELECTING = frozenset(["maximum", "minimum"])
"""Those that give one operand no gradient at all."""

LINEAR = frozenset(["add", "subtract", "negative"]) | SELECTING
"""Those that multiply a cotangent by nothing that could be infinite."""

SINGULAR = frozenset(
    "divide power sqrt cbrt log log2 log10 log1p arcsin arccos arctan2 arccosh arctanh".split()
)
"""Those whose derivative is infinite or undefined at some ordinary operand."""


def passed_on(op: str, n: int, g: Term, y: Term, *args: Term) -> Term:
    partial = RULES[op][n]
    assert partial is not None
    return partial(g, y, *args)


def kept_at_zero(share: Term, g: Term) -> Term:
    """`share`, but 0 for 0 times inf. Testing `g` alone would lose the slope by `g` at 0."""
    return share.like(0).where(g.of("equal", 0).of("bitwise_and", share.of("isnan")), share)
