import pytest
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance.inputs.context import Context
from accel_conformance.oracle.compare import ConformanceError


def drawn(name, seed):
    seen = []
    Context(accel.device("numpy"), name, seed=seed).explore(st.integers(), seen.append, 10)
    return seen


def test_draws_depend_only_on_the_check_and_the_seed():
    assert drawn("a", 0) == drawn("a", 0)
    assert drawn("a", 1) != drawn("a", 0) != drawn("b", 0)


def test_a_failure_that_does_not_repeat_is_still_reported():
    calls = []

    def once(data):
        calls.append(data.draw(st.integers()))
        if len(calls) == 3:
            raise ConformanceError("a race", "its script")
        data.draw(st.integers())

    with pytest.raises(ConformanceError, match="a race"):
        Context(accel.device("numpy")).explore(st.data(), once, 10)
