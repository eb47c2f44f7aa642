"""Trains a Kohonen map on Fashion-MNIST, and draws what each neuron has learnt."""

import numpy as np
from command_line import run_training, training_parser
from fashion_mnist import FOLDER, load, mosaic
from matplotlib.figure import Figure
from rich.progress import track

import accel_sdk as accel
from accel_sdk import units

GRID = 12, 12


def kohonen(
    images: np.ndarray,
    device: accel.Device,
    grid: tuple[int, int] = GRID,
    radius_decay: float = 0.02,
) -> tuple[accel.Workflow, units.BatchLoader, units.KohonenTrainer, units.KohonenMap]:
    """Gives the workflow, its loader and its trainer, and a map of some images to test with."""
    loader = units.BatchLoader(data=images)
    ones = np.ones(images.shape[1:], np.float32)
    pixels = units.Normalize(x=loader.y, mean=0 * ones, scale=ones / 255)
    trainer = units.KohonenTrainer(
        x=pixels.y, shape=grid, rate=1, rate_decay=0, radius_decay=radius_decay
    )
    flow = accel.Workflow([loader, pixels, trainer]).init(device)
    probe = units.KohonenMap(x=images[:1000] / np.float32(255), weights=trainer.weights)
    return flow, loader, trainer, probe.init(device)


def quantisation_error(probe: units.KohonenMap) -> float:
    """The mean distance from an image to the nearest neuron."""
    probe.run()
    return probe.distances.numpy().mean()


def plot(errors: list[float], trainer: units.KohonenTrainer, output: str) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    axes = figure.subplot_mosaic([["map", "error"], ["map", "hits"]], width_ratios=[1.8, 1])
    axes["map"].imshow(mosaic(trainer.weights.numpy(), GRID[1]), cmap="gray", vmin=0, vmax=1)
    axes["map"].set(title="Each neuron's weights", xticks=[], yticks=[])
    axes["error"].plot(errors, marker="o")
    axes["error"].set(xlabel="epoch", ylabel="quantisation error", ylim=(0, None))
    axes["error"].locator_params("x", integer=True)
    figure.colorbar(axes["hits"].imshow(trainer.hits.numpy().reshape(GRID), vmin=0))
    axes["hits"].set(title="Images won in the last epoch", xticks=[], yticks=[])
    figure.savefig(output)


def main(device: accel.Device | str | None, epochs: int, data: str, output: str) -> None:
    device = accel.device(device)
    flow, loader, trainer, probe = kohonen(load(data, "train")[0], device)
    errors = [quantisation_error(probe)]
    for n in track(range(epochs), f"training on {device.spec}"):
        trainer.reset()
        flow.run(times=loader.batches)
        errors.append(quantisation_error(probe))
        print(f"epoch {n + 1}: quantisation error {errors[-1]:.3f}")
    plot(errors, trainer, output)
    print(f"see {output}")


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=3, data=FOLDER)
    run_training(main, parser, output="kohonen.png")
