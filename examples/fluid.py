"""A column of water that collapses in a box, as particles that press on their neighbours.

Each step sorts the particles into cells as wide as their reach, so that the neighbours of one lie
in nine rows of three cells.
"""

import argparse
from typing import NamedTuple

import numpy as np
from command_line import run
from PIL import Image

import accel_sdk as accel
from accel_sdk.lang import atomic_add, kernel, parallel

GRAVITY = np.array([0, 0, -9.8], np.float32)


class Fluid(NamedTuple):
    """In a box of side 1. A particle has a density of 1 on its own."""

    reach: float
    dt: float
    rest_density: float = 3.7
    stiffness: float = 120.0
    viscosity: float = 60.0


def neighbours(starts, cell, side, row):
    first = cell + (row // 3 - 1) * side**2 + (row % 3 - 1) * side - 1
    return range(starts[first], starts[first + 3])


@kernel(fastmath=True)
def step(x, v, fluid):
    side = int(1 / fluid.reach) + 3
    cell, slot = np.empty(len(x), np.int32), np.empty(len(x), np.int32)
    counts, order = np.zeros(side**3 + 1, np.int32), np.empty(len(x), np.int32)
    for i in parallel(len(x)):
        a, b, c = np.int32(x[i] / fluid.reach) + 1
        cell[i] = (a * side + b) * side + c
        slot[i] = atomic_add(counts, cell[i] + 1, 1)
    starts = np.cumsum(counts, dtype=np.int32)
    for i in parallel(len(x)):
        order[starts[cell[i]] + slot[i]] = i
    at, speed, cell, density = x[order], v[order], cell[order], np.zeros_like(x[:, 0])
    for i in parallel(len(x)):
        for row in range(9):
            for j in neighbours(starts, cell[i], side, row):
                density[i] += max(1 - np.sum((at[j] - at[i]) ** 2) / fluid.reach**2, 0) ** 3
    pressure = fluid.stiffness * np.maximum(density - fluid.rest_density, 0) / density**2
    for i in parallel(len(x)):
        force = GRAVITY.copy()
        for row in range(9):
            for j in neighbours(starts, cell[i], side, row):
                d = (at[i] - at[j]) / fluid.reach
                if 0 < d @ d < 1:
                    near = 1 - np.linalg.norm(d)
                    force += (pressure[i] + pressure[j]) * near**2 / (1 - near) / fluid.reach * d
                    force += fluid.viscosity * near / density[j] * (speed[j] - speed[i])
        free = speed[i] + fluid.dt * force
        x[i] = np.clip(at[i] + fluid.dt * free, 0, 1)
        v[i] = (x[i] - at[i]) / fluid.dt


def column(across: int) -> tuple[np.ndarray, Fluid]:
    """Particles on a shaken lattice, `across` wide, in a corner of the box."""
    spacing, shape = 0.3 / across, (across, 2 * across, 2 * across)
    lattice = np.indices(shape).reshape(3, -1).T + 0.5
    shaken = lattice + np.random.default_rng(0).uniform(-0.1, 0.1, lattice.shape)
    return np.float32(spacing * shaken).copy(), Fluid(reach=1.8 * spacing, dt=0.04 * spacing)


def picture(x: np.ndarray, pixels: int) -> np.ndarray:
    """From the side, bluer where there is more water."""
    depth = np.histogram2d(1 - x[:, 2], x[:, 0], pixels, [(0, 1), (0, 1)])[0]
    return np.uint8(np.exp(-depth[..., None] * pixels**2 / len(x) * [0.8, 0.3, 0.05]) * 250)


def main(across: int, device: str | None, output: str) -> None:
    start, fluid = column(across)
    on = accel.device(device)
    x, v, frames = on.array(start), on.zeros(start.shape), []
    for _ in range(5):
        frames.append(np.pad(picture(x.numpy(), 3 * across), ((1, 1), (1, 1), (0, 0))))
        for _ in range(int(0.12 / fluid.dt)):
            step(x, v, fluid)
    scale = max(80 // across, 1)
    Image.fromarray(np.hstack(frames).repeat(scale, 0).repeat(scale, 1)).save(output)
    print(f"wrote {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--across", metavar="N", type=int, default=16, help="width, in particles")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    parser.add_argument("--output", default="fluid.png", help="the picture to write")
    arguments = parser.parse_args()
    if arguments.across < 1:
        parser.error("--across must be at least 1")
    run(main, **vars(arguments))
