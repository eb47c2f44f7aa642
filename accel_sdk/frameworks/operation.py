"""A kernel as a pure function of a flat list of values, and its gradient as another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from accel_sdk.errors import ArgumentError
from accel_sdk.frameworks.trees import Node, Tree, count_leaves, flatten, unflatten
from accel_sdk.runtime.gradients import vjp_of_results
from accel_sdk.runtime.kernel import Kernel
from accel_sdk.runtime.launch.foreign import is_tensor
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.texture import Texture


class Operation:
    """It takes the leaves of the kernel's arguments, whose structures are `trees`."""

    def __init__(self, kernel: Kernel, trees: tuple[Tree, ...]) -> None:
        self.kernel, self.trees = kernel, trees
        self.pullback = functools.cache(self._pullback)
        primal = kernel
        while primal.derivative:
            primal = primal.derivative.primal
        kinds = (p.kind < p.KEYWORD_ONLY for p in primal.signature.parameters.values())
        self._is_positional = all(kinds) and not any(trees)

    def apply(self, function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
        """Calls the kernel, or one of its methods."""
        if self._is_positional:
            return function(*leaves)
        pending = iter(leaves)
        pairs = zip(self.kernel.signature.parameters, self.trees, strict=True)
        return self.kernel.apply(function, {name: unflatten(tree, pending) for name, tree in pairs})

    def _pullback(self, needed: tuple[bool, ...], result: Tree) -> tuple[Operation, list[int]]:
        """The gradient by the `needed` leaves, and the leaf that each of its results belongs to.

        It takes this one's leaves, and then a cotangent or None for each leaf of the `result`.
        """
        stops = [*itertools.accumulate(map(count_leaves, self.trees))]
        spans = zip(self.kernel.signature.parameters, map(range, [0, *stops], stops), strict=True)
        wrt = {name: span for name, span in spans if any(needed[n] for n in span)}
        result = _without_lists(result)
        cotangents: tuple[Tree, ...] = (result,)
        if result and result.kind is tuple and result.children[1:]:
            cotangents = result.children
        names = [*wrt] if len(wrt) > 1 else next(iter(wrt))
        gradient = vjp_of_results(self.kernel, names, len(cotangents))
        return Operation(gradient, self.trees + cotangents), [*itertools.chain(*wrt.values())]


class Operations:
    """Those of one kernel, for a `library` whose arrays are of the types `arrays`."""

    def __init__(self, kernel: Kernel, library: str, arrays: tuple[type, ...]) -> None:
        self.kernel, self.library, self.arrays = kernel, library, arrays
        self._operation = functools.cache(functools.partial(Operation, kernel))
        self._flat = self._operation((None,) * len(kernel.signature.parameters))
        self._leaves = (*arrays, float, int, str, type(None))

    def select(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[Operation, Sequence[Any]]:
        """The operation for a call, and its leaves. Only an argument with arrays is taken apart."""
        if kwargs or len(args) != self.kernel._arity:  # noqa: SLF001
            args = self.kernel._ordered(args, kwargs)  # noqa: SLF001
        for value in args:
            if not isinstance(value, self._leaves):
                break
        else:
            return self._flat, args
        trees, leaves = list[Tree](), list[Any]()
        for name, value in zip(self.kernel.signature.parameters, args, strict=True):
            tree = flatten(value, parts := list[Any]())
            for part in parts:
                if _is_array(part) and not isinstance(part, self.arrays):
                    raise ArgumentError(
                        f"{self.kernel.name}: `{name}` is of type {type(part).__name__}, which "
                        f"{self.library} cannot follow: pass one of its own arrays"
                    )
            has_arrays = any(isinstance(part, self.arrays) for part in parts)
            trees.append(tree if has_arrays else None)
            leaves += parts if has_arrays else [value]
        return self._operation(tuple(trees)), leaves


def _without_lists(tree: Tree) -> Tree:
    """A kernel may return a list, but takes only tuples."""
    if tree is None:
        return None
    return Node(tuple if tree.kind is list else tree.kind, (*map(_without_lists, tree.children),))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Array | Texture) or is_tensor(value)
