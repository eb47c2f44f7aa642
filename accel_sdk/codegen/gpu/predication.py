"""Takes a team's barriers out of branches, for drivers that miscompile them there.

Whatever the team does together is always reached, but has no iterations unless `state` is 0. Any
other state names the place at which the row resumes. A loop is left only at the end of its body.
"""

import itertools

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.gpu.nodes import GpuContext, Together
from accel_sdk.codegen.gpu.team import may_wait
from accel_sdk.codegen.lowering import code, park, switch
from accel_sdk.codegen.nodes import Buffer
from accel_sdk.ir.analysis.effects import escapes
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.names import Names
from accel_sdk.passes.pipeline import rewrites

# It is volatile, or a compiler threads jumps from one test of it to the next, past the barriers.
_STATE = ir.Load(ir.Array("row state", np.dtype(np.int32), (), space="private"), ())
_RUNNING = apply("equal", _STATE, code(0))


def _zero(dtype: ir.DType) -> ir.Const:
    return ir.Const(dtype.type(0))


@rewrites(Together)
def predicate_barriers(row: Together, context: GpuContext) -> Together | None:
    """Leaves no branch around any statement at which a team may wait."""
    control = (s for s in row.body if isinstance(s, ir.If | ir.For | ir.Loop | ir.Block))
    if context.dialect.conditional_barriers or not any(map(may_wait, control)):
        return None
    predicated = _Predicator(context.names).block(row.body, last=True)
    return Together((Buffer(_STATE.array, zeroed=True, volatile=True), *predicated))


class _Predicator:
    def __init__(self, names: Names) -> None:
        self.fresh, self.var, self.numbers = names.fresh, names.var, itertools.count(1)
        self.codes: dict[str, int] = {}

    def block(self, body: ir.Body, last: bool = False) -> ir.Body:
        """What follows the `last` shared loop of a row is left to one member, and never waits."""
        result: list[ir.Stmt] = []
        for n, statement in enumerate(body):
            if last and not ir.find(body[n:], ir.Parallel, ir.Reduce):
                return *result, self.masked(body[n:])
            result += self.statement(statement, last and n == len(body) - 1)
        return tuple(result)

    def masked(self, body: ir.Body) -> ir.If:
        return ir.If(_RUNNING, self.parked(body))

    def parked(self, body: ir.Body) -> ir.Body:
        """With exits that set the state, and go no further than the end of `body`."""
        outer, end = {label: self.codes[label] for label in escapes(body)}, self.fresh("parked")
        return (ir.Block(end, park(body, _STATE, outer, end)),) if outer else body

    def statement(self, node: ir.Stmt, last: bool) -> ir.Body:
        if isinstance(node, ir.Let):
            value = ir.Assign(node.var, node.value)
            return ir.Let(node.var, _zero(node.var.dtype)), self.masked((value,))
        if not may_wait(node):
            return (node,) if isinstance(node, ir.Local) else (self.masked((node,)),)
        match node:
            case ir.Block(label, body):
                waiting = self.codes[label] = next(self.numbers)
                return *self.block(body, last), switch(_STATE, waiting, 0)
            case ir.If(condition, then, otherwise):
                skip, done = self.fresh("otherwise"), self.fresh("done")
                test = ir.If(condition, (), (ir.Exit(skip),))
                taken = ir.Block(skip, (test, *then, ir.Exit(done)))
                return self.statement(ir.Block(done, (taken, *otherwise)), False)
            case ir.For(axis, body):
                return self.statement(self.uncounted(axis, body), False)
            case ir.Loop(body):
                idle = self.fresh("idle")
                step = (*self.block(body), ir.If(_RUNNING, (), (ir.Exit(idle),)))
                return (ir.Block(idle, (ir.Loop(step),)),)
            case ir.Parallel() | ir.Reduce():
                return self.shared(node)
            case ir.Local(array):
                cells = tuple(map(self.axis, array.shape))
                zero = ir.Store(array, tuple(axis.index for axis in cells), _zero(array.dtype))
                return self.shared(ir.Parallel((self.axis(ir.index(1)), *cells), (zero,)))
        return self.shared(ir.Parallel((self.axis(ir.index(1)),), (node,)))

    def axis(self, stop: ir.Expr) -> ir.Range:
        return ir.Range(self.var("at"), ir.index(0), stop)

    def uncounted(self, axis: ir.Range, body: ir.Body) -> ir.Block:
        following, stop, end = self.var("following"), self.var("stop"), self.fresh("counted")
        step = (
            ir.If(apply("less", following, stop), (), (ir.Exit(end),)),
            ir.Let(axis.index, following),
            ir.Assign(following, apply("add", following, ir.index(1))),
        )
        bounds = ir.Let(following, axis.start), ir.Let(stop, axis.stop)
        return ir.Block(end, (*bounds, ir.Loop(step + body)))

    def shared(self, loop: ir.Parallel | ir.Reduce) -> ir.Body:
        lets: list[ir.Stmt] = []

        def bound(value: ir.Expr) -> ir.Expr:
            if value == ir.index(0):
                return value
            lets.append(ir.Let(var := self.var("bound"), value))
            return var

        axes = tuple(ir.Range(a.index, bound(a.start), bound(a.stop)) for a in loop.axes)
        loop, bounds = attrs.evolve(loop, axes=axes), self.block(tuple(lets))
        if isinstance(loop, ir.Parallel) or not escapes(loop.body):
            return *bounds, loop
        # The team leaves a reduction only once it has agreed on it, so past all of its barriers.
        result, own = loop.var, self.var(loop.var.name, loop.var.dtype)
        body: ir.Body = (attrs.evolve(loop, var=own), ir.Assign(result, own))
        for label in sorted(escapes(body)):  # outside it, every member comes to the exit
            left, finished = self.fresh("left"), self.fresh("finished")
            inside = (*ir.replace(body, ir.Exit(label), ir.Exit(left)), ir.Exit(finished))
            body = (ir.Block(finished, (ir.Block(left, inside), ir.Exit(label))),)
        return *bounds, ir.Let(result, _zero(result.dtype)), *self.parked(body)
