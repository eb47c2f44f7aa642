"""Dead code, and what the rest of a body needs from before it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Place, Writer, free_reads, has, reads, writes, zero
from accel_sdk.frontend.interface import HostCall
from accel_sdk.ir.analysis.effects import escapes, own_accesses, yields
from accel_sdk.ir.checks import Fail
from accel_sdk.ir.markers import Clear, Rule, Temporary
from accel_sdk.ir.tree import axes, bodies, operands, statements, traits, unknown


class _Use(NamedTuple):
    access: Any
    loops: tuple[ir.Range, ...]
    is_certain: bool


def _uses(body: ir.Body, array: ir.Array, loops: Any, is_certain: bool) -> Iterator[_Use]:
    for statement in body:
        for access in own_accesses(statement):
            if access.array == array:
                yield _Use(access, loops, is_certain)
        if isinstance(statement, Clear | Rule) and array in reads(statement) | writes((statement,)):
            yield _Use(ir.Load(array, ()), (), False)
        own = tuple(axes(statement))
        for inner in bodies(statement):
            yield from _uses(inner, array, loops + own, is_certain and bool(own))
        is_certain = is_certain and not (bodies(statement) and escapes((statement,)))


def first_writes(out: Writer, statement: ir.Stmt, array: ir.Array) -> list[Any]:
    """The stores or atomics that reach each element once, before all else does. It may be none."""
    if not (uses := list(_uses((statement,), array, (), True))) or not uses[0].is_certain:
        return []
    if any(axes(each) and escapes((each,)) for each in statements((statement,))):
        return []  # a loop that ends early leaves elements out
    first, loops, _ = uses[0]
    ranges = {axis.index: axis for axis in loops}
    varying = {n: ranges[at] for n, at in enumerate(first.index) if at in ranges}
    if len(varying) != len(ranges) or len({*varying.values()}) != len(ranges):
        return []
    if not all(out.is_whole(axis, array.shape[n]) for n, axis in varying.items()):
        return []
    extents = [out.w.sizes.form(extent).constant for extent in array.shape]
    short = [None if n in varying else extent for n, extent in enumerate(extents)]
    if any(
        n not in varying and not 0 < (extent or 0) <= len(uses) for n, extent in enumerate(short)
    ):
        return []
    pairs = zip(first.index, short, strict=True)
    left = {*itertools.product(*(map(ir.index, range(n)) if n else [at] for at, n in pairs))}
    found = []
    for access, own, is_certain in uses:
        if any(
            axis in own and access.index[n : n + 1] != (axis.index,) for n, axis in varying.items()
        ):
            return []
        if access.index in left and is_certain and own == loops and type(access) is not ir.Load:
            left.remove(access.index)
            found.append(access)
        elif left and access.index not in [each.index for each in found]:
            return []
    return [] if left else found


@attrs.define
class _Pruner:
    out: Writer
    effects: tuple[type, ...]
    exits: dict[str, set[Place]] = attrs.Factory(dict)
    mentioned: set[Place] = attrs.Factory(set)  # written by statements that stay
    # By a statement's `id`. With these, the time to settle a nest does not double with its depth.
    carried: dict[int, set[Place]] = attrs.Factory(dict)
    facts: dict[Any, Any] = attrs.Factory(dict)

    def once(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key not in self.facts:
            self.facts[key] = compute()
        return self.facts[key]

    def block(self, body: ir.Body, live: set[Place]) -> tuple[ir.Body, set[Place]]:
        kept, live = [], set(live)
        for statement in reversed(body):
            if traits(statement).bodies and not isinstance(statement, Rule):
                statement, live = self.compound(statement, live)
            else:
                statement = self.simple(statement, live)
            kept += [statement] if statement else []
        return tuple(reversed(kept)), live

    def simple(self, statement: Any, live: set[Place]) -> Any:
        """Updates `live`."""
        match statement:
            case ir.Let(place) | Temporary(place) | ir.Local(place):
                is_live, is_written = place in live, place in self.mentioned
                live.discard(place)
                self.mentioned.discard(place)
                if not is_live:
                    empty = ir.Let(place, zero(place.dtype)) if type(place) is ir.Var else statement
                    return empty if is_written else None
            case ir.Assign(place) | Clear(place):
                if place not in live:
                    return None
                live.remove(place)
                self.mentioned.add(place)
            case ir.Store(array=array) | ir.Atomic(array=array):
                if array not in live and getattr(statement, "var", None) not in live:
                    return None
                self.mentioned.add(array)
                if isinstance(statement, ir.Fetch):
                    live.discard(statement.var)
                    live.add(array)
            case HostCall():
                if live.isdisjoint(statement.written):
                    return None
                live |= reads(statement)
            case Rule():
                live |= free_reads(statement)
                return statement
            case ir.Exit(label):
                live.clear()
                live |= self.exits[label]
            case Fail():
                return statement if Fail in self.effects else None
            case _ if not isinstance(statement, ir.Yield):
                raise unknown(statement)
        live |= reads(operands(statement))
        return statement

    def compound(self, statement: Any, live: set[Place]) -> tuple[Any, set[Place]]:
        alone = (statement,)
        written, stays = self.once(
            id(statement),
            lambda: (writes(alone), has(alone, *self.effects) or escapes(alone) or yields(alone)),
        )
        if not (stays or written & live or getattr(statement, "var", None) in live):
            return None, live
        live = live - {getattr(statement, "var", None)}
        if isinstance(statement, ir.If):
            (then, first), (otherwise, second) = (self.block(x, live) for x in bodies(statement))
            if not then and not otherwise:
                return None, live
            kept = ir.If(statement.condition, then, otherwise)
            return kept, first | second | reads(statement.condition)
        if isinstance(statement, ir.Block):
            self.exits[statement.label] = live
            body, live = self.block(statement.body, live)
            return attrs.evolve(statement, body=body), live
        indices = {axis.index for axis in axes(statement)}
        overwritten = {place for place in written & live if self.overwrites(statement, place)}
        live = live | self.carried.get(id(statement), set())
        while True:
            body, before = self.block(statement.body, live)
            carried = (before - indices - live) & written
            live = live | (before - indices)
            if not carried or not (type(statement) in (ir.For, ir.Loop) or has(body, ir.Fetch)):
                break
            self.carried.setdefault(id(statement), set()).update(carried)
        return attrs.evolve(statement, body=body), (live - overwritten) | reads(operands(statement))

    def overwrites(self, loop: ir.Stmt, place: Place) -> bool:
        if not isinstance(place, ir.Array):
            return False
        found = self.once((id(loop), place), lambda: first_writes(self.out, loop, place))
        return bool(found) and all(type(each) is ir.Store for each in found)


def prune(
    out: Writer, body: Iterable[ir.Stmt], live: Iterable[Place], checks: bool = False
) -> tuple[ir.Body, set[Place]]:
    """What it takes to leave the `live` places right, and the places that are live before it.

    With `checks`, assertions stay too.
    """
    return _Pruner(out, (Fail, Rule) if checks else ()).block(tuple(body), set(live))
