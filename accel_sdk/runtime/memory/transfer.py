"""Moves elements between the host and a device, and between arrays, by the cheapest route."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import (
    ArgumentError,
    DTypeError,
    Error,
    RangeError,
    ShapeError,
    StateError,
    UsageError,
)
from accel_sdk.frontend import numbers
from accel_sdk.protocols import Bytes, Launch, MapMode, View
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.backends.out_of_memory import reporting_out_of_memory
from accel_sdk.runtime.memory import dlpack
from accel_sdk.runtime.memory.layout import Layout, as_dtype, as_floats, as_shape
from accel_sdk.runtime.memory.storage import Storage

_SMALL = 1 << 20  # bytes that are cheaper to broadcast on the host than to launch a kernel for
_SLACK = 64 << 10  # bytes that are cheaper to move for nothing than to leave out
_PIECE = 128 << 20  # bytes that the host copies between two looks at Ctrl-C

bind_copy: Callable[[Layout, Layout], Launch] = NotImplemented
"""A copy that has gaps or casts takes a kernel, which `runtime.builtin` registers here."""


def allocate(device: BaseDevice, dtype: ir.DType, shape: tuple[int, ...]) -> Layout:
    layout = Layout.dense(Storage(device), dtype, shape)
    device.require(dtype)
    layout.storage.reserve(layout.nbytes)
    layout.storage.locate()
    return layout


def without_device(data: Any, dtype: ir.DType | None) -> Layout:
    """A copy of `data`, which waits on the host until its storage is given a device."""
    host = to_host(data, dtype)
    return Layout.dense(Storage(None, as_bytes(host.copy())), host.dtype, as_shape(host.shape))


def as_bytes(array: NDArray[Any]) -> Bytes:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@reporting_out_of_memory
def to_host(data: Any, dtype: ir.DType | None) -> NDArray[Any]:
    """`data` as an ndarray of a supported dtype, cast as a kernel would cast it."""
    if dtype is not None and dtype.kind != "c" and isinstance(data, int | float):
        return np.asarray(numbers.convert(data, dtype))
    if dlpack.is_masked(data):
        raise ArgumentError("a masked array would lose its mask: pass its filled(...)")
    try:
        array = np.asarray(_downloaded(data))
        if dtype is not None and isinstance(data, list | tuple) and array.dtype.kind in "iuO":
            array = np.asarray(data, dtype)  # Python's integers must fit
    except OverflowError as error:
        raise RangeError(str(error)) from None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, Error):
            raise
        raise ArgumentError(f"this {type(data).__name__} is not an array: {error}") from None
    array = array.astype(as_dtype(array.dtype), copy=False)
    if dtype is None:
        return array
    if array.dtype.kind == "c" != dtype.kind:
        raise DTypeError(f"{dtype} has no room for complex numbers: take their `.real`")
    with np.errstate(all="ignore"):
        return (
            np.asarray(array, dtype) if dtype.kind == "c" else np.asarray(ir.convert(array, dtype))
        )


def _downloaded(data: Any) -> Any:
    """Another library's array on the host, where `np.asarray` would not bring it there."""
    if isinstance(data, np.ndarray | np.generic | list | tuple | int | float):
        return data
    if hasattr(data, "strides") and callable(getattr(data, "get", None)):
        try:
            return data.get()  # as the arrays of pycuda, pyopencl and CuPy have it
        except AssertionError as error:  # pyopencl's answer to an array with gaps
            raise UsageError(
                f"this {type(data).__name__}'s own library cannot download it ({error}): "
                "wrap it on a device that shares its memory, and copy that"
            ) from None
    place = dlpack.dlpack_device(data)
    if place is not None and place != dlpack.HOST:
        return np.from_dlpack(data, device="cpu")
    return data if place is None or hasattr(data, "__array__") else np.from_dlpack(data)


def check(layout: Layout, writing: bool) -> None:
    layout.storage.require_readable()
    if writing and layout.storage.readonly:
        raise UsageError("this array shares read-only memory: write to its clone()")
    if writing:
        layout.storage.stale = ""
    elif layout.storage.stale:
        raise StateError(layout.storage.stale)


def _over(layout: Layout, memory: Bytes, start: int) -> NDArray[Any]:
    return View(None, *layout[1:]).over(memory, start)


def _is_sparse(layout: Layout, among: int) -> bool:
    """Whether its elements are so few of `among` bytes that they are better moved alone."""
    return among > 2 * layout.nbytes + _SLACK


def _maps(layout: Layout) -> bool:
    """Whether the driver maps it at a cost in proportion to its elements."""
    driver, (low, high) = layout.storage.on().driver, layout.span()
    cheap = hasattr(driver, "share") or not _is_sparse(layout, high - low)  # in place, or dense
    return high > low and hasattr(driver, "map") and cheap


def _pieces(nbytes: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + _PIECE, nbytes)) for start in range(0, nbytes, _PIECE))


def _assign(target: NDArray[Any], source: NDArray[Any]) -> None:
    if target.nbytes <= _PIECE or np.may_share_memory(target, source):
        target[...] = source
        return
    axis = max(range(target.ndim), key=lambda a: abs(target.strides[a]) * (target.shape[a] > 1))
    halves = (np.array_split(a, 2, axis) for a in (target, np.broadcast_to(source, target.shape)))
    for pair in zip(*halves, strict=True):
        _assign(*pair)


@reporting_out_of_memory
def read(layout: Layout, checked: bool = True) -> NDArray[Any]:
    """Unless it is `checked`, the error of a failed guard is left for the next wait."""
    check(layout, writing=False)
    storage, (low, high) = layout.storage, layout.span()
    if storage.host is not None:
        return _over(layout, storage.host, 0).copy()
    if _is_sparse(layout, high - low):
        return _gather(layout)
    device, memory = storage.on(), np.empty(high - low, np.uint8)
    for first, last in _pieces(high - low):
        buffer, start = storage.locate()
        device.driver.download(buffer, start + low + first, memory[first:last])
    if checked:
        device.faults.check(layout.written_under)
    return np.asarray(_over(layout, memory, low), order="C")


def _gather(layout: Layout) -> NDArray[Any]:
    if _maps(layout):
        with mapped(layout, "r") as memory:
            _assign(host := np.empty(layout.shape, layout.dtype), memory)
        return host
    device = layout.storage.on()
    device.faults.check(layout.written_under)
    dense = allocate(device, layout.dtype, layout.shape)
    _copy(_as_bits(layout), _as_bits(dense))
    return read(dense)


def _as_bits(layout: Layout) -> Layout:
    """For a kernel to copy with every NaN and subnormal unchanged."""
    layout = as_floats(layout)
    return layout._replace(dtype=np.dtype(f"u{layout.dtype.itemsize}"))


@contextlib.contextmanager
def mapped(layout: Layout, mode: MapMode) -> Iterator[NDArray[Any]]:
    if mode == "rw":
        check(layout, writing=False)
    check(layout, writing=mode != "r")
    storage, (low, high) = layout.storage, layout.span()
    with contextlib.ExitStack() as stack:
        if storage.host is not None:
            host = _over(layout, storage.host, 0)
        elif _maps(layout):
            driver = storage.on().driver
            storage.on().faults.check(None if mode == "w" else layout.written_under)
            buffer, start = storage.locate()
            kept = "rw" if mode == "w" and not layout.contiguous else mode  # the gaps are not ours
            memory = stack.enter_context(driver.map(buffer, start + low, high - low, kept))
            host = _over(layout, memory, low)
            storage.on().mappings.append(layout)
            stack.callback(storage.on().mappings.remove, layout)
        else:
            host = np.empty(layout.shape, layout.dtype) if mode == "w" else read(layout)
            if mode != "r":
                stack.callback(_upload, layout, host)
        host.flags.writeable = mode != "r"
        yield host


@reporting_out_of_memory
def write(target: Layout, value: Any) -> None:
    check(target, writing=True)
    device = target.storage.device
    if isinstance(value, Layout):
        if device is not None and value.storage.device is device:
            return _copy(value, target)
        value = read(value)
    _upload(target, to_host(value, target.dtype))


def _upload(target: Layout, host: NDArray[Any]) -> None:
    device = target.storage.device
    while host.ndim > len(target.shape) and len(host) == 1:
        host = host[0, ...]
    try:
        whole = np.broadcast_to(host, target.shape)
    except ValueError:
        raise ShapeError(
            f"cannot write values of shape {host.shape} to an array of shape {target.shape}"
        ) from None
    if not whole.size:
        return
    direct = target.contiguous and whole.nbytes <= max(host.nbytes, _SMALL)
    # `host` may overlap memory that is worked on in place, which only `_assign` looks out for.
    large = whole.nbytes > _PIECE
    if device is not None and direct and not (large and hasattr(device.driver, "share")):
        (buffer, start), data = target.storage.locate(), as_bytes(whole)
        for first, last in _pieces(data.size):
            device.driver.upload(buffer, start + target.span()[0] + first, data[first:last])
    elif device is None or _maps(target):
        with mapped(target, "w") as memory:
            _assign(memory, host)
    else:
        _upload(dense := allocate(device, host.dtype, host.shape), host)
        _copy(_as_bits(dense), _as_bits(target))


def _copy(source: Layout, target: Layout) -> None:
    check(source, writing=False)
    spread = source.broadcast(target.shape)
    if not target.nbytes or spread == target:
        return
    if source.overlaps(target):
        _copy(source, clone := allocate(source.storage.on(), source.dtype, source.shape))
        _copy(clone, target)
    elif source.dtype == target.dtype and spread.contiguous and target.contiguous:
        (a, a_start), (b, b_start) = source.storage.locate(), target.storage.locate()
        driver = target.storage.on().driver
        a_start, b_start = a_start + source.span()[0], b_start + target.span()[0]
        for first, last in _pieces(target.nbytes):
            driver.copy(a, a_start + first, b, b_start + first, last - first)
    else:
        bind_copy(spread, target)()
