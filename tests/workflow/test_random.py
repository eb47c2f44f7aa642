import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance.checks.layers.workflows import builder, results, sources
from accel_sdk.workflow import Mode

PASSES = [each.name for each in Mode().passes()]


@pytest.mark.parametrize("family", ["elementwise", "layout", "training"])
@settings(max_examples=60)
@given(data=st.data(), without=st.sets(st.sampled_from(PASSES), max_size=2))
def test_any_choice_of_passes_gives_the_results_of_none(family, data, without):
    build, device = builder(data.draw(sources(family))), accel.device("numpy")
    plain, fast = build(device, "fast_compile"), build(device, Mode().excluding(*without))
    for flow in (plain, fast):
        flow.run(times=3)
    for expected, actual in zip(results(plain), results(fast), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())
