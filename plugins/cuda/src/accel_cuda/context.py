"""A GPU's primary context, which torch and CuPy use too, and what lives as long as it does.

pycuda's objects call the driver when they are destroyed, which fails noisily on another thread,
in a forked child and at exit. So there are few of them, and they are never destroyed.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any, TypeVar

import attrs
import pycuda.driver as cuda
from pycuda.tools import DeviceMemoryPool

import accel_sdk as accel
from accel_cuda import nvrtc

T = TypeVar("T")


def keep(value: T) -> T:
    """Leaves `value` for the operating system to clean up."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def checked(result: Sequence[Any]) -> Any:
    """What a call through cuda.bindings.driver gave, if it succeeded."""
    status, *values = result
    if status:
        kind = accel.AllocationError if "OUT_OF_MEMORY" in status.name else accel.DeviceError
        raise kind(f"CUDA: {status.name}")
    return values[0] if values else None


@attrs.define(eq=False)
class Buffer:
    """Device memory from `address` on, which is there for as long as `owner` lives."""

    address: int
    owner: object


class _Lease:
    """A block of the pool, which aborts the process if it is freed with no context current."""

    # An array may outlive this module's globals as the interpreter exits.
    _exiting, _process = staticmethod(sys.is_finalizing), staticmethod(os.getpid)
    _keep, _object = ctypes.pythonapi.Py_IncRef, ctypes.py_object

    def __init__(self, context: Context, block: Any) -> None:
        self._context, self._block = context, block

    def __del__(self) -> None:
        if self._exiting() or self._process() != self._context.process:
            self._keep(self._object(self._block))
            return
        try:
            with self._context:
                self._block.free()
        except accel.DeviceError:  # a fault has spoilt the context
            self._keep(self._object(self._block))


class Context:
    """Current for this thread inside `with`, which also turns pycuda's errors into the SDK's."""

    def __init__(self, index: int) -> None:
        self.index, self.device = index, cuda.Device(index)
        self.architecture = nvrtc.architecture(*self.device.compute_capability())
        self._primary = keep(self.device.retain_primary_context())
        self.process = os.getpid()
        self._modules: dict[tuple[str, ...], cuda.Module] = {}
        with self:
            # A blocking stream, so that work on other libraries' default stream stays in order.
            self.stream = keep(cuda.Stream())
            # A freed block is reused at once, which is safe since all work is on one stream.
            self.pool = keep(DeviceMemoryPool())
            # Graphs are recorded on a stream of their own, so that other threads can work on.
            self.recorder = keep(cuda.Stream(_NON_BLOCKING))
        self.recording = threading.RLock()

    def __enter__(self) -> None:
        try:
            self._primary.push()
        except cuda.Error as error:
            raise accel.DeviceError(f"CUDA: {error}") from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        cuda.Context.pop()
        if isinstance(error, cuda.Error):
            full = isinstance(error, cuda.MemoryError)
            raise (accel.AllocationError if full else accel.DeviceError)(
                f"CUDA: {error}"
            ) from error

    def allocate(self, nbytes: int) -> Buffer:
        with self:
            block = self.pool.allocate(nbytes)
            return Buffer(int(block), _Lease(self, block))

    def load(self, source: str, options: Sequence[str] = ()) -> cuda.Module:
        """The module that `source` compiles to, through the disk cache."""
        key = (source, *options, f"sm_{self.architecture}", f"NVRTC {nvrtc.version()}")
        if key not in self._modules:
            cache = accel.DiskCache()
            if (cubin := cache.get(*key)) is None:
                cubin = nvrtc.compile(source, self.architecture, options).cubin
                cache.put(cubin, *key)
            with self:
                self._modules.setdefault(key, keep(cuda.module_from_buffer(cubin)))
        return self._modules[key]


_NON_BLOCKING = 1
_contexts: dict[int, Context] = {}
_opening = threading.Lock()


def primary(index: int) -> Context:
    """The one `Context` of a GPU."""
    with _opening:
        if index not in _contexts:
            _contexts[index] = Context(index)
        return _contexts[index]
