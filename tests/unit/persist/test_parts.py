"""A snapshot of a whole workflow, and one of its parts."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units


def network():
    layers = [units.Dense(features=4), units.Dense(features=3)]
    return units.Sequential(layers, x=np.ones((2, 5), np.float32))


def test_a_part_is_told_how_to_get_a_snapshot_of_its_own(tmp_path):
    trained, bare, path = network(), network().init("numpy"), tmp_path / "model.safetensors"
    loss = units.SoftmaxCrossEntropy(x=trained.y, labels=[0, 1])
    flow = accel.Workflow([trained, loss, *units.backpropagate(trained, loss)]).init("numpy")
    flow.run()
    flow.save(path)
    with pytest.raises(accel.SnapshotError, match=r"workflow\['sequential'\]\.save\(path\)"):
        bare.load(path)
    flow["sequential"].save(path)
    bare.load(path)
    np.testing.assert_array_equal(bare.flat_parameters.numpy(), trained.flat_parameters.numpy())
