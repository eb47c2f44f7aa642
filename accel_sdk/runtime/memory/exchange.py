"""Memory that is shared with other libraries, in both directions."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import AllocationError, DeviceError, UnsupportedError, UsageError
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.memory import dlpack, transfer
from accel_sdk.runtime.memory.dlpack import HOST, Region, SharingError
from accel_sdk.runtime.memory.layout import Layout, as_dtype, as_shape
from accel_sdk.runtime.memory.storage import Storage

_LEGACY_STREAM, _NO_STREAM = 1, -1
_NOWHERE = 256  # NumPy takes a null address as a request to allocate


def share(device: BaseDevice, data: Any, dtype: ir.DType | None) -> Layout:
    """The memory of another library's array."""
    try:
        layout = _shared(device, data)
        if dtype is not None and dtype != layout.dtype:
            raise SharingError(f"its dtype is {layout.dtype}")
    except (DeviceError, AllocationError):
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, TypeError) and isinstance(data, np.ndarray):
            raise  # no device has its dtype, so a copy would not help
        raise SharingError(
            f"{device.spec} cannot share this {type(data).__name__}'s memory ({error}): "
            "drop copy=False"
        ) from None
    device.require(layout.dtype)
    return layout


def source(device: BaseDevice, data: Any) -> Any:
    """What to copy `data` from: its own layout if it is on `device` already."""
    if not isinstance(data, np.ndarray | np.generic | list | tuple | int | float):
        with contextlib.suppress(SharingError):
            if hasattr(device.driver, "wrap") or _adopted(device, data):
                return share(device, data, None)
    return data


def _adopted(device: BaseDevice, data: Any) -> Layout | None:
    try:
        found = device.driver.adopt(data) if hasattr(device.driver, "adopt") else None
    except UsageError as error:
        raise SharingError(str(error)) from None
    if found is None:
        return None
    view, storage = found[0], Storage(device)
    layout = Layout(storage, as_dtype(view.dtype), as_shape(view.shape), view.strides, view.offset)
    storage.buffer, storage.address, storage.nbytes = view.buffer, found[1], layout.span()[1]
    return layout


def _shared(device: BaseDevice, data: Any) -> Layout:
    driver = device.driver
    if dlpack.is_masked(data):
        raise SharingError("it has a mask")
    if adopted := _adopted(device, data):
        return adopted
    region, here = None, hasattr(driver, "share")
    if here:
        region = dlpack.on_host(data)
    elif hasattr(driver, "wrap"):
        region = dlpack.on_device(data, driver.dlpack_device, driver.stream_handle)
    if region is None:
        raise SharingError("it offers no memory that this device can reach")
    dtype, size = as_dtype(region.dtype), region.dtype.itemsize
    if dtype != region.dtype:
        raise SharingError("its byte order is not this machine's")
    steps = (stride for stride, n in zip(region.strides, region.shape, strict=True) if n > 1)
    address = 0 if device.info.unaligned else region.address
    if all(region.shape) and any(number % size for number in (address, *steps)):
        raise SharingError("its elements are not aligned")
    strides = tuple(stride // size for stride in region.strides)
    layout = Layout(storage := Storage(device), dtype, as_shape(region.shape), strides, 0)
    (low, high), storage.readonly = layout.span(), region.readonly
    if high > low:
        storage.address, storage.nbytes = start, nbytes = region.address + low, high - low
        if here:
            memory = Region(start, np.dtype(np.uint8), (nbytes,), (1,), *region[4:])
            storage.buffer = driver.share(memory.ndarray())
        else:
            storage.buffer = driver.wrap(start, nbytes, region.owner, region.stream)
    return layout._replace(offset=-low // size)


def pin(layout: Layout) -> None:
    """Gives the storage its address, which keeps it from moving and shows what overlaps it."""
    layout.storage.require_readable()
    storage: Storage | None = layout.storage
    while storage is not None and storage.address is None:
        driver, (buffer, start) = storage.on().driver, storage.locate()
        if hasattr(driver, "share"):
            with driver.map(buffer, 0, 1, "r") as memory:
                storage.address = memory.ctypes.data + start
        elif hasattr(driver, "address"):
            storage.address = driver.address(buffer) + start
        else:
            raise UnsupportedError(
                f"{storage.on().spec} cannot share its memory with other libraries: "
                "copy the array with .numpy()"
            )
        storage = storage.parent


def region(layout: Layout) -> Region:
    pin(layout)
    storage, size = layout.storage, layout.dtype.itemsize
    assert storage.address is not None
    address = storage.address + layout.offset * size if all(layout.shape) else _NOWHERE
    owner = storage, storage.locate()[0]  # the buffer too, as a port that grows takes another
    return Region(address, layout.dtype, layout.shape, layout.byte_strides, storage.readonly, owner)


def dlpack_device(device: BaseDevice) -> tuple[int, int]:
    """Memory that DLPack cannot reach counts as the host's, where a copy of it can go."""
    return getattr(device.driver, "dlpack_device", HOST)


def host_view(layout: Layout) -> np.ndarray[Any, Any]:
    """The memory itself, once all queued work is done."""
    device = layout.storage.on()
    if not hasattr(device.driver, "share"):
        raise SharingError(f"the memory of {device.spec} reaches the host only as a copy")
    shown = region(layout).ndarray()
    device.driver.synchronize()
    device.faults.check(layout.written_under)
    return shown


def to_dlpack(
    layout: Layout, stream: Any, max_version: Any, dl_device: Any, copy: bool | None
) -> object:
    """With `copy`, `layout` is a copy already."""
    device = layout.storage.on()
    own = dlpack_device(device)
    wanted = own if dl_device is None else tuple(map(int, dl_device))
    if wanted == HOST:
        if stream not in (None, _NO_STREAM):
            raise UsageError(f"host memory has no streams: pass stream=None, not {stream!r}")
        moved = not hasattr(device.driver, "share") and (copy or (dl_device and copy is None))
        host = transfer.read(layout) if moved else host_view(layout)
        return dlpack.to_dlpack(Region.of(host), HOST, max_version, bool(copy or moved))
    if wanted != own:
        raise SharingError(f"an array on {device.spec} cannot go to DLPack's device {wanted}")
    if stream is not None and (not isinstance(stream, int) or stream == 0 or stream < _NO_STREAM):
        raise UsageError(f"DLPack takes None, -1, 1, 2 or a handle as a stream, not {stream!r}")
    shown = region(layout)
    if stream != _NO_STREAM:
        device.driver.hand_over(stream or _LEGACY_STREAM)
    return dlpack.to_dlpack(shown, own, max_version, bool(copy))


def cuda_interface(layout: Layout | None) -> dict[str, Any]:
    device = layout and layout.storage.device
    if not layout or not device or device.closed or dlpack_device(device)[0] != dlpack.CUDA:
        raise AttributeError("only an array in CUDA memory has `__cuda_array_interface__`")
    shown = region(layout)
    interface = shown._replace(address=shown.address * all(layout.shape)).interface()
    strides = None if layout.contiguous else shown.strides
    return interface | {"strides": strides, "stream": device.driver.stream_handle}
