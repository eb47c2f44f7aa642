import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import Adam, GradientDescent
from units.layers import ran, values

ONE = np.float32([1])


def test_decay_mixes_l2_and_half_of_l1():
    weights = np.float32([4, -4, 0])
    unit = GradientDescent(weights=weights, dweights=weights * 0 + 1, rate=0.5, decay=1, l1=0.25)
    assert values(ran(unit).weights) == [1.9375, -2.9375, -0.5]


def test_momentum_moves_filters_too(device):
    ones = np.ones((1, 1, 1, 1), np.float32)
    unit = ran(GradientDescent(dweights=ones, rate=1, decay=0, momentum=0.5), device, times=3)
    assert unit.weights.numpy().item() == -(1 + 1.5 + 1.75)


def test_the_bias_shares_every_setting_but_decay_unless_it_has_its_own():
    def bias(**own):
        ports = dict.fromkeys(["weights", "dweights", "bias", "dbias"], ONE)
        return values(
            ran(GradientDescent(**ports, rate=1, decay=3, momentum=0.5, **own), times=2).bias
        )

    assert bias() == [1 - 1 - 1.5]
    assert bias(bias_rate=0.25, bias_momentum=0) == [0.5]
    assert bias(bias_rate=0.125, bias_momentum=0, bias_decay=None, bias_l1=1) == [0.375]


@pytest.mark.parametrize("transposed", [False, True])
def test_orthogonality_pushes_each_neuron_from_the_others(transposed):
    turn = np.transpose if transposed else np.asarray
    weights = turn(np.float32([[2, 4, 6], [8, 0, -2]]))
    settings = {"rate": 1, "decay": 0, "orthogonality": 1, "transposed": transposed}
    unit = ran(GradientDescent(weights=weights, dweights=0 * weights, **settings))
    assert turn(unit.weights.numpy()).tolist() == [[-2, 4, 7], [7, -2, -5]]


def test_steps_are_stored_added_and_flushed_while_the_weights_still_move():
    unit = GradientDescent(dweights=ONE, rate=1, decay=0).init("numpy")
    history = []
    for unit.accumulate in ("store", "store", "add", "flush"):
        unit.run()
        history += [(*values(unit.weights_store), *values(unit.weights))]
    assert history == [(-1, -1), (-1, -2), (-2, -3), (0, -6)]


def test_without_apply_only_the_velocity_changes():
    unit = ran(GradientDescent(weights=ONE, dweights=ONE, rate=1, decay=0, apply=False))
    assert (values(unit.weights), values(unit.weights_velocity)) == ([1], [-1])


def test_adam_moves_by_its_rate_whatever_the_gradients_size(device):
    unit = ran(Adam(dweights=np.float32([1e-2, -1e3, 0]), rate=0.25), device, times=4)
    assert values(unit.weights) == pytest.approx([-1, 1, 0], rel=3e-6)
    assert values(unit.runs) == 4


def test_adams_second_step_by_hand():
    unit = ran(Adam(dweights=3 * ONE, rate=1, beta1=0.5, beta2=0, epsilon=1))
    unit.dweights = -6 * ONE
    unit.run()
    assert values(unit.weights) == pytest.approx([-3 / 4 + 3 / 7])


def test_adams_decay_is_apart_from_its_moments_and_spares_the_bias():
    unit = ran(Adam(weights=ONE, dweights=0 * ONE, bias=ONE, dbias=0 * ONE, rate=0.5, decay=0.5))
    assert [values(a) for a in (unit.weights, unit.weights_first, unit.bias)] == [[0.75], [0], [1]]


def test_adam_keeps_small_float16_gradients_from_blowing_up():
    assert values(ran(Adam(dweights=np.float16([1e-3]), rate=0.5)).weights) == [-0.5]


@pytest.mark.parametrize("optimizer", [GradientDescent, Adam])
def test_a_scalar_may_be_a_parameter(optimizer):
    unit = ran(optimizer(dweights=np.ones((), np.float32), rate=0.5))
    assert values(unit.weights) == pytest.approx(-0.5)


@pytest.mark.parametrize("optimizer", [GradientDescent, Adam])
def test_a_bias_without_its_gradient_is_refused(optimizer):
    with pytest.raises(accel.ArgumentError, match="no `dbias`"):
        optimizer(weights=ONE, dweights=ONE, bias=ONE).init("numpy")


def test_a_beta_of_one_is_refused():
    with pytest.raises(accel.UsageError, match="beta2"):
        Adam(beta2=1)
