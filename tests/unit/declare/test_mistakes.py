"""What a newcomer gives a unit first: it works, or the error says what to write."""

import pickle

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units

X = np.float32([1, 2, 4])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: units.Dense(X, features=2), "by name, as in Dense(x=..., features=...)"),
        (lambda: units.Dense(5, 3), "by name, as in Dense(x=..., features=...)"),
        (lambda: units.Sequential(units.Copy(), units.Copy()), "as in Sequential([a, b])"),
        (lambda: accel.Workflow(units.Copy(), units.Copy()), "as in Workflow([a, b])"),
        (lambda: units.Sequential([units.Copy()], X), "all its other arguments by name"),
        (lambda: units.Conv2D(x=X), "no default for `filters`: pass filters=..., size=..."),
        (lambda: units.Dense(features="2"), "takes int or tuple[int, ...], not '2'"),
    ],
)
def test_a_wrong_call_is_told_the_right_one(make, message):
    with pytest.raises(accel.ArgumentError) as caught:
        make()
    assert message in str(caught.value)


def result(unit):
    unit.run()
    return unit.y.numpy()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_python_number_takes_the_dtype_of_the_other_input(device, dtype, names):
    unit = units.Multiply(**dict(zip(names, [X.astype(dtype), 3], strict=True))).init(device)
    np.testing.assert_array_equal(result(unit), X.astype(dtype) * 3, strict=True)


def test_a_number_stays_one_through_assignments_clones_and_pickles(device):
    unit = pickle.loads(pickle.dumps(units.Multiply(a=X, b=0.5).clone())).init(device)
    for number in (0.25, 2, 0.1):
        unit.b = number
        np.testing.assert_array_equal(result(unit), X * number, strict=True)
    unit.a = wide = X.astype(np.float64)
    np.testing.assert_array_equal(result(unit), wide * 0.1, strict=True)


def test_what_was_written_over_a_number_is_kept(device):
    unit = units.Multiply(a=X, b=0.5)
    unit.b[...] = 3
    assert result(unit.init(device)).tolist() == [3, 6, 12]


def test_a_layer_with_a_number_has_its_gradient(device):
    unit = units.Multiply(a=X, b=0.5)
    gradient = unit.backward(X)
    accel.Workflow([unit, gradient]).init(device).run()
    assert (gradient.da.numpy().tolist(), float(gradient.db)) == ([0.5, 1, 2], 21)


@pytest.mark.parametrize(
    ("a", "b", "error"),
    [
        (X.astype(np.int32), 0.5, accel.DTypeError),
        (X, np.float64(0.5), accel.DTypeError),
        (X.astype(np.int8), 300, accel.RangeError),
    ],
)
def test_a_number_that_would_lose_its_value_or_has_a_dtype_is_refused(device, a, b, error):
    with pytest.raises(error):
        units.Multiply(a=a, b=b).init(device)


def test_a_subclass_may_take_its_units_one_by_one():
    class Chain(units.Sequential):
        def __init__(self, *units):
            super().__init__(units)

    assert len(Chain(units.Copy(), units.Copy()).units) == 2
