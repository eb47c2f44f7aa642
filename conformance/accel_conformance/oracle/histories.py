"""Checks the old values that atomics gave, in a way that accepts any order.

Each update finds the element's first value or what another update left, and no two find the same
one. So the values found, with the last, are the values left, with the first. That makes a
counter's slots a permutation, and lets exactly one of several rival `cas` win.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from accel_conformance.oracle.compare import ConformanceError


class History(NamedTuple):
    """Update `i` applied `op` to element `at[i]`, and found `old[i]` there."""

    op: str  # as in the name of the atomic
    first: NDArray[Any]
    last: NDArray[Any]
    at: NDArray[Any]
    expected: NDArray[Any]
    value: NDArray[Any]
    old: NDArray[Any]


def _bits(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"u{values.itemsize}")


def _left(history: History) -> Any:
    op, _, _, _, expected, value, old = history
    if op == "cas":
        return np.where(_bits(old) == _bits(expected), value, old)
    ufuncs: dict[str, Any] = {"add": np.add, "min": np.minimum, "max": np.maximum}
    return value if op == "exchange" else ufuncs[op](old, value)


def check_history(what: str, history: History) -> None:
    places = np.concatenate([history.at, np.arange(len(history.first))])
    found, left = (
        values[np.lexsort((_bits(values), places))]
        for values in map(np.hstack, ((history.old, history.last), (_left(history), history.first)))
    )
    if (wrong := _bits(found) != _bits(left)).any():
        n = wrong.argmax()
        raise ConformanceError(
            f"{what}: no order of atomic_{history.op} on element {np.sort(places)[n]} gives these "
            f"old values: sorted, they have {found[n]!s} where the updates left {left[n]!s}"
        )
