"""Fits requests for vectors to the way in which compilers read them."""

import itertools

import attrs

from accel_sdk.codegen.cpu.nodes import CpuContext
from accel_sdk.codegen.nodes import Counted, Vectorise
from accel_sdk.ir.analysis.affine import step
from accel_sdk.ir.analysis.effects import accesses
from accel_sdk.ir.analysis.references import Reference, by_array, references
from accel_sdk.passes.pipeline import rewrites

_MOST_USES = 128  # of one array, as each pair has to be compared


@rewrites(Counted)
def drop_unsafe_simd(loop: Counted, context: CpuContext) -> Counted | None:
    """gcc takes it to rule out dependences within an iteration too, unless it can measure them.

    So it would move `y[i, 0]` and `y[i, 1]` together, past a `y[i, p]` between them.
    """
    if not (context.dialect.simd and isinstance(loop.hint, Vectorise)):
        return None
    for uses in by_array(references(loop.body)).values():
        if _run_along(uses, loop):
            continue
        pairs = itertools.combinations(uses, 2)
        if len(uses) > _MOST_USES or any(itertools.starmap(_may_meet, pairs)):
            return attrs.evolve(loop, hint=None)
    return None


@rewrites(Counted)
def forbid_unsafe_vectors(loop: Counted, context: CpuContext) -> Counted | None:
    """Made to vectorise a loop that reads and writes rows of a buffer, PoCL 3.1's clang may take
    two rows to differ that turn out to be the same."""
    if context.dialect.simd or not (isinstance(loop.hint, Vectorise) and loop.hint.width):
        return None
    for uses in by_array(references(loop.body)).values():
        if uses[0].access.array.space == "private" and not all(use.writes for use in uses):
            pairs = (p for p in itertools.combinations(uses, 2) if _indices_differ(*p))
            if len(uses) > _MOST_USES or any(itertools.starmap(_may_meet, pairs)):
                return attrs.evolve(loop, hint=Vectorise(1))
    return None


@rewrites(Counted)
def widen_simd(loop: Counted, context: CpuContext) -> Counted | None:
    """gcc gives all types vectors of one size, so a loop with bytes needs a lane for each byte."""
    hint = loop.hint
    if not (context.dialect.simd and isinstance(hint, Vectorise)):
        return None
    narrowest = min((access.array.dtype.itemsize for access in accesses(loop.body)), default=4)
    if narrowest >= 4 or hint.width == 1:
        return None
    return attrs.evolve(loop, hint=Vectorise(context.vector_bytes // narrowest))


def _run_along(uses: list[Reference], loop: Counted) -> bool:
    """Whether all move an element at a time, side by side. Such accesses are never grouped."""
    axis = uses[0].access.array.unit_axis
    if axis is None or len({use.subscripts.get(axis) for use in uses}) > 1:
        return False
    steps = ([step(at, loop.axis.index, loop.body) for at in use.access.index] for use in uses)
    return all(each == [int(n == axis) for n in range(len(each))] for each in steps)


def _may_meet(first: Reference, second: Reference) -> bool:
    """Whether one may write what the other uses in one iteration, unknown to a compiler."""
    if not (first.writes or second.writes):
        return False
    ones, others = first.subscripts, second.subscripts
    gaps = [
        (ones[axis] - others[axis]).constant if axis in ones and axis in others else None
        for axis in range(len(first.access.index))
    ]
    return not any(gaps) and (None in gaps or _indices_differ(first, second))


def _indices_differ(first: Reference, second: Reference) -> bool:
    return first.access.index != second.access.index
