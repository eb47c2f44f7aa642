"""NumPy's subscripts: integers, slices, `None`, `...`, masks and arrays of integers."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ExtentError, ShapeError, UsageError
from accel_sdk.frontend.advice import spell_axes
from accel_sdk.frontend.arrays import elementwise
from accel_sdk.frontend.arrays.nest import Index
from accel_sdk.frontend.arrays.values import View
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue, Listed, Position
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed, is_literal


def parts_of(w: Workspace, array: ArrayValue, index: Any) -> list[Any]:
    """A sequence inside the index is an array, unless its items complete an element's index."""

    def flattened(part: Any, kinds: Any) -> Iterator[Any]:
        if isinstance(part, kinds) and not isinstance(part, Listed):
            for item in part:
                yield from flattened(item, kinds)
        else:
            yield part.read(()) if isinstance(part, ArrayValue) and not part.ndim else part

    given = index if isinstance(index, tuple) and not isinstance(index, Listed) else (index,)
    if is_element(array, parts := list(flattened(given, tuple))):
        return parts
    return [
        elementwise.as_array(w, part, None if part else ir.INDEX)
        if isinstance(part, tuple)
        else part
        for part in flattened(Position(given), Position)
    ]


def is_element(array: ArrayValue, parts: Sequence[Any]) -> bool:
    are_numbers = not any(
        isinstance(x, slice | tuple | ArrayValue) or x is None or x is ... for x in parts
    )
    return are_numbers and len(parts) == array.ndim


def is_mask(part: Any) -> bool:
    return isinstance(part, ArrayValue) and part.dtype == ir.BOOL


def position(w: Workspace, array: ArrayValue, axis: int, part: Any) -> Any:
    """An integer as an index along one axis. Only a constant counts from the end."""
    part = w.b.index(part, "an index")
    if is_literal(part) and part < 0:
        part = w.b.apply("add", array.shape[axis], part)
    return part if array.is_guarded(axis) else _checked(w, array, axis, part)


def _checked(w: Workspace, array: ArrayValue, axis: int, part: Any) -> Any:
    b, sizes, extent = w.b, w.sizes, array.shape[axis]
    part = sizes.held(part, "at")
    if not (sizes.at_most(0, part) and sizes.at_most(sizes.sum(part, 1), extent)):
        if not any(isinstance(x, Computed) for x in (part, extent)) and b.block is b.top:
            raise ExtentError(
                f"index {sizes.example(part)} is out of range for axis {axis} of "
                f"{array.label}, whose shape is {sizes.spell(array.shape)}"
            )
        b.check_index(part, extent, f"an index was out of range for axis {axis} of {array.label}")
    return part


def element(w: Workspace, array: ArrayValue, parts: Sequence[Any]) -> Index:
    return tuple(position(w, array, axis, part) for axis, part in enumerate(parts))


def _clamped(w: Workspace, bound: Any, extent: Any, low: int) -> Any:
    """One end of a slice, which lies from `low` to `extent + low`."""
    b, sizes = w.b, w.sizes
    bound, high = sizes.held(b.index(bound, "a slice's bound"), "bound"), sizes.sum(extent, low)

    def within(value: Any, op: str, limit: Any) -> Any:
        order = (value, limit) if op == "minimum" else (limit, value)
        if sizes.at_most(*order):
            return value
        return limit if sizes.at_most(*order[::-1]) else b.apply(op, value, limit)

    if sizes.at_most(0, bound):
        return sizes.held(within(bound, "minimum", high), "bound")
    from_end = within(sizes.sum(bound, extent), "maximum", low)
    if not sizes.at_most(bound, -1):
        from_end = b.select(b.apply("less", bound, 0), from_end, b.apply("minimum", bound, high))
        sizes.declare(from_end := sizes.held(from_end, "bound"), low, sizes.sum(high, 1))
    return sizes.held(from_end, "bound")


def count(w: Workspace, start: Any, stop: Any, step: Any) -> Any:
    """The length of `range(start, stop, step)`."""
    b, sizes = w.b, w.sizes
    if not (forwards := sizes.at_most(1, step)) and not sizes.at_most(step, -1):
        if sizes.equal(step, 0):
            raise UsageError("a step must not be zero")
        raise Refusal("the sign of this step must be known before the kernel runs")
    low, high, stride = (start, stop, step) if forwards else (stop, start, sizes.sum(less=step))
    span = sizes.sum(high, less=low)
    if not sizes.at_most(0, span):
        span = 0 if sizes.at_most(span, 0) else b.apply("maximum", span, 0)
    if stride != 1:
        span = b.apply("floor_divide", b.apply("add", span, sizes.sum(stride, -1)), stride)
    return sizes.held(span, "length")


def sliced(w: Workspace, part: slice, extent: Any) -> tuple[Any, Any, Any]:
    """The start, the step and the length."""
    sizes = w.sizes
    step = 1 if part.step is None else sizes.held(w.b.index(part.step, "a step"), "step")
    low = 0 if sizes.at_most(1, step) else -1
    ends = (0, extent) if low == 0 else (sizes.sum(extent, -1), -1)
    start, stop = (
        default if given is None else _clamped(w, given, extent, low)
        for given, default in zip((part.start, part.stop), ends, strict=True)
    )
    length = count(w, start, stop, step)
    if isinstance(length, Computed) and not isinstance(length.expr, ir.Apply):
        if length.expr in w.b.definitions:
            sizes.declare(length, 0, sizes.sum(extent, 1))
    return start, step, length


def check_mask(w: Workspace, mask: ArrayValue, shape: Sequence[Any]) -> None:
    spell = w.sizes.spell
    message = f"a mask of shape {spell(mask.shape)} does not fit axes of {spell(shape)}"
    if mask.ndim != len(shape):
        raise ShapeError(message)
    for own, extent in zip(mask.shape, shape, strict=True):
        elementwise.require_equal(w, own, extent, message)


def _expanded(w: Workspace, array: ArrayValue, parts: Sequence[Any]) -> list[Any]:
    """With a part for every axis, and with the indices of each mask in its place."""
    used = sum(x.ndim if is_mask(x) else x is not None and x is not ... for x in parts)
    if used > array.ndim:
        raise ShapeError(
            f"{array.label} has {spell_axes(array.ndim)}, which is too few for {used} indices"
        )
    if (dots := sum(part is ... for part in parts)) > 1:
        raise ShapeError("an index can have at most one `...`")
    result: list[Any] = []
    for part in parts if dots else [*parts, ...]:
        if part is ...:
            result += [..., *[slice(None)] * (array.ndim - used)]
        elif is_mask(part):
            axis = sum(x is not None and x is not ... for x in result)
            check_mask(w, part, array.shape[axis : axis + part.ndim])
            result += w.run(np.nonzero, part)
        else:
            result.append(part)
    return result


def _gathering(w: Workspace, array: ArrayValue, axis: int, indices: Any, own: slice) -> Any:
    """The position along `axis`, from the `own` part of the result's index."""
    if indices.dtype.kind not in "iu":
        raise DTypeError(f"an array of indices must hold integers or bools, not {indices.dtype}")
    b, read, extent = w.b, elementwise.reader(w, indices, own.stop - own.start), array.shape[axis]

    def at(index: Index) -> Any:
        found = b.hold(b.index(read(index[own]), "an index"), "at")
        if indices.dtype.kind == "i":
            found = b.select(b.apply("less", found, 0), b.apply("add", found, extent), found)
        found = b.hold(found, "at")
        if not array.is_guarded(axis):
            text = f"an index was out of range for axis {axis} of {array.label}"
            b.check_index(found, extent, text)
        return found

    return at


def _is_run(parts: list[Any], shape: Sequence[Any]) -> bool:
    """Whether integers and `sliced` triples pick neighbouring elements of a dense array."""
    axes = itertools.dropwhile(
        lambda pair: type(pair[0]) is not tuple, zip(parts, shape, strict=True)
    )
    first, *rest = [*axes] or [((0, 1), 0)]
    return first[0][1] == 1 and all(part == (0, 1, extent) for part, extent in rest)


def view(w: Workspace, array: ArrayValue, parts: Sequence[Any]) -> View:
    """With arrays among `parts`, it may show an element twice, so it is only for one statement."""
    b, sizes, parts = w.b, w.sizes, _expanded(w, array, parts)
    w.operations += 1
    arrays = [part for part in parts if isinstance(part, ArrayValue)]
    common = elementwise.broadcast(w, *(each.shape for each in arrays))
    picks = [n for n, x in enumerate(parts) if not (isinstance(x, slice) or x is None or x is ...)]
    # The axes of index arrays stay in place if they are side by side, and otherwise go first.
    is_in_place = not arrays or picks[-1] - picks[0] == len(picks) - 1
    shape: list[Any] = [] if is_in_place else [*common]
    whole: list[int | None] = [None] * len(shape)
    first, axis, signature = 0, 0, list[Any]()
    mappings: list[Callable[[Index], Any]] = []

    def stepping(at: int, start: Any, step: Any) -> Callable[[Index], Any]:
        def mapping(index: Index) -> Any:
            moved = index[at] if step == 1 else b.apply("multiply", index[at], step)
            return moved if start == 0 else b.apply("add", moved, start)

        return mapping

    for n, part in enumerate(parts):
        if part is ...:
            continue
        if part is None:
            shape, whole = [*shape, 1], [*whole, None]
            signature.append(None)
            continue
        if arrays and is_in_place and n == picks[0]:
            first, shape, whole = len(shape), [*shape, *common], [*whole, *[None] * len(common)]
        if isinstance(part, slice):
            start, step, length = found = sliced(w, part, array.shape[axis])
            mappings.append(stepping(len(shape), start, step))
            shape.append(length)
            whole.append(axis if found == (0, 1, array.shape[axis]) else None)
        elif isinstance(part, ArrayValue):
            found = part.signature
            mappings.append(_gathering(w, array, axis, part, slice(first, first + len(common))))
        else:
            found = sizes.held(position(w, array, axis, part), "at")
            mappings.append(lambda index, at=found: at)  # type: ignore[misc]
        signature.append(found)
        axis += 1
    if picks and not arrays and any(not level.is_implicit for level in w.nest.levels):
        sizes.constants(shape)  # a short row is then a few registers

    def mapping(index: Index) -> Index:
        return tuple(each(index) for each in mappings)

    made = View(array, shape, mapping, whole, indices=arrays, signature=tuple(signature))
    made.is_run = not arrays and _is_run([x for x in signature if x is not None], array.shape)
    return made


def subscript(w: Workspace, array: ArrayValue, index: Any, site: ir.Site | None = None) -> Any:
    parts = parts_of(w, array, index)
    if is_element(array, parts):
        return array.read(element(w, array, parts), site)
    if len(parts) == 1 and is_mask(mask := parts[0]) and mask.ndim == array.ndim:
        check_mask(w, mask, array.shape)
        by = elementwise.mask_identity(w, mask)
        return elementwise.select(w, w.copy(array), w.copy(mask), by)
    found = view(w, array, parts)
    return w.copy(found) if found.operands[1:] or getattr(array, "is_flat", False) else found
