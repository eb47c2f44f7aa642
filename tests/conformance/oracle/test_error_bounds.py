"""The reference keeps to its own limits, whichever routines NumPy picks for the processor."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__ as DISPATCHED

from accel_conformance.oracle import error_bounds
from accel_conformance.oracle import intervals as iv
from accel_sdk import ir

NARROWER = {
    "without AVX-512": [name for name in DISPATCHED if name.startswith(("AVX512", "X86_V4"))],
    "baseline": DISPATCHED,
}
CBRT = ir.PRIMITIVES["cbrt"].numpy


def arguments(dtype, rng, count=4000):
    any_bits = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    reaches = (0.1, 1, 2, 20, 100, 700, 1e5)
    return np.concatenate([any_bits, *(rng.uniform(-r, r, count).astype(dtype) for r in reaches)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_function_is_within_its_limit(dtype):
    rng = np.random.default_rng(0)
    for row in (row for row in ir.PRIMITIVES.values() if row.ulp):
        operands = [arguments(dtype, rng) for _ in range(row.arity)]
        with np.errstate(all="ignore"):
            allowed = error_bounds.apply(row.name, list(map(iv.exactly, operands)), row.ulp)
            assert iv.contains(allowed, row.numpy(*operands)).all(), row.name


@pytest.mark.parametrize(("steps", "allowed"), [(-4, True), (4, True), (-6, False), (6, False)])
def test_acosh_may_be_4_ulp_from_the_rounded_result_as_on_cuda(steps, allowed):
    x, row = np.linspace(4, 20, 1000, dtype=np.float32), ir.PRIMITIVES["arccosh"]
    rounded = np.arccosh(x.astype(np.float64)).astype(np.float32)
    bounds = error_bounds.apply(row.name, [iv.exactly(x)], row.ulp)
    assert (iv.contains(bounds, rounded + steps * np.spacing(rounded)) == allowed).all()


def test_cube_roots_are_within_one_ulp_by_exact_arithmetic():
    values = arguments(np.float64, np.random.default_rng(1), 200)
    values = np.append(values[np.isfinite(values)], [5e-324, np.finfo(float).max])
    for value, root in zip(values, CBRT(values), strict=True):
        below, above = (Fraction(math.nextafter(root, way)) for way in (-math.inf, math.inf))
        assert below**3 < Fraction(value) < above**3


def test_cube_roots_of_cubes_are_exact():
    roots = np.concatenate([np.arange(-9999.0, 9999), [-0.0, np.inf, -np.inf, np.nan]])
    assert iv.same(CBRT(roots * roots * roots), roots).all()
    assert type(CBRT(np.float64(27))) is np.float64


@pytest.mark.parametrize("routines", NARROWER)
def test_the_same_holds_with_narrower_routines(python, monkeypatch, routines):
    monkeypatch.setenv("NPY_DISABLE_CPU_FEATURES", " ".join(NARROWER[routines]))
    done = python("-m", "pytest", "-q", __file__, "-k", "not narrower")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("op", "operands", "rounded"),
    [
        ("add", (1.0, 2.0), False),
        ("add", (0.1, 0.2), True),
        ("subtract", (1.0, 2.0**-60), True),
        ("multiply", (3.0, 0.5), False),
        ("multiply", (0.1, 0.1), True),
        ("divide", (1.0, 3.0), True),
        ("sqrt", (2.0,), True),
    ],
)
def test_a_rounding_is_seen_where_longdouble_is_float64(monkeypatch, op, operands, rounded):
    monkeypatch.setattr(iv, "wider", lambda dtype: np.dtype(np.float64))
    assert error_bounds.was_rounded(op, [iv.exactly(np.float64(x)) for x in operands]) == rounded
