"""Trains a convolutional autoencoder whose decoder shares the encoder's weights."""

import numpy as np
from command_line import run_training, training_parser
from fashion_mnist import FOLDER, load
from matplotlib.figure import Figure
from rich.progress import track

import accel_sdk as accel
from accel_sdk import units

WINDOW = {"size": 4, "stride": 2, "padding": 1}  # halves an image's height and width
SHOWN = 12


def autoencoder(
    images: np.ndarray, batch_size: int = 50
) -> tuple[accel.Workflow, units.BatchLoader, units.MeanSquaredError]:
    """Squeezes 28 x 28 bytes into 7 x 7 x 4 values and back. Gives workflow, loader and loss."""
    loader = units.BatchLoader(data=images[..., None], batch_size=batch_size)
    ones = np.ones((*images.shape[1:], 1), np.float32)
    pixels = units.Normalize(mean=0 * ones, scale=ones / 255)
    first = units.Conv2D(filters=16, activation="relu", scale=0.2, **WINDOW)
    code = units.Conv2D(filters=4, **WINDOW)
    back = {"use_bias": True, "bias_scale": 0, **WINDOW}
    third = units.ConvTranspose2D(weights=code.weights, activation="relu", **back)
    last = units.ConvTranspose2D(weights=first.weights, **back)
    net = units.Sequential([pixels, first, code, third, last], x=loader.y)
    loss = units.MeanSquaredError(x=last.y, targets=pixels.y, scale=pixels.scale)
    learn = units.backpropagate(net, loss, units.Adam, rate=0.005)
    flow = accel.Workflow([loader, net, loss, *learn], outputs=[pixels.y, last.y])
    return flow, loader, loss


def epoch(flow: accel.Workflow, loader: units.BatchLoader, loss: units.MeanSquaredError) -> float:
    """Trains on every image once, and gives their mean error in grey levels."""
    loss.reset()
    flow.run(times=loader.batches)
    return loss.total_error.numpy() / loss.seen.numpy()


def plot(errors: list[float], originals: np.ndarray, decoded: np.ndarray, output: str) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    curve, *strips = figure.subplots(3, height_ratios=[2.5, 1, 1])
    curve.plot(range(1, len(errors) + 1), errors, marker="o")
    curve.set(xlabel="epoch", ylabel="root mean squared error,\nin grey levels of 255")
    curve.locator_params("x", integer=True)
    titles = "Training images", "Decoded from a quarter as many values"
    for axes, images, title in zip(strips, (originals, decoded), titles, strict=True):
        axes.imshow(np.hstack(images[:SHOWN, ..., 0]), cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(output)


def main(device: accel.Device | str | None, epochs: int, data: str, output: str) -> None:
    device = accel.device(device)
    flow, loader, loss = autoencoder(load(data, "train")[0])
    flow.init(device)
    errors = []
    for n in track(range(epochs), f"training on {device.spec}"):
        errors.append(epoch(flow, loader, loss))
        print(f"epoch {n + 1}: reconstruction error {errors[-1]:.2f} grey levels")
    plot(errors, loss.targets.numpy(), loss.x.numpy(), output)
    print(f"see {output}")


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=4, data=FOLDER)
    run_training(main, parser, output="autoencoder.png")
