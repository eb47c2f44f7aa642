"""What an OpenCL device can do, and the quirks of drivers."""

from __future__ import annotations

import re

import pyopencl as cl

from accel_sdk.protocols import DeviceInfo


def obstacle(device: cl.Device) -> str:
    """Why the device cannot be used, if it cannot."""
    version = re.match(r"OpenCL (\d+)\.(\d+)", device.version)
    if version is None or (int(version[1]), int(version[2])) < (1, 2):
        return "it is older than OpenCL 1.2"
    if not (device.available and device.compiler_available):
        return "it is not available, or has no compiler"
    if re.search(r"PoCL .*x86_64.*-generic$", device.version):  # then every build fails
        return "this PoCL is too old to know the CPU, so get Debian's or conda-forge's"
    return ""


def is_cpu(device: cl.Device) -> bool:
    """Oclgrind claims every type at once, and is best used as a GPU."""
    return bool(device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU)


def divides_exactly(device: cl.Device) -> bool:
    return bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def describe(device: cl.Device) -> DeviceInfo:
    return DeviceInfo(
        name=device.name.strip(),
        kind="cpu" if is_cpu(device) else "gpu",
        driver=f"{device.platform.name} {device.driver_version}",
        memory=device.global_mem_size,
        max_allocation=device.max_mem_alloc_size,
        priority=10,
        float64="cl_khr_fp64" in device.extensions,
        flushes_subnormals=not device.single_fp_config & cl.device_fp_config.DENORM,
        exact_division=divides_exactly(device),
    )
