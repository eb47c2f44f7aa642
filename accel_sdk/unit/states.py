"""The state of some units as a flat dictionary."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError, UsageError
from accel_sdk.runtime import transfer
from accel_sdk.runtime.array import Array
from accel_sdk.unit import lifecycle
from accel_sdk.unit.ports import fields

if TYPE_CHECKING:
    from accel_sdk.unit.unit import Unit

Members: TypeAlias = "Iterable[tuple[str, Unit]]"


def arrays(members: Members, roles: tuple[str, ...] = ("state", "parameter")) -> dict[str, Array]:
    """An array that several units share goes under the key of the first."""
    found: dict[int, tuple[str, Array]] = {}
    for prefix, unit in members:
        for name, port, array in lifecycle.linked(unit):
            if port.role in roles and (array.placement is not None or not unit._begun):
                found.setdefault(id(array), (prefix + name, array))
    return dict(found.values())


def _counters(members: Members) -> dict[str, tuple[Unit, str]]:
    return {
        prefix + name: (unit, name)
        for prefix, unit in members
        for name in fields(type(unit)).counters
    }


def read(members: Members) -> dict[str, NDArray[Any]]:
    members = list(members)
    counters = {
        key: np.array(getattr(*place), np.int64) for key, place in _counters(members).items()
    }
    return {key: array.numpy() for key, array in arrays(members).items()} | counters


def _fitted(key: str, value: Any, dtype: ir.DType, shape: tuple[int, ...]) -> NDArray[Any]:
    host = transfer.to_host(value, None)
    if host.shape != shape:
        raise ShapeError(f"{key} has shape {shape}, but was given {host.shape}")
    if not np.can_cast(host.dtype, dtype, "same_kind"):
        raise DTypeError(f"{key} is {dtype}, but was given {host.dtype}")
    return host


def overwrite(array: Array, value: Any) -> None:
    array[...] = _fitted(array.label, value, array.dtype, array.shape)


def write(members: Members, state: Mapping[str, Any]) -> None:
    members = list(members)
    targets, counters = arrays(members), _counters(members)
    for key in (*targets, *counters):
        if key not in state:
            raise UsageError(f"the state has no {key!r}")
    for key in state:
        if key not in targets and key not in counters:
            raise UsageError(f"the state has {key!r}, which these units lack")
    values = {
        key: _fitted(key, state[key], array.dtype, array.shape) for key, array in targets.items()
    }
    counts = {key: int(_fitted(key, state[key], ir.INDEX, ())) for key in counters}
    for key, array in targets.items():
        array[...] = values[key]
    for key, (unit, name) in counters.items():
        setattr(unit, name, counts[key])
