"""What the gpu schedule's passes are told, and the nodes in which they tell one another."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.codegen.arithmetic import mod
from accel_sdk.codegen.c.dialect import Dialect
from accel_sdk.codegen.nodes import Builtin, Do
from accel_sdk.ir.text import spell
from accel_sdk.ir.tree import Private, Traits, private_node
from accel_sdk.passes.pipeline import Context

INT = np.dtype(np.int32)
ITEM, GROUP = ir.Var("item'0", INT), ir.Var("group'0", ir.INDEX)
PARTS = ir.Uniform("parts each", ir.INDEX)  # into which a product's depth or a row is cut
ACTIVE = ir.Uniform("active items", INT)  # of a group, in a loop whose iterations are long
PACK_BYTES = 16  # that an item can move in one access

Uniforms: TypeAlias = Mapping[str, Any]

LOCAL_BARRIER, MEMORY_BARRIER, WARP_BARRIER = (
    Do(Builtin(name)) for name in ("barrier", "memory_barrier", "warp.barrier")
)


@attrs.frozen
class Tiling:
    """A group of `side` by `side` items, each of which sums a `block` by `block` of a product."""

    side: int
    block: int

    @property
    def width(self) -> int:
        return self.side * self.block

    @property
    def depth(self) -> int:
        """Of a slab: as much as gives each item four elements of each factor to fetch."""
        return max(4 * self.side // self.block, 1)

    @property
    def fetches(self) -> int:
        return self.block * self.depth // self.side

    def tiles(self, rows: int, columns: int) -> int:
        return -(-rows // self.width) * -(-columns // self.width)


@attrs.frozen(kw_only=True)
class GpuContext(Context):
    """Of one entry point."""

    dialect: Dialect
    groups: ir.Uniform
    size: int  # of a group
    warp_size: int
    copy_bytes: int  # of local memory, for the group's copies of arrays that it updates atomically
    staging_bytes: int  # likewise, for what it reads and writes on its items' behalf
    fastmath: bool
    free_scratch: int  # the offset from which on no stage uses it
    team: int = 1  # the items that work on one row together: a warp, or the group
    slots: int = 0  # the elements of a row that each of them may keep in registers
    staging: Literal["", "rows", "tiles", "chunks"] = ""
    tiling: Tiling | None = None
    narrow: bool = False  # whether its counts and offsets fit in 32 bits
    sums_parts: bool = False  # of a product that was cut along its depth

    @property
    def member(self) -> ir.Expr:
        """This item's number in its team."""
        return mod(ITEM, self.team) if self.team < self.size else ITEM

    @property
    def has_warps(self) -> bool:
        """Whether the team is made of warps, whose items cooperate without local memory."""
        return self.dialect.warp is not None and self.team >= self.warp_size


@private_node(Traits(("first", "step"), ("body",)))
@attrs.frozen
class Cyclic(Private):
    """Of a `Parallel` or an `Accumulate`, this item takes every `step`th iteration from `first`."""

    body: tuple[Any]
    first: ir.Expr
    step: ir.Expr


@private_node(Traits((), ("body",)))
@attrs.frozen
class Together(Private):
    """Statements that a team is to run once between its members."""

    body: ir.Body


@private_node(Traits(assigns=("value", "position")))
@attrs.frozen
class AllReduce(Private):
    """Gives every member of the team the combination of what all of them have accumulated."""

    op: str
    value: ir.Var
    position: ir.Var | None = None

    def __str__(self) -> str:
        return f"all_reduce {self.op} {spell(tuple(filter(None, (self.value, self.position))))}"
