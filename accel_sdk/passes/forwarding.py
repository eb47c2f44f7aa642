"""Store-to-load forwarding, which C compilers often miss in a loop that they are to vectorise."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis.effects import Element
from accel_sdk.passes.pipeline import Context, rewrites


def _differ(a: tuple[ir.Expr, ...], b: tuple[ir.Expr, ...]) -> bool:
    return any(x != y and type(x) is type(y) is ir.Const for x, y in zip(a, b, strict=True))


@rewrites(ir.Parallel)
def forward_stores(loop: ir.Parallel, context: Context) -> ir.Parallel | None:
    """In a loop of straight-line code, a load of what it has just stored takes that value."""
    if not all(isinstance(each, ir.Let | ir.Store) for each in loop.body):
        return None
    if ir.find(loop.body, ir.Sample):  # its load stands for a whole texture
        return None
    body: list[Any] = []
    stored: dict[Element, int] = {}  # where in `body`, for each element that still has that value
    held: dict[int, ir.Let] = {}

    def rule(node: Any) -> Any:
        if type(node) is not ir.Load or (at := stored.get((node.array, node.index))) is None:
            return node
        fresh = ir.Let(context.names.var(f"{node.array.name} stored", node.dtype), body[at].value)
        return held.setdefault(at, fresh).var

    for statement in loop.body:
        body.append(statement := ir.rewrite(statement, rule))
        if isinstance(statement, ir.Store):
            array, index = statement.array, statement.index
            stored = {k: at for k, at in stored.items() if k[0] != array or _differ(k[1], index)}
            if not ir.find(index, ir.Load) and array.dtype != "f2":
                stored[array, index] = len(body) - 1
    for at, let in sorted(held.items(), reverse=True):
        body[at : at + 1] = let, attrs.evolve(body[at], value=let.var)
    return ir.Parallel(loop.axes, tuple(body)) if held else None
