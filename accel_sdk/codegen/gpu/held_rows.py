"""Keeps a row in its team's registers, so that it is read once however many loops use it."""

from collections.abc import Callable
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import ZERO, add, at_most, count, less, mul, sub
from accel_sdk.codegen.builder import Builder
from accel_sdk.codegen.gpu.nodes import INT, Cyclic, GpuContext, Together
from accel_sdk.codegen.nodes import Unroll
from accel_sdk.ir.analysis import cost, effects
from accel_sdk.ir.tree import Private, operands, private_node, size, substitute
from accel_sdk.passes.pipeline import rewrites
from accel_sdk.passes.reductions import Accumulate, iteration
from accel_sdk.passes.remarks import remark

MOST_SLOTS = 32  # elements of a row for each member
_WORDS = 3  # registers for each slot
_NODES = 200  # of a loop that is worth unrolling, or of a value
_INDEX = ir.Var("element'0", ir.INDEX)  # stands for the index of any loop along the row

Loop = ir.Parallel | ir.Reduce


@private_node()
@attrs.frozen
class Slot(Private):
    """How many iterations of the `Cyclic` loop around it this member has already run."""

    dtype = INT

    def __str__(self) -> str:
        return "slot"


@attrs.frozen
class Held:
    """`value`, in terms of `_INDEX`, which the statement number `first` is certain to compute."""

    value: ir.Expr
    stop: ir.Expr
    first: int


def _along_row(statement: ir.Stmt) -> Loop | None:
    if not isinstance(statement, Loop) or len(statement.axes) > 1:
        return None
    (axis,), body = statement.axes, statement.body
    is_plain = not effects.has_loop(body) and size(body) <= _NODES
    return statement if is_plain and axis.start == ZERO and cost.is_on_host(axis) else None


def _expander(loop: Loop) -> Callable[[ir.Expr], ir.Expr]:
    """Writes a value of the loop's without the loop's own names, where it can."""
    known: dict[ir.Var, ir.Expr] = {loop.axes[0].index: _INDEX}
    changed = ir.assigned(loop)
    for let in ir.find(loop.body, ir.Let):
        if let.var not in changed and size(value := substitute(let.value, known)) <= _NODES:
            known[let.var] = value
    return lambda value: substitute(value, known)


def _candidates(tree: Any) -> list[ir.Expr]:
    return [n for n in ir.find(tree, ir.Load, ir.Apply) if type(n) is ir.Load or cost.is_costly(n)]


def _changing_arrays(row: ir.Body) -> set[ir.Array]:
    """A store that is the last thing in the row changes nothing that is yet to be read."""
    if row and (loop := _along_row(row[-1])) and loop.body and type(loop.body[-1]) is ir.Store:
        row = (*row[:-1], *loop.body[:-1])
    return ir.written(row)


def held_values(row: ir.Body) -> list[Held]:
    """The loads and costly functions that one nested loop computes, and a later one repeats."""
    if len(row) == 1 and isinstance(row[0], ir.Block):
        return held_values(row[0].body)
    loops = {n: loop for n, each in enumerate(row) if (loop := _along_row(each))}
    varying = ir.assigned(row).union(*(effects.declared(loop.body) for loop in loops.values()))
    changing, first, repeated = _changing_arrays(row), dict[Any, Held](), dict[Held, None]()
    for n, loop in loops.items():
        expand, stop = _expander(loop), loop.axes[0].stop
        for value in map(expand, _candidates(loop.body)):
            if (value, stop) in first:
                repeated[first[value, stop]] = None
        for statement in loop.body:
            for value in map(expand, _candidates(operands(statement))):
                used, loads = effects.variables(value), ir.find(value, ir.Load)
                is_stable = not used & varying and changing.isdisjoint(a.array for a in loads)
                if is_stable and used > {_INDEX}:  # what all rows share is in the cache anyway
                    first.setdefault((value, stop), Held(value, stop, n))
            if ir.find(statement, ir.Exit):
                break
    kept, words = [], 0
    for held in sorted(repeated, key=lambda each: size(each.value)):
        if (words := words + -(-held.value.dtype.itemsize // 4)) <= _WORDS:
            kept.append(held)
    return kept


@rewrites(Together)
def hold_rows(row: Together, context: GpuContext) -> ir.Body | None:
    """In an entry point that is launched only if each member has `slots` for its share of a row."""
    if not context.slots or not (found := held_values(row.body)):
        return None
    out = Builder(context.names)
    registers = {held: out.buffer("held", held.value.dtype, context.slots) for held in found}

    def from_registers(loop: Loop, ready: list[Held]) -> Loop:
        expand, stop = _expander(loop), loop.axes[0].stop
        loads = {h.value: ir.Load(registers[h], (Slot(),)) for h in ready if h.stop == stop}
        meanings = {load: value for value, load in loads.items()}

        def rule(node: Any) -> Any:
            if type(node) is not ir.Load and not cost.is_costly(node):
                return node
            return loads.get(expand(substitute(node, meanings, ir.Load)), node)

        if (body := ir.rewrite(loop.body, rule)) is loop.body:
            return loop
        remark(loop.axes, "reads its row from registers, if the row is short", "registers")
        # A member has so few terms that they need no blocks.
        more: Any = {"running": True} if isinstance(loop, ir.Reduce) else {}
        return attrs.evolve(loop, body=body, **more)

    def rewritten(body: ir.Body) -> ir.Body:
        if len(body) == 1 and isinstance(body[0], ir.Block):
            return (ir.Block(body[0].label, rewritten(body[0].body)),)
        result, ready = list[ir.Stmt](), list[Held]()
        for n, statement in enumerate(body):
            for held in (each for each in found if each.first == n):
                axis = ir.Range(context.names.var("element"), ZERO, held.stop)
                value = ir.replace(held.value, _INDEX, axis.index)
                fill = ir.Parallel((axis,), (ir.Store(registers[held], (Slot(),), value),))
                result.append(from_registers(fill, ready))
                ready.append(held)
            loop = _along_row(statement)
            result.append(from_registers(loop, ready) if loop else statement)
        return tuple(result)

    return *out.body, Together(rewritten(row.body))


@rewrites(Cyclic)
def unroll_slots(cyclic: Cyclic, context: GpuContext) -> ir.Body | None:
    """A loop that uses a `Slot` is unrolled, as registers cannot be indexed."""
    (loop,), out, names = cyclic.body, Builder(context.names), context.names
    if not ir.find(loop, Slot):
        return None
    work = iteration(loop, names) if isinstance(loop, Accumulate) else loop.body
    (axis,), end = loop.axes, names.fresh("row end")
    stop = out.let("stop", ir.Cast(count(axis), INT))
    # Slots differ from these only by constants, which take no registers.
    first, left = out.let("first", ir.Cast(cyclic.first, ir.INDEX)), sub(stop, cyclic.first)
    with out.labelled(end), out.loop(names.var("slot", INT), 0, context.slots, 1, Unroll()) as slot:
        before = mul(slot, cyclic.step)
        # An exit would keep loads from being issued together.
        if all(load.array.space == "private" for load in ir.find(work, ir.Load)):
            out.emit(ir.If(at_most(stop, before), (ir.Exit(end),)))
        with out.when(less(before, left)):
            out.emit(ir.Let(axis.index, add(first, before)), *ir.replace(work, Slot(), slot))
    return out.body
