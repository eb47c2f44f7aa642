"""Says in plain words what became of each of a kernel's loops."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator, Sequence

from accel_sdk import ir
from accel_sdk.ir.tree import axes, bodies, statements, traits
from accel_sdk.passes import guards, remarks
from accel_sdk.runtime.launch.call import Call


def explain(call: Call, program: ir.Program) -> str:
    """`program` is what the device is given for `call`. Its passes speak as they generate code."""
    with remarks.collecting() as said:
        if hasattr(call.device.driver, "source"):
            call.device.driver.source(program)
    by_line: dict[str, list[tuple[str, list[str]]]] = {}  # each loop's index, and its notes
    for loop in (each for each in statements(program.body) if traits(each).is_loop):
        line = loop.line if isinstance(loop, ir.Loop) else axes(loop)[0].line
        for index in [axis.index.name for axis in axes(loop)] or [""]:
            both = call.variant.translation.said, said
            notes = _kind(loop, [pair for each in both for pair in each.get(index, {}).items()])
            notes += _guards(loop.body, call.messages)
            by_line.setdefault(line, []).append((re.sub(r"_\d+$", "", index), notes))
    lines = [f"{call.name} on {call.device.spec}", *_guards(program.body, call.messages)]
    for line, loops in by_line.items():
        file, _, number = line.rpartition(":")
        lines += ["", f"{line}: {linecache.getline(file, int(number)).strip()}"]
        lines += (f"    {text}" for text in _merged(loops))
    return "\n".join(lines)


def _merged(loops: list[tuple[str, list[str]]]) -> Iterator[str]:
    """The notes on one line's loops. What is true of them all comes first."""
    common = set.intersection(*(set(notes) for _, notes in loops))
    yield from dict.fromkeys(note for note in loops[0][1] if note in common)
    distinct = list(dict.fromkeys((index, tuple(notes)) for index, notes in loops))
    if len({index for index, _ in distinct}) < len(distinct):
        yield "compiled in several versions, as it was split up or is called from several places"
    for n, (index, notes) in enumerate(distinct):
        twins = [k for k, (other, _) in enumerate(distinct) if other == index]
        label = index
        if twins[1:]:
            loop = f"the loop over {index}" if index else "the loop"
            label = f"version {twins.index(n) + 1} of {loop}"
        yield from (f"{label}: {note}" for note in dict.fromkeys(notes) if note not in common)


def _kind(loop: ir.Stmt, said: list[tuple[str, str]]) -> list[str]:
    """The remarks on a loop, after what it is in itself where they do not say that."""
    notes = [text for _, text in said]
    if not isinstance(loop, ir.For | ir.Loop):
        return notes or [
            "parallel" if isinstance(loop, ir.Parallel) else "a reduction, in any order"
        ]
    if any(topic == remarks.MADE_PARALLEL for topic, _ in said):
        return notes
    around = ir.find(loop.body, ir.Parallel)
    return ["serial, with parallel work at each iteration" if around else "serial", *notes]


def _guards(body: ir.Body, messages: Sequence[guards.Message]) -> Iterator[str]:
    """Those in `body` itself, and not in its loops."""
    for statement in body:
        if (number := guards.reported(statement)) is not None:
            yield f"guarded, as it could not rule out this error: {messages[number][1]}"
        elif not traits(statement).is_loop:
            yield from _guards(sum(bodies(statement), ()), messages)
