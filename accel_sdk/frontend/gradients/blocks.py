"""A long loop that adds to a few small arrays, as the gradient of a model's parameters does.

Gathers would read the data again for each array. On a CPU, each block of iterations instead adds
to copies of its own, which stay in the cache, and the copies are summed afterwards.
"""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Place, Writer, in_order
from accel_sdk.frontend.gradients.inversion import size_now, trips_now
from accel_sdk.frontend.gradients.nests import Nest
from accel_sdk.ir.analysis.effects import has_loop
from accel_sdk.ir.markers import Clear, Temporary
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.loops import nest as serial_nest

_BLOCKS = 64
_LARGEST = 1 << 13  # elements of all the arrays together
_LONG = 1024  # iterations of the outer axis
_VECTOR = 16  # iterations of the innermost loop


def suits(out: Writer, nest: Nest, shared: set[Place]) -> bool:
    """The `shared` places are those that several iterations add to."""
    arrays = [place for place in shared if isinstance(place, ir.Array)]
    if not arrays or sum(size_now(out, array.shape) for array in arrays) > _LARGEST:
        return False

    updates = [update for update in nest.updates if update.target in arrays]
    uses = [access for access in ir.accesses(nest.loop) if access.array in arrays]
    first = nest.loop.axes[0]
    if len(uses) > len(updates) or out.capacity(first) is None or trips_now(out, [first]) < _LONG:
        return False
    depth = max(len(update.loops) for update in updates)
    return depth > 1 and all(
        update.index[-1:] == (update.loops[-1].index,)
        and trips_now(out, update.loops[-1:]) >= _VECTOR
        for update in updates
        if len(update.loops) == depth
    )


def in_blocks(out: Writer, loop: ir.Parallel, shared: set[Place]) -> ir.Body:
    first, *others = loop.axes
    arrays = [place for place in in_order(shared) if isinstance(place, ir.Array)]
    copies = {x: out.array(f"{x.name}_part", x.dtype, [_BLOCKS, *out.shape(x)]) for x in arrays}
    block, opening = out.axis("block", ir.index(0), ir.index(_BLOCKS), first.line), list[ir.Stmt]()

    def in_copy(atomic: ir.Atomic) -> ir.Stmt | None:
        copy = copies.get(atomic.array)
        return copy and attrs.evolve(atomic, array=copy, index=(block.index, *atomic.index))  # type: ignore[return-value]

    def in_order_if_it_adds(inner: ir.Parallel) -> ir.Body | None:
        adds = not ir.written(inner).isdisjoint(copies.values())
        return serial_nest(inner.axes, inner.body) if adds and has_loop(inner.body) else None

    def end(n: ir.Expr) -> ir.Expr:
        share = apply("floor_divide", apply("multiply", n, first.stop), block.stop)
        return out.let(opening, "end", apply("minimum", share, first.stop))

    start, stop = end(block.index), end(apply("add", block.index, ir.index(1)))
    body = rewrite_statements(loop.body, ir.Atomic, in_copy)
    body = serial_nest(others, rewrite_statements(body, ir.Parallel, in_order_if_it_adds))
    rows = ir.For(attrs.evolve(first, start=start, stop=stop), body)
    result: list[Any] = [
        each for copy in copies.values() for each in (Temporary(copy), Clear(copy))
    ]
    result.append(ir.Parallel((block,), (*opening, rows)))
    for array, copy in copies.items():
        axes = tuple(out.axis("i", ir.index(0), extent) for extent in array.shape)
        at, each = tuple(axis.index for axis in axes), out.axis("block", ir.index(0), block.stop)
        term, total = ir.Yield(out.load(copy, (each.index, *at))), out.var("total", array.dtype)
        summed = ir.Reduce(total, "add", array.dtype, (each,), (term,))
        result.append(
            ir.Parallel(axes, (summed, ir.Atomic("add", array, at, total, out.w.b.site())))
        )
    return tuple(result)
