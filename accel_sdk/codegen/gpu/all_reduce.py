"""Combines a value from every member of a team, always in the same order."""

import functools
import math

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import address
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.gpu.nodes import PACK_BYTES, AllReduce, GpuContext
from accel_sdk.codegen.nodes import Routine
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import tag
from accel_sdk.ir.tree import rewrite_statements


def lower_all_reduces(body: ir.Body, context: GpuContext) -> ir.Body:
    """Within a warp by shuffles, if the dialect has them, and otherwise through local memory."""
    size, buffers = context.team, Builder(context.names)
    warp = context.warp_size if context.has_warps else 0

    @functools.cache
    def exchange(dtype: ir.DType) -> ir.Array:
        length = size // warp if warp else size + math.isqrt(size)
        return buffers.buffer("exchange", dtype, length, alignment=PACK_BYTES, shared=True)

    def across(op: str, value: ir.Expr) -> ir.Expr:
        dtype = value.dtype
        if size == warp:
            return Routine(functools.partial(across_warp, op, dtype, warp), (value,), dtype)
        operands = value, context.member, address(exchange(dtype), 0)
        return Routine(functools.partial(across_group, op, dtype, size, warp), operands, dtype)

    def rule(node: AllReduce) -> ir.Body:
        mine, out = node.value, Builder(context.names)
        if size == 1:
            return ()
        if node.position is None:
            return (ir.Assign(mine, across(node.op, mine)),)
        best = out.let("team best", across("maximum" if node.op == "argmax" else "minimum", mine))
        wins = apply("equal", mine, best)
        if mine.dtype.kind == "f":
            wins = apply("bitwise_or", wins, apply("isnan", mine))
        offer = ir.Select(wins, node.position, ir.Const(ir.identity("minimum", ir.INDEX)))
        return *out.body, ir.Assign(node.position, across("minimum", offer)), ir.Assign(mine, best)

    body = rewrite_statements(body, AllReduce, rule)
    return buffers.body + body


def across_warp(op: str, dtype: ir.DType, size: int, library: Library) -> str:
    warp, type_ = library.dialect.warp, library.type(dtype)
    assert warp is not None
    body = [
        "#pragma unroll",
        f"for (int gap = {size // 2}; gap; gap /= 2) {{",
        f"    {type_} other = {library.fill(warp.shift, dtype, a='value', b='gap')};",
        f"    value = {library.apply(op, dtype, 'value', 'other')};",
        "}",
        f"return {library.fill(warp.broadcast, dtype, a='value')};",
    ]
    name = f"{op}_across_warp_{tag(dtype)}"
    return library.function(type_, name, f"{type_} value", "\n".join(body))


def across_group(op: str, dtype: ir.DType, size: int, warp: int, library: Library) -> str:
    """In two rounds: first within each `warp`, or with none within about √size parts."""
    barrier, type_ = f"{library.dialect.barrier};", library.type(dtype)
    total = library.apply(op, dtype, "value", "exchange[n]")
    if warp:
        body = [
            f"value = {across_warp(op, dtype, warp, library)}(value);",
            f"if (member % {warp} == 0) exchange[member / {warp}] = value;",
            barrier,
            "value = exchange[0];",
            f"for (int n = 1; n < {size // warp}; n++) value = {total};",
            barrier,
        ]
    else:  # Each half of `exchange` is written only while the other is read.
        parts = math.isqrt(size)
        body = [
            "exchange[member] = value;",
            barrier,
            f"if (member < {parts}) {{",
            f"    for (int n = member + {parts}; n < {size}; n += {parts}) value = {total};",
            f"    exchange[{size} + member] = value;",
            "}",
            barrier,
            f"value = exchange[{size}];",
            f"for (int n = {size + 1}; n < {size + parts}; n++) value = {total};",
        ]
    exchange = f"{library.dialect.shared_memory}{library.storage(dtype)} *exchange"
    name, parameters = f"{op}_across{size}_{tag(dtype)}", f"{type_} value, int member, {exchange}"
    return library.function(type_, name, parameters, "\n".join([*body, "return value;"]))
