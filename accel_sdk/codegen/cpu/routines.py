"""Functions in clang's and GCC's explicit vectors, for what no compiler vectorises."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import attrs

from accel_sdk import ir
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.cpu.nodes import LINE
from accel_sdk.ir.text import tag


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


@attrs.frozen
class Vectors:
    """Those of one dtype, `nbytes` long."""

    library: Library
    dtype: ir.DType
    nbytes: int

    @property
    def lanes(self) -> int:
        return self.nbytes // self.dtype.itemsize

    @property
    def type(self) -> str:
        """A vector that need not be aligned."""
        return self.typedef(f"vector_{tag(self.dtype)}", self.dtype.itemsize)

    def typedef(self, name: str, alignment: int) -> str:
        shape = f"vector_size({self.nbytes}), aligned({alignment})"
        element = self.library.storage(self.dtype)
        self.library.verbatim(name, f"typedef {element} {name} __attribute__(({shape}));")
        return name

    def space(self, private: bool = False) -> str:
        return "" if private else self.library.dialect.memory

    def pointer(self, private: bool = False, const: bool = False) -> str:
        return f"{self.space(private)}{'const ' * const}{self.library.storage(self.dtype)} *"

    def at(self, address: str, private: bool = False) -> str:
        return f"*({self.space(private)}{self.type} *)({address})"

    def function(self, stem: str, parameters: str, body: list[str], attribute: str = "") -> str:
        name, text = f"{stem}_{tag(self.dtype)}", "\n".join(indented(body))
        width = f"__attribute__((min_vector_width({8 * self.nbytes}))) {attribute}".rstrip()
        head = f"{self.library.dialect.routine} void {name}({parameters})"
        self.library.verbatim(name, f"{width}\n{head} {{\n{text}\n}}")
        return name

    def shuffled(self, a: str, b: str, picks: Iterable[int]) -> str:
        """An initialiser of the elements of `a` and then `b` that are at `picks`."""
        if call := self.library.dialect.shuffle:
            return self.library.fill(call, self.dtype, a=a, b=b, picks=", ".join(map(str, picks)))
        elements = (f"{b if n >= self.lanes else a}[{n % self.lanes}]" for n in picks)
        return f"{{{', '.join(elements)}}}"

    def transposed(self, source: Callable[[int], str], target: Callable[[int], str]) -> list[str]:
        """Transposes a square of vectors, by swapping ever smaller blocks across its diagonal."""
        lanes, rounds = self.lanes, int(math.log2(self.lanes))
        lines = [f"{self.type} v0_{n} = {source(n)};" for n in range(lanes)]
        for r in range(rounds):
            bit = lanes // 2 >> r
            for n in range(lanes):
                picks = (
                    (c ^ bit if (c ^ n) & bit else c) + lanes * bool(c & bit) for c in range(lanes)
                )
                mixed = self.shuffled(f"v{r}_{n & ~bit}", f"v{r}_{n | bit}", picks)
                lines.append(f"{self.type} v{r + 1}_{n} = {mixed};")
        return lines + [f"{target(n)} = v{rounds}_{n};" for n in range(lanes)]


def transpose(
    dtype: ir.DType, nbytes: int, private: bool, to_private: bool, library: Library
) -> str:
    """Transposes `rows` by `columns` elements."""
    v, long = Vectors(library, dtype, nbytes), library.type(ir.INDEX)
    square = v.transposed(
        lambda n: v.at(f"from + (i + {n}) * down + j", private),
        lambda n: v.at(f"to + (j + {n}) * pitch + i", to_private),
    )
    body = [
        f"for (int i = 0; i < rows; i += {v.lanes})",
        f"for (int j = 0; j < columns; j += {v.lanes}) {{",
        f"    if (i + {v.lanes} <= rows && j + {v.lanes} <= columns) {{",
        *indented(indented(square)),
        "        continue;",
        "    }",
        f"    for (int u = i; u < i + {v.lanes} && u < rows; u++)",
        f"        for (int v = j; v < j + {v.lanes} && v < columns; v++)",
        "            to[v * pitch + u] = from[u * down + v];",
        "}",
    ]
    source = f"{v.pointer(private, const=True)}from, {long} down"
    parameters = f"{source}, {v.pointer(to_private)}to, {long} pitch, int rows, int columns"
    return v.function(
        f"transpose{'_from_private' * private}{'_to_private' * to_private}", parameters, body
    )


def copy(dtype: ir.DType, nbytes: int, library: Library) -> str:
    """Copies whole vectors out of private memory."""
    v = Vectors(library, dtype, nbytes)
    move = f"{v.at('to + k')} = {v.at('from + k', True)};"
    parameters = f"{v.pointer(True)}from, {v.pointer()}to, int count"
    loop = [f"for (int k = 0; k < count; k += {v.lanes}) {move}"]
    return v.function("copy_private", parameters, loop)


def stream(dtype: ir.DType, nbytes: int, private: bool, library: Library) -> str:
    """Stores past the caches, so that the old contents are never fetched.

    The lock or atomic with which a driver ends a work-group also flushes such stores.
    """
    v, long = Vectors(library, dtype, nbytes), library.type(ir.INDEX)
    target = f"({v.space()}{v.typedef(f'aligned_{tag(dtype)}', nbytes)} *)(to + k)"
    store = library.fill(library.dialect.stream, dtype, a=target, b=v.at("from + k", private))
    body = [
        f"int k = 0, head = (-({long})to & {LINE - 1}) / {dtype.itemsize};",
        f"if (({long})to % {dtype.itemsize}) head = count;",  # it would never reach a line's start
        "for (; k < head && k < count; k++) to[k] = from[k];",
        f"for (; k + {v.lanes} <= count; k += {v.lanes}) {store};",
        "for (; k < count; k++) to[k] = from[k];",
    ]
    parameters = f"{v.pointer(private)}from, {v.pointer()}to, int count"
    return v.function("stream_private" if private else "stream", parameters, body)
