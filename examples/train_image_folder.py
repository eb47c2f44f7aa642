"""Trains a small convolutional classifier on images that lie in a folder for each class."""

import tempfile

import numpy as np
from command_line import run_training, training_parser
from fashion_mnist import FOLDER, export
from matplotlib.figure import Figure
from rich.progress import track

import accel_sdk as accel
from accel_sdk import units

LOADING = {
    "scale": (28, 28),
    "background_color": (0,),
    "normalization": "range_linear",
    "validation_ratio": 0.2,
    "skip_broken": True,
    "batch_size": 50,
}


def network(loader: units.ImageLoader) -> units.Sequential:
    layers = [
        units.Conv2D(filters=16, size=5, activation="relu"),
        units.MaxPool2D(size=2),
        units.Dense(features=64, activation="relu"),
        units.Dense(features=len(loader.classes)),
    ]
    return units.Sequential(layers, x=loader.y)


def accuracy(
    flow: accel.Workflow, loader: units.ImageLoader, loss: units.SoftmaxCrossEntropy
) -> float:
    loss.reset()
    flow.run(times=loader.batches)
    return 1 - loss.errors.numpy() / loss.seen.numpy()


def plot(
    history: list[tuple[float, float]], loader: units.ImageLoader, guesses: np.ndarray, output: str
) -> None:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[1, 1.6])
    curve = left.subplots()
    curve.plot(range(1, len(history) + 1), history, marker="o", label=["training", "validation"])
    curve.set(xlabel="epoch", ylabel="accuracy")
    curve.locator_params("x", integer=True)
    curve.legend()
    right.suptitle("Guesses for validation images, with the true class of those that are wrong")
    shown = zip(range(18), loader.y.numpy(), guesses, loader.labels.numpy(), strict=False)
    for n, image, guess, label in shown:
        axes = right.add_subplot(3, 6, n + 1, xticks=[], yticks=[])
        axes.imshow(np.clip((image + 1) / 2, 0, 1))
        axes.set_title(loader.classes[guess], parse_math=False)
        if guess != label:
            axes.set_xlabel(loader.classes[label], color="red", parse_math=False)
    figure.savefig(output)


def train(folder: str, device: accel.Device, epochs: int, output: str) -> None:
    loader = units.ImageLoader(folder=folder, mirror="random", **LOADING)
    print(
        f"{loader.samples} images of {len(loader.classes)} classes, {len(loader.skipped)} skipped"
    )
    net = network(loader)
    loss = units.SoftmaxCrossEntropy(x=net.y, labels=loader.labels)
    learn = units.backpropagate(net, loss, units.Adam, rate=0.002)
    training = accel.Workflow([loader, net, loss, *learn]).init(device)

    statistics = {"mean": loader.mean, "gain": loader.gain}
    tester = units.ImageLoader(
        folder=folder, part="validation", shuffle=True, **statistics, **LOADING
    )
    twin = net.derive(x=tester.y)
    score = units.SoftmaxCrossEntropy(x=twin.y, labels=tester.labels)
    testing = accel.Workflow([tester, twin, score], outputs=[tester.y, tester.labels, twin.y])
    testing.init(device)

    history = []
    for epoch in track(range(epochs), f"training on {device.spec}"):
        history.append((accuracy(training, loader, loss), accuracy(testing, tester, score)))
        print("epoch {}: accuracy {:.4f}, in validation {:.4f}".format(epoch + 1, *history[-1]))
    testing.run()  # a full batch to show
    plot(history, tester, twin.y.numpy().argmax(1), output)
    print(f"see {output}")


def main(folder: str | None, device: str | None, epochs: int, data: str, output: str) -> None:
    with tempfile.TemporaryDirectory() as spare:
        if folder is None:
            export(data, spare, 5000)
        train(folder or spare, accel.device(device), epochs, output)


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=6, data=FOLDER)
    parser.add_argument("folder", nargs="?", help="by default, 5,000 images exported from --data")
    run_training(main, parser, output="image_folder.png")
