"""Matrix products on a CPU: packed blocks in the caches, and a tile of the result in registers.

The factors are evaluated into packed blocks, so any strides and indexing run the same inner loop.
A left factor that is a plain element is read where it lies instead, through tables of offsets.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from accel_sdk import ir
from accel_sdk.codegen import arithmetic, lowering
from accel_sdk.codegen.arithmetic import TRUE, add, address, div, less, load, minimum, mod, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu import blocking, partition
from accel_sdk.codegen.cpu.blocking import BAND, DEPTH, block_sizes
from accel_sdk.codegen.cpu.nodes import ITEM, LINE, CpuContext, Request
from accel_sdk.codegen.nodes import Builtin, Do, Shared, Vectorise
from accel_sdk.ir.analysis.contraction import batched
from accel_sdk.ir.analysis.effects import is_vectorisable
from accel_sdk.ir.analysis.locality import along_memory
from accel_sdk.ir.analysis.separable import separable
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import substitute
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

_SHORT = 8  # elements of a row that is not worth a loop
_AHEAD = 8  # rows of the right factor
_Span: TypeAlias = tuple[ir.Expr, ir.Expr]
_Axes: TypeAlias = Sequence[ir.Range]


@rewrites(Shared)
def block_products(shared: Shared, context: CpuContext) -> ir.Body | None:
    """If the stage's loop is a contraction, each item takes whole blocks of its result.

    For a batch of them the plain loop is kept too, as that suits tiny matrices.
    """
    (loop,) = shared.body
    if isinstance(loop, ir.Parallel) and not ir.contraction(loop) and (found := batched(loop)):
        writer = _Product(found[1], context, found[0])
        if not blocking.may_pay(writer.blocking):
            return None
        remark(
            loop.axes, "parallel, and blocked as a batch of matrix products unless they are tiny"
        )
        is_blocked = less(0, writer.blocking.uniforms[0])
        return writer.request, ir.If(is_blocked, context.names.copy(writer.write()), (shared,))
    if product := lowering.product_in(loop):
        writer = _Product(product, context)
        return writer.request, *writer.write()
    return None


def _runs_along(factor: ir.Factor, axes: _Axes) -> bool:
    return bool(along_memory((factor.setup, factor.value), axes[-1].index))


def _length(span: _Span) -> ir.Expr:
    return sub(span[1], span[0])


class _Product:
    def __init__(self, product: ir.Contraction, context: CpuContext, batch: _Axes = ()) -> None:
        self.product, self.context, self.out = product, context, Builder(context.names)
        cut = blocking.Blocking(product, tuple(batch), context.vector_bytes, context.items.name)
        self.blocking, self.request = cut, Request(functools.partial(block_sizes, cut))
        left, out = product.left, self.out
        self.by_column = _runs_along(left, product.rows) and not _runs_along(left, product.depth)
        self.in_place = separable(left, product.rows, product.depth)
        if self.by_column and len(product.depth) == 1:  # each term would be on another page
            self.in_place = None
        if self.in_place and self.in_place.array.dtype != cut.dtype:
            self.in_place = None
        _, columns, _, start, each = cut.uniforms
        padded = out.let("padded", mul(arithmetic.ceil_div(columns, cut.width), cut.width))
        self.pitch = out.let("pitch", add(padded, cut.lanes))
        self.left = out.scratch("packed left", cut.dtype, add(start, mul(ITEM, each)))
        after = address(self.left, BAND * cut.pitch)
        self.right = out.view("packed right", cut.dtype, after)
        after = address(self.right, mul(DEPTH, padded))
        self.sums = out.view("sums", cut.dtype, after, self.pitch)

    def write(self) -> ir.Body:
        out, product, (height, width, depth, *_) = self.out, self.product, self.blocking.uniforms
        spans = {"m": product.rows, "n": product.columns, "k": product.depth}
        m, n, k = (out.let(hint, mul(*map(arithmetic.count, axes))) for hint, axes in spans.items())
        across = out.let("across", arithmetic.ceil_div(n, width))
        each = out.let("blocks", mul(across, arithmetic.ceil_div(m, height)))
        with self.share(each) as block:
            top = out.let("top", mul(div(block, across), height))
            leftmost = out.let("leftmost", mul(mod(block, across), width))
            down = top, out.let("bottom", minimum(add(top, height), m))
            span = leftmost, out.let("rightmost", minimum(add(leftmost, width), n))
            stop = apply("maximum", k, arithmetic.ONE)  # 0 terms sum too
            with out.loop("deep", 0, stop, depth) as deep:
                slab = deep, out.let("deep end", minimum(add(deep, depth), k))
                self.pack_right(slab, span)
                terms = self.in_place and self.offsets(product.depth, slab, DEPTH, self.element())
                with self.blocks("band", down, BAND) as band:
                    left = self.left_operands(band, slab, terms)
                    row = ir.Select(less(depth, k), sub(band[0], top), arithmetic.ZERO)
                    start = address(self.sums, row, 0)
                    sums = out.view("band sums", self.blocking.dtype, start, self.pitch)
                    operands = *left, address(self.right, 0), address(sums, 0, 0)
                    sizes = self.pitch, *map(_length, (band, span, slab))
                    options = self.blocking, self.order
                    out.call(blocking.multiply, options, *operands, *sizes, less(0, deep))
                    with out.when(arithmetic.equal(slab[1], k)):
                        self.finish(sums, band, span)
        return out.body

    @contextlib.contextmanager
    def share(self, each: ir.Expr) -> Iterator[ir.Expr]:
        """Loops over this item's blocks, of which each product of a batch has so many."""
        out, batch = self.out, self.blocking.batch
        if not batch:
            with out.loop("block", ITEM, each, self.context.items) as block:
                yield block
            return
        total = out.let("total", mul(each, *map(arithmetic.count, batch)))
        with out.loop("block", *partition.chunk(out, total, self.context.items)) as block:
            rest = div(block, each)
            for axis in reversed(batch):
                out.emit(ir.Let(axis.index, mod(rest, axis.stop)))
                rest = div(rest, axis.stop)
            yield mod(block, each)

    @contextlib.contextmanager
    def blocks(self, hint: str, span: _Span, step: int) -> Iterator[_Span]:
        with self.out.loop(hint, *span, step) as at:
            yield at, self.out.let(f"{hint} end", minimum(add(at, step), span[1]))

    @contextlib.contextmanager
    def each(self, axes: _Axes, span: _Span, hint: Vectorise | None = None) -> Iterator[ir.Expr]:
        """Loops over a `span` of the iterations of `axes`, and gives the place in it."""
        with (
            partition.rows(self.out, axes, [axis.stop for axis in axes], *span) as (axis, first),
            self.out.loop(axis.index, axis.start, axis.stop, hint=hint) as index,
        ):
            yield sub(index if len(axes) == 1 else add(first, sub(index, axis.start)), span[0])

    def hint(self, axes: _Axes, body: ir.Body, across: bool = False) -> Vectorise | None:
        """With many axes a row may be short, like a pixel's channels, and so gets a mask."""
        if across:  # memory, where gathers are slower than plain loads
            return Vectorise(1)
        is_short = max(map(len, (axes, self.product.rows, self.product.depth))) > 1
        return self.context.vectorise(masked=is_short) if is_vectorisable(body) else None

    @property
    def order(self) -> blocking.Order:
        return "offsets" if self.in_place else "columns" if self.by_column else "rows"

    def left_operands(self, band: _Span, slab: _Span, terms: ir.Expr | None) -> list[ir.Expr]:
        if terms is None:
            self.pack_left(band, slab)
            return [address(self.left, 0)]
        origin = address(self.in_place.array, *(0 for _ in self.in_place.index))  # type: ignore[union-attr]
        # Without a term there is no element, and its index might load what does not exist.
        return [origin, self.offsets(self.product.rows, band, BAND, origin, less(*slab)), terms]

    def element(self, moving: _Axes = ()) -> ir.Expr:
        """The address of the left factor's element, with 0 for all indices but those `moving`."""
        assert self.in_place
        axes = {*self.product.rows, *self.product.depth} - {*moving}
        index = substitute(self.in_place.index, {axis.index: arithmetic.ZERO for axis in axes})
        return address(self.in_place.array, *index)

    def offsets(
        self, axes: _Axes, span: _Span, most: int, origin: ir.Expr, when: ir.Expr = TRUE
    ) -> ir.Expr:
        """A table of how many bytes the left factor's elements along `axes` lie from `origin`."""
        out = self.out
        table = out.buffer("offsets", ir.INDEX, most)
        with out.when(when), out.copied(), self.each(axes, span) as at:
            ends = (ir.Cast(each, ir.INDEX) for each in (self.element(axes), origin))
            out.store(load(table, at), sub(*ends))
        return address(table, 0)

    def finish(self, sums: ir.Array, band: _Span, span: _Span) -> None:
        product, hint = self.product, self.hint(self.product.columns, self.product.finish)
        with self.each(product.rows, band) as i, self.each(product.columns, span, hint) as j:
            self.out.emit(ir.Let(product.total, load(sums, i, j)), *product.finish)

    def pack(self, factor: ir.Factor, array: ir.Array, *place: ir.Expr) -> None:
        self.out.emit(*factor.setup)
        self.out.store(load(array, add(*place)), factor.value)

    def longest_inside(self, inner: _Axes, outer: _Axes, write: Callable[[bool], None]) -> None:
        """Has `write` swap its loops if the inner one's rows are very short, like 3 channels."""
        if len(inner) == 1:
            return write(False)
        length = inner[-1].stop
        with self.out.when(arithmetic.both(less(length, _SHORT), less(length, outer[-1].stop))):
            write(True)
        with self.out.otherwise():
            write(False)

    def pack_left(self, band: _Span, slab: _Span) -> None:
        product, factor = self.product, self.product.left
        down, deep = (1, BAND) if self.by_column else (self.blocking.pitch, 1)

        def write(swapped: bool) -> None:
            loops = [(product.rows, band, down), (product.depth, slab, deep)]
            outer, inner = loops[:: -1 if self.by_column != swapped else 1]
            hint = self.hint(inner[0], factor.setup, swapped)
            with self.out.copied(), self.each(*outer[:2]) as a, self.each(*inner[:2], hint) as b:
                self.pack(factor, self.left, mul(a, outer[2]), mul(b, inner[2]))

        if self.by_column:
            return write(False)
        self.longest_inside(product.depth, product.rows, write)

    def pack_right(self, slab: _Span, span: _Span) -> None:
        """Into panels of one tile's width, each with its rows side by side."""
        product, factor, width = self.product, self.product.right, self.blocking.width

        def write(swapped: bool) -> None:
            if swapped:
                return self.pack_transposed(slab, span, across=True)
            hint = self.hint(product.columns, factor.setup)
            with self.out.copied(), self.each(product.depth, slab) as k:
                self.prefetch(product.columns, span, product.depth, _AHEAD)
                with (
                    self.blocks("panel", span, width) as panel,
                    self.each(product.columns, panel, hint) as j,
                ):
                    start = mul(sub(panel[0], span[0]), DEPTH)
                    self.pack(factor, self.right, start, mul(k, width), j)

        if _runs_along(factor, product.depth) and not _runs_along(factor, product.columns):
            return self.pack_transposed(slab, span, across=False)
        self.longest_inside(product.columns, product.depth, write)

    def pack_transposed(self, slab: _Span, span: _Span, across: bool) -> None:
        """Reads along the depth into the left factor's space, which is free, and transposes it."""
        out, product, width = self.out, self.product, self.blocking.width
        hint = self.hint(product.depth, product.right.setup, across)
        with out.copied(), self.blocks("strip", span, self.blocking.lanes) as strip:
            with self.each(product.columns, strip) as j:
                self.prefetch(product.depth, slab, product.columns, self.blocking.lanes)
                with self.each(product.depth, slab, hint) as k:
                    self.pack(product.right, self.left, mul(j, self.blocking.pitch), k)
            column = out.let("column", sub(strip[0], span[0]))
            place = add(mul(div(column, width), width * DEPTH), mod(column, width))
            operands = address(self.left, 0), address(self.right, place), _length(slab)
            out.call(blocking.transpose_panel, (self.blocking,), *operands)

    def prefetch(self, along: _Axes, span: _Span, across: _Axes, distance: int) -> None:
        """A later line of the right factor. Lines are too short for a processor to foresee."""
        element, out = separable(self.product.right, along, across), self.out
        if not (element and self.context.dialect.prefetch and len(along) == 1):
            return
        if ir.find(element.index, ir.Load):  # it would load beyond the product's end
            return
        with out.loop("ahead", *span, LINE // element.array.dtype.itemsize) as at:
            later = {across[-1].index: add(across[-1].index, distance), along[0].index: at}
            place = address(element.array, *substitute(element.index, later))
            out.emit(Do(Builtin("prefetch", (place,))))
