"""Intervals: the least and the greatest of what a conforming device may compute.

The ends have the kernel's own dtype, so literals, overflow and float16 stores round as they do on
a device. Ends with the same bits are exact. From -inf to inf is undecided, and admits NaN too.
"""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir

Intervals: TypeAlias = NDArray[Any]

MASK_BITS = 64  # an integer `v` between the ends is out if bit `v % 64` of `excluded` is set


@functools.cache
def interval_dtype(dtype: ir.DType) -> ir.DType:
    """The structured dtype that stands for `dtype`."""
    excluded = [("excluded", np.uint64)] if dtype.kind in "iu" else []
    return np.dtype([("low", dtype), ("high", dtype), *excluded])


def dtype_of(intervals: Intervals) -> ir.DType:
    dtype: ir.DType = intervals.dtype["low"]
    return dtype


def wider(dtype: ir.DType) -> ir.DType:
    """The precision in which the reference works."""
    return np.dtype(np.longdouble if dtype == np.float64 else np.float64)


def between(low: Any, high: Any) -> Intervals:
    shape = low.shape if low.shape == high.shape else np.broadcast_shapes(low.shape, high.shape)
    intervals = np.zeros(shape, interval_dtype(low.dtype))
    intervals["low"], intervals["high"] = low, high
    return intervals


def exactly(values: Any) -> Intervals:
    return between(values, values)


def around(low: Any, high: Any) -> Intervals:
    """Like `between`, but an end that is zero admits both zeros."""
    if low.dtype.kind == "f":
        low, high = -(0 - low), high + 0
    return between(low, high)


@functools.cache
def entire(dtype: ir.DType) -> Intervals:
    return between(ir.identity("maximum", dtype), ir.identity("minimum", dtype))


def undecided_at(intervals: Intervals, where: Any) -> Intervals:
    """`intervals`, but undecided `where`."""
    return np.where(where, entire(dtype_of(intervals)), intervals) if where.any() else intervals


def same(a: Any, b: Any) -> Any:
    """Equal in every bit, but for a NaN's payload and sign."""
    if a.dtype.kind == "c":
        return same(a.real, b.real) & same(a.imag, b.imag)
    if a.dtype.kind != "f":
        return a == b
    bits = f"u{a.dtype.itemsize}"
    equal = a.view(bits) == b.view(bits)
    return equal if equal.all() else equal | ((a != a) & (b != b))


def is_exact(intervals: Intervals) -> Any:
    return same(intervals["low"], intervals["high"])


def is_undecided(intervals: Intervals) -> Any:
    low, high = intervals["low"], intervals["high"]
    return (low == -np.inf) & (high == np.inf) if low.dtype.kind == "f" else low != high


def contains(intervals: Intervals, values: Any) -> Any:
    low, high = intervals["low"], intervals["high"]
    inside = (low <= values) & (values <= high)
    if low.dtype.kind == "f":
        return np.where(is_exact(intervals), same(low, values), inside | is_undecided(intervals))
    if low.dtype.kind == "b":
        return inside
    return inside & (intervals["excluded"] >> (values.astype(np.uint64) % MASK_BITS) & 1 == 0)


def ulp(values: Any, dtype: ir.DType) -> Any:
    """The spacing of `dtype` at `values`, which may be wider and need not be finite."""
    info = np.finfo(dtype)
    size = np.fmin(np.fmax(np.abs(values), info.smallest_normal), info.max)
    return np.ldexp(values.dtype.type(info.eps), np.frexp(size)[1] - 1)


def inward(low: Any, high: Any, dtype: ir.DType) -> Intervals:
    """The values of `dtype` between two wider ends. An end that overflows admits infinity."""
    first, last, up = low.astype(dtype), high.astype(dtype), dtype.type(np.inf)
    above = np.where((first < low) & (first > -up), np.nextafter(first, up), first)
    below = np.where((last > high) & (last < up), np.nextafter(last, -up), last)
    empty = above > below
    return around(np.where(empty, first, above), np.where(empty, last, below))


def outward(intervals: Intervals, where: Any = np.True_) -> Intervals:
    """One value wider at both ends, so as to hold what was rounded to give `intervals`."""
    low, high = intervals["low"], intervals["high"]
    up = low.dtype.type(np.inf)
    return np.where(where, between(np.nextafter(low, -up), np.nextafter(high, up)), intervals)


def is_least_normal(intervals: Intervals) -> Any:
    """Where the end that is nearer to zero is the least normal float, of either sign."""
    tiny = np.finfo(dtype_of(intervals)).smallest_normal
    return (intervals["low"] == tiny) | (intervals["high"] == -tiny)


def flushed(intervals: Intervals) -> Intervals:
    """`intervals`, or zero in place of a subnormal."""
    low, high = intervals["low"], intervals["high"]
    tiny = np.finfo(low.dtype).smallest_normal
    reached = (low < tiny) & (high > -tiny) & ((low != 0) | (high != 0))
    return np.where(reached, around(np.minimum(low, 0), np.maximum(high, 0)), intervals)


def quantum(values: Any) -> Any:
    """The worth of each float's lowest set bit, in the wider precision. Infinite for zero."""
    digits = np.finfo(values.dtype).nmant + 1
    usable = np.isfinite(values) & (values != 0)
    fraction, exponent = np.frexp(np.where(usable, values, 1))
    whole = np.ldexp(fraction, digits).astype(np.int64)
    lowest = (whole & -whole).astype(wider(values.dtype))
    return np.where(usable, np.ldexp(lowest, exponent - digits), np.inf)


def fits(size: Any, step: Any, dtype: ir.DType) -> Any:
    """Whether `dtype` holds every multiple of `step` up to `size`."""
    info = np.finfo(dtype)
    return (size * info.epsneg <= step) & (step >= info.smallest_normal) & (size <= info.max)
