"""A kernel may allow smaller groups than its device does. PoCL's never do, so that is mocked."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel
from codegen import gpu_cases as cases

cl = pytest.importorskip("pyopencl")


@kernel
def greedy(x, y):
    for i in parallel(len(y)):
        y[i] = sum(x[i, k] for k in range(x.shape[1]))


@kernel
def modest(y):
    for i in parallel(len(y)):
        y[i] += 1


@pytest.mark.parametrize(("limit", "size"), [(96, 64), (1, 1)])
def test_only_a_kernel_with_a_lower_limit_gets_smaller_groups(opencl, monkeypatch, limit, size):
    ask, enqueue, largest = cl.Kernel.get_work_group_info, cl.enqueue_nd_range_kernel, {}

    def answer(kernel, what, device):
        lowered = what == cl.kernel_work_group_info.WORK_GROUP_SIZE
        return limit if lowered and "greedy" in kernel.function_name else ask(kernel, what, device)

    def launch(queue, kernel, items, group):
        name = kernel.function_name.partition("_")[0]
        largest[name] = max(largest.get(name, 0), *group)
        return enqueue(queue, kernel, items, group)

    monkeypatch.setattr(cl.Kernel, "get_work_group_info", answer)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", launch)
    device = cases.limited(accel.device(f"{opencl.spec.partition(',')[0]},schedule=gpu"))
    x, y = cases.numbers(300, 2000), device.empty(300)
    accel.repeat(1, greedy.bind(device.array(x), y), modest.bind(y))()
    assert np.array_equal(y.numpy(), x.sum(1) + 1)
    assert largest == {"greedy": size, "modest": 256}
