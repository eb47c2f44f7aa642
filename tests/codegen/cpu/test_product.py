import numpy as np
import pytest

from accel_sdk.lang import kernel


@kernel
def products(a, b):
    return a @ b + 1


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [
        ((5,), 7, 70, 300),
        ((2, 3), 50, 17, 33),
        ((2,), 600, 520, 9),
        ((40,), 5, 6, 5),
        ((0,), 9, 40, 9),
    ],
)
def test_a_batch_of_products_of_any_size(cpu, batch, m, n, k):
    a, b = whole_numbers(*batch, m, k), whole_numbers(*batch, k, n)
    assert "blocked as a batch" in products.explain(cpu.array(a), cpu.array(b))
    np.testing.assert_array_equal(products(cpu.array(a), cpu.array(b)).numpy(), a @ b + 1)
