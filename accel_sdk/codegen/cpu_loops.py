"""Reshapes loops so that the innermost one runs along memory with no other loop inside it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from accel_sdk import ir

LOOPS = (ir.For, ir.Loop, ir.Reduce, ir.Parallel)
_MAX_TURNS, _MAX_UNROLLED = 32, 2000  # iterations of a loop that is written out, and its nodes


def integer(op: str, a: ir.Expr, b: ir.Expr) -> ir.Apply:
    return ir.Apply(op, (a, b), ir.PRIMITIVES[op].result or a.dtype)


def variables(tree: Any) -> set[ir.Var]:
    return set(ir.find(tree, ir.Var))


def declared(tree: Any) -> set[ir.Var]:
    indices = {axis.index for axis in ir.find(tree, ir.Range)}
    return indices | {node.var for node in ir.walk(tree) if isinstance(node, ir.Let | ir.Reduce)}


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
    result, first = reduce.var, reduce.axes[0]
    empty = ir.Const(ir.identity(reduce.op, reduce.dtype))
    best, term = (ir.Var(f"{result.name} {part}", reduce.dtype) for part in ("best", "term"))
    wins = ir.Var(f"{result.name} wins", ir.BOOL)

    def rule(node: ir.Node) -> Any:
        if not isinstance(node, ir.Yield):
            return node
        if reduce.op in ir.PRIMITIVES:
            return ir.Assign(result, ir.Apply(reduce.op, (result, node.value), reduce.dtype))
        position = integer("subtract", first.index, first.start)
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


def along_memory(loop: ir.Parallel, tile_side: int) -> ir.Parallel:
    """With the axis that its arrays run along last, or in tiles where they disagree."""
    last = loop.axes[-1]
    moving = {axis: following(loop.body, [axis.index]) for axis in loop.axes}
    wanted = set()
    for access in ir.accesses(loop.body):
        unit = access.array.unit_axis
        if unit is not None and variables(access.index) & moving[last]:
            along = [axis for axis in loop.axes if variables(access.index[unit]) & moving[axis]]
            wanted.update(along[-1:])
    if len(others := wanted - {last}) != 1 or ir.find(loop.axes, ir.Load):
        return loop
    (other,) = others
    rest = tuple(axis for axis in loop.axes if axis not in (other, last))
    if last not in wanted:
        return ir.Parallel((*rest, last, other), loop.body)
    if not straight(loop.body):
        return loop
    tiles, body, side = [], loop.body, ir.index(tile_side)
    for axis in (last, other):
        tile = ir.Var(f"{axis.index.name} tile", ir.INDEX)
        count = integer("floor_divide", integer("add", axis.stop, ir.index(tile_side - 1)), side)
        tiles.append(ir.Range(tile, ir.index(0), count))
        start = integer("multiply", tile, side)
        stop = integer("minimum", integer("add", start, side), axis.stop)
        body = (ir.For(ir.Range(axis.index, start, stop), body),)
    return ir.Parallel((*rest, *reversed(tiles)), body)
