"""Sums, extremes and products along axes, and the products of arrays that are made of them."""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError, UsageError
from accel_sdk.frontend import complex_numbers, numbers
from accel_sdk.frontend.arrays import elementwise, shapes
from accel_sdk.frontend.arrays.elementwise import as_array
from accel_sdk.frontend.arrays.nest import Index, is_small
from accel_sdk.frontend.arrays.values import COSTLY, Lazy, Reader, Selection, View
from accel_sdk.frontend.arrays.workspace import Workspace, as_dtype
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed
from accel_sdk.passes.loops import nest


def _neutral(op: str, dtype: ir.DType) -> Any:
    return dtype.type(1) if op == "multiply" else ir.identity(op, dtype)


def fold(w: Workspace, op: str, dtype: ir.DType, shape: Sequence[Any], term: Reader) -> Any:
    """Combines the terms, cast to `dtype`, for all the indices of `shape`."""
    b, (axes, indices) = w.b, w.nest.axes(shape, "k", unrolls=False)
    part = numbers.widened(complex_numbers.part_dtype(dtype))
    combine = functools.partial(complex_numbers.apply, b, op)

    def terms() -> Any:
        items = [complex_numbers.cast(b, term(index), dtype) for index in indices]
        empty = complex_numbers.cast(b, _neutral(op, part), dtype)
        return functools.reduce(combine, items) if items else empty

    if not axes:
        return b.hold(terms(), "total")
    if op == "multiply":  # no `Reduce` does that
        one = complex_numbers.parts(complex_numbers.cast(b, 1, dtype))
        total = complex_numbers.joined([b.variable(x, "product") for x in one])
        with w.nest.inside("serial", axes, True) as body:
            new = complex_numbers.parts(b.hold(combine(total, terms()), "product"))
            pairs = zip(complex_numbers.parts(total), new, strict=True)
            b.emit(*(ir.Assign(old.expr, b.lower(x, part)) for old, x in pairs))
        b.emit(*nest(axes, tuple(body)))
        return b.hold(total, "product")
    if dtype.kind == "c":

        def of_part(n: int) -> Reader:
            return lambda index: complex_numbers.parts(complex_numbers.cast(b, term(index), dtype))[
                n
            ]

        return complex_numbers.joined([fold(w, op, part, shape, of_part(n)) for n in (0, 1)])
    with w.nest.inside("reduction", axes, True) as body:
        b.emit(ir.Yield(b.lower(terms(), part)))
    b.emit(ir.Reduce(var := b.var("total", part), op, part, axes, tuple(body)))
    return Computed(var, numbers.Type(part))


def _along(
    w: Workspace,
    array: Any,
    axis: Any,
    keepdims: Any,
    dtype: ir.DType,
    combine: Callable[[Sequence[Any], Reader], Any],
) -> Any:
    """`combine` takes the shape of the axes that go, and a function from their indices."""
    shape, gone = array.shape, sorted(shapes.axes_of(axis, array.ndim))
    kept = [n for n in range(len(shape)) if n not in gone]
    inner = [shape[n] for n in gone]
    keeps = shapes.constant(keepdims, "keepdims")

    def element(index: Index) -> Any:
        outer = {n: index[n] for n in kept} if keeps else dict(zip(kept, index, strict=True))

        def term(at: Index) -> Any:
            whole = outer | dict(zip(gone, at, strict=True))
            return array.read(tuple(whole[n] for n in range(len(shape))))

        return combine(inner, term)

    if not kept and not keeps:
        w.operations += 1
        return complex_numbers.cast(w.b, element(()), dtype)
    result = [1 if n in gone else extent for n, extent in enumerate(shape) if keeps or n in kept]
    return w.new(result, dtype, element, [array], array.cost * 3 if is_small(inner) else COSTLY)


def _require_terms(w: Workspace, op: str, array: Any, axis: Any) -> None:
    message = f"there are no values to take the {op} of"
    if array.dtype.kind == "c":
        raise DTypeError("complex numbers have no order: compare their `abs`")
    for extent in (array.shape[n] for n in shapes.axes_of(axis, array.ndim)):
        if not w.sizes.at_most(1, extent):
            w.b.check(w.b.apply("less", 0, extent), ShapeError, message)


def reduce(
    op: str, w: Workspace, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Any:
    a, is_extreme = as_array(w, a), op in ("maximum", "minimum")
    wide = a.dtype if is_extreme else np.zeros(1, a.dtype).sum().dtype
    to = wide if dtype is None else as_dtype(dtype)
    if isinstance(a, Selection) and axis in (None, 0, -1) and keepdims is False:
        if is_extreme and to != ir.BOOL:
            text = f"there are no values to take the {op} of"
            w.b.check(reduce("maximum", w, a.mask, dtype=bool), ShapeError, text)
        neutral = _neutral(op, complex_numbers.part_dtype(to))
        a, axis = elementwise.where(w, a.mask, elementwise.cast(w, a.dense, to), neutral), None
    if is_extreme and dtype is None:
        _require_terms(w, op, a, axis)
    if op == "add" and to.kind in "iub" and to.itemsize < 8:  # a `Reduce` sums integers in 64 bits
        total = reduce(op, w, elementwise.cast(w, a, to), axis, keepdims=keepdims)
        return elementwise.cast(w, total, to)
    return _along(w, a, axis, keepdims, to, functools.partial(fold, w, op, to))


def extreme(op: str, w: Workspace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(op, w, a, axis, keepdims=keepdims)


def logical(op: str, w: Workspace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(op, w, a, axis, bool, keepdims=keepdims)


def count(w: Workspace, a: Any, axis: Any = None) -> Any:
    """How many elements each result of a reduction has."""
    if isinstance(a := as_array(w, a), Selection):
        return w.b.cast(reduce("add", w, a.mask), numbers.INT)
    return w.sizes.product([a.shape[n] for n in shapes.axes_of(axis, a.ndim)])


def search(op: str, w: Workspace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    b, a = w.b, as_array(w, a)
    if axis is None:
        found = search(op, w, shapes.reshape(w, a, -1), 0)
        return shapes.reshape(w, found, (1,) * a.ndim) if keepdims else found
    _require_terms(w, op, a, shapes.axis_of(axis, a.ndim))
    dtype = numbers.widened(a.dtype)

    def combine(shape: Sequence[Any], term: Reader) -> Any:
        stop = b.lower(shape[0], ir.INDEX)
        axes = (ir.Range(b.var("k", ir.INDEX), ir.index(0), stop, line=b.line),)
        with w.nest.inside("reduction", axes, True) as body:
            b.emit(ir.Yield(b.lower(term((w.sizes.index(axes[0].index),)), dtype)))
        b.emit(ir.Reduce(var := b.var(op, ir.INDEX), op, dtype, axes, tuple(body)))
        return Computed(var, numbers.Type(ir.INDEX))

    return _along(w, a, axis, keepdims, ir.INDEX, combine)


def contract(
    w: Workspace,
    arrays: Sequence[Any],
    labels: Sequence[Sequence[Any]],
    result: Sequence[Any],
    stretched: Sequence[Any] = (),
) -> Any:
    """The sum of the arrays' product over the labels that are not in `result`.

    Along those that are `stretched`, the arrays broadcast.
    """
    b, dtype = w.b, as_dtype(np.result_type(*(array.dtype for array in arrays)))
    spelled = " and ".join(w.sizes.spell(array.shape) for array in arrays)
    extents: dict[Any, Any] = {}
    for array, own in zip(arrays, labels, strict=True):
        for label, extent in zip(own, array.shape, strict=True):
            other = extents.get(label, extent)
            if label in stretched:
                (extents[label],) = elementwise.broadcast(w, [other], [extent])
            else:
                message = f"the shapes {spelled} do not fit each other in a product"
                extents[label] = elementwise.require_equal(w, other, extent, message)
    summed = [label for label in extents if label not in result]
    inner, shape = ([w.sizes.simplified(extents[x]) for x in each] for each in (summed, result))
    own_axes = [{x for x in own if x in result and extents[x] != 1} for own in labels]
    is_product = len(arrays) == 2 and all(own_axes) and not is_small(inner)
    if is_product and dtype.kind == "c" and not w.nest.concurrent:
        real = functools.partial(contract, w, labels=labels, result=result, stretched=stretched)
        (p, q), (r, s) = ([w.run(part, x) for part in (np.real, np.imag)] for x in arrays)
        first = elementwise.primitive(w, "subtract", real([p, r]), real([q, s]))
        second = elementwise.primitive(w, "add", real([p, s]), real([q, r]))
        return elementwise.apply(w, functools.partial(complex_numbers.of, b), "pair", first, second)
    ones = [[w.sizes.simplified(n) == 1 for n in array.shape] for array in arrays]

    def element(index: Index) -> Any:
        def term(at: Index) -> Any:
            places, items = dict(zip((*result, *summed), (*index, *at), strict=True)), []
            for array, own, flags in zip(arrays, labels, ones, strict=True):
                where = tuple(0 if one else places[x] for x, one in zip(own, flags, strict=True))
                items.append(complex_numbers.cast(b, array.read(where), dtype))
            return functools.reduce(functools.partial(complex_numbers.apply, b, "multiply"), items)

        return fold(w, "add", np.zeros(1, dtype).sum().dtype, inner, term)

    if result and not summed and len(arrays) == 1:
        places = [result.index(label) for label in labels[0]]
        return View(arrays[0], shape, lambda index: tuple(index[n] for n in places))
    if not result:
        w.operations += 1
        return complex_numbers.cast(b, element(()), dtype)
    cost = 3 * sum(array.cost for array in arrays) if is_small(inner) else COSTLY
    if isinstance(made := w.new(shape, dtype, element, arrays, cost), Lazy):
        made.is_product = is_product
    return made


def matmul(w: Workspace, x1: Any, x2: Any) -> Any:
    left, right = as_array(w, x1), as_array(w, x2)
    if not left.ndim or not right.ndim:
        raise ShapeError("`@` takes arrays with an axis: multiply by a number with `*`")
    batch = [*range(-max(left.ndim, right.ndim), -2)]
    rows, columns = ["row"] * (left.ndim > 1), ["column"] * (right.ndim > 1)
    labels = [*range(-left.ndim, -2), *rows, "k"], [*range(-right.ndim, -2), "k", *columns]
    return contract(w, [left, right], labels, [*batch, *rows, *columns], batch)


def tensordot(w: Workspace, a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(w, a), as_array(w, b)
    if not isinstance(axes, tuple):
        axes = tuple(range(-shapes.constant(axes, "axes"), 0)), tuple(range(axes))
    ours, theirs = shapes.axes_of(axes[0], a.ndim), shapes.axes_of(axes[1], b.ndim)
    if len(ours) != len(theirs):
        raise ShapeError("`tensordot` must sum over as many axes of one array as of the other")
    second = [ours[theirs.index(n)] if n in theirs else a.ndim + n for n in range(b.ndim)]
    result = [label for label in (*range(a.ndim), *second) if label not in ours]
    return contract(w, [a, b], [range(a.ndim), second], result)


def dot(axis: int, w: Workspace, a: Any, b: Any) -> Any:
    """Over the last axis of `a`, and this `axis` of `b`."""
    a, b = as_array(w, a), as_array(w, b)
    if not a.ndim or not b.ndim:
        return elementwise.primitive(w, "multiply", a, b)
    return tensordot(w, a, b, (-1, max(axis, -b.ndim)))


def einsum(w: Workspace, subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise Refusal("`einsum` takes its subscripts as a constant string")
    arrays = [as_array(w, each) for each in operands]
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(arrays) or set(inputs + output) - set(string.ascii_letters + ",."):
        raise UsageError(f"{subscripts!r} does not describe {len(arrays)} arrays")

    def labels(term: str, spare: int) -> list[Any]:
        before, dots, after = term.partition("...")
        return [*before, *range(-spare * bool(dots), 0), *after]

    spares = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, arrays, strict=True)]
    own = [labels(term, spare) for term, spare in zip(terms, spares, strict=True)]
    if [len(each) for each in own] != [array.ndim for array in arrays]:
        raise ShapeError(f"{subscripts!r} does not have a letter for each axis")
    if not arrow:
        output = "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    result, every = labels(output, max(spares)), [label for each in own for label in each]
    if len(set(result)) < len(result) or not set(result) <= set(every):
        raise UsageError(f"each letter after `->` in {subscripts!r} must be one of those before it")
    return contract(w, arrays, own, result, every)
