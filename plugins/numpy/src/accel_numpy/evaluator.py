"""Runs the IR with every iteration of a parallel loop at once, in tiles that fit the cache.

Branches narrow a mask of active lanes. Masked lanes still compute, but never store.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from accel_numpy.arithmetic import Arithmetic
from accel_numpy.lanes import Affine, Lanes, Mask, Tile, affine, tiles
from accel_numpy.memory import Memory, Update, fetch, scatter, write
from accel_numpy.recording import Eager, Recording
from accel_sdk import ir

TILE = 1 << 18  # lanes
_PRODUCT_TILE = 1 << 22  # elements of a factor or a result: BLAS does its own blocking


class Evaluator:
    """One program, ready to be bound to memory."""

    def __init__(self, program: ir.Program, arithmetic: Arithmetic | None = None) -> None:
        self.body, self.arrays = program.body, program.arrays
        self.arithmetic = arithmetic or Arithmetic()
        self.recordable = arithmetic is None and not ir.find(self.body, ir.Local)
        self.written = {array.name for array in ir.written(program.body)}
        self.loops: list[Any] = ir.find(self.body, ir.Parallel, ir.Reduce)
        self.products = {id(loop): ir.contraction(loop) for loop in ir.find(self.body, ir.Parallel)}

    def bind(self, memories: Sequence[Memory], uniforms: Mapping[str, Any]) -> Callable[[], None]:
        """The second launch is recorded if it can be, and later ones replay it."""
        named = {array.name: memory for array, memory in zip(self.arrays, memories, strict=True)}
        numbers = {name: self.arithmetic.number(value) for name, value in uniforms.items()}
        widths = {id(loop): _width(loop.body, uniforms) for loop in self.loops}
        launches = itertools.count(1)
        replay: Callable[[], None] | None = None

        def launch() -> None:
            nonlocal replay
            if replay is not None:
                return replay()
            tape = Recording() if next(launches) == 2 and self.recordable else Eager()
            _Run(self, dict(named), dict(numbers), widths, tape).block(self.body)
            if isinstance(tape, Recording) and not tape.abandoned:
                replay = tape.replay()

        return np.errstate(all="ignore")(launch)


def _width(body: ir.Body, uniforms: Mapping[str, Any]) -> int:
    """Roughly the most lanes, or private elements, that one iteration of `body` fans out to."""
    widest = 1
    for statement in body:
        match statement:
            case ir.Parallel(axes, inner) | ir.Reduce(axes=axes, body=inner):
                width = ir.estimate_trips(axes, uniforms) * _width(inner, uniforms)
            case ir.If(_, then, otherwise):
                width = _width(then + otherwise, uniforms)
            case ir.For(body=inner) | ir.Loop(inner) | ir.Block(body=inner):
                width = _width(inner, uniforms)
            case ir.Local(array):
                width = math.prod(ir.known(extent, {}) or 1 for extent in array.shape) // 8
            case _:
                continue
        widest = max(widest, width)
    return widest


def _into(ufunc: np.ufunc, out: Any, *operands: Any) -> None:
    ufunc(*operands, out=out)


class _Run:
    """One launch. A value is `Affine`, a scalar, or an array with an axis for each of `lanes`."""

    def __init__(
        self,
        code: Evaluator,
        memory: dict[str, Memory],
        values: dict[str, Any],
        widths: dict[int, int],
        tape: Eager,
    ) -> None:
        self.code, self.math, self.widths = code, code.arithmetic, widths
        self.memory, self.values, self.tape, self.do = memory, values, tape, tape.call
        self.lanes: Lanes = ()
        self.mask: Mask = None
        self.left: dict[str, Any] = {}  # the lanes that are on their way out of each block
        self.collectors: list[Callable[[Any], None]] = []  # of each open reduction's terms

    def lift(self, value: Any) -> Any:
        """A value from an outer loop, with an axis of 1 for each that has been entered since."""
        if 0 < value.ndim < len(self.lanes):
            return self.do(operator.getitem, value, (..., *[None] * (len(self.lanes) - value.ndim)))
        return value

    def both(self, mask: Mask, condition: Any) -> Any:
        return condition if mask is None else self.do(np.logical_and, mask, condition)

    def lazy(self, expr: ir.Expr) -> Any:
        node: Any = expr
        kind = type(expr)  # this is the hot path, and `match` takes several times as long
        if kind is ir.Var or kind is ir.Uniform:
            value = self.values[node.name]
            return value if type(value) is Affine else self.lift(value)
        if kind is ir.Load:
            return self.memory[node.array.name].load(self.index(node.index), self.lanes, self.tape)
        if kind is ir.Apply:
            operands = [self.lazy(arg) for arg in node.args]
            if node.dtype == ir.INDEX and (result := affine(node.op, operands)):
                return result
            return self.apply(node, [*map(self.full, operands)])
        if kind is ir.Cast:
            return self.do(self.math.cast, node, self.number(node.value))
        if kind is ir.Select:
            return self.do(
                self.math.select, *map(self.number, (node.condition, node.then, node.otherwise))
            )
        if kind is ir.Sample:
            return self.sample(node)
        return self.math.number(node.value)

    def apply(self, node: ir.Apply, operands: list[Any]) -> Any:
        """Overwrites an operand that was computed just for this, as that is in the cache."""
        operation = self.math.operation(node)
        if type(self.tape) is Eager and isinstance(operation, np.ufunc):
            for arg, operand in zip(node.args, operands, strict=True):
                if operand.shape == self.lanes != () and self.is_new(arg, node.dtype):
                    return operation(*operands, out=operand)
        return self.do(operation, *operands)

    def is_new(self, expr: ir.Expr, dtype: ir.DType) -> bool:
        """Whether a value is sure to be an array of floats that nothing else refers to."""
        if type(expr) is not ir.Apply or expr.dtype != dtype or dtype.kind != "f":
            return False
        return isinstance(self.math.operation(expr), np.ufunc)

    def sample(self, node: ir.Sample) -> Any:
        array, index = node.origin.array, node.origin.index
        image = self.memory[array.name].whole([int(self.plain(n)) for n in array.shape], self.tape)
        math = self.math

        def read(image: Any, fill: Any, *rest: Any) -> Any:
            inside = (np.clip(at, 0, n - 1) for at, n in zip(rest, image.shape, strict=False))
            return math.sample(node, image, tuple(inside), rest[image.ndim :], fill)

        fill, *at = map(self.number, (node.fill, *node.at))
        return self.do(read, image, fill, *map(self.plain, index), *at)

    def full(self, value: Any) -> Any:
        return self.math.number(value.values(self.lanes)) if type(value) is Affine else value

    def number(self, expr: ir.Expr) -> Any:
        return self.full(self.lazy(expr))

    def index(self, exprs: tuple[ir.Expr, ...]) -> list[Any]:
        return [v if type(v := self.lazy(expr)) is Affine else self.math.plain(v) for expr in exprs]

    def kept(self, expr: ir.Expr) -> Any:
        """A value that later stores will not change."""
        value = self.lazy(expr)
        if type(expr) in (ir.Load, ir.Select):
            if any(load.array.name in self.code.written for load in ir.find(expr, ir.Load)):
                return self.do(np.copy, value)
        return value

    def plain(self, expr: ir.Expr) -> Any:
        return self.math.plain(self.full(self.kept(expr)))

    def block(self, body: ir.Body) -> bool:
        """Runs `body`, and says whether any lane may reach its end."""
        for statement in body:
            match statement:
                case ir.Let():
                    self.values[statement.var.name] = self.kept(statement.value)
                case ir.Store():
                    self.store(statement)
                case ir.Assign():
                    self.assign(statement)
                case ir.Yield():
                    self.collectors[-1](self.number(statement.value))
                case ir.Fetch():
                    self.fetch(statement)
                case ir.Atomic():
                    self.scatter(statement, functools.partial(self.math.atomic, statement))
                case ir.Local(array):
                    self.declare(array)
                case ir.Exit(label):
                    self.leave(self.left, label, np.True_ if self.mask is None else self.mask)
                    return False
                case _:
                    mask = self.mask
                    self.compound(statement)
                    if not self.resume(mask):
                        return False
        return True

    def leave(self, left: dict[str, Any], label: str, lanes: Any) -> None:
        left[label] = self.do(np.logical_or, left[label], lanes) if label in left else lanes

    def resume(self, mask: Any) -> bool:
        """Activates the lanes of `mask` that are not leaving, and says whether there may be any."""
        for leaving in self.left.values():
            mask = self.do(np.greater, np.True_ if mask is None else mask, leaving)
        settled = self.tape.settled(mask)
        self.mask = None if mask is None or (settled and mask.all()) else mask
        return self.mask is None or not settled or bool(mask.any())

    def compound(self, statement: ir.Stmt) -> None:
        mask = self.mask
        match statement:
            case ir.Parallel(axes, body):
                if not self.lanes and (product := self.code.products[id(statement)]):
                    return self.multiply(product)
                for _ in self.spread(axes, self.widths[id(statement)]):
                    self.block(body)
            case ir.If(condition, then, otherwise):
                if not (taken := self.plain(condition)).ndim and self.tape.settled(taken):
                    self.block(then if taken else otherwise)
                    return
                if then and self.resume(self.both(mask, taken)):
                    self.block(then)
                if otherwise and self.resume(self.both(mask, self.do(np.logical_not, taken))):
                    self.block(otherwise)
            case ir.Reduce():
                self.reduce(statement)
            case ir.Block(label, body):
                self.block(body)
                self.left.pop(label, None)
            case ir.Loop(body):
                while self.block(body):
                    self.tape.insist(self.mask)
            case ir.For(axis, body):
                start, count = self.bounds(axis)
                for turn in range(self.longest(count)):
                    self.values[axis.index.name] = self.offset(start, Affine(turn))
                    if not self.resume(self.both(mask, turn < count) if count.ndim else mask):
                        return
                    self.block(body)
            case _:
                raise TypeError(f"{type(statement).__name__} is not a statement of the IR")

    def bounds(self, axis: ir.Range) -> tuple[Any, Any]:
        """The first index of each lane, and how many it has."""
        start, stop = self.kept(axis.start), self.plain(axis.stop)
        first = self.math.plain(self.full(start))
        self.tape.insist(first)
        self.tape.insist(stop)
        count = np.maximum(stop, first) - first
        if count.size > 1 and count.min() == count.max():
            count = count.min()
        return start if type(start) is Affine else first, count

    def longest(self, count: Any) -> int:
        """Masked lanes may have absurd counts."""
        if self.mask is not None and (count.ndim or count > TILE):
            self.tape.insist(self.mask)
            count = count * self.mask
        return int(count.max())

    def offset(self, start: Any, by: Affine) -> Any:
        if type(start) is Affine:
            return by.plus(start)
        if not start.ndim:
            return Affine(by.first + int(start), by.steps)
        return self.math.number(self.lift(start) + by.values(self.lanes))

    @contextlib.contextmanager
    def inside(
        self, axes: Sequence[ir.Range], tile: Tile, starts: Sequence[Any] = ()
    ) -> Iterator[None]:
        """Adds a lane axis for each of `axes`. Lanes that leave them take their parents along."""
        outer, mask, left = self.lanes, self.mask, self.left
        self.lanes, self.left = (*outer, *map(len, tile)), {}
        self.mask = None if mask is None else self.lift(mask)
        for n, (axis, part) in enumerate(zip(axes, tile, strict=True)):
            own = Affine(part.start, (0,) * (len(outer) + n) + (1,))
            self.values[axis.index.name] = self.offset(starts[n], own) if starts else own
        yield
        for label, leaving in self.left.items():
            added = tuple(range(len(outer), leaving.ndim))
            self.leave(left, label, self.do(np.any, leaving, added))
        self.lanes, self.mask, self.left = outer, mask, left

    def spread(self, axes: tuple[ir.Range, ...], width: int) -> Iterator[Tile]:
        """Enters each tile of `axes` that has an active lane."""
        starts, counts = zip(*map(self.bounds, axes), strict=True)
        depth, capacity = len(self.lanes), TILE // (math.prod(self.lanes) * width)
        outer = self.mask
        for tile in tiles([self.longest(count) for count in counts], capacity):
            if self.left and not self.resume(outer):
                return
            with self.inside(axes, tile, starts):
                mask = self.mask
                for n, count in enumerate(counts):
                    if count.ndim:
                        turn = Affine(tile[n].start, (0,) * (depth + n) + (1,)).values(self.lanes)
                        mask = self.both(mask, turn < self.lift(count))
                if self.resume(mask):
                    yield tile

    def reduce(self, node: ir.Reduce) -> None:
        searches, depth = node.op.startswith("arg"), len(self.lanes)
        empty = self.math.number(ir.identity(node.op, node.dtype))
        result: Any = None

        def collect(terms: Any) -> None:
            nonlocal result
            terms = terms if self.mask is None else self.do(np.where, self.mask, terms, empty)
            if terms.shape[depth:] != self.lanes[depth:]:
                leading = terms.shape[:depth] or (1,) * depth
                terms = self.do(np.broadcast_to, terms, leading + self.lanes[depth:])
            if searches:
                result = self.do(self.math.search, node, terms, tile[0].start, result)
            else:
                result = self.do(self.math.reduce, node, terms, len(tile), result)

        self.collectors.append(collect)
        for tile in self.spread(node.axes, self.widths[id(node)]):  # noqa: B007
            self.block(node.body)
        self.collectors.pop()
        if result is None:
            result = (self.math.number(np.int64(0)),) if searches else empty
        self.values[node.var.name] = self.do(operator.getitem, result, 0) if searches else result

    def multiply(self, product: ir.Contraction) -> None:
        rows, columns, depth = (
            [int(self.plain(axis.stop)) for axis in axes]
            for axes in (product.rows, product.columns, product.depth)
        )
        side = math.isqrt(_PRODUCT_TILE)
        widest = max(min(math.prod(depth), side), min(math.prod(columns), side), 1)
        blocks = itertools.product(tiles(rows, _PRODUCT_TILE // widest), tiles(columns, side))
        for down, across in blocks:
            total, longest = None, max(math.prod(map(len, tile)) for tile in (down, across))
            for deep in tiles(depth, _PRODUCT_TILE // longest):
                left = self.matrix(product.left, product.rows + product.depth, down, deep)
                right = self.matrix(product.right, product.depth + product.columns, deep, across)
                total = self.do(self.math.product, left, right, total)
            with self.inside(product.rows + product.columns, down + across):
                zero = self.math.number(product.total.dtype.type(0))
                self.values[product.total.name] = (
                    zero if total is None else self.do(np.reshape, total, self.lanes)
                )
                self.block(product.finish)

    def matrix(self, factor: ir.Factor, axes: Sequence[ir.Range], down: Tile, across: Tile) -> Any:
        with self.inside(axes, down + across):
            self.block(factor.setup)
            elements = self.do(np.broadcast_to, self.number(factor.value), self.lanes)
            return self.do(np.reshape, elements, (math.prod(map(len, down)), -1))

    def declare(self, array: ir.Array) -> None:
        shape = (*self.lanes, *(ir.known(extent, {}) or 0 for extent in array.shape))
        elements = np.full(shape, self.math.number(array.dtype.type(0)))
        strides, depth = tuple(s // elements.itemsize for s in elements.strides), len(self.lanes)
        origin = Affine(0, strides[:depth])
        self.memory[array.name] = Memory(elements.reshape(-1), origin, strides[depth:])

    def assign(self, node: ir.Assign) -> None:
        value = self.kept(node.value)
        if self.mask is not None:
            value = self.do(np.where, self.mask, self.full(value), self.number(node.var))
        self.values[node.var.name] = value

    def store(self, node: ir.Store) -> None:
        window = self.memory[node.array.name].window(self.index(node.index), self.lanes, self.tape)
        if window is None:
            return self.scatter(node, operator.setitem)
        if self.mask is None and type(node.value) is ir.Apply:
            if isinstance(operation := self.math.operation(node.value), np.ufunc):
                self.do(_into, operation, window, *map(self.number, node.value.args))
                return
        self.do(write, window, self.number(node.value), self.mask)

    def scatter(self, node: ir.Store | ir.Atomic, update: Update) -> None:
        memory = self.memory[node.array.name]
        at = memory.positions(self.index(node.index), self.lanes, self.tape)
        elements, values = self.tape.source(memory.elements), self.number(node.value)
        self.do(scatter, update, elements, at, values, self.lanes, self.mask)

    def fetch(self, node: ir.Fetch) -> None:
        memory, update = self.memory[node.array.name], functools.partial(self.math.fetch, node)
        at = memory.positions(self.index(node.index), self.lanes, self.tape)
        operands = at, *map(self.number, (*node.expected, node.value))
        elements = self.tape.source(memory.elements)
        old = self.do(fetch, update, elements, self.lanes, self.mask, *operands)
        self.values[node.var.name] = old
