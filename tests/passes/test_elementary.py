"""The formulas keep within their limits: as NumPy evaluates their IR, and on a device."""

import math

import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.passes import elementary
from accel_sdk.passes.functions import Bitcast, Call
from language.agreement import assert_same, on_device
from language.authors import define

EDGES = [0, np.inf, np.nan, 1, 2, 3, 0.5, 1.5, 88.72283, 88.72284, 89.4, 103.97, 7.729179e28]
EDGES += [709.78, 709.79, 710.47, 710.48, 745.13, 745.14, 2.0**22, 2.0**53, 2.0**24 - 1]
EACH = pytest.mark.parametrize(("op", "dtype"), elementary.FORMULAS, ids=str)


@np.errstate(all="ignore")
def operands(op, dtype, count=100_000):
    """From all over the range, from where it is mostly used, and from its edges."""
    rng, kind = np.random.default_rng(0), np.finfo(dtype)
    least = kind.smallest_subnormal
    edges = np.array([*EDGES, least, 2 * least, 3 * least, kind.smallest_normal, kind.max], dtype)
    edges = np.concatenate([edges, -edges])

    def spread():
        anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
        usual = rng.normal(size=count) * 2.0 ** rng.integers(-8, 10, count)
        near_one = 1 + rng.normal(size=count) * 2.0 ** rng.integers(-kind.nmant, 0, count)
        parts = anything, usual, near_one, rng.uniform(-2, 2, count), np.rint(usual)
        return np.concatenate(parts, dtype=dtype)

    if ir.PRIMITIVES[op].arity == 1:
        return [np.concatenate([spread(), edges, np.arange(1, 9999) * np.pi / 2], dtype=dtype)]
    x, y = spread(), spread()
    whole_range = rng.uniform(kind.minexp - kind.nmant, kind.maxexp, len(x)) / np.log2(abs(x))
    seconds = y, rng.permutation(y), whole_range, x / np.rint(y), np.tile(edges, len(edges))
    firsts = x, x, x, x, np.repeat(edges, len(edges))
    return [np.concatenate(each, dtype=dtype) for each in (firsts, seconds)]


def evaluate(expr, values):
    parts = [evaluate(part, values) for part in ir.children(expr)]
    match expr:
        case ir.Const(value):
            return value
        case ir.Apply(op):
            return ir.PRIMITIVES[op].numpy(*parts)
        case ir.Cast():
            return ir.convert(*parts, expr.dtype)
        case Bitcast():
            return parts[0].view(expr.dtype)
        case ir.Select():
            return np.where(*parts)
        case Call(function):
            values = dict(zip(function.parameters, parts, strict=True))
            for let in function.body:
                values[let.var] = evaluate(let.value, values)
            return evaluate(function.result, values)
    return values[expr]


@np.errstate(all="ignore")
def error(op, args, y):
    """In ULPs. NaN, infinities and the signs of zeros must be right."""
    if not ir.PRIMITIVES[op].ulp:
        assert_same(y, ir.PRIMITIVES[op].numpy(*args))
        return 0
    wide = np.float64 if op == "erf" or y.dtype == np.float32 else np.longdouble
    function = np.vectorize(math.erf) if op == "erf" else getattr(np, op)
    exact = function(*(x.astype(wide) for x in args))
    rounded = exact.astype(y.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(y[special], rounded[special])
    spacing = np.spacing(np.minimum(abs(rounded), np.finfo(y.dtype).max / 1.5))
    return (abs(y - exact) / spacing)[~special].max()


@EACH
def test_with_no_contraction(op, dtype):
    args = operands(op, dtype)
    names = tuple(ir.Var(name, dtype) for name in "ab"[: len(args)])
    call = ir.Apply(op, names, dtype)
    with np.errstate(all="ignore"):
        if test := elementary.failure(call):
            right = ~evaluate(test, dict(zip(names, args, strict=True)))
            assert right.mean() > 0.4
            args = [x[right] for x in args]
        y = evaluate(elementary.formula(call), dict(zip(names, args, strict=True)))
    assert error(op, args, y) <= ir.PRIMITIVES[op].ulp


def computed(device, op, *args):
    names = "ab"[: len(args)]
    call = f"{'' if op == 'erf' else 'np.'}{op}({', '.join(f'{name}[i]' for name in names)})"
    text = f"@kernel\ndef k({', '.join(names)}, y):\n    for i in parallel(len(y)): y[i] = {call}"
    return on_device(device, define(text), *args, np.zeros_like(args[0]))[-1]


@EACH
def test_on_a_device(device, op, dtype):
    args = operands(op, dtype, 20_000)
    assert error(op, args, computed(device, op, *args)) <= ir.PRIMITIVES[op].ulp


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_results_that_are_whole_come_out_whole(cpu, dtype):
    n = np.arange(1, 201, dtype=dtype)
    exponents = np.arange(11, dtype=dtype).repeat(8)
    assert_same(computed(cpu, "log10", (10 ** exponents.astype(int)).astype(dtype)), exponents)
    assert_same(computed(cpu, "power", n, np.full_like(n, 3)), n * n * n)
    assert_same(computed(cpu, "power", n * n, np.full_like(n, 0.5)), n)
    assert_same(computed(cpu, "cbrt", n * n * n), n)
    assert_same(computed(cpu, "log2", computed(cpu, "exp2", n - 100)), n - 100)
