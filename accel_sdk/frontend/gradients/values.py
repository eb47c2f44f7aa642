"""The translator's numbers, arrays and tuples, where they meet the marks of a gradient."""

from collections.abc import Callable
from typing import Any

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError
from accel_sdk.frontend import numbers
from accel_sdk.frontend.arrays import elementwise, reductions
from accel_sdk.frontend.arrays.nest import is_small, positions
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue, Complex, like
from accel_sdk.frontend.gradients import scalars
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed, Host, describe, is_number
from accel_sdk.ir.markers import Seed, Stopped

Run = Callable[[dict[str, Any]], Any]
"""Translates a call with these arguments."""


def each(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Converts all that is not a tuple, at any depth."""
    if isinstance(value, tuple):
        return like(value, (each(item, convert) for item in value))
    return convert(value)


def kind(w: Workspace, value: Any) -> str:
    """That of its dtype. It is empty for what is neither a number nor an array."""
    if isinstance(value, ArrayValue):
        return value.dtype.kind
    if isinstance(value, Complex):
        return "c"
    return w.b.type(value).dtype.kind if is_number(value) else ""


def marked(value: Any, mark: Callable[[ir.Expr], ir.Expr]) -> Any:
    """A number, with a mark around each of its floats on the device."""
    if isinstance(value, Complex):
        return Complex(marked(value.real, mark), marked(value.imag, mark))
    if isinstance(value, Computed) and value.expr.dtype.kind == "f":
        return Computed(mark(value.expr), value.type)
    return value


def stop_gradient(w: Workspace, value: Any, /) -> Any:
    def stopped(item: Any) -> Any:
        if isinstance(item, ArrayValue):
            return w.new(item.shape, item.dtype, lambda at: stopped(item.read(at)), [item])
        if isinstance(item, Complex):
            return Complex(stopped(item.real), stopped(item.imag))
        if isinstance(item, Host):
            return Host(scalars.unmarked(item.formula), item.type)
        return marked(item, Stopped) if w.differentiating else item

    return each(value, stopped)


def held(w: Workspace, value: Any) -> Any:
    """A copy that is made now, in variables or memory of its own."""
    if isinstance(value, tuple):
        return like(value, (held(w, item) for item in value))
    if isinstance(value, ArrayValue):
        if not is_small(value.shape):
            return w.stored(value)
        items = [held(w, value.read(at)) for at in positions(value.shape)]
        return w.listed(value.shape, value.dtype, items)
    if isinstance(value, Complex):
        return Complex(held(w, value.real), held(w, value.imag))
    if kind(w, value) != "f":
        return value
    own = w.b.computed(value)
    w.b.emit(ir.Let(var := w.b.var("value", own.expr.dtype), own.expr))
    return Computed(var, own.type)


def _shape(value: Any) -> tuple[Any, ...]:
    return value.shape if isinstance(value, ArrayValue) else ()


def _element(value: Any, at: tuple[Any, ...]) -> Any:
    return value.read(at if value.ndim else ()) if isinstance(value, ArrayValue) else value


def seed(w: Workspace, value: Any, weight: Any, what: str, refusal: str = "") -> None:
    """Differentiates the sum of `value` times `weight`. A number weighs all elements alike."""
    b = w.b
    if weight is None or not (isinstance(value, tuple) or kind(w, value) in ("f", "c")):
        return
    if isinstance(value, tuple):
        if not isinstance(weight, tuple) or len(weight) != len(value):
            raise Refusal(f"{what} must be a tuple of {len(value)}, not {describe(weight)}")
        for item, own in zip(value, weight, strict=True):
            seed(w, item, own, what, refusal)
        return
    if "c" in (kind(w, value), kind(w, weight)):
        raise DTypeError(f"{what} would be complex: take gradients of the two real parts")
    if not kind(w, weight):
        raise Refusal(f"{what} must be an array or a number, not {describe(weight)}")
    shape, given = _shape(value), _shape(weight)
    message = f"{what} has shape {w.sizes.spell(given)}, where {w.sizes.spell(shape)} is needed"
    if given and len(given) != len(shape):
        raise ShapeError(message)
    for needed, extent in zip(shape, given, strict=False):
        elementwise.require_equal(w, needed, extent, message)
    dtype = value.dtype if isinstance(value, ArrayValue) else b.computed(value).type.dtype
    type_ = numbers.Type(numbers.widened(dtype))

    def term(at: tuple[Any, ...]) -> Any:
        factors = (b.lower(_element(x, at), type_.dtype) for x in (value, weight))
        return b.apply("multiply", *(Computed(factor, type_) for factor in factors))

    total = reductions.fold(w, "add", type_.dtype, shape, term)
    b.emit(Seed(b.lower(total, type_.dtype), refusal))


def cut(w: Workspace, start: int) -> ir.Body:
    """Takes back the statements since `start`. The host can be called only from the top block."""
    body = tuple(w.b.block[start:])
    del w.b.block[start:]
    w.b.forget()
    return body
