"""Keeps what a statement is about to overwrite, and puts it back."""

from collections.abc import Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Index, Place, Writer, reads, under, within
from accel_sdk.ir.analysis.effects import declarations
from accel_sdk.ir.markers import Clear
from accel_sdk.ir.tree import size, statements, substitute

_LARGEST = 64  # nodes of an index


@attrs.frozen
class Part:
    """What is written of a place: for each axis of an array one index, or None for all."""

    place: Place
    index: tuple[ir.Expr | None, ...] = ()

    @property
    def extents(self) -> list[ir.Expr]:
        pairs = zip(getattr(self.place, "shape", ()), self.index, strict=True)
        return [extent for extent, at in pairs if at is None]

    def shape(self, out: Writer) -> list[Any]:
        return [*map(out.w.b.number_of, self.extents)]

    def nbytes(self, out: Writer) -> Any:
        return out.w.sizes.product([self.place.dtype.itemsize, *self.shape(out)])

    def copied(self, out: Writer, memory: ir.Array, slot: Index, back: bool = False) -> ir.Body:
        """To `memory[slot]`, or `back` from there."""
        place = self.place
        if isinstance(place, ir.Var):
            kept = ir.Assign(place, out.load(memory, slot))
            return (kept if back else out.store(memory, slot, place),)

        def copy(at: Index) -> ir.Stmt:
            free = iter(at)
            ends = (memory, (*slot, *at)), (place, tuple(i or next(free) for i in self.index))
            return out.store(*ends[back], out.load(*ends[not back]))

        # The statement need not have written anything, so its index may be out of range.
        pairs = zip(self.index, place.shape, strict=True)
        tests = [within(at, ir.index(0), n) for at, n in pairs if at and not out.is_inside(at, n)]
        return under(tests, out.over(self.extents, copy))


def written_part(out: Writer, body: ir.Body, place: Place, own: Sequence[ir.Var] = ()) -> Part:
    """`own` are the indices of the loops whose body it is."""
    if isinstance(place, ir.Var):
        return Part(place)
    inner, lets = {*own, *declarations(body)}, dict[Any, ir.Expr]()
    found: list[Any] = []
    for statement in statements(body):
        if isinstance(statement, ir.Let) and statement.var.dtype == ir.INDEX:
            value = substitute(statement.value, lets)
            if out.is_invariant((statement.var, value)) and size(value) <= _LARGEST:
                lets[statement.var] = value
        elif isinstance(statement, ir.Store | ir.Atomic) and statement.array == place:
            found.append(substitute(statement.index, lets))
        elif place in getattr(statement, "written", ()) or statement == Clear(place):
            found.append((None,) * len(place.shape))

    def fixed(first: Any, *others: Any) -> ir.Expr | None:
        is_one = first is not None and all(other == first for other in others)
        return (
            first if is_one and out.is_invariant(first) and inner.isdisjoint(reads(first)) else None
        )

    return Part(place, tuple(fixed(*axis) for axis in zip(*found, strict=True)))


def snapshot(out: Writer, part: Part) -> tuple[ir.Body, ir.Body]:
    """The statements that save it, and those that restore it."""
    place, save = part.place, list[ir.Stmt]()
    if isinstance(place, ir.Var):
        old = out.let(save, f"{place.name}_was", place)
        return tuple(save), (ir.Assign(place, old),)
    copy = out.temporary(save, f"{place.name}_was", place.dtype, part.shape(out))
    return (*save, *part.copied(out, copy, ())), part.copied(out, copy, (), back=True)


def element_snapshot(out: Writer, store: ir.Store | ir.Atomic) -> tuple[ir.Body, ir.Body]:
    save: list[ir.Stmt] = []
    at = tuple(out.invariant(save, "at", each) for each in store.index)
    old = out.let(save, f"{store.array.name}_was", ir.Load(store.array, at, store.site))
    return tuple(save), (ir.Store(store.array, at, old, store.site),)
