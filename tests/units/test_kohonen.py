import math

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import BatchLoader, KohonenMap, KohonenTrainer

CORNERS = np.float32([[0, 0], [6, 0], [0, 8], [6, 0]])


def ran(unit, device="numpy"):
    unit.init(device).run()
    return unit


def test_the_nearest_neuron_wins_and_the_first_of_a_tie(device):
    unit = ran(KohonenMap(x=np.float32([[3, 4], [6, 1], [0, 6]]), weights=CORNERS), device)
    assert unit.y.numpy().tolist() == [0, 1, 2]
    assert unit.distances.numpy().tolist() == [5, 1, 2]


def test_linked_winners_are_taken_as_they_are():
    unit = ran(KohonenMap(x=np.float32([[6, 0]]), weights=CORNERS, winners=[2]))
    assert (unit.y.numpy().tolist(), unit.distances.numpy().tolist()) == ([2], [10])


def test_the_table_fills_over_a_shuffled_epoch_with_a_short_batch():
    nearest = [2, 0, 1, 1, 2, 0, 0]
    loader = BatchLoader(data=CORNERS[nearest] + 1, batch_size=3)
    unit = KohonenMap(x=loader.y, weights=CORNERS, indices=loader.indices, samples=7)
    flow = ran(accel.Workflow([loader, unit]))
    assert np.count_nonzero(unit.table.numpy() == -1) == 4
    flow.run(times=2)
    assert unit.table.numpy().tolist() == nearest
    unit.weights = CORNERS[[2, 0, 1]]
    flow.run(times=3)
    assert unit.table.numpy().tolist() == [0, 1, 2, 2, 0, 1, 1]


def test_one_update_by_hand(device):
    """The two neurons are 2 apart, so with a radius of 2 each pulls the other by exp(-1/2)."""
    x, weights = np.float32([[1], [8]]), np.float32([[0], [10]])
    unit = ran(KohonenTrainer(x=x, weights=weights, shape=(1, 2), rate=0.5, radius=2), device)
    pull = math.exp(-0.5)
    moved = [0.5 * (1 + pull * 8) / 2, 10 + 0.5 * (pull * -9 - 2) / 2]
    np.testing.assert_allclose(unit.weights.numpy().ravel(), moved, rtol=1e-6)
    assert unit.winners.numpy().tolist() == [0, 1]
    assert unit.distances.numpy().tolist() == [1, 2]


def test_the_default_rate_and_radius_halve_after_twenty_batches():
    unit = KohonenTrainer(x=np.ones((1, 1)), weights=np.zeros((2, 1)), shape=(1, 2), step=20)
    moved = [0.05, 0.05 * math.exp(-4 / (2 * 1.42**2))]
    np.testing.assert_allclose(ran(unit).weights.numpy().ravel(), moved)
    assert unit.step.numpy() == 21


def test_the_grid_keeps_its_aspect_and_shifts_odd_rows():
    positions = KohonenTrainer(shape=(2, 5)).positions
    assert positions[:, 0].tolist() == [-1] * 5 + [1] * 5
    assert positions[:, 1].tolist() == [-1, -0.5, 0, 0.5, 1, -0.75, -0.25, 0.25, 0.75, 1.25]


def test_a_large_batch_moves_no_further_than_a_small_one():
    x = np.random.default_rng(0).random((4, 3))
    few, many = (ran(KohonenTrainer(x=np.tile(x, (n, 1)), shape=(2, 2))) for n in (1, 500))
    np.testing.assert_allclose(many.weights.numpy(), few.weights.numpy())


def test_hits_add_up_until_reset():
    unit = ran(KohonenTrainer(x=CORNERS[[1, 1, 2]], weights=CORNERS, shape=(2, 2), rate=0))
    unit.run()
    assert unit.hits.numpy().tolist() == [0, 4, 2, 0]
    unit.reset()
    assert not unit.hits.numpy().any()


@pytest.mark.parametrize(("size", "scale"), [((3,), 0.05), ((30, 30), 0.01)])
def test_weights_start_small_and_shaped_like_samples(size, scale):
    weights = KohonenTrainer(x=np.zeros((1, *size)), shape=(8, 8)).init("numpy").weights.numpy()
    assert weights.shape == (64, *size)
    assert 0.95 * scale < np.abs(weights).max() <= scale


def test_an_empty_batch_and_a_single_neuron_stay_finite():
    unit = ran(KohonenTrainer(x=np.zeros((0, 1)), weights=np.ones((1, 1)), shape=(1, 1)))
    unit.x = np.zeros((1, 1))
    unit.run()
    assert unit.weights.numpy().item() == pytest.approx(1 - 0.1 / 1.05)


@pytest.mark.parametrize("shape", [(3,), (0, 2), (2.5, 2), 9])
def test_a_grid_has_rows_and_columns(shape):
    with pytest.raises(accel.Error, match="shape"):
        KohonenTrainer(shape=shape)


def test_a_map_needs_neurons_and_a_table_needs_indices():
    with pytest.raises(accel.ShapeError, match="at least one neuron"):
        ran(KohonenMap(x=CORNERS, weights=CORNERS[:0]))
    with pytest.raises(accel.ArgumentError, match="both `samples` and `indices`"):
        ran(KohonenMap(x=CORNERS, weights=CORNERS, samples=4))
