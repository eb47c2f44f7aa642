"""How long loops are, how large arrays are, and roughly how much work a piece of IR is."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.analysis.tracing import Symbol
from accel_sdk.ir.primitives import PRIMITIVES
from accel_sdk.ir.tree import axes, bodies, find, operands, traits

_GUESSED_TRIPS = 32  # of a loop whose length depends on data
_DIVISIONS = "divide", "sqrt", "fmod", "remainder", "floor_divide"
_CALL_COST = 8  # of a library function, where a load or an addition is 1


def known(expr: ir.Expr, uniforms: Mapping[str, Any]) -> int | None:
    """The value of an integer `Const` or `Uniform`, or `None` for any other expression."""
    if type(expr) is ir.Uniform:
        value = uniforms[expr.name]
        return value if type(value) is Symbol else int(value)  # type: ignore[return-value]
    return int(expr.value) if type(expr) is ir.Const else None


def _bound(expr: ir.Expr, uniforms: Mapping[str, Any]) -> int | None:
    """Also of a range that a pass has moved to start from 0."""
    match expr:
        case ir.Apply("subtract", (ir.Apply("maximum", (stop, start)), same)) if start == same:
            first, end = known(start, uniforms), known(stop, uniforms)
            return None if first is None or end is None else max(end - first, 0)
    return known(expr, uniforms)


def trips(axis: ir.Range, uniforms: Mapping[str, Any]) -> int | None:
    """How many iterations `axis` has for these uniforms, or `None` if the host cannot tell."""
    start, stop = _bound(axis.start, uniforms), _bound(axis.stop, uniforms)
    return None if start is None or stop is None else max(stop - start, 0)


def is_on_host(axis: ir.Range) -> bool:
    """Whether the host knows how often a loop runs."""
    return trips(axis, collections.defaultdict(int)) is not None


def constant_trips(axis: ir.Range) -> int | None:
    """How often a loop runs, if that is the same for all arguments."""
    literal = isinstance(axis.start, ir.Const) and isinstance(axis.stop, ir.Const)
    return trips(axis, {}) if literal else None


def estimate_trips(
    axes: tuple[ir.Range, ...], uniforms: Mapping[str, Any], guess: int = _GUESSED_TRIPS
) -> int:
    """Like `trips` for a nest of loops, with a guess for each that depends on data."""
    total = 1
    for axis in axes:
        total *= guess if (count := trips(axis, uniforms)) is None else count
    return total


def extents(array: ir.Array) -> list[int]:
    """The shape of an array that a program declares itself."""
    return [known(extent, {}) or 0 for extent in array.shape]


def nbytes(array: ir.Array) -> int:
    return math.prod(extents(array)) * array.dtype.itemsize


def is_costly(node: ir.Node) -> bool:
    """Whether it is a function that takes many instructions."""
    return isinstance(node, ir.Apply) and bool(PRIMITIVES[node.op].ulp or node.op == "random_bits")


def arithmetic(body: ir.Body) -> int:
    """Roughly the time that its operations take, subscripts aside. An addition takes 1."""
    subscripts = tuple(each.index for each in find(body, ir.Load, ir.Store, ir.Atomic))
    calls = collections.Counter(find(body, ir.Apply))
    calls.subtract(find(subscripts, ir.Apply))
    weights = (
        4 * _CALL_COST if is_costly(c) else 4 if c.op in _DIVISIONS else 1 for c in calls.elements()
    )
    return sum(weights)


def _is_fmod(node: ir.Expr) -> bool:
    divides = isinstance(node, ir.Apply) and node.op in ("fmod", "remainder", "floor_divide")
    return divides and node.dtype.kind == "f"


def loop_bounds(body: ir.Body) -> list[str]:
    """The uniforms that `operations` and `trips` may read."""
    ends = tuple((axis.start, axis.stop) for axis in find(body, ir.Range))
    return list(dict.fromkeys(end.name for end in find(ends, ir.Uniform)))


def operations(
    body: ir.Body, guess: int = _GUESSED_TRIPS, remainder: int = 1
) -> Callable[[Mapping[str, Any]], int]:
    """Roughly how many simple operations `body` takes, as a function of the uniforms.

    A loop whose length depends on data is taken to run `guess` times, and the remainder of
    two floats to take `remainder` operations.
    """
    fixed, loops, pending = 1, [], list(body)
    while pending:
        statement = pending.pop()
        for node in find(operands(statement), ir.Apply, ir.Load):
            fixed += _CALL_COST if is_costly(node) else remainder if _is_fmod(node) else 1
        inner: ir.Body = sum(bodies(statement), ())
        if traits(statement).is_loop:
            loops.append((tuple(axes(statement)), operations(inner, guess, remainder)))
        else:
            pending += inner

    def count(uniforms: Mapping[str, Any]) -> int:
        total = fixed
        for ranges, each in loops:
            total += (estimate_trips(ranges, uniforms, guess) if ranges else guess) * each(uniforms)
        return total

    return count
