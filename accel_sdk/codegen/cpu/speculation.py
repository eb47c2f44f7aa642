"""Looks through a loop's iterations for rare events, so that it can mostly run without them.

They are failed guards, and operands for which a function has no formula. The look ahead is a
vector loop of its own, with only the statements that its tests need.
"""

from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import both, equal, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.invariants import can_check, within
from accel_sdk.codegen.cpu.nodes import CpuContext, Forall
from accel_sdk.codegen.nodes import Counted, Routine
from accel_sdk.ir.analysis import affine, cost, dependence, effects
from accel_sdk.ir.analysis.locality import across_memory
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, operands, rewrite_statements, size, statements, substitute
from accel_sdk.passes import elementary, guards, slicing
from accel_sdk.passes.loops import hoist_bounds, over
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import Accumulate, opened
from accel_sdk.passes.remarks import remark

_FLAG = np.dtype(np.int32)
_WORK_PER_GATHER = 8  # simple operations, below which a vector loop is no faster


def _noted(flag: ir.Var, test: Any) -> ir.Assign:
    return ir.Assign(flag, apply("bitwise_or", flag, ir.Cast(test, _FLAG)))


def _look_ahead(marked: ir.Body, flag: ir.Var) -> ir.Body | None:
    """What it takes to set `flag`, unless that depends on what the loop itself does."""
    marked = rewrite_statements(marked, ir.Yield, lambda _: ())
    kept = slicing.backward_slice(marked, [flag], private=False)
    if effects.assigned(kept) - effects.declared(kept) - {flag} or effects.escapes(kept):
        return None
    needed, stored = {(load.array, load.index) for load in ir.find(kept, ir.Load)}, set()
    for access in (use for each in statements(marked) for use in effects.own_accesses(each)):
        if not isinstance(access, ir.Load):
            stored.add(access.array)
        elif access.array in stored and (access.array, access.index) in needed:
            return None
    return None if ir.find(kept, ir.Local) else kept


@rewrites(Forall | ir.For | ir.Reduce | Accumulate)
def check_guards_ahead(loop: Any, context: CpuContext) -> ir.Body | None:
    """For an innermost loop that only its guards keep scalar, and that does more than gather."""
    found = [each for each in statements(loop.body) if guards.is_guard(each)]
    if not found or getattr(loop, "settled", False) or len(axes(loop)) > 1:
        return None
    plain = guards.unguarded(loop)
    if not effects.is_vectorisable(plain.body) or not all(
        isinstance(n, ir.Node) for n in ir.walk(plain.body)
    ):
        return None
    if isinstance(loop, ir.For) and not dependence.is_parallel(plain):
        return None
    tested = guards.tested(loop.body)
    gathers = {use for use in ir.accesses(plain.body) if tested.intersection(use.index)}
    if cost.arithmetic(plain.body) < _WORK_PER_GATHER * len(gathers):
        return None
    out, flag = Builder(context.names), context.names.var("fails", _FLAG)
    marked = rewrite_statements(
        loop.body,
        ir.If,
        lambda each: _noted(flag, each.condition) if guards.is_guard(each) else None,
    )
    if (ahead := _look_ahead(marked, flag)) is None:
        return None
    loads = set(ir.find(ahead, ir.Load))
    if any(each.array in context.written or tested.intersection(each.index) for each in loads):
        return None
    lets, loop = opened(loop, context.names) if isinstance(loop, ir.Reduce) else ((), loop)
    bounds, (axis,) = hoist_bounds(axes(loop), loop.body, context.names)
    remark(axis, "its guards are checked ahead, a block of iterations at once")
    out.emit(*lets, *bounds, ir.Let(flag, ir.Const(_FLAG.type(0))))
    with out.copied():
        out.emit(Counted(axis, ahead, hint=context.vectorise()))
    with out.when(equal(flag, 0)), out.copied():
        out.emit(over(loop, axis, _clamped(plain.body, tested if loads else set())))
    with out.otherwise():
        out.emit(
            over(loop, axis, loop.body)
            if isinstance(loop, Accumulate)
            else Counted(axis, loop.body)
        )
    return out.body


def _clamped(body: ir.Body, indices: set[ir.Expr]) -> ir.Body:
    """So that it stays in range even if another thread has changed what was checked."""

    def inside(at: ir.Expr, extent: ir.Expr) -> ir.Expr:
        sides = (ir.Cast(side, np.dtype(np.uint64)) for side in (at, sub(extent, 1)))
        return ir.Cast(apply("minimum", *sides), ir.INDEX) if at in indices else at

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.Access):
            return node
        return attrs.evolve(node, index=tuple(map(inside, node.index, node.array.shape)))

    clamped: ir.Body = ir.rewrite(body, rule)
    return clamped


@rewrites(Counted)
def speculate_loads(loop: Counted, context: CpuContext) -> ir.Body | None:
    """There is no masked load of every nth element. If all exist, it can leave its branch."""
    if not loop.is_vectorised or not effects.is_vectorisable(loop.body):
        return None
    axis, own = loop.axis, effects.declared(loop.body) | effects.assigned(loop.body)
    values: dict[ir.Var, ir.Expr] = {}
    for let in loop.body:
        if isinstance(let, ir.Let) and let.var.dtype == ir.INDEX and size(let.value) < 16:
            if (
                let.var not in effects.assigned(loop.body)
                and not effects.variables(let.value) & own
            ):
                values[let.var] = let.value
    certain, written, held = effects.certain(loop.body, ir.Load), ir.written(loop.body), {}
    for load in dict.fromkeys(across_memory(loop.body, axis.index)):
        if (
            not isinstance(load, ir.Load)
            or load.array in written
            or not can_check(load, context.indices)
        ):
            continue
        index = substitute(load.index, values)
        if (load.array, load.index) not in certain and effects.is_invariant(index, own):
            if all(affine.step(at, axis.index, ()) in (0, 1) for at in index):
                held[load] = ir.Let(
                    context.names.var(load.array.name, load.dtype), ir.Load(load.array, index)
                )
    if not held or any(load.dtype == np.float16 for load in held):
        return None
    ends = (
        ir.replace(let.value, axis.index, at)
        for let in held.values()
        for at in (axis.start, sub(axis.stop, 1))
    )
    body = substitute(loop.body, {load: let.var for load, let in held.items()}, ir.Load)
    fast = context.names.copy(attrs.evolve(loop, body=(*held.values(), *body)))
    return (ir.If(both(*map(within, ends)), (fast,), (attrs.evolve(loop, hint=None),)),)


@rewrites(Counted)
def expand_functions(loop: Counted, context: CpuContext) -> ir.Body | Counted | None:
    """A library's functions are calls, which do not vectorise."""
    if not loop.is_vectorised or not effects.is_vectorisable(loop.body):
        return None
    calls = list(filter(context.has_formula, ir.find(loop.body, ir.Apply)))
    if not any(map(elementary.failure, calls)):
        return (
            attrs.evolve(loop, body=elementary.expand(loop.body, context.has_formula))
            if calls
            else None
        )
    out, flag = Builder(context.names), context.names.var("rare", _FLAG)

    def marked(statement: ir.Stmt) -> ir.Body:
        own = filter(context.has_formula, ir.find(operands(statement), ir.Apply))
        tests = filter(None, map(elementary.failure, own))
        return *(_noted(flag, test) for test in tests), statement

    if ir.find(loop.body, Routine) or not all(
        isinstance(s, ir.Stmt) for s in statements(loop.body)
    ):
        return None
    if (ahead := _look_ahead(rewrite_statements(loop.body, object, marked), flag)) is None:
        return None
    out.emit(ir.Let(flag, ir.Const(_FLAG.type(0))))
    with out.copied():
        out.emit(attrs.evolve(loop, body=elementary.expand(ahead, context.has_formula)))
    with out.when(equal(flag, 0)), out.copied():
        out.emit(attrs.evolve(loop, body=elementary.expand(loop.body, context.has_formula)))
    with out.otherwise():
        out.emit(attrs.evolve(loop, hint=None))
    return out.body
