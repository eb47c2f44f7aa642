"""Gradients against finite differences: of each primitive, of some constructs, and at random.

A gradient is an ordinary kernel, but of a kind that people seldom write: it has tapes, loops that
run backwards, and many temporaries.
"""

import random
import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import accel_sdk as accel
from accel_conformance.checks.batching import Check
from accel_conformance.checks.layers.random_kernels import check_shrinking
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.fuzzing import Argument, GradientCase, draw_gradient
from accel_conformance.inputs.fuzzing.smooth import with_rules
from accel_conformance.inputs.gradient_examples import Vjp
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.inputs.scripts import define, under
from accel_conformance.inputs.values import Host
from accel_conformance.oracle.compare import ConformanceError, first
from accel_conformance.oracle.differences import Differences, Named, tolerance_for
from accel_sdk import ir

_REAL = np.dtype(np.float32)
PRIMITIVES = [
    op
    for op, row in ir.PRIMITIVES.items()
    if row.spelling(_REAL) and row.operand is None and row.result is None
]
_POINTS = 24
_POSITIVE, _UNIT = (0.2, 3.0), (-0.9, 0.9)
_DOMAINS = {  # of the first operand, where it is not (-3, 3)
    **dict.fromkeys(("power", "sqrt", "log", "log2", "log10"), _POSITIVE),
    **dict.fromkeys(("arcsin", "arccos", "arctanh", "log1p", "tan"), _UNIT),
    "arccosh": (1.1, 4.0),
}

# Each has the shapes of its arguments and its body. `at` holds indices below `m`.
_CONSTRUCTS = {
    "carried": (
        "x:mn y:m",
        """\
for i in parallel(m):
    product = y[i]
    for k in range(n):
        product *= 1 + np.sin(x[i, k] * product) / 4
    y[i] = product
""",
    ),
    "steps": (  # more of them than a tape is kept for
        "u:m v:m rate:",
        """\
for step in range(d):
    for i in parallel(m - 2):
        v[i + 1] += np.tanh(u[i] - 2 * u[i + 1] + u[i + 2]) * np.cos(rate) / 64
    for i in parallel(m):
        u[i] += v[i] / 64
""",
    ),
    "gather": (
        "x:m at:n w:n y:m",
        """\
for k in parallel(n):
    atomic_add(y, k % m, np.sin(x[at[k]] * w[k]))
""",
    ),
    "exits": (
        "x:mn y:m",
        """\
for i in parallel(m):
    k, value = 0, y[i]
    while k < n and value < 1:
        k += 1
        if x[i, k - 1] < -1:
            continue
        value = np.sin(value) + x[i, k - 1] / 4
        if value < -1:
            break
    y[i] = value
""",
    ),
    "local": (
        "x:mn y:m",
        """\
for i in parallel(m):
    own = local(4, x.dtype)
    for k in range(n):
        own[k % 4] = np.sin(own[(k + 1) % 4] + x[i, k])
    y[i] = max(own[k] for k in range(4))
""",
    ),
    "softmax": (
        "x:mn w:nm",
        """\
scores = x @ w / n
weights = np.exp(scores - scores.max(1, keepdims=True))
return weights / weights.sum(1, keepdims=True)
""",
    ),
    "rules": ("x:n w:n", "return np.sum(ruled(x, w) * stop_gradient(x))"),
}
_QUICK_CONSTRUCTS = "carried", "gather"
_TWICE = "carried", "gather", "softmax"  # those whose second derivative is checked too
_SIZES = {"m": 19, "n": 37, "d": 300}
_THEMES = (
    "anything",
    "arrays",
    "columns",
    "locals",
    "scatter",
    "steps",
    "stencils",
    "teams",
    "vectors",
)
_BUDGET = 2_000  # operations of a random kernel


def _applying(ops: Sequence[str], a: Host, b: Host, device: accel.Device) -> Vjp:
    """With an element for each. It has no loop, which would take three times as long to build."""
    lines = []
    for n, op in enumerate(ops):
        operands = ", ".join(f"{name}[{n}]" for name in "ab"[: ir.PRIMITIVES[op].arity])
        lines.append(f"y[{n}] = {'np.' * hasattr(np, op)}{op}({operands})")
    source = under(f"@kernel\ndef {'each' if ops[1:] else ops[0]}_of(a, b, y):", "\n".join(lines))
    return Vjp.of(Example.of(define(source), a, b, np.zeros_like(a)), "ab", "y", device)


def _operands(op: str, rng: np.random.Generator) -> Host:
    """`a`, `b` and the cotangent at each point."""
    signed = rng.uniform(0.5, 2, (2, _POINTS)) * rng.choice((-1, 1), (2, _POINTS))
    return np.array([rng.uniform(*_DOMAINS.get(op, (-3, 3)), _POINTS), *signed])


def _check_partials(context: Context, op: str, operands: Host, gradients: Named) -> None:
    row, (a, b, dy) = ir.PRIMITIVES[op], operands

    def function(point: Named) -> Named:
        return {"y": row.numpy(*[point["a"], point["b"]][: row.arity])}

    point = {"a": a.astype(np.float64), "b": b.astype(np.float64)}
    differences = Differences(function, point, function(point), np.float64)
    for name in "ab":
        slope, error = differences.carefully_along({name: np.ones(_POINTS)})["y"]
        got, radius = gradients[name] / dy, tolerance_for(dy.dtype) * (1 + abs(slope))
        is_sure = error < radius / 4
        context.score.decided += int(is_sure.sum())
        context.score.undecided += int((~is_sure).sum())
        if (wrong := is_sure & ~(abs(got - slope) <= radius)).any():
            (at,) = first(wrong)
            one_a, one_b, one_dy = operands[:, at, None]
            alone = _applying([op], one_a, one_b, context.device).example({"y": one_dy})
            raise ConformanceError(
                f"the derivative of {op}({', '.join(map(str, operands[: row.arity, at]))}) by "
                f"`{name}` is {got[at]:.9g}, but finite differences give {slope[at]:.9g} "
                f"± {radius[at]:.1g}",
                alone.script(context.device),
            )


def _primitives(dtype: str, context: Context) -> None:
    """A failure describes the first that is wrong, and names them all."""
    context.device.require(np.dtype(dtype))
    rng, launches, failures = context.rng(), [], {}
    operands = np.array([_operands(op, rng) for op in PRIMITIVES], dtype)
    for a, b, dy in np.ascontiguousarray(operands.T):
        vjp = _applying(PRIMITIVES, a, b, context.device)
        with context.example(partial(vjp.example({"y": dy}).script, context.device)):
            launches.append(vjp({"y": dy}))
    for n, op in enumerate(PRIMITIVES):
        gradients = {name: np.array([each[name][n] for each in launches]) for name in "ab"}
        try:
            _check_partials(context, op, operands[n], gradients)
        except ConformanceError as failure:
            failures[op] = failure
    if failures:
        earliest, *_ = failures.values()
        earliest.reason += f" (wrong: {', '.join(failures)})"
        raise earliest


def _check_case(context: Context, case: GradientCase) -> None:
    with context.example(lambda: case.script(context.device.spec)):
        decided = case.check(context.device)
    context.score.decided += decided
    context.score.undecided += not decided


def _construct(name: str, dtype: str, context: Context) -> None:
    context.device.require(np.dtype(dtype))
    shapes, body = _CONSTRUCTS[name]
    arguments = tuple(
        Argument(name, "int32", tuple(shape), below="m")
        if name == "at"
        else Argument(name, dtype, tuple(shape) or None)
        for name, shape in re.findall(r"(\w+):(\w*)", shapes)
    )
    head = f"@kernel\ndef drawn({', '.join(each.name for each in arguments)}, m, n, d):"
    source, order = with_rules(under(head, body)), 2 if dtype == "float64" and name in _TWICE else 1
    _check_case(context, GradientCase(source, arguments, _SIZES, context.seed, order=order))


def _random(themes: Sequence[str], dtype: str, context: Context) -> None:
    context.device.require(np.dtype(dtype))
    rng, fetches = (
        random.Random(int(context.rng().integers(2**63))),
        context.device.info.fetching_atomics,
    )
    for theme in themes:
        (case,) = draw_gradient(rng, theme, [(_BUDGET, "")], dtype, fetches)
        try:
            check_shrinking(partial(_check_case, context), case)
        except ConformanceError as failure:
            if not isinstance(failure.__cause__, accel.KernelError):  # no device's fault
                raise
    context.score.undecided = 0  # chance may draw a kernel that has no gradient


def checks(level: Level) -> Iterator[Check]:
    is_full = level == "full"
    for dtype in ["float32", "float64"][: 1 + is_full]:
        yield Check(f"primitives/{dtype}", partial(_primitives, dtype))
        for name in _CONSTRUCTS if is_full else _QUICK_CONSTRUCTS:
            yield Check(f"{name}/{dtype}", partial(_construct, name, dtype))
        for theme in _THEMES if is_full else _THEMES[:1]:
            yield Check(f"random/{theme}/{dtype}", partial(_random, [theme] * (1 + is_full), dtype))
