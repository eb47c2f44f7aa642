"""Every error derives from `Error` and from the builtin that a caller would try first."""

__all__ = [
    "AllocationError",
    "ArgumentError",
    "BoundsError",
    "CompileError",
    "DTypeError",
    "DeviceError",
    "Error",
    "FileError",
    "KernelError",
    "NumericError",
    "RangeError",
    "ShapeError",
    "SnapshotError",
    "StateError",
    "UnsupportedError",
    "UsageError",
]


class Error(Exception):
    """The base of every error that the SDK raises."""


class UsageError(Error, ValueError):
    """A value of the right type that cannot be used: a bad setting, spec or overlap."""


class ShapeError(UsageError):
    """Shapes that do not fit."""


class SnapshotError(UsageError):
    """A snapshot that is damaged, too new, or of another network."""


class FileError(Error, OSError):
    """A file that cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file that is not there."""


class NumericError(Error, FloatingPointError):
    """A NaN or an infinity, in a workflow whose mode looks for them."""


class ArgumentError(Error, TypeError):
    """An argument that is missing, unknown or of the wrong type."""


class DTypeError(ArgumentError):
    """A dtype that does not fit."""


class RangeError(Error, OverflowError):
    """A Python integer that does not fit the dtype it meets."""


class BoundsError(Error, IndexError):
    """An index out of range."""


class ExtentError(ShapeError, BoundsError):
    """The shapes alone show that a kernel would index out of range."""


class KernelError(Error, SyntaxError):
    """Python that the kernel language does not have."""


class StateError(Error, RuntimeError):
    """A call at the wrong time, such as `run` before `init`."""


class DeviceError(Error, RuntimeError):
    """A device that is missing, closed or failing."""


class PlacementError(DeviceError, UsageError):
    """Arrays on different devices."""


class UnsupportedError(DeviceError):
    """Work that needs a capability which the device declares it lacks."""


class CompileError(DeviceError):
    """The device's compiler refused some code. The message has its log."""


class AllocationError(Error, MemoryError):
    """More memory than the device has."""
