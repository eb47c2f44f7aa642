"""Splits a program wherever all work-items must meet, which takes a new launch.

Top-level variables move to scratch memory. Top-level branches become conditions on stages, and
loops around parallel work are run by the host.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import address
from accel_sdk.codegen.nodes import SCRATCH, View
from accel_sdk.ir.analysis.bounds import FALSE, TRUE
from accel_sdk.ir.analysis.cost import extents, is_on_host
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.reductions import assign
from accel_sdk.protocols import Driver, Launch, Looping

MAX_GROUPS = 1024


@attrs.frozen(eq=False)
class Stage:
    """`work` is shared among `groups` work-groups, or is a body for one item alone.

    Every item first runs `setup`, and does nothing unless `condition` holds. Each group of a
    reduction leaves its result in `partials`: a value, and for a search its position. There, lower
    groups must have taken lower indices. Exits from the reduction go to the end of the stage, which
    is labelled `end`.
    """

    work: ir.Parallel | ir.Reduce | ir.Body
    groups: ir.Uniform
    condition: ir.Expr = TRUE
    setup: ir.Body = ()
    partials: tuple[ir.Array, ...] = ()
    end: str = ""


@attrs.frozen
class Repeat:
    """Runs `order` for each index of a range that the host knows, or while a flag is set."""

    control: ir.Range | ir.Array
    order: Order


Order: TypeAlias = tuple[Stage | Repeat, ...]


@attrs.frozen
class Staged:
    stages: tuple[Stage, ...]
    order: Order
    scratch: Mapping[ir.Array, int]  # byte offsets
    scratch_bytes: int

    def with_views(self, body: ir.Body) -> ir.Body:
        """`body`, after the declarations of those arrays in scratch memory that it uses."""
        used = {getattr(node, "array", None) for node in ir.walk(body)} if self.scratch else ()
        places = ((array, at) for array, at in self.scratch.items() if array in used)
        return *(View(array, address(SCRATCH, at)) for array, at in places), *body

    def sequence(
        self,
        launches: Callable[[Sequence[Stage]], list[Launch]],
        uniforms: Mapping[str, Any],
        driver: Driver,
        scratch: Any,
    ) -> Launch:
        """One callable for the whole order. `launches` binds stages that follow one another."""
        loops = cast(Looping, driver) if hasattr(driver, "repeat_while") else None

        def repeat(node: Repeat) -> Launch:
            body, control = chain(node.order), node.control

            def counted() -> None:
                for _ in range(times):
                    body()

            def flagged() -> None:
                flag = np.empty(1, np.uint8)
                while True:
                    driver.download(scratch, offset, flag)
                    if not flag[0]:
                        return
                    body()

            if isinstance(control, ir.Range):
                times = ir.trips(control, uniforms) or 0
                return loops.repeat(body, times) if loops else counted
            offset = self.scratch[control]
            return loops.repeat_while(body, scratch, offset) if loops else flagged

        def chain(order: Order) -> Launch:
            steps: list[Launch] = []
            for kind, group in itertools.groupby(order, type):
                nodes: list[Any] = list(group)
                steps += launches(nodes) if kind is Stage else map(repeat, nodes)

            def run() -> None:
                for step in steps:
                    step()

            return steps[0] if len(steps) == 1 else loops.capture(steps) if loops else run

        try:
            return chain(self.order)
        finally:
            chain = repeat = None  # type: ignore[assignment]  # as a cycle they would keep the buffers


def independent(first: Stage, second: Stage) -> bool:
    """Whether two flat loops may run in one launch, with no wait between them."""
    for one, other in ((first, second), (second, first)):
        if not isinstance(one.work, ir.Parallel) or one.condition != other.condition:
            return False
        if ir.find(one.work.body, ir.Parallel, ir.Reduce, ir.Atomic):
            return False
        if ir.written(one.work) & {each.array for each in ir.accesses((other.work, other.setup))}:
            return False
    return True


def _is_wide(statement: ir.Stmt) -> bool:
    match statement:
        case ir.Reduce():
            return True
        case ir.If(_, then, otherwise):
            return any(map(_is_wide, then + otherwise))
        case ir.Block(_, body):
            return any(map(_is_wide, body))
    return bool(ir.find(statement, ir.Parallel))


def _both(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return b if a == TRUE else apply("bitwise_and", a, b)


class _Splitter:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.order: list[Stage | Repeat] = []
        self.pending: list[ir.Stmt] = []
        self.scratch: list[ir.Array] = []
        self.slots: dict[ir.Var | ir.Array, ir.Array] = {}
        self.flags: dict[str, ir.Array] = {}  # for each open block, whether it is still running
        self.numbers = itertools.count()

    def reserve(self, hint: str, dtype: ir.DType, *shape: ir.Expr) -> ir.Array:
        name = f"{hint} slot{next(self.numbers)}"
        self.scratch.append(ir.Array(name, dtype, shape, space="scratch"))
        return self.scratch[-1]

    def move(self, statement: ir.Stmt) -> None:
        """Gives what a top-level statement declares a place in scratch memory."""
        match statement:
            case ir.Let(var) | ir.Reduce(var) | ir.For(ir.Range(var)) if var not in self.slots:
                self.slots[var] = self.reserve(var.name, var.dtype)
            case ir.Fetch(var=var):
                self.slots[var] = self.reserve(var.name, var.dtype)
            case ir.Local(array):
                self.slots[array] = self.reserve(array.name, array.dtype, *array.shape)

    def adapt(self, tree: Any, end: str, variables: bool) -> Any:
        """`tree` with exits from open blocks clearing their flag, and moved things in scratch."""

        def rule(node: ir.Node) -> Any:
            match node:
                case ir.Exit(label) if label in self.flags:
                    return ir.Store(self.flags[label], (), FALSE), ir.Exit(end)
                case ir.Fetch(array=array, var=ir.Load(slot)):
                    old = ir.Var(f"{slot.name} old", slot.dtype)
                    fetch = attrs.evolve(node, array=self.slots.get(array, array), var=old)
                    return fetch, ir.Store(slot, (), old)
                case ir.Load(array) | ir.Store(array) | ir.Atomic(_, array) | ir.Local(array):
                    return attrs.evolve(node, array=self.slots.get(array, array))
                case ir.Var() if variables and node in self.slots:
                    return ir.Load(self.slots[node], ())
                case ir.Let(ir.Load(slot), value) | ir.Assign(ir.Load(slot), value):
                    return ir.Store(slot, (), value)
            return node

        return ir.rewrite(tree, rule)

    def serial(self, body: ir.Body, condition: ir.Expr) -> None:
        end = f"leave {next(self.numbers)}"
        body = self.adapt(body, end, variables=True)
        if ir.Exit(end) in ir.find(body, ir.Exit):
            body = (ir.Block(end, body),)
        self.pending += body if condition == TRUE else [ir.If(condition, body)]

    def add(self, work: ir.Parallel | ir.Reduce | ir.Body, **details: Any) -> Stage:
        groups = ir.Uniform(f"groups {len(self.stages)}", ir.INDEX)
        self.stages.append(stage := Stage(work, groups, **details))
        self.order.append(stage)
        return stage

    def flush(self) -> None:
        if self.pending:
            self.add(tuple(self.pending))
            self.pending = []

    def wide(self, loop: ir.Parallel | ir.Reduce, condition: ir.Expr) -> None:
        self.flush()
        used = [var for var in dict.fromkeys(ir.find(loop, ir.Var)) if var in self.slots]
        setup = tuple(ir.Let(var, ir.Load(self.slots[var], ())) for var in used)
        end = f"leave {next(self.numbers)}"
        work = self.adapt(loop, end, variables=False)
        if isinstance(loop, ir.Parallel):
            self.add(work, condition=condition, setup=setup)
            return
        dtypes = (loop.dtype,) if loop.op in ir.PRIMITIVES else (loop.dtype, ir.INDEX)
        partials = tuple(self.reserve("partial", dtype, ir.index(MAX_GROUPS)) for dtype in dtypes)
        stage = self.add(work, condition=condition, setup=setup, partials=partials, end=end)
        group, result = ir.Var(f"group {end}", ir.INDEX), ir.Var(f"all {end}", loop.var.dtype)
        axes = (ir.Range(group, ir.index(0), stage.groups),)
        term = ir.Yield(ir.Load(partials[0], (group,)))
        merge = ir.Reduce(result, loop.op, loop.dtype, axes, (term,))
        value = result if len(partials) == 1 else ir.Load(partials[1], (result,))
        self.move(loop)
        self.serial((merge, ir.Let(loop.var, value)), condition)

    def repeat(self, loop: ir.For | ir.Loop, condition: ir.Expr) -> None:
        control: ir.Range | ir.Array
        running, advance = condition, ()  # type: ir.Expr, ir.Body
        if isinstance(loop, ir.For):
            axis = loop.axis
            self.move(loop)
            following = ir.Load(self.reserve("following", ir.INDEX), ())
            stop = ir.Load(self.reserve("stop", ir.INDEX), ())
            self.serial((assign(following, axis.start), assign(stop, axis.stop)), condition)
            step = assign(following, apply("add", following, ir.index(1)))
            advance = (ir.Let(axis.index, following), step)
            running = _both(condition, apply("less", following, stop))
        leaves = any(exit.label in self.flags for exit in ir.find(loop, ir.Exit))
        if isinstance(loop, ir.For) and not leaves and is_on_host(loop.axis):
            control, test = loop.axis, []
        else:
            control = self.reserve("again", ir.BOOL)
            test = [ir.Store(control, (), running)]
        self.pending += test
        self.flush()
        outer, self.order = self.order, []
        if not isinstance(loop, ir.For) or test or loop.axis.index in ir.find(loop.body, ir.Var):
            self.serial(advance, condition)
        self.block(loop.body, condition)
        self.pending += test
        self.flush()
        self.order = [*outer, Repeat(control, tuple(self.order))]

    def block(self, body: ir.Body, condition: ir.Expr) -> None:
        for wide, group in itertools.groupby(body, _is_wide):
            statements = tuple(group)
            for statement in statements:
                if wide:
                    self.split(statement, condition)
                elif isinstance(statement, ir.Let | ir.Fetch | ir.Local):
                    self.move(statement)
            if not wide:
                self.serial(statements, condition)

    def split(self, statement: ir.Stmt, condition: ir.Expr) -> None:
        match statement:
            case ir.Parallel() | ir.Reduce():
                self.wide(statement, condition)
            case ir.For() | ir.Loop():
                self.repeat(statement, condition)
            case ir.Block(label, body):
                self.flags[label] = flag = self.reserve("running", ir.BOOL)
                self.pending.append(ir.Store(flag, (), TRUE))
                self.block(body, _both(condition, ir.Load(flag, ())))
            case ir.If(test, then, otherwise):
                if not isinstance(test, ir.Uniform):
                    taken = self.reserve("taken", ir.BOOL)
                    self.serial((ir.Store(taken, (), test),), condition)
                    test = ir.Load(taken, ())
                self.block(then, _both(condition, test))
                self.block(otherwise, _both(condition, apply("invert", test)))


def split(program: ir.Program) -> Staged:
    splitter = _Splitter()
    if any(map(_is_wide, program.body)):
        splitter.block(program.body, TRUE)
        splitter.flush()
    else:
        splitter.add(program.body)
    offsets, end = {}, 0
    for array in splitter.scratch:
        offsets[array] = end
        end += 8 * math.prod(extents(array))
    return Staged(tuple(splitter.stages), tuple(splitter.order), offsets, end)
