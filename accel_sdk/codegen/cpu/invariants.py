"""Takes out of innermost loops those unchanging values that would cost gcc its vectors."""

from collections.abc import Callable
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import at_most, both, less
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import CpuContext
from accel_sdk.codegen.nodes import Counted, Routine, Vectorise
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.tree import operands, replace, substitute
from accel_sdk.passes.pipeline import rewrites


def _is_plain(loop: Counted) -> bool:
    vectorised = isinstance(loop.hint, Vectorise) and effects.is_vectorisable(loop.body)
    return vectorised and not ir.find(loop.body, Routine)


def _invariance(loop: Counted, moved: Any = ()) -> Callable[[ir.Expr], bool]:
    """A test of whether a value is the same all through `loop`, once `moved` are outside it."""
    body = loop.body
    changing = {loop.axis.index, *effects.declarations(body), *effects.written(body)}
    changing |= effects.assigned(body)

    def is_invariant(value: ir.Expr) -> bool:
        arrays = {load.array for load in ir.find(value, ir.Load)}
        views = any(array.space == "scratch" for array in arrays)  # they may overlap
        return not views and changing.isdisjoint(
            effects.variables(value).difference(moved) | arrays
        )

    return is_invariant


@rewrites(Counted)
def hoist_conditional_loads(loop: Counted, context: CpuContext) -> ir.Body | None:
    """gcc has no masked load of one address. Outside its branch, a load needs a bounds check.

    Only one axis can be checked: where a nest has been collapsed, the last index passes its extent.
    """
    if not (context.dialect.simd and _is_plain(loop)):
        return None
    is_invariant, body, out = _invariance(loop), loop.body, Builder(context.names)
    certain, held = effects.certain(body, ir.Load), {}
    for load in dict.fromkeys(ir.find(tuple(ir.find(body, ir.If)), ir.Load)):
        array, index = load.array, load.index
        checkable = array.space == "argument" and len(index) < 2 and not ir.find(index, ir.Load)
        if checkable and is_invariant(load) and (array, index) not in certain:
            held[load] = value = out.let(f"{array.name} item", ir.Const(load.dtype.type(0)))
            ends = zip(index, array.shape, strict=True)
            with out.when(both(*(both(at_most(0, at), less(at, size)) for at, size in ends))):
                out.assign(value, load)
    return (*out.body, attrs.evolve(loop, body=substitute(body, held, ir.Load))) if held else None


@rewrites(Counted)
def hoist_invariant_functions(loop: Counted, context: CpuContext) -> ir.If | None:
    """gcc would hoist only a part of an elementary function, and fail to vectorise the rest."""
    if not _is_plain(loop) or not _elementary(loop.body):
        return None
    lets: dict[ir.Var, ir.Let] = {}
    is_invariant, reassigned = _invariance(loop, lets), effects.assigned(loop.body)
    for each in loop.body:
        if isinstance(each, ir.Let) and each.var not in reassigned and is_invariant(each.value):
            lets[each.var] = each
    body = tuple(each for each in loop.body if each not in lets.values())
    # Not from inside a branch, whose condition may be what keeps an index in range.
    calls = filter(is_invariant, _elementary(tuple(map(operands, body))))
    for call in reversed(dict.fromkeys(calls)):  # the largest first
        if (without := replace(body, call, var := context.names.var(call.op, call.dtype))) != body:
            lets[var], body = ir.Let(var, call), without
    if not _elementary(hoisted := tuple(lets.values())):
        return None
    return ir.If(less(loop.axis.start, loop.axis.stop), (*hoisted, attrs.evolve(loop, body=body)))


def _elementary(tree: Any) -> list[ir.Apply]:
    return [call for call in ir.find(tree, ir.Apply) if ir.PRIMITIVES[call.op].ulp]
