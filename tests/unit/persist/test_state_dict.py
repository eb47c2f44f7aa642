import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from networks import bits, network, parts


def test_keys_name_the_unit_and_port_and_shared_arrays_appear_once():
    flow = network()
    assert list(flow.parameters()) == ["fc1.weights", "fc1.bias", "fc2.weights", "fc2.bias"]
    state = flow.state_dict()
    assert {"dropout.runs", "loader.position", "gradient_descent.bias_velocity"} < set(state)
    assert "gradient_descent.weights" not in state
    assert list(flow["fc1"].state_dict()) == ["weights", "bias"]


def test_nested_workflows_prefix_their_keys():
    flow = accel.Workflow([accel.Workflow(parts(), name="inner")]).init("numpy")
    assert list(flow.state_dict()) == [f"inner.{key}" for key in network().state_dict()]


def test_a_state_dict_is_a_copy_that_rewinds_training(device):
    flow = network(device, runs=2)
    state = flow.state_dict()
    flow.run(3)
    later = bits(flow)
    flow.load_state_dict(state)
    state["fc1.weights"][...] = 0
    flow.run(3)
    assert bits(flow) == later


def test_lists_arrays_and_wider_floats_are_taken(device):
    layer = units.Dense(x=np.ones((1, 2), np.float32), features=1).init("numpy")
    layer.load_state_dict({"weights": [[0.5, 2]], "bias": device.array(np.int32([3]))})
    layer.run()
    assert layer.y.numpy().tolist() == [[5.5]]


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"fc2.bias": None}, accel.UsageError, "has no 'fc2.bias'"),
        ({"fc3.bias": 0}, accel.UsageError, "has 'fc3.bias'"),
        ({"fc2.bias": np.ones(1)}, accel.ShapeError, r"fc2.bias has shape \(3,\)"),
        ({"fc2.bias": "text"}, accel.ArgumentError, "fc2.bias"),
        ({"loader.epoch": 1.5}, accel.DTypeError, "loader.epoch is int64"),
        ({"loss.seen": np.uint64(2**63)}, accel.RangeError, "loss.seen is int64"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, error, cause):
    flow, state = network(), network(runs=1).state_dict() | change
    with pytest.raises(error, match=cause):
        flow.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert bits(flow) == bits(network())


def test_a_state_is_a_mapping_and_comes_after_init():
    with pytest.raises(accel.ArgumentError, match="arrays, not a str"):
        network().load_state_dict("model.safetensors")
    with pytest.raises(accel.StateError, match="call `init` first"):
        accel.Workflow(parts()).state_dict()


def test_names_that_give_one_key_to_two_arrays_are_refused():
    def layer(name):
        return units.Dense(name=name, x=np.ones((1, 1), np.float32), features=1)

    with pytest.raises(accel.UsageError, match=r"'a\.b"):
        accel.Workflow([accel.Workflow([layer("b")], name="a"), layer("a.b")]).parameters()
