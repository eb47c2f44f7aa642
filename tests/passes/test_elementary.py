"""The formulas keep within their limits: as NumPy evaluates their IR, and on a device."""

import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.passes import elementary
from accel_sdk.passes.functions import Bitcast
from language.agreement import assert_same, on_device
from language.authors import define

SPREAD = np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32)
EDGES = [0, -0.0, np.inf, -np.inf, 1, -1, 1e-45, 88.72283, 88.72284, -103.97, 7.729179e28]
X = np.concatenate([SPREAD, np.arange(1, 9999) * np.pi / 2, EDGES], dtype=np.float32)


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
    return values[expr]


@np.errstate(all="ignore")
def assert_within_limit(name, y):
    exact = getattr(np, name)(X.astype(np.float64))
    rounded = exact.astype(np.float32)
    ulps = abs(y - exact) / np.spacing(abs(rounded))
    special = ~np.isfinite(rounded) | ((exact == 0) & np.isfinite(X) & (abs(X) <= 1))
    assert_same(y[special], rounded[special])
    assert ulps[~special].max() <= ir.PRIMITIVES[name].ulp


@pytest.mark.parametrize("name", elementary.FORMULAS)
def test_with_no_contraction(name):
    function = elementary.function(name)
    values = {function.parameter: X}
    with np.errstate(all="ignore"):
        for let in function.body:
            values[let.var] = evaluate(let.value, values)
        assert_within_limit(name, evaluate(function.result, values))


@pytest.mark.parametrize("name", elementary.FORMULAS)
def test_on_a_device(opencl, name):
    k = define(f"@kernel\ndef k(x, y):\n    for i in parallel(len(x)): y[i] = {name}(x[i])")
    assert_within_limit(name, on_device(opencl, k, X, np.zeros_like(X))[1])
