"""Which thread hears of an index that was out of range."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel


@kernel
def gather(x, at, y):
    for i in parallel(len(y)):
        y[i] = x[at[i]]


@accel.define
class Gather(accel.Unit):
    x: accel.Array = accel.input("n")
    at: accel.Array = accel.input("m", np.int32)
    y: accel.Array = accel.output("m")

    def steps(self):
        yield gather.bind(self.x, self.at, self.y)
        yield gather.bind(self.x, self.at, self.y)


@pytest.fixture(params=["step", "repeat", "workflow"])
def work(request, device):
    """A launch that fails a guard, its indices and its result. This thread has run it before."""
    x, at = device.array(np.float32([1, 2, 3])), device.zeros(2, np.int32)
    if request.param == "workflow":
        unit = Gather(x=x, at=at)
        launch, y = accel.Workflow([unit]).init(device).run, unit.y
    else:
        launch = step = gather.bind(x, at, y := device.zeros(2))
        if request.param == "repeat":
            launch = accel.repeat(2, step, step)
    for _ in range(4):
        launch()
    device.synchronize()
    at[1] = 7
    return launch, at, y


@pytest.fixture
def other():
    """Calls a function on one other thread, which lives until the test ends."""
    with ThreadPoolExecutor(1, "other") as pool:
        yield lambda function: pool.submit(function).result()


def test_another_threads_waits_leave_the_error_to_the_launcher(device, work, other):
    launch, _, y = work
    unrelated = device.zeros(3)
    launch()
    other(unrelated.numpy)
    other(device.synchronize)
    with pytest.raises(IndexError, match=r"axis 0 of `x`: check the values in `at`$"):
        y.numpy()
    device.synchronize()


def test_the_error_goes_to_the_thread_that_launched_and_not_the_one_that_bound(device, work, other):
    launch, at, y = work
    other(launch)
    device.synchronize()
    at[1] = 2
    launch()
    assert y.numpy().tolist() == [1, 3]
    with pytest.raises(IndexError):
        other(device.synchronize)
    other(device.synchronize)


def test_the_next_wait_gets_the_error_of_a_thread_that_has_ended(device, work):
    with ThreadPoolExecutor(1, "brief") as pool:
        pool.submit(work[0]).result()
    with pytest.raises(IndexError, match="by the thread brief"):
        device.synchronize()
    device.synchronize()


def test_reading_the_result_of_an_idle_workers_launch_raises_once(device, work):
    launch, _, y = work
    with ThreadPoolExecutor(1, "idle") as pool:
        pool.submit(launch).result()
        with pytest.raises(IndexError, match="by the thread idle"):
            y.numpy()
        assert y.numpy()[0] == 1
    device.synchronize()


def test_reading_another_part_of_the_array_does_not(device, other):
    x, at, y = device.zeros(3), device.array(np.int32([0, 7])), device.zeros((2, 2))
    gather(x, at, y[0])
    other(y[1].numpy)
    with pytest.raises(IndexError):
        device.synchronize()


def test_threads_that_launch_at_once_each_get_their_own_verdict(device):
    x = device.zeros(3)

    def failures(index):
        step, count = gather.bind(x, device.array(np.int32([index])), device.zeros(1)), 0
        for _ in range(50):
            step()
            try:
                device.synchronize()
            except IndexError:
                count += 1
        return count

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(failures, [0, 9, 1, 3])) == [0, 50, 0, 50]
