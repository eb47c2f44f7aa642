"""When the cores share a loop whose atomics give the old value."""

import numpy as np
import pytest

from accel_sdk.codegen.cpu.contention import limit_contention, lower_contended_atomics
from accel_sdk.lang import atomic_add, kernel, parallel
from codegen.dumps import CPU, after, blank


@kernel
def cheap(count, y):
    for i in parallel(len(y)):
        y[i] = atomic_add(count, 0, 1)


@kernel
def costly(count, y, noise, turns):
    for i in parallel(len(y)):
        for k in range(turns):
            noise[i] = noise[i] * 3 + k
        y[i] = atomic_add(count, 0, 1)
        atomic_add(count, 1, 2)


def test_a_bare_counter_runs_on_one_core(cpu):
    args = cpu.zeros(1, np.int32), cpu.zeros(9, np.int32)
    assert "plain loads and stores on one core" in cheap.explain(*args)
    assert "fetch_add" not in cheap.source(*args)


def test_costly_iterations_share_the_processors_atomics(cpu):
    args = cpu.zeros(2, np.int32), cpu.zeros(9, np.int32), cpu.zeros(9, np.int32), 500
    assert "the cores update `count` with the processor's atomics" in costly.explain(*args)
    assert costly.source(*args).count("fetch_add_i32(&count") == 2


def test_one_item_does_all_where_the_dialect_lacks_the_atomic():
    args = blank(2, dtype=np.int64), blank(9), blank(9), 500
    assert "request one_item\n" in after(limit_contention, CPU, costly, *args)
    assert after(lower_contended_atomics, CPU, costly, *args) is None


@pytest.mark.parametrize("offset", [0, 1])
def test_no_update_is_lost_at_any_alignment(cpu, offset):
    count = np.zeros(24, np.uint8)[offset : offset + 16].view(np.int64)
    y = np.zeros(100_000, np.int64)
    costly(count, y, np.zeros_like(y), 200)
    assert count.tolist() == [len(y), 2 * len(y)]
    np.testing.assert_array_equal(np.sort(y), np.arange(len(y)))
