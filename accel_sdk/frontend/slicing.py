"""Cuts a loop's body down to the statements that some result needs, so that it can run alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.ownership import Meanings, Ownership, declared, disjoint

_TRUE = ir.Const(np.True_)


def sliced(body: ir.Body, wanted: Collection[ir.Var | ir.Array], stores: bool = False) -> ir.Body:
    """What it takes to assign these variables and write these arrays.

    Writes to the other arguments that it reads are left out, unless `stores` is set.
    """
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

    backwards = [(n.var, ir.find(n.value, ir.Var)) for n in ir.find(body, ir.Let, ir.Assign)[::-1]]
    while True:
        for var, uses in backwards:  # a chain of definitions would else take a round for each link
            needed.update(uses if var in needed else ())
        count, kept = len(needed), ir.rewrite(body, keep)
        needed.update(ir.find(kept, ir.Var))
        loaded = (load.array for load in ir.find(kept, ir.Load))
        needed.update(array for array in loaded if stores or array.space == "private")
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


def forwarded(
    loop: ir.Parallel, meanings: Meanings, fresh: Callable[[str], str]
) -> ir.Parallel | None:
    """The loop with variables in place of its writes to arguments, where each has a few elements.

    It then reads those arguments only as they were before it.
    """
    for array in sorted(ir.written(loop), key=lambda array: array.name):
        if array.space == "argument":
            nested = ir.written(tuple(ir.find(loop.body, ir.Parallel)))  # no variable can leave one
            atomic = any(update.array == array for update in ir.find(loop, ir.Atomic))
            if array in nested or atomic or array.dtype == np.float16:
                return None
            if (body := _forwarded(array, Ownership(loop, meanings), fresh)) is None:
                return None
            loop = ir.Parallel(loop.axes, body)
    return loop


def _uses(tree: Any, array: ir.Array) -> list[ir.Access]:
    return [access for access in ir.accesses(tree) if access.array == array]


def _forwarded(array: ir.Array, known: Ownership, fresh: Callable[[str], str]) -> ir.Body | None:
    body, accesses = known.loop.body, _uses(known.loop.body, array)
    indices = list(dict.fromkeys(known.resolved(access.index) for access in accesses))
    own = [axis.index for axis in known.loop.axes]
    if all(known.depends_only_on(index, own) for index in indices):
        if not all(disjoint(*pair) for pair in itertools.combinations(indices, 2)):
            return None
        return _in_variables(array, indices, known, fresh)
    # Failing that, each turn of one inner loop may have elements of its own.
    around = [
        x for x in ir.find(body, ir.For, ir.Loop) if len(_uses(x.body, array)) == len(accesses)
    ]
    if not around or not isinstance(inner := around[-1], ir.For):
        return None
    turns = Ownership(ir.Parallel((inner.axis,), inner.body), known.meanings)
    if not turns.owns(accesses) or (changed := _forwarded(array, turns, fresh)) is None:
        return None
    result: ir.Body = ir.rewrite(body, lambda n: ir.For(n.axis, changed) if n == inner else n)
    return result


def _in_variables(
    array: ir.Array, indices: list[Any], known: Ownership, fresh: Callable[[str], str]
) -> ir.Body:
    """An element is not loaded ahead, as an iteration may never reach it."""
    slots = {
        index: (
            ir.Var(fresh(f"{array.name}_stored"), ir.BOOL),
            ir.Var(fresh(f"{array.name}_new"), array.dtype),
        )
        for index in indices
    }

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.Access) or node.array != array:
            return node
        stored, value = slots[known.resolved(node.index)]
        if isinstance(node, ir.Load):
            return ir.Select(stored, value, node)
        return ir.Assign(value, node.value), ir.Assign(stored, _TRUE)

    lets = [ir.Let(var, ir.Const(var.dtype.type(0))) for slot in slots.values() for var in slot]
    return (*lets, *ir.rewrite(known.loop.body, rule))
