"""The protocols by which libraries describe memory to each other.

NumPy makes and consumes DLPack's capsules, whose deleters must be C. For memory off the host it
does so through an ndarray that is never read, and only the capsule's device is edited here.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import UsageError

HOST, CUDA = (1, 0), 2  # in DLPack's numbering
_HOST_TYPES = (1, 3)  # ordinary and pinned
_MANAGED = 13
_VERSION = (1, 0)
_VERSIONED, _COPIED = b"dltensor_versioned", 2
_FLAGS_AT, _TENSOR_AT, _DEVICE_AT = 24, 32, 8  # in a versioned struct, and in a tensor

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class SharingError(UsageError, BufferError):
    """Memory that cannot be shared."""


class Region(NamedTuple):
    """Elements at an address, which stay there for as long as `owner` lives. Strides are bytes."""

    address: int
    dtype: ir.DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    readonly: bool
    owner: object
    stream: int | None = None  # on which its library orders its own work

    @classmethod
    def of(cls, array: NDArray[Any]) -> Region:
        # Not from `flags`, which warns for what `np.broadcast_arrays` gives.
        address, readonly = array.__array_interface__["data"]
        where = address, array.dtype, array.shape, array.strides
        return cls(*where, readonly, _Exposed({}, array))

    def interface(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, self.readonly),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": self.strides,
        }

    def ndarray(self) -> NDArray[Any]:
        """Off the host, this must never be read or printed."""
        return np.asarray(_Exposed(self.interface(), self.owner))


class _Exposed:
    """Shows NumPy some memory, and keeps its owner alive and out of any traceback."""

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


class _Offered:
    """Hands NumPy a capsule that has been made already."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule


def _fields(capsule: object) -> tuple[Any, ctypes.c_uint64 | None]:
    """A capsule's device, and its flags if it is versioned, both in place."""
    name = _capsule_name(capsule)
    start, flags = _capsule_pointer(capsule, name), None
    if name == _VERSIONED:
        if (major := ctypes.c_uint32.from_address(start).value) != _VERSION[0]:
            raise SharingError(f"it uses version {major} of DLPack")
        start, flags = start + _TENSOR_AT, ctypes.c_uint64.from_address(start + _FLAGS_AT)
    elif name != b"dltensor":
        raise SharingError("its DLPack capsule has been used already")
    return (ctypes.c_int32 * 2).from_address(start + _DEVICE_AT), flags


def to_dlpack(region: Region, device: tuple[int, int], max_version: Any, copied: bool) -> object:
    if region.readonly and (max_version is None or max_version[0] < 1):
        raise SharingError("DLPack before version 1 cannot say that memory is read-only")
    capsule = region.ndarray().__dlpack__(max_version=max_version)
    place, flags = _fields(capsule)
    place[:] = device
    if copied and flags is not None:
        flags.value |= _COPIED
    return capsule


def from_dlpack(data: Any, stream: int | None) -> Region:
    """Its library first makes `stream` wait for the work on it."""
    request = {} if stream is None else {"stream": stream}
    try:
        capsule = data.__dlpack__(**request, max_version=_VERSION, copy=False)
    except TypeError:  # it predates these keywords
        capsule = data.__dlpack__(**request)
    place, flags = _fields(capsule)
    if flags is not None and flags.value & _COPIED:
        raise SharingError("its library made a copy")
    device, place[:] = tuple(place), HOST
    try:
        region = Region.of(np.from_dlpack(_Offered(capsule)))
    finally:
        place[:] = device  # for its deleter
    return region if flags is not None else region._replace(readonly=False)


def is_masked(data: Any) -> bool:
    """Without importing `numpy.ma`, which is slow to load."""
    return "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray)


def dlpack_device(data: Any) -> tuple[int, int] | None:
    if not hasattr(data, "__dlpack_device__"):
        return None
    kind, number = data.__dlpack_device__()
    return HOST if kind in _HOST_TYPES else (CUDA if kind == _MANAGED else int(kind), int(number))


def on_host(data: Any) -> Region | None:
    """The buffer protocol comes before DLPack, whose first form cannot say "read-only"."""
    if isinstance(data, np.ndarray):
        return Region.of(data)
    with contextlib.suppress(TypeError, BufferError):
        return Region.of(np.asarray(memoryview(data)))
    if dlpack_device(data) == HOST:
        return from_dlpack(data, None)
    return Region.of(np.asarray(data, copy=False)) if hasattr(data, "__array_interface__") else None


def on_device(data: Any, device: tuple[int, int], stream: int) -> Region | None:
    interface = getattr(data, "__cuda_array_interface__", None) if device[0] == CUDA else None
    if dlpack_device(data) == device:
        region = from_dlpack(data, stream)
        if interface is None:
            return region
        readonly = region.readonly or interface["data"][1]
        return region._replace(readonly=readonly, stream=interface.get("stream") or None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise SharingError("it has a mask")
    if interface.get("stream") == 0:
        raise SharingError("it names the stream 0, which the CUDA array interface forbids")
    address, readonly = interface["data"]
    described = {key: interface.get(key) for key in ("typestr", "shape", "strides")}
    described |= {"version": 3, "data": (int(address or 0) or 256, bool(readonly))}
    region = Region.of(np.asarray(_Exposed(described, data)))
    if not address and all(region.shape):
        raise SharingError("its address is null")
    return region._replace(stream=interface.get("stream"))
