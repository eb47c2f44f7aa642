"""The oracle accepts atomics' old values in any order, and nothing else."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_kernel
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.oracle.histories import History, check_history
from accel_conformance.oracle.predict import Prediction
from accel_sdk.lang import atomic_add, atomic_cas, atomic_exchange, kernel, parallel


def history(op, value, old, last):
    zeros = np.zeros(3, int)
    return History(op, zeros[:1], np.array([last]), zeros, zeros, np.array(value), np.array(old))


def test_slots_are_a_permutation():
    check_history("it", history("add", [1, 1, 1], [2, 0, 1], 3))
    with pytest.raises(ConformanceError, match="no order of atomic_add"):
        check_history("it", history("add", [1, 1, 1], [0, 0, 2], 3))


def test_exactly_one_cas_wins():
    check_history("it", history("cas", [4, 5, 6], [5, 0, 5], 5))
    with pytest.raises(ConformanceError, match="no order of atomic_cas"):
        check_history("it", history("cas", [4, 5, 6], [0, 0, 5], 5))


@kernel
def compact(x, count, out, twice):
    for i in parallel(len(x)):
        twice[i] = 2 * x[i]
        if x[i] > 0:
            out[atomic_add(count, 0, 1)] = x[i]


@kernel
def link(key, head, following, owner):
    for i in parallel(len(key)):
        following[i] = atomic_exchange(head, key[i], i)
        if atomic_cas(owner, key[i], -1, i) == -1:
            following[i] -= 1


@kernel
def halved(count, out):
    for i in parallel(len(out)):
        out[atomic_add(count, 0, 1) // 2] = i


def test_check_kernel_raises_no_false_alarm(device):
    x = np.linspace(-1, 1, 20, dtype=np.float32)
    check_kernel(compact, x, np.zeros(1, "i4"), 0 * x, 0 * x, device=device, examples=3)
    key, empty = np.arange(20, dtype="i4") % 3, np.full(3, -1, "i4")
    check_kernel(link, key, empty, 0 * key, empty.copy(), device=device, examples=0)


def test_slots_that_meet_are_a_race():
    with pytest.raises(ConformanceError, match="a race"):
        check_kernel(halved, np.zeros(1, "i4"), np.zeros(8, "i4"), device="numpy", examples=0)


def test_only_what_hangs_on_the_order_is_undecided():
    device = accel.device("numpy")
    x, count = device.array(np.array([1, -1, 2], "f4")), device.zeros(1, "i4")
    out, twice = device.zeros(3, "f4"), device.zeros(3, "f4")
    prediction = Prediction(device).run(compact.bind(x, count, out, twice))
    assert iv.is_undecided(prediction.read(out)).all()
    for array, wanted in ((count, [2]), (twice, [2, -2, 4])):
        assert (prediction.read(array) == iv.exactly(np.array(wanted, array.dtype))).all()
