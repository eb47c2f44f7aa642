"""Who makes and who reads each array in a list of units."""

import graphlib
from collections.abc import Sequence

from accel_sdk.errors import UsageError
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare.base import BaseUnit, linked, owns


def base_array(array: Array) -> Array:
    return array.base if isinstance(array.base, Array) else array


class Dataflow:
    def __init__(self, units: Sequence[BaseUnit]) -> None:
        self.units = units
        self.producer: dict[int, BaseUnit] = {}  # by the id of an output
        self.consumers: dict[int, list[BaseUnit]] = {}
        self.outputs: list[Array] = []
        for unit in units:
            for name, port, array in linked(unit):
                if port.role == "output" and owns(unit, name):
                    self.producer[id(array)] = unit
                    self.outputs.append(array)
                elif name not in unit.__accel_inspects__:
                    self.consumers.setdefault(id(base_array(array)), []).append(unit)

    def sources(self, unit: BaseUnit) -> list[tuple[str, Array, BaseUnit]]:
        """Each input of `unit` that one of the units makes, with that unit."""
        inputs = ((name, base_array(a)) for name, port, a in linked(unit) if port.role == "input")
        return [(name, a, self.producer[id(a)]) for name, a in inputs if id(a) in self.producer]

    def check(self) -> None:
        """Refuses an order in which a unit would read what has not been computed yet."""
        done: set[BaseUnit] = set()
        for unit in self.units:
            for name, array, producer in self.sources(unit):
                if producer not in done:
                    self._refuse_cycles()
                    raise UsageError(
                        f"{unit.name} is listed before {producer.name}, which makes its input "
                        f"`{name}` ({array.label}): list {producer.name} first"
                    )
            done.add(unit)

    def _refuse_cycles(self) -> None:
        graph = {unit: [producer for *_, producer in self.sources(unit)] for unit in self.units}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(unit.name for unit in error.args[1])
            raise UsageError(
                f"these units form a cycle: {cycle}. To carry a value from one run to the "
                "next, keep it in a `state` port"
            ) from None
