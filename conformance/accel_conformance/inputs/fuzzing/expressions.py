"""The grammar's expressions. Each has the same type and value in the language as in Python.

Floats hold integers, and are multiplied only where the product is exact. So it matters neither in
what order they are summed, nor whether a device contracts. Productions tagged "inexact" break that
rule, and serve the checks that work with bounds.
"""

import contextlib

from accel_conformance.inputs.fuzzing import smooth
from accel_conformance.inputs.fuzzing.cases import is_float
from accel_conformance.inputs.fuzzing.grammar import Choice, Rejected
from accel_conformance.inputs.fuzzing.scope import Index, Pins, Place, Scope, Use

value: Choice[str] = Choice()  # of a given dtype
small: Choice[str] = Choice()  # the same, and below 100 in size
condition: Choice[str] = Choice()
index: Choice[str] = Choice()  # a Python integer within a given dimension
span: Choice[str] = Choice()  # the arguments of a `range` within a given dimension


def fill(template: str, scope: Scope, dtype: str) -> str:
    """V is a value, S a small one, C a condition and T the dtype."""
    parts = {
        "V": lambda: value(scope, dtype),
        "S": lambda: small(scope, dtype),
        "C": lambda: condition(scope),
        "T": lambda: f"np.{dtype}",
    }
    return "".join(parts[c]() if c in parts else c for c in template)


def converted(text: str, source: str, target: str) -> str:
    """Within the range in which NumPy's casts are defined, and a float stays small."""
    if source == target:
        return text
    if target == "bool":
        return f"{text} > 0"
    if is_float(source) and not is_float(target):
        text = f"min(abs({text}), np.{source}(99))"
    elif is_float(target) and not is_float(source) and source != "bool":
        text = f"{text} & 7"
    return f"np.{target}({text})"


def subscript(scope: Scope, place: Place, pins: Pins) -> str:
    def free(dimension: str) -> str:
        offset = f" + {scope.pick((1, 2))}" if place.spare and scope.chance(0.5) else ""
        return index(scope, dimension) + offset

    parts = [pins.get(n) or free(each) for n, each in enumerate(place.dimensions or ())]
    return ", ".join(parts) or "()"


def target(scope: Scope, use: Use, dtype: str) -> tuple[Place, str]:
    """An array that may be changed so, which is of `dtype` if it is new, and an index into it."""

    def kind(dtype: str) -> str:
        return "total" if use == "add" and is_float(dtype) else "work"

    def suits(place: Place) -> bool:
        wanted = kind(place.dtype)
        fits = place.kind == wanted or (place.kind == "private" and wanted == "work")
        return fits and (use == "write" or place.dtype == dtype)

    def new() -> Place:
        return scope.argument(kind(dtype), dtype, scope.new_dimensions(owned=use == "write"))

    place, pins = scope.array(use, suits, new)
    return place, subscript(scope, place, pins)


def _loaded(scope: Scope, dtype: str, *kinds: str) -> str:
    def new() -> Place:
        stored = scope.pick(scope.state.dtypes) if scope.chance(0.3) else dtype
        return scope.argument(kinds[0], stored, scope.new_dimensions(owned=False))

    return _load(scope, dtype, *scope.array("read", lambda place: place.kind in kinds, new))


def _load(scope: Scope, dtype: str, place: Place, pins: Pins) -> str:
    text = f"{place.name}[{subscript(scope, place, pins)}]"
    if place.dtype == "float16":
        return converted(f"np.float32({text})", "float32", dtype)
    return converted(text, place.dtype, dtype)


def loop_index(scope: Scope) -> Index:
    """For a new loop. `m` is for the outermost parallel axis, and `n` for the usual inner one."""
    if scope.chance(0.15, "literal extent"):
        dimension = str(scope.pick((2, 3, 4, 5, 33)))
    elif scope.chance(0.3, "other extent"):
        dimension = scope.pick("md")
    else:
        dimension = "n"
    return Index(scope.state.name("k"), dimension)


# Values


@small.add(6)
def input_element(scope: Scope, dtype: str) -> str:
    return _loaded(scope, dtype, "input")


@small.add(1.5)
def constant(scope: Scope, dtype: str) -> str:
    return f"np.{dtype}({scope.pick((0, 1, 2, 3, 5))})"


@small.add(0.5)
def scalar(scope: Scope, dtype: str) -> str:
    return scope.argument("input", dtype, None).name


@small.add(1.5)
def position(scope: Scope, dtype: str) -> str:
    return f"np.{dtype}({scope.latest(scope.indices).name} {scope.pick(('& 7', '% 5'))})"


@small.add(0.3, "random")
def random_word(scope: Scope, dtype: str) -> str:
    scope.state.work[scope.nest] += 50
    counter = scope.pick(("{}", "{} + 3", "2 * {}", "2 * {} + 1", "{} * 7", "{} + m"))
    word = f"random_bits(9, {counter.format(scope.latest(scope.indices).name)})"
    return f"np.{dtype}({word} >> 29)"


@value.add(4)
def small_value(scope: Scope, dtype: str) -> str:
    return small(scope, dtype)


@value.add(5)
def element(scope: Scope, dtype: str) -> str:
    return _loaded(scope, dtype, "work", "private", "total")


@value.add(1.5)
def reread(scope: Scope, dtype: str) -> str:
    place = scope.state.written
    if place is None or not scope.sees(place) or (pins := scope.claim(place, "read")) is None:
        raise Rejected
    return _load(scope, dtype, place, pins)


@value.add(4)
def variable(scope: Scope, dtype: str) -> str:
    place = scope.latest(scope.variables())
    return converted(place.name, place.dtype, dtype)


@value.add(6)
def arithmetic(scope: Scope, dtype: str) -> str:
    shared = "(V + V)", "(V - V)", "(V + 1)", "(V * 2)", "(S * S)", "max(V, V)", "min(V, V)"
    floats = "(-V)", "abs(V)", "np.floor(V * 0.5)"
    integers = "(V * V)", "(V ^ V)", "(V // 3)", "(V % 5)", "(V >> 1)", "(V // V)", "(~V)"
    template = scope.pick(shared if scope.chance(0.7) else floats if is_float(dtype) else integers)
    return fill(template, scope.deeper(), dtype)


@value.add(0.3)
def power(scope: Scope, dtype: str) -> str:
    """An exact function that a schedule takes to be costly."""
    scope.require(not is_float(dtype))
    return fill("(S ** (S & 3))", scope.deeper(), dtype)


@value.add(1)
def rounded_exponential(scope: Scope, dtype: str) -> str:
    """No error of `exp` within its limit changes the integer."""
    scope.require(is_float(dtype) and not scope.state.weight("inexact"))
    return fill("np.floor(np.exp(min(abs(S), T(4))) + T(0.125))", scope.deeper(), dtype)


@value.add(14, "inexact")
def library(scope: Scope, dtype: str) -> str:
    scope.require(is_float(dtype))
    templates = ["tanh(V)", "exp(-abs(V))", "sin(V)", "sqrt(abs(V))", "(V / (1 + abs(V)))"]
    templates += "(V * 0.1)", "(1.5 - V)", "(V * V + V)"
    return fill(scope.pick(templates), scope.deeper(), dtype)


@value.add(10, "inexact", "plain")
def other_library(scope: Scope, dtype: str) -> str:
    """Their operands stay where they are defined and finite."""
    scope.require(is_float(dtype))
    unit, positive = "tanh(V)", "(1 + abs(S))"
    templates = [f"np.{name}(V)" for name in ("cos", "arctan", "arcsinh", "cbrt")]
    templates += (f"np.{name}({unit})" for name in ("exp2", "expm1", "sinh", "cosh", "tan"))
    templates += (f"np.{name}({unit} * 0.5)" for name in ("arcsin", "arccos", "arctanh", "log1p"))
    templates += (f"np.{name}({positive})" for name in ("log", "log2", "log10", "arccosh"))
    templates += "erf(V)", "np.hypot(S, V)", f"np.arctan2(V, {positive})"
    templates += (f"({positive} ** {exponent})" for exponent in (unit, 3, -2, 1.5, -0.5))
    return fill(scope.pick(templates), scope.deeper(), dtype)


@value.add(14, "gradient")
def nonlinear(scope: Scope, dtype: str) -> str:
    scope.require(is_float(dtype))
    return fill(smooth.template(scope), scope.deeper(), dtype)


@small.add(2, "gradient")
def nonlinear_term(scope: Scope, dtype: str) -> str:
    """What is accumulated must need its operands too."""
    scope.require(is_float(dtype))
    return fill(scope.pick(("(S * np.sin(V))", "np.tanh(V)", "(S * S)")), scope.deeper(), dtype)


@value.add(2, "plain")
def quotient(scope: Scope, dtype: str) -> str:
    """By a divisor that loops do not change. Floats may be too far apart for a formula."""
    sign, size = scope.pick(("", "", "-")) * (dtype[0] != "u"), scope.pick(("n", "m", "7", "8"))
    divisor = f"T({sign}(({size} & 63) + {scope.pick((0, 1) if dtype[0] in 'iu' else (1,))}))"
    dividend = scope.pick(("V", "V", "(S * T(16777216))" if dtype[-2:] in ("32", "64") else "V"))
    operator = "%" if is_float(dtype) and dividend != "V" else scope.pick(("%", "//"))
    return fill(f"({dividend} {operator} {divisor})", scope.deeper(), dtype)


@value.add(1, "plain")
def rounded_function(scope: Scope, dtype: str) -> str:
    """No error within its limit changes the integer. Some angles are too far for a formula."""
    scope.require(is_float(dtype) and not scope.state.weight("inexact"))
    calls = "sin(S)", "cos(S * 1048576)", "log(abs(S) + 1)", "power(S % 9, 3)", "power(2, S % 5)"
    return fill(f"np.floor(np.{scope.pick(calls)} * 2 + T(0.3125))", scope.deeper(), dtype)


@value.add(1, "branch")
def conditional(scope: Scope, dtype: str) -> str:
    return fill("(V if C else V)", scope.deeper(), dtype)


def clauses(scope: Scope, whole: bool) -> tuple[Scope, str]:
    """The scope of a generator's terms, and its text. If `whole`, it is sure to have some."""
    inner, text = scope.deeper(), ""
    while not text or scope.chance(0.15, "several clauses"):
        k = loop_index(inner)
        if scope.chance(0.1, "several clauses"):
            other = loop_index(inner)
            text += f" for {k.name}, {other.name} in parallel({k.dimension}, {other.dimension})"
            inner = inner.looping(k, other)
        else:
            text += f" for {k.name} in range({k.dimension if whole else span(inner, k.dimension)})"
            inner = inner.looping(k)
        if not whole and scope.chance(0.2, "branch", "filter"):
            text += f" if {condition(inner.child(depth=0))}"
    return inner, text


def _term(scope: Scope, dtype: str) -> str:
    if scope.chance(0.2, "hazard"):
        with contextlib.suppress(Rejected):
            return reread(scope, dtype)
    return value(scope, dtype)


@value.add(2, "loop", "reduction")
def total(scope: Scope, dtype: str) -> str:
    """The cast undoes the widening of small integers, which Python's `sum` leaves out."""
    inner, text = clauses(scope, whole=False)
    return f"np.{dtype}(sum({_term(inner, dtype)}{text}))"


@value.add(1, "loop", "reduction")
def extreme(scope: Scope, dtype: str) -> str:
    inner, text = clauses(scope, whole=True)
    return f"{scope.pick(('max', 'min'))}({_term(inner, dtype)}{text})"


@value.add(0.5, "loop", "reduction")
def rank(scope: Scope, dtype: str) -> str:
    return f"np.{dtype}({search(scope, loop_index(scope).dimension)} % 101)"


# Conditions


@condition.add(5)
def comparison(scope: Scope) -> str:
    template = scope.pick(("V < V", "V >= V", "V > 0", "V <= 1", "V != 1", "V == V"))
    return fill(template, scope.child(depth=max(scope.depth - 1, 0)), scope.dtype())


@condition.add(2)
def index_comparison(scope: Scope) -> str:
    a, b = (scope.pick(scope.indices).name for _ in "ab")
    return scope.pick((f"{a} % 3 == 0", f"{a} & 1", f"{a} <= {b} // 2", f"{a} > 1", f"{a} < n - 1"))


@condition.add(4, "plain")
def boundary(scope: Scope) -> str:
    a, b = scope.latest(scope.indices), scope.pick(scope.indices).name
    k, n = a.name, a.dimension
    tests = f"{k} == 0 or {k} == {n} - 1", f"0 < {k} < {n} - 2", f"0 <= {k} + {b} - 2 < {n}"
    return f"({scope.pick((*tests, f'{k} != {b}', f'{k} > {b}', f'2 * {k} >= {n}', f'{k} < 3'))})"


@condition.add(0.5)
def size_comparison(scope: Scope) -> str:
    return scope.pick(("m > n", "n & 1", "m % 3 != 0"))


@condition.add(1)
def connective(scope: Scope) -> str:
    return fill(scope.pick(("(C and C)", "(C or C)", "(not C)")), scope.deeper(), "")


# Indices


@index.add(30)
def counter(scope: Scope, dimension: str) -> str:
    return scope.latest([each for each in scope.indices if each.dimension == dimension]).name


@index.add(1)
def end(scope: Scope, dimension: str) -> str:
    return scope.pick(("0", f"{dimension} - 1", f"{dimension} // 2"))


@index.add(3, "computed index")
def neighbour(scope: Scope, dimension: str) -> str:
    k, last = counter(scope, dimension), f"{dimension} - 1"
    return scope.pick((f"{last} - {k}", f"max({k} - 1, 0)", f"min({k} + 1, {last})", f"{k} // 2"))


@index.add(6, "plain")
def edge(scope: Scope, dimension: str) -> str:
    """A neighbour, as people keep it in range."""
    k, n, other = counter(scope, dimension), dimension, scope.pick(scope.indices).name
    near = f"{k} + {scope.pick(('1', '-1', '2', f'{other} - 1', f'-{other}', 'd'))}"
    ways = f"({near}) % {n}", f"min(max({near}, 0), {n} - 1)", f"({k} - 1 if {k} > 0 else {n} - 1)"
    return scope.pick((*ways, f"({near} if 0 <= {near} < {n} else 0)"))


@index.add(1.5, "computed index")
def wrapped(scope: Scope, dimension: str) -> str:
    a, b = (scope.pick(scope.indices).name for _ in "ab")
    return f"{scope.pick((a, f'({a} + {b})', f'({a} * 3 + 1)'))} % {dimension}"


@index.add(1, "computed index")
def from_data(scope: Scope, dimension: str) -> str:
    dtype = scope.dtype()
    number = converted(value(scope.deeper().child(depth=0), dtype), dtype, "int32")
    return f"int({number}) % {dimension}"


@index.add(1.5, "guard")
def looked_up(scope: Scope, dimension: str) -> str:
    """In range, but no proof can know it."""
    inner, dtype = scope.deeper(), scope.pick(("int32", "int64", "uint32"))
    table = scope.argument("table", dtype, scope.new_dimensions(owned=False), dimension)
    return f"int({table.name}[{subscript(inner, table, {})}])"


@index.add(0.3, "loop", "reduction", "computed index")
def search(scope: Scope, dimension: str) -> str:
    k = Index(scope.state.name("k"), dimension)
    term = value(scope.deeper().looping(k), scope.dtype())
    return f"{scope.pick(('argmax', 'argmin'))}({term} for {k.name} in range({dimension}))"


# Ranges


@span.add(8)
def whole(scope: Scope, dimension: str) -> str:
    return dimension


@span.add(1.5, "part")
def stepped(scope: Scope, dimension: str) -> str:
    forms = "1, {}", "{} - 1", "0, {}, 2", "{} - 1, -1, -1", "{} - 1, 0, -3"
    return scope.pick(forms).format(dimension)


@span.add(1.5, "part", "ragged")
def ragged(scope: Scope, dimension: str) -> str:
    bound = (looked_up if scope.chance(0.4, "guard") else index)(scope, dimension)
    return scope.pick((bound, f"{bound} + 1", f"{bound}, {dimension}"))
