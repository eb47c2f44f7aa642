"""How a loop walks through memory."""

from collections.abc import Iterator, Sequence

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.analysis.effects import accesses, dependents, variables
from accel_sdk.ir.tree import Tree, walk


def _moved_axes(tree: Tree, index: ir.Var) -> Iterator[tuple[ir.Access, set[int]]]:
    moving = dependents(tree, [index])
    for access in accesses(tree):
        if access.array.unit_axis is not None:
            yield access, {n for n, part in enumerate(access.index) if moving & variables(part)}


def along_memory(tree: Tree, index: ir.Var) -> list[ir.Access]:
    """The accesses that move along their array's unit axis as `index` advances."""
    return [access for access, axes in _moved_axes(tree, index) if access.array.unit_axis in axes]


def across_memory(tree: Tree, index: ir.Var) -> list[ir.Access]:
    """The accesses that move along some other axis of an array that has a unit axis."""
    return [access for access, axes in _moved_axes(tree, index) if axes - {access.array.unit_axis}]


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
