"""Allocation, its failures, and the end of a device's life."""

import pickle
import subprocess
import sys
import weakref

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_numpy.backend import NumpyDriver


def private(driver=NumpyDriver, **info):
    """A device that no other test sees."""
    return accel.Device("own:0", "own", attrs.evolve(accel.device("numpy").info, **info), driver)


def run(script, device):
    prelude = f"import numpy as np, accel_sdk as accel\ndevice = accel.device({device.spec!r})\n"
    done = subprocess.run([sys.executable, "-c", prelude + script], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("shape", [1 << 50, (1 << 40, 1 << 40)])
def test_too_large_an_array_is_refused_and_the_device_carries_on(device, shape):
    with pytest.raises(MemoryError, match=f"bytes on {device.spec}") as caught:
        device.empty(shape)
    assert isinstance(caught.value, accel.Error)
    assert not device.zeros(2).numpy().any()


def test_running_out_of_memory_collects_garbage_and_then_carries_on():
    class Small(NumpyDriver):
        def __init__(self):
            self.live = weakref.WeakValueDictionary()

        def allocate(self, nbytes):
            if nbytes + sum(buffer.size for buffer in self.live.values()) > 1000:
                raise MemoryError
            self.live[object()] = buffer = np.empty(nbytes, np.uint8)
            return buffer

    device = private(Small)
    cycle = [device.array(np.ones(200, np.float32))]
    cycle.append(cycle)
    with pytest.raises(accel.AllocationError, match="800 bytes on own:0: it is out of memory"):
        device.empty(200)
    assert cycle[0].numpy().all()
    del cycle
    assert device.empty(200).shape == (200,)


@pytest.mark.parametrize(
    ("make", "builtin", "message"),
    [
        (lambda d: d.empty(-1), ValueError, "negative"),
        (lambda d: d.empty(2.5), TypeError, "a shape is"),
        (lambda d: d.empty((1,) * 17), ValueError, "at most 16 axes"),
        (lambda d: d.empty(2, "m8[s]"), TypeError, "not supported"),
        (lambda d: d.empty(2, "nonsense"), TypeError, "not supported"),
        (lambda d: d.array([[1], [2, 3]]), TypeError, "not an array"),
        (lambda d: d.array([300], np.uint8), OverflowError, "300"),
        (lambda d: d.array(np.ma.array([1])), TypeError, "mask"),
    ],
)
def test_what_cannot_be_an_array_is_explained(make, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        make(accel.device("numpy"))
    assert isinstance(caught.value, accel.Error)


def test_a_device_without_float64_refuses_it_but_converts_on_request():
    device = private(float64=False)
    for make in (lambda: device.array(np.ones(2)), lambda: device.array(np.ones(2), copy=False)):
        with pytest.raises(accel.UnsupportedError, match="no float64"):
            make()
    assert device.array(np.ones(2), np.float32).numpy().tolist() == [1, 1]


def test_a_driver_that_fails_to_open_gives_its_cause():
    with pytest.raises(accel.DeviceError, match="cannot open own:0: division by zero"):
        private(lambda: 1 / 0).zeros(1)


def test_a_closed_device_says_so_for_arrays_and_for_steps_bound_earlier():
    device = private()
    x, y = device.zeros(2), device.zeros(2)
    step = accel.copy.bind(x, y)
    step()
    device.close()
    for use in (x.numpy, x.clone, step, device.synchronize, lambda: device.empty(1)):
        with pytest.raises(accel.DeviceError, match="closed"):
            use()


def test_closing_twice_is_silent_and_the_spec_opens_afresh(device):
    script = """
x = device.zeros(3)
device.close(), device.close()
print(accel.device(device.spec).zeros(2).numpy())
"""
    assert run(script, device) == (0, "[0. 0.]\n", "")


def test_exit_with_live_arrays_mappings_and_queued_work_is_silent(device):
    script = """
x, y = device.zeros(1 << 20), device.zeros(1 << 20)
mapping = device.zeros(3).map()
mapping.__enter__()
capsule = x.__dlpack__() if device.info.kind == "cpu" else None
for _ in range(20):
    y[...] = x
"""
    assert run(script, device) == (0, "", "")


def test_a_subclass_of_device_pickles_by_its_spec():
    class Mine(accel.Device):
        pass

    host = accel.device("numpy")
    assert pickle.loads(pickle.dumps(Mine(host.spec, "numpy", host.info, NumpyDriver))) is host
