"""How a matrix product is cut up for the caches, and the routines that multiply its blocks."""

import math
from typing import Literal, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.cpu.nodes import LINE, Binding
from accel_sdk.codegen.cpu.routines import Vectors, indented
from accel_sdk.ir.analysis.cost import constant_trips

DEPTH = 256  # of a packed block
BAND = 48  # rows of the left factor that are packed at once
_TILE_ROWS = 6
_MAX_ROWS, _MAX_COLUMNS = 1024, 512  # of the block of the result that an item sums at once

Order: TypeAlias = Literal["rows", "columns", "offsets"]
"""How the left factor lies: packed by rows or by columns, or in place."""


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


@attrs.frozen
class Blocking:
    """Of one product. The sizes of its blocks are uniforms, which are chosen when it is bound."""

    product: ir.Contraction
    batch: tuple[ir.Range, ...]  # the axes that count several products
    vector_bytes: int
    name: str

    @property
    def dtype(self) -> ir.DType:
        return self.product.total.dtype

    @property
    def lanes(self) -> int:
        return self.vector_bytes // self.dtype.itemsize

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
        return DEPTH + self.lanes

    @property
    def uniforms(self) -> list[ir.Uniform]:
        """A block's size, then where the items' memory starts, and how many bytes each has."""
        parts = "rows", "columns", "depth", "start", "each"
        return [ir.Uniform(f"{part}'{self.name}", ir.INDEX) for part in parts]


def _pays(m: int, n: int, k: int) -> bool:
    """For one product of a batch."""
    return min(m, n // 2, k) >= 4 and m * n * k >= 2048


def may_pay(blocking: Blocking) -> bool:
    """False if constant extents show that it never will."""
    spans = blocking.product.rows, blocking.product.columns, blocking.product.depth
    return _pays(*(math.prod(constant_trips(axis) or 2048 for axis in axes) for axes in spans))


def block_sizes(blocking: Blocking, binding: Binding) -> None:
    """Blocks have no rows if the plain loop is to run instead."""
    product, lanes, width = blocking.product, blocking.lanes, blocking.width
    spans = product.rows, product.columns, product.depth, blocking.batch
    m, n, k, count = (ir.estimate_trips(axes, binding.uniforms) for axes in spans)
    if blocking.batch and not _pays(m, n, k):
        for uniform in blocking.uniforms:
            binding.set(uniform, 0)
        return
    items = max(min(binding.threads, count * m * n * (k // lanes + 1) // binding.chunk), 1)

    def sizes(down: int) -> tuple[int, int]:
        rows = _ceil(m, max(down, _ceil(m, _MAX_ROWS)))
        columns = _ceil(n, max(_ceil(items, down * count or 1), _ceil(n, _MAX_COLUMNS)))
        return (_ceil(rows, _TILE_ROWS) or 1) * _TILE_ROWS, (_ceil(columns, lanes) or 1) * lanes

    def duration(block: tuple[int, int]) -> int:
        """Packing an element takes about as long as one vector's multiply-add."""
        rows, columns = block
        turns = _ceil(count * _ceil(m, rows) * _ceil(n, columns), items)
        return turns * (rows * columns // lanes + rows + columns)

    rows, columns = min(map(sizes, range(1, items + 1)), key=duration)
    depth = _ceil(_ceil(k, _ceil(k, DEPTH) or 1), lanes) * lanes or 1
    padded = _ceil(columns, width) * width
    held = rows if k > depth else BAND  # one pass needs no sums from an earlier one
    elements = BAND * blocking.pitch + DEPTH * padded + held * (padded + lanes)
    each = _ceil(elements * blocking.dtype.itemsize, LINE) * LINE
    binding.items = max(min(items, count * _ceil(m, rows) * _ceil(n, columns)), 1)
    values = rows, columns, depth, binding.reserve(binding.items * each), each
    for uniform, value in zip(blocking.uniforms, values, strict=True):
        binding.set(uniform, value)


def transpose_panel(blocking: Blocking, library: Library) -> str:
    """Moves a vector's worth of rows, laid out like the left factor, into a panel's columns."""
    v = Vectors(library, blocking.dtype, blocking.vector_bytes)
    square = v.transposed(
        lambda n: v.at(f"from + {n * blocking.pitch} + k"),
        lambda n: v.at(f"to + (k + {n}) * {blocking.width}"),
    )
    loop = [f"for (int k = 0; k < depth; k += {v.lanes}) {{", *indented(square), "}"]
    return v.function("transpose_panel", f"{v.pointer()}from, {v.pointer()}to, int depth", loop)


def multiply(blocking: Blocking, order: Order, library: Library) -> str:
    """Adds, or stores, the product of a band of the left factor and a packed block."""
    v, most = Vectors(library, blocking.dtype, blocking.vector_bytes), blocking.vectors
    long, rows = library.type(ir.INDEX), range(_TILE_ROWS)
    left = f"{v.pointer(const=True)}left"
    if order == "offsets":
        byte = f"{v.space()}const char *"
        left += f", const {long} *row_offsets, const {long} *term_offsets"
        starts = [
            f"{byte}a{r} = ({byte})left + row_offsets[i + {r} < rows ? i + {r} : i];" for r in rows
        ]
        elements = [f"*({v.pointer(const=True)})(a{r} + term_offsets[k])" for r in rows]
    else:
        down, deep = (1, BAND) if order == "columns" else (blocking.pitch, 1)
        starts = [f"{v.pointer(const=True)}a = left + i * {down};"]
        elements = [f"a[k * {deep} + {r * down}]" for r in rows]
    tiles = []
    for count in range(most, 0, -1):
        head = f"if (columns - j > {(count - 1) * v.lanes}) " * (count > 1)
        tile = _tile(v, count, elements, blocking.width)
        tiles += [f"{'} else ' * (count < most)}{head}{{", *indented(tile)]
    body = [
        library.dialect.contract,
        f"const {v.type} zero = {{{', '.join('0' * v.lanes)}}};",
        f"for (int j = 0; j < columns; j += {blocking.width})",
        f"for (int i = 0; i < rows; i += {_TILE_ROWS}) {{",
        *indented(starts),
        f"    {v.pointer()}b = right + j * {DEPTH};",
        f"    {v.pointer()}c = sums + i * pitch + j;",
        *indented([*tiles, "}"]),
        "}",
    ]
    pointers = f"{left}, {v.pointer()}right, {v.pointer()}sums"
    parameters = f"{pointers}, {long} pitch, int rows, int columns, int depth, bool adding"
    return v.function(f"multiply_{order}", parameters, body, library.dialect.contracting)


def _tile(v: Vectors, count: int, elements: list[str], width: int) -> list[str]:
    """The loop that keeps `count` vectors of each of its rows in registers."""
    rows, across = range(_TILE_ROWS), range(count)
    cells = {f"c{r}{n}": v.at(f"c + {r} * pitch + {n * v.lanes}") for r in rows for n in across}
    step = [f"{v.type} b{n} = {v.at(f'b + {n * v.lanes}')};" for n in across]
    step += [" ".join(f"c{r}{n} += {elements[r]} * b{n};" for n in across) for r in rows]
    dialect = v.library.dialect
    fetches = [v.library.fill(dialect.prefetch, v.dtype, a=f"&{cell}") for cell in cells.values()]
    return [
        *(f"{v.type} {', '.join(f'c{r}{n} = zero' for n in across)};" for r in rows),
        *(f"{fetch};" for fetch in fetches if fetch),  # the sums arrive while the loop runs
        v.library.fill(dialect.unroll, v.dtype, count="4" if count > 2 else "2"),
        f"for ({v.library.type(ir.INDEX)} k = 0; k < depth; k++, b += {width}) {{",
        *indented(step),
        "}",
        "if (adding) {",
        *(f"    {total} += {cell};" for total, cell in cells.items()),
        "}",
        *(f"{cell} = {total};" for total, cell in cells.items()),
    ]
