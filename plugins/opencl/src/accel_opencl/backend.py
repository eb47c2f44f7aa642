"""Finds OpenCL devices. pyopencl is not imported until somebody asks for one."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

import accel_sdk as accel
from accel_sdk.protocols import DeviceInfo, Driver

_GET_A_DRIVER = (
    "install your vendor's, or for a CPU `apt install pocl-opencl-icd` or "
    "`pip install 'pyopencl[pocl]'`"
)


class OpenCLBackend:
    name = "opencl"
    contract = 1

    def probe(self) -> list[DeviceInfo]:
        devices = _devices()  # first, since it is what imports pyopencl with care
        from accel_opencl.capabilities import describe

        return [describe(device) for device in devices]

    def open(self, index: int, options: Mapping[str, str]) -> Driver:
        device = _devices()[index]
        from accel_opencl.full_driver import open_driver

        return open_driver(device, options)


def _devices() -> list[Any]:
    """GPUs first, so that "opencl" alone names the fastest device."""
    # PoCL compiles each kernel for the cache, and once more at its launch to no gain for ours. The
    # switch is the whole process's, so it is left alone if the program uses pyopencl itself.
    if "pyopencl" not in sys.modules:
        os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    try:
        import pyopencl as cl
    except ImportError as error:
        raise accel.DeviceError(
            f"pyopencl cannot be imported ({error}): pip install pyopencl"
        ) from None
    from accel_opencl.capabilities import obstacle

    try:
        platforms = cl.get_platforms()
    except cl.Error:
        raise accel.DeviceError(f"no OpenCL driver is installed: {_GET_A_DRIVER}") from None
    found: list[Any] = []
    failures = []
    for platform in platforms:
        try:
            for device in platform.get_devices():
                if reason := obstacle(device):
                    failures.append(f" ({device.name.strip()}: {reason})")
                else:
                    found.append(device)
        except cl.Error as error:
            failures.append(f" ({platform.name}: {error})")
    if not found:
        raise accel.DeviceError(
            f"no driver has a usable device{''.join(failures)}: {_GET_A_DRIVER}"
        )
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


@accel.hookimpl
def accel_backends() -> list[OpenCLBackend]:
    """The hook by which the SDK finds this backend."""
    return [OpenCLBackend()]
