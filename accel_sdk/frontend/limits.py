"""How large a kernel may be. Within these, no later pass or compiler runs out of stack or time."""

from collections.abc import Callable, Iterable
from typing import Any

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.ir.analysis.cost import nbytes

MAX_TERMS = 20_000  # names, constants and operations, with helpers inlined
MAX_DEPTH = 128  # of statements and expressions, one inside another
MAX_AXES = 24  # of parallel loops and reductions, one inside another
MAX_CALL_DEPTH = 16
MAX_RANK = 16
MAX_UNROLLED = 256  # iterations of a loop that has to be written out
MAX_VALUE = 4096  # elements of a local array, items of a tuple, or terms of a host expression
MAX_LOCAL_BYTES = 1 << 20  # of all local arrays, which live on a thread's stack


class Refusal(Exception):
    """Something that the language lacks. The translator adds where it stands."""


def _check(root: Any, parts: Callable[[Any], Iterable[Any]], most: float, what: str) -> None:
    """Walks no further than the limits, since shared parts can make a tree of any size."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        if (count := count + 1) > most:
            raise Refusal(f"{what} has more than {most} parts: use a loop")
        if depth > MAX_DEPTH:
            raise Refusal(f"{what} is nested more than {MAX_DEPTH} deep: split it up")
        pending += ((part, depth + 1) for part in parts(node))


def check_tuple(value: tuple[Any, ...]) -> None:
    _check(value, lambda item: item if isinstance(item, tuple) else (), MAX_VALUE, "this tuple")


def check_formula(formula: formulas.Formula) -> None:
    _check(formula, formulas.parts, MAX_VALUE, "this expression of scalars")


def check_body(body: ir.Body) -> None:
    _check(body, ir.children, float("inf"), "this kernel")
    if _axes(body) > MAX_AXES:
        raise Refusal(f"more than {MAX_AXES} parallel or reduced axes are nested here: merge some")
    held = sum(nbytes(local.array) for local in ir.find(body, ir.Local))
    if held > MAX_LOCAL_BYTES:
        raise Refusal(
            f"the local arrays take {held:,} bytes together, but the limit is {MAX_LOCAL_BYTES:,}: "
            "reuse one"
        )


def _axes(tree: Any) -> int:
    own = len(tree.axes) if isinstance(tree, ir.Parallel | ir.Reduce) else 0
    inner = (part for part in ir.children(tree) if isinstance(part, ir.Stmt))
    return own + max(map(_axes, inner), default=0)
