"""Kernels that are written in NumPy, each against its own text under NumPy."""

import contextlib
import functools
import io
from collections.abc import Iterator

import numpy as np

from accel_conformance.checks.batching import Check
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.fuzzing import Argument, Case
from accel_conformance.inputs.kernel_examples import Example, factory
from accel_conformance.inputs.scripts import under
from accel_conformance.oracle.compare import expect

_ARGUMENTS = (
    *(Argument(name, "int32", ("n",)) for name in "xy"),
    Argument("a", "float32", ("m", "n")),
    Argument("rows", "float32", ("n", "3")),
    Argument("z", "complex64", ("n",)),
)
_QUICK = {
    "statements": "x[1:] += x[:-1]\na -= a[0]\nreturn a.max(1), x.sum()",
    "rows": """\
for i in parallel(n):
    rows[i] += np.cross(rows[i], rows[i, ::-1] + 1) * (rows[i] @ rows[i])
""",
    "complex": "return z * z[::-1] + 1j",
    # In a loop, these never go to the host.
    "sort": "for k in range(m // 4):\n    y[:] = np.sort(x + y)",
    "cumsum": "for k in range(m // 4):\n    y[:] = np.cumsum(x + y)",
}
_FULL = _QUICK | {
    "masks": "x[x > y] = 7\na[:, y > 0] *= 2\nreturn x[y < 0], np.nonzero(a > 1)",
    "index-arrays": "x[y] = x[::-1]\nnp.add.at(a[0], y, a[1])\nreturn rows[y]",
    "broadcasting": "return a[:, :, None] * rows + a[:1].T, a[:0] + a[0]",
    "products": "return a @ rows, a @ a.T, a[0] @ rows, x @ y",
    "axes": "return a.sum(0), a.min(1, keepdims=True), a.argmax(1), (a > 2).any(0)",
    "swaps": """\
for k in range(m):
    y[1:-1] = x[2:] - x[:-2]
    x, y = y, x
return x, k
""",
    "temporaries": """\
for i in parallel(m):
    own = a[i] - a[i].max()
    own[0] = i
    a[i] = own[::-1] + own
""",
    "row-totals": """\
total = np.zeros(3, np.float32)
for i in parallel(n):
    total += rows[i] * 2
return total
""",
    "complex-sums": "z.real[1:] = z.imag[:-1]\nreturn z.sum(), z @ z.conj(), z[x > 0]",
    "argsort": "for k in range(m // 4):\n    y[:] = np.argsort(x, kind='stable')",
    "sorted-rows": "for i in parallel(m):\n    a[i] = np.sort(a[i]).cumsum()",
    "host": "return np.sort(x - y)[::2] + 1",
}
# Only a long sort goes to the host, and one within an iteration is slow on `numpy`.
_OWN_SIZES = {"host": ((5, 37), (5, 70_001)), "sorted-rows": ((4, 4), (5, 37), (67, 9))}
_ASSERT = """\
@kernel
def asserting(x, y):
    for i in parallel(len(x)):
        assert x[i] != 7, "seven"
        y[i] = x[i]
"""
_PRINT = """\
@kernel
def printing(x):
    for i in parallel(len(x)):
        if x[i] % 3:
            print(i, x[i], x[i : i + 1].sum() > 0, np.float32(x[i]) * 0.5)
"""


def _cases(name: str, context: Context) -> Iterator[Case]:
    body = _FULL[name]
    words = compile(under("def f():", body), name, "exec").co_consts[0]
    arguments = tuple(a for a in _ARGUMENTS if a.name in (*words.co_names, *words.co_varnames))
    head = f"@kernel\ndef drawn({', '.join(each.name for each in arguments)}, m, n):"
    sizes = context.by_level(((5, 37), (8, 1031)), ((4, 4), (5, 37), (67, 9), (4, 1031)))
    for m, n in _OWN_SIZES.get(name, sizes):
        yield Case(under(head, body), arguments, {"m": m, "n": n}, context.seed, wraps=True)


def _program(name: str, context: Context) -> None:
    for case in _cases(name, context):
        with context.example(functools.partial(case.script, context.device.spec)):
            context.score.decided += case.check(context.device)


def _asserting(x: list[int]) -> Example:
    return factory(_ASSERT)(x=np.array(x, np.int32), y=np.zeros(len(x), np.int32))


def _asserts(context: Context) -> None:
    for x in ([1, 2, 3], [1, 7, 3], [0] * 300 + [7], [0] * 301):
        _asserting(x).check(context)


def _prints(context: Context) -> None:
    """Each launch prints each line once, in any order."""
    x = np.arange(-150, 151, dtype=np.int32)
    wanted = sorted(f"{i} {v} {v > 0} {v * 0.5}" for i, v in enumerate(x) if v % 3)
    with context.example(str):
        step, _ = factory(_PRINT)(x=x).bind(context.device)
        for launch in (1, 2):
            with contextlib.redirect_stdout(io.StringIO()) as text:
                step()
            lines = sorted(text.getvalue().splitlines())
            odd = sorted(set(lines) ^ set(wanted))[:3]
            expect(
                lines == wanted,
                f"run {launch} printed {len(lines)} of {len(wanted)} lines; wrong or lost: {odd}",
            )
    context.score.decided += len(wanted)


def _kernels(names: list[str], context: Context) -> Iterator[Example]:
    yield from (case.example() for name in names for case in _cases(name, context))
    yield _asserting([1, 2])


def checks(level: Level) -> Iterator[Check]:
    for name in _QUICK if level == "quick" else _FULL:
        group, names = ("arrays", [*_QUICK]) if name in _QUICK else (f"arrays/{name}", [name])
        run, kernels = functools.partial(_program, name), functools.partial(_kernels, names)
        yield Check(f"arrays/{name}", run, group, kernels)
    yield Check("assert", _asserts, "arrays", functools.partial(_kernels, [*_QUICK]))
    yield Check("print", _prints)  # alone, as a device that lacks it would refuse a whole build
