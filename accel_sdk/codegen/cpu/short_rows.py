"""For a loop over rows, such as softmax, that may turn out to have few elements in each.

Vectors serve such a row badly. So a block of rows is transposed, and its rows run in lanes.
"""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen import arithmetic
from accel_sdk.codegen.arithmetic import add, address, at_most, both, less, mul, stride, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu import routines, streaming, transpose
from accel_sdk.codegen.cpu.lanes import Lanes, Unsuited
from accel_sdk.codegen.cpu.nodes import LINE, CpuContext, Forall
from accel_sdk.codegen.nodes import Buffer, Builtin, Do
from accel_sdk.ir.analysis.effects import Element, certain, declared, is_invariant
from accel_sdk.ir.primitives import apply
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

SHORT = 32  # the most elements of such a row, and the rows of a block
_MAX_COPIES = 4


@attrs.frozen
class _Rows:
    """An array with a row for each iteration, after the indices `head`, and its transposed copy."""

    array: ir.Array
    head: tuple[ir.Expr, ...]
    copy: ir.Array
    read: bool
    written: bool


@rewrites(Forall)
def transpose_short_rows(loop: Forall, context: CpuContext) -> ir.Body | None:
    """If all inner loops have one length, whole blocks of short, dense rows are taken first."""
    lengths = {(each.start, each.stop) for each in ir.find(loop.body, ir.Range)}
    if len(lengths) != 1 or ir.find(loop.body, ir.Exit, ir.Atomic):
        return None
    start, length = lengths.pop()
    if start != arithmetic.ZERO or not isinstance(length, ir.Uniform):
        return None
    if not 0 < len(rows := _rows(loop, context)) <= _MAX_COPIES:
        return None
    try:
        return _blocks(loop, rows, length, context)
    except Unsuited:
        return None


def _rows(loop: Forall, context: CpuContext) -> list[_Rows]:
    along, own = {each.index for each in ir.find(loop.body, ir.Range)}, declared(loop)
    heads: dict[ir.Array, set[tuple[ir.Expr, ...] | None]] = {}
    for access in ir.accesses(loop.body):
        array, index = access.array, access.index
        fits = transpose.is_transposable(array) and array.unit_axis == len(index) - 1
        fits = fits and index[-2:-1] == (loop.axis.index,) and index[-1] in along
        fits = fits and is_invariant(index[:-2], own)
        heads.setdefault(array, set()).add(index[:-2] if fits else None)
    swept, written = {array for array, _ in _swept(loop.body)}, ir.written(loop.body)
    found = []
    for array, (head, *others) in heads.items():
        if head is not None and not others and array in swept:
            copy = context.names.array(f"{array.name} transposed", array.dtype, SHORT, SHORT)
            read = not _is_overwritten(loop.body, array)
            found.append(_Rows(array, head, copy, read, written=array in written))
    return found


def _swept(body: ir.Body, kinds: tuple[Any, ...] = (ir.Load, ir.Store)) -> list[Element]:
    """What inner loops reach at every iteration, so that whole rows are in range."""
    loops = (each for each in body if isinstance(each, ir.For | Forall | ir.Reduce))
    return [element for loop in loops for element in certain(loop.body, *kinds)]


def _is_overwritten(body: ir.Body, array: ir.Array) -> bool:
    """Whether all of the row is stored to, and no element is read before it has been."""

    def touches(tree: Any) -> list[ir.Access]:
        return [access for access in ir.accesses(tree) if access.array == array]

    loop = next(statement for statement in body if touches(statement))
    first, *others = touches(loop)
    if not isinstance(loop, ir.For | Forall | ir.Reduce) or not any(first is s for s in loop.body):
        return False
    return isinstance(first, ir.Store) and all(access.index == first.index for access in others)


def _blocks(loop: Forall, rows: list[_Rows], length: ir.Uniform, context: CpuContext) -> ir.Body:
    out, axis = Builder(context.names), loop.axis
    first, copies = out.let("first", axis.start), {each.array: each.copy for each in rows}

    def on_copies(node: Any) -> Any:
        if isinstance(node, ir.Load | ir.Store) and node.array in copies:
            index = node.index[-1], apply("subtract", axis.index, first)
            return attrs.evolve(node, array=copies[node.array], index=index)
        return ir.For(node.axis, node.body) if isinstance(node, Forall) else node

    body = ir.rewrite(loop.body, on_copies)
    lanes = Lanes(axis.index, body, first, ir.index(SHORT), SHORT, context, full=True)
    dense = (arithmetic.equal(stride(each.array, len(each.head)), length) for each in rows)
    # Whole vectors reach into the rows that follow a block, so there must be enough of those.
    overhang = arithmetic.mask(sub(0, length), context.vector_bytes // 4 - 1)
    spare = at_most(overhang, mul(sub(sub(axis.stop, first), SHORT), length))
    with out.when(both(less(0, length), at_most(length, SHORT), *dense)), out.repeat(spare):
        for each in rows:
            out.emit(Buffer(each.copy, LINE))
            if each.read:
                _copy_in(out, each, first, length, context)
        with out.copied():
            out.emit(*lanes.body)
        for each in rows:
            if each.written:
                _copy_out(out, each, first, length, context)
        out.assign(first, add(first, SHORT))
    text = f"vectorised across its iterations, if rows are dense and no longer than {SHORT}"
    remark(axis, text, "vectors", final=True)
    return *out.body, attrs.evolve(loop, axis=ir.Range(axis.index, first, axis.stop))


def _copy_in(
    out: Builder, rows: _Rows, first: ir.Expr, length: ir.Expr, context: CpuContext
) -> None:
    dtype, lanes = rows.array.dtype, context.vector_bytes // rows.array.dtype.itemsize
    if context.dialect.prefetch:
        with out.loop("at", 0, mul(SHORT, length), LINE // dtype.itemsize) as at:
            ahead = address(rows.array, *rows.head, add(first, 4 * SHORT), at)
            out.emit(Do(Builtin("prefetch", (ahead,))))
    operands = address(rows.array, *rows.head, first, 0), length, address(rows.copy, 0, 0), SHORT
    sizes = SHORT, mul(arithmetic.ceil_div(length, lanes), lanes)
    out.call(routines.transpose, (dtype, context.vector_bytes, False, True), *operands, *sizes)


def _copy_out(
    out: Builder, rows: _Rows, first: ir.Expr, length: ir.Expr, context: CpuContext
) -> None:
    """What a vector spills into the next row is overwritten, as the rows' starts come last."""
    dtype, lanes = rows.array.dtype, context.vector_bytes // rows.array.dtype.itemsize
    vectors = dtype, context.vector_bytes
    dense = out.buffer(f"{rows.array.name} dense", dtype, SHORT * (SHORT + 1), alignment=LINE)
    with out.loop("done", 0, length, lanes) as done:
        part = out.let("part", sub(arithmetic.mask(sub(length, 1), -lanes), done))
        operands = address(rows.copy, part, 0), SHORT, address(dense, part), length
        out.call(routines.transpose, (*vectors, True, True), *operands, lanes, SHORT)
    move = address(dense, 0), address(rows.array, *rows.head, first, 0), mul(SHORT, length)
    if rows.read or not context.dialect.stream:
        return out.call(routines.copy, vectors, *move)
    with out.when(at_most(0, streaming.request_slots(out, rows.array))):
        out.call(routines.stream, (*vectors, True), *move)
    with out.otherwise():
        out.call(routines.copy, vectors, *move)
