"""Cuts a flat loop into strips, so that what hinders its vectors can go before or after each."""

import contextlib
import functools
from collections.abc import Iterator

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import ZERO, add, div, load, minimum, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.cpu.nodes import LINE, CpuContext, Forall
from accel_sdk.codegen.nodes import Unroll
from accel_sdk.ir.analysis import affine
from accel_sdk.ir.analysis.effects import declared, escapes, has_loop, is_invariant
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import rewrite_statements, size, substitute
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.remarks import remark

LENGTH = 512
_MAX_STEP = 4  # counters an iteration: with more, a block for each is no waste
_U32, _U64 = np.dtype(np.uint32), np.dtype(np.uint64)


def is_flat(loop: Forall) -> bool:
    """Whether it may be cut into strips, and may be long enough for that to pay."""
    return not (loop.short or has_loop(loop.body) or escapes(loop.body))


@contextlib.contextmanager
def strips(out: Builder, axis: ir.Range) -> Iterator[ir.Range]:
    with out.loop("strip", axis.start, axis.stop, LENGTH) as first:
        yield ir.Range(axis.index, first, out.let("stop", minimum(add(first, LENGTH), axis.stop)))


def _u64(value: int) -> ir.Const:
    return ir.Const(np.uint64(value))


@attrs.frozen
class _Sequence:
    """The random words of `seed`, from a `counter` that grows by `step` each iteration."""

    seed: ir.Expr
    counter: ir.Expr
    step: int


def _draws(loop: Forall) -> dict[ir.Apply, tuple[_Sequence, int]]:
    """The calls of `random_bits` that follow a sequence, and how far past its counter each is."""
    if not (calls := [c for c in ir.find(loop.body, ir.Apply) if c.op == "random_bits"]):
        return {}
    index, changing = loop.axis.index, ir.assigned(loop.body)
    own, known, found = declared(loop.body) | changing, dict[ir.Var, ir.Expr](), {}
    for let in ir.find(loop.body, ir.Let):
        if let.var.dtype.kind in "iu" and let.var not in changing:
            value = substitute(let.value, known)
            if is_invariant(value, own) and size(value) < LENGTH:
                known[let.var] = value
    for call in calls:
        seed, counter = substitute(call.args, known)
        if not (is_invariant(seed, own | {index}) and is_invariant(counter, own)):
            continue
        if (step := affine.step(counter, index, ())) and 0 < step <= _MAX_STEP:
            match counter:
                case ir.Apply("add", (start, ir.Const(extra))) if 0 <= extra < step:
                    found[call] = _Sequence(seed, start, step), int(extra)
                case _:
                    found[call] = _Sequence(seed, counter, step), 0
    return found


def _drawn(out: Builder, sequence: _Sequence, strip: ir.Range) -> tuple[ir.Array, ir.Expr]:
    """A strip's words, from the start of a Philox block on, and the place of an iteration's."""
    words = out.buffer("words", _U32, sequence.step * LENGTH + 8, alignment=LINE)
    start = out.let("counter", ir.replace(sequence.counter, strip.index, strip.start))
    skipped = out.let("skipped", ir.Cast(apply("bitwise_and", start, _u64(3)), ir.INDEX))
    needed = add(skipped, mul(sub(strip.stop, strip.start), sequence.step))
    block = out.names.var("block")
    blocks = ir.Range(block, ZERO, out.let("blocks", div(add(needed, 3), 4)))
    number = apply("add", apply("right_shift", start, _u64(2)), ir.Cast(block, _U64))
    with out.nested(lambda body: Forall(blocks, body)):
        for n in range(4):  # the compiler sees that the four are one block
            counter = apply("bitwise_or", apply("left_shift", number, _u64(2)), _u64(n))
            word = apply("random_bits", sequence.seed, counter)
            out.store(load(words, add(mul(block, 4), n)), word)
    return words, add(skipped, mul(sub(strip.index, strip.start), sequence.step))


@rewrites(Forall)
def batch_random_bits(loop: Forall, context: CpuContext) -> ir.Body | None:
    """Where counters are consecutive, they are drawn before each strip, four to a Philox block."""
    if not is_flat(loop) or not (draws := _draws(loop)):
        return None
    out = Builder(context.names)
    with strips(out, loop.axis) as strip:
        sequences = dict.fromkeys(sequence for sequence, _ in draws.values())
        drawn = {sequence: _drawn(out, sequence, strip) for sequence in sequences}
        loads = {}
        for call, (sequence, past) in draws.items():
            words, place = drawn[sequence]
            loads[call] = load(words, add(place, past))
        out.emit(Forall(strip, substitute(loop.body, loads, ir.Apply)))
    remark(loop.axis, "its random numbers are drawn in batches")
    return out.body


@rewrites(Forall)
def defer_atomics(loop: Forall, context: CpuContext) -> ir.Body | None:
    """Where a loop makes no other use of an array, its updates are applied after each strip."""
    if not is_flat(loop) or not (atomics := ir.find(loop.body, ir.Atomic)):
        return None
    plain = {access.array for access in ir.find(loop.body, ir.Load, ir.Store, ir.Fetch)}
    if any(a.array in plain or a.array.space == "private" for a in atomics):
        return None
    out = Builder(context.names)
    with strips(out, loop.axis) as strip:
        _defer(out, strip, loop.body)
    remark(loop.axis, "its atomics are applied in batches")
    return out.body


def _defer(out: Builder, strip: ir.Range, body: ir.Body) -> None:
    lane, later = sub(strip.index, strip.start), out.names.var("lane")
    opening: list[ir.Stmt] = []
    updates: list[ir.Stmt] = []

    def rule(atomic: ir.Atomic, always: bool = False) -> ir.Body:
        stores: list[ir.Stmt] = []

        def kept(value: ir.Expr) -> ir.Expr:
            if isinstance(value, ir.Const | ir.Uniform):
                return value
            array = out.buffer("kept", value.dtype, LENGTH, alignment=LINE)
            stores.append(ir.Store(array, (lane,), value))
            return load(array, later)

        index = tuple(map(kept, atomic.index))
        update = attrs.evolve(atomic, index=index, value=kept(atomic.value))
        if always:
            updates.append(update)
            return tuple(stores)
        due = out.buffer("due", ir.BOOL, LENGTH, alignment=LINE)
        opening.append(ir.Store(due, (lane,), ir.Const(np.False_)))
        updates.append(ir.If(load(due, later), (update,)))
        return *stores, ir.Store(due, (lane,), ir.Const(np.True_))

    kept: list[ir.Stmt] = []
    for each in body:
        is_atomic = isinstance(each, ir.Atomic)
        kept += rewrite_statements((each,), ir.Atomic, functools.partial(rule, always=is_atomic))
    out.emit(Forall(strip, (*opening, *kept)))
    # Its iterations are so short that counting them shows.
    with out.loop(later, 0, sub(strip.stop, strip.start), hint=Unroll(8)):
        out.emit(*updates)
