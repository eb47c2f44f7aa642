"""Which entry points a stage gets, and which of them a size calls for."""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.gpu import atomics, packs, team
from accel_sdk.codegen.gpu.distribute import coalesced
from accel_sdk.codegen.gpu.launch import Entry, Plan, Run, Uniforms, iterations
from accel_sdk.codegen.gpu.nodes import Tiling
from accel_sdk.codegen.gpu.product import PARTS
from accel_sdk.codegen.lowering import product_in
from accel_sdk.codegen.stages import MAX_GROUPS, Stage
from accel_sdk.ir.analysis import effects, locality
from accel_sdk.passes.remarks import remark

_MERGING_WAVES = 8  # the most where each group leaves something to merge
_TERMS = 16  # the least that an item of a whole-array reduction should take
_PART_DEPTH = 256  # the fewest terms of a product that are worth a part of their own


@attrs.frozen(kw_only=True)
class Planner:
    """All but `entry` are as in the `GpuSchedule`."""

    entry: Callable[..., Entry]  # makes one, of some stages, a kind and fields of a `GpuContext`
    groups: Callable[..., int]
    dialect: Dialect
    cores: int
    group_size: int
    warp_size: int
    waves: int
    long_row: int
    blocks: tuple[int, ...]

    def plan(self, batch: Sequence[Stage]) -> Plan:
        """Of one stage, or of flat loops that share a launch."""
        (stage, *others), size = batch, self.group_size
        if others:
            return self.each(batch, size)
        if not atomics.is_supported(work := stage.work, self.dialect):
            size = 0  # not even a second group
            text = "not parallel: the device lacks an atomic that it needs"
            remark(() if isinstance(work, tuple) else work.axes, text, "items", final=True)
        if isinstance(work, tuple):
            return self.serial(stage, work, size)
        if isinstance(work, ir.Reduce):
            return self.reduction(stage, work, size)
        if product := product_in(work):
            return self.product(stage, product)
        each = self.each(batch, size)
        return self.rows(stage, work, each) if size > 1 and _suits_team(work.body) else each

    def serial(self, stage: Stage, body: ir.Body, size: int) -> Plan:
        """Top-level statements. A warp shares their loops, such as the end of a reduction."""
        if (warp := min(self.warp_size, size)) > 1 and _suits_team(body):
            entry = self.entry([stage], "merge", size=warp, team=warp)
        else:
            entry = self.entry([stage], "serial", size=1)
        return lambda uniforms: [Run(entry, 1)]

    def each(self, batch: Sequence[Stage], size: int) -> Plan:
        """An item for each iteration, or for each pack of them, of one loop after another."""
        entry = self.entry(batch, "each", size=size or 1)
        loops = tuple(stage.work for stage in batch if isinstance(stage.work, ir.Parallel))
        lanes = [packs.lanes(packs.packs(coalesced(loop)[-1], loop.body)) for loop in loops]
        waves = _MERGING_WAVES if effects.scattered(loops) else None

        def plan(uniforms: Uniforms) -> list[Run]:
            counts = (iterations(loop.axes, uniforms) for loop in loops)
            wanted = (self.groups(n, size * k, waves) for n, k in zip(counts, lanes, strict=True))
            return [Run(entry, max(wanted) if size else 1)]

        return plan

    def rows(self, stage: Stage, loop: ir.Parallel, each: Plan) -> Plan:
        """An item, a warp or a group for each iteration, by the length of its nested loops."""
        size = self.group_size
        warp, nested = min(self.warp_size, size), team.shared_loops(loop.body)
        entries = {size: self.entry([stage], "group", size=size, team=size)}
        if warp < size:
            holder = size if self.dialect.warp else warp
            entries[warp] = self.entry([stage], "warp", size=holder, team=warp)
        # In a sum down columns, it is neighbouring iterations that read neighbouring elements.
        outer = coalesced(loop)[-1]
        sideways = any(locality.along_memory(inner.body, outer.index) for inner in nested)

        def plan(uniforms: Uniforms) -> list[Run]:
            rows = iterations(loop.axes, uniforms)
            length = max(ir.estimate_trips(inner.axes, uniforms) for inner in nested)
            many = rows is None or rows >= self.cores * warp
            if length < warp or (sideways and many):
                return each(uniforms)
            members = size if length > (warp * self.long_row if many else size) else warp
            entry = entries[members]
            waves = self.waves * size // entry.size
            return [Run(entry, self.groups(rows, entry.size // members, waves))]

        return plan

    def reduction(self, stage: Stage, loop: ir.Reduce, size: int) -> Plan:
        """The first half of a reduction of a whole array: a result for each group."""
        terms = 1 if effects.has_loop(loop.body) else _TERMS
        entry = self.entry([stage], "reduce", size=size or 1, team=size or 1)

        def plan(uniforms: Uniforms) -> list[Run]:
            count = iterations(loop.axes, uniforms)
            groups = self.groups(count, size * terms, _MERGING_WAVES) if size else 1
            return [Run(entry, min(groups, MAX_GROUPS))]

        return plan

    def product(self, stage: Stage, product: ir.Contraction) -> Plan:
        size = self.group_size
        side, itemsize = 1 << (size.bit_length() - 1) // 2, product.total.dtype.itemsize
        # Larger blocks of doubles would not fit in an item's registers.
        blocks = sorted(self.blocks)[: 1 if itemsize > 4 else None]
        entries = {
            tiling: self.entry([stage], f"tile{tiling.width}", size=side * side, tiling=tiling)
            for tiling in (Tiling(side, block) for block in blocks)
        }
        merge = self.entry([stage], "sum", size=size, sums_parts=True)

        def plan(uniforms: Uniforms) -> list[Run]:
            spans = (product.rows, product.columns, product.depth)
            m, n, k = (iterations(axes, uniforms) or 0 for axes in spans)
            tiling, *larger = entries
            for other in larger:
                if min(m, n) >= other.width and other.tiles(m, n) >= self.cores:
                    tiling = other
            if not (tiles := tiling.tiles(m, n)):
                return []
            parts = max(min(2 * self.cores // tiles, k // _PART_DEPTH), 1)
            values = {PARTS.name: np.int64(parts)}
            if parts == 1:
                return [Run(entries[tiling], tiles, values)]
            return [
                Run(entries[tiling], tiles * parts, values, parts * m * n * itemsize),
                Run(merge, self.groups(m * n, size), values),
            ]

        return plan


def _suits_team(body: ir.Body) -> bool:
    loops, reason = team.shared_loops(body), team.obstacle(body)
    text = "parallel, when it is long: a warp or a group shares it"
    if reason:
        text = f"not shared among work-items: {reason}"
    remark([axis for loop in loops for axis in loop.axes], text, "items", final=True)
    return bool(loops) and not reason
