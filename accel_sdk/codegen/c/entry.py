"""Entry points as C: their parameters, and the statements that precede their bodies."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from string import Template
from typing import TypeAlias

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


def _printed(library: Library, entry: EntryPoint) -> tuple[Printer, list[_Row]]:
    out, program, dialect = Printer(library, entry.body), entry.program, library.dialect
    written, long, rows = ir.written(program.body), library.type(ir.INDEX), []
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
            rows.append((text, [("", name + end) for end in out.suffixes(array)]))
            continue
        offset = out.identifiers.fresh(f"{array.name}_offset")
        axes = (axis for axis in range(len(array.shape)) if axis != array.unit_axis)
        integers = ((long, each) for each in (offset, *(out.stride(array, n) for n in axes)))
        rows.append(_row(pointer(array, array not in written), *integers))
        out.line(f"{name} += {offset};")
    rows += [_row((library.storage(u.dtype), out.name(u))) for u in entry.uniforms]
    extra = ((library.type(var.dtype), out.name(var)) for var in entry.extra)
    rows.append(_row(pointer(SCRATCH, False), *extra))
    out.block(entry.body)
    return out, rows


def _head(library: Library, entry: EntryPoint) -> str:
    return f"{library.dialect.kernel.replace('$size', str(entry.group_size))} {entry.name}"


def print_entry(library: Library, entry: EntryPoint) -> str:
    out, rows = _printed(library, entry)
    return _definition(_head(library, entry), rows, out.lines)


def print_outlined(library: Library, entry: EntryPoint, group: ir.Var, attribute: str) -> str:
    """The body as a plain function with `attribute`, to which the entry point gives `group`."""
    (out, rows), dialect = _printed(library, entry), library.dialect
    work = f"{entry.name}_Work"  # no identifier has such a capital without a `_` at its end
    last = _row((library.type(group.dtype), out.name(group)))
    function = _definition(f"{attribute}\n{dialect.routine} void {work}", [*rows, last], out.lines)
    typed = [each for _, row in rows for each in row]
    if dialect.parameters:
        read, rows = Template(dialect.argument).substitute, [(dialect.parameters, [])]
        passed = (f"        {read(T=type_, n=n)}," for n, (type_, _) in enumerate(typed))
        call = [f"    {work}(", *passed, f"        {dialect.group});"]
    else:
        call = _CALL.wrap(f"{work}({', '.join([*(name for _, name in typed), dialect.group])});")
    return f"{function}\n\n{_definition(_head(library, entry), rows, call)}"
