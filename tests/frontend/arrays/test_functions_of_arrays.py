"""Each of NumPy's functions gives NumPy's dtype, shape and values."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.frontend.arrays import table
from accel_sdk.lang import kernel
from language.in_numpy import check, function_of

INDEXING = """
x[1:-1], x[::2], x[::-1], x[-3:], x[5:2], x[-99:99], x[n:0:-2], x[m:], x[:-m], x[1::m]
a[1], a[:, -1], a[None, ..., None], cube[..., 1:3], cube[1, ::-1, 2], a.T, cube.mT, a[()]
x[at], a[:, at], a[[0, 2], [1, 3]], cube[[0, 1], :, [2, 3]], cube[1, :, at], x[at[:, None]]
x[x > 0], a[a > b], a[:, x > 0], a[a[:, 0] > 0], cube[cube[..., 0] > 0], x[u % 4], x[[]]
x[x > 0].sum(), x[x > y].mean(), (x[x > 0] * y[x > 0]).max(), a[a < 0].std(), len(x[x > 0])
a[np.ix_([0, 1], at)], np.take(a, at, 1), a.take(at), np.take_along_axis(a, a.argsort(), 1)
np.where(x > 0), np.nonzero(a > 0), np.flatnonzero(u % 2), np.argwhere(a > 1), x[x > 0][1:] + 1
cube[:, (0, 1)], np.take(a, (0, 1), 0), np.take(x, x > 0), square[np.ix_(x > 0, y > 0)]
x[u * 2 > 100], x[u * 2.0 > 100], np.nonzero([1, 0]), np.take([1, 2, 3], u[0] % 3, 0)
"""
ARITHMETIC = """
a + x, a[:, :1] * x, 2 - x, x / y, x // h, x % h, -x, abs(x) ** h, x**2, +x, x > y, x == x
u + 200, u * u, u >> 1, ~u, u / 2, u * h, u - at[0], single * 2.0, single + u, single * x
np.exp(x), np.sqrt(u + 0.0), np.maximum(a, 0), np.arctan2(a, x), np.floor(x), np.hypot(a, 1)
np.where(a > 0, a, 0), np.where(x > 0, 1, 2.5), np.where(u, single, 0), np.clip(a, -h, x + 9)
(x > 0) & (y > 0), np.logical_or(x > 0, u), np.logical_not(u), np.logical_xor(u, x > 0)
np.logical_and(x > 0, y > 0), np.positive(x), np.square(u), np.reciprocal(x), np.sign(at)
np.round(x), x.round(2), np.around(u, -1), np.degrees(x), np.rad2deg(x), np.radians(x)
np.deg2rad(single), np.fmax(x, y), np.fmin(x, np.nan), np.signbit(x), np.heaviside(x, h)
np.logaddexp(x, y), np.sinc(x), divmod(x, h), np.divmod(u, 7), np.float_power(u, 2), x.clip(0)
np.nan_to_num(np.log(x)), np.isclose(x, y, atol=1), np.allclose(x, x), np.array_equal(x, y)
x.astype(np.int32), np.float32(x), np.astype(u, bool), np.polyval([1, 2, h], x), np.fmod(x, h)
np.add.outer(x, at), np.multiply.reduce(a), np.maximum.accumulate(x), np.minimum.reduce(a, 1)
np.result_type(u, h).type(1), np.shape(a), np.ndim(1)
"""
CONSTRUCTORS = """
np.zeros(n), np.ones((m, 2), int), np.full((2, n), h), np.full((m, n), x), np.zeros_like(u)
np.ones_like(a, bool), np.full_like(u, 7), np.empty((m, 0)), np.empty_like(x[:0]), np.eye(m, n, 1)
np.arange(n), np.arange(2, n, 3), np.arange(n, 0, -1), np.arange(0, n, h), np.arange(3.0)
np.linspace(0, h, n), np.linspace(h, 1, n, False), np.linspace(x, y, m), np.logspace(0, h, m)
np.array([1, h]), np.array([[x[0], 1], [2, 3]]), np.array([x, y]), np.array(x, "f4"), np.array(h)
np.asarray((1, 2)), np.asanyarray(x), np.ascontiguousarray(a.T), np.copy(x), np.identity(n)
np.mgrid[0:m, 1:n], np.ogrid[0:1:5j, 0:n], np.meshgrid(x, at), np.indices((2, m)), np.tri(m, n, 1)
np.tril(a), np.triu(cube, 1), np.diag(x), np.diag(x, -1), np.diag(a, 1), np.ndarray((0, n))
np.r_[0, x, 1:3], np.c_[x, points], np.r_[single, 1.0], np.fromfunction(lambda i, j: i * j, (m, n))
np.diag_indices(m), np.tril_indices(m, 1), np.triu_indices(m, 1, n), np.hanning(n), np.hamming(m)
np.blackman(n), np.dstack((a, b)), np.split(cube, 2), np.split(a, [1, m], 1), np.rot90(a, 3)
np.select([x > 1, x > 0], [x, y]), np.isin(at, [1, -2]), np.nanmax(np.log(a), 0), np.nanmin(u)
np.trapezoid(a, x), np.trapezoid(a, dx=h, axis=0), np.percentile(x, [2, 98]), np.quantile(a, h, 1)
"""
ARRANGEMENTS = """
a.reshape(-1), a.reshape(n, m), cube.reshape(-1, n), a.T.reshape(m, 1, n), np.ravel(cube.T)
a.flatten(), a.flat[3], cube.transpose(1, 0, 2), np.moveaxis(cube, 0, -1), cube.swapaxes(0, 2)
np.expand_dims(a, (0, 2)), a[:1].squeeze(), np.flip(a), np.flipud(a), np.fliplr(a), np.size(a, 0)
np.broadcast_to(x, (2, n)), np.roll(x, m), np.roll(a, (1, -2), (0, 1)), np.roll(a, 3)
np.repeat(x, 2), a.repeat(m, 0), np.tile(x, (2, 3)), np.tile(a, 2), cube.diagonal(1, 1, 2)
np.concatenate((x, u)), np.concatenate([a, b], 1), np.hstack((x, h)), np.vstack((a, x))
np.stack((x, y), -1), np.column_stack((x, y, points)), np.append(a, x), np.atleast_2d(x)
np.pad(a, 1), np.pad(a, ((0, 1), (2, m)), constant_values=h), np.pad(x, 9, "wrap"), np.atleast_1d(h)
np.pad(a, (1, 2), "edge"), np.pad(x, 9, "reflect"), np.pad(x, (9, 1), "symmetric")
np.diff(x), np.diff(a, 2, 0), np.gradient(x, h), np.gradient(a), np.unravel_index(u % 9, (3, 3))
np.lib.stride_tricks.sliding_window_view(a, (2, 3)).sum((2, 3))
"""
REDUCTIONS = """
a.sum(), a.sum(0), np.sum(cube, axis=(0, 2), keepdims=True)
u.sum(), (x > 0).sum(), u.sum(dtype="u1")
a.prod(), a.prod(1), a.mean(), u.mean(), single.mean()
a.std(0), a.var(ddof=1), z.var(), np.ptp(a, 0)
a.max(), np.amax(a, 1), np.amin(u), cube.min((0, 1)), a.argmax(), a.argmin(0), np.argmax(x > 0)
(a > 2).any(), np.all(a, 1), np.count_nonzero(u), np.average(a, 1, x), np.nansum(np.log(x))
np.nanmean(np.log(abs(a) - 0.1), 1), np.median(x), np.median(a, 0), np.cov(a), np.corrcoef(x, y)
sum(x), sum(a), max(x), min(u), any(x > 9), all(u + 1.0), math.prod(x), sum(r for r in points)
np.histogram(x, 4), np.histogram(a, m, (-1, 1), weights=b)
np.histogram(x, [-1, 0, 2], density=True)
np.bincount(u, minlength=256), np.bincount(u % 4, x, 4), np.digitize(x, np.arange(3))
x.cumsum(), u.cumsum(), a.cumsum(0), np.cumsum(cube, -1), np.cumprod(a), np.unique(u % 5)
np.sort(x), np.sort(a, 0), np.argsort(u % 3, kind="stable"), np.sort(np.log(x)), np.sort(cube, None)
np.searchsorted(np.sort(x), a), np.sort(u).searchsorted(99, "right"), np.interp(a, np.sort(x), y)
np.convolve(x, y[:3]), np.convolve(x[:2], y, "same")
np.correlate(x, y[:4]), np.correlate(x[:2], y, "full")
np.average(u, weights=u), np.mean(u, dtype=int), np.sum([points[i] for i in range(n)]), np.sum(h)
"""
PRODUCTS = """
a @ x, x @ y, a @ b.T, a[:, 0] @ a
cube @ square, cube @ cube.mT, u @ u, a @ b.T @ a + 2 * a @ square
np.dot(a, x), x.dot(h), np.dot(cube, square), np.inner(a, b)
np.outer(x, at), np.vdot(z, x), np.matmul(x, y)
np.tensordot(cube, a), np.tensordot(a, b, (0, 0)), np.kron(a[:2, :3], b)
np.vecdot(a, x), np.trace(a)
np.einsum("ij,kj->ik", a, b), np.einsum("ii", square), np.einsum("...j,j,j->...", cube, x, y)
np.cross(points, points[::-1]), np.cross(points[0], [0, 1, h])
np.linalg.norm(a), np.linalg.norm(a, axis=1)
np.linalg.norm(x, 1), np.linalg.norm(x, np.inf), np.linalg.norm(x, 3)
np.linalg.norm(a, 1), np.linalg.norm(z)
[np.linalg.det(square[:k, :k]) for k in (1, 2, 3, 4, n)], np.linalg.det(cube[:, :3, :3])
[np.linalg.inv(a[:k, :k]) for k in (1, 2, 3, 4)], np.linalg.inv(square)
np.linalg.inv(cube[:, :2, :2])
np.linalg.solve(a[:3, :3], x[:3]), np.linalg.solve(square, points)
np.linalg.solve(cube[:, :2, :2], a[:2, :1])
np.linalg.cholesky(square @ square.T), np.linalg.solve(square * z, z)
np.dot(u, 2), np.dot(single, 2.0), np.polyval([1, 2], u), np.nan_to_num(z + np.log(x))
"""
COMPLEX = """
z + x, z * z, z * 2j, x / z, z / h, -z, z**2
z**-3, z**h, h**z, abs(z), z == z[0], z.conj(), np.conjugate(x)
np.exp(z), np.log(z), np.sqrt(z), np.sin(z), np.cos(z)
np.sinh(z), np.cosh(z), np.angle(z), np.isnan(z)
z.real, z.imag, np.real(x), np.imag(x), single + 1j
np.complex64(z), z.sum(), z.prod(), z.mean(), z @ z
z[0] * x[1], complex(x[0], h), np.where(x > 0, z, 0), z.cumsum()
z.round(1), np.iscomplexobj(z), np.square(z)
(a * z) @ (b * z).T, np.zeros(n, complex), np.array([1j, x[0]])
z[x > 0], np.complex128(h), np.outer(z, z)
"""
GROUPS = INDEXING, ARITHMETIC, CONSTRUCTORS, ARRANGEMENTS, REDUCTIONS, PRODUCTS, COMPLEX
LINES = [line for group in GROUPS for line in group.strip().splitlines()]


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:24])
def test_functions(line):
    check(accel.device("numpy"), function_of(line), (5, 7), (4, 40), (6, 4))


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.split()[0])
def test_a_line_of_each_kind_on_every_device(device, group):
    check(device, function_of(group.strip().splitlines()[2]), python=False)


def test_every_function_is_tried():
    text = "".join(GROUPS) + "np.copyto( np.fill_diagonal("  # which change their arguments
    names = {f.__name__ for f in table.ROUTINES if getattr(np, getattr(f, "__name__", ""), 0) is f}
    assert not [name for name in names if f".{name}(" not in text]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_long_running_total_keeps_the_sign_of_zero(device, dtype):
    @kernel
    def running(x):
        return np.cumsum(x)

    x = -np.zeros(70_000, dtype)
    x[66_000], x[68_000] = 0, 2
    assert running(device.array(x)).numpy().tobytes() == np.cumsum(x).tobytes()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u4", "u8"])
def test_clip_takes_python_ints_beyond_the_range_of_the_dtype(device, dtype):
    @kernel
    def clipped(x, low, high):
        return np.clip(x, -300, 2**40), x.clip(low, high), np.clip(x, -300, 5)

    x = np.array([0, 7, 127], dtype)
    expected = clipped.function(x, -300, 2**40)
    for got, wanted in zip(clipped(device.array(x), -300, 2**40), expected, strict=True):
        np.testing.assert_array_equal(got.numpy(), wanted, strict=True)


@pytest.mark.parametrize("low", [300.5, np.int16(300)])
def test_clip_keeps_what_a_wider_low_lifts_out_of_the_range_of_the_dtype(device, low):
    @kernel
    def clipped(x, low, high):
        return np.clip(x, low, high)

    x = np.uint8([0, 255])
    for high in (400, 2**40):
        got = clipped(device.array(x), low, high).numpy()
        np.testing.assert_array_equal(got, np.clip(x, low, high), strict=True)
