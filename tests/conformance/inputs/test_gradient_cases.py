"""The random gradients: their oracle decides, follows rules, and sees a wrong gradient."""

import random
import runpy

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance.inputs import gradient_examples
from accel_conformance.inputs.fuzzing import Argument, GradientCase, draw_gradient, shrink
from accel_conformance.inputs.fuzzing.smooth import with_rules
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.oracle.differences import tolerance_for
from accel_sdk.frontend.gradients import rules


def case_of(expression, **details):
    source = f"""\
@kernel
def drawn(x, y, m, n, d):
    for i in parallel(m):
        y[i] = {expression}
"""
    arguments = Argument("x", "float64", ("m",)), Argument("y", "float64", ("m",))
    return GradientCase(with_rules(source), arguments, {"m": 8, "n": 2, "d": 2}, **details)


def fails(case):
    try:
        case.check(accel.device("numpy"))
    except ConformanceError:
        return True
    return False


@pytest.fixture
def break_rule(monkeypatch):
    gradient_examples.cached_vjp.cache_clear()
    yield lambda op, partial: monkeypatch.setitem(rules.RULES, op, (partial,))
    gradient_examples.cached_vjp.cache_clear()


@pytest.mark.parametrize("theme", ["anything", "arrays", "locals", "steps", "vectors"])
def test_drawn_gradients_are_decided_and_right(theme):
    (case,) = draw_gradient(random.Random(1), theme, [(600, "")])
    assert case.check(accel.device("numpy"))


@pytest.mark.parametrize("expression", ["x[i] * stop_gradient(x[i] * y[i])", "ruled(x[i], y[i])"])
def test_differences_follow_what_is_not_the_derivative(expression):
    assert case_of(expression).check(accel.device("numpy")) == 8


def test_a_kink_leaves_only_its_own_output_undecided():
    case = case_of("abs(x[i] - stop_gradient(x[i])) if i == 3 else x[i]")
    assert case.check(accel.device("numpy")) == 7


def test_a_wave_that_is_too_fast_for_differences_is_undecided():
    case = case_of("np.sin(x[i] * 1e20) + x[i] * 1e20 if i == 3 else x[i]")
    assert case.check(accel.device("numpy")) == 7


def test_a_slope_that_one_rounding_would_change_is_undecided():
    case = case_of("np.sin(x[i] * 1e3) if i < 4 else np.sin(x[i])")
    probe = attrs.evolve(case.probe, tolerance=tolerance_for(np.float32))
    assert probe.is_sure("y").all()
    sure = probe.with_conditioning(np.random.default_rng(0)).is_sure("y")
    assert not sure[:4].all()
    assert sure[4:].all()


def test_an_error_of_one_part_in_a_million_is_seen_and_shrunk(break_rule, tmp_path):
    break_rule("cos", lambda g, y, a: g * a.of("sin") * -1.000001)
    small = shrink(case_of("ruled(y[i], y[i]) + np.cos(x[i]) - np.tanh(y[i])"), fails, 20)
    assert small.source.endswith("y[i] = np.cos(x[i])\n")
    assert "ruled" not in small.source
    (path := tmp_path / "example.py").write_text(small.script("numpy"))
    with pytest.raises(ConformanceError, match=r"along a random direction, dx is"):
        runpy.run_path(str(path))


def test_only_the_second_order_sees_a_rule_that_a_first_derivative_uses(break_rule):
    break_rule("cos", lambda g, y, a: g * a.of("sin"))
    case = case_of("np.sin(x[i])")
    assert not fails(case)
    assert fails(attrs.evolve(case, order=2))
