"""The numbers and ranges of a kernel whose values are not known while it is translated."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.frontend import formulas, numbers
from accel_sdk.frontend.composites import ArrayValue, Complex, Listed, Position, Struct
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import INT, WIDE_INT, Type


@attrs.frozen
class Host:
    """A number that depends only on scalars and shapes."""

    formula: Formula
    type: Type


@attrs.frozen
class Computed:
    """A number that the device computes."""

    expr: ir.Expr
    type: Type
    bounds: numbers.Bounds = attrs.field(default=numbers.UNBOUNDED, kw_only=True)  # of a Python int


@attrs.frozen
class Inexact(Computed):
    """A Python int that 64 bits may not hold, as with `round(1e30)` or `10 ** (i - 2)`.

    Beside floats, `as_float` stands for it.
    """

    as_float: Computed


@attrs.frozen
class Span:
    """What `range` and `parallel` give: something to loop over."""

    stops: tuple[Any, ...]
    start: Any = 0
    step: Any = 1
    parallel: bool = False
    packed: bool = False  # yields a tuple of indices
    item: Callable[[Any], Any] | None = None  # what it yields in place of each index


Number: TypeAlias = Host | Computed


def number(value: Any) -> Number:
    if isinstance(value, Host | Computed):
        return value
    if numbers.is_number(value):
        return Host(formulas.Literal(value), numbers.type_of(value))
    if isinstance(value, ArrayValue):
        if not value.ndim:
            return number(value.read(()))
        raise Refusal(
            f"expected a number, but {value.label} is a whole array: index it, reduce it as with "
            "`.sum()` or `.any()`, or use a function of `np`"
        )
    if isinstance(value, Position):
        raise Refusal(
            "expected a number, not a tuple: `parallel` takes an extent for each axis, so for a "
            "loop with a start write `parallel(range(start, stop))`"
        )
    raise Refusal(f"expected a number, not {describe(value)}")


def describe(value: Any) -> str:
    if isinstance(value, Host | Computed):
        return str(value.type)
    if isinstance(value, ArrayValue):
        return "an array"
    kinds = {Span: "range", Complex: "complex number", Listed: "list", Position: "tuple"}
    kind = value.kind if isinstance(value, Struct) else type(value)
    return f"a {kinds.get(kind, kind.__name__)}"


def is_number(value: Any) -> bool:
    return isinstance(value, Host | Computed) or numbers.is_number(value)


def bounds_of(value: Any) -> numbers.Bounds:
    if isinstance(value, int):
        return int(value), int(value)
    if (known := number(value)).type.dtype == ir.BOOL:
        return 0, 1
    if isinstance(known, Computed):
        return known.bounds if known.type in (INT, WIDE_INT) else numbers.UNBOUNDED
    return numbers.NATURAL if isinstance(known.formula, formulas.Extent) else numbers.UNBOUNDED


def is_literal(value: Any) -> bool:
    """Whether a value is known while translating."""
    if isinstance(value, tuple):
        return all(map(is_literal, value))
    if isinstance(value, Complex):
        return is_literal((value.real, value.imag))
    return not isinstance(value, Host | Computed)
