"""Makes new arrays, and finds memory for those that need it."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError
from accel_sdk.frontend import advice, complex_numbers
from accel_sdk.frontend.arrays.nest import Index, Nest, is_small, positions
from accel_sdk.frontend.arrays.values import Lazy, Mutable, Reader, Registers, Stored
from accel_sdk.frontend.builder import Builder
from accel_sdk.frontend.composites import ArrayValue
from accel_sdk.frontend.interface import Allocation
from accel_sdk.frontend.limits import MAX_RANK, Refusal
from accel_sdk.frontend.numbers import ARRAY_DTYPES
from accel_sdk.frontend.sizes import Sizes
from accel_sdk.frontend.symbolic import Computed, number
from accel_sdk.ir.checks import UNNAMED
from accel_sdk.ir.markers import Temporary
from accel_sdk.passes.loops import nest

_PRIVATE = 1024  # elements of a temporary that each iteration has on its stack
_LONGEST_CHAIN = 24  # of arrays that are computed from one another in one loop


def as_dtype(dtype: Any) -> ir.DType:
    with contextlib.suppress(TypeError):
        if (
            not isinstance(dtype, ArrayValue | Computed)
            and (found := np.dtype(dtype)) in ARRAY_DTYPES
        ):
            return ARRAY_DTYPES[ARRAY_DTYPES.index(found)]
    raise DTypeError(advice.bad_dtype(dtype))


def in_memory(
    name: str, dtype: ir.DType, shape: Sequence[ir.Expr], unit_axis: int | None
) -> ir.Array:
    """A complex array is one of floats, with a last axis for the two parts."""
    if dtype.kind != "c":
        return ir.Array(name, dtype, tuple(shape), unit_axis)
    return ir.Array(name, complex_numbers.part_dtype(dtype), (*shape, ir.index(2)), len(shape))


class Workspace:
    def __init__(self, b: Builder, sizes: Sizes, is_on_host: bool) -> None:
        self.b, self.sizes, self.nest = b, sizes, Nest(b, sizes)
        self.is_on_host = is_on_host  # whether the device's memory is the host's own
        self.allocations: dict[ir.Array, Allocation] = {}
        self.operations = 0  # on whole arrays, so far
        self.differentiating = 0  # how many gradients are being derived, one inside another
        self.hint = UNNAMED  # for the names of new arrays
        self.run: Callable[..., Any] = NotImplemented
        """Calls a NumPy function, or a function that is written in the kernel language."""
        self._depths: dict[Any, int] = {}

    def new(
        self,
        shape: Sequence[Any],
        dtype: ir.DType,
        reader: Reader | None,
        operands: Iterable[Any] = (),
        cost: int = 0,
        signature: Any = None,
        key: Hashable = None,
    ) -> Any:
        """An array with the elements that `reader` gives, or undefined ones."""
        b, shape, operands = self.b, self._checked(shape), tuple(operands)
        key, read = key or b.new_key(), reader or (lambda index: 0)

        def element(index: Index) -> Any:
            return complex_numbers.cast(b, read(index), dtype)

        depth = 1 + max((self._depths.get(getattr(x, "root", 0), 0) for x in operands), default=0)
        if is_small(shape):
            made = self.listed(shape, dtype, map(element, positions(shape)), key)
        elif b.knows((key, "stored")) or depth > _LONGEST_CHAIN:
            made = self.allocate(shape, dtype, key)
            made = self.fill(made, element) if reader else made
        else:
            made = Lazy(self.nest, key, shape, dtype, element, operands, cost, signature)
            made.name, self._depths[made] = self.hint, depth
        made.follows = tuple(x for x in operands if isinstance(x, ArrayValue) and x.ndim > 1)
        return made

    def _checked(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        self.operations += 1
        self.b.use_doubles()
        if len(shape) > MAX_RANK:
            raise ShapeError(f"an array can have at most {MAX_RANK} axes, not {len(shape)}")
        return tuple(map(self.sizes.simplified, shape))

    def listed(
        self, shape: Sequence[int], dtype: ir.DType, items: Iterable[Any], key: Hashable = None
    ) -> Any:
        """An array of constant shape, from its elements in C order."""
        shape, key = self._checked(shape), key or self.b.new_key()
        if not self.b.knows((key, "stored")):
            return Registers(self.nest, key, shape, dtype, items, self.hint)
        stored = self.allocate(shape, dtype, key)
        with self.filling(stored):
            for index, item in zip(positions(shape), items, strict=True):
                stored.write(index, item)
        return stored

    def copy(self, array: ArrayValue, key: Hashable = None) -> Any:
        key = key or self.b.new_key("copy")
        return self.new(array.shape, array.dtype, array.read, [array], 0, array.signature, key)

    def stored(self, array: Any) -> Any:
        """A copy that is made now. A number stays as it is."""
        if not isinstance(array, ArrayValue):
            return array
        if is_small(array.shape):
            return self.copy(array)
        return self.fill(self.allocate(array.shape, array.dtype), array.read)

    def for_host(self, array: Any) -> Stored:
        """The array itself if the host can be given all of its memory, and otherwise a copy."""
        if isinstance(array, Stored) and array.array.space == "argument":
            if not (array.is_planar or array.is_constant):
                array.note_read()
                return array
        return self.fill(self.allocate(array.shape, array.dtype, for_host=True), array.read)

    def allocate(
        self,
        shape: Sequence[Any],
        dtype: ir.DType,
        key: Hashable = None,
        capacity: Sequence[Any] = (),
        for_host: bool = False,
    ) -> Stored:
        """Memory that is this iteration's own, in every loop whose iterations may run at once."""
        b, sizes, key = self.b, self.sizes, key or self.b.new_key("memory")
        room = [*(capacity or map(self.capacity, self._checked(shape)))]
        is_planar = dtype.kind == "c" and not for_host
        planes, kept = ([2], complex_numbers.part_dtype(dtype)) if is_planar else ([], dtype)
        axes = [axis for level in self.nest.concurrent for axis in level.axes]
        axes = [] if self.differentiating else axes  # the gradient will have other loops
        if axes and not b.knows((key, "shared")) and (own := self._private_shape(room)):
            extents = tuple(map(ir.index, planes + own))
            b.emit(ir.Local(array := ir.Array(b.name(self.hint), kept, extents, space="private")))
            stored, room = Stored(self.nest, array, shape, dtype), own
        else:
            ends = [[sizes.held(b.number_of(x), "end") for x in (a.start, a.stop)] for a in axes]
            outer = [self.capacity(sizes.sum(stop, less=start)) for start, stop in ends]
            pairs = zip(axes, ends, strict=True)
            prefix = tuple(sizes.sum(sizes.index(a.index), less=start) for a, (start, _) in pairs)
            array = self.reserve([*outer, *planes, *room], kept)
            stored = Stored(self.nest, array, shape, dtype, prefix)
            b.emit(*[Temporary(array)] * bool(self.differentiating))
        stored.is_planar = is_planar
        stored.key, stored.name = key, self.hint
        stored.exact = [sizes.form(n) == sizes.form(m) for n, m in zip(shape, room, strict=True)]
        return stored

    def capacity(self, extent: Any) -> Any:
        if (most := self.sizes.capacity(extent)) is None:
            self.b.unroll(extent, for_host=True)
            raise Refusal(
                "this needs memory for an array whose size is known only as the kernel runs: "
                "make one that is large enough, and slice it"
            )
        return most if self.sizes.at_most(0, most) else 0

    def _private_shape(self, room: Sequence[Any]) -> list[int] | None:
        """Powers of two, so that few sizes need code of their own."""
        known = [max(self.sizes.example(n), 1) for n in room]
        pairs = [*zip(room, known, strict=True)]
        own = [k if type(n) is int else 1 << (k - 1).bit_length() for n, k in pairs]
        if math.prod(own) > _PRIVATE:
            self.sizes.at_most(self.sizes.product(room), _PRIVATE)
            return None
        return own if all(map(self.sizes.at_most, room, own)) else None

    def reserve(self, shape: Sequence[Any], dtype: ir.DType, data: Any = None) -> ir.Array:
        """An array that the runtime passes after the author's arguments."""
        extents = [self.b.lower(self.b.hold(n, f"{self.hint}_n"), ir.INDEX) for n in shape]
        name = self.b.name(f"new {self.hint}")
        array = in_memory(name, dtype, extents, len(shape) - 1 if shape else None)
        formulas = tuple(number(n).formula for n in shape)  # type: ignore[union-attr]
        self.allocations[array] = Allocation(name, dtype, formulas, data)
        return array

    @contextlib.contextmanager
    def filling(self, array: Mutable) -> Iterator[None]:
        """For writes that are not the author's."""
        array.is_filling = True
        yield
        array.is_filling = False

    def fill(self, target: Stored, reader: Reader) -> Stored:
        with self.filling(target), self.loops(target.shape, self.is_ordered(target)) as indices:
            for index in indices:
                target.write(index, reader(index))
        return target

    def is_ordered(self, target: ArrayValue) -> bool:
        """Whether one iteration has to write all of it."""
        is_private = isinstance(target.root, Stored) and target.root.array.space == "private"
        return is_private or any(level.kind == "reduction" for level in self.nest.levels)

    @contextlib.contextmanager
    def loops(
        self, shape: Sequence[Any], ordered: bool, in_order: bool = False
    ) -> Iterator[list[Index]]:
        """A loop over `shape`, which gives the indices for one iteration. An `ordered` one is
        serial, and `in_order` it also takes the elements in C order."""
        self.operations += 1
        axes, indices = self.nest.axes(shape, "i", not in_order)
        if not axes:
            yield indices
            return
        with self.nest.inside("serial" if ordered else "parallel", axes, True) as body:
            yield indices
        self.b.emit(*(nest(axes, tuple(body)) if ordered else [ir.Parallel(axes, tuple(body))]))
