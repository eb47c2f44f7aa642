"""The loops around the statement that is being translated, and those that arrays add to them."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.frontend.builder import Builder
from accel_sdk.frontend.sizes import ROW, Sizes
from accel_sdk.frontend.symbolic import Computed
from accel_sdk.ir.analysis.effects import variables

Index: TypeAlias = tuple[Any, ...]
Kind: TypeAlias = Literal["serial", "parallel", "reduction"]


def is_small(shape: Sequence[Any]) -> bool:
    """Whether an array of this shape is kept in registers, and has its loops written out."""
    return all(type(n) is int and n <= ROW for n in shape) and math.prod(shape) <= ROW * ROW


def positions(shape: Sequence[int]) -> Iterator[Index]:
    return itertools.product(*map(range, shape))


@attrs.define(eq=False)
class Level:
    kind: Kind
    axes: tuple[ir.Range, ...]
    opened: int
    is_implicit: bool  # it is an array's own loop, and not the author's
    has_product: bool = False
    rechecks: dict[Callable[[], object], None] = attrs.Factory(dict)


class Nest:
    def __init__(self, b: Builder, sizes: Sizes) -> None:
        self.b, self.sizes = b, sizes
        self.levels: list[Level] = []
        self.implicit: set[ir.Var] = set()  # the indices of arrays' own loops
        self.changes: list[int] = []  # for each of the author's writes, when its array was born
        self._indices: set[ir.Var] = set()
        self._clock = itertools.count(1)

    def now(self) -> int:
        """A time that is later than all before it."""
        return next(self._clock)

    def since(self, time: int) -> list[Level]:
        return [level for level in self.levels if level.opened > time]

    @property
    def concurrent(self) -> list[Level]:
        """The loops whose iterations may run at once."""
        return [level for level in self.levels if level.kind != "serial"]

    @contextlib.contextmanager
    def inside(
        self, kind: Kind, axes: tuple[ir.Range, ...], is_implicit: bool = False
    ) -> Iterator[list[ir.Stmt]]:
        """Gives the block for a loop's body."""
        for axis in axes:
            self.sizes.declare(axis.index, axis.start, axis.stop)
            self._indices.add(axis.index)
            self.implicit.update([axis.index] * is_implicit)
        self.levels.append(level := Level(kind, axes, self.now(), is_implicit))
        try:
            with self.b.into() as body:
                yield body
        finally:
            self.levels.pop()
        for recheck in level.rechecks:
            recheck()

    def recheck(self, time: int, check: Callable[[], object]) -> None:
        """Calls `check` after the author's loops since `time`, whose later iterations see more."""
        for level in self.since(time):
            if not level.is_implicit:
                level.rechecks[check] = None

    def repeats(self, time: int, index: Index) -> bool:
        """Whether the loops opened since `time` are likely to meet an element more than once."""
        levels = self.since(time)
        if any(not level.axes for level in levels):
            return True
        loops = {axis.index for level in levels for axis in level.axes}
        parts = tuple(part.expr for part in index if isinstance(part, Computed))
        used = variables(parts)
        return len(loops) > len(parts) or len(loops - used) > len(used - self._indices)

    def axes(
        self, shape: Sequence[Any], hint: str, unrolls: bool
    ) -> tuple[tuple[ir.Range, ...], list[Index]]:
        """The ranges of a loop over `shape`, and the indices that one iteration takes.

        All of a small shape is written out, and with `unrolls` the short axes of any other.
        """
        b, ranges, choices, written_out = self.b, [], [], [1]
        for extent in reversed(shape):
            if is_small((*written_out, extent)) and (unrolls or extent == 1 or is_small(shape)):
                written_out.append(extent)
                choices.append(list[Any](range(extent)))
            else:
                stop = b.lower(extent, ir.INDEX)
                ranges.append(ir.Range(b.var(hint, ir.INDEX), ir.index(0), stop, line=b.line))
                choices.append([self.sizes.index(ranges[-1].index)])
        return tuple(reversed(ranges)), list(itertools.product(*reversed(choices)))
