"""Broadcasting, and functions of numbers applied to arrays."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ShapeError
from accel_sdk.frontend import complex_numbers
from accel_sdk.frontend.arrays.nest import Index, positions
from accel_sdk.frontend.arrays.values import Lazy, Reader, Selection, Shaped
from accel_sdk.frontend.arrays.workspace import Workspace, as_dtype
from accel_sdk.frontend.composites import ArrayValue, Complex
from accel_sdk.frontend.identity import fingerprint
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed, describe, is_number
from accel_sdk.ir.analysis.cost import arithmetic


def is_scalar(value: Any) -> bool:
    return is_number(value) or isinstance(value, Complex)


def as_array(w: Workspace, value: Any, dtype: Any = None) -> Any:
    """Of an array, a number, or nested sequences of those."""
    if isinstance(value, ArrayValue):
        return value if dtype is None or as_dtype(dtype) == value.dtype else cast(w, value, dtype)
    shape, items = [], [value]
    while items and all(isinstance(item, tuple) for item in items):
        shape.append(len(items[0]))
        if any(len(item) != shape[-1] for item in items):
            raise ShapeError("the rows of an array must have the same length")
        items = [part for item in items for part in item]
    if any(isinstance(item, ArrayValue | tuple) for item in items):
        return as_array(w, w.run(np.stack, value), dtype)
    if strays := [item for item in items if not is_scalar(item)]:
        raise Refusal(f"expected an array or a number, not {describe(strays[0])}")
    if dtype is None:
        dtypes = {complex_numbers.dtype_of(w.b, item) for item in items}
        dtype = np.result_type(*dtypes or [float])
    return w.listed(shape, as_dtype(dtype), items)


def operand(w: Workspace, value: Any) -> Any:
    """An array with an axis, or a number that is held."""
    if isinstance(value, tuple):
        return as_array(w, value)
    if isinstance(value, ArrayValue):
        return value if value.ndim else w.b.hold(value.read(()), "item")
    if not is_scalar(value):
        raise Refusal(f"expected an array or a number, not {describe(value)}")
    return w.b.hold(value, "scalar")


def require_equal(w: Workspace, a: Any, b: Any, message: str) -> Any:
    """One of two extents. If the host cannot compare them, the device does."""
    if (equal := w.sizes.equal(a, b)) is None:
        w.b.check(w.b.apply("equal", a, b), ShapeError, message)
    elif not equal:
        raise ShapeError(message)
    return w.sizes.simplified(b if isinstance(a, Computed) else a)


def broadcast(w: Workspace, *shapes: Sequence[Any]) -> tuple[Any, ...]:
    sizes, result = w.sizes, []
    for axis in range(-max(map(len, shapes), default=0), 0):
        extents = [shape[axis] for shape in shapes if len(shape) >= -axis]
        extent, *others = [n for n in extents if n != 1] or [1]
        for other in others:
            if sizes.equal(extent, other) or sizes.equal(other, 1):
                continue
            if sizes.equal(extent, 1):
                extent = other
                continue
            spelled = " and ".join(dict.fromkeys(sizes.spell(shape) for shape in shapes if shape))
            extent = require_equal(w, extent, other, f"the shapes {spelled} do not broadcast")
        result.append(extent)
    return tuple(map(sizes.simplified, result))


def stretch(w: Workspace, own: Sequence[Any], rank: int) -> Callable[[Index], Index]:
    """From an index of `rank` axes to that of an array which has been broadcast to them."""
    axes = [None if w.sizes.simplified(n) == 1 else at for at, n in enumerate(own, rank - len(own))]
    return lambda index: tuple(0 if axis is None else index[axis] for axis in axes)


def reader(w: Workspace, value: Any, rank: int) -> Reader:
    if not isinstance(value, ArrayValue):
        return lambda index: value
    mapping = stretch(w, value.shape, rank)
    return lambda index: value.read(mapping(index))


def snapshot(w: Workspace, value: Any, shape: Sequence[Any]) -> Any:
    """Marks an operand that is broadcast, which is the cheapest to copy if a write overlaps it."""
    if not isinstance(value, ArrayValue):
        return value
    if sum(n != 1 for n in value.shape) < sum(n != 1 for n in shape):
        key = w.b.new_key("snapshot")
        if isinstance(value := value if isinstance(value, Lazy) else w.copy(value, key), Lazy):
            value.is_broadcast = True
    return value


def apply(w: Workspace, function: Callable[..., Any], name: Hashable, *values: Any) -> Any:
    """`function` of numbers, for each element. Equal `name`s stand for the same function."""
    operands = [operand(w, value) for value in values]
    arrays = [each for each in operands if isinstance(each, ArrayValue)]
    if not arrays:
        return function(*operands)
    if all(isinstance(each, Selection) for each in arrays):
        first: Any = arrays[0]
        if all(getattr(each, "by", None) == first.by for each in arrays):
            dense = (each.dense if isinstance(each, Selection) else each for each in operands)
            return select(w, apply(w, function, name, *dense), first.mask, first.by)
    shape = broadcast(w, *(each.shape for each in arrays))
    signature = name, *(getattr(each, "signature", None) or fingerprint(each) for each in operands)
    with w.b.into() as trial:
        sample = function(*(x.placeholder() if isinstance(x, Shaped) else x for x in operands))
        for part in complex_numbers.parts(sample):
            w.b.emit(ir.Yield(w.b.computed(part).expr))
    operands = [snapshot(w, each, shape) for each in operands]
    readers = [reader(w, each, len(shape)) for each in operands]

    def element(index: Index) -> Any:
        return function(*(read(index) for read in readers))

    dtype = complex_numbers.dtype_of(w.b, sample)
    return w.new(shape, dtype, element, operands, arithmetic(tuple(trial)), signature)


def primitive(w: Workspace, op: str, *values: Any) -> Any:
    """Of arrays or numbers, real or complex."""
    if not any(isinstance(value, ArrayValue) for value in values):
        return complex_numbers.apply(w.b, op, *values)
    return apply(w, lambda *items: complex_numbers.apply(w.b, op, *items), op, *values)


def cast(w: Workspace, value: Any, dtype: Any) -> Any:
    to = as_dtype(dtype)
    if isinstance(value, ArrayValue) and not isinstance(value, Selection):
        return w.new(value.shape, to, value.read, [value], signature=(to, value.signature))
    return apply(w, lambda item: complex_numbers.cast(w.b, item, to), to, value)


def result_type(w: Workspace, *values: Any) -> ir.DType:
    """As NumPy's, in which Python's numbers are weak."""

    def stand_in(value: Any) -> Any:
        if not is_scalar(value):
            return value.dtype if isinstance(value, ArrayValue) else as_dtype(value)
        dtype = complex_numbers.dtype_of(w.b, value)
        return dtype.type(0).item() if w.b.type(complex_numbers.parts(value)[0]).weak else dtype

    return as_dtype(np.result_type(*map(stand_in, values)))


def where(w: Workspace, condition: Any, then: Any, otherwise: Any) -> Any:
    arms = [operand(w, arm) for arm in (then, otherwise)]
    dtype, b = result_type(w, *arms), w.b

    def choose(test: Any, *items: Any) -> Any:
        cast_arms = (complex_numbers.cast(b, item, dtype) for item in items)
        return complex_numbers.select(b, complex_numbers.cast(b, test, ir.BOOL), *cast_arms)

    return apply(w, choose, "where", condition, *arms)


def mask_identity(w: Workspace, mask: ArrayValue) -> Any:
    """A loop may change a mask after its last use, so one from outside it is not the same."""
    return mask.signature, *w.nest.levels


def select(w: Workspace, dense: ArrayValue, mask: ArrayValue, by: Any) -> Any:
    """The elements of `dense` where `mask` holds. Neither is changed afterwards."""
    if not w.b.knows(((key := w.b.new_key("selection")), "stored")):
        return Selection(key, dense, mask, by)
    found = w.b.remember(("selected", by), lambda: w.run(np.flatnonzero, mask))
    return w.run(np.take, dense, found)


def items(w: Workspace, array: ArrayValue, what: str) -> list[Any]:
    """The elements of a small array, in C order."""
    if (shape := w.sizes.constants(array.shape, 16)) is None:
        raise Refusal(
            f"an array that is used as {what} can have at most 16 elements along each axis"
        )
    return [array.read(index) for index in positions(shape)]
