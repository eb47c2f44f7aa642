"""The driver through NVIDIA's cuda-bindings, which has wheels."""

import ctypes
import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from cuda.bindings import driver as api

from accel_cuda.bindings.interface import Extent, Stream
from accel_cuda.errors import checked
from accel_sdk.protocols import Bytes

_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2  # the keys of cuLaunchKernel's `extra`
_SIZE_BITS = 5  # that a pooled block's size keeps, so it is at most a sixteenth too large


def _is_done(result: Sequence[Any]) -> bool:
    if result[0] == api.CUresult.CUDA_ERROR_NOT_READY:
        return False
    checked(result)
    return True


@attrs.frozen
class _Stream:
    handle: int

    def is_done(self) -> bool:
        return _is_done(api.cuStreamQuery(self.handle))

    def synchronize(self) -> None:
        checked(api.cuStreamSynchronize(self.handle))


@attrs.frozen
class _Event:
    event: api.CUevent

    def record(self, stream: Stream) -> None:
        checked(api.cuEventRecord(self.event, stream.handle))

    def query(self) -> bool:
        return _is_done(api.cuEventQuery(self.event))

    def synchronize(self) -> None:
        checked(api.cuEventSynchronize(self.event))


class _Launcher:
    def __init__(self, function: api.CUfunction, shape: Sequence[int], packed: bytearray) -> None:
        self._function, self._shape = function, shape
        self._packed = (ctypes.c_char * len(packed)).from_buffer(packed)
        self._size = ctypes.c_size_t(len(packed))
        where, size = ctypes.addressof(self._packed), ctypes.addressof(self._size)
        self._extra = (ctypes.c_void_p * 5)(_BUFFER_POINTER, where, _BUFFER_SIZE, size, _END)
        self._address = ctypes.addressof(self._extra) if packed else 0

    def __call__(self, stream: Stream) -> None:
        checked(api.cuLaunchKernel(self._function, *self._shape, stream.handle, 0, self._address))


@attrs.frozen
class _Kernel:
    function: api.CUfunction

    def attribute(self, name: str) -> int:
        attribute = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(checked(api.cuFuncGetAttribute(attribute, self.function)))

    def set_attribute(self, name: str, value: int) -> None:
        attribute = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        checked(api.cuFuncSetAttribute(self.function, attribute, value))

    def launcher(
        self, grid: Extent, block: Extent, shared_bytes: int, arguments: bytearray
    ) -> Callable[[Stream], object]:
        return _Launcher(self.function, (*grid, *block, shared_bytes), arguments)


@attrs.frozen
class _Module:
    module: api.CUmodule

    def kernel(self, symbol: str) -> _Kernel:
        return _Kernel(checked(api.cuModuleGetFunction(self.module, symbol.encode())))

    def address(self, symbol: str) -> int:
        return int(checked(api.cuModuleGetGlobal(self.module, symbol.encode())))


class CudaBindings:
    name = "cuda-bindings"

    def __init__(self, index: int) -> None:
        self._primary = checked(api.cuDevicePrimaryCtxRetain(checked(api.cuDeviceGet(index))))
        # No lock, since `free` may interrupt any thread. Each change is one list or dict operation.
        self._spare: defaultdict[int, list[int]] = defaultdict(list)
        self._leased: dict[int, int] = {}

    def __enter__(self) -> None:
        checked(api.cuCtxPushCurrent(self._primary))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        api.cuCtxPopCurrent()

    def stream(self, blocking: bool) -> _Stream:
        flags = 0 if blocking else api.CUstream_flags.CU_STREAM_NON_BLOCKING
        return _Stream(int(checked(api.cuStreamCreate(flags))))

    def event(self) -> _Event:
        return _Event(checked(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)))

    def module(self, cubin: bytes) -> _Module:
        return _Module(checked(api.cuModuleLoadData(cubin)))

    def pinned(self, nbytes: int) -> Bytes:
        address = int(checked(api.cuMemHostAlloc(nbytes, 0)))
        return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))

    def allocate(self, nbytes: int) -> int:
        size = nbytes + -nbytes % (1 << max(nbytes.bit_length() - _SIZE_BITS, 0))
        try:
            address = self._spare[size].pop()
        except IndexError:
            address = self._new_block(size)
        self._leased[address] = size
        return address

    def _new_block(self, size: int) -> int:
        result = api.cuMemAlloc(size)
        if result[0] == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            gc.collect()
            self.trim()
            result = api.cuMemAlloc(size)
        return int(checked(result))

    def free(self, address: int) -> None:
        self._spare[self._leased.pop(address)].append(address)

    def trim(self) -> None:
        for blocks in list(self._spare.values()):
            while blocks:
                checked(api.cuMemFree(blocks.pop()))

    def upload(self, address: int, pinned: Bytes, stream: Stream) -> None:
        checked(api.cuMemcpyHtoDAsync(address, pinned.ctypes.data, pinned.size, stream.handle))

    def download(self, pinned: Bytes, address: int, stream: Stream) -> None:
        checked(api.cuMemcpyDtoHAsync(pinned.ctypes.data, address, pinned.size, stream.handle))

    def copy(self, target: int, source: int, nbytes: int, stream: Stream) -> None:
        checked(api.cuMemcpyDtoDAsync(target, source, nbytes, stream.handle))
