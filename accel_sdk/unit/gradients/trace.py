"""A unit's steps, as calls on placeholders.

Each port is replaced by a dense array with a storage of its own, which never gets memory. So a
view's storage says which port it is of, even if two ports were given one array, and its strides and
offset apply to any other dense array of that shape: a gradient, or a value that is computed again.
"""

import collections
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from accel_sdk.errors import UsageError
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare.base import BaseUnit, UnitState, scratch_in_use, state_of
from accel_sdk.unit.declare.ports import Role
from accel_sdk.unit.execute.records import steps_of
from accel_sdk.unit.gradients.calls import KernelCall, calls_of


@attrs.frozen(eq=False)
class Variable:
    """One storage of the steps. A "private" one is neither at a port nor scratch."""

    label: str
    role: Role | Literal["scratch", "private"]
    layout: Layout  # of all of it
    array: Array | None  # what holds its values after the run

    def view(self, layout: Layout, array: Array) -> Array:
        """The elements of `array` that `layout` picks from this variable."""
        if layout == self.layout:
            return array
        assert array.contiguous
        storage, _, _, _, offset = array.layout
        return Array(
            layout._replace(storage=storage, offset=offset + layout.offset), array, array.label
        )

    def can_view(self, layout: Layout, array: Array) -> bool:
        return layout == self.layout or array.contiguous


def placeholder(layout: Layout, device: Device) -> Array:
    """An array of this layout, to bind steps to that will never run."""
    storage = Storage(device)
    storage.reserve(layout.span()[1])
    storage.stale = "`steps` reads the contents of a port on the host, so no gradient can pass it"
    return Array(layout._replace(storage=storage))


class Trace:
    """The calls that `unit` would make if its fields had these `values`."""

    def __init__(self, unit: BaseUnit, values: Mapping[str, Any], device: Device) -> None:
        self.device = device
        self.ports: dict[str, list[Variable]] = {}
        self._variables: dict[Storage, Variable] = {}
        twin = self._twin(unit, values)
        self.calls = list(calls_of(steps_of(twin)))
        for array in scratch_in_use(twin):
            self._add(array.label, "scratch", array.layout, None)
        self.versions: list[dict[Variable, int]] = []
        """For each call, how many before it have written to each of its variables."""
        self.last = collections.Counter[Variable]()
        for call in self.calls:
            for name in call.arrays:
                self._add_unknown(call, name)
            self.versions.append({v: self.last[v] for v in map(self.of, call.arrays.values())})
            self.last.update({self.of(call.arrays[name]) for name in call.writes})
        self._refuse_aliases()

    def of(self, layout: Layout) -> Variable:
        return self._variables[layout.storage]

    def _add(self, label: str, role: Any, layout: Layout, array: Array | None) -> Variable:
        return self._variables.setdefault(layout.storage, Variable(label, role, layout, array))

    def _twin(self, unit: BaseUnit, values: Mapping[str, Any]) -> BaseUnit:
        twin = type(unit).__new__(type(unit))
        vars(twin).update(vars(unit), **values)
        twin.__accel_state__ = state = UnitState(**state_of(unit).portable())
        state.device, stand_ins = self.device, dict[int, Array]()
        for name, port in unit.ports().items():
            self.ports[name], held, arrays = [], getattr(twin, name), []
            for array in () if held is None else held if port.many else [held]:
                if (layout := array.placement) is not None:
                    dense = Layout.dense(layout.storage, layout.dtype, layout.shape)
                    own = stand_ins[id(array)] = placeholder(dense, self.device)
                    own.label = f"{unit.name}.{name}"
                    self.ports[name].append(self._add(own.label, port.role, own.layout, array))
                arrays.append(array if layout is None else own)
            if arrays:
                vars(twin)[name] = tuple(arrays) if port.many else arrays[0]
        state.own = {name: stand_ins.get(id(array), array) for name, array in state.own.items()}
        return twin

    def _add_unknown(self, call: KernelCall, name: str) -> None:
        layout = call.arrays[name]
        if (storage := layout.storage) not in self._variables:
            whole = Layout.dense(storage, layout.dtype, (storage.nbytes // layout.dtype.itemsize,))
            if name in call.results:
                self._add(f"the result of {call.step.name}", "scratch", whole, None)
            else:
                self._add(f"`{name}` of {call.step.name}", "private", whole, Array(whole))

    def _refuse_aliases(self) -> None:
        """A value must not pass unseen from one variable to another."""
        real = [(v, v.array.layout) for v in self._variables.values() if v.array is not None]
        for one, layout in real:
            for other, seen in real:
                is_cached_view = other.role == "private" != one.role and layout.dtype.kind == "f"
                if (
                    one is not other
                    and (self.last[one] or is_cached_view)
                    and layout.overlaps(seen)
                ):
                    raise UsageError(
                        f"{one.label} shares memory with {other.label}, which hides values from "
                        "the gradient: give each port its own array, and take views in `steps`"
                    )
