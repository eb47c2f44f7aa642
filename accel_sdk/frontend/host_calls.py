"""Work that NumPy does on the host, which divides a kernel into the parts before and after it."""

from collections.abc import Mapping
from typing import Any

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.arrays import assignment
from accel_sdk.frontend.arrays.values import Lazy
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue
from accel_sdk.frontend.interface import HostCall, Opaque
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Host, is_literal
from accel_sdk.ir.analysis.effects import declarations, variables


def obstacle(w: Workspace, arguments: Mapping[str, Any]) -> str:
    """Why the host cannot take over here, if it cannot."""
    if w.b.block is not w.b.top or w.b.knows("nested host calls"):
        return "outside any loop or branch, and before any early `return`"
    for value in arguments.values():
        sizes = value.shape if isinstance(value, ArrayValue) else [value]
        if not all(isinstance(each, Host) or is_literal(each) for each in sizes):
            return "with shapes and numbers that are known before the kernel runs"
    return ""


def emit(w: Workspace, callee: Opaque, arguments: Mapping[str, Any]) -> None:
    arrays, scalars = {}, {}
    for name, value in arguments.items():
        if not isinstance(value, ArrayValue):
            scalars[name] = value.formula if isinstance(value, Host) else formulas.Literal(value)
            continue
        if name in callee.writes and isinstance(value, Lazy):
            value.store()
        arrays[name] = w.for_host(value)
    memory = {name: stored.array for name, stored in arrays.items()}
    w.b.emit(HostCall(callee, memory, scalars, w.b.line))
    w.operations += 1
    for name in sorted(callee.writes & arrays.keys()):
        arrays[name].note_write()
        if arrays[name] is not arguments[name]:
            assignment.assign(w, arguments[name], arrays[name])


def split(w: Workspace, body: ir.Body) -> tuple[list[ir.Body], list[HostCall]]:
    """The parts, and the calls between them. A variable that crosses a call does so in memory."""
    calls = [each for each in body if isinstance(each, HostCall)]
    parts: list[list[ir.Stmt]] = [[]]
    for statement in body:
        parts += [[]] if isinstance(statement, HostCall) else []
        parts[-1] += [] if isinstance(statement, HostCall) else [statement]
    cells: dict[ir.Var, ir.Array] = {}
    for n, part in enumerate(parts):
        own, later = tuple(part), tuple(each for rest in parts[n + 1 :] for each in rest)
        if {access.array for access in ir.accesses(later)}.intersection(declarations(own)):
            raise Refusal(
                "a `local` array cannot be kept across a call that runs on the host: use `np.zeros`"
            )
        inherited = [var for var in cells if var in variables(own)]
        part[:0] = [ir.Let(var, ir.Load(cells[var], (), w.b.site())) for var in inherited]
        needed = variables(later)
        for var in (each for each in (*inherited, *declarations(own)) if each in needed):
            assert isinstance(var, ir.Var)
            cells[var] = cells.get(var) or w.reserve((), var.dtype)
            part.append(ir.Store(cells[var], (), var, w.b.site()))
    return [tuple(part) for part in parts], calls
