"""Running out of memory: in good time, and as an `AllocationError`."""

from __future__ import annotations

import functools
import gc
import mmap
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from accel_sdk.errors import AllocationError
from accel_sdk.protocols import Driver

P = ParamSpec("P")
T = TypeVar("T")

_HEADROOM = 16 << 20
_PROBE_EVERY = 1 << 20  # bytes allocated
_BOOKKEEPING = 4 << 10  # at least what Python and a driver spend on an array of any size


class Headroom:
    """Keeps arrays in host memory from taking the last of it.

    Drivers and compilers abort the process when one of their own small allocations fails.
    """

    def __init__(self) -> None:
        self._unprobed = 0

    def check(self, allocated: int) -> None:
        """Raises `MemoryError` if too little is left after allocating this many bytes."""
        self._unprobed += allocated + _BOOKKEEPING
        if self._unprobed >= _PROBE_EVERY:
            # Large arrays have to leave more, so that small ones still fit once those do not.
            wanted = _HEADROOM + min(16 * allocated, _HEADROOM)
            try:
                mmap.mmap(-1, wanted, access=mmap.ACCESS_COPY).close()
            except OSError:  # what dropped arrays gave back may still be with malloc, in pieces
                _ = [np.empty(_PROBE_EVERY, np.uint8) for _ in range(wanted // _PROBE_EVERY)]
            self._unprobed = 0


def reporting_out_of_memory(function: Callable[P, T]) -> Callable[P, T]:
    """Makes an `AllocationError` of the `MemoryError` that NumPy or a driver raises."""

    @functools.wraps(function)
    def reporting(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except AllocationError:
            raise
        except MemoryError as error:
            reason = str(error) or "no more can be allocated"
        raise AllocationError(f"out of memory: {reason}")

    return reporting


@reporting_out_of_memory
def retry_allocation(driver: Driver, allocate: Callable[[], T]) -> T:
    """Tries once more if memory runs out, without what cycles and queued work were keeping."""
    try:
        return allocate()
    except MemoryError:
        pass
    gc.collect()
    driver.synchronize()
    return allocate()
