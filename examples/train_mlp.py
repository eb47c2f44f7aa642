"""Trains a 784-256-128-100-10 network on Fashion-MNIST, in one process or under `mpiexec`."""

import contextlib

import numpy as np
from command_line import run, training_parser
from fashion_mnist import FOLDER, load

import accel_sdk as accel
from accel_sdk import units


def network(images: accel.Array, mean: np.ndarray) -> units.Sequential:
    pixels = units.Normalize(mean=mean, scale=np.full_like(mean, 1 / 255))
    hidden = [units.Dense(features=n, activation="relu", bias_scale=0) for n in (256, 128, 100)]
    return units.Sequential([pixels, *hidden, units.Dense(features=10, bias_scale=0)], x=images)


def main(device: accel.Device | str | None, epochs: int, data: str, snapshot: str | None) -> None:
    say = print if accel.ranks().rank == 0 else lambda *_, **__: None
    device = accel.ranks().device(device)
    (images, labels), (test_images, test_labels) = load(data, "train"), load(data, "t10k")

    loader = units.BatchLoader(data=images, targets=labels)
    net = network(loader.y, images.mean(0).astype(np.float32))
    loss = units.SoftmaxCrossEntropy(x=net.y, labels=loader.labels)
    cosine = units.Schedule(length=max(epochs, 1) * loader.batches)
    learn = units.backpropagate(net, loss, rate=0.05, momentum=0.9, schedule=cosine)
    training = accel.DataParallel([loader, net, loss, *learn]).init(device)
    if snapshot:
        with contextlib.suppress(FileNotFoundError):
            training.load(snapshot)
        cosine.length = max(epochs, 1) * loader.batches  # as `epochs` may have changed
    say(f"training on {device.spec}, with {loader.epoch} of {epochs} epochs done")
    while loader.epoch < epochs:
        loss.reset()
        training.run(times=loader.batches)
        if snapshot:
            training.save(snapshot)
        error = loss.errors.numpy() / loss.seen.numpy()
        say(f"epoch {loader.epoch}: {error:.2%} training error", flush=True)

    loader = units.BatchLoader(data=test_images, targets=test_labels, batch_size=1000)
    twin = net.derive(x=loader.y)
    loss = units.SoftmaxCrossEntropy(x=twin.y, labels=loader.labels)
    accel.DataParallel([loader, twin, loss]).init(device).run(times=loader.batches)
    say(f"test accuracy: {1 - loss.errors.numpy() / loss.seen.numpy():.4f}")


if __name__ == "__main__":
    parser = training_parser(__doc__, epochs=10, data=FOLDER)
    parser.add_argument("--snapshot", metavar="PATH", help="save each epoch, and resume from there")
    run(main, **vars(parser.parse_args()))
