"""Arrays where paths meet. The IR has no pointers, so each path copies its array to one place."""

from collections.abc import Hashable
from typing import Any

from accel_sdk import ir
from accel_sdk.errors import DTypeError
from accel_sdk.frontend import advice
from accel_sdk.frontend.arrays import assignment
from accel_sdk.frontend.arrays.nest import is_small, positions
from accel_sdk.frontend.arrays.values import Mutable, Registers, View
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import WIDE_INT
from accel_sdk.frontend.symbolic import Computed

_MOST_GROWTH = 4  # times that an extent's capacity is raised


class ArrayMerge:
    """It copies nothing if all paths have the same array, from before they parted at `began`."""

    def __init__(self, w: Workspace, key: Hashable, hint: str, began: int) -> None:
        self.w, self.b, self.key, self.hint, self.began = w, w.b, key, hint, began
        self.declarations: list[ir.Stmt] = []
        self.is_carried = False  # around a loop, whose later iterations see all its writes
        self._value: Any = None
        self._place: Mutable | None = None
        self._extents: dict[int, Computed] = {}  # the variables for those that differ

    def current(self) -> Any:
        """The array, from the point where the paths have met."""
        if self._place and not self.is_carried:
            self._place.copied = self.w.nest.now()
        if self._place and self._extents:
            shape = [*self._place.shape]
            for axis, variable in self._extents.items():
                room, shape[axis] = shape[axis], self.b.hold(variable, "length")
                self.w.sizes.declare(shape[axis], 0, self.w.sizes.sum(room, 1))
            self._value = View(self._place, shape, tuple)
        return self._value

    def prepared(self, array: Any, is_shared: bool) -> Any:
        """What `assign` takes. It is safe from the other copies that the same path makes.

        An array `is_shared` if it can still be reached in some other way.
        """
        w, b = self.w, self.b
        if self._value is None and array.born < self.began and not b.knows((self.key, "copied")):
            self._value = array
        if array is self._value:
            return None
        if self._value is not None and self._place is None:
            b.learn((self.key, "copied"))
            w.operations += 1
            raise Retry
        self._place = self._place or self._allocate(array)
        self._value = self._value or self._place
        if array.ndim != self._place.ndim:
            raise DTypeError(
                f"`{self.hint}` has {advice.spell_axes(self._place.ndim)}, and then {array.ndim}, "
                "but a branch or a loop cannot change that: give the other array a name of its own"
            )
        if array.dtype != self._place.dtype:
            raise DTypeError(advice.one_dtype(f"`{self.hint}`", self._place.dtype, array.dtype))
        stands_for = array.root.originals | ({array.root} if is_shared else set())
        self._place.originals |= stands_for - {self._place}
        for axis, extent in enumerate(array.shape):
            self._check_extent(axis, extent)
        return w.copy(array)

    def assign(self, prepared: Any) -> None:
        if prepared is None or self._place is None:
            return
        target = View(self._place, prepared.shape, tuple)
        with self.w.filling(self._place):
            assignment.assign(self.w, target, prepared)
        for axis, variable in self._extents.items():
            self.b.emit(ir.Assign(variable.expr, self.b.lower(prepared.shape[axis], ir.INDEX)))  # type: ignore[arg-type]

    def _room(self, axis: int) -> Any:
        return self.b.knows((self.key, axis, "capacities"))

    def _allocate(self, array: Any) -> Mutable:
        w, b, shape = self.w, self.b, [*array.shape]
        hint, w.hint = w.hint, self.hint
        with b.into(self.declarations):
            for axis, extent in enumerate(shape):
                if isinstance(extent, Computed) and not self._room(axis):
                    b.learned.facts[self.key, axis, "capacities"] = (w.capacity(extent),)
                if room := self._room(axis):
                    shape[axis] = room[-1]
                    self._extents[axis] = Computed(b.variable(0, "length").expr, WIDE_INT)
            place: Mutable
            if is_small(shape) and not b.knows((self.key, "stored")):
                b.learned.facts[self.key, "variables"] = True
                zeros = (0 for _ in positions(shape))
                place = Registers(w.nest, self.key, shape, array.dtype, zeros, self.hint)
            else:
                place = w.allocate(shape, array.dtype, self.key)
        place.born, w.hint = self.began, hint
        return place

    def _check_extent(self, axis: int, extent: Any) -> None:
        assert self._place is not None
        sizes, room = self.w.sizes, self._place.shape[axis]
        if sizes.at_most(extent, room) if axis in self._extents else sizes.equal(extent, room):
            return
        most, earlier = self.w.capacity(extent), self._room(axis) or ()
        if len(earlier) >= _MOST_GROWTH:
            raise Refusal(
                f"`{self.hint}` keeps growing: make it large enough at first, and slice it"
            )
        larger = room if sizes.at_most(most, room) else most
        self.b.learn((self.key, axis, "capacities"), (*earlier, larger))
        raise Retry
