import re

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import function, kernel, parallel
from codegen import kernels


def notes(k, device, *hosts):
    """What is said of each line, by its text."""
    _, *parts = k.explain(*map(device.array, hosts)).split("\n\n")
    lines = (part.splitlines() for part in parts)
    return {
        re.sub(r".*?:\d+: ", "", head, count=1): [x.strip() for x in rest] for head, *rest in lines
    }


def test_a_loop_is_named_by_its_file_and_line():
    text = kernels.double.explain(x := np.zeros(3), x.copy())
    line = kernels.double.function.__code__.co_firstlineno + 2
    assert f"{kernels.__file__}:{line}: for i in parallel(len(y)):\n    parallel" in text


def test_a_product_is_blocked(opencl):
    found = notes(kernels.product, opencl, *np.zeros((3, 4, 4)))
    assert found["for i, j in parallel(y.shape):"] == ["parallel, and blocked as a matrix product"]


@kernel
def product_in_order(a, b, y):
    for i, j in parallel(y.shape):
        total = 0.0
        for k in range(len(b)):
            total += a[i, k] * b[k, j]
        y[i, j] = total


def test_a_product_in_three_loops_is_told_what_to_write(opencl):
    outer, _ = notes(product_in_order, opencl, *np.zeros((3, 4, 4))).values()
    assert any(note.endswith("in order: write `sum(...)`") for note in outer)


@kernel
def relax(x, y, change):
    most = 0.0
    for i in parallel(len(x)):
        for j in range(x.shape[1]):
            y[i, j] = x[i, j] / 2
            most = max(most, x[i, j])
    change[0] = most


def test_a_loop_that_is_split_says_so_and_tells_its_versions_apart(opencl):
    outer, inner = notes(relax, opencl, *np.ones((2, 4, 4)), np.ones(1)).values()
    assert any("runs once more" in note and "`most`" in note for note in outer)
    kind, reason, *versions = (note.partition(":")[0] for note in inner)
    assert (kind, reason.partition(",")[0]) == ("serial", "compiled in several versions")
    assert versions == [f"version {n} of the loop over j" for n in (1, 2)]


@kernel
def gathered_product(a, at, b, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(a[at[i], k] * b[k, j] for k in range(len(b)))


def test_a_guard_is_named_and_so_is_what_it_prevents(opencl):
    a, b, y = np.zeros((3, 4, 4))
    outer, inner = notes(gathered_product, opencl, a, np.arange(4), b, y).values()
    assert "j: not blocked as a matrix product: it has a guard or an early exit" in outer
    assert re.fullmatch(r"guarded, .*test_explain.py:\d+: .* axis 0 of `a`: .* in `at`", inner[-1])


def test_a_recurrence_is_not_vectorised(opencl):
    (found,) = notes(kernels.running_sum, opencl, np.zeros(9)).values()
    assert found == ["serial", "not vectorised: an iteration may need an earlier one"]


@kernel
def spread(x, y):
    for i in parallel(len(x)):
        total = sum(x[i, k] for k in range(x.shape[1]))
        for k in parallel(x.shape[1]):
            x[i, k] /= total
    for lane in range(1, len(y)):
        y[lane] = y[lane - 1] + 1


def test_the_schedule_s_own_loops_and_copies_do_not_speak_for_the_author_s(opencl):
    found = notes(spread, opencl, np.ones((4, 4)), np.ones(4))
    assert found["for k in parallel(x.shape[1]):"][-1] == "vectorised"
    assert found["for lane in range(1, len(y)):"][-1].startswith("not vectorised")


def test_a_library_function_that_may_stay_scalar_is_named(opencl, monkeypatch):
    ((*_, inline),) = notes(kernels.grow, opencl, np.ones(4)).values()
    assert inline == "vectorised"
    monkeypatch.delitem(opencl.driver.schedule.dialect.helpers, "bits_f64")
    ((*_, call),) = notes(kernels.grow, opencl, np.ones(4)).values()
    assert call == "vectorised only if the driver has a vector version of float64 `exp`"


@kernel
def flips(at, bits):
    for i in parallel(len(at)):
        bits[at[i] & 1] ^= 1


def test_a_parallel_loop_that_had_to_be_serial_says_why(device):
    (found,) = notes(flips, device, np.arange(9), np.arange(2)).values()
    assert found[1] == "not parallel: its updates of a shared variable or element need an order"


@function
def halved(v):
    while v > 1:
        v /= 2
    return v


@kernel
def settle(x, steps):
    for _ in range(steps[0]):
        for i in parallel(len(x)):
            x[i] = halved(x[i]) + halved(-x[i])


def test_time_loops_and_a_helper_s_loops_are_listed_once(device):
    found = notes(settle, device, np.zeros(9), np.array([2]))
    assert found["for _ in range(steps[0]):"] == ["serial, with parallel work at each iteration"]
    assert found["while v > 1:"] == ["serial"]
    assert len(found) == 3


def test_nothing_runs_and_bad_arguments_are_refused():
    kernels.double.explain(np.ones(3), y := np.zeros(3))
    assert not y.any()
    with pytest.raises(accel.BoundsError):
        kernels.double.explain(np.ones(2), y)


def test_an_opaque_kernel_and_an_implementation_are_mentioned():
    @kernel(opaque=True, writes="x")
    def order(x):
        x.sort()

    order.implement("numpy")(lambda device, x: NotImplemented)
    assert order.explain(accel.device("numpy").zeros(3)).split("\n\n") == [
        "order is opaque: its body runs in NumPy on the host",
        "Its implementation for numpy runs instead, if it takes these arguments.",
    ]


@kernel
def smoothed(start):
    u, new = start.copy(), start.copy()
    rows, cols = u.shape
    for _ in range(200):
        for i, j in parallel(range(1, rows - 1), range(1, cols - 1)):
            new[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1]
        u, new = new, u
    return u


def test_a_loop_in_a_tiled_time_loop_has_one_verdict_and_its_own_names(cpu):
    _, outer, inner = notes(smoothed, cpu, np.zeros((9, 9))).values()
    assert any(note.startswith("tiled") for note in outer)
    assert [note.split(":")[0] for note in inner] == ["parallel", "i", "j"]
