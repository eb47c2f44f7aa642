import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import AvgPool2D, MaxPool2D
from units.layers import image, plane, ran

X = image([[1, 8, 2, 2, 9], [3, 4, 2, 2, 9], [9, 9, 9, 9, 9]])


def test_the_size_rounds_down_and_the_first_of_a_tie_gets_the_gradient(device):
    unit = ran(MaxPool2D(x=X), device)
    assert (plane(unit.y), plane(unit.argmax)) == ([[8, 2]], [[1, 0]])
    dx = ran(unit.backward(image([[5, 7]])), device).dx
    assert plane(dx) == [[0, 5, 7, 0, 0], [0] * 5, [0] * 5]


def test_the_first_nan_wins_and_so_may_minus_infinity(device):
    unit = ran(
        MaxPool2D(x=image([[1, np.nan, -np.inf, -np.inf], [np.nan, 5, -np.inf, -np.inf]])), device
    )
    np.testing.assert_equal(plane(unit.y), [[np.nan, -np.inf]])
    assert plane(unit.argmax) == [[1, 0]]


def test_a_pixel_that_wins_twice_gets_both_gradients():
    unit = ran(MaxPool2D(x=image([[1, 3, 2]]), size=(1, 2), stride=1))
    assert plane(ran(unit.backward(image([[5, 7]]))).dx) == [[0, 12, 0]]


def test_means_of_overlapping_windows():
    unit = ran(AvgPool2D(x=X[:, :2], stride=(2, 1)))
    assert plane(unit.y) == [[4, 4, 2, 5.5]]
    assert plane(ran(unit.backward(image([[4, 8, 0, 4]]))).dx) == [[1, 3, 2, 1, 1]] * 2


def test_a_window_larger_than_the_image_is_refused():
    with pytest.raises(accel.ShapeError, match=r"\(4, 4\) does not fit 3 by 5"):
        AvgPool2D(x=X, size=4).init("numpy")
