"""Runs a block of parallel iterations in step, so that vector lanes lie across the parallel axis.

Compilers vectorise only innermost loops. So the iterations' own loops move outwards, each stretch
of statements between them becomes a loop over the lanes, and variables that outlive a stretch
become arrays. Where iterations part ways, each lane's `state` says what it waits for, or is 0.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import cpu_loops
from accel_sdk.codegen.cpu_loops import LOOPS, declared, integer, variables

FEWEST = 8  # iterations that are worth running in step
NARROW = 64  # lanes, which fit the registers, and waste less than many when some finish early
_STACK = 1 << 15  # bytes
_MAX_LOCAL = 64  # elements of an iteration's own array
_STATE = np.dtype(np.int32)
_ABSENT = 2**31 - 1  # the state of a lane past the last iteration


@attrs.frozen
class Lanes:
    """`body` runs `count` iterations from `first` on, at most `width`. It uses `arrays`."""

    first: ir.Var
    count: ir.Var
    width: int
    arrays: tuple[ir.Array, ...]
    body: ir.Body


class _Unsuited(Exception):
    """The iterations are better run one by one."""


def first_of(index: ir.Var) -> ir.Var:
    return ir.Var(f"{index.name} first", ir.INDEX)


def across(axis: ir.Range, body: ir.Body, widest: int, whole: bool = False) -> Lanes | None:
    """The iterations of a parallel axis in step, if they loop and would not have to gather.

    With `whole`, there will always be as many of them as there are lanes.
    """
    if ir.find(body, ir.Parallel) or not ir.find(body, *LOOPS):
        return None
    serial = cpu_loops.serial if whole else cpu_loops.serial_in_blocks  # whole rows are short
    body = ir.rewrite(body, lambda n: serial(n) if isinstance(n, ir.Reduce) else n)
    if not whole:
        body = ir.rewrite(body, lambda n: cpu_loops.jammed(n) if isinstance(n, ir.For) else n)
    try:
        return _Widener(axis.index, _loaded_once(body)).lanes(widest, whole)
    except _Unsuited:
        return None


def _loaded_once(body: ir.Body) -> ir.Body:
    """With what its first statements load kept for later, where a mask would make it a gather."""
    opening = tuple(itertools.takewhile(lambda s: isinstance(s, ir.Let), body))
    own, written = declared(body), ir.written(body)
    loads = dict.fromkeys(cpu_loops.unconditional_loads(opening))
    for n, load in enumerate(loads):
        if (
            load.array not in written
            and not variables(load) & own
            and not ir.find(load.index, ir.Load)
        ):
            if load.dtype != np.float16 and ir.find(body, ir.Load).count(load) > 1:
                var = ir.Var(f"{load.array.name} once {n}", load.dtype)
                body = (ir.Let(var, load), *ir.replace(body, load, var))
    return body


def _parts_ways(body: ir.Body) -> bool:
    """Whether an exit leaves a loop, or skips one."""
    blocks = (block for block in ir.find(body, ir.Block) if ir.find(block, *LOOPS))
    return any(ir.Exit(block.label) in ir.find(block, ir.Exit) for block in blocks)


def _extents(shape: tuple[ir.Expr, ...]) -> list[int]:
    return [ir.known(extent, {}) or 0 for extent in shape]


def _code(value: int) -> ir.Const:
    return ir.Const(_STATE.type(value))


class _Widener:
    def __init__(self, index: ir.Var, body: ir.Body) -> None:
        self.body, self.name = body, index.name
        self.first = first_of(index)
        self.count, self.lane = (ir.Var(f"{index.name} {p}", ir.INDEX) for p in ("count", "lane"))
        self.state = ir.Var(f"{index.name} state", _STATE)
        self.changing, self.written = ir.assigned(body), ir.written(body)
        self.private = {local.array for local in ir.find(body, ir.Local)}
        self.varying = declared(body) | {index, self.lane}
        # Integers that each stretch computes afresh, so that the compiler sees how they step.
        self.recipes: dict[ir.Var, ir.Expr] = {index: integer("add", self.first, self.lane)}
        self.stretches: list[ir.Parallel] = []
        self.kept: dict[ir.Var, None] = {}  # the variables that are declared between loops
        self.arrays: tuple[ir.Array, ...] = ()  # with an element for each lane on their last axis
        self.codes: dict[str, int] = {}
        self.leaves = _parts_ways(body)
        self.sweeps = False  # whether the lanes go through memory as their loops turn
        self.numbers = itertools.count(1)

    def lanes(self, widest: int, whole: bool) -> Lanes:
        body = self.spread(self.body, False, None)
        uses = [variables(stretch) for stretch in self.stretches]
        slots = [var for var in self.kept if sum(var in used for used in uses) > 1]
        if self.state in variables(body):
            absent = ir.Select(integer("less", self.lane, self.count), _code(0), _code(_ABSENT))
            body = (self.each((ir.Assign(self.state, absent),)), *body)
            slots.append(self.state)
        shapes: dict[Any, tuple[ir.Expr, ...]] = dict.fromkeys(slots, ())
        shapes |= {local.array: local.array.shape for local in ir.find(self.body, ir.Local)}
        sizes = {named: math.prod(_extents(shape)) for named, shape in shapes.items()}
        each = sum(named.dtype.itemsize * size for named, size in sizes.items())
        width = widest if self.sweeps and not self.leaves else min(widest, NARROW)
        while each * width > _STACK and width > NARROW:
            width //= 2
        if each * width > _STACK or max(sizes.values(), default=0) > _MAX_LOCAL:
            raise _Unsuited
        last = ir.index(width)
        arrays = {
            named: ir.Array(f"{named.name} lanes", named.dtype, (*shape, last), space="private")
            for named, shape in shapes.items()
        }
        self.arrays = tuple(arrays.values())
        body = ir.rewrite(body, lambda node: self.in_lanes(node, arrays))
        if whole or width <= NARROW:
            body = ir.rewrite(body, lambda node: self.unmasked(node, last, whole))
        return Lanes(self.first, self.count, width, self.arrays, body)

    def unmasked(self, node: ir.Node, width: ir.Const, whole: bool) -> ir.Node:
        """A loop is faster with the absent lanes in it, if they can do no harm."""
        if isinstance(node, ir.Parallel | ir.Reduce) and (whole or self.is_harmless(node.body)):
            return attrs.evolve(node, axes=(ir.Range(self.lane, ir.index(0), width),))
        return node

    def is_harmless(self, body: ir.Body) -> bool:
        """Whether an absent lane would reach only what the first does, or its own copy of that."""
        if ir.find(body, ir.Exit) or any(map(ir.accesses, ir.find(body, ir.If))):
            return False
        moving = cpu_loops.following(body, [self.lane, *ir.assigned(body)])
        return all(
            cpu_loops.steady(access.index[:-1], moving)
            if access.array in self.arrays
            else isinstance(access, ir.Load) and cpu_loops.steady(access.index, moving)
            for access in ir.accesses(body)
        )

    def in_lanes(self, node: ir.Node, arrays: dict[Any, ir.Array]) -> Any:
        """A stretch fetches its variables at its start and stores them at its end, with no mask."""
        match node:
            case ir.Parallel(axes, body) | ir.Reduce(axes=axes, body=body):
                used = [var for var in dict.fromkeys(ir.find(body, ir.Var)) if var in arrays]
                own = {var: ir.Var(f"{var.name} now", var.dtype) for var in used}
                changed = ir.assigned(body) | declared(body)

                def rule(part: ir.Node) -> ir.Node:
                    if isinstance(part, ir.Let) and part.var in own.values():
                        return ir.Assign(part.var, part.value)
                    return own.get(part, part) if isinstance(part, ir.Var) else part

                at = (axes[0].index,)
                fetches = (ir.Let(own[var], ir.Load(arrays[var], at)) for var in used)
                stores = (ir.Store(arrays[var], at, own[var]) for var in used if var in changed)
                return attrs.evolve(node, body=(*fetches, *ir.rewrite(body, rule), *stores))
            case ir.Load() | ir.Store() | ir.Atomic() if node.array in arrays:
                return attrs.evolve(node, array=arrays[node.array], index=(*node.index, self.lane))
            case ir.Local(array):
                zero = ir.Const(array.dtype.type(0))
                places = itertools.product(*map(range, _extents(array.shape)))
                return tuple(
                    ir.Store(arrays[array], (*map(ir.index, at), self.lane), zero) for at in places
                )
        return node

    def uniform(self, tree: Any, masked: bool) -> bool:
        """Whether all lanes agree on a value, and it is safe to compute for those that wait."""
        loads = ir.find(tree, ir.Load)
        unsafe = any(masked or load.array in self.written | self.private for load in loads)
        return not unsafe and not variables(tree) & self.varying

    def steps(self, index: ir.Expr) -> bool:
        """Whether an index goes up by one from lane to lane."""
        match index:
            case ir.Var() if index in self.recipes:
                return self.steps(self.recipes[index])
            case ir.Apply("add" | "subtract", (a, b)) if self.uniform(b, False):
                return self.steps(a)
            case ir.Apply("add", (a, b)) if self.uniform(a, False):
                return self.steps(b)
        return index == self.lane

    def gathers(self, access: ir.Access) -> bool:
        return not all(
            self.uniform(index, False) or (axis == access.array.unit_axis and self.steps(index))
            for axis, index in enumerate(access.index)
        )

    def each(self, body: ir.Body) -> ir.Parallel:
        return ir.Parallel((ir.Range(self.lane, ir.index(0), self.count),), body)

    def waiting(self, code: int) -> ir.Expr:
        return integer("equal", self.state, _code(code))

    def switch(self, old: int, new: int) -> ir.Assign:
        return ir.Assign(self.state, ir.Select(self.waiting(old), _code(new), self.state))

    def stretch(self, statements: list[ir.Stmt], masked: bool, loop: ir.Stmt | None) -> ir.Body:
        """Empties `statements` into a loop over the lanes. `loop` is the outermost around it."""
        body, end = tuple(statements), f"{self.name} waits {next(self.numbers)}"
        statements.clear()
        if not body:
            return ()
        if loop is not None:
            self.check(body, loop)

        def park(node: ir.Node) -> Any:
            if isinstance(node, ir.Exit) and node.label in self.codes:
                return ir.Assign(self.state, _code(self.codes[node.label])), ir.Exit(end)
            return node

        if masked:
            body = (ir.If(self.waiting(0), (ir.Block(end, ir.rewrite(body, park)),)),)
        needed = variables(body)
        for var, value in reversed(self.recipes.items()):
            if var in needed:
                body, needed = (ir.Let(var, value), *body), needed | variables(value)
        self.stretches.append(self.each(body))
        return (self.stretches[-1],)

    def check(self, body: ir.Body, loop: ir.Stmt) -> None:
        """Refuses what would go lane by lane at every turn of a loop."""
        known = dict(self.recipes), set(self.varying)
        for let in ir.find(body, ir.Let):  # those in branches, which `spread` has not seen
            self.learn(let, False)
        moving = declared(loop) | ir.assigned(loop)
        for access in ir.accesses(body):
            moves = bool(variables(access.index) & moving)
            if (moves and self.gathers(access)) or isinstance(access, ir.Atomic):
                raise _Unsuited
            self.sweeps |= moves and not self.uniform(access.index, False)
        self.recipes, self.varying = known

    def learn(self, let: ir.Let, masked: bool) -> None:
        if let.var in self.changing:
            return
        if self.uniform(let.value, masked):
            self.varying.discard(let.var)
        elif let.var.dtype == ir.INDEX and not ir.find(let.value, ir.Load):
            if variables(let.value) & self.varying <= set(self.recipes):
                self.recipes[let.var] = let.value

    def spread(self, body: ir.Body, masked: bool, loop: ir.Stmt | None) -> ir.Body:
        result: list[ir.Stmt] = []
        pending: list[ir.Stmt] = []
        for statement in body:
            if ir.find(statement, *LOOPS):
                result += self.stretch(pending, masked, loop)
                result += self.control(statement, masked, loop)
            elif not isinstance(statement, ir.Let):
                pending.append(statement)
            else:
                self.learn(statement, masked)
                if statement.var not in self.varying:
                    result.append(statement)
                elif statement.var not in self.recipes:
                    self.kept[statement.var] = None
                    pending.append(statement)
        return (*result, *self.stretch(pending, masked, loop))

    def control(self, node: ir.Stmt, masked: bool, loop: ir.Stmt | None) -> ir.Body:
        match node:
            case ir.For(axis, body) if self.uniform((axis.start, axis.stop), masked):
                self.varying.discard(axis.index)
                if masked:
                    return self.while_any(node, self.spread(body, True, loop or node))
                early, body = self.hoist(node)
                before = self.spread(early, False, loop)
                whole = (*before, ir.For(axis, self.spread(body, False, loop or node)))
                return (ir.If(integer("less", axis.start, axis.stop), whole),) if early else whole
            case ir.Loop(body):
                return self.while_any(node, self.spread(body, masked, loop or node))
            case ir.Block(label, body):
                code = self.codes[label] = next(self.numbers)
                resume = (self.each((self.switch(code, 0),)),) if self.leaves else ()
                return *self.spread(body, masked or self.leaves, loop), *resume
            case ir.If(condition, then, otherwise) if self.uniform(condition, masked):
                return (
                    ir.If(condition, *(self.spread(b, masked, loop) for b in (then, otherwise))),
                )
            case ir.If(condition, then, otherwise):
                later, done = next(self.numbers), next(self.numbers)
                wait = ir.If(condition, (), (ir.Assign(self.state, _code(later)),))
                return (
                    *self.stretch([wait], masked, loop),
                    *self.spread(then, True, loop),
                    self.each((self.switch(0, done), self.switch(later, 0))),
                    *self.spread(otherwise, True, loop),
                    self.each((self.switch(done, 0),)),
                )
        raise _Unsuited

    def while_any(self, loop: ir.For | ir.Loop, body: ir.Body) -> ir.Body:
        number = next(self.numbers)
        least, label = ir.Var(f"{self.name} least {number}", _STATE), f"{self.name} idle {number}"
        test = (
            ir.Reduce(least, "minimum", _STATE, self.each(()).axes, (ir.Yield(self.state),)),
            ir.If(integer("not_equal", least, _code(0)), (ir.Exit(label),)),
        )
        return (ir.Block(label, (attrs.evolve(loop, body=test + body),)),)

    def hoist(self, loop: ir.For) -> tuple[ir.Body, ir.Body]:
        """Takes out the loads that every turn would repeat, as in `x[i, 0] - x[k, 0]`."""
        inner, held = declared(loop) | self.changing, {}
        for load in cpu_loops.unconditional_loads(loop.body):
            steady = not variables(load) & inner and load.array not in self.written | self.private
            if steady and variables(load) & self.varying and not ir.find(load.index, ir.Load):
                if load.dtype != np.float16 and load not in held:
                    held[load] = ir.Var(f"{load.array.name} held {next(self.numbers)}", load.dtype)
        self.varying.update(held.values())
        body = ir.rewrite(loop.body, lambda e: held.get(e, e) if isinstance(e, ir.Load) else e)
        return tuple(ir.Let(var, load) for load, var in held.items()), body
