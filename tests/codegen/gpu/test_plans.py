"""What the gpu schedule writes, and which of its entry points a size gets. Nothing runs here."""

import re
from types import SimpleNamespace

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_opencl.dialect import OPENCL, OPENCL_WITH_LONG_ATOMICS
from accel_sdk import ir, lang
from accel_sdk.codegen import GpuSchedule, Warp
from accel_sdk.codegen.gpu import narrow
from accel_sdk.lang import parallel
from codegen import gpu_cases as cases

LARGE = GpuSchedule(
    dialect=OPENCL_WITH_LONG_ATOMICS, cores=100, max_group_size=1024, local_bytes=48 << 10
)
WARP = Warp(shift="$a", broadcast="$a", barrier="wait()")


def ghost(*shape, dtype=np.float32):
    """An array whose memory is never touched."""
    return accel.device("numpy").empty(shape, dtype)


def step_of(name, call=-1):
    function, calls = cases.CASES[name]
    return function.bind(*cases.place(accel.device("numpy"), calls[call])[1])


MODULES = {}


def module_of(step, schedule):
    """Calls that differ only in their sizes share one."""
    if (key := (step.program, repr(schedule))) not in MODULES:
        MODULES[key] = schedule.generate([step.program])
    return MODULES[key]


def launches(step, schedule=LARGE):
    """The kind of entry point, the number of groups and their size, for each launch."""
    found = []

    def launcher(entry, arguments, groups, size):
        found.append((re.sub(r"_\d+$", "", entry).rsplit("_", 1)[1], groups, size))

    (kernel,) = module_of(step, schedule).programs
    views = [layout.view() for layout in step.layouts.values()]
    views += views[:1] * (len(step.program.arrays) - len(views))  # where guards report
    uniforms = {u.name: np.int32(0) for u in step.program.uniforms} | step.uniforms
    kernel.bind(SimpleNamespace(allocate=bytes), launcher, views, uniforms)
    return found


@pytest.mark.parametrize(
    ("rows", "columns", "kind"),
    [
        (100, 5, "each"),
        (100, 10, "warp"),
        (5000, 10, "rows"),
        (5000, 32, "warp"),
        (5000, 1024, "warp"),
        (5000, 1025, "group"),
        (8, 256, "warp"),
        (8, 257, "group"),
    ],
)
def test_a_row_gets_a_team_that_suits_its_length(rows, columns, kind):
    arrays = ghost(rows, columns), ghost(rows, columns), ghost(rows, dtype=np.int32)
    assert [found[0] for found in launches(cases.centre_rows.bind(*arrays))] == [kind]


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        (2000, 8, [("group", 8, 256)]),
        (2000, 5000, [("each", 411, 256), ("each", 157, 256)]),
        (400_000, 64, [("each", 400, 256), ("part", 64, 256)]),
        (100, 60_000, [("each", 235, 256)]),
    ],
)
def test_columns_are_summed_side_by_side_and_split_if_they_are_few(rows, columns, expected):
    assert launches(cases.sum_columns.bind(ghost(rows, columns), ghost(columns))) == expected


def test_a_few_long_rows_take_a_launch_for_each_loop():
    arrays = ghost(4, 1 << 20), ghost(4, 1 << 20), ghost(4, dtype=np.int32)
    assert launches(cases.centre_rows.bind(*arrays)) == [("part", 400, 256)] * 4


def test_every_clause_of_a_sum_is_shared():
    step = cases.sum_clauses.bind(ghost(2, 2, 1 << 20), ghost(1 << 20), ghost(2), ghost())
    assert launches(step)[-2:] == [("reduce", 800, 256), ("merge", 1, 32)]


def test_few_long_iterations_are_spread_over_the_cores():
    step = cases.running_totals.bind(ghost(4096, 99).T, ghost(4096, 99).T, ghost(99))
    assert launches(step) == [("each", 4, 256)]


@pytest.mark.parametrize(("batch", "side", "kind"), [(64, 512, "tile128"), (9000, 8, "each")])
def test_a_batch_of_products_is_tiled_unless_they_are_small(batch, side, kind):
    arrays = ghost(batch, 1, side, 9), ghost(batch, 9, 1, side), ghost(batch, side, 1, side)
    assert [found[0] for found in launches(cases.batched_product.bind(*arrays))] == [kind]


@pytest.mark.parametrize(("step", "kind"), [(2**30 - 2**16, "tile64"), (2**30, "wide")])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_product_counts_in_32_bits_only_if_its_offsets_fit(step, sign, kind):
    a = ghost(3, step, dtype=np.int8)[::sign, :2]

    @lang.kernel
    def widened(a, b, out):
        for i, j in parallel(out.shape):
            out[i, j] = sum(np.float32(a[i, k]) * b[k, j] for k in range(a.shape[1]))

    assert [found[0] for found in launches(widened.bind(a, ghost(2, 2), ghost(3, 2)))] == [kind]


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 2**16, 2**16 + 1, 2**30 + 1, narrow.LIMIT])
def test_a_reciprocal_divides_every_count_exactly(divisor):
    axes = [ir.Range(ir.Var(name, ir.INDEX), ir.index(0), ir.index(divisor)) for name in "ij"]
    multiplier, shift = map(int, narrow.reciprocals(axes, {}).values())
    top = (2**31 - 1) // divisor * divisor
    for n in (0, divisor - 1, divisor, top - 1, top, 2**31 - 1):
        assert n * multiplier >> shift == n // divisor


@pytest.mark.parametrize(
    ("m", "n", "k", "expected"),
    [
        (2048, 2048, 64, [("tile128", 256, 256)]),
        (640, 640, 64, [("tile64", 100, 256)]),
        (10, 10, 100_000, [("tile64", 200, 256), ("sum", 1, 256)]),
        (0, 10, 10, []),
    ],
)
def test_a_product_is_cut_to_fill_the_device(m, n, k, expected):
    assert launches(accel.matmul.bind(ghost(m, k), ghost(k, n), ghost(m, n))) == expected


def test_a_whole_array_is_reduced_in_two_stages():
    step = cases.summarise.bind(ghost(1 << 22), ghost(), ghost(dtype=np.int64))
    assert launches(step)[:2] == [("reduce", 800, 256), ("merge", 1, 32)]


def test_loops_share_a_launch_until_one_reads_what_another_wrote():
    assert [found[0] for found in launches(step_of("loops in a row"))] == ["each", "each"]


def test_one_item_does_the_atomics_that_the_device_lacks():
    assert launches(step_of("scatter", 0)) == [("each", 2, 256)]
    assert launches(step_of("scatter", 0), attrs.evolve(LARGE, dialect=OPENCL)) == [("each", 1, 1)]


def test_the_cases_reach_every_kind_of_entry_point():
    for cores in (1, 2):  # Oclgrind's, and the CUDA emulator's
        schedule = attrs.evolve(LARGE, cores=cores)
        steps = [step_of(n, k) for n, (_, calls) in cases.CASES.items() for k in range(len(calls))]
        kinds = {found[0] for step in steps for found in launches(step, schedule)}
        plain = "each warp group reduce merge serial tile64 tile128 sum"
        assert kinds == set(f"{plain} part rows tiles chunks".split())


@pytest.mark.parametrize(
    ("items", "local_bytes"), [(1, 32 << 10), (7, 32 << 10), (192, 16 << 10), (1024, 1 << 10)]
)
def test_every_launch_keeps_within_the_limits_of_the_device(items, local_bytes):
    schedule = attrs.evolve(LARGE, max_group_size=items, local_bytes=local_bytes)
    sizes = {"float": 4, "double": 8, "long": 8, "int": 4, "short": 2, "char": 1}
    for name in cases.CASES:
        step = step_of(name)
        assert all(size <= items for _, _, size in launches(step, schedule))
        for entry in module_of(step, schedule).source.split("__kernel")[1:]:
            arrays = re.findall(r"__local u?(\w+) \w+\[(\d+)\](?:\[(\d+)\])?", entry)
            assert sum(sizes[t] * int(a) * int(b or 1) for t, a, b in arrays) <= local_bytes


def test_float32_source_has_no_double():
    source = LARGE.generate([step_of(name).program for name in cases.CASES]).source
    assert not re.search(r"double|fp64", source)
    assert not re.findall(r"(?<![\w.])(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)(?![\w.])", source)


def test_a_dialect_without_groups_is_refused():
    with pytest.raises(accel.UsageError, match="needs a dialect with item, barrier"):
        attrs.evolve(LARGE, dialect=attrs.evolve(OPENCL, item="", barrier=""))


def test_every_knob_changes_the_launches():
    arrays = ghost(1 << 15, 512), ghost(1 << 15, 512), ghost(1 << 15, dtype=np.int32)
    step = cases.centre_rows.bind(*arrays)
    for name, values in LARGE.knobs.items():
        assert getattr(LARGE, name) in values
        tried = (
            attrs.evolve(LARGE, dialect=attrs.evolve(OPENCL, warp=WARP), **{name: v})
            for v in values
        )
        assert len({tuple(launches(step, schedule)) for schedule in tried}) > 1
