"""Each kind of statement, in a small kernel of its own, and loops of very many turns."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from accel_conformance.checks.batching import Check, check_dtypes, dtypes_of
from accel_conformance.checks.layers import arrays, fetches, statements
from accel_conformance.checks.recipes import check_recipe
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import Example, factory
from accel_conformance.inputs.values import WIDE
from accel_sdk import ir

_SMALL = (*statements.SMALL, "reversed/generators", "reversed/atomics")
_LAYOUTS: dict[str, values.Layout] = {"variables": "reversed", "indirect": "strided"}
_WHOLE = np.dtype(np.int32)
_SHAPES = ((1, 1), (4, 6), (67, 9), (3, 70))  # `kernel.python` runs the first two as well


def _running(name: str, shape: tuple[int, int], rng: np.random.Generator) -> Example:
    x, y = rng.integers(-9, 10, shape, _WHOLE), values.poison(shape, _WHOLE)
    if name.startswith("reversed/"):
        x, y = (values.arranged(each, "reversed") for each in (x, y))
    return factory(statements.SMALL[name.removeprefix("reversed/")])(x=x, y=y)


def _statement(name: str, context: Context) -> None:
    shapes = (*_SHAPES, *context.by_level((), ((0, 3), (1031, 33), (33, 1031))))
    context.sweep(shapes, lambda shape, rng: _running(name, shape, rng).check(context))
    _running(name, (4, 6), context.rng()).check_relaunches(context)


def _long(name: str, context: Context) -> None:
    source, recipe, quick, full = statements.LONG[name]
    for n in context.by_level(quick, (*quick, *full)):
        check_recipe(context, factory(source), f"n = {n}\n{recipe}")


def _guarding(at: Sequence[Sequence[int]]) -> Example:
    given = {name: np.arange(5, dtype=_WHOLE) for name in ("x", "stored", "counted")}
    y = values.poison((len(at),), _WHOLE)
    return factory(statements.GUARDS)(at=np.array(at, np.int64), y=y, **given)


def _guards(context: Context) -> None:
    """No guard fails, and then each in turn: just past either end, and past 32 bits."""
    inside = [[n] * 5 for n in range(5)]
    _guarding(inside).check(context)
    for site in range(5):
        for index in (5, -1, 2**32):
            _guarding([*inside[:4], [index if n == site else 4 for n in range(5)]]).check(context)
    check_recipe(context, factory(statements.GUARDS), statements.FAILED_GUARDS.format(n=WIDE))


def _in_dtypes(name: str, dtypes: Sequence[ir.DType], size: int, rng: Any) -> Example:
    """A kernel whose loop holds its statements once for each dtype."""
    arguments = {"order": rng.permutation(size).astype(_WHOLE)}
    lines = ""
    for dtype in dtypes:
        pair = np.resize(values.specials(dtype), size), values.poison((size,), dtype)
        for role, array in zip("xy", pair, strict=True):
            arguments[f"{role}_{dtype}"] = values.arranged(array, _LAYOUTS.get(name, "dense"))
        lines += statements.TYPED[name].format(d=dtype)
    head = f"@kernel\ndef {name}_of({', '.join(arguments)}):\n    for i in parallel(len(order)):\n"
    return factory(head + lines)(**arguments)


def _typed(name: str, context: Context) -> None:
    def test(dtypes: Sequence[ir.DType]) -> None:
        context.sweep((2, 301), lambda n, rng: _in_dtypes(name, dtypes, n, rng).check(context))

    check_dtypes(context, test)


def _spelling(dtypes: Sequence[ir.DType]) -> Example:
    outputs, lines = {}, ""
    for dtype in dtypes:
        constants = values.specials(dtype).tolist()
        outputs[f"y_{dtype}"] = values.poison((len(constants),), dtype)
        lines += "".join(f"    y_{dtype}[{n}] = {value!r}\n" for n, value in enumerate(constants))
    return factory(f"@kernel\ndef constants({', '.join(outputs)}):\n{lines}")(**outputs)


def _constants(context: Context) -> None:
    check_dtypes(context, lambda dtypes: _spelling(dtypes).check(context, python=False))


def _kernels(context: Context) -> Iterator[Example]:
    yield from (_running(name, (2, 2), context.rng()) for name in _SMALL)
    dtypes = dtypes_of(context.device)
    yield from (_in_dtypes(name, dtypes, 2, context.rng()) for name in statements.TYPED)
    yield _spelling(dtypes)
    yield _guarding([[0] * 5] * 2)
    for source, recipe, *_ in statements.LONG.values():
        exec(f"n = 3\n{recipe}", names := {"np": np})
        yield factory(source)(**names)


def checks(level: Level) -> Iterator[Check]:
    runs: dict[str, Callable[[Context], None]]
    runs = {name: functools.partial(_statement, name) for name in _SMALL}
    runs |= {"constants": _constants, "guards": _guards}
    runs |= {f"dtypes/{name}": functools.partial(_typed, name) for name in statements.TYPED}
    runs |= {f"long/{name}": functools.partial(_long, name) for name in statements.LONG}
    yield from (Check(name, run, "constructs", _kernels) for name, run in runs.items())
    yield from fetches.checks()
    yield from arrays.checks(level)
