"""Trains a 784-256-128-100-10 network on Fashion-MNIST, in one process or under `mpiexec`."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from command_line import run, training_parser
from fashion_mnist import FOLDER, load

import accel_sdk as accel
from accel_sdk import units

LAYERS = [(256, "relu"), (128, "relu"), (100, "relu"), (10, None)]
RATE = 0.05


def network(
    images: np.ndarray,
    labels: np.ndarray,
    mean: np.ndarray,
    shared: Sequence[accel.Unit] = (),
    **loading: Any,
) -> tuple[units.BatchLoader, list[accel.Unit], units.CrossEntropy]:
    """Loader, normaliser, dense layers, softmax and loss. `shared` layers lend their parameters."""
    loader = units.BatchLoader(data=images, targets=labels, **loading)
    layers = [units.Normalize(x=loader.y, mean=mean, scale=np.full_like(mean, 1 / 255))]
    for n, (features, activation) in enumerate(LAYERS):
        start = shared[n].parameters() if shared else {"bias_scale": 0}
        layers.append(
            units.Dense(x=layers[-1].y, features=features, activation=activation, **start)
        )
    layers.append(units.Softmax(x=layers[-1].y))
    return loader, layers, units.CrossEntropy(x=layers[-1].y, labels=loader.labels)


def main(device: accel.Device | str | None, epochs: int, data: str, snapshot: str | None) -> None:
    say = print if accel.ranks().rank == 0 else lambda *_, **__: None
    device = accel.ranks().device(device)
    (images, labels), test_set = load(data, "train"), load(data, "t10k")
    mean = images.mean(0).astype(np.float32)

    loader, layers, loss = network(images, labels, mean, batch_size=100)
    learn = units.backpropagate(layers, loss, rate=RATE, momentum=0.9)
    training = accel.DataParallel([loader, *layers, loss, *learn]).init(device)
    if snapshot:
        with contextlib.suppress(FileNotFoundError):
            training.load(snapshot)
    say(f"training on {device.spec}, with {loader.epoch} of {epochs} epochs done")
    while loader.epoch < epochs:
        for unit in learn:
            if isinstance(unit, units.GradientDescent):
                unit.rate = RATE * (1 + math.cos(math.pi * loader.epoch / epochs)) / 2
        loss.reset()
        training.run(times=loader.batches)
        if snapshot:
            training.save(snapshot)
        error = loss.errors.numpy() / loss.seen.numpy()
        say(f"epoch {loader.epoch}: {error:.2%} training error", flush=True)

    loader, layers, loss = network(*test_set, mean, layers[1:], batch_size=1000, shuffle=False)
    accel.DataParallel([loader, *layers, loss]).init(device).run(times=loader.batches)
    say(f"test accuracy: {1 - loss.errors.numpy() / loss.seen.numpy():.4f}")


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=10, data=FOLDER)
    parser.add_argument("--snapshot", metavar="PATH", help="save each epoch, and resume from there")
    run(main, **vars(parser.parse_args()))
