"""Puts a value that is used once where it is used, so that the next operation can overwrite it."""

from __future__ import annotations

import collections
from typing import Any

import attrs

from accel_sdk import ir

_MAX_NODES = 100  # of an expression, which is evaluated by recursion


def inline_single_uses(program: ir.Program) -> ir.Program:
    mentions = collections.Counter(ir.find(program.body, ir.Var))

    def fits(earlier: ir.Stmt, later: ir.Stmt) -> bool:
        return (
            isinstance(earlier, ir.Let)
            and isinstance(later, ir.Let | ir.Store | ir.Yield)
            and mentions[earlier.var] == 2  # where it is declared, and in `later`
            and earlier.var in ir.find(later.value, ir.Var)
            and len(ir.find(earlier.value, object)) <= _MAX_NODES
        )

    def rule(node: ir.Node) -> Any:
        if not isinstance(node, ir.Parallel | ir.Reduce):
            return node
        body: list[Any] = []
        for statement in node.body:
            while body and fits(body[-1], statement):
                let = body.pop()
                statement = ir.replace(statement, let.var, let.value)
            body.append(statement)
        return attrs.evolve(node, body=tuple(body))

    return attrs.evolve(program, body=ir.rewrite(program.body, rule))
