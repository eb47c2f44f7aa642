"""Loops that pass their data through small buffers: strips, turned tiles and streamed results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen import cpu_loops, cpu_turning
from accel_sdk.codegen.cpu_rows import RowRenderer
from accel_sdk.codegen.cpu_strips import LENGTH, Strips
from accel_sdk.codegen.cpu_turning import SHORT, Row, ShortRows, Turn
from accel_sdk.codegen.cpu_vectors import LINE, Vectors
from accel_sdk.codegen.expressions import Library

_SLOT = 8 * LENGTH  # bytes of scratch in which an item gathers one strip of results
_ITEMS = 16  # for each core: every one of them has a slot of its own to bring into the cache


@attrs.frozen
class Streams:
    """A stage's results that may go past the caches. `offset` is that of the slots, or else -1."""

    offset: ir.Uniform
    accesses: Sequence[ir.Access]
    arrays: set[ir.Array] = attrs.Factory(set)

    def takes(self, array: ir.Array) -> bool:
        """Only an array that the stage stores to in one place, and never reads."""
        return array.space == "argument" and sum(a.array == array for a in self.accesses) == 1

    def choose(
        self, sizes: Mapping[ir.Array, int], cache_bytes: int, cores: int, groups: int, at: int
    ) -> tuple[int, int, int]:
        """The number of items, the offset, and the end of the scratch that is in use."""
        if not self.arrays or min(sizes[array] for array in self.arrays) <= cache_bytes:
            return groups, -1, at
        groups, at = min(groups, _ITEMS * cores), math.ceil(at / LINE) * LINE
        return groups, at, at + groups * _SLOT


class StagingRenderer(RowRenderer):
    def __init__(
        self, library: Library, program: ir.Program, vector_bytes: int, lanes: int
    ) -> None:
        super().__init__(library, program, vector_bytes, lanes)
        self.item, self.scratch = map(self.names.fresh, ("item", "scratch"))
        self.streams: Streams | None = None
        self._in_strip = False

    def vectors(self, dtype: ir.DType) -> Vectors:
        return Vectors(self.library, dtype, self.vector_bytes)

    def statement(self, statement: Any) -> None:
        if not isinstance(statement, Turn):
            return super().statement(statement)
        corner, copy = statement.corner, statement.copy
        self.buffer(copy)
        source = f"&{self.element(corner)}, {self.stride(corner.array, statement.axis)}"
        target = f"{self.name(copy)}, {self.stride(copy, 0)}"
        sizes = f"{self.expr(statement.rows)}, {self.expr(statement.columns)}"
        self.line(f"{self.vectors(copy.dtype).transpose(False)}({source}, {target}, {sizes});")

    def parallel_row(self, loop: ir.Parallel, start: str, stop: str) -> None:
        axis, body = loop.axes[-1], loop.body
        if self._in_step or self._in_strip:
            pass
        elif not ir.find(body, *cpu_loops.LOOPS) and not cpu_loops.escapes(body):
            strips, streamed = Strips(axis.index, body), self.streamed(axis, body)
            if strips.arrays or streamed:
                return self.strips(strips, streamed, start, stop)
        elif short := cpu_turning.short_rows(axis, body):
            start = self.short_rows(short, start, stop)
        super().parallel_row(loop, start, stop)

    def streamed(self, axis: ir.Range, body: ir.Body) -> ir.Store | None:
        """A store that fills the elements of a row one after another."""
        own = cpu_loops.declared(body) | {axis.index}
        if any(map(cpu_loops.costly, ir.find(body, ir.Apply))):
            return None  # the arithmetic hides the wait for memory, but a flush would stall it
        for store in body if self.streams else ():
            if isinstance(store, ir.Store) and self.streams and self.streams.takes(store.array):
                index, unit = list(store.index), store.array.unit_axis
                if unit is not None and index.pop(unit) == axis.index:
                    if cpu_loops.steady(tuple(index), own):
                        self.streams.arrays.add(store.array)
                        return store
        return None

    def strips(self, strips: Strips, streamed: ir.Store | None, start: str, stop: str) -> None:
        first, count, body = self.name(strips.first), self.name(strips.count), strips.body
        turns = (
            f"for ({self.long} {first} = {start}, {count}; {first} < {stop}; {first} += {count})"
        )
        with self.braces(turns):
            self.line(f"{count} = {stop} - {first};")
            if strips.arrays:
                self.line(f"{count} = {self.least(count, LENGTH)};")
            for array in strips.arrays:
                self.buffer(array)
            flush = ""
            if streamed:
                body, flush = self.diverted(strips, streamed, f"{stop} - {start} >= {2 * LINE}")
            self._in_strip = True
            self.block((*strips.before, strips.each(body)))
            if strips.after:
                self.line("#pragma unroll 8")  # its turns are so short that counting them shows
                with self.count(self.name(strips.lane), "0", count):
                    self.block(tuple(strips.after))
            self._in_strip = False
            if flush:
                self.line(flush)

    def diverted(self, strips: Strips, store: ir.Store, long: str) -> tuple[ir.Body, str]:
        """The body storing through a pointer that is either its item's slot or the array itself."""
        assert self.streams is not None
        array, count, offset = store.array, self.name(strips.count), self.name(self.streams.offset)
        pointer, size = self.pointer(array.dtype), array.dtype.itemsize
        way = ir.Array(f"{array.name} out", array.dtype, (ir.index(LENGTH),), 0, "scratch")
        home = ir.Load(array, ir.replace(store.index, strips.index, strips.first))
        past, target = (
            self.declare("streaming", f"{offset} >= 0 && {long}", ir.BOOL),
            self.names.fresh("target"),
        )
        self.line(f"{pointer}{target} = &{self.element(home)};")
        slot = f"({pointer})({self.scratch} + {offset} + {self.item} * {_SLOT})"
        self.line(f"{pointer}{self.name(way)} = {past} ? {slot} : {target};")
        to_a_line = f"{LENGTH} - (({self.long}){target} & {LINE - 1}) / {size}"
        self.line(f"if ({past}) {count} = {self.least(count, to_a_line)};")
        body = tuple(
            ir.Store(way, (strips.lane,), s.value)
            if isinstance(s, ir.Store) and s.array == array
            else s
            for s in strips.body
        )
        stream = self.vectors(array.dtype).stream(False)
        return body, f"if ({past}) {stream}({self.name(way)}, {target}, {count});"

    def short_rows(self, short: ShortRows, start: str, stop: str) -> str:
        """Takes whole blocks of rows if they are short and dense, and gives the first one left."""
        length, first = self.expr(short.length), self.name(short.lanes.first)
        left = self.declare("left", start)
        pitches = (self.stride(row.start.array, len(row.start.index) - 2) for row in short.rows)
        tests = [f"{length} > 0 && {length} <= {SHORT}", *(f"{p} == {length}" for p in pitches)]
        spare = (
            f"({stop} - {left} - {SHORT}) * {length} >= (-{length} & {self.vector_bytes // 4 - 1})"
        )
        turns = f"for (; {spare}; {left} += {SHORT})"
        with self.braces(f"if ({' && '.join(tests)})"), self.braces(turns):
            self.line(f"{self.long} {first} = {left}, {self.name(short.lanes.count)} = {SHORT};")
            for row in short.rows:
                self.buffer(row.copy)
                if row.read:
                    self.turn_in(row, length)
            self.in_step(short.lanes)
            for row in short.rows:
                if row.written:
                    self.turn_out(row, length)
        return left

    def turn_in(self, row: Row, length: str) -> None:
        """In whole vectors, which reach into the following rows."""
        vectors, start = self.vectors(row.copy.dtype), f"&{self.element(row.start)}"
        at, step = self.names.fresh("at"), LINE // row.copy.dtype.itemsize
        if self.dialect.prefetch:
            with self.braces(f"for (int {at} = 0; {at} < {SHORT} * {length}; {at} += {step})"):
                self.prefetch(f"{start} + {4 * SHORT} * {length} + {at}")
        operands = f"{start}, {length}, {self.name(row.copy)}, {SHORT}"
        sizes = f"{SHORT}, ({length} + {vectors.lanes - 1}) & -{vectors.lanes}"
        self.line(f"{vectors.transpose(False)}({operands}, {sizes});")

    def turn_out(self, row: Row, length: str) -> None:
        """What a vector spills into the next row is overwritten, as the rows' starts come last."""
        room = (ir.index(SHORT * (SHORT + 1)),)
        self.buffer(buffer := attrs.evolve(row.copy, name=f"{row.copy.name} dense", shape=room))
        vectors, dense = self.vectors(row.copy.dtype), self.name(buffer)
        lanes, part = vectors.lanes, self.names.fresh("part")
        turns = f"for (int {part} = ({length} - 1) & -{lanes}; {part} >= 0; {part} -= {lanes})"
        with self.braces(turns):
            source = f"{self.name(row.copy)} + {part} * {SHORT}, {SHORT}"
            target = f"{dense} + {part}, {length}"
            self.line(f"{vectors.transpose(True)}({source}, {target}, {lanes}, {SHORT});")
        operands = f"({dense}, &{self.element(row.start)}, {SHORT} * {length});"
        if self.streams and not row.read:
            self.streams.arrays.add(row.start.array)
            past = f"{self.name(self.streams.offset)} >= 0"
            self.line(f"if ({past}) {vectors.stream(True)}{operands}")
            return self.line(f"else {vectors.copy()}{operands}")
        self.line(f"{vectors.copy()}{operands}")
