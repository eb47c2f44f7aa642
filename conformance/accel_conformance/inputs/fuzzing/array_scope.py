"""What a production of a program on arrays may use where it stands.

A shape is a tuple of dimensions. A dimension is a size or a literal, and then any subscripts that
were applied to it, as in `n|1:|::2`. Their operands never change, so equal text means equal length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from accel_conformance.inputs import values
from accel_conformance.inputs.fuzzing.cases import Argument
from accel_conformance.inputs.fuzzing.grammar import BaseScope, BaseState

Shape: TypeAlias = tuple[str, ...]


@attrs.define
class ArrayState(BaseState):
    dtype: str
    dimensions: Sequence[str]
    empty: str
    """The size that may be 0, so nothing takes one element or the maximum along it."""
    arguments: list[Argument] = attrs.Factory(list)


@attrs.frozen
class Variable:
    """`name` may be a row, such as `o[i]`. One that is not `writable` may be a shared view."""

    name: str
    shape: Shape
    writable: bool = True
    rebindable: bool = True


@attrs.define
class ArrayScope(BaseScope[ArrayState]):
    variables: list[Variable] = attrs.Factory(list)
    indices: list[tuple[str, str]] = attrs.Factory(list)
    """The loops' indices, each with its dimension."""
    subscripts: list[tuple[str, str]] = attrs.Factory(list)
    """Masks and slices that are held in variables, each with the dimension that it fits."""
    level: int = 0
    exits: tuple[str, ...] = ()
    in_parallel: bool = False
    in_helper: bool = False

    @property
    def is_complex(self) -> bool:
        return self.state.dtype.startswith("complex")

    def deeper(self) -> ArrayScope:
        self.require(self.depth > 0)
        return attrs.evolve(self, depth=self.depth - 1)

    def block(self) -> ArrayScope:
        """What is declared in it is not seen after it."""
        self.require(self.level < 3)
        return attrs.evolve(
            self,
            variables=[*self.variables],
            indices=[*self.indices],
            subscripts=[*self.subscripts],
            level=self.level + 1,
        )

    def variable(self, fits: Callable[[Variable], object] = bool) -> Variable:
        """The newest are likeliest, so that statements depend on each other."""
        found = [each for each in self.variables if fits(each)]
        return self.pick(found + found[-3:])

    def is_filled(self, dimension: str) -> bool:
        return "|" not in dimension and dimension != self.state.empty

    def dimension(self) -> str:
        return self.pick(self.state.dimensions)

    def shape(self) -> Shape:
        if self.variables and self.chance(0.7):
            return self.variable().shape
        return tuple(self.dimension() for _ in range(self.pick((1, 1, 2))))

    def argument(self, shape: Shape, stem: str = "a") -> Variable:
        self.require(not self.in_helper and "|" not in "".join(shape))
        layout: values.Layout = self.pick(values.LAYOUTS) if self.chance(0.2) else "dense"
        self.state.arguments.append(
            Argument(name := self.state.name(stem), self.state.dtype, shape, layout)
        )
        return Variable(name, shape)

    def table(self, along: str) -> str:
        """An argument of integers from -3 to 3, which nothing writes."""
        self.require(not self.in_helper and "|" not in along)
        if (table := Argument(f"at_{along}", "int64", (along,))) not in self.state.arguments:
            self.state.arguments.append(table)
        return table.name

    def charge(self, shape: Shape) -> None:
        self.state.work[(*self.nest, *(each.partition("|")[0] for each in shape))] += 1
