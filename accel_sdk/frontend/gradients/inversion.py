"""Solves an index for its loops' variables, so that each element can collect its own terms."""

import math
from typing import Any, NamedTuple

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Writer, reads, within
from accel_sdk.frontend.gradients.nests import Nest, Update
from accel_sdk.ir.analysis.affine import Affine, atom
from accel_sdk.ir.primitives import apply

_MOST_WASTE = 10  # iterations for each term, as a strided convolution has


class Equation(NamedTuple):
    """On one axis, the index is `step * loop.index + rest`, modulo the extent if it `wraps`."""

    axis: int
    loop: ir.Range
    step: Affine
    rest: Affine
    wraps: bool


class Solution(NamedTuple):
    equations: tuple[Equation, ...]
    summed: tuple[ir.Range, ...]  # the other loops
    fixed: tuple[ir.Expr | None, ...]  # the index on each axis that has no equation


def trips_now(out: Writer, loops: Any) -> int:
    """For the arguments at hand, as only speed depends on it."""
    found = (out.w.b.example(out.capacity(axis)) for axis in loops)
    return math.prod(32 if n is None else max(int(n), 1) for n in found)


def size_now(out: Writer, shape: Any) -> int:
    return math.prod(int(out.w.b.example(out.w.b.number_of(n))) for n in shape)


def solve(nest: Nest, update: Update) -> Solution | None:
    out, sizes, array = nest.out, nest.out.w.sizes, update.target
    if not isinstance(array, ir.Array) or not out.is_invariant(update.index):
        return None
    loops, forms, equations = {axis.index: axis for axis in update.loops}, [], []
    for at, extent in zip(update.index, array.shape, strict=True):
        form, wraps = sizes.form(at), False
        match [*form.atoms]:
            case [ir.Apply("remainder", (inner, period)) as only] if form == atom(only):
                if wraps := sizes.form(period) == sizes.form(extent):
                    form = sizes.form(inner)
        others = (x for x in form.atoms if isinstance(x, ir.Expr) and x not in loops)
        if not nest.own.isdisjoint(reads(tuple(others))):
            return None
        if not (update.conditions or wraps or out.is_inside(at, extent)):
            return None  # it may be out of range, which has to stay an error
        forms.append((form, wraps))
    for n, (form, wraps) in enumerate(forms):
        if not (own := [loops[var] for var in loops if var in form.atoms]):
            continue
        elsewhere = {x for m, (other, _) in enumerate(forms) if m != n for x in other.atoms}
        loop = max(own, key=lambda axis: (axis.index not in elsewhere, trips_now(out, [axis])))
        step = form.coefficient(loop.index)
        if loop.index in elsewhere or not step.atoms.isdisjoint(loops):
            return None
        if step.constant not in (1, -1) and (wraps or not sizes.at_most(1, sizes.value(step))):
            return None
        if wraps and not sizes.at_most(out.trips(loop), array.shape[n]):
            return None
        equations.append(Equation(n, loop, step, form - step * atom(loop.index), wraps))
    solved = {each.loop.index for each in equations}
    summed = tuple(axis for axis in update.loops if axis.index not in solved)
    work = size_now(out, [array.shape[x.axis] for x in equations]) * trips_now(out, summed)
    if not equations or work > _MOST_WASTE * max(trips_now(out, update.loops), 64):
        return None
    fixed = [out.w.b.lower(sizes.value(form), ir.INDEX) for form, _ in forms]
    fixed = [
        apply("remainder", x, n) if f[1] else x
        for x, n, f in zip(fixed, array.shape, forms, strict=True)
    ]
    along = {each.axis for each in equations}
    return Solution(
        tuple(equations), summed, tuple(None if n in along else x for n, x in enumerate(fixed))
    )


def inverted(
    out: Writer, equation: Equation, at: ir.Var, extent: ir.Expr
) -> tuple[ir.Let, list[ir.Expr]]:
    """The loop's index for the element `at`, and the conditions for there to be one."""
    sizes, (_, loop, step, rest, wraps) = out.w.sizes, equation

    def lowered(form: Affine) -> ir.Expr:
        return out.w.b.lower(sizes.value(form), ir.INDEX)

    distance, tests = sizes.form(at) - rest, list[ir.Expr]()
    if wraps:
        turn = apply("remainder", lowered(distance * step - sizes.form(loop.start)), extent)
        value: ir.Expr = turn if loop.start == ir.index(0) else apply("add", turn, loop.start)
    elif step.constant in (1, -1):
        value = lowered(distance * step)
    else:
        value = apply("floor_divide", lowered(distance), lowered(step))
        tests.append(
            apply("equal", apply("multiply", loop.index, lowered(step)), lowered(distance))
        )
    if not ((wraps or value == at) and out.is_whole(loop, extent)):
        tests.append(within(loop.index, loop.start, loop.stop))
    return ir.Let(loop.index, value), tests
