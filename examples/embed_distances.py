"""Lays points out in the plane, so that their distances approach those of a matrix.

Every pair is joined by a spring of its wanted length. The default matrix holds the travel times in
a town with one fast railway, so the picture is a map of time rather than of space.
"""

import argparse
from collections.abc import Iterable, Iterator

import numpy as np
from command_line import run
from PIL import Image, ImageDraw

import accel_sdk as accel
from accel_sdk.lang import function, kernel, parallel, sqrt, square


@function
def gap(places, i, j):
    return sqrt(square(places[i, 0] - places[j, 0]) + square(places[i, 1] - places[j, 1]))


@function
def push(wanted, places, i, j, axis):
    length = gap(places, i, j)
    return (wanted[i, j] / length - 1) * (places[i, axis] - places[j, axis]) if length > 0 else 0


@kernel
def relax(wanted, places, forces):
    n = len(places)
    for i, axis in parallel(forces.shape):
        forces[i, axis] = sum(push(wanted, places, i, j, axis) for j in range(n))
    for i, axis in parallel(forces.shape):  # nothing moves until every force is known
        places[i, axis] += forces[i, axis] / n


@kernel
def measure(wanted, places, stress):
    n = len(places)
    stress[()] = sum(square(wanted[i, j] - gap(places, i, j)) for i in range(n) for j in range(n))


@accel.define
class Embedding(accel.Unit):
    """Each run takes `moves` steps, none of which raises `stress`, the sum of squared errors."""

    moves: int = 20
    wanted: accel.Array = accel.input("N N")
    places: accel.Array = accel.state("N 2", init=lambda shape, rng: rng.normal(size=shape))
    stress: accel.Array = accel.output("")

    def steps(self) -> Iterator[accel.Step]:
        forces = self.scratch(self.places.shape, self.places.dtype)
        yield accel.repeat(self.moves, relax.bind(self.wanted, self.places, forces))
        yield measure.bind(self.wanted, self.places, self.stress)


def town(side: int = 15, speed: float = 5) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Travel times between the corners of a grid, its streets, and the railway's tracks."""
    corners = np.argwhere(np.ones((side, side)))
    walk = np.linalg.norm(corners[:, None] - corners, axis=-1)
    stations = np.array([(2, 2), (4, 7), (7, 10), (12, 11)]) @ (side, 1)
    tracks = np.stack([stations[:-1], stations[1:]], axis=1)
    times = walk.copy()
    for a, b in tracks:
        times[a, b] = times[b, a] = walk[a, b] / speed
    for station in stations:
        times = np.minimum(times, times[:, [station]] + times[[station]])
    return times, np.argwhere(np.triu(walk == 1)), tracks


def draw(
    places: np.ndarray, streets: Iterable[np.ndarray], tracks: Iterable[np.ndarray], size: int = 640
) -> Image.Image:
    places = places - (places.min(0) + places.max(0)) / 2
    places = size * (0.5 + 0.45 * places / (np.abs(places).max() or 1))
    picture = Image.new("RGB", (size, size), "white")
    pen = ImageDraw.Draw(picture)
    for pairs, colour, width in ((streets, "silver", 1), (tracks, "crimson", 4)):
        for pair in pairs:
            pen.line(places[pair].ravel().tolist(), colour, width)
    for across, down in places:
        pen.ellipse((across - 2, down - 2, across + 2, down + 2), "navy")
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--matrix", help="a .npy file with a symmetric matrix of distances")
    parser.add_argument("--epochs", type=int, default=6, help="how many rounds of 20 moves to make")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    parser.add_argument("--output", default="embedding.png", help="the picture to write")
    options = parser.parse_args()
    wanted, streets, tracks = (np.load(options.matrix), (), ()) if options.matrix else town()

    embedding = Embedding(wanted=wanted.astype(np.float32)).init(options.device)
    for epoch in range(1, options.epochs + 1):
        embedding.run()
        error = np.sqrt(float(embedding.stress) / np.square(wanted).sum())
        print(f"after {epoch * embedding.moves} moves, distances are out by {error:.1%}")
    draw(embedding.places.numpy(), streets, tracks).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    run(main)
