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
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH, Type
from accel_sdk.frontend.source import Source

if TYPE_CHECKING:  # so that a bare `Const` type-checks
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

Const: TypeAlias = Annotated[T, "fixed when the kernel is compiled"]

FORMS = (
    *("parallel", "range", "len", "local", "flat_index", "prod", "divmod", "sample"),
    *("sum", "max", "min", "argmax", "argmin", "atomic_add", "atomic_min", "atomic_max"),
)


@attrs.frozen(repr=False)
class Intrinsic:
    """A primitive, or one of `FORMS`. Called outside a kernel, it works as it does inside one."""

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

_MATH_NAMES = {"absolute": "fabs", "power": "pow"}


@functools.cache
def _spellings() -> dict[Any, Meaning]:
    from accel_sdk.frontend import library

    table: dict[Any, Meaning] = {int: INT, bool: TRUTH, float: FLOAT}
    table |= {dtype.type: Type(dtype) for dtype in ir.DTYPES}
    table |= {np.longlong: table[np.int64], np.ulonglong: table[np.uint64]}
    for name in (*ir.PRIMITIVES, *FORMS):
        spellings = [(np, name), (builtins, name)]
        if name != "remainder":  # math's is IEEE's, not Python's
            spellings.append((math, _MATH_NAMES.get(name, name.replace("arc", "a"))))
        table |= {getattr(m, n): Intrinsic(name) for m, n in spellings if hasattr(m, n)}
    table |= {abs: table[np.abs], np.fabs: table[np.abs], pow: table[np.power]}
    table |= {round: table[np.rint], np.round: table[np.rint]}
    table |= {np.clip: library.clip, np.square: library.square, np.where: library.where}
    return table


def meaning(callee: Any) -> Meaning | None:
    """What a call of `callee` does: an intrinsic, a helper or a cast."""
    if isinstance(callee, Intrinsic | Function):
        return callee
    try:
        return _spellings().get(callee)
    except TypeError:  # unhashable
        return None
