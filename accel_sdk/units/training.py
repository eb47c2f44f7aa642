"""Assembles a backward pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

import accel_sdk as accel
from accel_sdk.units.arithmetic import Add
from accel_sdk.units.descent import GradientDescent
from accel_sdk.units.losses import CrossEntropy
from accel_sdk.units.softmax import Softmax


def backpropagate(
    layers: Sequence[accel.Unit],
    loss: Any,
    optimizer: Callable[..., accel.Unit] = GradientDescent,
    **settings: Any,
) -> list[accel.Unit]:
    """The gradient units for `layers`, last first, and then an `optimizer` for each that learns.

    List them after `loss` in a workflow. The layers may branch and share parameters: the gradients
    of an array that is used twice are added. `settings` go to every optimizer.
    """
    layers, start = list(layers), loss.x
    if isinstance(loss, CrossEntropy) and layers:  # its gradient already passes through the softmax
        softmax = next((u for u in layers if isinstance(u, Softmax) and u.y is loss.x), None)
        start = softmax.x if softmax else _output(layers[-1])
    learning = _learning(layers)
    if id(start) not in learning:
        raise accel.UsageError(f"no parameter of these layers has any effect on {loss.name}")
    gradients, backward = {id(start): loss.gradient}, []
    for layer in reversed(layers):
        if id(y := _output(layer)) not in learning or id(y) not in gradients:
            continue
        if not hasattr(layer, "backward"):
            raise accel.UsageError(
                f"{layer.name} has no `backward`, but comes after a layer that learns"
            )
        backward.append(unit := layer.backward(gradients[id(y)]))
        if hasattr(unit, "need_dx"):
            unit.need_dx = id(getattr(layer, "x", None)) in learning
        for name, position, array in _arrays(layer, "input", "parameter"):
            gradient = getattr(unit, f"d{name}", None) if id(array) in learning else None
            if gradient is not None:
                gradient = gradient if position is None else gradient[position]
                if id(array) in gradients:
                    backward.append(total := Add(a=gradients[id(array)], b=gradient))
                    gradient = total.y
                gradients[id(array)] = gradient
    return [*backward, *_updates(layers, gradients, optimizer, settings)]


def _output(layer: accel.Unit) -> accel.Array:
    if not isinstance(y := getattr(layer, "y", None), accel.Array):
        raise accel.ArgumentError(f"a layer is a unit with an output `y`, unlike {layer!r}")
    return y


def _arrays(layer: accel.Unit, *roles: str) -> Iterator[tuple[str, int | None, accel.Array]]:
    for name, port in layer.ports().items():
        value = getattr(layer, name)
        if (
            port.role not in roles
            or value is None
            or (name == "bias" and not getattr(layer, "use_bias", True))
        ):
            continue
        yield from (
            ((name, n, item) for n, item in enumerate(value))
            if port.many
            else [(name, None, value)]
        )


def _learning(layers: Sequence[accel.Unit]) -> set[int]:
    """The ids of the parameters, and of the arrays that depend on them."""
    found: set[int] = set()
    for layer in layers:
        y = _output(layer)
        found |= {id(array) for *_, array in _arrays(layer, "parameter")}
        if any(id(array) in found for *_, array in _arrays(layer, "input", "parameter")):
            found.add(id(y))
    return found


def _updates(
    layers: Sequence[accel.Unit],
    gradients: dict[int, accel.Array],
    optimizer: Callable[..., accel.Unit],
    settings: dict[str, Any],
) -> Iterator[accel.Unit]:
    for layer in layers:
        arrays = {name: a for name, _, a in _arrays(layer, "parameter") if id(a) in gradients}
        bias = arrays.pop("bias") if len(arrays) > 1 and "bias" in arrays else None
        for array in arrays.values():
            ports = {"weights": array, "dweights": gradients.pop(id(array))}
            if bias is not None:
                ports, bias = ports | {"bias": bias, "dbias": gradients.pop(id(bias))}, None
            update = optimizer(**ports, **settings)
            if "transposed" in attrs.fields_dict(type(update)) and getattr(
                layer, "transposed", False
            ):
                update.transposed = True  # type: ignore[attr-defined]
            yield update
