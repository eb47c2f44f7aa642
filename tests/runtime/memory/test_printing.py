"""An Array shows its values as NumPy does, and showing one changes nothing."""

import threading

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.lang import kernel, parallel
from accel_sdk.runtime.memory import printing


def test_repr_has_the_values_the_dtype_and_the_device(device):
    x = device.array(np.arange(4, dtype=np.int32).reshape(2, 2))
    assert repr(x) == f"Array([[0, 1],\n       [2, 3]], dtype=int32, device='{device.spec}')"
    assert repr(x[1, 1]) == f"Array(3, dtype=int32, device='{device.spec}')"
    assert repr(x[:0]) == f"Array([], shape=(0, 2), dtype=int32, device='{device.spec}')"


@pytest.mark.parametrize("shape", [(), (0, 3), (9,), (1001,), (7, 200), (8, 2, 6, 30)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool, np.complex64])
def test_str_is_numpys(device, shape, dtype):
    host = np.asarray(np.random.default_rng(0).random(shape) * 100, dtype)
    x = device.array(host)
    assert (str(x), f"{x.T}") == (str(host), str(host.T))
    if shape:
        assert str(x[::-1]) == str(host[::-1])


@pytest.mark.parametrize("options", [{"precision": 1}, {"threshold": 5, "edgeitems": 1}])
def test_numpys_print_options_hold(device, options):
    host = np.random.default_rng(0).random((4, 5))
    with np.printoptions(**options):
        assert str(device.array(host)) == str(host)


def test_only_the_corners_of_a_large_array_are_downloaded(device, monkeypatch):
    x, download, sizes = device.zeros((2000, 2000)), device.driver.download, []
    x[-1, -1] = 7
    monkeypatch.setattr(
        device.driver, "download", lambda *args: (sizes.append(args[2].size), download(*args))
    )
    assert "0., 7.]],\n      shape=(2000, 2000), dtype=float32" in repr(x)
    assert 0 < sum(sizes) < 1000


def test_an_empty_array_may_have_a_very_long_axis(device):
    assert repr(device.empty((0, 2**40))).startswith(f"Array([], shape=(0, {2**40}),")


def test_with_no_edge_items_the_last_element_is_shown_as_in_numpy(device):
    with np.printoptions(threshold=3, edgeitems=0):
        assert str(device.array(np.arange(5))) == str(np.arange(5))


def test_many_short_axes_are_not_listed(device):
    assert "too many axes" in repr(device.empty((4,) * 10, np.int8))


@kernel
def gather(x, at, y):
    for i in parallel(len(y)):
        y[i] = x[at[i]]


def test_a_failed_kernel_is_mentioned_and_still_raises(device):
    y = device.zeros(1)
    gather(device.zeros(2), device.array([5]), y)
    assert "the next wait will raise: " in repr(y)
    assert "gather" in str(y)
    with pytest.raises(accel.BoundsError):
        y.numpy()
    assert str(y) == "[0.]"


def test_a_port_says_why_it_has_no_values(device):
    unit = units.Activation(x=np.float32([-1, 2]), function="relu", name="relu")
    assert repr(unit.x) == "Array([-1.,  2.], dtype=float32, device=None)"
    assert "relu.y: it has no shape before `init`" in repr(unit.y)
    unit.init(device)
    assert "relu.y is not computed yet" in repr(unit.y)
    unit.run()
    assert str(unit.y) == "[0. 2.]"


def test_an_array_that_a_workflow_did_away_with_says_so(device):
    first = units.Activation(x=np.float32([-1, 2]), function="relu")
    flow = accel.Workflow([first, units.Activation(x=first.y, function="relu")], mode="fast_run")
    flow.init(device).run()
    assert "optimised away" in repr(first.y)


def test_an_array_of_a_closed_device_says_so():
    shared = accel.device("numpy")
    own = accel.Device("own", "numpy", shared.info, type(shared.driver))
    x = own.zeros(3)
    own.close()
    assert str(x) == repr(x) == "<Array float32[3] on own: the device has been closed>"


def test_repr_does_not_wait_for_ever(device, monkeypatch):
    x, done = device.zeros(3), threading.Event()
    monkeypatch.setattr(printing, "_REPR_SECONDS", 0.01)
    monkeypatch.setattr(device.driver, "download", lambda *args: done.wait(30))
    assert "still at work" in repr(x)
    done.set()
