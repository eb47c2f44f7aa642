"""Devices travel between processes as their spec, and memory as its bytes."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from accel_sdk.errors import Error
from accel_sdk.protocols import Bytes, DeviceInfo
from accel_sdk.runtime import discovery, transfer
from accel_sdk.runtime.array import Array
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.layout import Layout
from accel_sdk.runtime.storage import Storage


def reopen(spec: str, backend: str, info: DeviceInfo) -> Device:
    """The device of this spec, or one whose first use raises why it cannot be opened.

    Raising here would kill a pool's worker while it reads its task, and the pool would hang.
    """
    try:
        return discovery.device(spec)
    except Error as error:
        cause = error

    def refuse() -> Any:
        raise cause

    missing = Device(spec, backend, info, refuse)
    missing.closed = True
    return missing


def whole(storage: Storage) -> Array:
    """All of a storage, as bytes."""
    return Array(Layout.dense(storage, np.dtype(np.uint8), (storage.nbytes,)))


def filled(storage: Storage) -> bool:
    return storage.host is not None or (
        storage.placed and not (storage.unreadable or storage.stale)
    )


def reduce_storage(storage: Storage) -> tuple[Any, ...]:
    contents = whole(storage).numpy() if filled(storage) else None
    reason = storage.unreadable or storage.stale
    return _storage, (storage.device, storage.nbytes, contents, reason, _origin(storage))


def reduce_array(array: Array, linked: bool = False) -> tuple[Any, ...]:
    """A small view carries only its own elements, unless it is of a port or must stay `linked`."""
    layout = array.placement
    if layout and not (linked or array.label) and filled(storage := layout.storage):
        if transfer.is_sparse(layout, storage.nbytes):
            origin = _origin(storage)
            return _view, (storage.device, storage.nbytes, layout[1:], array.numpy(), origin)
    return Array, (layout, array.base if isinstance(array.base, Array) else None, array.label)


class _Origin:
    """Stands for a storage, without its contents. A pickle that has it twice loads it once."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Arrivals, ()


_origins: weakref.WeakKeyDictionary[Storage, _Origin] = weakref.WeakKeyDictionary()


def _origin(storage: Storage) -> _Origin:
    return _origins.setdefault(storage, _Origin())


class _Arrivals:
    """What a pickle has given of one storage. A view is contiguous for as long as it is alone."""

    def __init__(self) -> None:
        self.storage: Storage | None = None
        self.alone: tuple[Array, tuple[Any, ...]] | None = None

    def join(self, device: Device | None, nbytes: int) -> Storage:
        """The storage at its full size, with the view that came before moved into it."""
        if self.storage is None:
            self.storage = _blank(device, nbytes)
            if self.alone is not None:
                array, place = self.alone
                _fill(layout := Layout(self.storage, *place), array.layout)
                array.placement = layout
        return self.storage


def _blank(device: Device | None, nbytes: int) -> Storage:
    storage = Storage(device, np.zeros(nbytes, np.uint8) if device is None else None)
    storage.reserve(nbytes)
    return storage


def _fill(layout: Layout, contents: Any) -> None:
    if not (layout.storage.device and layout.storage.device.closed):
        transfer.write(layout, contents)


def _storage(
    device: Device | None,
    nbytes: int,
    contents: Bytes | None,
    unreadable: str,
    arrivals: _Arrivals | None = None,
) -> Storage:
    storage = (arrivals or _Arrivals()).join(device, nbytes)
    if contents is not None:
        _fill(whole(storage).layout, contents)
    storage.unreadable = unreadable
    return storage


def _view(
    device: Device | None, nbytes: int, place: tuple[Any, ...], elements: Any, arrivals: _Arrivals
) -> Array:
    if arrivals.storage or arrivals.alone:
        array = Array(Layout(arrivals.join(device, nbytes), *place))
    else:
        array = Array(Layout.dense(_blank(device, elements.nbytes), place[0], place[1]))
        arrivals.alone = array, place
    _fill(array.layout, elements)
    return array
