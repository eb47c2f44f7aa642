"""What Python's syntax tree alone says of statements and expressions."""

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def assigned_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that `nodes` bind, leaving out generators' own."""
    names, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.update(each.id for each in [node.value] if isinstance(each, ast.Name))
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif not isinstance(node, ast.comprehension | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))
    return names


def jumps(body: list[ast.stmt], kind: Any) -> bool:
    """Whether it has a `break` or a `continue` of the loop around it."""
    arms = (arm for each in body if isinstance(each, ast.If) for arm in (each.body, each.orelse))
    return any(isinstance(each, kind) for each in body) or any(jumps(arm, kind) for arm in arms)


def iterated_names(node: ast.AST) -> Iterator[str]:
    """Those whose elements a loop over `node` may go on reading."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Call) and ast.unparse(node.func) in ("range", "parallel")):
        for child in ast.iter_child_nodes(node):
            yield from iterated_names(child)


def indexes_with_target(loop: ast.For) -> bool:
    """Whether the loop's target is a whole index in its body, as in `for i in x: y[i] = 0`."""
    subscripts = (node for node in ast.walk(loop) if isinstance(node, ast.Subscript))
    is_index = ast.unparse(loop.target) in {ast.unparse(node.slice) for node in subscripts}
    return is_index and assigned_names([loop.target]).isdisjoint(assigned_names(loop.body))


def is_total(loop: ast.For | ast.While, name: str) -> bool:
    """Whether the loop uses `name` only as in `name += v` or `name = name + v`."""
    uses = _mentions(loop, name)
    for node in ast.walk(loop):
        match node:
            case ast.AugAssign(ast.Name(own)) if own == name:
                uses -= 1
            case ast.Assign([ast.Name(own)], ast.BinOp(ast.Name(first))) if own == first == name:
                uses -= 2
    return not uses


def has_negated_exponent(op: ast.operator, right: ast.expr) -> bool:
    """As in `2 ** -k` or `2 ** (-2 * k - 1)`, which of Python ints are floats."""
    while isinstance(right, ast.BinOp) and isinstance(right.op, ast.Add | ast.Sub | ast.Mult):
        right = right.left
    return isinstance(op, ast.Pow) and isinstance(getattr(right, "op", None), ast.USub)


def accumulated_name(node: ast.stmt, is_extreme: Callable[[ast.expr], bool]) -> str | None:
    """The `s` of `s += v`, `s -= v`, `s = s + v`, `s = max(s, v)` or `s = min(s, v)`.

    Such a statement only gathers a term into a local, and so has no order. `is_extreme` says
    whether a callee is a maximum or a minimum.
    """
    match node:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub(), value):
            return None if _mentions(value, name) else name
        case ast.Assign([ast.Name(name)], ast.BinOp(_, ast.Add() | ast.Sub()) as value):
            operands = _added(value)
        case ast.Assign([ast.Name(name)], ast.Call(callee, operands, []) as value):
            if not (_mentions(value, name) and is_extreme(callee)):
                return None
        case _:
            return None
    alone = any(isinstance(each, ast.Name) and each.id == name for each in operands)
    return name if alone and _mentions(value, name) == 1 else None


def _mentions(node: ast.AST, name: str) -> int:
    return sum(isinstance(part, ast.Name) and part.id == name for part in ast.walk(node))


def _added(node: ast.expr) -> list[ast.expr]:
    """The terms of a sum that are not subtracted."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _added(left) + _added(right)
        case ast.BinOp(left, ast.Sub()):
            return _added(left)
    return [node]
