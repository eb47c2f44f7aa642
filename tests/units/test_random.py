import numpy as np
import pytest
from scipy import stats

import accel_sdk as accel
from accel_sdk.units import Normal, Uniform

# Philox4x32-10 of a zero counter and key, from the known-answer tests of Random123.
FIRST_BLOCK = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def drawn(unit):
    unit.run()
    return unit.y.numpy()


def test_raw_bits_are_philox(device):
    assert drawn(Uniform(shape=4, dtype=np.uint32, seed=0).init(device)).tolist() == FIRST_BLOCK


def test_bytes_are_the_low_bits_of_each_word():
    unit = Uniform(shape=4, dtype="uint8", seed=0).init("numpy")
    assert drawn(unit).tolist() == [0xD5, 0x8D, 0x4C, 0xD8]


def test_uniforms_are_the_top_24_bits(device):
    y = drawn(Uniform(shape=(2, 2), seed=0).init(device))
    assert y.ravel().tolist() == [(word >> 8) / 2**24 for word in FIRST_BLOCK]


@pytest.mark.parametrize("cls", [Uniform, Normal])
def test_runs_continue_one_stream(cls, device):
    short, long = (cls(shape=shape, seed=7).init(device) for shape in [(1, 7), (3, 7)])
    np.testing.assert_array_equal(np.concatenate([drawn(short) for _ in range(3)]), drawn(long))
    assert short.counter.numpy() == 21


@pytest.mark.parametrize("cls", [Uniform, Normal])
def test_a_clone_a_restored_unit_and_a_second_init_continue_the_stream(cls):
    unit, restored = (cls(shape=5).init("numpy") for _ in range(2))
    first = drawn(unit)
    restored.load_state_dict(unit.state_dict())
    twin, second = unit.clone(), drawn(unit.init("numpy"))
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(drawn(twin), second)
    np.testing.assert_array_equal(drawn(restored), second)


def test_units_in_one_workflow_differ():
    a, b = Uniform(shape=8), Uniform(shape=8)
    accel.Workflow([a, b]).init("numpy").run()
    assert not set(a.y.numpy()) & set(b.y.numpy())


def test_the_distributions_are_right():
    uniform = drawn(Uniform(shape=50_000, low=-2, high=3, seed=1).init("numpy"))
    normal = drawn(Normal(shape=50_000, mean=4, deviation=0.5, seed=1).init("numpy"))
    assert stats.kstest(uniform, stats.uniform(-2, 5).cdf).pvalue > 0.01
    assert stats.kstest(normal, stats.norm(4, 0.5).cdf).pvalue > 0.01


@pytest.mark.parametrize(("dtype", "low", "high"), [("f2", 0, 1), ("f4", 1e7, 1e7 + 4)])
def test_rounding_never_reaches_high(dtype, low, high):
    y = drawn(Uniform(shape=50_000, dtype=dtype, low=low, high=high).init("numpy"))
    assert y.min() >= low
    assert y.max() == np.nextafter(y.dtype.type(high), y.dtype.type(0))


def test_an_empty_shape_draws_nothing():
    unit = Normal(shape=(3, 0)).init("numpy")
    assert (drawn(unit).shape, unit.counter.numpy()) == ((3, 0), 0)


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (Uniform, {"low": 1, "high": 1}, "must be less"),
        (Uniform, {"high": np.inf}, "must be less"),
        (Uniform, {"low": np.nan}, "must be less"),
        (Uniform, {"high": 1e6, "dtype": "f2"}, "finite float16"),
        (Uniform, {"high": 6, "dtype": "u1"}, "raw bits"),
        (Uniform, {"dtype": "i4"}, "makes float32"),
        (Normal, {"dtype": "u4"}, "makes float32"),
        (Normal, {"deviation": -1}, "deviation"),
    ],
)
def test_bad_settings_are_refused(cls, settings, message):
    with pytest.raises(accel.Error, match=message):
        cls(shape=3, **settings).init("numpy")
