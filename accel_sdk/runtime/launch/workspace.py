"""The arrays that a kernel makes for itself: its temporaries, its results and its printed lines."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.composites import mapped
from accel_sdk.frontend.interface import Field, Log, ReturnedArray, ReturnedNumber
from accel_sdk.frontend.printing import MAX_LINES
from accel_sdk.runtime.backends.base import BaseDevice
from accel_sdk.runtime.launch.variant import Variant
from accel_sdk.runtime.memory import transfer
from accel_sdk.runtime.memory.array import Array, copy_to
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage


def _reserved(device: BaseDevice, dtype: ir.DType, shape: tuple[int, ...]) -> Array:
    """It takes no memory until it is launched on, as most steps that a plan binds never are."""
    device.require(dtype)
    layout = Layout.dense(Storage(device), dtype, shape)
    layout.storage.reserve(layout.nbytes)
    return Array(layout)


def provided(variant: Variant, device: BaseDevice, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments, and then the kernel's own arrays. Those among `given` stay, if they fit."""
    arguments = dict(given)
    for each in variant.translation.interface.allocations:
        if each.data is not None:
            constants = variant.constants.setdefault(device, {})
            if each.name not in constants:
                constants[each.name] = copy_to(device, each.data, None)
            arguments[each.name] = constants[each.name]
            continue
        shape = tuple(int(formulas.evaluate(extent, given)) for extent in each.shape)
        if each.name not in given or given[each.name].shape != shape:
            arguments[each.name] = _reserved(device, each.dtype, shape)
    return arguments


def on_host(array: Any) -> Any:
    """An ndarray, over the same memory if the device shares the host's."""
    if not isinstance(array, Array):
        return array
    if not array.size or not hasattr(array.device.driver, "share"):
        return array.numpy()
    array.device.synchronize()
    return np.asarray(array, copy=False)


def delivered(result: Any, arrays: Mapping[str, Any], convert: Callable[[Any], Any]) -> Any:
    """What the kernel has returned. `convert` gives each array its kind."""

    def number(part: ReturnedNumber) -> Any:
        cell = arrays[part.array]
        return (cell.numpy() if isinstance(cell, Array) else cell)[()]

    # If it called itself, the cycle would keep every array until the collector ran.
    def read(part: Any) -> Any:
        if type(part) is ReturnedNumber:
            return number(part)
        if type(part) is not ReturnedArray:
            return part
        array = arrays[part.array]
        return convert(
            array[tuple(slice(number(n)) for n in part.lengths)] if part.lengths else array
        )

    return mapped(result, read, (ReturnedArray, ReturnedNumber))


def new_outputs(
    device: BaseDevice, kinds: Mapping[str, tuple[ir.DType, tuple[int, ...], bool]]
) -> dict[str, Any]:
    """Each has a dtype and a shape, and says whether it is an ndarray."""
    return {
        name: np.empty(shape, dtype) if is_host else Array(transfer.allocate(device, dtype, shape))
        for name, (dtype, shape, is_host) in kinds.items()
    }


def flush(log: Log, arrays: Mapping[str, Array]) -> None:
    """Waits, and writes what the kernel has printed."""
    count = int(transfer.read(arrays[log.count].layout, checked=False))
    names = [name for name in (log.integers, log.floats) if name and count]
    tables = [transfer.read(arrays[name][:count].layout, checked=False) for name in names]
    for rows in zip(*tables, strict=True):

        def read(field: Field, rows: Any = rows) -> Any:
            value = rows[field.dtype.kind == "f"][field.column].astype(field.dtype)
            return value.item() if field.is_weak and field.dtype != np.float32 else value

        sys.stdout.write(log.lines[rows[0][0]](read))
    if count > MAX_LINES:
        sys.stdout.write(f"... and {count - MAX_LINES:,} more lines\n")
