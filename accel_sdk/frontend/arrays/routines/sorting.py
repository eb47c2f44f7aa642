"""A stable merge sort in the kernel language, and what the host does in its place."""

import concurrent.futures
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk.frontend.arrays.routines.intrinsics import parallel, precedes

_RUN = 16  # elements that are ranked by counting, and that one iteration merges
_WORTH_A_THREAD = 1 << 17  # elements


def _merged(keys, order, width, to_keys, to_order):
    """Merges neighbouring runs. Each iteration finds where its part starts by a binary search."""
    n = keys.shape[-1]
    for *row, part in parallel(keys.shape[:-1], (n + _RUN - 1) // _RUN):
        first = part * _RUN
        start = first - first % (2 * width)
        middle, stop = min(start + width, n), min(start + 2 * width, n)
        line = keys[tuple(row)]
        left, high = max(start, first - stop + middle), min(first, middle)
        while left < high:
            guess = (left + high) >> 1
            if precedes(line[middle + first - guess - 1], line[guess]):
                high = guess
            else:
                left = guess + 1
        right = middle + first - left
        for at in range(first, min(first + _RUN, n)):
            x, y = line[min(left, n - 1)], line[min(right, n - 1)]
            takes_right = (left >= middle) | ((right < stop) & precedes(y, x))
            to_keys[(*row, at)] = y if takes_right else x
            if order is not None:
                to_order[(*row, at)] = order[(*row, right if takes_right else left)]
            left, right = left + int(not takes_right), right + int(takes_right)


def _sorted(x, wants_order):
    """Along the last axis: the keys, or where each came from."""
    n = x.shape[-1]
    keys, order = np.empty_like(x), np.empty(x.shape, np.int64) if wants_order else None
    for *row, k in parallel(x.shape):
        line, first = x[tuple(row)], k - k % _RUN
        rank = first + sum(
            precedes(line[j], line[k]) | ((j < k) & ~precedes(line[k], line[j]))
            for j in range(first, min(first + _RUN, n))
        )
        keys[(*row, rank)] = line[k]
        if wants_order:
            order[(*row, rank)] = k
    if n > _RUN:
        spare, spare_order, width = (
            np.empty_like(keys),
            np.empty_like(order) if wants_order else None,
            _RUN,
        )
        while width < n:
            _merged(keys, order, width, spare, spare_order)
            keys, spare, width = spare, keys, 2 * width
            if wants_order:
                order, spare_order = spare_order, order
    return order if wants_order else keys


def sort_into(a, axis, out):
    np.moveaxis(out, axis, -1)[...] = _sorted(np.moveaxis(a, axis, -1), False)


def argsort_into(a, axis, out):
    np.moveaxis(out, axis, -1)[...] = _sorted(np.moveaxis(a, axis, -1), True)


def sort(a, axis=-1, kind=None, *, stable=None):
    x = np.ravel(a) if axis is None else np.asarray(a)
    result = np.empty_like(x)
    sort_into(x, axis or 0, result)
    return result


def argsort(a, axis=-1, kind=None, *, stable=None):
    x = np.ravel(a) if axis is None else np.asarray(a)
    result = np.empty(x.shape, np.int64)
    argsort_into(x, axis or 0, result)
    return result


def sort_by_order(a, axis=-1, kind=None, *, stable=None):
    x = np.ravel(a) if axis is None else np.asarray(a)
    return np.take_along_axis(x, np.argsort(x, axis or 0), axis or 0).copy()


def sort_in_place(a, axis=-1, kind=None, *, stable=None):
    a[...] = np.sort(a, axis)


def median(a, axis=None, *, keepdims=False):
    x = np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, -1))
    n = x.shape[-1]
    assert x.shape[-1] > 0, "there are no values to take the median of"
    found = np.mean(x[..., (n - 1) // 2 : n // 2 + 1], -1)
    if x.dtype.kind == "f":
        found = np.where(np.isnan(x[..., -1]), np.nan, found)
    if keepdims:
        return np.reshape(found, (1,) * np.ndim(a)) if axis is None else np.expand_dims(found, axis)
    return found


def quantile(a, q, axis=None):
    x = np.moveaxis(np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, -1)), -1, 0)
    assert x.shape[0] > 0, "there are no values to take a quantile of"
    assert np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)), (
        "a quantile must be from 0 to 1, and a percentile from 0 to 100"
    )
    place = np.asarray(q, np.float64) * (len(x) - 1)
    below = np.asarray(np.floor(place), np.int64)
    share = np.asarray(place - below, np.result_type(x, np.asarray(q) if np.ndim(q) else q, 1.0))
    low, high = (x[at].astype(share.dtype) for at in (below, np.minimum(below + 1, len(x) - 1)))
    found = low + (high - low) * share[(...,) + (None,) * (x.ndim - 1)]
    return np.where(np.isnan(x[-1]), np.nan, found)


def percentile(a, q, axis=None):
    return np.quantile(a, np.asarray(q) / 100 if np.ndim(q) else q / 100, axis)


def unique(ar):
    x = np.sort(ar, None)
    is_first = np.ones(len(x), bool)
    is_first[1:] = precedes(x[:-1], x[1:])
    return x[is_first]


def sort_on_host(a: NDArray[Any], axis: int, out: NDArray[Any]) -> None:
    """NumPy sorts in vectors, but on one core. So each core gets a range of the values, or rows."""
    out[...] = a
    parts = [np.moveaxis(out, axis, -1)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with concurrent.futures.ThreadPoolExecutor(cores) as pool:
        while 2 * len(parts) <= (cores or 1) and parts[0].size >= 2 * _WORTH_A_THREAD:
            parts = [half for halves in pool.map(_halved, parts) for half in halves]
        list((pool.map if parts[1:] else map)(np.ndarray.sort, parts))


def _halved(x: NDArray[Any]) -> list[NDArray[Any]]:
    while x.ndim > 1 and len(x) == 1:
        x = x[0]
    if x.ndim == 1:
        x.partition(len(x) // 2)
    return np.array_split(x, [len(x) // 2])


def argsort_on_host(a: NDArray[Any], axis: int, out: NDArray[Any]) -> None:
    out[...] = np.argsort(a, axis, kind="stable")
