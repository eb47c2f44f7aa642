"""Cuts a loop's body down to the statements that some result needs, so that it can run alone."""

import collections
import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.ir.analysis.definitions import Definitions
from accel_sdk.ir.analysis.dependence import any_carried, dependence
from accel_sdk.ir.analysis.effects import escapes, variables
from accel_sdk.ir.analysis.references import Assumptions, by_array, references_in
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.tree import rewrite_statements, unknown
from accel_sdk.passes.names import Names


def backward_slice(
    body: ir.Body,
    wanted: Collection[ir.Var | ir.Array | Fail],
    stores: bool = False,
    private: bool = True,
) -> ir.Body:
    """What it takes to assign these variables, write these arrays and reach these failures.

    Writes to the other arguments that it reads are left out, unless `stores` is set.
    Those to private arrays are kept, unless `private` is cleared.
    A `Fetch` whose result is needed is always kept, so such a slice must not run beside `body`.
    """
    needed: set[Any] = set(wanted)

    def keep(node: Any) -> Any:
        match node:
            case ir.Fetch(var=var) if var in needed:
                return node
            case ir.Reduce(body=inner) if ir.written(inner):  # only needed writes are left in it
                return node
            case ir.Let(subject) | ir.Assign(subject) | ir.Reduce(subject) | ir.Local(subject):
                return node if subject in needed else ()
            case ir.Store(array=array) | ir.Atomic(array=array):
                return node if array in needed else ()
            case Fail():
                return node if node in needed else ()
            case ir.Block() if _has_effect(node):
                needed.add(node.label)
            case ir.Exit(label):
                return node if label in needed else ()
            case ir.If(_, (), ()) | ir.For(_, ()) | ir.Parallel(_, ()) | ir.Loop(()) | ir.Block():
                return ()
            case _ if not isinstance(node, ir.Stmt):
                raise unknown(node)
        return node

    backwards = [(n.var, variables(n.value)) for n in ir.find(body, ir.Let, ir.Assign)[::-1]]
    while True:
        for var, uses in backwards:  # a chain of definitions would else take a round for each link
            needed.update(uses if var in needed else ())
        count, kept = len(needed), rewrite_statements(body, object, keep)
        needed.update(variables(kept))
        loaded = (read.array for read in ir.find(kept, ir.Load, ir.Fetch))
        needed.update(array for array in loaded if stores or (private and array.space == "private"))
        if len(needed) == count:
            return kept


def _has_effect(block: ir.Block) -> bool:
    effects = ir.find(block, ir.Let, ir.Assign, ir.Store, ir.Atomic, ir.Yield, Fail)
    return bool(effects or escapes((block,)))


def drop_unused(body: ir.Body) -> ir.Body:
    """Without the variables that nothing reads. Those with a load stay, as it may fail a guard."""
    mentions, unused = collections.Counter(ir.find(body, ir.Var)), set()
    for let in reversed(ir.find(body, ir.Let)):
        if mentions[let.var] == 1 and not ir.find(let.value, ir.Load):
            unused.add(let.var)
            mentions.subtract(ir.find(let.value, ir.Var))
    return rewrite_statements(body, ir.Let, lambda let: () if let.var in unused else None)


def orders(loop: ir.Parallel, loads: Collection[ir.Load], assumptions: Assumptions) -> set[str]:
    """How these loads stand to the writes of their elements in one iteration: some may come
    "before" one, and some "after"."""
    sites = {load.site for load in loads if load.array.space == "argument"}
    uses, found = list(enumerate(references_in(loop, assumptions))), set()
    reads = [(m, use) for m, use in uses if not use.writes and use.access.site in sites]
    writes = [(n, use) for n, use in uses if use.writes]
    for (m, read), (n, write) in itertools.product(reads, writes):
        if (distances := dependence(read, write)) is not None:
            found.add("before" if m < n else "after")
            if len(distances) > len(loop.axes):  # in an inner loop, the last precedes the first
                return {"before", "after"}
    return found


def forward_stores(loop: ir.Parallel, assumptions: Assumptions, names: Names) -> ir.Parallel | None:
    """The loop with variables in place of its writes to arguments, where each has a few elements.

    It then reads those arguments only as they were before it.
    """
    for array in sorted(ir.written(loop), key=lambda array: array.name):
        if array.space == "argument":
            nested = ir.written(tuple(ir.find(loop.body, ir.Parallel)))  # no variable can leave one
            atomic = any(update.array == array for update in ir.find(loop, ir.Atomic))
            if array in nested or atomic or array.dtype == np.float16:
                return None
            if (body := _forwarded(array, loop, assumptions, names)) is None:
                return None
            loop = ir.Parallel(loop.axes, body)
    return loop


def _forwarded(
    array: ir.Array, loop: ir.Parallel, assumptions: Assumptions, names: Names
) -> ir.Body | None:
    body, known = loop.body, Definitions(loop)
    found = by_array(references_in(loop, assumptions)).get(array.name, [])
    uses = {use: known.resolved(use.access.index) for use in found}
    own = [axis.index for axis in loop.axes]
    if all(known.depends_only_on(index, own) for index in uses.values()):
        pairs = itertools.combinations(uses, 2)
        if any(uses[a] != uses[b] and dependence(a, b) is not None for a, b in pairs):
            return None
        return _in_variables(array, [*dict.fromkeys(uses.values())], known, names)
    # Failing that, each iteration of one inner loop may have elements of its own.
    around = [
        inner
        for inner in ir.find(body, ir.For, ir.Loop)
        if sum(access.array == array for access in ir.accesses(inner.body)) == len(uses)
    ]
    if not around or not isinstance(inner := around[-1], ir.For):
        return None
    if any_carried(by_array(references_in(inner, assumptions)).get(array.name, []), 1):
        return None
    iterations = ir.Parallel((inner.axis,), inner.body)
    if (changed := _forwarded(array, iterations, assumptions, names)) is None:
        return None
    result: ir.Body = ir.replace(body, inner, ir.For(inner.axis, changed))
    return result


def _in_variables(array: ir.Array, indices: list[Any], known: Definitions, names: Names) -> ir.Body:
    """An element is not loaded ahead, as an iteration may never reach it."""
    var, name = names.var, array.name
    slots = {i: (var(f"{name}_stored", ir.BOOL), var(f"{name}_new", array.dtype)) for i in indices}

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.Access) or node.array != array:
            return node
        stored, value = slots[known.resolved(node.index)]
        if isinstance(node, ir.Load):
            return ir.Select(stored, value, node)
        return ir.Assign(value, node.value), ir.Assign(stored, ir.Const(np.True_))

    lets = [ir.Let(var, ir.Const(var.dtype.type(0))) for slot in slots.values() for var in slot]
    return (*lets, *ir.rewrite(known.loop.body, rule))
