"""NumPy's functions that are written in the kernel language, with NumPy's names and parameters."""

import math

import numpy as np

from accel_sdk.frontend.callees import Builtin

parallel = Builtin("parallel")
_BLOCK = 1024  # elements that one iteration of a scan takes


def count(a, axis=None):
    """How many elements each result of a reduction has. The translator works it out."""


def from_indices(a, axis, extent, mode, before):
    """`a`, continued past its ends along `axis`, as `np.pad` does. Likewise."""


# Functions of numbers, which serve arrays too.


def positive(x):
    return +x


def conjugate(x):
    return complex_of(x.real, -x.imag) if np.iscomplexobj(x) else +x


def complex_of(real, imag):
    """The translator pairs them."""


def angle(z, deg=False):
    radians = np.arctan2(np.imag(z), np.real(z))
    return np.degrees(radians) if deg else radians


def square(x):
    return x * x


def reciprocal(x):
    return 1 / x if np.result_type(x).kind in "fc" else np.result_type(x).type(1 / x)


def float_power(x1, x2):
    return np.power(np.result_type(x1, x2, np.float64).type(x1), x2)


def degrees(x):
    return x * (180 / np.pi)


def radians(x):
    return x * (np.pi / 180)


def logical_not(x):
    return ~np.bool_(x)


def logical_and(x1, x2):
    return np.bool_(x1) & np.bool_(x2)


def logical_or(x1, x2):
    return np.bool_(x1) | np.bool_(x2)


def logical_xor(x1, x2):
    return np.bool_(x1) ^ np.bool_(x2)


def fmax(x1, x2):
    return np.where(np.isnan(x2) | (x1 >= x2), x1, x2)


def fmin(x1, x2):
    return np.where(np.isnan(x2) | (x1 <= x2), x1, x2)


def signbit(x):
    return np.copysign(1, x) < 0


def heaviside(x1, x2):
    return np.where(x1 == 0, x2, np.maximum(np.sign(x1), 0))


def logaddexp(x1, x2):
    gap = np.where(x1 == x2, 0, -np.abs(x1 - x2))
    return np.maximum(x1, x2) + np.log1p(np.exp(gap))


def sinc(x):
    y = np.pi * np.where(x == 0, 1e-20, x)
    return np.sin(y) / y


def divmod(x1, x2):
    return x1 // x2, x1 % x2


def around(a, decimals=0):
    if np.iscomplexobj(a):
        return complex_of(np.round(a.real, decimals), np.round(a.imag, decimals))
    if np.result_type(a).kind != "f":
        return +a if decimals >= 0 else np.result_type(a).type(np.round(a * 1.0, decimals))
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


def clip(a, a_min=None, a_max=None, *, min=None, max=None):
    low, high = a_min if min is None else min, a_max if max is None else max
    raised = +a if low is None else np.maximum(a, low)
    return raised if high is None else np.minimum(raised, high)


def nan_to_num(x, *, nan=0.0, posinf=None, neginf=None):
    if np.iscomplexobj(x):
        parts = [np.nan_to_num(p, nan=nan, posinf=posinf, neginf=neginf) for p in (x.real, x.imag)]
        return complex_of(*parts)
    if np.result_type(x).kind != "f":
        return +x
    most = np.finfo(np.result_type(x)).max
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, high, low), x))


def isclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False):
    close = ((np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def allclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False):
    return np.all(np.isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1, a2):
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.asarray(a1) == a2))


def polyval(p, x):
    y = np.zeros_like(x) if np.ndim(x) else 0
    for coefficient in tuple(np.asarray(p)):
        y = y * x + coefficient
    return y


# Constructors.


def linspace(start, stop, num=50, endpoint=True, retstep=False, dtype=None):
    wide = np.result_type(start, stop, 1.0)
    first, last = wide.type(start), wide.type(stop)
    at = np.arange(num).reshape((num,) + (1,) * np.ndim(last - first))
    step = (last - first) / max(num - 1 if endpoint else num, 1)
    y = at.astype(wide) * step + first
    if endpoint:
        y = np.where((at == num - 1) & (num > 1), last, y)
    if dtype is not None:
        y = (np.floor(y) if np.dtype(dtype).kind in "iu" else y).astype(dtype)
    return (y, step) if retstep else y


def logspace(start, stop, num=50, endpoint=True, base=10.0, dtype=None):
    y = base ** np.linspace(start, stop, num, endpoint)
    return y if dtype is None else y.astype(dtype)


def tri(N, M=None, k=0, dtype=float):
    return (np.arange(N)[:, None] + k >= np.arange(N if M is None else M)).astype(dtype)


def eye(N, M=None, k=0, dtype=float):
    return (np.arange(N)[:, None] + k == np.arange(N if M is None else M)).astype(dtype)


def identity(n, dtype=float):
    return np.eye(n, dtype=dtype)


def tril(m, k=0):
    return np.where(np.tri(m.shape[-2], m.shape[-1], k, bool), m, m.dtype.type(0))


def triu(m, k=0):
    return np.where(np.tri(m.shape[-2], m.shape[-1], k - 1, bool), m.dtype.type(0), m)


def diag(v, k=0):
    v = np.asarray(v)
    if v.ndim != 1:
        return np.diagonal(v, k)
    square = np.zeros((len(v) + abs(k), len(v) + abs(k)), v.dtype)
    np.diagonal(square, k)[...] = v
    return square


def fill_diagonal(a, val):
    assert a.ndim == 2, "in a kernel `fill_diagonal` takes a matrix"
    np.diagonal(a)[...] = val


def indices(dimensions, dtype=int):
    return np.stack(np.meshgrid(*[np.arange(n, dtype=dtype) for n in dimensions], indexing="ij"))


def fromfunction(function, shape, *, dtype=float):
    return function(*np.meshgrid(*[np.arange(n, dtype=dtype) for n in shape], indexing="ij"))


def diag_indices(n, ndim=2):
    return (np.arange(n),) * ndim


def tril_indices(n, k=0, m=None):
    return np.nonzero(np.tri(n, m, k, bool))


def triu_indices(n, k=0, m=None):
    return np.nonzero(~np.tri(n, m, k - 1, bool))


def _window(length, weights):
    turn = np.pi * np.arange(1 - length, length, 2) / max(length - 1, 1)
    return sum([weight * np.cos(k * turn) for k, weight in enumerate(weights)], 0)


def hanning(M):
    return _window(M, (0.5, 0.5))


def hamming(M):
    return _window(M, (0.54, 0.46))


def blackman(M):
    return _window(M, (0.42, 0.5, 0.08))


def copyto(dst, src):
    dst[...] = src


# Arrangements.


def flatten(a):
    return np.reshape(a, -1).copy()


def flipud(m):
    return np.flip(m, 0)


def fliplr(m):
    return np.flip(m, 1)


def atleast_1d(a):
    return np.asarray(a)[(None,) * (1 - np.ndim(a))] if np.ndim(a) < 1 else np.asarray(a)


def atleast_2d(a):
    return np.asarray(a)[(None,) * (2 - np.ndim(a))] if np.ndim(a) < 2 else np.asarray(a)


def concatenate(arrays, axis=0, *, dtype=None):
    if axis is None:
        return np.concatenate([np.ravel(each) for each in arrays], dtype=dtype)
    parts = [np.moveaxis(each, axis, 0) for each in arrays]
    for part in parts:
        assert part.shape[1:] == parts[0].shape[1:], "the other axes must have the same extents"
    shape, along = np.shape(arrays[0]), axis % np.ndim(arrays[0])
    length = sum(len(part) for part in parts)
    wide = np.result_type(*parts) if dtype is None else dtype
    result = np.empty((*shape[:along], length, *shape[along + 1 :]), wide)
    start = 0
    for part in parts:
        np.moveaxis(result, axis, 0)[start : start + len(part)] = part
        start += len(part)
    return result


def hstack(tup):
    parts = [np.atleast_1d(each) for each in tup]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tup):
    return np.concatenate([np.atleast_2d(each) for each in tup])


def column_stack(tup):
    return np.concatenate([np.atleast_2d(x).T if np.ndim(x) < 2 else x for x in tup], 1)


def dstack(tup):
    parts = [np.atleast_2d(each) for each in tup]
    return np.concatenate([x[..., None] if x.ndim == 2 else x for x in parts], 2)


def split(ary, indices_or_sections, axis=0):
    n, before = ary.shape[axis], (slice(None),) * (axis % ary.ndim)
    if np.ndim(indices_or_sections):
        ends = [0, *indices_or_sections, n]
    else:
        assert ary.shape[axis] % indices_or_sections == 0, "the parts would not be equal"
        ends = [k * (n // indices_or_sections) for k in range(indices_or_sections + 1)]
    return [ary[(*before, slice(start, stop))] for start, stop in zip(ends, ends[1:])]  # noqa: B905, RUF007


def rot90(m, k=1):
    for _ in tuple(range(k % 4)):
        m = np.swapaxes(np.flip(m, 1), 0, 1)
    return m


def select(condlist, choicelist, default=0):
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def isin(element, test_elements):
    return np.any(np.asarray(element)[..., None] == np.ravel(test_elements), -1)


def append(arr, values, axis=None):
    return np.concatenate((arr, values), axis)


def pad(array, pad_width, mode="constant", *, constant_values=0):
    array, widths = np.asarray(array), pad_width if np.ndim(pad_width) else (pad_width,)
    widths = widths if np.ndim(widths) == 2 else (widths,)
    assert len(widths) in (1, array.ndim), "give the widths once, or for each axis"
    assert len(widths[0]) in (1, 2), "an axis has a width before it and one after"
    widths = [(widths[n % len(widths)][0], widths[n % len(widths)][-1]) for n in range(array.ndim)]
    shape = [before + n + after for n, (before, after) in zip(array.shape, widths)]  # noqa: B905
    for before, after in widths:
        assert min(before, after) >= 0, "the widths must not be negative"
    if mode == "constant":
        assert np.ndim(constant_values) == 0, "in a kernel `constant_values` is one number"
        result = np.full(shape, constant_values, array.dtype)
        places = [slice(before, before + n) for n, (before, _) in zip(array.shape, widths)]  # noqa: B905
        result[tuple(places)] = array
        return result
    for axis in tuple(range(array.ndim)):
        array = from_indices(array, axis, shape[axis], mode, widths[axis][0])
    return array


def take(a, indices, axis=None):
    x = np.ravel(a) if axis is None else np.asarray(a)
    at = np.asarray(indices, np.int64)
    return x[(slice(None),) * ((axis or 0) % x.ndim) + (at,)].copy()


def take_along_axis(arr, indices, axis=-1):
    lines = np.meshgrid(*[np.arange(n) for n in arr.shape], indexing="ij", sparse=True)
    return arr[tuple([indices if n == axis % arr.ndim else lines[n] for n in range(arr.ndim)])]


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
    assert np.ndim(spacing) == 0, "in a kernel the spacing is one number"
    x = np.moveaxis(f, axis, 0).astype(np.result_type(f, 1.0))
    assert x.shape[0] > 1, "a gradient takes at least two elements"
    result = np.empty_like(f, x.dtype)
    y = np.moveaxis(result, axis, 0)
    y[1:-1] = (x[2:] - x[:-2]) / (2.0 * spacing)
    y[0], y[-1] = (x[1] - x[0]) / spacing, (x[-1] - x[-2]) / spacing
    return result


# Statistics.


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
    assert minlength > 0, "in a kernel `bincount` needs a `minlength`, which holds every value"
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
    assert edges.size > 1, "a histogram has at least one bin"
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


# Scans and searches.


def _scan(x, out, op):
    """Along the last axis. A long line goes in blocks, each from the total of those before."""
    n = x.shape[-1]
    if x.ndim > 1 or n <= 8 * _BLOCK:
        for i in parallel(x.shape[:-1]):
            _scan_from(x[(*i, 0)] if n > 0 else x.dtype.type(0), x[i], out[i], 1, n, op)
            if n > 0:
                out[(*i, 0)] = x[(*i, 0)]
        return
    blocks = (n + _BLOCK - 1) // _BLOCK
    ends = np.empty(blocks, x.dtype)
    for k in parallel(blocks):
        ends[k] = op.reduce(x[k * _BLOCK : (k + 1) * _BLOCK], dtype=x.dtype)
    _scan_from(ends[0], ends, ends, 1, blocks, op)
    for k in parallel(blocks):
        start = k * _BLOCK
        out[start] = first = op(ends[max(k - 1, 0)], x[start]) if k else x[start]
        _scan_from(first, x, out, start + 1, min(start + _BLOCK, n), op)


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
    starts, found, total = np.empty(blocks, np.int64), np.empty(len(mask), np.int64), 0
    for k in parallel(blocks):
        starts[k] = np.count_nonzero(mask[k * _BLOCK : (k + 1) * _BLOCK])
    for k in range(blocks):
        starts[k], total = total, total + starts[k]
    for k in parallel(blocks):
        at = starts[k]
        for i in range(k * _BLOCK, min((k + 1) * _BLOCK, len(mask))):
            if mask[i]:
                found[at] = i
                at += 1
    return found[:total]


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


def precedes(x, y):
    """In NumPy's order, where NaN is last."""
    return (x < y) | ((y != y) & (x == x)) if np.result_type(x, y).kind == "f" else x < y


def digitize(x, bins, right=False):
    assert bins[0] <= bins[-1], "in a kernel the bins have to rise"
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


def outer(op, A, B):
    return op(np.asarray(A)[(...,) + (None,) * np.ndim(B)], np.asarray(B))


# Python's own, which go along the first axis.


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


# Methods that have no function of the same form.


def fill(a, value):
    a[...] = value


def item(a):
    assert a.size == 1, "`item` takes an array of one element"
    value, kind = np.ravel(a)[0], a.dtype.kind
    return float(value) if kind == "f" else int(value) if kind in "iu" else value
