"""Picks the schedule that suits a device, and fits it to that device's limits."""

from collections.abc import Mapping

import pyopencl as cl

import accel_sdk as accel
from accel_opencl.dialect import OPENCL
from accel_sdk.codegen import CpuSchedule, Schedule


def choose(device: cl.Device, options: Mapping[str, str]) -> Schedule:
    if options and options != {"schedule": "cpu"}:
        raise accel.UsageError(
            f"the opencl backend's only option is schedule=cpu, not {dict(options)}"
        )
    return CpuSchedule(
        dialect=OPENCL,
        cores=device.max_compute_units,
        vector_bytes=4 * min(max(device.native_vector_width_float, 4), 16),
    )
