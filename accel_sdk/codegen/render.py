"""Statements as C. A schedule subclasses `Renderer` to say how loops are shared out."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from string import Template
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen import sums
from accel_sdk.codegen.c.names import Identifiers as Names
from accel_sdk.codegen.expressions import Library, grouped
from accel_sdk.protocols import View


@attrs.frozen
class Accumulator:
    """Where a reduction's `Yield` goes. A search also keeps the `position` of its `value`."""

    reduce: ir.Reduce
    value: str
    position: str = ""


@attrs.frozen
class Parameters:
    """One row of a function's head, and the names that it declares."""

    text: str
    names: tuple[str, ...]

    @classmethod
    def of(cls, *typed: tuple[str, str]) -> Parameters:
        """From pairs of a type and a name."""
        return cls(", ".join(map(" ".join, typed)), tuple(name for _, name in typed))


@attrs.frozen
class Signature:
    """An entry point's parameters: each array's buffer, offset and strides, then the uniforms."""

    arrays: tuple[ir.Array, ...]
    uniforms: tuple[ir.Uniform, ...]

    def arguments(self, views: Sequence[View], uniforms: Mapping[str, Any]) -> list[Any]:
        arguments: list[Any] = []
        for array, view in zip(self.arrays, views, strict=True):
            if array.space == "texture":
                arguments += view.buffer
                continue
            strides = (s for axis, s in enumerate(view.strides) if axis != array.unit_axis)
            arguments += [view.buffer, *map(np.int64, (view.offset, *strides))]
        return arguments + [uniforms[uniform.name] for uniform in self.uniforms]


class Renderer:
    """Writes the body of one entry point. Left as it is, it runs every loop serially."""

    exclusive = True  # no item reads what another writes, so all pointers can be `restrict`

    def __init__(self, library: Library, program: ir.Program) -> None:
        self.library, self.dialect, self.program = library, library.dialect, program
        self.long = library.type(ir.INDEX)
        self.names = Names()
        self.pointers: dict[ir.Array, str] = {}  # stand-ins for arrays' own pointers
        self.declarations: list[str] = []  # which must stand in the outermost block
        self._lines: list[str] = []
        self._depth = 1
        self._uniforms: dict[ir.Uniform, None] = {}
        self._labels: dict[str, str] = {}
        self._accumulators: list[Accumulator] = []
        authors: list[ir.Array | ir.Var] = [*program.arrays, *ir.find(program.body, ir.Var)]
        for named in authors:
            self.name(named)  # authors' names come before ours

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def braces(self, head: str = "") -> Iterator[None]:
        if head == "else":
            self._lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def name(self, named: ir.Var | ir.Uniform | ir.Array) -> str:
        if isinstance(named, ir.Uniform):
            self._uniforms[named] = None
        suffixes = self._suffixes(named) if isinstance(named, ir.Array) else [""]
        return self.names.of((type(named).__name__, named.name), named.name, suffixes)

    def _suffixes(self, array: ir.Array) -> list[str]:
        """What follows an array's name in each parameter that the dialect names after it."""
        if array.space != "texture":
            return [""]
        return re.findall(r"\$\{?name\}?(\w*)", self.dialect.textures[len(array.shape) - 1][0])

    def declare(self, hint: str, value: str, dtype: ir.DType = ir.INDEX) -> str:
        name = self.names.fresh(hint)
        self.line(f"{self.library.type(dtype)} {name} = {value};")
        return name

    def variable(self, value: str) -> ir.Var:
        """Declares an index that the IR can refer to."""
        var = ir.Var(f"bound {len(self._lines)}", ir.INDEX)
        self.line(f"{self.long} {self.name(var)} = {value};")
        return var

    def stride(self, array: ir.Array, axis: int) -> str:
        if array.space != "argument":
            return str(_size(array.shape[axis + 1 :]))
        if axis == array.unit_axis:
            return "1"
        return self.names.of((array.name, axis), f"{array.name}_stride{axis}")

    def element(self, access: ir.Access) -> str:
        array, terms = access.array, []
        if array.space == "texture":
            *at, channel = access.index
            axes = dict(zip("xyz", map(self.expr, reversed(at)), strict=False))
            read = Template(self.dialect.textures[len(at)][1])
            part = "xyzw"[ir.known(channel, {}) or 0]
            return f"{read.substitute(axes, name=self.name(array))}.{part}"
        for axis, index in enumerate(access.index):
            stride = self.stride(array, axis)
            terms.append(grouped(self.expr(index)) + f" * {stride}" * (stride != "1"))
        return f"{self.pointers.get(array) or self.name(array)}[{' + '.join(terms) or 0}]"

    def expr(self, expr: ir.Expr) -> str:
        return self.library.expression(
            expr, lambda leaf: self.element(leaf) if isinstance(leaf, ir.Load) else self.name(leaf)
        )

    def once(self, expr: ir.Expr, hint: str) -> str:
        """`expr`, evaluated here and no later."""
        fixed = isinstance(expr, ir.Const | ir.Uniform)
        return (
            grouped(self.expr(expr)) if fixed else self.declare(hint, self.expr(expr), expr.dtype)
        )

    def count(self, index: str, start: str, stop: str) -> contextlib.AbstractContextManager[None]:
        return self.braces(f"for ({self.long} {index} = {start}; {index} < {stop}; {index}++)")

    def bounds(self, axes: Sequence[ir.Range]) -> list[tuple[str, str]]:
        return [(self.once(axis.start, "start"), self.once(axis.stop, "stop")) for axis in axes]

    def nest(self, axes: Sequence[ir.Range], row: Callable[[str, str], None]) -> None:
        """Loops over all but the last axis, and has `row` write the loop from start to stop."""
        bounds = self.bounds(axes)
        with contextlib.ExitStack() as loops:
            for axis, (start, stop) in zip(axes[:-1], bounds, strict=False):
                loops.enter_context(self.count(self.name(axis.index), start, stop))
            row(*bounds[-1])

    def row(self, axis: ir.Range, body: ir.Body, start: str, stop: str) -> None:
        with self.count(self.name(axis.index), start, stop):
            self.block(body)

    @contextlib.contextmanager
    def flat_range(
        self,
        axes: Sequence[ir.Range],
        begin: str,
        end: str,
        hint: Callable[[], None] = lambda: None,
    ) -> Iterator[str]:
        """Loops over iterations `begin` to `end` of `axes`, and gives the distance from `begin`.

        `hint` writes whatever is to precede the innermost loop.
        """
        last = self.name(axes[-1].index)
        if len(axes) == 1:
            hint()
            with self.count(last, begin, end):
                yield f"({last} - {begin})"
            return
        extents, done = [grouped(self.expr(axis.stop)) for axis in axes], self.names.fresh("done")
        with self.braces(f"if ({begin} < {end})"):
            at = [self.names.fresh(f"{axis.index.name}_at") for axis in axes]
            for n, name in enumerate(at):
                self.line(
                    f"{self.long} {name} = {' / '.join([begin, *extents[n + 1 :]])} % {extents[n]};"
                )
            with self.braces(f"for ({self.long} {done} = 0; {done} < {end} - {begin};)"):
                for axis, name in zip(axes[:-1], at, strict=False):
                    self.line(f"{self.long} {self.name(axis.index)} = {name};")
                reach = f"{at[-1]} + {end} - {begin} - {done}"
                stop = self.declare(
                    "stop", self.library.apply("minimum", ir.INDEX, reach, extents[-1])
                )
                hint()
                with self.count(last, at[-1], stop):
                    yield f"({done} + {last} - {at[-1]})"
                self.line(f"{done} += {stop} - {at[-1]}, {at[-1]} = 0, {at[-2]}++;")
                for n in reversed(range(1, len(axes) - 1)):
                    self.line(f"if ({at[n]} == {extents[n]}) {at[n]} = 0, {at[n - 1]}++;")

    @contextlib.contextmanager
    def labelled(self, label: str, body: ir.Body) -> Iterator[None]:
        """A block that the exits to `label` in `body` leave."""
        self._labels[label] = name = self.names.fresh(label)  # a body may be written twice
        with self.braces():
            yield
        if ir.Exit(label) in ir.find(body, ir.Exit):
            self.line(f"{name}:;")

    def block(self, body: ir.Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Let(var, value):
                self.line(f"{self.library.type(var.dtype)} {self.name(var)} = {self.expr(value)};")
            case ir.Assign(var, value):
                self.line(f"{self.name(var)} = {self.expr(value)};")
            case ir.Local(array) if array.space == "private":
                type_ = self.library.storage(array.dtype)
                self.line(f"{type_} {self.name(array)}[{_size(array.shape)}] = {{0}};")
            case ir.Local(array):
                with self.count(at := self.names.fresh("at"), "0", str(_size(array.shape))):
                    self.line(f"{self.name(array)}[{at}] = 0;")
            case ir.Store(value=value):
                self.line(f"{self.element(statement)} = {self.expr(value)};")
            case ir.Atomic():
                self.atomic(statement)
            case ir.If(condition, (), otherwise):
                with self.braces(f"if (!{grouped(self.expr(condition))})"):
                    self.block(otherwise)
            case ir.If(condition, then, otherwise):
                with self.braces(f"if ({self.expr(condition)})"):
                    self.block(then)
                if otherwise:
                    with self.braces("else"):
                        self.block(otherwise)
            case ir.For(axis, body):
                self.nest([axis], lambda *ends: self.row(axis, body, *ends))
            case ir.Loop(body):
                with self.braces("for (;;)"):
                    self.block(body)
            case ir.Block(label, body):
                with self.labelled(label, body):
                    self.block(body)
            case ir.Exit(label):
                self.line(f"goto {self._labels[label]};")
            case ir.Parallel():
                self.parallel(statement)
            case ir.Reduce():
                self.reduce(statement)
            case ir.Yield(value):
                self.accumulate(self._accumulators[-1], self.expr(value))

    def combine(self, op: str, dtype: ir.DType, target: str, value: str) -> None:
        self.line(f"{target} = {self.library.apply(op, dtype, target, value)};")

    def atomic(self, atomic: ir.Atomic) -> None:
        self.combine(atomic.op, atomic.array.dtype, self.element(atomic), self.expr(atomic.value))

    def parallel(self, loop: ir.Parallel) -> None:
        self.nest(loop.axes, lambda *ends: self.row(loop.axes[-1], loop.body, *ends))

    def reduce(self, reduce: ir.Reduce) -> None:
        into, bounds = self.accumulator(reduce), self.bounds(reduce.axes)
        with contextlib.ExitStack() as loops:
            for axis, ends in zip(reduce.axes[:-1], bounds, strict=False):
                into, start, stop = loops.enter_context(self.partial_sums(into, axis, *ends))
                loops.enter_context(self.count(self.name(axis.index), start, stop))
            self.reduce_row(into, *bounds[-1])

    @contextlib.contextmanager
    def partial_sums(
        self, into: Accumulator, axis: ir.Range, start: str, stop: str, length: int = sums.BLOCK
    ) -> Iterator[tuple[Accumulator, str, str]]:
        """Loops over the blocks of a long sum, and gives each one's accumulator and bounds."""
        if not sums.is_long(into.reduce, axis):
            yield into, start, stop
            return
        begin, end = map(self.names.fresh, ("begin", "end"))
        turns = f"for ({self.long} {begin} = {start}, {end}; {begin} < {stop}; {begin} = {end})"
        with self.braces(turns):
            self.line(f"{end} = {stop} - {begin} > {length} ? {begin} + {length} : {stop};")
            part = Accumulator(into.reduce, self.declare("part", "0", into.reduce.dtype))
            yield part, begin, end
            self.accumulate(into, part.value)

    def accumulator(self, reduce: ir.Reduce) -> Accumulator:
        """Declares the result of `reduce`, as it is before any iteration."""
        empty = self.library.constant(ir.identity(reduce.op, reduce.dtype))
        if reduce.op in ir.PRIMITIVES:
            self.line(f"{self.library.type(reduce.dtype)} {self.name(reduce.var)} = {empty};")
            return Accumulator(reduce, self.name(reduce.var))
        self.line(f"{self.long} {self.name(reduce.var)} = 0;")
        return Accumulator(reduce, self.declare("best", empty, reduce.dtype), self.name(reduce.var))

    @contextlib.contextmanager
    def yielding(self, into: Accumulator) -> Iterator[None]:
        self._accumulators.append(into)
        yield
        self._accumulators.pop()

    def reduce_row(self, into: Accumulator, start: str, stop: str) -> None:
        with self.partial_sums(into, into.reduce.axes[-1], start, stop) as block:
            self.reduce_in_order(*block)

    def reduce_in_order(self, into: Accumulator, start: str, stop: str) -> None:
        with self.yielding(into):
            self.row(into.reduce.axes[-1], into.reduce.body, start, stop)

    def accumulate(self, into: Accumulator, value: str) -> None:
        reduce, best = into.reduce, into.value
        if not into.position:
            return self.combine(reduce.op, reduce.dtype, best, value)
        value, (axis,) = self.declare("value", value, reduce.dtype), reduce.axes
        better = f"{value} {'>' if reduce.op == 'argmax' else '<'} {best}"
        if reduce.dtype.kind == "f":
            better += f" || ({value} != {value} && {best} == {best})"
        with self.braces(f"if ({better})"):
            distance = f" - {grouped(self.expr(axis.start))}" * (axis.start != ir.index(0))
            self.line(f"{best} = {value};")
            self.line(f"{into.position} = {self.name(axis.index)}{distance};")

    def pointer(self, dtype: ir.DType, const: bool = False) -> str:
        return f"{self.dialect.memory}{'const ' * const}{self.library.storage(dtype)} *"

    def entry(self, name: str, group_size: int, extra: Parameters) -> tuple[str, Signature]:
        """The finished entry point, with `extra` as its last parameters."""
        parameters, body, signature = self.finished(extra)
        return definition(self.head(name, group_size), parameters, body), signature

    def head(self, name: str, group_size: int) -> str:
        return f"{self.dialect.kernel.replace('$size', str(group_size))} {name}"

    def finished(self, extra: Parameters) -> tuple[list[Parameters], list[str], Signature]:
        """The rows of parameters that all that has been written needs, and its lines."""
        written, rows, opening = ir.written(self.program.body), [], []
        if self.program.fastmath and self.dialect.contract:
            opening.append(self.dialect.contract)
        opening += self.declarations
        for array in self.program.arrays:
            name = self.name(array)
            if array.space == "texture":
                text = Template(self.dialect.textures[len(array.shape) - 1][0]).substitute(
                    name=name
                )
                rows.append(Parameters(text, tuple(name + end for end in self._suffixes(array))))
                continue
            pointer = self.pointer(array.dtype, array not in written)
            if self.exclusive or array not in written:
                pointer += self.dialect.restrict
            offset = self.names.fresh(f"{array.name}_offset")
            axes = (axis for axis in range(len(array.shape)) if axis != array.unit_axis)
            integers = (offset, *(self.stride(array, axis) for axis in axes))
            rows.append(Parameters.of((pointer, name), *((self.long, n) for n in integers)))
            opening.append(f"{name} += {offset};")
        uniforms = tuple(self._uniforms)
        rows += [Parameters.of((self.library.storage(u.dtype), self.name(u))) for u in uniforms]
        body = [*(f"    {line}" for line in opening), *self._lines]
        return [*rows, extra], body, Signature(self.program.arrays, uniforms)


def definition(head: str, parameters: Sequence[Parameters], body: Sequence[str]) -> str:
    rows = ",\n".join(f"    {row.text}" for row in parameters)
    return "\n".join([f"{head}(\n{rows})", "{", *body, "}"])


def _size(shape: Sequence[ir.Expr]) -> int:
    return math.prod(ir.known(extent, {}) or 0 for extent in shape)
