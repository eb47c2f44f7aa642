"""Copies units, so that the copies share with each other what the originals did, and no more."""

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from accel_sdk.errors import ArgumentError
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.runtime.pickling import as_byte_array, has_contents
from accel_sdk.unit.declare.base import BaseUnit, UnitState, linked, state_of

Link: TypeAlias = tuple[BaseUnit, BaseUnit, tuple[str, ...]]
"""A unit, one that was derived from it, and the fields in which that one follows it."""


def attributes(unit: BaseUnit) -> dict[str, Any]:
    """Its fields, and whatever its author keeps on it."""
    return {name: value for name, value in vars(unit).items() if name != "__accel_state__"}


def links(units: Sequence[BaseUnit]) -> list[Link]:
    among = set(units)
    return [
        (unit, follower, names)
        for unit in units
        for follower, names in state_of(unit).followers.items()
        if follower in among
    ]


def relink(links: Sequence[Link]) -> None:
    for unit, follower, names in links:
        state_of(unit).followers[follower] = names


class Cloner:
    """With no device, the copies' arrays wait on the host for `init`."""

    def __init__(self, units: Sequence[BaseUnit], device: Device | None) -> None:
        self.device = device
        self.twins = {id(unit): type(unit).__new__(type(unit)) for unit in units}
        self._stale: dict[Storage, str] = {}
        self._memo: dict[int, Any] = dict(self.twins)
        self._memo |= {id(home): device for unit in units if (home := state_of(unit).device)}
        # Arrays go first and straight to the device. `deepcopy` then finds them wherever they are.
        for unit in units:
            self._copy_arrays([state_of(unit).own, attributes(unit)])
        for unit in units:
            twin = self.twins[id(unit)]
            twin.__accel_state__ = UnitState(**copy.deepcopy(state_of(unit).portable(), self._memo))
            for name, value in attributes(unit).items():
                vars(twin)[name] = self._copy(unit, name, value)
        relink([(self.twins[id(a)], self.twins[id(b)], names) for a, b, names in links(units)])
        self._mark_stale_inputs()

    def _mark_stale_inputs(self) -> None:
        """An input that was optimised away has no values to copy: its copy must be given some."""
        for twin in self.twins.values():
            for _, port, array in linked(twin):
                if port.role == "input" and array.placement is not None:
                    array.layout.storage.stale = self._stale.get(array.layout.storage, "")

    def _copy(self, unit: BaseUnit, name: str, value: Any) -> Any:
        try:
            return copy.deepcopy(value, self._memo)
        except TypeError as error:
            raise ArgumentError(
                f"cannot clone {unit.name}.{name}: {error}. Give its class a `__deepcopy__`"
            ) from None

    def _copy_arrays(self, value: Any) -> None:
        if isinstance(value, Array):
            self._array(value)
        elif isinstance(value, tuple | list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self._copy_arrays(item)

    def _array(self, array: Array) -> Any:
        if id(array) not in self._memo:
            if (layout := array.placement) is not None:
                if self.device is not None:
                    self.device.require(layout.dtype)
                layout = layout._replace(storage=self._storage(layout.storage))
            base = self._array(array.base) if isinstance(array.base, Array) else None
            self._memo[id(array)] = Array(layout, base, array.label)
        return self._memo[id(array)]

    def _storage(self, storage: Storage) -> Any:
        if id(storage) not in self._memo:
            waiting = None if self.device else np.zeros(storage.nbytes, np.uint8)
            twin = self._memo[id(storage)] = Storage(self.device, waiting)
            twin.reserve(storage.nbytes)
            if has_contents(storage):
                as_byte_array(twin)[...] = as_byte_array(storage)
            else:
                self._stale[twin] = storage.stale or storage.unreadable
        return self._memo[id(storage)]
