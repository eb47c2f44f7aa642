"""`sample` as one continuous primitive: its inner floors make nothing undecided."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.intervals import Intervals
from accel_sdk import ir

_ROUNDINGS = 6  # for each axis: a blend's three operations, on differences of up to twice a texel


def sample(
    node: ir.Sample,
    image: Intervals,
    index: Sequence[Any],
    at: Sequence[Intervals],
    fill: Intervals,
    rounds: bool,
) -> Intervals:
    """With `rounds`, the radius holds the recipe's own roundings, which are otherwise exact."""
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
