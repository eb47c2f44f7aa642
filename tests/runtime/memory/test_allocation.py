"""Dropped arrays are freed, and running out of memory is an error like any other."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel


@kernel
def gather(x, at, y):
    for i in parallel(len(y)):
        y[i] = x[at[i]]


@kernel(opaque=True, writes="x")
def negate(x):
    x *= -1


def on_ndarrays(device):
    gather(device.zeros(3), np.zeros(3, np.int32), np.zeros(3, np.float32))


def repeated(device):
    step = gather.bind(device.zeros(3), device.zeros(3, np.int32), device.zeros(3))
    accel.repeat(3, step, step)()


@pytest.mark.parametrize("use", [on_ndarrays, repeated, lambda device: negate(device.zeros(3))])
def test_a_call_leaves_no_cycle_that_would_keep_its_memory(device, use):
    use(device)
    while gc.collect():  # what earlier tests left can take several rounds
        pass
    gc.disable()
    try:
        use(device)
        assert gc.collect() == 0
    finally:
        gc.enable()


def run(tmp_path, text, *arguments):
    (script := tmp_path / "script.py").write_text(text)
    command = [sys.executable, script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


AHEAD = """
import resource
import accel_sdk as accel
from accel_sdk.lang import kernel, parallel

@kernel
def halve(x, y):
    for i in parallel(len(y)):
        a = x[i]
        for _ in range(20):
            a = a * 0.5 + 1
        y[i] = a

device = accel.device("opencl")
halve(device.zeros(9), device.zeros(9)), device.synchronize()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for size in (1 << 17, 1_000_000, 1 << 21):
    x = device.zeros(size)
    for _ in range((1 << 27) // size):
        halve(x, x := device.empty(size))
device.synchronize()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before >> 10)
"""


@pytest.mark.usefixtures("opencl")
def test_arrays_that_are_dropped_behind_queued_work_do_not_pile_up(tmp_path):
    assert int(run(tmp_path, AHEAD)) < 200  # MiB, of 512 that were allocated at each size


def test_dropping_shared_memory_behind_a_stuck_queue_keeps_it_until_the_work_is_done(opencl):
    import pyopencl as cl

    host, y = np.ones(3, np.float32), opencl.zeros(3)
    x, alive = opencl.array(host, copy=False), weakref.ref(host)
    gate = cl.UserEvent(opencl.driver.context)
    cl.enqueue_barrier(opencl.driver.queue, [gate])
    try:
        y[...] = x
        del x, host
        assert alive() is not None
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert y.numpy().all()
    assert alive() is None


EXHAUST = """
import resource, sys
import numpy as np
import accel_sdk as accel

device = accel.device(sys.argv[1])
hosts = [np.ones(size, "f4") for size in (2_000_000, 900_000, 30_000, 1)]
sources = [device.array(host) for host in hosts]
used = int(open("/proc/self/statm").read().split()[0]) * 4096
resource.setrlimit(resource.RLIMIT_AS, (used + (50 << 20),) * 2)
for host, source in zip(hosts, sources):
    size = host.size
    makers = [source.clone, lambda: device.array(host)]
    makers += [lambda: device.empty(size), lambda: device.zeros(size)]
    for make in makers[: 1 if size == 1 else None]:
        kept = []
        try:
            while True:
                kept.append(make())
        except accel.AllocationError:
            assert kept
        del kept
        print(device.array([1, 2], "f4").clone().numpy().sum())
"""


def test_running_out_of_host_memory_raises_at_any_size_and_the_device_goes_on(device, tmp_path):
    if device.info.kind != "cpu":
        pytest.skip("its arrays are not in host memory")
    assert run(tmp_path, EXHAUST, device.spec) == "3.0\n" * 13


def test_no_memory_for_scratch_is_an_allocation_error():
    from accel_numpy.backend import NumpyDriver

    class Full(NumpyDriver):
        def bind(self, *arguments):
            raise MemoryError

    device = accel.Device("own:0", "own", accel.device("numpy").info, Full)
    with pytest.raises(accel.AllocationError, match="out of memory"):
        accel.copy(device.zeros(2), device.zeros(2))


COMPILE = """
import os, resource, sys
import accel_sdk as accel

os.environ["ACCEL_CACHE_DIR"] = sys.argv[1]
x = accel.device("opencl").array([1, 2], "f4")
used = int(open("/proc/self/statm").read().split()[0]) * 4096
for limit in (used + (40 << 20), resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    try:
        print(x[::-1].clone().numpy())
    except accel.AllocationError as error:
        print("compiling" in str(error))
"""


@pytest.mark.usefixtures("opencl")
def test_no_memory_for_the_compiler_is_an_allocation_error(tmp_path):
    assert run(tmp_path, COMPILE, tmp_path) == "True\n[2. 1.]\n"
