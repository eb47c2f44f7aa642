"""Stores, variables, local arrays, atomics and accumulation."""

from collections.abc import Callable

from accel_conformance.inputs.fuzzing import expressions, smooth
from accel_conformance.inputs.fuzzing.cases import computed_as, is_float
from accel_conformance.inputs.fuzzing.expressions import condition, fill, index, small, value
from accel_conformance.inputs.fuzzing.scope import Index, Place, Scope, Use
from accel_conformance.inputs.fuzzing.statements.blocks import Lines, own_element, statement, under

REDUCTIONS: tuple[Use, ...] = "add", "add", "max", "min"


def _stored(scope: Scope, make: Callable[[Scope, str], str] = value) -> tuple[Place, str, str]:
    stored = scope.pick(scope.state.dtypes)
    text = make(scope, dtype := computed_as(stored))
    place, at = expressions.target(scope, "write", stored)
    scope.state.written = place
    computed = computed_as(place.dtype)
    text = expressions.converted(text, dtype, computed)
    return place, f"{place.name}[{at}]", expressions.converted(text, computed, place.dtype)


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
    both = f"{value(scope, a.dtype)}, {moved}"
    # Debian 12's CPython 3.11.2 leaves `x` in `a` after `a, a = x, y`. It gets a list right.
    return [f"{a.name}, {b.name} = {f'[{both}]' if a.name == b.name else both}"]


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
    use = scope.pick(REDUCTIONS)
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
