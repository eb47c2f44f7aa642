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


def test_the_fluid_s_cell_list_finds_what_a_search_of_all_pairs_does(device):
    example = import_module("fluid")
    x, fluid = example.column(3)
    x *= np.float32(0.8)  # so that there is pressure
    v = np.random.default_rng(0).normal(0, 0.1, x.shape).astype(np.float32)
    d = (np.float64(x)[:, None] - x) / fluid.reach
    distance = np.linalg.norm(d, axis=-1) + np.eye(len(x))
    density = 1 + (np.maximum(1 - distance**2, 0) ** 3).sum(1)
    pressure = fluid.stiffness * np.maximum(density - fluid.rest_density, 0) / density**2
    near = np.maximum(1 - distance, 0)
    push = (pressure[:, None] + pressure) * near**2 / distance / fluid.reach
    drag = fluid.viscosity * near / density
    force = example.GRAVITY + (push[..., None] * d + drag[..., None] * (v - v[:, None])).sum(1)
    wanted = np.clip(x + fluid.dt * (v + fluid.dt * force), 0, 1)
    assert pressure.max() > 0
    on_device = device.array(x)
    example.step(on_device, device.array(v), fluid)
    # A step reorders the particles.
    assert np.sort(on_device.numpy(), 0) == pytest.approx(np.sort(wanted, 0), abs=1e-6)


@pytest.mark.usefixtures("example")
def test_gradient_descent_finds_the_fluid_s_viscosity(cpu, capsys):
    import_module("fit_fluid").main(3, 6, cpu.spec)
    assert "found a viscosity of 60.0," in capsys.readouterr().out
