"""The callables that mean something in a kernel, under all their spellings."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.functions import FUNCTIONS
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH, Type
from accel_sdk.frontend.source import Source

if TYPE_CHECKING:  # so that a bare `Const` type-checks
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

Const: TypeAlias = Annotated[T, "fixed when the kernel is compiled"]

FORMS = (
    *("parallel", "range", "len", "local", "flat_index", "sample"),
    *("argmax", "argmin", "atomic_add", "atomic_min", "atomic_max"),
)


@attrs.frozen(repr=False)
class Intrinsic:
    """A primitive, or one of `FORMS` or `FUNCTIONS`. It works outside a kernel too."""

    name: str

    def __repr__(self) -> str:
        return f"<accel_sdk.lang {self.name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from accel_sdk.frontend import python

        return python.call(self, args, kwargs)


class Function:
    """Marks a helper, which kernels and other helpers may call. It is inlined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from accel_sdk.frontend import python

        return python.call(self, args, kwargs)


Meaning: TypeAlias = Intrinsic | Function | Type


@functools.cache
def _spellings() -> dict[Any, Meaning]:
    from accel_sdk.frontend import library

    table: dict[Any, Meaning] = {int: INT, bool: TRUTH, float: FLOAT}
    table |= {dtype.type: Type(dtype) for dtype in ir.DTYPES}
    table |= {np.longlong: table[np.int64], np.ulonglong: table[np.uint64]}
    for name in (*ir.PRIMITIVES, *FORMS):
        table |= {getattr(m, name): Intrinsic(name) for m in (np, builtins) if hasattr(m, name)}
    for name in FUNCTIONS:
        module, _, member = name.rpartition(".")
        table[getattr({"": builtins, "math": math, "np": np}[module], member)] = Intrinsic(name)
    return table | {abs: table[np.abs], pow: table[np.power], np.clip: library.clip}


def meaning(callee: Any) -> Meaning | None:
    """What a call of `callee` does: an intrinsic, a helper or a cast."""
    if isinstance(callee, Intrinsic | Function):
        return callee
    try:
        return _spellings().get(callee)
    except TypeError:  # unhashable
        return None
