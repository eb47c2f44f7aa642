"""Estimates what checking steps will cost. It counts, so all machines try the same sizes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from accel_conformance.oracle.steps import arrays_of, parts
from accel_sdk import ir

_OPAQUE = 4  # operations for each element of a step whose body is NumPy
_SAMPLE = 100  # operations for a read of a texture
_TURNS = 64  # of a `while`, at most


class Cost(NamedTuple):
    """The reference applies each operation to all the iterations of parallel loops at once."""

    operations: int
    elements: int

    def within(self, budget: "Cost") -> bool:
        return self.operations <= budget.operations and self.elements <= budget.elements


def of(steps: Iterable[Any]) -> Cost:
    costs = []
    for step in (part for whole in steps for part in parts(whole)):
        arrays = arrays_of(step).values()
        size = sum(array.size for array in arrays)
        if hasattr(step, "program"):
            longest = max((n for array in arrays for n in array.shape), default=1)
            costs += [Cost(1, size), *_costs(step.program.body, 1, 1, step.uniforms, longest)]
        else:
            costs.append(Cost(1, size * _OPAQUE))
    return Cost(sum(each.operations for each in costs), sum(each.elements for each in costs))


def _costs(
    body: ir.Body, turns: int, lanes: int, uniforms: Mapping[str, Any], longest: int
) -> Iterator[Cost]:
    """A loop whose length depends on data is taken to run along the `longest` axis."""

    def trips(*axes: ir.Range) -> int:
        counts = (ir.trips(axis, uniforms) for axis in axes)
        return math.prod(longest if count is None else count for count in counts)

    for statement in body:
        nodes = ir.find(ir.operands(statement), ir.Apply, ir.Sample)
        count = 1 + sum(_SAMPLE if isinstance(node, ir.Sample) else 1 for node in nodes)
        yield Cost(count * turns, count * turns * lanes)
        match statement:
            case ir.Parallel(axes=axes, body=inner) | ir.Reduce(axes=axes, body=inner):
                yield from _costs(inner, turns, lanes * trips(*axes), uniforms, longest)
            case ir.For(axis, inner):
                yield from _costs(inner, turns * trips(axis), lanes, uniforms, longest)
            case ir.Loop(inner):
                yield from _costs(inner, turns * min(longest, _TURNS), lanes, uniforms, longest)
            case ir.If(_, then, otherwise):
                yield from _costs(then + otherwise, turns, lanes, uniforms, longest)
            case ir.Block(_, inner):
                yield from _costs(inner, turns, lanes, uniforms, longest)
