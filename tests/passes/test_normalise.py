"""The passes over a whole program's loops: what each makes, what it leaves, and the values."""

import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.lang import atomic_add, kernel, parallel
from accel_sdk.passes import normalise
from codegen.dumps import CPU, GPU, after, blank, has
from language.agreement import LAYOUTS, agree, on_device

V, M = blank(99), blank(99, 99)


@kernel
def skips(x, y):
    for i in parallel(len(x)):
        if x[i] < 0:
            continue
        y[i] = x[i]


@kernel
def stops(x, y):
    for i in range(len(x)):
        if x[i] < 0:
            break
        y[i] = x[i]


@kernel
def differences(x, y):
    for i in range(1, len(x)):
        y[i] = x[i] - x[i - 1]


@kernel
def prefix_sums(x, y):
    for i in range(1, len(x)):
        y[i] = y[i - 1] + x[i]


@kernel
def own_atomics(x, y):
    for i in parallel(len(x)):
        atomic_add(y, i, x[i])


@kernel
def nested_atomics(x, y):
    for _ in parallel(len(x)):
        for j in parallel(len(y)):
            atomic_add(y, j, 1)


@kernel
def row_product(a, b, c):
    for i in parallel(len(a)):
        for k in range(len(b)):
            for j in range(c.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@kernel
def row_recurrence(a, b, c):
    for i in parallel(len(a)):
        for k in range(len(b)):
            for j in range(1, c.shape[1]):
                c[i, j] += c[i, j - 1] - b[k, j]


@kernel
def row_sums(a, y):
    for i in parallel(len(a)):
        for k in range(a.shape[1]):
            y[i] += a[i, k]


@kernel
def sums_of_own_first(a, y):
    for k in range(len(y)):
        y[0] += y[k]


@kernel
def fill(y, rows, columns):
    for i in range(1, rows):
        for j in range(2, columns):
            y[i, j] = i - j


@kernel
def total(x, y, start, stop):
    s = x[0]
    for i in range(start, stop):
        s -= x[i]
    y[0] = s


@kernel
def summed_products(a, b, c):
    for i in parallel(len(a)):
        for j in range(c.shape[1]):
            c[i, j] = sum(a[i, k] * b[k, j] for k in range(len(b)))


@kernel
def lower_products(a, b, c):
    for i in parallel(len(a)):
        for j in range(min(i, c.shape[1])):
            c[i, j] = sum(a[i, k] * b[k, j] for k in range(len(b)))


@kernel
def chained_products(a, b, c):
    for i in parallel(len(a)):
        for j in range(c.shape[1]):
            c[i, j] = c[i, 0] + sum(a[i, k] * b[k, j] for k in range(len(b)))


@kernel
def distances(a, b, c):
    for i in parallel(len(a)):
        for j in range(c.shape[1]):
            c[i, j] = sum(abs(a[i, k] - b[k, j]) for k in range(len(b)))


def test_what_follows_a_continue_is_the_other_arm():
    expected = """
        if x[i] < 0.0:
        ...
        else:
            y[i] = x[i]
    """
    assert has(after(normalise.structure_continues, CPU, skips, V, blank(99)), expected)
    assert after(normalise.structure_continues, CPU, stops, V, blank(99)) is None


def test_an_independent_range_is_parallel_and_counts_from_zero():
    text = after(normalise.parallelise, CPU, differences, V, blank(99))
    assert has(text, "y[i + 1] = x[i + 1] - x[(i + 1) - 1]")
    assert "parallel i in 0.." in text


@pytest.mark.parametrize("body", [prefix_sums, stops])
def test_a_recurrence_or_an_exit_keeps_a_range_serial(body):
    assert after(normalise.parallelise, CPU, body, V, blank(99)) is None


@pytest.mark.parametrize("schedule", [CPU, GPU], ids=["cpu", "gpu"])
def test_an_atomic_is_plain_only_where_one_iteration_of_all_loops_reaches_it(schedule):
    a_pass = normalise.lower_owned_atomics
    assert has(after(a_pass, schedule, own_atomics, V, blank(99)), "y[i] = y[i] + x[i]")
    assert after(a_pass, schedule, nested_atomics, V, blank(99)) is None


def test_a_products_terms_go_innermost_unless_its_columns_depend_on_each_other():
    a_pass, args = normalise.interchange_products, (M, blank(99, 99), blank(99, 99))
    expected = """
        for j in 0..c_n1:
            for k in 0..b_n0:
    """
    assert has(after(a_pass, CPU, row_product, *args), expected)
    assert after(a_pass, CPU, row_recurrence, *args) is None


def test_an_accumulator_is_a_variable_unless_another_index_may_reach_it():
    expected = """
        if 0 < a_n1:
            y_item: f32 = y[i]
            for k in 0..a_n1:
                y_item = y_item + a[i, k]
            y[i] = y_item
    """
    assert has(after(normalise.promote_accumulators, CPU, row_sums, M, V), expected)
    assert after(normalise.promote_accumulators, CPU, sums_of_own_first, M, V) is None


def test_a_gpu_gets_an_axis_for_each_independent_loop():
    text = after(normalise.merge_nests, GPU, row_product, M, M, blank(99, 99))
    assert has(text, "parallel i in 0..a_n0, j in 0..c_n1:")
    assert after(normalise.merge_nests, GPU, row_sums, M, V) is None


def test_a_cpu_gets_another_axis_only_for_a_matrix_product():
    a_pass, args = normalise.merge_products, (M, blank(99, 99), blank(99, 99))
    assert has(after(a_pass, CPU, summed_products, *args), "parallel i in 0..a_n0, j in 0..c_n1:")
    for body in lower_products, chained_products, distances, row_product:
        assert after(a_pass, CPU, body, *args) is None, body.name


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_products_are_right_merged_or_not(device, layout):
    rng = np.random.default_rng(0)  # small integers, as a `sum` has no order
    a, b, c = (rng.integers(1, 9, shape).astype("f4") for shape in [(40, 9), (9, 37), (40, 37)])
    bodies = summed_products, lower_products, chained_products, distances
    agree(device, *((body, a, b, c) for body in bodies), layout=layout)


def test_only_a_running_total_of_integers_is_a_reduction():
    def program(dtype):
        return total.bind(blank(99, dtype=dtype), blank(1, dtype=dtype), 1, 99).program

    assert ir.find(program("i4").body, ir.Reduce)
    assert not ir.find(program("f4").body, ir.Reduce)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_bit_changes(device, layout):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 70), "f4")
    a, b, c = (rng.standard_normal(shape, "f4") for shape in [(70, 9), (9, 37), (70, 37)])
    calls = [(body, x, y) for body in (skips, stops, differences, prefix_sums, own_atomics)]
    calls += [(row_product, a, b, c), (row_recurrence, a, b, c)]
    agree(device, *calls, (row_sums, a, y), (sums_of_own_first, a, y), layout=layout)


@pytest.mark.parametrize("ends", [(40, 40), (0, 40), (40, -3), (-3, -4), (90, 2)])
def test_ranges_may_be_empty_or_backwards(device, ends):
    x = np.arange(99, dtype="i1") * 7
    agree(device, (fill, np.zeros((40, 40), "i4"), *ends), (total, x, x[:1].copy(), *ends))


def test_nested_loops_lose_no_atomic(device):
    _, counts = on_device(device, nested_atomics, np.zeros(5000), np.zeros(64, "i4"))
    assert (counts == 5000).all()
