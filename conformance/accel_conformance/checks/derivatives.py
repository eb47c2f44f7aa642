"""Holds a gradient kernel to finite differences of the kernel that it is derived from."""

from typing import Any

import numpy as np

from accel_conformance.inputs.context import Context
from accel_conformance.inputs.gradient_examples import differences_of, floats_in, moved
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.oracle import python_run
from accel_conformance.oracle.compare import expect
from accel_conformance.oracle.differences import Named, Probe, tolerance_for

_NUDGES = 3  # points nearby to try, if the given one is at a kink


def _primal(example: Example, own: Any) -> Example:
    given = example.arguments.items()
    return Example(own.primal, {name: x for name, x in given if name not in own.cotangents})


def _cotangents(example: Example, own: Any) -> Named:
    """By the names of their outputs."""
    given = tuple(example.arguments[name] for name in own.cotangents) or (1.0,)
    if own.of:
        return floats_in(dict(zip(own.of, given, strict=True)))
    return floats_in({"result": given if given[1:] else given[0]})


def _gradients(context: Context, example: Example, own: Any) -> Named:
    """By the names of their inputs."""
    step, _ = example.bind(context.device)
    step()
    found = step.result[1] if own.with_value else step.result
    return floats_in(dict(zip(own.wrt, (found,) if own.is_single else found, strict=True)))


def _is_decided(context: Context, example: Example, own: Any) -> bool:
    """Each input is moved alone, so that a large gradient hides no small one."""
    primal, cotangents = _primal(example, own), _cotangents(example, own)
    gradients = _gradients(context, example, own)
    for n, name in enumerate(gradients):
        differences = differences_of(primal, [name])
        tolerance = max(tolerance_for(np.float32), 16 * tolerance_for(differences.precision))
        probe = Probe.drawn(differences, tolerance, context.rng(n))
        weights = {
            output: np.broadcast_to(cotangents[output], centre.shape)
            for output, centre in differences.centre.items()
            if output in cotangents
        }
        if not all(probe.is_sure(y)[u != 0].all() for y, u in weights.items()):
            return False
        probe.check(example.kernel.name, weights, gradients)
    return True


def _nudged(example: Example, own: Any, rng: np.random.Generator) -> Example:
    """It keeps signs, and takes zeros up, so as to stay where a function is defined."""
    floats = floats_in(_primal(example, own).arguments)
    point = {
        name: np.asarray(x + 0.05 * rng.random(x.shape) * np.where(x == 0, 1, -x), x.dtype)
        for name, x in floats.items()
        if any(f"{name}.".startswith((f"{each}.", f"{each}[")) for each in own.wrt)
    }
    return moved(example, point)


def check_derivative(context: Context, example: Example) -> None:
    """Of a kernel that `grad`, `value_and_grad` or `vjp` has made. Any other passes."""
    own, name = example.kernel.derivative, example.kernel.name
    if not own or own.into or python_run.stops_gradient(own.primal):
        return
    with context.example(lambda: example.script(context.device)):
        nearby = (_nudged(example, own, context.rng(n)) for n in range(_NUDGES))
        expect(
            _is_decided(context, example, own) or any(_is_decided(context, x, own) for x in nearby),
            f"{name} decided too little: {own.primal.name} is not smooth or not finite near these "
            "arguments, so finite differences cannot tell its gradient",
        )
