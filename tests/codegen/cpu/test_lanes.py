"""Lanes past the last iteration may compute, but reach no memory by an index of their own."""

import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.codegen.cpu.lanes import Lanes
from accel_sdk.codegen.cpu.nodes import CpuContext, Forall
from accel_sdk.lang import kernel, local, parallel
from accel_sdk.passes.names import Names, stem
from codegen.dumps import CPU
from language.agreement import agree


@kernel
def stores_in_a_local(x, y):
    for i in parallel(len(x)):
        own = local(16, np.float32)
        own[i] = 1
        y[i] = sum(x[k] * own[k] for k in range(len(x)))


@kernel
def loads_from_a_local(x, y):
    for i in parallel(len(x)):
        own = local(16, np.float32)
        for k in range(len(x)):
            own[k] = x[k]
        mine = own[i]
        y[i] = sum(x[k] * mine for k in range(len(x)))


@kernel
def loads_by_a_changed_variable(x, y):
    for i in parallel(len(x)):
        at = 0
        if i > 2:
            at = i
        before = max(at - 1, 0)
        mine = x[before]
        y[i] = sum(x[k] * mine for k in range(len(x)))


KERNELS = [stores_in_a_local, loads_from_a_local, loads_by_a_changed_variable]


@pytest.mark.parametrize("k", KERNELS, ids=lambda k: k.name)
def test_only_lanes_that_are_present_use_their_index(k):
    x = np.zeros(9, np.float32)
    (loop,) = k.bind(x, x.copy()).step.program.body
    first, count = ir.Var("first", ir.INDEX), ir.Var("count", ir.INDEX)
    sizes = {"vector_bytes": 64, "lanes": 64, "tile": 64, "items": ir.Uniform("items", ir.INDEX)}
    context = CpuContext(kernel=k.name, names=Names(), given=(), dialect=CPU.dialect, **sizes)
    lanes = Lanes(loop.axes[0].index, loop.body, first, count, 64, context)
    stretches = ir.find(lanes.body, Forall)
    indexed = [s for s in stretches if "i" in {stem(v.name) for v in ir.find(s.body, ir.Var)}]
    assert {s.axis.stop for s in indexed} == {count}
    assert ir.index(64) in {s.axis.stop for s in stretches}


@pytest.mark.parametrize("n", [7, 8, 16])
def test_a_block_of_lanes_need_not_be_full(opencl, n):
    agree(opencl, *((k, np.arange(n, dtype="f4"), np.zeros(n, "f4")) for k in KERNELS))


@kernel
def waits_in_a_branch(y):
    for i in parallel(len(y)):
        if i & 1:
            y[i] = -1
        else:
            while y[i] < 3:
                y[i] += 1


@pytest.mark.parametrize("n", [8, 70])
def test_a_branch_on_the_index_wakes_no_absent_lane(device, n):
    waits_in_a_branch(y := device.zeros(n))
    assert y.numpy().tolist() == [3, -1] * (n // 2)
