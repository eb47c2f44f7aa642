"""Code generation for backends whose language is like C.

Such a backend fills in a `Dialect`, and gives it to `CpuSchedule` or `GpuSchedule`. The schedule's
`generate` returns a `Module`: source for the backend to build, and for each program a `Scheduled`,
whose `bind` calls the backend's `Launcher` for each launch that the program takes.
"""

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
