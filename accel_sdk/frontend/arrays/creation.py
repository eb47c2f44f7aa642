"""NumPy's constructors. None takes memory until something is written to its result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import UsageError
from accel_sdk.frontend import complex_numbers, numbers
from accel_sdk.frontend.arrays import elementwise, indexing, shapes
from accel_sdk.frontend.arrays.elementwise import as_array
from accel_sdk.frontend.arrays.nest import Index, is_small
from accel_sdk.frontend.arrays.values import Stored
from accel_sdk.frontend.arrays.workspace import Workspace, as_dtype
from accel_sdk.frontend.composites import ArrayValue, Complex
from accel_sdk.frontend.limits import Refusal

_DOUBLE = numbers.Type(numbers.DOUBLE)


def full(w: Workspace, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    extents, fill = shapes.natural(w, shape), elementwise.operand(w, fill_value)
    if isinstance(fill, ArrayValue):
        return elementwise.cast(w, shapes.broadcast_to(w, fill, shape), dtype or fill.dtype)
    to = complex_numbers.dtype_of(w.b, fill) if dtype is None else as_dtype(dtype)
    return w.new(extents, to, lambda index: fill)


def filled(value: int | None) -> Callable[..., Any]:
    def make(w: Workspace, shape: Any, dtype: Any = None) -> Any:
        reader = None if value is None else lambda index: value
        return w.new(shapes.natural(w, shape), as_dtype(dtype), reader)

    return make


def filled_like(value: int | None) -> Callable[..., Any]:
    def make(w: Workspace, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
        a = as_array(w, a)
        made = filled(value)(w, a.shape if shape is None else shape, dtype or a.dtype)
        made.follows = (a,)
        return made

    return make


def full_like(w: Workspace, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return full(w, (a := as_array(w, a)).shape, fill_value, dtype or a.dtype)


def array(w: Workspace, object: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    made = as_array(w, object, dtype)
    return elementwise.cast(w, made, made.dtype) if made is object and copy else made


def constant(w: Workspace, data: np.ndarray[Any, Any]) -> Any:
    """A global array. The elements of a small one are compiled in."""
    dtype = as_dtype(data.dtype.newbyteorder("="))
    memory = w.reserve(data.shape, dtype, np.array(data, dtype, order="C"))
    return _Constant(w, memory, np.array(data, dtype))


class _Constant(Stored):
    is_constant = True

    def __init__(self, w: Workspace, memory: ir.Array, data: np.ndarray[Any, Any]) -> None:
        super().__init__(w.nest, memory, data.shape, data.dtype)
        self.data, self.born, self.name = data, 0, w.hint

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        if is_small(self.data.shape):
            self.b.unroll(index)
        if not all(type(i) is int and 0 <= i < n for i, n in zip(index, self.shape, strict=True)):
            return super().read(index, site)
        item = self.data[index]
        return (
            Complex(item.real, item.imag)
            if self.dtype.kind == "c"
            else item.astype(numbers.widened(self.dtype))
        )


def arange(w: Workspace, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    b, sizes = w.b, w.sizes
    ends = b.hold((0, start, step) if stop is None else (start, stop, step), "end")
    if all(b.type(each).dtype.kind != "f" for each in ends):
        first, _, by = ends = shapes.extents(w, ends)
        length, natural = indexing.count(w, *ends), ir.INDEX
    else:
        first, last, by = (b.cast(each, _DOUBLE) for each in ends)
        b.check(b.apply("not_equal", by, 0), UsageError, "a step must not be zero")
        steps = b.apply("ceil", b.apply("divide", b.apply("subtract", last, first), by))
        length = sizes.held(b.apply("maximum", b.cast(steps, numbers.WIDE_INT), 0), "length")
        by, natural = b.apply("subtract", b.apply("add", first, by), first), numbers.DOUBLE
        if dtype is not None and as_dtype(dtype).kind != "f":
            raise Refusal("`arange` of integers takes integers: cast its bounds first")

    def element(index: Index) -> Any:
        moved = index[0] if by == 1 else b.apply("multiply", index[0], by)
        return moved if first == 0 else b.apply("add", moved, first)

    return w.new([length], natural if dtype is None else as_dtype(dtype), element)


def grid(w: Workspace, index: Any, sparse: bool) -> Any:
    """`np.mgrid[index]`, or `np.ogrid[index]` if it is `sparse`."""
    lines = []
    for part in index if isinstance(index, tuple) else (index,):
        if not isinstance(part, slice):
            raise Refusal("`np.mgrid` and `np.ogrid` take a slice for each axis")
        start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
        if isinstance(step, Complex):
            count = w.b.cast(complex_numbers.apply(w.b, "absolute", step), numbers.INT)
            lines.append(w.run(np.linspace, start, part.stop, count))
        else:
            lines.append(arange(w, start, part.stop, step))
    if not isinstance(index, tuple):
        return lines[0]
    dtype = elementwise.result_type(w, *lines)
    grids = meshgrid(w, *(as_array(w, x, dtype) for x in lines), indexing="ij", sparse=sparse)
    return grids if sparse else stack(w, grids)


def joined(w: Workspace, index: Any, as_columns: bool) -> Any:
    """`np.r_[index]`, or `np.c_[index]`."""
    given = index if type(index) is tuple else (index,)
    parts = [grid(w, part, False) if isinstance(part, slice) else part for part in given]
    dtype = elementwise.result_type(
        w, *(as_array(w, x) if isinstance(x, tuple) else x for x in parts)
    )
    arrays = tuple(w.run(np.atleast_1d, as_array(w, part, dtype)) for part in parts)
    return w.run(np.column_stack if as_columns else np.concatenate, arrays)


def meshgrid(w: Workspace, *xi: Any, indexing: Any = "xy", sparse: Any = False) -> tuple[Any, ...]:
    lines, axes = [shapes.reshape(w, each, -1) for each in xi], [*range(len(xi))]
    if shapes.constant(indexing, "indexing") == "xy":
        axes[:2] = axes[1::-1]
    pairs = zip(lines, axes, strict=True)
    grids = [shapes.expand_dims(w, x, tuple(n for n in axes if n != own)) for x, own in pairs]
    shape = tuple(lines[n].shape[0] for n in axes)
    return tuple(w.copy(x if sparse else shapes.broadcast_to(w, x, shape)) for x in grids)


def open_mesh(w: Workspace, *args: Any) -> tuple[Any, ...]:
    """`np.ix_`."""
    arrays = (as_array(w, each) for each in args)
    lines = (w.run(np.flatnonzero, x) if x.dtype == ir.BOOL else x for x in arrays)
    return meshgrid(w, *lines, indexing="ij", sparse=True)


def stack(w: Workspace, arrays: Any, axis: Any = 0) -> Any:
    """Each element is chosen from all of the arrays, unless its place among them is constant."""
    b, parts = w.b, [as_array(w, each) for each in _several(arrays)]
    shape, along = [*parts[0].shape], shapes.axis_of(axis, parts[0].ndim + 1)
    message = f"cannot stack the shapes {' and '.join(w.sizes.spell(x.shape) for x in parts)}"
    for each in parts[1:]:
        elementwise.require_equal(w, each.ndim, len(shape), message)
        pairs = zip(shape, each.shape, strict=True)
        shape = [elementwise.require_equal(w, *pair, message) for pair in pairs]
    dtype = elementwise.result_type(w, *parts)

    def element(index: Index) -> Any:
        which, rest = index[along], (*index[:along], *index[along + 1 :])
        if type(which) is int:
            return parts[which % len(parts)].read(rest)
        result, *others = (complex_numbers.cast(b, each.read(rest), dtype) for each in parts)
        for n, other in enumerate(others, 1):
            result = b.shared(complex_numbers.select(b, b.apply("equal", which, n), other, result))
        return result

    return w.new([*shape[:along], len(parts), *shape[along:]], dtype, element, parts)


def _several(arrays: Any) -> tuple[Any, ...]:
    if not isinstance(arrays, tuple) or not arrays:
        raise Refusal("this takes a tuple or a list of one or more arrays")
    return arrays
