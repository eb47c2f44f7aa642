"""k-means that skips most distances by Elkan's triangle inequality, and gives Lloyd's labels.

Each point keeps an upper bound on the distance to its own centre, and a lower bound for every
other. A centre that the bounds rule out is never measured.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from command_line import run
from PIL import Image, ImageColor, ImageDraw

import accel_sdk as accel
from accel_sdk.lang import function, kernel, parallel, sqrt, square
from accel_sdk.units import KMeans


@function
def distance(a, i, b, j):
    return sqrt(sum(square(a[i, f] - b[j, f]) for f in range(a.shape[1])))


@kernel
def halve_gaps(centres, halves, safe):
    """No other centre can be nearer to a point that lies within `safe` of its own."""
    for a, b in parallel(halves.shape):
        halves[a, b] = np.inf if a == b else distance(centres, a, centres, b) / 2
    for a in parallel(len(safe)):
        safe[a] = min(halves[a, b] for b in range(len(centres)))


@kernel
def assign(x, centres, halves, safe, labels, upper, lower, measured):
    for i in parallel(len(x)):
        own, bound, stale = labels[i], upper[i], True
        if bound <= safe[own]:
            continue
        for c in range(len(centres)):
            if stale and c != own and bound > max(lower[i, c], halves[own, c]):
                bound = lower[i, own] = distance(x, i, centres, own)
                stale = False
                measured[i] += 1
            if c != own and bound > max(lower[i, c], halves[own, c]):
                lower[i, c] = distance(x, i, centres, c)
                measured[i] += 1
                if lower[i, c] < bound:
                    own, bound = np.int32(c), lower[i, c]
        labels[i], upper[i] = own, bound


@kernel
def take_means(x, labels, centres, means):
    for c, f in parallel(centres.shape):
        count = sum(labels[i] == c for i in range(len(x)))
        total = sum(x[i, f] * (labels[i] == c) for i in range(len(x)))
        means[c, f] = total / x.dtype.type(count) if count > 0 else centres[c, f]


@kernel
def loosen(centres, means, shifts, labels, upper, lower):
    """A distance changes by no more than its centre has moved."""
    for c in parallel(len(centres)):
        shifts[c] = distance(centres, c, means, c)
    for i in parallel(len(labels)):
        upper[i] += shifts[labels[i]]
        for c in parallel(len(centres)):
            lower[i, c] = max(lower[i, c] - shifts[c], 0)


@accel.define
class Elkan(accel.Unit):
    """Each run labels the points, and moves the centres. `measured` counts the distances taken."""

    x: accel.Array = accel.input("N D")
    centres: accel.Array = accel.state("K D")
    labels: accel.Array = accel.state("N", np.int32)
    upper: accel.Array = accel.state("N", init=np.inf)
    lower: accel.Array = accel.state("N K")
    measured: accel.Array = accel.state("N", np.int32)

    def steps(self) -> Iterator[accel.Step]:
        x, centres, k = self.x, self.centres, len(self.centres)
        shapes = (k, k), k, k, centres.shape
        halves, safe, shifts, means = (self.scratch(shape, x.dtype) for shape in shapes)
        bounds = self.labels, self.upper, self.lower
        yield halve_gaps.bind(centres, halves, safe)
        yield assign.bind(x, centres, halves, safe, *bounds, self.measured)
        yield take_means.bind(x, self.labels, centres, means)
        yield loosen.bind(centres, means, shifts, *bounds)
        yield accel.copy.bind(means, centres)


def blobs(points: int, clusters: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    homes = rng.uniform(0.12, 0.88, (clusters, 2))
    return rng.normal(homes[rng.integers(clusters, size=points)], 0.035).astype(np.float32)


def draw(x: np.ndarray, labels: np.ndarray, centres: np.ndarray, size: int = 640) -> Image.Image:
    picture = Image.new("RGB", (size, size), "white")
    pen = ImageDraw.Draw(picture)
    colours = [ImageColor.getrgb(f"hsl({137 * c % 360},65%,48%)") for c in range(len(centres))]
    for (across, down), label in zip(size * x, labels, strict=True):
        pen.rectangle((across - 1, down - 1, across + 1, down + 1), colours[label])
    for across, down in size * centres:
        pen.ellipse((across - 6, down - 6, across + 6, down + 6), "white", "black", 3)
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=5000, help="how many points to make up")
    parser.add_argument("--clusters", type=int, default=12, help="how many centres to find")
    parser.add_argument("--iterations", type=int, default=20, help="how often the centres move")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    parser.add_argument("--output", default="kmeans.png", help="the picture to write")
    options = parser.parse_args()
    x, k, iterations = blobs(options.points, options.clusters), options.clusters, options.iterations

    elkan = Elkan(x=x, centres=x[:k]).init(options.device)
    elkan.run(iterations)
    lloyd = KMeans(x=x, centres=x[:k], clusters=k, iterations=iterations - 1).init(options.device)
    lloyd.run()
    labels = elkan.labels.numpy()
    share = elkan.measured.numpy().sum() / (len(x) * k * iterations)
    differing = np.count_nonzero(labels != lloyd.labels.numpy())
    print(f"measured {share:.1%} of Lloyd's distances; {differing} labels differ from his")
    draw(x, labels, elkan.centres.numpy()).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    run(main)
