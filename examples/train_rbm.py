"""Trains a restricted Boltzmann machine on Fashion-MNIST, and draws its filters."""

import numpy as np
from command_line import run_training, training_parser
from fashion_mnist import FOLDER, load, mosaic
from matplotlib.figure import Figure
from rich.progress import track

import accel_sdk as accel
from accel_sdk import units

SIDE = 10  # of the square of hidden units
SHOWN = 8


def rbm(
    images: np.ndarray,
) -> tuple[accel.Workflow, units.BatchLoader, units.ContrastiveDivergence]:
    """Gives the workflow, its loader and the machine."""
    loader = units.BatchLoader(data=images)
    ones = np.ones(images.shape[1:], np.float32)
    pixels = units.Normalize(x=loader.y, mean=0 * ones, scale=ones / 255)
    machine = units.ContrastiveDivergence(x=pixels.y, features=SIDE**2, rate=0.05)
    flow = accel.Workflow(
        [loader, pixels, machine], outputs=[pixels.y, machine.reconstruction, machine.error]
    )
    return flow, loader, machine


def epoch(
    flow: accel.Workflow, loader: units.BatchLoader, machine: units.ContrastiveDivergence
) -> list[float]:
    """Trains on every image once, and gives each batch's mean squared reconstruction error."""
    errors = []
    for _ in range(loader.batches):
        flow.run()
        errors.append(float(machine.error.numpy()))
    return errors


def plot(errors: list[float], machine: units.ContrastiveDivergence, output: str) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    panels = [["filters", "error"], ["filters", "images"]]
    axes = figure.subplot_mosaic(panels, width_ratios=[1.5, 1], height_ratios=[3, 1])
    filters = machine.weights.numpy().reshape(-1, *machine.x.shape[1:])
    filters /= np.abs(filters).max((1, 2), keepdims=True)
    axes["filters"].imshow(mosaic(filters, SIDE), cmap="RdBu_r", vmin=-1, vmax=1)
    axes["filters"].set(title="Each hidden unit's weights (red is positive)", xticks=[], yticks=[])
    axes["error"].plot(errors, linewidth=0.5)
    axes["error"].set(xlabel="batch", ylabel="mean squared reconstruction error", ylim=(0, None))
    rows = [np.hstack(array[:SHOWN].numpy()) for array in (machine.x, machine.reconstruction)]
    axes["images"].imshow(np.vstack(rows), cmap="gray", vmin=0, vmax=1)
    axes["images"].set(title="Images and their reconstructions", xticks=[], yticks=[])
    figure.savefig(output)


def main(device: accel.Device | str | None, epochs: int, data: str, output: str) -> None:
    device = accel.device(device)
    flow, loader, machine = rbm(load(data, "train")[0])
    flow.init(device)
    errors = []
    for n in track(range(epochs), f"training on {device.spec}"):
        errors += epoch(flow, loader, machine)
        print(f"epoch {n + 1}: reconstruction error {np.mean(errors[-loader.batches :]):.4f}")
    plot(errors, machine, output)
    print(f"see {output}")


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=5, data=FOLDER)
    run_training(main, parser, output="rbm.png")
