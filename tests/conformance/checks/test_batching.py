"""What a check says that it will launch is what it launches, so that one build serves."""

import pytest

from accel_conformance.checks.layers import LAYERS
from accel_conformance.inputs.context import Context
from accel_conformance.inputs.kernel_examples import build_together
from accel_conformance.runner.worker import run_check

CHECKS = {name: check for layer in LAYERS for name, check in layer.named("quick").items()}


@pytest.mark.parametrize(
    "name", ["primitives/add/int8", "reductions/matmul/strided/float32", "units/Softmax"]
)
def test_a_check_builds_nothing_after_its_kernels(opencl, monkeypatch, name):
    device, check = opencl, CHECKS[name]
    build_together(device, check.kernels(Context(device, name)))
    monkeypatch.setattr(device.driver, "compile", lambda programs: pytest.fail("it built more"))
    result = run_check(check, Context(device, name))
    assert result.status == "passed", result.message
