"""What `help` says of a unit's constructor, in place of what attrs would."""

import inspect
import reprlib
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from accel_sdk.frontend.numbers import ARRAY_DTYPES
from accel_sdk.unit.declare import settings
from accel_sdk.unit.declare.ports import Port, any_shape, fields

_HEADINGS = {
    "input": "Inputs, each an ndarray, which is copied, or an Array, which is linked",
    "output": "Outputs",
    "parameter": "Parameters",
    "state": "State",
}
_FAMILIES = {
    "f": "any float",
    "iu": "any integer",
    "fiu": "any integer or float",
    "bfiu": "any real dtype",
    "bcfiu": "any dtype",
}


def signature(constructor: Callable[..., None]) -> inspect.Signature:
    """Without the annotations, which would bury the names. The docstring has the types."""
    parameters = inspect.signature(constructor).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def docstring(cls: type) -> str:
    """Lists its settings with their defaults, and its ports with their shapes."""
    declared = fields(cls)
    own = (declared.all[name] for name in (*declared.settings, *declared.counters))
    sections = {"Settings": [_setting(field) for field in own]}
    for name, port in declared.ports.items():
        sections.setdefault(_HEADINGS[port.role], []).append(f"{name}: {_port(cls, port)}")
    headings = (heading for heading in ("Settings", *_HEADINGS.values()) if sections.get(heading))
    listed = ("\n    ".join([f"{heading}:", *sections[heading]]) for heading in headings)
    return "\n\n".join(["Takes keywords only. Call `init` and then `run` on the result.", *listed])


def _setting(field: "attrs.Attribute[Any]") -> str:
    text = field.alias or field.name
    if field.type not in (None, Any):
        text += f": {settings.spelled(field.type)}"
    if field.default is attrs.NOTHING:
        return f"{text} (required)"
    if isinstance(field.default, attrs.Factory):  # type: ignore[arg-type]
        return f"{text} (optional)"
    name = callable(field.default) and getattr(field.default, "__name__", None)
    return f"{text} = {name or reprlib.repr(field.default)}"


def _port(cls: type, port: Port) -> str:
    if isinstance(port.shape, str):
        shape = f"shape ({', '.join(port.shape.split())})"
    else:
        shape = "any shape" if port.shape is any_shape else "a computed shape"
    within = port.within and "values in [{}, {})".format(*port.within)
    parts = port.optional and "optional", port.many and "a list", shape, _dtype(cls, port), within
    return ", ".join(part for part in parts if part)


def _dtype(cls: type, port: Port) -> str:
    dtype, declared = port.dtype, fields(cls)
    if dtype is None and port.role == "input":
        return _FAMILIES["f"]
    if dtype is None:
        dtype = port.each or next(iter(declared.inputs), np.float32)
    if isinstance(dtype, str) and dtype in declared.all:
        return f"dtype as `{dtype}`"
    try:
        options = [*map(np.dtype, dtype if isinstance(dtype, tuple) else [dtype])]
    except TypeError:  # a function, or a mistake that `init` will report
        return "a computed dtype"
    for kinds, family in _FAMILIES.items():
        if {*options} == {each for each in ARRAY_DTYPES if each.kind in kinds}:
            return family
    return " or ".join(option.name for option in options)
