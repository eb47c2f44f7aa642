"""The kinds of array: in memory, in registers, computed where they are read, and views of those.

An array starts out as the cheapest kind. If its later uses show that this was wrong, its key is
learned, and the next attempt at the translation stores it where it was made.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import complex_numbers, numbers
from accel_sdk.frontend.arrays.nest import Index, Nest, is_small, positions
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.composites import ArrayValue, Complex
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Computed, is_literal

COSTLY = 1000  # the cost of an element that takes a loop
_REPEATED, _TWICE = 3, 8  # the most that an element may cost, if it is to be computed so often
Reader = Callable[[Index], Any]


class Shaped(ArrayValue):
    changed = 0  # when the author last set its elements
    originals: frozenset["Shaped"] = frozenset()
    follows: tuple[Any, ...] = ()  # the arrays whose order in memory NumPy would give it

    def __init__(
        self, nest: Nest, shape: Sequence[Any], dtype: ir.DType, operands: Iterable[Any] = ()
    ) -> None:
        self.nest, self.b, self._shape, self.dtype = nest, nest.b, tuple(shape), dtype
        self._operands = tuple(each for each in operands if isinstance(each, ArrayValue))
        self.sources = frozenset().union(*(each.sources for each in self._operands))
        self.cost = sum(each.cost for each in self._operands)
        self.born = nest.now()
        for each in self._operands:
            each.uses += 1

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.nest.sizes.simplified, self._shape))

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def operands(self) -> tuple[ArrayValue, ...]:
        return self._operands

    def shared(self, index: Index, read: Callable[[], Any]) -> Any:
        """An element that several operations need is computed once."""
        if self.uses < 2:
            return read()
        return self.b.remember((self, index), lambda: self.b.hold(read(), "element"))

    def placeholder(self) -> Any:
        """An element for an attempt that will be made again."""
        zero = ir.Const(complex_numbers.part_dtype(self.dtype).type(0))
        part = Computed(zero, numbers.Type(zero.dtype))
        return complex_numbers.cast(self.b, part, self.dtype)


class Mutable(Shaped):
    """An array whose elements can change. Where paths meet, one may be a copy that stands for
    the `originals`, which is right only while neither it nor they change."""

    written = 0  # when its elements were last set
    copied = 0  # when the paths met
    is_filling = False
    why_copied = ""  # the refusal, if it is not where paths meet that it stands for others

    def __init__(self, nest: Nest, shape: Sequence[Any], dtype: ir.DType, name: str) -> None:
        super().__init__(nest, shape, dtype)
        self.name, self.sources, self.cost = name, frozenset([self]), 1

    @property
    def signature(self) -> Any:
        return self, self.written

    def check_originals(self) -> None:
        for each in self.originals:
            if self.changed or each.changed > max(self.born, self.copied):
                if self.why_copied:
                    raise Refusal(self.why_copied)
                raise Refusal(
                    f"which array `{self.name}` names here depends on a loop or a branch, and one "
                    f"that it may name is changed in place: give `{self.name}` a `.copy()`, or "
                    f"assign to `{self.name}[...]`"
                )

    def note_read(self) -> None:
        self.check_originals()
        self.nest.recheck(self.born, self.check_originals)

    def note_write(self) -> None:
        self.written = self.nest.now()
        if not self.is_filling:
            self.changed = self.written
            self.nest.changes.append(self.born)
            self.note_read()


class Stored(Mutable):
    """In memory. `array` may be larger, and has an axis before the others for each of `prefix`."""

    is_constant = False
    is_planar = False  # a complex array has all its real parts first, which suits vectors
    key: Hashable = None

    def __init__(
        self,
        nest: Nest,
        array: ir.Array,
        shape: Sequence[Any],
        dtype: ir.DType,
        prefix: Index = (),
    ) -> None:
        super().__init__(nest, shape, dtype, array.name)
        self.array, self.prefix = array, prefix
        self.exact = [True] * len(shape)  # which extents are those of the memory

    def is_guarded(self, axis: int) -> bool:
        return self.exact[axis]

    def locate(self, index: Index) -> tuple[ir.Expr, ...]:
        return tuple(self.b.lower(part, ir.INDEX) for part in (*self.prefix, *index))

    def named(self, site: ir.Site) -> ir.Site:
        """`site`, with what an error there needs in order to speak of the author's array."""
        return attrs.evolve(site, name=self.name, rank=len(self.array.shape) - len(self.prefix))

    def _places(self, index: Index, site: ir.Site | None) -> list[ir.Load]:
        at, site = self.locate(index), self.named(site or self.b.site())
        if self.dtype.kind != "c":
            return [ir.Load(self.array, at, site)]
        sites = site, attrs.evolve(site, number=-site.number)
        axis = len(self.prefix) if self.is_planar else len(at)
        places = ((*at[:axis], ir.index(n), *at[axis:]) for n in (0, 1))
        return [ir.Load(self.array, *pair) for pair in zip(places, sites, strict=True)]

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        self.note_read()
        type_ = numbers.Type(numbers.widened(self.array.dtype))
        loads = (Computed(load, type_) for load in self._places(index, site))
        return complex_numbers.joined(
            [Computed(self.b.lower(x, type_.dtype), type_) for x in loads]
        )

    def note_write(self) -> None:
        if self.is_constant:
            raise Refusal("a global array is a constant: pass it as an argument to change it")
        if self.key and self.array.space == "private":
            if any(level.kind == "parallel" for level in self.nest.since(self.born)):
                self.b.learn((self.key, "shared"))
                raise Retry
        super().note_write()

    def write(self, index: Index, value: Any, site: ir.Site | None = None) -> None:
        self.note_write()
        b, items = self.b, [value]
        if self.dtype.kind == "c" or isinstance(value, Complex):
            index = b.hold(index, "at")
            items = [*complex_numbers.parts(complex_numbers.cast(b, value, self.dtype))]
        places = self._places(index, site)
        if items[1:] and isinstance(items[1], Computed):
            loads = ir.find(items[1].expr, ir.Load)
            if any(x.array == self.array and x.site != places[1].site for x in loads):
                items[1] = b.hold(items[1], "imag")
        for place, item in zip(places, items, strict=True):
            b.emit(ir.Store(self.array, place.index, b.lower(item, self.array.dtype), place.site))


class Registers(Mutable):
    """Of constant shape, with a number for each element. They are variables only if a loop or a
    branch assigns them."""

    def __init__(
        self,
        nest: Nest,
        key: Hashable,
        shape: Sequence[int],
        dtype: ir.DType,
        items: Iterable[Any],
        name: str,
    ) -> None:
        super().__init__(nest, shape, dtype, name)
        self.key, self._home = key, (self.b.block, self.b.calls)
        self.are_variables = self.b.knows((key, "variables"))
        self.items = dict(zip(positions(shape), map(self._declared, items), strict=True))

    def _declared(self, value: Any) -> Any:
        value = complex_numbers.cast(self.b, value, self.dtype)
        if not self.are_variables:
            return self.b.hold(value, self.name)
        parts = complex_numbers.parts(value)
        return complex_numbers.joined([self.b.variable(part, self.name) for part in parts])

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        self.note_read()
        if is_literal(index):
            return self.items.get(index) if index in self.items else self.placeholder()
        self.b.unroll(index)
        if not is_small(self._shape) or not self.items:
            self.b.learn((self.key, "stored"))
            return self.placeholder()
        axis = next(n for n, part in enumerate(index) if not is_literal(part))
        at, head, tail = self.b.hold(index[axis], "at"), index[:axis], index[axis + 1 :]
        result, *others = (self.read((*head, n, *tail)) for n in range(self._shape[axis]))
        for n, other in enumerate(others, 1):
            result = complex_numbers.select(self.b, self.b.apply("equal", at, n), other, result)
        return result

    def write(self, index: Index, value: Any, site: ir.Site | None = None) -> None:
        self.note_write()
        b, value = self.b, complex_numbers.cast(self.b, value, self.dtype)
        is_shared = any(level.kind != "serial" for level in self.nest.since(self.born))
        if is_shared or not is_literal(index):
            b.unroll(index)
            b.learn((self.key, "stored"))
        elif index not in self.items:
            return  # its check has failed
        elif self.are_variables:
            value = b.hold(value, self.name) if isinstance(value, Complex) else value
            pairs = zip(*map(complex_numbers.parts, (self.items[index], value)), strict=True)
            b.emit(*(ir.Assign(old.expr, b.lower(new, old.expr.dtype)) for old, new in pairs))
        elif b.block is self._home[0] and b.calls == self._home[1]:
            self.items[index] = b.hold(value, self.name)
        else:
            b.learn((self.key, "variables"))


class Lazy(Shaped):
    """Computed wherever it is read, so that a chain of operations is one loop."""

    is_product = False  # which is blocked only as the one product of a statement
    is_broadcast = False

    def __init__(
        self,
        nest: Nest,
        key: Hashable,
        shape: Sequence[Any],
        dtype: ir.DType,
        reader: Reader,
        operands: Iterable[Any],
        cost: int,
        signature: Any,
    ) -> None:
        super().__init__(nest, shape, dtype, operands)
        self.key, self._reader, self._signature = key, reader, signature
        self.cost += cost
        self._is_copy = not cost and any(isinstance(x.root, Lazy) for x in self.operands)
        self._line, self._reads = self.b.line, 0

    @property
    def signature(self) -> Any:
        return self._signature or self

    def store(self) -> None:
        self.b.learn((self.key, "stored"))

    def _check_sources(self) -> None:
        if any(source.written > self.born for source in self.sources):
            self.store()

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        index = self.b.hold(index, "at") if self._has_loads(index) else index
        return self.shared(index, lambda: self._computed(index))

    def _has_loads(self, index: Index) -> bool:
        exprs = tuple(part.expr for part in index if isinstance(part, Computed))
        return bool(ir.find(exprs, ir.Load) or self.b.mutable.intersection(ir.find(exprs, ir.Var)))

    def _computed(self, index: Index) -> Any:
        self._check_sources()
        self.nest.recheck(self.born, self._check_sources)
        self._reads += all(not is_literal(at) or not at for at in index)  # a row counts once
        repeats = self.cost > _REPEATED and self.nest.repeats(self.born, index)
        if (repeats or (self._reads > 1 and self.cost > _TWICE)) and not self._is_copy:
            self.store()
        if self.is_product and (levels := self.nest.since(self.born)):
            if levels[-1].has_product or levels[-1].kind != "parallel" or levels[1:]:
                self.store()
            levels[-1].has_product = True
        if self.b.knows((self.key, "stored")):
            return self.placeholder()
        outer, self.b.line = self.b.line, self._line
        value = self._reader(index)
        self.b.line = outer
        return value

    def write(self, index: Index, value: Any, site: ir.Site | None = None) -> None:
        self.store()


class View(Shaped):
    """Shows the elements of `base` at the indices that `mapping` gives for its own."""

    is_run = False  # of neighbouring elements, if `base` is dense

    def __init__(
        self,
        base: Any,
        shape: Sequence[Any],
        mapping: Callable[[Index], Index],
        whole: Sequence[int | None] = (),
        refusal: str = "",
        indices: Iterable[ArrayValue] = (),
        signature: Any = None,
    ) -> None:
        """For each axis that is all of one of `base`, `whole` says which.

        If it cannot be written to, `refusal` says why.
        """
        super().__init__(base.nest, shape, base.dtype, [base, *indices])
        self.base, self.mapping, self.whole, self.refusal = base, mapping, whole, refusal
        self.name, self._signature = base.name, signature

    @property
    def root(self) -> Any:
        return self.base.root

    @property
    def signature(self) -> Any:
        return self.base.signature, self._signature or self

    def is_guarded(self, axis: int) -> bool:
        own = self.whole[axis] if self.whole else None
        return own is not None and self.base.is_guarded(own)

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        if isinstance(self.root, Lazy) and self.uses > 1:
            self.base.uses = max(self.base.uses, 2)
        return self.base.read(self.mapping(index), site)

    def write(self, index: Index, value: Any, site: ir.Site | None = None) -> None:
        if self.refusal:
            raise Refusal(self.refusal)
        self.base.write(self.mapping(index), value, site)


class Part(View):
    """The real or the imaginary parts of a complex array."""

    def __init__(self, base: Any, number: int) -> None:
        super().__init__(base, base.shape, tuple, range(base.ndim), signature=("part", number))
        self.dtype, self.number = complex_numbers.part_dtype(base.dtype), number

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        return complex_numbers.parts(super().read(index))[self.number]

    def write(self, index: Index, value: Any, site: ir.Site | None = None) -> None:
        parts = [*complex_numbers.parts(super().read(index))]
        parts[self.number] = complex_numbers.cast(self.b, value, self.dtype)
        super().write(index, Complex(*parts))


class Selection(Shaped):
    """`dense[mask]`, for as long as it meets only numbers and selections by the same mask."""

    def __init__(self, key: Hashable, dense: Any, mask: ArrayValue, by: Any) -> None:
        super().__init__(dense.nest, [None], dense.dtype, [dense, mask])
        self.key, self.dense, self.mask, self.by = key, dense, mask, by

    def compact(self) -> Retry:
        self.b.learn((self.key, "stored"))
        return Retry()

    @property
    def shape(self) -> tuple[Any, ...]:
        raise self.compact()

    def read(self, index: Index, site: ir.Site | None = None) -> Any:
        raise self.compact()

    def write(self, index: Index, value: Any, site: ir.Site | None = None) -> None:
        raise self.compact()
