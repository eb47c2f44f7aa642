"""Rotate and Downsample."""

import numpy as np
import pytest
from scipy import ndimage

import accel_sdk as accel
from accel_conformance import check_unit
from accel_sdk.units.resampling import Downsample, Rotate


def run(unit, device):
    unit.init(device).run()
    return unit.y.numpy()


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(0, 256, shape).astype(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [Rotate, Downsample])
def test_conforms(cls):
    check_unit(cls, "numpy", examples=18, forms=6)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("quarters", [0, 1, 2, -1, 4])
def test_right_angles_move_pixels_exactly(device, dtype, quarters):
    x = noise(2, 37, 50, 3, dtype=dtype)
    y = run(Rotate(x=x, angle=90 * quarters, expand=True), device)
    np.testing.assert_array_equal(y, np.rot90(x, quarters, (1, 2)), strict=True)


@pytest.mark.parametrize("channels", [1, 3])
def test_other_angles_match_scipy(device, channels):
    x = noise(2, 31, 44, channels)
    expected = ndimage.rotate(x, 27, (1, 2), reshape=False, order=1, mode="grid-constant", cval=9)
    # A float32 coordinate below 64 is out by a few times 2**-19, and neighbours differ by 256.
    assert run(Rotate(x=x, angle=27, fill=9), device) == pytest.approx(expected, abs=256 * 2**-16)


def test_a_new_angle_resizes_an_expanded_output():
    unit = Rotate(x=np.ones((1, 30, 40, 1), np.float32), zoom=1.5, expand=True)
    assert run(unit, "numpy").shape == (1, 45, 60, 1)
    unit.angle = np.degrees(np.arctan2(3, 4))
    unit.run()
    assert unit.y.shape == (1, 72, 75, 1)
    assert unit.y.numpy().sum() == pytest.approx(30 * 40 * 1.5**2, rel=0.01)


def test_downsampling_takes_means_and_drops_an_odd_edge(device):
    x = np.uint8([[0, 1, 10, 20, 99], [2, 4, 30, 255, 99], [99] * 5])[None, :, :, None]
    assert run(Downsample(x=x), device).ravel().tolist() == [2, 79]


@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (1, 0, 4, 3), (1, 4, 4, 0), (1, 1, 1, 1)])
def test_empty_and_tiny_images_run(shape):
    x = np.ones(shape, np.float32)
    assert np.array_equal(run(Rotate(x=x, expand=True), "numpy"), x)
    assert np.array_equal(run(Downsample(x=x), "numpy"), x[:, 1::2, 1::2])


@pytest.mark.parametrize("setting", [{"zoom": 0}, {"zoom": np.inf}, {"angle": np.nan}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(accel.UsageError, match=next(iter(setting))):
        Rotate(**setting)
