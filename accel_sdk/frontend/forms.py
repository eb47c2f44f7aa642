"""The translation of the intrinsics that are not primitives, and of array accesses."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError
from accel_sdk.frontend import builder, formulas, numbers, sampling
from accel_sdk.frontend.builder import Builder, Computed, Host, Span, describe, is_literal
from accel_sdk.frontend.functions import FUNCTIONS, flatten
from accel_sdk.frontend.limits import MAX_VALUE, Refusal


def open_loop(b: Builder, span: Span, hints: list[str]) -> tuple[tuple[ir.Range, ...], Any]:
    """The axes of a loop, and the value of its target."""
    start, stops, step = span.start, span.stops, span.step
    if not stops:  # the shape of rank 0 has one element
        return (ir.Range(b.var("once", ir.INDEX), ir.index(0), ir.index(1), line=b.line),), ()
    if strided := not (is_literal(step) and step == 1):
        start, step = b.hold(start, "start"), b.hold(step, "step")
        behind = b.apply("floor_divide", b.apply("subtract", start, stops[0]), step)
        stops, hints = (b.apply("negative", behind),), ["turn"]
    first = b.lower(0 if strided else start, ir.INDEX)
    axes = tuple(
        ir.Range(b.var(hint, ir.INDEX), first, b.lower(stop, ir.INDEX), line=b.line)
        for hint, stop in zip(hints, stops, strict=True)
    )
    within = numbers.NATURAL if strided or builder.bounds_of(start)[0] >= 0 else numbers.UNBOUNDED
    indices = tuple(Computed(axis.index, numbers.WIDE_INT, bounds=within) for axis in axes)
    if strided:
        return axes, b.apply("add", start, b.apply("multiply", indices[0], step))
    return axes, indices if span.packed else indices[0]


def bind(signature: inspect.Signature, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise Refusal(str(error)) from None
    bound.apply_defaults()
    return bound.arguments


def shape_of(array: ir.Array) -> tuple[Any, ...]:
    return tuple(
        int(extent.value)
        if isinstance(extent, ir.Const)
        else Host(formulas.Extent(array.name, axis), numbers.INT)
        for axis, extent in enumerate(array.shape)
    )


def subscript(b: Builder, array: Any, index: Any) -> tuple[ir.Expr, ...]:
    if not isinstance(array, ir.Array):
        raise Refusal(f"expected an array, not {describe(array)}")
    parts, shape = flatten(index), shape_of(array)
    if any(part is None or part is ... or isinstance(part, slice) for part in parts):
        raise Refusal("kernels work on single elements: loop with `parallel` in place of a slice")
    if len(parts) != len(shape):
        raise ShapeError(
            f"`{array.name}` has {len(shape)} axes, but {len(parts)} indices are given"
        )
    parts = tuple(b.index(part, "an index") for part in parts)
    return tuple(
        b.lower(b.apply("add", extent, part) if is_literal(part) and part < 0 else part, ir.INDEX)
        for part, extent in zip(parts, shape, strict=True)
    )


def _range(b: Builder, first: Any, stop: Any = None, step: Any = 1, /) -> Span:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    start, stop, step = (b.index(bound, "a bound of `range`") for bound in bounds)
    if is_literal(step) and step == 0:
        raise Refusal("the step of `range` must not be zero")
    return Span((stop,), start, step)


def _parallel(b: Builder, *extents: Any) -> Span:
    stops = tuple(b.index(extent, "an extent of `parallel`") for extent in flatten(extents))
    return Span(stops, parallel=True, packed=len(extents) != 1 or isinstance(extents[0], tuple))


def _len(b: Builder, value: Any, /) -> Any:
    if isinstance(value, ir.Array) and value.shape:
        return shape_of(value)[0]
    if not isinstance(value, tuple):
        raise Refusal(f"`len` takes a tuple or an array with an axis, not {describe(value)}")
    return len(value)


def _local(b: Builder, shape: Any, dtype: Any, *, hint: str) -> ir.Array:
    if not is_literal(shape):
        raise Refusal("a local array's shape must be constant: annotate the parameter with `Const`")
    extents = [b.index(extent, "an extent") for extent in flatten(shape)]
    if min(extents, default=1) < 1 or math.prod(extents) > MAX_VALUE:
        raise Refusal(
            f"a local array holds 1 to {MAX_VALUE} elements: pass a scratch array instead"
        )
    if dtype is None or dtype not in ir.DTYPES:
        raise DTypeError(f"{dtype!r} is not a supported dtype")
    array = ir.Array(b.name(hint), np.dtype(dtype), tuple(map(ir.index, extents)), space="private")
    b.emit(ir.Local(array))
    return array


def _flat_index(b: Builder, index: Any, shape: Any) -> Any:
    parts, extents = flatten(index), flatten(shape)
    if len(parts) != len(extents):
        raise ShapeError(f"{len(parts)} indices do not fit a shape of {len(extents)} axes")
    flat = b.index(parts[0], "an index") if parts else 0
    for part, extent in zip(parts[1:], extents[1:], strict=True):
        flat = b.apply("add", b.apply("multiply", flat, extent), b.index(part, "an index"))
    return flat


def _atomic(op: str) -> Callable[..., Computed]:
    def fetch(b: Builder, array: Any, index: Any, operands: Any, site: ir.Site) -> Computed:
        at = subscript(b, array, index)
        if array.dtype.itemsize < 4:
            raise DTypeError(f"atomics take arrays of 32 or 64 bits, not {array.dtype}")
        *expected, value = (b.lower(operand, array.dtype) for operand in operands)
        old = b.var(f"{array.name}_old", array.dtype)
        b.emit(ir.Fetch(op, array, at, value, old, tuple(expected), site))
        return Computed(old, numbers.Type(array.dtype))

    def form(b: Builder, array: Any, index: Any, value: Any, *, site: ir.Site) -> Computed:
        return fetch(b, array, index, (value,), site)

    def cas(b: Builder, array: Any, index: Any, expected: Any, value: Any, *, site: ir.Site) -> Any:
        return fetch(b, array, index, (expected, value), site)

    return cas if op == "cas" else form


def _sample(b: Builder, image: Any, *args: Any, site: ir.Site, **options: Any) -> Any:
    if not isinstance(image, ir.Array) or image.space != "argument":
        raise Refusal("`sample` reads an array that is an argument of the kernel")
    request = sampling.request(image, args, options, b.sampling[image.name])
    dtype = request.coordinate_dtype(b.type, b.real)
    at = tuple(b.lower(b.hold(value, "at"), dtype) for value in request.at)
    fill = b.lower(request.fill, request.dtype)

    def read(origin: tuple[Any, ...]) -> Computed:
        load = ir.Load(image, subscript(b, image, origin), site)
        node = ir.Sample(load, at, fill, request.sampler, request.dtype)
        return Computed(node, numbers.Type(request.dtype))

    return request.result(read)


def _needs_generator(b: Builder, *args: Any) -> None:
    raise Refusal("search over a generator, as in `argmax(x[k] for k in range(n))`")


FORMS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "parallel": _parallel,
    "range": _range,
    "len": _len,
    "local": _local,
    "flat_index": _flat_index,
    "sample": _sample,
    "argmax": _needs_generator,
    "argmin": _needs_generator,
    "atomic_add": _atomic("add"),
    "atomic_min": _atomic("minimum"),
    "atomic_max": _atomic("maximum"),
    "atomic_exchange": _atomic("exchange"),
    "atomic_cas": _atomic("cas"),
}
