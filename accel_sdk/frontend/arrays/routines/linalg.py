"""Linear algebra in the kernel language, and what the host does in its place for large matrices.

A matrix that is singular, or that has no Cholesky factor, gives infinities or NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk.frontend.arrays.routines.intrinsics import parallel


def outer(a, b):
    return np.ravel(a)[:, None] * np.ravel(b)


def vdot(a, b):
    return np.ravel(a).conj() @ np.ravel(b)


def vecdot(x1, x2, *, axis=-1):
    return np.sum(np.conj(x1) * x2, axis)


def kron(a, b):
    assert a.ndim == b.ndim, "in a kernel `kron` takes arrays with the same number of axes"
    first = np.expand_dims(a, tuple([2 * n + 1 for n in range(a.ndim)]))
    second = np.expand_dims(b, tuple([2 * n for n in range(a.ndim)]))
    return (first * second).reshape([m * n for m, n in zip(a.shape, b.shape)])  # noqa: B905


def trace(a, offset=0, axis1=0, axis2=1):
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1)


def cross(a, b, *, axis=-1):
    u, v = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    assert u.shape[0] == v.shape[0] == 3, "`cross` takes vectors of 3 elements, or of 2"
    (p, q, r), (x, y, z) = u, v
    return np.stack((q * z - r * y, r * x - p * z, p * y - q * x), axis)


def norm(x, ord=None, axis=None, keepdims=False):
    x = _inexact(x)
    if axis is None and ord is not None and x.ndim == 2:
        axis = 0, 1
    if ord is None or ord == "fro":
        squares = x.real**2 + x.imag**2 if np.iscomplexobj(x) else x**2
        return np.sqrt(np.sum(squares, axis, keepdims=keepdims))
    if isinstance(axis, tuple) and len(axis) == 2:
        assert ord in (1, np.inf), 'in a kernel `ord` for a matrix must be "fro", 1 or inf'
        sums = np.sum(np.abs(x), axis[0 if ord == 1 else 1], keepdims=True)
        return np.max(sums, axis, keepdims=keepdims)
    if ord == 2:
        return np.linalg.norm(x, None, axis, keepdims)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(np.abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, x.real.dtype, keepdims=keepdims)
    total = np.sum(np.abs(x) if ord == 1 else np.abs(x) ** ord, axis, keepdims=keepdims)
    return total if ord == 1 else total ** (1 / ord)


def norm_without_shortcuts(x, ord=None, axis=None, keepdims=False):
    """Those for 1 and 2 have no slope by `ord`."""
    is_matrix = np.ndim(x) == 2 if axis is None else isinstance(axis, tuple) and len(axis) == 2
    if isinstance(ord, (float, np.floating)) and not is_matrix and ord in (1, 2):
        return np.sum(np.abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)
    return norm(x, ord, axis, keepdims)


def _inexact(a):
    return np.asarray(a, np.result_type(np.asarray(a), 1.0))


def _square(a):
    x = _inexact(a)
    assert x.ndim >= 2, "this takes a matrix"
    assert x.shape[-1] == x.shape[-2], "the matrix must be square"
    return x


def _eliminated(a, b):
    """The rows of two small matrices, with the first in echelon form, and the sign of its swaps."""
    rows, sign = list(zip(a, b)), a.dtype.type(1)  # noqa: B905
    for k in tuple(range(len(rows))):
        (u, x), below = rows[k], ()
        for v, y in rows[k + 1 :]:
            wins = abs(v[k]) > abs(u[k])
            below += ((np.where(wins, u, v), np.where(wins, x, y)),)
            u, x, sign = np.where(wins, v, u), np.where(wins, y, x), np.where(wins, -sign, sign)
        rows = [*rows[:k], (u, x)]
        for v, y in below:
            scale = np.where(u[k] == 0, 0, v[k] / u[k])
            rows += [(v - scale * u, y - scale * x)]
    return rows, sign


def _factored(m):
    """Overwrites the leading square with its L and U, swapping whole rows. It gives their sign."""
    n, sign = len(m), m.dtype.type(1)
    for k in range(n):
        best = min(k + int(np.argmax(np.abs(m[k:, k].real) + np.abs(m[k:, k].imag))), n - 1)
        if best != k:
            sign = -sign
            for j in parallel(m.shape[1]):
                m[k, j], m[best, j] = m[best, j], m[k, j]
        if m[k, k] != 0:
            m[k + 1 :, k] /= m[k, k]
            m[k + 1 :, k + 1 : n] -= np.outer(m[k + 1 :, k], m[k, k + 1 : n])
    return sign


def det(a):
    m = _square(a)
    if m.ndim > 2:
        found = np.empty(m.shape[:-2], m.dtype)
        for i in parallel(found.shape):
            found[i] = np.linalg.det(m[i])
        return found
    if len(m) == 2:
        return m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]
    if len(m) == 3:
        return m[0] @ np.cross(m[1], m[2])
    if 0 < len(m) <= 4:
        rows, sign = _eliminated(m, m[:, :0])
        pivots = np.array([row[k] for k, (row, _) in enumerate(rows)])
        return from_pivots(sign * np.prod(pivots), m, pivots)
    lu = m.copy()
    sign = _factored(lu)
    return from_pivots(sign * np.prod(np.diagonal(lu)), m, np.diagonal(lu))


def from_pivots(determinant, m, pivots):
    return determinant


def from_pivots_gradient(determinant, m, pivots, dy):
    """The elimination skips the column of a zero pivot, so its own gradient would lack terms."""
    return dy, np.nan if np.any(pivots[:-1] == 0) and dy != 0 else 0.0, 0


def inv(a):
    m = _square(a)
    if m.ndim > 2:
        found = np.empty_like(m)
        for i in parallel(m.shape[:-2]):
            found[i] = np.linalg.inv(m[i])
        return found
    if len(m) == 2:
        return np.array([[m[1, 1], -m[0, 1]], [-m[1, 0], m[0, 0]]]) / np.linalg.det(m)
    if len(m) == 3:
        u, v, w = m
        return np.stack((np.cross(v, w), np.cross(w, u), np.cross(u, v)), 1) / np.linalg.det(m)
    return np.linalg.solve(m, np.eye(len(m), dtype=m.dtype))


def solve(a, b):
    m, right = _square(a), _inexact(b)
    if right.ndim == 1:
        return np.linalg.solve(m, right[:, None])[..., 0]
    assert right.shape[-2] == m.shape[-1], "`b` must have as many rows as `a`"
    batch = (m[..., 0, 0] + right[..., 0, 0]).shape if m.ndim + right.ndim > 4 else ()
    result = np.empty((*batch, *right.shape[-2:]), np.result_type(m, right))
    if not batch:
        solve_into(m, right, result)
        return result
    m, right = np.broadcast_to(m, batch + m.shape[-2:]), np.broadcast_to(right, result.shape)
    for i in parallel(batch):
        solve_into(m[i], right[i], result[i])
    return result


def solve_into(a, b, out):
    n = len(a)
    if 0 < n <= 4 and b.shape[1] <= 4:
        solved = ()
        for i, (u, x) in reversed(list(enumerate(_eliminated(a.astype(out.dtype), b)[0]))):
            for k, later in enumerate(solved, i + 1):
                x = x - u[k] * later
            solved = (x / u[i], *solved)
        out[...] = np.stack(solved)
        return
    m = np.hstack((a, b))
    _factored(m)
    inverts = m.dtype.kind == "c"  # a complex division is too slow to do for each column
    x, pivots = m[:, n:].copy(), np.diagonal(m).copy()
    if inverts:
        pivots[...] = 1 / pivots
    for j in parallel(x.shape[1]):
        for i in range(n):
            total = x[i, j]
            for k in range(i):
                total -= m[i, k] * x[k, j]
            x[i, j] = total
        for i in range(n - 1, -1, -1):
            total = x[i, j]
            for k in range(i + 1, n):
                total -= m[i, k] * x[k, j]
            x[i, j] = total * pivots[i] if inverts else total / pivots[i]
    out[...] = x


def solve_gradient(a, b, out, dout):
    db = np.linalg.solve(a.T.conj(), dout)
    return -db @ np.linalg.solve(a, b).T.conj(), db


def cholesky(a):
    m = _square(a)
    result = np.empty_like(m)
    if m.ndim == 2:
        cholesky_into(m, result)
    else:
        for i in parallel(m.shape[:-2]):
            cholesky_into(m[i], result[i])
    return result


def cholesky_into(a, out):
    out[...] = np.tril(a)
    for j in range(len(a)):
        out[j:, j] -= out[j:, :j] @ out[j, :j].conj()
        out[j:, j] /= np.sqrt(out[j, j].real)


def _or_nan(out: NDArray[Any], compute: Callable[[], Any]) -> None:
    try:
        out[...] = compute()
    except np.linalg.LinAlgError:
        out[...] = np.nan


def solve_on_host(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
    _or_nan(out, lambda: np.linalg.solve(a, b))


def cholesky_on_host(a: NDArray[Any], out: NDArray[Any]) -> None:
    _or_nan(out, lambda: np.linalg.cholesky(a))
