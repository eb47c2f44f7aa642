"""What each pass makes of a small kernel, when it leaves one alone, and the kernels' values."""

import numpy as np
import pytest

from accel_sdk.codegen import lowering
from accel_sdk.codegen.cpu import (
    atomics,
    outer_loops,
    partition,
    product,
    reductions,
    short_rows,
    speculation,
    streaming,
    strips,
    transpose,
    vectorise,
)
from accel_sdk.codegen.cpu.schedule import PASSES
from accel_sdk.passes.reductions import serialise_reductions
from codegen import kernels
from codegen.dumps import CPU, after, blank, has, in_dialect
from codegen.gpu_cases import numbers
from language.agreement import agree

M, V, INTS, WORDS = blank(9, 9), blank(9), blank(9, dtype="i4"), blank(9, dtype="u4")
A, B, Y, COUNTS = blank(9, 9), blank(9, 9), blank(9), blank(9, dtype="i4")

CHANGES = {
    product.block_products: (
        (kernels.product, A, B, M),
        """
        for band in top..bottom by 48:
            ...
                    offsets[i - band] = i64(&a[i, 0]) - i64(&a[0, 0])
            ...
            if deep_end == k:
                ...
                        y[i, j] = sum
        """,
    ),
    atomics.privatise_atomics: (
        (kernels.count, INTS, COUNTS),
        """
        view my_counts: i32[counts_n0] at &counts_copies[item - 1, 0] if (0 < item) else &counts[0]
        shared:
            parallel i in 0..x_n0:
                atomic_add(my_counts[i64(x[i] & 3)], 1)
        """,
    ),
    transpose.interchange: ((kernels.add, A.T, B.T, M.T), "parallel j in 0..y_n1, i in 0..y_n0:"),
    transpose.tile_transposes: (
        (kernels.add, A.T, B, M),
        """
        buffer a_transposed: f32[128, 144]
        ...
        for i in start..stop:
            forall j in start..stop:
                y[i, j] = a_transposed[i - start, j - start] + b[i, j]
        """,
    ),
    partition.partition: (
        (kernels.double, V, Y),
        """
        each: i64 = units / groups_0
        ...
        forall outermost i in begin..end:
            y[i] = 2.0 * x[i]
        """,
    ),
    partition.split_axes: ((kernels.centre, M), "forall k_2 in 0..x_n1:"),
    short_rows.transpose_short_rows: (
        (kernels.row_sums, M, Y),
        """
        for k in 0..x_n1:
            forall short settled lane in 0..32:
                ...
                sum = sum + x_transposed[k, i - first]
        """,
    ),
    streaming.stream_stores: (
        (kernels.double, V, Y),
        """
        forall i in first..stop:
            y_out[i - first] = 2.0 * x[i]
        if streaming:
            stream(&slot[0], &target[0], stop - first)
        """,
    ),
    strips.batch_random_bits: (
        (kernels.draw, WORDS, 1),
        """
        forall block in 0..blocks:
            words[block * 4] = random_bits(seed, (((counter >> 2) + u64(block)) << 2) | 0)
            ...
        forall i in strip..stop:
            y[i] = words[skipped + (i - strip)]
        """,
    ),
    strips.defer_atomics: (
        (kernels.count, INTS, COUNTS),
        """
        forall i in strip..stop:
            kept[i - strip] = i64(x[i] & 3)
        for lane in 0..(stop - strip), Unroll(count=8):
            atomic_add(my_counts[kept[lane]], 1)
        """,
    ),
    vectorise.unroll_short_loops: (
        (kernels.pairs, blank(10), Y),
        """
        forall outermost short i in begin..end:
            sum: f32 = 0.0
            sum = sum + x[i + 0]
            sum = sum + x[i + 1]
            y[i] = sum
        """,
    ),
    outer_loops.vectorise_outer_loops: (
        (kernels.column_peaks, M, Y),
        """
        forall lane in 0..j_count:
            max: f32 = max_lanes[lane]
            j: i64 = j_first + lane
            max = maximum(max, x[i, j])
            max_lanes[lane] = max
        """,
    ),
    reductions.vectorise_reductions: (
        (kernels.row_sums, M, Y),
        """
        while (done + 64) <= x_n1:
            for lane in 0..64, Vectorise(width=16, interleave=4, masked=False):
                k: i64 = done + lane
                lanes[lane] = lanes[lane] + x[i, k]
        """,
    ),
    serialise_reductions: (
        (kernels.row_sums, blank(9, 9, dtype="i8"), blank(9, dtype="i8")),
        """
        sum: i64 = 0
        for k in 0..x_n1:
            sum = sum + x[i, k]
        y[i] = sum
        """,
    ),
    vectorise.vectorise_loops: (
        (kernels.grow, V),
        "for i in begin..end, Vectorise(width=16, interleave=0, masked=False):",
    ),
    speculation.expand_functions: ((kernels.grow, V), "x[i] = inline_exp_f32(x[i])"),
    lowering.lower_exclusive_atomics: (
        (kernels.count, INTS, COUNTS),
        "my_counts[kept[lane]] = my_counts[kept[lane]] + 1",
    ),
    lowering.clear_scratch_locals: (
        (kernels.table, V),
        """
        for at in 0..4:
            steps_slot0[at] = 0.0
        """,
    ),
}


@pytest.mark.parametrize("a_pass", CHANGES, ids=lambda each: each.__name__)
def test_what_a_pass_writes(a_pass):
    call, excerpt = CHANGES[a_pass]
    text = after(a_pass, CPU, *call)
    assert a_pass in PASSES
    assert has(text, excerpt), text


@pytest.mark.parametrize(
    ("a_pass", "call"),
    [
        (product.block_products, (kernels.row_sums, M, Y)),
        (transpose.interchange, (kernels.add, A.T, B, M)),
        (transpose.tile_transposes, (kernels.add, A, B, M)),
        (short_rows.transpose_short_rows, (kernels.row_sums, M.T, Y)),
        (streaming.stream_stores, (kernels.double, V, V)),
        (strips.batch_random_bits, (kernels.draw_squares, WORDS, 1)),
        (strips.defer_atomics, (kernels.count_and_read, INTS, COUNTS)),
        (outer_loops.vectorise_outer_loops, (kernels.row_sums, M, Y)),
        (vectorise.vectorise_loops, (kernels.running_sum, V)),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_pass_leaves_a_loop_that_fails_its_precondition(a_pass, call):
    assert after(a_pass, CPU, *call) is None


def test_an_array_that_is_also_read_gets_no_copies():
    text = after(atomics.privatise_atomics, CPU, kernels.count_and_read, INTS, COUNTS)
    assert text.startswith("request one_item\nshared:")


def test_nothing_is_streamed_in_a_dialect_that_cannot():
    assert after(streaming.stream_stores, in_dialect(CPU, stream=""), kernels.double, V, Y) is None


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_the_kernels_give_what_python_does(scheduled, layout):
    m, v, ints = numbers(70, 41), numbers(70), numbers(70, dtype=np.int32)
    agree(
        scheduled,
        (kernels.add, m, m + 1, m * 0),
        (kernels.double, v, v * 0),
        (kernels.count, ints, ints[:4]),
        (kernels.draw, ints.astype(np.uint32), 1),
        (kernels.column_peaks, m, v[:41]),
        (kernels.row_sums, m[:, :9].copy(), v),
        (kernels.pairs, v, v[1:]),
        (kernels.centre, m),
        (kernels.product, m[:9], m[:41, :7], m[:9, :7]),
        (kernels.running_sum, v),
        (kernels.table, v),
        layout=layout,
    )
