import math

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import Activation, Add, Multiply, Normalize, Softmax
from units.layers import ran, values


def test_a_product_sends_each_factor_the_other():
    unit = ran(Multiply(a=np.float32([2, -3]), b=np.float32([5, 7])))
    back = ran(unit.backward(np.float32([1, 10])))
    assert (values(unit.y), values(back.da), values(back.db)) == ([10, -21], [5, 70], [2, -30])


@pytest.mark.parametrize(
    ("kind", "y", "da", "db"),
    [
        (Add, [[4, 6], [5, 7]], [[2], [2]], [2, 2]),
        (Multiply, [[3, 5], [6, 10]], [[8], [8]], [3, 3]),
    ],
)
def test_arithmetic_broadcasts_and_its_gradient_sums(device, kind, y, da, db):
    unit = ran(kind(a=np.float32([[1], [2]]), b=np.float32([3, 5])), device)
    back = ran(unit.backward(np.ones((2, 2), np.float32)), device)
    assert (values(unit.y), values(back.da), values(back.db)) == (y, da, db)


@pytest.mark.parametrize("kind", [Add, Multiply])
def test_shapes_that_do_not_broadcast_are_refused(kind):
    with pytest.raises(accel.ShapeError, match=r"\.b has shape \(3,\), which do not broadcast"):
        kind(a=np.float32([1, 2]), b=np.float32([1, 2, 3])).init("numpy")


def test_bytes_are_cast_before_the_mean_is_taken_off():
    unit = Normalize(x=np.uint8([[0, 255]]), mean=np.float32([10, 5]), scale=np.float32([0.5, 2]))
    assert values(ran(unit).y) == [[-5, 500]]


@pytest.mark.parametrize(
    ("function", "y", "slope"),
    [
        ("relu", [0, 0, 1], [0, 0, 1]),
        ("softplus", [0.3132617, math.log(2), 1.3132617], [0.2689414, 0.5, 0.7310586]),
        ("sigmoid", [0.2689414, 0.5, 0.7310586], [0.1966119, 0.25, 0.1966119]),
        ("tanh", [-0.7615942, 0, 0.7615942], [0.4199743, 1, 0.4199743]),
        ("scaled_tanh", [-0.9999218, 0, 0.9999218], [0.7553955, 1.1438189, 0.7553955]),
    ],
)
def test_activations_at_minus_one_zero_and_one(function, y, slope):
    unit = ran(Activation(x=np.float32([-1, 0, 1]), function=function))
    assert values(unit.y) == pytest.approx(y)
    assert values(ran(unit.backward(np.float32([1, 1, 1]))).dx) == pytest.approx(slope)


def test_softplus_neither_overflows_nor_loses_its_tail(device):
    unit = ran(Activation(x=np.float32([1000, -30]), function="softplus"), device)
    assert values(unit.y) == pytest.approx([1000, math.exp(-30)], abs=0, rel=1e-6)


def test_an_unknown_activation_lists_the_known():
    with pytest.raises(accel.UsageError, match=r"'relu', 'softplus'.*not 'mish'"):
        Activation(function="mish")


def test_softmax_survives_large_inputs_and_takes_the_first_of_a_tie(device):
    unit = ran(Softmax(x=np.float32([[-np.inf, 1000, 1000], [0, 0, math.log(2)]])), device)
    assert unit.y.numpy() == pytest.approx(np.array([[0, 0.5, 0.5], [0.25, 0.25, 0.5]]))
    assert values(unit.argmax) == [1, 2]


@pytest.mark.parametrize("function", ["silu", "gelu", "gelu_tanh"])
def test_the_smooth_ramps_have_gradients_far_from_zero(device, function):
    unit = ran(Activation(x=np.float32([-200, 0, 200]), function=function), device)
    assert values(ran(unit.backward(np.ones(3, np.float32)), device).dx) == [0, 0.5, 1]


def test_a_function_that_the_gradient_unit_cannot_follow_changes_nothing():
    unit = Activation(x=np.ones(1))
    gradient = unit.backward(np.ones(1))
    with pytest.raises(accel.UsageError, match="assign that before you call `backward`"):
        unit.function = "gelu"
    assert unit.function == gradient.function == "relu"
