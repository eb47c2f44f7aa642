"""Every primitive and cast alone, for each dtype, since a whole kernel may cancel its error."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

import accel_sdk as accel
from accel_conformance.checks.batching import Check, MergedKernel, check_dtypes, dtypes_of, group_of
from accel_conformance.checks.layers import samplers
from accel_conformance.inputs import values
from accel_conformance.inputs.context import SEEDS, Context, Level
from accel_conformance.inputs.kernel_examples import Example, Factory, factory
from accel_conformance.inputs.scripts import define
from accel_conformance.inputs.values import LONG, WIDE, Host
from accel_conformance.oracle import error_bounds
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError
from accel_sdk import ir

_BANDS = 32  # of exponents, in a function's plot
# Where functions change their method or leave the range: each is a middle and a reach.
_STRETCHES = ((0, 1), (1, 2**-8), (1, 1), (0, 4), (0, 20), (0, 105), (0, 750), (0, 2**17))
_UNDERFLOWS = ((-138, 14), (-1050, 30))  # where exp2 is subnormal
_HARD = (0.783278, 0.7499424)  # where NumPy's own float32 log and log10 exceed the limit
# A compiler does not vectorise merged kernels, so the commonest float32 functions stay apart.
_VECTORISED = ("divide", "sqrt", "exp", "log", "tanh", "sin")
_EACH = "for i in parallel(len(a)):"


@cache
def _statements(dtype: ir.DType) -> dict[str, str]:
    """By operation. float16 is only stored, so it has no primitives."""
    statements = {"copy": "y[i] = a[i]", "select": "y[i] = where(truth[i], a[i], b[i])"}
    for op, row in ir.PRIMITIVES.items():
        if row.spelling(dtype) and row.operand is None and dtype != np.float16:
            function = f"np.{op}" if hasattr(np, op) else op
            operands = ", ".join(f"{name}[i]" for name in "ab"[: row.arity])
            statements[op] = f"{'truth' if row.result else 'y'}[i] = {function}({operands})"
    return statements


@cache
def _merged(dtype: ir.DType) -> MergedKernel:
    bodies = {f"{op}_of": statement for op, statement in _statements(dtype).items()}
    apart = [f"{op}_of" for op in _VECTORISED if dtype == np.float32]
    return MergedKernel("a b truth y", bodies, _EACH, apart)


def _applying(make: Factory, a: Host, b: Host, truth: Host) -> Example:
    return make(a=a, b=b, truth=truth, y=values.poison(a.shape, a.dtype))


def _casting(targets: Sequence[ir.DType], a: Host) -> Example:
    outputs = {f"to_{dtype}": values.poison(a.shape, dtype) for dtype in targets}
    head = f"@kernel\ndef cast(a, {', '.join(outputs)}):\n    {_EACH}\n"
    return factory(head + "".join(f"        {y}[i] = a[i]\n" for y in outputs))(a=a, **outputs)


def _kernels(dtype: ir.DType, context: Context) -> Iterator[Example]:
    a, b = np.ones((2, 2), dtype)
    yield from (_applying(make, a, b, a > b) for make in _merged(dtype).factories(context.level))
    yield _casting(dtypes_of(context.device), a)
    if dtype in (np.float32, np.float64):
        yield Example.of(define(_MULTIPLY_ADD), *np.ones((4, 2), dtype))
    if dtype == np.int32:
        yield Example.of(define(_BRANCH), a, b)


def _spread(dtype: ir.DType, count: int, rng: np.random.Generator) -> Host:
    """Every exponent, and the stretches where most arguments fall."""
    kinds: tuple[values.Kind, ...] = "small", "normal", "wide", "wide"
    parts = [values.filled(kind, (count,), dtype, rng) for kind in kinds]
    if dtype.kind == "f":
        parts += [rng.uniform(mid - reach, mid + reach, count // 2) for mid, reach in _STRETCHES]
        parts += [rng.uniform(mid - reach, mid + reach, 16) for mid, reach in _UNDERFLOWS]
        parts.append(np.array(_HARD))
        parts.append(np.ldexp(rng.uniform(-1, 1, count), rng.integers(-40, 40, count)))
    with np.errstate(over="ignore"):
        return np.concatenate(parts, dtype=dtype, casting="unsafe")


def _explore(context: Context, dtype: ir.DType, arity: int, test: Callable[..., object]) -> None:
    """Gives `test` every combination of special values and then a spread, in one array each.

    The full level adds hypothesis's own values to the special ones.
    """

    def operands(drawn: tuple[int, list[Any]]) -> None:
        rng, count = context.rng(drawn[0]), context.by_level(512, 2048)
        own = np.array([value if value == value else np.nan for value in drawn[1]], dtype)
        grids = np.meshgrid(*[np.concatenate([values.specials(dtype), own])] * arity)
        spreads = [_spread(dtype, count, rng) for _ in grids]
        spreads[-1][::2] = rng.permutation(spreads[-1][::2])  # so that half the pairs are unlike
        test(*(np.concatenate([g.ravel(), s]) for g, s in zip(grids, spreads, strict=True)))

    if context.traced:  # the example that a crash on any input should leave
        test(*np.ones((arity, 1), dtype))
    operands((0, []))
    if context.level == "full":
        context.explore(st.tuples(SEEDS, st.lists(from_dtype(dtype), max_size=8)), operands, 3)


def _check_elements(
    context: Context, build: Callable[..., Example], operands: Sequence[Host]
) -> dict[str, accel.Array]:
    """A failure shrinks to the operands of one element: alone, or else repeated up to its place."""
    try:
        return build(*operands).check(context)
    except ConformanceError as failure:
        for at in failure.index or ():
            for count in (1, at + 1):
                build(*(np.full(count, x[at]) for x in operands)).check(context)
        raise


def _check_long(
    context: Context, build: Callable[..., Example], operands: Sequence[Host], length: int
) -> None:
    """Checks `operands`, and then repeats them until all have come again past `length`.

    Results that repeat too are right, which spares their bounds.
    """
    results = _check_elements(context, build, operands)
    times = length // len(operands[0]) + 2
    repeated = [np.tile(x, times) for x in operands]
    example = build(*repeated)
    with context.example(lambda: example.script(context.device)):
        step, padded = example.bind(context.device)
        step()
        repeats = all(
            iv.same(y.checked(step.name, name).reshape(times, -1), results[name].numpy()).all()
            for name, y in padded.items()
            if y.array.layout in step.writes
        )
    if not repeats:
        _check_elements(context, build, repeated)


def _primitive(op: str, dtype: ir.DType, context: Context) -> None:
    def test(given: tuple[Host, ...], make: Factory) -> None:
        operands = given[0], given[-1].copy(), np.arange(given[0].size) % 3 == 0
        if context.limit:
            example = _applying(make, *operands)
            with context.example(lambda: example.script(context.device)):
                step, padded = example.bind(context.device)
                step()
                _measure(context, op, given, padded["y"].array.numpy())
        length = LONG if op == "copy" else WIDE
        _check_long(context, partial(_applying, make), operands, length)

    def check(*given: Host) -> None:
        _merged(dtype).check(context, f"{op}_of", partial(test, given))

    context.device.require(dtype)
    row = ir.PRIMITIVES.get(op)
    context.limit = error_bounds.limit(op, dtype, context.device.info) if row else 0
    _explore(context, dtype, row.arity if row else 2, check)


def _measure(context: Context, op: str, operands: tuple[Host, ...], got: Host) -> None:
    """Notes the worst error in each band of the first operand's exponents."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        truth = error_bounds.precisely(op, *operands)
        errors = (np.abs(got - truth) / iv.ulp(truth, got.dtype)).astype(np.float64)
    counted = np.isfinite(errors) & np.isfinite(operands[0]) & (operands[0] != 0)
    if context.device.info.flushes_subnormals:
        counted &= np.abs([truth, *operands]).min(0) >= info.smallest_normal
    width = 2 * info.maxexp // _BANDS
    bands = np.frexp(operands[0][counted])[1] // width * width
    for band in np.unique(bands).tolist():
        worst = float(errors[counted][bands == band].max())
        context.ulps[band] = max(context.ulps.get(band, 0), worst)


def _edges(dtype: ir.DType) -> Host:
    """Where a cast from `dtype` meets the limit of an integer, or a tie between two floats."""
    if dtype.kind == "b":
        return np.array([], dtype)
    if dtype.kind != "f":  # just past a tie, which rounding twice would make one
        pairs = itertools.product((14, 30, 62), (11, 24, 53))
        ties = (2**n + 2 ** (n - digits) + 1 for n, digits in pairs if n > digits)
        return np.array([n for n in ties if n <= np.iinfo(dtype).max], dtype)
    powers = 2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])
    halves = (1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-11 + 2.0**-40, 2.0**-25, 65520)
    with np.errstate(over="ignore"):
        edges = np.concatenate([powers, -powers, halves, [1 + 2.0**-24]]).astype(dtype)
    return np.concatenate([edges, np.nextafter(edges, dtype.type(0))])


def _cast(dtype: ir.DType, context: Context) -> None:
    def test(a: Host) -> None:
        given = [np.concatenate([_edges(dtype), a])]
        check_dtypes(context, lambda to: _check_long(context, partial(_casting, to), given, WIDE))

    context.device.require(dtype)
    _explore(context, dtype, 1, test)


_MULTIPLY_ADD = """\
@kernel
def multiply_add(a, b, c, y):
    for i in parallel(len(y)):
        y[i] = a[i] * b[i] + c[i]
"""


def _multiply_add(dtype: ir.DType, context: Context) -> None:
    """Outside a reduction, the product is rounded before it is added."""

    def example(*operands: Host) -> Example:
        return Example.of(define(_MULTIPLY_ADD), *operands, values.poison(operands[0].shape, dtype))

    context.device.require(dtype)
    _check_elements(context, example, [*values.filled("normal", (3, 199), dtype, context.rng())])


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


def _branch(context: Context) -> None:
    """Later layers' kernels branch, and would otherwise be blamed for a fault in that."""
    a = context.rng().integers(-1, 2, 99).astype(np.int32)
    _check_elements(
        context, lambda a: factory(_BRANCH)(a=a, y=values.poison(a.shape, a.dtype)), [a]
    )


def checks(level: Level) -> Iterator[Check]:
    for dtype in ir.DTYPES:
        batch = group_of(dtype, level), partial(_kernels, dtype)
        for op in _statements(dtype):
            yield Check(f"{op}/{dtype}", partial(_primitive, op, dtype), *batch)
        yield Check(f"cast/{dtype}", partial(_cast, dtype), *batch)
        if dtype in (np.float32, np.float64):
            yield Check(f"multiply-add/{dtype}", partial(_multiply_add, dtype), *batch)
        if dtype == np.int32:
            yield Check("branch", _branch, *batch)
    yield from samplers.checks()
