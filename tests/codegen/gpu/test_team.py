"""A team waits at barriers inside branches and loops, and its first member alone stores."""

import numpy as np
import pytest

from accel_sdk.lang import argmax, kernel, parallel
from language.agreement import agree, on_device


@kernel
def in_one_arm(x, y):
    for i in parallel(len(x)):
        for t in range(len(x)):
            if x[i, t % x.shape[1]] > 0:
                y[i] -= max(x[i, k] for k in range(x.shape[1]))
            else:
                y[i] += 1


@kernel
def after_continue(x, y):
    for i in parallel(len(x)):
        if x[i, 0] < -5:
            continue
        y[i] += sum(x[i, k] for k in range(x.shape[1]))
        if y[i] > 9:
            continue
        y[i] += 100


@kernel
def in_a_while(x, y):
    for i in parallel(len(x)):
        while y[i] < 3:
            at = argmax(x[i, k] for k in range(x.shape[1]))
            if at % 4 == 0:
                break
            x[i, at] -= 50
            y[i] += 1


@kernel
def behind_a_guard(x, y):
    for i in parallel(len(x)):
        if x[i, x[i, 0] + 9] > 0:
            for k in parallel(x.shape[1]):
                x[i, k] += y[i] + 1
            y[i] += sum(x[i, k] for k in range(x.shape[1]))


@kernel
def breaking_last(x, y):
    for i in parallel(len(x)):
        for t in range(5):
            if i > 1:
                x[i, t] -= sum(x[i, k] for k in range(5, x.shape[1]))
            else:
                x[i, t] *= 2
                if t % 3 == 0:
                    break
        y[i] += 1


@kernel
def branch_after_loops(x, y):
    for i in parallel(len(x)):
        for _ in range(x.shape[1] // 16):
            for t in range(x.shape[1] // 16):
                _unused = sum(x[i, k] ** (t & 3) for k in range(x.shape[1]))
        if not i <= i // 2:
            y[i] = sum(x[i, 0] for k in range(x.shape[1]))


@pytest.mark.parametrize("shape", [(3, 32), (70, 40), (5, 300)], ids=str)
def test_each_update_happens_once(gpu, shape):
    x = np.random.default_rng(0).integers(-9, 10, shape, np.int32)
    kernels = in_one_arm, after_continue, in_a_while, behind_a_guard, breaking_last
    agree(gpu, *((k, x, np.zeros(len(x), np.int32)) for k in kernels))
    # Plain Python would take a minute over the sums that this one drops.
    _, y = on_device(gpu, branch_after_loops, x, np.zeros(len(x), np.int32))
    assert y.tolist() == [0, *(x[1:, 0] * x.shape[1])]


@kernel
def gathered_until(x, at, y):
    for i in parallel(len(y)):
        total = np.float32(0)
        while total < 5000:
            total += sum(x[at[i, k]] for k in range(at.shape[1]))
        for k in parallel(y.shape[1]):
            y[i, k] = total


def test_a_guard_that_fails_in_one_member_ends_the_row_for_all(gpu):
    at, y = np.zeros((2, 2000), np.int32), gpu.zeros((2, 8), np.float32)
    at[1, 5] = 99
    gathered_until(gpu.array(np.ones(4, np.float32)), gpu.array(at), y)
    with pytest.raises(IndexError, match="`x`"):
        gpu.synchronize()
    assert y.numpy().tolist() == [[6000] * 8, [0] * 8]
