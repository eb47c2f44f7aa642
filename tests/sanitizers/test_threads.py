"""The pool's tests under ThreadSanitizer, which ends the process at a race."""

import subprocess
import sys

from plugins.cpu.test_pool import (  # noqa: F401
    pool,
    test_launches_from_many_threads_each_count,
    test_one_whose_handler_returns_leaves_the_work_whole,
    test_the_bits_do_not_depend_on_the_number_of_threads,
    test_time_loops_and_plans_are_one_native_call,
    test_workers_start_when_needed_sleep_when_idle_and_end_with_the_device,
)

RACE = """
import accel_sdk as accel
device = accel.device("cpu,threads=2")
source = "#include <unistd.h>\\nvoid add(float *x) { usleep(1000); x[0] += 1; }"
device.build(source).bind("add", device.zeros(1), groups=200, group_size=1)()
"""


def test_a_race_would_be_reported():
    done = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True)
    assert "ThreadSanitizer: data race" in done.stderr
