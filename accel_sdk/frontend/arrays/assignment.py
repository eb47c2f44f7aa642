"""Assignments to arrays, which mean what they do in NumPy even where their sides overlap."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError
from accel_sdk.frontend import complex_numbers, formulas
from accel_sdk.frontend.arrays import elementwise, indexing
from accel_sdk.frontend.arrays.nest import Index
from accel_sdk.frontend.arrays.values import Lazy, Registers, Selection, View
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue, Complex
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed
from accel_sdk.ir.analysis.dependence import any_carried
from accel_sdk.ir.analysis.references import references_in


def update(w: Workspace, target: ArrayValue, index: Index, op: str | None, item: Any) -> None:
    """Stores one element, or combines it with what is there."""
    site = w.b.site()  # one for both accesses is what marks an update, for `accumulation`
    if op:
        item = w.b.hold(item, "term") if isinstance(item, Complex) else item
        item = complex_numbers.apply(w.b, op, target.read(index, site), item)
    target.write(index, item, site)


def item_for(w: Workspace, target: ArrayValue, value: Any) -> Any:
    """`value`, as what one element takes."""
    if not isinstance(value, ArrayValue):
        return value
    if not all(w.sizes.equal(extent, 1) for extent in value.shape):
        shape = w.sizes.spell(value.shape)
        raise ShapeError(f"one element of {target.label} cannot take an array of shape {shape}")
    return value.read((0,) * value.ndim)


def _fitted(w: Workspace, target: ArrayValue, value: Any) -> Any:
    """`value`, once it is known to broadcast to the shape of `target`."""
    if not isinstance(value := elementwise.operand(w, value), ArrayValue):
        return value
    sizes, own = w.sizes, value.shape
    message = (
        f"cannot write values of shape {sizes.spell(own)} to an array of shape "
        f"{sizes.spell(target.shape)}"
    )
    padded = (*[1] * (len(own) - target.ndim), *target.shape)
    for extent, room in zip(reversed(own), reversed(padded), strict=False):
        if not sizes.equal(extent, room) and not sizes.equal(extent, 1):
            elementwise.require_equal(w, extent, room, message)
    return value


def check_casting(target: ArrayValue, dtype: ir.DType) -> None:
    if not np.can_cast(dtype, target.dtype, "same_kind"):
        raise DTypeError(
            f"this gives {dtype}, which an array of {target.dtype} cannot take in place: cast the "
            "value first, as with `.astype`"
        )


def _check_update(w: Workspace, target: ArrayValue, op: str, value: Any) -> None:
    item = value.placeholder() if isinstance(value, ArrayValue) else value  # type: ignore[attr-defined]
    with w.b.into():
        result = complex_numbers.apply(w.b, op, target.placeholder(), item)  # type: ignore[attr-defined]
    dtype = complex_numbers.dtype_of(w.b, result)
    is_wide = w.b.type(complex_numbers.parts(result)[0]).weak and target.dtype.kind == "u"
    if not is_wide:
        check_casting(target, dtype)


def _broadcast_operands(value: Any, root: ArrayValue) -> Iterator[Lazy]:
    seen, pending = set(), [value] if isinstance(value, ArrayValue) else []
    while pending:
        if (each := pending.pop()) not in seen and root in each.sources:
            seen.add(each)
            if isinstance(each, Lazy) and each.is_broadcast:
                yield each
            else:
                pending += each.operands


def _overlaps(w: Workspace, loop: ir.Stmt) -> bool:
    """Whether an iteration of the loop, or of the nest, may write what another uses."""
    axes: tuple[ir.Range, ...] = ()
    while isinstance(loop, ir.For) and loop.axis.index in w.nest.implicit:
        axes, body = (*axes, loop.axis), loop.body
        loop = body[0] if len(body) == 1 else ir.Block("", ())
    whole: Any = ir.Parallel(axes, body) if axes else loop
    uses = references_in(whole, formulas.assumptions(w.b.meanings))
    return any_carried(uses, len(whole.axes))


def assign(
    w: Workspace, target: ArrayValue, value: Any, op: str | None = None, mask: Any = None
) -> None:
    """`target[...] = value`, or with `op` an update. A `mask` has the shape of `target`."""
    b, key, root = w.b, w.b.new_key("assignment"), target.root
    value = elementwise.snapshot(w, _fitted(w, target, value), target.shape)
    if op:
        _check_update(w, target, op, value)
    inputs = [each for each in (value, mask) if isinstance(each, ArrayValue)]
    shares = any(root in each.sources for each in inputs)
    if is_buffered := b.knows((key, "buffered")):
        value, mask = w.stored(value), w.stored(mask)
    readers = [elementwise.reader(w, each, target.ndim) for each in (value, mask)]
    shape = target.shape
    with w.loops(shape, w.is_ordered(target)) as indices:
        items = [tuple(read(index) for read in readers) for index in indices]
        if shares and items[1:]:
            items = [b.hold(item, "item") for item in items]
        for index, (item, wanted) in zip(indices, items, strict=True):
            with contextlib.nullcontext() if mask is None else b.when(wanted):
                update(w, target, index, op, item)
        is_loop = bool(w.nest.levels and indices) and not all(type(i) is int for i in indices[0])
    if shares and is_loop and not is_buffered and not isinstance(root, Registers):
        if _overlaps(w, b.block[-1]):
            for each in (smaller := [x for y in inputs for x in _broadcast_operands(y, root)]):
                each.store()
            if not smaller:
                b.learn((key, "buffered"))


def scatter(w: Workspace, target: View, value: Any, op: str | None = None) -> None:
    """To a view that may show an element twice. The last value wins, and every term counts."""
    value = _fitted(w, target, value)
    if isinstance(value, ArrayValue) and target.root in value.sources:
        value = w.stored(value)
    read, is_free = elementwise.reader(w, value, target.ndim), op in ("add", "subtract")
    shape = target.shape
    ordered = not is_free or w.is_ordered(target)
    with w.loops(shape, ordered, in_order=ordered) as indices:
        for index in indices:
            update(w, target.base, w.b.hold(target.mapping(index), "at"), op, read(index))


def scattered(w: Workspace, array: ArrayValue, parts: list[Any]) -> View:
    """A view for `scatter`, whose indices do not change as it writes."""
    own = (isinstance(part, ArrayValue) and array.root in part.sources for part in parts)
    parts = [w.stored(part) if changes else part for part, changes in zip(parts, own, strict=True)]
    return indexing.view(w, array, parts)


def _is_owned(w: Workspace, array: ArrayValue) -> bool:
    """Whether no other iteration has its elements, as with the row `a[i]`."""
    levels = [level for level in w.nest.since(array.root.born) if level.kind != "serial"]
    index: Index = (0,) * array.ndim
    with w.b.into():
        while isinstance(array, View):
            array, index = array.base, array.mapping(index)
    own = {part.expr for part in index if isinstance(part, Computed)}
    return all(axis.index in own for level in levels for axis in level.axes)


def store(w: Workspace, array: ArrayValue, index: Any, value: Any, op: str | None = None) -> None:
    """`array[index] = value`, or with `op` an update."""
    parts = indexing.parts_of(w, array, index)
    if indexing.is_element(array, parts):
        item = item_for(w, array, value)
        return update(w, array, indexing.element(w, array, parts), op, item)
    if len(parts) == 1 and indexing.is_mask(mask := parts[0]):
        indexing.check_mask(w, mask, array.shape[: mask.ndim])
        by = elementwise.mask_identity(w, mask)
        is_selected = isinstance(value, Selection) and value.by == by and mask.ndim == array.ndim
        if is_selected or not isinstance(value, ArrayValue | tuple):
            spread = indexing.view(w, mask, [..., *[None] * (array.ndim - mask.ndim)])
            return assign(w, array, value.dense if is_selected else value, op, spread)
    if not (target := scattered(w, array, parts)).operands[1:]:
        return assign(w, target, value, op)
    if op and not _is_owned(w, array):
        raise Refusal("parallel iterations may share these elements: use `np.add.at`, or a loop")
    if op:
        _check_update(w, target, op, value := elementwise.operand(w, value))
        value = elementwise.primitive(w, op, w.copy(target), value)
    scatter(w, target, value)
