"""Whole nests in the plain style, which chance would seldom write."""

from accel_conformance.inputs.fuzzing.cases import computed_as, is_float
from accel_conformance.inputs.fuzzing.expressions import (
    condition,
    converted,
    index,
    looked_up,
    rounded_function,
    small,
    span,
    value,
)
from accel_conformance.inputs.fuzzing.grammar import Choice
from accel_conformance.inputs.fuzzing.scope import Index, Region, Scope
from accel_conformance.inputs.fuzzing.statements import (
    Lines,
    block,
    own_element,
    parallel_head,
    shown,
    under,
)

nest: Choice[Lines] = Choice()


def _independent(scope: Scope, k: Index, whole: bool = False) -> tuple[str, Scope]:
    """The head of a `range` loop whose iterations might as well be parallel."""
    extent = k.dimension if whole or scope.chance(0.5) else span(scope, k.dimension)
    regions = *scope.regions, Region([k])
    return f"for {k.name} in range({extent}):", scope.looping(k, regions=regions, exits=())


def _outermost(scope: Scope, i: Index) -> tuple[str, Scope]:
    return _independent(scope, i) if scope.chance(0.15) else parallel_head(scope, [i])


def _element(scope: Scope, dtype: str, *axes: Index) -> str:
    order = scope.state.rng.sample(axes, len(axes)) if scope.chance(0.4) else axes
    place = scope.argument("input", dtype, tuple(each.dimension for each in order))
    scope.state.work[scope.nest] += 2
    return f"{place.name}[{', '.join(each.name for each in order)}]"


def _update(scope: Scope, total: str, a: str, b: str) -> Lines:
    forms = "{0} += {1} * {2}", "{0} += ({1} - {2}) ** 2", "{0} = min({0}, {1} + {2})"
    lines = [scope.pick((*forms, "{0} = max({0} - 1, {1}) + {2}")).format(total, a, b)]
    return under(f"if {condition(scope.child(depth=0))}:", lines) if scope.chance(0.2) else lines


@nest.add(5)
def pairs(scope: Scope) -> Lines:
    """Each row against each column: a product, a distance or a search for the nearest."""
    (i, j, k), dtype = scope.new_indices(("m", scope.pick("nnm"), "d")), scope.dtype()
    if is_grid := scope.chance(0.25):
        head, middle = parallel_head(scope, [i, j])
    else:
        head, outer = _outermost(scope, i)
        best = outer.declare(dtype)
        second, middle = _independent(outer, j)
        if j.dimension == "m" and scope.chance(0.7):
            ends = scope.pick((f"{i.name} + 1, m", i.name, f"{i.name}, m"))
            second = f"for {j.name} in range({ends}):"
    entry = middle.child(depth=0)
    inner, start = middle.looping(k), small(middle, dtype)
    total = own_element(middle, dtype) if scope.chance(0.3) else middle.declare(dtype).name
    terms = _update(inner, total, _element(inner, dtype, i, k), _element(inner, dtype, j, k))
    body = [f"{total} = {start}"][scope.chance(0.3) and "[" in total :]
    body += under(f"for {k.name} in range({span(middle, 'd')}):", terms)
    body += [f"{own_element(middle, dtype)} = {total} + {value(middle.child(depth=1), dtype)}"]
    if scope.chance(0.2):
        body = under(f"if {condition(entry)}:", body)
    if is_grid:
        return under(head, body)
    if scope.chance(0.4) and body[0].startswith(total):
        body += under(f"if {total} < {best.name}:", [f"{best.name} = {total} + 1"])
    return under(head, [f"{best.name} = np.{dtype}(9)", *under(second, body), shown(outer, best)])


@nest.add(1)
def by_rows(scope: Scope) -> Lines:
    """A product whose innermost loop goes along the result."""
    (i, k, j), dtype = scope.new_indices("mdn"), scope.dtype()
    head, outer = _outermost(scope, i)
    second, inner = _independent(outer.looping(k), j)
    update = _update(inner, own_element(inner, dtype), "a", _element(inner, dtype, k, j))
    body = [f"a = {_element(inner, dtype, i, k)}", *under(second, update)]
    return under(head, under(f"for {k.name} in range({span(outer, 'd')}):", body))


@nest.add(1)
def batch_of_products(scope: Scope) -> Lines:
    """With a loop for each axis, which may be parallel or not."""
    (g, i, j, k), dtype = scope.new_indices("dmnd"), scope.dtype()
    head, inner = parallel_head(scope, [g])
    heads = [head]
    for axis in i, j:
        head, inner = _independent(inner, axis, whole=True)
        heads.append(head.replace("range", "parallel") if scope.chance(0.5) else head)
    terms = inner.looping(k)
    term = f"{_element(terms, dtype, g, i, k)} * {_element(terms, dtype, g, k, j)}"
    lines = [f"{own_element(inner, dtype)} = sum({term} for {k.name} in range(d))"]
    for head in reversed(heads):
        lines = under(head, lines)
    return lines


@nest.add(3)
def table(scope: Scope) -> Lines:
    """Dynamic programming: each iteration goes over a row of its own, again and again."""
    (i, t, k), dtype = scope.new_indices(("m", scope.pick("d3"), "n")), scope.dtype()
    head, outer = _outermost(scope, i)
    row, inner = own_element(outer, dtype, "n").format, outer.looping(t, k)
    pivot = index(outer.looping(t), "n")
    other = row(scope.pick((f"max({k.name} - 1, 0)", f"({k.name} + 1) % n", pivot, pivot)))
    term = _element(inner, dtype, *scope.pick(((i, k), (t, k), (i, t))))
    body = [f"{row(k.name)} = min({row(k.name)} + 1, {other} + {term})"]
    if scope.chance(0.4):
        body += block(inner.child(depth=1), 1)
    loop = under(f"for {k.name} in range({span(outer.looping(t), 'n')}):", body)
    return under(head, under(f"for {t.name} in range({t.dimension}):", loop))


@nest.add(2)
def window(scope: Scope) -> Lines:
    """Each iteration reads its neighbours, which a guard may have to check."""
    (i,), dtype = scope.new_indices("m"), scope.dtype()
    part = scope.pick(("m", "m - d", "m - 3"))
    head, inner = parallel_head(scope, [i], [part])
    x, total = scope.argument("input", dtype, ("m",)).name, inner.declare(dtype)
    ends = {"m": f"{i.name} - 2, {i.name} + d", "m - d": f"{i.name}, {i.name} + d"}
    scope.state.work["m", "d"] += 6
    terms = _update(inner, total.name, f"{x}[k]", f"{x}[{i.name}]")
    if part == "m":
        terms = under("if 0 <= k < m:", terms)
    loop = under(f"for k in range({ends.get(part, f'{i.name} + 1, {i.name} + 4')}):", terms)
    return under(head, [f"{total.name} = np.{dtype}(0)", *loop, shown(inner, total)])


@nest.add(1.5)
def costly_terms(scope: Scope) -> Lines:
    """A sum in order, of terms that look things up and take a function."""
    dtype = scope.pick([each for each in map(computed_as, scope.state.dtypes) if is_float(each)])
    i, k = scope.new_indices("mn")
    head, outer = _outermost(scope, i)
    inner, total = outer.looping(k), outer.declare(dtype)
    table = scope.argument("input", dtype, ("d",)).name
    term = f"{table}[{looked_up(inner, 'd')}] * {rounded_function(inner, dtype)}"
    lines = [f"{total.name} {scope.pick('+-')}= {term}"]
    lines = under(f"if {condition(inner)}:", lines) if scope.chance(0.4) else lines
    loop = under(f"for {k.name} in range({span(outer, 'n')}):", lines)
    return under(head, [f"{total.name} = np.{dtype}(1)", *loop, shown(outer, total)])


@nest.add(1.5)
def flattened(scope: Scope) -> Lines:
    """One index for two axes."""
    i, j = scope.new_indices("mn")
    inner = parallel_head(scope, [i, j])[1]
    return under(
        "for p in parallel(m * n):", [f"{i.name}, {j.name} = p // n, p % n", *block(inner)]
    )


@nest.add(3)
def records(scope: Scope) -> Lines:
    """Rows of two to four fields, such as pixels, which are read and written by constant index."""
    axes = scope.new_indices(scope.pick(("m", "m", "mn")))
    head, inner = parallel_head(scope, axes) if axes[1:] else _outermost(scope, *axes)
    dtype = computed_as(stored := scope.pick(scope.state.dtypes))
    read, written = (range(scope.pick((2, 3, 4))) for _ in "rw")
    x = scope.argument("input", stored, (*(each.dimension for each in axes), str(len(read))))
    at, field = ", ".join(each.name for each in axes), own_element(inner, stored, str(len(written)))
    inputs = [converted(f"{x.name}[{at}, {c}]", stored, dtype) for c in read]
    own = [converted(field.format(c), stored, dtype) for c in written]
    targets = [*scope.state.rng.sample(written, len(written)), scope.pick(written)]
    body: Lines = []
    # Each field is used, and one may be stored twice.
    for n, c in enumerate(targets[: len(written) + scope.chance(0.3)]):
        first = " + ".join(inputs[n :: len(written)]) or small(inner.child(depth=0), dtype)
        form = scope.pick(("{} - {}", "max({}, {})"))
        text = form.format(first, scope.pick(own if scope.chance(0.6) else inputs))
        lines = [f"{field.format(c)} = {converted(text, dtype, stored)}"]
        test = f"if {scope.pick(inputs)} < {scope.pick(own)}:"
        body += under(test, lines) if scope.chance(0.2, "branch") else lines
    scope.state.work[inner.nest] += 20
    return under(head, body)


@nest.add(3)
def ranges(scope: Scope) -> Lines:
    """Loops that do not say that their iterations are independent."""
    i, j = scope.new_indices("mn")
    head, outer = _outermost(scope, i)
    second, inner = _independent(outer, j)
    return under(head, under(second, block(inner)))


@nest.add(2)
def sweeps(scope: Scope) -> Lines:
    """A time loop around stencils, each of which reads what the other has written."""
    (step,), dtype, columns = (
        scope.new_indices("d"),
        scope.dtype(),
        scope.pick(((), ("n",), ("3",))),
    )
    a, b = (scope.argument("work", dtype, ("m", *columns)).name for _ in "ab")
    lines: Lines = []
    for source, target in [(a, b), (b, a), (a, b)][: scope.pick((2, 2, 3))]:
        axes, side = scope.new_indices(("m", *columns)), scope.pick((1, 1, 2))
        head, inner = parallel_head(scope.looping(step), axes, [f"m - {2 * side}", *columns])
        at = ", ".join([f"{axes[0].name} + {{}}", *(each.name for each in axes[1:])]).format
        near = f"min({source}[{at(0)}], {source}[{at(2 * side)}] - {source}[{at(side)}] % 3)"
        scope.state.work[inner.nest] += 8
        lines += under(
            head, [f"{target}[{at(side)}] = {near} + {small(inner.child(depth=0), dtype)}"]
        )
    return under(f"for {step.name} in range({scope.pick(('d', '1, d'))}):", lines)
