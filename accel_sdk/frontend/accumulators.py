"""Recognises the statements that only gather a term into a local, and so have no order."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from accel_sdk.frontend.callees import Builtin, meaning

_EXTREMES = ("max", "min", "maximum", "minimum")


def accumulated_name(node: ast.stmt, evaluate: Callable[[ast.expr], Any]) -> str | None:
    """The `s` of `s += v`, `s -= v`, `s = s + v`, `s = max(s, v)` or `s = min(s, v)`."""
    match node:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub(), value):
            return None if _mentions(value, name) else name
        case ast.Assign([ast.Name(name)], ast.BinOp(_, ast.Add() | ast.Sub()) as value):
            operands = _added(value)
        case ast.Assign([ast.Name(name)], ast.Call(callee, operands, []) as value):
            called = _mentions(value, name) and meaning(evaluate(callee))
            if not isinstance(called, Builtin) or called.name not in _EXTREMES:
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
