"""The same elements in another arrangement."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ShapeError
from accel_sdk.frontend import formulas
from accel_sdk.frontend.advice import spell_axes
from accel_sdk.frontend.arrays import elementwise, indexing
from accel_sdk.frontend.arrays.elementwise import as_array, require_equal
from accel_sdk.frontend.arrays.nest import Index
from accel_sdk.frontend.arrays.values import Part, Stored, View
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue, Complex
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import TRUTH
from accel_sdk.frontend.symbolic import Computed, Host, is_literal

_READ_ONLY = "this view is read-only, as it is in NumPy: change a `.copy()` of it"


def constant(value: Any, what: str) -> Any:
    if not is_literal(value) or isinstance(value, ArrayValue):
        raise Refusal(f"`{what}` must be a constant: write it out, or mark the parameter `Const`")
    return value


def axis_of(axis: Any, rank: int) -> int:
    if not isinstance(constant(axis, "axis"), int | np.integer) or not -rank <= axis < rank:
        raise ShapeError(f"an array with {spell_axes(rank)} has no axis {axis}")
    return int(axis) % rank


def axes_of(axis: Any, rank: int) -> list[int]:
    several = range(rank) if axis is None else axis if isinstance(axis, tuple) else [axis]
    if len(set(axes := [axis_of(each, rank) for each in several])) < len(axes):
        raise ShapeError(f"{axis} names an axis twice")
    return axes


def extents(w: Workspace, shape: Any) -> list[Any]:
    if isinstance(shape, ArrayValue):
        shape = tuple(elementwise.items(w, shape, "a shape"))
    several = shape if isinstance(shape, tuple) else (shape,)
    return [w.sizes.held(w.b.index(n, "an extent"), "extent") for n in several]


def natural(w: Workspace, shape: Any) -> list[Any]:
    for extent in (found := extents(w, shape)):
        if not w.sizes.at_most(0, extent):
            message = f"the shape {w.sizes.spell(found)} has a negative extent"
            w.b.check(w.b.apply("less_equal", 0, extent), ShapeError, message)
    return found


class Reshaped(View):
    """Its elements are in the same order as those of its base.

    If NumPy `may_copy` there, it is a view only while that makes no difference.
    """

    is_run = True
    may_copy = False
    is_flat = False  # as `a.flat` is, whose slices are copies

    def _check(self, is_written: bool = False) -> None:
        if is_written or self.root.changed > self.born:
            if self.may_copy and not _is_dense(self.base):
                raise Refusal(
                    f"NumPy copies {self.label} here unless it is dense, so it cannot be changed "
                    "while this is in use: add `.copy()`"
                )

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        self._check()
        self.nest.recheck(self.born, self._check)
        return super().read(index, site)

    def write(self, index: Index, value: Any, site: ir.Site | None = None) -> None:
        self._check(is_written=True)
        super().write(index, value, site)


def _is_dense(array: Any) -> bool:
    """Whether it would surely be C-contiguous in NumPy."""
    if isinstance(array, View):
        return array.is_run and _is_dense(array.base)
    if isinstance(array, Stored) and array.array.name in array.b.sampling:  # an argument
        return array.b.decide(Host(formulas.Contiguous(array.name), TRUTH))
    return array.ndim < 2 or all(map(_is_in_order, array.follows))


def _is_in_order(array: Any) -> bool:
    """Whether its axes would surely be in C order, with or without gaps."""
    if isinstance(array, View):
        axes = [axis for axis in array.whole if axis is not None]
        return axes == sorted(axes) and _is_in_order(array.base)
    return _is_dense(array)


def _runs(
    w: Workspace, old: Sequence[Any], new: Sequence[Any]
) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes, of each shape, that have the same number of elements."""
    sizes, runs = w.sizes, []
    left, right = ([n for n, extent in enumerate(shape) if extent != 1] for shape in (old, new))

    def size(shape: Sequence[Any], axes: list[int]) -> Any:
        return sizes.product([shape[n] for n in axes])

    while left and right:
        ends = ((m, n) for m in range(1, len(left)) for n in range(1, len(right)))
        fits = ((m, n) for m, n in ends if sizes.equal(size(old, left[:m]), size(new, right[:n])))
        m, n = next(fits, (len(left), len(right)))
        runs.append((left[:m], right[:n]))
        left, right = left[m:], right[n:]
    return runs


def reshape(w: Workspace, a: Any, shape: Any, *more: Any) -> Any:
    b, sizes, a = w.b, w.sizes, as_array(w, a)
    old, new = a.shape, extents(w, (shape, *more) if more else shape)
    message = f"cannot reshape an array of shape {sizes.spell(old)} to {sizes.spell(new)}"
    if free := [n for n, extent in enumerate(new) if sizes.equal(extent, -1)]:
        rest, spare = new[: free[0]] + new[free[0] + 1 :], list(old)
        for extent in [*rest]:  # equal extents cancel, which leaves a simpler quotient
            if extent in spare and sizes.at_most(1, extent):
                spare.remove(extent)
                rest.remove(extent)
        whole, known = sizes.product(spare), sizes.product(rest)
        new[free[0]] = (
            whole if known == 1 else sizes.held(b.apply("floor_divide", whole, known), "n")
        )
    new = natural(w, tuple(new))
    require_equal(w, sizes.product(old), sizes.product(new), message)
    runs = _runs(w, old := a.shape, new := [*map(sizes.simplified, new)])

    def mapping(index: Index) -> Index:
        result: list[Any] = [0] * len(old)
        for ours, (first, *others) in runs:
            flat = index[first]
            for axis in others:
                flat = b.apply("add", b.apply("multiply", flat, new[axis]), index[axis])
            for axis in reversed(ours[1:]):
                flat = b.shared(flat)
                result[axis] = b.apply("remainder", flat, old[axis])
                flat = b.apply("floor_divide", flat, old[axis])
            result[ours[0]] = flat
        return tuple(result)

    made = Reshaped(a, new, mapping, signature=("reshape", *new))
    made.may_copy = any(run[1:] for run, _ in runs)
    return made


def ravel(w: Workspace, a: Any) -> Any:
    made = reshape(w, a, -1)
    made.may_copy = True
    return made


def flat(w: Workspace, a: Any) -> Any:
    made = reshape(w, a, -1)
    made.may_copy, made.is_flat = False, True
    return made


def contiguous(w: Workspace, a: Any, dtype: Any = None) -> Any:
    if isinstance(a := as_array(w, a, dtype), View) and not a.is_run:
        return dense_copy(w, a)
    made = reshape(w, a, a.shape or (1,))
    made.may_copy = True
    return made


def dense_copy(w: Workspace, a: Any) -> Any:
    """The method `copy`, which gives C order."""
    if not isinstance(a, ArrayValue):
        return a
    made = elementwise.cast(w, a, a.dtype)
    made.follows = ()
    return made


def transpose(w: Workspace, a: Any, axes: Any = None, *more: Any) -> Any:
    a = as_array(w, a)
    order = axes_of((axes, *more) if more else axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise ShapeError(f"{axes} is not an order of the {a.ndim} axes")
    if order == sorted(order):
        return a
    back = [order.index(axis) for axis in range(a.ndim)]
    shape, signature = [a.shape[axis] for axis in order], ("transpose", *order)
    return View(a, shape, lambda index: tuple(index[n] for n in back), order, signature=signature)


def moveaxis(w: Workspace, a: Any, source: Any, destination: Any) -> Any:
    rank = as_array(w, a).ndim
    moved, places = axes_of(source, rank), axes_of(destination, rank)
    if len(moved) != len(places):
        raise ShapeError("`moveaxis` takes a destination for each axis that it moves")
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return transpose(w, a, tuple(order))


def swapaxes(w: Workspace, a: Any, axis1: Any, axis2: Any) -> Any:
    order = [*range(as_array(w, a).ndim)]
    m, n = axis_of(axis1, len(order)), axis_of(axis2, len(order))
    order[m], order[n] = n, m
    return transpose(w, a, tuple(order))


def expand_dims(w: Workspace, a: Any, axis: Any) -> Any:
    rank = (a := as_array(w, a)).ndim + (len(axis) if isinstance(axis, tuple) else 1)
    new = axes_of(axis, rank)
    return indexing.view(w, a, [None if n in new else slice(None) for n in range(rank)])


def squeeze(w: Workspace, a: Any, axis: Any = None) -> Any:
    gone = axes_of(axis, (a := as_array(w, a)).ndim)
    if axis is None:
        if any(isinstance(n, Computed) for n in a.shape):
            raise Refusal("say which `axis` to squeeze, as an extent is known only on the device")
        gone = [n for n in gone if w.sizes.equal(a.shape[n], 1)]
    for n in gone:
        require_equal(w, a.shape[n], 1, f"axis {n} of {w.sizes.spell(a.shape)} is not of length 1")
    return indexing.view(w, a, [0 if n in gone else slice(None) for n in range(a.ndim)])


def flip(w: Workspace, m: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, (m := as_array(w, m)).ndim)
    return indexing.view(w, m, [slice(None, None, -1 if n in axes else 1) for n in range(m.ndim)])


def broadcast_to(w: Workspace, array: Any, shape: Any) -> Any:
    array, new = as_array(w, array), natural(w, shape)
    message = f"cannot broadcast {w.sizes.spell(array.shape)} to {w.sizes.spell(new)}"
    if array.ndim > len(new):
        raise ShapeError(message)
    for own, extent in zip(reversed(array.shape), reversed(new), strict=False):
        if not w.sizes.equal(own, extent) and not w.sizes.equal(own, 1):
            require_equal(w, own, extent, message)
    return View(array, new, elementwise.stretch(w, array.shape, len(new)), refusal=_READ_ONLY)


def remapped(w: Workspace, a: Any, axis: int, extent: Any, source: Callable[[Any], Any]) -> Any:
    """A new array, whose positions along `axis` have the elements at `source(position)`."""

    def element(index: Index) -> Any:
        return a.read((*index[:axis], source(index[axis]), *index[axis + 1 :]))

    return w.new((*a.shape[:axis], extent, *a.shape[axis + 1 :]), a.dtype, element, [a], 1)


def roll(w: Workspace, a: Any, shift: Any, axis: Any = None) -> Any:
    b, a = w.b, as_array(w, a)
    if axis is None:
        return reshape(w, roll(w, reshape(w, a, -1), shift, 0), a.shape)
    axes, shifts = axis if isinstance(axis, tuple) else (axis,), extents(w, shift)
    count = max(len(axes), len(shifts))
    if not {len(axes), len(shifts)} <= {1, count}:
        raise ShapeError("`roll` takes a shift for each axis")
    for n in range(count):
        along = axis_of(axes[n % len(axes)], a.ndim)
        by, extent = shifts[n % len(shifts)], a.shape[along]

        def source(at: Any, by: Any = by, extent: Any = extent) -> Any:
            return b.apply("remainder", b.apply("subtract", at, by), extent)

        a = remapped(w, a, along, extent, source)
    return a


def continued(w: Workspace, a: Any, axis: int, extent: Any, mode: Any, before: Any) -> Any:
    """Along one axis, as `np.pad` does in the modes that repeat elements."""
    b, n = w.b, a.shape[axis]
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise Refusal(
            'in a kernel `mode` must be "constant", "edge", "wrap", "reflect" or "symmetric"'
        )
    b.check(b.apply("less", 0, n), ShapeError, "an empty axis has no elements to repeat")
    last = w.sizes.sum(n, -1)

    def source(at: Any) -> Any:
        at = b.apply("subtract", at, before)
        if mode == "edge":
            return b.apply("minimum", b.apply("maximum", at, 0), last)
        if mode == "wrap":
            return b.apply("remainder", at, n)
        far = w.sizes.sum(last, last if mode == "reflect" else n)
        at = b.shared(b.apply("remainder", at, far if mode == "reflect" else w.sizes.sum(far, 1)))
        return b.apply("minimum", at, b.apply("subtract", far, at))

    return remapped(w, a, axis, extent, source)


def repeat(w: Workspace, a: Any, repeats: Any, axis: Any = None) -> Any:
    if isinstance(repeats, ArrayValue | tuple):
        raise Refusal("in a kernel `repeat` takes one count for all elements")
    a = reshape(w, a, -1) if axis is None else as_array(w, a)
    along, (times,) = axis_of(axis or 0, a.ndim), natural(w, repeats)
    extent = w.sizes.product([a.shape[along], times])
    return remapped(w, a, along, extent, lambda at: w.b.apply("floor_divide", at, times))


def tile(w: Workspace, A: Any, reps: Any) -> Any:
    a, counts = as_array(w, A), natural(w, reps)
    a = w.copy(indexing.view(w, a, [None] * (len(counts) - a.ndim)))
    for axis, times in enumerate(counts, a.ndim - len(counts)):
        if times != 1:

            def source(at: Any, extent: Any = a.shape[axis]) -> Any:
                return w.b.apply("remainder", at, extent)

            a = remapped(w, a, axis, w.sizes.product([a.shape[axis], times]), source)
    return a


def diagonal(w: Workspace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    b, sizes, (by,) = w.b, w.sizes, extents(w, offset)
    a = moveaxis(w, a, (axis1, axis2), (-2, -1))
    starts = [b.apply("maximum", side, 0) for side in (sizes.sum(less=by), by)]
    a = indexing.view(w, a, [..., *(slice(start, None) for start in starts)])
    *outer, rows, columns = a.shape
    length = rows if sizes.at_most(rows, columns) else b.apply("minimum", rows, columns)
    return View(a, [*outer, sizes.held(length, "length")], lambda index: (*index, index[-1]))


def windows(w: Workspace, x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, sides = as_array(w, x), natural(w, window_shape)
    if len(axes := axes_of(axis, x.ndim)) != len(sides):
        raise ShapeError("`sliding_window_view` takes the window's extent along each axis")
    shape, rank = [*x.shape], x.ndim
    for n, side in zip(axes, sides, strict=True):
        shape[n] = w.sizes.sum(shape[n], 1, less=side)
        w.b.check(w.b.apply("less", 0, shape[n]), ShapeError, "the window is larger than the array")

    def mapping(index: Index) -> Index:
        moves = dict(zip(axes, index[rank:], strict=True))
        pairs = enumerate(index[:rank])
        return tuple(w.b.apply("add", at, moves[n]) if n in moves else at for n, at in pairs)

    return View(x, [*shape, *sides], mapping, refusal=_READ_ONLY)


def part(number: int, w: Workspace, val: Any) -> Any:
    """The real part or the imaginary one."""
    if isinstance(val, Complex):
        return val.imag if number else val.real
    if elementwise.is_scalar(val):
        return w.b.cast(0, w.b.type(val)) if number else val
    if (val := as_array(w, val)).dtype.kind != "c":
        return broadcast_to(w, val.dtype.type(0), val.shape) if number else val
    return Part(val, number)
