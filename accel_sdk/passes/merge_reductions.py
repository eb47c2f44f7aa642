"""Makes one reduction of a nest of them, so that a device can share all of its terms."""

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis import cost, effects
from accel_sdk.passes.pipeline import Context, rewrites
from accel_sdk.passes.remarks import remark

_FEW = 32  # terms, which are better unrolled than shared


@rewrites(ir.Reduce)
def merge_reductions(outer: ir.Reduce, context: Context) -> ir.Reduce | None:
    """If each term is a reduction of the same kind, whose range the host knows."""
    match outer.body:
        case (*before, ir.Reduce() as inner, ir.Yield(term)) if term == inner.var:
            lets = tuple(before)
        case _:
            return None
    if outer.op != inner.op or outer.op not in ir.PRIMITIVES or outer.running != inner.running:
        return None
    if not all(isinstance(each, ir.Let) for each in lets) or effects.written(inner):
        return None
    if effects.assigned(inner) - effects.declared(inner.body):
        return None
    if not all(map(cost.is_on_host, inner.axes)):
        return None
    if all((cost.constant_trips(axis) or _FEW) < _FEW for axis in inner.axes):
        return None
    remark(inner.axes, "merged with the reduction around it")
    return attrs.evolve(outer, axes=(*outer.axes, *inner.axes), body=(*lets, *inner.body))
