"""Rewrites a program for inputs on which a branch or an index depends on rounding.

A lane that is unsure of a condition takes both branches, and whatever it changes there becomes
undecided. Where it is unsure which element to write or when to stop, the launch is abandoned.
The old value of an atomic is uncertain in the same way, as it depends on the order of the lanes.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from accel_conformance.oracle import intervals as iv
from accel_sdk import ir

ABANDONED = ir.Array("launch abandoned", ir.BOOL, ())

OPERATIONS: dict[str, Callable[..., Any]] = {
    "may be": lambda truth: iv.exactly(truth["high"]),
    "may not be": lambda truth: iv.exactly(~truth["low"]),
    "unsure": lambda intervals: iv.exactly(~iv.is_exact(intervals)),
    "undecided_at": lambda intervals, where: iv.undecided_at(intervals, where["low"]),
}

_FALSE, _TRUE = ir.Const(np.False_), ir.Const(np.True_)
_ABANDON = ir.Store(ABANDONED, (), _TRUE)


def _test(op: str, value: ir.Expr) -> ir.Expr:
    return ir.Apply(op, (value,), ir.BOOL)


def _either(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return b if a == _FALSE else ir.Apply("bitwise_or", (a, b), ir.BOOL)


def _unsure(values: Iterable[ir.Expr]) -> ir.Expr:
    tests = [_test("unsure", value) for value in values]
    return functools.reduce(_either, tests) if tests else _FALSE


def _undecided_at(value: ir.Expr, where: ir.Expr) -> ir.Expr:
    return value if where == _FALSE else ir.Apply("undecided_at", (value, where), value.dtype)


def _mark_loads(node: Any) -> Any:
    match node:
        case ir.Load(index=index):
            return _undecided_at(node, _unsure(index))
        case ir.Sample(origin=ir.Apply(args=(ir.Load() as origin, unsure))):  # as left above
            return _undecided_at(attrs.evolve(node, origin=origin), unsure)
    return node


def spoilable(program: ir.Program) -> dict[ir.Array, ir.Array]:
    """A flag for each array that is given up alone, if it is written at an unsure index.

    That is the usual use of a slot from a counter. The array must be one that nothing reads.
    """
    if not ir.find(program.body, ir.Fetch):
        return {}
    read = {access.array for access in ir.find(program.body, ir.Load, ir.Fetch)}
    unread = ir.written(program.body) - read
    return {a: ir.Array(f"{a.name} spoiled", ir.BOOL, ()) for a in program.arrays if a in unread}


class _Rewriter:
    def __init__(self, flags: dict[ir.Array, ir.Array]) -> None:
        self.flags = flags
        self.names = (ir.Var(f"doubt {n}", ir.BOOL) for n in itertools.count())

    def block(self, body: ir.Body, uncertain: ir.Expr, left: dict[str, ir.Var]) -> ir.Body:
        """A lane may not be here if `uncertain`, and may have left the blocks that `left` says."""
        return tuple(new for node in body for new in self.statement(node, uncertain, left))

    def statement(self, node: ir.Stmt, uncertain: ir.Expr, left: dict[str, ir.Var]) -> ir.Body:
        match node:
            case ir.Assign(value=value) | ir.Yield(value):
                return (attrs.evolve(node, value=_undecided_at(value, uncertain)),)
            case ir.Fetch(index=index, value=value, var=var):
                old = attrs.evolve(var, name=f"{var.name} if sure")
                fetch = attrs.evolve(node, value=_undecided_at(value, uncertain), var=old)
                unknown = ir.Let(var, _undecided_at(ir.Const(var.dtype.type(0)), _TRUE))
                return unknown, ir.If(_unsure(index), (_ABANDON,), (fetch, ir.Assign(var, old)))
            case ir.Store(array, index, value) | ir.Atomic(_, array, index, value):
                write = attrs.evolve(node, value=_undecided_at(value, uncertain))
                give_up = ir.Store(self.flags.get(array, ABANDONED), (), _TRUE)
                return (ir.If(_unsure(index), (give_up,), (write,)),)
            case ir.If(condition, then, otherwise):
                truth, unsure = next(self.names), next(self.names)
                inner = _either(uncertain, unsure)
                return (
                    ir.Let(truth, condition),
                    ir.Let(unsure, _test("unsure", truth)),
                    ir.If(_test("may be", truth), self.block(then, inner, left)),
                    ir.If(_test("may not be", truth), self.block(otherwise, inner, left)),
                )
            case ir.Exit(label) if label in left:
                return (ir.If(uncertain, (ir.Assign(left[label], _TRUE),), (node,)),)
            case ir.Exit():
                return ir.If(uncertain, (_ABANDON,)), node
            case ir.Block(label, body):
                gone = next(self.names)
                inside = self.block(body, _either(uncertain, gone), left | {label: gone})
                return ir.Let(gone, _FALSE), ir.Block(label, inside)
            case ir.Loop(body):  # a lane that stayed in case it had not left might never end
                return (ir.Loop(self.block(body, uncertain, {})),)
            case ir.For() | ir.Parallel() | ir.Reduce():
                return self.loop(node, uncertain, left if isinstance(node, ir.For) else {})
        return (node,)

    def loop(
        self, node: ir.For | ir.Parallel | ir.Reduce, uncertain: ir.Expr, left: dict[str, ir.Var]
    ) -> ir.Body:
        unsure = _unsure(ir.operands(node))

        def emptied(axis: ir.Range) -> ir.Range:
            if isinstance(axis.stop, ir.Const | ir.Uniform) and axis.start == ir.index(0):
                return axis
            ends = (ir.Select(unsure, ir.index(0), end) for end in (axis.start, axis.stop))
            return ir.Range(axis.index, *ends)

        body = self.block(node.body, uncertain, left)
        if isinstance(node, ir.For):
            node = ir.For(emptied(node.axis), body)
        else:
            node = attrs.evolve(node, axes=tuple(map(emptied, node.axes)), body=body)
        return ir.If(unsure, (_ABANDON,)), node


def rewritten(program: ir.Program) -> ir.Program:
    """`program`, with `ABANDONED` and the flags of `spoilable` as more arrays."""
    flags = spoilable(program)
    body = _Rewriter(flags).block(ir.rewrite(program.body, _mark_loads), _FALSE, {})
    return attrs.evolve(program, arrays=(*program.arrays, ABANDONED, *flags.values()), body=body)
