"""The schedule for many thin cores.

A stage gets an entry point for each way of running it that some size calls for, and binding picks
among them, so a new size never recompiles. Values are combined in an order that depends only on
shapes, strides and the device, so results repeat bit for bit, but for atomic sums of floats.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs

from accel_sdk import ir
from accel_sdk.codegen import lowering, stages
from accel_sdk.codegen.arithmetic import equal, load
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.c.entry import print_entry
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.c.names import Identifiers
from accel_sdk.codegen.gpu import (
    all_reduce,
    atomics,
    distribute,
    fma,
    held_rows,
    narrow,
    nodes,
    predication,
    product,
    recurrences,
    short_rows,
    team,
    transpose,
)
from accel_sdk.codegen.gpu.launch import Entry, GpuKernel, batches
from accel_sdk.codegen.gpu.nodes import GROUP, INT, ITEM, AllReduce, GpuContext, Together
from accel_sdk.codegen.gpu.plans import Planner
from accel_sdk.codegen.module import Module, Signature
from accel_sdk.codegen.nodes import SCRATCH, Builtin, EntryPoint, Shared
from accel_sdk.errors import UsageError
from accel_sdk.ir.analysis.cost import nbytes
from accel_sdk.ir.tree import statements
from accel_sdk.passes import normalise, pipeline, strength
from accel_sdk.passes.lift_loops import lift_nested_loops
from accel_sdk.passes.merge_reductions import merge_reductions
from accel_sdk.passes.names import Names
from accel_sdk.passes.range_tests import merge_range_tests
from accel_sdk.passes.reductions import opened, serialise_reductions

PROGRAM_PASSES = (ir.lower_samples,)
LOOP_PASSES = (
    *normalise.PASSES,
    normalise.merge_products,
    lift_nested_loops,
    normalise.merge_nests,
    merge_reductions,
)
PASSES = (
    # The stage's own loops are `Shared`.
    product.tile_products,
    short_rows.stage_short_rows,
    transpose.tile_transposes,
    recurrences.stream_recurrences,
    distribute.assign_rows_to_teams,
    distribute.assign_iterations_to_items,
    held_rows.hold_rows,
    predication.predicate_barriers,
    team.share_within_teams,
    # Every loop that items share is `Cyclic`.
    held_rows.unroll_slots,
    distribute.flatten_loops,
    distribute.serialise_nested_loops,
    serialise_reductions,
    # Every loop is one that C has.
    atomics.privatise_atomics,
    atomics.lower_shared_atomics,
    lowering.lower_exclusive_atomics,
    all_reduce.lower_all_reduces,
    lowering.clear_scratch_locals,
    lowering.hoist_shared_buffers,
    narrow.narrow_offsets,
    merge_range_tests,
    strength.reduce_strength,
    fma.fuse_multiply_adds,
)
_SCATTER_BYTES = 16 << 10  # of local memory; more would leave a core room for too few groups
_STAGING_BYTES = 24 << 10  # likewise


@attrs.frozen(kw_only=True)
class GpuSchedule:
    """The schedule for a device that runs many work-items, in groups that share fast memory.

    Neighbouring items take neighbouring elements. A warp or a group shares a row's reductions, and
    a matrix product is computed in tiles. The terms are OpenCL's: in CUDA's, an item is a thread, a
    group a block, and a core a multiprocessor.
    """

    dialect: Dialect = attrs.field()
    """How the backend's language is spelled. Without its `item`, `shared`, `barrier` and
    `memory_barrier`, `UsageError` is raised."""
    cores: int
    """How many compute units the device has."""
    max_group_size: int
    """The most items that the device allows in a group."""
    local_bytes: int
    """How much memory the items of a group can share."""
    warp_size: int = 32
    """How many items run in step. It must be a power of two."""
    items: int = 256
    """How many items to put in a group, if the device allows so many."""
    waves: int = 32
    """The most groups to launch for each core. With more work than that, each item loops."""
    long_row: int = 32
    """The most elements of a row that each item of a warp takes. A group shares a longer row."""
    blocks: tuple[int, ...] = (4, 8)
    """The sides to choose from for the block of a matrix product that one item computes. Each must
    be a multiple of 4."""
    stack_bytes: int | None = None
    """The room for the `local` arrays of a whole group, where its items share one stack, as on a
    CPU. Groups are made smaller to fit it."""

    @dialect.validator
    def _check(self, _: object, dialect: Dialect) -> None:
        needed = ("item", "shared", "barrier", "memory_barrier")
        if missing := [name for name in needed if not getattr(dialect, name)]:
            raise UsageError(f"the gpu schedule needs a dialect with {', '.join(missing)}")

    @property
    def group_size(self) -> int:
        """The items in a full group: the largest power of two within `items` and the device's
        limits, which must leave each item 128 bytes of `local_bytes`."""
        limit = max(min(self.items, self.max_group_size, self.local_bytes // 128), 1)
        return 1 << limit.bit_length() - 1

    @property
    def knobs(self) -> Mapping[str, Sequence[int]]:
        """The fields that `accel tune` times, and the values that it tries for each."""
        return {"items": (64, 128, 256), "waves": (8, 32, 128), "long_row": (8, 32, 128)}

    def generate(self, programs: Sequence[ir.Program]) -> Module:
        """The source of these programs, and a way to bind each. It compiles nothing."""
        library, identifiers, texts, kernels = Library(self.dialect), Identifiers(), list[str](), []
        for program in programs:
            program = pipeline.run_on_program(PROGRAM_PASSES, program)
            program = pipeline.run_on_loops(LOOP_PASSES, program, names := Names())
            schedule, staged = self._fitted(program), stages.split(program)
            points = _EntryPoints(schedule, program, staged, names, library, identifiers, texts)
            planner = Planner(
                entry=points.add,
                names=names,
                free_scratch=staged.scratch_bytes,
                groups=self.groups,
                dialect=self.dialect,
                cores=self.cores,
                group_size=schedule.group_size,
                staging_bytes=_staging_bytes(self),
                warp_size=self.warp_size,
                waves=self.waves,
                long_row=self.long_row,
                blocks=self.blocks,
            )
            plans = {batch[0]: planner.plan(batch) for batch in batches(staged.order)}
            kernels.append(GpuKernel(staged, plans))
        return Module(library.module(texts), kernels)

    def _fitted(self, program: ir.Program) -> Self:
        held = sum(nbytes(local.array) for local in ir.find(program.body, ir.Local))
        if not held or self.stack_bytes is None:
            return self
        return attrs.evolve(self, items=min(self.items, max(self.stack_bytes // held, 1)))

    def groups(self, count: int | None, each: int, waves: int | None = None) -> int:
        """How many groups to launch for `count` iterations, of which a group takes `each`.

        `count` is `None` if only the device knows it.
        """
        most = self.cores * (waves or self.waves)
        return most if count is None else max(min(-(-count // each), most), 1)


def _staging_bytes(schedule: GpuSchedule) -> int:
    return min(_STAGING_BYTES, schedule.local_bytes // 2)


@attrs.frozen
class _EntryPoints:
    """Schedules those of one program, and prints them to the `texts` of its module."""

    schedule: GpuSchedule
    program: ir.Program
    staged: stages.Staged
    names: Names
    library: Library
    identifiers: Identifiers
    texts: list[str]

    def add(self, batch: Sequence[stages.Stage], kind: str, size: int, **shape: Any) -> Entry:
        schedule, program, staged = self.schedule, self.program, self.staged
        # Groups of less than the full size are too many for each to have copies.
        room = min(_SCATTER_BYTES, schedule.local_bytes // 2) if size == schedule.group_size else 0
        context = GpuContext(
            kernel=program.name,
            names=self.names,
            given=(*program.arrays, *staged.scratch, SCRATCH, ITEM, GROUP),
            dialect=schedule.dialect,
            groups=batch[0].groups,
            size=size,
            warp_size=schedule.warp_size,
            copy_bytes=room,
            staging_bytes=_staging_bytes(schedule),
            fastmath=program.fastmath,
            free_scratch=staged.scratch_bytes,
            **shape,
        )
        body = pipeline.run(PASSES, stage_body(batch, context), context)
        # A compiler takes `restrict` to hold across barriers.
        waits = any(each in (nodes.MEMORY_BARRIER, nodes.WARP_BARRIER) for each in statements(body))
        where = ir.Let(ITEM, Builtin("item", dtype=INT)), ir.Let(GROUP, Builtin("group"))
        entry = EntryPoint(
            name=self.identifiers.fresh(f"{program.name[:32]}_{kind}"),
            program=program,
            body=staged.with_views(where + body),
            group_size=size,
            # A tile's barriers leave a core idle, unless it has another group to run.
            resident=2 if context.narrow else 1,
            aliased=frozenset({SCRATCH, *(ir.written(program.body) if waits else ())}),
        )
        self.texts.append(print_entry(self.library, entry))
        return Entry(entry.name, size, Signature(program.arrays, entry.uniforms))


def stage_body(batch: Sequence[stages.Stage], context: GpuContext) -> ir.Body:
    """What each item runs, with the loops that they share marked."""
    stage, out = batch[0], Builder(context.names)
    setup = dict.fromkeys(let for each in batch for let in each.setup)
    if isinstance(stage.work, tuple):
        return (Together(stage.work),) if context.team > 1 else stage.work
    if isinstance(stage.work, ir.Parallel):
        with out.when(stage.condition):
            out.emit(*setup, *(Shared((each.work,)) for each in batch))
        return out.body
    lets, loop = opened(stage.work, context.names)
    results = list(filter(None, (loop.value, loop.position)))
    out.emit(*lets[-len(results) :])
    with out.when(stage.condition):  # which a failed guard makes false, so no barrier may be in it
        out.emit(*setup, *lets[: -len(results)], ir.Block(stage.end, (Shared((loop,)),)))
    out.emit(AllReduce(loop.op, loop.value, loop.position))
    with out.when(equal(ITEM, 0)):
        for partial, result in zip(stage.partials, results, strict=True):
            out.store(load(partial, GROUP), result)
    return out.body
