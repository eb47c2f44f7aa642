"""Assembles a backward pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import accel_sdk as accel
from accel_sdk.units.arithmetic import Add
from accel_sdk.units.descent import GradientDescent
from accel_sdk.units.losses import CrossEntropy, SoftmaxCrossEntropy
from accel_sdk.units.softmax import Softmax


def backpropagate(
    layers: Sequence[accel.Unit],
    loss: accel.Unit | Sequence[accel.Unit],
    optimizer: Callable[..., accel.Unit] = GradientDescent,
    **settings: Any,
) -> list[accel.Unit]:
    """The gradient units for `layers`, last first, and then an `optimizer` for each that learns.

    List them after `loss` in a workflow. Several losses count as their sum. The layers come in the
    order in which they run, and may branch and share parameters: the gradients of an array that is
    used twice are added. Every layer with parameters learns, and so must lead to a loss through
    these layers. `settings` go to every optimizer.
    """
    layers = list(layers)
    learning = _trainable(layers)
    gradients: dict[int, accel.Array] = {}  # by the id of an array
    backward: list[accel.Unit] = []

    def add(array: accel.Array, gradient: accel.Array) -> None:
        if id(array) in gradients:
            backward.append(total := Add(a=gradients[id(array)], b=gradient))
            gradient = total.y
        gradients[id(array)] = gradient

    for each in loss if isinstance(loss, Sequence) else [loss]:
        start, gradient = _start(each, layers)
        if id(start) not in learning:
            raise accel.UsageError(f"no parameter of these layers has any effect on {each.name}")
        add(start, gradient)
    for layer in reversed(layers):
        if id(y := _output(layer)) not in learning or id(y) not in gradients:
            continue
        if not hasattr(layer, "backward"):
            raise accel.UsageError(f"{layer.name} has no `backward`, but the gradient must pass it")
        backward.append(unit := layer.backward(gradients[id(y)]))
        if hasattr(unit, "need_dx"):
            unit.need_dx = id(getattr(layer, "x", None)) in learning
        for name, position, array in _links(layer, "input", "parameter"):
            if id(array) in learning:
                if (result := getattr(unit, f"d{name}", None)) is None:
                    raise accel.UsageError(
                        f"{type(unit).__name__} has no output `d{name}`, but the gradient must "
                        f"reach {layer.name}.{name}"
                    )
                add(array, result if position is None else result[position])
    for layer in layers:
        for name, _, array in _links(layer, "parameter"):
            if id(array) not in gradients:
                raise accel.UsageError(
                    f"{layer.name}.{name} would never learn: list every layer between it and a loss"
                )
    updates = (_updates(layer, gradients, optimizer, settings) for layer in layers)
    return [*backward, *(update for own in updates for update in own)]


def _links(layer: accel.Unit, *roles: str) -> Iterator[tuple[str, int | None, accel.Array]]:
    """Each array in use, after its port and its position in a port that takes many."""
    for name, port in layer.ports().items():
        value = getattr(layer, name)
        unused = value is None or (name == "bias" and not getattr(layer, "use_bias", True))
        if port.role in roles and not unused:
            for position, array in enumerate(value) if port.many else [(None, value)]:
                yield name, position, array


def _output(layer: accel.Unit) -> accel.Array:
    if not isinstance(y := getattr(layer, "y", None), accel.Array):
        raise accel.ArgumentError(f"a layer is a unit with an output `y`, unlike {layer!r}")
    return y


def _start(loss: accel.Unit, layers: Sequence[accel.Unit]) -> tuple[accel.Array, accel.Array]:
    """The array whose gradient a loss gives, and that gradient."""
    x, gradient = getattr(loss, "x", None), getattr(loss, "gradient", None)
    if not (isinstance(x, accel.Array) and isinstance(gradient, accel.Array)):
        raise accel.ArgumentError(f"a loss is a unit with `x` and `gradient`, unlike {loss!r}")
    maker = next((layer for layer in layers if _output(layer) is x), None)
    if isinstance(loss, SoftmaxCrossEntropy) and isinstance(maker, Softmax):
        raise accel.UsageError(f"{loss.name} takes logits: give it the input of {maker.name}")
    if not isinstance(loss, CrossEntropy) or not layers:
        return x, gradient
    # Its gradient has already passed through the softmax, which need not be listed.
    if maker is not None and not isinstance(maker, Softmax):
        raise accel.UsageError(
            f"{loss.name} takes probabilities: put a Softmax after {maker.name}, "
            "or use SoftmaxCrossEntropy"
        )
    return (maker.x if maker else _output(layers[-1])), gradient


def _trainable(layers: Sequence[accel.Unit]) -> set[int]:
    """The ids of the parameters, and of the arrays that depend on them."""
    found: set[int] = set()
    later = {id(_output(layer)): layer for layer in layers}
    for layer in layers:
        if (other := later.pop(id(y := _output(layer)), None)) is None:
            raise accel.UsageError(f"{layer.name} is listed twice")
        if other is not layer:
            raise accel.UsageError(
                f"{other.name} overwrites the `y` of {layer.name}: join them with Concat or Add"
            )
        found |= {id(array) for *_, array in _links(layer, "parameter")}
        for name, _, array in _links(layer, "input", "parameter"):
            if id(array) in later:
                raise accel.UsageError(f"list {later[id(array)].name} before {layer.name}")
            if id(array) in found:
                found.add(id(y))
            elif id(array.base) in found:
                raise accel.UsageError(
                    f"{layer.name}.{name} is a view of {array.label}, and gradients do not pass "
                    "through views: link the whole array, or cut it with BlendColumns"
                )
    return found


def _updates(
    layer: accel.Unit,
    gradients: dict[int, accel.Array],
    optimizer: Callable[..., accel.Unit],
    settings: dict[str, Any],
) -> Iterator[accel.Unit]:
    """Takes from `gradients`, so that a parameter which layers share is updated once."""
    due = {
        name: (array, gradients.pop(id(array)))
        for name, _, array in _links(layer, "parameter")
        if id(array) in gradients
    }
    bias = due.pop("bias") if {"weights", "bias"} <= set(due) else None
    for name, (array, gradient) in due.items():
        ports = {"weights": array, "dweights": gradient}
        if name == "weights" and bias is not None:
            ports |= {"bias": bias[0], "dbias": bias[1]}
        update = optimizer(**ports, **settings)
        fields = {field for field in vars(update) if field not in update.ports()}
        own = {"transposed": getattr(layer, "transposed", False)}
        if name == "bias":  # its layer's weights are another's to update
            own = {field: getattr(update, f"bias_{field}", None) for field in fields}
            own["orthogonality"] = 0.0
        for field in fields & own.keys():
            if own[field] is not None:
                setattr(update, field, own[field])
        yield update
