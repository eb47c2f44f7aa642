"""Outer-loop vectorisation: a block of parallel iterations runs in step, one to a vector lane.

Compilers vectorise only innermost loops. So the iterations' own loops move outwards, each stretch
of statements between them becomes a loop over the lanes, and variables that outlive a stretch
become arrays. Where iterations diverge, each lane's `state` says what it waits for, or is 0.
"""

import itertools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.invariants import can_check, within
from accel_sdk.codegen.cpu.nodes import LINE, CpuContext, Forall
from accel_sdk.codegen.lowering import code, park, switch
from accel_sdk.codegen.nodes import Buffer, Counted
from accel_sdk.ir.analysis import affine, cost, dependence, effects
from accel_sdk.ir.analysis.effects import declared, has_loop, is_invariant, variables
from accel_sdk.ir.primitives import apply, cast
from accel_sdk.ir.tree import rewrite_statements, substitute
from accel_sdk.passes import unroll
from accel_sdk.passes.names import Names, stem
from accel_sdk.passes.reductions import serial

NARROW = 64  # lanes, which fit the registers, and waste less than many when some finish early
_TURNS, _LIGHT = 4, 40  # of a `while` loop between tests for its end, if it is so few operations
_STACK = 1 << 15  # bytes
_MAX_LOCAL = 64  # elements of an iteration's own array
_STATE = np.dtype(np.int32)
_ABSENT = 2**31 - 1  # the state of a lane past the last iteration


class _Mask(NamedTuple):
    """Says that some lanes may be waiting."""

    own: Collection[ir.Var] = ()  # declared under it, so that those lanes never read them
    is_live: bool = False  # at least one lane is not


class Unsuited(Exception):
    """Says why the iterations are better run one by one."""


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


def _unrolled(body: ir.Body, index: ir.Var, names: Names) -> ir.Body:
    """With its small loops taking several turns at a time, if they are as long in every lane."""
    own = effects.dependents(body, [index])

    def rule(loop: ir.For) -> ir.Body | None:
        return None if variables(loop.axis) & own else unroll.unroll_and_jam(loop, names)

    return rewrite_statements(body, ir.For, rule)


def _diverges(body: ir.Body) -> bool:
    """Whether an exit leaves a loop, or skips one."""
    blocks = (block for block in ir.find(body, ir.Block) if has_loop(block.body))
    return any(ir.Exit(block.label) in ir.find(block, ir.Exit) for block in blocks)


def _stored(named: ir.Var | ir.Array) -> ir.DType:
    """Bytes would call for four times the lanes in a vector."""
    return _STATE if isinstance(named, ir.Var) and named.dtype == ir.BOOL else named.dtype


class Lanes:
    """Its `body` runs `count` iterations from `first` on: at most `width`, or if `full` just that.

    `width` is at most `widest`. The loops inside full lanes are known to be short.
    Arrays that are `padded` have an element for each of `widest` lanes on their last axis.
    """

    def __init__(
        self,
        index: ir.Var,
        body: ir.Body,
        first: ir.Var,
        count: ir.Expr,
        widest: int,
        context: CpuContext,
        full: bool = False,
        padded: Collection[ir.Array] = (),
    ) -> None:
        if ir.find(body, ir.Fetch):
            raise Unsuited("the old value of an atomic is used")
        names, self.indices = context.names, context.indices
        body = rewrite_statements(body, ir.Reduce, lambda each: serial(each, names, not full))
        if not full and not padded:
            body = _unrolled(body, index, names)
        body = _loaded_once(body, names)
        self.names, self.count, self.full, self.padded = names, count, full, padded
        self.lane, self.state = names.var("lane"), names.var("state", _STATE)
        self.changing, self.written = ir.assigned(body), ir.written(body)
        self.locals = [local.array for local in ir.find(body, ir.Local)]
        self.written.update(self.locals)
        self.varying = declared(body) | {index, self.lane}
        # Integers that each stretch computes afresh, so that the compiler sees how they step.
        self.recomputed: dict[ir.Var, ir.Expr] = {index: apply("add", first, self.lane)}
        self.stretches: list[Forall] = []
        self.kept: dict[ir.Var, None] = {}  # the variables that are declared between loops
        self.runs = apply("equal", self.state, code(0))
        self.hulls: set[ir.Var] = set()  # the ends of all lanes' ranges together
        self.codes: dict[str, int] = {}
        self.diverges = _diverges(body)
        self.sweeps = False  # whether the lanes go through memory as their loops advance
        self.is_outer = False  # whether the next stretch stands beside a loop, and so runs seldom
        self.numbers = itertools.count(1)
        body = self.spread(body, None, None)
        shapes: dict[Any, list[int]] = {array: cost.extents(array) for array in self.locals}
        uses = [variables(stretch) for stretch in self.stretches]
        shapes |= {var: [] for var in self.kept if sum(var in used for used in uses) > 1}
        if self.state in variables(body):
            absent = ir.Select(apply("less", self.lane, count), code(0), code(_ABSENT))
            body, shapes[self.state] = (self.each((ir.Assign(self.state, absent),)), *body), []
        if self.diverges and not padded:  # fewer lanes wait less for the slowest
            size = max(named.dtype.itemsize for named in (self.state, *shapes))
            widest = min(widest, max(4 * context.vector_bytes // size, 32))
        self.width = self.fitting(widest, shapes)
        self.arrays = {  # with an element for each lane on their last axis
            named: names.array(f"{stem(named.name)} lanes", _stored(named), *shape, self.width)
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
            *(ir.Let(var, cast(ir.Load(self.arrays[var], at), var.dtype)) for var in used),
            *ir.rewrite(stretch.body, rule),
            *(
                ir.Store(self.arrays[var], at, cast(var, _stored(var)))
                for var in used
                if var in changed
            ),
        )
        axis, short = stretch.axis, self.width <= NARROW
        is_masked = getattr(stretch.body[-1], "condition", None) == self.runs
        if self.full or (short and (is_masked or self.is_speculatable(body))):  # as that is faster
            axis = ir.Range(self.lane, ir.index(0), ir.index(self.width))
        copy: Forall = self.names.copy(Forall(axis, body, short=short, settled=short))
        return copy

    def is_speculatable(self, body: ir.Body) -> bool:
        """Whether an absent lane would reach only what the first does, or its own copy of that."""
        if ir.find(body, ir.Exit) or any(map(ir.accesses, ir.find(body, ir.If))):
            return False
        if self.hulls & ir.assigned(body):
            return False
        moving = effects.dependents(body, [self.lane, *ir.assigned(body)])
        return all(
            is_invariant(access.index[:-1], moving)
            if access.array in self.arrays.values() or access.array in self.padded
            else isinstance(access, ir.Load) and is_invariant(access.index, moving)
            for access in ir.accesses(body)
        )

    def is_uniform(self, tree: Any, mask: _Mask | None) -> bool:
        """Whether all lanes agree on a value, and it is safe to compute for those that wait."""
        loads = ir.find(tree, ir.Load)
        unsafe = any(mask or load.array in self.written for load in loads)
        return not unsafe and not variables(tree) & self.varying

    def step(self, index: ir.Expr) -> int | None:
        """By how much an index goes up from lane to lane, if that is constant."""
        if variables(index) & self.varying - set(self.recomputed):
            return None
        lets = tuple(itertools.starmap(ir.Let, self.recomputed.items()))
        is_written = (load.array in self.written for load in ir.find(index, ir.Load))
        return None if any(is_written) else affine.step(index, self.lane, lets)

    def gathers(self, access: ir.Access) -> bool:
        return not all(
            self.is_uniform(index, None)
            or (axis == access.array.unit_axis and self.step(index) == 1)
            for axis, index in enumerate(access.index)
        )

    def each(self, body: ir.Body) -> Forall:
        return Forall(ir.Range(self.lane, ir.index(0), self.count), body)

    def stretch(
        self, statements: list[ir.Stmt], mask: _Mask | None, loop: ir.Stmt | None
    ) -> ir.Body:
        """Empties `statements` into a loop over the lanes. `loop` is the outermost around it."""
        body, end = tuple(statements), self.names.fresh("waits")
        statements.clear()
        if not body:
            return ()
        if loop is not None:
            self.check(body, loop)
        if mask and not self.needs_no_mask(body, mask):
            parked = ir.Block(end, park(body, self.state, self.codes, end))
            body = (ir.If(self.runs, (parked,)),)
        needed = variables(body)
        for var, value in reversed(self.recomputed.items()):
            if var in needed:
                body, needed = (ir.Let(var, value), *body), needed | variables(value)
        self.stretches.append(self.each(body))
        return (self.stretches[-1],)

    def needs_no_mask(self, body: ir.Body, mask: _Mask) -> bool:
        """Whether the lanes that wait may as well run it, which is faster than to mask them."""
        if ir.find(body, ir.Store, ir.Atomic, ir.Exit, ir.Local):
            return False
        if not (ir.assigned(body) | declared(body)).issubset(mask.own):
            return False
        certain = effects.certain(body, ir.Load) if mask.is_live else ()
        return all(
            (load.array, load.index) in certain
            and self.is_uniform(load.index[: -1 if load.array in self.padded else None], None)
            for load in ir.find(body, ir.Load)
        )

    def check(self, body: ir.Body, loop: ir.Stmt) -> None:
        """Refuses what would go lane by lane at every iteration of a loop."""
        known = dict(self.recomputed), set(self.varying)
        for let in ir.find(body, ir.Let):  # those in branches, which `spread` has not seen
            self.learn(let, None)
        moving = declared(loop) | ir.assigned(loop)
        for access in ir.accesses(body):
            moves = bool(variables(access.index) & moving)
            if isinstance(access, ir.Atomic):
                raise Unsuited("an inner loop updates an element that they may share")
            if moves and self.gathers(access) and not (self.padded and self.is_outer):
                name = stem(access.array.name)
                if access.array in self.locals:
                    raise Unsuited(f"each uses a different index into `{name}`")
                raise Unsuited(f"they do not use neighbouring elements of `{name}`")
            self.sweeps |= moves and not self.is_uniform(access.index, None)
        if any(map(self.divides, ir.find(body, ir.Apply))):
            raise Unsuited("an inner loop divides integers, each by a divisor of its own")
        self.recomputed, self.varying = known

    def divides(self, call: ir.Apply) -> bool:
        is_division = call.op in ("floor_divide", "remainder") and call.dtype.kind != "f"
        return is_division and not self.is_uniform(call.args[1], None)

    def learn(self, let: ir.Let, mask: _Mask | None) -> None:
        if let.var in self.changing:
            return
        if self.is_uniform(let.value, mask):
            self.varying.discard(let.var)
        elif let.var.dtype == ir.INDEX and not ir.find(let.value, ir.Load):
            if variables(let.value) & self.varying <= set(self.recomputed):
                self.recomputed[let.var] = let.value

    def spread(
        self, body: ir.Body, mask: _Mask | None, loop: ir.Stmt | None, is_outer: bool = False
    ) -> ir.Body:
        result: list[ir.Stmt] = []
        pending: list[ir.Stmt] = []
        for statement in body:
            if has_loop((statement,)):
                self.is_outer = True
                result += self.stretch(pending, mask, loop)
                result += self.control(statement, mask, loop)
            elif not isinstance(statement, ir.Let):
                pending.append(statement)
            else:
                self.learn(statement, mask)
                if statement.var not in self.varying:
                    result.append(statement)
                elif statement.var not in self.recomputed:
                    self.kept[statement.var] = None
                    pending.append(statement)
        self.is_outer = is_outer or has_loop(body)
        return (*result, *self.stretch(pending, mask, loop))

    def control(self, node: ir.Stmt, mask: _Mask | None, loop: ir.Stmt | None) -> ir.Body:
        match node:
            case ir.For(axis, body) if self.is_uniform((axis.start, axis.stop), mask):
                self.varying.discard(axis.index)
                if mask and effects.escapes(body):
                    return self.while_any(node, self.spread(body, _Mask(), loop or node))
                (early, body), live = self.hoist(node), mask and _Mask(mask.own, is_live=True)
                before = self.spread(early, live, loop, is_outer=True)
                whole = (*before, ir.For(axis, self.spread(body, live, loop or node)))
                if early:
                    whole = (ir.If(apply("less", axis.start, axis.stop), whole),)
                return self.if_any(whole) if mask and not mask.is_live else whole
            case ir.For(axis, body) if self.is_triangular(node, mask):
                return self.over_hull(axis, body, mask, loop)
            case ir.Loop(body):
                turn = self.spread(body, _Mask(), loop or node)
                if not has_loop(body) and cost.operations(body)({}) < _LIGHT:
                    turns = ir.Range(self.names.var("turn"), ir.index(0), ir.index(_TURNS))
                    turn = (Counted(turns, turn),)
                return self.while_any(node, turn)
            case ir.Block(label, body):
                waiting = self.codes[label] = next(self.numbers)
                resume = (self.each((switch(self.state, waiting, 0),)),) if self.diverges else ()
                return *self.spread(body, _Mask() if self.diverges else mask, loop), *resume
            case ir.If(condition, then, otherwise) if self.is_uniform(condition, mask):
                arms = (self.spread(arm, mask, loop) for arm in (then, otherwise))
                return (ir.If(condition, *arms),)
            case ir.If(condition, then, otherwise):
                later, done = next(self.numbers), next(self.numbers)
                wait = ir.If(condition, (), (switch(self.state, 0, later),))  # not if absent
                return (
                    *self.stretch([wait], mask, loop),
                    *self.spread(then, _Mask(declared(then)), loop),
                    self.each((switch(self.state, 0, done), switch(self.state, later, 0))),
                    *self.spread(otherwise, _Mask(declared(otherwise)), loop),
                    self.each((switch(self.state, done, 0),)),
                )
        raise Unsuited("the length of an inner loop may differ between them")

    def is_triangular(self, loop: ir.For, mask: _Mask | None) -> bool:
        """Whether the lanes' ranges share one end, and the loop could not be vectorised itself."""
        ends = loop.axis.start, loop.axis.stop
        own = [end for end in ends if not self.is_uniform(end, mask)]
        if len(own) != 1 or not (self.padded or self.step(own[0])):
            return False
        return has_loop(loop.body) or not dependence.is_parallel(loop)

    def over_hull(
        self, axis: ir.Range, body: ir.Body, mask: _Mask | None, loop: ir.Stmt | None
    ) -> ir.Body:
        """Runs a loop for as long as any lane needs it, and each lane's part under a condition."""
        rises = self.is_uniform(axis.start, mask)
        shared, end = (axis.start, axis.stop) if rises else (axis.stop, axis.start)
        own, hull = self.names.var("end"), self.names.var("furthest")
        self.varying.add(own)
        self.hulls.add(hull)
        reach = ir.Assign(hull, apply("maximum" if rises else "minimum", hull, own))
        before = self.spread((ir.Let(own, end), reach), mask, loop)
        inside = apply("less" if rises else "greater_equal", axis.index, own)
        whole = attrs.evolve(axis, stop=hull) if rises else attrs.evolve(axis, start=hull)
        return (
            ir.Let(hull, shared),
            *before,
            *self.control(ir.For(whole, (ir.If(inside, body),)), mask, loop),
        )

    def least_state(self) -> tuple[ir.Body, ir.Var]:
        """It is 0 if any lane runs."""
        least = self.names.var("least", _STATE)
        lowest = self.each((ir.Assign(least, apply("minimum", least, self.state)),))
        return (ir.Let(least, code(_ABSENT)), lowest), least

    def if_any(self, body: ir.Body) -> ir.Body:
        test, least = self.least_state()
        return *test, ir.If(apply("equal", least, code(0)), body)

    def while_any(self, loop: ir.For | ir.Loop, body: ir.Body) -> ir.Body:
        (test, least), label = self.least_state(), self.names.fresh("idle")
        leave = ir.If(apply("not_equal", least, code(0)), (ir.Exit(label),))
        return (ir.Block(label, (attrs.evolve(loop, body=(*test, leave, *body)),)),)

    def hoist(self, loop: ir.For) -> tuple[ir.Body, ir.Body]:
        """Takes out the loads that every iteration would repeat, as in `x[i, 0] - x[k, 0]`.

        One that is in a branch gets a bounds check.
        """
        inner, held = declared(loop) | self.changing, {}
        certain, out = effects.certain(loop.body, ir.Load), Builder(self.names)
        for load in dict.fromkeys(ir.find(loop.body, ir.Load)):
            array, index = load.array, load.index
            if array in self.written or array.dtype == np.float16:
                continue
            if not is_invariant(index, inner) or not variables(index) & self.varying:
                continue
            if (array, index) in certain:
                held[load] = out.let(f"{array.name} held", load)
            elif can_check(load, self.indices):
                held[load] = out.let(f"{array.name} held", ir.Const(array.dtype.type(0)))
                with out.when(within(load)):
                    out.assign(held[load], load)
                self.changing.add(held[load])
        self.varying.update(held.values())
        return out.body, substitute(loop.body, held, ir.Load)
