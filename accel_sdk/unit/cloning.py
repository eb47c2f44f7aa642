"""Copies units, so that the copies share with each other what the originals did, and no more."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from accel_sdk.runtime.array import Array
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.layout import Layout
from accel_sdk.runtime.storage import Storage

if TYPE_CHECKING:
    from accel_sdk.unit.unit import Unit

_NOT_COPIED = ("_runner", "_scratch", "_followers", "_device")


class Cloner:
    """With no device, the copies' arrays wait on the host for `init`."""

    def __init__(self, units: Sequence[Unit], device: Device | None) -> None:
        self.device = device
        self.twins = {id(unit): type(unit).__new__(type(unit)) for unit in units}
        self._memo: dict[int, Any] = dict(self.twins)
        self._storages: dict[Storage, Storage] = {}
        for unit in units:
            self._fill(unit, self.twins[id(unit)])

    def _fill(self, unit: Unit, twin: Unit) -> None:
        for name, value in vars(unit).items():
            if name not in _NOT_COPIED:
                vars(twin)[name] = self._copy(value)
        for follower, names in unit._followers.items():
            if id(follower) in self.twins:
                twin._followers[self.twins[id(follower)]] = names

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Array):
            if id(value) not in self._memo:
                self._memo[id(value)] = self._array(value)
            return self._memo[id(value)]
        if type(value) in (tuple, list):
            return type(value)(map(self._copy, value))
        if type(value) is dict:
            return {key: self._copy(item) for key, item in value.items()}
        return copy.deepcopy(value, self._memo)

    def _array(self, array: Array) -> Array:
        if (layout := array.placement) is None:
            return Array(None, label=array.label)
        if layout.storage not in self._storages:
            self._storages[layout.storage] = self._storage(layout.storage)
        if self.device is not None:
            self.device.require(layout.dtype)
        return Array(layout._replace(storage=self._storages[layout.storage]), label=array.label)

    def _storage(self, storage: Storage) -> Storage:
        def as_bytes(of: Storage) -> Array:
            return Array(Layout.dense(of, np.dtype(np.uint8), (storage.nbytes,)))

        filled = storage.host is not None or (storage.placed and not storage.unreadable)
        if self.device is None:
            return Storage(
                None, as_bytes(storage).numpy() if filled else np.zeros(storage.nbytes, np.uint8)
            )
        twin = Storage(self.device)
        twin.reserve(storage.nbytes)
        if filled:
            as_bytes(twin)[...] = as_bytes(storage)
        return twin
