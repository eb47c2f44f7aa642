"""Cuts the nested loops of each row into parts, for a loop with too few rows to fill the device.

Each reduction takes a launch, which leaves a result for each part in scratch memory. The next
launch combines those, always in the same order.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import ZERO, add, ceil_div, count, div, equal, load, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.gpu import team
from accel_sdk.codegen.gpu.distribute import coalesced, locate
from accel_sdk.codegen.gpu.nodes import PARTS
from accel_sdk.ir.analysis.cost import is_on_host
from accel_sdk.passes.names import Names
from accel_sdk.passes.reductions import with_yields

LEAST = 32  # iterations of a part. It starts at a multiple of this, so that packs are aligned.
CELL_BYTES = 8  # for a result of any dtype


@attrs.frozen
class Split:
    """`loops` run one after another, and use the arrays that `views` declares.

    Each of those takes a cell for each part of each row.
    """

    views: ir.Body
    loops: tuple[ir.Parallel, ...]


def _shared_writes(statement: ir.Stmt) -> set[ir.Array]:
    return {array for array in ir.written(statement) if array.space != "private"}


def _touched(body: Sequence[ir.Stmt]) -> set[ir.Array]:
    return {access.array for access in ir.accesses(tuple(body))}


def obstacle(loop: ir.Parallel) -> str:
    """Why its rows cannot be split. It is empty if they can."""
    body, nested = loop.body, team.shared_loops(loop.body)
    if any(inner not in body for inner in nested) or ir.find(body, ir.Fetch):
        return "it lies within a guard, a branch or a serial loop, or beside a returning atomic"
    if not all(is_on_host(axis) for each in (loop, *nested) for axis in each.axes):
        return "the length of a loop depends on data"
    last = body.index(nested[-1])
    for n, statement in enumerate(body[: last + 1]):
        writes, is_search = _shared_writes(statement), getattr(statement, "op", "")[:3] == "arg"
        # The last launch runs every plain statement, in many groups at once.
        others = [each for each in body[:n] if not isinstance(each, ir.Reduce)]
        if isinstance(statement, ir.Reduce):
            if writes:
                return "a reduction also writes to an array"
            if is_search and not isinstance(statement.body[-1], ir.Yield):
                return "a search skips some terms"
        elif isinstance(statement, ir.Parallel) and n < len(body) - 1:
            return "other work follows a nested parallel loop"
        elif writes & _touched([*others, *body[n + 1 :]]):
            return "a row uses an array that it also writes"
        elif writes and n < last and (ir.assigned(statement) or ir.written(statement) - writes):
            return "a statement changes both an array and a variable"
    return ""


def split_rows(loop: ir.Parallel, column_wise: bool, scratch: int, names: Names) -> Split:
    """If it has no `obstacle`, and each nested loop has `LEAST` iterations for each of `PARTS`.

    It is `column_wise` if neighbouring items will take neighbouring rows, and not share a part.
    """
    return _Splitter(loop, column_wise, scratch, names).split()


class _Splitter:
    def __init__(self, loop: ir.Parallel, column_wise: bool, scratch: int, names: Names) -> None:
        self.loop, self.column_wise, self.scratch, self.names = loop, column_wise, scratch, names
        self.views, self.rows, self.part = Builder(names), coalesced(loop), names.var("part")

    def axes(self, part: ir.Var) -> tuple[ir.Range, ...]:
        parts = ir.Range(part, ZERO, PARTS)
        return (parts, *self.rows) if self.column_wise else (*self.rows, parts)

    def cells(self, hint: str, dtype: ir.DType) -> ir.Load:
        """This part's element of a new array."""
        axes = self.axes(self.part)
        sizes = [count(axis) for axis in axes]
        offset = add(self.scratch, mul(len(self.views.body) * CELL_BYTES, *sizes))
        strides = (mul(*sizes[n:]) for n in range(1, len(axes)))
        return load(self.views.scratch(hint, dtype, offset, *strides), *(a.index for a in axes))

    def split(self) -> Split:
        body, loops = self.loop.body, []
        final = team.shared_loops(body)[-1]
        known: list[ir.Stmt] = []  # gives the row's variables their values, and does no more
        whole: list[ir.Stmt] = []
        for statement in body:
            if isinstance(statement, ir.Reduce):
                partial, merge = self.reduction(statement)
                loops.append(ir.Parallel(self.axes(self.part), (*known, *partial)))
                if self.column_wise and statement is not final:  # or each item would merge them all
                    cell = self.cells("merged", statement.var.dtype)
                    cell = ir.replace(cell, self.part, ZERO)
                    store = ir.Store(cell.array, cell.index, statement.var)
                    loops.append(ir.Parallel(self.rows, (*merge, store)))
                    merge = (ir.Let(statement.var, cell),)
                known += merge
                whole += merge
            elif statement is final:
                whole += self.nested(final)
            elif _shared_writes(statement):
                once = ir.If(equal(self.part, 0), (statement,))
                whole.append(once if isinstance(final, ir.Parallel) else statement)
            else:
                known.append(statement)
                whole.append(statement)
        axes = self.axes(self.part) if isinstance(final, ir.Parallel) else self.rows
        return Split(self.views.body, (*loops, ir.Parallel(axes, tuple(whole))))

    def stretch(self, out: Builder, total: ir.Expr) -> tuple[ir.Var, ir.Var]:
        """This part's iterations, when they lie together."""
        begin, end = (
            mul(div(div(mul(total, part), PARTS), LEAST), LEAST)
            for part in (self.part, add(self.part, 1))
        )
        end = ir.Select(equal(add(self.part, 1), PARTS), total, end)
        return out.let("begin", begin), out.let("end", end)

    @contextmanager
    def iterations(self, out: Builder, loop: ir.Parallel | ir.Reduce) -> Iterator[None]:
        """Emits a loop like `loop` over this part of it."""
        axes, step = coalesced(loop), self.names.var("step")
        sizes = out.extents(axes)
        total = out.let("count", mul(*sizes))
        if self.column_wise:  # parts take turns, so items read side by side even with few rows
            length, at = ceil_div(sub(total, self.part), PARTS), add(self.part, mul(step, PARTS))
        else:
            begin, end = self.stretch(out, total)
            length, at = sub(end, begin), add(begin, step)
        own = (ir.Range(step, ZERO, length),)
        with out.nested(lambda body: attrs.evolve(loop, axes=own, body=body)):
            locate(out, axes, out.let("at", at), sizes)
            yield

    def nested(self, loop: ir.Parallel) -> ir.Body:
        out = Builder(self.names)
        with self.iterations(out, loop):
            out.emit(*loop.body)
        return out.body

    def reduction(self, loop: ir.Reduce) -> tuple[ir.Body, ir.Body]:
        """What a part runs, and what then declares the result."""
        out, values = Builder(self.names), self.cells("partial", loop.dtype)
        other = self.names.var("part")
        term = ir.Yield(ir.replace(values, self.part, other))
        merge = ir.Reduce(loop.var, loop.op, loop.dtype, (ir.Range(other, ZERO, PARTS),), (term,))
        is_search = loop.op not in ir.PRIMITIVES
        if not is_search and (self.column_wise or len(loop.axes) > 1):
            with self.iterations(out, loop):
                out.emit(*loop.body)
            out.store(values, loop.var)
            return out.body, (merge,)
        (axis,) = loop.axes
        begin, end = self.stretch(out, count(axis))
        own = ir.Range(axis.index, add(axis.start, begin), add(axis.start, end))
        out.emit(attrs.evolve(loop, axes=(own,)))
        if not is_search:
            out.store(values, loop.var)
            return out.body, (merge,)
        # A search gives only a position, so its term there is computed again.
        positions, winner = self.cells("position", ir.INDEX), self.names.var("winner")
        out.store(positions, add(begin, loop.var))
        with out.copied():
            out.emit(ir.Let(axis.index, add(own.start, loop.var)))
            out.emit(*with_yields(loop.body, lambda v: (ir.Store(values.array, values.index, v),)))
        result = ir.Let(loop.var, ir.replace(positions, self.part, winner))
        return out.body, (attrs.evolve(merge, var=winner), result)
