"""The driver with those of its optional parts that a device supports."""

from collections.abc import Mapping

import pyopencl as cl

from accel_opencl.capabilities import is_cpu
from accel_opencl.driver import HostMemory, OpenCLDriver
from accel_opencl.errors import reporting
from accel_opencl.native import Building
from accel_opencl.schedules import choose
from accel_opencl.textures import Images


@reporting
def open_driver(
    device: cl.Device, options: Mapping[str, str], queue: cl.CommandQueue | None = None
) -> OpenCLDriver:
    schedule = choose(device, options)
    parts = (*[Images] * bool(device.image_support), *[HostMemory] * is_cpu(device), Building)
    context = queue.context if queue else cl.Context([device])  # Intel's queues do not keep theirs
    made = queue or cl.CommandQueue(context, device)
    driver: OpenCLDriver = type("OpenCLDriver", parts, {})(made, schedule)  # only what it can do
    driver.backlog.shared = queue is not None
    return driver
