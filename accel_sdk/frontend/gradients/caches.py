"""Keeps the results of a parallel loop's inner loops, which are dear to compute again."""

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Place, Writer, in_order, writes
from accel_sdk.ir.analysis.effects import declarations, has_loop
from accel_sdk.ir.markers import Temporary
from accel_sdk.ir.primitives import apply


class Caches:
    """Only an outermost loop has any. `recalls` has the reads that follow its nth statement."""

    def __init__(self, out: Writer, loop: ir.Parallel | ir.Reduce) -> None:
        self.loop, self.recalls = loop, dict[int, ir.Body]()
        self.stores: dict[int, list[ir.Store]] = {}
        shape = [out.capacity(axis) for axis in loop.axes] if out.depth == 1 else [None]
        if any(extent is None for extent in shape):
            return
        at = tuple(
            x.index if x.start == ir.index(0) else apply("subtract", x.index, x.start)
            for x in loop.axes
        )
        own = {*declarations(loop.body)}
        for n, statement in enumerate(loop.body):
            changed = {x for x in writes((statement,)) & own if isinstance(x, ir.Var)}
            results = [statement.var] if isinstance(statement, ir.Reduce) else in_order(changed)
            for var in results if has_loop((statement,)) else ():
                cache = out.array(f"{var.name}_cache", var.dtype, shape)
                self.stores.setdefault(n, []).append(out.store(cache, at, var))
                recall = (ir.Assign if var in changed else ir.Let)(var, out.load(cache, at))
                self.recalls[n] = (*self.recalls.get(n, ()), recall)

    def forward(self, needs: set[Place]) -> ir.Body:
        before, body = list[ir.Stmt](), list[ir.Stmt]()
        for n, statement in enumerate(self.loop.body):
            stores = [store for store in self.stores.get(n, ()) if store.array in needs]
            before += (Temporary(store.array) for store in stores)
            body += (statement, *stores)
        return *before, attrs.evolve(self.loop, body=tuple(body))
