"""Trains a convolutional network on Fashion-MNIST, and plots its progress and its mistakes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from command_line import run_training, training_parser
from fashion_mnist import FOLDER, load
from matplotlib.figure import Figure
from rich.progress import track

import accel_sdk as accel
from accel_sdk import units

RATE = 0.002
CLASSES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()
LAYERS = [
    (units.Conv2D, {"filters": 20, "size": 5, "activation": "relu", "scale": 0.2}),
    (units.MaxPool2D, {"size": 2}),
    (units.Conv2D, {"filters": 50, "size": 5, "activation": "relu"}),
    (units.MaxPool2D, {"size": 2}),
    (units.Dense, {"features": 500, "activation": "relu", "scale": 0.05}),
    (units.Dropout, {"rate": 0.4}),
    (units.Dense, {"features": 10, "scale": 0.05}),
    (units.Softmax, {}),
]


def network(
    images: np.ndarray,
    labels: np.ndarray,
    mean: np.ndarray,
    trained: Sequence[accel.Unit] | None = None,
    **loading: Any,
) -> tuple[units.BatchLoader, list[accel.Unit], units.CrossEntropy]:
    """Loader, layers and loss. Given `trained` layers, it evaluates with their parameters."""
    loader = units.BatchLoader(data=images[..., None], targets=labels, **loading)
    layers = [units.Normalize(x=loader.y, mean=mean, scale=np.full_like(mean, 1 / 75))]
    for n, (kind, settings) in enumerate(LAYERS, 1):
        if trained is None:
            layers.append(kind(x=layers[-1].y, **settings))
        elif kind is not units.Dropout:
            layers.append(kind(x=layers[-1].y, **settings, **trained[n].parameters()))
    return loader, layers, units.CrossEntropy(x=layers[-1].y, labels=loader.labels)


def accuracy(flow: accel.Workflow, loader: units.BatchLoader, loss: units.CrossEntropy) -> float:
    """Runs one epoch."""
    loss.reset()
    flow.run(times=loader.batches)
    return 1 - loss.errors.numpy() / loss.seen.numpy()


def plot(history: list[tuple[float, float]], confusion: np.ndarray, output: str) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    curves, matrix = figure.subplots(1, 2)
    curves.plot(range(1, len(history) + 1), history, marker="o")
    curves.legend(["training, with dropout", "test"])
    curves.set(title="Learning curves", xlabel="epoch", ylabel="accuracy")
    curves.locator_params("x", integer=True)
    matrix.imshow(np.sqrt(confusion), cmap="Blues")
    for (guess, label), count in np.ndenumerate(confusion):
        colour = "white" if count > confusion.max() / 3 else "black"
        matrix.text(label, guess, count or "", ha="center", va="center", color=colour, size=8)
    matrix.set_xticks(range(len(CLASSES)), CLASSES, rotation=45, ha="right")
    matrix.set_yticks(range(len(CLASSES)), CLASSES)
    matrix.set(title=f"Test set: {history[-1][1]:.2%} right", xlabel="label", ylabel="guess")
    figure.savefig(output)


def main(device: accel.Device | str | None, epochs: int, data: str, output: str) -> None:
    device = accel.device(device)
    (images, labels), test_set = load(data, "train"), load(data, "t10k")
    mean = images.mean(0, np.float32)[..., None]

    loader, layers, loss = network(images, labels, mean, batch_size=100)
    learn = units.backpropagate(layers, loss, units.Adam, rate=RATE, decay=0.05)
    training = accel.Workflow([loader, *layers, loss, *learn]).init(device)
    tester, copies, score = network(*test_set, mean, layers, batch_size=100, shuffle=False)
    testing = accel.Workflow([tester, *copies, score]).init(device)

    history = []
    for epoch in track(range(epochs), f"training on {device.spec}"):
        for unit in learn:
            if isinstance(unit, units.Adam):
                unit.rate = RATE * (1 + math.cos(math.pi * epoch / epochs)) / 2
        history.append((accuracy(training, loader, loss), accuracy(testing, tester, score)))
        print("epoch {}: training accuracy {:.4f}, test {:.4f}".format(epoch + 1, *history[-1]))
    plot(history, score.confusion.numpy(), output)
    print(f"test accuracy: {history[-1][1]:.4f}; see {output}")


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=12, data=FOLDER)
    run_training(main, parser, output="convnet.png")
