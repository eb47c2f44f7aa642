"""Divides integers by a divisor that a loop does not change, with a multiplication.

No processor divides vectors of integers, and a scalar division takes as long as several products.
"""

import functools
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import TRUE, both, less
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import CpuContext
from accel_sdk.codegen.nodes import Builtin, Counted
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import tag
from accel_sdk.passes.functions import Call, Function, Traced, trace, where
from accel_sdk.passes.pipeline import rewrites

_LOW = 2**32 - 1


def _high_by_halves(a: Traced, b: Traced) -> Traced:
    if a.dtype.itemsize == 4:
        return (a.astype(np.uint64) * b.astype(np.uint64) >> 32).astype(np.uint32)
    (a0, a1), (b0, b1) = ((x & _LOW, x >> 32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & _LOW) >> 32)


def _high_at_once(a: Traced, b: Traced) -> Traced:
    return Traced(lambda *args: Builtin("multiply_high", args, a.dtype), a.dtype, a, b)


@functools.cache
def _function(op: str, dtype: ir.DType, at_once: bool) -> Function:
    """Of `a`, a positive `b`, and `c`, which has the bits of the greatest word divided by `b`."""
    word = np.dtype(f"u{dtype.itemsize}").type

    def formula(a: Traced, b: Traced, c: Traced) -> Traced:
        sign = a >> 8 * dtype.itemsize - 1 if dtype.kind == "i" else a.like(0)
        size, divisor = (a ^ sign).astype(word), b.astype(word)
        guess = (_high_at_once if at_once else _high_by_halves)(size, c.astype(word))
        rest = size - guess * divisor  # the guess is right, or one too small
        if op == "floor_divide":
            return where(rest < divisor, guess, guess + 1).astype(dtype.type) ^ sign
        return (where(rest < divisor, rest, rest - divisor).astype(dtype.type) ^ sign) + (b & sign)

    return trace(f"{op}_by_{'product' if at_once else 'halves'}_{tag(dtype)}", dtype, 3, formula)


@rewrites(Counted | ir.For)
def divide_by_multiplying(loop: Counted | ir.For, context: CpuContext) -> ir.If | None:
    """For an innermost loop. The plain one is kept for divisors that are not positive."""
    if effects.has_loop(loop.body):
        return None
    plain = loop if isinstance(loop, Counted) else Counted(loop.axis, loop.body)
    changing = effects.declared(loop) | effects.assigned(loop)
    at_once = bool(context.dialect.multiply_high) and not plain.is_vectorised

    def is_wanted(call: ir.Apply) -> bool:
        if call.op not in ("floor_divide", "remainder") or call.dtype.kind not in "iu":
            return False
        a, b = call.args
        if isinstance(b, ir.Const):  # a compiler does the same, but not for vectors of 64 bits
            return plain.is_vectorised and call.dtype.itemsize == 8 and b.value > 0
        varies = not effects.is_invariant(a, changing)
        return call.dtype.itemsize >= 4 and varies and effects.is_invariant(b, changing)

    if not (calls := list(filter(is_wanted, ir.find(loop.body, ir.Apply)))):
        return None
    out, inverses = Builder(context.names), {}
    for divisor in dict.fromkeys(call.args[1] for call in calls):
        word = np.dtype(f"u{divisor.dtype.itemsize}")
        inverse = apply("floor_divide", ir.Const(~word.type(0)), ir.Cast(divisor, word))
        inverses[divisor] = out.let("inverse", ir.Cast(inverse, divisor.dtype))

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.Apply) or not is_wanted(node) or node.args[1] not in inverses:
            return node
        function = _function(node.op, node.dtype, at_once and node.dtype.itemsize == 8)
        return Call(function, (*node.args, inverses[node.args[1]]))

    out.emit(context.names.copy(attrs.evolve(plain, body=ir.rewrite(loop.body, rule))))
    positive = (less(0, each) for each in inverses if not isinstance(each, ir.Const))
    test = both(*positive)
    return ir.If(test, out.body, () if test == TRUE else (attrs.evolve(plain, hint=None),))
