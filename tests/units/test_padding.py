"""Padding by name, for convolution and pooling."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_unit
from accel_sdk.units import AvgPool2D, Conv2D, MaxPool2D
from units.layers import normal, ran

CONV = {"filters": 2, "seed": 0}


@pytest.mark.parametrize(
    ("cls", "settings", "margins"),
    [
        (Conv2D, CONV | {"size": 3}, 1),
        (Conv2D, CONV | {"size": (2, 4)}, ((0, 1), (1, 2))),
        (Conv2D, CONV | {"size": 3, "dilation": 2}, 2),
        (Conv2D, CONV | {"size": 3, "stride": 2}, ((1, 1), (0, 1))),
        (Conv2D, CONV | {"size": 1, "stride": 3}, 0),
        (MaxPool2D, {}, ((0, 1), (0, 0))),
        (AvgPool2D, {"size": 3, "stride": 1}, 1),
    ],
)
def test_same_puts_an_odd_pixel_at_the_bottom_or_right(cls, settings, margins):
    x = normal(2, 5, 6, 3)
    named, numbered = (ran(cls(x=x, padding=each, **settings)) for each in ("same", margins))
    np.testing.assert_array_equal(named.y.numpy(), numbered.y.numpy())


def test_same_follows_a_new_size_of_image():
    pool = MaxPool2D(x=normal(1, 4, 4, 1), size=3, stride=2, padding="same").init("numpy")
    for height in range(1, 8):
        pool.x = normal(1, height, 4, 1)
        pool.run()
        assert pool.y.shape == (1, -(-height // 2), 2, 1)


@pytest.mark.parametrize(("cls", "settings"), [(Conv2D, CONV), (MaxPool2D, {})])
def test_same_has_the_right_gradient(cls, settings):
    unit = cls(x=normal(2, 5, 6, 2), size=3, stride=2, padding="same", **settings)
    check_unit(unit.init("numpy"), "numpy", stretch=False)


def test_valid_is_no_padding_and_other_names_are_refused():
    assert ran(Conv2D(x=normal(1, 5, 6, 1), size=3, padding="valid", **CONV)).y.shape[1:3] == (3, 4)
    with pytest.raises(accel.UsageError, match="'same', 'valid'"):
        Conv2D(size=3, padding="SAME", **CONV)
