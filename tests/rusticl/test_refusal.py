"""Mesa's rusticl on llvmpipe, through `make test-rusticl`."""

import numpy as np
import pyopencl as cl
import pytest

import accel_opencl
import accel_sdk as accel
from accel_conformance import check_kernel
from accel_sdk.lang import kernel, parallel


@pytest.fixture
def accepted(monkeypatch):
    monkeypatch.setenv("ACCEL_OPENCL_ALLOW_LOOP_LIMIT", "1")
    return accel_opencl.from_queue(cl.CommandQueue(cl.create_some_context(interactive=False)))


@kernel
def running_total(x):
    for i in range(1, len(x)):
        x[i] = x[i] + x[i - 1]


@kernel
def order(x, y):
    for i in parallel(len(x)):
        y[i] = (x[i] > 0) + 2 * (x[i] <= -1) + 4 * max(np.int64(x[i]), 0)


def test_it_is_refused_with_the_reason_and_is_never_the_default():
    with pytest.raises(accel.DeviceError, match=r"llvmpipe.* after 65,535 turns"):
        accel.device("opencl")
    assert accel.device().backend != "opencl"


def test_the_refusal_is_deserved(accepted):
    running_total(x := accepted.array(np.ones(70_000, np.int32)))
    assert x.numpy()[1000] == 1001
    assert x.numpy()[-1] == 1


def test_a_widened_integer_is_compared_rightly(accepted):
    check_kernel(order, np.int32([-5, 0, 5]), np.zeros(3, np.int64), device=accepted, examples=0)
