"""The IR as text, for people and for the tests of passes."""

import re
from collections.abc import Iterator
from typing import Any

import attrs

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.tree import EXPRESSIONS, traits, unknown

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "left_shift": "<<",
    "right_shift": ">>",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


def tag(dtype: ir.DType) -> str:
    """A dtype's short name, such as "f32"."""
    return "b8" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize * 8}"


def show(tree: ir.Program | ir.Body) -> str:
    """A program or a body, one statement to a line, indented like Python."""
    if isinstance(tree, ir.Program):
        uniforms = (f"{spell(uniform)}: {tag(uniform.dtype)}" for uniform in tree.uniforms)
        head = f"kernel {tree.name}({', '.join([*map(typed, tree.arrays), *uniforms])}):"
        return "\n".join([head, *_lines(tree.body, 1)])
    return "\n".join(_lines(tree, 0))


def typed(array: ir.Array) -> str:
    return f"{spell(array)}: {tag(array.dtype)}[{spell(array.shape)}]"


def operand(expr: Any) -> str:
    """An expression, in parentheses where it has an operator."""
    text = outer = spell(expr)
    while (shorter := re.sub(r"\([^][()]*\)|\[[^][()]*\]", "", outer)) != outer:
        outer = shorter
    return f"({text})" if " " in outer else text


def spell(node: Any) -> str:
    """An expression, a range or a name. A private node may spell itself, with `__str__`."""
    match node:
        case tuple():
            return ", ".join(map(spell, node))
        case ir.Const(value):
            return str(value)
        case ir.Var(name) | ir.Uniform(name) | ir.Array(name) | ir.Exit(name) | ir.Block(name):
            return name.replace(" ", "_")
        case ir.Load(array, index) | ir.Store(array, index) | ir.Atomic(_, array, index):
            return f"{spell(array)}[{spell(index)}]"
        case ir.Apply(op, (a, b)) if op in _INFIX:
            return f"{operand(a)} {_INFIX[op]} {operand(b)}"
        case ir.Apply(op, args):
            return f"{op}({spell(args)})"
        case ir.Cast(value, dtype):
            return f"{tag(dtype)}({spell(value)})"
        case ir.Select(condition, then, otherwise):
            return f"{operand(then)} if {operand(condition)} else {operand(otherwise)}"
        case ir.Sample(origin, at):
            return f"sample({spell((origin, *at))})"
        case ir.Range(index, start, stop):
            return f"{spell(index)} in {operand(start)}..{operand(stop)}"
    if type(node) in EXPRESSIONS:
        return str(node)
    raise unknown(node)


def _head(statement: Any) -> str:
    match statement:
        case ir.Let(var, value):
            return f"{spell(var)}: {tag(var.dtype)} = {spell(value)}"
        case ir.Assign(var, value):
            return f"{spell(var)} = {spell(value)}"
        case ir.Local(array):
            return f"local {typed(array)}"
        case ir.Store(value=value):
            return f"{spell(statement)} = {spell(value)}"
        case ir.Fetch(op, value=value, var=var, expected=expected):
            call = f"atomic_{op}({spell((statement, *expected, value))})"
            return f"{spell(var)}: {tag(var.dtype)} = {call}"
        case ir.Atomic(op, value=value):
            return f"atomic_{op}({spell((statement, value))})"
        case ir.Reduce(var, op, _, axes):
            return f"{spell(var)}: {tag(var.dtype)} = reduce {op} over {spell(axes)}"
        case ir.Block() | ir.Exit():
            return f"{type(statement).__name__.lower()} {spell(statement)}"
    if "__str__" in vars(type(statement)):
        return str(statement)
    parts = tuple(getattr(statement, name) for name in traits(statement).operands)
    flags = (f.name for f in attrs.fields(type(statement)) if getattr(statement, f.name) is True)
    return " ".join(filter(None, [type(statement).__name__.lower(), *flags, spell(parts)]))


def _lines(body: ir.Body, depth: int) -> Iterator[str]:
    margin = "    " * depth
    for statement in body:
        nested = [getattr(statement, name) for name in traits(statement).bodies]
        yield f"{margin}{_head(statement)}{':' * bool(nested)}"
        for n, inner in enumerate(nested):
            if n and inner:
                yield f"{margin}else:"
            yield from _lines(inner, depth + 1)
