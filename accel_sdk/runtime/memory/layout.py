"""Which elements of a storage an array is: the arithmetic of shapes, strides and views."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, BoundsError, DTypeError, ShapeError, UsageError
from accel_sdk.frontend.limits import MAX_RANK
from accel_sdk.frontend.numbers import ARRAY_DTYPES
from accel_sdk.protocols import View
from accel_sdk.runtime.memory.dlpack import Region
from accel_sdk.runtime.memory.storage import Storage

_OVERLAP_EFFORT = 10_000
_REMEMBERED_SHAPES = 1024
_BY_IDENTITY = {id(dtype): dtype for dtype in ARRAY_DTYPES}

Shape: TypeAlias = tuple[int, ...]


def as_dtype(dtype: Any) -> ir.DType:
    if id(dtype) in _BY_IDENTITY:
        return _BY_IDENTITY[id(dtype)]
    try:
        found: ir.DType = np.dtype(dtype).newbyteorder("=")
        return ARRAY_DTYPES[ARRAY_DTYPES.index(found)]
    except (TypeError, ValueError):
        names = ", ".join(each.name for each in ARRAY_DTYPES)
        raise DTypeError(f"the dtype {dtype!s} is not supported: use one of {names}") from None


def as_shape(shape: Any, lowest: int = 0) -> tuple[int, ...]:
    try:
        several = type(shape) is tuple or np.iterable(shape)
        extents = tuple(map(operator.index, shape if several else (shape,)))
    except TypeError:
        raise ArgumentError(f"a shape is an integer or a tuple of them, not {shape!r}") from None
    if extents and min(extents) < lowest:
        raise ShapeError(f"the shape {extents} has a negative extent")
    if len(extents) > MAX_RANK:
        raise ShapeError(f"an array has at most {MAX_RANK} axes, not {len(extents)}")
    return extents


def may_overlap(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    try:
        return np.shares_memory(a, b, _OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class Layout(NamedTuple):
    """`strides` and `offset` count elements."""

    storage: Storage
    dtype: ir.DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def dense(cls, storage: Storage, dtype: ir.DType, shape: tuple[int, ...]) -> Layout:
        return cls(storage, dtype, shape, _dense_strides(shape), 0)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def contiguous(self) -> bool:
        return self.strides == _dense_strides(self.shape) or View(None, *self[1:]).contiguous

    @property
    def unit_axis(self) -> int | None:
        return next((a for a in reversed(range(len(self.shape))) if self.strides[a] == 1), None)

    def span(self) -> tuple[int, int]:
        """The first byte that it touches, and the one after its last."""
        _, dtype, shape, strides, low = self
        high = low + 1
        for extent, stride in zip(shape, strides):  # noqa: B905
            if not extent:
                return 0, 0
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low * dtype.itemsize, high * dtype.itemsize

    def view(self) -> View:
        storage, dtype, shape, strides, offset = self
        buffer, start = storage.locate()
        offset = offset + start // dtype.itemsize if all(shape) else 0
        return View(buffer, dtype, shape, strides, offset)

    def overlaps(self, other: Layout) -> bool:
        a, b = self.storage, other.storage
        if a is not b and not (a.parent or b.parent) and (a.address is None or b.address is None):
            return False
        space, start = self.storage.position()
        other_space, other_start = other.storage.position()
        if space is not other_space:
            return False
        (low, high), (other_low, other_high) = self.span(), other.span()
        if start + high <= other_start + other_low or other_start + other_high <= start + low:
            return False
        return may_overlap(self._dummy(start), other._dummy(other_start))

    def written_under(self, word: object) -> bool:
        """Whether the last guarded write to its storage touched it, and reports to this word."""
        writer, place = self.storage.guarded_write or (None, ())
        return writer is word and self.overlaps(Layout(self.storage, *place))

    def _dummy(self, start: int = 0) -> np.ndarray[Any, Any]:
        """An ndarray of this layout with no memory behind it, for NumPy to reason about."""
        address = 4096 + start + self.offset * self.dtype.itemsize
        return Region(address, self.dtype, self.shape, self.byte_strides, True, None).ndarray()

    def select(self, key: Any) -> Layout:
        storage, dtype, shape, strides, offset = self
        if shape and type(key) in (int, slice):  # as most are
            picked, stride = _pick(range(shape[0]), key), strides[0]
            if type(picked) is int:
                return Layout(storage, dtype, shape[1:], strides[1:], offset + picked * stride)
            count, start, step = _counted(picked)  # type: ignore[arg-type]
            shape, strides = (count, *shape[1:]), (stride * step, *strides[1:])
            return Layout(storage, dtype, shape, strides, offset + start * stride)
        parts = list(key) if isinstance(key, tuple) else [key]
        used = sum(part is not None and part is not ... for part in parts)
        dots = [n for n, part in enumerate(parts) if part is ...] or [len(parts)]
        if used > len(self.shape) or len(dots) > 1:
            cause = "more than one `...`" if len(dots) > 1 else "too many axes"
            raise BoundsError(
                f"the index {key!r} does not fit an array of shape {self.shape}: it has {cause}"
            )
        parts[dots[0] : dots[0] + 1] = [slice(None)] * (len(self.shape) - used)
        axes, kept = zip(shape, strides, strict=True), []
        for part in parts:
            extent, stride = (1, 0) if part is None else next(axes)
            picked = _pick(range(extent), slice(None) if part is None else part)
            if isinstance(picked, range):
                count, picked, step = _counted(picked)
                kept.append((count, stride * step))
            offset += picked * stride
        shape = as_shape([extent for extent, _ in kept])
        return Layout(storage, dtype, shape, tuple([stride for _, stride in kept]), offset)

    def transpose(self, axes: Shape) -> Layout:
        storage, dtype, shape, strides, offset = self
        return Layout(storage, dtype, *_transposed(shape, strides, axes), offset)

    def reshape(self, wanted: Shape) -> Layout:
        storage, dtype, shape, strides, offset = self
        return Layout(storage, dtype, *_reshaped(shape, strides, wanted), offset)

    def broadcast(self, shape: tuple[int, ...]) -> Layout:
        pairs = list(zip(self.shape, self.strides, strict=True))
        while len(pairs) > len(shape) and pairs[0][0] == 1:
            del pairs[0]
        pairs = [(1, 0)] * (len(shape) - len(pairs)) + pairs
        if len(pairs) > len(shape) or any(
            n not in (1, m) for (n, _), m in zip(pairs, shape, strict=True)
        ):
            raise ShapeError(
                f"cannot write values of shape {self.shape} to an array of shape {shape}"
            )
        strides = tuple(stride * (n == m) for (n, stride), m in zip(pairs, shape, strict=True))
        return self._replace(shape=shape, strides=strides)


def as_floats(layout: Layout) -> Layout:
    """As a program sees it. A complex array has a last axis for its two parts."""
    storage, dtype, shape, strides, offset = layout
    if dtype.kind != "c":
        return layout
    part = as_dtype(f"f{dtype.itemsize // 2}")
    return Layout(storage, part, (*shape, 2), (*(2 * n for n in strides), 1), 2 * offset)


@functools.lru_cache(_REMEMBERED_SHAPES)
def _dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(reversed(strides))


@functools.lru_cache(_REMEMBERED_SHAPES)
def _transposed(shape: Shape, strides: Shape, axes: Shape) -> tuple[Shape, Shape]:
    rank = len(shape)
    if sorted(axis + rank * (axis < 0) for axis in axes) != list(range(rank)):
        raise ShapeError(f"{axes} is not an order of the {rank} axes: name each of them once")
    return tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes)


@functools.lru_cache(_REMEMBERED_SHAPES)
def _reshaped(old: Shape, old_strides: Shape, wanted: Shape) -> tuple[Shape, Shape]:
    size, rest = math.prod(old), math.prod(n for n in wanted if n != -1)
    shape = tuple(size // rest if n == -1 and rest else n for n in wanted)
    if math.prod(shape) != size or wanted.count(-1) > 1 or -1 in shape:
        raise ShapeError(f"cannot reshape an array of shape {old} to {wanted}")
    if View(None, ir.BOOL, old, old_strides, 0).contiguous:
        return shape, _dense_strides(shape)
    runs: list[list[int]] = []  # the extent and stride of each evenly spaced run of axes
    for extent, stride in zip(old, old_strides, strict=True):
        if extent > 1 and runs and runs[-1][1] == extent * stride:
            runs[-1] = [runs[-1][0] * extent, stride]
        elif extent > 1:
            runs.append([extent, stride])
    strides, (left, step) = [], runs.pop()
    for extent in reversed(shape):
        if left == 1 and runs:
            left, step = runs.pop()
        if left % extent:
            raise ShapeError(
                f"this array of shape {old} is not contiguous, and has no view of shape {shape}: "
                "copy it first, with .clone().reshape(...)"
            )
        strides.append(step)
        left, step = left // extent, step * extent
    return shape, tuple(reversed(strides))


def _counted(positions: range) -> tuple[int, int, int]:
    """Their number, the first and the step, with the last two plain wherever they do not matter."""
    count = len(positions)
    return count, positions.start if count else 0, positions.step if count > 1 else 1


def _pick(positions: range, part: Any) -> int | range:
    try:
        if type(part) in (bool, np.bool_):
            raise TypeError
        picked: int | range = positions[part]
    except IndexError:
        raise BoundsError(
            f"index {part} is out of range for an axis of length {len(positions)}"
        ) from None
    except ValueError:
        raise UsageError("a slice's step must not be zero") from None
    except TypeError:
        raise ArgumentError(
            f"an Array takes integers, slices, ... and None as indices, not {type(part).__name__}: "
            "pick the elements in a kernel, or index its .numpy()"
        ) from None
    return picked
