"""Atomics that give the old value: their order of evaluation, and that each runs exactly once."""

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance.inputs.scripts import define, under
from accel_sdk import ir
from accel_sdk.ir.text import show
from accel_sdk.lang import atomic_add, atomic_cas, atomic_exchange, kernel, parallel
from language.agreement import agree, on_device

HELPERS = """
@function
def take(a):
    return atomic_add(a, 0, 1)

@function
def mix(p, q):
    return 10 * p + q
"""
IN_ORDER = [
    "y[0] = a[0] + 10 * atomic_add(a, 0, 1) + 100 * a[0]",
    "y[atomic_add(a, 0, 1)] = a[0]",
    "y[a[0]] = atomic_add(a, 0, 1)",
    "y[0] = a[atomic_exchange(a, 1, 5) - 1] + atomic_add(a, 1, 7)",
    "y[0] = a[y[1]] + atomic_add(a, 0, 1) + atomic_add(y, 1, 1)",
    "y[0] = a[y[1]] + atomic_add(y, 1, 1) + atomic_add(a, 0, 1)",
    "a[0] += atomic_add(a, 0, 5)",
    "y[a[0]] += atomic_add(a, 0, 1)",
    "y[0], y[1], y[2] = a[0], atomic_max(a, 0, 7), a[0]",
    "y[0] = mix(a[0], atomic_min(a, 0, -1))",
    "y[0] = a[0] + (atomic_add(a, 0, 1) if a[1] else a[2])",
    "y[0] = a[0] + sum(atomic_add(a, 0, 1) for k in range(3))",
    "y[0] = 0 < a[0] <= atomic_add(a, 0, 1)",
    "y[0] = a[0] > 5 and atomic_add(a, 1, 1) > 0\ny[1] = a[0] > 5 or atomic_add(a, 2, 1) > 0",
    "while a[0] == atomic_add(a, 0, 1) < 5:\n    y[0] += 1",
    "for k in range(a[0], atomic_add(a, 0, 2) + 2):\n    y[k] = 1",
    "slot = take(a)\ntake(a)\ny[slot] = a[0]",
    "y[0] = atomic_cas(a, 0, a[0], atomic_add(a, 0, 1))\ny[1] = atomic_cas(a, 1, 2, 9)",
    "while atomic_add(a, 0, 1) < 4:\n    for i in parallel(len(y)):\n        y[i] += a[0]",
    "n = atomic_exchange(a, 2, 0)\nfor i in parallel(n):\n    y[i] = n",
    "for i in parallel(len(a)):\n    atomic_add(y, i, atomic_cas(a, i, 2, 7))",
]


def written(body):
    return define(HELPERS + under("@kernel\ndef written(a, y):", body))


def test_they_follow_pythons_order_of_evaluation(device):
    a, y = np.array([1, 2, 3], np.int32), np.zeros(4, np.int32)
    agree(device, *((written(body), a, y) for body in IN_ORDER))


def program(body):
    a, y = (accel.device("numpy").zeros(4, np.int32) for _ in range(2))
    return written(body).bind(a, y).program


@pytest.mark.parametrize("body", ["atomic_add(a, 0, 1)", "old = atomic_add(a, 0, 1)", "take(a)"])
def test_an_unused_result_leaves_a_plain_atomic(body):
    assert [type(each) for each in program(body).body] == [ir.Atomic]


def test_a_fetch_is_shown_as_a_declaration():
    assert show(program("atomic_cas(a, 0, 1, 2)").body) == "a_old: i32 = atomic_cas(a[0], 1, 2)"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cas_compares_the_bits_of_floats(device, dtype):
    @kernel
    def swap(a, expected):
        for i in parallel(len(a)):
            atomic_cas(a, i, expected[i], 7)

    a, expected = np.array([[0.0, np.nan, 1, -0.0], [-0.0, np.nan, 2, -0.0]], dtype)
    assert agree(device, (swap, a, expected))[0][0].tolist() == [0, 7, 1, 7]


@pytest.mark.parametrize(
    ("update", "wanted"),
    [
        ("s += atomic_add(a, 0, 1)", [4950, 0, 0]),
        ("s += atomic_add(a, 0, 1)\ny[2] += 1", [4950, 0, 100]),
        ("y[2] += atomic_add(a, 0, 1)\ns += i", [4950, 0, 4950]),
        ("old = atomic_add(a, 0, 1)\ns += old\nt = max(t, old)", [4950, 99, 0]),
        ("atomic_max(y, 2, atomic_add(a, 0, 1))\ns += 1\nt += 2", [100, 200, 99]),
        ("unused = sum(atomic_add(a, 0, 1) for k in range(1))\ns += 1", [100, 0, 0]),
        ("for k in parallel(1):\n    s += atomic_add(a, 0, 1)", [4950, 0, 0]),
    ],
)
def test_a_loop_with_accumulators_runs_each_once(device, update, wanted):
    body = f"s = t = 0\n{under('for i in parallel(100):', update)}y[0], y[1] = s, t"
    a, y = on_device(device, written(body), np.zeros(1, np.int64), np.zeros(3, np.int64))
    assert (a.tolist(), y.tolist()) == ([100], wanted)


@kernel
def compact(x, count, out):
    for i in parallel(len(x)):
        if x[i] > 0:
            out[atomic_add(count, 0, 1)] = x[i]


def test_a_counter_gives_each_iteration_a_slot(device):
    x = np.random.default_rng(0).standard_normal(300_000).astype(np.float32)
    _, (count,), out = on_device(device, compact, x, np.zeros(1, np.int32), np.zeros_like(x))
    np.testing.assert_array_equal(np.sort(out[:count]), np.sort(x[x > 0]))


def test_a_slot_past_the_end_is_an_error(device):
    with pytest.raises(IndexError, match="`out`"):
        on_device(device, compact, np.ones(9, "f4"), np.zeros(1, "i4"), np.zeros(8, "f4"))


def test_a_device_that_does_not_declare_them_refuses_the_kernel(monkeypatch):
    @kernel
    def swap(a):
        atomic_exchange(a, 0, 1)

    device = accel.device("numpy")
    monkeypatch.setattr(device, "info", attrs.evolve(device.info, fetching_atomics=False))
    with pytest.raises(accel.UnsupportedError, match=r"py:\d+: swap needs .*fetching_atomics"):
        swap(device.zeros(1, np.int32))
