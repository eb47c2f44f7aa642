"""Values for a long axis, among which a few elements that go unread still show."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import values
from accel_conformance.inputs.values import Host, Range, Shape
from accel_conformance.oracle.steps import arrays_of, parts
from accel_conformance.oracle.structs import as_complex, as_floats
from accel_sdk import ir

MOST_ELEMENTS = 1 << 22


def _refuse_if_too_large(shape: Shape) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise accel.AllocationError(f"an array of shape {shape} is too large to check")


def spiked(
    shape: Shape, dtype: ir.DType, rng: np.random.Generator, within: Range | None = None
) -> Host:
    """Small values, with one high and one low spike on each line along the longest axis.

    One term among thousands of its own size is less than their sum's error bound, and is seldom
    their maximum. Every other line has its spikes at the very end. No value is larger than an
    ordinary draw's, as a unit need not expect that.
    """
    _refuse_if_too_large(shape)
    if dtype.kind == "c":
        return as_complex(spiked((*shape, 2), np.finfo(dtype).dtype, rng, within))
    if dtype.kind == "b" or max(shape, default=0) < 16 or not all(shape):
        short = values.filled("normal", shape, dtype, rng, within)
        if dtype.kind in "iu" and within is not None and short.size:  # it may index a long axis
            short.flat[-1] = _scaled(np.ones(()), dtype, within)
        return short
    axis = shape.index(length := max(shape))
    count = math.prod(shape) // length
    levels = rng.uniform(-0.2, 0.2, (count, length))  # from -1 to 1
    places = np.argsort(rng.random((count, length)))[:, :2]
    places[::2] = length - 1 - rng.permuted(np.tile([0, 1], (len(places[::2]), 1)), axis=1)
    np.put_along_axis(levels, places, rng.uniform((0.8, -0.6), (1, -0.4), (count, 2)), 1)
    levels = np.moveaxis(levels.reshape(*shape[:axis], *shape[axis + 1 :], length), -1, axis)
    return np.ascontiguousarray(_scaled(levels, dtype, within))


def _scaled(levels: Host, dtype: ir.DType, within: Range | None) -> Host:
    reach = 3 if dtype.kind == "f" else 100
    low, high = within or (-math.inf, math.inf)
    if dtype.kind != "f":
        low, high = math.ceil(max(low, np.iinfo(dtype).min)), min(high, np.iinfo(dtype).max + 1)
    if not math.isfinite(high - low) or within is None:
        low = max(low, min(high - reach, 0) - reach)
        high = min(high, max(low + reach, reach))
    if dtype.kind != "f" and within is not None:  # labels and indices should reach both ends
        levels = np.where(np.abs(levels) > 0.3, np.sign(levels), levels)
    scaled = float(low) + (levels + 1) / 2 * (float(high) - float(low))
    if dtype.kind != "f":
        return np.asarray(np.floor(scaled.clip(low, np.nextafter(float(high), low))), dtype)
    return values.clipped(scaled, dtype, low, high)


def is_data_dependent(steps: Iterable[Any]) -> bool:
    """Whether other integers than those given might index out of range, or never end a loop."""
    return any(
        not hasattr(step, "program")
        or len(step.program.arrays) > len(arrays_of(step))  # guards report in an array
        or ir.find(step.program.body, ir.Loop)
        for whole in steps
        for step in parts(whole)
    )


def tiled(host: Host, shape: Shape) -> Host:
    """`host`, repeated. Even a short axis repeats, so that it shows what repeats do to a unit."""
    _refuse_if_too_large(shape)
    indices = (
        np.arange(new) % min(old, -(-new // 2) if new == max(shape) else new)
        for new, old in zip(shape, host.shape, strict=True)
    )
    return host[np.ix_(*indices)] if host.ndim else host


def resembling(host: Host, shape: Shape, rng: np.random.Generator, data_dependent: bool) -> Host:
    """An array of another shape whose values stay in the range of `host`'s."""
    _refuse_if_too_large(shape)
    if host.dtype.kind == "c":
        return as_complex(resembling(as_floats(host), (*shape, 2), rng, data_dependent))
    finite = host[np.isfinite(host)]
    if not finite.size or host.dtype.kind == "b":
        return spiked(shape, host.dtype, rng)
    low, high = finite.min().item(), finite.max().item()
    if host.dtype.kind == "f":
        if low < high:
            return spiked(shape, host.dtype, rng, (low, high))
        if not data_dependent:
            return spiked(shape, host.dtype, rng, (low / 2, low * 2) if low > 0 else None)
    elif not data_dependent:
        return spiked(shape, host.dtype, rng, (low, high + 1) if low < high else (0, 4))
    elif host.size > 1 and np.array_equal(np.sort(host, None), np.arange(host.size)):
        if math.prod(shape) - 1 <= np.iinfo(host.dtype).max:
            return rng.permutation(math.prod(shape)).astype(host.dtype).reshape(shape)
    return tiled(host, shape)
