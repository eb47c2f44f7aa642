"""When two values may stand for each other in compiled code."""

import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

from accel_sdk.frontend.composites import field_names

_PLAIN = (int, float, complex, str, bytes, tuple, np.generic)


def fingerprint(value: Any) -> Hashable:
    """Tells apart what `==` does not, such as 1 and 1.0, or 0.0 and -0.0. NaN equals itself."""
    kind: Any = type(value)
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if isinstance(value, float):
        return kind, struct.pack("d", value)
    if isinstance(value, tuple):
        return kind, *map(fingerprint, value)
    fields = (getattr(value, name, None) for name in field_names(kind) or ())
    return kind, value, *(fingerprint(field) for field in fields if isinstance(field, _PLAIN))


def same(a: Any, b: Any) -> bool:
    """Numbers, strings and tuples of them by value, and all else by identity."""
    if a is b:
        return True
    if isinstance(a, tuple):
        return type(a) is type(b) and len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, _PLAIN) and type(a) is type(b) and fingerprint(a) == fingerprint(b)
