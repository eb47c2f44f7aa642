"""What the release ceb3aca wrote, and what was written against it, still works."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.workflow import Profile
from release import samples
from release.samples import FILES, RUNS


@pytest.fixture(autouse=True)
def _beside_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.write_images()


def stored(name):
    """A workflow's pickles from before `init` and after some runs, and what it went on to give."""
    return pickle.loads((FILES / f"{name}.pickle").read_bytes())


def assert_gives(flow, wanted, runs=RUNS):
    flow.run(runs)
    found = samples.results(flow)
    for key, array in wanted.items():
        np.testing.assert_allclose(found[key], array, 1e-5, 1e-6, err_msg=key, strict=True)


every_workflow = pytest.mark.parametrize("name", [build.__name__ for build in samples.WORKFLOWS])


@every_workflow
def test_a_pickled_workflow_carries_on(name):
    _, started, wanted = stored(name)
    flow = pickle.loads(started)
    for each in flow.clone(), copy.deepcopy(flow), pickle.loads(pickle.dumps(flow)), flow:
        assert_gives(each, wanted)


@every_workflow
def test_a_workflow_pickled_before_init_starts_alike(name):
    fresh, _, wanted = stored(name)
    assert_gives(pickle.loads(fresh).init("numpy"), wanted, 2 * RUNS)


@pytest.mark.parametrize("name", ["classifier", "autoencoder", "others", "images"])
def test_a_snapshot_carries_on(name):
    flow = getattr(samples, name)().init("numpy")
    flow.load(FILES / f"{name}.safetensors")
    assert_gives(flow, stored(name)[2])


def test_a_snapshot_of_a_strangers_units_loads():
    flow = samples.control().init("numpy")
    flow.load(FILES / "control.safetensors")
    unit = flow["until.stranger"]
    assert (unit.state, unit.tree, flow["until"].turns) == (64, 6, 3)
    np.testing.assert_allclose(unit.own.numpy(), 126 * samples.normal(2), 1e-6)


def test_a_pickled_gradient_unit_follows_its_layer():
    flow = pickle.loads(stored("classifier")[1])
    flow["net.dropout"].rate = 0.5
    assert flow["dropout_gradient"].rate == 0.5


def test_a_strangers_attributes_are_its_own():
    flow = pickle.loads(stored("control")[1])
    unit = flow["when.stranger"]
    assert (unit._state, unit._core, unit.path) == ([1, 2, 4], "core", "path")
    assert (unit.unpickled, flow["snapshotter"].runs) == (True, RUNS)


def test_pickled_objects_load():
    found, numbers = stored("objects"), np.arange(12, dtype=np.int16).reshape(3, 4)
    array, texture = found["array"], found["texture"]
    assert array.device is accel.device("numpy")
    np.testing.assert_array_equal(array.numpy(), numbers, strict=True)
    found["step"]()
    np.testing.assert_array_equal(found["view"].numpy(), 4 * numbers[::-1, 1::2].T, strict=True)
    assert (texture.array, texture.filter, texture.address) == (array, "point", ("wrap", "clamp"))
    found["host step"]()
    assert found["host step"].arguments["x"].numpy().tolist() == [2, 4]
    assert found["mode"] == accel.Mode(Profile, "fusion")
    assert repr(found["explanation"]).startswith("workflow on numpy:0")
    assert repr(found["drawing"]).startswith("digraph")
    assert isinstance(found["error"], accel.UsageError)
    assert (found["cache"].max_bytes, found["ranks"].size) == (1000, 1)
    assert found["port"] == units.Copy.ports()["x"]
    assert found["unit"].init("numpy").name == "bare"
    assert found["names"] == {name: getattr(accel, name) for name in found["names"]}


def test_a_pickle_loads_in_a_process_that_has_not_imported_the_sdk():
    source = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['view'].shape)"
    assert python("-c", source, FILES / "objects.pickle", path=FILES.parents[1]) == "(2, 3)\n"


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_example_backend_conforms():
    """`backend-c/` is `examples/backend-c` as it was released. Never edit it."""
    command = "from accel_sdk.cli import main; main()", "conform", "--device=c", "--jobs=1"
    report = python("-c", *command, path=Path(__file__).with_name("backend-c"))
    assert "Nothing failed at the quick level" in report


def python(*arguments, path):
    folders = [str(path), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
