"""The callables that mean something in a kernel, under all their spellings."""

import builtins
import functools
import inspect
import math
import sysconfig
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.functions import FUNCTIONS
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH, Type
from accel_sdk.frontend.source import Source

FORMS = (
    *("parallel", "range", "len", "local", "flat_index", "sample"),
    *("argmax", "argmin", "atomic_add", "atomic_min", "atomic_max"),
    *("atomic_exchange", "atomic_cas"),
)


@attrs.frozen
class Builtin:
    """A primitive, or one of `FORMS` or `FUNCTIONS`."""

    name: str


class Helper:
    """A function that is inlined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        functools.update_wrapper(self, function)  # type: ignore[arg-type]


class KernelFunction:
    """What a kernel that calls another needs of it."""

    function: Callable[..., Any]
    opaque: bool


@functools.lru_cache(1024)
def helper(function: Callable[..., Any]) -> Helper:
    """The same one each time, as what a translation learns is filed under its syntax tree."""
    return Helper(function)


def _is_authors(function: Callable[..., Any]) -> bool:
    """Not one of Python's or NumPy's, whose insides would only give a puzzling refusal."""
    file, paths = function.__code__.co_filename, sysconfig.get_paths()
    is_standard = file.startswith(paths["stdlib"]) and "-packages" not in file
    is_standard |= function.__name__ == "<lambda>"  # which has no source of its own
    return not is_standard and str(function.__module__).partition(".")[0] not in ("numpy", "scipy")


Meaning: TypeAlias = Builtin | Helper | Type


def clip(value: Any, low: Any, high: Any) -> Any:
    raised = value if low is None else np.maximum(value, low)
    return raised if high is None else np.minimum(raised, high)


@functools.cache
def _spellings() -> dict[Any, Meaning]:
    table: dict[Any, Meaning] = {int: INT, bool: TRUTH, float: FLOAT}
    table |= {dtype.type: Type(dtype) for dtype in ir.DTYPES}
    table |= {np.longlong: table[np.int64], np.ulonglong: table[np.uint64]}
    for name in (*ir.PRIMITIVES, *FORMS):
        table |= {getattr(m, name): Builtin(name) for m in (np, builtins) if hasattr(m, name)}
    for name in FUNCTIONS:
        module, _, member = name.rpartition(".")
        table[getattr({"": builtins, "math": math, "np": np}[module], member)] = Builtin(name)
    return table | {abs: table[np.abs], pow: table[np.power], np.clip: Helper(clip)}


def meaning(callee: Any) -> Meaning | None:
    """What a call of `callee` does: a builtin, a helper or a cast."""
    if isinstance(callee, Builtin | Helper):
        return callee
    if isinstance(callee, KernelFunction):
        return None if callee.opaque else helper(callee.function)
    if inspect.isfunction(callee) and _is_authors(callee):
        return helper(callee)
    try:
        return _spellings().get(callee)
    except TypeError:  # unhashable
        return None
