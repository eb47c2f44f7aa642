"""Helper functions in clang's and GCC's explicit vectors, for what no compiler vectorises."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import attrs

from accel_sdk import ir
from accel_sdk.codegen.expressions import Library
from accel_sdk.ir.text import tag

LINE = 64  # bytes of a cache line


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
        return self._typedef(f"vector_{tag(self.dtype)}", self.dtype.itemsize)

    def _typedef(self, name: str, alignment: int) -> str:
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

    def function(self, stem: str, parameters: str, body: list[str]) -> str:
        name, text = f"{stem}_{tag(self.dtype)}", "\n".join(indented(body))
        width = f"__attribute__((min_vector_width({8 * self.nbytes})))"
        head = f"{self.library.dialect.routine} void {name}({parameters})"
        self.library.verbatim(name, f"{width}\n{head} {{\n{text}\n}}")
        return name

    def shuffled(self, a: str, b: str, picks: Iterable[int]) -> str:
        """An initialiser of the elements of `a` and then `b` that are at `picks`."""
        if call := self.library.dialect.shuffle:
            return self.library.fill(call, self.dtype, a=a, b=b, picks=", ".join(map(str, picks)))
        elements = (f"{b if n >= self.lanes else a}[{n % self.lanes}]" for n in picks)
        return f"{{{', '.join(elements)}}}"

    def turned(self, source: Callable[[int], str], target: Callable[[int], str]) -> list[str]:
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

    def transpose(self, private: bool) -> str:
        """A function that turns `rows` by `columns` elements over, into private memory."""
        lanes, long = self.lanes, self.library.type(ir.INDEX)
        square = self.turned(
            lambda n: self.at(f"from + (i + {n}) * down + j", private),
            lambda n: self.at(f"to + (j + {n}) * pitch + i", True),
        )
        body = [
            f"for (int i = 0; i < rows; i += {lanes})",
            f"for (int j = 0; j < columns; j += {lanes}) {{",
            f"    if (i + {lanes} <= rows && j + {lanes} <= columns) {{",
            *indented(indented(square)),
            "        continue;",
            "    }",
            f"    for (int u = i; u < i + {lanes} && u < rows; u++)",
            f"        for (int v = j; v < j + {lanes} && v < columns; v++)",
            "            to[v * pitch + u] = from[u * down + v];",
            "}",
        ]
        source = f"{self.pointer(private, const=True)}from, {long} down"
        parameters = f"{source}, {self.pointer(True)}to, {long} pitch, int rows, int columns"
        return self.function("turn_own" if private else "turn", parameters, body)

    def copy(self) -> str:
        """A function that copies whole vectors out of private memory."""
        move = f"{self.at('to + k')} = {self.at('from + k', True)};"
        parameters = f"{self.pointer(True)}from, {self.pointer()}to, int count"
        loop = [f"for (int k = 0; k < count; k += {self.lanes}) {move}"]
        return self.function("copy_own", parameters, loop)

    def stream(self, private: bool) -> str:
        """A function that stores past the caches, so that the old contents are never fetched.

        The lock or atomic with which a driver ends a work-group also flushes such stores.
        """
        long, size = self.library.type(ir.INDEX), self.dtype.itemsize
        aligned = self._typedef(f"aligned_{tag(self.dtype)}", self.nbytes)
        store = self.library.fill(
            self.library.dialect.stream,
            self.dtype,
            a=f"({self.space()}{aligned} *)(to + k)",
            b=self.at("from + k", private),
        )
        body = [
            f"int k = 0, head = (-({long})to & {LINE - 1}) / {size};",
            "for (; k < head && k < count; k++) to[k] = from[k];",
            f"for (; k + {self.lanes} <= count; k += {self.lanes}) {store};",
            "for (; k < count; k++) to[k] = from[k];",
        ]
        parameters = f"{self.pointer(private)}from, {self.pointer()}to, int count"
        return self.function("stream_own" if private else "stream", parameters, body)
