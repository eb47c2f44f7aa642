"""The nodes in which a schedule says what it chose. No backend is given them."""

import functools
from typing import Any, TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.ir.text import operand, spell, typed
from accel_sdk.ir.tree import Private, Traits, private_node

SCRATCH = ir.Array("scratch memory", np.dtype(np.uint8), (ir.index(0),), 0, "scratch")
"""The bytes that each bound step is given to work in."""
_TESTS = {"<", "<=", "==", "&&", "||"}


@private_node()
@attrs.frozen
class Infix(Private):
    """One of C's operators, in a schedule's own arithmetic, which never overflows.

    Unlike the primitives, which wrap, it lets a compiler see how an index steps.
    """

    op: str
    a: ir.Expr
    b: ir.Expr

    @property
    def dtype(self) -> ir.DType:
        if self.op in _TESTS:
            return ir.BOOL
        sides = [side.dtype for side in (self.a, self.b) if not isinstance(side, ir.Const)]
        return max(sides, default=ir.INDEX)

    def __str__(self) -> str:
        return f"{operand(self.a)} {self.op} {operand(self.b)}"


@private_node()
@attrs.frozen
class Stride(Private):
    """Of an array along an axis, in elements."""

    array: ir.Array
    axis: int
    dtype = ir.INDEX

    def __str__(self) -> str:
        return f"{spell(self.array)}.strides[{self.axis}]"


@private_node()
@attrs.frozen
class Address(Private):
    """Where an element lies. A `Cast` makes a number of it."""

    array: ir.Array
    index: tuple[ir.Expr, ...]
    dtype = np.dtype(np.uint64)

    def __str__(self) -> str:
        return f"&{spell(self.array)}[{spell(self.index)}]"


@private_node()
@attrs.frozen
class Builtin(Private):
    """What the field of the dialect with this `name` spells, such as "group" or "prefetch"."""

    name: str
    args: tuple[ir.Expr, ...] = ()
    dtype: ir.DType = ir.INDEX

    def __str__(self) -> str:
        return f"{self.name}({spell(self.args)})"


@private_node()
@attrs.frozen
class Routine(Private):
    """A call of a function in C, which `define` adds to a `Library` and gives the name of."""

    define: functools.partial[str]
    args: tuple[ir.Expr, ...]
    dtype: ir.DType = ir.INDEX

    def __str__(self) -> str:
        return f"{self.define.func.__name__}({spell(self.args)})"


@private_node(Traits((), ("body",)))
@attrs.frozen
class Shared(Private):
    """The stage's own loop, a `Parallel` or an `Accumulate`, which its items have yet to divide."""

    body: tuple[Any]


@private_node(Traits(("call",)))
@attrs.frozen
class Do(Private):
    """A call that is made for its effect."""

    call: Builtin | Routine

    def __str__(self) -> str:
        return str(self.call)


@private_node(Traits(declares="array"))
@attrs.frozen
class Buffer(Private):
    """Declares an array of constant shape, for an item or else `shared` by its group."""

    array: ir.Array
    alignment: int = 0
    zeroed: bool = False
    shared: bool = False
    volatile: bool = False

    def __str__(self) -> str:
        return f"{'shared ' * self.shared}{'zeroed ' * self.zeroed}buffer {typed(self.array)}"


@private_node(Traits(("address", "strides"), declares="array"))
@attrs.frozen
class View(Private):
    """Declares an array that lies in device memory from `address` on. No `strides` is C order."""

    array: ir.Array
    address: ir.Expr
    strides: tuple[ir.Expr, ...] = ()

    def __str__(self) -> str:
        return f"view {typed(self.array)} at {spell(self.address)}"


@attrs.frozen
class Vectorise:
    """Asks for vectors of `width` lanes, or with a width of 1 for none. With 0, the compiler
    chooses.

    That also lets a compiler reorder the loop's float arithmetic, so its iterations must be
    independent. A `masked` loop needs no scalar loop for its end.
    """

    width: int
    interleave: int = 0
    masked: bool = False


@attrs.frozen
class Unroll:
    """Asks for `count` iterations at a time, or with 0 for all."""

    count: int = 0


Hint: TypeAlias = Vectorise | Unroll


@private_node(Traits(("axis", "step"), ("body",), is_loop=True))
@attrs.frozen
class Counted(Private):
    """A `For` with a positive `step` that its body does not change, and a hint to the compiler."""

    axis: ir.Range
    body: ir.Body
    step: ir.Expr = attrs.field(default=ir.index(1))
    hint: Hint | None = None

    @property
    def is_vectorised(self) -> bool:
        return isinstance(self.hint, Vectorise) and self.hint.width != 1

    def __str__(self) -> str:
        step = f" by {spell(self.step)}" * (self.step != ir.index(1))
        return f"for {spell(self.axis)}{step}{f', {self.hint}' * bool(self.hint)}"


@private_node(Traits(("condition",), ("body",), is_loop=True))
@attrs.frozen
class While(Private):
    condition: ir.Expr
    body: ir.Body


@attrs.frozen(kw_only=True)
class EntryPoint:
    """A scheduled `body`. Its parameters are the program's arrays, the uniforms that the body uses,
    `SCRATCH`, and then `extra`."""

    name: str
    program: ir.Program
    body: ir.Body
    group_size: int
    resident: int = 1  # the groups that must have registers on a core at once
    extra: tuple[ir.Var, ...] = ()
    aliased: frozenset[ir.Array] = frozenset()
    """The arrays that an item may read after another has written them."""

    @functools.cached_property
    def uniforms(self) -> tuple[ir.Uniform, ...]:
        return tuple(dict.fromkeys(ir.find(self.body, ir.Uniform)))
