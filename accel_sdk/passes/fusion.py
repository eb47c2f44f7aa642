"""Loop fusion, scalar replacement and inlining of producers. None changes any arithmetic."""

import collections
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis import cost, dependence
from accel_sdk.ir.analysis.effects import variables
from accel_sdk.ir.analysis.references import Reference, by_array, references
from accel_sdk.ir.tree import size, statements, substitute

_LARGEST_INLINED = 200  # nodes


def indices(axes: tuple[ir.Range, ...]) -> tuple[ir.Var, ...]:
    return tuple(axis.index for axis in axes)


def extents(loop: ir.Parallel, uniforms: Mapping[str, Any]) -> list[int | None]:
    return [ir.trips(axis, uniforms) for axis in loop.axes]


def split_axes(loop: ir.Parallel, depth: int) -> ir.Parallel:
    """The same loop, with all but its first `depth` axes in a nested one."""
    if len(loop.axes) == depth:
        return loop
    return ir.Parallel(loop.axes[:depth], (ir.Parallel(loop.axes[depth:], loop.body),))


@attrs.frozen(eq=False, slots=False)
class Footprint:
    """What some loops read and write."""

    body: ir.Body

    @functools.cached_property
    def uses(self) -> dict[str, list[Reference]]:
        return by_array(references(self.body, read_only=True))

    def conflict(self, earlier: Sequence[Self], depth: int) -> str | None:
        """An array through which an iteration of `earlier` could affect another here.

        All have the same outer `depth` loops.
        """
        for name, uses in self.uses.items():
            before = (use for each in earlier for use in each.uses.get(name, ()))
            if any(dependence.is_carried(a, b, depth) for a in before for b in uses):
                return name
        return None


def on_axes(loop: ir.Parallel, axes: tuple[ir.Range, ...]) -> ir.Parallel:
    """The same loop, over other axes that have the same extents."""
    same = dict(zip(indices(loop.axes), indices(axes), strict=True))
    return ir.Parallel(axes, substitute(loop.body, same))


def stops(a: ir.Parallel, b: ir.Parallel) -> list[tuple[ir.Expr, ir.Expr]]:
    """What has to be equal for two loops to share their outer axes."""
    return [(x.stop, y.stop) for x, y in zip(a.axes, b.axes, strict=False)]


def concatenate(
    first: ir.Body,
    second: ir.Body,
    uniforms: Mapping[str, Any],
    equal: list[tuple[ir.Expr, ir.Expr]],
) -> ir.Body:
    """One body after the other, with the nested loops that meet there fused if they can be.

    It adds to `equal` the pairs of values that it has relied on being so.
    """
    match first[-1:], second:
        case (ir.Parallel() as a,), (ir.Parallel() as b, *rest):
            if None not in (sizes := extents(a, uniforms)) and sizes == extents(b, uniforms):
                relied, b = stops(a, b), on_axes(b, a.axes)
                if not Footprint((b,)).conflict([Footprint((a,))], len(a.axes)):
                    equal += relied
                    fused = ir.Parallel(a.axes, concatenate(a.body, b.body, uniforms, equal))
                    return (*first[:-1], fused, *rest)
    return first + second


def scalar_replace(body: ir.Body, temporaries: Collection[str]) -> ir.Body:
    """Holds in a variable each of the `temporaries` that an iteration uses one element of."""
    if not temporaries:
        return body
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
            if name in temporaries and len(rest) + 1 == uses[name]
            if set(first) == set(own) and all(index == first for index in rest)
        }
        nested = tuple(s for s in statements(loop.body) if isinstance(s, ir.Parallel | ir.Reduce))
        held -= {array.name for array in ir.written(nested)}  # these may assign no outer variable
        result, undeclared = list[ir.Stmt](), set(held)
        for statement, accesses in zip(loop.body, touched, strict=True):
            new = {a.array: None for a in accesses if a.array.name in undeclared}
            undeclared -= {array.name for array in new}
            if any(access.array.name in held for access in accesses):
                statement = ir.rewrite(statement, lambda node: _held(node, held))
            for variable in map(_variable, new):
                match statement:
                    case ir.Assign(var, value) if var == variable and var not in variables(value):
                        statement = ir.Let(var, value)
                    case _:
                        result.append(ir.Let(variable, ir.Const(variable.dtype.type(0))))
            result.append(visit(statement, own))
        return ir.Parallel(loop.axes, tuple(result))

    return tuple(visit(statement, ()) for statement in body)


def _variable(array: ir.Array) -> ir.Var:
    return ir.Var(f"{array.name} here", array.dtype)


def _held(node: ir.Node, held: Collection[str]) -> ir.Node:
    match node:
        case ir.Load(array) if array.name in held:
            return _variable(array)
        case ir.Store(array, _, value) if array.name in held:
            return ir.Assign(_variable(array), value)
    return node


def inline_producer(producer: ir.Parallel, consumer: ir.Body) -> tuple[ir.Array, ir.Body] | None:
    """The one array that `producer` fills, and `consumer` computing it where it read it.

    None if that would evaluate an element for several iterations, or a costly one several times.
    """
    if (store := _as_one_store(producer)) is None:
        return None
    loads = [r for r in references(consumer, read_only=True) if r.access.array == store.array]
    costly = any(map(cost.is_costly, ir.walk(store.value)))
    if not loads or not all(map(_is_elementwise, loads)) or (costly and len(loads) > 1):
        return None
    if ir.written(consumer) & {access.array for access in ir.accesses(store)}:
        return None

    def rule(node: ir.Node) -> Any:
        if isinstance(node, ir.Load) and node.array == store.array:
            return substitute(store.value, dict(zip(store.index, node.index, strict=True)))
        return node

    return store.array, ir.rewrite(consumer, rule)


def _as_one_store(loop: ir.Parallel) -> ir.Store | None:
    if sum(isinstance(statement, ir.Store) for statement in loop.body) != 1:
        return None
    values: dict[ir.Var, ir.Expr] = {}
    for statement in loop.body:
        if not isinstance(statement, ir.Let | ir.Assign | ir.Store):
            return None
        value = substitute(statement.value, values)
        if size(value) > _LARGEST_INLINED:
            return None
        if isinstance(statement, ir.Store):
            plain = statement is loop.body[-1] and statement.index == indices(loop.axes)
            reread = any(access.array == statement.array for access in ir.accesses(value))
            return attrs.evolve(statement, value=value) if plain and not reread else None
        values[statement.var] = value
    return None


def _is_elementwise(load: Reference) -> bool:
    """Whether its subscripts are just the indices of the loops around it."""
    subscripts = {load.subscripts.get(axis) for axis in range(len(load.access.index))}
    return None not in subscripts and subscripts == {level.index for level in load.levels}
