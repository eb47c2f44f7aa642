"""A warp or a group that works on one row together.

Every member runs the row's plain statements, so all hold the same variables and take the same
branches. They share its nested loops, and leave its stores to the first member.
"""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import gpu_access, sums
from accel_sdk.codegen.expressions import Library
from accel_sdk.codegen.gpu_predication import predicated
from accel_sdk.codegen.gpu_scatter import ScatterRenderer, scattered
from accel_sdk.codegen.render import Accumulator
from accel_sdk.ir.text import tag

_INT = np.dtype(np.int32)


def shared_loops(body: ir.Body) -> list[ir.Parallel | ir.Reduce]:
    """The outermost loops in `body` that a team could share."""
    found: list[ir.Parallel | ir.Reduce] = []
    for statement in body:
        match statement:
            case ir.Parallel() | ir.Reduce():
                found.append(statement)
            case ir.If(_, then, otherwise):
                found += shared_loops(then + otherwise)
            case ir.For(body=inner) | ir.Loop(inner) | ir.Block(_, inner):
                found += shared_loops(inner)
    return found


def suits_team(body: ir.Body) -> bool:
    """Whether `body` has loops to share, and the members would agree on its variables."""
    loops = shared_loops(body)
    for loop in loops:
        declared = {node.var for node in ir.find(loop.body, ir.Let)}
        arrays = {node.array for node in ir.find(loop.body, ir.Local)}
        private = {array for array in ir.written(loop) if array.space == "private"}
        if ir.assigned(loop) - declared or private - arrays:
            return False
    return bool(loops) and all(scattered(body).values())


@attrs.frozen
class Team:
    """`size` items of a group of `group_size`. Several teams to a group must be warps."""

    size: int
    group_size: int
    warp_size: int


class TeamRenderer(ScatterRenderer):
    def __init__(self, library: Library, program: ir.Program, team: Team) -> None:
        super().__init__(library, program, team.group_size)
        self.team = team
        self.warp = self.dialect.warp if team.size >= team.warp_size else None
        self.member = self.item
        if 1 < team.size < team.group_size:
            self.member = self.declare("member", f"{self.item} % {team.size}", _INT)
        self._exchanges: dict[ir.DType, str] = {}
        self._together = False
        self._uses: collections.Counter[ir.Array] = collections.Counter()
        self._looping = False
        self._waited_at = -1

    def rows(self, loop: ir.Parallel, groups: ir.Uniform) -> None:
        """Runs each iteration of `loop` on one team."""
        each, first = self.team.group_size // self.team.size, self.group
        if each > 1:
            first = f"{self.group} * {each} + {self.item} / {self.team.size}"
        _, extents = self.extents(loop.axes)
        step = self.name(groups) + f" * {each}" * (each > 1)
        with self.strided(first, self.total("rows", extents), step) as at:
            self.locate(loop.axes, at, extents)
            self.row_together(loop.body)

    def row_together(self, body: ir.Body) -> None:
        if not self.dialect.conditional_barriers:
            body = predicated(body, _may_wait)
        # Atomics need no order among themselves, and nor do the reports of failed guards.
        self._uses = collections.Counter(
            access.array
            for access in ir.accesses(body)
            if access.array.space != "private"
            and not isinstance(access, ir.Atomic)
            and not _is_report(access)
        )
        with self._mode(together=True):
            self._finally(body)

    @contextlib.contextmanager
    def _mode(self, together: bool) -> Iterator[None]:
        before, self._together = self._together, together
        yield
        self._together = before

    def _finally(self, body: ir.Body) -> None:
        """Runs the last statements of a row. After its last loop, one member is enough."""
        for n, statement in enumerate(body):
            if not shared_loops(body[n:]):
                if self._contended(body[n:]):
                    self._wait()
                return self._alone(body[n:])
            if isinstance(statement, ir.Block) and n == len(body) - 1:
                with self.labelled(statement.label, statement.body):
                    self._finally(statement.body)
            else:
                self.statement(statement)

    def _alone(self, body: ir.Body) -> None:
        with self.braces(f"if ({self.member} == 0)"), self._mode(together=False):
            self.block(body)

    def statement(self, statement: ir.Stmt) -> None:
        if not self._together:
            return super().statement(statement)
        match statement:
            case ir.Parallel(body=body):
                with self._ordered(body), self._mode(together=False):
                    self.share(statement, self.member, self.team.size)
            case ir.Reduce():
                self._reduce_together(statement)
            case ir.Store(array) | ir.Atomic(_, array) if array.space != "private":
                with self._ordered(statement):
                    self._alone((statement,))
            case ir.Local(array) if array.space != "private":
                self._wait()
                self._alone((statement,))
                self._wait()
            case ir.Loop((*turn, leave)) if self._is_predicated(statement):
                # Straight after a barrier, its exit cannot be merged into the branches before it.
                before, self._looping = self._looping, True
                with self.braces("for (;;)"):
                    self.block(tuple(turn))
                    self._wait()
                    self.statement(leave)
                self._looping = before
            case ir.For() | ir.Loop():
                before, self._looping = self._looping, True
                super().statement(statement)
                self._looping = before
            case _:
                super().statement(statement)

    def _is_predicated(self, loop: ir.Loop) -> bool:
        return not self.dialect.conditional_barriers and any(map(_may_wait, ir.walk(loop)))

    def _contended(self, tree: Any) -> bool:
        """Whether `tree` writes an array that the row also uses at some other time."""
        own = collections.Counter(access.array for access in ir.accesses(tree))
        return any(
            self._uses[array] > (0 if self._looping else own[array]) for array in ir.written(tree)
        )

    @contextlib.contextmanager
    def _ordered(self, tree: Any) -> Iterator[None]:
        if contended := self._contended(tree):
            self._wait()
        yield
        if contended:
            self._wait()

    def _wait(self) -> None:
        self.exclusive = False  # a compiler takes `restrict` to hold across barriers
        if self._waited_at != len(self._lines):
            alone = self.warp and self.team.size == self.team.warp_size
            self.line(
                f"{self.warp.barrier if self.warp and alone else self.dialect.memory_barrier};"
            )
            self._waited_at = len(self._lines)

    def _reduce_together(self, reduce: ir.Reduce) -> None:
        """A member that would leave the reduction stops, and afterwards all leave with it."""
        labels, end = gpu_access.escapes(reduce.body), f"{reduce.var.name} stopped"
        leaving = ir.Var(f"{reduce.var.name} leaving", _INT)

        def defer(node: ir.Node) -> Any:
            if isinstance(node, ir.Exit) and node.label in labels:
                code = ir.Const(np.int32(labels.index(node.label) + 1))
                return ir.Assign(leaving, code), ir.Exit(end)
            return node

        loop = ir.rewrite(reduce, defer)
        with self._ordered(reduce.body), self._mode(together=False):
            into = self.accumulator(reduce)
            if labels:
                self.statement(ir.Let(leaving, ir.Const(np.int32(0))))
            with self.labelled(end, loop.body):
                self._share_terms(loop, into)
            self.agree(into)
        if labels:
            flag = self.name(leaving)
            self.line(f"{flag} = {self._across('maximum', _INT, flag)};")
        for code, label in enumerate(labels, 1):
            with self.braces(f"if ({self.name(leaving)} == {code})"):
                super().statement(ir.Exit(label))

    def _share_terms(self, loop: ir.Reduce, into: Accumulator) -> None:
        axis, size = loop.axes[0], self.team.size
        with contextlib.ExitStack() as blocks:
            if len(loop.axes) == 1 and sums.is_long(loop, axis):
                parts = self.partial_sums(into, axis, *self.bounds([axis])[0], sums.BLOCK * size)
                into, *ends = blocks.enter_context(parts)
                loop = attrs.evolve(loop, axes=(ir.Range(axis.index, *map(self.variable, ends)),))
            with self.yielding(into):
                self.share(loop, self.member, size)

    def agree(self, into: Accumulator) -> None:
        """Gives every member the combination of what all have accumulated."""
        reduce, mine = into.reduce, into.value
        if self.team.size == 1:
            return
        if not into.position:
            return self.line(f"{mine} = {self._across(reduce.op, reduce.dtype, mine)};")
        op = "maximum" if reduce.op == "argmax" else "minimum"
        best = self.declare("team_best", self._across(op, reduce.dtype, mine), reduce.dtype)
        wins = f"{mine} == {best}" + f" || {mine} != {mine}" * (reduce.dtype.kind == "f")
        offer = (
            f"{wins} ? {into.position} : {self.library.constant(ir.identity('minimum', ir.INDEX))}"
        )
        self.line(f"{into.position} = {self._across('minimum', ir.INDEX, offer)};")
        self.line(f"{mine} = {best};")

    def _across(self, op: str, dtype: ir.DType, value: str) -> str:
        """A call that combines every member's `value`, always in the same order."""
        size, type_ = self.team.size, self.library.type(dtype)
        name = f"{op}_across{size}_{tag(dtype)}"
        if self.warp and size == self.team.warp_size:
            return f"{self._across_warp(op, dtype)}({value})"
        barrier, parts = f"{self.dialect.barrier};", self._parts()
        total = self.library.apply(op, dtype, "value", "exchange[n]")
        if self.warp:
            width = self.team.warp_size
            body = [
                f"value = {self._across_warp(op, dtype)}(value);",
                f"if (member % {width} == 0) exchange[member / {width}] = value;",
                barrier,
                "value = exchange[0];",
                f"for (int n = 1; n < {parts}; n++) value = {total};",
                barrier,
            ]
        else:  # Each half of `exchange` is written only while the other is read.
            body = [
                "exchange[member] = value;",
                barrier,
                f"if (member < {parts}) {{",
                f"    for (int n = member + {parts}; n < {size}; n += {parts}) value = {total};",
                f"    exchange[{size} + member] = value;",
                "}",
                barrier,
                f"value = exchange[{size}];",
                f"for (int n = {size + 1}; n < {size + parts}; n++) value = {total};",
            ]
        if dtype not in self._exchanges:
            length = parts if self.warp else size + parts
            self._exchanges[dtype] = self.share_memory("exchange", dtype, length)
        exchange = f"{self.dialect.shared_memory}{self.library.storage(dtype)} *exchange"
        parameters = f"{type_} value, int member, {exchange}"
        self.function(type_, name, parameters, "\n".join([*body, "return value;"]))
        return f"{name}({value}, {self.member}, {self._exchanges[dtype]})"

    def _parts(self) -> int:
        """How many values are left after the first of the two rounds of a combination."""
        return self.team.size // self.team.warp_size if self.warp else math.isqrt(self.team.size)

    def _across_warp(self, op: str, dtype: ir.DType) -> str:
        assert self.warp is not None
        library, type_ = self.library, self.library.type(dtype)
        body = [
            "#pragma unroll",
            f"for (int gap = {self.team.warp_size // 2}; gap; gap /= 2) {{",
            f"    {type_} other = {library.fill(self.warp.shift, dtype, a='value', b='gap')};",
            f"    value = {library.apply(op, dtype, 'value', 'other')};",
            "}",
            f"return {library.fill(self.warp.broadcast, dtype, a='value')};",
        ]
        name = f"{op}_across_warp_{tag(dtype)}"
        return self.function(type_, name, f"{type_} value", "\n".join(body))


def _may_wait(node: ir.Node) -> bool:
    """Whether a team that comes to `node` may have to meet at a barrier."""
    match node:
        case ir.Store(array) | ir.Atomic(_, array):
            return array.space != "private" and not _is_report(node)
        case ir.Local(array):
            return array.space != "private"
    return isinstance(node, ir.Parallel | ir.Reduce)


def _is_report(access: ir.Access) -> bool:
    """Whether it is a guard's store of its code, which stands nowhere in the author's source."""
    plain = isinstance(access, ir.Store) and access.array.space == "argument"
    return plain and not access.index and access.site is None
