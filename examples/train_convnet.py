"""Trains a convolutional network on Fashion-MNIST, and plots its progress and its mistakes."""

import numpy as np
from command_line import run_training, training_parser
from fashion_mnist import FOLDER, load
from matplotlib.figure import Figure
from rich.progress import track

import accel_sdk as accel
from accel_sdk import units

CLASSES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()


def network(images: accel.Array, mean: np.ndarray) -> units.Sequential:
    layers = [
        units.Normalize(mean=mean, scale=np.full_like(mean, 1 / 75)),
        units.Conv2D(filters=20, size=5, activation="relu", scale=0.2),
        units.MaxPool2D(size=2),
        units.Conv2D(filters=50, size=5, activation="relu"),
        units.MaxPool2D(size=2),
        units.Dense(features=500, activation="relu", scale=0.05),
        units.Dropout(rate=0.4),
        units.Dense(features=10, scale=0.05),
    ]
    return units.Sequential(layers, x=images)


def accuracy(
    flow: accel.Workflow, loader: units.BatchLoader, loss: units.SoftmaxCrossEntropy
) -> float:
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
    (images, labels), (test_images, test_labels) = load(data, "train"), load(data, "t10k")

    loader = units.BatchLoader(data=images[..., None], targets=labels)
    net = network(loader.y, images.mean(0, np.float32)[..., None])
    loss = units.SoftmaxCrossEntropy(x=net.y, labels=loader.labels)
    cosine = units.Schedule(length=epochs * loader.batches)
    learn = units.backpropagate(net, loss, units.Adam, rate=0.002, decay=0.05, schedule=cosine)
    training = accel.Workflow([loader, net, loss, *learn]).init(device)

    tester = units.BatchLoader(data=test_images[..., None], targets=test_labels)
    twin = net.derive(x=tester.y, training=False)
    score = units.SoftmaxCrossEntropy(x=twin.y, labels=tester.labels)
    testing = accel.Workflow([tester, twin, score]).init(device)

    history = []
    for epoch in track(range(epochs), f"training on {device.spec}"):
        history.append((accuracy(training, loader, loss), accuracy(testing, tester, score)))
        print("epoch {}: training accuracy {:.4f}, test {:.4f}".format(epoch + 1, *history[-1]))
    plot(history, score.confusion.numpy(), output)
    print(f"test accuracy: {history[-1][1]:.4f}; see {output}")


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=12, data=FOLDER)
    run_training(main, parser, output="convnet.png")
