"""Lloyd's k-means."""

from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import Const, clip, isnan, kernel, parallel, random_bits, square, where
from accel_sdk.units.common import Host, Results, Steps, widened
from accel_sdk.units.random import words

BLOCK = 256  # points that stay in the cache while every centre goes by
PARTS = 256  # the most partial sums of one centre
FEW = 32  # features: up to here it pays to work on many points at once, and not many features


@kernel
def seed_centres(x, centres, seed):
    """Draws each centre that is NaN from a stretch of the points that is its own."""
    clusters, features = centres.shape
    for c in parallel(clusters):
        if sum(isnan(centres[c, f]) for f in range(features)) > 0:
            first, end = c * len(x) // clusters, (c + 1) * len(x) // clusters
            chosen = first + int(random_bits(seed, c)) % max(end - first, 1)
            for f in range(features):
                centres[c, f] = x[chosen, f]


@kernel
def split_into_blocks(x, blocks):
    """The last block is filled up with the last point."""
    for b, j in parallel(blocks.shape[:2]):
        for f in range(x.shape[1]):
            blocks[b, j, f] = x[min(b * blocks.shape[1] + j, len(x) - 1), f]


@kernel
def assign(blocks, centres, nearest, distances, few: Const):
    """`few` is the number of features, compiled in, or 0 if there are many."""
    count, size, features = blocks.shape
    for b in parallel(count):
        for j in parallel(size):
            nearest[b, j], distances[b, j] = 0, np.inf
        for c in range(len(centres)):
            for j in parallel(size):
                new = sum(square(blocks[b, j, f] - centres[c, f]) for f in range(few or features))
                closer = new < distances[b, j]
                nearest[b, j] = where(closer, np.int32(c), nearest[b, j])
                distances[b, j] = where(closer, new, distances[b, j])


@kernel
def sum_clusters(x, labels, sums, counts):
    """Each part adds up its own points in order, since atomics would round differently each run."""
    parts, clusters, features = sums.shape
    for p, c in parallel(parts, clusters):
        counts[p, c] = 0
        for f in parallel(features):
            sums[p, c, f] = 0
    for p in parallel(parts):
        for i in range(p * len(x) // parts, (p + 1) * len(x) // parts):
            c = clip(labels[i], 0, clusters - 1)  # it is in range, and this proves it
            counts[p, c] += 1
            for f in parallel(features):
                sums[p, c, f] += x[i, f]


@kernel
def update_centres(sums, counts, centres):
    parts = len(sums)
    for c in parallel(len(centres)):
        count = sum(counts[p, c] for p in range(parts))
        if count > 0:
            for f in parallel(centres.shape[1]):
                centres[c, f] = sum(sums[p, c, f] for p in range(parts)) / sums.dtype.type(count)


@kernel
def sum_distances(distances, inertia):
    inertia[()] = sum(distances[i] for i in range(len(distances)))


@accel.define
class KMeans(accel.Unit):
    """k-means clustering of the points in the rows of `x`, by Lloyd's algorithm.

    - `clusters`: the number of `centres`.
    - `iterations`: how often a run moves each centre to the mean of its nearest points. With 0, a
      run only labels the points.
    - `seed`: picks the points at which the centres start. If you pass `centres`, only those that
      are NaN start at a random point.

    After a run, `labels` has each point's nearest centre, the first of any tie, and `inertia` is
    the sum of the squared distances to those. A centre with no points stays where it is. The points
    must be finite: a NaN spreads to the centre that takes it.
    """

    clusters: int = attrs.field(default=8, validator=attrs.validators.gt(0))
    iterations: int = attrs.field(default=1, validator=attrs.validators.ge(0))
    seed: int | None = None
    x: accel.Array = accel.input("B D")
    centres: accel.Array = accel.state("clusters D", init=np.nan)
    labels: accel.Array = accel.output("B", np.int32)
    inertia: accel.Array = accel.output("", lambda unit: widened(unit.x))

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        clusters = draw.size()
        return {"clusters": clusters, "iterations": draw.size(0, 2), "B": clusters + draw.size(0)}

    def steps(self) -> Steps:
        x, centres, dtype = self.x, self.centres, self.inertia.dtype
        points, features = x.shape
        few, size = features * (features <= FEW), min(points, BLOCK)
        count = -(-points // BLOCK)
        if few:
            blocks = self.scratch((count, features, size), x.dtype).transpose(0, 2, 1)
        else:
            blocks = self.scratch((count, size, features), x.dtype)
        nearest = self.scratch((count, size), np.int32)
        distances = self.scratch((count, size), dtype)
        labels = nearest.reshape(-1)[:points]
        label = assign.bind(blocks, centres, nearest, distances, few)
        if points:
            yield seed_centres.bind(x, centres, np.uint64(self.random_seed))
            yield split_into_blocks.bind(x, blocks)
            yield label
        if points and self.iterations:
            parts = min(points // max(16 * self.clusters, BLOCK) + 1, PARTS)
            sums = self.scratch((parts, *centres.shape), dtype)
            counts = self.scratch((parts, self.clusters), np.int32)
            update = (
                sum_clusters.bind(x, labels, sums, counts),
                update_centres.bind(sums, counts, centres),
            )
            yield accel.repeat(self.iterations, *update, label)
        yield accel.copy.bind(labels, self.labels)
        yield sum_distances.bind(distances.reshape(-1)[:points], self.inertia)

    def reference(self, x: Host, centres: Host) -> Results:
        stored, centres = self.centres.dtype, centres.copy()
        for c in np.flatnonzero(np.isnan(centres).any(1)) if len(x) else ():
            first, end = np.array([c, c + 1]) * len(x) // self.clusters
            own = x[first : max(end, first + 1)]
            centres[c] = own[int(words(self.random_seed, np.uint64(c))) % len(own)]
        for iteration in range(self.iterations + 1):
            distances = np.fmin(np.square(x[:, None] - centres).sum(-1), np.inf)
            labels = distances.argmin(1)
            for c in np.unique(labels) if iteration < self.iterations else ():
                centres[c] = x[labels == c].mean(0).astype(stored)
        return {"centres": centres, "labels": labels, "inertia": distances.min(1).sum()}
