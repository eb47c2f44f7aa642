"""Assembles a backward pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import accel_sdk as accel
from accel_sdk.unit.declare.ports import fields
from accel_sdk.units.arithmetic import Add
from accel_sdk.units.descent import GradientDescent
from accel_sdk.units.losses import CrossEntropy, SoftmaxCrossEntropy
from accel_sdk.units.schedule import ClipGradients
from accel_sdk.units.softmax import Softmax
from accel_sdk.workflow.backward import BackwardPass, flattened, links, loss_of


def backpropagate(
    layers: accel.Unit | Sequence[accel.Unit],
    loss: accel.Unit | Sequence[accel.Unit],
    optimizer: Callable[..., accel.Unit] = GradientDescent,
    *,
    schedule: accel.Unit | None = None,
    clip: float | None = None,
    **settings: Any,
) -> list[accel.Unit]:
    """Returns the units that train `layers` to reduce `loss`. List them after it in a workflow.

    They are the layers' gradient units, last first, and then an optimiser for each layer that
    learns.

    - `layers`: units or workflows, in the order in which they run. They may branch, share
      parameters and read views of each other's outputs. Every parameter learns, and so must lead to
      a loss through these layers.
    - `loss`: a unit with an input `x` and its `gradient`, such as `SoftmaxCrossEntropy`, or any
      unit whose output is one number. A list of losses counts as their sum.
    - `optimizer`: a class, such as `Adam`.
    - `schedule`: a `Schedule`, or any unit whose `y` is a number to multiply the rates by.
    - `clip`: a limit on the length of all the gradients together.
    - `settings`: keywords for every optimiser, such as `rate=0.01`.

    The list already holds the units for `schedule` and `clip`.
    """
    if isinstance(optimizer, accel.Unit):
        raise accel.ArgumentError(
            f"`optimizer` is a class, and its settings follow it: write "
            f"backpropagate(layers, loss, {type(optimizer).__name__}, rate=...)"
        )
    layers = list(flattened([layers] if isinstance(layers, accel.Unit) else layers))
    losses = loss if isinstance(loss, Sequence) else [loss]
    starts = [_start(each, layers) for each in losses]
    pairs = list(zip(losses, starts, strict=True))
    layers += [each for each, (_, gradient) in pairs if gradient is None and each not in layers]
    backward = BackwardPass(layers, Add)
    for each, (start, gradient) in pairs:
        if not backward.is_learning(start):
            raise accel.UsageError(
                f"no parameter of these layers has any effect on {each.name}: "
                "give it the last layer's `y`, and list every layer that leads to that"
            )
        backward.give(start, backward.seed(start) if gradient is None else gradient)
    backward.reverse()
    factors: dict[str, Any] = {}
    own = fields(optimizer).all if isinstance(optimizer, type) else {}
    if clip is not None and "clip" in own:  # an optimiser's own setting keeps its meaning
        settings["clip"], clip = clip, None
    if schedule is not None and "schedule" in own:
        settings["schedule"], schedule = schedule, None
    if clip is not None:
        learning = {id(array) for layer in layers for _, array in links(layer, "parameter")}
        gradients = tuple(each for key, each in backward.gradients.items() if key in learning)
        factors["gradient_factor"] = ClipGradients(gradients=gradients, limit=clip)
    if schedule is not None:
        if not (isinstance(schedule, accel.Unit) and "y" in schedule.ports()):
            raise accel.ArgumentError(f"`schedule` takes a units.Schedule, not {schedule!r}")
        factors["rate_factor"] = schedule
    settings |= {port: unit.y for port, unit in factors.items()}
    updates = (_updates(layer, backward.gradients, optimizer, settings) for layer in layers)
    return [*backward.units, *factors.values(), *(update for own in updates for update in own)]


def _start(loss: accel.Unit, layers: Sequence[Any]) -> tuple[accel.Array, accel.Array | None]:
    """The array whose gradient a loss gives, and that gradient, unless it is the loss itself."""
    x, gradient = getattr(loss, "x", None), getattr(loss, "gradient", None)
    if not (isinstance(x, accel.Array) and isinstance(gradient, accel.Array)):
        return loss_of(loss), None
    maker = next((layer for layer in layers if getattr(layer, "y", None) is x), None)
    if isinstance(loss, SoftmaxCrossEntropy) and isinstance(maker, Softmax):
        raise accel.UsageError(
            f"{loss.name} takes logits, and does the softmax itself: "
            f"give it the input of {maker.name}"
        )
    if not isinstance(loss, CrossEntropy) or not layers:
        return x, gradient
    # Its gradient has already passed through the softmax, which need not be listed.
    if maker is not None and not isinstance(maker, Softmax):
        raise accel.UsageError(
            f"{loss.name} takes probabilities: put a Softmax after {maker.name}, "
            "or use SoftmaxCrossEntropy"
        )
    return (maker.x if maker else layers[-1].y), gradient


def _updates(
    layer: accel.Unit,
    gradients: dict[int, accel.Array],
    optimizer: Callable[..., accel.Unit],
    settings: dict[str, Any],
) -> Iterator[accel.Unit]:
    """Takes from `gradients`, so that a parameter which layers share is updated once."""
    due = {
        name: (array, gradients.pop(id(array)))
        for name, array in links(layer, "parameter")
        if id(array) in gradients
    }
    bias = due.pop("bias") if {"weights", "bias"} <= set(due) else None
    for name, (array, gradient) in due.items():
        ports = {"weights": array, "dweights": gradient}
        if name == "weights" and bias is not None:
            ports |= {"bias": bias[0], "dbias": bias[1]}
        update = optimizer(**ports, **settings)
        names = {field for field in vars(update) if field not in update.ports()}
        own = {"transposed": getattr(layer, "transposed", False)}
        if name == "bias":  # its layer's weights are another's to update
            own = {field: getattr(update, f"bias_{field}", None) for field in names}
            own["orthogonality"] = 0.0
        for field in names & own.keys():
            if own[field] is not None:
                setattr(update, field, own[field])
        yield update
