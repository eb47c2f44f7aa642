"""The state of some units as a flat dictionary."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, UsageError
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare.assignment import fitted
from accel_sdk.unit.declare.base import BaseUnit, linked, members, state_of
from accel_sdk.unit.declare.ports import fields

Members: TypeAlias = Iterable[tuple[str, BaseUnit]]


def arrays(units: Members, roles: tuple[str, ...] = ("state", "parameter")) -> dict[str, Array]:
    """An array that several units share goes under the key of the first."""
    found: dict[int, tuple[str, Array]] = {}
    for prefix, unit in units:
        for name, port, array in linked(unit):
            if port.role in roles and (array.placement is not None or not state_of(unit).begun):
                found.setdefault(id(array), (prefix + name, array))
    if len(keyed := dict(found.values())) < len(found):
        (twice, _), *_ = collections.Counter(key for key, _ in found.values()).most_common()
        raise UsageError(
            f"two arrays have the key {twice!r}: rename the unit with a dot in its name"
        )
    return keyed


def _counters(root: BaseUnit) -> dict[str, tuple[BaseUnit, str]]:
    return {
        prefix + name: (unit, name)
        for prefix, unit in members(root)
        for name in fields(type(unit)).counters
    }


def forms(root: BaseUnit) -> dict[str, tuple[ir.DType, tuple[int, ...]]]:
    """The dtype and shape under each key."""
    counters = dict.fromkeys(_counters(root), (ir.INDEX, ()))
    return {
        key: (array.dtype, array.shape) for key, array in arrays(members(root)).items()
    } | counters


def read(root: BaseUnit) -> dict[str, NDArray[Any]]:
    counters = {key: np.array(getattr(*at), np.int64) for key, at in _counters(root).items()}
    return {key: array.numpy() for key, array in arrays(members(root)).items()} | counters


def write(root: BaseUnit, state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise ArgumentError(
            f"`load_state_dict` takes a dict of arrays, not a {type(state).__name__}"
        )
    wanted, targets = forms(root), arrays(members(root))
    for key in wanted:
        if key not in state:
            raise UsageError(f"the state has no {key!r}, which {root.name} needs")
    for key in state:
        if key not in wanted:
            raise UsageError(f"the state has {key!r}, which these units lack")
    for key, array in targets.items():
        if array.layout.storage.readonly:
            raise UsageError(f"{key} shares read-only memory: give the unit its clone()")
    values = {key: fitted(key, state[key], *form) for key, form in wanted.items()}
    for key, array in targets.items():
        array[...] = values[key]
    for key, (unit, name) in _counters(root).items():
        setattr(unit, name, int(values[key]))
