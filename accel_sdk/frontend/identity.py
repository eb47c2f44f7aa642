"""When two values may stand for each other in compiled code."""

import dataclasses
import struct
from collections.abc import Hashable
from typing import Any

import attrs
import numpy as np


def fingerprint(value: Any) -> Hashable:
    """Tells apart what `==` does not, such as 1 and 1.0, or 0.0 and -0.0. NaN equals itself."""
    kind: Any = type(value)
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if isinstance(value, float):
        return kind, struct.pack("d", value)
    if isinstance(value, tuple):
        return kind, *map(fingerprint, value)
    if dataclasses.is_dataclass(kind) or attrs.has(kind):
        fields = attrs.fields(kind) if attrs.has(kind) else dataclasses.fields(value)
        numbers = (getattr(value, field.name, None) for field in fields)
        return kind, value, *(fingerprint(n) for n in numbers if isinstance(n, _PLAIN))
    return kind, value


_PLAIN = (int, float, str, tuple, np.generic)


def same(a: Any, b: Any) -> bool:
    """Numbers, strings and tuples of them by value, and all else by identity."""
    if a is b:
        return True
    if isinstance(a, tuple):
        return type(a) is type(b) and len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, _PLAIN) and type(a) is type(b) and fingerprint(a) == fingerprint(b)
