"""Expressions of a given shape, in the program's one dtype. The shape `()` is a NumPy scalar."""

from accel_conformance.inputs.fuzzing import smooth
from accel_conformance.inputs.fuzzing.array_scope import ArrayScope, Shape
from accel_conformance.inputs.fuzzing.grammar import Choice

_choice: Choice[str] = Choice()
# The slices of a group take equally many elements, whatever the length.
_ALIKE = (
    ("1:", ":-1", "-2::-1", ":0:-1"),
    ("2:", "1:-1", ":-2"),
    ("::2", "::-2"),
    ("1::2", ":-1:2", "-2::-2"),
    (":3", "-3:", "2::-1"),
)
_WHOLE = ":", "::-1", "-9999:9999", "9999::-1"


def array(scope: ArrayScope, shape: Shape) -> str:
    scope.charge(shape)
    return _choice(scope, shape)


def real(scope: ArrayScope, shape: Shape) -> str:
    return array(scope, shape) + scope.pick((".real", ".imag")) * scope.is_complex


def mask(scope: ArrayScope, shape: Shape) -> str:
    other = real(scope, broadcastable(scope, shape)) if scope.chance(0.4) else scope.pick("0012")
    return f"({real(scope, shape)} {scope.pick(('>', '<', '>=', '!='))} {other})"


def condition(scope: ArrayScope) -> str:
    if scope.indices and scope.chance(0.3):
        return f"{scope.pick(scope.indices)[0]} % {scope.pick('23')} == {scope.pick('01')}"
    if scope.chance(0.2):
        return f"{mask(scope, scope.shape())}.{scope.pick(('any', 'all'))}()"
    return mask(scope, ())


def broadcastable(scope: ArrayScope, shape: Shape) -> Shape:
    if scope.chance(0.6):
        return shape
    kept = shape[scope.pick(range(len(shape) + 1)) :]
    return tuple("1" if scope.chance(0.3) else each for each in kept)


def position(scope: ArrayScope, dimension: str) -> str:
    """One index that is in range."""
    own = [name for name, along in scope.indices if along == dimension]
    if own and scope.chance(0.8):
        return scope.pick(own)
    scope.require(scope.is_filled(dimension))
    if scope.chance(0.3):
        return f"{integer(scope)} % {dimension}"
    return scope.pick(("0", "-1", f"{dimension} // 2"))


def integer(scope: ArrayScope) -> str:
    """It keeps its value for as long as it is in scope."""
    if scope.indices and scope.chance(0.6):
        name, along = scope.pick(scope.indices)
        if not scope.in_helper and scope.chance(0.3):
            return f"{scope.table(along)}[{name}]"
        return scope.pick((name, name, f"({name} + 1)", f"({name} - 2)", f"(-{name})"))
    if not scope.in_helper and scope.chance(0.3):
        return f"{scope.table('5')}[{scope.pick('0123')}]"
    return scope.pick(("0", "1", "2", "-1", "-3", "7", "-99", "d", "(n // 2)", "(m - 3)"))


def sliced(scope: ArrayScope, dimension: str) -> str:
    """A dimension that is a part of this one."""
    held = [text for text, along in scope.subscripts if along == dimension]
    if held and scope.chance(0.5):
        return f"{dimension}|{scope.pick(held)}"
    if scope.chance(0.6):
        return f"{dimension}|{scope.pick(_ALIKE)[0]}"
    start, stop = (integer(scope) if scope.chance(0.6) else "" for _ in range(2))
    step = scope.pick(("", "", "", "", ":2", ":-1", ":-3", ":d + 1"))
    if scope.chance(0.1):  # a step whose sign the compiler cannot tell is refused
        step = f":max({integer(scope)} % 4, 1)"
    return f"{dimension}|{start}:{stop}{step}"


def spelt(scope: ArrayScope, subscript: str) -> str:
    return scope.pick(next((group for group in _ALIKE if subscript in group), (subscript,)))


def indices(scope: ArrayScope, into: str, along: str) -> str:
    """An index array, with repeats and negatives."""
    scope.require(scope.is_filled(into))
    table = scope.table(along)
    return scope.pick(
        (
            f"{table} % {into}",
            f"{table} % {into} - {into}",
            f"np.clip({table}, -{into}, {into} - 1)",
        )
    )


def on_axis(axis: int, subscript: str) -> str:
    return f"[{':, ' * axis}{subscript}]"


def _with(shape: Shape, axis: int, *dimensions: str) -> Shape:
    return (*shape[:axis], *dimensions, *shape[axis + 1 :])


def _widened(scope: ArrayScope, shape: Shape, dimension: str) -> tuple[int, Shape]:
    scope.require(len(shape) < 3)
    axis = scope.pick(range(len(shape) + 1))
    return axis, (*shape[:axis], dimension, *shape[axis:])


def _narrowed(scope: ArrayScope, text: str) -> str:
    """NumPy widens a sum of integers."""
    return f"{text}.astype(np.int32)" if scope.state.dtype == "int32" else text


def _factor(scope: ArrayScope, shape: Shape) -> str:
    """Products of floats must stay exact."""
    text = array(scope, shape)
    return f"np.clip({text}, -3, 3)" if "float" in scope.state.dtype and scope.chance(0.5) else text


@_choice.add(14)
def variable(scope: ArrayScope, shape: Shape) -> str:
    return scope.variable(lambda each: each.shape == shape).name


@_choice.add(0.1)
def constant(scope: ArrayScope, shape: Shape) -> str:
    dtype = f"np.{scope.state.dtype}"
    scope.require("|" not in "".join(shape))
    if not shape:
        return f"{dtype}({scope.pick('123')})"
    if len(shape) == 1 and scope.chance(0.6):
        return f"np.arange({shape[0]}).astype({dtype})"
    return f"np.full(({', '.join(shape)},), {scope.pick('012')}, {dtype})"


@_choice.add(0.7)
def new_input(scope: ArrayScope, shape: Shape) -> str:
    """It is used only here, so it cannot race."""
    scope.require(shape and len(scope.state.arguments) < 12)
    return scope.argument(shape).name


@_choice.add(10)
def part(scope: ArrayScope, shape: Shape) -> str:
    axis = scope.pick([n for n, each in enumerate(shape) if "|" in each])
    whole, _, subscript = shape[axis].rpartition("|")
    return array(scope, _with(shape, axis, whole)) + on_axis(axis, spelt(scope, subscript))


@_choice.add(5)
def row(scope: ArrayScope, shape: Shape) -> str:
    def axes(of: Shape) -> list[int]:
        return [n for n in range(len(of)) if _with(of, n) == shape]

    source = scope.variable(lambda each: axes(each.shape))
    axis = scope.pick(axes(source.shape))
    text = array(scope.deeper(), source.shape) if scope.chance(0.2) else source.name
    return text + on_axis(axis, position(scope, source.shape[axis]))


@_choice.add(2)
def rearranged(scope: ArrayScope, shape: Shape) -> str:
    axis, inner = scope.pick(range(len(shape))), scope.deeper()
    if len(shape) > 1 and scope.chance(0.5):
        return f"{array(inner, shape[::-1])}.T"
    if scope.chance(0.3):
        return f"np.roll({array(inner, shape)}, {integer(scope)}, {axis})"
    return array(inner, shape) + on_axis(axis, scope.pick(_WHOLE))


@_choice.add(12)
def new_axis(scope: ArrayScope, shape: Shape) -> str:
    axis = scope.pick([n for n, each in enumerate(shape) if each == "1" and len(shape) > 1])
    return array(scope, _with(shape, axis)) + on_axis(axis, "None")


@_choice.add(9)
def arithmetic(scope: ArrayScope, shape: Shape) -> str:
    inner, op = scope.deeper(), scope.pick("++--*")
    first = array(inner, shape)
    if scope.chance(0.25):
        return f"({first} {op} {scope.pick(['2', '3', *(name for name, _ in scope.indices)])})"
    second = (_factor if op == "*" else array)(inner, broadcastable(scope, shape))
    return f"({first} {op} {second})" if scope.chance(0.5) else f"({second} {op} {first})"


@_choice.add(2)
def function(scope: ArrayScope, shape: Shape) -> str:
    first = array(inner := scope.deeper(), shape)
    if scope.is_complex:
        return scope.pick((f"np.conj({first})", f"({first} * 1j)", f"(-{first})"))
    second = array(inner, broadcastable(scope, shape))
    options = f"abs({first})", f"np.maximum({first}, {second})", f"np.minimum({second}, {first})"
    return scope.pick((*options, *[f"{first}.copy()"] * bool(shape)))


@_choice.add(9, "gradient")
def nonlinear(scope: ArrayScope, shape: Shape) -> str:
    inner = scope.deeper()
    return "".join(array(inner, shape) if c == "V" else c for c in smooth.template(scope))


@_choice.add(1.5)
def chosen(scope: ArrayScope, shape: Shape) -> str:
    inner = scope.deeper()
    if not shape or scope.chance(0.2):
        return f"({array(inner, shape)} if {condition(inner)} else {array(inner, shape)})"
    arms = (array(inner, broadcastable(scope, shape)) for _ in range(2))
    return f"np.where({mask(inner, shape)}, {', '.join(arms)})"


@_choice.add(1)
def gathered(scope: ArrayScope, shape: Shape) -> str:
    axis, into = scope.pick(range(len(shape))), scope.dimension()
    at = indices(scope, into, shape[axis])
    return array(scope.deeper(), _with(shape, axis, into)) + on_axis(axis, at)


@_choice.add(2.5)
def reduced(scope: ArrayScope, shape: Shape) -> str:
    inner, along = scope.deeper(), scope.dimension()
    if not shape and scope.chance(0.5):
        operand = array(inner, whole := scope.shape())
        selection = f"[{mask(inner, whole)}]" if scope.chance(0.3) else ""
        return _narrowed(scope, f"{operand}{selection}.sum()")
    along = sliced(scope, along) if scope.chance(0.2) else along
    if keeps := "1" in shape:
        whole = _with(shape, axis := shape.index("1"), along)
    else:
        axis, whole = _widened(scope, shape, along)
    orders = scope.is_filled(along) and not scope.is_complex
    op = scope.pick(("sum", "sum", "max", "min", "argmax") if orders else ("sum",))
    text = f"{array(inner, whole)}.{op}({axis}{', keepdims=True' * keeps})"
    return f"{text}.astype(np.{scope.state.dtype})" if op == "argmax" else _narrowed(scope, text)


@_choice.add(1.5)
def product(scope: ArrayScope, shape: Shape) -> str:
    scope.require(len(shape) <= 2)
    inner, along = scope.deeper(), scope.dimension()
    cut = 1 if len(shape) == 2 else scope.pick(range(len(shape) + 1))
    scope.charge((*shape, along))
    return f"({_factor(inner, (*shape[:cut], along))} @ {_factor(inner, (along, *shape[cut:]))})"


@_choice.add(1, "library")
def scanned(scope: ArrayScope, shape: Shape) -> str:
    axis, operand = scope.pick(range(len(shape))), array(scope.deeper(), shape)
    if scope.is_complex or scope.chance(0.6):
        return _narrowed(scope, f"np.cumsum({operand}, {axis})")
    scope.charge((*shape, "16"))
    return f"np.sort({operand}, {axis})"


@_choice.add(2)
def listed(scope: ArrayScope, shape: Shape) -> str:
    scope.require(shape and shape[0] in ("1", "2", "3"))
    inner = scope.deeper()
    if shape == ("3",) and not scope.is_complex and scope.chance(0.4):
        return f"np.cross({_factor(inner, shape)}, {_factor(inner, shape)})"
    items = ", ".join(array(inner, shape[1:]) for _ in range(int(shape[0])))
    return f"np.{'stack' if shape[1:] else 'array'}([{items}])"
