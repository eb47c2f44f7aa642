"""Atomics that give the old value, for many lanes at once. Each returns what its lanes saw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _runs(at: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The lanes sorted by position, and the start and length of each position's run of them."""
    order = np.argsort(at, kind="stable")
    places = at[order]
    starts = np.flatnonzero(np.r_[True, places[1:] != places[:-1]])
    return order, starts, np.diff(starts, append=len(at))


def combine(ufunc: np.ufunc, memory: NDArray[Any], at: NDArray[Any], terms: Any) -> NDArray[Any]:
    """Each run is a row to accumulate along, so floats round as they would one at a time."""
    order, starts, lengths = _runs(at)
    old, classes = np.empty(len(at), memory.dtype), np.frexp(lengths)[1]
    for size in np.unique(classes):  # runs within a factor of two, so that padding costs little
        first, counts = starts[classes == size], lengths[classes == size]
        turns, places = np.arange(counts.max()), at[order[first]]
        lanes, real = order.take(first[:, None] + turns, mode="clip"), turns < counts[:, None]
        rows = ufunc.accumulate(np.column_stack([memory[places], terms[lanes]]), 1, memory.dtype)
        old[lanes[real]] = rows[:, :-1][real]
        memory[places] = rows[np.arange(len(rows)), counts]
    return old


def exchange(memory: NDArray[Any], at: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    order, starts, lengths = _runs(at)
    old, first, last = np.empty_like(values), order[starts], order[starts + lengths - 1]
    old[order[1:]] = values[order[:-1]]
    old[first] = memory[at[first]]
    memory[at[last]] = values[last]
    return old


def compare_and_swap(
    memory: NDArray[Any], at: NDArray[Any], expected: NDArray[Any], values: NDArray[Any]
) -> NDArray[Any]:
    """Lanes that would change nothing go first. Of the others, the first at each position wins."""
    old: NDArray[Any] = memory[at]
    seen, wanted, new = (each.view(f"u{memory.itemsize}") for each in (old, expected, values))
    rivals = np.flatnonzero((seen == wanted) & (seen != new))
    winners = rivals[np.unique(at[rivals], return_index=True)[1]]
    memory[at[winners]] = values[winners]
    old[rivals] = memory[at[rivals]]
    old[winners] = expected[winners]
    return old
