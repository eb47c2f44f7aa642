import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import BlendColumns, Concat
from units.layers import ran, values

X = np.float32([[1, 2, 3, 4]])


def test_concat_joins_the_last_axis_and_its_gradient_cuts_it(device):
    unit = ran(Concat(inputs=[X[None, :, :1], X[None, :, :0], X[None, :, 2:]]), device)
    assert values(unit.y) == [[[1, 3, 4]]]
    back = ran(unit.backward(np.float32([[[7, 8, 9]]])), device)
    assert list(map(values, back.dinputs)) == [[[[7]]], [[[]]], [[[8, 9]]]]


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([], accel.ArgumentError, "needs its input `inputs`"),
        ([X, X.T], accel.ShapeError, r"\(4, 1\)"),
        ([X, np.float64(X)], accel.DTypeError, "float64"),
    ],
)
def test_concat_refuses_what_does_not_line_up(inputs, error, message):
    with pytest.raises(error, match=message):
        Concat(inputs=inputs).init("numpy")


def test_a_blend_starts_from_zeros_and_adds_up_over_runs():
    unit = BlendColumns(x=X, alpha=2, beta=0.5, input_offset=1, output_offset=2, length=2)
    assert values(ran(unit, times=2).y) == [[0, 0, 6, 9]]
    assert values(ran(unit.backward(X)).dx) == [[0, 6, 8, 0]]


def test_with_no_beta_a_blend_never_reads_y_and_leaves_other_columns_alone(device):
    y = device.array(np.float32([[7, np.nan, np.inf, 8, 9]]))
    ran(BlendColumns(x=X.reshape(1, 2, 2), y=y, input_offset=2, output_offset=1), device)
    assert values(y) == [[7, 3, 4, 8, 9]]


def test_a_blend_follows_its_length():
    unit = ran(BlendColumns(x=X))
    unit.length = 2
    unit.run()
    assert values(unit.y) == [[1, 2]]


def test_a_blend_checks_both_ends():
    with pytest.raises(accel.ShapeError, match="columns 3 to 5 of `x`, which has 4"):
        BlendColumns(x=X, input_offset=3, length=2).init("numpy")
    with pytest.raises(accel.ShapeError, match=r"\(1, 4\), but must have \(1, 5\)"):
        BlendColumns(x=X, y=X, output_offset=1).init("numpy")
