"""A stable copy of what other units hold."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.unit.declare.ports import any_shape
from accel_sdk.units.common import ANYTHING, Host, Results, Steps


def _refreshed(held: Any, value: Any) -> Any:
    """A copy of `value`, made within `held` if it can be, since others may refer to that."""
    value = copy.deepcopy(value)
    if type(held) is not type(value):
        return value
    if isinstance(held, dict | set):
        held.clear()
        held.update(value)
    elif isinstance(held, list):
        held[:] = value
    elif isinstance(held, np.ndarray) and (held.shape, held.dtype) == (value.shape, value.dtype):
        held[...] = value
    else:
        return value
    return held


def _check(_: object, __: object, settings: object) -> None:
    if not isinstance(settings, Mapping) or any(isinstance(n, str) for n in settings.values()):
        raise TypeError('`settings` maps units to lists of names, as in {loader: ["epoch"]}')
    seen = set()
    for unit, name in ((unit, name) for unit, names in settings.items() for name in names):
        if not hasattr(type(unit), name) and not hasattr(unit, name):
            raise ValueError(f"{type(unit).__name__} has no `{name}`")
        if isinstance(vars(unit).get(name), accel.Array):
            raise TypeError(f"`{name}` is an array: list it in `inputs`")
        if name in seen:
            raise ValueError(f"`{name}` is mirrored twice: use a Mirror for each unit")
        seen.add(name)


@accel.define
class Mirror(accel.Unit):
    """Each run copies `inputs` to `outputs`, which then stay as they are while a loader moves on.

    The inputs may differ in shape and dtype, and the outputs follow when they are resized.
    `settings` maps units to the names of attributes, as in `{loader: ["epoch", "position"]}`, and
    `values` holds deep copies of them by name. A list, dict, set or ndarray there is refreshed in
    place, so references to it stay good.
    """

    settings: Mapping[accel.Unit, Sequence[str]] = attrs.field(factory=dict, validator=_check)
    inputs: accel.ArrayList = accel.input(any_shape, ANYTHING, many=True)
    outputs: Sequence[accel.Array] = accel.output(
        lambda unit: [array.shape for array in unit.inputs], "inputs", each="inputs"
    )
    values: dict[str, Any] = attrs.field(init=False, factory=dict)

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        batch = draw.size()
        return {"inputs": [draw.array((batch, draw.size())), draw.array((batch,), np.int32)]}

    def on_init(self) -> None:
        self.on_run()

    def on_run(self) -> None:
        for unit, names in self.settings.items():
            for name in names:
                self.values[name] = _refreshed(self.values.get(name), getattr(unit, name))

    def steps(self) -> Steps:
        for source, target in zip(self.inputs, self.outputs, strict=True):
            yield accel.copy.bind(source, target)

    def reference(self, inputs: Sequence[Host]) -> Results:
        return {"outputs": list(inputs)}
