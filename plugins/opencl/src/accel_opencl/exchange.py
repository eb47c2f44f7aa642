"""Working beside pyopencl: on its queues, and with its arrays."""

from __future__ import annotations

import functools
import os
import weakref
from typing import TYPE_CHECKING

import accel_sdk as accel

if TYPE_CHECKING:
    import pyopencl as cl
    import pyopencl.array

_devices: weakref.WeakValueDictionary[tuple[object, ...], accel.Device] = (
    weakref.WeakValueDictionary()
)


def from_queue(queue: cl.CommandQueue, **options: str) -> accel.Device:
    """A device that works in your context, and on your in-order queue.

    `options` are those of a device spec. The same queue gives the same device.
    """
    import pyopencl as cl

    from accel_opencl.capabilities import describe, obstacle
    from accel_opencl.full_driver import open_driver

    if not isinstance(queue, cl.CommandQueue):
        raise accel.ArgumentError(f"expected a pyopencl.CommandQueue, not {queue!r}")
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise accel.UsageError(
            "kernels must run in order: make the queue without OUT_OF_ORDER_EXEC_MODE_ENABLE"
        )
    if reason := obstacle(queue.device):
        raise accel.DeviceError(f"cannot use {queue.device.name.strip()}: {reason}")
    key = queue.int_ptr, *sorted(options.items())
    if (device := _devices.get(key)) is None or device.closed:
        spec = f"opencl,queue={queue.int_ptr:#x}" + "".join(f",{k}={v}" for k, v in options.items())
        opener = functools.partial(open_driver, queue.device, options, queue)
        device = _devices[key] = accel.Device(spec, "opencl", describe(queue.device), opener).open()
    return device


def to_pyopencl(array: accel.Array) -> pyopencl.array.Array:
    """The same memory as a pyopencl array, on the queue of the array's device."""
    import pyopencl.array

    if not isinstance(array, accel.Array) or array.device.backend != "opencl":
        raise accel.ArgumentError(f"expected an Array on an OpenCL device, not {array!r}")
    if array.readonly:
        raise accel.UsageError("a pyopencl array cannot be read-only: pass this array's clone()")
    view = array.pin()
    return pyopencl.array.Array(
        array.device.driver.queue,
        view.shape,
        view.dtype,
        data=view.buffer,
        offset=view.offset * view.dtype.itemsize,
        strides=array.strides,
    )


def _after_fork() -> None:
    for device in list(_devices.values()):
        device.forked("its queue belongs to the process that this one was forked from")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
