"""Takes elementary functions whose operands do not change out of innermost loops."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.cpu.nodes import CpuContext
from accel_sdk.codegen.nodes import Counted, Routine
from accel_sdk.ir.analysis.effects import declarations, is_vectorisable, variables, written
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import operands, replace
from accel_sdk.passes.pipeline import rewrites


@rewrites(Counted)
def hoist_invariant_functions(loop: Counted, context: CpuContext) -> ir.If | None:
    """gcc would hoist only a part of one, and then fail to vectorise the rest."""
    body, axis = loop.body, loop.axis
    if not loop.hint or not is_vectorisable(body) or ir.find(body, Routine):
        return None
    changing = {axis.index, *ir.assigned(body), *declarations(body), *written(body)}

    def is_invariant(value: Any) -> bool:
        arrays = {load.array for load in ir.find(value, ir.Load)}
        views = any(array.space == "scratch" for array in arrays)  # they may overlap
        return not views and changing.isdisjoint(variables(value) | arrays)

    lets, rest, reassigned = [], [], ir.assigned(body)
    for each in body:
        if isinstance(each, ir.Let) and each.var not in reassigned and is_invariant(each.value):
            changing.remove(each.var)
            lets.append(each)
        else:
            rest.append(each)
    body = tuple(rest)
    # Not from inside a branch, whose condition may be what keeps an index in range.
    calls = ir.find(tuple(map(operands, body)), ir.Apply)
    for call in reversed(dict.fromkeys(filter(is_invariant, filter(_is_elementary, calls)))):
        if (without := replace(body, call, var := context.names.var(call.op, call.dtype))) != body:
            lets.append(ir.Let(var, call))
            body = without
    if not any(map(_is_elementary, ir.find(tuple(lets), ir.Apply))):
        return None
    return ir.If(apply("less", axis.start, axis.stop), (*lets, attrs.evolve(loop, body=body)))


def _is_elementary(call: ir.Apply) -> bool:
    return bool(ir.PRIMITIVES[call.op].ulp)
