"""Brings a whole program's loops into the forms that schedules are good at. No bit changes."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis import cost, dependence, effects
from accel_sdk.ir.analysis.contraction import batched
from accel_sdk.ir.analysis.references import by_array, references_in
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_outermost, rewrite_statements, traits
from accel_sdk.passes import accumulators, guards
from accel_sdk.passes.forwarding import forward_stores
from accel_sdk.passes.loops import span
from accel_sdk.passes.pipeline import Context, rewrites
from accel_sdk.passes.remarks import made_parallel, remark

_FEW = 32  # iterations, which are not worth a launch


@rewrites(ir.Block)
def structure_continues(block: ir.Block, context: Context) -> ir.Body | None:
    """What follows `if ...: continue` becomes that branch's other arm."""
    leave = ir.Exit(block.label)

    def structured(body: ir.Body) -> ir.Body:
        for n, each in enumerate(body):
            if isinstance(each, ir.If) and each.then[-1:] == (leave,) and not guards.is_guard(each):
                rest = structured((*each.otherwise, *body[n + 1 :]))
                return *body[:n], ir.If(each.condition, each.then[:-1], rest)
        return body

    if len(ir.find(block, ir.Exit)) > _FEW or ir.find(block, ir.Local):
        return None
    body = structured(block.body)
    return None if block.label in effects.escapes(body) else body


def lower_owned_atomics(body: ir.Body, context: Context) -> ir.Body:
    """An atomic on an element that only one iteration reaches is a plain update.

    A loop inside another parallel one owns nothing, as several of it run at once.
    """
    return rewrite_outermost(body, ir.Parallel | ir.Reduce, _with_plain_updates)


def _with_plain_updates(loop: ir.Parallel | ir.Reduce) -> ir.Stmt:
    if isinstance(loop, ir.Reduce) or ir.find(loop.body, ir.Parallel, ir.Reduce):
        return loop
    if not (scattered := effects.scattered(loop).keys() - effects.fetched(loop)):
        return loop
    uses, depth = by_array(references_in(loop)), len(loop.axes)
    owned = [array for array in scattered if not dependence.any_carried(uses[array.name], depth)]

    def rule(atomic: ir.Atomic) -> ir.Store | None:
        array, index = atomic.array, atomic.index
        if array not in owned:
            return None
        return ir.Store(array, index, apply(atomic.op, ir.Load(array, index), atomic.value))

    return ir.Parallel(loop.axes, rewrite_statements(loop.body, ir.Atomic, rule)) if owned else loop


def _only_loop(loop: ir.For | ir.Parallel) -> ir.For | None:
    """The `For` that is all of its body, with the definitions before that moved inside."""
    *lets, inner = loop.body or (None,)
    if not isinstance(inner, ir.For) or not all(isinstance(each, ir.Let) for each in lets):
        return None
    before: Any = tuple(lets)
    if not effects.is_invariant((inner.axis.start, inner.axis.stop), effects.declared(loop)):
        return None
    if effects.declared(before) & effects.assigned(inner):
        return None
    if {load.array for load in ir.find(before, ir.Load)} & effects.written(inner):
        return None
    return ir.For(inner.axis, (*before, *inner.body))


def _from_zero(loop: ir.For) -> ir.Parallel:
    axis = loop.axis
    if axis.start == ir.index(0):
        return ir.Parallel((axis,), loop.body)
    body = ir.replace(loop.body, axis.index, apply("add", axis.index, axis.start))
    return ir.Parallel(
        (attrs.evolve(axis, start=ir.index(0), stop=span(axis.start, axis.stop)),), body
    )


def parallelise(body: ir.Body, context: Context) -> ir.Body:
    """A `range` loop that is inside no other is parallel, if its iterations are independent."""

    def rule(statement: Any) -> Any:
        if isinstance(statement, ir.If | ir.Block):
            parts = {
                n: parallelise(getattr(statement, n), context) for n in traits(statement).bodies
            }
            return attrs.evolve(statement, **parts)  # type: ignore[arg-type]
        if not isinstance(statement, ir.For) or not cost.is_on_host(statement.axis):
            return statement
        is_short = (cost.constant_trips(statement.axis) or _FEW) < _FEW
        if is_short or ir.find(statement, ir.Parallel, ir.Atomic):
            return statement
        if not dependence.is_parallel(statement):
            return statement
        made_parallel(statement.axis)
        return _from_zero(statement)

    return body if (result := tuple(map(rule, body))) == body else result


@rewrites(ir.Parallel)
def interchange_products(outer: ir.Parallel, context: Context) -> ir.Parallel | None:
    """Where `c[i, j]` takes terms for each `k`, of which all `i` share a part, `k` goes inside `j`.

    Each element then stays in a register for all of its terms.
    """
    owned = effects.dependents(outer.body, [axis.index for axis in outer.axes])

    def rule(loop: ir.For) -> ir.For | None:
        if not (inner := _only_loop(loop)) or effects.has_loop(inner.body):
            return None
        if not cost.is_on_host(loop.axis) or not cost.is_on_host(inner.axis):
            return None
        k, j = (effects.dependents(inner.body, [each.axis.index]) for each in (loop, inner))
        reads = [effects.variables(load.index) for load in ir.find(inner.body, ir.Load)]
        stores = ir.find(inner.body, ir.Store)
        shares = any(used & k and used & j and not used & owned for used in reads)
        if not shares or not stores or not all(effects.is_invariant(s.index, k) for s in stores):
            return None
        if not dependence.is_parallel(
            swapped := ir.For(inner.axis, (ir.For(loop.axis, inner.body),))
        ):
            return None
        remark(loop.axis, "swapped with the loop inside it")
        return swapped

    body = rewrite_statements(outer.body, ir.For, rule)
    return None if body is outer.body else ir.Parallel(outer.axes, body)


def promote_accumulators(body: ir.Body, context: Context) -> ir.Body:
    return accumulators.promote(body, context.names)


def merged(loop: ir.Parallel, may_nest: bool = False) -> ir.Parallel:
    """With the independent `range` loops that are all of its body as more axes."""
    while (
        (inner := _only_loop(loop))
        and cost.is_on_host(inner.axis)
        and dependence.is_parallel(inner)
    ):
        if ir.find(inner, ir.Atomic) or (ir.find(inner, ir.Parallel) and not may_nest):
            break
        more = _from_zero(inner)
        loop = ir.Parallel((*loop.axes, *more.axes), more.body)
    return loop


@rewrites(ir.Parallel)
def merge_nests(loop: ir.Parallel, context: Context) -> ir.Parallel:
    """For a device that needs all the parallel iterations there are."""
    return merged(loop)


def merge_products(body: ir.Body, context: Context) -> ir.Body:
    """Likewise, and nested parallel loops too, where the nest is then one or many products."""

    def rule(loop: ir.Parallel) -> ir.Parallel | None:
        if not ir.find(loop, ir.Reduce):
            return None
        whole = merged(loop, may_nest=True)
        while len(whole.body) == 1 and isinstance(inner := whole.body[0], ir.Parallel):
            if not all(map(cost.is_on_host, inner.axes)):
                break
            whole = merged(ir.Parallel(whole.axes + inner.axes, inner.body), may_nest=True)
        # Matrices of a constant size are small, and better written out.
        is_batch = batched(whole) and not any(map(cost.constant_trips, whole.axes))
        return whole if whole != loop and (ir.contraction(whole) or is_batch) else None

    return rewrite_outermost(body, ir.Parallel, rule)


PASSES = (
    structure_continues,
    parallelise,
    lower_owned_atomics,
    interchange_products,
    promote_accumulators,
    forward_stores,
)
"""What every schedule runs first."""
