"""A warp or a group that works on one row together.

Every member runs the row's plain statements, so all hold the same variables and take the same
branches. They share its nested loops, and leave its stores to the first member.
"""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import equal
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.gpu import nodes
from accel_sdk.codegen.gpu.distribute import coalesced
from accel_sdk.codegen.gpu.nodes import INT, AllReduce, Cyclic, GpuContext, Together
from accel_sdk.codegen.lowering import code, park
from accel_sdk.codegen.nodes import Buffer
from accel_sdk.ir.analysis import affine
from accel_sdk.ir.analysis.effects import declarations, escapes, scattered
from accel_sdk.ir.tree import bodies, statements, unknown
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import BLOCK, Accumulate, in_blocks, opened

_NEAR = 8  # elements, within which two are likely to come from memory together


def shared_loops(body: ir.Body) -> list[ir.Parallel | ir.Reduce]:
    """The outermost loops in `body` that a team could share."""
    found: list[ir.Parallel | ir.Reduce] = []
    for statement in body:
        if isinstance(statement, ir.Parallel | ir.Reduce):
            found.append(statement)
        else:
            found += shared_loops(sum(bodies(statement), ()))
    return found


def is_column_wise(loop: ir.Parallel) -> bool:
    """Whether it is neighbouring rows that read neighbouring elements, as in a sum down columns."""
    outer, beside, votes = coalesced(loop)[-1].index, False, 0
    for nested in shared_loops(loop.body):
        inner = coalesced(nested)[-1].index
        for access in ir.accesses(nested.body):
            down, along = _gap(access, outer, loop.body), _gap(access, inner, nested.body)
            beside |= down == "near"
            votes += {("near", "far"): 1, ("far", "near"): -1}.get((down, along), 0)
    return beside and votes >= 0


def _gap(access: ir.Access, index: ir.Var, body: ir.Body) -> str:
    """How far apart the elements of two successive iterations lie."""
    steps = [affine.step(part, index, body) for part in access.index]
    if (unit := access.array.unit_axis) is None or all(step == 0 for step in steps):
        return "none"
    step = steps.pop(unit)
    return "near" if step and abs(step) < _NEAR and all(n == 0 for n in steps) else "far"


def obstacle(body: ir.Body) -> str:
    """Why a team's members could not share the loops in `body`. It is empty if they could."""
    places = _exclusive_places(body)
    if len(ir.find(body, ir.Fetch)) > len(ir.find(tuple(places), ir.Fetch)):
        return "the old value of an atomic is used"  # and every member would repeat it
    for loop in shared_loops(body):
        private = {array for array in ir.written(loop) if array.space == "private"}
        if (ir.assigned(loop) | private) - set(declarations(loop.body)):
            return "it changes a variable or a `local` array from outside it"
    for array in (array for array, op in scattered(body).items() if not op):
        whole, *parts = (
            sum(access.array == array for access in ir.accesses(tree)) for tree in (body, *places)
        )
        if whole not in parts:
            return "atomics are mixed with other uses of an array"
    return ""


def _exclusive_places(row: ir.Body) -> list[ir.Body]:
    """The parts of a row that run once, and in which no work is repeated by several members."""
    if len(row) == 1 and isinstance(row[0], ir.Block):
        return _exclusive_places(row[0].body)
    end = max((n + 1 for n, each in enumerate(row) if shared_loops((each,))), default=0)
    return [*(each.body for each in row if isinstance(each, ir.Parallel)), row[end:]]


def may_wait(statement: ir.Stmt) -> bool:
    """Whether a team that runs it may have to meet at a barrier."""
    return any(
        isinstance(each, ir.Parallel | ir.Reduce) or _writes_shared_memory(each)
        for each in statements((statement,))
    )


def _writes_shared_memory(statement: ir.Stmt) -> bool:
    writes = isinstance(statement, ir.Store | ir.Atomic | ir.Local)
    return writes and statement.array.space != "private" and not _is_report(statement)  # type: ignore[union-attr]


def _is_report(node: ir.Node) -> bool:
    """Whether it is a guard's store of its code, which stands nowhere in the author's source."""
    if not isinstance(node, ir.Store):
        return False
    return node.array.space == "argument" and not node.index and node.site is None


@rewrites(Together)
def share_within_teams(row: Together, context: GpuContext) -> ir.Body:
    """Members meet at a barrier around each write to an array that the row also uses elsewhere."""
    team = _Team(row.body, context)
    team.finish(row.body)
    return team.out.body


class _Team:
    def __init__(self, row: ir.Body, context: GpuContext) -> None:
        self.context, self.out, self.looping = context, Builder(context.names), False
        # Atomics need no order among themselves, and nor do the reports of failed guards.
        self.uses = collections.Counter(
            access.array
            for access in ir.find(row, ir.Load, ir.Store)
            if access.array.space != "private" and not _is_report(access)
        )

    def finish(self, body: ir.Body) -> None:
        """Runs the last statements of a row. After its last loop, one member is enough."""
        for n, statement in enumerate(body):
            if not shared_loops(body[n:]):
                if self.is_contended(body[n:]):
                    self.wait()
                return self.alone(*body[n:])
            if isinstance(statement, ir.Block) and n == len(body) - 1:
                with self.out.labelled(statement.label):
                    self.finish(statement.body)
            else:
                self.statement(statement)

    def alone(self, *body: ir.Stmt) -> None:
        self.out.emit(ir.If(equal(self.context.member, 0), body))

    def block(self, body: ir.Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ir.Stmt) -> None:
        out = self.out
        match statement:
            case ir.Parallel(body=body):
                with self.ordered(body):
                    out.emit(*self.cyclic(statement))
            case ir.Reduce():
                self.reduce(statement)
            case ir.Store(array) | ir.Atomic(_, array) if array.space != "private":
                with self.ordered(statement):
                    self.alone(statement)
            case ir.Local(array) if array.space != "private":
                self.wait()
                self.alone(statement)
                self.wait()
            case ir.For() | ir.Loop():
                self.loop(statement)
            case ir.If(condition, then, otherwise):
                with out.nested(lambda body: ir.If(condition, body)):
                    self.block(then)
                with out.otherwise():
                    self.block(otherwise)
            case ir.Block(label, body):
                with out.labelled(label):
                    self.block(body)
            case ir.Let() | ir.Assign() | ir.Store() | ir.Atomic() | ir.Exit():
                out.emit(statement)
            case ir.Local() | Buffer():
                out.emit(statement)
            case _:
                raise unknown(statement)

    def loop(self, loop: ir.For | ir.Loop) -> None:
        before, self.looping = self.looping, True
        with self.out.nested(lambda body: attrs.evolve(loop, body=body)):
            self.block(loop.body[:-1])
            if not self.context.dialect.conditional_barriers and may_wait(loop):
                # It is predicated, so it ends with its exit. Straight after a barrier, that cannot
                # be merged into the branches before it.
                self.wait()
            self.block(loop.body[-1:])
        self.looping = before

    def cyclic(self, loop: ir.Parallel | Accumulate) -> ir.Body:
        return (Cyclic((loop,), self.context.member, ir.index(self.context.team)),)

    def is_contended(self, tree: Any) -> bool:
        """Whether `tree` writes an array that the row also uses at some other time."""
        own = collections.Counter(access.array for access in ir.accesses(tree))
        return any(self.uses[a] > (0 if self.looping else own[a]) for a in ir.written(tree))

    @contextlib.contextmanager
    def ordered(self, tree: Any) -> Iterator[None]:
        if contended := self.is_contended(tree):
            self.wait()
        yield
        if contended:
            self.wait()

    def wait(self) -> None:
        one_warp = self.context.has_warps and self.context.team == self.context.warp_size
        barrier = nodes.WARP_BARRIER if one_warp else nodes.MEMORY_BARRIER
        if self.out.body[-1:] != (barrier,):
            self.out.emit(barrier)

    def reduce(self, reduce: ir.Reduce) -> None:
        """A member that would leave the reduction stops, and afterwards all leave with it."""
        out, names = self.out, self.context.names
        codes = {label: n for n, label in enumerate(escapes(reduce.body), 1)}
        leaving, end = names.var("leaving", INT), names.fresh("stopped")
        body = park(reduce.body, leaving, codes, end)
        lets, loop = opened(attrs.evolve(reduce, body=body), names)
        if codes:
            out.emit(ir.Let(leaving, code(0)))
        with self.ordered(reduce.body):
            terms = self.cyclic(loop)
            if len(loop.axes) == 1:
                terms = in_blocks(loop, self.cyclic, names, BLOCK * self.context.team)
            out.emit(*lets, ir.Block(end, terms), AllReduce(loop.op, loop.value, loop.position))
        if codes:
            out.emit(AllReduce("maximum", leaving))
        for label, n in codes.items():
            out.emit(ir.If(equal(leaving, code(n)), (ir.Exit(label),)))
