"""Code generation for C-like backends, which bring a `Dialect` and pick a schedule."""

from accel_sdk.codegen.c.dialect import Dialect, Warp
from accel_sdk.codegen.cpu.schedule import CpuSchedule
from accel_sdk.codegen.gpu.schedule import GpuSchedule
from accel_sdk.codegen.module import Launcher, Module, Schedule, Scheduled

__all__ = [
    "CpuSchedule",
    "Dialect",
    "GpuSchedule",
    "Launcher",
    "Module",
    "Schedule",
    "Scheduled",
    "Warp",
]
