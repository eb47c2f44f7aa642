import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.units import Conv2D, ConvTranspose2D
from units.layers import image, normal, plane, ran, values

NINE = image([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
FILTER = image([[1, 0], [10, 100]])
ODD = {"size": (3, 2), "stride": (2, 3), "padding": ((2, 0), (1, 3))}


def test_a_correlation_and_its_gradients_by_hand(device):
    unit = ran(Conv2D(x=NINE, filters=1, size=2, weights=FILTER, bias=np.float32([0.5])), device)
    assert plane(unit.y) == [[541.5, 652.5], [874.5, 985.5]]
    back = ran(unit.backward(image([[1, 0], [0, 2]])), device)
    assert plane(back.dx) == [[1, 0, 0], [10, 102, 0], [0, 20, 200]]
    assert (plane(back.dweights), values(back.dbias)) == ([[11, 14], [20, 23]], [3])


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({"padding": 1, "stride": 2}, [[0, 0, 0], [0, 5, 0], [0, 0, 0]]),
        ({"padding": (0, 1), "stride": (2, 1)}, [[0, 1, 2, 3, 0], [0, 7, 8, 9, 0]]),
        ({"padding": ((1, 0), (0, 2)), "stride": (3, 2)}, [[0, 0, 0], [7, 9, 0]]),
    ],
)
def test_pairs_are_y_then_x_and_margins_are_before_then_after(settings, y):
    unit = Conv2D(x=NINE, filters=1, size=1, weights=image([[1]]), use_bias=False, **settings)
    assert plane(ran(unit).y) == y


def test_transposed_weights_have_their_filters_last():
    plain = ran(Conv2D(x=normal(2, 6, 5, 3), filters=4, use_bias=False, **ODD))
    weights = np.moveaxis(plain.weights.numpy(), 0, -1)
    turned = Conv2D(x=plain.x, filters=4, use_bias=False, weights=weights, transposed=True, **ODD)
    assert ran(turned).y.numpy() == pytest.approx(plain.y.numpy(), abs=1e-6)


@pytest.mark.parametrize(("input_max", "scale"), [(1, 0.05), (10, 0.01)])
def test_the_default_scale_follows_the_largest_input(input_max, scale):
    unit = Conv2D(x=normal(1, 5, 5, 4), filters=2, size=5, filling="constant", input_max=input_max)
    assert unit.init("numpy").weights.numpy() == pytest.approx(scale)


def test_gabor_filters_are_waves_at_evenly_spread_angles():
    unit = Conv2D(x=normal(1, 9, 9, 2), filters=2, size=9, filling="gabor", scale=1).init("numpy")
    upright, level = unit.weights.numpy()[..., 0]
    for wave in (upright, level.T):
        assert (np.sign(wave) == np.sign(wave[4])).all()
        assert wave.min() < 0 < wave.max() <= 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 4}, r"a window of \(4, 4\) does not fit 3 by 3 pixels"),
        ({"size": (1, 2, 3)}, "`size` takes a positive integer or a"),
        ({"size": 1, "stride": 0}, "`stride` takes a positive integer or a"),
        ({"size": 1, "padding": (1, 1, 1, 1)}, r"\(\(top, bottom\), \(left, right\)\)"),
        ({"size": 1, "padding": -1}, "none of them negative"),
        ({"size": 1, "x": NINE[0]}, 'does not fit "B H W C"'),
    ],
)
def test_bad_geometry_is_named(settings, message):
    with pytest.raises(accel.UsageError, match=message):
        Conv2D(**{"x": NINE, "filters": 1, **settings}).init("numpy")


@pytest.mark.parametrize(
    ("overlap", "y"),
    [("sum", [[1, 2, 0], [10, 120, 200]]), ("mean", [[1, 1, 0], [10, 60, 200]])],
)
def test_overlapping_patches_are_summed_or_averaged(overlap, y):
    assert plane(ran(ConvTranspose2D(x=image([[1, 2]]), weights=FILTER, overlap=overlap)).y) == y


def test_the_mean_counts_each_pixels_own_patches_at_any_batch_size(device):
    x, weights = np.ones((33, 2, 2, 1), np.float32), np.ones((1, 3, 1, 1), np.float32)
    unit = ConvTranspose2D(x=x, weights=weights, stride=2, output_size=(6, 3), overlap="mean")
    assert values(ran(unit, device).y[..., 0]) == [[[1, 0, 1]] * 5 + [[0, 0, 0]]] * 33


def test_with_shared_weights_the_transpose_is_the_adjoint():
    conv = ran(Conv2D(x=np.float64(normal(2, 8, 7, 3)), filters=4, use_bias=False, **ODD))
    maps = np.float64(normal(*conv.y.shape))
    back = ran(ConvTranspose2D(x=maps, weights=conv.weights, output_size=(8, 7), **ODD))
    assert back.weights is conv.weights
    assert np.vdot(conv.y.numpy(), maps) == pytest.approx(np.vdot(conv.x.numpy(), back.y.numpy()))


def test_a_transpose_says_which_sizes_it_can_give():
    with pytest.raises(accel.ShapeError, match=r"between \(6, 6\) and \(7, 7\)"):
        ConvTranspose2D(x=NINE, weights=FILTER, stride=2, output_size=8).init("numpy")
    with pytest.raises(accel.ArgumentError, match="needs `channels` and `size`, or `weights`"):
        ConvTranspose2D(x=NINE, size=2).init("numpy")


def _all_four(batch):
    conv = Conv2D(x=normal(batch, 8, 7, 3), filters=4, use_bias=False, **ODD).init("numpy")
    transpose = ConvTranspose2D(x=conv.y, channels=3, **ODD).init()
    return conv, conv.backward(conv.y).init(), transpose, transpose.backward(transpose.y).init()


def test_every_step_pads_or_is_a_matrix_product_with_no_guard_and_no_scratch():
    """One index that is not proved in range would cost the product its blocking."""
    for unit in _all_four(2):
        ports = {
            getattr(unit, name).placement.storage for name in unit.ports() if "bias" not in name
        }
        for step in (step for step in unit.steps() if step.name not in ("pad", "copy")):
            (loop,) = ir.find(step.program.body, ir.Parallel)
            assert ir.contraction(loop) is not None
            assert {layout.storage for layout in step.writes} <= ports
