"""A genetic algorithm that paints a picture with discs, with a hand-written fitness kernel.

A genome has four bytes for each disc: row, column, diameter and shade. The portable body of
`fitness` says what it means and runs anywhere. On CUDA and OpenCL, genetic_fitness.c.j2 runs
instead, with the target in constant memory. Every backend evolves the very same genomes.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from types import NotImplementedType

import numpy as np
from command_line import run
from PIL import Image, ImageDraw

import accel_sdk as accel
from accel_sdk.lang import argmin, clip, function, kernel, parallel, random_bits, where

TEMPLATE = Path(__file__).with_name("genetic_fitness.c.j2")
GROUP_SIZE = 64


@function
def shade_at(genomes, n, i, j, side):
    y, x, shade = np.int32(i * 256 // side), np.int32(j * 256 // side), np.int32(255)
    for disc in range(genomes.shape[1]):
        dy, dx = y - genomes[n, disc, 0], x - genomes[n, disc, 1]
        radius = np.int32(genomes[n, disc, 2]) // 2
        shade = where(dy * dy + dx * dx < radius * radius, np.int32(genomes[n, disc, 3]), shade)
    return shade


@kernel
def fitness(genomes, target, errors):
    side = len(target)
    for n in parallel(len(genomes)):
        errors[n] = sum(
            abs(shade_at(genomes, n, i, j, side) - target[i, j])
            for i in range(side)
            for j in range(side)
        )


@fitness.implement("cuda")
@fitness.implement("opencl")
def _(
    device: accel.Device, genomes: accel.Array, target: accel.Array, errors: accel.Array
) -> accel.Step | NotImplementedType:
    small = target.nbytes <= 64 << 10  # as much constant memory as every GPU has
    if not (small and genomes.contiguous and target.contiguous and errors.contiguous):
        return NotImplemented
    sizes = {"side": len(target), "discs": genomes.shape[1], "group_size": GROUP_SIZE}
    program = device.build(TEMPLATE, backend=device.backend, **sizes)
    launch = {"groups": len(genomes), "group_size": GROUP_SIZE, "shared": 4 * GROUP_SIZE}
    return program.bind("fitness", genomes, errors, constants={"target": target}, **launch)


@function
def draw_below(limit, generation, child, slot):
    return int(random_bits(generation[()], child * 4096 + slot)) % limit


@function
def tournament(errors, generation, child, slot):
    winner = draw_below(len(errors), generation, child, slot)
    for rival in range(1, 6):
        other = draw_below(len(errors), generation, child, slot + rival)
        winner = where(errors[other] < errors[winner], other, winner)
    return winner


@kernel
def breed(genomes, errors, generation, children):
    """The best survives as child 0. The others take each disc from one of two parents."""
    best, discs = argmin(errors[n] for n in range(len(errors))), genomes.shape[1]
    for child in parallel(len(children)):
        mother = tournament(errors, generation, child, 0)
        father = tournament(errors, generation, child, 8)
        for disc, gene in parallel(discs, 4):
            slot = 16 * (disc + 1)
            parent = where(draw_below(2, generation, child, slot) == 0, mother, father)
            value = int(genomes[parent, disc, gene])
            if draw_below(discs, generation, child, slot + 13) == 0:  # a new, small disc
                value = draw_below(where(gene == 2, 96, 256), generation, child, slot + 1 + gene)
            elif draw_below(3 * discs, generation, child, slot + 1 + gene) == 0:
                reach = 4 << draw_below(7, generation, child, slot + 5 + gene)
                value += draw_below(2 * reach + 1, generation, child, slot + 9 + gene) - reach
            children[child, disc, gene] = (
                clip(value, 0, 255) if child else genomes[best, disc, gene]
            )
    generation[()] += 1


@kernel
def paint(genomes, picture):
    for i, j in parallel(picture.shape):
        picture[i, j] = shade_at(genomes, 0, i, j, len(picture))


@accel.define
class Evolution(accel.Unit):
    """Each run is one generation. `errors` are those of the parents."""

    population: int = 64
    discs: int = 8
    target: accel.Array = accel.input("S S", np.uint8)
    genomes: accel.Array = accel.state(
        "population discs 4",
        np.uint8,
        init=lambda shape, rng: rng.integers((256, 256, 96, 256), size=shape),
    )
    generation: accel.Array = accel.state("", np.uint64)
    errors: accel.Array = accel.output("population", np.int32)

    def steps(self) -> Iterator[accel.Step]:
        children = self.scratch(self.genomes.shape, np.uint8)
        yield fitness.bind(self.genomes, self.target, self.errors)
        yield breed.bind(self.genomes, self.errors, self.generation, children)
        yield accel.copy.bind(children, self.genomes)


def panda() -> Image.Image:
    picture = Image.new("L", (256, 256), 255)
    discs = [(58, 58, 42, 20), (198, 58, 42, 20), (128, 145, 98, 185)]
    for x, y, radius, shade in [*discs, (88, 130, 28, 20), (168, 130, 28, 20), (128, 190, 20, 20)]:
        ImageDraw.Draw(picture).ellipse((x - radius, y - radius, x + radius, y + radius), shade)
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", help="an image to paint (default: a panda)")
    parser.add_argument("--epochs", type=int, default=4, help="each is twice as long as the last")
    parser.add_argument("--discs", type=int, default=16, help="how many discs to paint with")
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    parser.add_argument("--output", default="genetic.png", help="the picture to write")
    options = parser.parse_args()
    goal = (Image.open(options.target) if options.target else panda()).convert("L")

    target = np.asarray(goal.resize((32, 32)))
    evolution = Evolution(target=target, discs=options.discs).init(options.device)
    canvas, pictures = evolution.device.empty((256, 256), np.uint8), []
    for epoch in range(options.epochs):
        evolution.run(25 << epoch)
        error = evolution.errors.numpy().min() / target.size
        print(f"generation {int(evolution.generation)}: a pixel is out by {error:.1f} of 255")
        paint(evolution.genomes, canvas)
        pictures.append(canvas.numpy())
    Image.fromarray(np.hstack([*pictures, goal.resize((256, 256))])).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    run(main)
