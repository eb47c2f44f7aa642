"""Gives a loop transposed copies of the arrays that it would otherwise read across their grain."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen import cpu_lanes, cpu_loops
from accel_sdk.codegen.cpu_loops import following, integer, variables

SHORT = 32  # elements of a row that vectors serve badly, and the rows that then run in step


@attrs.frozen
class Turn:
    """A statement that declares `copy`, and turns the block at `corner` over into it."""

    corner: ir.Load
    axis: int  # of the array, along which there are `rows`
    rows: ir.Expr
    columns: ir.Expr
    copy: ir.Array


def _copy_of(array: ir.Array, rows: int, columns: int) -> ir.Array:
    return ir.Array(
        f"{array.name} turned", array.dtype, (ir.index(rows), ir.index(columns)), 1, "private"
    )


def _turnable(array: ir.Array) -> bool:
    return array.space == "argument" and array.dtype.itemsize >= 4 and array.unit_axis is not None


def along_memory(loop: ir.Parallel, side: int) -> ir.Parallel:
    """With the axis that its arrays run along last, or in tiles where they disagree."""
    last = loop.axes[-1]
    moving = {axis: following(loop.body, [axis.index]) for axis in loop.axes}
    grain: dict[ir.Access, ir.Range] = {}
    for access in ir.accesses(loop.body):
        unit = access.array.unit_axis
        if unit is not None and variables(access.index) & moving[last]:
            for axis in loop.axes:
                if variables(access.index[unit]) & moving[axis]:
                    grain[access] = axis
    if len(others := set(grain.values()) - {last}) != 1 or ir.find(loop.axes, ir.Load):
        return loop
    (other,) = others
    rest = tuple(axis for axis in loop.axes if axis not in (other, last))
    if last not in grain.values():
        return ir.Parallel((*rest, last, other), loop.body)
    if not cpu_loops.straight(loop.body):
        return loop
    if {axis for access, axis in grain.items() if isinstance(access, ir.Store)} == {other}:
        other, last = last, other
    return _tiled(loop, rest, other, last, side)


def _tiled(
    loop: ir.Parallel, rest: tuple[ir.Range, ...], outer: ir.Range, inner: ir.Range, side: int
) -> ir.Parallel:
    tiles, spans = [], {}
    for axis in (outer, inner):
        tile = ir.Var(f"{axis.index.name} tile", ir.INDEX)
        count = integer(
            "floor_divide", integer("add", axis.stop, ir.index(side - 1)), ir.index(side)
        )
        tiles.append(ir.Range(tile, ir.index(0), count))
        start = integer("multiply", tile, ir.index(side))
        stop = integer("minimum", integer("add", start, ir.index(side)), axis.stop)
        spans[axis] = ir.Range(axis.index, start, stop)
    indices, written = {axis.index for axis in loop.axes}, ir.written(loop.body)
    sampled = {id(sample.origin) for sample in ir.find(loop.body, ir.Sample)}
    turns: dict[ir.Array, tuple[ir.Load, Turn]] = {}
    for load in cpu_loops.unconditional_loads(loop.body):
        array, index = load.array, load.index
        if _turnable(array) and array not in written and id(load) not in sampled and len(turns) < 2:
            plain = set(index) <= indices and len(set(index)) == len(index)
            if plain and index[array.unit_axis or 0] == outer.index and inner.index in index:
                corner = load
                for span in spans.values():
                    corner = ir.replace(corner, span.index, span.start)
                rows, columns = (
                    integer("subtract", spans[a].stop, spans[a].start) for a in (inner, outer)
                )
                copy = _copy_of(
                    array, side, side + 16
                )  # a power of two would crowd a few cache sets
                turns[array] = load, Turn(corner, index.index(inner.index), rows, columns, copy)
    body = loop.body
    within = tuple(integer("subtract", span.index, span.start) for span in spans.values())
    for load, turn in turns.values():
        body = ir.replace(body, load, ir.Load(turn.copy, within))
    work: Any = (*(turn for _, turn in turns.values()), ir.Parallel(tuple(spans.values()), body))
    return ir.Parallel((*rest, *tiles), work)


@attrs.frozen
class Row:
    """An array with a row for each iteration, which starts at `start`, and its turned copy."""

    start: ir.Load
    copy: ir.Array
    read: bool
    written: bool


@attrs.frozen
class ShortRows:
    """`SHORT` iterations in step, on copies of their rows. All inner loops are `length` long."""

    length: ir.Expr
    rows: tuple[Row, ...]
    lanes: cpu_lanes.Lanes


def short_rows(axis: ir.Range, body: ir.Body) -> ShortRows | None:
    """For a loop over rows, such as softmax, that may turn out to have few elements in each."""
    inner = ir.find(body, ir.Range)
    if len({(each.start, each.stop) for each in inner}) != 1 or ir.find(body, ir.Exit, ir.Atomic):
        return None
    if inner[0].start != ir.index(0) or not isinstance(inner[0].stop, ir.Uniform):
        return None
    along, own = {each.index for each in inner}, cpu_loops.declared(body)
    heads: dict[ir.Array, set[tuple[ir.Expr, ...] | None]] = {}
    for access in ir.accesses(body):
        array, index = access.array, access.index
        fits = index[-2:-1] == (axis.index,) and index[-1] in along and _turnable(array)
        fits = (
            fits
            and array.unit_axis == len(index) - 1
            and cpu_loops.steady(index[:-2], own | {axis.index})
        )
        heads.setdefault(array, set()).add(index[:-2] if fits else None)
    first, written = cpu_lanes.first_of(axis.index), ir.written(body)
    certain = {load.array for load in _swept(body)}
    rows = {
        array: Row(
            ir.Load(array, (*head, first, ir.index(0))),
            _copy_of(array, SHORT, SHORT),
            read=not _filled(body, array),
            written=array in written,
        )
        for array, (head, *others) in heads.items()
        if head is not None and not others and array in certain
    }
    if not 0 < len(rows) <= 4:
        return None
    lanes = cpu_lanes.across(
        axis, _on_copies(body, rows, integer("subtract", axis.index, first)), SHORT, whole=True
    )
    return None if lanes is None else ShortRows(inner[0].stop, tuple(rows.values()), lanes)


def _swept(body: ir.Body) -> list[ir.Access]:
    """The accesses that inner loops make at every turn, so that whole rows are in range."""
    loops = (each for each in body if isinstance(each, ir.For | ir.Parallel | ir.Reduce))
    turns = [statement for loop in loops for statement in loop.body]
    stores = [statement for statement in turns if isinstance(statement, ir.Store)]
    return [*cpu_loops.unconditional_loads(tuple(turns)), *stores]


def _filled(body: ir.Body, array: ir.Array) -> bool:
    """Whether all of the row is overwritten, and no element is read before it has been."""

    def touches(tree: Any) -> list[ir.Access]:
        return [access for access in ir.accesses(tree) if access.array == array]

    loop = next(statement for statement in body if touches(statement))
    first, *others = touches(loop)
    if not isinstance(first, ir.Store) or not any(first is access for access in _swept((loop,))):
        return False
    return all(access.index == first.index for access in others)


def _on_copies(body: ir.Body, rows: Mapping[ir.Array, Row], lane: ir.Expr) -> ir.Body:
    def rule(node: ir.Node) -> Any:
        match node:
            case ir.Load() | ir.Store() if node.array in rows:
                return attrs.evolve(node, array=rows[node.array].copy, index=(node.index[-1], lane))
            case ir.Parallel(axes, inner):
                for each in reversed(axes):
                    inner = (ir.For(each, inner),)
                return inner
        return node

    result: ir.Body = ir.rewrite(body, rule)
    return result
