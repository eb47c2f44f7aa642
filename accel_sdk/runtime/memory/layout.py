"""Which elements of a storage an array is: the arithmetic of shapes, strides and views."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, BoundsError, DTypeError, ShapeError, UsageError
from accel_sdk.protocols import View
from accel_sdk.runtime.memory.dlpack import Region
from accel_sdk.runtime.memory.storage import Storage

MAX_RANK = 16
_OVERLAP_EFFORT = 10_000


def as_dtype(dtype: Any) -> ir.DType:
    try:
        found: ir.DType = np.dtype(dtype).newbyteorder("=")
        return ir.DTYPES[ir.DTYPES.index(found)]
    except (TypeError, ValueError):
        names = ", ".join(each.name for each in ir.DTYPES)
        raise DTypeError(f"the dtype {dtype!s} is not supported: use one of {names}") from None


def as_shape(shape: Any, lowest: int = 0) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise ArgumentError(f"a shape is an integer or a tuple of them, not {shape!r}") from None
    if min(extents, default=0) < lowest:
        raise ShapeError(f"the shape {extents} has a negative extent")
    if len(extents) > MAX_RANK:
        raise ShapeError(f"an array has at most {MAX_RANK} axes, not {len(extents)}")
    return extents


class Layout(NamedTuple):
    """`strides` and `offset` count elements."""

    storage: Storage
    dtype: ir.DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def dense(cls, storage: Storage, dtype: ir.DType, shape: tuple[int, ...]) -> Layout:
        strides, step = [], 1
        for extent in reversed(shape):
            strides.append(step)
            step *= extent or 1
        return cls(storage, dtype, shape, tuple(reversed(strides)), 0)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def contiguous(self) -> bool:
        return View(None, *self[1:]).contiguous

    @property
    def unit_axis(self) -> int | None:
        return next((a for a in reversed(range(len(self.shape))) if self.strides[a] == 1), None)

    def span(self) -> tuple[int, int]:
        """The first byte that it touches, and the one after its last."""
        if not all(self.shape):
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        high = self.offset + sum(reach for reach in reaches if reach > 0) + 1
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    def view(self) -> View:
        buffer, start = self.storage.locate()
        offset = self.offset + start // self.dtype.itemsize if all(self.shape) else 0
        return View(buffer, self.dtype, self.shape, self.strides, offset)

    def overlaps(self, other: Layout) -> bool:
        space, start = self.storage.position()
        other_space, other_start = other.storage.position()
        if space is not other_space:
            return False
        try:
            return np.shares_memory(self._dummy(start), other._dummy(other_start), _OVERLAP_EFFORT)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def written_under(self, word: object) -> bool:
        """Whether the last guarded write to its storage touched it, and reports to this word."""
        writer, place = self.storage.guarded_write or (None, ())
        return writer is word and self.overlaps(Layout(self.storage, *place))

    def _dummy(self, start: int = 0) -> np.ndarray[Any, Any]:
        """An ndarray of this layout with no memory behind it, for NumPy to reason about."""
        address = 4096 + start + self.offset * self.dtype.itemsize
        return Region(address, self.dtype, self.shape, self.byte_strides, True, None).ndarray()

    def select(self, key: Any) -> Layout:
        parts = list(key) if isinstance(key, tuple) else [key]
        used = sum(part is not None and part is not ... for part in parts)
        dots = [n for n, part in enumerate(parts) if part is ...] or [len(parts)]
        if used > len(self.shape) or len(dots) > 1:
            raise BoundsError(f"the index {key!r} does not fit an array of shape {self.shape}")
        parts[dots[0] : dots[0] + 1] = [slice(None)] * (len(self.shape) - used)
        axes, kept, offset = zip(self.shape, self.strides, strict=True), [], self.offset
        for part in parts:
            extent, stride = (1, 0) if part is None else next(axes)
            picked = _pick(range(extent), slice(None) if part is None else part)
            if isinstance(picked, range):
                kept.append((len(picked), stride * (picked.step if len(picked) > 1 else 1)))
                picked = picked.start if picked else 0
            offset += picked * stride
        shape = as_shape([extent for extent, _ in kept])
        return self._replace(shape=shape, strides=tuple(s for _, s in kept), offset=offset)

    def transpose(self, axes: tuple[int, ...]) -> Layout:
        rank = len(self.shape)
        if sorted(axis + rank * (axis < 0) for axis in axes) != list(range(rank)):
            raise ShapeError(f"{axes} is not an order of the {rank} axes")
        shape, strides = (tuple(part[axis] for axis in axes) for part in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def reshape(self, wanted: tuple[int, ...]) -> Layout:
        size, rest = math.prod(self.shape), math.prod(n for n in wanted if n != -1)
        shape = tuple(size // rest if n == -1 and rest else n for n in wanted)
        if math.prod(shape) != size or wanted.count(-1) > 1 or -1 in shape:
            raise ShapeError(f"cannot reshape an array of shape {self.shape} to {wanted}")
        if self.contiguous:
            return Layout.dense(self.storage, self.dtype, shape)._replace(offset=self.offset)
        runs: list[list[int]] = []  # the extent and stride of each evenly spaced run of axes
        for extent, stride in zip(self.shape, self.strides, strict=True):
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
                    f"an array of shape {self.shape} and strides {self.strides} has no view of "
                    f"shape {shape}: reshape its clone()"
                )
            strides.append(step)
            left, step = left // extent, step * extent
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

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


def _pick(positions: range, part: Any) -> int | range:
    try:
        if isinstance(part, bool | np.bool_):
            raise TypeError
        picked: int | range = positions[part]
    except IndexError:
        raise BoundsError(f"index {part} is out of range for an axis of {len(positions)}") from None
    except ValueError:
        raise UsageError("a slice's step must not be zero") from None
    except TypeError:
        raise ArgumentError(
            f"an Array takes integers, slices, ... and None as indices, not {type(part).__name__}: "
            "gather in a kernel, or index its numpy()"
        ) from None
    return picked
