"""Keeps a device's code from changing how the host computes, since the host is the reference.

A library that GCC 12 or older links with -ffast-math makes the thread that loads it flush
subnormals. The reference would then flush too, and agree with the device.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator

from accel_conformance.oracle.compare import ConformanceError

DISTURBED = "the device's code made the host's own arithmetic flush subnormals to zero"

_FENV_BYTES = 256  # more than any C library's `fenv_t`
_watches: list[_Watch] = []


def _flushes(least: float = sys.float_info.min) -> bool:
    return least / 2 * 2 != least


@functools.cache
def _libm() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)  # Python links to it


class _Watch:
    def __init__(self) -> None:
        self.environment, self.disturbed = ctypes.create_string_buffer(_FENV_BYTES), False
        _libm().fegetenv(self.environment)


def restore() -> None:
    """Call this between the device's work and the reference's. It acts only inside `watched`."""
    if _watches and _flushes():
        _libm().fesetenv(_watches[-1].environment)
        _watches[-1].disturbed = True


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """Fails, if nothing else does, when the host had to be restored."""
    _watches.append(watch := _Watch())
    try:
        yield
    finally:
        restore()
        _watches.pop()
    if watch.disturbed:
        raise ConformanceError(DISTURBED)
