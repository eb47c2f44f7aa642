"""Statements on arrays, which share, change and rebind what earlier expressions have read."""

import attrs

from accel_conformance.inputs.fuzzing import array_expressions as of
from accel_conformance.inputs.fuzzing import smooth
from accel_conformance.inputs.fuzzing.array_scope import ArrayScope, Shape, Variable
from accel_conformance.inputs.fuzzing.grammar import Choice
from accel_conformance.inputs.fuzzing.statements import under

_choice: Choice[list[str]] = Choice()


def block(scope: ArrayScope, most: int = 3, least: int = 1) -> list[str]:
    return [line for _ in range(scope.pick(range(least, most + 1))) for line in _choice(scope)]


def _view(scope: ArrayScope) -> tuple[str, Shape]:
    """Of an array that may be written."""
    base = scope.variable(lambda each: each.writable and each.shape)
    parts, shape = list[str](), list[str]()
    for dimension in base.shape:
        part = of.sliced(scope, dimension)
        if len(base.shape) > 1 and not parts and scope.chance(0.25):
            parts.append(of.position(scope, dimension))
        elif scope.chance(0.45) and ":" in (subscript := part.rpartition("|")[2]):
            parts.append(of.spelt(scope, subscript))
            shape.append(part)
        else:
            parts.append(scope.pick((":", ":", ":", "::-1")))
            shape.append(dimension)
    text = f"{base.name}[{', '.join(parts)}]"
    return (f"{text}.T[:]", tuple(shape[::-1])) if scope.chance(0.1) else (text, tuple(shape))


def _fresh(scope: ArrayScope, shape: Shape) -> str:
    return f"({of.array(scope, shape)} + 1)"


def _assigned(scope: ArrayScope, target: str, shape: Shape) -> list[str]:
    op = scope.pick(("=", "=", "=", "+=", "-="))
    return [f"{target} {op} {of.array(scope, of.broadcastable(scope, shape))}"]


@_choice.add(6)
def declare(scope: ArrayScope) -> list[str]:
    shape = () if scope.chance(0.15) else scope.shape()
    if shape and scope.chance(0.15):
        shape = (of.sliced(scope, shape[0]), *shape[1:])
    is_private = scope.chance(0.5) and not all(each.writable for each in scope.variables)
    text = _fresh(scope, shape) if is_private else of.array(scope, shape)
    writable = is_private or not (scope.in_parallel or scope.in_helper)
    scope.variables.append(Variable(name := scope.state.name("v"), shape, writable))
    return [f"{name} = {text}"]


@_choice.add(2)
def alias(scope: ArrayScope) -> list[str]:
    text, shape = _view(scope)
    scope.variables.append(Variable(name := scope.state.name("w"), shape))
    return [f"{name} = {text}"]


@_choice.add(0.7)
def hold_mask(scope: ArrayScope) -> list[str]:
    along = scope.dimension()
    text = of.mask(scope, (along,))
    scope.subscripts.append((name := scope.state.name("keep"), along))
    return [f"{name} = {text}"]


@_choice.add(6)
def assign(scope: ArrayScope) -> list[str]:
    return _assigned(scope, *_view(scope))


@_choice.add(2)
def update(scope: ArrayScope) -> list[str]:
    target = scope.variable(lambda each: each.writable)
    value = of.array(scope, of.broadcastable(scope, target.shape))
    if target.shape and scope.chance(0.2):
        return [f"np.subtract({value}, {of.array(scope, target.shape)}, out={target.name})"]
    return [f"{target.name} {scope.pick(('+=', '-='))} {value}"]


@_choice.add(4, "gradient")
def feed_back(scope: ArrayScope) -> list[str]:
    """Its gradient needs the values that it overwrites."""
    target, shape = _view(scope)
    return [scope.pick(smooth.FEEDBACK).format(target, of.array(scope, shape))]


@_choice.add(2)
def element(scope: ArrayScope) -> list[str]:
    target = scope.variable(lambda each: each.writable and each.shape)
    at = ", ".join(of.position(scope, each) for each in target.shape)
    return _assigned(scope, f"{target.name}[{at}]", ())


@_choice.add(2)
def masked(scope: ArrayScope) -> list[str]:
    text, shape = _view(scope)
    name, op = scope.state.name("mask"), scope.pick(("=", "=", "+="))
    covered = shape[: scope.pick((1, len(shape)))]
    value = f"{of.array(scope, shape)}[{name}]" if scope.chance(0.5) else _fresh(scope, ())
    return [f"{name} = {of.mask(scope, covered)}", f"{text}[{name}] {op} {value}"]


@_choice.add(1.5)
def scatter(scope: ArrayScope) -> list[str]:
    target, along = scope.variable(lambda each: each.writable and each.shape), scope.dimension()
    at, shape = of.indices(scope, target.shape[0], along), (along, *target.shape[1:])
    if scope.chance(0.3):  # NumPy's `at` does not allow for a source that overlaps
        return [f"np.add.at({target.name}, {at}, {_fresh(scope, shape)})"]
    return _assigned(scope, f"{target.name}[{at}]", shape)


@_choice.add(2.5, "rebinding")
def rebind(scope: ArrayScope) -> list[str]:
    target = scope.variable(lambda each: each.rebindable)
    may_share = not (scope.in_parallel or scope.in_helper) or not target.writable
    value = of.array if may_share and scope.chance(scope.state.weight("shared")) else _fresh
    return [f"{target.name} = {value(scope, target.shape)}"]


@_choice.add(2, "rebinding")
def swap(scope: ArrayScope) -> list[str]:
    p = scope.variable(lambda each: each.rebindable)
    q = scope.variable(lambda each: each != p and attrs.evolve(each, name=p.name) == p)
    last = _fresh(scope, p.shape) if scope.chance(0.3) else p.name
    return [f"{p.name}, {q.name} = {q.name}, {last}"]


@_choice.add(1.5)
def branch(scope: ArrayScope) -> list[str]:
    lines = under(f"if {of.condition(scope)}:", block(scope.block(), 2))
    return lines + (under("else:", block(scope.block(), 2)) if scope.chance(0.4) else [])


@_choice.add(2)
def leave(scope: ArrayScope) -> list[str]:
    return under(f"if {of.condition(scope)}:", [scope.pick(scope.exits)])


@_choice.add(2.5)
def serial(scope: ArrayScope) -> list[str]:
    inner, name = scope.block(), scope.state.name("k")
    scope.require(len(scope.nest) < 2)
    along = scope.pick(("d", "d", "3", scope.dimension()))
    inner.nest, inner.exits = (*scope.nest, along), ("break", "continue")
    if scope.chance(0.25):
        body = [f"{name} += 1", *block(inner)]
        return [f"{name} = 0", *under(f"while {name} < {along} and {of.condition(scope)}:", body)]
    inner.indices.append((name, along))
    return under(f"for {name} in range({along}):", block(inner, 4))


@_choice.add(1.2)
def parallel(scope: ArrayScope) -> list[str]:
    """Iterations read the arrays that there are, and write only their rows of new ones."""
    scope.require(not scope.in_parallel and not scope.in_helper)
    inner, index, along = scope.block(), scope.state.name("i"), scope.pick("mn")
    inner.variables = [Variable(each.name, each.shape, False, False) for each in scope.variables]
    inner.indices.append((index, along))
    inner.nest, inner.exits, inner.in_parallel = (*scope.nest, along), ("continue",), True
    lines, made, last = [], [], []
    for _ in range(scope.pick((1, 2))):
        shape = tuple(scope.dimension() for _ in range(scope.pick((1, 1, 1, 2))))
        if scope.level or scope.chance(0.4):
            made.append(Variable(scope.state.name("o"), (along, *shape)))
            lines.append(f"{made[-1].name} = {_fresh(scope, made[-1].shape)}")
        else:
            made.append(scope.argument((along, *shape), "o"))
        inner.variables.append(Variable(f"{made[-1].name}[{index}]", shape, rebindable=False))
    body = block(inner, 5, 2)
    for each in made:
        last.append(f"{each.name}[{index}] += {of.array(inner, each.shape[1:])}")
    if scope.chance(0.3):
        made.append(total := Variable(scope.state.name("total"), (scope.dimension(),)))
        lines.append(f"{total.name} = np.zeros({total.shape[0]}, np.{scope.state.dtype})")
        last.append(f"{total.name} += {of.array(inner, total.shape)}")
    scope.variables += made
    return lines + under(f"for {index} in parallel({along}):", body + last)


@_choice.add(1)
def helper(scope: ArrayScope) -> list[str]:
    """It returns early, and may change or return its arguments."""
    scope.require(not scope.in_helper)
    given = [scope.variable(lambda each: "|" not in "".join(each.shape)) for _ in range(2)]
    parameters = [Variable(name, v.shape, v.writable) for name, v in zip("pq", given, strict=True)]
    inner = ArrayScope(scope.state, parameters, nest=scope.nest, level=2, in_helper=True)
    shape, name = given[0].shape, scope.state.name("helper")
    body = block(inner, 1, 0)
    body += under(f"if {of.condition(inner)}:", [f"return {of.array(inner, shape)}"])
    body += block(inner, 2, 0)
    body.append(f"return {of.array(inner, shape)}")
    scope.state.helpers.append("\n".join(under(f"def {name}(p, q, m, n, d):", body)))
    scope.variables.append(result := Variable(scope.state.name("r"), shape, not scope.in_parallel))
    return [f"{result.name} = {name}({given[0].name}, {given[1].name}, m, n, d)"]
