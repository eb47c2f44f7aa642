"""Unroll-and-jam: several iterations of a loop go through their inner loops together.

Each keeps its own order, so no bit changes. Their chains of operations overlap, and what all of
them read is loaded once.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import statements
from accel_sdk.passes.loops import span
from accel_sdk.passes.names import Names


class Jam:
    """Of a loop's `body`. Its `loops` are the inner ones that all iterations run alike."""

    def __init__(self, index: ir.Var, body: ir.Body) -> None:
        self.index, self.body, self._written = index, body, effects.written(body)
        self._varying = effects.declared(body) | effects.assigned(body) | {index}
        self._changing = effects.assigned(body)
        self._shared: set[int] = set()  # the identities of the statements that are run together
        self.loops: list[ir.For] = []
        self._scan(body)

    def _is_uniform(self, tree: Any) -> bool:
        return effects.is_invariant(tree, self._varying)

    def _scan(self, body: ir.Body) -> None:
        for each in body:
            match each:
                case ir.Let(var, value) if var not in self._changing and self._is_uniform(value):
                    self._varying.discard(var)
                case ir.For(axis, inner) if self._is_uniform((axis.start, axis.stop)):
                    self._varying.discard(axis.index)
                    self._shared.add(id(each))
                    self.loops.append(each)
                    self._scan(inner)
                case ir.If(test, then, ()) if effects.has_loop(then) and self._is_uniform(test):
                    self._shared.add(id(each))
                    self._scan(then)

    def keep_apart(self, loops: Sequence[ir.For]) -> None:
        self._shared.difference_update(map(id, loops))

    def keeps_order(self) -> bool:
        """Whether iterations can affect each other only after their last inner loop."""
        last = max((n for n, each in enumerate(self.body) if id(each) in self._shared), default=-1)
        early = self.body[: last + 1]
        carried = self._changing - effects.declared(self.body)
        touched = {access.array for access in ir.accesses(early)}
        return carried.isdisjoint(effects.variables(early)) and self._written.isdisjoint(touched)

    def of(self, first: ir.Expr, count: int, names: Names) -> ir.Body:
        """The iterations from `first` on."""
        copies = []
        for n in range(count):
            start = ir.Let(self.index, apply("add", first, ir.index(n)))
            copies.append(names.copy((start, *self.body)))
        return tuple(self._zipped((copies[0][0], *self.body), copies))

    def _zipped(self, body: ir.Body, copies: Sequence[Any]) -> Iterator[Any]:
        done = 0
        for n, each in enumerate(body):
            if id(each) not in self._shared:
                continue
            yield from (statement for copy in copies for statement in copy[done:n])
            (first, *others), done = (copy[n] for copy in copies), n + 1
            if isinstance(each, ir.If):
                arms = [copy[n].then for copy in copies]
                yield ir.If(first.condition, tuple(self._zipped(each.then, arms)))
            else:
                index = first.axis.index
                rest = (ir.replace(other.body, other.axis.index, index) for other in others)
                yield ir.For(first.axis, tuple(self._zipped(each.body, [first.body, *rest])))  # type: ignore[union-attr]
        yield from (statement for copy in copies for statement in copy[done:])


def can_jam(body: ir.Body) -> bool:
    return not effects.escapes(body) and not any(
        isinstance(each, ir.Local | ir.Atomic | ir.Yield) or not isinstance(each, ir.Stmt)
        for each in statements(body)
    )


def in_blocks(loop: ir.For, jam: Jam, count: int, names: Names) -> tuple[ir.For, ir.Range]:
    """A loop over whole blocks of `count` iterations, and the range that is then left."""
    axis, block, size = loop.axis, names.var("block"), ir.index(count)
    blocks = apply("floor_divide", span(axis.start, axis.stop), size)
    first = apply("add", axis.start, apply("multiply", block, size))
    whole = ir.For(ir.Range(block, ir.index(0), blocks), jam.of(first, count, names))
    return whole, attrs.evolve(axis, start=ir.replace(first, block, blocks))
