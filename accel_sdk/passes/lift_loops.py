"""Moves nested parallel loops out to join the one around them, so that a device shares both."""

from accel_sdk import ir
from accel_sdk.ir.analysis import cost, dependence
from accel_sdk.ir.tree import rewrite_outermost
from accel_sdk.passes.pipeline import Context, rewrites
from accel_sdk.passes.remarks import remark


def _nested(body: ir.Body) -> list[ir.Parallel] | None:
    """The parallel loops that are all of `body`, but for serial loops around them."""
    found = []
    for each in body:
        if isinstance(each, ir.Parallel) and len(each.axes) == 1:
            found.append(each)
        elif isinstance(each, ir.For) and (inner := _nested(each.body)):
            if ir.find(each.axis, ir.Load):
                return None
            found += inner
        else:
            return None
    return found


@rewrites(ir.Parallel)
def lift_nested_loops(outer: ir.Parallel, context: Context) -> ir.Parallel | None:
    """If they have one range, and no index of theirs needs what another index computes."""
    if not (loops := _nested(outer.body)) or ir.find(outer, ir.Atomic):
        return None
    (axis,) = loops[0].axes
    if not cost.is_on_host(axis) or any(loop.axes[0].stop != axis.stop for loop in loops):
        return None

    def opened(loop: ir.Parallel) -> ir.Body:
        body: ir.Body = ir.replace(loop.body, loop.axes[0].index, axis.index)
        return body

    body = rewrite_outermost(outer.body, ir.Parallel, opened)
    if ir.find(body, ir.Parallel) or not dependence.is_parallel(ir.For(axis, body)):
        return None
    remark([loop.axes[0] for loop in loops], "parallel, as part of the loop around it")
    return ir.Parallel((*outer.axes, axis), body)
