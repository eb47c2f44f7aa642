"""Reshapes loops so that the innermost one runs along memory with no other loop inside it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from accel_sdk import ir
from accel_sdk.codegen import sums

_JAM, _MAX_JAMMED = 8, 12  # turns at a time, and the nodes of each
LOOPS = (ir.For, ir.Loop, ir.Reduce, ir.Parallel)
_MAX_TURNS, _MAX_UNROLLED = 32, 2000  # iterations of a loop that is written out, and its nodes


def integer(op: str, a: ir.Expr, b: ir.Expr) -> ir.Apply:
    return ir.Apply(op, (a, b), ir.PRIMITIVES[op].result or a.dtype)


def variables(tree: Any) -> set[ir.Var]:
    return set(ir.find(tree, ir.Var))


def declared(tree: Any) -> set[ir.Var]:
    indices = {axis.index for axis in ir.find(tree, ir.Range)}
    return indices | {node.var for node in ir.walk(tree) if isinstance(node, ir.Let | ir.Reduce)}


def steady(tree: Any, moving: set[ir.Var]) -> bool:
    """Whether a value depends on neither memory nor any of `moving`."""
    return not variables(tree) & moving and not ir.find(tree, ir.Load)


def costly(node: ir.Node) -> bool:
    return isinstance(node, ir.Apply) and bool(
        ir.PRIMITIVES[node.op].ulp or node.op == "random_bits"
    )


def escapes(tree: Any) -> bool:
    """Whether an exit leaves `tree`."""
    inside = {block.label for block in ir.find(tree, ir.Block)}
    return any(exit.label not in inside for exit in ir.find(tree, ir.Exit))


def straight(body: ir.Body) -> bool:
    """Whether a loop around `body` could be vectorised, with its branches as masks."""
    return not ir.find(body, *LOOPS, ir.Atomic) and not escapes(body)


def following(body: ir.Body, seeds: Iterable[ir.Var]) -> set[ir.Var]:
    """`seeds`, and the variables that `body` declares from them."""
    found = set(seeds)
    for let in ir.find(body, ir.Let):
        if found & variables(let.value):
            found.add(let.var)
    return found


def serial(reduce: ir.Reduce) -> ir.Body:
    """A reduction as a plain loop. None may be left inside it."""
    result = reduce.var
    empty = ir.Const(ir.identity(reduce.op, reduce.dtype))
    best, term = (ir.Var(f"{result.name} {part}", reduce.dtype) for part in ("best", "term"))
    wins = ir.Var(f"{result.name} wins", ir.BOOL)

    def rule(node: ir.Node) -> Any:
        if not isinstance(node, ir.Yield):
            return node
        if reduce.op in ir.PRIMITIVES:
            return ir.Assign(result, ir.Apply(reduce.op, (result, node.value), reduce.dtype))
        position = integer("subtract", reduce.axes[0].index, reduce.axes[0].start)
        return (
            ir.Let(term, node.value),
            ir.Let(wins, beats(reduce.op, term, best)),
            ir.Assign(best, ir.Select(wins, term, best)),
            ir.Assign(result, ir.Select(wins, position, result)),
        )

    body = ir.rewrite(reduce.body, rule)
    for axis in reversed(reduce.axes):
        body = (ir.For(axis, body),)
    if reduce.op in ir.PRIMITIVES:
        return ir.Let(result, empty), *body
    return ir.Let(result, ir.index(0)), ir.Let(best, empty), *body


def serial_in_blocks(reduce: ir.Reduce) -> ir.Body:
    """Like `serial`, with a partial sum for each block of a long axis."""
    if not any(sums.is_long(reduce, axis) for axis in reduce.axes):
        return serial(reduce)
    zero, length = ir.Const(reduce.dtype.type(0)), ir.index(sums.BLOCK)

    def nest(total: ir.Var, axes: tuple[ir.Range, ...]) -> ir.Body:
        if not axes:
            return serial(ir.Reduce(total, "add", reduce.dtype, (), reduce.body))[1:]
        axis, name = axes[0], axes[0].index.name
        if not sums.is_long(reduce, axis):
            return (ir.For(axis, nest(total, axes[1:])),)
        block, begin, end, start, stop = (
            ir.Var(f"{name} sum {hint}", ir.INDEX)
            for hint in ("block", "begin", "end", "start", "stop")
        )
        part = ir.Var(f"{name} part", reduce.dtype)
        turn = (
            ir.Let(begin, integer("add", start, integer("multiply", block, length))),
            ir.Let(end, integer("add", begin, integer("minimum", _span(begin, stop), length))),
            ir.Let(part, zero),
            ir.For(ir.Range(axis.index, begin, end), nest(part, axes[1:])),
            ir.Assign(total, ir.Apply("add", (total, part), reduce.dtype)),
        )
        rounded_up = integer("add", _span(start, stop), ir.index(sums.BLOCK - 1))
        blocks = ir.Range(block, ir.index(0), integer("floor_divide", rounded_up, length))
        return ir.Let(start, axis.start), ir.Let(stop, axis.stop), ir.For(blocks, turn)

    return ir.Let(reduce.var, zero), *nest(reduce.var, reduce.axes)


def _span(start: ir.Expr, stop: ir.Expr) -> ir.Expr:
    return integer("subtract", integer("maximum", stop, start), start)


def beats(op: str, term: ir.Expr, best: ir.Expr) -> ir.Expr:
    """Whether a search prefers `term` to an earlier `best`: the first NaN beats all."""
    held = ir.Apply("less_equal" if op == "argmax" else "greater_equal", (term, best), ir.BOOL)
    if term.dtype.kind == "f":
        held = ir.Apply("bitwise_or", (held, ir.Apply("isnan", (best,), ir.BOOL)), ir.BOOL)
    return ir.Apply("invert", (held,), ir.BOOL)


def _turns(axis: ir.Range) -> range | None:
    match axis:
        case ir.Range(_, ir.Const(start), ir.Const(stop)):
            return range(start, stop)
    return None


def unrolled(body: ir.Body) -> ir.Body:
    """With its short literal loops written out, which PoCL does not do before it vectorises."""

    def rule(node: ir.Node) -> Any:
        if not isinstance(node, ir.For | ir.Reduce) or ir.find(node.body, *LOOPS):
            return node
        count = 1
        for axis in (node.axis,) if isinstance(node, ir.For) else node.axes:
            turns = _turns(axis)
            count *= _MAX_TURNS + 1 if turns is None else max(turns.stop - turns.start, 1)
        if count > _MAX_TURNS or count * len(list(ir.walk(node.body))) > _MAX_UNROLLED:
            return node
        if isinstance(node, ir.Reduce):
            return unrolled(serial(node))
        index, turns = node.axis.index, _turns(node.axis) or range(0)
        copies = (ir.replace(node.body, index, ir.index(turn)) for turn in turns)
        return tuple(ir.Block(f"turn {index.name}", copy) for copy in copies)

    result: ir.Body = ir.rewrite(body, rule)
    return result


def jammed(loop: ir.For) -> ir.Body:
    """A small loop that takes several turns at a time, so that their reads overlap."""
    axis = loop.axis
    small = straight(loop.body) and len(ir.find(loop.body, object)) <= _MAX_JAMMED
    fixed = steady((axis.start, axis.stop), ir.assigned(loop))
    if not small or not fixed or isinstance(axis.stop, ir.Const):
        return (loop,)
    block, times = ir.Var(f"{axis.index.name} block", ir.INDEX), ir.index(_JAM)
    blocks = integer("floor_divide", _span(axis.start, axis.stop), times)
    first = integer("add", axis.start, integer("multiply", block, times))
    turns = (
        ir.replace(loop.body, axis.index, integer("add", first, ir.index(n))) for n in range(_JAM)
    )
    main = tuple(ir.Block(f"turn {axis.index.name}", turn) for turn in turns)
    rest = ir.Range(axis.index, ir.replace(first, block, blocks), axis.stop)
    return ir.For(ir.Range(block, ir.index(0), blocks), main), ir.For(rest, loop.body)


def unconditional_loads(body: ir.Body) -> list[ir.Load]:
    loads = []
    for statement in body:
        if ir.find(statement, ir.Exit):
            break
        if isinstance(statement, ir.Block):
            loads += unconditional_loads(statement.body)
        loads += ir.find(ir.operands(statement), ir.Load)
    return loads
