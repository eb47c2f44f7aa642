"""What is done for a nest whose parallel loop cannot run in lanes."""

import functools

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import load, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu import outer_loops, strips
from accel_sdk.codegen.cpu.nodes import LINE, CpuContext, Forall, Request
from accel_sdk.codegen.lowering import neutral
from accel_sdk.codegen.nodes import Buffer
from accel_sdk.ir.analysis import cost, dependence, effects
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import operands, rewrite_statements, size
from accel_sdk.passes import guards, jam
from accel_sdk.passes.guards import FAULT
from accel_sdk.passes.loops import hoist_bounds
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import Accumulate, with_yields
from accel_sdk.passes.remarks import remark

_ASSOCIATIVE = "add", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"
_JAM, _MAX_JAMMED = 4, 200  # iterations at a time, and the nodes of each


@rewrites(Accumulate)
def buffer_terms(loop: Accumulate, context: CpuContext) -> ir.Body | None:
    """Terms that take loops of their own are computed a strip at a time, as parallel work."""
    if loop.position or not effects.has_loop(loop.body) or effects.escapes(loop.body):
        return None
    own = ir.find(tuple(map(operands, loop.body)), ir.Apply)
    if not ir.find(loop.body, ir.For, ir.Loop) and not any(map(cost.is_costly, own)):
        return None
    out, (axis,) = Builder(context.names), loop.axes
    with strips.strips(out, axis) as strip:
        terms = out.buffer("terms", loop.dtype, strips.LENGTH, alignment=LINE)
        term, at = context.names.var("term", loop.dtype), context.names.var("at")
        body = with_yields(loop.body, lambda value: (ir.Assign(term, value),))
        kept = ir.Store(terms, (apply("subtract", axis.index, strip.start),), term)
        out.emit(Forall(strip, (ir.Let(term, neutral(loop.op, loop.dtype)), *body, kept)))
        every = ir.Range(at, ir.index(0), out.let("count", sub(strip.stop, strip.start)))
        out.emit(attrs.evolve(loop, axes=(every,), body=(ir.Yield(load(terms, at)),)))
    return out.body


@rewrites(Forall)
def jam_recurrences(loop: Forall, context: CpuContext) -> ir.Body | None:
    """An inner loop that waits for its own last result leaves room for other iterations' loops."""
    if loop.settled or size(loop.body) > _MAX_JAMMED or not jam.can_jam(loop.body):
        return None
    together = jam.Jam(loop.axis.index, loop.body)
    inner = [each for each in together.loops if not effects.has_loop(each.body)]
    waits = [each for each in inner if _is_chain(each)]
    if not waits or any(map(cost.is_costly, ir.find(tuple(waits), ir.Apply))):
        return None
    together.keep_apart([each for each in inner if each not in waits])
    remark(
        loop.axis, f"{_JAM} of its iterations at a time are interleaved through their inner loops"
    )
    whole, rest = jam.in_blocks(ir.For(loop.axis, loop.body), together, _JAM, context.names)
    request = [Request(functools.partial(outer_loops.full_lanes, _JAM))] * loop.outermost
    return *request, whole, attrs.evolve(loop, axis=rest, settled=True)


def _is_chain(loop: ir.For) -> bool:
    """A compiler vectorises a loop that is independent, or that only combines integers."""
    carried = effects.assigned(loop) - effects.declared(loop)
    for update in (each for each in ir.find(loop.body, ir.Assign) if each.var in carried):
        match update.value:
            case ir.Apply(op, args) if op in _ASSOCIATIVE and update.var in args:
                if update.var.dtype.kind != "f":
                    continue
        return True
    return bool(effects.written(loop.body)) and not dependence.is_parallel(loop)


@rewrites(Forall)
def distribute(loop: Forall, context: CpuContext) -> ir.Body | None:
    """Costly functions that follow an iteration's loops get a loop of their own, to vectorise."""
    cut = max((n + 1 for n, each in enumerate(loop.body) if effects.has_loop((each,))), default=0)
    head, tail = loop.body[:cut], loop.body[cut:]
    if loop.settled or not head or not effects.is_vectorisable(tail) or effects.escapes(head):
        return None
    if not any(map(cost.is_costly, ir.find(tail, ir.Apply))) or ir.find(head, ir.Local, Buffer):
        return None
    out, own = Builder(context.names), effects.declared(head)
    with strips.strips(out, loop.axis) as strip:
        at = (apply("subtract", strip.index, strip.start),)
        live = [var for var in dict.fromkeys(ir.find(tail, ir.Var)) if var in own]
        kept = {var: out.buffer("kept", var.dtype, strips.LENGTH, alignment=LINE) for var in live}
        with out.copied():
            out.emit(Forall(strip, (*head, *(ir.Store(a, at, var) for var, a in kept.items()))))
        out.emit(Forall(strip, (*(ir.Let(var, ir.Load(a, at)) for var, a in kept.items()), *tail)))
    return out.body


@rewrites(ir.For)
def buffer_ordered_terms(loop: ir.For, context: CpuContext) -> ir.Body | None:
    """Costly terms of sums are computed a strip at a time in vectors, and then added in order."""
    totals = sorted(effects.assigned(loop) - effects.declared(loop), key=lambda var: var.name)
    if not totals or any(var.dtype.kind != "f" for var in totals) or ir.written(loop) - {FAULT}:
        return None
    plain = guards.unguarded(loop).body
    if not effects.is_vectorisable(plain) or not any(map(cost.is_costly, ir.find(plain, ir.Apply))):
        return None
    terms = {var: context.names.var("term", var.dtype) for var in totals}

    def rule(update: ir.Assign) -> ir.Assign | None:
        match update.value:
            case ir.Apply("add", (total, term)) if total == update.var and total in terms:
                return ir.Assign(terms.pop(update.var), term)  # only once, to keep the order
            case ir.Apply("subtract", (total, term)) if total == update.var and total in terms:
                return ir.Assign(terms.pop(update.var), apply("negative", term))
        return None

    own = dict(terms)
    body = rewrite_statements(loop.body, ir.Assign, rule)
    if effects.variables(body).intersection(totals) or effects.yields(body):
        return None
    bounds, (axis,) = hoist_bounds((loop.axis,), loop.body, context.names)
    out, at = Builder(context.names), context.names.var("at")
    remark(axis, "its terms are computed in vectors, and added in order", "vectors", final=True)
    with strips.strips(out, axis) as strip:
        kept = {var: out.buffer("terms", var.dtype, strips.LENGTH) for var in totals}
        place = (apply("subtract", axis.index, strip.start),)
        empty = (ir.Let(term, neutral("add", term.dtype)) for term in own.values())
        stores = (ir.Store(kept[var], place, term) for var, term in own.items())
        out.emit(ir.For(strip, (*empty, *body, *stores)))
        with out.loop(at, 0, sub(strip.stop, strip.start)):
            out.emit(*(ir.Assign(var, apply("add", var, load(kept[var], at))) for var in totals))
    return *bounds, *out.body
