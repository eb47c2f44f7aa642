"""How a process that uses CUDA starts and ends, and what it is told when it cannot start."""

import pytest

from cuda_processes import listing, python

BUSY = """
import os, sys, threading
import numpy as np
import accel_sdk as accel

def work():
    global device, x, step
    device = accel.device()
    x, y = device.zeros((200, 200)), device.zeros((200, 200))
    step = accel.repeat(4, accel.matmul.bind(x, x, y), accel.copy.bind(y, x))
    step()
    device.zeros(5)
"""


@pytest.fixture
def busy(binding):
    return lambda ending: python(BUSY + ending, ACCEL_DEVICE=f"cuda:0,binding={binding}")


@pytest.mark.parametrize(
    "ending",
    [
        "work()",
        "work(); device.close(); device.close()",
        "work(); sys.kept = x; accel.cycle = [step, accel]",
        "thread = threading.Thread(target=work); thread.start(); thread.join(); del x, step",
        "work(); threading.Thread(target=lambda: globals().update(x=0, step=0)).start()",
    ],
)
def test_exit_is_silent(busy, ending):
    assert busy(ending) == ""


def test_a_forked_child_is_told_to_spawn_and_leaves_silently(busy):
    child = """
import warnings
work()
warnings.simplefilter("ignore", DeprecationWarning)
if not os.fork():
    try:
        x.numpy()
    except accel.DeviceError as error:
        print(error)
    del x, step
    sys.exit()
assert os.wait()[1] == 0 and not x.numpy().any()
"""
    assert "spawn" in busy(child)


def test_a_kernel_that_faults_is_reported_at_the_wait_and_exit_stays_silent(busy):
    fault = """
work()
from accel_cuda.launches import kernel_launch
context, one = device.driver.context, (1, 1, 1)
module = context.load('extern "C" __global__ void fail(int) { __trap(); }')
kernel_launch(context, module, "fail", [np.int32(0)], one, one)()
try:
    x.numpy()
except accel.DeviceError as error:
    print(error)
del x, step
device.close()
"""
    assert busy(fault).startswith("CUDA: ")


def test_importing_the_plugin_loads_no_cuda_library():
    script = "import sys, accel_cuda; print({'pycuda', 'cuda.bindings'} & set(sys.modules))"
    assert python(script) == "set()\n"


@pytest.mark.parametrize(
    ("setup", "reason", "remedy"),
    [
        ("import accel_cuda.backend as b; b._DRIVER = 'absent.so'", "no NVIDIA driver", "--gpus"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "sees no GPU", "nvidia-smi"),
        ("sys.modules['cuda.bindings'] = None", "cuda-bindings cannot be", "install cuda-bindings"),
        (
            "sys.modules['cuda.bindings.nvrtc'] = None",
            "NVRTC cannot be loaded",
            "nvidia-cuda-nvrtc",
        ),
        (
            "import cuda.bindings.driver as d; d.cuDriverGetVersion = lambda: (0, 12040)",
            "driver has CUDA 12.4",
            "update the driver",
        ),
    ],
)
def test_each_missing_part_has_its_own_reason_and_remedy(setup, reason, remedy):
    output = listing(setup)
    assert reason in output
    assert remedy in output
