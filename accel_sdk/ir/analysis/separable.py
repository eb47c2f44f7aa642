"""Finds the factors of a product that are plain elements at a row's offset plus a term's."""

from collections.abc import Sequence

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.analysis.contraction import Factor
from accel_sdk.ir.analysis.effects import variables
from accel_sdk.ir.tree import size, substitute

_LARGEST = 400  # nodes


def separable(
    factor: Factor, rows: Sequence[ir.Range], depth: Sequence[ir.Range]
) -> ir.Load | None:
    """The factor as one load, if each index is a function of `rows` plus one of `depth`."""
    load = factor.value
    for statement in reversed(factor.setup):
        if not isinstance(statement, ir.Let) or size(load) > _LARGEST:
            return None
        load = substitute(load, {statement.var: statement.value})
    groups = [{axis.index for axis in axes} for axes in (rows, depth)]

    def moves(expr: ir.Expr) -> list[bool]:
        return [not group.isdisjoint(variables(expr)) for group in groups]

    def is_sum(expr: ir.Expr) -> bool:
        match expr:
            case _ if not all(moves(expr)):
                return True
            case ir.Apply("add" | "subtract", (a, b), ir.INDEX):
                return is_sum(a) and is_sum(b)
            case ir.Apply("multiply", (a, b), ir.INDEX):
                return any(is_sum(x) and not any(moves(y)) for x, y in ((a, b), (b, a)))
        return False

    return load if isinstance(load, ir.Load) and all(map(is_sum, load.index)) else None
