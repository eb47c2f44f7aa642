"""Gives a unit's own arrays their shapes, memory and first contents."""

import inspect
import zlib
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, Error, PlacementError, ShapeError
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.memory import transfer
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare.base import BaseUnit, Clock, links_of, owns, state_of
from accel_sdk.unit.declare.ports import Port
from accel_sdk.unit.declare.shapes import Dimensions


def place(array: Array, layout: Layout | None) -> None:
    if array.placement != layout:
        array.placement = layout
        Clock.tick()


def resize(array: Array, device: Device, dtype: ir.DType, shape: tuple[int, ...]) -> None:
    """Keeps the storage, and so the views of it, and grows it if need be."""
    old = array.placement
    if old is None or (old.dtype, old.shape) != (dtype, shape):
        device.require(dtype)
        layout = Layout.dense(old.storage if old else Storage(device), dtype, shape)
        layout.storage.reserve(layout.nbytes)
        place(array, layout)


def resolve(unit: BaseUnit, device: Device) -> Dimensions:
    """Checks what the unit was given, and then makes the rest to fit."""
    dimensions = Dimensions(unit)
    given, made = links_of(unit).order or _order(unit)
    for name, number in state_of(unit).numbers.items():
        _cast_number(dimensions, name, number)
    for name, port, array in given:
        unused = port.role != "input" or port.optional
        if unused and array.placement is None and callable(port.shape) and port.shape(unit) is None:
            continue
        dimensions.match(name, port, array)
    for name, _, array in given:
        if array.placement is not None and array.placement.storage.device is not device:
            _put_on_device(dimensions.describe(name, array), array.layout, device)
    for name, port, array in made:
        position = getattr(unit, name).index(array) if port.many else None
        shape = state_of(unit).resized.get(name, dimensions.shape(name, port, position))
        if shape is not None and port.kept:
            _initialise_state(dimensions, name, device, shape)
        elif shape is not None:
            if port.each and port.dtype in (None, port.each):
                dtype = getattr(unit, port.each)[position].dtype
            else:
                dtype = dimensions.dtypes(port)[0]
            is_new = array.placement is None
            resize(array, device, dtype, shape)
            array.layout.storage.awaits_run |= is_new
    return dimensions


def _cast_number(dimensions: Dimensions, name: str, number: float) -> None:
    """As in NumPy, a Python number takes the dtype of the arrays that it has to agree with."""
    unit, array = dimensions.unit, getattr(dimensions.unit, name)
    peers = [
        peer.dtype
        for other, port, peer in links_of(unit).order[0]
        if isinstance(port.dtype, str) and port.dtype == name
        if peer.placement and other not in state_of(unit).numbers
    ]
    wanted = peers[:1] or dimensions.dtypes(dimensions.fields.ports[name])
    fitting = [dtype for dtype in wanted if np.result_type(number, dtype) == dtype]
    if fitting and array.dtype not in fitting:
        held = array.numpy()  # which its user may have written to since
        number = number if held == transfer.to_host(number, held.dtype) else held.item()
        place(array, transfer.without_device(number, max(fitting, key=lambda d: d.itemsize)))


def _order(unit: BaseUnit) -> list[list[tuple[str, Port, Array]]]:
    """What it was given, with first those that can name dimensions, and what it has to make."""
    links = links_of(unit)
    for name, port in unit.ports().items():
        if port.role == "input" and not port.optional and not _given(getattr(unit, name)):
            raise ArgumentError(f"{unit.name} needs its input `{name}`: pass {name}=...")
    made = [
        (name, port, array)
        for name, port, array in links.all
        if port.role != "input" and owns(unit, name) and name not in state_of(unit).preset
    ]
    given = [item for item in links.all if item not in made]
    given.sort(key=lambda item: (callable(item[1].shape), item[1].role != "input"))
    links.order[:] = given, made
    return links.order


def _given(value: object) -> bool:
    return isinstance(value, Array) or bool(value)


def _put_on_device(what: str, layout: Layout, device: Device) -> None:
    storage = layout.storage
    if storage.device is None:
        device.require(layout.dtype)
        storage.adopt(device)
    elif storage.device is not device:
        raise PlacementError(
            f"{what} is on {storage.device.spec}, but the unit is on {device.spec}: "
            "move it with device.array(...)"
        )


def _initialise_state(
    dimensions: Dimensions, name: str, device: Device, shape: tuple[int, ...]
) -> None:
    """Initialises state once. What has a row for each sample keeps its rows through a resize."""
    unit, port = dimensions.unit, dimensions.fields.ports[name]
    array, dtype = state_of(unit).own[name], dimensions.dtypes(port)[0]
    old, first_new = array.placement, 0
    if old is not None:
        if (old.dtype, old.shape) == (dtype, shape):
            return
        if port.role == "parameter":
            raise ShapeError(
                f"{array.label} is {old.dtype} {old.shape}, and would lose its values to become "
                f"{dtype} {shape}: check what its inputs are, or make a new unit for that"
            )
        leading = port.shape.split()[:1] if isinstance(port.shape, str) else []
        same_rows = (old.dtype, old.shape[1:]) == (dtype, shape[1:])
        if same_rows and set(leading) & set(dimensions.extents):
            first_new = old.storage.nbytes * old.shape[0] // old.nbytes if old.nbytes else 0
    value = _initial(unit, name, port.init, shape, dtype)
    try:
        resize(array, device, dtype, shape)
        if first_new:
            array[first_new:] = np.broadcast_to(value, shape)[first_new:]
        else:
            array[...] = value
    except Error as error:
        place(array, old)
        raise type(error)(f"{array.label}: {error}") from None


def _initial(unit: BaseUnit, name: str, init: Any, shape: tuple[int, ...], dtype: ir.DType) -> Any:
    if not callable(init):
        return init
    rng = np.random.default_rng([unit.random_seed, zlib.crc32(name.encode())])
    offered = {"shape": shape, "dtype": dtype, "rng": rng}
    try:
        parameters = inspect.signature(init).parameters.values()
    except ValueError:  # such as np.zeros
        return init(shape)
    wanted = [
        p
        for p in parameters
        if p.name in offered or (p.default is p.empty and p.kind < p.VAR_POSITIONAL)
    ]
    positional = [offered.get(p.name, unit) for p in wanted if p.kind == p.POSITIONAL_ONLY]
    keywords = {p.name: offered.get(p.name, unit) for p in wanted[len(positional) :]}
    return init(*positional, **keywords)
