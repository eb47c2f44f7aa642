"""Kernels that a C compiler gets wrong unless it is given the plugin's options."""

import numpy as np

from accel_sdk.lang import kernel, parallel
from language.agreement import agree


@kernel
def read_then_overwrite(a, b, y, x, out, m, n, d):
    for i in parallel(m):
        for j in range(m):
            for k in range(n):
                row = j + i - 1 if 0 <= j + i - 1 < m else 0
                same = (
                    a[min(max(j - 1, 0), m - 1), j] == b[(j + d) % m, min(max(j + k - 1, 0), m - 1)]
                )
                old = a[row, i] if same else y[i, row, k]
                y[i, j, k] = x[j, k + 1 if 0 <= k + 1 < n else 0]
                out[i] += old


def test_a_load_stays_before_the_store_that_follows_it(cpu):
    """gcc 12 changes their order when it distributes the loop."""
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, "f4") for shape in [(2, 2), (2, 2), (2, 2, 2), (2, 2), 2]]
    agree(cpu, (read_then_overwrite, *arrays, 2, 2, 2))
