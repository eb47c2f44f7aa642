"""The loops of one work-item, written so that a compiler vectorises the innermost."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

import attrs

from accel_sdk import ir
from accel_sdk.codegen import cpu_lanes, cpu_loops
from accel_sdk.codegen.cpu_vectors import LINE
from accel_sdk.codegen.expressions import Library
from accel_sdk.codegen.render import Accumulator, Renderer

_VECTORS = 4  # in a reduction's accumulator, which hide the latency of an addition
_LONGEST_AHEAD = 1 << 18  # bytes of a row that the cache can hold beside the current one
_MAX_SCATTERS = 4  # with more, the compiler had better judge whether vectors pay


def _scattered(axis: ir.Range, body: ir.Body) -> int:
    """How many stores go across memory as `axis` advances."""
    moving = cpu_loops.following(body, [axis.index])
    return sum(
        any(
            n != unit and cpu_loops.variables(index) & moving for n, index in enumerate(store.index)
        )
        for store in ir.find(body, ir.Store)
        if (unit := store.array.unit_axis) is not None
    )


def _flat_arrays(loop: ir.Parallel | ir.Reduce) -> list[ir.Array] | None:
    """The arrays that must be dense for the loop's axes to run as one, or None if they cannot."""
    indices = tuple(axis.index for axis in loop.axes)
    flat: ir.Expr = indices[0]
    for axis in loop.axes[1:]:
        scaled = ir.Apply("multiply", (flat, axis.stop), ir.INDEX)
        flat = ir.Apply("add", (scaled, axis.index), ir.INDEX)
    whole = [
        a for a in ir.accesses(loop.body) if a.index == indices and a.array.space == "argument"
    ]
    nodes = list(ir.walk(loop.body))
    accounted = len(whole) + nodes.count(flat)
    if len(indices) == 1 or any(nodes.count(index) != accounted for index in indices):
        return None
    return list(dict.fromkeys(access.array for access in whole))


class RowRenderer(Renderer):
    def __init__(
        self, library: Library, program: ir.Program, vector_bytes: int, lanes: int
    ) -> None:
        super().__init__(library, program)
        self.vector_bytes, self.lanes = vector_bytes, lanes
        self._in_step = self._narrow = False
        self._sweeps: dict[ir.Array, dict[ir.Var, None]] = {}  # the reductions along each array

    def least(self, a: object, b: object) -> str:
        return self.library.apply("minimum", ir.INDEX, str(a), str(b))

    def vectorise(self, short: bool = False, whole: int = 0) -> None:
        """Asks for full-width vectors in the next loop. Left alone, clang stops at 256 bits.

        That also lets it reorder the loop's float arithmetic, so turns must be independent.
        A `short` loop gets a mask for its end. One of a `whole` number of vectors is written out.
        """
        if self.vector_bytes > 32:
            width = self.vector_bytes // 4
            hints = " interleave_count(1) vectorize_predicate(enable)" * short
            if whole and not whole % width:
                hints = f" interleave_count({whole // width})"
            self.line(f"#pragma clang loop vectorize_width({width}){hints}")

    def whole(self, axis: ir.Range) -> int:
        return int(axis.stop.value) if self._narrow and isinstance(axis.stop, ir.Const) else 0

    def row(self, axis: ir.Range, body: ir.Body, start: str, stop: str) -> None:
        stores = ir.find(body, ir.Store)
        independent = ir.assigned(body) <= cpu_loops.declared(body) and all(
            axis.index in store.index for store in stores
        )
        if independent and cpu_loops.straight(body):
            if self._in_step or not ir.find(body, ir.Yield):
                self.vectorise(self._narrow, self.whole(axis))
        super().row(axis, body, start, stop)

    def parallel(self, loop: ir.Parallel) -> None:
        self.nest(loop.axes, lambda *ends: self.parallel_row(loop, *ends))

    def parallel_row(self, loop: ir.Parallel, start: str, stop: str) -> None:
        axis, body = loop.axes[-1], cpu_loops.unrolled(loop.body)
        if cpu_loops.straight(body) and _scattered(axis, body) <= _MAX_SCATTERS:
            short = self._narrow or bool(ir.find(loop.body, *cpu_loops.LOOPS))
            self.vectorise(short, self.whole(axis))
        if (lanes := cpu_lanes.across(axis, body, self.lanes)) is None:
            return super().row(axis, body, start, stop)
        first, count = self.name(lanes.first), self.name(lanes.count)
        turns = f"for ({self.long} {first} = {start}; {first} < {stop}; {first} += {lanes.width})"
        with self.braces(f"if ({stop} >= {start} + {cpu_lanes.FEWEST})"), self.braces(turns):
            self.line(f"{self.long} {count} = {self.least(f'{stop} - {first}', lanes.width)};")
            self.in_step(lanes)
        with self.braces("else"):
            super().row(axis, body, start, stop)

    def in_step(self, lanes: cpu_lanes.Lanes) -> None:
        for array in lanes.arrays:
            self.buffer(array, zeroed=True)
        self._in_step, self._narrow = True, lanes.width <= cpu_lanes.NARROW
        self.block(lanes.body)
        self._in_step = self._narrow = False

    def buffer(self, array: ir.Array, zeroed: bool = False) -> None:
        size = math.prod(ir.known(extent, {}) or 0 for extent in array.shape)
        declaration = f"{self.library.storage(array.dtype)} {self.name(array)}[{size}]"
        self.line(f"{declaration} __attribute__((aligned({LINE}))){' = {0}' * zeroed};")

    def share(self, total: str, item: str, groups: str) -> tuple[str, str]:
        """An item's part of `total` iterations."""
        each = self.declare("each", f"({total} + {groups} - 1) / {groups}")
        begin = self.declare("begin", f"{item} * {each}")
        return begin, self.declare("end", self.least(f"{begin} + {each}", total))

    def chunk(
        self, loop: ir.Parallel | ir.Reduce, item: str, groups: str, row: Callable[[str, str], None]
    ) -> None:
        """Like `nest`, over one item's part of the iterations."""
        extents = []
        for axis in loop.axes:
            start, stop = self.once(axis.start, "start"), self.once(axis.stop, "stop")
            extent = f"{stop} > {start} ? {stop}{f' - {start}' * (start != '0')} : 0"
            extents.append(self.declare(f"{axis.index.name}_count", extent))
        begin, end = self.share(self.declare("count", " * ".join(extents)), item, groups)
        if len(extents) == 1:
            return row(*(f"{start} + " * (start != "0") + at for at in (begin, end)))
        if (arrays := _flat_arrays(loop)) is not None:
            dense = [
                f"{self.stride(array, axis)} == {' * '.join(extents[axis + 1 :]) or 1}"
                for array in arrays
                for axis in range(len(extents))
            ]
            with self.braces(f"if ({' && '.join(t for t in dense if t != '1 == 1') or 'true'})"):
                self.line(f"{extents[-1]} = {end};  // all dense, so one long row")
        outer = [self.name(axis.index) for axis in loop.axes[:-1]]
        with self.braces(f"if ({begin} < {end})"):
            for n, index in enumerate(outer):
                place = " / ".join([begin, *extents[n + 1 :]])
                self.line(f"{self.long} {index} = {place}{f' % {extents[n]}' * (n > 0)};")
            start = self.declare("start", f"{begin} % {extents[-1]}")
            with self.braces(f"while ({begin} < {end})"):
                stop = self.declare("stop", self.least(f"{start} + {end} - {begin}", extents[-1]))
                row(start, stop)
                self.line(f"{begin} += {stop} - {start}, {start} = 0, {outer[-1]}++;")
                for n in reversed(range(1, len(outer))):
                    self.line(f"if ({outer[n]} == {extents[n]}) {outer[n]} = 0, {outer[n - 1]}++;")

    def reduce_row(self, into: Accumulator, start: str, stop: str) -> None:
        """In explicit lanes, since a compiler reorders neither floats nor a search."""
        reduce = attrs.evolve(into.reduce, body=cpu_loops.unrolled(into.reduce.body))
        into = attrs.evolve(into, reduce=reduce)
        if not cpu_loops.straight(reduce.body) or not (into.position or reduce.dtype.kind == "f"):
            return super().reduce_row(into, start, stop)
        count = self.vector_bytes // max(reduce.dtype.itemsize, 4)
        done, wide = self.declare("done", start), _VECTORS * count
        with self.braces(f"if ({stop} >= {done} + {2 * count if into.position else count // 2})"):
            if not into.position:
                with self.braces(f"if ({stop} >= {done} + {wide})"):
                    self.in_lanes(into, wide, done, stop, whole=True)
            with self.braces(f"if ({done} < {stop})"):
                self.in_lanes(into, count, done, stop, whole=False)
        with self.braces("else"):
            self.reduce_in_order(into, done, stop)

    def in_lanes(self, into: Accumulator, count: int, done: str, stop: str, whole: bool) -> None:
        """Reduces the terms from `done` on: all of them, or as many as fill `whole` turns."""
        reduce, index = into.reduce, self.name(into.reduce.axes[-1].index)
        lanes, places, lane = map(self.names.fresh, ("lanes", "places", "lane"))
        own = Accumulator(reduce, f"{lanes}[{lane}]", into.position and f"{places}[{lane}]")
        each_lane = f"for (int {lane} = 0; {lane} < {{}}; {lane}++)".format
        empty = self.library.constant(ir.identity(reduce.op, reduce.dtype))
        self.line(f"{self.library.type(reduce.dtype)} {lanes}[{count}];")
        self.line(f"{each_lane(count)} {own.value} = {empty};")
        if into.position:
            self.line(f"{self.long} {places}[{count}] = {{0}};")
        ahead = self.swept_again(reduce) if whole and self.dialect.prefetch else []
        more = f"{done} + {count} <= {stop}" if whole else f"{done} < {stop}"
        with self.braces(f"for (; {more}; {done} += {count})"):
            for load in ahead:
                self.prefetch_next_row(load, index, done, count)
            self.vectorise(whole=count)
            with self.braces(each_lane(count)), self.yielding(own):
                self.line(f"{self.long} {index} = {done} + {lane};")
                with self.only_if("" if whole else f"{index} < {stop}"):
                    self.block(reduce.body)
        if into.position:
            with self.braces(each_lane(count)):
                return self.settle(into, own)
        while (count := count // 2) >= 1:
            pair = own.value, f"{lanes}[{lane} + {count}]"
            folded = self.library.apply(reduce.op, reduce.dtype, *pair)
            self.line(f"{each_lane(count)} {own.value} = {folded};")
        self.accumulate(into, f"{lanes}[0]")

    def swept_again(self, reduce: ir.Reduce) -> list[ir.Load]:
        """The rows that this is the second reduction of. Memory would be idle while it runs."""
        index, own = reduce.axes[-1].index, cpu_loops.declared(reduce)
        rows = {
            load.array: load
            for load in cpu_loops.unconditional_loads(reduce.body)
            if load.array.space == "argument" and 0 < len(load.index) - 1 == load.array.unit_axis
            if load.index[-1] == index and cpu_loops.steady(load.index[:-1], own)
        }
        for array in rows:
            self._sweeps.setdefault(array, {})[reduce.var] = None
        return [
            load for array, load in rows.items() if list(self._sweeps[array])[1:2] == [reduce.var]
        ]

    def prefetch_next_row(self, load: ir.Load, index: str, done: str, count: int) -> None:
        pitch, size = self.stride(load.array, len(load.index) - 2), load.dtype.itemsize
        step = f"{index} += {LINE // size}"
        turns = f"for ({self.long} {index} = {done}; {index} < {done} + {count}; {step})"
        with self.braces(f"if ({pitch} <= {_LONGEST_AHEAD // size})"), self.braces(turns):
            self.prefetch(f"&{self.element(load)} + {pitch}")

    def prefetch(self, address: str) -> None:
        self.line(f"{self.library.fill(self.dialect.prefetch, ir.INDEX, a=f'({address})')};")

    def settle(self, into: Accumulator, other: Accumulator) -> None:
        """Keeps the better of two searches' results, or the earlier of two as good."""
        reduce = into.reduce

        def beats(a: Accumulator, b: Accumulator) -> str:
            test = cpu_loops.beats(reduce.op, *(ir.Var(x.value, reduce.dtype) for x in (a, b)))
            return self.library.expression(test, lambda var: getattr(var, "name", ""))

        earlier = f"{other.position} < {into.position}"
        wins = self.declare(
            "wins", f"{beats(other, into)} | (!{beats(into, other)} & ({earlier}))", ir.BOOL
        )
        self.line(f"{into.value} = {wins} ? {other.value} : {into.value};")
        self.line(f"{into.position} = {wins} ? {other.position} : {into.position};")

    @contextlib.contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        with self.braces(f"if ({condition})") if condition else contextlib.nullcontext():
            yield
