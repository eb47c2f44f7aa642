"""Removes the atomics of a reverse sweep that can go with no change to its loops."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.gradients.code import (
    Writer,
    added,
    empty_sum,
    has,
    reads,
    under,
    zero,
)
from accel_sdk.ir.analysis.dependence import any_carried
from accel_sdk.ir.analysis.effects import declarations
from accel_sdk.ir.analysis.references import by_array, references_in
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, rewrite_outermost, rewrite_statements, substitute
from accel_sdk.passes.loops import nest as serial_nest


def uses_by_array(out: Writer, loop: ir.Parallel) -> Any:
    return by_array(references_in(loop, formulas.assumptions(out.w.b.meanings)))


def summed_first(out: Writer, loop: Any) -> ir.Body | None:
    """An inner loop sums what it adds to one element, and adds that once."""
    inner, totals = set(declarations(loop)), dict[Any, ir.Var]()
    before, after = list[ir.Stmt](), list[ir.Stmt]()
    others = {x.array for x in ir.accesses(loop) if type(x) is not ir.Atomic or x.op != "add"}
    if has(loop.body, ir.Exit, Fail):
        return None
    lets: dict[Any, ir.Expr] = {}
    for let in ir.find(loop, ir.Let):
        if let.var.dtype == ir.INDEX and out.is_invariant(let) and isinstance(let.value, ir.Var):
            lets[let.var] = lets.get(let.value, let.value)

    def rule(atomic: ir.Atomic) -> ir.Stmt | None:
        array, index = atomic.array, substitute(atomic.index, lets)
        if array in others or array in inner or array.dtype.kind != "f":
            return None
        if not out.is_invariant(index) or not inner.isdisjoint(reads(index)):
            return None
        if (array, index) not in totals:
            totals[array, index] = total = out.variable(before, "total", empty_sum(array.dtype))
            is_sure = all(map(out.is_inside, index, array.shape))
            tests = [] if is_sure else [apply("not_equal", total, zero(array.dtype))]
            after.extend(under(tests, (attrs.evolve(atomic, index=index, value=total),)))
        return added(totals[array, index], atomic.value)

    body = rewrite_statements(loop.body, ir.Atomic, rule)
    if isinstance(loop, ir.Parallel) and len(totals) > 2:  # each sum would be a loop of its own
        return *before, *serial_nest(loop.axes, body), *after
    return (*before, attrs.evolve(loop, body=body), *after) if totals else None


def plain_where_owned(out: Writer, body: ir.Body, shared: frozenset[str] = frozenset()) -> ir.Body:
    """An addition need not be atomic if no other iteration uses its element."""

    def rule(statement: Any) -> Any:
        if isinstance(statement, ir.Atomic):
            array, index, site = statement.array, statement.index, statement.site
            if type(statement) is ir.Fetch or statement.op != "add" or array.name in shared:
                return statement
            # With the store's own site, `accumulation` would take the pair for an update again.
            own = site and attrs.evolve(site, number=out.w.b.site().number)
            total = apply("add", ir.Load(array, index, own or out.w.b.site()), statement.value)
            return ir.Store(array, index, total, site)
        uses = uses_by_array(out, statement) if has(statement.body, ir.Atomic) else {}
        carried = (name for name, own in uses.items() if any_carried(own, len(axes(statement))))
        inner = plain_where_owned(out, statement.body, shared.union(carried))
        return attrs.evolve(statement, body=inner)

    return rewrite_outermost(body, ir.Atomic | ir.Parallel | ir.Reduce, rule)
