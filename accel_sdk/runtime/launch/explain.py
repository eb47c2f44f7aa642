"""Says in plain words what became of each of a kernel's loops."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator, Mapping, Sequence

from accel_sdk import ir
from accel_sdk.ir.tree import axes, bodies, statements, traits
from accel_sdk.passes import guards, remarks
from accel_sdk.runtime.launch.call import Call


def explain(call: Call, program: ir.Program) -> str:
    """`program` is what the device is given for `call`. Its passes speak as they generate code."""
    with remarks.collecting() as said:
        if hasattr(call.device.driver, "source"):
            call.device.driver.source(program)
    lines = [f"{call.name} on {call.device.spec}"]
    for index, texts in call.variant.translation.remarks.items():
        said[index][:0] = texts
    lines += _guards(program.body, call.messages)
    by_line: dict[str, dict[str, None]] = {}  # a helper's loop may be inlined many times
    for loop in (each for each in statements(program.body) if traits(each).is_loop):
        line = loop.line if isinstance(loop, ir.Loop) else axes(loop)[0].line
        notes = (*_notes(loop, said), *_guards(loop.body, call.messages))
        by_line.setdefault(line, {}).update(dict.fromkeys(notes))
    for line, found in by_line.items():
        file, _, number = line.rpartition(":")
        lines += ["", f"{line}: {linecache.getline(file, int(number)).strip()}"]
        lines += (f"    {note}" for note in found)
    return "\n".join(lines)


def _notes(loop: ir.Stmt, said: Mapping[str, list[str]]) -> Iterator[str]:
    if isinstance(loop, ir.For | ir.Loop):
        around = ir.find(loop.body, ir.Parallel)
        yield "serial, with parallel work at each iteration" if around else "serial"
    elif not any(said.get(axis.index.name) for axis in axes(loop)):
        yield "parallel" if isinstance(loop, ir.Parallel) else "a reduction, in any order"
    each = {axis.index.name: said.get(axis.index.name, []) for axis in axes(loop)}
    for index, texts in each.items():
        for text in texts:
            shared = all(text in others for others in each.values())
            yield text if shared else f"{re.sub(r'_[0-9]+$', '', index)}: {text}"


def _guards(body: ir.Body, messages: Sequence[guards.Message]) -> Iterator[str]:
    """Those in `body` itself, and not in its loops."""
    for statement in body:
        if (number := guards.reported(statement)) is not None:
            yield f"guarded, as it could not rule out this error: {messages[number][1]}"
        elif not traits(statement).is_loop:
            yield from _guards(sum(bodies(statement), ()), messages)
