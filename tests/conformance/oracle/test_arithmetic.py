"""IntervalArithmetic hold everything that a conforming device may give, and little else."""

import itertools

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance.inputs import values
from accel_conformance.oracle import error_bounds, sums
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.oracle.predict import Prediction, check_launch
from accel_numpy import evaluator
from accel_sdk import ir
from accel_sdk.lang import argmax, atomic_add, exp, floor, function, kernel, parallel, sample

F4 = np.dtype(np.float32)
FLOAT_OPS = [name for name, row in ir.PRIMITIVES.items() if row.spelling(F4)]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def predicted(kernel, *hosts):
    """The numbers of the last argument."""
    arrays = [accel.device("numpy").array(np.asarray(host)) for host in hosts]
    return Prediction(arrays[0].device).run(kernel.bind(*arrays)).read(arrays[-1])


def floats(*items):
    return np.array(items, F4)


@pytest.mark.parametrize("op", FLOAT_OPS)
def test_a_range_of_operands_holds_the_result_of_each_point_in_it(op):
    rng, row = np.random.default_rng(1), ir.PRIMITIVES[op]
    ranges, points = [], []
    for _ in range(row.arity):
        middle = np.concatenate([values.filled(k, (1000,), F4, rng) for k in values.KINDS])
        middle = np.where(np.isnan(middle), 0, rng.permutation(middle))
        reach = np.where(rng.random(5000) < 0.5, np.abs(middle), 4) * 2.0 ** -rng.integers(
            0, 25, 5000
        )
        reach = np.nan_to_num(reach * (rng.random(5000) < 0.8)).astype(F4)
        low, high = middle - reach * rng.random(5000, F4), middle + reach * rng.random(5000, F4)
        ranges.append(iv.around(low, high))
        points.append([low, high, middle, np.clip(np.rint(middle), low, high)])
    allowed = error_bounds.apply(op, ranges, row.ulp)
    for point in itertools.product(*points):
        one = error_bounds.apply(op, list(map(iv.exactly, point)), row.ulp)
        known = ~iv.is_undecided(one)
        assert iv.contains(allowed, one["low"])[known].all()
        assert iv.contains(allowed, one["high"])[known].all()
    assert (~iv.is_undecided(allowed) & ~iv.is_exact(ranges[0])).sum() > 1000


def test_a_function_is_allowed_its_limit_and_no_more():
    allowed = error_bounds.apply("exp", [iv.exactly(floats(1))], 3)
    near = np.float32(np.e) + np.arange(-5, 6, dtype=F4) * np.spacing(np.float32(np.e))
    errors = np.abs(near.astype(float) - np.e) / np.spacing(np.float32(np.e))
    assert iv.contains(allowed, near).tolist() == (errors <= 3).tolist()


def test_results_that_c_fixes_are_exact():
    for op, given, wanted in (
        ("exp", 0, 1),
        ("exp", -np.inf, 0),
        ("log", 1, 0),
        ("sin", -0.0, -0.0),
    ):
        assert (
            error_bounds.apply(op, [iv.exactly(floats(given))], 3).tobytes()
            == floats(wanted, wanted).tobytes()
        )


@kernel
def arithmetic(x, y):
    for i in parallel(len(x)):
        y[i] = (x[i] * 0.1 + 3) / x[i]


def test_correctly_rounded_arithmetic_has_no_radius():
    x = floats(0.3, 7, 1e38, -0.0)
    allowed = predicted(arithmetic, x, x * 0)
    assert allowed.tobytes() == iv.exactly((x * 0.1 + 3) / x).tobytes()


@kernel
def total(x, y):
    y[()] = sum(x[i] for i in range(len(x)))


@kernel
def scattered(x, y):
    for turn in range(2):
        for i in parallel(len(x) // 2):
            atomic_add(y, (), x[turn * (len(x) // 2) + i])


def test_a_long_sum_of_small_integers_is_exact():
    x = np.random.default_rng(0).integers(-3, 4, 300_000).astype(F4)
    allowed = predicted(total, x, np.float32(0))
    assert allowed["low"] == allowed["high"] == x.sum(dtype=float)


def test_a_sum_s_radius_counts_only_nonzero_terms():
    x = np.zeros(100_000, F4)
    x[[0, -1]] = 0.1, 0.7
    allowed = predicted(total, x, np.float32(0))
    assert allowed["high"] - allowed["low"] <= np.spacing(np.float32(0.8))


@pytest.mark.parametrize("summing", [total, scattered])
def test_every_order_of_a_sum_is_allowed_across_tiles_and_turns(summing, monkeypatch):
    monkeypatch.setattr(evaluator, "TILE", 2)
    x = floats(1e8, -1e8, 1, 2)
    allowed = predicted(summing, x, np.float32(0))
    results = {np.add.accumulate(floats(*order))[-1] for order in itertools.permutations(x)}
    assert results == {0, 1, 2, 3}
    assert iv.contains(allowed, floats(*results)).all()
    assert not iv.contains(allowed, np.float32(50))


def test_a_product_may_be_fused_into_its_sum():
    a, b = floats(0.1, -0.1), floats(0.3, 0.3)
    allowed = predicted(accel.matmul, a[None], np.stack([b, b], 1), np.zeros((1, 2), F4))
    fused = np.float32(float(a[0] * b[0]) + float(a[1]) * float(b[1]))
    assert fused != 0
    assert iv.contains(allowed, fused).all()


def test_an_argmax_must_be_one_of_its_candidates():
    terms = iv.between(floats(1, 0, 1.1, 0), floats(1.2, 0.5, 1.3, 1.1))
    allowed = sums.candidates("argmax", terms, np.arange(4))
    assert iv.contains(allowed, np.arange(4)).tolist() == [True, False, True, False]


@function
def step(t):
    if t > 1:
        return 5.0
    return 7.0


@kernel
def branching(x, y):
    for i in parallel(len(x)):
        t = exp(x[i])
        if t > 1:
            y[0, i] = 1
        y[1, i] = floor(t)
        y[2, i] = step(t)
        y[3, i] = x[int(t) % 2]
        y[4, i] = argmax(exp(x[i] * k) for k in range(2))
        y[5, i] = x[i]


def test_only_what_hangs_on_an_unsure_branch_is_undecided():
    allowed = predicted(branching, floats(1e-9, 1), np.zeros((6, 2), F4))
    assert iv.is_undecided(allowed[:, 0]).tolist() == [True] * 5 + [False]
    assert allowed[:, 1].tobytes() == iv.exactly(floats(1, 2, 5, 1e-9, 1, 1)).tobytes()


@kernel
def unsure_loop(x, y):
    for i in parallel(len(x)):
        t = exp(x[i])
        while t >= 1:
            t /= 2
            y[i] += 1


@kernel
def unsure_store(x, y):
    for i in parallel(len(x)):
        atomic_add(y, int(exp(x[i])) % 2, 1)


@pytest.mark.parametrize("unsure", [unsure_loop, unsure_store])
def test_an_unsure_loop_or_store_loses_the_launch(unsure):
    assert iv.is_undecided(predicted(unsure, floats(1e-9, 1), floats(0, 0))).all()
    assert iv.is_exact(predicted(unsure, floats(0.5, 1), floats(0, 0))).all()


@kernel
def textured(x, image, y):
    for i in parallel(len(x)):
        y[i] = sample(image, exp(x[i]) + 0.5)


def test_sample_is_continuous_across_texels():
    allowed = predicted(textured, floats(1e-9), floats(0, 10, 30), floats(0))
    assert 9.999 < allowed["low"] < 10 < allowed["high"] < 10.001


@kernel
def rise(x, y):
    for i in parallel(len(x)):
        y[i] = exp(x[i])


def test_float16_stores_round_both_ends():
    allowed = predicted(rise, floats(1, 12), np.zeros(2, np.float16))
    assert allowed.tobytes() == iv.exactly(np.float16([np.e, np.inf])).tobytes()


def test_subnormals_may_be_flushed_only_where_that_is_declared():
    device = accel.device("numpy")
    x, y = device.array(floats(-100)), device.zeros(1)
    for flushes in (False, True):
        info = attrs.evolve(device.info, flushes_subnormals=flushes)
        prediction = Prediction(accel.Device("lax:0", "lax", info, None)).run(rise.bind(x, y))
        assert iv.contains(prediction.read(y), floats(0)) == flushes


def test_a_fused_launch_is_held_to_the_steps_that_it_replaced():
    device, host = accel.device("numpy"), floats(0.1, 0.2, 0.3)
    x, middle, y = device.array(host), device.zeros(3), device.zeros(3)
    steps = rise.bind(x, middle), rise.bind(middle[::-1], y)
    right = np.exp(np.exp(host))[::-1]
    assert check_launch("fused", lambda: y.__setitem__(..., right), steps, [y]).decided == 3
    with pytest.raises(ConformanceError, match="fused"):
        check_launch("fused", lambda: y.__setitem__(..., right * 1.00001), steps, [y])
