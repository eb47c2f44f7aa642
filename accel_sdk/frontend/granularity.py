"""Chooses where the parallel work is, in serial loops around whole-array statements.

Each such statement is a launch of its own, and a pass through memory, unless one of these rules
makes one loop of them all.
"""

from collections.abc import Callable
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.ir.analysis import cost, effects
from accel_sdk.ir.analysis.dependence import any_carried
from accel_sdk.ir.analysis.references import references_in
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, bodies, operands, rewrite_outermost, traits
from accel_sdk.passes.fusion import on_axes
from accel_sdk.passes.remarks import made_parallel, remark

_SMALL = 1 << 17  # operations, which take about as long as a launch
_MANY = 32  # iterations, which are enough to share out
_GUESS = 32  # iterations of a loop of unknown length


def _outermost(loop: ir.Stmt) -> list[ir.Parallel]:
    if isinstance(loop, ir.Parallel):
        return [loop]
    return [found for body in bodies(loop) for each in body for found in _outermost(each)]


def _has_outer_locals(loop: ir.Stmt) -> bool:
    """Whether it writes a `local` array that no parallel loop around it could share."""
    return any(x.space == "private" for x in ir.written(loop) - {*effects.declarations(loop)})


class _Coarsening:
    def __init__(self, w: Workspace) -> None:
        self.w, self.b, self.sizes = w, w.b, w.sizes
        self.implicit = set(w.nest.implicit)

    def is_implicit(self, loop: ir.Stmt) -> bool:
        """Whether it has array statements, and no parallel loop of the author's."""
        if inner := ir.find(loop, ir.Parallel):
            return all(each.axes[0].index in self.implicit for each in inner)
        return any(each.axes[0].index in self.implicit for each in ir.find(loop, ir.Reduce))

    def trips(self, axis: ir.Range) -> Any:
        """None if its ends can change."""
        ends = axis.start, axis.stop
        if ir.find(ends, ir.Load) or not self.b.mutable.isdisjoint(effects.variables(ends)):
            return None
        start, stop = map(self.b.number_of, ends)
        return self.sizes.sum(stop, less=start)

    def most_trips(self, axis: ir.Range) -> Any:
        most = None if (trips := self.trips(axis)) is None else self.sizes.capacity(trips)
        return _GUESS if most is None else most

    def has_many(self, loop: ir.Parallel) -> bool:
        return self.sizes.at_most(_MANY, self.sizes.product([*map(self.most_trips, loop.axes)]))

    def work(self, statement: ir.Stmt) -> Any:
        sizes, parts = self.sizes, operands(statement)
        own = len(ir.find(parts, ir.Load)) + cost.arithmetic(tuple(map(ir.Yield, parts)))
        inner = sizes.sum(*(self.work(each) for body in bodies(statement) for each in body))
        return sizes.sum(own, sizes.product([inner, *map(self.most_trips, axes(statement))]))

    def is_independent(self, loop: ir.For | ir.Parallel) -> bool:
        if effects.escapes(loop.body) or effects.assigned(loop) - effects.declared(loop):
            return False
        if effects.yields(loop.body) or ir.find(loop, ir.Atomic) or _has_outer_locals(loop):
            return False
        uses = references_in(loop, formulas.assumptions(self.b.meanings))
        return not any_carried(uses, len(axes(loop)))

    def parallelised(self, loop: ir.For) -> ir.Parallel | None:
        """With the parallel loops that are all of its body as more axes."""
        axis = loop.axis
        if (trips := self.trips(axis)) is None or not self.is_independent(loop):
            return None
        body, own = (
            loop.body,
            attrs.evolve(axis, start=ir.index(0), stop=self.b.lower(trips, ir.INDEX)),
        )
        if axis.start != ir.index(0):
            body = ir.replace(body, axis.index, apply("add", axis.index, axis.start))
        *lets, inner = body
        if all(isinstance(each, ir.Let) and not ir.find(each, ir.Load) for each in lets):
            whole = (
                self.parallelised(inner)
                if type(inner) is ir.For and self.is_implicit(inner)
                else inner
            )
            if isinstance(whole, ir.Parallel) and all(map(cost.is_on_host, whole.axes)):
                return ir.Parallel((own, *whole.axes), (*lets, *whole.body))
        return ir.Parallel((own,), body)

    def interchanged(self, loop: ir.For) -> ir.Parallel | None:
        """With the loop inside its statements' own, if each element needs only its own past."""
        sweeps = [each for each in loop.body if not isinstance(each, ir.Let)]
        if not sweeps or not all(isinstance(each, ir.Parallel) for each in sweeps):
            return None
        lets = tuple(each for each in loop.body if isinstance(each, ir.Let))
        if any(map(cost.is_costly, ir.walk(lets))):  # each element would compute them again
            return None
        first: Any = sweeps[0]
        shapes = {tuple(map(self.trips, axes(each))) for each in sweeps}
        if len(shapes) > 1 or not all(map(cost.is_on_host, first.axes)) or ir.find(loop, ir.Reduce):
            return None
        parts = (on_axes(x, first.axes).body if type(x) is ir.Parallel else (x,) for x in loop.body)
        whole = ir.Parallel(first.axes, (ir.For(loop.axis, sum(parts, ())),))
        return whole if self.is_independent(whole) else None

    def parallelise(self, loop: ir.For) -> ir.Stmt | None:
        if not self.is_implicit(loop):
            return None
        if (whole := self.parallelised(loop)) and (whole.axes[1:] or self.has_many(whole)):
            made_parallel(loop.axis)
            self.implicit.add(loop.axis.index)
            return whole
        if (whole := self.interchanged(loop)) and self.has_many(whole):
            remark(loop.axis, "moved inside its array statements, whose elements are independent")
            return whole
        return None

    def enclose(self, loop: ir.For | ir.Loop | ir.Block) -> ir.Body | None:
        """Makes a loop the one iteration of a parallel loop, so that it is all one launch."""
        if isinstance(loop, ir.Block) and not all(traits(each).is_loop for each in loop.body):
            return None
        if effects.escapes((loop,)) or _has_outer_locals(loop) or not self.is_implicit(loop):
            return None
        launches = _outermost(loop)
        if not launches or not all(self.sizes.at_most(self.work(x), _SMALL) for x in launches):
            return None
        b, before, after, kept = self.b, list[ir.Stmt](), list[ir.Stmt](), list[ir.Stmt]()
        for var in sorted(effects.assigned(loop) - effects.declared(loop), key=b.ages.__getitem__):
            own, cell = b.var(var.name, var.dtype), self.w.reserve((), var.dtype)
            loop = ir.replace(loop, var, own)
            before.append(ir.Let(own, var))
            kept.append(ir.Store(cell, (), own, b.site()))
            after.append(ir.Assign(var, ir.Load(cell, (), b.site())))
        line = ir.find(loop, ir.Range)[0].line
        once = ir.Range(b.var("once", ir.INDEX), ir.index(0), ir.index(1), line=line)
        remark(once, "its array statements are small, so it is all one launch", "cores", final=True)
        return ir.Parallel((once,), (*before, loop, *kept)), *after


def _at_top_level(body: ir.Body, kinds: Any, rule: Callable[[Any], Any]) -> ir.Body:
    """Applies `rule` from the top down, outside all parallel loops and reductions."""
    wide = ir.Parallel | ir.Reduce
    return rewrite_outermost(body, kinds | wide, lambda x: x if isinstance(x, wide) else rule(x))


def coarsen(w: Workspace, body: ir.Body) -> ir.Body:
    if not w.nest.implicit:
        return body
    coarsening = _Coarsening(w)
    body = _at_top_level(body, ir.For, coarsening.parallelise)
    return _at_top_level(body, ir.For | ir.Loop | ir.Block, coarsening.enclose)
