"""A load takes what was just stored only if nothing can have changed it."""

import numpy as np

from accel_sdk.lang import kernel, parallel
from accel_sdk.passes.forwarding import forward_stores
from codegen.dumps import CPU, after, blank, has
from language.agreement import agree


@kernel
def stepped(x, y):
    for i in parallel(len(x)):
        x[i, 0] += 1
        x[i, 1] = 5
        y[i] = x[i, 0]


@kernel
def overwritten(x, y):
    for i in parallel(len(x)):
        x[i, 0] += 1
        x[i, i % 2] = 5
        y[i] = x[i, 0]


def test_a_stored_value_is_used_again():
    assert has(after(forward_stores, CPU, stepped, blank(9, 2), blank(9)), "y[i] = x_stored")


def test_a_store_that_may_be_to_the_same_element_ends_that(device):
    assert after(forward_stores, CPU, overwritten, blank(9, 2), blank(9)) is None
    x = np.arange(80.0).reshape(40, 2)
    agree(device, (stepped, x, np.zeros(40)), (overwritten, x, np.zeros(40)))
