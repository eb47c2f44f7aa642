import numpy as np
import pytest

from accel_sdk import units
from units.layers import ran, values


def test_a_repeated_index_gets_the_sum_of_its_gradients(device):
    unit = ran(units.Embedding(x=np.uint8([2, 0, 2]), weights=np.float32([[1], [2], [3]])), device)
    assert values(unit.y) == [[3], [1], [3]]
    gradient = ran(unit.backward(np.float32([[1], [10], [100]])), device)
    assert values(gradient.dweights) == [[10], [0], [101]]


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_the_table_raises(device, index):
    with pytest.raises(IndexError):
        ran(units.Embedding(x=np.array([index]), count=3, features=2), device).y.numpy()
