"""Walking and rewriting the IR, and the questions that several passes ask of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar, get_args, overload

import attrs

from accel_sdk.ir import nodes as ir

Tree: TypeAlias = "ir.Node | tuple[Tree, ...]"
T = TypeVar("T")

_BRANCHES = {*get_args(ir.Node), tuple}
_GUESSED_TRIPS = 32


def _parts(node: ir.Node) -> dict[str, Tree]:
    values = ((name, getattr(node, name)) for name in node.__match_args__)
    return {name: value for name, value in values if type(value) in _BRANCHES}


def children(tree: Tree) -> list[ir.Node]:
    """The nodes directly inside `tree`, in order."""
    parts = tree if isinstance(tree, tuple) else _parts(tree).values()
    return [node for part in parts for node in (part if isinstance(part, tuple) else (part,))]  # type: ignore[misc]


def walk(tree: Tree) -> Iterator[ir.Node]:
    """Every node, operands before the nodes that use them."""
    backwards, pending = [], [tree]
    while pending:
        if isinstance(node := pending.pop(), tuple):
            pending += node
            continue
        backwards.append(node)
        for name in node.__match_args__:  # not through `_parts`, as every pass spends most here
            if type(part := getattr(node, name)) in _BRANCHES:
                pending.append(part)
    return reversed(backwards)


@overload
def find(tree: Tree, kind: type[T], /) -> list[T]: ...
@overload
def find(tree: Tree, *kinds: type) -> list[Any]: ...
def find(tree: Tree, *kinds: type) -> list[Any]:
    """Every node of these classes, at any depth."""
    return [node for node in walk(tree) if isinstance(node, kinds)]


def accesses(tree: Tree) -> list[ir.Access]:
    """Every load, store and atomic."""
    return [node for node in walk(tree) if isinstance(node, ir.Access)]


def written(tree: Tree) -> set[ir.Array]:
    """The arrays that a store or an atomic changes."""
    return {access.array for access in accesses(tree) if not isinstance(access, ir.Load)}


def assigned(tree: Tree) -> set[ir.Var]:
    """The variables that change after their declaration."""
    return {assign.var for assign in find(tree, ir.Assign)}


def rewrite(tree: Any, rule: Callable[[Any], Any]) -> Any:
    """Applies `rule` to every node, bottom up. A statement may become a tuple of statements."""
    if isinstance(tree, tuple):
        results = (rewrite(item, rule) for item in tree)
        return tuple(item for r in results for item in (r if isinstance(r, tuple) else (r,)))
    parts = {name: rewrite(part, rule) for name, part in _parts(tree).items()}
    return rule(attrs.evolve(tree, **parts))


def replace(tree: Any, old: ir.Node, new: ir.Node) -> Any:
    """Puts `new` wherever `old` is."""
    return rewrite(tree, lambda node: new if node == old else node)


def operands(statement: ir.Stmt) -> tuple[ir.Expr, ...]:
    """The expressions that a statement evaluates itself, its nested bodies aside."""
    match statement:
        case ir.Let(_, value) | ir.Assign(_, value) | ir.Yield(value) | ir.If(value):
            return (value,)
        case ir.Store(index=index, value=value) | ir.Atomic(index=index, value=value):
            return (value, *index)
        case ir.For(axis):
            return (axis.start, axis.stop)
        case ir.Parallel(axes=axes) | ir.Reduce(axes=axes):
            return tuple(bound for axis in axes for bound in (axis.start, axis.stop))
    return ()


def known(expr: ir.Expr, uniforms: Mapping[str, Any]) -> int | None:
    """The value of an integer that the host knows."""
    match expr:
        case ir.Const(value):
            return int(value)
        case ir.Uniform(name):
            return int(uniforms[name])
    return None


def trips(axis: ir.Range, uniforms: Mapping[str, Any]) -> int | None:
    """How often a loop runs, if the host knows."""
    start, stop = known(axis.start, uniforms), known(axis.stop, uniforms)
    return None if start is None or stop is None else max(stop - start, 0)


def estimate_trips(axes: tuple[ir.Range, ...], uniforms: Mapping[str, Any]) -> int:
    """Like `trips` for a nest of loops, with a guess for each that depends on data."""
    counts = (trips(axis, uniforms) for axis in axes)
    return math.prod(_GUESSED_TRIPS if count is None else count for count in counts)
