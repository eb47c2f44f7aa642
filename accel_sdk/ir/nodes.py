"""The typed, immutable form of a kernel.

Nothing is implicit here: operands have been cast to the dtypes that their primitive takes, helpers
are inlined, and all that depends only on scalars and shapes has become a `Uniform`. Expressions
are pure, and every load in a statement may be evaluated whenever the statement runs.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

DType: TypeAlias = np.dtype[Any]
"""A NumPy dtype."""

BOOL: DType = np.dtype(np.bool_)
"""The dtype of a condition."""
INDEX: DType = np.dtype(np.int64)
"""The dtype of an index, a loop's bound or an extent: int64."""
DTYPES: tuple[DType, ...] = tuple(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))
"""Every dtype that a program may use. A complex array appears as one of floats."""


@attrs.frozen
class Site:
    """Where in the author's source an array is accessed.

    `number` tells apart the accesses on one `line`. An access that a pass added may have no site.
    """

    number: int
    file: str
    line: int
    name: str = attrs.field(default="", eq=False, kw_only=True)
    """What the author calls the array. The access may be to a copy of it, or to its gradient."""
    rank: int | None = attrs.field(default=None, eq=False, kw_only=True)
    """How many of the last axes are the author's. Any before them give each iteration a copy."""


@attrs.frozen
class Array:
    """Memory that a program indexes.

    Each extent in `shape` is a `Const` or a `Uniform`. `unit_axis` is the axis that is known to
    have a stride of one element, if any; the other strides come with the `View` that is bound.

    `space` says where it lives. An `"argument"` is passed to the program, and a `"texture"` is an
    argument that only `Sample` reads. A `"private"` array is declared by a `Local`. Only the
    schedules make `"scratch"` arrays, which carry values between launches.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    unit_axis: int | None = None
    space: Literal["argument", "private", "scratch", "texture"] = "argument"


@attrs.frozen
class Const:
    """A NumPy scalar, known when the kernel is translated."""

    # Compared by bits, so that NaN equals itself and the two zeros differ.
    value: Any = attrs.field(eq=lambda value: (value.dtype, value.tobytes()))

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.dtype
        return dtype


@attrs.frozen
class Uniform:
    """A scalar that the host computes from shapes and scalar arguments, and passes by `name`."""

    name: str
    dtype: DType


@attrs.frozen
class Var:
    """A local variable or a loop's index."""

    name: str
    dtype: DType


@attrs.frozen
class Load:
    """Reads one element of `array`. `index` has an entry for each axis, and is in range."""

    array: Array
    index: tuple[Expr, ...]
    site: Site | None = attrs.field(default=None, eq=False)

    @property
    def dtype(self) -> DType:
        return self.array.dtype


@attrs.frozen
class Apply:
    """Applies the operation `PRIMITIVES[op]` to `args`, which already have the dtype it takes."""

    op: str
    args: tuple[Expr, ...]
    dtype: DType


@attrs.frozen
class Cast:
    """Converts `value` to `dtype`, as `convert` does.

    Integers wrap, and floats round to nearest. From a float to an integer it rounds toward zero and
    saturates, and NaN gives 0.
    """

    value: Expr
    dtype: DType


@attrs.frozen
class Select:
    """`then` if `condition` holds, and else `otherwise`. Both may be evaluated."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def dtype(self) -> DType:
        return self.then.dtype


@attrs.frozen
class Sampler:
    """How a `Sample` reads an array.

    It spans one axis for each entry of `address`, from `axis` on. The other fields are the keywords
    of the same names of `accel_sdk.lang.sample`.
    """

    axis: int
    filter: str
    address: tuple[str, ...]
    normalized: bool
    scaled: bool


@attrs.frozen
class Sample:
    """Reads an array at the float coordinates `at`, as a texture unit would.

    `origin` names the array and gives the indices on its other axes. It has 0 on the sampled axes,
    and stands for all of the texture, not for one element. `fill` is the value beyond a border.
    `lower_samples` replaces this node with loads and arithmetic.
    """

    origin: Load
    at: tuple[Expr, ...]
    fill: Expr
    sampler: Sampler
    dtype: DType


@attrs.frozen
class Range:
    """One axis of a loop: `index` counts up by 1 from `start`, and ends before `stop`.

    Both are evaluated once. `line` is the author's `file:line`.
    """

    index: Var
    start: Expr
    stop: Expr
    line: str = attrs.field(default="", eq=False, kw_only=True)  # the author's file and line


@attrs.frozen
class Let:
    """Declares `var` as `value`, for the rest of its block. Names are unique in a program."""

    var: Var
    value: Expr


@attrs.frozen
class Assign:
    """Changes a variable that a `Let` declared."""

    var: Var
    value: Expr


@attrs.frozen
class Local:
    """Declares a private array of zeros, of constant shape, for the rest of its block."""

    array: Array


@attrs.frozen
class Store:
    """Writes one element, at an index that is in range."""

    array: Array
    index: tuple[Expr, ...]
    value: Expr
    site: Site | None = attrs.field(default=None, eq=False)


@attrs.frozen
class Atomic:
    """Combines `value` into one element, safely even if other iterations do so at once.

    `op` is the primitive `"add"`, `"maximum"` or `"minimum"`.
    """

    op: str
    array: Array
    index: tuple[Expr, ...]
    value: Expr
    site: Site | None = attrs.field(default=None, eq=False)


@attrs.frozen
class Fetch(Atomic):
    """An atomic that declares `var` as the element's old value. It runs once, where it stands.

    `op` may also be "exchange", which stores `value`, or "cas", which stores it if the element has
    the same bits as the one value in `expected`. It orders no other access to memory. Only a
    device that declares `fetching_atomics` is given one.
    """

    var: Var
    expected: tuple[Expr, ...] = ()
    site: Site | None = attrs.field(default=None, eq=False)


@attrs.frozen
class If:
    """Runs `then` if `condition` holds, and else `otherwise`."""

    condition: Expr
    then: Body
    otherwise: Body = ()


@attrs.frozen
class For:
    """A serial loop: runs `body` for each index of `axis`, in order."""

    axis: Range
    body: Body


@attrs.frozen
class Loop:
    """Repeats `body` until an `Exit` leaves a `Block` around it."""

    body: Body
    line: str = attrs.field(default="", eq=False, kw_only=True)


@attrs.frozen
class Block:
    """Runs `body`, which an `Exit` with the same `label` leaves early.

    `break`, `continue`, `return` and failed bounds checks all become these.
    """

    label: str
    body: Body


@attrs.frozen
class Exit:
    """Jumps to the end of the enclosing `Block` with this `label`.

    It may leave a `Reduce`, whose result is then unused, but never a `Parallel`.
    """

    label: str


@attrs.frozen
class Parallel:
    """Runs `body` for every combination of the indices of `axes`, in any order or at once.

    Each axis starts at 0. All earlier statements end before it starts, and it ends before any later
    one starts. It may be nested in any other loop.
    """

    axes: tuple[Range, ...]
    body: Body


@attrs.frozen
class Reduce:
    """Declares `var` as the combination, in any order, of what its iterations `Yield`.

    `op` is "add", "maximum", "minimum", "argmax" or "argmin". The last two have one axis, yield
    values of `dtype`, and give the distance from its start of the first NaN or else first extreme.
    A `running` sum was written term by term, so it needs no partial sums for its accuracy.
    """

    var: Var
    op: str
    dtype: DType
    axes: tuple[Range, ...]
    body: Body
    running: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Yield:
    """Gives the innermost `Reduce` a value, at most once an iteration."""

    value: Expr


Expr: TypeAlias = Const | Uniform | Var | Load | Apply | Cast | Select | Sample
"""Any expression."""
Access: TypeAlias = Load | Store | Atomic
"""A node that reads or writes an element."""
Stmt: TypeAlias = (Let | Assign | Local | Store | Atomic | Fetch | Yield) | (
    If | For | Loop | Block | Exit | Parallel | Reduce
)
"""Any statement."""
Body: TypeAlias = tuple[Stmt, ...]
"""Statements, which run in order."""
Node: TypeAlias = Expr | Stmt | Range
"""Any node."""


@attrs.frozen(eq=False)
class Program:
    """A kernel, specialised for the dtypes and ranks of its arguments.

    `arrays` and `uniforms` are its parameters. No array that it writes overlaps another. With
    `fastmath`, its author allows results that are rounded differently, as by fusing `a * b + c`.
    """

    name: str
    arrays: tuple[Array, ...]
    uniforms: tuple[Uniform, ...]
    body: Body
    fastmath: bool = False


def index(value: int) -> Const:
    """A constant of the dtype that indices have."""
    return Const(np.int64(value))
