import math

import numpy as np
import pytest
from PIL import Image

import accel_sdk as accel


def greys(loader):
    return loader.y.numpy()[..., 0]


def test_an_unscaled_image_comes_back_exactly(save, load, noise, device):
    save("a/1.png", pixels := noise(5, 7, 3))
    np.testing.assert_array_equal(load(device).y.numpy(), [pixels])


@pytest.mark.parametrize("size", [(20, 31), (55, 90), (11, 16), (13, 64)])
def test_scaling_is_pillows_bicubic(save, load, noise, size, device):
    save("a/1.png", pixels := noise(20, 31))
    wanted = Image.fromarray(pixels.astype(np.float32)).resize(size[::-1], Image.Resampling.BICUBIC)
    y = greys(load(device, scale=size, keep_aspect=False))
    np.testing.assert_allclose(y[0], np.clip(wanted, 0, 255), atol=0.01)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_large_image_shrinks_without_shift_or_aliasing(save, load, suffix):
    rows, columns = np.mgrid[:601, :803] + 0.5
    save(f"a/1.{suffix}", 20.5 + rows / 8 + columns / 8 + 20 * (-1) ** (columns - 0.5), quality=100)
    rows, columns = np.mgrid[:30, :40] + 0.5
    wanted = 20 + rows * 601 / 30 / 8 + columns * 803 / 40 / 8
    y = greys(load(scale=(30, 40)))[0]
    np.testing.assert_allclose(y[2:-2, 2:-2], wanted[2:-2, 2:-2], atol=1.5)  # a pixel is 2.5


def test_a_factor_truncates_the_size(save, load, noise):
    save("a/1.png", noise(9, 15))
    assert load(scale=0.5).y.shape == (1, 4, 7, 3)
    assert load(scale=2, crop=(0.5, 1.0)).y.shape == (1, 9, 30, 3)


def test_keep_aspect_centres_on_the_background(save, load):
    save("a/wide.png", np.full((10, 20), 9))
    wanted = np.broadcast_to((255, 20, 147), (4, 4, 3)).copy()
    wanted[1:3] = 9
    np.testing.assert_allclose(load(scale=(4, 4)).y.numpy()[0], wanted, atol=1e-3)


def test_a_background_image_overrides_the_colour(save, load, noise):
    save("a/1.png", np.full((1, 3), 9))
    path = save("behind.png", wanted := noise(3, 3, 3))
    loaders = [load(scale=(3, 3), background_image=given) for given in (path, wanted.copy())]
    wanted[1] = 9
    for loader in loaders:
        np.testing.assert_array_equal(loader.y.numpy()[0], wanted)


def test_a_hidden_colour_does_not_bleed(save, load):
    save("a/1.png", [[(0, 255, 0, 0), (255, 0, 0, 255)] * 2])
    assert not load(scale=(1, 9), keep_aspect=False, background_color=[0]).y.numpy()[..., 1].any()


@pytest.mark.parametrize("scale", [1.0, 0.3, 1.7])
def test_a_crop_is_a_window_of_the_scaled_image(save, load, noise, scale):
    save("a/1.png", noise(60, 70))
    whole = greys(load(scale=scale))[0]
    windows = np.lib.stride_tricks.sliding_window_view(whole, (4, 5))
    for crop in greys(load(scale=scale, crop=(4, 5), crops=8)):
        assert np.abs(windows - crop).max((2, 3)).min() < 0.01


def test_crops_start_anywhere_and_differ_by_epoch(save, load):
    save("a/1.png", np.arange(20).reshape(4, 5))
    loader = load(crop=(3, 3), crops=60)
    first = greys(loader)[:, 0, 0]
    assert set(first) == {0, 1, 2, 5, 6, 7}
    assert set(loader.overlap.numpy()) == {1}
    loader.run()
    assert not np.array_equal(greys(loader)[:, 0, 0], first)


def test_a_crop_larger_than_the_image_centres_it(save, load):
    save("a/1.png", [[7]])
    assert greys(load(crop=(1, 3), background_color=[0])).tolist() == [[[0, 7, 0]]]


def test_smart_crops_stay_near_the_box_and_overlap_is_a_share(save, load):
    save("a/1.png", [np.arange(30)])
    settings = {"crop": (1, 4), "crops": 100, "boxes": {"a/1.png": (0, 10, 1, 13)}}
    loader = load(**settings)
    shares = dict(zip(greys(loader)[:, 0, 0], loader.overlap.numpy(), strict=True))
    assert shares == dict(enumerate(np.array([0, 1, 2, 3, 3, 2, 1, 0, 0, 0, 0]) / 4, 6))
    assert greys(load(smart_crop=False, **settings)).min() == 0


def test_boxes_scale_with_the_image(save, load):
    save("a/1.png", np.zeros((10, 20)))
    assert load(scale=(4, 4), boxes={"a/1.png": (0, 0, 10, 10)}).overlap.numpy() == 0.25


def test_crops_vary_fastest_then_mirror_then_sorted_rotations(save, load, noise, device):
    save("a/1.png", pixels := noise(5, 5))
    loader = load(device, crop=(5, 5), crops=2, mirror=True, rotations=[math.pi / 2, 0])
    views = [pixels, pixels[:, ::-1], np.rot90(pixels), np.rot90(pixels[:, ::-1])]
    assert (loader.samples, loader.samples_per_image) == (8, 8)
    np.testing.assert_allclose(greys(loader), np.repeat(views, 2, 0), atol=1e-4)


def test_a_single_sample_per_image_is_still_rotated(save, load, noise):
    save("a/1.png", pixels := noise(4, 6))
    np.testing.assert_allclose(greys(load(rotations=[math.pi]))[0], pixels[::-1, ::-1], atol=1e-3)


def test_rotation_shows_the_background_in_the_corners(save, load):
    save("a/1.png", np.full((11, 11), 200))
    y = greys(load(rotations=[math.pi / 4], background_color=[30]))[0]
    assert (y[0, 0], y[5, 5], y[-1, -1]) == (30, 200, 30)


def test_random_mirroring_flips_about_half(save, load):
    save("a/1.png", [[0, 1]])
    y = greys(load(crop=(1, 2), crops=400, batch_size=400, mirror="random"))[:, 0]
    assert set(map(tuple, y)) == {(0, 1), (1, 0)}
    assert 160 < y[:, 0].sum() < 240  # four deviations


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scale": 0}, "`scale` takes a positive factor"),
        ({"scale": (0.5, 0.5)}, "`scale` takes"),
        ({"scale": math.nan}, "`scale` takes"),
        ({"crop": (2, 0)}, "`crop` takes"),
        ({"crop": (1.5, 1.5)}, "`crop` takes"),
        ({"crop": 3}, "`crop` takes"),
        ({"crops": 2}, "needs a `crop`"),
        ({"rotations": [90]}, "radians"),
        ({"rotations": []}, "radians"),
        ({"mirror": "sometimes"}, "`mirror` takes"),
        ({"background_color": (1, 2)}, "`background_color` takes"),
        ({"background_image": np.zeros((2, 2, 3))}, r"must be \(4, 4\)"),
        ({"boxes": {"1.png": (0, 0, 1, 1)}}, "keys look like 'a/1.png'"),
        ({"boxes": {"a/1.png": (2, 0, 1, 1)}}, "top, left, bottom, right"),
    ],
)
def test_bad_geometry_is_refused(save, load, noise, settings, message):
    save("a/1.png", noise(4, 4))
    with pytest.raises(accel.Error, match=message):
        load(**settings)
