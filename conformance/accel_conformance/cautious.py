"""Rewrites a program for inputs on which a branch or an index falls inside a radius.

A lane that is unsure of a condition takes both branches, and whatever it changes there becomes
undecided. Where it is unsure which element to write or when to stop, the whole launch is lost.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from accel_conformance import intervals as iv
from accel_sdk import ir

LOST = ir.Array("launch lost", ir.BOOL, ())

OPERATIONS: dict[str, Callable[..., Any]] = {
    "may be": lambda truth: iv.exactly(truth["high"]),
    "may not be": lambda truth: iv.exactly(~truth["low"]),
    "unsure": lambda numbers: iv.exactly(~iv.is_exact(numbers)),
    "spoiled": lambda numbers, where: iv.spoiled(numbers, where["low"]),
}

_FALSE, _TRUE = ir.Const(np.False_), ir.Const(np.True_)
_GIVE_UP = ir.Store(LOST, (), _TRUE)


def _test(op: str, value: ir.Expr) -> ir.Expr:
    return ir.Apply(op, (value,), ir.BOOL)


def _either(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return b if a == _FALSE else ir.Apply("bitwise_or", (a, b), ir.BOOL)


def _unsure(values: Iterable[ir.Expr]) -> ir.Expr:
    tests = [_test("unsure", value) for value in values]
    return functools.reduce(_either, tests) if tests else _FALSE


def _spoiled(value: ir.Expr, where: ir.Expr) -> ir.Expr:
    return value if where == _FALSE else ir.Apply("spoiled", (value, where), value.dtype)


def _doubt_loads(node: Any) -> Any:
    match node:
        case ir.Load(index=index):
            return _spoiled(node, _unsure(index))
        case ir.Sample(origin=ir.Apply(args=(ir.Load() as origin, unsure))):  # as left above
            return _spoiled(attrs.evolve(node, origin=origin), unsure)
    return node


class _Rewriter:
    def __init__(self) -> None:
        self.names = (ir.Var(f"doubt {n}", ir.BOOL) for n in itertools.count())

    def block(self, body: ir.Body, doubt: ir.Expr, left: dict[str, ir.Var]) -> ir.Body:
        """`doubt` says if a lane may not be here, and `left` if it may have left each block."""
        return tuple(new for statement in body for new in self.statement(statement, doubt, left))

    def statement(self, node: ir.Stmt, doubt: ir.Expr, left: dict[str, ir.Var]) -> ir.Body:
        match node:
            case ir.Assign(value=value) | ir.Yield(value):
                return (attrs.evolve(node, value=_spoiled(value, doubt)),)
            case ir.Store(index=index, value=value) | ir.Atomic(index=index, value=value):
                write = attrs.evolve(node, value=_spoiled(value, doubt))
                return (ir.If(_unsure(index), (_GIVE_UP,), (write,)),)
            case ir.If(condition, then, otherwise):
                truth, unsure = next(self.names), next(self.names)
                inner = _either(doubt, unsure)
                return (
                    ir.Let(truth, condition),
                    ir.Let(unsure, _test("unsure", truth)),
                    ir.If(_test("may be", truth), self.block(then, inner, left)),
                    ir.If(_test("may not be", truth), self.block(otherwise, inner, left)),
                )
            case ir.Exit(label) if label in left:
                return (ir.If(doubt, (ir.Assign(left[label], _TRUE),), (node,)),)
            case ir.Exit():
                return ir.If(doubt, (_GIVE_UP,)), node
            case ir.Block(label, body):
                gone = next(self.names)
                inside = self.block(body, _either(doubt, gone), left | {label: gone})
                return ir.Let(gone, _FALSE), ir.Block(label, inside)
            case ir.Loop(body):  # a lane that stayed in case it had not left might never end
                return (ir.Loop(self.block(body, doubt, {})),)
            case ir.For() | ir.Parallel() | ir.Reduce():
                return self.loop(node, doubt, left if isinstance(node, ir.For) else {})
        return (node,)

    def loop(
        self, node: ir.For | ir.Parallel | ir.Reduce, doubt: ir.Expr, left: dict[str, ir.Var]
    ) -> ir.Body:
        unsure = _unsure(ir.operands(node))

        def emptied(axis: ir.Range) -> ir.Range:
            if isinstance(axis.stop, ir.Const | ir.Uniform) and axis.start == ir.index(0):
                return axis
            ends = (ir.Select(unsure, ir.index(0), end) for end in (axis.start, axis.stop))
            return ir.Range(axis.index, *ends)

        body = self.block(node.body, doubt, left)
        if isinstance(node, ir.For):
            node = ir.For(emptied(node.axis), body)
        else:
            node = attrs.evolve(node, axes=tuple(map(emptied, node.axes)), body=body)
        return ir.If(unsure, (_GIVE_UP,)), node


def rewritten(program: ir.Program) -> ir.Program:
    """`program`, with `LOST` as one more array."""
    body = _Rewriter().block(ir.rewrite(program.body, _doubt_loads), _FALSE, {})
    return attrs.evolve(program, arrays=(*program.arrays, LOST), body=body)
