"""Patterns that a schedule looks for, and that chance would seldom write."""

from accel_conformance.inputs.fuzzing.cases import is_float
from accel_conformance.inputs.fuzzing.expressions import index, small, value
from accel_conformance.inputs.fuzzing.scope import Index, Scope
from accel_conformance.inputs.fuzzing.statements.blocks import (
    Lines,
    block,
    own_element,
    shown,
    statement,
    under,
)
from accel_conformance.inputs.fuzzing.statements.control import parallel_head


@statement.add(0.5, "loop", "reduction")
def product(scope: Scope) -> Lines:
    """A sum of products, one factor over the leading axes and the other over the rest."""
    scope.require(not scope.regions)
    dtype = scope.pick([each for each in ("float32", "float64") if each in scope.state.dtypes])

    def group(stem: str, first: str) -> list[Index]:
        dimensions = (first, scope.pick("3d"))[: 1 + scope.chance(0.2)]
        return [Index(scope.state.name(stem), dimension) for dimension in dimensions]

    rows, columns, depth = group("i", "m"), group("i", "n"), group("k", "d")
    batch = group("i", "3") if scope.chance(0.3) else []
    head, inner = parallel_head(scope, batch + rows + columns)
    terms = inner.looping(*depth, depth=1)

    def factor(*axes: Index) -> str:
        alone = terms.child(regions=(), nest=())
        alone.indices = [*scope.indices, *axes]
        order = scope.state.rng.sample(axes, len(axes))
        place = alone.argument("input", dtype, tuple(i.dimension for i in order))
        at = [i.name if scope.chance(0.9) else index(alone, i.dimension) for i in order]
        text = f"{place.name}[{', '.join(at)}]"
        return scope.pick((text, text, f"({text} + 1)", f"({text} if {text} > 0 else -{text})"))

    scope.state.work[terms.nest] += 4
    each = " ".join(f"for {k.name} in range({k.dimension})" for k in depth)
    term = f"{factor(*batch, *rows, *depth)} * {factor(*batch, *depth, *columns)}"
    total = inner.declare(dtype)
    body = [f"{total.name} = np.{dtype}(sum({term} {each}))", *block(inner, 2)]
    return under(head, [*body, shown(inner, total)])


@statement.add(0.4, "loop", "reduction", "nesting")
def normalise(scope: Scope) -> Lines:
    """A reduction, and a loop that uses its terms again."""
    scope.require(len(scope.regions) == 1)
    k, dtype = Index(scope.state.name("k"), "n"), scope.dtype()
    head, inner = parallel_head(scope, [k], ["n"])
    term = value(inner.child(depth=1), dtype)
    if not is_float(dtype):
        term = f"({term} ** ({small(inner.child(depth=0), dtype)} & 3))"
    elif scope.state.weight("inexact"):
        term = f"exp(-abs({term}))"
    total = scope.declare(dtype).name
    return [
        f"{total} = np.{dtype}(sum({term} for {k.name} in range(n)))",
        *under(head, [f"{own_element(inner, dtype)} = {term} - {total}"]),
    ]
