"""Matrix products on a GPU: slabs of both factors in local memory, and the sums in registers.

A product with too few tiles to fill the device is also cut along its depth. The parts go to
scratch memory, and a second entry point adds them in order.
"""

import functools
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import (
    add,
    both,
    ceil_div,
    div,
    infix,
    less,
    load,
    mask,
    minimum,
    mod,
    mul,
    sub,
)
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.gpu import narrow, nodes
from accel_sdk.codegen.gpu.distribute import global_index, locate, strided, unravel
from accel_sdk.codegen.gpu.nodes import GROUP, INT, ITEM, PACK_BYTES, PARTS, GpuContext, Tiling
from accel_sdk.codegen.lowering import product_in
from accel_sdk.codegen.nodes import Routine, Shared, Unroll
from accel_sdk.ir.analysis.locality import along_memory
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import tag
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

_RUN = 4  # adjacent rows or columns that an item takes, which it can read in one access
_MOST_AXES = 6  # among which a batch is looked for


@attrs.frozen
class Products:
    """A `contraction` for each index of the `batch`, whose axes both factors may use."""

    batch: tuple[ir.Range, ...]
    contraction: ir.Contraction


def products_in(loop: ir.Parallel) -> Products | None:
    """The loop as matrix products, with as few axes in the batch as will do."""
    if 2 < len(loop.axes) <= _MOST_AXES and ir.find(loop, ir.Reduce) and not ir.contraction(loop):
        fixed = [axis for axis in loop.axes if isinstance(axis.stop, ir.Const | ir.Uniform)]
        for count in range(1, len(loop.axes) - 1):
            for batch in itertools.combinations(fixed, count):
                rest = ir.Parallel(tuple(a for a in loop.axes if a not in batch), loop.body)
                if ir.contraction(rest) and (found := product_in(rest)):
                    remark(batch, "parallel, as a batch of matrix products")
                    return Products(batch, found)
    return Products((), found) if (found := product_in(loop)) else None


@rewrites(Shared)
def tile_products(shared: Shared, context: GpuContext) -> ir.Body | None:
    """In the entry points that a contraction gets: each group takes a tile, or sums its parts."""
    if not (context.tiling or context.sums_parts):
        return None
    found = products_in(*shared.body)
    assert found is not None
    product = _Product(found, context)
    return product.tile(context.tiling) if context.tiling else product.sum_parts()


def multiply_add(a: ir.Expr, b: ir.Expr, c: ir.Expr) -> ir.Expr:
    """`a * b + c`, which may be rounded once."""
    return Routine(functools.partial(fused, c.dtype), (a, b, c), c.dtype)


def fused(dtype: ir.DType, library: Library) -> str:
    type_, body = library.type(dtype), library.fill(library.dialect.multiply_add, dtype)
    parameters = ", ".join(f"{type_} {name}" for name in "abc")
    return library.function(type_, f"multiply_add_{tag(dtype)}", parameters, body)


def _place(tiling: Tiling, item: ir.Expr, n: ir.Expr) -> ir.Expr:
    """Where in a slab an item's `n`th row or column lies."""
    return add(mul(div(n, _RUN), _RUN * tiling.side), mul(item, _RUN), mod(n, _RUN))


def _divided(n: ir.Expr, by: int) -> tuple[ir.Expr, ir.Expr]:
    """The quotient and remainder by a power of two. A compiler cannot see that `n` has no sign."""
    return infix(">>", n, by.bit_length() - 1), mask(n, by - 1)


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
    def __init__(self, products: Products, context: GpuContext) -> None:
        product = products.contraction
        self.product, self.context, self.dtype = product, context, product.total.dtype
        self.out, self.zero = Builder(context.names), ir.Const(self.dtype.type(0))
        self.rows, self.columns = self.span("m", product.rows), self.span("n", product.columns)
        self.batch = self.span("batch", products.batch)
        matrix = mul(self.rows.count, self.columns.count)
        strides = mul(self.batch.count, matrix), matrix, self.columns.count
        self.parts = self.out.scratch("parts", self.dtype, context.free_scratch, *strides)

    def span(self, hint: str, axes: Sequence[ir.Range]) -> _Span:
        sizes = self.out.extents(axes)
        return _Span(axes, sizes, self.out.let(hint, mul(*sizes)))

    def counter(self, hint: str, value: ir.Expr) -> ir.Var:
        """Of rows, columns or terms."""
        return self.out.let(hint, ir.Cast(value, INT if self.context.narrow else ir.INDEX))

    def locate(self, span: _Span, at: ir.Expr) -> None:
        if self.context.narrow:
            narrow.locate(self.out, span.axes, at)
        elif span.axes:
            locate(self.out, span.axes, at, span.extents)

    def short(self, hint: str, count: int, unroll: int = 0) -> AbstractContextManager[ir.Var]:
        return self.out.loop(self.out.names.var(hint, INT), 0, count, hint=Unroll(unroll))

    def finish(self, row: ir.Var, column: ir.Var, total: ir.Expr) -> None:
        for span, at in ((self.rows, row), (self.columns, column)):
            self.locate(span, at)
        self.out.emit(ir.Let(self.product.total, total), *self.product.finish)

    def sum_parts(self) -> ir.Body:
        out, counts = self.out, (self.batch.count, self.rows.count, self.columns.count)
        me, items = global_index(self.context)
        with strided(out, me, mul(*counts), items) as at:
            total = out.let("sum", load(self.parts, 0, 0, 0, at))
            with out.loop("part", 1, PARTS) as part:
                out.assign(total, apply("add", total, load(self.parts, part, 0, 0, at)))
            hints = "matrix", "row", "column"
            matrix, row, column = map(out.let, hints, unravel(out, at, counts))
            self.locate(self.batch, matrix)
            self.finish(row, column, total)
        return out.body

    def tile(self, tiling: Tiling) -> ir.Body:
        """One group's tile of one part."""
        out, product, step = self.out, self.product, tiling.depth
        depth = self.span("k", product.depth)
        counts = self.rows.count, self.columns.count
        tiles = (out.let("tiles", ceil_div(count, tiling.width)) for count in counts)
        where = unravel(out, GROUP, [PARTS, self.batch.count, *tiles])
        part, matrix, band, strip = map(self.counter, ("part", "matrix", "band", "strip"), where)
        self.locate(self.batch, matrix)
        each = out.let("each", ceil_div(depth.count, PARTS))
        begin = self.counter("begin", minimum(mul(part, each), depth.count))
        end = self.counter("end", minimum(mul(add(part, 1), each), depth.count))
        down, across = _divided(ITEM, tiling.side)
        slabs = (
            self.slab(tiling, "left", product.left, self.rows, band, down),
            self.slab(tiling, "right", product.right, self.columns, strip, across),
        )
        sums = out.buffer("sums", self.dtype, tiling.block, tiling.block, zeroed=True)
        deep = out.names.var("deep", begin.dtype)
        # With registers to spare, each iteration fetches a slab while it multiplies the one before.
        ahead = tiling.block == _RUN
        with out.loop(deep, begin, add(end, step * ahead), step, Unroll(1)):
            for slab in slabs:
                self.fetch(tiling, slab, depth, deep, end)
            if ahead:
                with out.when(less(begin, deep)):
                    self.multiply(tiling, slabs, sums)
            out.emit(nodes.LOCAL_BARRIER)
            for slab in slabs:
                with self.short("n", tiling.fetches) as n:
                    term, line = self.cell(tiling, slab, n)
                    if slab.span is self.columns:  # so that neighbours deliver neighbouring ones
                        lap, item = _divided(line, tiling.side)
                        line = _place(tiling, item, lap)
                    out.store(load(slab.shared, term, line), load(slab.fetched, n))
            out.emit(nodes.LOCAL_BARRIER)
            if not ahead:
                self.multiply(tiling, slabs, sums)
        self.deliver(tiling, sums, (part, matrix), *slabs)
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
            corner=self.counter(f"{hint} corner", mul(tile, tiling.width)),
            place=out.let(f"{hint} place", at),
            fetched=out.buffer(f"{hint} next", dtype, tiling.fetches),
            shared=out.buffer(f"{hint} slab", dtype, *shape, alignment=PACK_BYTES, shared=True),
            by_depth=len(deep) > len(along_memory(tree, span.axes[-1].index)),
        )

    def cell(self, tiling: Tiling, slab: _Slab, n: ir.Var) -> tuple[ir.Expr, ir.Expr]:
        """The term, and the row or column, of an item's `n`th element of a slab."""
        size, length = self.context.size, tiling.depth if slab.by_depth else tiling.width
        if size % length:
            cell = add(ITEM, mul(n, size))
            slow, fast = div(cell, length), mod(cell, length)
        else:  # written so that a compiler sees what all of an item's elements share
            slow, fast = _divided(ITEM, length)
            slow = add(slow, mul(n, size // length))
        return (fast, slow) if slab.by_depth else (slow, fast)

    def fetch(self, tiling: Tiling, slab: _Slab, depth: _Span, deep: ir.Var, end: ir.Var) -> None:
        out = self.out
        with out.copied(), self.short("n", tiling.fetches) as n:
            down, across = self.cell(tiling, slab, n)
            term, line = out.let("term", add(deep, down)), out.let("line", add(slab.corner, across))
            # Lines past the last repeat it, and are never delivered. With no branch around them, a
            # line's indices can leave the loop, and fetches can share a term's.
            last = self.counter("last", sub(slab.span.count, 1))
            self.locate(slab.span, out.let("line", apply("minimum", line, last)))
            if self.context.narrow:
                self.locate(depth, term)
            out.store(load(slab.fetched, n), self.zero)
            with out.when(less(term, end)):
                if not self.context.narrow:  # it divides, by extents that may be 0
                    self.locate(depth, term)
                out.emit(*slab.factor.setup)
                out.store(load(slab.fetched, n), slab.factor.value)

    def multiply(self, tiling: Tiling, slabs: Sequence[_Slab], sums: ir.Array) -> None:
        out, block = self.out, tiling.block
        with self.short("term", tiling.depth) as term:
            a, b = (out.buffer(f"{hint} terms", self.dtype, block) for hint in ("left", "right"))
            with self.short("n", block) as n:
                for own, slab in zip((a, b), slabs, strict=True):
                    out.store(load(own, n), load(slab.shared, term, _place(tiling, slab.place, n)))
            with self.short("r", block) as r, self.short("c", block) as c:
                out.store(load(sums, r, c), multiply_add(load(a, r), load(b, c), load(sums, r, c)))

    def deliver(
        self, tiling: Tiling, sums: ir.Array, part: Sequence[ir.Expr], left: _Slab, right: _Slab
    ) -> None:
        """Registers cannot be indexed, so each row in turn moves up to be the first."""
        out, block = self.out, tiling.block
        with self.short("n", block, unroll=1) as n:
            row = out.let("row", add(left.corner, _place(tiling, left.place, n)))
            with self.short("c", block) as c:
                column = out.let("column", add(right.corner, mul(c, tiling.side), right.place))
                with out.when(both(less(row, self.rows.count), less(column, self.columns.count))):
                    with out.when(less(1, PARTS)):
                        out.store(load(self.parts, *part, row, column), load(sums, 0, c))
                    with out.otherwise():
                        self.finish(row, column, load(sums, 0, c))
                with self.short("r", block - 1) as r:
                    out.store(load(sums, r, c), load(sums, add(r, 1), c))
