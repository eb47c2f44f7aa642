"""The grammar's statements, each as its lines."""

import ast
from collections.abc import Callable, Sequence
from typing import TypeAlias

from accel_conformance.inputs.fuzzing import expressions, smooth
from accel_conformance.inputs.fuzzing.cases import computed_as, is_float
from accel_conformance.inputs.fuzzing.expressions import condition, fill, index, small, span, value
from accel_conformance.inputs.fuzzing.grammar import Choice
from accel_conformance.inputs.fuzzing.scope import Index, Place, Region, Scope, Use

Lines: TypeAlias = list[str]

statement: Choice[Lines] = Choice()
_REDUCTIONS: tuple[Use, ...] = "add", "add", "max", "min"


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
        ks = [Index(scope.state.name("k"), dimension) for dimension in place.dimensions]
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


def _nested(scope: Scope) -> None:
    """Spends the fuel for a statement that holds others."""
    scope.require(scope.state.fuel > 0)
    scope.state.fuel -= 1


def _stored(scope: Scope, make: Callable[[Scope, str], str] = value) -> tuple[Place, str, str]:
    stored = scope.pick(scope.state.dtypes)
    text = make(scope, dtype := computed_as(stored))
    place, at = expressions.target(scope, "write", stored)
    scope.state.written = place
    computed = computed_as(place.dtype)
    text = expressions.converted(text, dtype, computed)
    return place, f"{place.name}[{at}]", expressions.converted(text, computed, place.dtype)


# Assignments


@statement.add(5)
def store(scope: Scope) -> Lines:
    _, element, text = _stored(scope, small if scope.chance(0.3, "overwrite") else value)
    return [f"{element} = {text}"]


@statement.add(4)
def update(scope: Scope) -> Lines:
    place, element, text = _stored(scope)
    if place.dtype == "bool":
        return [f"{element} ^= {text}"]
    operators = ("+=", "-=") if is_float(place.dtype) else ("+=", "+=", "-=", "^=", "*=")
    return [f"{element} {scope.pick(operators)} {text}"]


@statement.add(0.4, "tuple")
def store_both(scope: Scope) -> Lines:
    """No index reads memory, which the first store could change."""
    (_, a, first), (_, b, second) = _stored(scope), _stored(scope)
    scope.require(a.count("[") == b.count("[") == 1)
    return [f"{a}, {b} = {first}, {second}"]


@statement.add(0.7, "computed index")
def interleaved(scope: Scope) -> Lines:
    """Neighbouring fields of a record, and between them one that may be either."""
    scope.require(scope.sealed is None)
    dtype = scope.dtype()
    first, second = small(scope, dtype), small(scope, dtype)
    field, either = own_element(scope, dtype, "2").format, scope.pick(("m & 1", "n & 1"))
    return [f"{field(0)} = {first}", f"{field(either)} += {second}", f"{field(1)} *= 2"]


@statement.add(3)
def declare(scope: Scope) -> Lines:
    text = value(scope, dtype := scope.dtype())
    return [f"{scope.declare(dtype).name} = {text}"]


@statement.add(0.7, "computed index")
def declare_index(scope: Scope) -> Lines:
    dimension, name = expressions.loop_index(scope).dimension, scope.state.name("j")
    first = expressions.search if scope.chance(0.3, "reduction", "loop") else index
    lines = [f"{name} = {first(scope, dimension)}"]
    if scope.chance(0.4, "branch"):
        lines += under(f"if {condition(scope)}:", [f"{name} = {index(scope, dimension)}"])
    scope.indices.append(Index(name, dimension))
    return lines


def _assignable(scope: Scope) -> Place:
    return scope.latest([place for place in scope.variables() if scope.may_change(place)])


@statement.add(5)
def assign(scope: Scope) -> Lines:
    place = _assignable(scope)
    return [f"{place.name} {scope.pick(('=', '+=', '+=', '-='))} {value(scope, place.dtype)}"]


@statement.add(5, "gradient")
def feed_back(scope: Scope) -> Lines:
    """Its gradient needs the value that it overwrites."""
    if scope.chance(0.5):
        place = _assignable(scope)
        name = place.name
    else:
        place, at = expressions.target(scope, "write", scope.dtype())
        name, scope.state.written = f"{place.name}[{at}]", place
    scope.require(is_float(place.dtype))
    return [scope.pick(smooth.FEEDBACK).format(name, value(scope, place.dtype))]


@statement.add(0.7, "tuple")
def exchange(scope: Scope) -> Lines:
    a, b = _assignable(scope), _assignable(scope)
    moved = expressions.converted(a.name, a.dtype, b.dtype)
    return [f"{a.name}, {b.name} = {value(scope, a.dtype)}, {moved}"]


@statement.add(1, "local")
def local(scope: Scope) -> Lines:
    """An axis is literal, or holds one of the sizes, which is then kept within it."""
    dimensions, shape = [], []
    for dimension in [scope.pick([*scope.nest * 5, "n", "4"]), *scope.pick(("", "2", "3", "4"))]:
        if not dimension.isdigit():
            scope.state.limits.setdefault(dimension, scope.pick((9, 9, 13, 13, 16, 16, 33)))
        dimensions.append(dimension)
        shape.append(str(scope.state.limits.get(dimension, dimension)))
    place = scope.declare(dtype := scope.dtype(), tuple(dimensions))
    lines = [f"{place.name} = local(({', '.join(shape)},), np.{dtype})"]
    if scope.chance(0.8):
        text = fill(scope.pick(("T(1)", "T(3)", "T(5)", "S", "V")), scope, dtype)
        lines.append(f"{place.name}[{expressions.subscript(scope, place, {})}] = {text}")
    return lines


def _combined(scope: Scope, use: Use, dtype: str) -> str:
    """A term for a result that has no order."""
    return (small if use == "add" and is_float(dtype) else value)(scope, dtype)


@statement.add(1.2, "atomic")
def atomic(scope: Scope) -> Lines:
    use = scope.pick(_REDUCTIONS)
    dtype = scope.pick([each for each in scope.state.dtypes if each[-2:] in ("32", "64")])
    place, at = expressions.target(scope, use, dtype)
    return [f"atomic_{use}({place.name}, ({at}), {_combined(scope, use, dtype)})"]


@statement.add(0.6, "atomic")
def fetch(scope: Scope) -> Lines:
    """All updates of an element are alike, so its old values are the same in any order.

    Which iteration gets which is not, so they are only combined.
    """
    scope.require(scope.sealed is None)
    whole = "int32", "int64", "uint32", "uint64"
    totals = [(p, use) for p, use in scope.accumulators if p.dtype in whole and use == "add"]
    total = scope.pick(totals)[0] if totals and len(scope.regions) == 1 else None
    dtype, dimensions = total.dtype if total else scope.pick(whole), scope.new_dimensions(False)
    counter, at = scope.reserve(dtype, dimensions), scope.state.name("j")
    lines = [f"{at} = ({expressions.subscript(scope, counter, {})})"]
    op = scope.pick(("add", "add", "min", "max", "exchange", "cas"))
    operands = ", ".join(f"np.{dtype}({scope.pick(range(4))})" for _ in range(1 + (op == "cas")))
    old = f"atomic_{op}({counter.name}, {at}, {operands})"
    if total:
        return [*lines, f"{total.name} += {old}"]
    return [*lines, f"atomic_add({scope.reserve(dtype, dimensions).name}, {at}, {old})"]


@statement.add(1, "atomic", "accumulation")
def accumulate_element(scope: Scope) -> Lines:
    """Into an element that iterations may share."""
    dtype = scope.dtype()
    use: Use = "xor" if not is_float(dtype) and scope.chance(0.1) else "add"
    place, at = expressions.target(scope, use, dtype)
    operator = "^=" if use == "xor" else scope.pick(("+=", "+=", "-="))
    return [f"{place.name}[{at}] {operator} {_combined(scope, use, dtype)}"]


@statement.add(6, "accumulation")
def accumulate(scope: Scope) -> Lines:
    place, use = scope.pick(scope.accumulators)
    sums = "{0} += {1}", "{0} -= {1}", "{0} = {0} + {1}"
    forms = sums if use == "add" else ("{0} = {2}({0}, {1})",)
    return [scope.pick(forms).format(place.name, _combined(scope, use, place.dtype), use)]


# Control


@statement.add(3, "branch")
def branch(scope: Scope) -> Lines:
    _nested(scope)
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
    _nested(scope)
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
    _nested(scope)
    turns, most = scope.state.name("turns"), scope.pick((2, 3, 5))
    inner = scope.child(nest=(*scope.nest, str(most)), exits=_leaving(scope))
    head = f"while {turns} < {most} and {condition(inner)}:"
    return [f"{turns} = 0", *under(head, [f"{turns} += 1", *block(inner)])]


@statement.add(0.5, "loop", "exit")
def time_loop(scope: Scope) -> Lines:
    """Parallel loops, one after another, several times over."""
    scope.require(not scope.regions and scope.sealed is None)
    _nested(scope)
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
    _nested(scope)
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
        inner.accumulators += ((place, scope.pick(_REDUCTIONS)),)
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
    _nested(scope)
    return parallel_loop(scope)


# Idioms, which a schedule looks for and chance would seldom write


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


# Helpers


def _helper(scope: Scope, dtypes: Sequence[str]) -> str:
    """Defines a function of the names that it uses, and gives a call of it."""
    _nested(scope)

    def returned(scope: Scope) -> str:
        return f"return {', '.join(value(scope, dtype) for dtype in dtypes)}".strip()

    inner = scope.child(exits=(returned,), accumulators=(), depth=2)
    body = [*block(inner), returned(inner)]
    used = {node.id for node in ast.walk(ast.parse("\n".join(body))) if isinstance(node, ast.Name)}
    known = [place.name for place in (*scope.state.arguments, *scope.places)]
    known += [*(each.name for each in scope.indices), *"mnd"]
    names = [name for name in known if name in used]
    call = f"{scope.state.name('helper')}({', '.join(names)})"
    scope.state.helpers.append("\n".join(["@function", *under(f"def {call}:", body)]))
    return call


@statement.add(1, "helper")
def call(scope: Scope) -> Lines:
    dtypes = [scope.dtype() for _ in range(scope.pick((0, 1, 2, 2)))]
    text = _helper(scope, dtypes)
    names = ", ".join(scope.declare(dtype).name for dtype in dtypes)
    return [f"{names} = {text}" if names else text]


@value.add(0.4, "helper")
def pure_call(scope: Scope, dtype: str) -> str:
    return _helper(scope.deeper().child(sealed=frozenset(scope.places)), [dtype])
