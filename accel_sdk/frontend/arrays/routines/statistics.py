"""Means, spreads and histograms, and Python's own reductions."""

import numpy as np

from accel_sdk.frontend.arrays.routines.intrinsics import count, parallel


def mean(a, axis=None, dtype=None, *, keepdims=False):
    a = np.asarray(a)
    if dtype is None and a.dtype.kind in "iub":
        dtype = np.float64
    found = np.sum(a, axis, dtype, keepdims=keepdims) / count(a, axis)
    return found if dtype is None or found.dtype == dtype else found.astype(dtype)


def var(a, axis=None, dtype=None, *, ddof=0, keepdims=False):
    a = np.asarray(a)
    gap = a - np.mean(a, axis, dtype, keepdims=axis is not None)
    squares = gap.real**2 + gap.imag**2 if np.iscomplexobj(gap) else gap**2
    return np.sum(squares, axis, keepdims=keepdims) / max(count(a, axis) - ddof, 0)


def std(a, axis=None, dtype=None, *, ddof=0, keepdims=False):
    return np.sqrt(np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def average(a, axis=None, weights=None, *, keepdims=False):
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    each = np.asarray(weights, np.result_type(np.asarray(a), np.asarray(weights), 1.0))
    if each.ndim != np.ndim(a):
        each = np.moveaxis(each[(...,) + (None,) * (np.ndim(a) - 1)], 0, axis)
    return np.sum(a * each, axis, keepdims=keepdims) / np.sum(each, axis, keepdims=keepdims)


def ptp(a, axis=None, *, keepdims=False):
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def count_nonzero(a, axis=None, *, keepdims=False):
    return np.sum(np.asarray(a, bool), axis, keepdims=keepdims)


def nansum(a, axis=None, *, keepdims=False):
    return np.sum(np.where(np.isnan(a), 0, a), axis, keepdims=keepdims)


def nanmax(a, axis=None, *, keepdims=False):
    return (
        -np.nanmin(-a, axis, keepdims=keepdims)
        if a.dtype.kind == "f"
        else np.max(a, axis, keepdims=keepdims)
    )


def nanmin(a, axis=None, *, keepdims=False):
    if a.dtype.kind != "f":
        return np.min(a, axis, keepdims=keepdims)
    least = np.min(np.where(np.isnan(a), np.inf, a), axis, keepdims=keepdims)
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, least)


def trapezoid(y, x=None, dx=1.0, axis=-1):
    values = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return np.sum(dx * (values[..., 1:] + values[..., :-1]) / 2.0, -1)


def nanmean(a, axis=None, *, keepdims=False):
    total = np.nansum(a, axis, keepdims=keepdims)
    return total / np.sum(~np.isnan(a), axis, keepdims=keepdims).astype(total.dtype)


def cov(m, y=None, rowvar=True, bias=False, ddof=None):
    x = np.atleast_2d(m).T if not rowvar and m.ndim > 1 else np.atleast_2d(m)
    if y is not None:
        x = np.vstack((x, y if rowvar or y.ndim == 1 else y.T))
    x = x.astype(np.result_type(x, np.float64))
    x = x - np.mean(x, 1, keepdims=True)
    freedom = x.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    found = x @ x.T.conj() / max(freedom, 0)
    return found[0, 0] if len(x) == 1 else found


def corrcoef(x, y=None, rowvar=True):
    c = np.cov(x, y, rowvar)
    if np.ndim(c) == 0:
        return c / c
    deviation = np.sqrt(np.diag(c).real)
    found = c / deviation[:, None] / deviation
    return found if np.iscomplexobj(c) else np.clip(found, -1, 1)


def bincount(x, weights=None, minlength=0):
    assert minlength > 0, (
        "in a kernel `bincount` needs a `minlength` that is greater than every value"
    )
    totals = np.zeros(minlength, np.int64 if weights is None else np.float64)
    for i in parallel(len(x)):
        totals[x[i]] += 1 if weights is None else weights[i]
    return totals


def histogram(a, bins=10, range=None, density=False, weights=None):
    x = np.ravel(a)
    terms = None if weights is None else np.ravel(weights)
    if np.ndim(bins):
        edges = np.asarray(bins)
    else:
        low, high = (x.min(), x.max()) if range is None else range
        wide = np.result_type(low, high, x, 1.0)
        half = np.where(low == high, wide.type(0.5), wide.type(0))
        edges = np.linspace(wide.type(low) - half, wide.type(high) + half, bins + 1)
    assert edges.size > 1, "a histogram needs at least one bin"
    totals = np.zeros(len(edges) - 1, np.int64 if weights is None else terms.dtype)
    first, last, top = edges[0], edges[-1], len(totals) - 1
    scale = len(totals) / (last - first)
    for i in parallel(len(x)):
        value = x[i]
        if first <= value <= last:
            if np.ndim(bins):
                k = int(np.searchsorted(edges, value, "right")) - 1
            else:  # rounding may have put it one bin off
                k = max(min(int((value - first) * scale), top), 0)
                k = k - int(value < edges[k]) + int(value >= edges[k + 1])
            totals[max(min(k, top), 0)] += 1 if weights is None else terms[i]
    return totals / np.diff(edges) / totals.sum() if density else totals, edges


def python_sum(iterable, start=0):
    if isinstance(iterable, np.ndarray):
        return start + np.sum(iterable, 0)
    for item in iterable:
        start = start + item
    return start


def python_any(iterable):
    return bool(np.any(iterable)) if isinstance(iterable, np.ndarray) else any(x for x in iterable)


def python_all(iterable):
    return bool(np.all(iterable)) if isinstance(iterable, np.ndarray) else all(x for x in iterable)
