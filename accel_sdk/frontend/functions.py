"""The functions of numbers that are more than one primitive, each with its own library's type.

They are written once, over the `Arithmetic` that the translator and plain Python both provide.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend import numbers
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH, WIDE_FLOAT, Precision, Type


class Arithmetic(Protocol):
    @property
    def precision(self) -> Precision: ...

    def type(self, value: Any) -> Type: ...

    def apply(self, op: str, *values: Any) -> Any: ...

    def cast(self, value: Any, to: Type) -> Any: ...

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any: ...

    def shared(self, value: Any) -> Any:
        """`value`, in a form that is cheap to use twice."""

    def rounded(self, whole: Any) -> Any:
        """A whole float as a Python int."""


def flatten(value: Any) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return tuple(item for part in value for item in flatten(part))
    return (value,)


def _kind(m: Arithmetic, value: Any) -> str:
    return m.type(value).dtype.kind


def _common(m: Arithmetic, *values: Any) -> Type:
    return numbers.promote([m.type(value) for value in values], m.precision.real)


def _math(op: str, m: Arithmetic, *values: Any) -> Any:
    """`math` takes Python floats, and gives Python numbers."""
    exact = [t.dtype for t in map(m.type, values) if not t.weak or t == WIDE_FLOAT]
    to = FLOAT if np.result_type(m.precision.math, *exact) == m.precision.real else WIDE_FLOAT
    # An exponent of 2 stays as it is written, so that the power is a product.
    squares = op == "power" and type(values[1]) is int and values[1] == 2
    rest = (value if squares else m.cast(value, to) for value in values[1:])
    return m.apply(op, m.cast(values[0], to), *rest)


def _unary_math(op: str) -> Callable[..., Any]:
    return lambda m, x, /: _math(op, m, x)


def _binary_math(op: str) -> Callable[..., Any]:
    return lambda m, x, y, /: _math(op, m, x, y)


def _classify(op: str) -> Callable[..., Any]:
    return lambda m, x, /: m.cast(m.apply(op, x), TRUTH)


def _to_integer(op: str) -> Callable[..., Any]:
    return lambda m, x, /: m.rounded(m.apply(op, x)) if _kind(m, x) == "f" else m.cast(x, INT)


def _to_whole(op: str, unchanged: str) -> Callable[..., Any]:
    return lambda m, x, /: x if _kind(m, x) in unchanged else m.apply(op, x)


def _without_digits(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(m: Arithmetic, x: Any, digits: Any = None, /) -> Any:
        if digits is not None:
            raise Refusal("in a kernel `round` gives whole numbers: write `np.round(x, 2)`")
        return function(m, x)

    return checked


def _log(m: Arithmetic, x: Any, base: Any = None, /) -> Any:
    natural = _math("log", m, x)
    return natural if base is None else m.apply("divide", natural, _math("log", m, base))


def _fabs(m: Arithmetic, x: Any, /) -> Any:
    type_ = m.type(x)
    floating = FLOAT if type_.weak else Type(np.promote_types(type_.dtype, np.float32))
    return m.apply("absolute", x if type_.dtype.kind == "f" else m.cast(x, floating))


def _fmod(m: Arithmetic, x: Any, y: Any, /) -> Any:
    """Of integers it is C's `%`, which has the dividend's sign."""
    if _common(m, x, y).dtype.kind == "f":
        return m.apply("fmod", x, y)
    x, y = m.shared(x), m.shared(y)
    rest = m.shared(m.apply("remainder", x, y))
    opposite = m.apply("not_equal", m.apply("less", x, 0), m.apply("less", y, 0))
    overshot = m.apply("bitwise_and", opposite, m.apply("not_equal", rest, 0))
    return m.select(overshot, m.apply("subtract", rest, y), rest)


def _divmod(m: Arithmetic, x: Any, y: Any, /) -> tuple[Any, Any]:
    x, y = m.shared(x), m.shared(y)
    return m.apply("floor_divide", x, y), m.apply("remainder", x, y)


def _square(m: Arithmetic, x: Any, /) -> Any:
    x = m.shared(m.cast(x, Type(np.dtype(np.int8))) if m.type(x) == Type(ir.BOOL) else x)
    return m.apply("multiply", x, x)


def _where(m: Arithmetic, condition: Any, then: Any, otherwise: Any, /) -> Any:
    arms = (then, otherwise)
    if not any(isinstance(arm, tuple) for arm in arms) and not (common := _common(m, *arms)).weak:
        arms = tuple(m.cast(arm, common) for arm in arms)
    return m.select(m.cast(condition, TRUTH), *arms)


def _items(name: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(args) == 1 and not isinstance(args[0], tuple):
        raise Refusal(f"`{name}` takes an array, a tuple or a generator")
    return flatten(args)


def _widened(m: Arithmetic, items: tuple[Any, ...]) -> list[Any]:
    """In their common type, which for small integers and truths has 64 bits."""
    if not items or (common := _common(m, *items)).weak:
        return list(items)
    if common.dtype.kind != "f":
        signed = common.dtype.itemsize < 8 and any(m.type(item).weak for item in items)
        common = Type(ir.INDEX) if signed else numbers.sum_type(common)
    return [m.cast(item, common) for item in items]


def _fold(m: Arithmetic, op: str, *items: Any) -> Any:
    return functools.reduce(functools.partial(m.apply, op), items)


def _sum(m: Arithmetic, *args: Any) -> Any:
    first, *rest = _items("sum", args) or (0,)
    return _fold(m, "add", *_widened(m, (m.apply("add", 0, first), *rest)))


def _numpy_sum(m: Arithmetic, *args: Any) -> Any:
    return _fold(m, "add", 0, *_widened(m, _items("np.sum", args)))


def _prod(m: Arithmetic, *args: Any) -> Any:
    first, *rest = _items("math.prod", args) or (1,)
    first = m.apply("add", 0, first) if _kind(m, first) == "b" else first
    return _fold(m, "multiply", first, *rest)


def _numpy_prod(m: Arithmetic, *args: Any) -> Any:
    return _prod(m, tuple(_widened(m, _items("np.prod", args))))


def _choose(m: Arithmetic, op: str, x: Any, y: Any) -> Any:
    """Python compares integers exactly, where NumPy would convert a negative one to unsigned."""
    signed, unsigned = sorted((m.type(x), m.type(y)), key=lambda type_: type_.dtype.kind)
    if (signed.dtype.kind, unsigned.dtype.kind) == ("i", "u"):
        if signed.wide or (not signed.weak and unsigned.dtype.itemsize == 8):
            x, y = m.cast(x, INT), m.cast(y, INT)
    return m.apply(op, x, y)


def _extreme(name: str, op: str) -> Callable[..., Any]:
    def function(m: Arithmetic, *args: Any) -> Any:
        if not (items := _items(name, args)):
            raise Refusal("there are no values to compare")
        if name.startswith("np."):
            return _fold(m, op, *items)
        if any(isinstance(item, tuple) for item in (args if args[1:] else args[0])):
            raise Refusal(f"`{name}` compares numbers, not tuples: compare their items with `if`")
        return functools.reduce(functools.partial(_choose, m, op), items)

    return function


def _without_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(m: Arithmetic, *args: Any) -> Any:
        if any(not isinstance(arg, tuple) and m.type(arg) == INT for arg in args[1:]):
            raise Refusal("NumPy takes this second argument for an axis: pass one tuple of numbers")
        return function(m, *args)

    return checked


def takes_numbers(callee: Any, args: tuple[Any, ...]) -> bool:
    """Whether one of NumPy's functions, given no array, is the one here and not that of arrays."""
    if args and isinstance(args[0], Iterator):
        return True
    if callee in (np.sum, np.prod, np.max, np.min):
        return bool(args) and isinstance(args[0], tuple) != bool(args[1:])
    arities = {np.round: 1, np.where: 3, np.clip: 3, np.argmax: 0, np.argmin: 0}
    return len(args) == arities.get(callee, len(args))


_ROUNDINGS = ("floor", "ceil", "trunc")
_MATH = """fabs sqrt cbrt exp exp2 expm1 log2 log10 log1p erf sin cos tan asin acos atan sinh cosh
    tanh asinh acosh atanh""".split()


def _primitive(name: str) -> str:
    renamed = {"fabs": "absolute", "pow": "power"}
    return renamed.get(name) or (f"arc{name[1:]}" if name.startswith("a") else name)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "max": _extreme("max", "maximum"),
    "min": _extreme("min", "minimum"),
    "divmod": _divmod,
    "round": _without_digits(_to_integer("rint")),
    "math.log": _log,
    "math.prod": _prod,
    **{f"math.{name}": _unary_math(_primitive(name)) for name in _MATH},
    **{f"math.{n}": _binary_math(_primitive(n)) for n in "pow atan2 hypot fmod copysign".split()},
    **{f"math.{name}": _classify(name) for name in ("isnan", "isinf", "isfinite")},
    **{f"math.{name}": _to_integer(name) for name in _ROUNDINGS},
    **{f"np.{name}": _to_whole(name, "iub") for name in _ROUNDINGS},
    "np.round": _without_digits(_to_whole("rint", "iu")),
    "np.fabs": _fabs,
    "np.fmod": _fmod,
    "np.divmod": _divmod,
    "np.square": _square,
    "np.where": _where,
    "np.sum": _without_axis(_numpy_sum),
    "np.prod": _without_axis(_numpy_prod),
    "np.max": _without_axis(_extreme("np.max", "maximum")),
    "np.min": _without_axis(_extreme("np.min", "minimum")),
}
"""By the name that each has in Python."""

REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}
"""The names that also take a generator, with the `op` of the `Reduce` that each then is."""
REDUCTIONS |= {f"np.{name}": op for name, op in REDUCTIONS.items()}
REDUCTIONS |= {name: name for name in ("argmax", "argmin")}
