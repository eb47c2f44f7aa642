"""Atomic updates. A group gathers those of a small array in its local memory, and merges once."""

from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import fetches
from accel_sdk.codegen.arithmetic import ZERO, add, address, at_most, load, mul
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.gpu.distribute import strided, unravel
from accel_sdk.codegen.gpu.nodes import ITEM, LOCAL_BARRIER, PACK_BYTES, GpuContext
from accel_sdk.codegen.lowering import neutral
from accel_sdk.ir.analysis.effects import scattered
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import tag
from accel_sdk.ir.tree import rewrite_statements
from accel_sdk.passes.pipeline import rewrites

_ZERO = """\
union { $T value; $U bits; } term;
term.value = value;
if (term.bits == 0) $swap;  // adding 0 changes only a -0, and adding -0 nothing
if (term.bits == 0 || term.bits == $sign) return;
"""
_RETRY = """\
union { $T value; $U bits; } seen, wanted;
seen.bits = 0;  // a guess: a plain read would race with the others' updates
for (;;) {
    $U expected = seen.bits;
    wanted.value = $combined;
    seen.bits = $swap;
    if (seen.bits == expected) return;
}"""


def is_supported(tree: Any, dialect: Dialect) -> bool:
    """Whether the dialect has every atomic that `tree` needs."""
    return all(fetches.can_share(array, dialect) for array in scattered(tree))


def privatise_atomics(body: ir.Body, context: GpuContext) -> ir.Body:
    """For each array that is only updated, with one operation, and turns out to be small."""
    ops = {array: op for array, op in scattered(body).items() if op}
    if not ops or context.size == 1 or context.copy_bytes < 8 * len(ops):
        return body
    before, after, copies = Builder(context.names), Builder(context.names), {}
    for array, op in ops.items():
        dtype = array.dtype
        room = context.copy_bytes // len(ops) // dtype.itemsize if array.shape else 1
        cells = before.let(f"{array.name} cells", mul(*array.shape))
        fits = before.let(f"{array.name} fits", at_most(cells, room))
        copy = before.buffer(f"{array.name} copy", dtype, room, alignment=PACK_BYTES, shared=True)
        copies[array], used = (copy, fits), ir.Select(fits, cells, ZERO)
        with strided(before, ITEM, used, context.size) as at:
            before.store(load(copy, at), neutral(op, dtype))
        with strided(after, ITEM, used, context.size) as at:
            value = after.let("value", load(copy, at))
            with after.when(_is_changed(op, value)):
                index = unravel(after, at, array.shape) if array.shape else []
                after.emit(ir.Atomic(op, array, tuple(index), value))

    def rule(atomic: ir.Atomic) -> ir.Body | None:
        if atomic.array not in copies:
            return None
        (copy, fits), out = copies[atomic.array], Builder(context.names)
        value, cell = out.let("value", atomic.value), add()
        for extent, index in zip(atomic.array.shape, atomic.index, strict=True):
            cell = add(mul(cell, extent), index)
        with out.when(fits):
            out.call(update, (atomic.op, value.dtype, True), address(copy, cell), value)
        with out.otherwise():
            out.emit(ir.Atomic(atomic.op, atomic.array, atomic.index, value))
        return out.body

    body = rewrite_statements(body, ir.Atomic, rule)
    return *before.body, LOCAL_BARRIER, *body, LOCAL_BARRIER, *after.body


def _is_changed(op: str, value: ir.Var) -> ir.Expr:
    changed = apply("not_equal", value, ir.Const(ir.identity(op, value.dtype)))
    if op != "add" or value.dtype.kind != "f":
        return changed
    one, zero = (ir.Const(value.dtype.type(n)) for n in (1, 0))
    return apply("bitwise_or", changed, apply("greater", apply("copysign", one, value), zero))


@rewrites(ir.Atomic)
def lower_shared_atomics(atomic: ir.Atomic, context: GpuContext) -> ir.Body | None:
    """With one that the dialect lacks, the stage has only one item, and so needs none."""
    array, out = atomic.array, Builder(context.names)
    if not fetches.can_share(array, context.dialect):
        return None
    if isinstance(atomic, ir.Fetch):
        return (ir.Let(atomic.var, fetches.atomically(atomic)),)
    out.call(update, (atomic.op, array.dtype, False), address(array, *atomic.index), atomic.value)
    return out.body


def update(op: str, dtype: ir.DType, local: bool, library: Library) -> str:
    """The dialect's own atomic where that is right, and otherwise a loop around its swap."""
    dialect = library.dialect
    space = dialect.shared_memory if local else dialect.memory
    native = dialect.atomics.get(f"{op}_{tag(dtype)}")
    body = f"{library.fill(native, dtype, a='target', b='value')};" if native else ""
    if native and dtype == np.float32:
        size = library.apply("absolute", dtype, "value")
        body = f"if ({size} >= {fetches.LARGE_ENOUGH}) {{\n    {body}\n    return;\n}}\n"
    if not native or dtype == np.float32:
        bits = library.fill(f"({space}$U *)target", dtype)
        template = dialect.atomics[fetches.swap(dtype)]
        if op == "add" and dtype.kind == "f":
            sign = library.constant(dtype.type(-0.0).view(f"u{dtype.itemsize}"))
            swap = library.fill(template, dtype, a=bits, b=sign, c="0")
            body += library.fill(_ZERO, dtype, sign=sign, swap=swap)
        swap = library.fill(template, dtype, a=bits, b="expected", c="wanted.bits")
        combined = library.apply(op, dtype, "seen.value", "value")
        body += library.fill(_RETRY, dtype, swap=swap, combined=combined)
    name, type_ = f"{'local' if local else 'global'}_{op}_{tag(dtype)}", library.type(dtype)
    return library.function("void", name, f"{space}{type_} *target, {type_} value", body)
