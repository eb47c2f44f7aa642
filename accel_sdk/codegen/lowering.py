"""The last passes of both schedules, which leave only nodes that C can spell."""

from __future__ import annotations

from accel_sdk import ir
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.loops import nest
from accel_sdk.passes.pipeline import Context


def clear_scratch_locals(body: ir.Body, context: Context) -> ir.Body:
    """A `local` array that stages share is declared in advance, and has only to be zeroed."""

    def rule(local: ir.Local) -> ir.Body | None:
        if (array := local.array).space == "private":
            return None
        axes = [ir.Range(context.names.var("at"), ir.index(0), extent) for extent in array.shape]
        zero = ir.Const(array.dtype.type(0))
        return nest(axes, (ir.Store(array, tuple(axis.index for axis in axes), zero),))

    return rewrite_statements(body, ir.Local, rule)


def lower_exclusive_atomics(body: ir.Body, context: Context) -> ir.Body:
    """An atomic that is left updates memory that no other item can reach meanwhile."""

    def rule(atomic: ir.Atomic) -> ir.Store:
        old = ir.Load(atomic.array, atomic.index)
        return ir.Store(atomic.array, atomic.index, apply(atomic.op, old, atomic.value))

    return rewrite_statements(body, ir.Atomic, rule)
