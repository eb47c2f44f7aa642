"""However a long sum of floats is written, its error is far below that of adding in order."""

import numpy as np
import pytest

import accel_sdk as accel
from language.agreement import together
from language.authors import define

N = 1 << 20  # in order, this many tenths are off by 1%
SUMS = {
    "guarded": "sum(x[i, 0] for i in range(ends[0], ends[1]))",
    "gathered": "sum(x[i + ends[0], 0] for i in range(len(x)))",
    "filtered": "sum(x[i, 0] for i in range(len(x)) if x[i + ends[0], 1] > -r)",
    "down a column": "sum(x[i, r] for i in range(len(x)))",
    "nested": "sum(sum(x[i, k] for k in range(ends[2])) for i in range(len(x)))",
    "short inner axis": "sum(x[i, k] for i in range(len(x)) for k in range(one))",
    "long inner axis": "sum(x[i + ends[0], k] for k in range(one) for i in range(len(x)))",
}
PLACES = ["r = 0\n    if one:", "for r in parallel(len(y)):"]


def summing(place, total):
    return define(f"@kernel\ndef k(y, x, ends, one):\n    {place}\n        y[r] = {total}")


@pytest.mark.parametrize("spec", ["numpy", "opencl:0,schedule=cpu", "opencl:0,schedule=gpu"])
@pytest.mark.parametrize("place", PLACES, ids=["alone", "in parallel"])
def test_a_long_sum_keeps_its_accuracy(request, spec, place):
    if spec != "numpy":
        request.getfixturevalue("opencl")
    x, y = np.full((N, 8), 0.1, np.float32), np.zeros(8, np.float32)
    calls = [(summing(place, total), y, x, np.array([0, N, 1]), 1) for total in SUMS.values()]
    results = together(accel.device(spec), calls)
    errors = {name: abs(y[0] / (N / 10) - 1) for name, (y, *_) in zip(SUMS, results, strict=True)}
    # The plain sum, in the 64 lanes of the widest vectors, is off by 1.5e-4.
    assert max(errors.values()) < 1.6e-4, errors
