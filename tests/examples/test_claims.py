"""What the examples claim. test_run_examples.py runs each of them as a script."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import KMeans


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")


def test_elkan_s_labels_equal_lloyd_s_at_every_iteration_for_far_fewer_distances(device):
    x = import_module("elkan_kmeans").blobs(1500, 9)
    elkan = import_module("elkan_kmeans").Elkan(x=x, centres=x[:9]).init(device)
    lloyd = KMeans(x=x, centres=x[:9], clusters=9).init("numpy")
    elkan.run()
    for _ in range(11):
        elkan.run(), lloyd.run()
        assert np.array_equal(elkan.labels.numpy(), lloyd.labels.numpy())
    assert elkan.measured.numpy().sum() < 12 * 9 * len(x) / 4


def test_the_hand_written_fitness_evolves_the_same_genomes_as_its_body(device):
    genetic = import_module("genetic")
    target = np.asarray(genetic.panda().resize((12, 12)))
    here, there = (
        genetic.Evolution(target=target, population=9).init(d) for d in (device, "numpy")
    )
    here.run()
    first = here.errors.numpy().min()
    here.run(19), there.run(20)
    assert np.array_equal(here.genomes.numpy(), there.genomes.numpy())
    assert np.array_equal(here.errors.numpy(), there.errors.numpy())
    assert here.errors.numpy().min() < first
    if device.backend in genetic.fitness.implementations:
        (implementation,) = genetic.fitness.implementations[device.backend]
        assert isinstance(
            implementation(device, here.genomes, here.target, here.errors), accel.Step
        )


def test_an_embedding_recovers_distances_in_a_plane():
    points = np.random.default_rng(0).normal(size=(20, 2))
    wanted = np.linalg.norm(points[:, None] - points, axis=-1)
    embedding = import_module("embed_distances").Embedding(wanted=wanted, moves=300).init("numpy")
    embedding.run()
    places = embedding.places.numpy()
    assert np.linalg.norm(places[:, None] - places, axis=-1) == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize(("spec", "hardware"), [("numpy", False), ("opencl", True)])
def test_a_light_field_view_takes_one_pixel_from_under_each_lenslet(opencl, spec, hardware):
    light_field = import_module("light_field")
    capture = np.random.default_rng(0).integers(256, size=(15, 20, 3), dtype=np.uint8)
    view = light_field.View(capture=capture, spacing=5, origin=7.5, hardware=hardware).init(spec)
    for pixels in (0, 2, -1):
        view.pan = float(np.arctan(pixels / 5 / light_field.FOCAL_RATIO))
        view.run()
        assert np.array_equal(view.y.numpy(), capture[2::5, 2 + pixels :: 5])
