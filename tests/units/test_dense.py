import math

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import Dense
from units.layers import normal, ran, values

X, WEIGHTS = np.float32([[1, 2], [3, -4]]), np.float32([[1, 0], [1, 1], [0, -2]])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_layer_and_its_gradients_by_hand(transposed):
    weights, bias = WEIGHTS.T if transposed else WEIGHTS, np.float32([0, 0, 1])
    settings = {"features": 3, "activation": "relu", "transposed": transposed}
    unit = ran(Dense(x=X, weights=weights, bias=bias, **settings))
    assert values(unit.y) == [[1, 3, 0], [3, 0, 9]]
    dy = unit.device.array(np.ones((2, 3), np.float32))
    back = ran(unit.backward(dy))
    assert values(back.dx) == [[2, 1], [1, -2]]
    assert values(back.dweights.T if transposed else back.dweights) == [[4, -2], [1, 2], [3, -4]]
    assert values(back.dbias) == [2, 1, 1]
    assert dy.numpy().all(), "the gradient that came in is not overwritten"


def test_time_and_batch_may_both_lead():
    x = normal(4, 3, 2).transpose(1, 0, 2)
    unit = ran(Dense(x=x, features=3, weights=WEIGHTS, use_bias=False, batch_axes=2))
    assert unit.y.numpy() == pytest.approx(x @ WEIGHTS.T)
    assert list(unit.parameters()) == ["weights"]


def test_features_may_be_the_shape_of_a_sample():
    unit = ran(Dense(x=normal(5, 2, 2), features=(2, 3)))
    assert (unit.y.shape, unit.weights.shape, unit.bias.shape) == ((5, 2, 3), (6, 4), (6,))


@pytest.mark.parametrize(
    ("activation", "gain"), [(None, 10), ("relu", 10), ("scaled_tanh", 9), ("sigmoid", 1)]
)
def test_the_default_scale_depends_on_the_activation(activation, gain):
    unit = Dense(x=normal(1, 100), features=900, activation=activation).init("numpy")
    for array in (unit.weights.numpy(), unit.bias.numpy()):
        assert (-array.min(), array.max()) == pytest.approx([math.sqrt(gain / 1000)] * 2, rel=0.02)


def test_gaussian_and_constant_fillings():
    fillings = {"filling": "gaussian", "bias_filling": "constant", "bias_scale": 0.25}
    unit = Dense(x=normal(1, 100), features=900, **fillings).init("numpy")
    assert unit.weights.numpy().std() == pytest.approx(0.1 / 3, rel=0.01)
    assert set(values(unit.bias)) == {0.25}


def test_a_small_layer_starts_within_a_half():
    assert values(Dense(x=X, features=1, filling="constant").init("numpy").weights) == [[0.5, 0.5]]


def test_first_weights_follow_the_seed_or_else_the_name():
    def first(**settings):
        return values(Dense(x=X, features=2, **settings).init("numpy").weights)

    assert first(name="a") == first(name="a") != first(name="b")
    assert first(name="a", seed=1) == first(name="b", seed=1) != first(name="a", seed=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": 0}, "`features` takes positive integers"),
        ({"features": (2, -1)}, "`features` takes positive integers"),
        ({"features": 3, "batch_axes": 3}, r"shape \(2, 2\), but `batch_axes` is 3"),
        ({"features": 3, "weights": WEIGHTS.T}, r"shape \(2, 3\), but must have \(3, 2\)"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(accel.UsageError, match=message):
        Dense(x=X, **settings).init("numpy")
