"""Checks a setting against its annotation, as far as that is plain."""

import functools
import numbers
import sys
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from accel_sdk.errors import ArgumentError, UsageError

_KINDS: dict[Any, Any] = {
    float: (float, numbers.Real),
    int: (int, numbers.Integral),
    bool: (bool, np.bool_),
    str: str,
    types.NoneType: types.NoneType,
}


def _annotation(cls: type, name: str) -> Any:
    owner = next((c for c in cls.__mro__ if name in getattr(c, "__annotations__", {})), None)
    annotation = owner.__annotations__[name] if owner else Any
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, vars(sys.modules[owner.__module__]))  # as `typing` itself does
    except (NameError, KeyError, AttributeError, TypeError):
        return Any


def _test(annotation: Any) -> Callable[[object], bool]:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        tests = [*map(_test, options)]
        return lambda value: any(test(value) for test in tests)
    if origin is typing.Literal:
        return lambda value: any(isinstance(value, type(o)) and value == o for o in options)
    kinds = (tuple, list) if origin is tuple else _KINDS.get(annotation, object)
    return lambda value: isinstance(value, kinds)


@functools.cache
def _test_of(cls: type, name: str) -> Callable[[object], bool]:
    return _test(_annotation(cls, name))


def takes(cls: type, name: str, value: object) -> bool:
    return _test_of(cls, name)(value)


def check(cls: type, name: str, value: object) -> None:
    if not takes(cls, name, value):
        wanted = spelled(_annotation(cls, name))
        error = UsageError if isinstance(value, str) and "'" in wanted else ArgumentError
        raise error(f"{cls.__name__}: `{name}` takes {wanted}, not {value!r}")


def spelled(annotation: Any) -> str:
    """For people: without the names of modules, and with the values of a `Literal`."""
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is DTypeLike:
        return "a dtype"
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(spelled, options)))
    if origin is typing.Literal:
        return ", ".join(map(repr, options))
    if origin in (tuple, list, Sequence) and options:
        return f"{annotation.__name__}[{', '.join(map(spelled, options))}]"
    if annotation is types.NoneType or annotation is ...:
        return "..." if annotation is ... else "None"
    return str(getattr(annotation, "__name__", annotation))
