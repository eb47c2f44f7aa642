"""Takes apart what a kernel takes and returns: tuples, structs and complex numbers."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel


def fields(value: Any) -> dict[str, Any] | None:
    """The parts of a tuple, a list or a struct, as Python spells them: `[0]` or `.dt`."""
    kind = type(value)
    if kind in (tuple, list):
        return {f"[{n}]": item for n, item in enumerate(value)}
    if issubclass(kind, accel.Texture | accel.Array):
        return None
    if attrs.has(kind):
        names = list(attrs.fields_dict(kind))
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        names = list(kind._fields)
    else:
        return None
    return {f".{name}": getattr(value, name) for name in names}


def leaves(named: Mapping[str, Any]) -> dict[str, Any]:
    """By the names that a step gives them, such as `world.dt`."""
    found: dict[str, Any] = {}
    for name, value in named.items():
        parts = fields(value)
        found |= {name: value} if parts is None else leaves({name + k: parts[k] for k in parts})
    return found


def mapped(name: str, value: Any, convert: Callable[[str, Any], Any]) -> Any:
    """`value` with each leaf converted. A struct's own checks do not run again."""
    if (parts := fields(value)) is None:
        return convert(name, value)
    new = {key: mapped(name + key, part, convert) for key, part in parts.items()}
    if all(new[key] is part for key, part in parts.items()):
        return value
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(new.values())
    made = copy.copy(value)
    for key, part in new.items():
        object.__setattr__(made, key[1:], part)
    return made


def returned(result: Any, name: str = "result") -> dict[str, NDArray[Any]]:
    """The arrays and numbers in a result, on the host, by names such as `result[0]`."""
    return {
        part: value.numpy() if isinstance(value, accel.Array) else np.asarray(value)
        for part, value in leaves({name: result}).items()
        if isinstance(value, accel.Array | np.ndarray | np.generic | int | float | complex)
    }


def as_floats(values: NDArray[Any]) -> NDArray[Any]:
    """As a program sees them: complex numbers have a last axis for their two parts."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


def as_complex(pairs: NDArray[Any]) -> NDArray[Any]:
    return np.array(pairs, order="C").view(np.promote_types(pairs.dtype, np.complex64))[..., 0]
