"""Chooses where the parallel work is, in serial loops around whole-array statements.

Each such statement is a launch of its own, which a small one does not pay for.
"""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.ir.analysis import cost, dependence, effects
from accel_sdk.ir.analysis.references import references_in
from accel_sdk.ir.tree import axes, bodies, operands, rewrite_outermost, traits
from accel_sdk.passes.remarks import remark

_SMALL = 1 << 17  # operations, which take about as long as a launch
_MANY = 32  # iterations, which are enough to share out
_GUESS = 32  # iterations of a loop of unknown length


class _Coarsening:
    def __init__(self, w: Workspace) -> None:
        self.w, self.b, self.sizes = w, w.b, w.sizes
        self.ours = set(w.nest.implicit)

    def is_ours(self, loop: ir.Stmt) -> bool:
        """Whether it has array statements, and no parallel loop of the author's."""
        inner = ir.find(loop, ir.Parallel)
        if inner:
            return all(each.axes[0].index in self.ours for each in inner)
        return any(each.axes[0].index in self.ours for each in ir.find(loop, ir.Reduce))

    def trips(self, axis: ir.Range) -> Any:
        """At most, as the host knows it."""
        ends = axis.start, axis.stop
        if ir.find(ends, ir.Load) or not self.b.mutable.isdisjoint(effects.variables(ends)):
            return _GUESS
        start, stop = map(self.b.number_of, ends)
        most = self.sizes.capacity(self.sizes.sum(stop, less=start))
        return _GUESS if most is None else most

    def work(self, statement: ir.Stmt) -> Any:
        own = len(ir.find(operands(statement), ir.Load)) + cost.arithmetic(operands(statement))  # type: ignore[arg-type]
        inner = self.sizes.sum(*(self.work(each) for body in bodies(statement) for each in body))
        return self.sizes.sum(own, self.sizes.product([inner, *map(self.trips, axes(statement))]))

    def is_small(self, loop: ir.Stmt) -> bool:
        """Whether all its launches would be."""
        launches: list[ir.Parallel] = []
        rewrite_outermost((loop,), ir.Parallel, lambda each: launches.append(each) or each)  # type: ignore[func-returns-value]
        return all(self.sizes.at_most(self.work(each), _SMALL) for each in launches)

    def is_independent(self, loop: ir.For) -> bool:
        if effects.escapes(loop.body) or effects.assigned(loop) - effects.declared(loop):
            return False
        if effects.yields(loop.body) or ir.find(loop, ir.Atomic):
            return False
        if any(
            array.space == "private" for array in ir.written(loop) - {*effects.declarations(loop)}
        ):
            return False
        uses = references_in(loop, formulas.assumptions(self.b.meanings))
        return not dependence.any_carried(uses, 1)

    def from_zero(self, loop: ir.For) -> ir.Parallel | None:
        axis, ends = loop.axis, (loop.axis.start, loop.axis.stop)
        if ir.find(ends, ir.Load) or not self.b.mutable.isdisjoint(effects.variables(ends)):
            return None
        start, stop = map(self.b.number_of, ends)
        count = self.b.lower(self.sizes.sum(stop, less=start), ir.INDEX)
        moved = ir.Apply("add", (axis.index, axis.start), ir.INDEX)
        body = loop.body if start == 0 else ir.replace(loop.body, axis.index, moved)
        return ir.Parallel((attrs.evolve(axis, start=ir.index(0), stop=count),), body)

    def merged(self, loop: ir.Parallel) -> ir.Parallel:
        """With the parallel loop that is all of its body as more axes."""
        *lets, inner = loop.body or (None,)
        if not all(isinstance(x, ir.Let) and not ir.find(x, ir.Load) for x in lets):
            return loop
        if isinstance(inner, ir.For) and self.is_ours(inner) and self.is_independent(inner):
            inner = (found := self.from_zero(inner)) and self.merged(found)
        if not isinstance(inner, ir.Parallel) or not all(map(cost.is_on_host, inner.axes)):
            return loop
        return ir.Parallel((*loop.axes, *inner.axes), (*lets, *inner.body))

    def parallelise(self, loop: ir.For | ir.Parallel) -> ir.Stmt | None:
        if isinstance(loop, ir.Parallel) or not ir.find(loop, ir.Parallel, ir.Reduce):
            return loop
        if not self.is_ours(loop) or not self.is_independent(loop):
            return None
        if (found := self.from_zero(loop)) is None:
            return None
        whole = self.merged(found)
        if not (whole.axes[1:] or self.sizes.at_most(_MANY, self.trips(loop.axis))):
            return None
        remark(loop.axis, "its iterations are proved independent")
        self.ours.add(loop.axis.index)
        return whole

    def enclose(self, loop: Any) -> ir.Body | None:
        """Makes a loop the one iteration of a parallel loop, so that it is all one launch."""
        if isinstance(loop, ir.Parallel) or not ir.find(loop, ir.Parallel):
            return (loop,)
        if isinstance(loop, ir.Block) and not all(traits(each).is_loop for each in loop.body):
            return None
        outer = {array.space for array in ir.written(loop) - {*effects.declarations(loop)}}
        if effects.escapes((loop,)) or "private" in outer:
            return None
        if not self.is_ours(loop) or not self.is_small(loop):
            return None
        b, before, after, kept = self.b, list[ir.Stmt](), list[ir.Stmt](), list[ir.Stmt]()
        for var in sorted(effects.assigned(loop) - effects.declared(loop), key=b.ages.__getitem__):
            own, cell = b.var(var.name, var.dtype), self.w.reserve((), var.dtype)
            loop = ir.replace(loop, var, own)
            before.append(ir.Let(own, var))
            kept.append(ir.Store(cell, (), own, b.site()))
            after.append(ir.Assign(var, ir.Load(cell, (), b.site())))
        line = ir.find(loop, ir.Range)[-1].line
        once = ir.Range(b.var("once", ir.INDEX), ir.index(0), ir.index(1), line=line)
        remark(once, "its array statements are small, so it is all one launch", "cores", final=True)
        return ir.Parallel((once,), (*before, loop, *kept)), *after


def coarsen(w: Workspace, body: ir.Body) -> ir.Body:
    if not w.nest.implicit:
        return body
    coarsening = _Coarsening(w)
    body = rewrite_outermost(
        body, ir.For | ir.Parallel | ir.Reduce, _outside_reductions(coarsening.parallelise)
    )
    kinds = ir.For | ir.Loop | ir.Block | ir.Parallel | ir.Reduce
    return rewrite_outermost(body, kinds, _outside_reductions(coarsening.enclose))


def _outside_reductions(rule: Any) -> Any:
    return lambda statement: statement if isinstance(statement, ir.Reduce) else rule(statement)
