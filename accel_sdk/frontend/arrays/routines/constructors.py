"""Ranges, grids, triangles and windows."""

import numpy as np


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
