"""Branches, exits, and serial and parallel loops."""

from collections.abc import Callable, Sequence

from accel_conformance.inputs.fuzzing import expressions
from accel_conformance.inputs.fuzzing.expressions import condition, index, small, span
from accel_conformance.inputs.fuzzing.scope import Index, Region, Scope
from accel_conformance.inputs.fuzzing.statements.assignments import REDUCTIONS, local, store, update
from accel_conformance.inputs.fuzzing.statements.blocks import (
    Lines,
    block,
    shown,
    spend_fuel,
    statement,
    under,
)


@statement.add(3, "branch")
def branch(scope: Scope) -> Lines:
    spend_fuel(scope)
    lines = under(f"if {condition(scope)}:", block(scope.child(), 2))
    if scope.chance(0.15):
        lines += under(f"elif {condition(scope)}:", block(scope.child(), 1))
    if scope.chance(0.5, "otherwise"):
        lines += under("else:", block(scope.child(), 2))
    return lines


@statement.add(2, "branch", "exit")
def leave(scope: Scope) -> Lines:
    inner = scope.child()
    way = scope.pick(scope.exits)
    head, before = f"if {condition(scope)}:", store(inner) if scope.chance(0.25) else []
    return under(head, [*before, way(inner)])


def _leaving(scope: Scope) -> tuple[Callable[[Scope], str], ...]:
    """The ways out of a loop: its own, and any `return`."""
    returns = tuple(way for way in scope.exits if way not in _WORDS.values())
    return *_WORDS.values(), *returns


_WORDS: dict[str, Callable[[Scope], str]] = {
    "break": lambda scope: "break",
    "continue": lambda scope: "continue",
}


def _counted(scope: Scope) -> tuple[str, Scope]:
    """A serial loop's head, and the scope of its body."""
    k = expressions.loop_index(scope)
    inner = scope.looping(k, exits=_leaving(scope))
    return f"for {k.name} in range({span(scope, k.dimension)}):", inner


@statement.add(4, "loop")
def serial(scope: Scope) -> Lines:
    spend_fuel(scope)
    head, inner = _counted(scope)
    return under(head, block(inner))


def sweep(scope: Scope) -> Lines:
    """A loop that stores as it goes, and may look at what it has stored."""
    head, inner = _counted(scope)
    first = (store if scope.chance(0.5, "overwrite") else update)(inner.child(depth=0))
    return under(head, first + block(inner, 2))


def workspace(scope: Scope) -> Lines:
    """A local array, and a loop that may use it."""
    lines = local(scope)
    return [*lines, *serial(scope), shown(scope, scope.places[-1])]


def choice(scope: Scope) -> Lines:
    """A loop that goes one way or another at each turn."""
    head, inner = _counted(scope)
    return under(head, branch(inner))


@statement.add(1, "loop", "exit")
def repeat(scope: Scope) -> Lines:
    """It counts its turns first of all, so that it ends."""
    spend_fuel(scope)
    turns, most = scope.state.name("turns"), scope.pick((2, 3, 5))
    inner = scope.child(nest=(*scope.nest, str(most)), exits=_leaving(scope))
    head = f"while {turns} < {most} and {condition(inner)}:"
    return [f"{turns} = 0", *under(head, [f"{turns} += 1", *block(inner)])]


@statement.add(0.5, "loop", "exit")
def time_loop(scope: Scope) -> Lines:
    """Parallel loops, one after another, several times over."""
    scope.require(not scope.regions and scope.sealed is None)
    spend_fuel(scope)
    step = Index(scope.state.name("step"), scope.pick("23d"))
    inner = scope.looping(step, exits=_leaving(scope))
    body = parallel(inner) + block(inner, 2)
    return under(f"for {step.name} in range({span(scope, step.dimension)}):", body)


def _axes(scope: Scope) -> list[Index]:
    if scope.regions:
        dimensions = [expressions.loop_index(scope).dimension]
    else:
        dimensions = [scope.pick("nd") if scope.chance(0.1, "other extent") else "m"]
    while len(dimensions) < 3 and scope.chance(0.15, "several axes"):
        dimensions.insert(scope.pick((0, len(dimensions))), scope.pick("nddm3"))
    return [Index(scope.state.name("i"), dimension) for dimension in dimensions]


def parallel_head(
    scope: Scope, axes: Sequence[Index], extents: Sequence[str] = ()
) -> tuple[str, Scope]:
    """A parallel loop's head, and the scope of its body."""
    scope.require(scope.sealed is None)
    owners = [
        Index(f"{i.dimension} - 1 - {i.name}", i.dimension)
        if not extents and scope.chance(0.05, "computed index")
        else i
        for i in axes
    ]
    regions = *scope.regions, Region(owners)
    inner = scope.looping(*axes, regions=regions, exits=(_WORDS["continue"],))
    stops = ", ".join(extents or [i.dimension for i in axes])
    return f"for {', '.join(i.name for i in axes)} in parallel({stops}):", inner


@statement.add(3)
def parallel(scope: Scope) -> Lines:
    scope.require(not scope.regions)
    spend_fuel(scope)
    return parallel_loop(scope)


def parallel_loop(scope: Scope) -> Lines:
    """With the variables that it accumulates into before it."""
    axes, part = _axes(scope), scope.chance(0.1, "ragged")
    head, inner = parallel_head(scope, axes, [index(scope, i.dimension) for i in axes if part])
    before: Lines = []
    after = scope.child()
    while len(before) < 2 and scope.chance(0.2, "accumulation"):
        place = after.declare(scope.dtype())
        before.append(f"{place.name} = {small(scope, place.dtype)}")
        inner.accumulators += ((place, scope.pick(REDUCTIONS)),)
    body = _iteration(inner)
    scope.places = after.places
    return [*before, *under(head, body)]


def _iteration(scope: Scope) -> Lines:
    for opening in (sweep, choice, workspace):
        if len(scope.regions) == 1 and scope.chance(0.07, opening.__name__, "loop"):
            return opening(scope) + (block(scope, 1) if scope.chance(0.5) else [])
    return block(scope, 4)


@statement.add(2, "loop", "nesting")
def nested_parallel(scope: Scope) -> Lines:
    scope.require(0 < len(scope.regions) < 3)
    spend_fuel(scope)
    return parallel_loop(scope)
