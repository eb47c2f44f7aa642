import colorsys

import numpy as np
import pytest

import accel_sdk as accel

RED_WHITE_BLACK = [[(255, 0, 0), (255, 255, 255), (0, 0, 0)]]
NEUTRAL_UV = 134 * 255 / 354, 140 * 255 / 262


@pytest.mark.parametrize(
    ("space", "wanted"),
    [
        ("BGR", [(0, 0, 255), (255, 255, 255), (0, 0, 0)]),
        ("GRAY", [[76.245], [255], [0]]),
        ("HSV", [(0, 255, 255), (0, 0, 255), (0, 0, 0)]),
        ("YCR_CB", [(76.245, 255, 85), (255, 128, 128), (0, 128, 128)]),
        # sRGB's red has L* 53.24, a* 80.09, b* 67.20, u* 175.01 and v* 37.76.
        ("LAB", [(53.24 * 2.55, 128 + 80.09, 128 + 67.20), (255, 128, 128), (0, 128, 128)]),
        ("LUV", [(53.24 * 2.55, 222.59, 173.01), (255, *NEUTRAL_UV), (0, *NEUTRAL_UV)]),
    ],
)
def test_colour_spaces(save, load, space, wanted):
    save("a/1.png", RED_WHITE_BLACK)
    np.testing.assert_allclose(load(color_space=space).y.numpy()[0, 0], wanted, atol=0.02)


def test_hsv_is_that_of_colorsys(save, load, noise):
    save("a/1.png", pixels := noise(1, 200, 3))
    wanted = np.array([colorsys.rgb_to_hsv(*rgb) for rgb in pixels[0] / 255]) * (180, 255, 255)
    np.testing.assert_allclose(load(color_space="HSV").y.numpy()[0, 0], wanted, atol=1e-3)


def test_a_scaled_grey_image_has_no_hue(save, load, noise):
    save("a/1.png", noise(9, 9))
    assert not load(color_space="HSV", scale=(7, 7)).y.numpy()[..., :2].any()


@pytest.mark.parametrize(("space", "order"), [("RGBA", [0, 1, 2, 3]), ("BGRA", [2, 1, 0, 3])])
def test_spaces_with_alpha_keep_it(save, load, noise, space, order):
    save("a/1.png", pixels := noise(1, 3, 4))
    y = load(color_space=space, scale=(3, 3), background_color=(1, 2, 3, 4)).y.numpy()[0]
    np.testing.assert_array_equal(y[1], pixels[0][:, order])
    np.testing.assert_array_equal(y[0, 0], np.add(order, 1))


def test_grey_takes_the_default_background(save, load):
    save("a/1.png", [[0, 0, 0]])
    y = load(color_space="GRAY", scale=(3, 3)).y.numpy()
    assert y[0, 0, 0, 0] == pytest.approx(0.299 * 255 + 0.587 * 20 + 0.114 * 147)


def test_sobel_gives_each_pixel_its_own_gradient(save, load):
    rows, columns = np.mgrid[:4, :5]
    save("a/1.png", 3 * rows + 4 * columns)
    y = load(sobel=True).y.numpy()[0]
    assert y.shape == (4, 5, 4)
    assert y[1:-1, 1:-1, 3].tolist() == [[8 * 5] * 3] * 2
    assert y[0, 0, 3] == 4 * 5  # the edge repeats, which halves both slopes


@pytest.fixture
def three(save):
    for n, pixels in enumerate([[0, 10, 40], [20, 10, 0], [10, 10, 80]]):
        save(f"a/{n}.png", [pixels])


def greys(load, **settings):
    return load(color_space="GRAY", **settings).y.numpy()[:, 0, :, 0]


@pytest.mark.usefixtures("three")
@pytest.mark.parametrize(
    ("normalization", "wanted"),
    [
        ("linear", [[-1, -0.5, 1], [1, 0, -1]]),
        ("exp", np.exp([[-40, -30, 0], [0, -10, -20]]) / [[1], [1 + np.exp(-10)]]),
        ("pointwise", [[-1, 0, 0], [1, 0, -1]]),
        ("range_linear", [[-1, -0.75, 0], [-0.5, -0.75, -1]]),
        ("mean_disp", [[-0.5, 0, 0], [0.5, 0, -0.5]]),
        ("internal_mean", [[-10, 0, 0], [10, 0, -40]]),
    ],
)
def test_normalisations(load, normalization, wanted):
    y = greys(load, normalization=normalization, batch_size=2)
    np.testing.assert_allclose(y, wanted, rtol=1e-6)


def test_a_flat_sample_becomes_zero(save, load):
    save("a/1.png", np.full((9, 9), 77))
    assert not greys(load, normalization="linear", scale=(7, 7)).any()


@pytest.mark.usefixtures("three")
def test_an_external_mean_is_an_array_or_a_file(save, load, tmp_path):
    mean = np.array([[1.0, 2, 3]])
    np.save(tmp_path / "mean.npy", mean)
    files = tmp_path / "mean.npy", save("mean.png", mean)
    for given in ({"mean": mean[..., None]}, *({"mean_file": path} for path in files)):
        assert greys(load, normalization="external_mean", **given)[0].tolist() == [-1, 8, 37]


@pytest.mark.usefixtures("three")
def test_validation_is_normalised_by_the_training_part(load):
    settings = {"normalization": "internal_mean", "validation_ratio": 0.3}
    training, validation = (load(part=part, **settings) for part in ("train", "validation"))
    np.testing.assert_array_equal(training.y.numpy().sum(0), 0)
    np.testing.assert_array_equal(validation.mean.numpy(), training.mean.numpy())


@pytest.mark.usefixtures("three")
def test_a_test_folder_can_share_the_statistics(save, load, tmp_path):
    training = load(color_space="GRAY", normalization="mean_disp")
    save(".test/a/1.png", [[30, 11, 120]])
    shared = {"mean": training.mean, "gain": training.gain, "normalization": "mean_disp"}
    assert greys(load, folder=tmp_path / ".test", **shared).tolist() == [[1, 1, 1]]


@pytest.mark.usefixtures("three")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"color_space": "XYZ"}, "`color_space` takes"),
        ({"normalization": "external_mean"}, "needs `mean` or `mean_file`"),
        ({"normalization": "external_mean", "mean_file": "none.npy"}, "none.npy"),
        ({"normalization": "external_mean", "mean": np.zeros(2)}, r"must have \(1, 3, 3\)"),
        ({"mean_file": "mean.npy"}, 'needs normalization="external_mean"'),
        ({"mean": np.zeros((1, 3, 3))}, "takes no `mean`"),
    ],
)
def test_bad_colour_settings_are_refused(load, settings, message):
    with pytest.raises(accel.Error, match=message):
        load(**settings)
