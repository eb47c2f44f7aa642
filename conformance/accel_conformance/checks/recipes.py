"""Examples that are too large for bounds, or to be listed: NumPy code gives inputs and results."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.kernel_examples import Example, Factory
from accel_conformance.inputs.scripts import Script, standalone
from accel_conformance.inputs.values import Host
from accel_conformance.oracle.compare import expect, expect_same
from accel_conformance.oracle.steps import written_by


def check_exactly(
    example: Example, wanted: Mapping[str, Host], device: accel.Device, raises: bool = False
) -> None:
    """Each of two launches must leave the `wanted` values, and fail a guard if it `raises`."""
    step, padded = example.bind(device)
    for what in (step.name, f"{step.name}, launched again"):
        for name in written_by(step) if what != step.name else ():
            padded[name].write(example.hosts[name])
        try:
            step()
            device.synchronize()
        except accel.BoundsError as error:
            expect(raises, f"{what}: every index is in range, but the device raised: {error}")
        else:
            expect(not raises, f"{what}: an index is out of range, but nothing was raised")
        for name, values in wanted.items():
            got = padded[name].checked(what, name)
            expect_same(what, name, got, np.asarray(values).astype(got.dtype))


def check_recipe(context: Context, make: Factory, recipe: str) -> None:
    """`recipe` is Python that defines the kernel's arguments, `wanted`, and perhaps `raises`."""
    names: dict[str, Any] = {"np": np, "raises": False}
    exec(recipe, names)
    example = make(**names)
    with context.example(lambda: _script(example, recipe, context.device, names)):
        check_exactly(example, names["wanted"], context.device, names["raises"])
    context.score.decided += sum(np.size(values) for values in names["wanted"].values())


def run_quoted(function: Callable[[accel.Device], object], context: Context) -> None:
    """For a check that is a function of the device, and that its script can quote."""
    with context.example(lambda: standalone(function, context.device)):
        function(context.device)
    context.score.decided += 1


def _script(example: Example, recipe: str, device: accel.Device, names: Mapping[str, Any]) -> str:
    script = Script()
    script.imports += [
        "import accel_sdk as accel",
        f"from {Example.__module__} import Example",
        f"from {__name__} import check_exactly",
    ]
    kernel, raises = script.name(example.kernel), names["raises"]
    given = (name if name in names else script.value(x) for name, x in example.arguments.items())
    script.lines += [
        recipe.strip(),
        f"example = Example.of({kernel}, {', '.join(given)})",
        f"check_exactly(example, wanted, accel.device({device.spec!r}){', raises' * raises})",
    ]
    return str(script)
