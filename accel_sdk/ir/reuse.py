"""Spares a row its second evaluation of a costly function, as in softmax's two `exp`s."""

import attrs

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.analysis.effects import accesses, assigned, written
from accel_sdk.ir.primitives import PRIMITIVES
from accel_sdk.ir.tree import find, replace, rewrite_statements, walk


def reuse(program: ir.Program) -> ir.Program:
    """The program, changed so that it computes some costly terms once and not twice.

    A reduction leaves them in the elements that a later loop overwrites anyway, as with the
    exponentials of a softmax. That trades arithmetic for a store and a load, which pays where the
    row is still in the cache.
    """

    def rule(node: ir.Parallel) -> ir.Parallel:
        if find(node.body, ir.Exit):
            return node
        body = list(node.body)
        for later, loop in enumerate(body):
            for earlier in reversed(range(later) if isinstance(loop, ir.Parallel) else ()):
                if pair := _share(body[earlier], loop, node):
                    body[earlier], body[later] = pair
                    break
        return ir.Parallel(node.axes, tuple(body))

    return attrs.evolve(program, body=rewrite_statements(program.body, ir.Parallel, rule))


def _share(first: ir.Stmt, second: ir.Stmt, outer: ir.Parallel) -> tuple[ir.Stmt, ir.Stmt] | None:
    match first, second:
        case ir.Reduce(axes=(a,), body=[ir.Yield(term)]), ir.Parallel([b], [ir.Store() as store]):
            own = {b.index, *(axis.index for axis in outer.axes)}
        case _:
            return None
    if (a.start, a.stop) != (b.start, b.stop) or not {b.index} <= set(store.index) <= own:
        return None
    if sum(access.array == store.array for access in accesses(outer.body)) > 1:
        return None
    term, changing = replace(term, a.index, b.index), written(outer.body)
    for shared in reversed(find(term, ir.Apply)):  # the largest first
        if (
            shared.dtype == store.array.dtype
            and shared in walk(store.value)
            and any(PRIMITIVES[part.op].ulp for part in find(shared, ir.Apply))
            and not any(load.array in changing for load in find((shared, b), ir.Load))
            and assigned(outer.body).isdisjoint(find((shared, b), ir.Var))
        ):
            stored = ir.Load(store.array, store.index)
            term, last = replace((term, store), shared, stored)
            body = replace((attrs.evolve(store, value=shared), ir.Yield(term)), b.index, a.index)
            return attrs.evolve(first, body=body), ir.Parallel((b,), (last,))
    return None
