"""Histograms with NumPy's edges."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np
from attrs.validators import gt, optional

import accel_sdk as accel
from accel_sdk.lang import atomic_add, clip, isfinite, isnan, kernel, parallel
from accel_sdk.units.common import FLOATS, NUMBERS, Host, Results, Steps, counter, rows, widened

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@kernel
def find_slots(x, bounds, slots, low, scale):
    """Slot `k` counts the values that reach `k` of the `bounds`, and the last slot counts NaN.

    Arithmetic finds the nearest bound, and one comparison with it settles the side exactly.
    """
    bins = len(bounds) - 1
    for k in parallel(len(slots)):
        slots[k] = 0
    for i in parallel(x.shape):
        value = bounds.dtype.type(x[i])
        nearest = clip(np.int32((value - low) * scale + 0.5), 0, bins)
        slot = nearest + (value >= bounds[nearest])
        atomic_add(slots, bins + 2 if isnan(value) else slot, 1)


@kernel
def tally(slots, counts, underflow, overflow, nans, keep):
    for k in parallel(len(counts)):
        counts[k] = keep * counts[k] + slots[k + 1]
    underflow[()] = keep * underflow[()] + slots[0]
    overflow[()] = keep * overflow[()] + slots[-2]
    nans[()] = keep * nans[()] + slots[-1]


@accel.define
class Histogram(accel.Unit):
    """Counts the values of `x` in equal `bins` from `low` to `high`, as `np.histogram` does.

    Each bin holds its lower edge, and the last also holds `high`. Other values are counted apart,
    in `underflow`, `overflow` and `nans`. With `accumulate` the counts add up over runs until
    `reset`, and without it each run starts from zero. float16 is counted as float32.
    """

    bins: int = attrs.field(default=200, validator=gt(0))
    low: float = 0.0
    high: float = 1.0
    accumulate: bool = True
    x: accel.Array = accel.input("...", NUMBERS)
    counts: accel.Array = accel.state("bins", np.int64)
    underflow: accel.Array = accel.state("", np.int64)
    overflow: accel.Array = accel.state("", np.int64)
    nans: accel.Array = accel.state("", np.int64)

    tallies: ClassVar = dict.fromkeys(("counts", "underflow", "overflow", "nans"), "sum")

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        low = draw.size(-4, 2) / 2
        return {"bins": draw.size(), "low": low, "high": low + draw.size(1, 12) / 2}

    @property
    def edges(self) -> Host:
        """The `bins + 1` edges, on the host."""
        single = self.x.dtype.kind == "f" and self.x.dtype.itemsize <= 4
        edges = np.linspace(float(self.low), float(self.high), self.bins + 1)
        return edges.astype(np.float32) if single else edges

    def reset(self) -> None:
        """Sets all counts to zero."""
        for name in self.tallies:
            getattr(self, name)[...] = 0

    def _bounds(self) -> tuple[Host, float, float]:
        """The least value of each bin and of the overflow, and the line that finds the nearest."""
        low, high, dtype = float(self.low), float(self.high), self.x.dtype
        if not -math.inf < low < high < math.inf:
            raise accel.UsageError(f"`low` and `high` are {low} and {high}: give a finite range")
        real, scale = widened(self.x), self.bins / (high - low)
        with np.errstate(all="ignore"):
            edges = self.edges
            nearest = np.floor((edges.astype(real) - low) * scale + 0.5)
            bounds = np.append(edges[:-1], np.nextafter(edges[-1], edges.dtype.type(np.inf)))
        if not np.array_equal(nearest, np.arange(self.bins + 1)):
            raise accel.UsageError(
                f"{real} cannot tell {self.bins} bins from {low} to {high} apart: "
                "use fewer bins, or a wider range"
            )
        # Whole bounds let small integers be compared in float32, which every device has.
        return (bounds if dtype in FLOATS else np.ceil(bounds)).astype(real), low, scale

    def steps(self) -> Steps:
        bounds, low, scale = self._bounds()
        slots = self.scratch(self.bins + 3, counter(self.x.size))
        yield find_slots.bind(self.x, self.device.array(bounds), slots, low, scale)
        apart = self.underflow, self.overflow, self.nans
        yield tally.bind(slots, self.counts, *apart, int(self.accumulate))

    def reference(self, x: Host, **before: Host) -> Results:
        edges = self.edges
        found = {
            "counts": np.histogram(x[(edges[0] <= x) & (x <= edges[-1])], edges)[0],
            "underflow": np.count_nonzero(x < edges[0]),
            "overflow": np.count_nonzero(x > edges[-1]),
            "nans": np.count_nonzero(np.isnan(x)),
        }
        return {name: count + self.accumulate * before[name] for name, count in found.items()}


@kernel
def row_edges(x, edges):
    width, bins = x.shape[1], edges.shape[1] - 1
    for i in parallel(len(edges)):
        low = min(x[i, j] for j in range(width) if isfinite(x[i, j]))
        high = max(x[i, j] for j in range(width) if isfinite(x[i, j]))
        if low > high:
            low = high = edges.dtype.type(0.5)
        if low == high:
            low, high = low - 0.5, high + 0.5
        shrink = 1.0 if isfinite(high - low) else 0.5
        step = (high * shrink - low * shrink) / bins
        for k in parallel(bins + 1):
            edges[i, k] = high if k == bins else (k * step + low * shrink) / shrink


@kernel
def row_counts(x, edges, counts):
    for i in parallel(counts.shape):
        counts[i] = 0
    for i, j in parallel(len(counts), x.shape[1]):
        if isfinite(x[i, j]):
            first, stop = 0, counts.shape[1]
            while stop - first > 1:
                middle = (first + stop) >> 1
                if x[i, j] < edges[i, middle]:
                    stop = middle
                else:
                    first = middle
            atomic_add(counts, (i, first), 1)


def _row_count(unit: "RowHistograms") -> int:
    return min(len(unit.x), unit.rows or len(unit.x))


@accel.define
class RowHistograms(accel.Unit):
    """A histogram of each of the first `rows` rows of `x`, or of all, over that row's own range.

    Row `i` of `counts` and of `edges` is `np.histogram` of the finite values in `x[i]`, with this
    many `bins`. So a constant row gets a range of 1 around its value.
    """

    bins: int = attrs.field(default=25, validator=gt(0))
    rows: int | None = attrs.field(default=None, validator=optional(gt(0)))
    x: accel.Array = accel.input("B ...")
    counts: accel.Array = accel.output(lambda unit: (_row_count(unit), unit.bins), np.int64)
    edges: accel.Array = accel.output(
        lambda unit: (_row_count(unit), unit.bins + 1), lambda unit: widened(unit.x)
    )

    def steps(self) -> Steps:
        x = yield from rows(self, self.x)
        yield row_edges.bind(x[: _row_count(self)], self.edges)
        counts = self.scratch(self.counts.shape, counter(x.shape[1]))
        yield row_counts.bind(x[: _row_count(self)], self.edges, counts)
        yield accel.copy.bind(counts, self.counts)

    def reference(self, x: Host) -> Results:
        counts = np.zeros(self.counts.shape, np.int64)
        edges = np.zeros(self.edges.shape, self.edges.dtype)
        for i, row in enumerate(x[: self.rows].astype(edges.dtype)):
            row = row[np.isfinite(row)]
            ends = np.array([row.min(), row.max()] if row.size else [0, 1], edges.dtype)
            if ends[0] == ends[1]:
                ends += [-0.5, 0.5]
            shrink = 1 if np.isfinite(np.ptp(ends)) else 2
            edges[i] = np.linspace(ends[0] / shrink, ends[1] / shrink, self.bins + 1) * shrink
            found = np.searchsorted(edges[i, 1:-1], row, "right")
            counts[i] = np.bincount(found, minlength=self.bins)
        return {"counts": counts, "edges": edges}

    def plot(self, limit: int = 64) -> "Figure":
        """A matplotlib figure of the first `limit` histograms, side by side."""
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise accel.UnsupportedError("plotting needs `pip install matplotlib`") from None

        counts, edges = self.counts.numpy()[:limit], self.edges.numpy()[:limit]
        across = max(math.ceil(math.sqrt(len(counts))), 1)
        down = max(math.ceil(len(counts) / across), 1)
        figure = Figure(figsize=(2.4 * across, 1.8 * down), layout="constrained")
        for i, (heights, ends) in enumerate(zip(counts, edges, strict=True)):
            axes = figure.add_subplot(down, across, i + 1, title=f"row {i}")
            axes.stairs(heights, ends, fill=True)
        return figure
