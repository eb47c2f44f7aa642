"""Ctrl-C, in each kind of wait. What must stop is shown by a kernel that only the test can end."""

import importlib.util
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel

ENDLESS = """
import signal, sys, threading
import numpy as np
import accel_sdk as accel
from accel_sdk.lang import kernel, parallel
from runtime.backends.test_interrupts import open_device

@kernel
def spin(x):
    for i in parallel(len(x)):
        a = x[i]
        while a > 0:
            a = a * 0.5 + 1
        x[i] = a

@accel.define
class Spin(accel.Unit):
    x: accel.Array = accel.state("1")

    def steps(self):
        yield spin.bind(self.x)

def press_soon():
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()

signal.signal(signal.SIGINT, signal.default_int_handler)
device = open_device(sys.argv[1])
x, large, unit = device.zeros(1), device.zeros(1 << 21), Spin().init(device)
step = spin.bind(x)
step(), unit.run(), large[::1000].numpy(), device.synchronize()
x[0] = unit.x[0] = 1
"""

WAITS = """
def forever():
    while True:
        step()

for wait in {waits}:
    try:
        press_soon()
        step()
        wait()
    except KeyboardInterrupt:
        print("interrupted")
device.close()
sys.exit(7)
"""

EVERY_WAIT = """[
    device.synchronize, x.numpy, large.numpy, large[::1000].numpy, x.map().__enter__,
    lambda: large.__setitem__(..., np.ones(large.shape, "f4")), forever, lambda: unit.run(10**9),
]"""


def open_device(spec):
    if spec != "c":
        return accel.device(spec)
    path = Path(__file__).parents[3] / "examples" / "backend-c" / "accel_c.py"
    found = importlib.util.spec_from_file_location("accel_c", path)
    found.loader.exec_module(module := importlib.util.module_from_spec(found))
    return accel.Device("c:0", "c", module.CBackend().probe()[0], module.CDriver)


def run(tmp_path, text, spec):
    tests = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})"
    (script := tmp_path / "endless.py").write_text(tests + ENDLESS + text)
    return subprocess.run(
        [sys.executable, script, spec], capture_output=True, text=True, timeout=240
    )


def check_every_wait(tmp_path, spec, waits, count):
    done = run(tmp_path, WAITS.format(waits=waits), spec)
    assert (done.stdout, done.stderr, done.returncode) == ("interrupted\n" * count, "", 7)


def test_every_wait_behind_an_endless_kernel_stops_and_the_process_exits(device, tmp_path):
    if device.backend == "cuda":  # the emulator lets nothing be queued while a kernel runs
        check_every_wait(tmp_path, device.spec, "[device.synchronize]", 1)
    else:
        check_every_wait(tmp_path, device.spec, EVERY_WAIT, 8)


def test_so_does_the_example_backend(tmp_path):
    check_every_wait(tmp_path, "c", EVERY_WAIT, 8)


def test_an_uncaught_ctrl_c_outside_any_wait_ends_the_process(device, tmp_path):
    done = run(tmp_path, "press_soon()\nstep()\nthreading.Event().wait()", device.spec)
    assert done.returncode == -signal.SIGINT
    assert done.stderr.endswith("\nKeyboardInterrupt\n")


@pytest.fixture
def ctrl_c():
    """Presses it a moment after it is called."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, handler)


@kernel
def increment(x):
    for i in parallel(len(x)):
        x[i] += 1


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.device.synchronize(),
        lambda x: x.numpy(),
        lambda x: x.map().__enter__(),
        lambda x: x.__setitem__(0, 1),
    ],
)
def test_the_device_goes_on_in_order_after_an_interrupt(opencl, ctrl_c, wait):
    import pyopencl as cl

    increment(x := opencl.zeros(3))
    x[...] = 0
    gate = cl.UserEvent(opencl.driver.context)
    cl.enqueue_barrier(opencl.driver.queue, [gate])
    try:
        increment(x)
        ctrl_c()
        with pytest.raises(KeyboardInterrupt):
            wait(x)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    increment(x)
    assert x.numpy().tolist() == [2, 2, 2]


def test_a_worker_thread_keeps_its_order_after_an_interrupt(ctrl_c):
    worker, gate, done = accel.WorkerThread(), threading.Event(), []
    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        worker.run(lambda: done.append(gate.wait()))
    assert worker.busy
    threading.Timer(0.05, gate.set).start()
    assert worker.run(done.copy) == [True]
    with pytest.raises(ZeroDivisionError):
        worker.run(lambda: 1 / 0)


def test_a_large_product_is_made_in_blocks_that_ctrl_c_can_come_between(monkeypatch):
    monkeypatch.setattr("accel_numpy.backend._BLAS_TERMS", 40)
    calls, real = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda a, b, out: calls.append(real(a, b, out=out).size))
    device, a, b = accel.device("numpy"), np.arange(35.0).reshape(7, 5), np.ones((5, 9)).cumsum(1)
    accel.matmul(device.array(a), device.array(b), out := device.empty((7, 9), np.float64))
    assert np.array_equal(out.numpy(), a @ b)
    assert max(calls) * 5 <= 40


class Simulated(accel.Backlog):
    """A queue whose clock moves only while it is waited for. A marker is a time."""

    def __init__(self):
        self.now = self.end = 0.0
        super().__init__(1024)

    def mark(self):
        return self.end

    def poll(self, marker):
        self.block(marker)
        return True

    def block(self, marker):
        self.now = max(self.now, marker)

    def most_ahead(self, seconds, launches):
        """Queues launches that take `seconds` each. The most work that was ever queued."""
        most = 0
        for _ in range(launches):
            self.end += seconds
            most = max(most, self.end - self.now)
            self.queued(self.cost(seconds))
        return most


@pytest.fixture
def backlog(monkeypatch):
    simulated = Simulated()
    monkeypatch.setattr(time, "perf_counter", lambda: simulated.now)
    return simulated


@pytest.mark.parametrize("seconds", [1e-3, 0.03, 0.1, 5])
def test_queued_work_is_bounded_in_time_also_after_many_short_launches(backlog, seconds):
    backlog.most_ahead(1e-6, 5000)
    assert backlog.most_ahead(seconds, 20) <= max(3 * seconds, 0.5 + 2 * seconds) + 1e-9
    assert backlog.most_ahead(seconds, 3000) <= 0.5 + 2 * seconds + 1e-9


def test_short_launches_run_far_ahead_but_not_without_bound(backlog):
    assert 1000 < backlog.most_ahead(1e-6, 10_000) / 1e-6 < 2100


def test_ctrl_c_in_a_finalizer_is_not_lost(backlog, ctrl_c):
    def drop():
        backlog.on_drop(lambda: signal.raise_signal(signal.SIGINT))
        time.sleep(0)

    with pytest.raises(KeyboardInterrupt):
        drop()
