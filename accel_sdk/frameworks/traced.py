"""A call in a framework's graph. The graph carries the arrays, and the other values stay here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from accel_sdk.frameworks.operation import Operation
from accel_sdk.frameworks.shapes import Shaped, infer


class TracedOperation:
    """Among `leaves` and `results`, a `Shaped` marks the place of each array."""

    def __init__(
        self, operation: Operation, leaves: Sequence[Any], example: Callable[[Any], int] = int
    ) -> None:
        self.operation, self.leaves = operation, leaves
        self.tree, self.results = infer(operation, leaves, example)


def arrays_among(template: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The values at the marked places."""
    return [value for leaf, value in zip(template, values, strict=True) if type(leaf) is Shaped]


def filled(template: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """`template`, with `arrays` at the marked places."""
    pending = iter(arrays)
    return [next(pending) if type(leaf) is Shaped else leaf for leaf in template]


def spread(template: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """`arrays` at the marked places, and None at the others."""
    return filled([leaf if type(leaf) is Shaped else None for leaf in template], arrays)
