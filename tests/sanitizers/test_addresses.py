"""Random kernels under AddressSanitizer, which ends the process at a stray access."""

import os
import subprocess
import sys

import numpy as np
import pytest

from accel_conformance.inputs.fuzzing import THEMES
from accel_conformance.inputs.kernel_examples import build_together
from accel_cpu.driver import CpuDriver
from accel_sdk.runtime.backends import tuning
from conformance.inputs.test_fuzzing import cases

KERNELS = int(os.environ.get("ACCEL_TEST_KERNELS", 2))  # of each theme
OVERRUN = """
import numpy as np, accel_sdk as accel
device = accel.device("cpu")
x = device.array(np.zeros(1000, "f4"), copy=False)
device.build("void put(float *x) { x[1000] = 1; }").bind("put", x, groups=1, group_size=1)()
"""


@pytest.mark.parametrize("theme", THEMES)
def test_random_kernels_keep_within_their_memory(cpu, theme, monkeypatch):
    monkeypatch.setattr(CpuDriver, "allocate", lambda _, n: np.empty(n, "u1"))  # with no slack
    tuning.attempt(cpu, {"chunk": 256, "cache_bytes": 0})
    drawn = list(cases(theme, KERNELS, 20_000))
    build_together(cpu, [case.example() for case in drawn])
    assert sum(case.check(cpu) for case in drawn)


def test_an_overrun_would_be_reported():
    done = subprocess.run([sys.executable, "-c", OVERRUN], capture_output=True, text=True)
    assert "AddressSanitizer: heap-buffer-overflow" in done.stderr
