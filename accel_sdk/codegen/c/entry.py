"""Entry points as C: their parameters, and the statements that precede their bodies."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.c.printer import Printer
from accel_sdk.codegen.nodes import SCRATCH, EntryPoint

_Row: TypeAlias = tuple[str, list[tuple[str, str]]]  # of a function's head, with types and names
_CALL = textwrap.TextWrapper(100, " " * 4, " " * 8, break_long_words=False)


def _row(*typed: tuple[str, str]) -> _Row:
    return ", ".join(map(" ".join, typed)), list(typed)


def _definition(head: str, rows: Sequence[_Row], lines: Sequence[str]) -> str:
    parameters = ",\n".join(f"    {text}" for text, _ in rows)
    return "\n".join([f"{head}(\n{parameters})", "{", *lines, "}"])


def _printed(library: Library, entry: EntryPoint) -> tuple[Printer, dict[Any, _Row]]:
    """Its body, and the parameters for each array and uniform."""
    out, program, dialect = Printer(library, entry.body), entry.program, library.dialect
    written, long, rows = ir.written(program.body), library.type(ir.INDEX), dict[Any, _Row]()
    authors: list[ir.Array | ir.Var] = [*program.arrays, *ir.find(program.body, ir.Var)]
    for named in authors:
        out.name(named)  # authors' names come before ours

    def pointer(array: ir.Array, const: bool) -> tuple[str, str]:
        restrict = dialect.restrict * (array not in entry.aliased)
        return library.pointer(array.dtype, const) + restrict, out.name(array)

    if program.fastmath and dialect.contract:
        out.line(dialect.contract)
    for array in program.arrays:
        name = out.name(array)
        if array.space == "texture":
            text = Template(dialect.textures[len(array.shape) - 1][0]).substitute(name=name)
            rows[array] = text, [("", name + end) for end in out.suffixes(array)]
            continue
        offset = out.identifiers.fresh(f"{array.name}_offset")
        axes = (axis for axis in range(len(array.shape)) if axis != array.unit_axis)
        integers = ((long, each) for each in (offset, *(out.stride(array, n) for n in axes)))
        rows[array] = _row(pointer(array, array not in written), *integers)
        out.line(f"{name} += {offset};")
    rows |= {u: _row((library.storage(u.dtype), out.name(u))) for u in entry.uniforms}
    rows[SCRATCH] = _row(pointer(SCRATCH, False))
    rows |= {var: _row((library.type(var.dtype), out.name(var))) for var in entry.extra}
    out.block(entry.body)
    return out, rows


def _head(library: Library, entry: EntryPoint) -> str:
    head = library.dialect.kernel.replace("$size", str(entry.group_size))
    return f"{head.replace('$resident', str(entry.resident))} {entry.name}"


def print_entry(library: Library, entry: EntryPoint) -> str:
    out, rows = _printed(library, entry)
    return _definition(_head(library, entry), [*rows.values()], out.lines)


def _only_what_it_uses(entry: EntryPoint, body: ir.Body, group: ir.Var) -> EntryPoint:
    used = {getattr(node, "array", None) for node in ir.walk(body)}
    arrays = tuple(array for array in entry.program.arrays if array in used)
    program = attrs.evolve(entry.program, arrays=arrays)
    return attrs.evolve(entry, program=program, body=body, extra=(group,))


def print_outlined(
    library: Library,
    entry: EntryPoint,
    stages: Mapping[int, ir.Body],
    group: ir.Var,
    attribute: str,
) -> str:
    """Each of `stages` as a plain function with `attribute`, as compilers are slow on long ones.

    The entry point calls those whose numbers lie between its two `extra` parameters.
    """
    dialect, functions, calls = library.dialect, [], []
    mentions = tuple(ir.Let(ir.Var(u.name, u.dtype), u) for u in entry.uniforms)
    rows = _printed(library, attrs.evolve(entry, body=mentions))[1]
    numbers, read = itertools.count(), Template(dialect.argument).substitute
    given = {
        key: [read(T=type_, n=next(numbers)) if dialect.parameters else name for type_, name in row]
        for key, (_, row) in rows.items()
    } | {group: [dialect.group]}
    (first,), (last,) = (given[var] for var in entry.extra)
    for number, body in stages.items():
        out, own = _printed(library, _only_what_it_uses(entry, body, group))
        work = f"{entry.name}_Work{number}"  # no identifier has a capital without a `_` at its end
        head = f"{attribute}\n{dialect.routine} void {work}"
        functions.append(_definition(head, [*own.values()], out.lines))
        test = f"if ({first} <= {number} && {number} <= {last}) " * (len(stages) > 1)
        calls += _CALL.wrap(f"{test}{work}({', '.join(x for key in own for x in given[key])});")
    head_rows = [(dialect.parameters, [])] if dialect.parameters else [*rows.values()]
    return "\n\n".join([*functions, _definition(_head(library, entry), head_rows, calls)])
