"""Which entry points a stage gets, and which of them a size calls for."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.gpu import (
    atomics,
    held_rows,
    narrow,
    packs,
    recurrences,
    short_rows,
    split_rows,
    team,
    transpose,
)
from accel_sdk.codegen.gpu.distribute import coalesced
from accel_sdk.codegen.gpu.launch import Entry, Plan, Run, iterations
from accel_sdk.codegen.gpu.nodes import ACTIVE, PARTS, Tiling, Uniforms
from accel_sdk.codegen.gpu.product import Products, products_in
from accel_sdk.codegen.stages import MAX_GROUPS, Stage
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.tree import axes, statements
from accel_sdk.passes.names import Names
from accel_sdk.passes.remarks import remark
from accel_sdk.protocols import View

_MERGING_WAVES = 8  # the most where each group leaves something to merge
_FULL, _SPLIT_WAVES = 2, 4  # groups for each core that fill a device, and that a split aims for
_TERMS = 16  # the least that an item of a reduction among groups should take
_PART_DEPTH = 256  # the fewest terms of a product that are worth a part of their own
_THIN = 16  # rows or columns, below which most of a tile would be empty

Views = Sequence[View]


@attrs.frozen(kw_only=True)
class Planner:
    """The fields from `groups` on are as in the `GpuSchedule`."""

    entry: Callable[..., Entry]  # makes one, of some stages, a kind and fields of a `GpuContext`
    names: Names
    free_scratch: int
    groups: Callable[..., int]
    dialect: Dialect
    cores: int
    group_size: int
    staging_bytes: int
    warp_size: int
    waves: int
    long_row: int
    blocks: tuple[int, ...]

    @property
    def warp(self) -> int:
        return min(self.warp_size, self.group_size)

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
        products = products_in(work)
        if products and not products.batch:
            return self.product(stage, products, None)
        plan = self.each(batch, size)
        if size > 1:
            plan = self.staged(stage, work, plan)
        if size > 1 and _suits_team(work.body):
            plan = self.split(stage, work, self.rows(stage, work, plan))
        return self.product(stage, products, plan) if products else plan

    def serial(self, stage: Stage, body: ir.Body, size: int) -> Plan:
        """Top-level statements. A warp shares their loops, such as the end of a reduction."""
        loops = [axis for each in statements(body) for axis in axes(each)]
        if (warp := min(self.warp_size, size)) > 1 and _suits_team(body):
            entry = self.entry([stage], "merge", size=warp, team=warp)
            remark(loops, "runs on one warp, as it is outside any parallel loop", "groups")
        else:
            entry = self.entry([stage], "serial", size=1)
            remark(loops, "runs on one work-item, as it is outside any parallel loop", "groups")
        return lambda uniforms, views: [Run(entry, 1)]

    def each(self, batch: Sequence[Stage], size: int) -> Plan:
        """An item for each iteration, or for each pack of them, of one loop after another."""
        entry = self.entry(batch, "each", size=size or 1)
        loops = tuple(stage.work for stage in batch if isinstance(stage.work, ir.Parallel))
        lanes = [packs.lanes(packs.packs(coalesced(loop)[-1], loop.body)) for loop in loops]
        waves = _MERGING_WAVES if effects.scattered(loops) else None
        are_long = all(effects.has_loop(loop.body) for loop in loops)

        def plan(uniforms: Uniforms, views: Views) -> list[Run]:
            counts, active = [iterations(loop.axes, uniforms) for loop in loops], entry.size
            if are_long and None not in counts:  # so few of them are better spread over the cores
                most = max(count or 0 for count in counts)
                while active > self.warp and most < _FULL * self.cores * active:
                    active //= 2
            wanted = (self.groups(n, active * k, waves) for n, k in zip(counts, lanes, strict=True))
            return [Run(entry, max(wanted) if size else 1, {ACTIVE.name: np.int32(active)})]

        return plan

    def staged(self, stage: Stage, loop: ir.Parallel, plain: Plan) -> Plan:
        """An item for each iteration, with local memory between it and what it could not read or
        write side by side with its neighbours."""
        size, warp, nbytes = self.group_size, self.warp, self.staging_bytes
        waves = _MERGING_WAVES if effects.scattered(loop) else self.waves
        if arrays := short_rows.row_arrays(loop):
            blocks = self.entry([stage], "rows", size=size, staging="rows")
        if recurrence := recurrences.recurrence(loop, warp, nbytes):
            chunks = self.entry([stage], "chunks", size=warp, staging="chunks")
        if tiled := size <= warp * warp and transpose.transposed(loop, warp, nbytes):
            tiles = self.entry([stage], "tiles", size=size, staging="tiles")

        def plan(uniforms: Uniforms, views: Views) -> list[Run]:
            if (count := iterations(loop.axes, uniforms)) is None:
                return plain(uniforms, views)
            if recurrence and ir.estimate_trips((recurrence.serial.axis,), uniforms, warp) >= warp:
                return [Run(chunks, self.groups(count, warp, waves * size // warp))]
            if arrays and count >= size:
                rows = min(short_rows.rows_at_once(loop, arrays, nbytes, uniforms), size)
                if 4 * rows >= size:
                    return [Run(blocks, self.groups(count, rows, waves))]
            if tiled:
                sides = (ir.trips(axis, uniforms) or 0 for axis in (tiled.down, tiled.across))
                if 2 * min(sides) >= warp:
                    return [Run(tiles, self.groups(count, warp * warp, waves))]
            return plain(uniforms, views)

        return plan

    def rows(self, stage: Stage, loop: ir.Parallel, each: Plan) -> Plan:
        """An item, a warp or a group for each iteration, by the length of its nested loops."""
        size, warp, nested = self.group_size, self.warp, team.shared_loops(loop.body)
        slots = min(self.long_row, held_rows.MOST_SLOTS) * bool(held_rows.held_values(loop.body))
        entries = {
            (size, n): self.entry([stage], "group", size=size, team=size, slots=n)
            for n in sorted({0, slots})
        }
        if 1 < warp < size:
            holder = size if self.dialect.warp else warp
            for n in sorted({slots, slots * (slots == self.long_row)}):
                entries[warp, n] = self.entry([stage], "warp", size=holder, team=warp, slots=n)
        column_wise = team.is_column_wise(loop)

        def plan(uniforms: Uniforms, views: Views) -> list[Run]:
            rows = iterations(loop.axes, uniforms)
            length = max(ir.estimate_trips(inner.axes, uniforms) for inner in nested)
            many = rows is None or rows >= self.cores * warp
            if length < (warp if many else max(warp // 4, 1)) or (column_wise and many):
                return each(uniforms, views)
            is_long = length > warp * self.long_row or (length > size and not many)
            members = size if is_long else warp
            if members == 1:
                return each(uniforms, views)
            entry = entries[members, slots if length <= members * slots else 0]
            waves = self.waves * size // entry.size
            return [Run(entry, self.groups(rows, entry.size // members, waves))]

        return plan

    def split(self, stage: Stage, loop: ir.Parallel, whole: Plan) -> Plan:
        """Several groups for each row, or several items for each column, if there are few."""
        size, nested = self.group_size, team.shared_loops(loop.body)
        ranges = [axis for inner in nested for axis in inner.axes]
        if reason := split_rows.obstacle(loop):
            remark(ranges, f"at most one group shares it, however long it is: {reason}", "groups")
            return whole
        column_wise = team.is_column_wise(loop)
        found = split_rows.split_rows(loop, column_wise, self.free_scratch, self.names)
        remark(ranges, "split among groups, when the loop around it cannot fill them", "groups")
        plans = []
        for work in found.loops:
            part = attrs.evolve(stage, work=work, setup=stage.setup + found.views)
            if not column_wise:
                plans.append(self.teams(part, work))
            elif len(work.axes) > len(loop.axes):
                plans.append(self.each([part], size))
            else:
                plans.append(self.merge(part, work))

        def plan(uniforms: Uniforms, views: Views) -> list[Run]:
            rows = iterations(loop.axes, uniforms) or 0
            length = min(iterations(inner.axes, uniforms) or 0 for inner in nested)
            at_once = self.cores * (size if column_wise else 1)
            if rows >= _FULL * at_once or rows * length < self.cores * size * _TERMS:
                return whole(uniforms, views)
            least = max(split_rows.LEAST, 0 if column_wise else size * _TERMS)
            if (parts := min(-(-_SPLIT_WAVES * at_once // rows), length // least)) < 2:
                return whole(uniforms, views)
            values = {PARTS.name: np.int64(parts)}
            nbytes = len(found.views) * rows * parts * split_rows.CELL_BYTES
            runs = (run for each in plans for run in each({**uniforms, **values}, views))
            return [Run(run.entry, run.groups, {**run.values, **values}, nbytes) for run in runs]

        return plan

    def teams(self, stage: Stage, loop: ir.Parallel) -> Plan:
        """A group for each iteration."""
        entry = self.entry([stage], "part", size=self.group_size, team=self.group_size)
        return lambda uniforms, views: [Run(entry, self.groups(iterations(loop.axes, uniforms), 1))]

    def merge(self, stage: Stage, loop: ir.Parallel) -> Plan:
        """An item for each column of a split, or a group if it has many parts."""
        few, many = self.each([stage], self.group_size), self.teams(stage, loop)

        def plan(uniforms: Uniforms, views: Views) -> list[Run]:
            return (few if uniforms[PARTS.name] <= 2 * self.warp else many)(uniforms, views)

        return plan

    def reduction(self, stage: Stage, loop: ir.Reduce, size: int) -> Plan:
        """The first half of a reduction of a whole array: a result for each group."""
        terms = 1 if effects.has_loop(loop.body) else _TERMS
        entry = self.entry([stage], "reduce", size=size or 1, team=size or 1)

        def plan(uniforms: Uniforms, views: Views) -> list[Run]:
            count = iterations(loop.axes, uniforms)
            groups = self.groups(count, size * terms, _MERGING_WAVES) if size else 1
            return [Run(entry, min(groups, MAX_GROUPS))]

        return plan

    def product(self, stage: Stage, products: Products, thin: Plan | None) -> Plan:
        """A group for each tile. A batch of small matrices runs as `thin` says."""
        size, product = self.group_size, products.contraction
        side, itemsize = 1 << (size.bit_length() - 1) // 2, product.total.dtype.itemsize
        # Larger blocks of doubles would not fit in an item's registers.
        tilings = [Tiling(side, n) for n in sorted(self.blocks)[: 1 if itemsize > 4 else None]]
        entries = {
            each: self.entry([stage], f"tile{each.width}", size=side**2, tiling=each, narrow=True)
            for each in tilings
        }
        wide = self.entry([stage], "wide", size=side**2, tiling=tilings[0])
        merge = self.entry([stage], "sum", size=size, sums_parts=True)
        spans = products.batch, product.rows, product.columns, product.depth

        def plan(uniforms: Uniforms, views: Views) -> list[Run]:
            count, m, n, k = (iterations(span, uniforms) or 0 for span in spans)
            if thin and min(m, n) < _THIN:
                return thin(uniforms, views)
            (tiling, *larger), entry, values = tilings, wide, dict[str, Any]()
            if not (tiles := count * tiling.tiles(m, n)):
                return []
            if narrow.fit((count, m, n, k), views):
                for other in larger:
                    fewer = count * other.tiles(m, n)
                    most = fewer * max(k // (4 * _PART_DEPTH), 1)
                    if min(m, n) >= other.width and most >= _FULL * self.cores:
                        tiling, tiles = other, fewer
                entry = entries[tiling]
                for span in spans:
                    values |= narrow.reciprocals(span, uniforms)
            values[PARTS.name] = np.int64(parts := self.depth_parts(tiles, k))
            if parts == 1:
                return [Run(entry, tiles, values)]
            return [
                Run(entry, tiles * parts, values, parts * count * m * n * itemsize),
                Run(merge, self.groups(count * m * n, size), values),
            ]

        return plan

    def depth_parts(self, tiles: int, depth: int) -> int:
        """Enough to fill the device, and then as many as leave its busiest core least to do."""
        fewest, most = -(-_FULL * self.cores // tiles), max(depth // _PART_DEPTH, 1)
        options = range(min(fewest, most), min(2 * fewest - 1, most) + 1)
        return min(options, key=lambda parts: -(-tiles * parts // self.cores) / parts)


def _suits_team(body: ir.Body) -> bool:
    loops, reason = team.shared_loops(body), team.obstacle(body)
    text = "parallel, when it is long: a warp or a group shares it"
    if reason:
        text = f"not shared among work-items: {reason}"
    remark([axis for loop in loops for axis in loop.axes], text, "items", final=True)
    return bool(loops) and not reason
