"""How launches get their arguments and grids. These checks belong to the memory layer."""

from collections.abc import Iterator, Sequence

import numpy as np
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance.checks.batching import Check, check_dtypes, dtypes_of
from accel_conformance.checks.recipes import check_recipe
from accel_conformance.inputs import values
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.kernel_examples import Example, factory
from accel_conformance.inputs.scripts import Script, define
from accel_conformance.inputs.values import CHUNKS, EDGES, LONG, WIDE, Layout, Shape
from accel_sdk import ir

_MOVE = """\
@kernel
def move(x, y):
    for i in parallel(y.shape):
        y[i] = x[i]
"""


def _moving(shape: Shape, source: Layout = "dense", target: Layout = "dense") -> Example:
    x = np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)
    y = values.poison(shape, x.dtype)
    return Example.of(define(_MOVE), values.arranged(x, source), values.arranged(y, target))


def _offsets(context: Context) -> None:
    _moving((2,)).check(context)


def _extents(context: Context) -> None:
    """Every element is written, up to the last and no further."""
    for size in (*EDGES, *CHUNKS, 2**16):
        _moving((size,)).check(context, python=False)


def _layouts(context: Context) -> list[tuple[Layout, Layout]]:
    pairs = [(a, b) for a in values.LAYOUTS for b in values.LAYOUTS]
    return context.by_level([pair for pair in pairs if pair.count("dense") == 1], pairs)


def _strides(context: Context) -> None:
    context.explore(
        st.tuples(st.integers(2, 70), st.integers(2, 70)),
        lambda shape: [_moving(shape, *pair).check(context) for pair in _layouts(context)],
        context.by_level(4, 20),
    )


_RANKS = ((), (3, 4, 5), (2, 3, 4, 5), (3, 2, 2, 1, 2, 3, 2, 2, 1, 2, 2, 1, 2, 2, 2, 3))


def _ranks(context: Context) -> None:
    for shape in _RANKS:
        _moving(shape).check(context)


_GRID = """\
x = np.arange(np.prod({shape}), dtype=np.int32).reshape({shape}, order={order!r})
y = np.full({shape}, -1, np.int32)
wanted = {{"y": x}}
"""

_BYTES = """\
x = np.tile(np.arange(251, dtype=np.uint8), 2**24 // 250)
y = np.full_like(x, 255)
wanted = {"y": x}
"""


def _grids(context: Context) -> None:
    """Each axis in turn is longer than 16 bits hold, and then there are millions of elements."""
    shapes = [(WIDE, 3), (3, WIDE), (WIDE, 2, 3), (2, WIDE, 3), (2, 3, WIDE), (LONG, 2), (2, LONG)]
    for shape in (*shapes, (131, 129, 127), (2053, 2051)):
        check_recipe(context, factory(_MOVE), _GRID.format(shape=shape, order="C"))
    for shape in (*shapes[:2], (1031, 1033)):
        check_recipe(context, factory(_MOVE), _GRID.format(shape=shape, order="F"))
    check_recipe(context, factory(_MOVE), _BYTES)


_KEEP = """\
@kernel
def keep(real, whole, small, y, n):
    y[()] = real
    n[0] = whole
    n[1] = small
"""

_SCALARS = """\
device = accel.device({spec!r})
y, n = device.zeros((), np.float32), device.zeros(2, np.int64)
for real, whole, small in {scalars!r}:
    keep(real, whole, np.int8(small), y, n)
    got, given = (y.numpy().item(), *n.numpy().tolist()), (real, whole, small)
    if got != given:
        raise AssertionError(f"a launch was given the scalars {{given}}, but saw {{got}}")
"""


def _scalars(context: Context) -> None:
    """Each launch sees its own scalars, whole."""

    def test(drawn: list[tuple[float, int, int]]) -> None:
        launches = _SCALARS.format(spec=context.device.spec, scalars=[*drawn, (1.5, 2**40 + 1, -3)])
        script = Script()
        script.imports.append("import accel_sdk as accel")
        script.name(keep := define(_KEEP))
        with context.example(lambda: f"{script}{launches}"):
            exec(launches, {"np": np, "accel": accel, "keep": keep})
        context.score.decided += 3 * (len(drawn) + 1)

    reals = st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False)
    scalars = st.tuples(reals, st.integers(-(2**63), 2**63 - 1), st.integers(-128, 127))
    context.explore(st.lists(scalars, min_size=1, max_size=4), test, context.by_level(2, 10))


_SHIFT = """\
@kernel
def shift(x, gain, by, y):
    for i in parallel(len(y)):
        y[i] = gain * x[i] + by
"""

_REPEATED = """\
device = accel.device({spec!r})
x = np.arange(3 * 20, dtype=np.float32).reshape(3, 20)
xs, ys = [device.array(row) for row in x], [device.zeros(20, np.float32) for _ in x]
wanted = np.zeros_like(x)
for turn in range(9):
    a, b, gain, by = turn % 3, turn // 3, turn + 0.5, np.int8(-turn)
    source, target = np.s_[turn : turn + 5], np.s_[turn % 3 * 6 : turn % 3 * 6 + 5]
    shift(xs[a][source], gain, by, ys[b][target])
    wanted[b, target] = gain * x[a, source] + by
got = np.array([y.numpy() for y in ys])
if not np.array_equal(got, wanted):
    raise AssertionError(f"calls with other arrays and scalars gave\\n{{got}}\\nnot\\n{{wanted}}")
for turn in range(4):
    source, target = x[turn % 3, turn : turn + 5], np.zeros(5, np.float32)
    shift(source, turn + 0.5, np.int8(turn), target)
    if not np.array_equal(target, (turn + 0.5) * source + turn):
        raise AssertionError(f"call {{turn + 1}} with other ndarrays gave {{target}}")
"""


def _repeated_calls(context: Context) -> None:
    """Calls that differ only in their buffers, offsets and scalars, as a prepared launch's do."""
    launches, script = _REPEATED.format(spec=context.device.spec), Script()
    script.imports.append("import accel_sdk as accel")
    script.name(shift := define(_SHIFT))
    with context.example(lambda: f"{script}{launches}"):
        exec(launches, {"np": np, "accel": accel, "shift": shift})
    context.score.decided += 3 * 20 + 4 * 5


def _passing(dtypes: Sequence[ir.DType], turn: int) -> Example:
    """Two scalars of each dtype, so that all sizes stand beside one another."""
    arguments: dict[str, object] = {}
    lines = ""
    for dtype in dtypes:
        pair = np.take(values.specials(dtype), [2 * turn, 2 * turn + 1], mode="wrap")
        y = values.poison((2,), dtype)
        arguments |= {f"a_{dtype}": pair[0], f"y_{dtype}": y, f"b_{dtype}": pair[1]}
        lines += f"    y_{dtype}[0], y_{dtype}[1] = a_{dtype}, b_{dtype}\n"
    return factory(f"@kernel\ndef passed({', '.join(arguments)}):\n{lines}")(**arguments)


def _scalar_dtypes(context: Context) -> None:
    def test(dtypes: Sequence[ir.DType]) -> None:
        for turn in range(max(len(values.specials(dtype)) + 1 for dtype in dtypes) // 2):
            _passing(dtypes, turn).check(context, python=False)

    check_dtypes(context, test)


def _many(rng: np.random.Generator) -> Example:
    """Nearly the 1,024 bytes of arguments that every OpenCL device takes."""
    numbers = range(40)
    arguments = {f"x{n}": rng.integers(999, size=3, dtype=np.int32) for n in numbers}
    scalars = {f"s{n}": rng.integers(999, dtype=np.int32) for n in numbers}
    head = f"@kernel\ndef many({', '.join([*arguments, *scalars])}):\n"
    lines = "".join(f"    x{n}[2] = s{n}\n" for n in numbers)
    return factory(head + lines)(**arguments, **scalars)


def _arguments(context: Context) -> None:
    _many(context.rng()).check(context)


def _kernels(context: Context) -> Iterator[Example]:
    yield from (_moving(shape) for shape in ((2,), (2, 2), *_RANKS))
    yield from (_moving((2, 2), *pair) for pair in _layouts(context))
    yield Example.of(define(_MOVE), *np.ones((2, 2), np.uint8))
    yield Example.of(define(_KEEP), 0.5, 1, np.int8(1), np.ones((), "f4"), np.ones(2, "i8"))
    yield Example.of(define(_SHIFT), np.ones(5, "f4"), 0.5, np.int8(1), np.ones(5, "f4"))
    yield _passing(dtypes_of(context.device), 0)
    yield _many(context.rng())


def checks() -> Iterator[Check]:
    shapes = _offsets, _extents, _strides, _ranks, _grids
    for run in (*shapes, _scalars, _scalar_dtypes, _arguments, _repeated_calls):
        yield Check(run.__name__[1:].replace("_", "-"), run, "launches", _kernels)
