"""How a loop walks through memory, which decides how a GPU's items should share it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from accel_sdk import ir

PACK_BYTES = 16

Wide: TypeAlias = ir.Parallel | ir.Reduce
Element: TypeAlias = tuple[ir.Array, tuple[ir.Expr, ...]]


def escapes(body: ir.Body) -> list[str]:
    """The labels of the blocks around `body` that it may leave."""
    inner = {block.label for block in ir.find(body, ir.Block)}
    labels = dict.fromkeys(exit.label for exit in ir.find(body, ir.Exit))
    return [label for label in labels if label not in inner]


def neighbours(tree: Any, axis: ir.Range) -> int:
    """How many of the accesses in `tree` step through adjacent elements as `axis` advances."""
    moving = {axis.index}
    for let in ir.find(tree, ir.Let):
        if moving.intersection(ir.find(let.value, ir.Var)):
            moving.add(let.var)
    return sum(
        not moving.isdisjoint(ir.find(access.index[access.array.unit_axis], ir.Var))
        for access in ir.accesses(tree)
        if access.array.unit_axis is not None
    )


def coalesced(loop: Wide) -> tuple[ir.Range, ...]:
    """The loop's axes, with the one that runs along memory last."""
    best = max(reversed(loop.axes), key=lambda axis: neighbours(loop.body, axis))
    return (*(axis for axis in loop.axes if axis is not best), best)


def flat_arrays(axes: Sequence[ir.Range], body: ir.Body) -> list[ir.Array] | None:
    """The arrays that must be dense for `axes` to run as one, or None if they cannot."""
    if len(axes) == 1 or any(axis.start != ir.index(0) for axis in axes):
        return None
    indices = tuple(axis.index for axis in axes)
    flat: ir.Expr = indices[0]
    for axis in axes[1:]:
        scaled = ir.Apply("multiply", (flat, axis.stop), ir.INDEX)
        flat = ir.Apply("add", (scaled, axis.index), ir.INDEX)
    whole = [a for a in ir.accesses(body) if a.index == indices and a.array.space == "argument"]
    nodes = list(ir.walk(body))
    accounted = len(whole) + nodes.count(flat)
    if any(nodes.count(index) != accounted for index in indices):
        return None
    return list(dict.fromkeys(access.array for access in whole))


@attrs.frozen
class Pack:
    """An element that successive iterations can load or store several of at once."""

    element: ir.Load
    loaded: bool
    stored: bool


def packs(axis: ir.Range, body: ir.Body) -> list[Pack]:
    """Those that every iteration touches, so that a pack reaches nothing that the loop does not."""
    if ir.find(body, ir.For, ir.Loop, ir.Parallel, ir.Reduce):
        return []
    varying = {axis.index, *ir.assigned(body), *(let.var for let in ir.find(body, ir.Let))}
    accesses, written = ir.accesses(body), ir.written(body)
    touched, overwritten = _certain(body, ir.Load, ir.Store), _certain(body, ir.Store)
    found = []
    for array, index in dict.fromkeys((access.array, access.index) for access in accesses):
        unit = array.unit_axis
        if array.space != "argument" or unit is None or (array, index) not in touched:
            continue
        across = index[:unit] + index[unit + 1 :]
        steady = varying.isdisjoint(ir.find(across, ir.Var)) and not ir.find(across, ir.Load)
        if index[unit] != axis.index or not steady:
            continue
        own = [access for access in accesses if access.array == array]
        if array in written and (
            escapes(body) or any(a.index != index or isinstance(a, ir.Atomic) for a in own)
        ):
            continue
        loaded = (array, index) not in overwritten or any(isinstance(a, ir.Load) for a in own)
        found.append(Pack(ir.Load(array, index), loaded, array in written))
    return found


def lanes(found: Sequence[Pack]) -> int:
    """How many iterations an item takes at once."""
    return PACK_BYTES // max((pack.element.dtype.itemsize for pack in found), default=PACK_BYTES)


def _certain(body: ir.Body, *kinds: type[ir.Load | ir.Store]) -> set[Element]:
    """What `body` loads or stores whichever way it goes."""
    found: set[Element] = set()
    for statement in body:
        own = [*ir.find(ir.operands(statement), ir.Load), statement]
        found |= {(access.array, access.index) for access in own if isinstance(access, kinds)}
        match statement:
            case ir.If(_, then, otherwise):
                found |= _certain(then, *kinds) & _certain(otherwise, *kinds)
            case ir.Block(_, inner):
                found |= _certain(inner, *kinds)
        if escapes((statement,)):
            break
    return found
