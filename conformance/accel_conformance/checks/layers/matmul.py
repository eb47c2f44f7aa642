"""Matrix products. These checks belong to the reductions, whose reasoning they follow."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import accel_sdk as accel
from accel_conformance.checks.batching import Check, group_of
from accel_conformance.checks.recipes import check_recipe
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.inputs.scripts import define
from accel_conformance.inputs.values import EDGES, WIDE, Host
from accel_sdk import ir

Shape: TypeAlias = tuple[int, ...]
"""Rows, depth and columns."""

_ODD = (9, 7, 11)  # the shape that gets subnormals, NaN and infinity too

_PRODUCT = """\
@kernel
def product(a, b, bias, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(a[i, k] * b[k, j] for k in range(a.shape[1])) + bias[j]
"""

# The last term needs more than half of the dtype's bits, and yet every order of adding is exact.
_LARGE = """\
rng = np.random.default_rng({seed})
left, right = rng.integers(-1, 2, ({rows}, {depth})), rng.integers(-1, 2, ({depth}, {columns}))
left[:, -1] = {large}
a, b = left.astype(np.{dtype}), right.astype(np.{dtype})
out = np.full(({rows}, {columns}), 90, np.{dtype})
wanted = {{"out": (left.astype(float) @ right).astype(np.int64)}}
"""


def _forms(dtype: ir.DType, level: Level) -> Sequence[str]:
    if dtype == np.float32:
        forms = ("plain", "transposed-b", "written-out", "strided", "transposed-a", "scaled")
        return forms[:4] if level == "quick" else forms
    if level == "full":
        return ("plain", "transposed-b", "scaled")
    return ("plain",) if dtype.kind == "f" else ("transposed-b",)  # which is quicker to build


def _factors(shape: Shape, dtype: ir.DType, rng: np.random.Generator) -> list[Host]:
    """By turns, rows are small integers or sparse, and columns small integers or full."""
    rows, depth, columns = shape
    a, b = (values.filled("small", s, dtype, rng) for s in ((rows, depth), (depth, columns)))
    for row in a[(rows + 1) % 2 :: 2]:
        row[:] = values.filled("sparse", (depth,), dtype, rng)
    full: values.Kind = "normal" if dtype.kind == "f" else "wide"
    b[:, ::2] = values.filled(full, b[:, ::2].shape, dtype, rng)
    if shape == _ODD and dtype.kind == "f":
        a[0] *= np.finfo(dtype).smallest_normal / 4
        a[2, 0], b[1, 1], b[2, 3] = np.nan, np.inf, np.nan
    return [a, b]


def _laid_out(form: str, a: Host, b: Host, out: Host, **_: Any) -> Example:
    a = values.arranged(a, "transposed" if form == "transposed-a" else "dense")
    b = values.arranged(b, "transposed" if form == "transposed-b" else "dense")
    return Example.of(accel.matmul, a, b, out)


def _multiplying(form: str, dtype: ir.DType, shape: Shape, rng: np.random.Generator) -> Example:
    a, b = _factors(shape, dtype, rng)
    y = values.poison((len(a), b.shape[1]), dtype)
    if form == "written-out":
        bias = values.filled("small", y.shape[1:], dtype, rng)
        return Example.of(define(_PRODUCT), a, b, bias, y)
    if form in ("scaled", "strided"):
        y = values.filled("small", y.shape, dtype, rng)
        if form == "strided":
            a, y = (values.arranged(each, "reversed") for each in (a, y))
            b = values.arranged(b, "strided")
        return Example.of(accel.matmul, a, b, y, 2, 3 if dtype.kind == "u" else -3)
    return _laid_out(form, a, b, y)


def _kernels(form: str, dtype: ir.DType, context: Context) -> Iterator[Example]:
    yield _multiplying(form, dtype, (2, 2, 2), context.rng())


def _stretched(sizes: Sequence[int]) -> list[Shape]:
    """Each size along each axis of a small product."""
    small = (5, 3, 18)
    return [(*small[:n], size, *small[n + 1 :]) for size, n in itertools.product(sizes, range(3))]


def _product(form: str, dtype: ir.DType, context: Context) -> None:
    context.device.require(dtype)
    shapes: list[Shape] = [(2, 2, 2), _ODD, (17, 67, 19)]
    if context.level == "full":
        shapes += [(33, 257, 65), (131, 515, 130), *_stretched([n for n in EDGES if n <= 1025])]
    elif dtype == np.float32:
        shapes += [(33, 257, 65), (67, 31, 129), *_stretched([n for n in EDGES[2::2] if n <= 129])]
    shapes.sort(key=lambda shape: (np.prod(shape), shape))
    context.sweep(shapes, lambda shape, rng: _multiplying(form, dtype, shape, rng).check(context))
    _multiplying(form, dtype, (17, 67, 19), context.rng()).check_relaunches(context)
    if form in ("plain", "transposed-b") and dtype.kind != "b":  # where a long sum is always true
        blocked = [(263, 517, 259), (1031, 9, 1033)] * (dtype.kind == "f")
        large = 2 ** (5 * dtype.itemsize) + 1
        template = partial(_LARGE.format, seed=context.seed, large=large, dtype=dtype)
        for rows, depth, columns in ((WIDE, 3, 5), (5, WIDE, 3), (3, 5, WIDE), *blocked):
            recipe = template(rows=rows, depth=depth, columns=columns)
            recipe += "b = np.asfortranarray(b)\n" * (form == "transposed-b")
            check_recipe(context, partial(_laid_out, form), recipe)


def checks(level: Level) -> Iterator[Check]:
    for dtype in ir.DTYPES:
        for form in _forms(dtype, level):
            run, kernels = partial(_product, form, dtype), partial(_kernels, form, dtype)
            yield Check(f"matmul/{form}/{dtype}", run, group_of(dtype, level), kernels)
