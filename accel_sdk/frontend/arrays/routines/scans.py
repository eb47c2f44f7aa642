"""Work along an axis: running totals, differences, searches and filters."""

import math

import numpy as np

from accel_sdk.frontend.arrays.routines.intrinsics import complex_of, parallel, precedes

_BLOCK = 256  # elements that one iteration of a scan takes
_LONG_LINE, _FEW_LINES = 8192, 256  # which are worth cutting into blocks


def diff(a, n=1, axis=-1):
    assert n >= 0, "the order must not be negative"
    a = np.asarray(a)
    for _ in tuple(range(n)):
        before = (slice(None),) * (axis % a.ndim)
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def gradient(f, spacing=1.0, *, axis=None):
    if axis is None:
        found = [np.gradient(f, spacing, axis=n) for n in range(f.ndim)]
        return tuple(found) if f.ndim > 1 else found[0]
    assert np.ndim(spacing) == 0, "in a kernel the spacing must be one number"
    x = np.moveaxis(f, axis, 0).astype(np.result_type(f, 1.0))
    assert x.shape[0] > 1, "`np.gradient` needs at least two elements along the axis"
    result = np.empty_like(f, x.dtype)
    y = np.moveaxis(result, axis, 0)
    y[1:-1] = (x[2:] - x[:-2]) / (2.0 * spacing)
    y[0], y[-1] = (x[1] - x[0]) / spacing, (x[-1] - x[-2]) / spacing
    return result


def _scan(x, out, op):
    """Along the last axis."""
    # A block's own product may overflow where the running one, after a zero, does not.
    in_order = op is np.multiply and x.dtype.kind in "fc"
    if not in_order and x.shape[-1] > _LONG_LINE and math.prod((1, *x.shape[:-1])) <= _FEW_LINES:
        _scan_in_blocks(x, out, op, 2)
    else:
        _scan_lines(x, out, op)


def _scan_lines(x, out, op):
    n = x.shape[-1]
    for i in parallel(x.shape[:-1]):
        _scan_from(x[(*i, 0)] if n > 0 else x.dtype.type(0), x[i], out[i], 1, n, op)
        if n > 0:
            out[(*i, 0)] = x[(*i, 0)]


def _scan_in_blocks(x, out, op, levels):
    """Each block starts from the total of those before, which is a scan of the blocks' totals."""
    n = x.shape[-1]
    shape = (*x.shape[:-1], (n + _BLOCK - 1) // _BLOCK)
    totals, ends = np.empty(shape, x.dtype), np.empty(shape, x.dtype)
    for *i, k in parallel(shape):
        totals[(*i, k)] = _total(x[tuple(i)][k * _BLOCK : (k + 1) * _BLOCK], op)
    if levels > 1:
        _scan_in_blocks(totals, ends, op, levels - 1)
    else:
        _scan_lines(totals, ends, op)
    for *i, k in parallel(shape):
        line, result, start = x[tuple(i)], out[tuple(i)], k * _BLOCK
        result[start] = first = op(ends[(*i, max(k - 1, 0))], line[start]) if k else line[start]
        _scan_from(first, line, result, start + 1, min(start + _BLOCK, n), op)


def _total(x, op):
    if op is np.add and x.dtype.kind == "c":
        return complex_of(_total(x.real, op), _total(x.imag, op))
    total = op.reduce(x, dtype=x.dtype)
    # A sum starts from +0, but a running total of nothing but -0 is -0.
    if op is np.add and x.dtype.kind == "f" and total == 0 and np.signbit(x).all():
        total = -(0 - total)  # unlike `-total`, this has the slope 1
    return total


def _scan_from(total, x, out, start, stop, op):
    for k in range(start, stop):
        total = op(total, x[k])
        out[k] = total


def accumulate(op, array, axis=0, dtype=None):
    x = np.asarray(array)
    if dtype is None and (op is np.add or op is np.multiply):
        dtype = np.sum(np.zeros(1, x.dtype)).dtype
    x = x if dtype is None else x.astype(dtype)
    result = np.empty_like(x)
    _scan(np.moveaxis(x, axis, -1), np.moveaxis(result, axis, -1), op)
    return result


def cumsum(a, axis=None, dtype=None):
    return np.add.accumulate(np.ravel(a) if axis is None else a, axis or 0, dtype)


def cumprod(a, axis=None, dtype=None):
    return np.multiply.accumulate(np.ravel(a) if axis is None else a, axis or 0, dtype)


def flatnonzero(a):
    mask = np.ravel(a).astype(bool)
    blocks = (len(mask) + _BLOCK - 1) // _BLOCK
    counts, found = np.zeros(blocks + 1, np.int64), np.empty(len(mask), np.int64)
    for k in parallel(blocks):
        counts[k + 1] = np.count_nonzero(mask[k * _BLOCK : (k + 1) * _BLOCK])
    starts = np.cumsum(counts)
    for k in parallel(blocks):
        at = starts[k]
        for i in range(k * _BLOCK, min((k + 1) * _BLOCK, len(mask))):
            if mask[i]:
                found[at] = i
                at += 1
    return found[: starts[blocks]]


def unravel_index(indices, shape):
    flat = np.int64(indices)
    assert np.all((flat >= 0) & (flat < math.prod(shape))), "an index is past the array's end"
    return _unravelled(flat, shape)


def _unravelled(flat, shape):
    return tuple([flat // math.prod((1, *shape[n + 1 :])) % shape[n] for n in range(len(shape))])


def nonzero(a):
    return (np.flatnonzero(a),) if np.ndim(a) == 1 else _unravelled(np.flatnonzero(a), np.shape(a))


def argwhere(a):
    return np.stack(np.nonzero(a), 1)


def searchsorted(a, v, side="left"):
    if np.ndim(v):
        values = np.asarray(v)
        found = np.empty(values.shape, np.int64)
        for i in parallel(values.shape):
            found[i] = np.searchsorted(a, values[i], side)
        return found
    assert side in ("left", "right"), '`side` is "left" or "right"'
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        item = a[min(max(middle, 0), len(a) - 1)]
        is_past = precedes(item, v) if side == "left" else not precedes(v, item)
        low, high = middle + 1 if is_past else low, high if is_past else middle
    return np.int64(low)


def digitize(x, bins, right=False):
    assert bins[0] <= bins[-1], "in a kernel the bins must be in increasing order"
    return np.searchsorted(bins, x, "left" if right else "right")


def interp(x, xp, fp, left=None, right=None):
    at, values = np.asarray(xp, np.float64), np.asarray(fp, np.result_type(fp, np.float64))
    assert at.shape == values.shape, "`xp` and `fp` must have the same length"
    k = np.clip(np.searchsorted(at, x, "right") - 1, 0, len(at) - 1)
    after = np.minimum(k + 1, len(at) - 1)
    slope = (values[after] - values[k]) / (at[after] - at[k])
    y = np.where((x == at[k]) & ~np.isfinite(slope), values[k], slope * (x - at[k]) + values[k])
    y = np.where(x < at[0], values[0] if left is None else left, y)
    return np.where(x > at[-1], values[-1] if right is None else right, y)


def correlate(a, v, mode="valid"):
    if len(a) < len(v):
        return _slid(v.conj(), a, mode)[::-1]
    return _slid(a, v.conj(), mode)


def convolve(a, v, mode="full"):
    a, v = np.asarray(a), np.asarray(v)
    return _slid(v, a[::-1], mode) if len(a) < len(v) else _slid(a, v[::-1], mode)


def _slid(x, taps, mode):
    assert mode in ("full", "same", "valid"), '`mode` is "full", "same" or "valid"'
    m = len(taps)
    if mode != "valid":
        x = np.pad(x, m - 1 if mode == "full" else (m // 2, (m - 1) // 2))
    return np.lib.stride_tricks.sliding_window_view(x, m) @ taps
