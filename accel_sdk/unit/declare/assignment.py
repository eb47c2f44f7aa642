"""What a unit's settings and ports make of the values that they are given."""

from __future__ import annotations

import difflib
import functools
import inspect
import re
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, DTypeError, Error, RangeError, ShapeError, UsageError
from accel_sdk.runtime.memory import transfer
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare import settings, typos
from accel_sdk.unit.declare.base import BaseUnit, state_of
from accel_sdk.unit.declare.ports import Port, fields


@functools.cache
def default_name(class_name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", class_name).lower()


def no_such_field(cls: type, name: str) -> ArgumentError:
    names = [each for each, field in fields(cls).all.items() if field.init]
    closeness, meant = typos.nearest(cls, name, names)
    others = fields(cls).all.keys() - {name}
    near = [meant] if closeness else difflib.get_close_matches(name, others, 1)
    hint = f"did you mean `{near[0]}`?" if near else f"it takes {', '.join(names)}"
    return ArgumentError(f"{cls.__name__} has no `{name}`: {hint}")


def not_by_position(cls: type) -> ArgumentError:
    declared = fields(cls)
    inputs = (name for name in declared.inputs if not declared.ports[name].optional)
    required = (name for name in declared.settings if declared.all[name].default is attrs.NOTHING)
    names = [*inputs, *required] or declared.settings[:1] or ["name"]
    example = f"{cls.__name__}({', '.join(f'{name}=...' for name in names)})"
    return ArgumentError(f"{cls.__name__} takes its inputs and settings by name, as in {example}")


def check_listed(cls: type, args: tuple[Any, ...]) -> None:
    """For a constructor that takes one list of units, and was given them one by one."""
    _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
    positional = [each.name for each in parameters if each.kind < each.KEYWORD_ONLY]
    if positional == ["units"] and parameters[0].kind != parameters[0].VAR_POSITIONAL:
        name = cls.__name__
        if all(isinstance(each, BaseUnit) for each in args):
            raise ArgumentError(f"{name} takes its units as one list, as in {name}([a, b])")
        raise ArgumentError(f"{name} takes a list of units, and all its other arguments by name")


def as_sdk_error(cls: type, error: Exception) -> Exception:
    if isinstance(error, Error):
        return error
    kind = ArgumentError if isinstance(error, TypeError) else UsageError
    return kind(f"{cls.__name__}: {error.args[0] if error.args else error}")


def validated(unit: BaseUnit, field: attrs.Attribute[Any], value: Any) -> Any:
    if field.init and not field.converter:
        settings.check(type(unit), field.name, value)
    try:
        if (field.converter or field.validator) and state_of(unit).built:  # until then, attrs does
            value = attrs.setters.validate(unit, field, attrs.setters.convert(unit, field, value))
    except (TypeError, ValueError) as error:
        raise as_sdk_error(type(unit), error) from None
    return value


def check_follower(unit: BaseUnit, follower: BaseUnit, name: str, value: Any) -> None:
    """Before anything changes, as a unit that was derived from it may take fewer values."""
    if name in fields(type(follower)).settings and not settings.takes(type(follower), name, value):
        raise UsageError(
            f"{follower.name} follows {unit.name}.{name}, and does not take {value!r}: "
            "assign that before you call `backward` or `derive`"
        )


def connect(unit: BaseUnit, name: str, port: Port, value: Any) -> Any:
    """What a port holds once it has been given `value`."""
    state = state_of(unit)
    state.numbers.pop(name, None)
    if port.each and value is None and not state.built:
        count = len(getattr(unit, port.each) or ())
        return tuple(state.own.setdefault(f"{name}[{n}]", Array(None)) for n in range(count))
    if port.many and value is not None and port.role == "input":
        if not isinstance(value, list | tuple):
            raise ArgumentError(f"{type(unit).__name__}: `{name}` takes a list of arrays")
        return tuple(a if isinstance(a, Array) else _copied(unit, name, a) for a in value)
    if port.role == "output" and (state.built or not isinstance(value, Array | None)):
        raise ArgumentError(
            f"{type(unit).__name__}: `{name}` is an output, so it cannot be assigned: write to "
            f"{name}[...], or give the constructor an Array for the unit to fill"
        )
    if isinstance(value, Array) or (value is None and port.role == "input"):
        return value
    if port.role == "input":
        state.own[name] = _copied(unit, name, value)
        if type(value) in (int, float):
            state.numbers[name] = value
        return state.own[name]
    held: Array | None = getattr(unit, name, None)
    if value is not None and held is not None and held.placement and held.layout.storage.device:
        held[...] = fitted(held.label, value, held.dtype, held.shape)
        return held
    array = state.own.setdefault(name, Array(None))
    if value is not None:
        array.placement = _copied(unit, name, value).layout
        state.preset.add(name)
    return array


def _copied(unit: BaseUnit, name: str, value: Any) -> Array:
    try:
        return Array(transfer.without_device(value, None))
    except Error as error:
        hint = ": pass one of its outputs" if isinstance(value, BaseUnit) else f": {error}"
        raise type(error)(
            f"{type(unit).__name__}: `{name}` is a {type(value).__name__}{hint}"
        ) from None


def label(unit: BaseUnit) -> None:
    for name, array in state_of(unit).own.items():
        array.label = f"{unit.name}.{name}"


def fitted(key: str, value: Any, dtype: ir.DType, shape: tuple[int, ...]) -> NDArray[Any]:
    try:
        host = transfer.to_host(value, None)
    except Error as error:
        raise type(error)(f"{key}: {error}") from None
    if host.shape != shape:
        raise ShapeError(f"{key} has shape {shape}, but was given {host.shape}")
    if host.dtype.kind in "iu" and dtype.kind in "iu":
        limits = np.iinfo(dtype.name)
        for end in map(int, (host.min(initial=0), host.max(initial=0))):
            if not limits.min <= end <= limits.max:
                raise RangeError(f"{key} is {dtype}, which cannot hold {end}")
    elif not np.can_cast(host.dtype, dtype, "same_kind"):
        raise DTypeError(f"{key} is {dtype}, but was given {host.dtype}")
    return host
