"""The dtypes and shapes that a kernel would return, from its translation. Nothing runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from accel_sdk.errors import UnsupportedError, UsageError
from accel_sdk.frameworks.operation import Operation
from accel_sdk.frameworks.trees import Tree, flatten
from accel_sdk.frontend import formulas, numbers
from accel_sdk.frontend.composites import mapped
from accel_sdk.frontend.interface import ReturnedArray, ReturnedNumber
from accel_sdk.runtime import discovery
from accel_sdk.runtime.launch.call import Call
from accel_sdk.runtime.launch.series import Series
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout, as_dtype
from accel_sdk.runtime.memory.storage import Storage

_ARITHMETIC: Mapping[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "negative": operator.neg,
    "maximum": max,
    "minimum": min,
}
_COMPARISONS: Mapping[str, Callable[..., Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


class Shaped:
    """An array with no contents. An extent may be a framework's symbol, which acts as an int."""

    def __init__(self, dtype: Any, shape: Sequence[Any]) -> None:
        self.dtype, self.shape = np.dtype(dtype), tuple(shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{[*self.shape]}"


def check_pure(operation: Operation, leaves: Sequence[Any]) -> None:
    """Refuses a kernel that writes to an argument or returns nothing."""
    _bound(operation, leaves, int)


def infer(
    operation: Operation, leaves: Sequence[Any], example: Callable[[Any], int] = int
) -> tuple[Tree, list[Any]]:
    """The result's structure and leaves. In both directions, a `Shaped` stands for an array.

    `example` gives a value that a symbolic extent may have.
    """
    call, arguments = _bound(operation, leaves, example)
    translation = call.variant.translation
    for condition, _ in translation.conditions:
        bool(_evaluate(condition, arguments))  # the framework records this as a guard
    for each in translation.interface.allocations:
        if each.name in translation.interface.outputs:
            arguments[each.name] = Shaped(each.dtype, [_evaluate(n, arguments) for n in each.shape])

    def shaped(part: Any) -> Any:
        if isinstance(part, ReturnedArray) and part.lengths:
            raise UnsupportedError(
                f"the shape that {call.name} returns depends on its arrays' contents, so it "
                "cannot be traced: return an array of a fixed size, and a count"
            )
        return arguments[part.array] if isinstance(part, ReturnedArray | ReturnedNumber) else part

    result = mapped(translation.interface.result, shaped, (ReturnedArray, ReturnedNumber))
    return flatten(result, results := list[Any]()), results


def _bound(
    operation: Operation, leaves: Sequence[Any], example: Callable[[Any], int]
) -> tuple[Call, dict[str, Any]]:
    """A call on arrays that take no memory, and its arguments with each `Shaped` put back."""
    kernel, device, originals = operation.kernel, discovery.default(), dict[Storage, Shaped]()

    def placeholder(leaf: Shaped) -> Array:
        layout = Layout.dense(Storage(device), as_dtype(leaf.dtype), (*map(example, leaf.shape),))
        layout.storage.reserve(layout.nbytes)
        originals[layout.storage] = leaf
        return Array(layout)

    step = operation.apply(
        kernel.bind, [placeholder(x) if type(x) is Shaped else x for x in leaves]
    )
    for name, value in step.arguments.items():
        if isinstance(value, Array) and value.layout.storage in originals:
            if value.layout in step.writes:
                raise UsageError(
                    f"{kernel.name} writes to `{name}`, but as_torch and as_jax take only kernels "
                    f"that return their results: write to {name}.copy(), and return that"
                )
    call = step.first if isinstance(step, Series) else step
    if call.variant.translation.interface.result is None:
        raise UsageError(
            f"{kernel.name} returns nothing, but as_torch and as_jax take only kernels that "
            "return their results"
        )
    return call, {
        name: originals.get(value.layout.storage, value) if isinstance(value, Array) else value
        for name, value in call.arguments.items()
    }


def _evaluate(formula: formulas.Formula, arguments: Mapping[str, Any]) -> Any:
    """Like `formulas.evaluate`, but a symbol is fixed at its value only where it has to be."""
    match formula:
        case formulas.Contiguous():
            return True
        case formulas.Choose(condition, then, otherwise):
            return _evaluate(then if _evaluate(condition, arguments) else otherwise, arguments)
        case formulas.Marked(value):
            return _evaluate(value, arguments)
        case formulas.Convert(value, to):
            own = _evaluate(value, arguments)
            is_kept = to == numbers.INT and not numbers.is_number(own)
            return own if is_kept else numbers.cast(_fixed(own), to)
        case formulas.Compute(op, args):
            values = [_evaluate(arg, arguments) for arg in args]
            known = [value for value in values if numbers.is_number(value)]
            if len(known) < len(values) and {*map(type, known)} <= {int}:
                if op in _ARITHMETIC:
                    return _ARITHMETIC[op](*values)
                if op in _COMPARISONS:
                    return bool(_COMPARISONS[op](*values))
            return numbers.compute(op, *map(_fixed, values))
    return formulas.evaluate(formula, arguments)


def _fixed(value: Any) -> Any:
    return value if numbers.is_number(value) else int(value)
