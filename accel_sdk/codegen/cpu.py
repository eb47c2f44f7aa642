"""The schedule for a few fat cores with vector units.

Each work-item, alone in its group, takes one contiguous chunk as plain loops that the compiler
vectorises. Atomics go to private copies that are merged in order, so results repeat bit for bit.
"""

from __future__ import annotations

import functools
import itertools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import cpu_lanes, cpu_loops, cpu_turning, elementary, stages
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.c.names import Identifiers as Names
from accel_sdk.codegen.cpu_product import Blocking, ProductWriter
from accel_sdk.codegen.cpu_staging import StagingRenderer, Streams
from accel_sdk.codegen.expressions import Library
from accel_sdk.codegen.module import Launcher, Module
from accel_sdk.codegen.render import Parameters, Signature, definition
from accel_sdk.codegen.stages import Stage
from accel_sdk.protocols import Driver, Launch, View

_CALL_COST = 8  # of a library function, where a load or an addition is 1
_CALL = textwrap.TextWrapper(100, " " * 4, " " * 8, break_long_words=False)


@attrs.frozen(kw_only=True)
class CpuSchedule:
    """Gives each core chunks of a loop, in a form that the compiler can vectorise."""

    dialect: Dialect
    cores: int
    vector_bytes: int = 32
    chunk: int = 1 << 17
    """The least work, in simple operations, that pays for waking another core."""
    lanes: int = 4096
    """The most iterations that run in step as their own loops go through memory."""
    tile: int = 128
    """The side of a transpose's tiles."""
    cache_bytes: int = 1 << 25
    """Results that are larger than this are stored past the caches."""

    @property
    def knobs(self) -> Mapping[str, Sequence[int]]:
        """The values of its fields that are worth timing on a device."""
        return {
            "chunk": (1 << 15, 1 << 17, 1 << 19),
            "lanes": (512, 2048, 4096),
            "tile": (64, 128, 256),
        }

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
    fixed = 0
    loops: list[tuple[tuple[ir.Range, ...], Callable[[Mapping[str, Any]], int]]] = []
    pending = list(tree) if isinstance(tree, tuple) else [tree]
    while pending:
        statement = pending.pop()
        for node in ir.find(ir.operands(statement), ir.Apply, ir.Load):
            fixed += _CALL_COST if cpu_loops.costly(node) else 1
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


class _CpuRenderer(StagingRenderer):
    """Writes all stages into one entry point, which runs those from `first` to `last`.

    Stages that are too small to share, or independent, then take one launch between them. A stage
    with scatters has two numbers: the second merges its copies.
    """

    def __init__(self, library: Library, program: ir.Program, schedule: CpuSchedule) -> None:
        super().__init__(library, program, schedule.vector_bytes, schedule.lanes)
        self.schedule = schedule
        self.first, self.last = map(self.names.fresh, ("first", "last"))

    def render(self, name: str) -> tuple[str, _CpuKernel]:
        staged = stages.split(self.program)
        for array, offset in staged.scratch.items():
            pointer = self.pointer(array.dtype)
            self.line(f"{pointer}{self.name(array)} = ({pointer})({self.scratch} + {offset});")
        plans = {}
        for n, stage in enumerate(staged.stages):
            earlier = reversed(staged.stages[:n])
            free = itertools.takewhile(functools.partial(stages.independent, stage), earlier)
            plans[stage] = plan = self.plan(stage, n, n - len(list(free)))
            with self.numbered(stage, plan.number, len(staged.stages) == 1 and not plan.scatters):
                self.stage(stage, plan)
            if plan.scatters:
                with self.numbered(stage, plan.number + 1, alone=False):
                    for scatter in plan.scatters:
                        self.merge(stage, scatter)
        scratch = self.pointer(np.dtype(np.uint8)) + self.dialect.restrict
        extra = Parameters.of((scratch, self.scratch), ("int", self.first), ("int", self.last))
        text, signature = self.entry(name, 1, extra)
        return text, _CpuKernel(self.schedule, name, signature, staged, plans)

    def entry(self, name: str, group_size: int, extra: Parameters) -> tuple[str, Signature]:
        """It only calls a plain function. A driver's passes for work-groups then leave the loops
        alone: they would gain nothing in a group of one, and can take unbounded time."""
        parameters, body, signature = self.finished(extra)
        work, dialect = name + "_Work", self.dialect
        head = f"{self.schedule.attribute}\n{dialect.routine} void {work}"
        passed = ", ".join([*(n for row in parameters for n in row.names), dialect.group])
        call = _CALL.wrap(f"{work}({passed});")
        texts = (
            definition(head, [*parameters, Parameters.of((self.long, self.item))], body),
            definition(self.head(name, group_size), parameters, call),
        )
        return "\n\n".join(texts), signature

    def plan(self, stage: Stage, n: int, joins: int) -> _StagePlan:
        work, blocking, width, streams = stage.work, None, 1, None
        if isinstance(work, ir.Parallel):
            if product := ir.contraction(work):
                blocking = Blocking(product, self.vector_bytes, str(n))
            else:
                loop = cpu_turning.along_memory(work, self.schedule.tile)
                lanes = cpu_lanes.across(loop.axes[-1], cpu_loops.unrolled(loop.body), self.lanes)
                width = lanes.width if lanes else 1
                if self.dialect.stream:
                    streams = Streams(ir.Uniform(f"streams {n}", ir.INDEX), ir.accesses(work))
        return _StagePlan(2 * n, _scatters(stage), _cost(work), blocking, width, 2 * joins, streams)

    def numbered(self, stage: Stage, number: int, alone: bool) -> AbstractContextManager[None]:
        tests = [] if alone else [f"{self.first} <= {number} && {number} <= {self.last}"]
        if not isinstance(stage.condition, ir.Const):
            tests.append(f"({self.expr(stage.condition)})")
        return self.only_if(" && ".join(tests))

    def stage(self, stage: Stage, plan: _StagePlan) -> None:
        work, groups = stage.work, self.name(stage.groups)
        self.block(stage.setup)
        for scatter in plan.scatters or ():
            self.privatise(scatter)
        if plan.blocking:
            ProductWriter(self, plan.blocking).write(self.item, groups, self.scratch)
        elif isinstance(work, ir.Parallel):
            loop = cpu_turning.along_memory(work, self.schedule.tile)
            self.streams = plan.streams
            self.chunk(loop, self.item, groups, lambda *ends: self.parallel_row(loop, *ends))
            self.streams = None
        elif isinstance(work, ir.Reduce):
            with self.labelled(stage.end, work.body):
                into = self.accumulator(work)
                self.chunk(work, self.item, groups, lambda *ends: self.reduce_row(into, *ends))
                for partial, result in zip(
                    stage.partials, (into.value, into.position), strict=False
                ):
                    self.line(f"{self.name(partial)}[{self.item}] = {result};")
        else:
            self.block(work)
        self.pointers.clear()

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
        ends = self.share(size, self.item, self.name(stage.groups))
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
    width: int  # iterations that run in step
    joins: int  # the number of the first stage from which on it need wait for none
    streams: Streams | None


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
        if trips >= cpu_lanes.FEWEST:  # rather a few items with full lanes than many without
            groups = min(groups, max(trips // plan.width, min(trips // cpu_lanes.FEWEST, cores)))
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
            if plan.streams:
                held = {a: math.prod(v.shape) * v.dtype.itemsize for a, v in by_array.items()}
                groups, at, nbytes = plan.streams.choose(
                    held, self.schedule.cache_bytes, self.schedule.cores, groups, nbytes
                )
                values[plan.streams.offset.name] = np.int64(at)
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
                plan, groups = self.plans[stage], int(values[stage.groups.name])
                if spans and (groups == spans[-1][2] == 1 or plan.joins <= spans[-1][0]):
                    spans[-1][1:] = plan.number, max(groups, spans[-1][2])
                else:
                    spans.append([plan.number, plan.number, groups])
                if groups > 1 and plan.scatters:
                    spans.append([plan.number + 1, plan.number + 1, groups])
            return [
                launcher(self.name, [*arguments, np.int32(first), np.int32(last)], groups, 1)
                for first, last, groups in spans
            ]

        return self.staged.sequence(launches, values, driver, scratch)
