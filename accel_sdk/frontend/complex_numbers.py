"""Arithmetic on numbers that may be complex, as arithmetic on pairs of floats."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError
from accel_sdk.frontend import numbers
from accel_sdk.frontend.builder import Builder
from accel_sdk.frontend.composites import Complex
from accel_sdk.frontend.numbers import Type
from accel_sdk.frontend.symbolic import is_literal

_LONGEST_PRODUCT = 100  # of a whole power, as in NumPy


def part_dtype(dtype: ir.DType) -> ir.DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def parts(value: Any) -> tuple[Any, ...]:
    return (value.real, value.imag) if isinstance(value, Complex) else (value,)


def joined(items: list[Any]) -> Any:
    return Complex(*items) if items[1:] else items[0]


def dtype_of(b: Builder, value: Any) -> ir.DType:
    """That of an array of it."""
    type_ = b.type(parts(value)[0])
    dtype = numbers.DOUBLE if type_.weak and type_.dtype.kind == "f" else type_.dtype
    return np.promote_types(dtype, np.complex64) if isinstance(value, Complex) else dtype


def of(b: Builder, real: Any, imag: Any) -> Complex:
    """With both parts in their common type."""
    types = [b.type(real), b.type(imag), numbers.FLOAT]
    common = numbers.promote(types, numbers.DOUBLE)
    return Complex(*(x if b.type(x) == common else b.cast(x, common) for x in (real, imag)))


def cast(b: Builder, value: Any, dtype: ir.DType) -> Any:
    if isinstance(value, Complex) and dtype == ir.BOOL:
        value = apply(b, "not_equal", value, 0)
    if dtype.kind == "c":
        return Complex(*(b.cast(x, Type(part_dtype(dtype))) for x in (*parts(value), 0)[:2]))
    if isinstance(value, Complex):
        raise DTypeError(f"{dtype} cannot hold a complex number: take its `.real`")
    return b.cast(value, Type(dtype))


def select(b: Builder, condition: Any, then: Any, otherwise: Any) -> Any:
    if not isinstance(then, Complex) and not isinstance(otherwise, Complex):
        return b.select(condition, then, otherwise)
    condition, (x, y) = b.shared(condition), _alike(b, then, otherwise)
    return Complex(b.select(condition, x.real, y.real), b.select(condition, x.imag, y.imag))


def _alike(b: Builder, *values: Any) -> list[Complex]:
    types = [b.type(parts(value)[0]) for value in values]
    common = numbers.promote([*types, numbers.FLOAT], numbers.DOUBLE)
    return [Complex(*(b.cast(x, common) for x in (*parts(value), 0)[:2])) for value in values]


def apply(b: Builder, op: str, *values: Any) -> Any:
    """A primitive."""
    if not any(isinstance(value, Complex) for value in values):
        return b.apply(op, *values)
    if op not in _RULES:
        raise DTypeError(f"in a kernel {op} does not take complex numbers")
    if op not in ("add", "subtract", "negative"):
        values = tuple(b.hold(value, "z") for value in values)
    return _RULES[op](b, *values)


class _Real:
    """Lets the rules below use operators."""

    def __init__(self, b: Builder, value: Any) -> None:
        self.b, self.value = b, value

    def __call__(self, op: str, *others: Any) -> "_Real":
        values = (getattr(each, "value", each) for each in others)
        return _Real(self.b, self.b.apply(op, self.value, *values))

    def held(self) -> "_Real":
        return _Real(self.b, self.b.hold(self.value, "part"))

    def choose(self, then: "_Real", otherwise: "_Real") -> "_Real":
        return _Real(self.b, self.b.select(self.value, then.value, otherwise.value))

    __add__ = functools.partialmethod(__call__, "add")
    __sub__ = functools.partialmethod(__call__, "subtract")
    __mul__ = functools.partialmethod(__call__, "multiply")
    __truediv__ = functools.partialmethod(__call__, "divide")
    __neg__ = functools.partialmethod(__call__, "negative")


def _rule(formula: Callable[..., Any]) -> Callable[..., Any]:
    """From a function of the operands' parts, which gives a real number or a pair."""

    def rule(b: Builder, *values: Any) -> Any:
        result = formula(*(_Real(b, x) for z in _alike(b, *values) for x in parts(z)))
        return Complex(*(x.value for x in result)) if isinstance(result, tuple) else result.value

    return rule


def _multiply(b: Builder, x: Any, y: Any) -> Any:
    if isinstance(x, Complex) and isinstance(y, Complex):
        return _rule(lambda p, q, r, s: (p * r - q * s, p * s + q * r))(b, x, y)
    z, scale = (x, y) if isinstance(x, Complex) else (y, x)
    return Complex(*(b.apply("multiply", part, scale) for part in parts(z)))


def _smith(p: Any, q: Any, r: Any, s: Any) -> Any:
    """Smith's quotient, whose squares cannot overflow."""
    flat = r("absolute")("greater_equal", s("absolute")).held()
    large, small = flat.choose(r, s).held(), flat.choose(s, r).held()
    ratio = large("equal", 0).choose(small, small / large).held()
    scale = (large + small * ratio).held()
    real = flat.choose(p + q * ratio, p * ratio + q)
    return real / scale, flat.choose(q - p * ratio, q * ratio - p) / scale


def _divide(b: Builder, x: Any, y: Any) -> Any:
    if isinstance(y, Complex):
        return _rule(_smith)(b, x, y)
    return Complex(*(b.apply("divide", part, y) for part in parts(x)))


def _power(b: Builder, x: Any, y: Any) -> Any:
    if is_literal(y) and not isinstance(y, Complex) and abs(y) <= _LONGEST_PRODUCT and y == int(y):
        result = _alike(b, x, y)[0] if y else _alike(b, x, y, 1)[2]
        for bit in f"{abs(int(y)):b}"[1:]:
            result = apply(b, "multiply", result, result)
            result = apply(b, "multiply", result, x) if bit == "1" else result
        return apply(b, "divide", 1, result) if y < 0 else result
    x, _ = _alike(b, x, y)
    general = apply(b, "exp", apply(b, "multiply", y, apply(b, "log", x)))
    of_zero = b.cast(apply(b, "equal", y, 0), b.type(general.real))
    return select(b, apply(b, "equal", x, 0), of_zero, general)


def _exp(x: Any, y: Any) -> Any:
    size = x("exp").held()
    is_undefined = y("equal", 0)("bitwise_and", size("isfinite")("invert"))
    return size * y("cos"), is_undefined.choose(y, size * y("sin"))


def _sqrt(x: Any, y: Any) -> Any:
    """With no `abs` where the root is smooth, as that would have no slope at 0."""
    right = x("greater_equal", 0).held()
    large = (right.choose(x, -x) * 0.5 + x("hypot", y) * 0.5)("sqrt").held()
    small = large("equal", 0).choose(y, y / (large * 2)).held()
    return right.choose(large, small("absolute")), right.choose(small, large("copysign", y))


_RULES: dict[str, Callable[..., Any]] = {
    "add": _rule(lambda p, q, r, s: (p + r, q + s)),
    "subtract": _rule(lambda p, q, r, s: (p - r, q - s)),
    "negative": _rule(lambda x, y: (-x, -y)),
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "equal": _rule(lambda p, q, r, s: p("equal", r)("bitwise_and", q("equal", s))),
    "not_equal": _rule(lambda p, q, r, s: p("not_equal", r)("bitwise_or", q("not_equal", s))),
    "absolute": _rule(lambda x, y: x("hypot", y)),
    "isnan": _rule(lambda x, y: x("isnan")("bitwise_or", y("isnan"))),
    "isinf": _rule(lambda x, y: x("isinf")("bitwise_or", y("isinf"))),
    "isfinite": _rule(lambda x, y: x("isfinite")("bitwise_and", y("isfinite"))),
    "exp": _rule(_exp),
    "log": _rule(lambda x, y: (x("hypot", y)("log"), y("arctan2", x))),
    "sqrt": _rule(_sqrt),
    "sin": _rule(lambda x, y: (x("sin") * y("cosh"), x("cos") * y("sinh"))),
    "cos": _rule(lambda x, y: (x("cos") * y("cosh"), -(x("sin") * y("sinh")))),
    "sinh": _rule(lambda x, y: (x("sinh") * y("cos"), x("cosh") * y("sin"))),
    "cosh": _rule(lambda x, y: (x("cosh") * y("cos"), x("sinh") * y("sin"))),
}
