"""Lays all parameters end to end in one buffer, and their gradients in a twin."""

import itertools
import weakref
from collections.abc import Iterator, Sequence

from accel_sdk import ir
from accel_sdk.errors import DTypeError, StateError
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare.base import BaseUnit, linked, state_of

# What stands in for the gradient of a parameter that has none, and so keeps its place in the twin.
_ZEROS: weakref.WeakKeyDictionary[Storage, Array] = weakref.WeakKeyDictionary()


def fills_storage(layout: Layout) -> bool:
    """Whether the array is all of its storage, in order."""
    return layout.contiguous and layout.span() == (0, layout.storage.nbytes)


def _blocks(storages: Sequence[Storage]) -> list[tuple[Storage, int, int]]:
    """The buffer, start and stop of each run of storages that lie end to end already."""
    blocks: list[tuple[Storage, int, int]] = []
    for storage in storages:
        root, start = storage.root()
        if blocks and blocks[-1][0] is root and blocks[-1][2] == start:
            blocks[-1] = root, blocks[-1][1], start + storage.nbytes
        else:
            blocks.append((root, start, start + storage.nbytes))
    return blocks


def can_join(storages: Sequence[Storage]) -> bool:
    """Only whole buffers move, so that the flat arrays of other workflows stay valid."""
    blocks = _blocks(storages)
    if sum(storage.nbytes for storage in storages) > storages[0].on().info.max_allocation:
        return False
    whole = (block.movable and stop - start == block.nbytes for block, start, stop in blocks)
    return len(blocks) == 1 or all(whole)


def join(storages: Sequence[Storage], dtype: ir.DType) -> Layout:
    """One vector over the storages, which are moved if need be."""
    blocks, total = _blocks(storages), sum(storage.nbytes for storage in storages)
    home, at = blocks[0][:2]
    if len(blocks) > 1:
        home = Storage(home.device)
        home.reserve(total)
        starts = itertools.accumulate((block.nbytes for block, *_ in blocks), initial=0)
        for (block, *_), start in zip(blocks, starts, strict=False):
            block.place(home, start)
    return Layout(home, dtype, (total // dtype.itemsize,), (1,), at // dtype.itemsize)


class Flat:
    """The parameters of some units, in the order of their declaration."""

    def __init__(self, units: Sequence[BaseUnit]) -> None:
        self.units = units
        self.arrays: dict[Storage, Array] = {}
        for _, _, array in self._ports("parameter"):
            known = self.arrays.get(array.layout.storage)
            if array.nbytes and (known is None or not fills_storage(known.layout)):
                self.arrays[array.layout.storage] = array

    def _ports(self, *roles: str) -> Iterator[tuple[BaseUnit, str, Array]]:
        for unit in self.units:
            for name, port, array in linked(unit):
                if port.role in roles and array.placement is not None:
                    yield unit, name, array

    def parameters(self) -> Array:
        return self._vector(list(self.arrays.values()), "parameters")

    def gradients(self) -> Array:
        if not (found := self.known_gradients()):
            raise StateError(
                "this workflow computes no gradient of a parameter: "
                "list the units that `backpropagate` returns in it"
            )
        for storage, array in self.arrays.items():
            if storage not in found and storage not in _ZEROS:
                _ZEROS[storage] = array.device.zeros(array.shape, array.dtype)
        every = [found[s] if s in found else _ZEROS[s] for s in self.arrays]
        return self._vector(every, "gradients")

    def known_gradients(self) -> dict[Storage, Array]:
        """For parameter `p`, the `dp` that its optimiser reads, or else that its layer's gives."""
        found: dict[Storage, Array] = {}
        listed = set(self.units)

        def offer(array: Array, name: str, unit: BaseUnit) -> None:
            storage, gradient = array.layout.storage, getattr(unit, f"d{name}", None)
            if storage in self.arrays and isinstance(gradient, Array):
                if gradient.placement is not None and gradient.nbytes == storage.nbytes:
                    found[storage] = gradient

        for unit, name, array in self._ports("input"):
            offer(array, name, unit)
        for unit, name, array in self._ports("parameter"):
            for follower in listed.intersection(state_of(unit).followers):
                offer(array, name, follower)
        for unit, name, array in self._ports("state"):
            offer(array, name, unit)
        return found

    def _vector(self, arrays: list[Array], what: str) -> Array:
        if not arrays:
            raise StateError(f"this workflow has no {what}")
        for array in arrays:
            if array.dtype != arrays[0].dtype:
                raise DTypeError(
                    f"no one array can hold the {what}: {arrays[0].label} is {arrays[0].dtype}, "
                    f"but {array.label} is {array.dtype}"
                )
        storages = list(dict.fromkeys(array.layout.storage for array in arrays))
        entire = all(array.nbytes == array.layout.storage.nbytes for array in arrays)
        if not (entire and len(storages) == len(arrays) and can_join(storages)):
            raise StateError(
                f"the {what} cannot be joined into one flat array: they are too large for one "
                "buffer, or some are parts of other arrays, laid out by another workflow, "
                "or shared with a library"
            )
        return Array(join(storages, arrays[0].dtype), label=f"flat_{what}")
