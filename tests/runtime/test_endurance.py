"""Long runs, and runs that are interrupted."""

import gc
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel


@kernel
def tick(count):
    count[()] += 1


@accel.define
class Clock(accel.Unit):
    count: accel.Array = accel.state("", np.int64)

    def steps(self):
        yield tick.bind(self.count)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def test_a_hundred_thousand_runs_leave_nothing_behind(device):
    clock = Clock().init(device)

    def use_after(thousands):
        for _ in range(thousands):
            clock.run(1000)
            device.synchronize()
        gc.collect()
        return np.array([sys.getallocatedblocks(), resident_bytes()])

    warm = use_after(5)
    objects, memory = use_after(100) - warm
    assert clock.count.numpy() == 105_000
    assert objects < 1000
    assert memory < 100_000 * 32  # less than the smallest allocation in each run


def test_ctrl_c_stops_a_run_and_the_unit_goes_on(device):
    clock = Clock().init(device)
    clock.run()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])

    def run_for_ever():
        timer.start()
        clock.run(10**12)

    try:
        with pytest.raises(KeyboardInterrupt):
            run_for_ever()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    stopped = clock.count.numpy()
    clock.run(3)
    assert clock.count.numpy() == stopped + 3 > 3
