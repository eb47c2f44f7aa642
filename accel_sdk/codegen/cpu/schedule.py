"""The schedule for a few fat cores with vector units.

Each work-item, alone in its group, takes one contiguous chunk as plain loops that the compiler
vectorises.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import lowering, stages
from accel_sdk.codegen.arithmetic import TRUE
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.c.entry import print_outlined
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.c.names import Identifiers
from accel_sdk.codegen.cpu import (
    atomics,
    contention,
    division,
    fma,
    interleaving,
    invariants,
    nests,
    outer_loops,
    panels,
    partition,
    product,
    reductions,
    short_rows,
    simd,
    speculation,
    splitting,
    streaming,
    strips,
    tails,
    time_tiles,
    transpose,
    vectorise,
)
from accel_sdk.codegen.cpu.launch import CpuKernel, StagePlan
from accel_sdk.codegen.cpu.nodes import ITEM, Binding, CpuContext, Request
from accel_sdk.codegen.module import Module, Signature
from accel_sdk.codegen.nodes import SCRATCH, EntryPoint, Shared
from accel_sdk.ir.analysis.cost import loop_bounds, operations
from accel_sdk.ir.tree import rewrite_statements, statements
from accel_sdk.passes import normalise, pipeline, strength
from accel_sdk.passes.names import Names
from accel_sdk.passes.reductions import opened, serialise_reductions

PROGRAM_PASSES = (ir.reuse, ir.lower_samples)
LOOP_PASSES = (*normalise.PASSES, normalise.merge_products, time_tiles.tile_time_loops)
PASSES = (
    # The stage's own loop is `Shared`.
    product.block_products,
    atomics.privatise_atomics,
    contention.limit_contention,
    transpose.serialise_columns,
    transpose.interchange,
    transpose.tile_transposes,
    panels.block_leading_axis,
    partition.partition,
    partition.split_axes,
    # Every parallel loop is a `Forall`.
    nests.buffer_terms,
    short_rows.transpose_short_rows,
    splitting.split_flat_indices,
    streaming.stream_stores,
    strips.batch_random_bits,
    strips.defer_atomics,
    vectorise.unroll_short_loops,
    panels.vectorise_over_panels,
    splitting.split_nests,
    outer_loops.vectorise_outer_loops,
    outer_loops.vectorise_inner_nests,
    nests.distribute,
    nests.jam_recurrences,
    nests.buffer_ordered_terms,
    splitting.hoist_guards,
    splitting.split_at_pivot,
    splitting.split_loops,
    speculation.check_guards_ahead,
    reductions.vectorise_reductions,
    serialise_reductions,
    vectorise.vectorise_loops,
    # Every loop is one that C has.
    strength.reduce_strength,
    speculation.speculate_loads,
    invariants.hoist_invariants,
    speculation.expand_functions,
    vectorise.expand_other_functions,
    division.divide_by_multiplying,
    fma.contract_multiply_adds,
    invariants.vary_conditions,
    contention.lower_contended_atomics,
    lowering.lower_exclusive_atomics,
    lowering.clear_scratch_locals,
    simd.drop_unsafe_simd,
    simd.forbid_unsafe_vectors,
    simd.widen_simd,
    interleaving.version_interleaved,
    tails.overlap_tails,
)
_FIRST, _LAST = (ir.Var(f"{name}'0", np.dtype(np.int32)) for name in ("first stage", "last stage"))


@attrs.frozen(kw_only=True)
class CpuSchedule:
    """The schedule for a processor with a few cores, caches and vector instructions.

    It gives each core chunks of a loop, in a form that the compiler can vectorise. Every launch
    has work-groups of one item, which the backend may run in any order, on any threads.
    """

    dialect: Dialect
    """How the backend's language is spelled."""
    cores: int
    """How many cores the work is divided for."""
    threads: int | None = None
    """How many threads run the work, if not one for each core. It changes only the speed: the
    order of a sum's terms, and so its rounding, depends on `cores`."""
    vector_bytes: int = 32
    """The width of a vector register: 16 for NEON, 32 for AVX2 and 64 for AVX-512."""
    chunk: int = 1 << 17
    """The least work, in simple operations, that pays for waking another core."""
    lanes: int = 4096
    """The most iterations of an outer loop that are vectorised as one block, where their inner
    loops go through memory."""
    tile: int = 128
    """The side, in elements, of the square tiles in which an array is transposed."""
    cache_bytes: int = 1 << 25
    """Results that are larger than this are written with the dialect's `stream`, if it has one."""
    own_cache_bytes: int = 1 << 19
    """The size of each core's private cache, which sets the size of a time loop's tiles."""

    @property
    def knobs(self) -> Mapping[str, Sequence[int]]:
        """The fields that `accel tune` times, and the values that it tries for each."""
        return {
            "chunk": (1 << 15, 1 << 17, 1 << 19),
            "lanes": (512, 2048, 4096),
            "tile": (64, 128, 256),
        }

    @property
    def attribute(self) -> str:
        """What precedes each generated function, so that clang keeps 512-bit vectors whole."""
        return f"__attribute__((min_vector_width({8 * self.vector_bytes})))"

    def generate(self, programs: Sequence[ir.Program]) -> Module:
        """The source of these programs, and a way to bind each. It compiles nothing."""
        library, identifiers, texts, kernels = Library(self.dialect), Identifiers(), [], []
        for program in programs:
            name = identifiers.fresh(f"{program.name}_kernel")
            entry, bodies, kernel = self._scheduled(program, name)
            # A driver's passes for work-groups leave a plain function's loops alone. They would
            # gain nothing in a group of one, and can take unbounded time.
            texts.append(print_outlined(library, entry, bodies, ITEM, self.attribute))
            kernels.append(kernel)
        return Module(library.module(texts), kernels)

    def _scheduled(
        self, program: ir.Program, name: str
    ) -> tuple[EntryPoint, dict[int, ir.Body], CpuKernel]:
        """One entry point for all stages, and the body of each under its number."""
        names, plans, bodies = Names(), {}, {}
        program = pipeline.run_on_program(PROGRAM_PASSES, program)
        scheduled = pipeline.run_on_loops(LOOP_PASSES, program, names)
        requests, body = _requests(scheduled.body)
        staged = stages.split(attrs.evolve(program, body=body))
        for n, stage in enumerate(staged.stages):
            context = CpuContext(
                kernel=program.name,
                names=names,
                given=(*program.arrays, *staged.scratch, SCRATCH, ITEM),
                dialect=self.dialect,
                vector_bytes=self.vector_bytes,
                lanes=self.lanes,
                tile=self.tile,
                items=stage.groups,
                fastmath=program.fastmath,
                indices=tuple(axis.index for axis in getattr(stage.work, "axes", ())),
                written=frozenset(ir.written(stage.work)),
                contended=contention.contended(stage.work, self.dialect),
            )
            body = pipeline.run(PASSES, stage_body(stage, names), context)
            (own, body), work = _requests(body), stage.work
            copies = None if isinstance(work, tuple) else atomics.copies_for(work, stage.groups)
            earlier = reversed(staged.stages[:n])
            free = itertools.takewhile(functools.partial(stages.independent, stage), earlier)
            plans[stage] = StagePlan(
                number=2 * n,
                merges=bool(copies),
                joins=2 * (n - len(list(free))),
                operations=operations(work if isinstance(work, tuple) else (work,)),
                requests=own,
            )
            parts = [body]
            parts += [atomics.merge(copies, context)] if copies else []
            for number, part in enumerate(parts, 2 * n):
                whole = part if stage.condition == TRUE else (ir.If(stage.condition, part),)
                bodies[number] = staged.with_views(whole)
        entry = EntryPoint(
            name=name,
            program=program,
            body=sum(bodies.values(), ()),
            group_size=1,
            extra=(_FIRST, _LAST),
        )
        return (
            entry,
            bodies,
            CpuKernel(
                name=name,
                signature=Signature(program.arrays, entry.uniforms),
                staged=staged,
                plans=plans,
                bounds=loop_bounds(program.body),
                requests=requests,
                binding=functools.partial(
                    Binding,
                    cores=self.cores,
                    threads=self.threads or self.cores,
                    chunk=self.chunk,
                    cache_bytes=self.cache_bytes,
                    own_cache_bytes=self.own_cache_bytes,
                ),
            ),
        )


def _requests(body: ir.Body) -> tuple[Sequence[Callable[[Binding], None]], ir.Body]:
    """What it asks of the host, and the rest of it."""
    fits = [each.fit for each in statements(body) if isinstance(each, Request)]
    return fits, rewrite_statements(body, Request, lambda _: ())


def stage_body(stage: stages.Stage, names: Names) -> ir.Body:
    """What each item runs, with the loop that they share marked."""
    if isinstance(stage.work, tuple):
        return *stage.setup, *stage.work
    if isinstance(stage.work, ir.Parallel):
        return *stage.setup, Shared((stage.work,))
    lets, loop = opened(stage.work, names)
    results = zip(stage.partials, filter(None, (loop.value, loop.position)), strict=True)
    stores = (ir.Store(partial, (ITEM,), result) for partial, result in results)
    return *stage.setup, ir.Block(stage.end, (*lets, Shared((loop,)), *stores))
