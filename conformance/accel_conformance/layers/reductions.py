"""Reductions, atomics, matrix products and random numbers, at sizes around every boundary.

A long sum's radius would hide a dropped element, so each also gets small integers, which add
exactly, and sparse terms with full mantissas. Sizes ascend, so the first to fail is the smallest.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import accel_sdk as accel
from accel_conformance import values
from accel_conformance.kernels import Example, compile_together
from accel_conformance.layers.memory import CHUNKS, EDGES
from accel_conformance.scripts import define, registered
from accel_conformance.trial import SEEDS, Check, Level, Trial
from accel_conformance.values import Host
from accel_conformance.verdict import expect
from accel_sdk import ir

_REDUCTIONS = ("sum", "max", "min", "argmax", "argmin")
_ATOMICS = ("add", "max", "min")

_REDUCE = """\
@kernel
def {op}_of(x, row, whole, rows, columns):
    whole[()] = {op}(x[row, k] for k in range(x.shape[1]))
    for i in parallel(x.shape[0]):
        rows[i] = {op}(x[i, k] for k in range(x.shape[1]))
    for k in parallel(x.shape[1]):
        columns[k] = {op}(x[i, k] for i in range(x.shape[0]))
"""

_SCATTER = """\
@kernel
def scatter_{op}(x, bins, y):
    for i in parallel(len(x)):
        atomic_{op}(y, bins[i], x[i])
"""

_PRODUCT = """\
@kernel
def product(a, b, bias, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(a[i, k] * b[k, j] for k in range(a.shape[1])) + bias[j]
"""

_RANDOM = """\
@kernel
def random_{0}_of(seed, first, y):
    for i in parallel(len(y)):
        y[i] = random_{0}(seed, first + np.uint64(i))
"""


def _sweep(trial: Trial, sizes: Sequence[Any], make: Callable[[Any, Any], Example]) -> None:
    def test(seed: int) -> None:
        rng = trial.rng(seed)
        for size in sizes:
            make(size, rng).check(trial)

    trial.explore(SEEDS, test, trial.by_level(1, 2))


def _rows(op: str, size: int, dtype: ir.DType, rng: np.random.Generator) -> Host:
    """Three rows, each of which shows another kind of fault."""
    ties, sparse, normal = (
        values.filled(k, (size,), dtype, rng) for k in ("small", "sparse", "normal")
    )
    odd = values.filled("special" if dtype.kind == "f" else "wide", (size,), dtype, rng)
    if op in ("sum", "add"):
        return np.stack([np.where(ties == 0, 1, ties), sparse, odd if size % 2 else normal])
    if size:
        sign = 1 if op.endswith("max") else -1  # a wrong identity shows where zero would win
        normal = np.abs(normal) + 2
        normal = -normal if sign > 0 else normal
        normal[-1 if size % 3 else 0] = np.array(-sign).astype(dtype)
        if dtype.kind == "f":
            odd[rng.choice([0, size - 1, int(rng.integers(size))])] = np.nan
    return np.stack([ties, normal, odd])


def _reducing(op: str, dtype: ir.DType, size: int, rng: np.random.Generator) -> Example:
    """A negative `size` is that of the columns."""
    x = _rows(op, abs(size), dtype, rng)
    x = x.T.copy() if size < 0 else x
    widened = np.dtype(np.int64) if op == "sum" and dtype.kind in "iu" else dtype
    result = np.dtype(np.int64) if op.startswith("arg") else widened
    outputs = (values.poison(shape, result) for shape in ((), x.shape[:1], x.shape[1:]))
    return Example.of(define(_REDUCE.format(op=op)), x, int(rng.integers(len(x))), *outputs)


def _reduction(op: str, dtype: ir.DType, trial: Trial) -> None:
    trial.device.require(dtype)
    compile_together(
        trial, (_reducing(each, dtype, 2, trial.rng()) for each in _ops(dtype, trial.level))
    )
    columns = [-size for size in trial.by_level(EDGES[3::4], EDGES[1:])]
    longest = trial.by_level(CHUNKS[1:2] if dtype == np.float32 else CHUNKS[:1], CHUNKS)
    _sweep(
        trial,
        sorted([*EDGES, *columns, *longest], key=abs),
        functools.partial(_reducing, op, dtype),
    )


def _ops(dtype: ir.DType, level: Level) -> Sequence[str]:
    if level == "full" or dtype == np.float32:
        return _REDUCTIONS
    return ("sum", "max", "argmin") if dtype == np.int32 else ("sum",)


def _scattering(op: str, dtype: ir.DType, size: int, rng: np.random.Generator) -> Example:
    """Each row of terms has bins of its own, so that one row's NaN or radius hides no other's."""
    count = int(rng.choice([1, 3, 50]))
    bins = rng.integers(count, size=(3, size)) + count * np.arange(3)[:, None]
    x, y = _rows(op, size, dtype, rng), values.filled("small", (3 * count,), dtype, rng)
    return Example.of(define(_SCATTER.format(op=op)), x.ravel(), bins.ravel().astype(np.int32), y)


def _atomic(op: str, dtype: ir.DType, trial: Trial) -> None:
    trial.device.require(dtype)
    compile_together(trial, (_scattering(each, dtype, 2, trial.rng()) for each in _ATOMICS))
    sizes = trial.by_level((*EDGES[::3], CHUNKS[0]), (*EDGES, *CHUNKS[:3]))
    _sweep(trial, sizes, functools.partial(_scattering, op, dtype))


def _factors(shape: tuple[int, int, int], dtype: ir.DType, rng: np.random.Generator) -> list[Host]:
    """By turns, rows are small integers or sparse, and columns small integers or full."""
    rows, depth, columns = shape
    a, b = (values.filled("small", s, dtype, rng) for s in ((rows, depth), (depth, columns)))
    for row in a[(rows + 1) % 2 :: 2]:
        row[:] = values.filled("sparse", (depth,), dtype, rng)
    b[:, ::2] = values.filled("normal", b[:, ::2].shape, dtype, rng)
    return [a, b]


def _product(form: str, dtype: ir.DType, trial: Trial) -> None:
    def make(shape: tuple[int, int, int], rng: np.random.Generator) -> Example:
        a, b = _factors(shape, dtype, rng)
        y = values.poison((len(a), b.shape[1]), dtype)
        if form == "written-out":
            return Example.of(
                define(_PRODUCT), a, b, values.filled("small", y.shape[1:], dtype, rng), y
            )
        if form == "scaled":
            return Example.of(
                accel.matmul, a, b, values.filled("small", y.shape, dtype, rng), 2, -3
            )
        a = values.arranged(a, "transposed" if form == "transposed-a" else "dense")
        b = values.arranged(b, "transposed" if form == "transposed-b" else "dense")
        return Example.of(accel.matmul, a, b, y)

    trial.device.require(dtype)
    edges = [n for n in EDGES[2:] if n <= trial.by_level(129, 1025)]
    shapes = {(2, 2, 2), (33, 257, 65), trial.by_level((67, 31, 129), (131, 515, 130))}
    for size, axis in itertools.product(trial.by_level(edges[::2], [0, 1, *edges]), range(3)):
        shapes.add((*(5, 3, 18)[:axis], size, *(5, 3, 18)[axis + 1 :]))  # type: ignore[arg-type]
    _sweep(trial, sorted(shapes, key=lambda shape: (np.prod(shape), shape)), make)


def _random(what: str, trial: Trial) -> None:
    def make(size: int, rng: np.random.Generator, what: str = what) -> Example:
        seed = rng.integers(2**64, dtype=np.uint64)
        first = np.uint64(rng.choice([0, 2**32 - 3, 2**34 - 3, int(rng.integers(2**63))]))
        y = values.poison((size,), np.dtype(np.uint32 if what == "bits" else np.float32))
        return Example.of(define(_RANDOM.format(what)), seed, first, y)

    _sweep(trial, trial.by_level(EDGES[::3], (*EDGES, *CHUNKS[:2])), make)


# The known answers of Philox4x32-10 in Random123: counter, key and result.
_VECTORS = (
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
)

_FIRST_VECTOR = """\
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel, random_bits


{kernel}

y = accel.device({spec!r}).zeros(4, np.uint32)
random_bits_of(np.uint64(0), np.uint64(0), y)
np.testing.assert_equal([f"{{word:08x}}" for word in y.numpy()], {words!r}, "not Philox4x32-10")
"""


def _philox(trial: Trial) -> None:
    """Only the first vector's counter fits `random_bits`. The others check the reference."""
    for vector in _VECTORS:
        counter, key, result = (tuple(np.uint64(int(w, 16)) for w in t.split()) for t in vector)
        expect(ir.philox(counter, key) == result, f"the reference misses the vector {vector}")
    script = _FIRST_VECTOR.format(
        kernel=_RANDOM.format("bits"), spec=trial.device.spec, words=_VECTORS[0][2].split()
    )
    with trial.example(lambda: script):
        exec(registered(script), {})
    trial.score.decided += 4


def checks(level: Level) -> Iterator[Check]:
    def dtypes(quick: str, more: str) -> Iterator[ir.DType]:
        return map(np.dtype, (quick if level == "quick" else f"{quick} {more}").split())

    for dtype in dtypes("f4 i4 f8 u1", "f2 i1 i8 u8"):
        for op in _ops(dtype, level):
            yield Check(
                f"{op}/{dtype}", functools.partial(_reduction, op, dtype), f"reduce {dtype}"
            )
    for dtype, op in itertools.product(dtypes("f4 i4", "f8 i8 u4"), _ATOMICS):
        yield Check(
            f"atomic_{op}/{dtype}", functools.partial(_atomic, op, dtype), f"atomic {dtype}"
        )
    forms = ["plain", "transposed-b", "written-out"] + ["transposed-a", "scaled"] * (
        level == "full"
    )
    for dtype, form in itertools.product(dtypes("f4", "f8 f2 i4"), forms):
        if dtype == np.float32 or form in ("plain", "scaled"):
            yield Check(f"matmul/{form}/{dtype}", functools.partial(_product, form, dtype))
    yield Check("random/philox-vectors", _philox, "random")
    for what in ("bits", "uniform", "normal"):
        yield Check(f"random/{what}", functools.partial(_random, what), "random")
