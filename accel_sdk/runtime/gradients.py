"""Gradients of kernels, which are kernels themselves."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from accel_sdk.errors import ArgumentError, UsageError
from accel_sdk.frontend.callees import Derivative, Helper
from accel_sdk.runtime.kernel import Kernel

Names = str | Sequence[str]


class Gradient(Kernel):
    """What `grad`, `value_and_grad` and `vjp` make."""

    derivative: Derivative

    def __init__(self, derivative: Derivative, name: str) -> None:
        primal = derivative.primal
        self._source, self._constants = primal._source, primal._constants
        self.derivative, self.fastmath = derivative, primal.fastmath
        self.opaque, self.writes = False, frozenset()
        self.function, self.name = _bodiless(name, derivative), name
        functools.update_wrapper(self, self.function)
        self._take(derivative.signature)
        if primal._arity >= 0:
            self._arity = len(derivative.signature.parameters)

    def __reduce__(self) -> Any:
        return Gradient, (self.derivative, self.name)

    def python(self, *args: Any, **kwargs: Any) -> Any:
        return self.function()

    def _ordered(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        return super()._ordered(*self.derivative.by_keyword(args, kwargs))


def _bodiless(name: str, derivative: Derivative) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        raise UsageError(
            f"{name} is derived by the compiler, so plain Python cannot run it: to debug it, call "
            "it with arrays on the `numpy` device"
        )

    function.__name__ = function.__qualname__ = name
    function.__signature__ = derivative.signature  # type: ignore[attr-defined]
    function.__doc__ = _docstring(derivative)
    return function


def _docstring(derivative: Derivative) -> str:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(f"`{name}`" for name in names)

    primal, wrt = derivative.primal, listed(derivative.wrt)
    gradient = "the gradient" if derivative.is_single else "a tuple of the gradients"
    if derivative.with_value:
        text = f"Returns a pair: the result of `{primal.name}`, and {gradient} of that by {wrt}."
    elif derivative.cotangents:
        outputs = f"the final {listed(derivative.of)}" if derivative.of else "each result"
        text = (
            f"Returns {gradient} of a loss by {wrt}, given its gradient by {outputs} of "
            f"`{primal.name}`.\n\nPass that last, or by name: {listed(derivative.cotangents)}."
        )
    else:
        text = f"Returns {gradient} of `{primal.name}` by {wrt}."
    own = inspect.getdoc(primal.function)
    return f"{text}\n\n`{primal.name}`: {own}" if own else text


def _as_kernel(function: Any) -> Kernel:
    if isinstance(function, Kernel):
        return function
    return Kernel(function.source.function if isinstance(function, Helper) else function)


def _parameters(kernel: Kernel, names: Names, role: str) -> tuple[str, ...]:
    own = (names,) if isinstance(names, str) else names
    if not isinstance(own, tuple | list) or not own or not all(isinstance(x, str) for x in own):
        raise ArgumentError(f"`{role}` takes a parameter's name, or a tuple of them, not {names!r}")
    known = kernel.signature.parameters
    for n, name in enumerate(own):
        if (first := name.partition(".")[0] if role == "wrt" else name) not in known:
            raise ArgumentError(
                f"{kernel.name} has no parameter `{first}`, only {', '.join(known)}"
            )
        if first in kernel._constants:
            raise ArgumentError(f"`{first}` is Const in {kernel.name}, so it has no gradient")
        for other in own[:n]:
            if f"{name}.".startswith(f"{other}.") or other.startswith(f"{name}."):
                raise ArgumentError(f"`{role}` has `{name}` twice")
    return tuple(own)


def _results(kernel: Kernel) -> int:
    """How many values its `return` statements spell out."""
    if own := kernel.derivative:
        return 2 if own.with_value else 1 if own.is_single else len(own.wrt)
    counts, pending = set(), list[ast.AST](kernel._source.tree.body)
    while pending:
        if isinstance(node := pending.pop(), ast.Return):
            items = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
            counts.add(1 if any(isinstance(x, ast.Starred) for x in items) else len(items))
        elif not isinstance(node, ast.FunctionDef):
            pending += ast.iter_child_nodes(node)
    return max(counts, default=1)


def _unused(kernel: Kernel, names: Sequence[str], taken: Sequence[str] = ()) -> tuple[str, ...]:
    found = [*kernel.signature.parameters, *taken]
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return tuple(found[len(found) - len(names) :])


def _derived(kernel: Kernel, label: str, wrt: Names, **details: Any) -> Kernel:
    own = Derivative(kernel, _parameters(kernel, wrt, "wrt"), isinstance(wrt, str), **details)
    return Gradient(own, f"{label}_{kernel.name}")


def grad(kernel: Callable[..., Any], wrt: Names) -> Kernel:
    """Derives the gradient of a kernel that returns one float.

    Args:
        kernel: A kernel, or a function in the kernel language.
        wrt: The name of a parameter, or of a field such as `"world.mass"`, or a tuple of names.

    Returns:
        A kernel with the same parameters, which returns the gradient by `wrt`, or a tuple of
        gradients for a tuple of names. It changes no argument, even if `kernel` does.
    """
    return _derived(_as_kernel(kernel), "grad", wrt)


def value_and_grad(kernel: Callable[..., Any], wrt: Names) -> Kernel:
    """Like `grad`, but the kernel returns a pair: the value, and then the gradient."""
    return _derived(_as_kernel(kernel), "value_and_grad", wrt, with_value=True)


def vjp(kernel: Callable[..., Any], wrt: Names, of: Names | None = None) -> Kernel:
    """Derives a vector-Jacobian product: like `grad`, for a kernel with any outputs.

    Args:
        kernel: A kernel, or a function in the kernel language.
        wrt: As for `grad`.
        of: The names of arrays that the kernel writes to, if those are its outputs. By default the
            outputs are what it returns.

    Returns:
        A kernel that takes the same arguments, and then a *cotangent* for each output: the
        gradient of some loss by that output. It returns the loss's gradient by `wrt`.
    """
    own = _as_kernel(kernel)
    if of is None:
        return vjp_of_results(own, wrt, _results(own))
    outputs = _parameters(own, of, "of")
    names = _unused(own, [f"d{name}" for name in outputs])
    return _derived(own, "vjp", wrt, of=outputs, cotangents=names)


def vjp_of_results(kernel: Kernel, wrt: Names, count: int) -> Kernel:
    """With `count` cotangents: one for each result, or one for all of them together."""
    names = _unused(kernel, [f"dresult{n or ''}" for n in range(count)])
    return _derived(kernel, "vjp", wrt, cotangents=names)


def vjp_into(kernel: Kernel, wrt: Sequence[str], of: Sequence[str], adds: Sequence[bool]) -> Kernel:
    """Like `vjp`, but an array for each gradient follows the cotangents, and nothing is returned.

    For each of those, `adds` says whether the gradient is added to it, and does not replace it.
    """
    cotangents = _unused(kernel, [f"d{name}" for name in of])
    into = _unused(kernel, [f"d{name.replace('.', '_')}" for name in wrt], cotangents)
    details = {"of": tuple(of), "cotangents": cotangents, "into": into, "adds": tuple(adds)}
    return _derived(kernel, "vjp", tuple(wrt), **details)
