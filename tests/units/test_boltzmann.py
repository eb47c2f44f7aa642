import itertools

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import ContrastiveDivergence, GradientDescent

X = np.random.default_rng(0).random((6, 2, 3), np.float32)


def ran(unit, device="numpy"):
    unit.init(device).run()
    return unit


def test_one_step_by_hand(device):
    """Huge visible biases make every reconstruction (0, 1), and zero weights every `y` a half."""
    unit = ContrastiveDivergence(
        x=np.float32([[1, 0], [1, 1]]),
        features=1,
        scale=0,
        visible_bias=np.float32([-200, 200]),
        rate=2,
    )
    ran(unit, device)
    assert unit.y.numpy().tolist() == [[0.5], [0.5]]
    assert unit.reconstruction.numpy().tolist() == [[0, 1], [0, 1]]
    assert unit.error.numpy() == 0.75
    assert unit.dweights.numpy().tolist() == [[-0.5, 0.25]]
    assert unit.weights.numpy().tolist() == [[1, -0.5]]
    assert unit.visible_bias.numpy().tolist() == [-198, 199]
    assert unit.hidden_bias.numpy().tolist() == [0]


def test_a_long_chain_gives_the_gradient_of_the_likelihood():
    """With 3 visible and 2 hidden units, the model's expectation can be summed exactly."""
    weights = np.random.default_rng(1).normal(0, 1.5, (2, 3))
    x = np.tile([1.0, 0, 1], (10_000, 1))
    unit = ran(ContrastiveDivergence(x=x, features=2, weights=weights, k=12, apply=False))
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    odds = np.exp(states @ weights.T)
    chances, hidden = (1 + odds).prod(1), odds / (1 + odds)
    model = (hidden.T * chances / chances.sum()) @ states
    exact = model - np.outer(hidden[0b101], x[0])
    np.testing.assert_allclose(unit.dweights.numpy(), exact, atol=4 * 0.5 / np.sqrt(len(x)))


def test_without_binarize_the_data_is_used_as_it_is():
    unit = ran(ContrastiveDivergence(x=X, features=4, binarize=False, apply=False))
    hidden = 1 / (1 + np.exp(-X.reshape(6, 6) @ unit.weights.numpy().T))
    np.testing.assert_allclose(unit.y.numpy(), hidden, rtol=1e-6)


def test_an_optimiser_can_take_the_gradients():
    alone = ran(ContrastiveDivergence(x=X, features=4, rate=0.1, seed=3))
    machine = ContrastiveDivergence(x=X, features=4, apply=False, seed=3)
    descent = GradientDescent(weights=machine.weights, dweights=machine.dweights, rate=0.1, decay=0)
    ran(accel.Workflow([machine, descent]))
    np.testing.assert_allclose(machine.weights.numpy(), alone.weights.numpy(), atol=1e-8)
    assert not machine.visible_bias.numpy().any()


def test_training_repeats_and_a_clone_continues_it(device):
    a, b = (ran(ContrastiveDivergence(x=X, features=4, k=2, rate=0.1), device) for _ in range(2))
    b = b.clone()
    for unit in (a, b):
        unit.run(times=3)
    np.testing.assert_equal(a.state_dict(), b.state_dict())
    assert a.counter.numpy() == 4 * 6 * (6 + 2 * (4 + 6))


def test_the_chain_has_at_least_one_round():
    with pytest.raises(accel.UsageError, match="k"):
        ContrastiveDivergence(features=2, k=0)
