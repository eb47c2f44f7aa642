"""The passes that change who reads what, and when each declines."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.codegen.gpu import fma, held_rows, narrow, recurrences, short_rows, split_rows
from accel_sdk.codegen.gpu.transpose import tile_transposes
from accel_sdk.lang import atomic_add, exp, kernel, parallel
from accel_sdk.passes.lift_loops import lift_nested_loops
from accel_sdk.passes.merge_reductions import merge_reductions
from accel_sdk.passes.range_tests import merge_range_tests
from codegen import gpu_cases as cases
from codegen.dumps import GPU, after, blank, has, in_dialect

X, Y, V = blank(9, 9), blank(9, 9), blank(9)


@kernel
def softmax(x, y):
    for i in parallel(len(x)):
        total = sum(exp(x[i, k]) for k in range(x.shape[1]))
        for k in parallel(x.shape[1]):
            y[i, k] = exp(x[i, k]) / total


@kernel
def changed_between(x, y):
    for i in parallel(len(x)):
        x[i, 0] = sum(x[i, k] for k in range(x.shape[1]))
        y[i, 0] = sum(x[i, k] for k in range(x.shape[1]))


@kernel
def first_then_overwritten(x):
    for i in parallel(len(x)):
        first = x[i, 0]
        for k in parallel(x.shape[1]):
            x[i, k] = first


@kernel
def neighbours(x, y):
    for i in parallel(len(y) - 1):
        y[i, 0] = x[i, 0] + x[i + 1, 1]


@kernel
def transposed_if(x, y):
    for i, j in parallel(y.shape):
        if j < len(x):
            y[i, j] = x[j, i]


@kernel
def stops_early(x, y):
    for i in parallel(len(x)):
        for k in range(x.shape[1]):
            if x[i, k] < 0:
                break
            y[i, k] = 1


@kernel
def triangle(x, y):
    y[0] = sum(x[i, k] for i in range(len(x)) for k in range(i))


@kernel
def shifted(x, y, n):
    for i in parallel(len(y)):
        y[i] = (0 <= i - 2 < len(x)) + 2 * (0 <= i - 3 < n)


def polynomial(x):
    for i in parallel(len(x)):
        x[i] = 3 - x[i] * x[i]


@kernel
def ticket_for_each_row(x, taken, y):
    for i in parallel(len(x)):
        ticket = atomic_add(taken, 0, 1)
        for k in parallel(x.shape[1]):
            y[i, k] = x[i, k] + ticket


@kernel
def serial(x):
    for k in range(1, len(x)):
        x[k] += x[k - 1]


@kernel
def relax(x, y, turns):
    for i in parallel(len(x)):
        for _ in range(turns):
            for k in parallel(x.shape[1]):
                y[i, k] += x[i, k]
        for j in parallel(x.shape[1]):
            x[i, j] = y[i, j]


@kernel
def mirror(x, y):
    for i in parallel(len(x)):
        for k in parallel(x.shape[1]):
            y[i, k] = x[i, k]
        for j in parallel(x.shape[1]):
            x[i, j] = y[i, x.shape[1] - 1 - j]


def test_independent_nested_loops_join_the_one_around_them():
    text = after(lift_nested_loops, GPU, relax, X, Y, 3)
    assert text.startswith("parallel i in 0..x_n0, k in 0..x_n1:")
    assert "x[i, k] = y[i, k]" in text


def test_a_held_row_is_read_once_and_takes_its_function_once():
    text = after(held_rows.hold_rows, GPU, softmax, X, Y)
    assert (text.count("x[i, "), text.count("exp(")) == (1, 1)
    assert "for slot in 0..32, Unroll(count=0):" in after(
        held_rows.unroll_slots, GPU, softmax, X, Y
    )


def test_a_row_that_is_only_written_is_not_copied_in():
    text = after(short_rows.stage_short_rows, GPU, softmax, X, Y)
    assert "if 0 < x_n1:" in text
    assert "if x_n1 < y_n1:" in text


def test_a_transpose_reads_its_tile_before_a_barrier_and_uses_it_after():
    cubes = blank(2, 9, 9), blank(2, 9, 9)
    text = after(tile_transposes, GPU, cases.add_transposed, cubes[0], X, cubes[1])
    fill, use, _ = text.split("barrier()")
    assert "a_tile[lane, line] = a[n, j, i]" in fill
    assert "a_tile[line, lane]" in use
    assert "a[" not in use


def test_a_recurrence_runs_on_chunks():
    text = after(recurrences.stream_recurrences, GPU, cases.running_totals, X, Y, V)
    excerpt = """
        total_2 = total_2 + x_chunks[item, column]
        y_chunks[item, column] = total_2
    """
    assert has(text, excerpt), text


def test_a_product_reaches_its_factors_by_32_bit_offsets():
    text = after(narrow.narrow_offsets, GPU, cases.product, X, Y, blank(9, 9))
    assert "a_elements[i32((u32(i) * u32(a.strides[0])) + u32(k))]" in text


def test_only_a_range_that_ends_at_an_extent_is_tested_once():
    text = after(merge_range_tests, GPU, shifted, V, blank(9), -1)
    assert text.count("< u64(x_n0)")
    assert "u64(n)" not in text


@pytest.mark.parametrize("fastmath", [False, True])
def test_multiply_adds_are_fused_only_under_fastmath(fastmath):
    body, schedule = kernel(fastmath=fastmath)(polynomial), in_dialect(GPU, contract="")
    text = after(fma.fuse_multiply_adds, schedule, body, V)
    assert "fused(negative(x[i]), x[i], 3.0)" in text if fastmath else text is None


DECLINED = {
    "a loop that reads another index's result": (lift_nested_loops, mirror, X, Y),
    "a row that changes between two loops": (held_rows.hold_rows, changed_between, X, Y),
    "a row that is another iteration's": (short_rows.stage_short_rows, neighbours, X, Y),
    "a transposed load that is not certain": (tile_transposes, transposed_if, X, Y),
    "a loop that may stop early": (recurrences.stream_recurrences, stops_early, X, Y),
    "a clause that depends on another": (merge_reductions, triangle, X, V),
}


@pytest.mark.parametrize("name", DECLINED)
def test_a_pass_declines(name):
    a_pass, *call = DECLINED[name]
    assert after(a_pass, GPU, *call) is None


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ((softmax, X, Y), ""),
        ((changed_between, X, Y), "a row uses an array that it also writes"),
        ((first_then_overwritten, X), "a row uses an array that it also writes"),
    ],
)
def test_what_keeps_a_row_whole(call, reason):
    (loop,) = call[0].bind(*call[1:]).program.body
    assert split_rows.obstacle(loop) == reason


@pytest.mark.parametrize(
    ("body", "shapes", "words"),
    [
        (serial, [9], "runs on one work-item"),
        (changed_between, [(9, 9)] * 2, "at most one group shares it, however long it is: a row"),
        (softmax, [(9, 9)] * 2, "split among groups"),
    ],
)
def test_explain_says_what_cannot_fill_the_device(gpu, body, shapes, words):
    assert words in body.explain(*map(gpu.zeros, shapes))


def test_a_returning_atomic_keeps_a_team_away_only_if_each_member_would_repeat_it(gpu):
    x, taken = gpu.zeros((9, 9)), gpu.zeros(9, np.int32)
    assert "old value" in ticket_for_each_row.explain(x, taken, x.clone())
    assert "a warp or a group shares it" in cases.count_in_rows.explain(x, taken, taken.clone())


def test_a_merged_sum_keeps_its_partial_sums(opencl):
    @kernel
    def planes(a, b, y):
        for n in parallel(len(y)):
            y[n] = sum(a[j] + b[k] for j in range(len(a)) for k in range(len(b)))

    device = accel.device("opencl:0,schedule=gpu")
    y = device.zeros(2 * device.driver.schedule.cores, np.float32)
    planes(device.array(np.full(2048, 0.1, np.float32)), device.zeros(8192, np.float32), y)
    np.testing.assert_allclose(y.numpy(), 0.1 * 2**24, rtol=2e-5)
