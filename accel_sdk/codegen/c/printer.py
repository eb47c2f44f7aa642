"""Statements and expressions as C. Each node has one spelling, and any other node is an error."""

import math
import operator
import re
from string import Template
from typing import Any

from accel_sdk import ir
from accel_sdk.codegen import nodes
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.c.library import Library, grouped
from accel_sdk.codegen.c.names import Identifiers
from accel_sdk.ir.analysis.cost import extents
from accel_sdk.ir.text import tag
from accel_sdk.ir.tree import statements, unknown
from accel_sdk.passes.functions import Bitcast, Call, Function
from accel_sdk.passes.names import stem


def _pragma(hint: nodes.Hint, dialect: Dialect) -> str:
    match hint:
        case nodes.Unroll(count):
            return Template(dialect.unroll).substitute(count=count or "").rstrip()
        case nodes.Vectorise(width) if dialect.simd:
            return Template(dialect.simd).substitute(width=width)
        case nodes.Vectorise(1):
            return "#pragma clang loop vectorize(disable)"
    interleave = f" interleave_count({hint.interleave})" * bool(hint.interleave)
    masked = " vectorize_predicate(enable)" * hint.masked
    return f"#pragma clang loop vectorize_width({hint.width}){interleave}{masked}"


class Printer:
    """Prints the `body` of one function. The helpers that it calls are defined in `library`."""

    def __init__(self, library: Library, body: ir.Body) -> None:
        self.library, self.dialect, self.identifiers = library, library.dialect, Identifiers()
        self.lines: list[str] = []
        self._depth = 1
        found = list(statements(body))
        views = (s for s in found if isinstance(s, nodes.View))
        self._strides = {view.array: view.strides for view in views if view.strides}
        self._assigned = {s.var for s in found if isinstance(s, ir.Assign)}
        self._targets = {s.label for s in found if isinstance(s, ir.Exit)}

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def name(self, named: ir.Var | ir.Uniform | ir.Array) -> str:
        suffixes = self.suffixes(named) if isinstance(named, ir.Array) else [""]
        return self.identifiers.of((type(named).__name__, named.name), stem(named.name), suffixes)

    def suffixes(self, array: ir.Array) -> list[str]:
        """What follows an array's name in each parameter that the dialect names after it."""
        if array.space != "texture":
            return [""]
        return re.findall(r"\$\{?name\}?(\w*)", self.dialect.textures[len(array.shape) - 1][0])

    def label(self, label: str) -> str:
        return self.identifiers.of(("Block", label), stem(label))

    def stride(self, array: ir.Array, axis: int) -> str:
        if array in self._strides:
            return self.expr(self._strides[array][axis])
        if array.space != "argument":
            return str(math.prod(extents(array)[axis + 1 :]))
        if axis == array.unit_axis:
            return "1"
        return self.identifiers.of((array.name, axis), f"{array.name}_stride{axis}")

    def element(self, array: ir.Array, index: tuple[ir.Expr, ...]) -> str:
        if array.space == "texture":
            *at, channel = index
            axes = dict(zip("xyz", map(self.expr, reversed(at)), strict=False))
            read = Template(self.dialect.textures[len(at)][1])
            part = "xyzw"[ir.known(channel, {}) or 0]
            return f"{read.substitute(axes, name=self.name(array))}.{part}"
        terms = []
        for axis, position in enumerate(index):
            stride = grouped(self.stride(array, axis))
            terms.append(grouped(self.expr(position)) + f" * {stride}" * (stride != "1"))
        return f"{self.name(array)}[{' + '.join(terms) or 0}]"

    def expr(self, expr: Any) -> str:
        library, text = self.library, self.expr
        match expr:
            case ir.Var() | ir.Uniform():
                return self.name(expr)
            case ir.Const(value):
                return library.constant(value)
            case ir.Apply(op, args):
                return library.apply(op, args[0].dtype, *map(text, args))
            case ir.Load(array, index):
                return self.element(array, index) + " != 0" * (array.dtype == ir.BOOL)
            case nodes.Infix(op, a, b):
                chained = isinstance(a, nodes.Infix) and a.op == op and op in ("+", "*", "&&")
                return f"{text(a) if chained else grouped(text(a))} {op} {grouped(text(b))}"
            case ir.Cast(value, dtype):
                return library.cast(text(value), value.dtype, dtype)
            case ir.Select(condition, then, otherwise):
                parts = (grouped(text(part)) for part in (condition, then, otherwise))
                return "{} ? {} : {}".format(*parts)
            case nodes.Stride(array, axis):
                return self.stride(array, axis)
            case nodes.Address(array, index):
                return f"&{self.element(array, index)}"
            case Bitcast(value, dtype):
                helper = (
                    f"{tag(dtype)}_from_bits" if dtype.kind == "f" else f"bits_{tag(value.dtype)}"
                )
                return f"{library.supplied(helper)}({text(value)})"
            case nodes.Builtin(name, args, dtype):
                operands = dict(zip("abc", (f"({text(arg)})" for arg in args), strict=False))
                return library.fill(operator.attrgetter(name)(self.dialect), dtype, **operands)
            case nodes.Routine(define, args):
                return f"{define(library)}({', '.join(map(text, args))})"
            case Call(function, args):
                return f"{_define(library, function)}({', '.join(map(text, args))})"
        raise unknown(expr)

    def block(self, body: ir.Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: Any) -> None:
        library = self.library
        match statement:
            case ir.Let(var, value):
                is_flag = var.dtype == ir.BOOL and var in self._assigned
                kind = self.dialect.flag if is_flag else library.type(var.dtype)
                self.line(f"{kind} {self.name(var)} = {self.expr(value)};")
            case ir.Assign(var, value):
                self.line(f"{self.name(var)} = {self.expr(value)};")
            case ir.Store(array, index, value):
                self.line(f"{self.element(array, index)} = {self.expr(value)};")
            case ir.If(condition, (), otherwise):
                self.nested(f"if (!{grouped(self.expr(condition))})", otherwise)
            case ir.If(condition, then, otherwise):
                self.nested(f"if ({self.expr(condition)})", then)
                if otherwise:
                    self.nested("else", otherwise)
            case ir.For(axis, body):
                self.counted(nodes.Counted(axis, body))
            case nodes.Counted():
                self.counted(statement)
            case nodes.While(condition, body):
                self.nested(f"while ({self.expr(condition)})", body)
            case ir.Loop(body):
                self.nested("for (;;)", body)
            case ir.Block(label, body):
                self.nested("", body)
                if label in self._targets:
                    self.line(f"{self.label(label)}:;")
            case ir.Exit(label):
                self.line(f"goto {self.label(label)};")
            case ir.Local(array) if array.space == "private":
                self.buffer(nodes.Buffer(array, zeroed=True))
            case nodes.Buffer():
                self.buffer(statement)
            case nodes.View(array, address):
                pointer = library.pointer(array.dtype)
                self.line(f"{pointer}{self.name(array)} = ({pointer})({self.expr(address)});")
            case nodes.Do(call):
                self.line(f"{self.expr(call)};")
            case _:
                raise unknown(statement)

    def nested(self, head: str, body: ir.Body) -> None:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        self.block(body)
        self._depth -= 1
        self.line("}")

    def counted(self, loop: nodes.Counted) -> None:
        axis, stop = loop.axis, self.expr(loop.axis.stop)
        named = isinstance(axis.stop, ir.Const | ir.Uniform | ir.Var)
        if not named or axis.stop in self._assigned:  # bounds are evaluated once
            held = self.identifiers.fresh("stop")
            self.line(f"{self.library.type(axis.stop.dtype)} {held} = {stop};")
            stop = held
        if loop.hint and loop.hint != nodes.Vectorise(0):
            self.line(_pragma(loop.hint, self.dialect))
        index = self.name(axis.index)
        start = f"{self.library.type(axis.index.dtype)} {index} = {self.expr(axis.start)}"
        step = f"{index}++" if loop.step == ir.index(1) else f"{index} += {self.expr(loop.step)}"
        self.nested(f"for ({start}; {index} < {grouped(stop)}; {step})", loop.body)

    def buffer(self, buffer: nodes.Buffer) -> None:
        array, dialect = buffer.array, self.dialect
        qualifiers = dialect.shared * buffer.shared + "volatile " * buffer.volatile
        type_ = qualifiers + self.library.storage(array.dtype)
        aligned = f" {self.library.aligned(buffer.alignment)}" * bool(buffer.alignment)
        size = math.prod(extents(array))
        self.line(f"{type_} {self.name(array)}[{size}]{aligned}{' = {0}' * buffer.zeroed};")


def _define(library: Library, function: Function) -> str:
    if function.name not in library:
        printer = Printer(library, function.body)
        head = ", ".join(f"{library.type(p.dtype)} {printer.name(p)}" for p in function.parameters)
        printer.block(function.body)
        printer.line(f"return {printer.expr(function.result)};")
        body = "\n".join(line.strip() for line in [library.dialect.contract, *printer.lines])
        library.function(library.type(function.result.dtype), function.name, head, body)
    return function.name
