"""Wrong backends, derived from the IR and the driver contract: "broken:0,mutant=NAME".

A mutant is one site, wrong in one way, always or only `past` a size: of a transfer, of a loop, or
of the count of elements that one launch has put through the site.
"""

import functools
import itertools
from collections.abc import Callable

import attrs
import numpy as np

from accel_broken import operators, statements, transfers
from accel_sdk import ir

_ELEMENTS = (2**8, 2**12, 2**16)  # for arithmetic, and serial loops
_EXTENTS = (2**8, 2**16, 2**20)  # for memory and parallel work
_BYTES = (2**12, 2**16, 2**20, 2**22, 2**24)

_COMPUTED = [dtype for dtype in ir.DTYPES if dtype != np.float16]  # which is only stored
_SUMMED = list(map(np.dtype, "i8 u8 f4 f8".split()))


@attrs.frozen
class Mutant:
    """`operator` changes the function `right` if there is one, and else the site's node or call."""

    site: str
    operator: Callable
    past: int = 0
    right: Callable | None = None
    operands: tuple[np.dtype, int] | None = None  # their dtype and number
    of_step: bool = False  # whether it changes the launches of each program that has the site
    needs: tuple[str, ...] = ()  # what else a check must reach to show it

    @property
    def name(self):
        operator = (
            getattr(self.operator, "func", self.operator).__name__.strip("_").replace("_", "-")
        )
        return f"{self.site}.{operator}" + f".past-{self.past}" * bool(self.past)

    def evidence_of_equivalence(self):
        stacked = self.site.startswith("reduce.")
        return self.right and _evidence(self.operator, self.right, *self.operands, stacked)


_evidence = functools.cache(operators.evidence_of_equivalence)


def _second(old, new):
    return np.broadcast_arrays(old, new)[1].copy()


def _functions():
    """Each site that computes a value: its function, operands, sizes and ways that do not apply."""
    for (op, row), dtype in itertools.product(ir.PRIMITIVES.items(), _COMPUTED):
        if row.spelling(dtype) and (row.operand is None or row.operand == dtype):
            yield (
                f"{op}.{dtype}",
                row.numpy,
                dtype,
                row.arity,
                _ELEMENTS,
                [operators.other_sign] * bool(row.operand),
            )
    for source, target in itertools.permutations(ir.DTYPES, 2):
        if source in _COMPUTED or target == np.float32:
            cast = functools.partial(ir.convert, dtype=target)
            yield f"cast.{source}.{target}", cast, source, 1, _ELEMENTS, [operators.skipped]
    for dtype in ir.DTYPES:
        moves = {"load": _EXTENTS, "store": _EXTENTS, "scalar": (), "constant": ()}
        if dtype in _COMPUTED:
            moves |= {"select": _ELEMENTS, "let": _ELEMENTS[:1], "assign": _ELEMENTS[:1]}
        for kind, sizes in moves.items():
            yield f"{kind}.{dtype}", _second, dtype, 2, sizes, [operators.other_sign]
        texel = np.promote_types(dtype, np.float32)
        yield f"sample.{dtype}", _second, texel, 2, (), [operators.flushed, operators.nan_as_zero]
        for op in ("add", "maximum", "minimum"):
            if dtype.itemsize >= 4:
                yield f"atomic.{op}.{dtype}", getattr(np, op), dtype, 2, _EXTENTS, []
    for op, dtype in _reductions():
        reduce = getattr(np, op) if op.startswith("arg") else getattr(np, op).reduce
        yield (
            f"reduce.{op}.{dtype}",
            functools.partial(reduce, axis=-1),
            dtype,
            2,
            _EXTENTS,
            [operators.skipped],
        )


def _reductions():
    yield from (("add", dtype) for dtype in _SUMMED)
    yield from itertools.product(("maximum", "minimum", "argmax", "argmin"), _COMPUTED)


def _values():
    """The sizes take turns. A way that hangs on a rare value is wrong at every size."""
    turns = itertools.count()
    for site, right, dtype, arity, sizes, unfit in _functions():
        row, first = ir.PRIMITIVES.get(site.partition(".")[0]), next(turns)
        for turn, operator in enumerate(
            (w for w in operators.operators_for(dtype) if w not in unfit), first
        ):
            rare = operator in (operators.flushed, operators.nan_as_zero)
            past = 0 if rare else (0, *sizes)[turn % (len(sizes) + 1)]
            if operator is operators.off_by_one and row and row.ulp and dtype.kind == "f":
                operator = functools.partial(operator, ulps=int(row.ulp) + 2)
            yield Mutant(site, operator, past, right, (dtype, arity))


def _each(sites, changes, sizes=(0,)):
    return itertools.starmap(Mutant, itertools.product(sites, changes, sizes))


def _statements():
    s = statements
    for dtype in map(np.dtype, ("f4", "f8")):
        site = [f"product.{dtype}"]
        yield from _each(site, [operators.narrowed, operators.off_by_one], (0, *_ELEMENTS))
        yield from _each(site, [operators.flushed, operators.nan_as_zero])
    for turn, (op, dtype) in enumerate(_reductions()):
        site, past = [f"reduce.{op}.{dtype}"], _EXTENTS[turn % 3]
        yield from _each(site, [s.skips_first])
        yield from _each(site, [(s.skips_last, s.stops_early)[turn % 2]], [past])
        yield from _each(site, [s.last_of_ties if op.startswith("arg") else s.not_initialised])
    tops = [f"parallel.top.axis{n}" for n in range(3)]
    for sites, sizes in (
        (tops[:2], _EXTENTS),
        (tops[2:], _ELEMENTS),
        (["parallel.nested.axis0", "reduce.top", "reduce.nested"], _EXTENTS),
        (["for.serial", "for.around-parallel"], _ELEMENTS),
    ):
        yield from _each(sites, [s.skips_last, s.skips_first, s.one_too_many])
        yield from _each(sites, [s.skips_last, s.stops_early, s.index_wraps], sizes)
    yield from _each(["for.serial", "reduce.nested"], [s.starts_at_zero, s.index_in_32_bits])
    yield from _each(["for.around-parallel"], [s.starts_at_zero])
    yield from _each(["loop.serial"], [s.gives_up], (1, *_ELEMENTS))
    yield from _each(["loop.around-parallel"], [s.gives_up], (1, 2**8))
    yield from _each(["if.top", "if.nested"], [s.never_taken, s.always_taken, s.takes_both])
    yield from _each(["guard"], [s.never_taken, s.unreported, s.goes_on])
    exits = "break.for break.loop continue.for continue.loop continue.parallel".split()
    yield from _each([*exits, "return.helper", "return.kernel"], [s.skipped])
    yield from _each([f"local.{dtype}" for dtype in ir.DTYPES], [s.not_zeroed])
    yield from _each(["local.int32"], [s.not_zeroed], (2**4, 2**10))
    yield from _each(["for.serial"], [s.locals_zeroed_once])
    ops, wide = "add minimum maximum exchange cas".split(), (d for d in _COMPUTED if d.itemsize > 2)
    fetches = [f"fetch.{op}.{dtype}" for op, dtype in itertools.product(ops, wide)]
    yield from _each(fetches, [s.gives_new_value, s.not_atomic, s.only_reads])


def _calls():
    t = transfers
    calls = ("upload", "download", "copy.source", "copy.target", "map")
    yield from _each(calls, [t.loses_last_byte, t.ignores_offset], (0, *_BYTES))
    yield from _each(calls, [t.truncated, t.offset_wraps], _BYTES)
    yield from _each(["upload", "download", "map"], [t.loses_last_block], (2**16, 2**20))
    yield from _each(["view"], [t.offset_is_zero, t.strides_unsigned, t.strides_at_least_one])
    yield from _each(["view"], [t.offset_narrowed, t.strides_narrowed], (*_EXTENTS, 2**31))
    yield from _each(["view"], [t.axes_dropped], (2, 3, 4, 8))
    yield from _each(["launch"], [t.scalars_dropped, t.arrays_mixed_up], (2, 8, 16, 32))
    yield from _each(["launch"], [t.queue_overflows], (2**4, 2**8, 2**12))


def _steps():
    t = transfers
    repeated = [f"reduce.{op}.{dtype}" for op, dtype in _reductions()]
    repeated += [f"atomic.add.{dtype}" for dtype in _COMPUTED if dtype.itemsize >= 4]
    repeated += "product.float64 local.int32 loop.serial for.around-parallel sample.float32".split()
    strided = [f"load.{dtype}" for dtype in ir.DTYPES]
    both = "product.float32 reduce.nested atomic.add.int32 for.serial parallel.nested.axis0".split()
    for site, change in itertools.product(repeated + both, [t.lost_when_repeated, t.input_kept]):
        yield Mutant(site, change, of_step=True)
    for site in strided + both:
        yield Mutant(site, t.ignores_negative_strides, of_step=True, needs=("negative stride",))


@functools.cache
def mutants():
    """All of them, by name."""
    return {mutant.name: mutant for mutant in (*_values(), *_statements(), *_calls(), *_steps())}
