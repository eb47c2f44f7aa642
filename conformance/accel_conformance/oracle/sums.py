"""Sums and searches whose order is the device's choice."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.intervals import Intervals
from accel_sdk import ir


class Sum(NamedTuple):
    """What bounds a sum of floats in every order. All of it is in the wider precision."""

    low: Any
    high: Any
    magnitude: Any  # the sum of the finite terms' magnitudes
    roundings: Any  # one for each nonzero term
    step: Any  # every term is a multiple of it; 0 if a term has a radius

    @classmethod
    def of_each(cls, terms: Intervals) -> Sum:
        wide = iv.wider(iv.dtype_of(terms))
        low, high = terms["low"].astype(wide), terms["high"].astype(wide)
        sizes = [np.where(np.isfinite(end), np.abs(end), 0) for end in (low, high)]
        magnitude = np.maximum(*sizes)
        step = np.where(low < high, 0, iv.quantum(terms["low"]))
        return cls(low, high, magnitude, (magnitude != 0).astype(wide), step)

    @classmethod
    def of_product(cls, left: Intervals, right: Intervals) -> Sum:
        """For finite matrices. Each product may be rounded, or fused into its addition."""
        a, b = cls.of_each(left), cls.of_each(right)
        a_middle, b_middle = (a.low + a.high) / 2, (b.low + b.high) / 2
        middle, magnitude = a_middle @ b_middle, a.magnitude @ b.magnitude
        radius = 0
        if (a.low < a.high).any() or (b.low < b.high).any():
            radius = (a.high - a_middle) @ b.magnitude + np.abs(a_middle) @ (b.high - b_middle)
        count = a.roundings.astype(np.float64) @ b.roundings.astype(np.float64)
        step = a.step.min(1, initial=np.inf)[:, None] * b.step.min(0, initial=np.inf)
        roundings = count + (count > 0)
        return cls(middle - radius, middle + radius, magnitude, roundings, np.fmax(step, 0))

    def over(self, axes: tuple[int, ...]) -> Sum:
        return Sum._make(f.reduce(part, axes) for f, part in zip(_COMBINE, self, strict=True))

    def plus(self, other: Sum) -> Sum:
        return Sum._make(f(a, b) for f, a, b in zip(_COMBINE, self, other, strict=True))

    def add_at(self, at: Any, terms: Sum) -> None:
        for combine, mine, theirs in zip(_COMBINE, self, terms, strict=True):
            combine.at(mine, at, theirs)

    def intervals(self, dtype: ir.DType, flushes: bool) -> Intervals:
        """Within n·u·Σ|x| of the true sum, or exactly it where no order can round."""
        info, wide = np.finfo(dtype), iv.wider(dtype)
        additions = np.maximum(self.roundings - 1, 0).astype(wide)
        unit = wide.type(info.epsneg) + np.finfo(wide).eps  # the reference rounds too
        underflow = info.smallest_normal if flushes else info.smallest_subnormal
        radius = additions * (unit * self.magnitude + underflow)
        radius = np.where(iv.fits(self.magnitude, self.step, dtype), 0, radius)
        overflows = ~(self.magnitude + radius <= info.max)
        bounds = iv.inward(self.low - radius, self.high + radius, dtype)
        return iv.undecided_at(bounds, overflows | (np.isnan(self.low) != np.isnan(self.high)))


_COMBINE: tuple[np.ufunc, ...] = (np.add, np.add, np.add, np.add, np.minimum)


def combined(op: str, terms: Intervals, axes: tuple[int, ...]) -> Intervals:
    """A sum of integers, or a maximum or minimum, which of two zeros is either."""
    if op == "add":  # integers wrap, so their order does not matter
        total = np.add.reduce(terms["low"], axes, iv.dtype_of(terms))
        return iv.undecided_at(iv.exactly(total), ~iv.is_exact(terms).all(axes))
    pick = np.maximum if op == "maximum" else np.minimum
    result = iv.around(pick.reduce(terms["low"], axes), pick.reduce(terms["high"], axes))
    if iv.dtype_of(terms).kind != "f":
        return result
    return iv.undecided_at(result, iv.is_undecided(terms).any(axes))


def candidates(op: str, terms: Intervals, positions: Any) -> Intervals:
    """Every one of `positions` at which the last axis may have its first NaN or first extreme."""
    least, most = terms["low"], terms["high"]
    floats = least.dtype.kind == "f"
    if op == "argmin":
        least, most = (-most, -least) if floats else (~most, ~least)
    bar = least.max(-1, keepdims=True)
    sure = (least == bar) | (least != least)
    first = np.where(sure, positions, positions.max()).min(-1, keepdims=True)
    possible = (most > bar) | ((most == bar) & (positions <= first)) | (positions == first)
    if floats:
        possible |= iv.is_undecided(terms)
    low = np.where(possible, positions, positions.max()).min(-1)
    result = iv.between(low, np.where(possible, positions, 0).max(-1))
    bits = np.uint64(1) << (positions % iv.MASK_BITS).astype(np.uint64)
    result["excluded"] = ~np.bitwise_or.reduce(bits * possible, -1)
    return result
