"""Outer-loop vectorisation: a block of parallel iterations runs in step, one to a vector lane.

Compilers vectorise only innermost loops. So the iterations' own loops move outwards, each stretch
of statements between them becomes a loop over the lanes, and variables that outlive a stretch
become arrays. Where iterations diverge, each lane's `state` says what it waits for, or is 0.
"""

import functools
import itertools
import math
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import add, at_most, minimum, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import LINE, Binding, CpuContext, Forall, Request
from accel_sdk.codegen.lowering import code, park, switch
from accel_sdk.codegen.nodes import Buffer
from accel_sdk.ir.analysis import affine, cost, effects
from accel_sdk.ir.analysis.effects import declared, has_loop, is_invariant, variables
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements, statements, substitute
from accel_sdk.passes import unroll
from accel_sdk.passes.names import Names, stem
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import serial
from accel_sdk.passes.remarks import remark

FEWEST = 8  # iterations that are worth running in step
NARROW = 64  # lanes, which fit the registers, and waste less than many when some finish early
_STACK = 1 << 15  # bytes
_MAX_LOCAL = 64  # elements of an iteration's own array
_STATE = np.dtype(np.int32)
_ABSENT = 2**31 - 1  # the state of a lane past the last iteration


class Unsuited(Exception):
    """Says why the iterations are better run one by one."""


def full_lanes(width: int, binding: Binding) -> None:
    """Rather a few items with full lanes than many without."""
    if (trips := binding.trips) >= FEWEST:
        binding.items = min(binding.items, max(trips // width, min(trips // FEWEST, binding.cores)))


@rewrites(Forall)
def vectorise_outer_loops(loop: Forall, context: CpuContext) -> ir.Body | None:
    """For a parallel loop that has serial loops inside it, unless those would have to gather."""
    if not has_loop(loop.body) or any(isinstance(s, Forall) for s in statements(loop.body)):
        return None
    out, axis, names = Builder(context.names), loop.axis, context.names
    first, count = (names.var(f"{axis.index.name} {part}") for part in ("first", "count"))
    try:
        lanes = Lanes(axis.index, loop.body, first, count, context.lanes, names)
    except Unsuited as reason:
        remark(axis, f"not vectorised across its iterations: {reason}", "vectors", final=True)
        return None
    text = f"vectorised across its iterations: up to {lanes.width} run their loops in step"
    remark(axis, text, "vectors", final=True)
    text = "vectorised across the loop around it, whose iterations run it in step"
    remark(ir.find(loop.body, ir.Range), text, "vectors", final=True)
    if loop.outermost:
        out.emit(Request(functools.partial(full_lanes, lanes.width)))
    enough = at_most(add(axis.start, FEWEST), axis.stop)
    with out.when(enough), out.copied(), out.loop(first, axis.start, axis.stop, lanes.width):
        out.emit(ir.Let(count, minimum(sub(axis.stop, first), lanes.width)), *lanes.body)
    with out.otherwise():
        out.emit(loop)
    return out.body


def _loaded_once(body: ir.Body, names: Names) -> ir.Body:
    """With what its first statements load kept for later, where a mask would make it a gather."""
    opening = tuple(itertools.takewhile(lambda s: isinstance(s, ir.Let), body))
    own, written = declared(body), ir.written(body)
    for array, index in effects.certain(opening, ir.Load):
        if array not in written and array.dtype != np.float16 and is_invariant(index, own):
            if ir.find(body, ir.Load).count(load := ir.Load(array, index)) > 1:
                var = names.var(f"{array.name} once", load.dtype)
                body = (ir.Let(var, load), *ir.replace(body, load, var))
    return body


def _diverges(body: ir.Body) -> bool:
    """Whether an exit leaves a loop, or skips one."""
    blocks = (block for block in ir.find(body, ir.Block) if has_loop(block.body))
    return any(ir.Exit(block.label) in ir.find(block, ir.Exit) for block in blocks)


class Lanes:
    """Its `body` runs `count` iterations from `first` on: at most `width`, or if `full` just that.

    `width` is at most `widest`. The loops inside full lanes are known to be short.
    """

    def __init__(
        self,
        index: ir.Var,
        body: ir.Body,
        first: ir.Var,
        count: ir.Expr,
        widest: int,
        names: Names,
        full: bool = False,
    ) -> None:
        body = rewrite_statements(body, ir.Reduce, lambda each: serial(each, names, not full))
        if not full:
            body = rewrite_statements(body, ir.For, lambda each: unroll.unroll_and_jam(each, names))
        body = _loaded_once(body, names)
        self.names, self.count, self.full = names, count, full
        self.lane, self.state = names.var("lane"), names.var("state", _STATE)
        self.changing, self.written = ir.assigned(body), ir.written(body)
        self.locals = [local.array for local in ir.find(body, ir.Local)]
        self.written.update(self.locals)
        self.varying = declared(body) | {index, self.lane}
        # Integers that each stretch computes afresh, so that the compiler sees how they step.
        self.recomputed: dict[ir.Var, ir.Expr] = {index: apply("add", first, self.lane)}
        self.stretches: list[Forall] = []
        self.kept: dict[ir.Var, None] = {}  # the variables that are declared between loops
        self.codes: dict[str, int] = {}
        self.diverges = _diverges(body)
        self.sweeps = False  # whether the lanes go through memory as their loops advance
        self.numbers = itertools.count(1)
        body = self.spread(body, False, None)
        shapes: dict[Any, list[int]] = {array: cost.extents(array) for array in self.locals}
        uses = [variables(stretch) for stretch in self.stretches]
        shapes |= {var: [] for var in self.kept if sum(var in used for used in uses) > 1}
        if self.state in variables(body):
            absent = ir.Select(apply("less", self.lane, count), code(0), code(_ABSENT))
            body, shapes[self.state] = (self.each((ir.Assign(self.state, absent),)), *body), []
        self.width = self.fitting(widest, shapes)
        self.arrays = {  # with an element for each lane on their last axis
            named: names.array(f"{stem(named.name)} lanes", named.dtype, *shape, self.width)
            for named, shape in shapes.items()
        }
        buffers = (Buffer(array, LINE, zeroed=True) for array in self.arrays.values())
        self.body: ir.Body = (*buffers, *rewrite_statements(body, Forall, self.finished))

    def fitting(self, widest: int, shapes: dict[Any, list[int]]) -> int:
        """As many lanes as pay, and as the stack has room for."""
        each = sum(named.dtype.itemsize * math.prod(shape) for named, shape in shapes.items())
        width = widest if self.sweeps and not self.diverges else min(widest, NARROW)
        while each * width > _STACK and width > NARROW:
            width //= 2
        if each * width > _STACK or max(map(math.prod, shapes.values()), default=0) > _MAX_LOCAL:
            raise Unsuited("their variables and `local` arrays are too large")
        return width

    def finished(self, stretch: Forall) -> Forall:
        """A stretch fetches its variables at its start and stores them at its end, with no mask."""
        used = [var for var in dict.fromkeys(ir.find(stretch.body, ir.Var)) if var in self.arrays]
        changed, at = ir.assigned(stretch.body) | declared(stretch.body), (self.lane,)

        def rule(node: Any) -> Any:
            match node:
                case ir.Let(var, value) if var in self.arrays:
                    return ir.Assign(var, value)
                case ir.Load() | ir.Store() | ir.Atomic() if node.array in self.arrays:
                    return attrs.evolve(node, array=self.arrays[node.array], index=node.index + at)
                case ir.Local(array):
                    zero, lanes = ir.Const(array.dtype.type(0)), self.arrays[array]
                    places = itertools.product(*map(range, cost.extents(array)))
                    return tuple(ir.Store(lanes, (*map(ir.index, p), *at), zero) for p in places)
            return node

        body = (
            *(ir.Let(var, ir.Load(self.arrays[var], at)) for var in used),
            *ir.rewrite(stretch.body, rule),
            *(ir.Store(self.arrays[var], at, var) for var in used if var in changed),
        )
        axis, short = stretch.axis, self.width <= NARROW
        if self.full or (short and self.is_harmless(body)):  # it is faster with the absent lanes
            axis = ir.Range(self.lane, ir.index(0), ir.index(self.width))
        copy: Forall = self.names.copy(Forall(axis, body, short=short))
        return copy

    def is_harmless(self, body: ir.Body) -> bool:
        """Whether an absent lane would reach only what the first does, or its own copy of that."""
        if ir.find(body, ir.Exit) or any(map(ir.accesses, ir.find(body, ir.If))):
            return False
        moving = effects.dependents(body, [self.lane, *ir.assigned(body)])
        return all(
            is_invariant(access.index[:-1], moving)
            if access.array in self.arrays.values()
            else isinstance(access, ir.Load) and is_invariant(access.index, moving)
            for access in ir.accesses(body)
        )

    def is_uniform(self, tree: Any, masked: bool) -> bool:
        """Whether all lanes agree on a value, and it is safe to compute for those that wait."""
        loads = ir.find(tree, ir.Load)
        unsafe = any(masked or load.array in self.written for load in loads)
        return not unsafe and not variables(tree) & self.varying

    def steps(self, index: ir.Expr) -> bool:
        """Whether an index goes up by one from lane to lane."""
        if variables(index) & self.varying - set(self.recomputed):
            return False
        lets = tuple(itertools.starmap(ir.Let, self.recomputed.items()))
        is_written = (load.array in self.written for load in ir.find(index, ir.Load))
        return not any(is_written) and affine.step(index, self.lane, lets) == 1

    def gathers(self, access: ir.Access) -> bool:
        return not all(
            self.is_uniform(index, False) or (axis == access.array.unit_axis and self.steps(index))
            for axis, index in enumerate(access.index)
        )

    def each(self, body: ir.Body) -> Forall:
        return Forall(ir.Range(self.lane, ir.index(0), self.count), body)

    def stretch(self, statements: list[ir.Stmt], masked: bool, loop: ir.Stmt | None) -> ir.Body:
        """Empties `statements` into a loop over the lanes. `loop` is the outermost around it."""
        body, end = tuple(statements), self.names.fresh("waits")
        statements.clear()
        if not body:
            return ()
        if loop is not None:
            self.check(body, loop)
        if masked:
            parked = ir.Block(end, park(body, self.state, self.codes, end))
            body = (ir.If(apply("equal", self.state, code(0)), (parked,)),)
        needed = variables(body)
        for var, value in reversed(self.recomputed.items()):
            if var in needed:
                body, needed = (ir.Let(var, value), *body), needed | variables(value)
        self.stretches.append(self.each(body))
        return (self.stretches[-1],)

    def check(self, body: ir.Body, loop: ir.Stmt) -> None:
        """Refuses what would go lane by lane at every iteration of a loop."""
        known = dict(self.recomputed), set(self.varying)
        for let in ir.find(body, ir.Let):  # those in branches, which `spread` has not seen
            self.learn(let, False)
        moving = declared(loop) | ir.assigned(loop)
        for access in ir.accesses(body):
            moves = bool(variables(access.index) & moving)
            if isinstance(access, ir.Atomic):
                raise Unsuited("an inner loop updates an element that they may share")
            if moves and self.gathers(access):
                name = stem(access.array.name)
                if access.array in self.locals:
                    raise Unsuited(f"each has its own place in `{name}`")
                raise Unsuited(f"they do not use neighbouring elements of `{name}`")
            self.sweeps |= moves and not self.is_uniform(access.index, False)
        self.recomputed, self.varying = known

    def learn(self, let: ir.Let, masked: bool) -> None:
        if let.var in self.changing:
            return
        if self.is_uniform(let.value, masked):
            self.varying.discard(let.var)
        elif let.var.dtype == ir.INDEX and not ir.find(let.value, ir.Load):
            if variables(let.value) & self.varying <= set(self.recomputed):
                self.recomputed[let.var] = let.value

    def spread(self, body: ir.Body, masked: bool, loop: ir.Stmt | None) -> ir.Body:
        result: list[ir.Stmt] = []
        pending: list[ir.Stmt] = []
        for statement in body:
            if has_loop((statement,)):
                result += self.stretch(pending, masked, loop)
                result += self.control(statement, masked, loop)
            elif not isinstance(statement, ir.Let):
                pending.append(statement)
            else:
                self.learn(statement, masked)
                if statement.var not in self.varying:
                    result.append(statement)
                elif statement.var not in self.recomputed:
                    self.kept[statement.var] = None
                    pending.append(statement)
        return (*result, *self.stretch(pending, masked, loop))

    def control(self, node: ir.Stmt, masked: bool, loop: ir.Stmt | None) -> ir.Body:
        match node:
            case ir.For(axis, body) if self.is_uniform((axis.start, axis.stop), masked):
                self.varying.discard(axis.index)
                if masked:
                    return self.while_any(node, self.spread(body, True, loop or node))
                early, body = self.hoist(node)
                before = self.spread(early, False, loop)
                whole = (*before, ir.For(axis, self.spread(body, False, loop or node)))
                return (ir.If(apply("less", axis.start, axis.stop), whole),) if early else whole
            case ir.Loop(body):
                return self.while_any(node, self.spread(body, masked, loop or node))
            case ir.Block(label, body):
                waiting = self.codes[label] = next(self.numbers)
                resume = (self.each((switch(self.state, waiting, 0),)),) if self.diverges else ()
                return *self.spread(body, masked or self.diverges, loop), *resume
            case ir.If(condition, then, otherwise) if self.is_uniform(condition, masked):
                arms = (self.spread(arm, masked, loop) for arm in (then, otherwise))
                return (ir.If(condition, *arms),)
            case ir.If(condition, then, otherwise):
                later, done = next(self.numbers), next(self.numbers)
                wait = ir.If(condition, (), (switch(self.state, 0, later),))  # not if absent
                return (
                    *self.stretch([wait], masked, loop),
                    *self.spread(then, True, loop),
                    self.each((switch(self.state, 0, done), switch(self.state, later, 0))),
                    *self.spread(otherwise, True, loop),
                    self.each((switch(self.state, done, 0),)),
                )
        raise Unsuited("the length of an inner loop may differ between them")

    def while_any(self, loop: ir.For | ir.Loop, body: ir.Body) -> ir.Body:
        least, label = self.names.var("least", _STATE), self.names.fresh("idle")
        test = (
            ir.Let(least, code(_ABSENT)),
            self.each((ir.Assign(least, apply("minimum", least, self.state)),)),
            ir.If(apply("not_equal", least, code(0)), (ir.Exit(label),)),
        )
        return (ir.Block(label, (attrs.evolve(loop, body=test + body),)),)

    def hoist(self, loop: ir.For) -> tuple[ir.Body, ir.Body]:
        """Takes out the loads that every iteration would repeat, as in `x[i, 0] - x[k, 0]`."""
        inner, held = declared(loop) | self.changing, {}
        for array, index in effects.certain(loop.body, ir.Load):
            if array not in self.written and array.dtype != np.float16:
                if is_invariant(index, inner) and variables(index) & self.varying:
                    held[ir.Load(array, index)] = self.names.var(f"{array.name} held", array.dtype)
        self.varying.update(held.values())
        lets = tuple(ir.Let(var, load) for load, var in held.items())
        return lets, substitute(loop.body, held, ir.Load)
