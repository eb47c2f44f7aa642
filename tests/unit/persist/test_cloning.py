import gc
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from networks import assert_close, bits, network, parts


def test_a_clone_is_equal_and_goes_on_alike(device):
    flow = network(device, runs=3)  # which ends on the short batch
    twin = flow.clone()
    assert bits(twin) == bits(flow)
    np.testing.assert_array_equal(twin["loss"].loss, flow["loss"].loss)
    flow.run(4)
    twin.run(4)
    assert bits(twin) == bits(flow) == bits(network(device, runs=7))


def test_a_clone_is_independent(device):
    flow = network(device, runs=1)
    twin, before = flow.clone(), bits(flow)
    twin["loader"].data[...] = 0
    twin["dropout"].rate = 0.75
    twin.run(2)
    assert bits(flow) == before
    flow.run(2)
    assert bits(flow) == bits(network(device, runs=3))


def test_a_clone_keeps_the_sharing_among_its_units():
    twin = network().clone()
    assert twin["dropout"].x is twin["fc1"].y
    assert twin["gradient_descent"].weights is twin["fc1"].weights
    twin["dropout"].rate = 0.75
    assert twin["dropout_gradient"].rate == 0.75


def test_views_stay_views_of_one_copy(device):
    x = device.array(np.arange(6, dtype=np.float32).reshape(2, 3))
    twin = units.Add(a=x, b=x[::-1]).init().clone()
    assert twin.b.base is twin.a
    twin.a[0] = 10
    twin.run()
    assert twin.y.numpy().tolist() == [[13, 14, 15]] * 2
    assert x.numpy()[0].tolist() == [0, 1, 2]


def test_a_clone_moves_between_devices(device):
    for source, target in (device, accel.device("numpy")), (accel.device("numpy"), device):
        flow = network(source, runs=2)
        twin = flow.clone(target)
        assert twin.device is twin["fc1"].weights.device is target
        assert bits(twin) == bits(flow)
        flow.run(3)
        twin.run(3)
        assert_close(twin.state_dict(), flow.state_dict())


def test_a_clone_before_init_waits_for_its_own(device):
    flow = accel.Workflow(parts())
    twin = flow.clone()
    with pytest.raises(accel.StateError, match="call `init` first"):
        twin.run()
    twin.init(device).run(2)
    ready = flow.clone(device)
    ready.run(2)
    assert bits(twin) == bits(ready) == bits(network(device, runs=2))
    assert flow["fc1"].weights.placement is None


def test_a_member_of_a_workflow_clones_alone():
    flow = accel.Workflow(parts(), mode="fast_compile").init("numpy")
    flow.run()
    twin = flow["fc2"].clone()
    twin.run()
    wanted = twin.x.numpy() @ flow["fc2"].weights.numpy().T + flow["fc2"].bias.numpy()
    np.testing.assert_allclose(twin.y, wanted, 1e-5, 1e-6)
    twin.weights[...] = 0
    assert flow["fc2"].weights.numpy().any()


@accel.define
class Keeper(accel.Unit):
    x: accel.Array = accel.input("N")

    def on_init(self):
        self.things = types.SimpleNamespace(
            device=self.device, view=self.x[1:], own=self.device.array([7]), unit=self
        )


def test_what_a_unit_keeps_in_objects_of_its_own_is_cloned_too(device):
    twin = Keeper(x=np.zeros(3, np.float32)).init("numpy").clone(device)
    twin.x[...] = 1
    assert twin.things.view.numpy().tolist() == [1, 1]
    assert twin.things.own.numpy().tolist() == [7]
    assert twin.things.device is twin.things.own.device is device
    assert twin.things.unit is twin


def test_what_cannot_be_copied_is_named():
    unit = Keeper(x=np.zeros(3)).init("numpy")
    unit.lock = threading.Lock()
    with pytest.raises(accel.ArgumentError, match=r"cannot clone keeper\.lock"):
        unit.clone()


def test_eight_threads_clone_and_train_without_crosstalk(device):
    flow = network(device, runs=1)

    def train(number):
        twin = flow.clone()
        twin["gradient_descent"].rate = number / 100
        twin.run(6)
        return bits(twin)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(train, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert together == [train(number) for number in range(8)]
    assert len({str(state) for state in together}) == 8


@pytest.mark.slow
def test_ten_thousand_inits_and_clones_leave_nothing_behind():
    x = np.ones(4, np.float32)

    def blocks_after(cycles):
        for _ in range(cycles):
            units.Copy(x=x).init("numpy").clone()
        gc.collect()
        return sys.getallocatedblocks()

    warm = blocks_after(200)
    assert blocks_after(10_000) - warm < 1000  # a tenth of an object in each cycle
