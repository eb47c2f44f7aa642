import numpy as np
import pytest

from accel_sdk import units
from units.layers import ran, values


def test_rows_are_standardised_even_far_from_zero(device):
    x = np.float32([[1, 3], [1e6, 1e6 + 2]])
    unit = units.LayerNorm(x=x, weights=np.float32([2, 3]), bias=np.float32([0, 1]), epsilon=0)
    assert values(ran(unit, device).y) == [[-2, 4], [-2, 4]]


def test_rms_norm_does_not_centre(device):
    assert values(ran(units.RMSNorm(x=np.float32([[1, 7]]), epsilon=0), device).y)[0] == (
        pytest.approx([0.2, 1.4])
    )


def test_batch_norm_learns_the_statistics_that_it_then_evaluates_with(device):
    unit = ran(units.BatchNorm(x=np.float32([[1], [5]]), epsilon=0, momentum=0.5), device)
    assert values(unit.y) == [[-1], [1]]
    assert (values(unit.mean), values(unit.variance)) == ([1.5], [4.5])
    unit.training = False
    unit.run()
    np.testing.assert_allclose(unit.y.numpy() * 4.5**0.5, [[-0.5], [3.5]], rtol=1e-6)
    assert (values(unit.mean), values(unit.variance)) == ([1.5], [4.5])


def test_the_statistics_of_float16_do_not_overflow():
    unit = ran(units.BatchNorm(x=np.float16([[-300], [300]]), momentum=1))
    assert values(unit.variance) == [180_000]
