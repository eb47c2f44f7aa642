"""An index is proved in range, or refused when the kernel is bound, or guarded."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.lang import kernel, parallel
from language.agreement import assert_same, on_device
from language.authors import define
from language.programs import assert_text


def bind(body, device="numpy"):
    lines = body.replace("\n", "\n        ")
    k = define(
        f"@kernel\ndef k(x, at, y):\n    n = len(x)\n    for i in parallel(n):\n        {lines}"
    )
    hosts = np.ones(9), np.arange(9), np.zeros(9)
    return k.bind(*map(accel.device(device).array, hosts))


@pytest.mark.parametrize(
    "body",
    [
        "y[n - 1 - i] = x[i // 2] + x[-1]",
        "y[i] = x[at[i] % n] + x[at[i] & 7] + x[clip(at[i], 0, n - 1)]",
        "y[i] = x[max(i - 1, 0)] + x[min(i + 1, n - 1)]",
        "y[i] = x[i - 1] if i > 0 else 0",
        "if i + 1 >= n: continue\ny[i] = x[i + 1]",
        "k = at[i]\nif 0 <= k < n: y[i] = x[k]",
        "k = at[i]\ninside = 0 <= k < n\ny[i] = x[k] if inside else 0",
        "y[i] = sum(x[k] for k in range(i))",
        "y[i] = sum(x[i - k] for k in range(i + 1))",
        "y[i] = x[argmax(x[k] for k in range(n))]",
        "for k in range(0, n, 2): y[i] += x[k]",
    ],
)
def test_a_proved_index_has_no_guard(body):
    assert not bind(body).messages


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[at[i] + 1]",
        "y[i] = x[at[i] - 1]",
        "y[i] = x[at[i] * 2**62]",
        "y[i] = x[int(x[i] * 1e30)]",
        "y[i] = x[np.int8(i * 20) // 20]",
        "if x[i] > 0: y[i] = x[i + 1]",
        "k = i\nfor _ in range(2): y[i] = x[k]; k += 1",
        "k = 0\nwhile x[k] > 0: k += 1",
        "k = i\nfor _ in range(2):\n  inside = k < n\n  k += 1\n  if inside: y[i] = x[k]",
        "p = local(3, np.float32)\np[at[i]] = 1",
        "atomic_add(y, at[i] + 1, 1)",
        "y[i] = sum(x[at[k] + i] for k in range(n))",
    ],
)
def test_any_other_is_guarded(body):
    step = bind(body)
    step()
    with pytest.raises(IndexError, match=r":\d+: in k: an index was out of range for axis 0 of `"):
        step.device.synchronize()


@pytest.mark.parametrize("body", ["y[i] = x[i + 1]", "y[i] = x[i - 1]", "y[i] = x[-10]"])
def test_an_index_that_is_sure_to_be_out_of_range_raises_when_bound(body):
    with pytest.raises(IndexError, match=r":5: in k: index (9|-1) is out of range .* `x`"):
        bind(body)


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        ("k = at[i]\nk += 1\ny[i] = x[k]", "axis 0 of `x`: check the values in `at`"),
        ("y[i] = x[1:][at[i]]", "axis 0 of `x`: check the values in `at`"),
        ("t = np.zeros(5000)\nt[at[i] * 999] = 1", "axis 0 of `t`: check the values in `at`"),
        ("y[i] = np.cumsum(x)[i + (x[i] > 0)]", "an intermediate array: check the values in `x`"),
    ],
)
def test_an_error_names_the_authors_arrays_and_axes(body, ending):
    step = bind(f"{body}\ny[i] += t.sum()" if "t =" in body else body)
    step()
    with pytest.raises(IndexError, match=f"{ending}$"):
        step.device.synchronize()


@pytest.mark.parametrize(
    ("index", "ending"),
    [("at[i]", "`x`: check the values in `at`$"), ("i + 1", r"`x`, whose shape is \(9,\)")],
)
def test_an_error_in_a_gradient_names_the_array_and_line_that_were_read(index, ending):
    k = define(f"@kernel\ndef k(x, at):\n    return sum(x[{index}] for i in range(len(at)))")
    with pytest.raises(IndexError, match=f":3: in grad_k: .* out of range for axis 0 of {ending}"):
        accel.grad(k, "x")(np.ones(9), np.arange(9) + 1)


@kernel
def scatter(at, y, finished):
    for i in parallel(len(at)):
        for k in range(at.shape[1]):
            y[at[i, k]] = 1
        finished[i] = True


@pytest.mark.parametrize("wild", [-1, 60, 2**40, -(2**63)])
def test_a_failed_guard_touches_nothing_and_ends_only_its_iteration(device, wild):
    at = np.arange(60).reshape(20, 3)
    at[4, 1] = wild
    memory, finished = device.zeros(80, np.float32), device.zeros(20, bool)
    step = scatter.bind(device.array(at), memory[10:70], finished)
    for _ in range(3):
        step()
        with pytest.raises(accel.BoundsError, match=r"test_guards.py:\d+: in scatter: .* `y`"):
            device.synchronize()
    assert np.flatnonzero(memory.numpy()).tolist() == [*range(10, 23), *range(25, 70)]
    assert np.flatnonzero(~finished.numpy()).tolist() == [4]
    with pytest.raises(IndexError, match="`y`"):
        scatter.python(at, np.zeros(60), np.zeros(20, bool))


def test_a_failed_guard_outside_parallel_loops_ends_the_kernel(device):
    @kernel
    def gather_sum(x, at, y):
        total = sum(x[at[k]] for k in range(len(at)))
        for i in parallel(len(y)):
            y[i] = total

    y = device.zeros(3, np.float32)
    gather_sum(device.zeros(2, np.float32), device.array(np.array([0, 2, 1])), y)
    with pytest.raises(IndexError, match="`x`"):
        device.synchronize()
    assert not y.numpy().any()


def test_an_index_that_other_iterations_write_is_read_once_for_its_guard_and_its_use():
    step = bind("y[at[0]] = x[at[0]]\nat[0] = i")
    uses = [a for a in ir.accesses(step.program.body) if a.array.name in ("x", "y")]
    assert len(uses) == 2
    assert not any(ir.find(use.index, ir.Load) for use in uses)


@kernel
def double(x, y):
    for i in parallel(y.shape):
        y[i] = 2 * x[i]


@kernel
def mirror(x, y):
    for i in parallel(len(y)):
        y[i] = x[len(y) - 1 - i]


def test_overlap_is_refused_unless_each_iteration_keeps_to_its_own_elements(device):
    host = np.arange(16, dtype=np.float32).reshape(4, 4)
    x = device.array(host)
    for k, args in [(double, (x, x.T)), (double, (x[1:], x[:-1])), (mirror, (x[0], x[0]))]:
        with pytest.raises(accel.UsageError, match="overlaps"):
            k(*args)
    with pytest.raises(accel.UsageError, match="overlaps"):
        double(host[1:], host[:-1])
    double(x, x)
    double(x[:2], x[2:])
    assert_same(x.numpy(), np.concatenate([2 * host[:2], 4 * host[:2]]))


def test_lanes_that_a_branch_turns_off_read_nothing(device):
    @kernel
    def maybe(x, wanted, y):
        for i in parallel(len(y)):
            if wanted[i]:
                y[i] = x[i * 10**9]

    for x in (np.zeros(0), np.array([5.0])):
        wanted = np.arange(19) < len(x)
        assert_same(on_device(device, maybe, x, wanted, np.zeros(19))[2], 5.0 * wanted)


def test_a_guard_leaves_its_own_iteration_and_stands_before_its_access():
    assert_text(
        bind("y[i] = x[at[i]]").program.body,
        """
        parallel i in 0..x_n0:
            block abandon_1:
                checked_0: i64 = at[i]
                if u64(checked_0) >= u64(x_n0):
                    fault_code[] = first_code + 0
                    exit abandon_1
                y[i] = x[checked_0]
        """,
    )
