"""The callables that mean something in a kernel, under all their spellings."""

import builtins
import functools
import inspect
import math
import sysconfig
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError
from accel_sdk.frontend.functions import FUNCTIONS
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH, Type
from accel_sdk.frontend.source import Source

F = TypeVar("F", bound=Callable[..., Any])

FORMS = (
    *("parallel", "range", "len", "local", "flat_index", "sample"),
    *("argmax", "argmin", "atomic_add", "atomic_min", "atomic_max"),
    *("atomic_exchange", "atomic_cas", "stop_gradient"),
)


@attrs.frozen
class Builtin:
    """A primitive, or one of `FORMS` or `FUNCTIONS`."""

    name: str


def rule_of(function: Callable[..., Any]) -> Any:
    """Its own rule for gradients, if it has one."""
    return getattr(function, "__accel_vjp__", None)


def set_rule(function: Callable[..., Any], rule: Any) -> None:
    if not isinstance(meaning(rule), Helper) and not isinstance(rule, KernelFunction):
        raise ArgumentError(f"`custom_vjp` takes a function written with `def`, not {rule!r}")
    vars(function)["__accel_vjp__"] = rule


class Helper:
    """A function that is inlined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source = Source(function)
        functools.update_wrapper(self, function)  # type: ignore[arg-type]

    def custom_vjp(self, rule: F) -> F:
        """Replaces its derivative. See `Kernel.custom_vjp`."""
        set_rule(self.source.function, rule)
        return rule


@attrs.frozen(eq=False)
class Derivative:
    """What a gradient is of. The parameters that it adds follow those of `primal`."""

    primal: Any  # a `KernelFunction`
    wrt: tuple[str, ...]
    is_single: bool  # its one gradient is not in a tuple
    with_value: bool = False
    of: tuple[str, ...] = ()  # the parameters that are the outputs, if the results are not
    cotangents: tuple[str, ...] = ()
    into: tuple[str, ...] = ()  # the parameters that take the gradients, if none is returned
    adds: tuple[bool, ...] = ()  # for each of those, whether it is added to

    @property
    def signature(self) -> inspect.Signature:
        kind = inspect.Parameter.KEYWORD_ONLY
        added = (inspect.Parameter(name, kind) for name in self.cotangents + self.into)
        return inspect.Signature([*self.primal.signature.parameters.values(), *added])

    def by_keyword(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The added parameters take the last arguments, so those before keep their defaults."""
        names = [name for name in self.cotangents + self.into if name not in kwargs]
        own = self.primal.signature.parameters.values()
        required = sum(p.default is p.empty and p.name not in kwargs for p in own)
        count = max(len(args) - len(names), required)
        args, kwargs = args[:count], dict(zip(names, args[count:], strict=False), **kwargs)
        inner = self.primal.derivative
        return inner.by_keyword(args, kwargs) if inner else (args, kwargs)


class KernelFunction:
    """What a kernel that calls another needs of it."""

    function: Callable[..., Any]
    name: str
    opaque: bool
    signature: inspect.Signature
    derivative: Derivative | None = None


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
        return None if callee.opaque or callee.derivative else helper(callee.function)
    if inspect.isfunction(callee) and _is_authors(callee):
        return helper(callee)
    try:
        return _spellings().get(callee)
    except TypeError:  # unhashable
        return None
