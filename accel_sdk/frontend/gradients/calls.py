"""Translates a call of a gradient, of a function that has its own rule, and of `stop_gradient`."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError
from accel_sdk.frontend import complex_numbers, formulas, numbers
from accel_sdk.frontend.arrays import assignment, elementwise, reductions
from accel_sdk.frontend.arrays.nest import is_small, positions
from accel_sdk.frontend.arrays.values import Mutable, Stored
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Computed, Host, Retry, describe, is_number, number
from accel_sdk.frontend.callees import Derivative
from accel_sdk.frontend.composites import ArrayValue, Complex, Struct, field_names, like
from accel_sdk.frontend.gradients import derive, names, scalars
from accel_sdk.frontend.gradients.code import Place, Writer, adjoint_dtype, empty_sum
from accel_sdk.frontend.limits import Refusal
from accel_sdk.ir.markers import Clear, Cotangent, Rule, Seed, Stopped, Surrogate

Run = Callable[[dict[str, Any]], Any]
"""Translates a call with these arguments."""


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple):
        return like(value, (_mapped(item, convert) for item in value))
    return convert(value)


def _flat(value: Any) -> list[Any]:
    return [x for item in value for x in _flat(item)] if isinstance(value, tuple) else [value]


def _kind(w: Workspace, value: Any) -> str:
    """That of its dtype. It is empty for what is neither a number nor an array."""
    if isinstance(value, ArrayValue):
        return value.dtype.kind
    return (
        "c"
        if isinstance(value, Complex)
        else w.b.type(value).dtype.kind
        if is_number(value)
        else ""
    )


def _wrapped(node: type, value: Any) -> Any:
    """A number, with each of its floats on the device inside a `node`."""
    if isinstance(value, Complex):
        return Complex(_wrapped(node, value.real), _wrapped(node, value.imag))
    if isinstance(value, Computed) and value.expr.dtype.kind == "f":
        return Computed(node(value.expr), value.type)
    if isinstance(value, Host) and node is Stopped:
        return Host(scalars.unmarked(value.formula), value.type)
    return value


def stop_gradient(w: Workspace, value: Any, /) -> Any:
    def stopped(item: Any) -> Any:
        if not isinstance(item, ArrayValue):
            return _wrapped(Stopped, item) if w.differentiating else item
        return w.new(item.shape, item.dtype, lambda at: stopped(item.read(at)), [item])

    return _mapped(value, stopped)


def _held(w: Workspace, value: Any) -> Any:
    """A copy that is made now, in variables or memory of its own."""
    if isinstance(value, ArrayValue):
        if not is_small(value.shape):
            return w.stored(value)
        items = [_held(w, value.read(at)) for at in positions(value.shape)]
        return w.listed(value.shape, value.dtype, items)
    if isinstance(value, Complex):
        return Complex(_held(w, value.real), _held(w, value.imag))
    if _kind(w, value) != "f":
        return value
    own = w.b.computed(value)
    w.b.emit(ir.Let(var := w.b.var("value", own.expr.dtype), own.expr))
    return Computed(var, own.type)


def _seed(w: Workspace, value: Any, weight: Any, what: str, refusal: str = "") -> None:
    """Differentiates the sum of `value` times `weight`, which is a cotangent or a gradient."""
    b = w.b
    if isinstance(value, tuple):
        if not isinstance(weight, tuple) or len(weight) != len(value):
            raise Refusal(f"{what} must be a tuple of {len(value)}, not {describe(weight)}")
        for pair in zip(value, weight, strict=True):
            _seed(w, *pair, what, refusal)
        return
    if weight is None or (kind := _kind(w, value)) not in ("f", "c"):
        return
    if kind == "c" or _kind(w, weight) == "c":
        raise DTypeError(f"{what} is complex: gradients are of real numbers, so use the two parts")
    if not _kind(w, weight):
        raise Refusal(f"{what} must be an array or a number, not {describe(weight)}")
    shape, own = (
        getattr(each, "shape", ()) if isinstance(each, ArrayValue) else ()
        for each in (value, weight)
    )
    message = f"{what} has shape {w.sizes.spell(own)}, where {w.sizes.spell(shape)} is needed"
    if own and len(own) != len(shape):
        raise ShapeError(message)
    for pair in zip(shape, own, strict=False):
        elementwise.require_equal(w, *pair, message)
    dtype = numbers.widened(
        value.dtype if isinstance(value, ArrayValue) else b.computed(value).type.dtype
    )

    def term(at: Any) -> Any:
        items = (
            x.read(at if x.ndim else ()) if isinstance(x, ArrayValue) else x
            for x in (value, weight)
        )
        return b.apply(
            "multiply", *(Computed(b.lower(x, dtype), numbers.Type(dtype)) for x in items)
        )

    b.emit(Seed(b.lower(reductions.fold(w, "add", dtype, shape, term), dtype), refusal))


def _cut(w: Workspace, start: int) -> ir.Body:
    """Takes back the statements since `start`, which were emitted in place for the host's sake."""
    body = tuple(w.b.block[start:])
    del w.b.block[start:]
    w.b.forget()
    return body


def with_rule(
    w: Workspace, name: str, arguments: dict[str, Any], run: Run, rule: Callable[..., Any]
) -> Any:
    """Calls a function on values that no gradient passes. Its `rule` carries that around it."""
    b = w.b
    arguments = {key: b.hold(value, key) for key, value in arguments.items()}
    own = {key: stop_gradient(w, value) for key, value in arguments.items()}
    result = run(own)
    written = [key for key, value in own.items() if isinstance(value, Mutable) and value.changed]
    if b.is_stale:  # it may not yet know all that is written
        raise Retry
    results = () if result is None else result if type(result) is tuple else (result,)
    outputs = _mapped((*results, *(own[key] for key in written)), functools.partial(_held, w))
    start = len(b.block)

    def cotangent(output: Any) -> Any:
        if not isinstance(output, ArrayValue):
            return b.hold(_wrapped(Cotangent, output), "cotangent")

        def read(at: Any) -> Any:
            item = output.read(at)
            wrap = functools.partial(_at_the_leaves, Cotangent)
            return complex_numbers.joined([wrap(part) for part in complex_numbers.parts(item)])

        return w.stored(w.new(output.shape, output.dtype, read))

    given = rule(*arguments.values(), *_mapped(outputs, cotangent))
    gradients = given if type(given) is tuple and len(arguments) > 1 else (given,)
    if len(gradients) > len(arguments):
        raise Refusal(f"the rule of `{name}` gives more gradients than it has parameters")
    gradients = _mapped(gradients, functools.partial(_held, w))
    middle = len(b.block)
    for n, (key, value) in enumerate(arguments.items()):
        what = f"the gradient that the rule of `{name}` gives for `{key}`"
        if (gradient := (*gradients, *[None] * len(arguments))[n]) is not None:
            _seed(w, value, gradient, what)
        elif key not in written:
            text = (
                f"the rule of `{name}`, which is called at {b.line}, gives no gradient for `{key}`"
            )
            _seed(
                w, value, _mapped(value, lambda item: 1), what, f"{text}: return 0 if it has none"
            )
    surrogate = Surrogate(_cut(w, middle))
    b.emit(Rule((*_cut(w, start), surrogate)))
    for key, output in zip(written, outputs[len(results) :], strict=True):
        assignment.assign(w, arguments[key], output)
    returned = _mapped(
        outputs[: len(results)], lambda x: w.copy(x) if isinstance(x, ArrayValue) else x
    )
    return returned if type(result) is tuple else returned[0] if returned else None


def _at_the_leaves(node: type, value: Any) -> Any:
    """For an element, which is a cast of a load if it is a float16."""
    if isinstance(value, Computed) and isinstance(value.expr, ir.Cast):
        return Computed(ir.Cast(node(value.expr.value), value.expr.dtype), value.type)
    return _wrapped(node, value)


def _replaced(value: Any, path: list[str], convert: Callable[[Any], Any], name: str) -> Any:
    """`value`, with one field converted."""
    if not path:
        return convert(value)
    fields = field_names(value.kind) or () if isinstance(value, Struct) else ()
    if path[0] not in fields:
        raise Refusal(f"there is no `{name}`: {describe(value)} has no field `{path[0]}`")
    pairs = zip(fields, value, strict=True)
    return like(
        value, (_replaced(x, path[1:], convert, name) if k == path[0] else x for k, x in pairs)
    )


class _Differentiation:
    """Each input gets a name of its own, so that it differs from any other use of its value."""

    def __init__(self, w: Workspace, derivative: Derivative, key: Hashable) -> None:
        self.w, self.b, self.derivative, self.key = w, w.b, derivative, key
        self.out = Writer(w, len(w.nest.concurrent))
        self.is_last = not w.differentiating
        self.adjoints: dict[Any, Place] = {}
        self.marks: list[formulas.Marked] = []
        self.aliases: dict[ir.Array, ir.Array] = {}
        self.opening: list[ir.Stmt] = []  # what declares the adjoints
        self.results: set[Place] = set()

    def scalar(self, value: Any, hint: str) -> tuple[Any, Callable[[], Any]]:
        """What stands for an input, and what then gives its gradient."""
        b, type_ = self.b, self.b.computed(value).type
        strong = numbers.Type(adjoint_dtype(type_.dtype))
        if isinstance(value, Computed):
            var = self.out.let(b.block, hint, value.expr)
            adjoint = self.adjoint(var)
            return Computed(var, value.type), lambda: b.apply("add", Computed(adjoint, strong), 0)
        host: Any = number(value)
        self.marks.append(mark := formulas.Marked(host.formula, b.name("mark")))

        def gradient() -> Any:
            total: Any = strong.dtype.type(0)
            for uniform, slope in self.slopes(mark):
                own = Computed(self.adjoints[uniform], numbers.Type(adjoint_dtype(uniform.dtype)))  # type: ignore[arg-type]
                share = b.apply("multiply", own, Host(slope, numbers.FLOAT))
                share = b.select(b.apply("equal", own, 0), own, share) if self.is_last else share
                total = b.apply("add", total, b.cast(share, strong))
            return total

        return Host(mark, host.type), gradient

    def slopes(self, mark: formulas.Marked) -> Iterator[tuple[ir.Uniform, formulas.Formula]]:
        for (formula, dtype), uniform in self.uniforms.items():
            if dtype.kind == "f" and (slope := scalars.slope(formula, mark)):
                yield uniform, slope

    def adjoint(self, primal: ir.Var | ir.Uniform) -> ir.Var:
        first = empty_sum(adjoint_dtype(primal.dtype))
        self.adjoints[primal] = var = self.out.variable(self.opening, f"d{primal.name}", first)
        return var

    def array(self, value: Any, hint: str, into: Any, adds: bool) -> tuple[Any, Callable[[], Any]]:
        w, b = self.w, self.b
        shape = w.sizes.constants(value.shape) if self.out.depth else value.shape
        if shape is not None and is_small(shape):
            items = [self.scalar(b.computed(value.read(at)), hint) for at in positions(shape)]
            own = w.listed(shape, value.dtype, [item for item, _ in items])
            return own, lambda: w.listed(shape, value.dtype, [self.kept(x()) for _, x in items])
        if type(value) is not Stored or value.prefix or value.array.space != "argument":
            value = w.fill(w.allocate(value.shape, value.dtype), value.read)
        alias = attrs.evolve(value.array, name=b.name(f"{value.array.name} input"))
        own = Stored(w.nest, alias, value.shape, value.dtype)
        own.name, own.exact, self.aliases[alias] = value.name, value.exact, value.array
        if value.array.name in b.sampling:
            b.sampling[alias.name] = b.sampling[value.array.name]
        dtype = adjoint_dtype(value.dtype)
        if type(into) is Stored and into.dtype == dtype:
            gradient = into
        else:
            w.hint = f"d{hint}"
            gradient = w.allocate(value.shape, dtype, capacity=self.out.shape(value.array))
        if gradient is not into or not adds:
            self.opening.append(Clear(gradient.array))
        self.adjoints[alias] = gradient.array
        return (
            own,
            lambda: (
                gradient if dtype == value.dtype else elementwise.cast(w, gradient, value.dtype)
            ),
        )

    def input(self, value: Any, name: str, into: Any, adds: bool, is_whole: bool = True) -> Any:
        """What stands for it, and what then gives its gradient, with None for what has none."""
        if isinstance(value, tuple):
            pairs = [self.input(item, name, None, False, False) for item in value]
            return like(value, (x for x, _ in pairs)), lambda: like(value, (g() for _, g in pairs))
        if (kind := _kind(self.w, value)) == "f":
            hint = name.replace(".", "_")
            is_array = isinstance(value, ArrayValue)
            return self.array(value, hint, into, adds) if is_array else self.scalar(value, hint)
        if is_whole or kind == "c":
            own = f"an array of {value.dtype}" if isinstance(value, ArrayValue) else describe(value)
            raise DTypeError(f"a gradient is by real floats, but `{name}` is {own}")
        return value, lambda: None

    def kept(self, value: Any) -> Any:
        """In a form that outlasts the statements here, which are still to be rearranged."""
        if isinstance(value, Computed):
            var = self.out.let(self.b.block, "result", value.expr)
            self.results.add(var)
            return Computed(var, value.type)
        if isinstance(value, ArrayValue) and is_small(value.shape):
            items = [self.kept(self.b.computed(value.read(at))) for at in positions(value.shape)]
            return self.w.listed(value.shape, value.dtype, items)
        if not isinstance(value, ArrayValue):
            return value
        if self.is_last and self.out.depth:  # its memory has to be chosen before the rest is
            self.w.differentiating -= 1
            with self.b.into(self.outside):
                own = self.w.allocate(value.shape, value.dtype)
            self.w.differentiating += 1
            value = self.w.fill(own, value.read)
        elif type(value) is not Stored:
            value = self.w.stored(value)
        self.results.add(value.array)
        return value

    def protected(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], Callable[[], None]]:
        """With a copy of each array that the function writes to, and what finds out which."""
        w, b, copies, times = self.w, self.b, dict[Any, Any](), []

        def own(value: Any) -> Any:
            if not isinstance(value, ArrayValue):
                return value
            key = self.key, len(times)
            times.append((key, value.root, getattr(value.root, "changed", 0)))
            if b.knows(key) and value not in copies:
                copies[value] = w.copy(value)
            return copies.get(value, value)

        def check() -> None:
            for key, root, time in times:
                if getattr(root, "changed", 0) != time:
                    b.learn(key)

        return {name: _mapped(value, own) for name, value in arguments.items()}, check

    def run(self, given: dict[str, Any], run: Run) -> Any:
        w, b, derivative = self.w, self.b, self.derivative
        self.outside: list[ir.Stmt] = []
        b.use_doubles()
        given = {name: b.hold(value, name) for name, value in given.items()}
        b.forget()
        start, w.differentiating = len(b.block), w.differentiating + 1
        arguments, gradients = (
            {name: given[name] for name in derivative.primal.signature.parameters},
            [],
        )
        originals = dict(arguments)
        for n, name in enumerate(derivative.wrt):
            first, *path = name.split(".")
            into = (
                (given[derivative.into[n]], derivative.adds[n])
                if derivative.into
                else (None, False)
            )

            def as_input(value: Any, name: str = name, into: Any = into) -> Any:
                own, gradient = self.input(value, name, *into)
                gradients.append(gradient)
                return own

            arguments[first] = _replaced(arguments[first], path, as_input, name)
        b.forget()
        middle = len(b.block)
        inputs, (arguments, check) = arguments, self.protected(arguments)
        result = run(arguments)
        check()
        if b.is_stale:
            raise Retry
        self.check_aliases(originals, inputs, arguments)
        value = self.seed(result, arguments, given)
        if b.is_stale:
            raise Retry
        body = _cut(w, middle)
        used = set(ir.find(body, ir.Uniform))
        self.uniforms = {key: each for key, each in b.uniforms.items() if each in used}
        for uniform in dict.fromkeys(x for mark in self.marks for x, _ in self.slopes(mark)):
            self.adjoint(uniform)

        def depends(formula: formulas.Formula) -> bool:
            return any(scalars.slope(formula, mark) for mark in self.marks)

        b.emit(*self.opening, *derive.swept(self.out, body, self.adjoints, depends, self.is_last))
        found = [gradient() for gradient in gradients]
        for name, adds, gradient in zip(derivative.into, derivative.adds, found, strict=False):
            if gradient is not given[name]:
                assignment.assign(w, given[name], gradient, "add" if adds else None)
            given[name].root.note_write()
        found = () if derivative.into else _mapped(tuple(found), self.kept)
        value, w.differentiating = self.kept(value), w.differentiating - 1
        body = names.renamed(_cut(w, start), self.aliases)
        b.emit(*self.outside, *derive.tidied(self.out, body, self.results, self.is_last))
        if derivative.into:
            return None
        found = found[0] if derivative.is_single else found
        return (value, found) if derivative.with_value else found

    def check_aliases(self, originals: Any, inputs: Any, arguments: Any) -> None:
        """An input has its own name here, so a write through another would not reach it."""
        names = [name for name, value in originals.items() if isinstance(value, ArrayValue)]
        for name in (name for name in names if arguments[name] is not inputs[name]):
            for other in names:
                shares = originals[other].root is originals[name].root
                if shares and arguments[other] is not arguments[name]:
                    raise Refusal(f"it writes to `{name}`, which overlaps `{other}`: pass a copy")

    def seed(self, result: Any, arguments: dict[str, Any], given: dict[str, Any]) -> Any:
        """Gives the value, if it is the gradient of one."""
        w, derivative, name = self.w, self.derivative, self.derivative.primal.name
        cotangents = [given[each] for each in derivative.cotangents]
        if result is None and not derivative.of:
            raise Refusal(f"`{name}` returns nothing: use `accel.vjp`, with `of` naming its output")
        if derivative.of:
            for key, each, own in zip(
                derivative.of, cotangents, derivative.cotangents, strict=True
            ):
                if _kind(w, arguments[key]) != "f" or not isinstance(arguments[key], ArrayValue):
                    raise DTypeError(f"`of` names arrays of floats, which `{key}` is not")
                _seed(w, arguments[key], each, f"`{own}`")
        elif cotangents:
            _seed(
                w, result, tuple(cotangents) if cotangents[1:] else cotangents[0], "the cotangent"
            )
        else:
            if isinstance(result, ArrayValue) and not result.ndim:
                result = result.read(())
            if isinstance(result, ArrayValue) or _kind(w, result) != "f":
                raise Refusal(
                    f"`{name}` returns {describe(result)}, and a gradient is of one real float: "
                    "sum it, or use `accel.vjp`"
                )
            value = _held(w, result)
            w.b.emit(Seed(value.expr))
            return value if derivative.with_value else None
        return None


def differentiate(w: Workspace, derivative: Derivative, arguments: dict[str, Any], run: Run) -> Any:
    return _Differentiation(w, derivative, w.b.new_key("gradient")).run(arguments, run)
