"""Rewrites of the IR that join the loops of two kernels. None changes any arithmetic."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs

from accel_sdk import ir

_LARGEST_INLINED = 200  # nodes


def substituted(tree: Any, values: Mapping[Any, ir.Expr]) -> Any:
    """`tree` with other expressions for some of its variables."""
    return ir.rewrite(tree, lambda node: values.get(node, node) if type(node) is ir.Var else node)


def indices(axes: tuple[ir.Range, ...]) -> tuple[ir.Var, ...]:
    return tuple(axis.index for axis in axes)


def has_loops(body: ir.Body) -> bool:
    return bool(ir.find(body, ir.Parallel, ir.Reduce, ir.For, ir.Loop))


def extents(loop: ir.Parallel, uniforms: Mapping[str, Any]) -> list[int | None]:
    return [ir.trips(axis, uniforms) for axis in loop.axes]


def rows(loop: ir.Parallel, depth: int) -> ir.Parallel:
    """The same loop, with all but its first `depth` axes in a nested one."""
    if len(loop.axes) == depth:
        return loop
    return ir.Parallel(loop.axes[:depth], (ir.Parallel(loop.axes[depth:], loop.body),))


@attrs.define
class Footprint:
    """The indices at which some code reads or writes each array, and the arrays that it writes."""

    at: dict[str, set[tuple[ir.Expr, ...]]] = attrs.Factory(dict)
    written: set[str] = attrs.Factory(set)

    @classmethod
    def of(cls, body: ir.Body) -> Footprint:
        footprint = cls()
        for access in ir.accesses(body):
            footprint.at.setdefault(access.array.name, set()).add(access.index)
            if not isinstance(access, ir.Load):
                footprint.written.add(access.array.name)
        return footprint

    def add(self, other: Footprint) -> None:
        for name, places in other.at.items():
            self.at.setdefault(name, set()).update(places)
        self.written |= other.written

    def crossing(self, other: Footprint, axes: tuple[ir.Range, ...]) -> str | None:
        """An array through which one iteration of `axes` here could affect another there."""
        for name in other.at:
            if name in self.at and (name in self.written or name in other.written):
                columns = [
                    set(column) for column in zip(*self.at[name], *other.at[name], strict=True)
                ]
                if any({index} not in columns for index in indices(axes)):
                    return name
        return None


def followed(first: ir.Body, second: ir.Body, uniforms: Mapping[str, Any]) -> ir.Body:
    """One body after the other, with the nested loops that meet there joined if they can be."""
    match first[-1:], second:
        case (ir.Parallel() as a,), (ir.Parallel() as b, *rest):
            if None not in (sizes := extents(a, uniforms)) and sizes == extents(b, uniforms):
                body = substituted(b.body, dict(zip(indices(b.axes), indices(a.axes), strict=True)))
                if not Footprint.of(a.body).crossing(Footprint.of(body), a.axes):
                    joined = ir.Parallel(a.axes, followed(a.body, body, uniforms))
                    return (*first[:-1], joined, *rest)
    return first + second


def in_registers(body: ir.Body, spent: Collection[str]) -> ir.Body:
    """Holds in a variable each of the `spent` arrays that an iteration uses one element of."""
    uses = collections.Counter(access.array.name for access in ir.accesses(body))

    def visit(loop: ir.Stmt, outer: tuple[ir.Var, ...]) -> ir.Stmt:
        if not isinstance(loop, ir.Parallel):
            return loop
        own, places = outer + indices(loop.axes), collections.defaultdict(list)
        touched = [ir.accesses(statement) for statement in loop.body]
        for access in (access for each in touched for access in each):
            places[access.array.name].append(access.index)
        held = {
            name
            for name, (first, *rest) in places.items()
            if name in spent and len(rest) + 1 == uses[name]
            if set(first) == set(own) and all(index == first for index in rest)
        }
        nested = tuple(ir.find(loop.body, ir.Parallel, ir.Reduce))
        held -= {array.name for array in ir.written(nested)}  # these may assign no outer variable
        result, undeclared = list[ir.Stmt](), set(held)
        for statement, accesses in zip(loop.body, touched, strict=True):
            new = {a.array: None for a in accesses if a.array.name in undeclared}
            undeclared -= {array.name for array in new}
            statement = ir.rewrite(statement, lambda node: _held(node, held)) if held else statement
            for variable in map(_variable, new):
                match statement:
                    case ir.Assign(var, value) if var == variable and var not in ir.find(
                        value, ir.Var
                    ):
                        statement = ir.Let(var, value)
                    case _:
                        result.append(ir.Let(variable, ir.Const(variable.dtype.type(0))))
            result.append(visit(statement, own))
        return ir.Parallel(loop.axes, tuple(result))

    return tuple(visit(statement, ()) for statement in body) if spent else body


def _variable(array: ir.Array) -> ir.Var:
    return ir.Var(f"{array.name} here", array.dtype)


def _held(node: ir.Node, held: Collection[str]) -> ir.Node:
    match node:
        case ir.Load(array) if array.name in held:
            return _variable(array)
        case ir.Store(array, _, value) if array.name in held:
            return ir.Assign(_variable(array), value)
    return node


def inlined(producer: ir.Parallel, consumer: ir.Body) -> tuple[ir.Array, ir.Body] | None:
    """The one array that `producer` fills, and `consumer` computing it where it read it.

    None if that would evaluate an element for several iterations, or a costly one several times.
    """
    if (store := _as_one_store(producer)) is None:
        return None
    loads = list(_loads(consumer, store.array, ()))
    calls = ir.find(store.value, ir.Apply)
    costly = any(ir.PRIMITIVES[call.op].ulp or call.op == "random_bits" for call in calls)
    if not loads or not all(loads) or (costly and len(loads) > 1):
        return None
    if ir.written(consumer) & {access.array for access in ir.accesses(store)}:
        return None

    def rule(node: ir.Node) -> Any:
        if isinstance(node, ir.Load) and node.array == store.array:
            return substituted(store.value, dict(zip(store.index, node.index, strict=True)))
        return node

    return store.array, ir.rewrite(consumer, rule)


def _as_one_store(loop: ir.Parallel) -> ir.Store | None:
    values: dict[ir.Var, ir.Expr] = {}
    for statement in loop.body:
        if not isinstance(statement, ir.Let | ir.Assign | ir.Store):
            return None
        value = substituted(statement.value, values)
        if len(ir.find(value, object)) > _LARGEST_INLINED:
            return None
        if isinstance(statement, ir.Store):
            plain = statement is loop.body[-1] and statement.index == indices(loop.axes)
            reread = any(access.array == statement.array for access in ir.accesses(value))
            return attrs.evolve(statement, value=value) if plain and not reread else None
        values[statement.var] = value
    return None


def _loads(body: ir.Body, array: ir.Array, around: tuple[ir.Var | None, ...]) -> Iterator[bool]:
    """For each load from `array`, whether every iteration around it has an element of its own."""
    for statement in body:
        for load in ir.find(ir.operands(statement), ir.Load):
            if load.array == array:
                yield set(load.index) == set(around)
        match statement:
            case ir.Parallel(axes, inner) | ir.Reduce(axes=axes, body=inner):
                yield from _loads(inner, array, around + indices(axes))
            case ir.For(axis, inner):
                yield from _loads(inner, array, (*around, axis.index))
            case ir.Loop(inner):
                yield from _loads(inner, array, (*around, None))
            case ir.If(_, then, otherwise):
                yield from _loads(then + otherwise, array, around)
            case ir.Block(_, inner):
                yield from _loads(inner, array, around)
