"""Each kind of statement, in a small kernel of its own, and loops of very many turns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from accel_conformance import values
from accel_conformance.kernels import Example
from accel_conformance.layers import statements
from accel_conformance.packing import build_once, check_dtypes, dtypes_of, maker
from accel_conformance.recipes import check_recipe
from accel_conformance.trial import Check, Level, Trial
from accel_conformance.values import WIDE
from accel_sdk import ir

_WHOLE = np.dtype(np.int32)
_SHAPES = ((1, 1), (4, 6), (67, 9), (3, 70))  # `kernel.python` runs the first two as well


def _running(source: str, shape: tuple[int, int], rng: np.random.Generator) -> Example:
    x = rng.integers(-9, 10, shape, _WHOLE)
    return maker(source)(x=x, y=values.poison(shape, _WHOLE))


def _statement(source: str, trial: Trial) -> None:
    shapes = (*_SHAPES, *trial.by_level((), ((0, 3), (1031, 33), (33, 1031))))
    trial.sweep(shapes, lambda shape, rng: _running(source, shape, rng).check(trial))


def _long(name: str, trial: Trial) -> None:
    source, recipe, quick, full = statements.LONG[name]
    for n in trial.by_level(quick, (*quick, *full)):
        check_recipe(trial, maker(source), f"n = {n}\n{recipe}")


def _guarding(at: Sequence[Sequence[int]]) -> Example:
    arrays = {name: np.arange(5, dtype=_WHOLE) for name in ("x", "stored", "counted")}
    y = values.poison((len(at),), _WHOLE)
    return maker(statements.GUARDS)(at=np.array(at, np.int64), y=y, **arrays)


def _guards(trial: Trial) -> None:
    """No guard fails, and then each in turn: just past either end, and past 32 bits."""
    inside = [[n] * 5 for n in range(5)]
    _guarding(inside).check(trial)
    for site in range(5):
        for index in (5, -1, 2**32):
            _guarding([*inside[:4], [index if n == site else 4 for n in range(5)]]).check(trial)
    check_recipe(trial, maker(statements.GUARDS), statements.FAILED_GUARDS.format(n=WIDE))


def _in_dtypes(name: str, dtypes: Sequence[ir.DType], size: int, rng: Any) -> Example:
    """A kernel whose loop holds its statements once for each dtype."""
    arguments = {"order": rng.permutation(size).astype(_WHOLE)}
    lines = ""
    for dtype in dtypes:
        arguments[f"x_{dtype}"] = np.resize(values.specials(dtype), size)
        arguments[f"y_{dtype}"] = values.poison((size,), dtype)
        lines += statements.TYPED[name].format(d=dtype)
    head = f"@kernel\ndef {name}_of({', '.join(arguments)}):\n    for i in parallel(len(order)):\n"
    return maker(head + lines)(**arguments)


def _typed(name: str, trial: Trial) -> None:
    def test(dtypes: Sequence[ir.DType]) -> None:
        trial.sweep((2, 301), lambda size, rng: _in_dtypes(name, dtypes, size, rng).check(trial))

    check_dtypes(trial, test)


def _spelling(dtypes: Sequence[ir.DType]) -> Example:
    outputs, lines = {}, ""
    for dtype in dtypes:
        constants = values.specials(dtype).tolist()
        outputs[f"y_{dtype}"] = values.poison((len(constants),), dtype)
        lines += "".join(f"    y_{dtype}[{n}] = {value!r}\n" for n, value in enumerate(constants))
    return maker(f"@kernel\ndef constants({', '.join(outputs)}):\n{lines}")(**outputs)


def _constants(trial: Trial) -> None:
    check_dtypes(trial, lambda dtypes: _spelling(dtypes).check(trial, python=False))


def _loops(trial: Trial) -> Iterator[Example]:
    yield from (_running(source, (2, 2), trial.rng()) for source in statements.SMALL.values())


def _others(trial: Trial) -> Iterator[Example]:
    dtypes = dtypes_of(trial.device)
    yield from (_in_dtypes(name, dtypes, 2, trial.rng()) for name in statements.TYPED)
    yield _spelling(dtypes)
    yield _guarding([[0] * 5] * 2)
    for source, recipe, *_ in statements.LONG.values():
        exec(f"n = 3\n{recipe}", names := {"np": np})
        yield maker(source)(**names)


def _built(kernels: Callable[[Trial], Iterator[Example]], run: Any, trial: Trial) -> None:
    build_once(trial, kernels)
    run(trial)


def checks(level: Level) -> Iterator[Check]:
    for name, source in statements.SMALL.items():
        run = functools.partial(_statement, source)
        yield Check(name, functools.partial(_built, _loops, run), "statements")
    others: dict[str, Callable[[Trial], None]] = {"constants": _constants, "guards": _guards}
    others |= {f"dtypes/{name}": functools.partial(_typed, name) for name in statements.TYPED}
    others |= {f"long/{name}": functools.partial(_long, name) for name in statements.LONG}
    for name, other in others.items():
        yield Check(name, functools.partial(_built, _others, other), "others")
