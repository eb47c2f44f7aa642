"""Numbers with a radius, held as the two ends of what a conforming device may compute.

The ends have the kernel's own dtype, so literals, overflow and float16 stores round as they do on
a device. Ends with the same bits are exact. From -inf to inf is undecided, and admits NaN too.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir

Numbers: TypeAlias = NDArray[Any]

HOLES = 64  # an integer `v` between the ends is ruled out if bit `v % HOLES` of its `holes` is set


@functools.cache
def carrier(dtype: ir.DType) -> ir.DType:
    """The structured dtype that stands for `dtype`."""
    holes = [("holes", np.uint64)] if dtype.kind in "iu" else []
    return np.dtype([("low", dtype), ("high", dtype), *holes])


def declared(numbers: Numbers) -> ir.DType:
    dtype: ir.DType = numbers.dtype["low"]
    return dtype


def wider(dtype: ir.DType) -> ir.DType:
    """The precision in which the reference works."""
    return np.dtype(np.longdouble if dtype == np.float64 else np.float64)


def between(low: Any, high: Any) -> Numbers:
    shape = low.shape if low.shape == high.shape else np.broadcast_shapes(low.shape, high.shape)
    numbers = np.zeros(shape, carrier(low.dtype))
    numbers["low"], numbers["high"] = low, high
    return numbers


def exactly(values: Any) -> Numbers:
    return between(values, values)


def around(low: Any, high: Any) -> Numbers:
    """Like `between`, but an end that is zero admits both zeros."""
    if low.dtype.kind == "f":
        low, high = -(0 - low), high + 0
    return between(low, high)


@functools.cache
def anything(dtype: ir.DType) -> Numbers:
    return between(ir.identity("maximum", dtype), ir.identity("minimum", dtype))


def spoiled(numbers: Numbers, where: Any) -> Numbers:
    """`numbers`, but undecided `where`."""
    return np.where(where, anything(declared(numbers)), numbers) if where.any() else numbers


def same(a: Any, b: Any) -> Any:
    """Equal in every bit, but for a NaN's payload and sign."""
    if a.dtype.kind != "f":
        return a == b
    bits = f"u{a.dtype.itemsize}"
    return (a.view(bits) == b.view(bits)) | ((a != a) & (b != b))


def is_exact(numbers: Numbers) -> Any:
    return same(numbers["low"], numbers["high"])


def is_undecided(numbers: Numbers) -> Any:
    low, high = numbers["low"], numbers["high"]
    return (low == -np.inf) & (high == np.inf) if low.dtype.kind == "f" else low != high


def admits(numbers: Numbers, values: Any) -> Any:
    low, high = numbers["low"], numbers["high"]
    inside = (low <= values) & (values <= high)
    if low.dtype.kind == "f":
        return np.where(is_exact(numbers), same(low, values), inside | is_undecided(numbers))
    if low.dtype.kind == "b":
        return inside
    return inside & (numbers["holes"] >> (values.astype(np.uint64) % HOLES) & 1 == 0)


def ulp(values: Any, dtype: ir.DType) -> Any:
    """The spacing of `dtype` at `values`, which may be wider and need not be finite."""
    info = np.finfo(dtype)
    size = np.fmin(np.fmax(np.abs(values), info.smallest_normal), info.max)
    return np.ldexp(values.dtype.type(info.eps), np.frexp(size)[1] - 1)


def inward(low: Any, high: Any, dtype: ir.DType) -> Numbers:
    """The values of `dtype` between two wider ends. An end that overflows admits infinity."""
    first, last, up = low.astype(dtype), high.astype(dtype), dtype.type(np.inf)
    above = np.where((first < low) & (first > -up), np.nextafter(first, up), first)
    below = np.where((last > high) & (last < up), np.nextafter(last, -up), last)
    empty = above > below
    return around(np.where(empty, first, above), np.where(empty, last, below))


def outward(numbers: Numbers, where: Any = np.True_) -> Numbers:
    """One value wider at both ends, so as to hold what was rounded to give `numbers`."""
    low, high = numbers["low"], numbers["high"]
    up = low.dtype.type(np.inf)
    return np.where(where, between(np.nextafter(low, -up), np.nextafter(high, up)), numbers)


def is_least_normal(numbers: Numbers) -> Any:
    """Where the end that is nearer to zero is the least normal float, of either sign."""
    tiny = np.finfo(declared(numbers)).smallest_normal
    return (numbers["low"] == tiny) | (numbers["high"] == -tiny)


def flushed(numbers: Numbers) -> Numbers:
    """`numbers`, or zero in place of a subnormal."""
    low, high, tiny = numbers["low"], numbers["high"], np.finfo(declared(numbers)).smallest_normal
    reached = (low < tiny) & (high > -tiny) & ((low != 0) | (high != 0))
    return np.where(reached, around(np.minimum(low, 0), np.maximum(high, 0)), numbers)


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
