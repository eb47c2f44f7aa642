"""A list of layers as one layer."""

from collections.abc import Iterable
from typing import Any, Self

import accel_sdk as accel
from accel_sdk.unit.declare.base import linked, state_of, walk
from accel_sdk.unit.declare.ports import fields
from accel_sdk.units.arithmetic import Add, Copy
from accel_sdk.workflow.backward import BackwardPass, flattened
from accel_sdk.workflow.dataflow import base_array


def _main_input(layer: accel.Unit) -> str:
    inputs = ("x",) if isinstance(layer, Sequential) else fields(type(layer)).inputs
    if not inputs or not isinstance(getattr(layer, "y", None), accel.Array):
        raise accel.UsageError(
            f"{layer.name} cannot be a layer of a Sequential, which needs an input and an output "
            "`y`: list it after the Sequential, in a Workflow"
        )
    return "x" if "x" in inputs else inputs[0]


@accel.define
class Sequential(accel.Workflow):
    """Runs a list of layers, and gives each the `y` of the one before. It can be a layer itself.

    - `units`: the layers, in order.
    - `x`: the first layer's input. The last layer's output is `y`.
    - `training`: if given, it is set in every layer that has that setting, such as `Dropout`. It
      can also be assigned later.

    Any other keywords are those of `Workflow`. The `y` before becomes a layer's `x`, or else its
    first input, unless the layer has that already. Its other inputs may be any arrays, so
    `Add(b=earlier.y)` closes a residual connection.

    To evaluate on other data, `derive(x=other, training=False)` gives the same layers, with the
    same parameters and state. `backward(dy)` gives a workflow with `dx`, and with `gradients` under
    the keys of `parameters()`.
    """

    def __init__(
        self,
        units: Iterable[accel.Unit],
        *,
        x: Any = None,
        training: bool | None = None,
        **fields: Any,
    ) -> None:
        super().__init__(units, **fields)
        if not self.units:
            raise accel.ArgumentError("Sequential takes a list of at least one layer")
        for before, layer in zip((None, *self.units), self.units, strict=False):
            if getattr(layer, port := _main_input(layer)) is None and before is not None:
                setattr(layer, port, before.y)  # type: ignore[attr-defined]
        if x is not None:
            self.x = x
        if training is not None:
            self.training = training

    @property
    def x(self) -> Any:
        """The input. Assigning it relinks every layer that read the old one."""
        return getattr(self.units[0], _main_input(self.units[0]))

    @x.setter
    def x(self, value: Any) -> None:
        old = self.x
        setattr(self.units[0], _main_input(self.units[0]), value)
        moved = {} if old is None else {id(old): self.x, id(self.x): self.x}
        for layer in walk(self):
            for name, array in _relinked(layer, moved).items():
                if getattr(layer, name) is not array:
                    setattr(layer, name, array)

    @property
    def y(self) -> accel.Array:
        """The output."""
        return self.units[-1].y  # type: ignore[attr-defined, no-any-return]

    @property
    def training(self) -> bool:
        """True unless a layer is set for evaluation. Assigning it sets it in every layer."""
        return all(getattr(layer, "training", True) for layer in self.units)

    @training.setter
    def training(self, value: bool) -> None:
        for layer in (unit for unit in self.units if hasattr(unit, "training")):
            layer.training = value

    def derive(self, cls: Any = None, **others: Any) -> Self:  # type: ignore[override]
        """The same layers, with the same parameters and state, for another `x` or `training`."""
        if cls not in (None, Sequential, type(self)):
            raise accel.ArgumentError(
                f"a Sequential derives only another Sequential, not a {cls.__name__}: "
                "pass keywords alone, as in derive(x=other)"
            )
        x, training = others.pop("x", self.x), others.pop("training", None)
        if unknown := others.keys() - {"name", *fields(type(self)).all}:
            raise accel.ArgumentError(
                f"derive has no argument `{min(unknown)}`: it takes `x`, `training`, and the "
                f"settings of {type(self).__name__}"
            )
        twin = self._twin({}, training, others)
        twin.x = x
        return twin

    def _twin(self, arrays: dict[int, Any], training: bool | None, own: dict[str, Any]) -> Self:
        """`arrays` has the twin of each output so far, by the output's id."""
        layers: list[accel.Unit] = []
        for layer in self.units:
            if isinstance(layer, Sequential):
                layers.append(layer._twin(arrays, training, {}))  # noqa: SLF001
                continue
            # What a twin is given, it does not follow: it has its own inputs, and its own mode.
            given = {name: getattr(layer, name) for name in fields(type(layer)).inputs}
            given |= _relinked(layer, arrays)
            if "training" in fields(type(layer)).settings and training is not None:
                given["training"] = training
            layers.append(twin := layer.derive(type(layer), name=layer.name, **given))
            for (_, port, old), (*_, new) in zip(linked(layer), linked(twin), strict=True):
                if port.role == "output":
                    arrays[id(old)] = new
        result, declared = type(self).__new__(type(self)), fields(type(self))
        kept = {name: getattr(self, name) for name in ("name", *declared.settings)}
        kept |= {"units": layers, "outputs": None}
        Sequential.__init__(result, **kept | own)
        twins = arrays | dict(zip(map(id, self.units), layers, strict=True))
        for name, value in vars(self).items():  # what a subclass keeps, such as a layer
            vars(result).setdefault(name, twins.get(id(value), value))
        state_of(result).named = state_of(self).named or "name" in own
        return result

    def backward(self, dy: accel.Array) -> "SequentialGradient":
        """The layers' gradient units, last first."""
        seed, layers = Copy(x=dy), list(flattened(self.units))
        backward = BackwardPass(layers, Add, inputs=[self.x])
        backward.give(self.y, seed.y)
        backward.reverse()
        return SequentialGradient([seed, *backward.units], self, backward.gradients)


@accel.define
class SequentialGradient(accel.Workflow):
    """Has `dx`, and `gradients` under the keys that the Sequential's `parameters()` has."""

    def __init__(
        self, units: Iterable[accel.Unit], layers: Sequential, found: dict[int, accel.Array]
    ) -> None:
        super().__init__(units)
        own = layers.parameters().items()
        self.gradients = {key: found[id(array)] for key, array in own if id(array) in found}
        self.dx = found.get(id(layers.x))


def _relinked(layer: Any, arrays: dict[int, Any]) -> dict[str, Any]:
    """The layer's inputs that hold one of `arrays`, by id, with what they should hold instead."""
    found = {}
    for name, port, array in linked(layer):
        if port.role == "input" and id(array) not in arrays and id(array.base) in arrays:
            raise accel.UsageError(
                f"{layer.name}.{name} is a view of {base_array(array).label}, which cannot follow "
                "when the Sequential gets another `x`: make the view with a unit instead, such as "
                "Transpose or Reshape"
            )
        if port.role == "input" and id(array) in arrays:
            held = getattr(layer, name)
            found[name] = [arrays.get(id(a), a) for a in held] if port.many else arrays[id(array)]
    return found
