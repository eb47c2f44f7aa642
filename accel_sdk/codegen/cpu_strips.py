"""Cuts a flat loop into strips, so that what hinders its vectors can go before or after each.

Random numbers are drawn beforehand, four to a Philox block. Atomics are applied afterwards.
"""

from __future__ import annotations

import itertools
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import cpu_loops
from accel_sdk.codegen.cpu_loops import integer, variables

LENGTH = 512
_MAX_SLOPE = 4  # counters an iteration: with more, a block for each is no waste
_U32, _U64 = np.dtype(np.uint32), np.dtype(np.uint64)


def _u64(value: int) -> ir.Const:
    return ir.Const(np.uint64(value))


def _slope(expr: ir.Expr, index: ir.Var) -> int | None:
    """How much a 64-bit integer grows from one iteration to the next, if that is constant."""
    if index not in variables(expr):
        return 0
    match expr:
        case ir.Cast(value, dtype) if {dtype, value.dtype} <= {ir.INDEX, _U64}:
            return _slope(value, index)
        case ir.Apply("add", (a, b)):
            first, second = _slope(a, index), _slope(b, index)
            return None if first is None or second is None else first + second
        case ir.Apply("multiply", (a, ir.Const(times)) | (ir.Const(times), a)):
            return None if (slope := _slope(a, index)) is None else slope * int(times)
    return 1 if expr == index else None


class Strips:
    """`before`, then `body` for each `lane` of `count` from `first` on, then `after` for each."""

    def __init__(self, index: ir.Var, body: ir.Body) -> None:
        self.index, self.numbers = index, itertools.count(1)
        self.first, self.count, self.lane = (
            ir.Var(f"{index.name} {part}", ir.INDEX) for part in ("strip", "length", "place")
        )
        self.arrays: list[ir.Array] = []
        self.before: list[ir.Stmt] = []
        self.after: list[ir.Stmt] = []
        self.body = self._deferred(self._drawn(body))

    def each(self, body: ir.Body) -> ir.Parallel:
        index = ir.Let(self.index, integer("add", self.first, self.lane))
        return ir.Parallel((ir.Range(self.lane, ir.index(0), self.count),), (index, *body))

    def _array(self, hint: str, dtype: ir.DType, length: int = LENGTH) -> ir.Array:
        name = f"{hint} strip{next(self.numbers)}"
        self.arrays.append(ir.Array(name, dtype, (ir.index(length),), 0, "private"))
        return self.arrays[-1]

    def _drawn(self, body: ir.Body) -> ir.Body:
        if not any(call.op == "random_bits" for call in ir.find(body, ir.Apply)):
            return body
        own, changing = cpu_loops.declared(body), ir.assigned(body)
        known: dict[ir.Var, ir.Expr] = {}
        streams: dict[tuple[ir.Expr, ir.Expr], tuple[ir.Array, ir.Var]] = {}

        def expanded(expr: ir.Expr) -> Any:
            return ir.rewrite(expr, lambda e: known.get(e, e) if isinstance(e, ir.Var) else e)

        def steady(expr: ir.Expr) -> bool:
            return cpu_loops.steady(expr, own | changing)

        for let in ir.find(body, ir.Let):
            if let.var.dtype.kind in "iu" and let.var not in changing:
                if steady(value := expanded(let.value)) and len(ir.find(value, object)) < LENGTH:
                    known[let.var] = value

        def rule(node: ir.Node) -> ir.Node:
            if not (isinstance(node, ir.Apply) and node.op == "random_bits"):
                return node
            seed, counter = map(expanded, node.args)
            slope, extra = _slope(counter, self.index), 0
            if not (slope and 0 < slope <= _MAX_SLOPE and steady(counter)):
                return node
            if not steady(seed) or self.index in variables(seed):
                return node
            match counter:
                case ir.Apply("add", (start, ir.Const(step))) if 0 <= step < slope:
                    counter, extra = start, int(step)
            if (seed, counter) not in streams:
                streams[seed, counter] = self._stream(seed, counter, slope)
            words, skipped = streams[seed, counter]
            place = integer("add", integer("multiply", self.lane, ir.index(slope)), ir.index(extra))
            return ir.Load(words, (integer("add", skipped, place),))

        result: ir.Body = ir.rewrite(body, rule)
        return result

    def _stream(self, seed: ir.Expr, counter: ir.Expr, slope: int) -> tuple[ir.Array, ir.Var]:
        """The words from the start of the first counter's block on, and how many come before it."""
        words = self._array("words", _U32, slope * LENGTH + 8)
        start = ir.Var(f"{words.name} start", _U64)
        skipped, block = (ir.Var(f"{words.name} {part}", ir.INDEX) for part in ("skipped", "block"))
        needed = integer("add", skipped, integer("multiply", self.count, ir.index(slope)))
        blocks = integer("right_shift", integer("add", needed, ir.index(3)), ir.index(2))
        number = integer("add", integer("right_shift", start, _u64(2)), ir.Cast(block, _U64))
        lowest = integer("left_shift", number, _u64(2))
        stores = tuple(  # the compiler sees that the four are one block
            ir.Store(
                words,
                (integer("add", integer("multiply", block, ir.index(4)), ir.index(n)),),
                integer("random_bits", seed, integer("bitwise_or", lowest, _u64(n))),
            )
            for n in range(4)
        )
        self.before += (
            ir.Let(start, ir.replace(counter, self.index, self.first)),
            ir.Let(skipped, ir.Cast(integer("bitwise_and", start, _u64(3)), ir.INDEX)),
            ir.Parallel((ir.Range(block, ir.index(0), blocks),), stores),
        )
        return words, skipped

    def _deferred(self, body: ir.Body) -> ir.Body:
        atomics = ir.find(body, ir.Atomic)
        plain = {a.array for a in ir.accesses(body) if not isinstance(a, ir.Atomic)}
        if not atomics or any(a.array in plain or a.array.space == "private" for a in atomics):
            return body
        opening: list[ir.Stmt] = []

        def rule(node: ir.Node, sure: bool = False) -> Any:
            if not isinstance(node, ir.Atomic):
                return node
            stores: list[ir.Stmt] = []

            def kept(value: ir.Expr) -> ir.Expr:
                if isinstance(value, ir.Const | ir.Uniform):
                    return value
                array = self._array(node.array.name, value.dtype)
                stores.append(ir.Store(array, (self.lane,), value))
                return ir.Load(array, (self.lane,))

            update = attrs.evolve(node, index=tuple(map(kept, node.index)), value=kept(node.value))
            if sure:
                self.after.append(update)
                return tuple(stores)
            due = self._array("due", ir.BOOL)
            opening.append(ir.Store(due, (self.lane,), ir.Const(np.False_)))
            self.after.append(ir.If(ir.Load(due, (self.lane,)), (update,)))
            return *stores, ir.Store(due, (self.lane,), ir.Const(np.True_))

        parts = (
            rule(s, True) if isinstance(s, ir.Atomic) else ir.rewrite((s,), rule) for s in body
        )
        body = tuple(itertools.chain.from_iterable(parts))
        return *opening, *body
