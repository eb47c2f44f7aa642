"""How each primitive's own error arises, and how it passes on that of its operands."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import LAST_BITS
from accel_conformance.oracle.intervals import Intervals
from accel_sdk import ir
from accel_sdk.protocols import DeviceInfo

# OpenCL's limits for a device that does not declare float32 `exact_division`.
_INEXACT_DIVISION = {"divide": 2.5, "floor_divide": 2.5, "sqrt": 3}
_REFERENCE_ULPS = 4  # NumPy's own limit, in the precision that the reference works in
_ROUNDINGS = 6  # for each axis: a blend's three operations, on differences of up to twice a texel

_JUMPS = {"floor", "ceil", "trunc", "rint", "sign", "floor_divide"}
_ORDERED = {"less", "less_equal", "greater", "greater_equal", "maximum", "minimum"}


@attrs.frozen(kw_only=True)
class RelaxedInfo(DeviceInfo):
    """Allowances that no device may declare. They serve only to test what explains a failure."""

    flushes_float64: bool = False
    fast_math: bool = False
    imprecise: frozenset[tuple[str, str]] = frozenset()  # the names of a primitive and a dtype

    @classmethod
    def of(cls, info: DeviceInfo) -> "RelaxedInfo":
        return info if isinstance(info, cls) else cls(**attrs.asdict(info))

    def flushes(self, dtype: ir.DType) -> bool:
        if dtype == np.float64:
            return self.flushes_float64
        return self.flushes_subnormals and dtype == np.float32


def limit(op: str, dtype: ir.DType, info: DeviceInfo) -> float:
    """The error that `op` is allowed, in ULP. With 0 it is exact or correctly rounded."""
    if dtype.kind != "f":
        return 0
    ulps = ir.PRIMITIVES[op].ulp
    if dtype == np.float32 and not info.exact_division:
        ulps = _INEXACT_DIVISION.get(op, ulps)
    if isinstance(info, RelaxedInfo) and (op, dtype.name) in info.imprecise:
        ulps += LAST_BITS
    return ulps


def precisely(op: str, *operands: Any) -> Any:
    """`op` in higher precision."""
    return ir.PRIMITIVES[op].numpy(*(x.astype(iv.wider(x.dtype)) for x in operands))


def apply(op: str, operands: Sequence[Intervals], ulps: float) -> Intervals:
    result = _at_points(op, [x["low"] for x in operands], ulps)
    exact = functools.reduce(np.logical_and, map(iv.is_exact, operands))
    if exact.all():
        return result
    return np.where(exact, result, _over_ranges(op, operands, ulps))


def _at_points(op: str, points: Sequence[Any], ulps: float) -> Intervals:
    if not ulps:
        value = ir.PRIMITIVES[op].numpy(*points)
        if op == "copysign":  # the sign of a computed NaN is the processor's choice
            return iv.undecided_at(iv.exactly(value), np.isnan(points[1]))
        return iv.exactly(value)
    dtype, value = points[0].dtype, precisely(op, *points)
    rounded = value.astype(dtype)
    # C99's Annex F, which OpenCL adopts, fixes results such as exp(0), tanh(inf) and log(1).
    edge = (value == 0) | np.isinf(value)
    special = [(x == 0) | ~np.isfinite(x) | (edge & (np.abs(x) == 1)) for x in points]
    fixed = functools.reduce(np.logical_or, special)
    exact = np.isnan(value) | (fixed & (rounded == value))
    return np.where(exact, iv.exactly(rounded), _widened(op, value, value, ulps, dtype))


def _widened(op: str, low: Any, high: Any, ulps: float, dtype: ir.DType) -> Intervals:
    precision = np.dtype(np.float64) if op == "erf" else low.dtype  # its series is in float64
    ulps += _REFERENCE_ULPS * float(np.finfo(precision).eps / np.finfo(dtype).eps)
    below = above = iv.ulp(low, dtype)
    if high is not low:  # the spacing may double just inside an end
        above = iv.ulp(high, dtype)
        below, above = np.minimum(np.maximum(below, above), (2 * below, 2 * above))
    return iv.inward(low - ulps * below, high + ulps * above, dtype)


def _probes(intervals: Intervals) -> list[Any]:
    """Where a function that is monotonic on each side of zero has its extremes."""
    low, high = intervals["low"], intervals["high"]
    exact = iv.is_exact(intervals)
    if exact.all():
        return [low]
    if low.dtype.kind != "f" or not (crosses := ~exact & (low <= 0) & (high >= 0)).any():
        return [low, high]
    return [low, high, *(np.where(crosses, low.dtype.type(zero), low) for zero in (-0.0, 0.0))]


def _extremes(function: Any, operands: Sequence[Intervals]) -> tuple[Any, Any, Any]:
    """The least and greatest value, and where only some of the values are NaN."""
    values = [function(*points) for points in itertools.product(*map(_probes, operands))]
    low, high = (functools.reduce(pick, values) for pick in (np.minimum, np.maximum))
    return low, high, np.isnan(low) & ~np.isnan(functools.reduce(np.fmin, values))


def _over_ranges(op: str, operands: Sequence[Intervals], ulps: float) -> Intervals:
    a, b, dtype = operands[0], operands[-1], iv.dtype_of(operands[0])
    primitive = ir.PRIMITIVES[op]
    if op in ("equal", "not_equal"):
        surely = (a["low"] == b["high"]) & (a["high"] == b["low"])
        maybe = (a["low"] <= b["high"]) & (b["low"] <= a["high"])
        return iv.between(surely, maybe) if op == "equal" else iv.between(~maybe, ~surely)
    if dtype.kind in "iu" and op not in _ORDERED:
        return iv.entire(primitive.result or dtype)
    function = functools.partial(precisely, op) if ulps else primitive.numpy
    low, high, unknown = _extremes(function, operands)
    if dtype.kind != "f":
        return iv.between(low, high)
    unknown = unknown | iv.is_undecided(a) | iv.is_undecided(b)
    width = a["high"].astype(iv.wider(dtype)) - a["low"]
    if op in _JUMPS:
        unknown |= low < high
    elif op in ("sin", "cos"):  # between the ends, neither strays further from its chord
        low, high = np.maximum(low - width**2 / 8, -1), np.minimum(high + width**2 / 8, 1)
    elif op == "tan":
        unknown |= ~(width < 1) | (precisely(op, a["low"]) > precisely(op, a["high"]))
    elif op in ("remainder", "fmod"):
        least, most, _ = _extremes(np.floor_divide, operands)
        unknown |= (least != most) | ~(np.abs(most) * np.finfo(dtype).eps < 1)
    elif op == "power":
        unknown |= (a["low"] < 0) & ~iv.is_exact(b)
    elif op == "copysign":
        unknown |= np.isnan(b["low"])
    result = _widened(op, low, high, ulps, dtype) if ulps else iv.around(low, high)
    return iv.undecided_at(result, unknown)


def cast(intervals: Intervals, dtype: ir.DType) -> Intervals:
    source, exact = iv.dtype_of(intervals), iv.is_exact(intervals)
    low, high = (ir.convert(intervals[end], dtype) for end in ("low", "high"))
    result = iv.between(low, high)
    if exact.all():
        return result
    if dtype.kind == "b":
        zero = (intervals["low"] <= 0) & (intervals["high"] >= 0)
        return iv.undecided_at(result, zero & (intervals["low"] != intervals["high"]))
    if source.kind == "f":
        return result
    if dtype.kind == "f":
        return iv.undecided_at(result, ~exact)
    if source.kind != "b":
        result["excluded"] = intervals["excluded"]
    wrapped = (low != intervals["low"]) | (high != intervals["high"])
    return iv.undecided_at(result, ~exact & wrapped)


def sample(
    node: ir.Sample,
    image: Intervals,
    index: Sequence[Any],
    at: Sequence[Intervals],
    fill: Intervals,
    rounds: bool,
) -> Intervals:
    """`sample` as one continuous primitive: its inner floors make nothing undecided.

    With `rounds`, the radius holds the recipe's own roundings, which are otherwise exact.
    """
    sampler = node.sampler

    def read(end: str, dtype: ir.DType, points: Sequence[Any]) -> Any:
        return ir.sample(sampler, dtype, image[end], index, points, fill[end].astype(dtype))

    lows = [x["low"] for x in at]
    if not rounds and all(iv.is_exact(x).all() for x in (image, fill, *at)):
        return iv.exactly(read("low", node.dtype, lows))
    wide, sizes = iv.wider(node.dtype), image.shape[sampler.axis :]
    scales = [size if sampler.normalized else 1 for size in sizes[: len(at)]]
    if sampler.filter == "point":
        jumps = [
            np.floor(x["low"] * scale) != np.floor(x["high"] * scale)
            for x, scale in zip(at, scales, strict=True)
        ]
        low, high = (read(end, wide, lows) for end in ("low", "high"))
        slack = 3 * iv.ulp(high, node.dtype) * sampler.scaled  # a division
        unsure = functools.reduce(np.logical_or, jumps, iv.is_undecided(image).any())
        return iv.undecided_at(iv.inward(low - slack, high + slack, node.dtype), unsure)
    texels = np.concatenate([x[end].ravel() for x in (image, fill) for end in ("low", "high")])
    texels = texels.astype(wide)
    if sampler.scaled:
        texels = np.append(texels[2 * image.size :], (0, 1))
    slope, size = np.ptp(texels), np.abs(texels).max()
    radius = _ROUNDINGS * len(at) * np.finfo(node.dtype).epsneg * size
    middles = []
    for x, scale in zip(at, scales, strict=True):
        low, high = x["low"].astype(wide), x["high"].astype(wide)
        middles.append((low + high) / 2)
        rounding = iv.ulp(np.abs(middles[-1]) * scale + 1, iv.dtype_of(x))
        radius = radius + slope * ((high - low) / 2 * scale + rounding)
    low, high = read("low", wide, middles) - radius, read("high", wide, middles) + radius
    return iv.undecided_at(iv.inward(low, high, node.dtype), ~np.isfinite(radius))


def was_rounded(op: str, operands: Sequence[Intervals]) -> Any:
    """Where a correctly rounded `op` may have lost something."""
    points = [x["low"] for x in operands]
    dtype, value = points[0].dtype, precisely(op, *points)
    if op != "multiply" and value.itemsize > dtype.itemsize:
        kept = (value == ir.PRIMITIVES[op].numpy(*points)) | np.isnan(value)
    elif op in ("divide", "sqrt"):  # with no wider precision to tell by
        kept = (points[0] == 0) | ~np.isfinite(value)
    else:
        step = (np.multiply if op == "multiply" else np.minimum)(*map(iv.quantum, points))
        kept = iv.fits(np.abs(value), step, dtype) | np.isinf(step)
    return ~functools.reduce(np.logical_and, map(iv.is_exact, operands), kept)
