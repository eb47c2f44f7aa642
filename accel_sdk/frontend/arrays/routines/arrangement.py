"""Joining, splitting, padding and picking."""

import numpy as np

from accel_sdk.frontend.arrays.routines.intrinsics import from_indices


def copyto(dst, src):
    dst[...] = src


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
        assert part.shape[1:] == parts[0].shape[1:], (
            "the arrays must have the same shape, except along the axis that joins them"
        )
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
        assert ary.shape[axis] % indices_or_sections == 0, (
            "`split` cannot cut this axis into equal parts"
        )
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
    assert len(widths[0]) in (1, 2), (
        "`pad` takes two widths for an axis: one before it and one after"
    )
    widths = [(widths[n % len(widths)][0], widths[n % len(widths)][-1]) for n in range(array.ndim)]
    shape = [before + n + after for n, (before, after) in zip(array.shape, widths)]  # noqa: B905
    for before, after in widths:
        assert min(before, after) >= 0, "the widths must not be negative"
    if mode == "constant":
        assert np.ndim(constant_values) == 0, "in a kernel `constant_values` must be one number"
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


def fill(a, value):
    a[...] = value


def item(a):
    assert a.size == 1, "`item` takes an array of one element"
    value, kind = np.ravel(a)[0], a.dtype.kind
    return float(value) if kind == "f" else int(value) if kind in "iu" else value
