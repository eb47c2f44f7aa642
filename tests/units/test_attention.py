import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from units.layers import normal, ran, values


def heads(rows):
    return np.float32(rows)[None, None]


def test_a_query_averages_the_values_that_it_may_see(device):
    ports = {"q": heads([[0]] * 3), "k": heads([[1], [2], [3]]), "v": heads([[3], [9], [6]])}
    assert values(ran(units.Attention(**ports, causal=True), device).y) == [[[[3], [6], [6]]]]
    mask = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]], bool)
    assert values(ran(units.Attention(**ports, mask=mask), device).y) == [[[[4.5], [0], [9]]]]


def test_queries_that_fill_no_whole_number_of_blocks(device):
    q, k, v = normal(1, 2, 259, 8), normal(1, 2, 70, 8), normal(1, 2, 70, 9)
    unit = ran(units.Attention(q=q, k=k, v=v, mask=(mask := normal(259, 70))), device)
    np.testing.assert_allclose(unit.y.numpy(), unit.reference(q, k, v, mask)["y"], atol=1e-5)


def test_memory_grows_with_the_length_and_not_its_square():
    def nbytes(length):
        x = np.zeros((1, 2, length, 8), np.float32)
        unit = units.Attention(q=x, k=x, v=x)
        return accel.Workflow([unit, unit.backward(x)]).init("numpy").nbytes

    assert nbytes(16_384) <= 4 * nbytes(4096)


def test_a_mask_that_does_not_broadcast_is_refused():
    x = normal(2, 1, 5, 4)
    with pytest.raises(accel.ShapeError, match=r"use \(batch, 1, 1, keys\)"):
        units.Attention(q=x, k=x, v=x, mask=np.ones((2, 5), bool)).init("numpy")


def test_with_no_keys_it_gives_zeros(device):
    unit = units.Attention(q=normal(1, 1, 2, 3), k=normal(1, 1, 0, 3), v=normal(1, 1, 0, 1))
    assert values(ran(unit, device).y) == [[[[0], [0]]]]
