"""Every primitive alone, for each dtype, since a whole kernel may cancel its error."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

import accel_sdk as accel
from accel_conformance import intervals as iv
from accel_conformance import rules, textures, values
from accel_conformance.kernels import Example, compile_together
from accel_conformance.scripts import define
from accel_conformance.trial import SEEDS, Check, Level, Trial
from accel_conformance.values import Host
from accel_conformance.verdict import ConformanceError
from accel_sdk import ir

_QUICK = tuple(map(np.dtype, ["f4", "f8", "i4", "i1", "u8", "?"]))
_BANDS = 32  # of exponents, in a function's plot
# Where functions change their method or leave the range: each is a middle and a reach.
_STRETCHES = ((0, 1), (1, 2**-8), (1, 1), (0, 4), (0, 20), (0, 105), (0, 750), (0, 2**17))
_HARD = (0.783278, 0.7499424)  # where NumPy's own float32 log and log10 exceed the limit

_built: set[tuple[accel.Device, ir.DType]] = set()


def _operations(dtype: ir.DType) -> list[str]:
    rows = ir.PRIMITIVES.values()
    return [row.name for row in rows if row.spelling(dtype) and row.operand is None]


def _call(op: str) -> str:
    operands = ", ".join(f"{name}[i]" for name in "ab"[: ir.PRIMITIVES[op].arity])
    return f"y[i] = {f'np.{op}' if hasattr(np, op) else op}({operands})"


def _alone(op: str, *operands: Host) -> Example:
    names = ", ".join("ab"[: len(operands)])
    head = f"@kernel\ndef {op}_of({names}, y):\n    for i in parallel(len(y)):\n"
    y = values.poison(operands[0].shape, ir.PRIMITIVES[op].result or operands[0].dtype)
    return Example.of(define(f"{head}        {_call(op)}\n"), *operands, y)


def _among_all(op: str, *operands: Host) -> Example:
    """One kernel for a whole dtype, in which a scalar picks the primitive, saves many builds."""
    ops, y = _operations(operands[0].dtype), values.poison(operands[0].shape, operands[0].dtype)
    head = "@kernel\ndef any_of(which, a, b, y):\n    for i in parallel(len(y)):\n"
    arms = (f"        if which == {n}:\n            {_call(each)}\n" for n, each in enumerate(ops))
    which = float(ops.index(op))  # an integer would have the indices proved again
    return Example.of(define(head + "".join(arms)), which, operands[0], operands[-1].copy(), y)


def _build(trial: Trial, dtype: ir.DType) -> None:
    if (trial.device, dtype) not in _built:
        _built.add((trial.device, dtype))
        operands = {op: np.ones((ir.PRIMITIVES[op].arity, 2), dtype) for op in _operations(dtype)}
        compile_together(trial, (_alone(op, *rows) for op, rows in operands.items()))


def _spread(dtype: ir.DType, count: int, rng: np.random.Generator) -> Host:
    """Every exponent, and the stretches where most arguments fall."""
    parts = [
        values.filled(kind, (count,), dtype, rng) for kind in ("small", "normal", "wide", "wide")
    ]
    if dtype.kind == "f":
        parts += [rng.uniform(mid - reach, mid + reach, count // 2) for mid, reach in _STRETCHES]
        parts.append(np.array(_HARD))
        parts.append(np.ldexp(rng.uniform(-1, 1, count), rng.integers(-40, 40, count)))
    with np.errstate(over="ignore"):
        return np.concatenate(parts, dtype=dtype, casting="unsafe")


def _explore(trial: Trial, dtype: ir.DType, arity: int, test: Any) -> None:
    """Gives `test` every combination of special values, then hypothesis's own, then a spread."""

    def operands(drawn: tuple[int, list[Any]]) -> None:
        rng, count = trial.rng(drawn[0]), trial.by_level(256, 2048)
        own = np.array([value if value == value else np.nan for value in drawn[1]], dtype)
        grids = np.meshgrid(*[np.concatenate([values.specials(dtype), own])] * arity)
        spreads = [_spread(dtype, count, rng) for _ in grids]
        spreads[-1][::2] = rng.permutation(spreads[-1][::2])  # so that half the pairs are unlike
        test(*(np.concatenate([g.ravel(), s]) for g, s in zip(grids, spreads, strict=True)))

    trial.device.require(dtype)
    test(*np.ones((arity, 1), dtype))  # the example that a crash on any input should leave
    trial.explore(
        st.tuples(SEEDS, st.lists(from_dtype(dtype), max_size=8)), operands, trial.by_level(2, 4)
    )


def _primitive(op: str, dtype: ir.DType, trial: Trial) -> None:
    def check(example: Example, operands: tuple[Host, ...]) -> None:
        if trial.limit:
            with trial.example(lambda: example.script(trial.device)):
                step, placed = example.bind(trial.device)
                step()
                _measure(trial, op, operands, placed["y"].array.numpy())
        example.check_each(trial)

    def test(*operands: Host) -> None:
        if trial.level == "full" or trial.traced or dtype == np.float32:
            _build(trial, dtype)
            return check(_alone(op, *operands), operands)
        try:
            check(_among_all(op, *operands), operands)
        except ConformanceError as failure:
            check(_alone(op, *operands), operands)
            if not isinstance(failure.__cause__, accel.CompileError):  # of another primitive
                raise

    trial.limit = rules.limit(op, dtype, trial.device.info)
    _explore(trial, dtype, ir.PRIMITIVES[op].arity, test)


def _measure(trial: Trial, op: str, operands: tuple[Host, ...], got: Host) -> None:
    """Notes the worst error in each band of the first operand's exponents."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        truth = rules.truth(op, *operands)
        errors = (np.abs(got - truth) / iv.ulp(truth, got.dtype)).astype(np.float64)
    counted = np.isfinite(errors) & np.isfinite(operands[0]) & (operands[0] != 0)
    if trial.device.info.flushes_subnormals:
        counted &= np.abs([truth, *operands]).min(0) >= info.smallest_normal
    width = 2 * info.maxexp // _BANDS
    bands = np.frexp(operands[0][counted])[1] // width * width
    for band in np.unique(bands).tolist():
        worst = float(errors[counted][bands == band].max())
        trial.ulps[band] = max(trial.ulps.get(band, 0), worst)


_MULTIPLY_ADD = """\
@kernel
def multiply_add(a, b, c, y):
    for i in parallel(len(y)):
        y[i] = a[i] * b[i] + c[i]
"""


def _multiply_add(dtype: ir.DType, trial: Trial) -> None:
    """Outside a reduction, the product is rounded before it is added."""

    def test(seed: int) -> None:
        operands = values.filled("normal", (3, 99), dtype, trial.rng(seed))
        Example.of(define(_MULTIPLY_ADD), *operands, values.poison((99,), dtype)).check_each(trial)

    trial.device.require(dtype)
    trial.explore(SEEDS, test, 2)


_BRANCH = """\
@kernel
def branch(a, y):
    for i in parallel(len(y)):
        if a[i] > 0:
            y[i] = 1
        elif a[i] < 0:
            y[i] = 2
        else:
            y[i] = 3
"""


def _branch(trial: Trial) -> None:
    """Later layers' kernels branch, and would otherwise be blamed for a fault in that."""
    a = trial.rng().integers(-1, 2, 99).astype(np.int32)
    Example.of(define(_BRANCH), a, values.poison(a.shape, a.dtype)).check_each(trial)


def _casting(a: Host, device: accel.Device) -> Example:
    targets = [dtype for dtype in ir.DTYPES if dtype != np.float64 or device.info.float64]
    names = [f"to_{dtype.name}" for dtype in targets]
    kernel = define(
        f"@kernel\ndef cast(a, {', '.join(names)}):\n    for i in parallel(len(a)):\n"
        + "".join(f"        {name}[i] = a[i]\n" for name in names)
    )
    return Example.of(kernel, a, *(values.poison(a.shape, dtype) for dtype in targets))


def _cast(dtype: ir.DType, trial: Trial) -> None:
    def test(a: Host) -> None:
        if dtype.kind == "f":  # the limits of each integer, and ties between two float16s
            powers = 2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])
            ties = (1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-11 + 2.0**-40, 2.0**-25, 65520)
            with np.errstate(over="ignore"):
                edges = np.concatenate([powers, -powers, ties]).astype(dtype)
                a = np.concatenate([edges, np.nextafter(edges, dtype.type(0)), a])
        _casting(a, trial.device).check_each(trial)

    _explore(trial, dtype, 1, test)


_SAMPLE = """\
@kernel
def read(image, down, across, y):
    for i in parallel(len(y)):
        y[i] = sample(image, (down[i], across[i]), filter={!r}, address={!r}, fill=-7)
"""
_SAMPLERS = [(f, a) for f in ("point", "linear") for a in ("clamp", "border", "wrap", "mirror")]


def _sampling(
    sampler: tuple[str, str], shape: tuple[int, int], rng: np.random.Generator
) -> Example:
    single = np.dtype(np.float32)
    at = np.concatenate([rng.integers(-24, 40, (2, 99)) / 4, rng.uniform(-9, 19, (2, 99))], 1)
    image = values.filled("normal", shape, single, rng)
    y = values.poison(at.shape[1:], single)
    return Example.of(define(_SAMPLE.format(*sampler)), image, *at.astype(single), y)


def _sample(sampler: tuple[str, str], trial: Trial) -> None:
    compile_together(trial, (_sampling(each, (2, 2), trial.rng()) for each in _SAMPLERS))
    trial.explore(
        st.tuples(st.tuples(st.integers(2, 9), st.integers(1, 9)), SEEDS),
        lambda drawn: _sampling(sampler, drawn[0], trial.rng(drawn[1])).check(trial),
        trial.by_level(3, 20),
    )


def _textures(trial: Trial) -> None:
    for case in trial.by_level(textures.CASES[1:3], textures.CASES):
        trial.score.decided += textures.check_texture(trial.device, *case, seed=trial.seed)


def checks(level: Level) -> Iterator[Check]:
    for dtype in _QUICK if level == "quick" else ir.DTYPES:
        for op in _operations(dtype) if dtype != np.float16 else ():  # which is only storage
            yield Check(f"{op}/{dtype}", functools.partial(_primitive, op, dtype), dtype.name)
    for dtype in (*_QUICK, np.dtype(np.float16)) if level == "quick" else ir.DTYPES:
        yield Check(f"cast/{dtype}", functools.partial(_cast, dtype))
    for dtype in map(np.dtype, ("f4", "f8")):
        yield Check(f"multiply-add/{dtype}", functools.partial(_multiply_add, dtype))
    yield Check("branch", _branch)
    for sampler in _SAMPLERS:
        yield Check(f"sample/{'-'.join(sampler)}", functools.partial(_sample, sampler), "sample")
    yield Check("sample/hardware", _textures)
