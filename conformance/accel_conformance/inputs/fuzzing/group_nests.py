"""Whole nests whose work a GPU's groups share in some special way."""

from accel_conformance.inputs.fuzzing.cases import computed_as, is_float
from accel_conformance.inputs.fuzzing.expressions import converted, index, small
from accel_conformance.inputs.fuzzing.grammar import Choice
from accel_conformance.inputs.fuzzing.scope import Index, Scope
from accel_conformance.inputs.fuzzing.statements import (
    Lines,
    block,
    own_element,
    parallel_head,
    shown,
    under,
)

nest: Choice[Lines] = Choice()


def _element(scope: Scope, kind: str, dtype: str, *axes: Index) -> str:
    """Of a new array."""
    place = scope.argument(kind, dtype, tuple(each.dimension for each in axes))
    return f"{place.name}[{', '.join(each.name for each in axes)}]"


def _clauses(axes: list[Index]) -> str:
    return " ".join(f"for {k.name} in range({k.dimension})" for k in axes)


@nest.add(6)
def passes_over_rows(scope: Scope) -> Lines:
    """Reductions of a row or a column that share their terms, and then perhaps a new row."""
    rows = scope.new_indices(scope.pick(("m", "m", "m", "m3")))
    ks, dtype = scope.new_indices(scope.pick(("n", "n", "n", "nd", "3n"))), scope.dtype()
    head, outer = parallel_head(scope, rows)
    axes = [*ks, *rows] if scope.chance(0.3) else [*rows, *ks]
    x, y = (_element(scope, kind, dtype, *axes) for kind in ("input", "work"))
    terms, body = [x, x, f"({x} - {small(outer.child(depth=0), dtype)})"], []
    if scope.chance(0.3):
        terms += [y, y]
    if scope.chance(0.1, "guard"):
        terms += [x.replace(ks[0].name, index(outer.looping(*ks), ks[0].dimension))]
    if is_float(dtype):
        terms += [f"np.floor(np.sin({x}) * 2 + np.{dtype}(0.3125))"] * 2
    for _ in range(scope.pick((1, 2, 2, 3))):
        op = scope.pick(("sum", "sum", "max", "min", *("argmax", "argmin")[: 2 * (len(ks) == 1)]))
        clauses = _clauses(ks)
        if op == "sum":
            clauses = scope.pick((clauses, clauses, clauses.replace("(n)", "(1, n)")))
            clauses += f" if {x} > 0" * scope.chance(0.15)
        total = outer.declare(dtype)
        body += [f"{total.name} = np.{dtype}({op}({scope.pick(terms)} {clauses}))"]
        body += [shown(outer, total)] * scope.chance(0.6)
        body += [f"{total.name} %= 5"] * scope.chance(0.4)
        terms += [f"({x} + {total.name} % 3)"]
        if scope.chance(0.1):
            body += block(outer.child(depth=1), 1)
    scope.state.work[outer.looping(*ks).nest] += 24
    if scope.chance(0.7):
        value = f"{scope.pick(terms)} - {scope.pick(terms)} + {total.name}"
        body += under(parallel_head(outer, ks)[0], [f"{y} = {value}"])
    return under(head, body + [shown(outer, total)] * (body[-1][0] != " " or scope.chance(0.1)))


@nest.add(2)
def batched_product(scope: Scope) -> Lines:
    """Both factors have the axes of the batch, and one may be shifted past its edge."""
    dtype = scope.pick([each for each in ("float32", "float64") if each in scope.state.dtypes])
    (i, j, k), batch = scope.new_indices("mnd"), scope.new_indices(scope.pick(("2", "3", "22")))
    shuffled = scope.state.rng.sample
    head, inner = parallel_head(scope, shuffled([*batch, i, j], len(batch) + 2))
    left, right = (
        _element(scope, "input", dtype, *shuffled([*batch, *own], len(batch) + 2))
        for own in ((i, k), (k, j))
    )
    if scope.chance(0.4):
        at = f"{k.name} + {i.name} % 3 - 1"
        name, _, subscripts = left[:-1].partition("[")
        extent = f"{name}.shape[{subscripts.split(', ').index(k.name)}]"
        left = f"({left.replace(k.name, at)} if 0 <= {at} < {extent} else np.{dtype}(0))"
    scope.state.work[(*inner.nest, "d")] += 20
    total = inner.declare(dtype)
    summed = f"{total.name} = np.{dtype}(sum({left} * {right} {_clauses([k])}))"
    return under(head, [summed, shown(inner, total)])


@nest.add(3)
def recurrence(scope: Scope) -> Lines:
    """A running total along each row, or along each block of one line."""
    (i, k), dtype = scope.new_indices("mn"), computed_as(stored := scope.pick(scope.state.dtypes))
    if scope.chance(0.3):
        head, outer = parallel_head(scope, [i], ["m // 40"])
        axes = [Index(k.name, "m")]
        ends = f"40 * {i.name}, 40 * {i.name} + {scope.pick(('40', f'{i.name} % 41'))}"
    else:
        head, outer = parallel_head(scope, [i])
        axes, ends = [i, k], scope.pick(("n", "1, n", "n - 1"))
    x, y = (_element(scope, kind, stored, *axes) for kind in ("input", "work"))
    total = outer.declare(dtype)
    term = converted(scope.pick((x, x, y)), stored, dtype)
    store = [f"{y} = {converted(total.name, dtype, stored)}"]
    store = under(f"if {total.name} > 1:", store) if scope.chance(0.25) else store
    steps = [f"{total.name} = ({total.name} + {term}) % 7", *store]
    body = [f"{total.name} = np.{dtype}({small(outer.child(depth=0), 'int32')} % 3)"]
    last = y.replace(k.name, "n - 1")
    if axes[1:] and scope.chance(0.4):
        body += under("if n:", [f"{last} = {converted(total.name, dtype, stored)}"])
    body += under(f"for {k.name} in range({ends}):", steps)
    if axes[1:] and scope.chance(0.4):
        body += under("if n:", [f"{total.name} += {converted(last, stored, dtype)}"])
    scope.state.work[("m", "n")[: len(axes)]] += 20
    return under(head, [*body, f"{own_element(outer, dtype)} = {total.name}"])


@nest.add(2)
def transposed(scope: Scope) -> Lines:
    """Elementwise work on arrays that have their axes in other orders."""
    axes, dtype = scope.new_indices(scope.pick(("mn", "nd", "2mn", "m3n"))), scope.dtype()
    head, inner = parallel_head(scope, axes)
    orders = axes[::-1], scope.state.rng.sample(axes, len(axes))
    a, b = (_element(scope, "input", dtype, *order) for order in orders)
    store = [f"{own_element(inner, dtype)} = {scope.pick((a, f'{a} - {b}', f'{b} + t'))}"]
    store = under("if t > 0:", store) if scope.chance(0.3) else store
    scope.state.work[inner.nest] += 6
    scope.state.work[()] += 14
    return under(head, [f"t = {a}", *store])


@nest.add(2)
def loops_in_rows(scope: Scope) -> Lines:
    """Nothing but nested parallel loops, one of which may read what another index wrote."""
    (i, t), dtype, body = scope.new_indices("m3"), scope.dtype(), list[str]()
    head, outer = parallel_head(scope, [i])
    x, *arrays = (
        scope.argument(kind, dtype, ("m", "n")).name for kind in ("input", "work", "work")
    )
    for k in scope.new_indices("nnn"[: scope.pick((1, 2, 3))]):
        target, source = scope.state.rng.sample(arrays, 2)
        at = f"n - 1 - {k.name}" if scope.chance(0.25) else k.name
        value = f"({source}[{i.name}, {at}] + {x}[{i.name}, {k.name}]) % 5"
        loop = under(parallel_head(outer, [k])[0], [f"{target}[{i.name}, {k.name}] += {value}"])
        body += under(f"for {t.name} in range(d % 3):", loop) if scope.chance(0.4) else loop
    scope.state.work["m", "n"] += 20
    return under(head, body)
