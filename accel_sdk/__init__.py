"""Write a unit once, and run it on any installed backend."""

from accel_sdk import _released  # noqa: F401
from accel_sdk.errors import (
    AllocationError,
    ArgumentError,
    BoundsError,
    CompileError,
    DeviceError,
    DTypeError,
    Error,
    FileError,
    KernelError,
    NumericError,
    RangeError,
    ShapeError,
    SnapshotError,
    StateError,
    UnsupportedError,
    UsageError,
)
from accel_sdk.frameworks import as_jax, as_torch
from accel_sdk.hookspecs import hookimpl
from accel_sdk.runtime.backends.backlog import Backlog
from accel_sdk.runtime.backends.cache import DiskCache
from accel_sdk.runtime.backends.plugins import broken_plugins, registered_units
from accel_sdk.runtime.backends.worker import WorkerThread
from accel_sdk.runtime.builtin import copy, matmul
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.discovery import device, devices, unavailable
from accel_sdk.runtime.gradients import grad, value_and_grad, vjp
from accel_sdk.runtime.kernel import Kernel
from accel_sdk.runtime.launch.step import Step, repeat
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.texture import Texture
from accel_sdk.runtime.native.program import NativeProgram
from accel_sdk.unit.declare.ports import (
    ArrayList,
    OptionalArray,
    counter,
    input,
    output,
    parameter,
    state,
)
from accel_sdk.unit.from_kernel import as_unit
from accel_sdk.unit.unit import Unit, define
from accel_sdk.workflow.control import Until, When
from accel_sdk.workflow.modes import Mode
from accel_sdk.workflow.parallel import DataParallel
from accel_sdk.workflow.ranks import ranks
from accel_sdk.workflow.snapshotter import Snapshotter
from accel_sdk.workflow.workflow import Workflow

__all__ = [
    "AllocationError",
    "ArgumentError",
    "Array",
    "ArrayList",
    "Backlog",
    "BoundsError",
    "CompileError",
    "DTypeError",
    "DataParallel",
    "Device",
    "DeviceError",
    "DiskCache",
    "Error",
    "FileError",
    "Kernel",
    "KernelError",
    "Mode",
    "NativeProgram",
    "NumericError",
    "OptionalArray",
    "RangeError",
    "ShapeError",
    "SnapshotError",
    "Snapshotter",
    "StateError",
    "Step",
    "Texture",
    "Unit",
    "UnsupportedError",
    "Until",
    "UsageError",
    "When",
    "WorkerThread",
    "Workflow",
    "as_jax",
    "as_torch",
    "as_unit",
    "broken_plugins",
    "copy",
    "counter",
    "define",
    "device",
    "devices",
    "grad",
    "hookimpl",
    "input",
    "matmul",
    "output",
    "parameter",
    "ranks",
    "registered_units",
    "repeat",
    "state",
    "unavailable",
    "value_and_grad",
    "vjp",
]
