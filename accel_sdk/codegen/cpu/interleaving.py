"""Lets a compiler move interleaved fields, such as a pixel's channels, as whole vectors."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import address, both, equal, stride
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import CpuContext, Forall
from accel_sdk.codegen.nodes import Counted, View
from accel_sdk.ir.analysis.affine import step
from accel_sdk.ir.tree import size
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

_FIELDS = range(2, 5)  # that compilers have shuffles for
_LARGEST = 600  # nodes of a loop that is worth compiling twice


def row_length(array: ir.Array, loop: Counted | Forall) -> int | None:
    """The length of the rows of `array`, if each iteration uses all of the next one."""
    rank = len(array.shape)
    if array.space != "argument" or not 0 < rank - 1 == array.unit_axis:
        return None
    indices = [use.index for use in ir.accesses(loop.body) if use.array == array]
    columns = {index[-1] for index in indices}
    if len(columns) not in _FIELDS or columns != set(map(ir.index, range(len(columns)))):
        return None
    steps = {tuple(step(at, loop.axis.index, loop.body) for at in index[:-1]) for index in indices}
    return len(columns) if steps == {(0,) * (rank - 2) + (1,)} else None


@rewrites(Counted)
def version_interleaved(loop: Counted, context: CpuContext) -> ir.Body | None:
    """A vector loop over short rows gets a copy for when they are dense, with constant strides."""
    if not loop.is_vectorised or size(loop) > _LARGEST:
        return None
    arrays = dict.fromkeys(use.array for use in ir.accesses(loop.body))
    if not (fields := {array: n for array in arrays if (n := row_length(array, loop))}):
        return None
    out, views = Builder(context.names), {}
    with out.when(both(*(equal(stride(a, len(a.shape) - 2), n) for a, n in fields.items()))):
        for array, n in fields.items():
            outer = (stride(array, axis) for axis in range(len(array.shape) - 2))
            views[array] = attrs.evolve(array, name=context.names.fresh(f"dense {array.name}"))
            start = address(array, *(0 for _ in array.shape))
            out.emit(View(views[array], start, (*outer, ir.index(n), ir.index(1))))
            remark(loop.axis, f"the rows of `{array.name}` move as vectors, if they are dense")

        def rule(node: Any) -> Any:
            is_viewed = isinstance(node, ir.Access) and node.array in views
            return attrs.evolve(node, array=views[node.array]) if is_viewed else node

        out.emit(context.names.copy(ir.rewrite(loop, rule)))
    with out.otherwise():
        out.emit(loop)
    return out.body
