"""Reverses a loop of any length with a fixed number of copies of its state.

The copies form a stack. To get the state at the start of a turn, it restores the top one and runs
forward, pushing more on the way. They are spaced as in Griewank's binomial schedule, so `s` slots
reverse `s * s / 2` turns while running each at most twice.
"""

from collections.abc import Sequence
from typing import Any

from accel_sdk import ir
from accel_sdk.frontend import numbers
from accel_sdk.frontend.gradients.code import Writer, added
from accel_sdk.frontend.gradients.snapshots import Part
from accel_sdk.ir.primitives import apply

_MOST_COPIES = 200  # of the largest array
FEWEST_SLOTS, _USUAL_SLOTS = 32, 64


def slots(out: Writer, state: Sequence[Part], turns: Any) -> Any:
    """How many to have for a loop with at most so many `turns`, which may be None."""
    b, sizes = out.w.b, [_bytes_now(out, part) for part in state]
    most = max(_MOST_COPIES * max(sizes, default=0) // (sum(sizes) or 1), FEWEST_SLOTS)
    if turns is None or out.depth:
        return min(most, _USUAL_SLOTS)
    root = b.cast(b.apply("sqrt", b.apply("multiply", turns, 2.0)), numbers.INT)
    return b.apply("minimum", b.apply("add", root, 2), most)


def _bytes_now(out: Writer, part: Part) -> int:
    return int(out.w.b.example(part.nbytes(out)))


def _hop(left: ir.Expr, free: ir.Expr) -> ir.Expr:
    """The turns to run before the next copy, when the one wanted is `left` turns away."""
    is_near = apply(
        "less_equal", apply("multiply", left, ir.index(2)), apply("multiply", free, free)
    )
    repeats = ir.Select(is_near, ir.index(2), ir.index(4))
    share = apply("floor_divide", apply("multiply", left, repeats), apply("add", free, repeats))
    least = apply("minimum", apply("add", share, ir.index(1)), apply("subtract", left, free))
    return ir.Select(apply("less", ir.index(0), free), apply("maximum", least, ir.index(1)), left)


def backwards(
    out: Writer, axis: ir.Range, state: Sequence[Part], count: Any, advance: ir.Body, step: ir.Body
) -> ir.Body:
    """From the state before the loop, runs `step` on the state before each turn, the last first.

    `advance` is one turn, and there are `count` slots.
    """
    body, one = list[ir.Stmt](), ir.index(1)
    last = out.w.b.lower(out.w.b.apply("subtract", count, 1), ir.INDEX)
    turns = out.temporary(body, "checkpoint", ir.INDEX, [count])
    stacks = [
        out.temporary(body, f"{x.place.name}_checkpoint", x.place.dtype, [count, *x.shape(out)])
        for x in state
    ]
    top = out.variable(body, "top", ir.index(0))

    def slot(into: list[ir.Stmt]) -> tuple[ir.Expr]:
        return (out.let(into, "slot", apply("minimum", apply("maximum", top, ir.index(0)), last)),)

    def copy(into: list[ir.Stmt], at: tuple[ir.Expr], back: bool) -> None:
        for part, stack in zip(state, stacks, strict=True):
            into += part.copied(out, stack, at, back)

    def push(into: list[ir.Stmt], turn: ir.Expr) -> None:
        into.append(out.store(turns, at := slot(into), turn))
        copy(into, at, back=False)

    def due_after(turn: ir.Expr) -> ir.Expr:
        return apply(
            "add", turn, _hop(apply("subtract", wanted, turn), apply("subtract", last, top))
        )

    push(body, axis.start)
    (outer, turn), each = out.descending(axis), list[ir.Stmt]()
    wanted = out.let(each, "wanted", turn)
    first = out.let(each, "first", out.load(turns, at := slot(each)))
    copy(each, at, back=True)
    each.append(ir.If(apply("equal", first, wanted), (added(top, ir.index(-1)),)))
    due, inner = out.variable(each, "due", due_after(first)), list(advance)
    following, pushing = (
        out.let(inner, "following", apply("add", axis.index, one)),
        [added(top, one)],
    )
    push(pushing, following)  # type: ignore[arg-type]
    is_due = apply("bitwise_and", apply("equal", following, due), apply("less", due, wanted))
    inner.append(ir.If(is_due, (*pushing, ir.Assign(due, due_after(following)))))
    # The limits change nothing, but show that indices stay in the range that the loop had.
    ends = apply("maximum", first, axis.start), apply("minimum", wanted, axis.stop)
    each.append(ir.For(ir.Range(axis.index, *ends, line=axis.line), tuple(inner)))
    return *body, ir.For(outer, (*each, ir.Let(axis.index, wanted), *step))
