"""The schedule for a few fat cores with vector units.

Each work-item, alone in its group, takes one contiguous chunk as plain loops that the compiler
vectorises. Float reductions get explicit lanes, since a compiler may not reorder them. Atomics go
to private copies that are merged in order, so results repeat bit for bit.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

import numpy as np
from accel_sdk import ir
from accel_sdk.codegen import elementary, stages
from accel_sdk.codegen.cpu_product import Blocking, ProductWriter
from accel_sdk.codegen.dialect import Dialect
from accel_sdk.codegen.expressions import Library
from accel_sdk.codegen.module import Launcher, Module
from accel_sdk.codegen.names import Names
from accel_sdk.codegen.render import Accumulator, Renderer, Signature
from accel_sdk.codegen.stages import Stage
from accel_sdk.protocols import Driver, Launch, View

_CALL_COST = 8  # of a library function, where a load or an addition is 1


@attrs.frozen(kw_only=True)
class CpuSchedule:
    """`chunk` is the least work, in simple operations, that pays for waking another core."""

    dialect: Dialect
    cores: int
    vector_bytes: int = 32
    chunk: int = 1 << 17

    @property
    def attribute(self) -> str:
        """Without it, clang splits 512-bit vectors in two."""
        return f"__attribute__((min_vector_width({8 * self.vector_bytes})))"

    def generate(self, programs: Sequence[ir.Program]) -> Module:
        library, names = Library(self.dialect, elementary.INLINE), Names()
        written = [
            _CpuRenderer(library, ir.reuse(program), self).render(
                names.fresh(f"{program.name}_kernel")
            )
            for program in programs
        ]
        return Module(
            library.module([text for text, _ in written]), [kernel for _, kernel in written]
        )


@attrs.frozen
class _Scatter:
    """An array that a stage only updates atomically, and where its copies lie in scratch."""

    array: ir.Array
    op: str
    offset: ir.Uniform
    size: ir.Uniform


def _scatters(stage: Stage) -> list[_Scatter] | None:
    """The arrays to copy for each item, or None if only one item can do this stage safely."""
    private = {local.array for local in ir.find(stage.work, ir.Local)}
    ops: dict[ir.Array, set[str]] = {a.array: set() for a in ir.find(stage.work, ir.Atomic)}
    for access in ir.accesses(stage.work):
        if access.array in ops:
            ops[access.array].add(access.op if isinstance(access, ir.Atomic) else "plain")
    scatters = []
    for array, (op, *others) in ops.items():
        if array not in private:
            if others or array.space != "argument":
                return None
            offset, size = (
                f"{array.name} {part} {stage.groups.name}" for part in ("copies", "size")
            )
            scatters.append(
                _Scatter(array, op, ir.Uniform(offset, ir.INDEX), ir.Uniform(size, ir.INDEX))
            )
    return scatters


def _cost(tree: Any) -> Callable[[Mapping[str, Any]], int]:
    """Roughly how many operations `tree` takes, given the uniforms."""
    fixed, loops = 0, []
    pending = list(tree) if isinstance(tree, tuple) else [tree]
    while pending:
        statement = pending.pop()
        for node in ir.find(ir.operands(statement), ir.Apply, ir.Load):
            slow = isinstance(node, ir.Apply) and (
                ir.PRIMITIVES[node.op].ulp or node.op == "random_bits"
            )
            fixed += _CALL_COST if slow else 1
        match statement:
            case ir.If(_, then, otherwise):
                pending += then + otherwise
            case ir.Block(_, body):
                pending += body
            case ir.For(axis, body):
                loops.append(((axis,), _cost(body)))
            case ir.Parallel(axes, body) | ir.Reduce(axes=axes, body=body):
                loops.append((axes, _cost(body)))
            case ir.Loop(body):
                endless = ir.Var("", ir.INDEX)
                loops.append(((ir.Range(endless, endless, endless),), _cost(body)))
    return lambda uniforms: (
        1 + fixed + sum(ir.estimate_trips(a, uniforms) * c(uniforms) for a, c in loops)
    )


def _flat_arrays(loop: ir.Parallel | ir.Reduce) -> list[ir.Array] | None:
    """The arrays that must be dense for the loop's axes to run as one, or None if they cannot."""
    indices = tuple(axis.index for axis in loop.axes)
    flat: ir.Expr = indices[0]
    for axis in loop.axes[1:]:
        scaled = ir.Apply("multiply", (flat, axis.stop), ir.INDEX)
        flat = ir.Apply("add", (scaled, axis.index), ir.INDEX)
    whole = [
        a for a in ir.accesses(loop.body) if a.index == indices and a.array.space == "argument"
    ]
    nodes = list(ir.walk(loop.body))
    accounted = len(whole) + nodes.count(flat)
    if len(indices) == 1 or any(nodes.count(index) != accounted for index in indices):
        return None
    return list(dict.fromkeys(access.array for access in whole))


class _CpuRenderer(Renderer):
    """Writes all stages into one entry point, which runs those from `first` to `last`.

    Stages too small to share then take one launch between them. A stage with scatters has two
    numbers: the second merges its copies.
    """

    def __init__(self, library: Library, program: ir.Program, schedule: CpuSchedule) -> None:
        super().__init__(library, program)
        self.schedule = schedule
        self.item, self.first, self.last, self.scratch = map(
            self.names.fresh, ("item", "first", "last", "scratch")
        )

    def render(self, name: str) -> tuple[str, _CpuKernel]:
        staged = stages.split(self.program)
        self.line(f"{self.long} {self.item} = {self.dialect.group};")
        for array, offset in staged.scratch.items():
            pointer = self.pointer(array.dtype)
            self.line(f"{pointer}{self.name(array)} = ({pointer})({self.scratch} + {offset});")
        plans = {}
        for n, stage in enumerate(staged.stages):
            product = ir.contraction(stage.work) if isinstance(stage.work, ir.Parallel) else None
            blocking = product and Blocking(product, self.schedule.vector_bytes, str(n))
            plans[stage] = plan = _StagePlan(2 * n, _scatters(stage), _cost(stage.work), blocking)
            with self.numbered(
                stage, plan.number, alone=len(staged.stages) == 1 and not plan.scatters
            ):
                self.stage(stage, plan)
            if plan.scatters:
                with self.numbered(stage, plan.number + 1, alone=False):
                    for scatter in plan.scatters:
                        self.merge(stage, scatter)
        scratch = f"{self.pointer(np.dtype(np.uint8))}{self.dialect.restrict} {self.scratch}"
        text, signature = self.entry(name, 1, [f"{scratch}, int {self.first}, int {self.last}"])
        return f"{self.schedule.attribute}\n{text}", _CpuKernel(
            self.schedule, name, signature, staged, plans
        )

    @contextlib.contextmanager
    def numbered(self, stage: Stage, number: int, alone: bool) -> Iterator[None]:
        tests = [] if alone else [f"{self.first} <= {number} && {number} <= {self.last}"]
        if not isinstance(stage.condition, ir.Const):
            tests.append(f"({self.expr(stage.condition)})")
        with self.braces(f"if ({' && '.join(tests)})") if tests else contextlib.nullcontext():
            yield

    def stage(self, stage: Stage, plan: _StagePlan) -> None:
        work = stage.work
        self.block(stage.setup)
        for scatter in plan.scatters or ():
            self.privatise(scatter)
        if plan.blocking:
            ProductWriter(self, plan.blocking).write(
                self.item, self.name(stage.groups), self.scratch
            )
        elif isinstance(work, ir.Parallel):
            self.chunk(stage, work, lambda *ends: self.row(work.axes[-1], work.body, *ends))
        elif isinstance(work, ir.Reduce):
            with self.labelled(stage.end, work.body):
                into = self.accumulator(work)
                self.chunk(stage, work, lambda *ends: self.reduce_row(into, *ends))
                for partial, result in zip(
                    stage.partials, (into.value, into.position), strict=False
                ):
                    self.line(f"{self.name(partial)}[{self.item}] = {result};")
        else:
            self.block(work)
        self.pointers.clear()

    def vectorise(self, body: ir.Body) -> None:
        """Asks for full-width vectors in the loop that follows. Left alone, clang stops at 256 bits."""
        if self.schedule.vector_bytes > 32 and not ir.find(
            body, ir.For, ir.Loop, ir.Reduce, ir.Parallel, ir.Exit, ir.Atomic
        ):
            self.line(f"#pragma clang loop vectorize_width({self.schedule.vector_bytes // 4})")

    def row(self, axis: ir.Range, body: ir.Body, start: str, stop: str) -> None:
        if not ir.find(body, ir.Yield, ir.Assign):
            self.vectorise(body)
        super().row(axis, body, start, stop)

    def least(self, a: str, b: str) -> str:
        return self.library.apply("minimum", ir.INDEX, a, b)

    def share(self, total: str, groups: ir.Uniform) -> tuple[str, str]:
        """This item's part of `total` iterations."""
        each = self.declare("each", f"({total} + {self.name(groups)} - 1) / {self.name(groups)}")
        begin = self.declare("begin", f"{self.item} * {each}")
        return begin, self.declare("end", self.least(f"{begin} + {each}", total))

    def chunk(
        self, stage: Stage, loop: ir.Parallel | ir.Reduce, row: Callable[[str, str], None]
    ) -> None:
        """Like `nest`, over this item's part of the iterations."""
        extents = []
        for axis in loop.axes:
            start, stop = self.once(axis.start, "start"), self.once(axis.stop, "stop")
            extent = f"{stop} > {start} ? {stop}{f' - {start}' * (start != '0')} : 0"
            extents.append(self.declare(f"{axis.index.name}_count", extent))
        begin, end = self.share(self.declare("count", " * ".join(extents)), stage.groups)
        if len(extents) == 1:
            return row(*(f"{start} + " * (start != "0") + at for at in (begin, end)))
        if (arrays := _flat_arrays(loop)) is not None:
            dense = [
                f"{self.stride(array, axis)} == {' * '.join(extents[axis + 1 :]) or 1}"
                for array in arrays
                for axis in range(len(extents))
            ]
            with self.braces(f"if ({' && '.join(t for t in dense if t != '1 == 1') or 'true'})"):
                self.line(f"{extents[-1]} = {end};  // all dense, so one long row")
        with self.braces(f"while ({begin} < {end})"):
            rest = self.declare("row", f"{begin} / {extents[-1]}")
            start = self.declare("start", f"{begin} - {rest} * {extents[-1]}")
            stop = self.declare("stop", self.least(f"{start} + {end} - {begin}", extents[-1]))
            for axis, extent in reversed(list(zip(loop.axes, extents, strict=True))[1:-1]):
                self.line(f"{self.long} {self.name(axis.index)} = {rest} % {extent};")
                self.line(f"{rest} /= {extent};")
            self.line(f"{self.long} {self.name(loop.axes[0].index)} = {rest};")
            row(start, stop)
            self.line(f"{begin} += {stop} - {start};")

    def reduce_row(self, into: Accumulator, start: str, stop: str) -> None:
        reduce, axis = into.reduce, into.reduce.axes[-1]
        straight = not ir.find(reduce.body, ir.For, ir.Loop, ir.Reduce, ir.Exit)
        if into.position or reduce.dtype.kind != "f" or not straight:
            return super().reduce_row(into, start, stop)
        count = (
            4 * self.schedule.vector_bytes // reduce.dtype.itemsize
        )  # hides an addition's latency
        lanes, lane, done = (
            self.names.fresh("lanes"),
            self.names.fresh("lane"),
            self.declare("done", start),
        )
        each_lane = f"for (int {lane} = 0; {lane} < {{}}; {lane}++)".format
        with self.braces(f"if ({stop} >= {done} + {count})"):
            self.line(f"{self.library.type(reduce.dtype)} {lanes}[{count}];")
            empty = self.library.constant(ir.identity(reduce.op, reduce.dtype))
            self.line(f"{each_lane(count)} {lanes}[{lane}] = {empty};")
            with self.braces(f"for (; {done} + {count} <= {stop}; {done} += {count})"):
                self.vectorise(reduce.body)
                with (
                    self.braces(each_lane(count)),
                    self.yielding(Accumulator(reduce, f"{lanes}[{lane}]")),
                ):
                    self.line(f"{self.long} {self.name(axis.index)} = {done} + {lane};")
                    self.block(reduce.body)
            while (count := count // 2) >= 1:
                folded = self.library.apply(
                    reduce.op, reduce.dtype, f"{lanes}[{lane}]", f"{lanes}[{lane} + {count}]"
                )
                self.line(f"{each_lane(count)} {lanes}[{lane}] = {folded};")
            self.accumulate(into, f"{lanes}[0]")
        super().reduce_row(into, done, stop)

    def copies(self, scatter: _Scatter) -> str:
        pointer = self.pointer(scatter.array.dtype)
        return f"(({pointer})({self.scratch} + {self.name(scatter.offset)}))"

    def privatise(self, scatter: _Scatter) -> None:
        """Points every item but the first at a copy of its own."""
        array, size = scatter.array, self.name(scatter.size)
        self.pointers[array] = mine = self.names.fresh(f"my_{array.name}")
        self.line(f"{self.pointer(array.dtype)}{mine} = {self.name(array)};")
        empty = ir.identity(scatter.op, array.dtype)
        empty = -empty if scatter.op == "add" and array.dtype.kind == "f" else empty  # keeps a -0
        with self.braces(f"if ({self.item} > 0)"):
            self.line(f"{mine} = {self.copies(scatter)} + ({self.item} - 1) * {size};")
            with self.count(at := self.names.fresh("at"), "0", size):
                self.line(f"{mine}[{at}] = {self.library.constant(empty)};")

    def merge(self, stage: Stage, scatter: _Scatter) -> None:
        size, copy, at = self.name(scatter.size), self.names.fresh("copy"), self.names.fresh("at")
        ends = self.share(size, stage.groups)
        with self.count(copy, "0", f"{self.name(stage.groups)} - 1"), self.count(at, *ends):
            value = f"{self.copies(scatter)}[{copy} * {size} + {at}]"
            self.combine(
                scatter.op, scatter.array.dtype, f"{self.name(scatter.array)}[{at}]", value
            )


@attrs.frozen
class _StagePlan:
    number: int
    scatters: list[_Scatter] | None
    cost: Callable[[Mapping[str, Any]], int]
    blocking: Blocking | None


@attrs.frozen
class _CpuKernel:
    schedule: CpuSchedule
    name: str
    signature: Signature
    staged: stages.Staged
    plans: Mapping[Stage, _StagePlan]

    def groups(
        self, stage: Stage, views: Mapping[ir.Array, View], uniforms: Mapping[str, Any]
    ) -> int:
        plan, cores = self.plans[stage], self.schedule.cores
        if isinstance(stage.work, tuple) or plan.scatters is None:
            return 1
        cost, trips = plan.cost(uniforms), ir.estimate_trips(stage.work.axes, uniforms)
        if any(ir.trips(axis, uniforms) is None for axis in stage.work.axes):
            cost = trips = max(cost, cores * self.schedule.chunk)
        groups = min(cost // self.schedule.chunk, trips, stages.MAX_GROUPS)
        for scatter in plan.scatters:
            view = views[scatter.array]
            worthwhile = cost // max(4 * math.prod(view.shape), 1)
            groups = min(groups, cores, worthwhile) if view.contiguous else 1
        return max(groups - groups % cores if groups > cores else groups, 1)

    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch:
        by_array = dict(zip(self.signature.arrays, views, strict=True))
        values, nbytes = dict(uniforms), self.staged.scratch_bytes
        for stage, plan in self.plans.items():
            if plan.blocking:
                schedule = self.schedule
                groups, sizes, more = plan.blocking.choose(
                    uniforms, schedule.cores, schedule.chunk, nbytes
                )
                values, nbytes = values | sizes, nbytes + more
            else:
                groups = self.groups(stage, by_array, uniforms)
            values[stage.groups.name] = np.int64(groups)
            for scatter in plan.scatters or ():
                size = math.prod(by_array[scatter.array].shape)
                values |= {scatter.offset.name: np.int64(nbytes), scatter.size.name: np.int64(size)}
                nbytes += (groups - 1) * size * 8
        scratch = driver.allocate(nbytes) if nbytes else None
        arguments = [*self.signature.arguments(views, values), scratch]

        def launches(run: Sequence[Stage]) -> list[Launch]:
            spans: list[list[int]] = []  # first, last, groups
            for stage in run:
                number, groups = self.plans[stage].number, int(values[stage.groups.name])
                if groups == 1 and spans and spans[-1][2] == 1:
                    spans[-1][1] = number
                else:
                    spans.append([number, number, groups])
                if groups > 1 and self.plans[stage].scatters:
                    spans.append([number + 1, number + 1, groups])
            return [
                launcher(self.name, [*arguments, np.int32(first), np.int32(last)], groups, 1)
                for first, last, groups in spans
            ]

        return self.staged.sequence(launches, values, driver, scratch)
