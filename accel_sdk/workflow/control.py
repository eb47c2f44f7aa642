"""Workflows that a flag steers. Each look at the flag waits for the device."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs
from attrs.validators import gt, optional

from accel_sdk import ir
from accel_sdk.errors import ShapeError
from accel_sdk.protocols import Launch
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare import ports
from accel_sdk.unit.declare.base import BaseUnit
from accel_sdk.unit.execute.runner import Controlled
from accel_sdk.unit.unit import Unit, define
from accel_sdk.workflow.workflow import Workflow


def _one_element(unit: "When | Until") -> tuple[int, ...]:
    if unit.flag.size != 1:
        raise ShapeError(f"{unit.name}.flag has shape {unit.flag.shape}, but must have one element")
    return unit.flag.shape


@define
class When(Workflow):
    """A workflow that runs its `units` only if `flag`, an array of one element, is not zero.

    Otherwise their outputs keep what they held, which before their first run is undefined. Reading
    the flag waits for the device.
    """

    flag: Array = ports.input(_one_element, ir.DTYPES)

    def __init__(self, units: Iterable[Unit], *, flag: Any, **fields: Any) -> None:
        super().__init__(units, flag=flag, **fields)

    def __accel_order__(self) -> Sequence[BaseUnit | Controlled]:
        return [self, Controlled(self._drive, self._inner_order())]

    def _drive(self, body: Launch) -> None:
        if self.flag:
            body()


@define
class Until(Workflow):
    """A workflow that runs its `units` at least once, and again until `flag` is not zero.

    - `flag`: an array of one element, usually an output of one of the units. It is read after each
      turn, which waits for the device.
    - `limit`: if given, the loop also ends after this many turns.

    Afterwards, `turns` is how often the units ran.
    """

    limit: int | None = attrs.field(default=None, validator=optional(gt(0)))
    turns: int = ports.counter()
    flag: Array = ports.input(_one_element, ir.DTYPES)

    def __init__(
        self, units: Iterable[Unit], *, flag: Any, limit: int | None = None, **fields: Any
    ) -> None:
        super().__init__(units, flag=flag, limit=limit, **fields)

    def __accel_order__(self) -> Sequence[BaseUnit | Controlled]:
        return [Controlled(self._drive, self._inner_order()), self]

    def _drive(self, body: Launch) -> None:
        self.turns = 0
        while not self.turns or not (self.flag or self.turns == self.limit):
            body()
            self.turns += 1
