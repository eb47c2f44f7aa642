"""The translation of the intrinsics that are not primitives."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError
from accel_sdk.frontend import iteration, numbers, sampling
from accel_sdk.frontend.advice import bad_dtype, spell_axes
from accel_sdk.frontend.arrays import indexing
from accel_sdk.frontend.arrays.values import Lazy, Registers, Stored, View
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Builder, Retry
from accel_sdk.frontend.composites import ArrayValue
from accel_sdk.frontend.functions import FUNCTIONS, flatten
from accel_sdk.frontend.limits import MAX_VALUE, Refusal
from accel_sdk.frontend.symbolic import Computed, Span, describe, is_literal


def bind(
    signature: inspect.Signature, args: Any, kwargs: dict[str, Any], name: str = ""
) -> dict[str, Any]:
    """With the `name` of one of NumPy's functions, a refusal says which arguments it takes here."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = f": in a kernel `{name}` takes {', '.join(signature.parameters)}"
        raise Refusal(f"{error}{takes * bool(name)}") from None
    bound.apply_defaults()
    return bound.arguments


def array(value: Any) -> ArrayValue:
    if not isinstance(value, ArrayValue):
        raise Refusal(f"expected an array, not {describe(value)}")
    return value


def locate(w: Workspace, owner: Any, index: Any) -> tuple[Stored, tuple[ir.Expr, ...]]:
    """The memory behind one element, and its place there."""
    parts = indexing.parts_of(w, owner := array(owner), index)
    if not indexing.is_element(owner, parts):
        raise ShapeError(
            f"{owner.label} has {spell_axes(owner.ndim)}: give an integer index for each"
        )
    at = indexing.element(w, owner, parts)
    while isinstance(owner, View) and not owner.refusal and owner.dtype == owner.base.dtype:
        owner, at = owner.base, owner.mapping(at)
    if isinstance(owner, Lazy | Registers):
        w.b.learn((owner.key, "stored"))
        raise Retry
    if not isinstance(owner, Stored) or owner.dtype.kind == "c":
        raise Refusal("an atomic needs an array that can be written to, and that is not complex")
    return owner, owner.locate(at)


def _range(b: Builder, first: Any, stop: Any = None, step: Any = 1, /) -> Span:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    start, stop, step = (b.index(bound, "a bound of `range`") for bound in bounds)
    if is_literal(step) and step == 0:
        raise Refusal("the step of `range` must not be zero")
    return Span((stop,), start, step)


def _len(w: Workspace, value: Any, /) -> Any:
    if isinstance(value, ArrayValue) and value.ndim:
        return value.shape[0]
    if isinstance(value, Span) and len(value.stops) == 1:
        return w.b.apply("maximum", iteration.length(w.b, value), 0)
    if not isinstance(value, tuple):
        raise Refusal(f"`len` takes a tuple or an array with an axis, not {describe(value)}")
    return len(value)


def _local(w: Workspace, shape: Any, dtype: Any, *, hint: str) -> Stored:
    b = w.b
    if not is_literal(shape):
        raise Refusal("a local array's shape must be constant: use `np.zeros`, or mark it `Const`")
    extents = [b.index(extent, "an extent") for extent in flatten(shape)]
    if min(extents, default=1) < 1 or math.prod(extents) > MAX_VALUE:
        raise Refusal(f"a local array holds 1 to {MAX_VALUE} elements: use `np.zeros` instead")
    if dtype is None or dtype not in ir.DTYPES:
        raise DTypeError(bad_dtype(dtype))
    own = ir.Array(b.name(hint), np.dtype(dtype), tuple(map(ir.index, extents)), space="private")
    b.emit(ir.Local(own))
    return Stored(w.nest, own, extents, own.dtype)


def _flat_index(b: Builder, index: Any, shape: Any) -> Any:
    parts, extents = flatten(index), flatten(shape)
    if len(parts) != len(extents):
        raise ShapeError(f"{len(parts)} indices do not fit a shape of {len(extents)} axes")
    flat = b.index(parts[0], "an index") if parts else 0
    for part, extent in zip(parts[1:], extents[1:], strict=True):
        flat = b.apply("add", b.apply("multiply", flat, extent), b.index(part, "an index"))
    return flat


def _atomic(op: str) -> Callable[..., Computed]:
    def fetch(w: Workspace, array: Any, index: Any, *operands: Any) -> Computed:
        b, (memory, at) = w.b, locate(w, array, index)
        if array.dtype.itemsize < 4:
            raise DTypeError(f"atomics take arrays of 32 or 64 bits, not {array.dtype}")
        *expected, value = (b.lower(operand, array.dtype) for operand in operands)
        memory.note_write()
        w.nest.changes.pop()  # `fetches.settle` keeps it in order within an expression
        old = b.var(f"{array.name}_old", array.dtype)
        b.emit(ir.Fetch(op, memory.array, at, value, old, tuple(expected), memory.named(b.site())))
        return Computed(old, numbers.Type(array.dtype))

    if op == "cas":
        return lambda w, array, index, expected, value: fetch(w, array, index, expected, value)
    return lambda w, array, index, value: fetch(w, array, index, value)


def _sample(w: Workspace, image: Any, *args: Any, **options: Any) -> Any:
    b, site = w.b, w.b.site()
    if not isinstance(image, Stored) or image.array.name not in b.sampling:
        raise Refusal("`sample` reads an array that is an argument of the kernel")
    request = sampling.request(image, args, options, b.sampling[image.name])
    dtype = request.coordinate_dtype(b.type, b.real)
    at = tuple(b.lower(b.hold(value, "at"), dtype) for value in request.at)
    fill = b.lower(request.fill, request.dtype)

    def read(origin: tuple[Any, ...]) -> Computed:
        load = ir.Load(image.array, locate(w, image, origin)[1], image.named(site))
        node = ir.Sample(load, at, fill, request.sampler, request.dtype)
        return Computed(node, numbers.Type(request.dtype))

    return request.result(read)


ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "range": _range,
    "flat_index": _flat_index,
}
ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "parallel": iteration.parallel,
    "len": _len,
    "local": _local,
    "sample": _sample,
    "atomic_add": _atomic("add"),
    "atomic_min": _atomic("minimum"),
    "atomic_max": _atomic("maximum"),
    "atomic_exchange": _atomic("exchange"),
    "atomic_cas": _atomic("cas"),
}
