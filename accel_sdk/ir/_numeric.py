"""The NumPy meaning of the primitives for which NumPy has no function that will do."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk.ir.nodes import DType


def convert(value: Any, dtype: DType) -> Any:
    """What a `Cast` of `value`, a NumPy scalar or array, to `dtype` gives."""
    if value.dtype.kind != "f" or dtype.kind not in "iu":
        return value.astype(dtype, copy=False)
    value = value.astype(np.promote_types(value.dtype, np.float32), copy=False)
    limits = np.iinfo(dtype)
    high = value >= float(limits.max + 1)  # a power of two, so exact in any float
    inside = np.where(high | np.isnan(value), 0, np.maximum(value, float(limits.min)))
    return np.where(high, dtype.type(limits.max), inside.astype(dtype))[()]


def identity(op: str, dtype: DType) -> Any:
    """What a `Reduce` with this `op` starts from, and so its result when it is empty."""
    if op == "add":
        return dtype.type(0)
    lowest = op in ("maximum", "argmax")
    if dtype.kind == "f":
        return dtype.type(-math.inf if lowest else math.inf)
    if dtype.kind == "b":
        return dtype.type(not lowest)
    return dtype.type(np.iinfo(dtype).min if lowest else np.iinfo(dtype).max)


def extremum(ufunc: np.ufunc, beats: np.ufunc) -> Any:
    """`ufunc`, if it gives its second operand for a tie of zeros: that depends on the processor."""
    zeros = np.zeros(67)
    if np.signbit(ufunc(zeros, -zeros)).all() and not np.signbit(ufunc(-zeros, zeros)).any():
        return ufunc

    def by_comparison(a: Any, b: Any) -> Any:
        chosen: Any = np.where(beats(a, b) | (a != a), a, b)
        return chosen[()]

    return by_comparison


def in_double(ufunc: np.ufunc) -> Any:
    """For the functions that NumPy computes in float32 with more error than OpenCL allows."""
    return lambda a: ufunc(a, dtype=np.float64).astype(a.dtype) if a.itemsize < 8 else ufunc(a)


def cbrt(a: Any) -> Any:
    """Without AVX-512, NumPy's float64 cube root is the C library's, which can be 3 ULP off."""
    root = np.cbrt(a)
    if a.itemsize != 8:
        return root
    with np.errstate(invalid="ignore"):
        split = root * (2**27 + 1)
        head = split - (split - root)  # 26 bits, so that its square is exact
        ratio = a / (head * head)
        refined = head + head * ((ratio - head) / (2 * head + ratio))  # one step of Halley's method
    return np.where(np.isnan(refined), root, refined)[()]


def power(a: Any, b: Any) -> Any:
    """Negative integer powers truncate, where NumPy would raise."""
    if a.dtype.kind == "f":
        # With a scalar exponent NumPy takes x ** 0.5 for sqrt(x), which differs at -0 and -inf.
        a, b = np.broadcast_arrays(a, b)
        return np.power(a.ravel(), b.flatten()).reshape(a.shape)[()]
    result = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, result)[()]


@functools.cache
def _erf_series() -> NDArray[np.float64]:
    """Taylor coefficients about each multiple of 1/16 up to 6, highest power first."""
    nodes = np.arange(97) / 16
    slope = 2 / math.sqrt(math.pi) * np.exp(-(nodes**2))
    rows = [np.array([math.erf(node) for node in nodes]), slope]
    for n in range(12):  # from erf'' = -2 x erf'
        rows.append(-2 * (nodes * (n + 1) * rows[-1] + n * rows[-2]) / ((n + 1) * (n + 2)))
    return np.array(rows[::-1])


def erf(a: Any) -> Any:
    x = np.minimum(np.abs(a), 6).astype(np.promote_types(a.dtype, np.float64))
    node = np.nan_to_num(x * 16).astype(np.intp)
    offset, total = x - node / 16, 0
    for row in _erf_series():
        total = total * offset + row[node]
    return np.copysign(np.minimum(total, 1), a).astype(a.dtype)


def philox(counter: tuple[Any, ...], key: tuple[Any, ...]) -> tuple[Any, ...]:
    """Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), on 32-bit words held in uint64."""
    (c0, c1, c2, c3), (k0, k1), low = counter, key, 0xFFFFFFFF
    for _ in range(10):
        p, q = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (q >> 32) ^ c1 ^ k0, q & low, (p >> 32) ^ c3 ^ k1, p & low
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return c0, c1, c2, c3


def random_bits(seed: Any, counter: Any) -> Any:
    """Word `counter` of the Philox stream whose key is `seed`."""
    block, zero = counter >> 2, np.uint64(0)
    words = philox((block & 0xFFFFFFFF, block >> 32, zero, zero), (seed & 0xFFFFFFFF, seed >> 32))
    return np.choose((counter & 3).astype(np.intp), words).astype(np.uint32)
