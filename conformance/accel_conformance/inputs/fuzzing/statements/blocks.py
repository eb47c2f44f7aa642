"""The choice of a statement, and the blocks that statements make up."""

from typing import TypeAlias

from accel_conformance.inputs.fuzzing.cases import computed_as
from accel_conformance.inputs.fuzzing.grammar import Choice
from accel_conformance.inputs.fuzzing.scope import Place, Scope

Lines: TypeAlias = list[str]

statement: Choice[Lines] = Choice()


def under(head: str, body: Lines) -> Lines:
    return [head, *(f"    {line}" for line in body or ["pass"])]


def block(scope: Scope, most: int = 3) -> Lines:
    """Statements, and then stores that show what has become of their variables."""
    known = len(scope.places)
    count = 1 if scope.chance(0.1, "short") else scope.pick(range(1, most + 1))
    lines = [line for _ in range(count) for line in statement(scope)]
    if scope.sealed is None:
        lines += [shown(scope, place) for place in scope.places[known:]]
    return lines


def shown(scope: Scope, place: Place) -> str:
    dtype, text = computed_as(place.dtype), place.name
    if place.dimensions is not None:
        ks = scope.new_indices(place.dimensions)
        scope.state.work[(*scope.nest, *place.dimensions)] += 3
        each = " ".join(f"for {k.name} in range({k.dimension})" for k in ks)
        text = f"np.{dtype}(sum({text}[{', '.join(k.name for k in ks)}] {each}))"
    once = len(scope.nest) == sum(len(region.owners) for region in scope.regions)
    return f"{own_element(scope, dtype)} {'=' if once and scope.chance(0.7) else '+='} {text}"


def own_element(scope: Scope, dtype: str, *fields: str) -> str:
    """Of a new array, with one for each iteration. Each of `fields` adds an axis, and a `{}`."""
    owners = [owner for region in scope.regions for owner in region.owners]
    out = scope.argument("work", dtype, (*(owner.dimension for owner in owners), *fields))
    scope.claim(out, "write")
    subscripts = [owner.name for owner in owners] + ["{}"] * len(fields)
    return f"{out.name}[{', '.join(subscripts) or '()'}]"


def spend_fuel(scope: Scope) -> None:
    """A statement that holds others costs fuel, which keeps a kernel small."""
    scope.require(scope.state.fuel > 0)
    scope.state.fuel -= 1
