import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import accel_sdk as accel
from accel_cpu.pool import BRIEF, Task
from accel_sdk import units
from accel_sdk.lang import exp, kernel, parallel

LARGE = 1 << 21


@kernel
def increment(x):
    for i in parallel(len(x)):
        x[i] += 1


@kernel
def sums(x, at, whole, rows, columns, bins):
    whole[()] = sum(x[i, k] for i in range(x.shape[0]) for k in range(x.shape[1]))
    for i in parallel(x.shape[0]):
        rows[i] = sum(exp(x[i, k]) for k in range(x.shape[1]))
    for k in parallel(x.shape[1]):
        columns[k] = sum(x[i, k] for i in range(x.shape[0]))
    for i, k in parallel(x.shape):
        bins[at[k] % len(bins)] += x[i, k]


@kernel
def endless(start, y):
    for i in parallel(len(y)):
        a = start[0]
        while a > 0:
            a = a * 0.5 + 1
        y[i] = a


@kernel
def diffuse(x, y, steps):
    for _ in range(steps):
        for i in parallel(len(x)):
            y[i] = x[i] + 1
        for i in parallel(len(x)):
            x[i] = y[len(x) - 1 - i]


@kernel
def halve_until_small(x, turns):
    while max(x[k] for k in range(len(x))) > 1:
        for i in parallel(len(x)):
            x[i] /= 2
        turns[()] += 1


def with_threads(cpu, count):
    return accel.device(f"{cpu.spec},threads={count}")


@pytest.fixture
def pool(cpu):
    """More threads than a small machine has cores."""
    return with_threads(cpu, 4)


@contextlib.contextmanager
def signalled(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)


def test_the_bits_do_not_depend_on_the_number_of_threads(cpu):
    rng = np.random.default_rng(0)
    x, at = rng.normal(size=(1500, 700)).astype("f4"), rng.integers(0, 9, 700)

    def results(device):
        outputs = [device.zeros(shape) for shape in ((), 1500, 700, 9, (700, 700))]
        sums(given := device.array(x), device.array(at), *outputs[:-1])
        accel.matmul(given.T, given, outputs[-1])
        return [output.numpy().tobytes() for output in outputs]

    first, *others = (results(with_threads(cpu, count)) for count in (1, 2, 3, 7, 7))
    assert all(other == first for other in others)
    np.testing.assert_allclose(np.frombuffer(first[2], "f4"), x.sum(0), atol=1e-3)


def test_nor_do_those_of_a_float_sum_beside_a_count(cpu):
    @kernel
    def means(x, totals, counts):
        for i in parallel(len(x)):
            totals[i & 7] += x[i]
            counts[i & 7] += 1

    x, found = np.random.default_rng(0).normal(size=LARGE).astype("f4"), set()
    for device in (with_threads(cpu, count) for count in (1, 2, 3)):
        means(device.array(x), totals := device.zeros(8), device.zeros(8, "i4"))
        found.add(totals.numpy().tobytes())
    assert len(found) == 1


@pytest.mark.parametrize("options", ["threads=0", "threads=many", "threads=1025", "speed=1"])
def test_a_wrong_option_is_refused(cpu, options):
    with pytest.raises(accel.UsageError, match=f"threads=N, from 1 to 1024, not {options}"):
        accel.device(f"cpu,{options}")


def test_launches_from_many_threads_each_count(pool):
    large, small = pool.zeros(LARGE), pool.zeros(3)
    steps = [increment.bind(large), increment.bind(small)]
    with concurrent.futures.ThreadPoolExecutor(5) as threads:
        others = threads.map(lambda n: steps[n % 2](), range(120))
        accel.repeat(40, *steps)()
        list(others)
    assert (set(large.numpy()), set(small.numpy())) == ({100}, {100})


def test_time_loops_and_plans_are_one_native_call(pool):
    x, y, turns = pool.zeros(LARGE), pool.zeros(LARGE), pool.zeros(())
    steps = [diffuse.bind(x, y, 8), halve_until_small.bind(x, turns)]
    (both := accel.repeat(2, *steps))()
    assert (set(x.numpy()), turns.numpy()) == ({9 / 16}, 7)
    first = units.Dense(x=np.ones((4, 3), "f4"), features=2)
    flow = accel.Workflow([first, units.Softmax(x=first.y)]).init(pool)
    flow.run()
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        both(), flow.run()
    finally:
        sys.setprofile(None)
    assert calls.count(Task.__call__.__code__) == 2


@pytest.mark.parametrize("iterations", [1, 1 << 16])
def test_a_signal_whose_handler_raises_ends_an_endless_kernel(pool, iterations):
    step = endless.bind(start := pool.zeros(1), pool.zeros(iterations))
    step()
    start[0] = 1
    for _ in range(2):
        with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
            step()
        increment(x := pool.zeros(LARGE))  # which would wait for ever if the kernel went on
        assert set(x.numpy()) == {1}
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL


def test_it_also_skips_the_groups_that_have_not_begun(pool):
    step = pool.build("void idle(void) {}").bind("idle", groups=(65535,) * 3, group_size=1)
    with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        step()
    assert not pool.driver.pool.busy


def test_one_whose_handler_returns_leaves_the_work_whole(pool):
    x, seen, times = pool.zeros(1 << 12), [], 2 * BRIEF >> 12  # enough to be delegated
    (step := accel.repeat(times, increment.bind(x)))()
    with signalled(lambda *_: seen.append(x.numpy()[0])):
        while not seen:
            x[...] = 0
            step()
    assert seen[0] in (0, times)
    assert set(x.numpy()) == {times}


def test_python_runs_on_other_threads_meanwhile(pool):
    """Only such a thread can end this kernel."""
    source = "void spin(volatile int *gate) { gate[1] = 1; while (!gate[0]) {} }"
    host = np.zeros(2, np.int32)
    step = pool.build(source).bind("spin", pool.array(host, copy=False), groups=1, group_size=1)
    (thread := threading.Thread(target=step)).start()
    while not host[1]:
        time.sleep(0.001)
    with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        pool.synchronize()
    host[0] = 1
    thread.join()


def _in_child(step, x):
    step()
    sys.exit(set(x.numpy()) != {2})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_a_pool_of_its_own(pool):
    (step := increment.bind(x := pool.zeros(LARGE)))()
    (child := multiprocessing.get_context("fork").Process(target=_in_child, args=(step, x))).start()
    child.join()
    assert (child.exitcode, set(x.numpy())) == (0, {1})


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_workers_start_when_needed_sleep_when_idle_and_end_with_the_device(cpu):
    def threads():
        return set(os.listdir("/proc/self/task"))

    def switches(thread):
        with open(f"/proc/self/task/{thread}/status") as status:
            return [line for line in status if line.startswith("State") or "ctxt" in line]

    device, before = with_threads(cpu, 5), threads()
    increment(device.zeros(8))
    assert threads() <= before
    increment(device.zeros(LARGE))
    workers = threads() - before
    assert len(workers) == 4
    while any("sleeping" not in switches(worker)[0] for worker in workers):
        time.sleep(0.01)
    asleep = list(map(switches, workers))
    time.sleep(0.3)
    assert list(map(switches, workers)) == asleep
    device.close()
    while threads() & workers:  # one that has been joined is still listed for a moment
        time.sleep(0.01)


FLUSHED = """
import numpy as np, accel_sdk as accel
device = accel.device("cpu,threads=2")
x, y = device.array(np.full(1 << 21, 1e-40, "f4")), device.zeros(1 << 21, "f8")
accel.copy(x, y)
import ctypes, sys
ctypes.CDLL(sys.argv[1]).flush()
assert np.float32(1e-38) / 100 == 0
y[...] = 0
accel.copy(x, y)
assert y.numpy().all() and np.float32(1e-38) / 100 == 0
"""
FLUSH = """
void flush(void) {
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(0x9FC0);
#else
    __asm__ volatile("msr fpcr, %0" : : "r"(1ul << 24));
#endif
}
"""


def test_a_caller_that_flushes_subnormals_computes_like_the_workers(cpu, tmp_path):
    (tmp_path / "flush.c").write_text(FLUSH)
    build = [*cpu.driver.compiler.command, "-shared", "-nostdlib", "flush.c", "-o", "flush.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "-c", FLUSHED, tmp_path / "flush.so"], check=True)
