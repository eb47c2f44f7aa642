import itertools

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import accel_sdk as accel
from accel_sdk.lang import Const, kernel, parallel, sample
from language.agreement import LAYOUTS, agree, assert_same, on_device, together

SCIPY_MODES = {
    "clamp": "nearest",
    "border": "grid-constant",
    "wrap": "grid-wrap",
    "mirror": "reflect",
}


@kernel
def read(image, at, out, filter: Const, address: Const, normalized: Const = False, fill=0.0):
    for i in parallel(len(out)):
        point = (at[0, i], at[1, i], at[2, i])[: image.ndim]
        out[i] = sample(image, point, filter, address, normalized, fill)


def points(rng, count=61, dtype=np.float64):
    return rng.uniform(-17, 23, (3, count)).astype(dtype), np.zeros(count, dtype)


def test_the_hand_computed_vector():
    texels = np.array([10, 20, 30, 40], np.float32)
    edges = {address: sample(texels, 0.0, address=address) for address in SCIPY_MODES}
    assert edges == {"clamp": 10, "border": 5, "wrap": 25, "mirror": 10}
    assert sample(texels, 1.75) == sample(texels, 1.75 / 4, normalized=True) == 22.5
    assert sample(texels, 1.99, "point") == 20


@pytest.mark.parametrize("shape", [(7,), (5, 3), (2, 1, 4)], ids=str)
def test_every_mode_matches_scipy_and_plain_python(device, shape):
    rng = np.random.default_rng(0)
    image, (at, out) = rng.normal(size=shape), points(rng)
    at = at / 3
    modes = list(itertools.product(("point", "linear"), SCIPY_MODES))
    calls = [(read, image, at, out, *mode, False, 1.5) for mode in modes]
    for (filter, address), (*_, result) in zip(modes, agree(device, *calls), strict=True):
        centred, order = at[: len(shape)] - 0.5, int(filter == "linear")
        wanted = map_coordinates(image, centred, order=order, mode=SCIPY_MODES[address], cval=1.5)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-13, err_msg=address)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_axis_has_its_own_address_in_any_memory_order(device, layout):
    rng = np.random.default_rng(1)
    image, (at, out) = rng.normal(size=(5, 3)), points(rng)
    unit = at / [[5], [3], [1]]
    ((*_, result),) = agree(
        device, (read, image, unit, out, "linear", ("wrap", "clamp"), True), layout=layout
    )
    tiled = np.tile(image, (11, 1))
    wanted = map_coordinates(tiled, (at[0] + 24.5, at[1] - 0.5), order=1, mode="nearest")
    np.testing.assert_allclose(result, wanted, rtol=0, atol=1e-13)


def test_wild_coordinates_stay_inside_and_need_no_guard(device):
    wild = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**63), 2.0**24 + 2, -1e-30, 0]
    at = np.array([(y, x, 0) for y in wild for x in wild], np.float32).T.copy()
    image = np.arange(1, 16, dtype=np.float32).reshape(5, 3)
    calls = [(read, image, at, at[0], "linear", address, False, 8.0) for address in SCIPY_MODES]
    for *_, result in agree(device, *calls, layout="strided"):  # between texels lies 77
        assert ((result >= 1) & (result <= 15)).all()
    step = read.bind(*map(device.array, (image, at, at[0])), "linear", "wrap")
    assert not step.messages


def test_texel_centres_are_exact_beside_an_infinite_border(device):
    image = np.random.default_rng(2).normal(size=7).astype(np.float32)
    at = np.tile(np.arange(7, dtype=np.float32) + 0.5, (3, 1))
    assert_same(
        on_device(device, read, image, at, at[0], "linear", "border", False, np.inf)[2], image
    )


@kernel
def halve(images, out, scaled: Const):
    for n, y, x in parallel(out.shape[:3]):
        at = 2 * y + 1, 2 * x + 1
        red, green = sample(images, at, layer=n, channel=(0, 1), scaled=scaled)
        out[n, y, x, 0], out[n, y, x, 1] = red, green
        for c in range(2, out.shape[3]):
            out[n, y, x, c] = sample(images, at, layer=n, channel=c, scaled=scaled)


def test_layers_and_channels_of_bytes_as_they_are_or_scaled(device):
    images = np.random.default_rng(3).integers(0, 256, (2, 6, 4, 4), np.uint8)
    out, means = np.zeros((2, 3, 2, 4), np.float32), images.reshape(2, 3, 2, 2, 2, 4).mean((2, 4))
    halves = images.astype(np.float16)
    plain, scaled, half = agree(
        device, (halve, images, out, False), (halve, images, out, True), (halve, halves, out, False)
    )
    assert_same(plain[1], means.astype(np.float32))
    assert_same(half[1], plain[1])
    np.testing.assert_allclose(scaled[1], means / 255, rtol=0, atol=2**-22)


def test_samples_nest_and_steer_control_flow(device):
    @kernel
    def warp(table, out):
        if sample(table, 0.75) > 0:
            for i in parallel(len(out)):
                for _ in range(int(sample(table, sample(table, i / 2)))):
                    out[i] += sum(sample(table, k + 0.25) for k in range(i))

    ((_, out),) = agree(device, (warp, np.array([1.0, 3, 2, 4]), np.zeros(4)))
    assert out.tolist() == [0, 2, 7, 17.25]


def test_an_empty_image_or_a_missing_channel_is_refused(device):
    at, out = points(np.random.default_rng(4))
    with pytest.raises(IndexError, match="`image`"):
        together(device, [(read, np.zeros((0, 3)), at, out, "point", "clamp")])
    with pytest.raises(IndexError, match="axis 3 of `images`"):
        together(device, [(halve, np.zeros((1, 2, 2, 1)), np.zeros((1, 1, 1, 2)), False)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("cubic", "clamp"), "`filter` must be one of 'point', 'linear', not 'cubic'"),
        (("point", "repeat"), "`address` must be one of"),
        (("point", ("wrap",)), "one for each of the 2 coordinates"),
        (("point", "wrap", None), "`normalized` must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    for run in (read, read.python):
        with pytest.raises(accel.UsageError, match=message):
            run(np.ones((2, 2)), np.ones((3, 1)), np.ones(1), *options)


def test_bad_images_are_named():
    with pytest.raises(accel.DTypeError, match="`scaled` takes unsigned"):
        halve(np.ones((1, 2, 2, 2)), np.ones((1, 1, 1, 2)), True)
    with pytest.raises(accel.ShapeError, match="`images` has 3 axes"):
        halve(np.ones((2, 2, 2)), np.ones((1, 1, 1, 2)), False)
