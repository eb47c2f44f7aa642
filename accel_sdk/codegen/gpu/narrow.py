"""Index arithmetic in 32 bits, which takes a GPU fewer instructions and registers.

It is for entry points that are launched only if their sizes and arrays `fit`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import ONE, ZERO, address, infix, mul, stride, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.gpu.nodes import INT, GpuContext, Uniforms
from accel_sdk.ir.primitives import apply
from accel_sdk.protocols import View

LIMIT = 2**31 - 2**16  # which leaves room to count past the end, by a tile or a slab
_WORD, _DOUBLE_WORD = np.dtype(np.uint32), np.dtype(np.uint64)


def fit(counts: Iterable[int], views: Iterable[View]) -> bool:
    """Whether the `counts` are below `LIMIT`, and so is each element's distance from the first."""
    spans = (
        sum(abs(step) * (extent - 1) for extent, step in zip(v.shape, v.strides, strict=True))
        for v in views
        if isinstance(v, View)
    )
    return max(0, *counts, *spans) < LIMIT


def _reciprocal(axis: ir.Range) -> tuple[ir.Uniform, ir.Uniform]:
    name = axis.index.name
    return ir.Uniform(f"{name} multiplier", _WORD), ir.Uniform(f"{name} shift", _WORD)


def reciprocals(axes: Sequence[ir.Range], uniforms: Uniforms) -> Uniforms:
    """The uniforms that `locate` needs. They are Granlund and Montgomery's, for 31 bits."""
    values = {}
    for axis in axes[1:]:
        divisor = ir.trips(axis, uniforms) or 1
        bits, (multiplier, shift) = 31 + (divisor - 1).bit_length(), _reciprocal(axis)
        values[multiplier.name] = np.uint32(-(-(1 << bits) // divisor))
        values[shift.name] = np.uint32(bits)
    return values


def locate(out: Builder, axes: Sequence[ir.Range], at: ir.Expr) -> None:
    """Declares the indices of `axes`, which start from 0, at iteration `at`. It multiplies."""
    at = ir.Cast(at, _WORD)
    for axis in reversed(axes[1:]):
        multiplier, shift = _reciprocal(axis)
        scaled = mul(ir.Cast(at, _DOUBLE_WORD), ir.Cast(multiplier, _DOUBLE_WORD))
        outer = out.let("outer", ir.Cast(infix(">>", scaled, shift), _WORD))
        index = sub(at, mul(outer, ir.Cast(axis.stop, _WORD)))
        out.emit(ir.Let(axis.index, ir.Cast(index, ir.INDEX)))
        at = outer
    out.emit(*(ir.Let(axis.index, ir.Cast(at, ir.INDEX)) for axis in axes[:1]))


def narrow_offsets(body: ir.Body, context: GpuContext) -> ir.Body:
    """If the arrays `fit`. Indices are in range, so an offset that wraps on the way ends right."""
    if not context.narrow:
        return body
    out, flat = Builder(context.names), dict[ir.Array, ir.Array]()

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.Load | ir.Store):
            return node
        if (array := node.array).space != "argument" or not node.index:
            return node
        if array not in flat:
            first = address(array, *[ZERO] * len(node.index))
            flat[array] = out.view(f"{array.name} elements", array.dtype, first)
        offset = None
        for axis, index in enumerate(node.index):
            term: ir.Expr = ir.Cast(index, _WORD)
            if (step := stride(array, axis)) != ONE:
                term = apply("multiply", term, ir.Cast(step, _WORD))
            offset = apply("add", offset, term) if offset else term
        assert offset is not None
        return attrs.evolve(node, array=flat[array], index=(ir.Cast(offset, INT),))

    narrowed: ir.Body = ir.rewrite(body, rule)
    return out.body + narrowed
