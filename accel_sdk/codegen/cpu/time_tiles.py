"""Tiles a time loop around stencils, so that rows take several steps while they are in the cache.

A *sweep* is one run of one of its parallel loops, and needs the earlier sweeps only within `reach`
rows. Each core takes a band of rows through many sweeps, each `reach` rows behind the one before.
The band narrows at each sweep, and a second phase fills the gaps between the bands in the same way.
"""

import functools
import math
from typing import Any, NamedTuple

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import (
    ZERO,
    add,
    div,
    equal,
    minimum,
    mod,
    mul,
    sub,
)
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import Binding, Request
from accel_sdk.ir.analysis import cost
from accel_sdk.ir.analysis.affine import atom
from accel_sdk.ir.analysis.references import references_in
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.loops import span
from accel_sdk.passes.pipeline import Context
from accel_sdk.passes.remarks import remark

_MOST_REACH, _MOST_SWEEPS = 4, 32
_FEWEST_SWEEPS = 4  # of a tile that is worth having


class _Tiles(NamedTuple):
    """What the host chooses. Either `plain` or `phases` is 0."""

    plain: ir.Uniform  # the steps that are not tiled
    phases: ir.Uniform  # two for each tile's worth of steps
    steps: ir.Uniform  # of a tile
    bands: ir.Uniform
    height: ir.Uniform  # of a band
    front: ir.Uniform  # the rows that a sweep advances by at a time


def _reach(loops: tuple[ir.Parallel, ...]) -> int | None:
    """How far apart two rows may be that use one element which is written."""
    written, offsets = ir.written(loops), dict[tuple[ir.Array, Any], list[int | None]]()
    counts = dict.fromkeys(written, 0)
    for loop in loops:
        for use in references_in(loop, read_only=True):
            if (array := use.access.array) in written:
                counts[array] += 1
                for key, form in use.subscripts.items():
                    offset = (form - atom(use.levels[0].counter)).constant
                    offsets.setdefault((array, key), []).append(offset)
    spreads: dict[ir.Array, int] = {}
    for (array, _), found in offsets.items():
        if len(known := [each for each in found if each is not None]) == counts[array]:
            spreads[array] = max(known) - min(known)
    return max(1, *spreads.values()) if written and len(spreads) == len(written) else None


def tile_sizes(loop: ir.For, reach: int, tiles: _Tiles, binding: Binding) -> None:
    """There are none unless the arrays overflow the cores' own caches, and a tile would not."""
    sweeps: Any = loop.body
    steps = cost.trips(loop.axis, binding.uniforms) or 0
    rows = max(cost.trips(each.axes[0], binding.uniforms) or 1 for each in sweeps)
    views = [binding.views[array] for array in {each.array for each in ir.accesses(sweeps)}]
    nbytes = sum(math.prod(view.shape) * view.dtype.itemsize for view in views)
    held = binding.own_cache_bytes * rows // max(nbytes, 1)  # rows
    bands, front = binding.cores, max(held // 32, 1)
    height = -(-rows // bands)
    most = min(min(held - front, height // 2) // reach, _MOST_SWEEPS)
    each = min(most // len(sweeps), steps)
    pays = each * len(sweeps) >= _FEWEST_SWEEPS and held * bands * 2 < rows
    turns = (0, 2 * -(-steps // each)) if pays else (steps, 0)
    for uniform, value in zip(tiles, (*turns, each, bands, height, front), strict=True):
        binding.set(uniform, value)


def _is_time_loop(loop: ir.Stmt) -> bool:
    if not isinstance(loop, ir.For) or not all(isinstance(s, ir.Parallel) for s in loop.body):
        return False
    sweeps: Any = loop.body
    ranges = loop.axis, *(axis for each in sweeps for axis in each.axes)
    on_host = all(cost.is_on_host(axis) for axis in ranges) and len(sweeps) <= _FEWEST_SWEEPS
    shared = all(each.array.space == "argument" for each in ir.accesses(loop))
    return on_host and shared and not ir.find(loop, ir.Atomic, ir.Exit)


def tile_time_loops(body: ir.Body, context: Context) -> ir.Body:
    """The plain loop is kept, and the host gives all the steps to one or the other."""
    out = Builder(context.names)
    for each in body:
        loop: Any = each
        reach = _reach(loop.body) if _is_time_loop(each) else None
        if reach is None or reach > _MOST_REACH:
            out.emit(each)
            continue
        tiles = _Tiles(*(ir.Uniform(context.names.fresh(n), ir.INDEX) for n in _Tiles._fields))
        remark(loop.axis, "tiled, if the arrays are large: rows take several steps in the cache")
        out.emit(Request(functools.partial(tile_sizes, loop, reach, tiles)))
        with out.copied():
            _tiled(out, loop, reach, tiles)
        steps = ir.replace(
            loop.body, loop.axis.index, apply("add", loop.axis.index, loop.axis.start)
        )
        out.emit(ir.For(ir.Range(loop.axis.index, ZERO, tiles.plain), steps))
    return out.body if len(out.body) > len(body) else body


def _tiled(out: Builder, loop: ir.For, reach: int, tiles: _Tiles) -> None:
    sweeps: Any = loop.body
    phase, band = out.names.var("phase"), out.names.var("band")
    with (
        out.nested(lambda body: ir.For(ir.Range(phase, ZERO, tiles.phases), body)),
        out.nested(lambda body: ir.Parallel((ir.Range(band, ZERO, tiles.bands),), body)),
    ):
        first = out.let("first step", add(loop.axis.start, mul(div(phase, 2), tiles.steps)))
        last = out.let("last step", minimum(add(first, tiles.steps), loop.axis.stop))
        is_gap, top = equal(mod(phase, 2), 1), out.let("top", mul(band, tiles.height))
        most = out.let("most", mul(tiles.steps, 2 * len(sweeps) * reach))
        is_last = equal(add(band, 1), tiles.bands)  # so it has no gap after it
        height = add(tiles.height, ir.Select(is_last, most, ZERO))
        end = out.let("end", add(top, ir.Select(is_gap, most, height)))
        with (
            out.loop("front", top, end, tiles.front) as front,
            out.loop(loop.axis.index, first, last) as step,
        ):
            for n, sweep in enumerate(sweeps):
                lag = out.let("lag", mul(add(mul(sub(step, first), len(sweeps)), n), reach))
                low = ir.Select(is_gap, sub(top, lag), add(top, lag))
                high = ir.Select(is_gap, add(top, lag), sub(end, lag))
                axis, *others = sweep.axes
                starts = apply("maximum", low, sub(front, lag)), ZERO
                start = out.let("start", apply("maximum", *starts))
                stop = minimum(minimum(high, axis.stop), sub(add(front, tiles.front), lag))
                rows = ir.Range(axis.index, ZERO, out.let("rows", span(start, stop)))
                shifted = ir.replace(sweep.body, axis.index, apply("add", axis.index, start))
                out.emit(ir.Parallel((rows, *others), shifted))
