"""Matrix products on a GPU: slabs of both factors in local memory, and the sums in registers.

A product with too few tiles to fill the device is also cut along its depth. The parts go to
scratch memory, and a second entry point adds them in order.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import add, both, ceil_div, div, less, load, minimum, mod, mul
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.gpu import nodes
from accel_sdk.codegen.gpu.distribute import everyone, locate, strided, unravel
from accel_sdk.codegen.gpu.nodes import GROUP, INT, ITEM, PACK_BYTES, GpuContext, Tiling
from accel_sdk.codegen.nodes import Routine, Shared, Unroll
from accel_sdk.ir.analysis.locality import along_memory
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import tag
from accel_sdk.passes.pipeline import rewrites

PARTS = ir.Uniform("depth parts", ir.INDEX)
_RUN = 4  # adjacent rows or columns that an item takes, which it can read in one access


@rewrites(Shared)
def tile_products(shared: Shared, context: GpuContext) -> ir.Body | None:
    """In the entry points that a contraction gets: each group takes a tile, or sums its parts."""
    if not (context.tiling or context.sums_parts):
        return None
    found = ir.contraction(*shared.body)
    assert found is not None
    product = _Product(found, context)
    return product.tile(context.tiling) if context.tiling else product.sum_parts()


def multiply_add(dtype: ir.DType, library: Library) -> str:
    type_, body = library.type(dtype), library.fill(library.dialect.multiply_add, dtype)
    parameters = ", ".join(f"{type_} {name}" for name in "abc")
    return library.function(type_, f"multiply_add_{tag(dtype)}", parameters, body)


def _place(tiling: Tiling, item: ir.Expr, n: ir.Expr) -> ir.Expr:
    """Where in the tile an item's `n`th row or column lies."""
    return add(mul(div(n, _RUN), _RUN * tiling.side), mul(item, _RUN), mod(n, _RUN))


@attrs.frozen
class _Span:
    """Axes that count as one."""

    axes: Sequence[ir.Range]
    extents: Sequence[ir.Var]
    count: ir.Var


@attrs.frozen
class _Slab:
    """One factor's way from device memory through an item's registers to local memory."""

    factor: ir.Factor
    span: _Span
    corner: ir.Var  # of the tile, along `span`
    place: ir.Var  # of the item in its group, likewise
    fetched: ir.Array
    shared: ir.Array
    by_depth: bool  # whether neighbouring items fetch neighbouring terms


class _Product:
    def __init__(self, product: ir.Contraction, context: GpuContext) -> None:
        self.product, self.context, self.dtype = product, context, product.total.dtype
        self.out, self.zero = Builder(context.names), ir.Const(self.dtype.type(0))
        self.rows, self.columns = self.span("m", product.rows), self.span("n", product.columns)
        strides = mul(self.rows.count, self.columns.count), self.columns.count
        self.parts = self.out.scratch("parts", self.dtype, context.free_scratch, *strides)

    def span(self, hint: str, axes: Sequence[ir.Range]) -> _Span:
        sizes = self.out.extents(axes)
        return _Span(axes, sizes, self.out.let(hint, mul(*sizes)))

    def short(self, hint: str, count: int, unroll: int = 0) -> AbstractContextManager[ir.Var]:
        return self.out.loop(self.out.names.var(hint, INT), 0, count, hint=Unroll(unroll))

    def finish(self, row: ir.Var, column: ir.Var, total: ir.Expr) -> None:
        for span, at in ((self.rows, row), (self.columns, column)):
            locate(self.out, span.axes, at, span.extents)
        self.out.emit(ir.Let(self.product.total, total), *self.product.finish)

    def sum_parts(self) -> ir.Body:
        out, counts = self.out, (self.rows.count, self.columns.count)
        me, items = everyone(self.context)
        with strided(out, me, mul(*counts), items) as at:
            total = out.let("sum", load(self.parts, 0, 0, at))
            with out.loop("part", 1, PARTS) as part:
                out.assign(total, apply("add", total, load(self.parts, part, 0, at)))
            row, column = map(out.let, ("row", "column"), unravel(out, at, counts))
            self.finish(row, column, total)
        return out.body

    def tile(self, tiling: Tiling) -> ir.Body:
        """One group's tile of one part."""
        out, product, step = self.out, self.product, tiling.depth
        depth = self.span("k", product.depth)
        counts = self.rows.count, self.columns.count
        tiles = (out.let("tiles", ceil_div(count, tiling.width)) for count in counts)
        part, band, strip = unravel(out, GROUP, [PARTS, *tiles])
        each = out.let("each", ceil_div(depth.count, PARTS))
        begin = out.let("begin", mul(part, each))
        end = out.let("end", minimum(add(begin, each), depth.count))
        slabs = (
            self.slab(tiling, "left", product.left, self.rows, band, div(ITEM, tiling.side)),
            self.slab(tiling, "right", product.right, self.columns, strip, mod(ITEM, tiling.side)),
        )
        sums = out.buffer("sums", self.dtype, tiling.block, tiling.block, zeroed=True)
        # Each iteration fetches a slab while it multiplies the one before.
        with strided(out, begin, add(end, step), step) as deep:
            for slab in slabs:
                self.fetch(tiling, slab, depth, deep, end)
            with out.when(less(begin, deep)):
                self.multiply(tiling, slabs, sums)
            out.emit(nodes.LOCAL_BARRIER)
            for slab in slabs:
                with self.short("n", tiling.fetches) as n:
                    out.store(load(slab.shared, *self.cell(tiling, slab, n)), load(slab.fetched, n))
            out.emit(nodes.LOCAL_BARRIER)
        self.deliver(tiling, sums, part, *slabs)
        return out.body

    def slab(
        self, tiling: Tiling, hint: str, factor: ir.Factor, span: _Span, tile: ir.Expr, at: ir.Expr
    ) -> _Slab:
        out, tree, dtype = self.out, (factor.setup, factor.value), self.dtype
        deep = along_memory(tree, self.product.depth[-1].index)
        shape = tiling.depth, tiling.width + _RUN  # padding spreads a column over memory's banks
        return _Slab(
            factor,
            span,
            corner=out.let(f"{hint} corner", mul(tile, tiling.width)),
            place=out.let(f"{hint} place", at),
            fetched=out.buffer(f"{hint} next", dtype, tiling.fetches),
            shared=out.buffer(f"{hint} slab", dtype, *shape, alignment=PACK_BYTES, shared=True),
            by_depth=len(deep) > len(along_memory(tree, span.axes[-1].index)),
        )

    def cell(self, tiling: Tiling, slab: _Slab, n: ir.Var) -> tuple[ir.Expr, ir.Expr]:
        """The term, and the row or column, of an item's `n`th element of a slab."""
        cell = add(ITEM, mul(n, self.context.size))
        if slab.by_depth:
            return mod(cell, tiling.depth), div(cell, tiling.depth)
        return div(cell, tiling.width), mod(cell, tiling.width)

    def fetch(self, tiling: Tiling, slab: _Slab, depth: _Span, deep: ir.Var, end: ir.Var) -> None:
        out = self.out
        with out.copied(), self.short("n", tiling.fetches) as n:
            down, across = self.cell(tiling, slab, n)
            term, line = out.let("term", add(deep, down)), out.let("line", add(slab.corner, across))
            out.store(load(slab.fetched, n), self.zero)
            with out.when(both(less(term, end), less(line, slab.span.count))):
                locate(out, slab.span.axes, line, slab.span.extents)
                locate(out, depth.axes, term, depth.extents)
                out.emit(*slab.factor.setup)
                out.store(load(slab.fetched, n), slab.factor.value)

    def multiply(self, tiling: Tiling, slabs: Sequence[_Slab], sums: ir.Array) -> None:
        out, block = self.out, tiling.block
        with out.loop(out.names.var("term", INT), 0, tiling.depth) as term:
            a, b = (out.buffer(f"{hint} terms", self.dtype, block) for hint in ("left", "right"))
            with self.short("n", block) as n:
                for own, slab in zip((a, b), slabs, strict=True):
                    out.store(load(own, n), load(slab.shared, term, _place(tiling, slab.place, n)))
            with self.short("r", block) as r, self.short("c", block) as c:
                operands = load(a, r), load(b, c), load(sums, r, c)
                total = Routine(functools.partial(multiply_add, self.dtype), operands, self.dtype)
                out.store(load(sums, r, c), total)

    def deliver(
        self, tiling: Tiling, sums: ir.Array, part: ir.Expr, left: _Slab, right: _Slab
    ) -> None:
        """Registers cannot be indexed, so each row in turn moves up to be the first."""
        out, block = self.out, tiling.block
        with self.short("n", block, unroll=1) as n:
            row = out.let("row", add(left.corner, _place(tiling, left.place, n)))
            with self.short("c", block) as c:
                column = out.let("column", add(right.corner, _place(tiling, right.place, c)))
                with out.when(both(less(row, self.rows.count), less(column, self.columns.count))):
                    with out.when(less(1, PARTS)):
                        out.store(load(self.parts, part, row, column), load(sums, 0, c))
                    with out.otherwise():
                        self.finish(row, column, load(sums, 0, c))
                with self.short("r", block - 1) as r:
                    out.store(load(sums, r, c), load(sums, add(r, 1), c))
