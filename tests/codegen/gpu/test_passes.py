"""What each pass makes of a small kernel. `test_on_opencl.py` has their values."""

import pytest

from accel_sdk.codegen import lowering
from accel_sdk.codegen.gpu import all_reduce, atomics, distribute, predication, product, team
from codegen import kernels
from codegen.dumps import GPU, after, blank, has, in_dialect

M, V, INTS = blank(9, 9), blank(9), blank(9, dtype="i4")
A, B, Y, COUNTS = blank(9, 9), blank(9, 9), blank(9), blank(9, dtype="i4")

CHANGES = {
    product.tile_products: (
        (kernels.product, A, B, M),
        """
        barrier()
        for n in 0..4, Unroll(count=0):
            left_slab[item & 7, (item >> 3) + (n * 8)] = left_next[n]
        for n in 0..4, Unroll(count=0):
            ...
        barrier()
        """,
    ),
    distribute.assign_rows_to_teams: (
        (kernels.centre, M),
        """
        for at in group..i_count by groups_0, Unroll(count=1):
            i: i64 = at
            together:
        """,
    ),
    distribute.assign_iterations_to_items: (
        (kernels.double, V, Y),
        """
        cyclic (group * 64) + item, groups_0 * 64:
            parallel i in 0..y_n0:
        """,
    ),
    team.share_within_teams: (
        (kernels.centre, M),
        """
        block stopped:
            cyclic item, 64:
                accumulate maximum into peak over k in 0..x_n1:
                    yield x[i, k]
        all_reduce maximum peak
        memory_barrier()
        cyclic item, 64:
            parallel k_2 in 0..x_n1:
                x[i, k_2] = x[i, k_2] - peak
        memory_barrier()
        """,
    ),
    distribute.flatten_loops: (
        (kernels.double, V, Y),
        """
            for n in 0..4, Unroll(count=0):
                i: i64 = first + n
                y_pack[n] = 2.0 * x_pack[n]
            move(&y_pack[0], &y[first])
        """,
    ),
    distribute.serialise_nested_loops: ((kernels.centre, M), "for k_2 in 0..x_n1:"),
    atomics.privatise_atomics: (
        (kernels.count, INTS, COUNTS),
        """
        barrier()
        for at in item..(counts_cells if counts_fits else 0) by 64, Unroll(count=1):
            value: i32 = counts_copy[at]
            if value != 0:
                atomic_add(counts[at], value)
        """,
    ),
    atomics.lower_shared_atomics: ((kernels.count, INTS, COUNTS), "update(&counts[at], value)"),
    all_reduce.lower_all_reduces: (
        (kernels.row_sums, M, Y),
        """
        sum = across_group(sum, item, &exchange[0])
        if item == 0:
            y[i] = sum
        """,
    ),
    lowering.hoist_shared_buffers: (
        (kernels.product, A, B, M),
        """
        shared buffer left_slab: f32[8, 36]
        shared buffer right_slab: f32[8, 36]
        """,
    ),
}


@pytest.mark.parametrize("a_pass", CHANGES, ids=lambda each: each.__name__)
def test_what_a_pass_writes(a_pass):
    call, excerpt = CHANGES[a_pass]
    text = after(a_pass, GPU, *call)
    assert has(text, excerpt), text


def test_barriers_leave_their_branches_only_for_a_driver_that_needs_it():
    assert after(predication.predicate_barriers, GPU, kernels.centre, M) is None
    needy = in_dialect(GPU, conditional_barriers=False)
    text = after(predication.predicate_barriers, needy, kernels.centre, M)
    excerpt = """
        together:
            ...
            if row_state[] == 0:
                bound = x_n1
            peak: f32 = reduce maximum over k in 0..bound:
    """
    assert has(text, excerpt), text


def test_an_array_that_is_also_read_gets_no_copy():
    assert after(atomics.privatise_atomics, GPU, kernels.count_and_read, INTS, COUNTS) is None


def test_a_dialect_without_packs_gets_one_loop():
    text = after(distribute.flatten_loops, in_dialect(GPU, packs=False), kernels.double, V, Y)
    assert text.count("for ") == 1
