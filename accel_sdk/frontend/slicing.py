"""Cuts a loop's body down to the statements that some result needs, so that it can run alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.ownership import Ownership, declared, disjoint

_TRUE = ir.Const(np.True_)


def sliced(body: ir.Body, wanted: Collection[ir.Var | ir.Array]) -> ir.Body:
    """What it takes to assign these variables and write these arrays."""
    private = {local.array for local in ir.find(body, ir.Local)}
    needed: set[Any] = set(wanted)

    def keep(node: Any) -> Any:
        match node:
            case ir.Let(subject) | ir.Assign(subject) | ir.Reduce(subject) | ir.Local(subject):
                return node if subject in needed else ()
            case ir.Store(array=array) | ir.Atomic(array=array):
                return node if array in needed else ()
            case ir.Block() if _has_effect(node):
                needed.add(node.label)
            case ir.Exit(label):
                return node if label in needed else ()
            case ir.If(_, (), ()) | ir.For(_, ()) | ir.Parallel(_, ()) | ir.Loop(()) | ir.Block():
                return ()
        return node

    while True:
        count, kept = len(needed), ir.rewrite(body, keep)
        needed.update(ir.find(kept, ir.Var))
        needed.update(load.array for load in ir.find(kept, ir.Load) if load.array in private)
        if len(needed) == count:
            result: ir.Body = kept
            return result


def _has_effect(block: ir.Block) -> bool:
    effects = ir.find(block, ir.Let, ir.Assign, ir.Store, ir.Atomic, ir.Yield)
    return bool(effects) or may_leave(block)


def may_leave(tree: Any) -> bool:
    """Whether it has an exit from a block around it."""
    labels = {block.label for block in ir.find(tree, ir.Block)}
    return any(exit.label not in labels for exit in ir.find(tree, ir.Exit))


def renamed(tree: Any, fresh: Callable[[str], str]) -> Any:
    """A copy, with new names for all that it declares."""
    own: list[Any] = [*declared(tree), *(local.array for local in ir.find(tree, ir.Local))]
    own.sort(key=lambda old: old.name)
    names: dict[Any, Any] = {old: attrs.evolve(old, name=fresh(old.name)) for old in own}
    names |= {block.label: fresh(block.label) for block in ir.find(tree, ir.Block)}

    def rule(node: Any) -> Any:
        for field in ("array", "label"):
            if (old := getattr(node, field, None)) in names:
                return attrs.evolve(node, **{field: names[old]})
        return names.get(node, node) if type(node) is ir.Var else node

    return ir.rewrite(tree, rule)


def orders(body: ir.Body, loads: Collection[ir.Load]) -> set[str]:
    """How these loads stand to the writes of their arrays in one iteration: some may come "before"
    one, and some "after"."""
    private = {local.array for local in ir.find(body, ir.Local)}
    sites = {load.site for load in loads if load.array not in private}
    found = set()
    pairs = list(itertools.combinations(ir.accesses(body), 2))
    for loop in ir.find(body, ir.For, ir.Loop, ir.Parallel):  # where the last precedes the first
        pairs += itertools.combinations(reversed(ir.accesses(loop.body)), 2)
    for first, second in pairs:
        if first.array == second.array and not disjoint(first.index, second.index):
            for order, load, write in (("before", first, second), ("after", second, first)):
                if type(load) is ir.Load and load.site in sites and type(write) is not ir.Load:
                    found.add(order)
    return found


def forwarded(known: Ownership, fresh: Callable[[str], str]) -> ir.Body:
    """The loop's body, with what an iteration writes to its few own elements held in variables.

    Those arrays are then read as they were before the loop, and are not written at all.
    """
    loop, slots = known.loop, {}
    own = [axis.index for axis in loop.axes]
    nested = ir.written(tuple(ir.find(loop.body, ir.Parallel)))  # these assign no outer variable
    for array in sorted(ir.written(loop) - nested, key=lambda array: array.name):
        accesses = [access for access in ir.accesses(loop.body) if access.array == array]
        indices = list(dict.fromkeys(known.resolved(access.index) for access in accesses))
        if (
            array.space == "argument"
            and array.dtype != np.float16
            and not any(isinstance(access, ir.Atomic) for access in accesses)
            and all(known.depends_only_on(index, own) for index in indices)
            and all(disjoint(*pair) for pair in itertools.combinations(indices, 2))
        ):
            for index in indices:
                stored = ir.Var(fresh(f"{array.name}_stored"), ir.BOOL)
                slots[array, index] = stored, ir.Var(fresh(f"{array.name}_new"), array.dtype)

    def rule(node: Any) -> Any:
        if isinstance(node, ir.Access) and (
            slot := slots.get((node.array, known.resolved(node.index)))
        ):
            stored, value = slot
            if isinstance(node, ir.Load):
                return ir.Select(stored, value, node)
            return ir.Assign(value, node.value), ir.Assign(stored, _TRUE)
        return node

    lets = [ir.Let(var, ir.Const(var.dtype.type(0))) for slot in slots.values() for var in slot]
    return (*lets, *ir.rewrite(loop.body, rule))
