"""Reductions and atomics, at sizes around every boundary.

A long sum's error bound would hide a dropped element, so each also gets small integers, which add
exactly, and sparse terms with full mantissas. Sizes ascend, so the first to fail is the smallest.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from accel_conformance.checks.batching import Check, MergedKernel, group_of
from accel_conformance.checks.layers import matmul, random_numbers
from accel_conformance.checks.recipes import check_recipe
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import Example, Factory
from accel_conformance.inputs.scripts import under
from accel_conformance.inputs.values import CHUNKS, EDGES, LONG, WIDE, Host
from accel_sdk import ir

_REDUCTIONS = ("sum", "max", "min", "argmax", "argmin")
_ATOMICS = ("add", "max", "min")
_FEW = (0, 1, 7, 16, 33, 65, 257, 1025)  # sizes, for a dtype that is not swept


class _Form(NamedTuple):
    loop: str
    statement: str
    in_numpy: str

    def source(self, op: str) -> str:
        return under(self.loop, self.statement.format(op))


_FORMS = {  # by the output that each gives
    "whole": _Form("", "whole[()] = {}(x[row, k] for k in range(x.shape[1]))", "x[row].{}(0{})"),
    "rows": _Form(
        "for i in parallel(x.shape[0]):",
        "rows[i] = {}(x[i, k] for k in range(x.shape[1]))",
        "x.{}(1{})",
    ),
    "columns": _Form(
        "for k in parallel(x.shape[1]):",
        "columns[k] = {}(x[i, k] for i in range(x.shape[0]))",
        "x.{}(0{})",
    ),
}

_SCATTER = "for i in parallel(len(x)):\n    atomic_{}(y, clip(bins[i], 0, len(y) - 1), x[i])"
_SCATTERS = MergedKernel("x bins y", {f"scatter_{op}": _SCATTER.format(op) for op in _ATOMICS})


def _swept(dtype: ir.DType, level: Level) -> bool:
    """Whether a dtype gets every form and every size."""
    return level == "full" or dtype == np.float32


def _forms(op: str, dtype: ir.DType, level: Level) -> list[str]:
    """Short of a sweep, rows are quickest to build. In 64 bits they take turns with wholes."""
    if _swept(dtype, level):
        return list(_FORMS)
    turn = _REDUCTIONS.index(op) + ir.DTYPES.index(dtype)
    return ["whole" if dtype.itemsize == 8 and turn % 2 else "rows"]


@functools.cache
def _reductions(dtype: ir.DType, level: Level) -> MergedKernel:
    parameters = "x row whole rows columns"
    forms = {op: _forms(op, dtype, level) for op in _REDUCTIONS}
    if all(each == ["rows"] for each in forms.values()):
        loop, statement, _ = _FORMS["rows"]
        return MergedKernel(parameters, {f"{op}_of": statement.format(op) for op in forms}, loop)
    bodies = {f"{op}_of": "".join(_FORMS[f].source(op) for f in forms[op]) for op in forms}
    return MergedKernel(parameters, bodies, apart=bodies if _swept(dtype, level) else ())


def _result(dtype: ir.DType) -> ir.DType:
    """That of a sum, which holds an extreme or a position too."""
    return np.promote_types(dtype, {"f": "f4", "u": "u8"}.get(dtype.kind, "i8"))


def _close(size: int, dtype: ir.DType, rng: np.random.Generator) -> Host:
    """Values that differ only in their last bits, and lie across the top bit of an integer."""
    bits = np.dtype(f"u{dtype.itemsize}")
    middle = dtype.type(1 if dtype.kind == "f" else 0 if dtype.kind == "i" else ~bits.type(0) >> 1)
    return np.asarray(middle.view(bits) + rng.integers(-9, 10, size).astype(bits)).view(dtype)


def _rows(op: str, size: int, dtype: ir.DType, rng: np.random.Generator) -> Host:
    """Rows, each of which shows another kind of fault."""
    if dtype.kind == "b":
        lone = np.arange(size) == size * 2 // 3
        return np.stack([lone, ~lone, lone & False, lone | True])
    ties, sparse, normal = (
        values.filled(k, (size,), dtype, rng) for k in ("small", "sparse", "normal")
    )
    odd = values.filled("special" if dtype.kind == "f" else "wide", (size,), dtype, rng)
    more = [_close(size, dtype, rng)]
    if dtype.kind == "f":
        more.append(ties * (np.finfo(dtype).smallest_normal / 4))
        if size and (size % 2 or op not in ("sum", "add")):
            odd[rng.choice([0, size - 1, int(rng.integers(size))])] = np.nan
    if op in ("sum", "add"):
        return np.stack([np.where(ties == 0, 1, ties), sparse, normal, odd, *more])
    if size:
        sign = 1 if op.endswith("max") else -1  # a wrong identity shows where zero would win
        normal = np.abs(normal) + 2
        normal = -normal if sign > 0 else normal
        normal[-1 if size % 3 else 0] = np.array(-sign).astype(dtype)
    return np.stack([ties, normal, odd, *more])


def _long_terms(op: str, dtype: ir.DType, shape: tuple[int, ...]) -> str:
    """A recipe for `x`. Terms add exactly; an extreme comes last, and needs every bit to win."""
    if op in ("sum", "add"):
        large = 2**29 + 1 if dtype.itemsize == 8 else 1
        terms = [3 * large, 1, large, 2, -1]
        return f"x = np.resize(np.array({terms} * 999).astype(np.{dtype}), {shape})\n"
    if dtype.kind == "f":
        pair = -1 - np.finfo(dtype).eps * np.array([2, 1], dtype)
    elif dtype.kind == "b":
        pair = np.array([False, True])
    else:
        limits = np.iinfo(dtype)
        pair = np.array([limits.min + 5, (limits.min + limits.max + 1) // 2], dtype)
    rest, extreme = (pair if "max" in op else -pair if dtype.kind == "f" else ~pair).tolist()
    return f"x = np.full({shape}, {rest}, np.{dtype})\nx.flat[-1] = {extreme}\n"


def _reducing(make: Factory, x: Host, row: int) -> Example:
    shapes = {"whole": (), "rows": x.shape[:1], "columns": x.shape[1:]}
    outputs = {name: values.poison(shape, _result(x.dtype)) for name, shape in shapes.items()}
    return make(x=x, row=row, **outputs)


def _long_reduction(op: str, dtype: ir.DType, forms: list[str], shape: tuple[int, int]) -> str:
    """Only the outputs of `forms` need their full size."""
    sizes = {"whole": (), "rows": shape[:1], "columns": shape[1:]}
    sizes |= {form: (2,) for form in ("rows", "columns") if form not in forms}
    widely = ", float" * (op == "sum" and dtype.kind == "f")
    results = (f"{form!r}: {_FORMS[form].in_numpy.format(op, widely)}" for form in forms)
    return (
        _long_terms(op, dtype, shape)
        + "".join(f"{name} = np.full({n}, 90, np.{_result(dtype)})\n" for name, n in sizes.items())
        + f"row = {shape[0] - 1}\n"
        + f"wanted = {{{', '.join(results)}}}\n"
    )


def _reduction(op: str, dtype: ir.DType, context: Context) -> None:
    def sized(make: Factory, size: int, rng: np.random.Generator) -> None:
        x = _rows(op, abs(size), dtype, rng)
        x = x.T.copy() if size < 0 else x
        every = forms == ["whole"] and size == 33
        for row in range(len(x)) if every else [int(rng.integers(len(x)))]:
            _reducing(make, x, row).check(context)

    def test(make: Factory) -> None:
        context.sweep(sorted(sizes, key=abs), functools.partial(sized, make))
        _reducing(make, _rows(op, 33, dtype, context.rng()), 0).check_relaunches(context)
        for shape in shapes:
            check_recipe(context, make, _long_reduction(op, dtype, forms, shape))

    context.device.require(dtype)
    forms = _forms(op, dtype, context.level)
    rows = 2 if dtype.kind == "b" else 1  # one long row has only one of the two possible results
    sizes, shapes = list(_FEW), [(WIDE, 3)] * ("rows" in forms) + [(rows, LONG)]
    if _swept(dtype, context.level):
        columns = [-size for size in context.by_level(EDGES[3::4], EDGES[1:])]  # negative, to turn
        sizes = [*EDGES, *columns, *context.by_level(CHUNKS[:1], CHUNKS)]
        shapes = [(WIDE, 3), (3, WIDE), (LONG, 1), (rows, 4 * LONG)]
    _reductions(dtype, context.level).check(context, f"{op}_of", test)


def _scattering(make: Factory, x: Host, rng: np.random.Generator) -> Example:
    """Each row of terms has bins of its own, so that one row's NaN or error hides no other's."""
    count = (1, 3, 50)[x.shape[1] % 3]
    bins = rng.integers(count, size=x.shape) + count * np.arange(len(x))[:, None]
    y = values.filled("small", (len(x) * count,), x.dtype, rng)
    return make(x=x.ravel(), bins=bins.ravel().astype(np.int32), y=y)


_LONG_ATOMIC = """\
bins = np.arange(len(x), dtype=np.int32) % {count}
y = np.full({count}, x[0])
wanted = {{"y": y.copy()}}
np.{ufunc}.at(wanted["y"], bins, x)
"""


def _atomic(op: str, dtype: ir.DType, context: Context) -> None:
    def sized(make: Factory, size: int, rng: np.random.Generator) -> None:
        _scattering(make, _rows(op, size, dtype, rng), rng).check(context)

    def test(make: Factory) -> None:
        context.sweep(sizes, functools.partial(sized, make))
        _scattering(make, _rows(op, 33, dtype, rng := context.rng()), rng).check_relaunches(context)
        ufunc = {"max": "maximum", "min": "minimum"}.get(op, op)
        for length, count in ((2 * WIDE, WIDE), (LONG, 3)):
            rest = _LONG_ATOMIC.format(count=count, ufunc=ufunc)
            check_recipe(context, make, _long_terms(op, dtype, (length,)) + rest)

    context.device.require(dtype)
    sizes = context.by_level(_FEW[1:], (*EDGES, *CHUNKS[:3]))
    _SCATTERS.check(context, f"scatter_{op}", test)


def _kernels(dtype: ir.DType, context: Context) -> Iterator[Example]:
    x = np.ones((2, 2), dtype)
    for make in _reductions(dtype, context.level).factories(context.level):
        yield _reducing(make, x, 0)
    for make in _SCATTERS.factories(context.level) if dtype.itemsize >= 4 else ():
        yield _scattering(make, x, context.rng())


def checks(level: Level) -> Iterator[Check]:
    for dtype in ir.DTYPES:
        batch = group_of(dtype, level), functools.partial(_kernels, dtype)
        for op in _REDUCTIONS:
            yield Check(f"{op}/{dtype}", functools.partial(_reduction, op, dtype), *batch)
        for op in _ATOMICS if dtype.itemsize >= 4 else ():
            yield Check(f"atomic_{op}/{dtype}", functools.partial(_atomic, op, dtype), *batch)
    yield from matmul.checks(level)
    yield from random_numbers.checks()
