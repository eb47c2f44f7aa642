"""Matrix products on a CPU: packed blocks in the caches, and a tile of the result in registers.

Both factors are evaluated into packed blocks, so any strides and any indexing run the same inner
loop. The vector types and shuffles are those of clang and GCC.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.cpu_loops import following, straight, variables
from accel_sdk.codegen.cpu_rows import RowRenderer
from accel_sdk.codegen.cpu_vectors import Vectors, indented
from accel_sdk.codegen.expressions import grouped

_DEPTH = 256  # of a packed block
_BAND = 48  # rows of the left factor that are packed at once
_TILE_ROWS = 6
_MAX_ROWS, _MAX_COLUMNS = 1024, 512  # of the block of the result that an item sums at once
_ALIGNMENT = 64
_SHORT = 8  # elements of a row that is not worth a loop


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


@attrs.frozen
class Blocking:
    """How one product is cut up. The sizes of its blocks are chosen when it is bound."""

    product: ir.Contraction
    vector_bytes: int
    name: str

    @property
    def lanes(self) -> int:
        return self.vector_bytes // self.product.total.dtype.itemsize

    @property
    def vectors(self) -> int:
        """Across a tile: as many as leave registers for its operands, of the 32 or 16 there are."""
        return 4 if self.vector_bytes == 64 else 2

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def pitch(self) -> int:
        """Of a packed row of the left factor. A power of two would crowd a few cache sets."""
        return _DEPTH + self.lanes

    def uniform(self, part: str) -> ir.Uniform:
        return ir.Uniform(f"{part} {self.name}", ir.INDEX)

    def choose(
        self, uniforms: Mapping[str, Any], cores: int, chunk: int, at: int
    ) -> tuple[int, dict[str, Any], int]:
        """The number of items, the uniforms, and the bytes of scratch needed from `at` on."""
        product, width = self.product, self.width
        m, n, k = (
            ir.estimate_trips(a, uniforms) for a in (product.rows, product.columns, product.depth)
        )
        items = max(min(cores, m * n * (k // self.lanes + 1) // chunk), 1)

        def sizes(down: int) -> tuple[int, int]:
            rows = _ceil(m, max(down, _ceil(m, _MAX_ROWS)))
            columns = _ceil(n, max(_ceil(items, down), _ceil(n, _MAX_COLUMNS)))
            return max(_ceil(rows, _TILE_ROWS), 1) * _TILE_ROWS, max(
                _ceil(columns, self.lanes), 1
            ) * self.lanes

        def duration(block: tuple[int, int]) -> int:
            """Packing an element takes about as long as one vector's multiply-add."""
            rows, columns = block
            turns = _ceil(_ceil(m, rows) * _ceil(n, columns), items)
            return turns * (rows * columns // self.lanes + rows + columns)

        rows, columns = min(map(sizes, range(1, items + 1)), key=duration)
        depth = _ceil(_ceil(k, _ceil(k, _DEPTH) or 1), self.lanes) * self.lanes or 1
        padded = _ceil(columns, width) * width
        held = rows if k > depth else _BAND  # one pass needs no sums from an earlier one
        elements = _BAND * self.pitch + _DEPTH * padded + held * (padded + self.lanes)
        each = _ceil(elements * product.total.dtype.itemsize, _ALIGNMENT) * _ALIGNMENT
        start, items = (
            _ceil(at, _ALIGNMENT) * _ALIGNMENT,
            max(min(items, _ceil(m, rows) * _ceil(n, columns)), 1),
        )
        values = {"rows": rows, "columns": columns, "depth": depth, "start": start, "each": each}
        return (
            items,
            {self.uniform(k).name: np.int64(v) for k, v in values.items()},
            start - at + items * each,
        )


def _runs_along(factor: ir.Factor, axis: ir.Range) -> bool:
    """Whether the factor's memory is contiguous along `axis`, as far as its indices show."""
    moving = following(factor.setup, [axis.index])
    return any(
        load.array.unit_axis is not None and moving & variables(load.index[load.array.unit_axis])
        for load in ir.find((factor.setup, factor.value), ir.Load)
    )


class ProductWriter:
    """Writes one item's share of a product into `out`."""

    def __init__(self, out: RowRenderer, blocking: Blocking) -> None:
        self.out, self.blocking, self.product = out, blocking, blocking.product
        self.dtype = self.product.total.dtype
        self.pointer = out.pointer(self.dtype)
        self.vectors = Vectors(out.library, self.dtype, blocking.vector_bytes)
        self.vector, self.at, self.function = (
            self.vectors.type,
            self.vectors.at,
            self.vectors.function,
        )
        along_rows = _runs_along(self.product.left, self.product.rows[-1])
        self.by_column = along_rows and not _runs_along(self.product.left, self.product.depth[-1])

    def least(self, a: object, b: object) -> str:
        return self.out.library.apply("minimum", ir.INDEX, str(a), str(b))

    def size(self, hint: str, axes: Sequence[ir.Range]) -> str:
        stops = (
            self.out.library.apply("maximum", ir.INDEX, self.out.expr(a.stop), "0") for a in axes
        )
        return self.out.declare(hint, " * ".join(stops))

    @contextlib.contextmanager
    def blocks(self, hint: str, start: str, stop: str, step: object) -> Iterator[tuple[str, str]]:
        out, at = self.out, self.out.names.fresh(hint)
        with out.braces(f"for ({out.long} {at} = {start}; {at} < {stop}; {at} += {step})"):
            yield at, out.declare(f"{hint}_end", self.least(f"{at} + {step}", stop))

    def write(self, item: str, items: str, scratch: str) -> None:
        out, product, blocking = self.out, self.product, self.blocking
        rows, columns, depth, start, each = (
            out.name(blocking.uniform(part))
            for part in ("rows", "columns", "depth", "start", "each")
        )
        m, n, k = map(
            self.size,
            ("height", "breadth", "terms"),
            (product.rows, product.columns, product.depth),
        )
        padded = out.declare(
            "padded", f"({columns} + {blocking.width - 1}) / {blocking.width} * {blocking.width}"
        )
        self.left, self.right, sums = map(out.names.fresh, ("packed_left", "packed_right", "sums"))
        out.line(
            f"{self.pointer}{self.left} = ({self.pointer})({scratch} + {start} + {item} * {each});"
        )
        out.line(f"{self.pointer}{self.right} = {self.left} + {_BAND * blocking.pitch};")
        out.line(f"{self.pointer}{sums} = {self.right} + {_DEPTH} * {padded};")
        pitch = out.declare("pitch", f"{padded} + {blocking.lanes}")
        across = out.declare("across", f"({n} + {columns} - 1) / {columns}")
        block, count = out.names.fresh("block"), f"{across} * (({m} + {rows} - 1) / {rows})"
        with out.braces(
            f"for ({out.long} {block} = {item}; {block} < {count}; {block} += {items})"
        ):
            top, first = (
                out.declare("top", f"{block} / {across} * {rows}"),
                out.declare("leftmost", f"{block} % {across} * {columns}"),
            )
            bottom = out.declare("bottom", self.least(f"{top} + {rows}", m))
            span = first, out.declare("rightmost", self.least(f"{first} + {columns}", n))
            deep = out.names.fresh("deep")
            with out.braces(
                f"for ({out.long} {deep} = 0; {deep} < {k} || !{deep}; {deep} += {depth})"
            ):
                slab = deep, out.declare("deep_end", self.least(f"{deep} + {depth}", k))
                self.pack_right(slab, span)
                with self.blocks("band", top, bottom, _BAND) as band:
                    self.pack_left(band, slab)
                    mine = out.names.fresh("band_sums")
                    down = f"({k} > {depth} ? {band[0]} - {top} : 0)"
                    out.line(f"{self.pointer}{mine} = {sums} + {down} * {pitch};")
                    sizes = ", ".join(f"{stop} - {start}" for start, stop in (band, span, slab))
                    operands = f"{self.left}, {self.right}, {mine}, {pitch}"
                    out.line(f"{self.multiply()}({operands}, {sizes}, {deep} > 0);")
                    with (
                        out.braces(f"if ({slab[1]} == {k})"),
                        out.flat_range(product.rows, *band) as i,
                        self.innermost(product.columns, span, product.finish) as j,
                    ):
                        total = f"{out.library.type(self.dtype)} {out.name(product.total)}"
                        out.line(f"{total} = {mine}[{i} * {pitch} + {j}];")
                        out.block(product.finish)

    def innermost(
        self, axes: Sequence[ir.Range], ends: tuple[str, str], body: ir.Body, across: bool = False
    ) -> contextlib.AbstractContextManager[str]:
        """With several axes its rows may be short, like a pixel's channels, and so get a mask."""

        def hint() -> None:
            if across:  # the grain of memory, where gathers are slower than plain loads
                self.out.line("#pragma clang loop vectorize(disable)")
            elif straight(body):
                self.out.vectorise(short=len(axes) > 1)

        return self.out.flat_range(axes, *ends, hint)

    def element(self, factor: ir.Factor, target: str) -> None:
        self.out.block(factor.setup)
        self.out.line(f"{target} = {self.out.expr(factor.value)};")

    def longest_inside(
        self, inner: Sequence[ir.Range], outer: Sequence[ir.Range], write: Callable[[bool], None]
    ) -> None:
        """Has `write` swap its loops if the inner one's rows are very short, like 3 channels."""
        if len(inner) == 1:
            return write(False)
        short, other = (grouped(self.out.expr(axes[-1].stop)) for axes in (inner, outer))
        with self.out.braces(f"if ({short} < {_SHORT} && {short} < {other})"):
            write(True)
        with self.out.braces("else"):
            write(False)

    def pack_left(self, band: tuple[str, str], slab: tuple[str, str]) -> None:
        out, product = self.out, self.product

        def write(swapped: bool) -> None:
            spans = {"i": (product.rows, *band), "k": (product.depth, *slab)}
            place = f"{{k}} * {_BAND} + {{i}}" if self.by_column else f"{{i}} * {pitch} + {{k}}"
            with contextlib.ExitStack() as loops:
                order = "ki" if self.by_column != swapped else "ik"
                outer, inner = (spans[name] for name in order)
                at = {order[0]: loops.enter_context(out.flat_range(*outer))}
                row = self.innermost(inner[0], inner[1:], product.left.setup, swapped)
                at[order[1]] = loops.enter_context(row)
                self.element(product.left, f"{self.left}[{place.format_map(at)}]")

        pitch = self.blocking.pitch
        if self.by_column:
            return write(False)
        self.longest_inside(product.depth, product.rows, write)

    def pack_right(self, slab: tuple[str, str], span: tuple[str, str]) -> None:
        """Into panels of one tile's width, each with its rows side by side."""
        product = self.product
        if _runs_along(product.right, product.depth[-1]):
            if not _runs_along(product.right, product.columns[-1]):
                return self.pack_turned(slab, span)
        self.longest_inside(
            product.columns,
            product.depth,
            lambda swapped: (
                self.pack_turned(slab, span, True) if swapped else self.pack_straight(slab, span)
            ),
        )

    def pack_straight(self, slab: tuple[str, str], span: tuple[str, str]) -> None:
        out, product, width = self.out, self.product, self.blocking.width
        with (
            out.flat_range(product.depth, *slab) as k,
            self.blocks("panel", *span, width) as panel,
            self.innermost(product.columns, panel, product.right.setup) as j,
        ):
            place = f"({panel[0]} - {span[0]}) * {_DEPTH} + {k} * {width} + {j}"
            self.element(product.right, f"{self.right}[{place}]")

    def pack_turned(
        self, slab: tuple[str, str], span: tuple[str, str], across: bool = False
    ) -> None:
        """Reads along the depth into the left factor's space, which is free, and turns it over."""
        out, product, width = self.out, self.product, self.blocking.width
        with self.blocks("strip", *span, self.blocking.lanes) as strip:
            with (
                out.flat_range(product.columns, *strip) as j,
                self.innermost(product.depth, slab, product.right.setup, across) as k,
            ):
                self.element(product.right, f"{self.left}[{j} * {self.blocking.pitch} + {k}]")
            column = out.declare("column", f"{strip[0]} - {span[0]}")
            target = f"{self.right} + {column} / {width} * {width * _DEPTH} + {column} % {width}"
            out.line(f"{self.transpose()}({self.left}, {target}, {slab[1]} - {slab[0]});")

    def transpose(self) -> str:
        lanes, pitch, width = self.blocking.lanes, self.blocking.pitch, self.blocking.width
        square = self.vectors.turned(
            lambda n: self.at(f"from + {n * pitch} + k"),
            lambda n: self.at(f"to + (k + {n}) * {width}"),
        )
        loop = [f"for (int k = 0; k < depth; k += {lanes}) {{", *indented(square), "}"]
        return self.function("transpose", f"{self.pointer}from, {self.pointer}to, int depth", loop)

    def multiply(self) -> str:
        """A function that adds, or stores, the product of a packed band and a packed block."""
        blocking, long = self.blocking, self.out.long
        down, deep = (1, _BAND) if self.by_column else (blocking.pitch, 1)
        tiles = []
        for count in range(blocking.vectors, 0, -1):
            head = f"if (columns - j > {(count - 1) * blocking.lanes}) " * (count > 1)
            tiles += [
                f"{'} else ' * (count < blocking.vectors)}{head}{{",
                *indented(self.tile(count, down, deep)),
            ]
        body = [
            self.out.dialect.contract,
            f"const {self.vector} zero = {{{', '.join('0' * blocking.lanes)}}};",
            f"for (int j = 0; j < columns; j += {blocking.width})",
            f"for (int i = 0; i < rows; i += {_TILE_ROWS}) {{",
            f"    {self.pointer}a = left + i * {down};",
            f"    {self.pointer}b = right + j * {_DEPTH};",
            f"    {self.pointer}c = sums + i * pitch + j;",
            *indented([*tiles, "}"]),
            "}",
        ]
        pointers = ", ".join(f"{self.pointer}{name}" for name in ("left", "right", "sums"))
        name = f"multiply_{'columns' if self.by_column else 'rows'}"
        return self.function(
            name, f"{pointers}, {long} pitch, int rows, int columns, int depth, bool adding", body
        )

    def tile(self, vectors: int, down: int, deep: int) -> list[str]:
        lanes, rows = self.blocking.lanes, range(_TILE_ROWS)
        cells = {
            (r, v): self.at(f"c + {r} * pitch + {v * lanes}") for r in rows for v in range(vectors)
        }
        turn = [f"{self.vector} b{v} = {self.at(f'b + {v * lanes}')};" for v in range(vectors)]
        turn += [
            " ".join(f"c{r}{v} += a[{r * down}] * b{v};" for v in range(vectors)) for r in rows
        ]
        return [
            *(
                f"{self.vector} {', '.join(f'c{r}{v} = zero' for v in range(vectors))};"
                for r in rows
            ),
            f"for (int k = 0; k < depth; k++, a += {deep}, b += {self.blocking.width}) {{",
            *indented(turn),
            "}",
            "if (adding) {",
            *(f"    c{r}{v} += {cell};" for (r, v), cell in cells.items()),
            "}",
            *(f"{cell} = c{r}{v};" for (r, v), cell in cells.items()),
        ]
