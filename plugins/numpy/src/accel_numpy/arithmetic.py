"""All that the evaluator does to numbers. A subclass may carry more than a value in each."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from accel_numpy import fetches
from accel_sdk import ir

_PerAxis: TypeAlias = tuple[Any, ...]
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}
_BLOCK = 512  # terms of a partial sum


def _partial_sums(terms: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
    """With blocks of each long axis added up. NumPy sums pairwise only along memory."""
    for axis in axes:
        blocks = terms.shape[axis] // _BLOCK
        if blocks > 1 and terms.strides[axis] != terms.itemsize:
            whole, tail = np.split(terms, [blocks * _BLOCK], axis)
            shape = (*terms.shape[:axis], blocks, _BLOCK, *terms.shape[axis + 1 :])
            terms = np.concatenate([whole.reshape(shape).sum(axis + 1), tail], axis)
    return terms


class Arithmetic:
    """NumPy's own arithmetic.

    The evaluator only moves, masks and broadcasts numbers, so they may be of any dtype, structured
    ones included, as long as `plain` gives the integers and truths that steer it.
    """

    def number(self, value: Any) -> Any:
        """From an exact NumPy scalar or array."""
        return value

    def plain(self, number: Any) -> Any:
        """To the NumPy value of an index, a bound or a condition."""
        return number

    def operation(self, node: ir.Apply) -> Callable[..., Any]:
        """The function of a primitive's operands. A ufunc may be given its `out` as well."""
        return ir.PRIMITIVES[node.op].numpy

    def cast(self, node: ir.Cast, operand: Any) -> Any:
        return ir.convert(operand, node.dtype)

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        if not condition.ndim:
            return then if condition else otherwise
        return np.where(condition, then, otherwise)

    def sample(
        self,
        node: ir.Sample,
        image: NDArray[Any],
        index: _PerAxis,
        at: _PerAxis,
        fill: Any,
    ) -> Any:
        """A texture read. `index` is that of its origin in `image`: plain, and in range."""
        return ir.sample(node.sampler, node.dtype, image, index, at, fill)

    def reduce(self, node: ir.Reduce, terms: NDArray[Any], count: int, earlier: Any) -> Any:
        """Combines the last `count` axes of `terms`, and the `earlier` result unless it is None."""
        axes = tuple(range(terms.ndim - count, terms.ndim))
        if node.op == "add" and node.dtype.kind == "f" and not terms.flags.c_contiguous:
            terms = _partial_sums(terms, axes)
        result = _UFUNCS[node.op].reduce(terms, axes, node.dtype)
        return result if earlier is None else _UFUNCS[node.op](earlier, result)

    def search(
        self, node: ir.Reduce, terms: NDArray[Any], first: int, earlier: Any
    ) -> tuple[Any, Any]:
        """The position, counted from `first`, and value of the extreme along the last axis."""
        find, beats = (terms.argmax, np.greater) if node.op == "argmax" else (terms.argmin, np.less)
        position = np.asarray(find(-1))
        rows = np.arange(0, terms.size, terms.shape[-1]).reshape(position.shape)
        best = terms.take(rows + position)
        if earlier is None:
            return position + first, best
        wins = beats(best, earlier[1]) | ((best != best) & (earlier[1] == earlier[1]))
        return np.where(wins, position + first, earlier[0]), np.where(wins, best, earlier[1])

    def product(self, left: NDArray[Any], right: NDArray[Any], earlier: Any) -> Any:
        """The matrix product, plus the `earlier` one unless that is None."""
        result = left @ right
        return result if earlier is None else np.add(result, earlier, out=result)

    def atomic(self, node: ir.Atomic, memory: NDArray[Any], at: NDArray[Any], terms: Any) -> None:
        _UFUNCS[node.op].at(memory, at, terms)

    def fetch(self, node: ir.Fetch, memory: NDArray[Any], at: NDArray[Any], *operands: Any) -> Any:
        """The old value for each of `at`. `operands` are what it expects, if any, and its value."""
        if node.op == "cas":
            return fetches.compare_and_swap(memory, at, *operands)
        if node.op == "exchange":
            return fetches.exchange(memory, at, *operands)
        return fetches.combine(_UFUNCS[node.op], memory, at, *operands)
