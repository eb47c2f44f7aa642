"""Textures in kernels: their settings in software, and the hardware where a device has it."""

import contextlib
import types

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance.checks import textures
from accel_conformance.checks.textures import CASES, check_texture
from accel_sdk.lang import kernel, parallel, sample
from accel_sdk.protocols import Texturing

ROW = np.float32([10, 20, 30, 40])
AT = np.float32([0, 1.75])
EXPECTED = {"clamp": [10, 22.5], "border": [5, 22.5], "wrap": [25, 22.5], "mirror": [10, 22.5]}

NATIVE = """
__kernel void fetch(__global float *y, image2d_t image, sampler_t sampler, float x) {
    y[0] = read_imagef(image, sampler, (float2)(x, 0.5f)).x;
}
__kernel void colour(image2d_t image, __global float4 *y) {
    const sampler_t own = CLK_FILTER_NEAREST;
    y[0] = read_imagef(image, own, (int2)(2, 1));
}
"""
ONCE = {"groups": 1, "group_size": 1}


@kernel
def read(texture, at, y):
    for i in parallel(len(y)):
        y[i] = sample(texture, at[i])


@kernel
def difference(a, b, y):
    y[0] = sample(a, 1.75) - sample(b, 1.75)
    y[1] = sample(a, 1.75, filter="point")


@pytest.fixture
def textured(opencl):
    return opencl if isinstance(opencl.driver, Texturing) else pytest.skip("no texture hardware")


@pytest.mark.parametrize("address", EXPECTED)
def test_a_texture_supplies_the_settings_in_every_way_of_running(address):
    for array in (ROW, accel.device("numpy").array(ROW)):
        read(accel.Texture(array, address=address), AT, y := np.zeros(2, np.float32))
        assert y.tolist() == EXPECTED[address]
    read.python(accel.Texture(ROW, address=address), AT, y := np.zeros(2, np.float32))
    assert y.tolist() == EXPECTED[address]


def test_one_array_can_be_two_textures_and_a_keyword_overrides(device):
    row, y = device.array(ROW), device.zeros(2)
    difference(accel.Texture(row), accel.Texture(row, filter="point"), y)
    assert y.numpy().tolist() == [2.5, 20]


@pytest.mark.parametrize("address", EXPECTED)
def test_the_hardware_gives_the_hand_computed_vector(textured, address):
    texture, y = (
        accel.Texture(textured.array(ROW), address=address, hardware=True),
        np.zeros(2, "f4"),
    )
    read(texture, AT, y)
    assert y.tolist() == EXPECTED[address]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case[2]))
def test_the_hardware_is_within_the_radius_of_8_bit_weights(textured, case, monkeypatch):
    monkeypatch.setattr(textured.driver, "filter_bits", 8, raising=False)
    assert check_texture(textured, *case) > 500


@pytest.mark.parametrize(
    ("declared", "bits", "passes"), [(None, 4, True), (None, 1, False), (8, 4, False)]
)
def test_coarse_hardware_fails_only_below_what_its_driver_promises(
    monkeypatch, declared, bits, passes
):
    def coarse(device, image, at, hardware=False, **settings):
        at = np.round(np.clip(at, -1e3, 1e3) * 2**bits) / 2**bits if hardware else at
        return exact(accel.device("numpy"), image, at, **settings)

    exact, driver = textures._read, types.SimpleNamespace(filter_bits=declared)
    monkeypatch.setattr(textures, "_read", coarse)
    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="linear read"):
        check_texture(types.SimpleNamespace(spec="coarse", driver=driver), *CASES[1])


@pytest.mark.parametrize("setting", [{"filter": "point"}, {"address": ("clamp",)}])
def test_the_check_catches_hardware_that_ignores_a_setting(textured, monkeypatch, setting):
    right = textured.driver.texture
    monkeypatch.setattr(
        textured.driver, "texture", lambda image, how: right(image, attrs.evolve(how, **setting))
    )
    with pytest.raises(AssertionError, match="a linear read"):
        check_texture(textured, *CASES[0])


@pytest.mark.parametrize(("frozen", "later"), [(False, [1, 1]), (True, [10, 22.5])])
def test_the_hardware_follows_a_strided_array_unless_it_is_frozen(textured, frozen, later):
    whole, y = textured.array(ROW[::-1].repeat(2)), textured.zeros(2)
    step = read.bind(
        accel.Texture(whole[::-2], hardware=True, frozen=frozen), textured.array(AT), y
    )
    step()
    assert y.numpy().tolist() == [10, 22.5]
    whole[...] = 1
    step()
    assert y.numpy().tolist() == later


def test_a_unit_reads_an_earlier_unit_s_output_through_the_hardware(textured):
    @accel.define
    class Read(accel.Unit):
        x: accel.Array = accel.input("N")
        at: accel.Array = accel.input("M")
        y: accel.Array = accel.output("M")

        def steps(self):
            yield read.bind(accel.Texture(self.x, hardware=True), self.at, self.y)

    first = Read(x=ROW, at=np.float32([3.5, 2.5, 1.5, 0.5]))
    second = Read(x=first.y, at=AT)
    flow = accel.Workflow([first, second]).init(textured)
    for scale in (1, 2):
        first.x = scale * ROW
        flow.run()
        assert second.y.numpy().tolist() == [40 * scale, 27.5 * scale]


@pytest.mark.parametrize("address", EXPECTED)
def test_a_hand_written_kernel_gets_an_image_and_its_sampler(opencl, address):
    y, row = opencl.zeros(2), opencl.array(ROW[None])
    texture = accel.Texture(row, address=address, normalized=True, hardware=True)
    for i, x in enumerate(AT):
        opencl.build(NATIVE).bind("fetch", y[i:], texture, x / 4, **ONCE)()
    assert y.numpy().tolist() == EXPECTED[address]


@pytest.mark.parametrize("scaled", [False, True])
def test_three_channels_of_bytes_in_any_order_become_four_floats(opencl, scaled):
    pixels, y = np.arange(18, dtype=np.uint8).reshape(3, 3, 2), opencl.zeros(4)
    texture = accel.Texture(opencl.array(pixels).T, scaled=scaled, hardware=True)
    opencl.build(NATIVE).bind("colour", texture, y, **ONCE)()
    assert y.numpy() == pytest.approx(np.append(pixels.T[1, 2], 0) / (255 if scaled else 1))


def test_what_cannot_be_a_texture_is_explained(opencl):
    row, host = opencl.array(ROW), accel.device("numpy").array(ROW)

    def hardware(array, **settings):
        return accel.Texture(array, hardware=True, **settings)

    def native(texture):
        opencl.build(NATIVE).bind("fetch", row, texture, 0, **ONCE)()

    for message, misuse in {
        "filter is one of": lambda: accel.Texture(row, filter="cubic"),
        "address is one of": lambda: accel.Texture(row, address=("wrap", "edge")),
        "fill is a number": lambda: accel.Texture(row, fill="0"),
        "only unsigned": lambda: accel.Texture(row, scaled=True),
        "made of a list": lambda: accel.Texture([1.0]),
        "no texture hardware": lambda: hardware(host),
        "not this float64": lambda: hardware(opencl.zeros(2, np.float64)),
        "overlaps `texture`": lambda: read(accel.Texture(row), opencl.zeros(4), row),
        "at most 4 channels": lambda: native(hardware(opencl.zeros((2, 2, 5)))),
        "is at most": lambda: native(hardware(opencl.zeros((1, 1 << 17)))),
        "hardware=True": lambda: native(accel.Texture(row[None])),
        "pass an accel.Texture": lambda: native(row[None]),
        "need normalized": lambda: native(hardware(row[None], address="wrap")),
        "one address mode": lambda: native(hardware(row[None], address=("clamp", "border"))),
        "disagree": lambda: native(hardware(row[None], dims=1)),
    }.items():
        with pytest.raises(accel.Error, match=message):
            misuse()


def test_a_wild_read_may_give_exactly_the_least_value_whatever_the_image(textured):
    assert all(check_texture(textured, *CASES[1], seed=seed) > 500 for seed in range(30))
