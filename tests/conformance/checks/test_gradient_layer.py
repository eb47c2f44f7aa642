"""The `gradients` layer catches a fault in any partial derivative, and its script shows it."""

import re
import runpy

import pytest

import accel_sdk as accel
from accel_conformance.checks.layers import all_checks
from accel_conformance.checks.layers.gradients import PRIMITIVES
from accel_conformance.inputs import gradient_examples
from accel_conformance.inputs.context import Context
from accel_conformance.runner.worker import run_check
from accel_sdk import ir
from accel_sdk.frontend.gradients import rules

NAME = "gradients/primitives/float32"


def swapped(partial):
    """Of one operand, it takes the result for the operand."""
    return lambda g, y, *args: partial(g, y, *args[::-1]) if args[1:] else partial(g, *args, y)


MUTATIONS = {
    "negated": lambda partial: partial and (lambda *terms: -partial(*terms)),
    "scaled": lambda partial: partial and (lambda *terms: partial(*terms) * 1.002),
    "dropped": lambda partial: None,
    "swapped": lambda partial: partial and swapped(partial),
    "invented": lambda partial: partial or (lambda g, *rest: g),
}


def formula(partial, arity):
    terms = (rules.OnDevice(ir.Const(ir.INDEX.type(n) + 2.5)) for n in range(2 + arity))
    return partial and partial(*terms).value


@pytest.fixture
def run():
    """Derives the gradient afresh, and leaves none that is wrong behind."""
    gradient_examples.cached_vjp.cache_clear()
    yield lambda: run_check(all_checks("quick")[NAME], Context(accel.device("numpy"), NAME))
    gradient_examples.cached_vjp.cache_clear()


def test_every_primitive_that_has_a_derivative_is_checked(run):
    assert {op for op, partials in rules.RULES.items() if any(partials)} <= set(PRIMITIVES)
    assert run().status == "passed"


def mutate(monkeypatch, op, mutation, operand):
    """Gives whether that changes the rule."""
    partials = [*rules.RULES[op]]
    if operand >= (arity := len(partials)):
        return False
    right, partials[operand] = partials[operand], MUTATIONS[mutation](partials[operand])
    monkeypatch.setitem(rules.RULES, op, tuple(partials))
    return formula(right, arity) != formula(partials[operand], arity)


@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_exactly_the_rules_that_are_mutated_fail(run, monkeypatch, mutation, operand):
    """These rules do not use each other, so one run takes a mutant of each."""
    others = [op for op in PRIMITIVES if op != "multiply"]
    mutated = {op for op in others if mutate(monkeypatch, op, mutation, operand)}
    assert set(re.search(r"\(wrong: (.*)\)", run().message)[1].split(", ")) == mutated


@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("mutation", ["negated", "scaled", "dropped", "swapped"])
def test_a_mutant_of_the_product_rule_fails(run, monkeypatch, mutation, operand):
    """Every cotangent enters by a product, so this one may spoil the others too."""
    assert mutate(monkeypatch, "multiply", mutation, operand)
    assert re.search(r"\(wrong: .*multiply", run().message)


def test_the_script_of_a_wrong_rule_fails_again(run, monkeypatch, tmp_path):
    monkeypatch.setitem(rules.RULES, "tanh", (lambda g, y, a: g * (1 - y),))
    (path := tmp_path / "example.py").write_text(run().script)
    with pytest.raises(AssertionError, match=r"vjp_tanh_of is wrong: .* da is"):
        runpy.run_path(str(path))
