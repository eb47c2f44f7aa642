"""Keeps an element that a serial loop accumulates into in a variable instead."""

from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import traits
from accel_sdk.passes.names import Names
from accel_sdk.passes.remarks import remark


def _accumulator(loop: ir.For) -> ir.Store | None:
    """A store to an element that the loop also reads, and that is all it uses of its array."""
    if effects.escapes(loop.body) or ir.find(loop.body, ir.Parallel, ir.Sample):
        return None
    changing, uses = effects.declared(loop) | effects.assigned(loop), ir.accesses(loop.body)
    for store in ir.find(loop.body, ir.Store):
        array = store.array
        if array.space != "argument" or array.dtype == np.float16:
            continue
        own = [use for use in uses if use.array == array]
        alike = all(use.index == store.index for use in own)
        if alike and {type(use) for use in own} == {ir.Load, ir.Store}:
            if effects.is_invariant(store.index, changing):
                return store
    return None


def _promoted(loop: ir.For, before: list[ir.Stmt], names: Names) -> ir.Body | None:
    """It takes the last of `before` too, if that gives the element its first value."""
    if not (store := _accumulator(loop)):
        return None
    array, index = store.array, store.index
    if any(load.array == array for load in ir.find(loop.axis, ir.Load)):
        return None
    last = before[-1] if before else None
    first = (
        last if isinstance(last, ir.Store) and (last.array, last.index) == (array, index) else None
    )
    if not first and (array, index) not in effects.certain(loop.body, ir.Store):
        return None  # the element might not exist, or might be another iteration's
    var = names.var(f"{array.name}_item", array.dtype)

    def rule(node: Any) -> Any:
        if isinstance(node, ir.Load | ir.Store) and node.array == array:
            return var if isinstance(node, ir.Load) else ir.Assign(var, node.value)
        return node

    remark(loop.axis, f"it keeps its element of `{array.name}` in a register")
    body = (
        ir.Let(var, first.value if first else ir.Load(array, index, store.site)),
        attrs.evolve(loop, body=ir.rewrite(loop.body, rule)),
        attrs.evolve(first or store, value=var),
    )
    if first:
        before.pop()
        return body
    return (ir.If(apply("less", loop.axis.start, loop.axis.stop), body),)


def promote(body: ir.Body, names: Names) -> ir.Body:
    """Across as many loops as it can."""
    result: list[Any] = []
    for statement in body:
        if isinstance(statement, ir.For) and (promoted := _promoted(statement, result, names)):
            result += promote(promoted, names)
            continue
        nested: Any = {n: promote(getattr(statement, n), names) for n in traits(statement).bodies}
        result.append(attrs.evolve(statement, **nested) if nested else statement)
    return body if tuple(result) == body else tuple(result)
