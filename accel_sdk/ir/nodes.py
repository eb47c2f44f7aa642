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

BOOL: DType = np.dtype(np.bool_)
INDEX: DType = np.dtype(np.int64)
DTYPES: tuple[DType, ...] = tuple(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))


@attrs.frozen
class Site:
    """One access to an array in the author's source."""

    number: int
    file: str
    line: int


@attrs.frozen
class Array:
    """Memory that a program indexes. `unit_axis` is the axis known to have stride 1, if any."""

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
    """A value that the host computes when a step is bound."""

    name: str
    dtype: DType


@attrs.frozen
class Var:
    """A local or a loop index."""

    name: str
    dtype: DType


@attrs.frozen
class Load:
    """One element, at an index that is in range."""

    array: Array
    index: tuple[Expr, ...]
    site: Site | None = attrs.field(default=None, eq=False)

    @property
    def dtype(self) -> DType:
        return self.array.dtype


@attrs.frozen
class Apply:
    """A row of `PRIMITIVES`."""

    op: str
    args: tuple[Expr, ...]
    dtype: DType


@attrs.frozen
class Cast:
    """Integers wrap, floats round to nearest, float to integer saturates and NaN gives 0."""

    value: Expr
    dtype: DType


@attrs.frozen
class Select:
    """Both arms may be evaluated."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def dtype(self) -> DType:
        return self.then.dtype


@attrs.frozen
class Sampler:
    """How to read a texture. It spans one axis for each of `address`, from `axis` on."""

    axis: int
    filter: str
    address: tuple[str, ...]
    normalized: bool
    scaled: bool


@attrs.frozen
class Sample:
    """A texture read, which `lower_samples` spells out.

    `origin` has 0 on the sampled axes. It stands for all of the texture, not for one element.
    """

    origin: Load
    at: tuple[Expr, ...]
    fill: Expr
    sampler: Sampler
    dtype: DType


@attrs.frozen
class Range:
    """`index` counts from `start` up to `stop`; both are evaluated once."""

    index: Var
    start: Expr
    stop: Expr
    line: str = attrs.field(default="", eq=False, kw_only=True)  # the author's file and line


@attrs.frozen
class Let:
    """Declares a variable for the rest of its block. Names are unique in a program."""

    var: Var
    value: Expr


@attrs.frozen
class Assign:
    """Changes a variable that a `Let` declared."""

    var: Var
    value: Expr


@attrs.frozen
class Local:
    """Declares a private array of zeros for the rest of its block."""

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
    """`op` is the primitive "add", "maximum" or "minimum"."""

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
    """Runs one of two blocks."""

    condition: Expr
    then: Body
    otherwise: Body = ()


@attrs.frozen
class For:
    """Iterations in order."""

    axis: Range
    body: Body


@attrs.frozen
class Loop:
    """Repeats until an `Exit` leaves it."""

    body: Body
    line: str = attrs.field(default="", eq=False, kw_only=True)


@attrs.frozen
class Block:
    """What an `Exit` leaves. `break`, `continue`, `return` and failed guards all become these."""

    label: str
    body: Body


@attrs.frozen
class Exit:
    """May leave a `Reduce`, whose result is then unused, but never a `Parallel`."""

    label: str


@attrs.frozen
class Parallel:
    """Independent iterations, with axes that start at 0. Synchronises on entry and exit."""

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
Access: TypeAlias = Load | Store | Atomic
Stmt: TypeAlias = (Let | Assign | Local | Store | Atomic | Fetch | Yield) | (
    If | For | Loop | Block | Exit | Parallel | Reduce
)
Body: TypeAlias = tuple[Stmt, ...]
Node: TypeAlias = Expr | Stmt | Range


@attrs.frozen(eq=False)
class Program:
    """A kernel specialised for its arguments. No written array overlaps another."""

    name: str
    arrays: tuple[Array, ...]
    uniforms: tuple[Uniform, ...]
    body: Body
    fastmath: bool = False


def index(value: int) -> Const:
    """A constant of the dtype that indices have."""
    return Const(np.int64(value))
