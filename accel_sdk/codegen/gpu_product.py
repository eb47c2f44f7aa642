"""Matrix products on a GPU: slabs of both factors in local memory, and the sums in registers.

A product with too few tiles to fill the device is also cut along its depth. The parts go to
scratch memory, and a second entry point adds them in order.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from accel_sdk import ir
from accel_sdk.codegen.gpu_access import neighbours
from accel_sdk.codegen.gpu_render import GpuRenderer
from accel_sdk.ir.text import tag

PARTS = ir.Uniform("depth parts", ir.INDEX)
_RUN = 4  # adjacent rows or columns that an item takes, which it can read in one access


@attrs.frozen
class Tiling:
    """A group of `side` by `side` items, each of which sums a `block` by `block` of the result."""

    side: int
    block: int

    @property
    def width(self) -> int:
        return self.side * self.block

    @property
    def depth(self) -> int:
        """Of a slab: as much as gives each item four elements of each factor to fetch."""
        return max(4 * self.side // self.block, 1)

    @property
    def fetches(self) -> int:
        return self.block * self.depth // self.side

    def tiles(self, rows: int, columns: int) -> int:
        return -(-rows // self.width) * -(-columns // self.width)

    def place(self, item: str, n: str) -> str:
        """Where in the tile an item's `n`th row or column lies."""
        return f"{n} / {_RUN} * {_RUN * self.side} + {item} * {_RUN} + {n} % {_RUN}"


@attrs.frozen
class _Span:
    """Axes that count as one."""

    axes: Sequence[ir.Range]
    extents: Sequence[str]
    count: str


@attrs.frozen
class _Slab:
    """One factor's way from device memory through an item's registers to local memory."""

    factor: ir.Factor
    span: _Span
    corner: str
    fetched: str
    shared: str
    by_depth: bool  # whether neighbouring items fetch neighbouring terms


class ProductWriter:
    """Writes a product into `out`. Its parts lie in scratch memory from byte `offset` on."""

    def __init__(self, out: GpuRenderer, product: ir.Contraction, offset: int) -> None:
        self.out, self.product, self.dtype = out, product, product.total.dtype
        self.type = out.library.type(self.dtype)
        self.rows = self._span("height", product.rows)
        self.columns = self._span("breadth", product.columns)
        self.parts, self.partial = out.name(PARTS), out.names.fresh("partial")
        out.carve(self.partial, self.dtype, offset)

    def _span(self, hint: str, axes: Sequence[ir.Range]) -> _Span:
        _, extents = self.out.extents(axes)
        return _Span(axes, extents, self.out.total(hint, extents))

    def _finish(self, row: str, column: str, total: str) -> None:
        out = self.out
        for span, at in ((self.rows, row), (self.columns, column)):
            out.locate(span.axes, at, span.extents)
        out.line(f"{self.type} {out.name(self.product.total)} = {total};")
        out.block(self.product.finish)

    def merge(self, groups: ir.Uniform) -> None:
        out, counts = self.out, [self.rows.count, self.columns.count]
        (me, step), cells = out.everyone(groups), out.total("cells", counts)
        with out.strided(me, cells, step) as at:
            total = out.declare("sum", f"{self.partial}[{at}]", self.dtype)
            with out.count(part := out.names.fresh("part"), "1", self.parts):
                out.line(f"{total} += {self.partial}[{part} * {cells} + {at}];")
            row, column = map(out.declare, ("row", "column"), out.unravel(at, counts))
            self._finish(row, column, total)

    def tile(self, tiling: Tiling) -> None:
        """One group's tile of one part."""
        out, product, width, step = self.out, self.product, tiling.width, tiling.depth
        depth = self._span("terms", product.depth)
        down, across = (
            out.declare(hint, f"({span.count} + {width - 1}) / {width}")
            for hint, span in (("down", self.rows), ("across", self.columns))
        )
        part, band, strip = out.unravel(out.group, [self.parts, down, across])
        top, left = (
            out.declare("top", f"({band}) * {width}"),
            out.declare("left", f"({strip}) * {width}"),
        )
        each = out.declare("each", f"({depth.count} + {self.parts} - 1) / {self.parts}")
        begin = out.declare("begin", f"{part} * {each}")
        end = out.declare("end", out.least(f"{begin} + {each}", depth.count))
        slabs = [
            self._slab(tiling, "left", product.left, self.rows, top),
            self._slab(tiling, "right", product.right, self.columns, left),
        ]
        y, x, sums = map(out.names.fresh, ("item_row", "item_column", "sums"))
        out.line(f"int {y} = {out.item} / {tiling.side}, {x} = {out.item} % {tiling.side};")
        out.line(f"{self.type} {sums}[{tiling.block}][{tiling.block}] = {{{{0}}}};")
        out.line("// Each turn fetches a slab while it multiplies the one before.")
        with out.strided(begin, f"{end} + {step}", step) as deep:
            for slab in slabs:
                self._fetch(tiling, slab, depth, deep, end)
            with out.braces(f"if ({deep} > {begin})"):
                self._multiply(tiling, slabs, (y, x), sums)
            out.line(f"{out.dialect.barrier};")
            for slab in slabs:
                with out.unrolled("n", tiling.fetches) as n:
                    term, line = self._cell(tiling, slab, n)
                    out.line(f"{slab.shared}[{term}][{line}] = {slab.fetched}[{n}];")
            out.line(f"{out.dialect.barrier};")
        self._deliver(tiling, sums, part, (top, y), (left, x))

    def _slab(self, tiling: Tiling, hint: str, factor: ir.Factor, span: _Span, at: str) -> _Slab:
        out, tree = self.out, (factor.setup, factor.value)
        by_depth = neighbours(tree, self.product.depth[-1]) > neighbours(tree, span.axes[-1])
        # The padding spreads a column over the banks of local memory.
        shared = out.share_memory(f"{hint}_slab", self.dtype, tiling.depth, tiling.width + _RUN)
        out.line(f"{self.type} {(fetched := out.names.fresh(f'{hint}_next'))}[{tiling.fetches}];")
        return _Slab(factor, span, at, fetched, shared, by_depth)

    def _cell(self, tiling: Tiling, slab: _Slab, n: str) -> tuple[str, str]:
        """The term, and the row or column, of an item's `n`th element of a slab."""
        cell = f"({self.out.item} + {n} * {self.out.size})"
        if slab.by_depth:
            return f"{cell} % {tiling.depth}", f"{cell} / {tiling.depth}"
        return f"{cell} / {tiling.width}", f"{cell} % {tiling.width}"

    def _fetch(self, tiling: Tiling, slab: _Slab, depth: _Span, deep: str, end: str) -> None:
        out = self.out
        with out.unrolled("n", tiling.fetches) as n:
            term, line = self._cell(tiling, slab, n)
            term = out.declare("term", f"{deep} + {term}")
            line = out.declare("line", f"{slab.corner} + {line}")
            out.line(f"{slab.fetched}[{n}] = 0;")
            with out.braces(f"if ({term} < {end} && {line} < {slab.span.count})"):
                out.locate(slab.span.axes, line, slab.span.extents)
                out.locate(depth.axes, term, depth.extents)
                out.block(slab.factor.setup)
                out.line(f"{slab.fetched}[{n}] = {out.expr(slab.factor.value)};")

    def _multiply(
        self, tiling: Tiling, slabs: Sequence[_Slab], places: Sequence[str], sums: str
    ) -> None:
        out, block = self.out, tiling.block
        multiply_add = out.function(
            self.type,
            f"multiply_add_{tag(self.dtype)}",
            ", ".join(f"{self.type} {name}" for name in "abc"),
            out.library.fill(out.dialect.multiply_add, self.dtype),
        )
        term, a, b = map(out.names.fresh, ("term", "left_terms", "right_terms"))
        with out.braces(f"for (int {term} = 0; {term} < {tiling.depth}; {term}++)"):
            out.line(f"{self.type} {a}[{block}], {b}[{block}];")
            with out.unrolled("n", block) as n:
                for name, slab, place in zip((a, b), slabs, places, strict=True):
                    out.line(f"{name}[{n}] = {slab.shared}[{term}][{tiling.place(place, n)}];")
            with out.unrolled("r", block) as r, out.unrolled("c", block) as c:
                total = f"{sums}[{r}][{c}]"
                out.line(f"{total} = {multiply_add}({a}[{r}], {b}[{c}], {total});")

    def _deliver(
        self, tiling: Tiling, sums: str, part: str, down: tuple[str, str], across: tuple[str, str]
    ) -> None:
        out, block, height, breadth = self.out, tiling.block, self.rows.count, self.columns.count
        turn = out.names.fresh("turn")
        out.line("// Registers cannot be indexed, so each row in turn moves up to be the first.")
        out.line("#pragma unroll 1")
        with out.braces(f"for (int {turn} = 0; {turn} < {block}; {turn}++)"):
            row = out.declare("row", f"{down[0]} + {tiling.place(down[1], turn)}")
            with out.unrolled("c", block) as c:
                column = out.declare("column", f"{across[0]} + {tiling.place(across[1], c)}")
                with out.braces(f"if ({row} < {height} && {column} < {breadth})"):
                    with out.braces(f"if ({self.parts} > 1)"):
                        cell = f"({part} * {height} + {row}) * {breadth} + {column}"
                        out.line(f"{self.partial}[{cell}] = {sums}[0][{c}];")
                    with out.braces("else"):
                        self._finish(row, column, f"{sums}[0][{c}]")
                with out.unrolled("r", block - 1) as r:
                    out.line(f"{sums}[{r}][{c}] = {sums}[{r} + 1][{c}];")
