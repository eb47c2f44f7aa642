"""Reverses a graph of units: the gradient units that lead from some losses to its parameters."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from accel_sdk.errors import ArgumentError, Error, ShapeError, UsageError
from accel_sdk.runtime.builtin import copy
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare import ports
from accel_sdk.unit.declare.base import has_own_backward, linked
from accel_sdk.unit.gradients.derived import float_ports, float_results
from accel_sdk.unit.gradients.reverse import fill
from accel_sdk.unit.unit import Unit, define
from accel_sdk.workflow.dataflow import base_array
from accel_sdk.workflow.workflow import Workflow


@define
class Seed(Unit):
    """The gradient of a loss by itself, which is 1."""

    __accel_inspects__: ClassVar = frozenset({"loss"})

    loss: Array = ports.input("...")
    one: Array = ports.output("...")

    def steps(self) -> Iterator[Step]:
        if self.loss.size != 1:
            raise ShapeError(
                f"{self.loss.label} has shape {self.loss.shape}, but a loss is one number"
            )
        yield fill.bind(self.one, 1)


@define
class Zeros(Unit):
    """The gradient by an array that has no effect on any loss."""

    __accel_inspects__: ClassVar = frozenset({"like"})

    like: Array = ports.input("...")
    zeros: Array = ports.output("...")

    def steps(self) -> Iterator[Step]:
        yield fill.bind(self.zeros, 0)


@define
class ViewGradient(Unit):
    """`dx` is `dy` where `y`, a view of `x`, lies in it, and 0 elsewhere."""

    __accel_inspects__: ClassVar = frozenset({"x", "y"})

    x: Array = ports.input("...")
    y: Array = ports.input(ports.any_shape, "x")
    dy: Array = ports.input(lambda unit: unit.y.shape, "x")
    dx: Array = ports.output("...")

    def steps(self) -> Iterator[Step]:
        x, y = self.x.layout, self.y.layout
        if not x.contiguous or y.span()[1] > x.span()[1]:
            raise ShapeError(f"a view of shape {y.shape} does not fit {self.x.label} as it is now")
        if y.nbytes < x.nbytes:
            yield fill.bind(self.dx, 0)
        view = y._replace(storage=self.dx.layout.storage, offset=y.offset - x.offset)
        yield copy.bind(self.dy, Array(view))


def flattened(units: Iterable[Unit]) -> Iterator[Unit]:
    """With each workflow's units in its place, unless it decides how often they run."""
    for unit in units:
        if not isinstance(unit, Unit):
            raise ArgumentError(f"each layer must be a unit, not {unit!r}")
        if isinstance(unit, Workflow) and unit.ports():
            raise UsageError(
                f"gradients do not pass through {type(unit).__name__} ({unit.name}), since its "
                "units may run any number of times: list those units themselves"
            )
        yield from flattened(unit.units) if isinstance(unit, Workflow) else [unit]


def links(unit: Unit, *roles: str) -> Iterator[tuple[str, Array]]:
    """Each array in use that may hold floats, after its port."""
    names = float_ports(type(unit), *roles)
    for name, port, array in linked(unit):
        is_used = name in names and (name != "bias" or getattr(unit, "use_bias", True))
        if is_used and port.role == "parameter" and callable(port.shape):
            with contextlib.suppress(Error):  # most shapes are not known before `init`
                is_used = port.shape(unit) is not None
        if is_used and (array.placement is None or array.dtype.kind == "f"):
            yield name, array


def loss_of(unit: Unit) -> Array:
    """The output of a unit that is to be made small."""
    outputs = dict(links(unit, "output")) if isinstance(unit, Unit) else {}
    scalars = [name for name in outputs if unit.ports()[name].shape in ("", "1")]
    for names in ({"loss"} & outputs.keys(), scalars, outputs):
        if len(names) == 1:
            return outputs[next(iter(names))]
    raise ArgumentError(
        f"{unit!r} cannot be a loss. A loss is a unit that has an input `x` and an output "
        "`gradient`, or whose only output, or output `loss`, is one number"
    )


def _results(unit: Unit) -> Iterator[tuple[str, Array]]:
    """Its outputs, and the state that a derived gradient, or one that takes `dy`, starts from."""
    for name, array in links(unit, "output", "state"):
        if unit.ports()[name].role == "output" or name == "y" or not has_own_backward(unit):
            yield name, array


class BackwardPass:
    """`units` are the gradient units so far. `add` makes the unit that sums two gradients.

    The gradients lead to the parameters, and to any `inputs`.
    """

    def __init__(
        self, layers: Sequence[Unit], add: Callable[..., Any], inputs: Iterable[Array] = ()
    ) -> None:
        self.layers, self._add = layers, add
        self.units: list[Unit] = []
        self.gradients: dict[int, Array] = {}  # by the id of an array
        self._learning = {id(a): a for a in inputs}  # the parameters too, and what depends on them
        self._check_order()
        held = {id(array): array for layer in layers for _, array in links(layer, "parameter")}
        # A view of another parameter passes its gradient on, so that the two are updated once.
        self._learning |= {key: a for key, a in held.items() if id(a.base) not in held}
        self._parameters = set(self._learning)
        for layer in layers:
            if [a for _, a in links(layer, "input", "parameter") if self.is_learning(a)]:
                self._add_results(layer)

    def _add_results(self, layer: Unit) -> None:
        """A later layer may take one as a parameter, or a view of one. No optimizer changes it."""
        results = {id(array): array for _, array in _results(layer)}
        for key in [*self._parameters]:
            if key in results or id(self._learning[key].base) in results:
                self._parameters.remove(key)
                del self._learning[key]
        self._learning |= results

    def _check_order(self) -> None:
        later: dict[int, Unit] = {}
        for n, layer in enumerate(self.layers):
            if layer in self.layers[:n]:
                raise UsageError(f"{layer.name} is listed twice")
            for name, array in _results(layer):
                if name == "y" or layer.ports()[name].role == "output":
                    if (other := later.setdefault(id(array), layer)) is not layer:
                        raise UsageError(
                            f"{layer.name} overwrites the `{name}` of {other.name}: "
                            "join them with Concat or Add"
                        )
        for layer in self.layers:
            later = {key: maker for key, maker in later.items() if maker is not layer}
            for _, array in links(layer, "input", "parameter"):
                if maker := later.get(id(array)) or later.get(id(array.base)):
                    raise UsageError(
                        f"list {maker.name} before {layer.name}, which reads its result"
                    )

    def is_learning(self, array: Array) -> bool:
        """Whether it depends on a parameter."""
        if id(array) in self._learning or id(array.base) in self._learning:
            return True
        for other in self._learning.values():
            if base_array(other) is base_array(array) and other.layout.overlaps(array.layout):
                raise UsageError(
                    f"one layer has a view of {array.label or 'an array'}, and another reads the "
                    "same memory through a different view, which a gradient cannot follow: "
                    "give both layers the same view"
                )
        return False

    def give(self, array: Array, gradient: Array) -> None:
        """Adds to the gradient by an array, or by the array of which it is a view."""
        if id(array) not in self._learning:
            self.units.append(view := ViewGradient(x=base_array(array), y=array, dy=gradient))
            array, gradient = view.x, view.dx
        if id(array) in self.gradients:
            self.units.append(total := self._add(a=self.gradients[id(array)], b=gradient))
            gradient = total.y
        self.gradients[id(array)] = gradient

    def seed(self, loss: Array) -> Array:
        self.units.append(seed := Seed(loss=loss))
        return seed.one

    def reverse(self) -> None:
        """Takes the gradients that have been given back through all the layers, to parameters."""
        for layer in reversed(self.layers):
            if cotangents := self._cotangents(layer):
                self._pass(layer, cotangents)
        for layer in self.layers:
            for name, array in links(layer, "parameter"):
                if id(array) in self._parameters and id(array) not in self.gradients:
                    raise UsageError(
                        f"{layer.name}.{name} would never learn: "
                        "list every layer between it and a loss"
                    )
        self.gradients = {key: x for key, x in self.gradients.items() if key in self._parameters}

    def _cotangents(self, layer: Unit) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in dict.fromkeys(n for n, a in _results(layer) if id(a) in self.gradients):
            held = getattr(layer, name)
            arrays = held if isinstance(held, tuple) else [held]
            own = [
                self.gradients[id(a)] if id(a) in self.gradients else self._zeros(a) for a in arrays
            ]
            found[f"d{name}"] = own if arrays is held else own[0]
        return found

    def _zeros(self, array: Array) -> Array:
        self.units.append(zeros := Zeros(like=array))
        return zeros.zeros

    def _pass(self, layer: Unit, cotangents: dict[str, Any]) -> None:
        """What a `backward` of the layer's own does not cover is derived."""
        due = [(n, a) for n, a in links(layer, "input", "parameter") if self.is_learning(a)]
        if has_own_backward(layer):
            main, taken = f"d{float_results(type(layer))[0]}", _keywords(layer.backward)
            own = {name: each for name, each in cotangents.items() if name == main or name in taken}
            if main in own:
                unit = layer.backward(own[main], **{k: v for k, v in own.items() if k != main})
                self._derive(layer, own, self._take(unit, layer, due))
                cotangents = {name: each for name, each in cotangents.items() if name not in own}
        self._derive(layer, cotangents, due)

    def _derive(
        self, layer: Unit, cotangents: dict[str, Any], due: list[tuple[str, Array]]
    ) -> None:
        if cotangents and due:
            self._take(Unit.backward(layer, **cotangents), layer, due)

    def _take(
        self, unit: Unit, layer: Unit, due: list[tuple[str, Array]]
    ) -> list[tuple[str, Array]]:
        """Adds a gradient unit, and returns what is due that it has no output for."""
        self.units.append(unit)
        names = dict(due).keys()
        for name in layer.ports():
            if hasattr(unit, f"need_d{name}"):
                setattr(unit, f"need_d{name}", name in names)
        given = [name for name in names if getattr(unit, f"d{name}", None) is not None]
        for name in given:
            held, result = getattr(layer, name), getattr(unit, f"d{name}")
            pairs = zip(held, result, strict=True) if isinstance(held, tuple) else [(held, result)]
            for array, gradient in pairs:
                if self.is_learning(array):
                    self.give(array, gradient)
        return [(name, array) for name, array in due if name not in given]


def _keywords(backward: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(backward).parameters)[1:]
