"""Atomics whose old values are used cannot go to copies, so the cores contend for the array.

That pays only if there is enough other work. Otherwise one item does all, with loads and stores.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from accel_sdk import ir
from accel_sdk.codegen import fetches
from accel_sdk.codegen.arithmetic import less
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.cpu.atomics import one_item
from accel_sdk.codegen.cpu.nodes import Binding, CpuContext, Request
from accel_sdk.codegen.cpu.partition import workers
from accel_sdk.codegen.nodes import Do, Shared
from accel_sdk.ir.analysis.cost import operations
from accel_sdk.ir.analysis.effects import fetched, has_loop, scattered
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

_WORK_PER_ATOMIC = 64  # simple operations: roughly what it takes to move a line between cores

_Count: TypeAlias = Callable[[Mapping[str, Any]], int]


def _counts(body: ir.Body) -> tuple[_Count, _Count]:
    """Its operations, and the same with one more for each `Fetch`."""
    marked = rewrite_statements(
        body, ir.Fetch, lambda each: (each, ir.Let(each.var, ir.Load(each.array, ())))
    )
    return operations(body), operations(marked)


def _pays(work: _Count, with_atomics: _Count, uniforms: Mapping[str, Any]) -> bool:
    return work(uniforms) >= _WORK_PER_ATOMIC * (with_atomics(uniforms) - work(uniforms))


def _obstacle(loop: Any, dialect: Dialect) -> str:
    """Why one item does all at any size. It is empty if the cores may share the loop."""
    arrays = fetched(loop)
    if not all(fetches.can_share(array, dialect) for array in arrays):
        return "the device lacks an atomic that it needs"
    mixed = {array for array, op in scattered(loop).items() if not op} - arrays
    if mixed or any(access.array in arrays for access in ir.find(loop.body, ir.Load, ir.Store)):
        return "it mixes atomics with other uses of an array"
    if not has_loop(loop.body) and not _pays(*_counts(loop.body), {}):
        return "it does little besides its atomics, which are plain loads and stores on one core"
    return ""


def contended(work: ir.Stmt | ir.Body, dialect: Dialect) -> tuple[ir.Array, ...]:
    """The arrays of a stage that several items may update in place at once."""
    if isinstance(work, tuple) or not (arrays := fetched(work)) or _obstacle(work, dialect):
        return ()
    return tuple(sorted(arrays, key=lambda array: array.name))


def one_item_if_cheap(work: _Count, with_atomics: _Count, binding: Binding) -> None:
    if not _pays(work, with_atomics, binding.uniforms):
        binding.items = 1


@rewrites(Shared)
def limit_contention(shared: Shared, context: CpuContext) -> ir.Body | None:
    (loop,) = shared.body
    if not fetched(loop):
        return None
    if reason := _obstacle(loop, context.dialect):
        remark(loop.axes, f"not parallel: {reason}", "cores", final=True)
        return Request(functools.partial(one_item)), shared
    names = ", ".join(f"`{array.name}`" for array in context.contended)
    text = f"the cores update {names} with the processor's atomics"
    if has_loop(loop.body):
        text += (
            f", if there are {_WORK_PER_ATOMIC} operations for each: "
            "otherwise one core runs it, with plain loads and stores"
        )
    remark(loop.axes[-1], text)
    return Request(functools.partial(one_item_if_cheap, *_counts(loop.body))), shared


@rewrites(ir.Atomic)
def lower_contended_atomics(atomic: ir.Atomic, context: CpuContext) -> ir.Body | None:
    """They are the processor's own only while several items run."""
    if atomic.array not in context.contended:
        return None
    several, call = less(1, workers(context)), fetches.atomically(atomic)
    element = ir.Load(atomic.array, atomic.index)
    if not isinstance(atomic, ir.Fetch):
        return (ir.If(several, (Do(call),), (fetches.plain_update(atomic, element),)),)
    old = atomic.var
    alone = ir.Assign(old, element), fetches.plain_update(atomic, old)
    return ir.Let(old, ir.Const(old.dtype.type(0))), ir.If(several, (ir.Assign(old, call),), alone)
