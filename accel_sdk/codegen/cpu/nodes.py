"""What the cpu schedule's passes are told, and the nodes in which they tell one another."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.nodes import Vectorise
from accel_sdk.ir.text import tag
from accel_sdk.ir.tree import Private, Traits, private_node
from accel_sdk.passes.elementary import FORMULAS
from accel_sdk.passes.pipeline import Context
from accel_sdk.protocols import View

LINE = 64  # bytes of a cache line
ITEM = ir.Var("item'0", ir.INDEX)
"""Which of a stage's work-items this is. Each is alone in its group."""


def grain_of(items: ir.Uniform) -> ir.Uniform:
    return ir.Uniform(f"grain'{items.name}", ir.INDEX)


@attrs.frozen(kw_only=True)
class CpuContext(Context):
    dialect: Dialect
    vector_bytes: int
    lanes: int
    tile: int
    items: ir.Uniform  # how many share the stage
    fastmath: bool = False
    indices: tuple[ir.Var, ...] = ()  # of the stage's loop
    written: frozenset[ir.Array] = frozenset()  # by the stage
    contended: tuple[ir.Array, ...] = ()  # which its items may update in place at once

    def has_formula(self, call: ir.Apply) -> bool:
        """A dialect's own spelling wins."""
        kind, dialect = tag(call.dtype), self.dialect
        can_use = f"bits_{kind}" in dialect.helpers and f"{call.op}_{kind}" not in dialect.overrides
        return can_use and (call.op, call.dtype) in FORMULAS

    def vectorise(self, masked: bool = False, trips: int = 0) -> Vectorise:
        """Asks for full-width vectors: left alone, clang stops at 256 bits.

        A loop whose `trips` are a whole number of vectors is written out.
        """
        if (width := self.vector_bytes // 4) <= 8 and not self.dialect.simd:
            return Vectorise(0)
        if trips and not trips % width:
            return Vectorise(width, trips // width)
        return Vectorise(width, int(masked), masked)


@private_node(Traits(("axis",), ("body",), is_loop=True))
@attrs.frozen
class Forall(Private):
    """One item's iterations, which may run in any order. The bounds can be read at any time."""

    axis: ir.Range
    body: ir.Body
    outermost: bool = False
    short: bool = False  # so its end is better masked than left to a scalar loop
    settled: bool = False  # it is a pass's result, or its version for rare cases


@attrs.define(kw_only=True)
class Binding:
    """The host's choices for a stage, as a step is bound."""

    cores: int
    threads: int  # to be heeded only where that changes no result
    chunk: int
    cache_bytes: int
    own_cache_bytes: int
    views: Mapping[ir.Array, View]
    uniforms: dict[str, Any]
    scratch_bytes: int
    items: int = 1
    grain: int = 1  # each item takes a multiple of so many iterations
    trips: int = 1  # of the stage's loop
    operations: int = 1

    def set(self, uniform: ir.Uniform, value: int) -> None:
        self.uniforms[uniform.name] = np.int64(value)

    def reserve(self, nbytes: int) -> int:
        """Takes scratch memory, and gives its offset."""
        start = -(-self.scratch_bytes // LINE) * LINE
        self.scratch_bytes = start + nbytes
        return start


@private_node(Traits())
@attrs.frozen
class Request(Private):
    """Has the host call `fit` with the stage's `Binding`, to give values to a pass's uniforms.

    Only the first may raise the number of items, as the others reserve memory for each.
    """

    fit: functools.partial[None]

    def __str__(self) -> str:
        return f"request {self.fit.func.__name__}"
