"""Finds the matrix product in a loop, however it is indexed, so that backends can block it.

A convolution is one too: its left factor merely takes more work to index.
"""

from typing import Any, get_args

import attrs

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.analysis.effects import assigned, written
from accel_sdk.ir.tree import children, find

_PURE = (ir.Let, ir.Assign, ir.If, ir.Range, *get_args(ir.Expr))


@attrs.frozen
class Factor:
    """An element of one of a `Contraction`'s two matrices: `value`, once `setup` has run."""

    setup: ir.Body
    value: ir.Expr


@attrs.frozen
class Contraction:
    """A parallel loop that is a matrix product, taken apart.

    For each index of `rows` and `columns`, `total` is the sum of `left * right` over `depth`.
    `left` uses none of `columns`, and `right` none of `rows`. `finish` is the rest of the
    iteration, which uses `total`. All axes run from 0 to a stop that the host knows.
    """

    rows: tuple[ir.Range, ...]
    columns: tuple[ir.Range, ...]
    depth: tuple[ir.Range, ...]
    left: Factor
    right: Factor
    total: ir.Var
    finish: ir.Body


def contraction(loop: ir.Parallel) -> Contraction | None:
    """The loop as a matrix product, or `None` if it is not one.

    It may be indexed in any way, so a convolution counts.
    """
    return found if isinstance(found := _matched(loop), Contraction) else None


def batched(loop: ir.Parallel) -> tuple[tuple[ir.Range, ...], Contraction] | None:
    """The fewest leading axes for each iteration of which the others are a matrix product."""
    for count in range(1, len(loop.axes) - 1):
        batch, rest = loop.axes[:count], ir.Parallel(loop.axes[count:], loop.body)
        if all(map(_from_zero, batch)) and (product := contraction(rest)):
            return batch, product
    return None


def obstacle(loop: ir.Parallel) -> str:
    """Why a loop that sums products of floats is no contraction. It is empty for any other loop."""
    if len(loop.axes) < 2:
        return ""
    if not any(_is_product(term.value) for term in find(loop.body, ir.Yield)):
        updates = (each for inner in find(loop.body, ir.For) for each in find(inner, ir.Assign))
        in_order = any(_adds_product(each) for each in updates)
        return "a `range` loop adds its terms in order: write `sum(...)`" if in_order else ""
    if find(loop.body, ir.Exit):
        return "it has a guard or an early exit"
    return found if isinstance(found := _matched(loop), str) else ""


def _is_product(term: ir.Expr) -> bool:
    return isinstance(term, ir.Apply) and term.op == "multiply" and term.dtype.kind == "f"


def _adds_product(update: ir.Assign) -> bool:
    match update.value:
        case ir.Apply("add", (total, ir.Apply(args=(ir.Load(), ir.Load())) as term)):
            return total == update.var and _is_product(term)
    return False


def _matched(loop: ir.Parallel) -> Contraction | str:
    sums = [(n, each) for n, each in enumerate(loop.body) if isinstance(each, ir.Reduce)]
    if not sums or (summed := _summed(sums[0][1])) is None or not _is_product(summed[2]):
        return "its first reduction is not a plain sum of products"
    (at, reduce), (depth, inside, term) = sums[0], summed
    before, after = loop.body[:at], loop.body[at + 1 :]
    setup = before + inside
    if not all(map(_from_zero, loop.axes + depth)):
        return "a range does not run from 0 to a length that is known before the kernel starts"
    if len(find(setup, object)) != len(find(setup, *_PURE)):
        return "its factors need a loop or a store"
    if written(after) & {load.array for load in find((setup, term), ir.Load)}:
        return "it writes to an array that it multiplies"
    if find(after, ir.Atomic):
        return "it has an atomic"
    factors = [_slice(setup, value) for value in children(term)]
    for left, right in (factors, factors[::-1]):
        in_left, in_right = (_uses(factor, loop.axes) for factor in (left, right))
        split = in_right.index(True) if any(in_right) else 0
        if split and any(in_left) and not any(in_left[split:]):
            rows, columns = loop.axes[:split], loop.axes[split:]
            return Contraction(rows, columns, depth, left, right, reduce.var, before + after)
    return "its indices do not divide into rows for one factor and columns for the other"


def _summed(reduce: ir.Reduce) -> tuple[tuple[ir.Range, ...], ir.Body, ir.Expr] | None:
    """The axes, statements and term of a sum, or of sums that are nested with nothing between."""
    match reduce.op, reduce.body:
        case "add", (*before, ir.Reduce(var) as inner, ir.Yield(value)) if value == var:
            nested = _summed(inner)
            return nested and (reduce.axes + nested[0], (*before, *nested[1]), nested[2])
        case "add", (*before, ir.Yield(value)):
            return reduce.axes, tuple(before), value
    return None


def _from_zero(axis: ir.Range) -> bool:
    return axis.start == ir.index(0) and isinstance(axis.stop, ir.Const | ir.Uniform)


def _slice(body: ir.Body, value: Any) -> Factor:
    """`value`, with only the statements of `body` that it needs."""
    needed, kept = set(find(value, ir.Var)), []
    for statement in reversed(body):
        declared = {statement.var} if isinstance(statement, ir.Let) else set()
        if needed & (declared | assigned(statement)):
            needed |= set(find(statement, ir.Var))
            kept.append(statement)
    return Factor(tuple(reversed(kept)), value)


def _uses(factor: Factor, axes: tuple[ir.Range, ...]) -> list[bool]:
    used = set(find((factor.setup, factor.value), ir.Var))
    return [axis.index in used for axis in axes]
