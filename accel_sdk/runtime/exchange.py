"""Arrays that other libraries own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from accel_sdk.errors import UsageError
from accel_sdk.runtime import transfer
from accel_sdk.runtime.array import Array
from accel_sdk.runtime.layout import Layout, as_dtype, as_shape
from accel_sdk.runtime.storage import Storage

if TYPE_CHECKING:
    from accel_sdk.runtime.device import Device


def host_array(data: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    return transfer.to_host(data, None if dtype is None else as_dtype(dtype))


def share(device: Device, data: Any, dtype: DTypeLike | None) -> Array:
    """An array on `device` that is the memory of `data`."""

    def refusal(reason: str) -> UsageError:
        return UsageError(f"{device.spec} cannot share this memory, as {reason}: drop copy=False")

    if not isinstance(data, Array | np.ndarray):
        raise refusal(f"a {type(data).__name__} does not expose any")
    if as_dtype(data.dtype if dtype is None else dtype) != data.dtype:
        raise refusal(f"its dtype is {data.dtype}")
    if isinstance(data, Array):
        if data.device is not device:
            raise refusal(f"it is on {data.device.spec}")
        return data[...]
    if not hasattr(device.driver, "share"):
        raise refusal("the device does not work on host memory")
    size = data.itemsize
    if not data.flags.aligned or any(stride % size for stride in data.strides):
        raise refusal("its elements are not aligned")
    device.require(data.dtype)
    strides = tuple(stride // size for stride in data.strides)
    layout = Layout(Storage(device), as_dtype(data.dtype), as_shape(data.shape), strides, 0)
    (low, high), storage = layout.span(), layout.storage
    storage.nbytes, storage.readonly = high - low, not data.flags.writeable
    if data.size:
        lowest = data[(*(slice(-1, None) if s < 0 else slice(1) for s in strides), ...)]
        memory = np.lib.stride_tricks.as_strided(transfer.as_bytes(lowest), (high - low,), (1,))
        storage.buffer, storage.address = device.driver.share(memory), memory.ctypes.data
    return Array(layout._replace(offset=-low // size), base=data)
