"""Iterations as lanes of an array: one NumPy axis for each enclosing parallel or reduced axis."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Lanes: TypeAlias = tuple[int, ...]
Tile: TypeAlias = tuple[range, ...]
Mask: TypeAlias = NDArray[np.bool_] | None  # None stands for every lane

_EXACT = 2**40  # far enough from overflow that Python's integers and int64 agree


class Affine(NamedTuple):
    """The integer `first + steps · lane`, left unevaluated so that it can become a view's strides.

    `steps` has an entry for each of the outermost lane axes; any further ones are zero.
    """

    first: int
    steps: tuple[int, ...] = ()

    def plus(self, other: "Affine", times: int = 1) -> "Affine":
        pairs = itertools.zip_longest(self.steps, other.steps, fillvalue=0)
        return Affine(self.first + times * other.first, tuple([a + times * b for a, b in pairs]))

    def values(self, lanes: Lanes) -> Any:
        total: Any = np.int64(self.first)
        for axis, step in enumerate(self.steps):
            if step:
                ramp = np.arange(0, step * lanes[axis], step)
                total = total + ramp.reshape([-1 if n == axis else 1 for n in range(len(lanes))])
        return total


def affine(op: str, operands: list[Any]) -> Affine | None:
    """The result of a primitive on int64 operands, if they and it are affine."""
    if op not in ("add", "subtract", "multiply"):
        return None
    a, b = (Affine(int(x)) if isinstance(x, np.integer) else x for x in operands)
    if type(a) is not Affine or type(b) is not Affine or (op == "multiply" and a.steps and b.steps):
        return None
    if op == "multiply":
        result = Affine(0).plus(a, b.first) if a.steps else Affine(0).plus(b, a.first)
    else:
        result = a.plus(b, 1 if op == "add" else -1)
    return (
        result if result.steps and max(map(abs, (result.first, *result.steps))) < _EXACT else None
    )


def tiles(extents: Sequence[int], capacity: int) -> Iterator[Tile]:
    """Cuts a box into boxes of at most `capacity` lanes, keeping its last axes whole if it can."""
    cuts = []
    for extent in reversed(extents):
        if extent <= 0:
            return iter(())
        pieces = -(-extent // max(capacity, 1))
        size = -(-extent // pieces)
        cuts.append([range(start, min(start + size, extent)) for start in range(0, extent, size)])
        capacity //= size
    return itertools.product(*reversed(cuts))
