"""Puts a call's arguments in order, and sorts them into kinds."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from accel_sdk.errors import ArgumentError
from accel_sdk.frontend import numbers
from accel_sdk.frontend.composites import field_names
from accel_sdk.frontend.limits import MAX_VALUE
from accel_sdk.frontend.translate import Alias, ArrayKind, Fields, Fixed, Kind
from accel_sdk.ir.analysis.tracing import define
from accel_sdk.runtime.launch.foreign import is_tensor
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.texture import Texture, sampling_defaults


def accessors(value: Any) -> list[str] | None:
    """How Python spells each part of a struct, a tuple or a complex number."""
    if isinstance(value, complex | np.complexfloating):
        return [".real", ".imag"]
    if isinstance(value, Texture) or is_tensor(value):
        return None
    if type(value) is tuple:
        return [f"[{n}]" for n in range(len(value))]
    return None if (names := field_names(type(value))) is None else [f".{n}" for n in names]


def flatten(kernel: str, arguments: dict[str, Any], constants: Collection[str]) -> None:
    """Adds the parts of structs and the like, each as an argument such as `world.dt`."""
    pending = [name for name in arguments if name not in constants]
    for name in pending:
        value = arguments[name]
        for n, part in enumerate(accessors(value) or ()):
            arguments[name + part] = getattr(value, part[1:]) if part[0] == "." else value[n]
            pending.append(name + part)
        if len(pending) > MAX_VALUE:
            raise ArgumentError(
                f"{kernel}: `{name}` has more than {MAX_VALUE} parts: pass an array"
            )


def kinds_of(
    kernel: str,
    arguments: dict[str, Any],
    constants: Collection[str],
    textures: Mapping[str, Texture],
) -> dict[str, Kind]:
    """What a kernel is compiled for. It casts each number to the type that the kernel sees."""
    kinds: dict[str, Kind] = {}
    seen: dict[Layout, str] = {}
    for name, value in arguments.items():
        if isinstance(value, Array) and name not in constants:
            layout = value.layout
            sampling = sampling_defaults(textures[name]) if name in textures else ()
            shareable = all(layout.shape) and not sampling
            first = seen.setdefault(layout, name) if shareable else name
            own = ArrayKind(layout.dtype, len(layout.shape), layout.unit_axis, sampling)
            kinds[name] = own if first == name else Alias(first)
        elif value is None or type(value) is str or name in constants:
            if isinstance(value, Array) or not _hashable(value):
                raise ArgumentError(
                    f"{kernel}: `{name}` is Const, so it takes a number, a string, a tuple "
                    f"or a helper, not a {type(value).__name__}"
                )
            kinds[name] = Fixed(value)
        elif numbers.is_number(value):
            kinds[name] = type_ = numbers.type_of(value)
            if type(value) not in (int, float, bool):
                arguments[name] = numbers.cast(value, type_)
        elif (parts := accessors(value)) is not None:
            kinds[name] = Fields(type(value), tuple(name + part for part in parts))
        elif not name.isidentifier() and _hashable(value):  # a field, which cannot be annotated
            kinds[name] = Fixed(value)
        else:
            raise ArgumentError(
                f"{kernel}: `{name}` is a {type(value).__name__}: pass an array, a number or a "
                "named tuple of them, or annotate the parameter with `Const`"
            )
    return kinds


def take_textures(arguments: dict[str, Any]) -> dict[str, Texture]:
    """Puts each texture's array in its place, and returns the textures."""
    textures = {name: value for name, value in arguments.items() if isinstance(value, Texture)}
    arguments |= {name: texture.array for name, texture in textures.items()}
    return textures


def _hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def in_order(signature: inspect.Signature) -> Callable[..., tuple[Any, ...]]:
    """A function with these parameters, which gives their values. It is quicker than `bind`."""
    parameters = signature.parameters.values()
    defaults = {f"default{n}": p.default for n, p in enumerate(parameters)}
    bare = (
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else _Name(name))
        for name, p in zip(defaults, parameters, strict=True)
    )
    last = f"return ({''.join(f'{p.name}, ' for p in parameters)})"
    return define("in_order", [str(inspect.Signature(list(bare)))[1:-1]], [last], defaults)


class _Name(str):
    __repr__ = str.__str__
