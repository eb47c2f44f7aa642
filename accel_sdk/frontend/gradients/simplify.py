"""Tidies what the sweeps wrote, so that the schedules find the forms that they know."""

import collections
from collections.abc import Collection
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Place, Writer, empty_sum, reads, writes
from accel_sdk.frontend.gradients.liveness import first_writes
from accel_sdk.frontend.interface import HostCall
from accel_sdk.ir.analysis.effects import declarations
from accel_sdk.ir.markers import Clear, Rule, Temporary
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, size, statements, substitute, traits

_LARGEST = 32  # nodes of a value that is written where it is used


def _folded(node: Any) -> Any:
    """Only what changes no bit."""
    if isinstance(node, ir.Select) and isinstance(node.condition, ir.Const):
        return node.then if node.condition.value else node.otherwise
    if not isinstance(node, ir.Apply) or node.args[0].dtype.kind != "f":
        return node
    if node.dtype == ir.BOOL:
        known = [arg.value for arg in node.args if isinstance(arg, ir.Const)]
        is_known = len(known) == len(node.args)
        return ir.Const(ir.PRIMITIVES[node.op].numpy(*known)) if is_known else node
    one = ir.Const(node.dtype.type(1))
    match node.op, node.args:
        case "add", (first, value) if first == empty_sum(node.dtype):
            return value
        case "add", (value, second) if second == empty_sum(node.dtype):
            return value
        case "multiply", (first, value) if first == one:
            return value
        case "multiply" | "power", (value, second) if second == one:
            return value
        case "power", (value, ir.Const(2)):
            return apply("multiply", value, value)
        case "negative", (ir.Const(value),):
            return ir.Const(-value)
    return node


def _in_operands(statement: Any, rule: Any) -> Any:
    own = {name: ir.rewrite(getattr(statement, name), rule) for name in traits(statement).operands}
    return attrs.evolve(statement, **own) if own else statement


def _in_bodies(statement: Any, rule: Any) -> Any:
    own = {name: rule(getattr(statement, name)) for name in traits(statement).bodies}
    return attrs.evolve(statement, **own) if own else statement


def single_assignment(out: Writer, body: ir.Body, keep: Collection[Place]) -> ir.Body:
    """A new name at each assignment, for the variables that only their own block assigns."""
    assigns = collections.Counter(x.var for x in statements(body) if isinstance(x, ir.Assign))
    changing = out.w.b.mutable.difference(declarations(body))

    def block(body: ir.Body, outer: dict[Any, ir.Expr]) -> ir.Body:
        own = collections.Counter(x.var for x in body if isinstance(x, ir.Assign))
        values, result, plain = dict(outer), list[ir.Stmt](), set[ir.Var]()

        def current(node: Any) -> Any:
            return values.get(node, node) if type(node) is ir.Var else _folded(node)

        for statement in body:
            statement = _in_bodies(_in_operands(statement, current), lambda x: block(x, values))
            if isinstance(statement, ir.Let) and statement.var not in keep:
                is_plain = own[statement.var] == assigns[statement.var]
                (plain if is_plain else changing).add(statement.var)
            if not isinstance(statement, ir.Let | ir.Assign) or statement.var not in plain:
                result.append(statement)
                continue
            var, value = statement.var, statement.value
            if isinstance(value, ir.Const | ir.Uniform | ir.Var) and value not in changing:
                values[var] = value
            elif assigns[var] or var in out.w.b.mutable:
                values[var] = out.let(result, var.name, value)
            else:
                result.append(statement)
        return tuple(result)

    return block(body, {})


def inline(body: ir.Body, keep: Collection[Place]) -> ir.Body:
    """Writes a float that is used once in its own block where it is used."""
    mentions = collections.Counter(ir.find(body, ir.Var))

    def block(body: ir.Body) -> ir.Body:
        result, pending = list[Any](), dict[ir.Var, int]()

        def taken(node: Any) -> Any:
            if type(node) is not ir.Var or node not in pending:
                return _folded(node)
            at = pending.pop(node)
            value, result[at] = result[at].value, None
            return value

        for statement in body:
            statement = _in_bodies(statement, block)
            statement = statement if axes(statement) else _in_operands(statement, taken)
            if changed := writes((statement,)):
                pending = {v: n for v, n in pending.items() if changed.isdisjoint(reads(result[n]))}
            if isinstance(statement, ir.Let) and statement.var.dtype.kind == "f":
                var = statement.var
                if mentions[var] == 2 and var not in keep and size(statement.value) <= _LARGEST:
                    pending[var] = len(result)
            result.append(statement)
        return tuple(filter(None, result))

    return block(body)


def _mentions(statement: ir.Stmt, array: ir.Array) -> bool:
    return array in reads(statement) or array in writes((statement,))


def _storing(statement: ir.Stmt, updates: list[Any]) -> Any:
    stores = {id(x): ir.Store(x.array, x.index, x.value, x.site) for x in updates}
    return ir.rewrite(statement, lambda node: stores.get(id(node), node))


def fuse_clears(out: Writer, body: ir.Body) -> ir.Body:
    """An array whose first use adds to each element once need not be cleared: that use stores."""
    result, cleared = list[ir.Stmt](), list[ir.Array]()
    for statement in body:
        statement = _in_bodies(statement, lambda inner: fuse_clears(out, inner))
        if isinstance(statement, Clear):
            cleared += [statement.array] * (statement.array not in cleared)
            continue
        leaves = bool(ir.find(statement, ir.Exit))
        for array in [each for each in cleared if leaves or _mentions(statement, each)]:
            cleared.remove(array)
            first = [] if leaves else first_writes(out, statement, array)
            if not first or any(
                type(x) is ir.Fetch or getattr(x, "op", "add") != "add" for x in first
            ):
                result.append(Clear(array))
                continue
            statement = _storing(statement, first)
        result.append(statement)
    return *result, *map(Clear, cleared)


def _copy(out: Writer, statement: ir.Stmt) -> tuple[ir.Store, list[ir.Var]] | None:
    """The store and its loops' indices, if all that it does is fill an array with plain values."""
    indices, inner = list[ir.Var](), statement
    while isinstance(inner, ir.Parallel | ir.For) and len(inner.body) == 1:
        indices, inner = indices + [axis.index for axis in axes(inner)], inner.body[0]
    if type(inner) is not ir.Store or not indices or list(inner.index) != indices:
        return None
    is_plain = isinstance(inner.value, ir.Load | ir.Const | ir.Uniform | ir.Var)
    if not is_plain or len(ir.find(inner.value, ir.Load)) > 1 or inner.array in reads(inner):
        return None
    return (inner, indices) if first_writes(out, statement, inner.array) else None


def forward_copies(out: Writer, body: ir.Body) -> ir.Body:
    """Reads what an array was filled from in its place, for as long as neither changes."""
    result, copies = [], dict[ir.Array, tuple[ir.Store, list[ir.Var]]]()

    def original(node: Any) -> Any:
        if type(node) is not ir.Load or node.array not in copies:
            return node
        store, indices = copies[node.array]
        if not all(map(out.is_inside, node.index, node.array.shape)):  # so that it keeps its guard
            return node
        return substitute(store.value, dict(zip(indices, node.index, strict=True)))

    for statement in body:
        changed = writes((statement,))
        copies = {
            array: (store, indices)
            for array, (store, indices) in copies.items()
            if array not in changed and changed.isdisjoint(reads(store))
        }
        if copies and not ir.find(statement, ir.Sample, HostCall, Rule):
            statement = ir.rewrite(statement, original)
        result.append(statement := _in_bodies(statement, lambda x: forward_copies(out, x)))
        if not isinstance(statement, Temporary) and (found := _copy(out, statement)):
            copies[found[0].array] = found
    return tuple(result)
