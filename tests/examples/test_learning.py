"""The examples learn from a small part of Fashion-MNIST."""

import numpy as np
import pytest

from accel_sdk.units import ImageLoader


@pytest.fixture
def images(example):
    data = example("fashion_mnist")
    return data.load(data.FOLDER, "t10k")[0][:500]


def test_the_rbms_reconstruction_error_falls(example, images, opencl):
    script = example("train_rbm")
    flow, loader, machine = script.rbm(images)
    flow.init(opencl)
    errors = [np.mean(script.epoch(flow, loader, machine)) for _ in range(40)]
    assert errors[0] > 0.2
    assert errors[-1] < 0.135  # the mean image, which ignores the input, scores 0.17


def test_the_maps_quantisation_error_falls_and_neighbours_are_alike(example, images, opencl):
    script = example("train_kohonen")
    flow, loader, trainer, probe = script.kohonen(images, opencl, (6, 6), radius_decay=0.1)
    before = script.quantisation_error(probe)
    flow.run(times=40 * loader.batches)
    assert before > 11
    assert script.quantisation_error(probe) < 5  # the mean image scores 8.1

    weights = trainer.weights.numpy().reshape(36, -1)
    apart = np.linalg.norm(weights[:, None] - weights, axis=-1)
    beside = np.linalg.norm(trainer.positions[:, None] - trainer.positions, axis=-1) < 0.5
    assert apart[beside & (apart > 0)].mean() < apart[~beside].mean() / 2


def test_an_exported_folder_gives_back_the_images_and_labels(example, tmp_path):
    data = example("fashion_mnist")
    data.export(data.FOLDER, tmp_path, 100)
    loader = ImageLoader(folder=tmp_path, class_names=data.CLASSES, color_space="GRAY")
    loader.init("numpy").run()
    numbers = [int(loader.files[index].stem) for index in loader.indices.numpy()]
    images, labels = data.load(data.FOLDER, "train")
    np.testing.assert_array_equal(loader.y.numpy()[..., 0], images[numbers])
    np.testing.assert_array_equal(loader.labels.numpy(), labels[numbers])
