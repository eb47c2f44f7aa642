"""A new input of the same shape must not cost a new plan at every run."""

import numpy as np

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.workflow import workflow


def test_inputs_that_are_copied_or_meet_temporaries_are_taken_in(device, monkeypatch):
    x = np.zeros((1, 1, 2, 2), np.float32)
    values = units.Copy(x=x)
    attention = units.Attention(q=x, k=x, v=values.y)
    flow = accel.Workflow([values, attention]).init(device)
    for n in range(1, 5):
        if n == 2:
            monkeypatch.delattr(workflow._WorkflowPlanner, "_replaced")  # which planning needs
        values.x, attention.q = x + n, x + n
        flow.run()
        assert (attention.y.numpy() == n).all()
