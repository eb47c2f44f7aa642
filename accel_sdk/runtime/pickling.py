"""Devices travel between processes as their spec, and memory as its bytes.

Both are registered with `copyreg`, since loading them takes the layers above their own.
"""

from __future__ import annotations

import copyreg
from typing import Any

import numpy as np

from accel_sdk.errors import Error
from accel_sdk.protocols import Bytes, DeviceInfo
from accel_sdk.runtime import discovery
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage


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


def as_byte_array(storage: Storage) -> Array:
    """All of a storage, as bytes."""
    return Array(Layout.dense(storage, np.dtype(np.uint8), (storage.nbytes,)))


def has_contents(storage: Storage) -> bool:
    return storage.host is not None or (
        storage.placed and not (storage.unreadable or storage.stale)
    )


def _reduce_storage(storage: Storage) -> tuple[Any, ...]:
    contents = as_byte_array(storage).numpy() if has_contents(storage) else None
    return _storage, (storage.device, storage.nbytes, contents, storage.unreadable or storage.stale)


def _storage(
    device: Device | None, nbytes: int, contents: Bytes | None, unreadable: str
) -> Storage:
    storage = Storage(device, np.zeros(nbytes, np.uint8) if device is None else None)
    storage.reserve(nbytes)
    if contents is not None and not (device and device.closed):
        as_byte_array(storage)[...] = contents
    storage.unreadable = unreadable
    return storage


copyreg.pickle(Device, lambda device: (reopen, (device.spec, device.backend, device.info)))
copyreg.pickle(Storage, _reduce_storage)
