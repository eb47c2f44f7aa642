"""The contents and layouts of test arrays. Hypothesis picks a kind and a seed, and NumPy fills."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from accel_conformance.oracle.structs import as_complex
from accel_sdk import ir

Host: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Range: TypeAlias = tuple[Any, Any]  # half-open
Kind: TypeAlias = Literal["small", "normal", "sparse", "wide", "special"]
Layout: TypeAlias = Literal["dense", "transposed", "reversed", "strided"]

KINDS: tuple[Kind, ...] = ("small", "normal", "sparse", "wide", "special")
LAYOUTS: tuple[Layout, ...] = ("dense", "transposed", "reversed", "strided")

EDGES = (*range(10), *(2**power + step for power in range(4, 13) for step in (-1, 0, 1)))
"""Sizes around every vector, tile and group."""
CHUNKS = (2**14 + 1, 2**16 - 1, 2**17 + 1, 2**18 + 17)
"""Sizes at which work is shared out."""
WIDE = 70_001
"""An extent that 16 bits do not hold, nor the later axes of a GPU's grid."""
LONG = 2**20 + 4099
"""An extent that takes more work-groups than a schedule launches."""


def specials(dtype: ir.DType) -> Host:
    """The values at which implementations go wrong."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits, bits = np.iinfo(dtype), 8 * dtype.itemsize
        near = (0, 1, -1, 2, -2, 3, -5, 7, -7, bits - 1, bits, bits + 1, 2**24 + 1, 2**53 + 1)
        ends = (limits.min, limits.min + 1, limits.max // 2 + 1, limits.max - 1, limits.max)
        narrower = (2**8, 2**16, 2**31, 2**32, -(2**32))
        return np.array(
            [n for n in (*near, *narrower, *ends) if limits.min <= n <= limits.max], dtype
        )
    info = np.finfo(dtype)
    sizes = [0, 1, 2, 0.5, 1.5, 2.5, 3, 1 + info.eps, 1 - info.epsneg, np.pi / 2, 1 / info.eps]
    tiny = info.smallest_normal
    sizes += [info.smallest_subnormal, tiny / 2, tiny, info.max, np.inf]
    return np.array([*(sign * size for size in sizes for sign in (1, -1)), np.nan], dtype)


def filled(
    kind: Kind, shape: Shape, dtype: ir.DType, rng: np.random.Generator, within: Range | None = None
) -> Host:
    """An array of one kind, or as near to it as the half-open range `within` allows.

    "small" integers add exactly in any order. "sparse" has full mantissas at both ends and in few
    other places, so that its sums have small bounds. "wide" spans every exponent, and "special"
    plants `specials` among ordinary values.
    """
    if dtype.kind == "c":
        return as_complex(filled(kind, (*shape, 2), np.finfo(dtype).dtype, rng, within))
    if within is not None and dtype.kind != "b":
        return _within(kind, shape, dtype, rng, *within)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind == "small":
        return rng.integers(0 if dtype.kind == "u" else -3, 4, shape).astype(dtype)
    if kind == "wide":
        return _wide(shape, dtype, rng)
    if dtype.kind == "f":
        values: Host = rng.standard_normal(shape).astype(dtype)
    else:
        values = rng.integers(0 if dtype.kind == "u" else -100, 101, shape).astype(dtype)
    flat = values.reshape(-1)
    if kind == "sparse":
        flat[1:-1][rng.random(max(flat.size - 2, 0)) * flat.size > 4] = 0
    elif kind == "special" and flat.size:
        places = rng.integers(flat.size, size=1 + flat.size // 64 % 4)
        flat[places] = rng.choice(specials(dtype), places.size)
    return values


def _wide(shape: Shape, dtype: ir.DType, rng: np.random.Generator) -> Host:
    unsigned = np.dtype(f"u{dtype.itemsize}")
    bits = rng.integers(0, np.iinfo(unsigned).max, shape, unsigned, endpoint=True).view(dtype)
    if dtype.kind == "f":
        return np.where(np.isnan(bits), dtype.type(np.nan), bits)  # never a signalling one
    return np.asarray(bits >> rng.integers(0, 8 * dtype.itemsize, shape).astype(dtype))


def _within(
    kind: Kind, shape: Shape, dtype: ir.DType, rng: np.random.Generator, low: Any, high: Any
) -> Host:
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        low, high = int(np.ceil(max(low, limits.min))), int(np.ceil(min(high, limits.max)))
        return rng.integers(low, max(high, low + 1), shape, dtype)
    if np.isfinite(high - low):
        share = rng.integers(0, 4, shape) / 4 if kind == "small" else rng.random(shape)
        values = low + (high - low) * share
    else:
        sizes = np.abs(filled(kind if kind == "small" else "normal", shape, dtype, rng))
        values = low + sizes if np.isfinite(low) else min(high, 1) - sizes
    return clipped(values, dtype, low, high)


def clipped(values: Any, dtype: ir.DType, low: Any, high: Any) -> Host:
    """As floats of `dtype` from `low` up to `high`, which rounding alone might leave."""
    with np.errstate(over="ignore"):
        least, most = dtype.type(low), np.nextafter(dtype.type(high), dtype.type(low))
        least = least if float(least) >= low else np.nextafter(least, most)
        return np.asarray(np.clip(np.asarray(values).astype(dtype), least, most))


def poison(shape: Shape, dtype: ir.DType, which: int = 0) -> Host:
    """What an output holds beforehand: values that no kernel is likely to write."""
    if dtype.kind == "b":
        return np.full(shape, which % 2 == 0)
    return np.full(shape, np.frombuffer(bytes([0x5A + which % 32]) * dtype.itemsize, dtype)[0])


def arranged(values: Host, layout: Layout) -> Host:
    """The same values with other strides."""
    if layout == "dense" or not values.ndim:
        return values
    if layout == "transposed":
        return np.asfortranarray(values)
    if layout == "reversed":
        return np.flip(np.flip(values).copy())
    return np.repeat(values, 2, -1)[..., ::2]


def layout_of(array: Any) -> Layout:
    """The nearest layout to that of an ndarray or an Array."""
    strides, size = array.strides, array.dtype.itemsize
    if not strides or not array.size or strides[-1] == size:
        return "dense"
    if min(strides) < 0:
        return "reversed"
    return "transposed" if strides[0] == size else "strided"


def downloaded(array: Any) -> Host:
    """An Array's values, in the nearest layout to its own."""
    return arranged(array.numpy(), layout_of(array))
