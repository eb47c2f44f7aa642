"""A device: a backend's driver, with the checks and bookkeeping that every backend shares."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from accel_sdk import ir
from accel_sdk.errors import AllocationError, DeviceError, Error, UnsupportedError
from accel_sdk.protocols import Buildable, DeviceInfo, Driver
from accel_sdk.runtime.backends.faults import Faults
from accel_sdk.runtime.backends.out_of_memory import Headroom, insist
from accel_sdk.runtime.memory import exchange, transfer
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.dlpack import SharingError
from accel_sdk.runtime.memory.layout import Layout, as_dtype, as_shape
from accel_sdk.runtime.memory.storage import Storage

if TYPE_CHECKING:
    from accel_sdk.runtime.native.program import NativeProgram
    from accel_sdk.runtime.native.templates import Includes

_REMEMBERED_BUILDS = 128


class Device:
    """Where arrays live and kernels run. Get one from `accel.device` or `accel.devices`."""

    def __init__(
        self, spec: str, backend: str, info: DeviceInfo, opener: Callable[[], Driver]
    ) -> None:
        self.spec, self.backend, self.info = spec, backend, info
        self.closed = False
        self.epoch = 0  # changes whenever launches that were bound earlier may be wrong
        self.faults = Faults(self)
        self._opener = opener
        self._headroom = Headroom()
        self._driver: Driver | None = None
        self._unusable = ""
        self._lock = threading.RLock()
        self._executables: weakref.WeakKeyDictionary[ir.Program, Any] = weakref.WeakKeyDictionary()
        self._built: dict[tuple[str, ...], NativeProgram] = {}

    def __repr__(self) -> str:
        return f"<Device {self.spec}: {self.info.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from accel_sdk.runtime.pickling import reopen

        return reopen, (self.spec, self.backend, self.info)

    def open(self) -> Self:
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
        return self._driver or self.open()._driver

    def close(self) -> None:
        """Waits, and lets go of the driver. The device's arrays cannot be used after this."""
        driver, self.closed = self._driver, True
        self._retire("the device has been closed")
        self._built.clear()
        if driver is not None:
            driver.close()

    def forked(self, reason: str) -> None:
        self._lock = threading.RLock()
        if not self.info.survives_fork:
            self._inherited = self._driver  # releasing it here could hang
            self._retire(reason)

    def _retire(self, reason: str) -> None:
        self._driver, self._unusable = None, reason
        self.epoch += 1

    def synchronize(self) -> None:
        """Waits for all queued work, and raises if this thread's indexed out of range."""
        self.driver.synchronize()
        self.faults.check()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """A new array with undefined contents."""
        layout = Layout.dense(Storage(self), as_dtype(dtype), as_shape(shape))
        self.require(layout.dtype)
        layout.storage.reserve(layout.nbytes)
        layout.storage.locate()
        return Array(layout)

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        array = self.empty(shape, dtype)
        array[...] = 0
        return array

    def array(
        self, data: ArrayLike | Array, dtype: DTypeLike | None = None, *, copy: bool | None = True
    ) -> Array:
        """A copy of `data`, or with `copy=False` an array that shares its memory.

        `copy=None` shares if it can.
        """
        wanted = None if dtype is None else as_dtype(dtype)
        if copy is None:
            with contextlib.suppress(SharingError):
                return self.array(data, dtype, copy=False)
        elif not copy:
            ours = isinstance(data, Array) and data.device is self
            if isinstance(data, Array) and ours and (wanted is None or wanted == data.dtype):
                return data[...]
            return Array(exchange.share(self, data, wanted), base=data)
        source = data.layout if isinstance(data, Array) else exchange.source(self, data)
        if not isinstance(source, Layout):
            source = transfer.to_host(source, wanted)
        array = self.empty(source.shape, source.dtype if wanted is None else wanted)
        transfer.write(array.layout, source)
        return array

    def build(
        self,
        source: str | os.PathLike[str],
        /,
        *,
        includes: Includes = (),
        options: Sequence[str] = (),
        **values: Any,
    ) -> NativeProgram:
        """Compiles a Jinja2 template, given as text or a Path, in the device's own language.

        `values` fill the template. `includes` lists the folders of what it includes, or maps names
        to texts. `options` go to the compiler. Programs are cached by their rendered text.
        """
        from accel_sdk.runtime.native import program as native
        from accel_sdk.runtime.native import templates

        if not isinstance(self.driver, Buildable):
            raise UnsupportedError(f"{self.spec} does not compile hand-written source")
        options = tuple(options.split() if isinstance(options, str) else options)
        rendering = templates.Rendering(source, includes, values, self.driver.type_name)
        key = rendering.text, *options
        with self._lock:
            program = self._built.pop(key, None) or native.build(self, rendering, options)
            self._built[key] = program
            if len(self._built) > _REMEMBERED_BUILDS:
                del self._built[next(iter(self._built))]
        return program

    def require(self, dtype: ir.DType) -> None:
        if dtype == np.float64 and not self.info.float64:
            raise UnsupportedError(f"{self.spec} ({self.info.name}) has no float64: use float32")

    def allocate(self, nbytes: int) -> Any:
        if nbytes > self.info.max_allocation:
            reason = f"an array there has at most {self.info.max_allocation:,}"
        else:
            with contextlib.suppress(MemoryError):
                return insist(self, lambda: self._allocate(max(nbytes, 1)))
            reason = "it is out of memory"
        raise AllocationError(f"cannot allocate {nbytes:,} bytes on {self.spec}: {reason}")

    def _allocate(self, nbytes: int) -> Any:
        buffer = self.driver.allocate(nbytes)
        if self.info.kind == "cpu":
            self._headroom.check(nbytes)
        return buffer

    def compile(self, programs: Iterable[ir.Program]) -> list[Any]:
        """An executable for each program. Those not seen before are built in one batch."""
        programs = list(programs)
        with self._lock:
            if new := [p for p in dict.fromkeys(programs) if p not in self._executables]:
                for program in new if not self.info.float64 else ():
                    self._require_of(program)
                self._executables.update(zip(new, self.driver.compile(new), strict=True))
            return [self._executables[program] for program in programs]

    def _require_of(self, program: ir.Program) -> None:
        if any(getattr(node, "dtype", ir.BOOL) == np.float64 for node in ir.walk(program.body)):
            raise UnsupportedError(
                f"{program.name} computes in float64, which {self.spec} ({self.info.name}) lacks: "
                "cast integers with np.float32(...) before they meet a Python float or `/`"
            )
