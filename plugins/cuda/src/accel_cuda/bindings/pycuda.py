"""The driver through pycuda.

Its objects call the driver when they are destroyed, which fails noisily on another thread, in a
forked child and at exit. So there are few of them, and they are never destroyed.
"""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import numpy as np
import pycuda.driver as cuda
from pycuda.tools import DeviceMemoryPool

import accel_sdk as accel
from accel_cuda.bindings.interface import Event, Extent, Stream
from accel_sdk.protocols import Bytes

T = TypeVar("T")

_NON_BLOCKING = 1


def _leak(value: T) -> T:
    """Leaves `value` for the operating system to clean up."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _translated(error: Exception) -> accel.Error:
    kind = accel.AllocationError if isinstance(error, cuda.MemoryError) else accel.DeviceError
    return kind(f"CUDA: {error}")


@attrs.frozen
class _Kernel:
    function: cuda.Function

    def attribute(self, name: str) -> int:
        return int(self.function.get_attribute(getattr(cuda.function_attribute, name)))

    def set_attribute(self, name: str, value: int) -> None:
        self.function.set_attribute(getattr(cuda.function_attribute, name), value)

    def launcher(
        self, grid: Extent, block: Extent, shared_bytes: int, arguments: bytearray
    ) -> Callable[[Stream], object]:
        call = self.function.prepare([f"{len(arguments)}s"]).prepared_async_call
        return lambda stream: call(grid, block, stream, bytes(arguments), shared_size=shared_bytes)


@attrs.frozen
class _Module:
    module: cuda.Module

    def kernel(self, symbol: str) -> _Kernel:
        return _Kernel(self.module.get_function(symbol))

    def address(self, symbol: str) -> int:
        return int(self.module.get_global(symbol)[0])


class PyCuda:
    name = "pycuda"

    def __init__(self, index: int) -> None:
        try:
            self._primary = _leak(cuda.Device(index).retain_primary_context())
        except cuda.Error as error:
            raise _translated(error) from error
        with self:
            self._pool = _leak(DeviceMemoryPool())
        self._leased: dict[int, Any] = _leak({})  # a block that is freed with no context aborts

    def __enter__(self) -> None:
        try:
            self._primary.push()
        except cuda.Error as error:
            raise _translated(error) from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        cuda.Context.pop()
        if isinstance(error, cuda.Error):
            raise _translated(error) from error

    def stream(self, blocking: bool) -> Stream:
        stream: Stream = cuda.Stream(0 if blocking else _NON_BLOCKING)
        return _leak(stream)

    def event(self) -> Event:
        event: Event = cuda.Event(cuda.event_flags.DISABLE_TIMING)
        return _leak(event)

    def module(self, cubin: bytes) -> _Module:
        return _Module(_leak(cuda.module_from_buffer(cubin)))

    def pinned(self, nbytes: int) -> Bytes:
        memory: Bytes = cuda.pagelocked_empty(nbytes, np.uint8)
        return _leak(memory)

    def allocate(self, nbytes: int) -> int:
        block = self._pool.allocate(nbytes)
        self._leased[address := int(block)] = block
        return address

    def free(self, address: int) -> None:
        self._leased.pop(address).free()

    def trim(self) -> None:
        self._pool.free_held()

    def upload(self, address: int, pinned: Bytes, stream: cuda.Stream) -> None:
        cuda.memcpy_htod_async(address, pinned, stream)

    def download(self, pinned: Bytes, address: int, stream: cuda.Stream) -> None:
        cuda.memcpy_dtoh_async(pinned, address, stream)

    def copy(self, target: int, source: int, nbytes: int, stream: cuda.Stream) -> None:
        cuda.memcpy_dtod_async(target, source, nbytes, stream)
