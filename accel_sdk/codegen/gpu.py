"""The schedule for many thin cores.

A stage gets an entry point for each way of running it that some size calls for, and binding picks
among them, so a new size never recompiles. Values are combined in an order that depends only on
shapes, strides and the device, so results repeat bit for bit, but for atomic sums of floats.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import gpu_access, gpu_product, gpu_scatter, stages
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.c.names import Identifiers as Names
from accel_sdk.codegen.expressions import Library
from accel_sdk.codegen.gpu_launch import GpuKernel, Plan, Run, Uniforms, batches, iterations
from accel_sdk.codegen.gpu_product import ProductWriter, Tiling
from accel_sdk.codegen.gpu_render import Entry
from accel_sdk.codegen.gpu_team import Team, TeamRenderer, shared_loops, suits_team
from accel_sdk.codegen.module import Module
from accel_sdk.codegen.stages import Stage
from accel_sdk.errors import UsageError

_SCATTER_BYTES = 16 << 10  # of local memory; more would leave a core room for too few groups
_MERGING_WAVES = 8  # the most where each group leaves something to merge
_TERMS = 16  # the least that an item of a whole-array reduction should take
_PART_DEPTH = 256  # the fewest terms of a product that are worth a part of their own


@attrs.frozen(kw_only=True)
class GpuSchedule:
    """Fits a device that has `cores`, with groups of at most `max_group_size` items that share
    `local_bytes` of memory, and run in warps of `warp_size`, a power of two."""

    dialect: Dialect = attrs.field()
    cores: int
    max_group_size: int
    local_bytes: int
    warp_size: int = 32
    items: int = 256
    """In a group, if the device allows."""
    waves: int = 32
    """Groups for each core, beyond which items loop instead."""
    long_row: int = 32
    """Elements for each item of a warp, beyond which a group takes the row."""
    blocks: tuple[int, ...] = (4, 8)
    """The sides, multiples of 4, of the block of a product that an item may sum."""
    stack_bytes: int | None = None
    """For the `local` arrays of a whole group, where its items share one stack, as on a CPU."""

    @dialect.validator
    def _check(self, _: object, dialect: Dialect) -> None:
        needed = ("item", "shared", "barrier", "memory_barrier")
        if missing := [name for name in needed if not getattr(dialect, name)]:
            raise UsageError(f"the gpu schedule needs a dialect with {', '.join(missing)}")

    @property
    def group_size(self) -> int:
        """No entry point takes more than 128 bytes of local memory an item."""
        limit = max(min(self.items, self.max_group_size, self.local_bytes // 128), 1)
        return 1 << limit.bit_length() - 1

    @property
    def knobs(self) -> Mapping[str, Sequence[int]]:
        """The fields that are worth tuning, and the values to try."""
        return {"items": (64, 128, 256), "waves": (8, 32, 128), "long_row": (8, 32, 128)}

    def generate(self, programs: Sequence[ir.Program]) -> Module:
        library, names = Library(self.dialect), Names()
        texts: list[str] = []
        kernels = [_Writer(self._fitted(p), library, names, texts, p).kernel() for p in programs]
        return Module(library.module(texts), kernels)

    def _fitted(self, program: ir.Program) -> GpuSchedule:
        arrays = [local.array for local in ir.find(program.body, ir.Local)]
        held = sum(
            a.dtype.itemsize * math.prod(ir.known(n, {}) or 0 for n in a.shape) for a in arrays
        )
        if not held or self.stack_bytes is None:
            return self
        return attrs.evolve(self, items=min(self.items, max(self.stack_bytes // held, 1)))

    def groups(self, count: int | None, each: int, waves: int | None = None) -> int:
        """For `count` iterations, `each` to a group. None is a count that only the device knows."""
        most = self.cores * (waves or self.waves)
        return most if count is None else max(min(-(-count // each), most), 1)


class _Writer:
    """Writes the entry points of one program into `texts`, and plans each of its stages."""

    def __init__(
        self,
        schedule: GpuSchedule,
        library: Library,
        names: Names,
        texts: list[str],
        program: ir.Program,
    ) -> None:
        self.schedule, self.library, self.names, self.texts = schedule, library, names, texts
        self.program, self.staged = program, stages.split(program)

    def kernel(self) -> GpuKernel:
        plans: dict[Stage, Plan] = {}
        for first, *others in batches(self.staged.order):
            size = self.schedule.group_size
            plans[first] = self.each([first, *others], size) if others else self.plan(first)
        return GpuKernel(self.staged, plans)

    def plan(self, stage: Stage) -> Plan:
        work, size = stage.work, self.schedule.group_size
        if not gpu_scatter.supported(work, self.schedule.dialect):
            size = 0  # not even a second group
        if isinstance(work, tuple):
            return self.serial(stage, work, size)
        if isinstance(work, ir.Reduce):
            return self.reduction(stage, work, size)
        if product := ir.contraction(work):
            return self.product(stage, product)
        each = self.each([stage], size)
        return self.rows(stage, work, each) if size > 1 and suits_team(work.body) else each

    def entry(
        self, stage: Stage, kind: str, team: int, size: int, write: Callable[[TeamRenderer], None]
    ) -> Entry:
        out = TeamRenderer(self.library, self.program, Team(team, size, self.schedule.warp_size))
        mentions = (stage.work, stage.setup, stage.condition)
        used = {access.array for access in ir.accesses(mentions)}
        used |= {local.array for local in ir.find(mentions, ir.Local)}
        for array, offset in self.staged.scratch.items():
            if array in used or array in stage.partials:
                out.carve(out.name(array), array.dtype, offset)
        if not isinstance(stage.work, ir.Reduce):
            if not isinstance(stage.condition, ir.Const):
                out.line(f"if (!({out.expr(stage.condition)})) return;")
            out.block(stage.setup)
        write(out)
        text, entry = out.finish(self.names.fresh(f"{self.program.name[:32]}_{kind}"))
        self.texts.append(text)
        return entry

    def gathering(self, out: TeamRenderer, work: Any) -> contextlib.AbstractContextManager[None]:
        """Groups of less than the full size are too many for each to have a copy."""
        room = min(_SCATTER_BYTES, self.schedule.local_bytes // 2)
        return out.gathering(work, room if out.size == self.schedule.group_size else 0)

    def serial(self, stage: Stage, body: ir.Body, size: int) -> Plan:
        """Top-level statements. A warp shares their loops, such as the end of a reduction."""
        if (warp := min(self.schedule.warp_size, size)) > 1 and suits_team(body):
            entry = self.entry(stage, "merge", warp, warp, lambda out: out.row_together(body))
        else:
            entry = self.entry(stage, "serial", 1, 1, lambda out: out.block(body))
        return lambda uniforms: [Run(entry, 1)]

    def each(self, batch: Sequence[Stage], size: int) -> Plan:
        """An item for each iteration, or for each pack of them, of one loop after another."""
        loops = tuple(stage.work for stage in batch if isinstance(stage.work, ir.Parallel))

        def write(out: TeamRenderer) -> None:
            everyone = out.everyone(batch[0].groups)
            with self.gathering(out, loops):
                for loop in loops:
                    with out.braces() if len(loops) > 1 else contextlib.nullcontext():
                        out.share(loop, *everyone)

        setup = tuple(dict.fromkeys(let for stage in batch for let in stage.setup))
        entry = self.entry(
            attrs.evolve(batch[0], work=loops, setup=setup), "each", 1, size or 1, write
        )
        lanes = [
            gpu_access.lanes(gpu_access.packs(gpu_access.coalesced(x)[-1], x.body)) for x in loops
        ]
        waves = _MERGING_WAVES if gpu_scatter.scattered(loops) else None

        def plan(uniforms: Uniforms) -> list[Run]:
            wanted = (
                self.schedule.groups(iterations(loop.axes, uniforms), size * each, waves)
                for loop, each in zip(loops, lanes, strict=True)
            )
            return [Run(entry, max(wanted) if size else 1)]

        return plan

    def rows(self, stage: Stage, loop: ir.Parallel, each: Plan) -> Plan:
        """An item, a warp or a group for each iteration, by the length of its nested loops."""
        schedule, size = self.schedule, self.schedule.group_size
        warp, nested = min(schedule.warp_size, size), shared_loops(loop.body)

        def write(out: TeamRenderer) -> None:
            with self.gathering(out, loop):
                out.rows(loop, stage.groups)

        entries = {size: self.entry(stage, "group", size, size, write)}
        if warp < size:
            holder = size if schedule.dialect.warp else warp
            entries[warp] = self.entry(stage, "warp", warp, holder, write)
        # In a sum down columns, it is neighbouring iterations that read neighbouring elements.
        outer = gpu_access.coalesced(loop)[-1]
        sideways = any(gpu_access.neighbours(inner.body, outer) for inner in nested)

        def plan(uniforms: Uniforms) -> list[Run]:
            rows = iterations(loop.axes, uniforms)
            length = max(ir.estimate_trips(inner.axes, uniforms) for inner in nested)
            many = rows is None or rows >= schedule.cores * warp
            if length < warp or (sideways and many):
                return each(uniforms)
            team = size if length > (warp * schedule.long_row if many else size) else warp
            entry = entries[team]
            waves = schedule.waves * size // entry.size
            return [Run(entry, schedule.groups(rows, entry.size // team, waves))]

        return plan

    def reduction(self, stage: Stage, loop: ir.Reduce, size: int) -> Plan:
        """The first half of a reduction of a whole array: a result for each group."""

        @contextlib.contextmanager
        def running(out: TeamRenderer) -> Iterator[None]:
            # A failed guard makes the condition false, so no barrier may depend on it.
            test = out.expr(stage.condition)
            with out.braces(f"if ({test})") if test != "true" else contextlib.nullcontext():
                out.block(stage.setup)
                with out.labelled(stage.end, loop.body):
                    yield

        def write(out: TeamRenderer) -> None:
            into = out.accumulator(loop)
            with self.gathering(out, loop), running(out), out.yielding(into):
                if into.position:
                    out.share(_own_range(out, loop, stage.groups), out.item, out.size)
                else:
                    out.share(loop, *out.everyone(stage.groups))
            out.agree(into)
            with out.braces(f"if ({out.item} == 0)"):
                for array, value in zip(stage.partials, (into.value, into.position), strict=False):
                    out.line(f"{out.name(array)}[{out.group}] = {value};")

        entry = self.entry(stage, "reduce", size or 1, size or 1, write)
        terms = 1 if ir.find(loop.body, ir.For, ir.Loop, ir.Reduce) else _TERMS

        def plan(uniforms: Uniforms) -> list[Run]:
            count = iterations(loop.axes, uniforms)
            groups = self.schedule.groups(count, size * terms, _MERGING_WAVES) if size else 1
            return [Run(entry, min(groups, stages.MAX_GROUPS))]

        return plan

    def product(self, stage: Stage, product: ir.Contraction) -> Plan:
        schedule, size, offset = self.schedule, self.schedule.group_size, self.staged.scratch_bytes
        side, itemsize = 1 << (size.bit_length() - 1) // 2, product.total.dtype.itemsize

        def tiled(tiling: Tiling) -> Entry:
            def write(out: TeamRenderer) -> None:
                ProductWriter(out, product, offset).tile(tiling)

            return self.entry(stage, f"tile{tiling.width}", 1, side * side, write)

        # Larger blocks of doubles would not fit in an item's registers.
        blocks = sorted(schedule.blocks)[: 1 if itemsize > 4 else None]
        entries = {(tiling := Tiling(side, block)): tiled(tiling) for block in blocks}
        merge = self.entry(
            stage,
            "sum",
            1,
            size,
            lambda out: ProductWriter(out, product, offset).merge(stage.groups),
        )

        def plan(uniforms: Uniforms) -> list[Run]:
            spans = (product.rows, product.columns, product.depth)
            m, n, k = (iterations(axes, uniforms) or 0 for axes in spans)
            tiling, *larger = entries
            for other in larger:
                if min(m, n) >= other.width and other.tiles(m, n) >= schedule.cores:
                    tiling = other
            if not (tiles := tiling.tiles(m, n)):
                return []
            parts = max(min(2 * schedule.cores // tiles, k // _PART_DEPTH), 1)
            values = {gpu_product.PARTS.name: np.int64(parts)}
            if parts == 1:
                return [Run(entries[tiling], tiles, values)]
            return [
                Run(entries[tiling], tiles * parts, values, parts * m * n * itemsize),
                Run(merge, schedule.groups(m * n, size), values),
            ]

        return plan


def _own_range(out: TeamRenderer, search: ir.Reduce, groups: ir.Uniform) -> ir.Reduce:
    """This group's stretch of a search. Ties go to the lower group, so it has the lower indices."""
    (axis,) = search.axes
    (start,), (count,) = out.extents(search.axes)
    unit = gpu_access.PACK_BYTES
    each = out.declare("each", f"({count} / {out.name(groups)} / {unit} + 1) * {unit}")
    ends = [ir.Var(f"{hint} of group", ir.INDEX) for hint in ("begin", "end")]
    for end, group in zip(ends, (out.group, f"({out.group} + 1)"), strict=True):
        out.line(f"{out.long} {out.name(end)} = {start} + {out.least(f'{group} * {each}', count)};")
    return attrs.evolve(search, axes=(ir.Range(axis.index, *ends),))
