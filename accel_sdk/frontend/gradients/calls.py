"""Translates a call of a gradient: the function is inlined, and its statements are transformed."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError
from accel_sdk.frontend.arrays import assignment, elementwise
from accel_sdk.frontend.arrays.nest import is_small, positions
from accel_sdk.frontend.arrays.values import Stored
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.callees import Derivative
from accel_sdk.frontend.composites import ArrayValue, Struct, arrays_in, field_names, like
from accel_sdk.frontend.gradients import derive, names, values
from accel_sdk.frontend.gradients.code import Place, Writer
from accel_sdk.frontend.gradients.inputs import Destination, Input, Inputs
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed, describe
from accel_sdk.ir.markers import Seed


def _with_field(value: Any, path: list[str], convert: Callable[[Any], Any]) -> Any:
    if not path:
        return convert(value)
    fields = field_names(value.kind) or () if isinstance(value, Struct) else ()
    if path[0] not in fields:
        raise Refusal(f"{describe(value)} has no field `{path[0]}` to take a gradient by")
    pairs = zip(fields, value, strict=True)
    return like(value, (_with_field(x, path[1:], convert) if k == path[0] else x for k, x in pairs))


class _Call:
    def __init__(self, w: Workspace, derivative: Derivative, given: dict[str, Any]) -> None:
        self.w, self.b, self.derivative = w, w.b, derivative
        self.given = {name: w.b.hold(value, name) for name, value in given.items()}
        self.out, self.is_last = Writer(w, len(w.nest.concurrent)), not w.differentiating
        self.key: Hashable = w.b.new_key("gradient")
        self.inputs = Inputs(self.out)
        self.destinations = [*map(Destination, map(given.get, derivative.into), derivative.adds)]
        self.results: set[Place] = set()
        self.outside: list[ir.Stmt] = []  # declares the results that need memory of their own

    def arguments(self) -> tuple[dict[str, Any], list[Input]]:
        derivative, found = self.derivative, list[Input]()
        arguments = {name: self.given[name] for name in derivative.primal.signature.parameters}

        def as_input(name: str, value: Any) -> Any:
            into = self.destinations[len(found)] if self.destinations else None
            found.append(self.inputs.add(value, name, into))
            return found[-1].value

        for name in derivative.wrt:
            first, *path = name.split(".")
            arguments[first] = _with_field(
                arguments[first], path, functools.partial(as_input, name)
            )
        return arguments, found

    def inlined(self, inputs: dict[str, Any], run: values.Run) -> tuple[Any, dict[str, Any]]:
        """Its result, and its arguments, with a copy of each array that it writes to."""
        b, copies = self.b, dict[Any, Any]()
        arrays = [*arrays_in(tuple(inputs.values()))]
        originals = [*arrays_in(tuple(self.given[name] for name in inputs))]
        for n, array in enumerate(arrays):
            if b.knows((self.key, n)):
                others = (x for x, y in zip(arrays, originals, strict=True) if y is originals[n])
                if any(other is not array for other in others):
                    raise Refusal(
                        f"the function writes to {array.label}, which is passed to it twice: pass "
                        "a copy"
                    )
                copies[array] = copies.get(array) or self.copy(array)
        own = functools.partial(_copy_of, copies)
        arguments = {name: values.each(value, own) for name, value in inputs.items()}
        times = [getattr(array.root, "changed", 0) for array in arrays]
        result = run(arguments)
        for n, (array, time) in enumerate(zip(arrays, times, strict=True)):
            if getattr(array.root, "changed", 0) != time:
                b.learn((self.key, n))
        self.check_views([x for n, x in enumerate(originals) if b.knows((self.key, n))], originals)
        return result, arguments

    def copy(self, array: ArrayValue) -> Any:
        """It can be sampled if the original can."""
        w, sampling = self.w, self.b.sampling
        if not isinstance(array, Stored) or array.array.name not in sampling:
            return w.copy(array)
        if isinstance(own := w.stored(array), Stored):
            own.name, sampling[own.array.name] = array.name, sampling[array.array.name]
        return own

    def check_views(self, written: list[ArrayValue], arrays: list[ArrayValue]) -> None:
        """A write to a copy would not show in another view of the same array."""
        for array in written:
            if any(other.root is array.root and other is not array for other in arrays):
                raise Refusal(
                    f"the function writes to {array.label}, and is passed two views of it: pass a "
                    "copy"
                )

    def seed(self, result: Any, arguments: dict[str, Any]) -> Any:
        """Gives the value, if it is the gradient of one."""
        w, derivative, name = self.w, self.derivative, self.derivative.primal.name
        cotangents = tuple(self.given[each] for each in derivative.cotangents)
        for key, own in zip(derivative.of, derivative.cotangents, strict=False):
            if not isinstance(arguments[key], ArrayValue) or arguments[key].dtype.kind != "f":
                raise DTypeError(f"`of` must name arrays of real floats, and `{key}` is not one")
            values.seed(w, arguments[key], self.given[own], f"`{own}`")
        if derivative.of:
            return None
        if result is None:
            raise Refusal(f"`{name}` returns nothing: use `accel.vjp`, with `of` naming its output")
        count = len(result) if isinstance(result, tuple) else 1
        if all(each is None for each in cotangents[count:]):  # another `return` has more results
            cotangents = cotangents[:count]
        if cotangents:
            is_spread = cotangents[1:] or (
                type(result) is tuple and type(cotangents[0]) is not tuple
            )
            return values.seed(
                w, result, cotangents if is_spread else cotangents[0], "the cotangent"
            )
        if isinstance(result, ArrayValue) and not result.ndim:
            result = result.read(())
        if isinstance(result, ArrayValue) or values.kind(w, result) != "f":
            raise Refusal(
                f"`{name}` returns {describe(result)}, but a gradient needs one real float: "
                "sum it, or use `accel.vjp`"
            )
        w.b.emit(Seed((value := values.held(w, result)).expr))
        return value if derivative.with_value else None

    def kept(self, value: Any) -> Any:
        """A result, in a form that outlasts the statements here, which are yet to be rearranged."""
        w = self.w
        if isinstance(value, Computed):
            self.results.add(var := self.out.let(self.b.block, "result", value.expr))
            return Computed(var, value.type)
        if not isinstance(value, ArrayValue):
            return value
        if is_small(value.shape):
            items = [self.kept(self.b.computed(value.read(at))) for at in positions(value.shape)]
            return functools.partial(w.listed, value.shape, value.dtype, items)  # for afterwards
        if self.is_last and self.out.depth:  # where temporaries are about to move
            with self.b.into(self.outside):
                w.differentiating = 0
                own, w.differentiating = w.allocate(value.shape, value.dtype), 1
            value = w.fill(own, value.read)
        elif type(value) is not Stored:
            value = w.stored(value)
        self.results.add(value.array)
        return value

    def deliver(self, gradient: Any, into: Destination) -> None:
        if not isinstance(into.array, ArrayValue):
            raise ShapeError(f"a gradient must go into an array, not {describe(into.array)}")
        if gradient is not into.array:
            assignment.assign(self.w, into.array, gradient, "add" if into.adds else None)
        else:
            into.array.note_write()

    def run(self, run: values.Run) -> Any:
        w, b, derivative, inputs = self.w, self.b, self.derivative, self.inputs
        b.use_doubles()
        b.forget()
        start, w.differentiating = len(b.block), w.differentiating + 1
        arguments, found = self.arguments()
        for each, into in zip(found, self.destinations, strict=False):
            _require_same_shape(w, each.value, into.array)
        result, arguments = self.inlined(arguments, run)
        value = None if b.is_stale else self.seed(result, arguments)
        if b.is_stale:
            raise Retry
        inputs.add_uniforms(body := values.cut(w, start))
        b.emit(*inputs.opening)
        b.emit(*derive.swept(self.out, body, inputs.adjoints, inputs.reach, self.is_last))
        gradients = tuple(each.gradient() for each in found)
        for gradient, into in zip(gradients, self.destinations, strict=False):
            self.deliver(gradient, into)
        results = () if self.destinations else values.each((value, gradients), self.kept)
        w.differentiating -= 1
        body = names.renamed(values.cut(w, start), inputs.aliases)
        b.emit(*self.outside, *derive.tidied(self.out, body, self.results, self.is_last))
        if not results:
            return None
        value, gradients = values.each(results, lambda x: x() if callable(x) else x)
        returned = gradients[0] if derivative.is_single else gradients
        return (value, returned) if derivative.with_value else returned


def _copy_of(copies: dict[Any, Any], value: Any) -> Any:
    return copies.get(value, value) if isinstance(value, ArrayValue) else value


def _require_same_shape(w: Workspace, value: Any, into: Any) -> None:
    shapes = [each.shape if isinstance(each, ArrayValue) else () for each in (value, into)]
    message = "a gradient of shape {} cannot go into {}".format(*map(w.sizes.spell, shapes))
    elementwise.require_equal(w, len(shapes[0]), len(shapes[1]), message)
    for extent, room in zip(*shapes, strict=True):
        elementwise.require_equal(w, extent, room, message)


def differentiate(
    w: Workspace, derivative: Derivative, arguments: dict[str, Any], run: values.Run
) -> Any:
    return _Call(w, derivative, arguments).run(run)
