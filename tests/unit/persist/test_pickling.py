import copy
import multiprocessing
import pickle

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from networks import bits, network, parts, python, trained


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copy_is_independent_and_trains_alike(device, duplicate):
    flow = network(device, runs=3)
    twin = duplicate(flow)
    assert twin.device is device
    twin.run(4)
    assert bits(flow) == bits(network(device, runs=3))
    assert bits(twin) == bits(network(device, runs=7))


def test_a_pickle_before_init_waits_for_init():
    twin = pickled(accel.Workflow(parts()))
    twin.init("numpy").run(2)
    assert bits(twin) == bits(network(runs=2))


def test_what_is_pickled_together_stays_linked():
    flow = network()
    twin, dropout, row = pickled((flow, flow["dropout"], flow["fc1"].weights[1]))
    assert dropout is twin["dropout"]
    dropout.rate = 0.5
    assert twin["dropout_gradient"].rate == 0.5
    twin.run()
    np.testing.assert_array_equal(row, twin["fc1"].weights[1])


def test_a_layer_leaves_the_rest_of_its_workflow_behind():
    flow = network(runs=1)
    assert b"Gradient" not in pickle.dumps(flow["fc2"])
    assert bits(pickled(flow["fc2"])) == bits(flow["fc2"])


def test_an_output_can_be_read_before_the_next_run(device):
    unit = units.Copy(x=np.float32([1, 2])).init(device)
    unit.run()
    assert pickled(unit).y.numpy().tolist() == [1, 2]


def test_a_snapshotter_follows_its_workflow(tmp_path):
    flow = accel.Workflow([*parts(), accel.Snapshotter(path=tmp_path / "mlp")]).init("numpy")
    flow.run(2)
    twin = pickled(flow)
    twin.run()
    assert pickled(flow)["snapshotter"].runs == 2
    flow["snapshotter"].resume()
    assert bits(flow) == bits(twin)


def test_a_spawned_worker_reopens_the_device(device):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        flow = pool.apply_async(trained, [network(device, runs=2)]).get(240)
    assert flow.device is device
    assert bits(flow) == bits(network(device, runs=5))


FORK = """
import multiprocessing, sys
import accel_sdk as accel
from networks import network

flow = network(sys.argv[1], runs=1)
USES = [
    lambda sent: flow.run(),
    lambda sent: flow["fc1"].weights.numpy(),
    lambda sent: flow.clone(),
    lambda sent: flow.device.zeros(1),
    lambda sent: accel.device(sys.argv[1]),
    lambda sent: sent.run(),
    lambda sent: sent.state_dict(),
]

def use(number, sent):
    USES[number](sent)

with multiprocessing.get_context("fork").Pool(1) as pool:
    for number in range(len(USES)):
        try:
            pool.apply_async(use, [number, flow]).get(60)
            print("worked")
        except accel.DeviceError as error:
            print(error)
flow.run()
flow.device.synchronize()
"""


def test_a_forked_worker_works_or_is_told_to_spawn(device):
    lines = python(FORK, device.spec, PYTHONWARNINGS="ignore::DeprecationWarning").splitlines()
    wanted = "worked" if device.info.survives_fork else 'multiprocessing.get_context("spawn")'
    assert [wanted in line for line in lines] == [True] * 7, lines
