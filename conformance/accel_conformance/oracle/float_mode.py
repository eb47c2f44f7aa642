"""Keeps a device's code from changing how the host computes, since the host is the reference.

A library that GCC 12 or older links with -ffast-math makes the thread that loads it flush
subnormals. The reference would then flush too, and agree with the device.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

from accel_conformance.oracle.compare import ConformanceError

DISTURBED = "the device's code made the host's own arithmetic flush subnormals to zero"

_libm = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)  # Python links to it
_sound = ctypes.create_string_buffer(256)  # more than any C library's `fenv_t`
_libm.fegetenv(_sound)
_disturbed: list[bool] = []  # for each `watched` that is open


def _flushes(least: float = sys.float_info.min) -> bool:
    return least / 2 * 2 != least


def restore() -> None:
    """Call this between the device's work and the reference's. It acts only inside `watched`."""
    if _disturbed and _flushes():
        _libm.fesetenv(_sound)
        _disturbed[-1] = True


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """Fails, if nothing else does, when the host had to be restored."""
    _disturbed.append(False)
    try:
        yield
    finally:
        restore()
        disturbed = _disturbed.pop()
    if disturbed:
        raise ConformanceError(DISTURBED)
