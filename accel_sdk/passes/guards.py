"""Memory safety: checks at run time what the bounds prover could not prove."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeGuard

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import BoundsError, Error, RangeError
from accel_sdk.ir.analysis.bounds import FALSE, Unproved, evaluates
from accel_sdk.ir.analysis.effects import escapes
from accel_sdk.ir.checks import UNNAMED, Fail, spell_array, spell_axis
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements, statements, traits
from accel_sdk.passes.pipeline import checked

# No Python identifier has a space, so these cannot meet an author's names.
FAULT = ir.Array("fault code", np.dtype(np.int32), ())
FIRST_CODE = ir.Uniform("first code", np.dtype(np.int32))

Message: TypeAlias = tuple[type[Error], str]  # what a failed guard raises


def reported(statement: ir.Stmt) -> int | None:
    """The number of the check whose failure it reports, if any."""
    match statement:
        case ir.Store(array, (), ir.Apply("add", (_, ir.Const(number)))) if array == FAULT:
            return int(number)
    return None


def is_guard(statement: ir.Stmt) -> TypeGuard[ir.If]:
    is_branch = isinstance(statement, ir.If) and not statement.otherwise
    return is_branch and any(reported(each) is not None for each in statement.then)  # type: ignore[union-attr]


def unguarded(loop: Any) -> Any:
    """What a loop does if none of its guards fails."""
    body = rewrite_statements(loop.body, ir.If, lambda each: () if is_guard(each) else None)
    return attrs.evolve(loop, body=body)


def tested(body: ir.Body) -> set[ir.Expr]:
    """The indices that its guards test."""
    found = set()
    for each in filter(is_guard, statements(body)):
        match each.condition:
            case ir.Apply("greater_equal", (ir.Cast(index), _)):
                found.add(index)
    return found


def _origin(index: ir.Expr, definitions: Mapping[ir.Var, list[ir.Expr]]) -> str:
    """The end of a message, which names the author's arrays that an index is computed from."""
    names, seen, pending = set(), set(), [index]
    while pending:
        node = pending.pop()
        if isinstance(node, ir.Load):
            names.add(node.site.name if node.site else "")
        elif not isinstance(node, ir.Var):
            pending += ir.children(node)  # type: ignore[arg-type]
        elif node not in seen:
            seen.add(node)
            pending += definitions.get(node, ())
    sources = " and ".join(map(spell_array, sorted(names - {"", UNNAMED})))
    return sources and f": check the values in {sources}"


def guard(program: ir.Program, unproved: Unproved) -> tuple[ir.Program, tuple[Message, ...]]:
    """The program with a check at run time for all that is unproved, and the message for each.

    When check `n` fails, it stores `FIRST_CODE + n` in `FAULT`, and ends the iteration of the
    innermost parallel loop, or the kernel if there is none.
    """
    checks, overflows = unproved
    if not checks and not overflows and not ir.find(program.body, Fail):
        return program, ()
    messages: list[Message] = []
    definitions = defaultdict(list)
    for each in ir.find(program.body, ir.Let, ir.Assign):
        definitions[each.var].append(each.value)

    def failure(condition: ir.Expr, label: str, error: type[Error], text: str) -> ir.Stmt:
        code = apply("add", FIRST_CODE, ir.Const(np.int32(len(messages))))
        messages.append((error, text))
        return ir.If(condition, (ir.Store(FAULT, (), code), ir.Exit(label)))

    def guarded_access(found: list[ir.Stmt], label: str, access: ir.Node) -> ir.Node:
        """Adds its guards to `found`."""
        if not isinstance(access, ir.Access):
            return access
        index = list(access.index)
        for axis, extent in enumerate(access.array.shape):
            if (site := access.site) and (site, access.array.name, axis) in checks:
                if ir.find(index[axis], ir.Load):  # a second read could give another value
                    held = ir.Var(f"checked {len(messages)}", ir.INDEX)
                    found.append(ir.Let(held, index[axis]))
                    index[axis] = held
                unsigned = (ir.Cast(side, np.dtype(np.uint64)) for side in (index[axis], extent))
                outside = apply("greater_equal", *unsigned)
                text = (
                    f"{site.file}:{site.line}: in {program.name}: an index was out of range for "
                    f"{spell_axis(access, axis)}"
                )
                text += _origin(access.index[axis], definitions)
                found.append(failure(outside, label, BoundsError, text))
        return attrs.evolve(access, index=tuple(index))

    def iteration(body: ir.Body, label: str) -> ir.Body:
        guarded = block(body, label)
        return (ir.Block(label, guarded),) if label in escapes(guarded) else guarded

    def block(body: ir.Body, label: str) -> ir.Body:
        result: list[ir.Stmt] = []

        def own(part: Any) -> Any:
            return ir.rewrite(part, lambda node: guarded_access(result, label, node))

        for statement in body:
            for uniform, text in overflows:
                if (when := evaluates(ir.operands(statement), uniform, {})) != FALSE:
                    result.append(failure(own(when), label, RangeError, text))
            row = traits(statement)
            if isinstance(statement, ir.If) and isinstance(fail := (*statement.then, 0)[0], Fail):
                origin = _origin(statement.condition, definitions) * (fail.error is BoundsError)
                text = fail.message + origin
                result.append(failure(own(statement.condition), label, fail.error, text))
            elif isinstance(statement, ir.Parallel):
                inner = f"abandon {next(labels)}"
                result.append(ir.Parallel(own(statement.axes), iteration(statement.body, inner)))
            elif row.bodies:
                parts = {name: own(getattr(statement, name)) for name in row.operands}
                parts |= {name: block(getattr(statement, name), label) for name in row.bodies}
                result.append(attrs.evolve(statement, **parts))
            else:
                result.append(own(statement))
        return tuple(result)

    labels = itertools.count(1)
    body = iteration(program.body, "abandon kernel")
    arrays, uniforms = (*program.arrays, FAULT), (*program.uniforms, FIRST_CODE)
    guarded = attrs.evolve(program, arrays=arrays, uniforms=uniforms, body=body)
    return checked(guarded, "guard"), tuple(messages)
