"""An atomic that gives the old value, as the dialect's own atomics or as a load and a store."""

import functools

import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.nodes import Address, Routine
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import tag

# Added to anything, this much gives the same sum whether or not subnormals are flushed.
LARGE_ENOUGH = "1e-30f"

_BITS = "union { $T value; $U bits; }"
_RETRY = """\
seen.bits = 0;  // a guess: a plain read would race with the others' updates
for (;;) {
    $U expected = seen.bits;
    wanted.value = $combined;
    seen.bits = $swap;
    if (seen.bits == expected) return seen.value;
}"""
_SWAP = "seen.value = expected;\nwanted.value = value;\nseen.bits = $swap;\nreturn seen.value;"
_EXCHANGE = "wanted.value = value;\nseen.bits = $exchange;\nreturn seen.value;"
_SAME_BITS = f"{_BITS} first = {{a}}, second = {{b}};\nreturn first.bits == second.bits;"


def swap(dtype: ir.DType) -> str:
    """The dialect's name for the atomic from which all others on `dtype` can be made."""
    return f"swap_u{8 * dtype.itemsize}"


def can_share(array: ir.Array, dialect: Dialect) -> bool:
    return array.space != "private" and swap(array.dtype) in dialect.atomics


def atomically(atomic: ir.Atomic) -> Routine:
    """A call that makes the update, and gives the old value."""
    expected = atomic.expected if isinstance(atomic, ir.Fetch) else ()
    operands = Address(atomic.array, atomic.index), *expected, atomic.value
    dtype = atomic.array.dtype
    return Routine(functools.partial(fetch_and_update, atomic.op, dtype), operands, dtype)


def plain_update(atomic: ir.Atomic, old: ir.Expr) -> ir.Stmt:
    """For memory that no other item can reach meanwhile. `old` is the element's value."""
    value = apply(atomic.op, old, atomic.value) if atomic.op in ir.PRIMITIVES else atomic.value
    store = ir.Store(atomic.array, atomic.index, value)
    match atomic:
        case ir.Fetch(expected=(expected,)) if old.dtype.kind == "f":
            define = functools.partial(same_bits, old.dtype)
            return ir.If(Routine(define, (old, expected), ir.BOOL), (store,))
        case ir.Fetch(expected=(expected,)):
            return ir.If(apply("equal", old, expected), (store,))
    return store


def same_bits(dtype: ir.DType, library: Library) -> str:
    return library.define(f"same_bits_{tag(dtype)}", ir.BOOL, [dtype] * 2, _SAME_BITS)


def fetch_and_update(op: str, dtype: ir.DType, library: Library) -> str:
    type_ = library.type(dtype)
    operands = ("*target", "expected", "value") if op == "cas" else ("*target", "value")
    parameters = library.dialect.memory + ", ".join(f"{type_} {name}" for name in operands)
    native = library.dialect.atomics.get(f"{op}_{tag(dtype)}") if op in ir.PRIMITIVES else None
    body = f"return {library.fill(native, dtype, a='target', b='value')};" if native else ""
    if native and dtype == np.float32:
        body = f"if ({library.apply('absolute', dtype, 'value')} >= {LARGE_ENOUGH}) {body}\n"
    if not native or dtype == np.float32:
        body += library.fill(f"{_BITS} seen, wanted;\n", dtype) + _on_bits(op, dtype, library)
    return library.function(type_, f"fetch_{op}_{tag(dtype)}", parameters, body)


def _on_bits(op: str, dtype: ir.DType, library: Library) -> str:
    atomics, target = library.dialect.atomics, f"({library.dialect.memory}$U *)target"
    call = functools.partial(library.fill, dtype=dtype, a=library.fill(target, dtype))
    if op == "exchange" and (native := atomics.get(f"exchange_u{8 * dtype.itemsize}")):
        return call(_EXCHANGE, exchange=call(native, b="wanted.bits"))
    swapping = functools.partial(call, atomics[swap(dtype)], c="wanted.bits")
    if op == "cas":
        return call(_SWAP, swap=swapping(b="seen.bits"))
    combined = "value" if op == "exchange" else library.apply(op, dtype, "seen.value", "value")
    return call(_RETRY, swap=swapping(b="expected"), combined=combined)
