"""Functions of numbers, which serve arrays too."""

import numpy as np

from accel_sdk.frontend.arrays.routines.intrinsics import complex_of


def positive(x):
    return +x


def conjugate(x):
    return complex_of(x.real, -x.imag) if np.iscomplexobj(x) else +x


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
    dtype = np.result_type(a)
    if dtype.kind in "iu" and dtype != np.int64:  # a Python int may lie beyond its range
        least = np.iinfo(dtype).min
        low = least if isinstance(low, int) and low < least else low
    raised = +a if low is None else np.maximum(a, low)
    wider = np.result_type(raised)  # `low` may have lifted it out of that range
    if wider.kind in "iu" and wider != np.int64:
        most = np.iinfo(wider).max
        high = most if isinstance(high, int) and high > most else high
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


def outer(op, A, B):
    return op(np.asarray(A)[(...,) + (None,) * np.ndim(B)], np.asarray(B))
