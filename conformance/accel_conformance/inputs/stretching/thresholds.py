"""The sizes past which code tends to change its behaviour."""

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np

from accel_conformance.oracle.steps import kernel_of
from accel_sdk import lang

_USUAL = (16, 32, 256, 1024)
_LARGEST = 1 << 20  # a larger constant is a hash's multiplier or a mask, and no size
_MOST_CONSTANTS = 6
_ARITHMETIC = (ast.Constant, ast.Name, ast.Attribute, ast.BinOp, ast.operator, ast.Load)


@functools.lru_cache(256)
def _expressions(code: CodeType) -> list[CodeType]:
    """Those in a function's source that are only arithmetic on literals and names."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return []
    plain = {
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.expr) and all(isinstance(n, _ARITHMETIC) for n in ast.walk(node))
    }
    return [compile(text, "<constant>", "eval") for text in plain]


def constants(
    function: Any, arguments: Mapping[str, Any], seen: set[Any] | None = None
) -> Iterator[int]:
    """The integers that a function and its helpers mention, such as 4096 or `4 * TILE`."""
    if inspect.ismethod(function):
        function, arguments = function.__func__, {"self": function.__self__}
    function, seen = inspect.unwrap(function), set() if seen is None else seen
    if not inspect.isfunction(function) or function in seen:
        return
    seen.add(function)
    names = dict(arguments)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            names[name] = cell.cell_contents
    for expression in _expressions(function.__code__):
        try:
            value = eval(expression, function.__globals__, names)
        except Exception:  # it depends on a local
            continue
        if isinstance(value, int | np.integer):
            yield int(value)
        elif isinstance(value, lang.function) or (
            inspect.isroutine(value) and getattr(value, "__module__", "") == function.__module__
        ):
            yield from constants(value, {}, seen)


def constants_of(steps: Iterable[Any]) -> set[int]:
    """Those in the steps' kernels, and in their implementations for the device."""
    found: set[int] = set()
    for step in steps:
        if kernel := kernel_of(step):
            for function in (kernel.function, *kernel.implementations.get(step.device.backend, ())):
                found.update(constants(function, step.arguments))
    return found


def sizes_past(mentioned: Iterable[int]) -> list[int]:
    """A size past each threshold. Each is odd, so that no vector or tile divides it."""
    own = sorted(n for n in set(mentioned) if _USUAL[0] < n <= _LARGEST and n not in _USUAL)
    half = _MOST_CONSTANTS // 2
    sizes: list[int] = []
    for threshold in sorted({*_USUAL, *own[:half], *own[half:][-half:]}):
        if not sizes or sizes[-1] <= threshold:
            sizes.append((threshold + threshold // 16 + 2) | 1)
    return sizes
