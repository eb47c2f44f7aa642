"""What the passes of both schedules have in common."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.fetches import plain_update
from accel_sdk.codegen.nodes import Buffer
from accel_sdk.ir.analysis.contraction import obstacle
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements, statements
from accel_sdk.passes.loops import nest
from accel_sdk.passes.pipeline import Context, rewrites
from accel_sdk.passes.reductions import assign
from accel_sdk.passes.remarks import remark


def code(value: int) -> ir.Const:
    """A value of a *state*, which says where a lane or a team resumes. It is 0 while that runs."""
    return ir.Const(np.int32(value))


def switch(state: ir.Var | ir.Load, old: int, new: int) -> ir.Stmt:
    return assign(state, ir.Select(apply("equal", state, code(old)), code(new), state))


def park(body: ir.Body, state: ir.Var | ir.Load, codes: Mapping[str, int], end: str) -> ir.Body:
    """With each exit that has one of `codes` noting it in `state`, and going to `end` instead."""
    parked = {label: (assign(state, code(n)), ir.Exit(end)) for label, n in codes.items()}
    return rewrite_statements(body, ir.Exit, lambda exit: parked.get(exit.label))


def neutral(op: str, dtype: ir.DType) -> ir.Const:
    """What a copy for atomics starts from. For a sum of floats it is -0, which keeps a -0."""
    empty = ir.identity(op, dtype)
    return ir.Const(-empty if op == "add" and dtype.kind == "f" else empty)


@rewrites(ir.Local)
def clear_scratch_locals(local: ir.Local, context: Context) -> ir.Body | None:
    """A `local` array that stages share is declared in advance, and has only to be zeroed."""
    if (array := local.array).space == "private":
        return None
    axes = [ir.Range(context.names.var("at"), ir.index(0), extent) for extent in array.shape]
    zero = ir.Const(array.dtype.type(0))
    return nest(axes, (ir.Store(array, tuple(axis.index for axis in axes), zero),))


@rewrites(ir.Atomic)
def lower_exclusive_atomics(atomic: ir.Atomic, context: Context) -> ir.Body:
    """An atomic that is left updates memory that no other item can reach meanwhile."""
    old = ir.Load(atomic.array, atomic.index)
    if isinstance(atomic, ir.Fetch):
        return ir.Let(atomic.var, old), plain_update(atomic, atomic.var)
    return (plain_update(atomic, old),)


def fuse_multiply_add(make: Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr], node: Any) -> Any:
    """`make(a, b, c)` if the node can be written `a * b + c`, of floats. Otherwise the node."""
    if not isinstance(node, ir.Apply) or node.dtype.kind != "f":
        return node
    match node.op, node.args:
        case "add", (ir.Apply("multiply", (a, b)), c) | (c, ir.Apply("multiply", (a, b))):
            return make(a, b, c)
        case "subtract", (ir.Apply("multiply", (a, b)), c):
            return make(a, b, apply("negative", c))
        case "subtract", (c, ir.Apply("multiply", (a, b))):
            return make(apply("negative", a), b, c)
    return node


def product_in(loop: ir.Stmt) -> ir.Contraction | None:
    """A stage's loop as a contraction, with a remark if it is one or nearly is."""
    if not isinstance(loop, ir.Parallel):
        return None
    if product := ir.contraction(loop):
        remark(loop.axes, "parallel, and blocked as a matrix product")
        remark(product.depth, "blocked as the summed axis of a matrix product")
    elif reason := obstacle(loop):
        remark(loop.axes[-1], f"not blocked as a matrix product: {reason}")
    return product


def hoist_shared_buffers(body: ir.Body, context: Context) -> ir.Body:
    """OpenCL lets a group's memory be declared only in the outermost block."""
    shared = tuple(each for each in statements(body) if isinstance(each, Buffer) and each.shared)
    return shared + rewrite_statements(body, Buffer, lambda each: () if each.shared else None)
