"""What an OpenCL device can do, and the quirks of drivers."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np
import pyopencl as cl

import accel_sdk as accel
from accel_sdk.protocols import DeviceInfo

NO_CACHE: Any = False  # pyopencl's own cache takes locks that outlive a killed process

_TURNS = 1 << 20
# No compiler has a closed form for this loop, so it must run.
_LONG_LOOP = f"""\
__kernel void count(__global uint *a) {{
    uint state = a[0], turns = 0;
    for (; turns < {_TURNS} && state != 0; turns++) state = state * state + 2;
    a[0] = turns;
}}"""
_ALLOW = "ACCEL_OPENCL_ALLOW_LOOP_LIMIT"


def obstacle(device: cl.Device) -> str:
    """Why the device cannot be used, if it cannot."""
    version = re.match(r"OpenCL (\d+)\.(\d+)", device.version)
    if version is None or (int(version[1]), int(version[2])) < (1, 2):
        return "it is older than OpenCL 1.2"
    if not (device.available and device.compiler_available):
        return "it is not available, or has no compiler"
    if re.search(r"PoCL .*x86_64.*-generic$", device.version):  # then every build fails
        return "this PoCL is too old to know the CPU, so get Debian's or conda-forge's"
    if (limit := loop_limit(device)) and os.environ.get(_ALLOW) != "1":
        return (
            f"its driver silently ends a work-item's loops after {limit:,} turns in all, which "
            f"gives wrong results; {_ALLOW}=1 accepts that, for testing"
        )
    return ""


def loop_limit(device: cl.Device) -> int:
    """After how many turns the driver cuts loops short, as llvmpipe does, or else 0.

    Only Mesa's devices are tried, and once: a build can take another driver a second or more.
    """
    if "Mesa" not in device.platform.vendor:
        return 0
    cache, key = accel.DiskCache(), (_LONG_LOOP, device.name, device.driver_version)
    if (answer := cache.get(*key)) is None:
        context, word = cl.Context([device]), np.array([3], np.uint32)
        queue = cl.CommandQueue(context)
        buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=word)
        program = cl.Program(context, _LONG_LOOP).build(["-w"], cache_dir=NO_CACHE)
        program.count(queue, (1,), (1,), buffer)
        cl.enqueue_copy(queue, word, buffer)
        cache.put(answer := b"%d" % word[0], *key)
    return int(answer) % _TURNS


def is_cpu(device: cl.Device) -> bool:
    """Oclgrind claims every type at once, and is best used as a GPU."""
    return bool(device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU)


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def is_pocl_on_a_cpu(device: cl.Device) -> bool:
    return is_cpu(device) and is_pocl(device)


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
        fetching_atomics=True,
    )
