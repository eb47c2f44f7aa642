"""How a loop walks through memory."""

from __future__ import annotations

from collections.abc import Sequence

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.analysis.effects import accesses, dependents, variables
from accel_sdk.ir.tree import Tree, walk


def along_memory(tree: Tree, index: ir.Var) -> list[ir.Access]:
    """The accesses that move along their array's unit axis as `index` advances."""
    moving = dependents(tree, [index])
    return [
        access
        for access in accesses(tree)
        if (unit := access.array.unit_axis) is not None and moving & variables(access.index[unit])
    ]


def across_memory(tree: Tree, index: ir.Var) -> list[ir.Access]:
    """The accesses that move along some other axis of an array that has a unit axis."""
    moving = dependents(tree, [index])
    return [
        access
        for access in accesses(tree)
        if (unit := access.array.unit_axis) is not None
        and moving & variables(access.index[:unit] + access.index[unit + 1 :])
    ]


def collapsible(axes: Sequence[ir.Range], body: ir.Body) -> list[ir.Array] | None:
    """The arrays that must be dense for `axes` to run as one, or None if they cannot."""
    if len(axes) == 1 or any(axis.start != ir.index(0) for axis in axes):
        return None
    indices = tuple(axis.index for axis in axes)
    flat: ir.Expr = indices[0]
    for axis in axes[1:]:
        scaled = ir.Apply("multiply", (flat, axis.stop), ir.INDEX)
        flat = ir.Apply("add", (scaled, axis.index), ir.INDEX)
    whole = [a for a in accesses(body) if a.index == indices and a.array.space == "argument"]
    nodes = list(walk(body))
    accounted = len(whole) + nodes.count(flat)
    if any(nodes.count(index) != accounted for index in indices):
        return None
    return list(dict.fromkeys(access.array for access in whole))
