"""Makes innermost loops of as many loops as it can, and asks the compiler to vectorise them."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.cpu.interleaving import row_length
from accel_sdk.codegen.cpu.lanes import NARROW
from accel_sdk.codegen.cpu.nodes import CpuContext, Forall
from accel_sdk.codegen.nodes import Counted
from accel_sdk.ir.analysis import cost, dependence
from accel_sdk.ir.analysis.effects import escapes, has_loop, is_vectorisable
from accel_sdk.ir.analysis.locality import across_memory
from accel_sdk.ir.tree import statements
from accel_sdk.passes import elementary, guards, unroll
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import Accumulate
from accel_sdk.passes.remarks import remark

_MAX_SCATTERS = 4  # with more, the compiler had better judge whether vectors pay


def obstacle(body: ir.Body) -> str:
    """Why a loop around `body` cannot be vectorised. It is empty if it can."""
    if is_vectorisable(body):
        return "it has a guard" if any(map(guards.is_guard, statements(body))) else ""
    if has_loop(body):
        return "it has a loop inside it"
    return "a guard or an exit may leave it early" if escapes(body) else "it has an atomic"


def verdict(body: ir.Body, context: CpuContext) -> str:
    """What to say of a loop that a compiler is asked to vectorise, knowing what it refuses."""
    for call in ir.find(body, ir.Apply):
        if ir.PRIMITIVES[call.op].ulp and not context.has_formula(call):
            return f"vectorised only if the driver has a vector version of {call.dtype} `{call.op}`"
    return "vectorised"


@rewrites(Forall | ir.Reduce | Accumulate)
def unroll_short_loops(loop: Any, context: CpuContext) -> Any:
    """Inside a loop that could then be vectorised. PoCL would unroll them only afterwards."""
    if (unrolled := unroll.unroll(loop.body, context.names)) is loop.body:
        return None
    if isinstance(loop, Forall):  # its iterations are long, and too many for a scalar end
        return attrs.evolve(loop, body=unrolled, short=True)
    return attrs.evolve(loop, body=unrolled)


@rewrites(Forall | ir.For)
def vectorise_loops(loop: Forall | ir.For, context: CpuContext) -> Counted | None:
    """Asks for vectors in each innermost loop whose iterations are independent."""
    axis, hint = loop.axis, None
    if reason := obstacle(loop.body):
        remark(axis, f"not vectorised: {reason}", "vectors")
    elif isinstance(loop, ir.For) and not dependence.is_parallel(loop):
        remark(axis, "not vectorised: an iteration may need an earlier one", "vectors")
    elif isinstance(loop, Forall) and _scatters(loop) > _MAX_SCATTERS:
        text = "vectorised, if the compiler finds that its many scattered stores pay"
        remark(axis, text, "vectors")
    else:
        remark(axis, verdict(loop.body, context), "vectors")
        short, trips = isinstance(loop, Forall) and loop.short, cost.constant_trips(axis) or 0
        hint = context.vectorise(short, trips if short and trips <= NARROW else 0)
    return Counted(axis, loop.body, hint=hint) if hint or isinstance(loop, Forall) else None


def _scatters(loop: Forall) -> int:
    """Stores to whole short rows do not count, as those rows are mostly dense."""
    stores = (x for x in across_memory(loop.body, loop.axis.index) if isinstance(x, ir.Store))
    return sum(not row_length(store.array, loop) for store in stores)


def expand_other_functions(body: ir.Body, context: CpuContext) -> ir.Body:
    """Outside vector loops too, so that a function gives the same bits wherever it stands."""
    return elementary.expand(body, context.has_formula, elementary.checked)
