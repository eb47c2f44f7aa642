"""A backend's driver, with the checks and bookkeeping that every backend shares."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import AllocationError, DeviceError, Error, UnsupportedError
from accel_sdk.protocols import DeviceInfo, Driver
from accel_sdk.runtime.backends.faults import Faults, FaultWord
from accel_sdk.runtime.backends.out_of_memory import Headroom, retry_allocation


class BaseDevice:
    """The part of `Device` that arrays and steps are built on. It knows of neither."""

    def __init__(
        self, spec: str, backend: str, info: DeviceInfo, opener: Callable[[], Driver]
    ) -> None:
        self.spec, self.backend, self.info = spec, backend, info
        self.closed = False
        self.epoch = 0  # changes whenever launches that were bound earlier may be wrong
        self.faults = Faults(lambda: FaultWord(self.allocate(4), lambda: self.driver))
        self.executables: weakref.WeakKeyDictionary[ir.Program, Any] = weakref.WeakKeyDictionary()
        self.templates: dict[Any, Any] = {}  # prepared launches, the least recently used first
        self.mappings: list[object] = []  # the layouts of the `Array.map` blocks that are open
        self._opener = opener
        self._headroom = Headroom()
        self._driver: Driver | None = None
        self._unusable = ""
        self._lock = threading.RLock()
        self._built: dict[tuple[str, ...], Any] = {}  # hand-written source, by its text

    def __repr__(self) -> str:
        return f"<Device {self.spec}: {self.info.name}>"

    def open(self) -> Self:
        """Loads the driver now, and not at first use. Returns the device."""
        with self._lock:
            if self._unusable:
                raise DeviceError(f"{self.spec}: {self._unusable}")
            if self._driver is None:
                try:
                    self._driver = self._opener()
                except Error:
                    raise
                except Exception as error:
                    raise DeviceError(f"cannot open {self.spec}: {error}") from error
        return self

    @property
    def driver(self) -> Any:
        """The backend's own object, for implementations that are written for that backend."""
        if self._driver is None:
            self.open()
        return self._driver

    def close(self) -> None:
        """Waits, and lets go of the driver. The device's arrays cannot be used after this."""
        driver, self.closed = self._driver, True
        self._retire("the device has been closed")
        self._built.clear()
        if driver is not None:
            driver.close()

    def forked(self, reason: str) -> None:
        """For the SDK's own use, in a forked child: gives up a driver that cannot survive."""
        self._lock = threading.RLock()
        self.faults.forked()
        if not self.info.survives_fork:
            self._inherited = self._driver, self.templates.copy()  # releasing them here could hang
            self._retire(reason)

    def _retire(self, reason: str) -> None:
        self._driver, self._unusable = None, reason
        self.templates.clear()
        self.epoch += 1

    def synchronize(self) -> None:
        """Waits for all queued work.

        If a kernel that this thread launched indexed out of range or failed an `assert`, this
        raises its error.
        """
        self.driver.synchronize()
        self.faults.check()

    def require(self, dtype: ir.DType) -> None:
        """Raises `UnsupportedError` if the device cannot compute in this dtype."""
        if not self.info.float64 and dtype in (np.float64, np.complex128):
            raise UnsupportedError(f"{self.spec} ({self.info.name}) has no float64: use float32")

    def allocate(self, nbytes: int) -> Any:
        """A raw buffer of the driver's, or `AllocationError`. For an Array, use `empty`."""
        if nbytes > self.info.max_allocation:
            reason = f"an array there has at most {self.info.max_allocation:,}"
        else:
            with contextlib.suppress(MemoryError):
                return retry_allocation(self.driver, lambda: self._allocate(max(nbytes, 1)))
            reason = "it is out of memory"
        raise AllocationError(f"cannot allocate {nbytes:,} bytes on {self.spec}: {reason}")

    def _allocate(self, nbytes: int) -> Any:
        try:
            buffer = self.driver.allocate(nbytes)
            if self.info.kind == "cpu":
                self._headroom.check(nbytes)
        except MemoryError:
            self.templates.clear()  # for their scratch memory
            raise
        return buffer

    def compile(self, programs: Iterable[ir.Program]) -> list[Any]:
        """An executable for each program. Those not seen before are built in one batch."""
        programs = list(programs)
        with self._lock:
            if new := [p for p in dict.fromkeys(programs) if p not in self.executables]:
                for program in new:
                    self._require_of(program)
                self.executables.update(zip(new, self.driver.compile(new), strict=True))
            return [self.executables[program] for program in programs]

    def _require_of(self, program: ir.Program) -> None:
        for fetch in () if self.info.fetching_atomics else ir.find(program.body, ir.Fetch):
            where = f"{fetch.site.file}:{fetch.site.line}: " if fetch.site else ""
            raise UnsupportedError(
                f"{where}{program.name} needs an atomic that gives the old value, which "
                f"{self.spec} ({self.info.name}) lacks: its backend does not declare "
                "`fetching_atomics`"
            )
        nodes = () if self.info.float64 else ir.walk(program.body)
        if any(getattr(node, "dtype", ir.BOOL) == np.float64 for node in nodes):
            raise UnsupportedError(
                f"{program.name} computes in float64, which {self.spec} ({self.info.name}) lacks: "
                "cast integers with np.float32(...) before they meet a Python float or `/`"
            )
