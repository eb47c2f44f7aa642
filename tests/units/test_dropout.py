import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import Dropout
from units.layers import ran, values

ONES = np.ones((100, 100), np.float32)


def test_it_drops_at_its_rate_and_the_gradient_takes_the_same_way():
    unit = ran(Dropout(x=ONES, rate=0.75))
    assert set(unit.y.numpy().flat) == {0, 4}
    assert unit.mask.numpy().mean() == pytest.approx(0.25, abs=0.02)
    assert values(ran(unit.backward(ONES)).dx) == values(unit.y)


def test_masks_are_the_same_on_every_device_and_a_clone_carries_on(device):
    unit = ran(Dropout(x=ONES))
    first, twin = unit.mask.numpy(), unit.clone(device)
    unit.run()
    twin.run()
    assert values(twin.mask) == values(unit.mask)
    assert (unit.mask.numpy() == first).mean() == pytest.approx(0.5, abs=0.02)


def test_neighbouring_seeds_are_not_one_stream_a_run_apart():
    first, second = ran(Dropout(x=ONES, seed=1), times=2), ran(Dropout(x=ONES, seed=2))
    assert (first.mask.numpy() == second.mask.numpy()).mean() == pytest.approx(0.5, abs=0.02)


def test_two_layers_of_a_workflow_differ():
    pair = [Dropout(x=ONES), Dropout(x=ONES)]
    ran(accel.Workflow(pair))
    assert values(pair[0].y) != values(pair[1].y)


def test_evaluation_passes_everything_and_draws_nothing():
    unit = ran(Dropout(x=ONES))
    back = unit.backward(ONES)
    unit.training = False
    unit.run()
    assert values(unit.y) == values(ran(back).dx) == ONES.tolist()
    assert values(unit.runs) == 1


def test_shards_draw_the_rows_of_the_whole_batch():
    whole = ran(Dropout(x=ONES), times=2).mask
    for rank in range(3):
        assert values(ran(Dropout(x=ONES[rank::3], shard=(rank, 3)), times=2).mask) == values(
            whole[rank::3]
        )


def test_a_rank_is_below_the_number_of_ranks():
    with pytest.raises(accel.UsageError, match=r"`shard` takes \(rank, ranks\)"):
        Dropout(shard=(2, 2))


def test_a_rate_of_one_drops_even_infinity():
    assert values(ran(Dropout(x=np.float32([np.inf, np.nan]), rate=1)).y) == [0, 0]


@pytest.mark.parametrize("rate", [-0.1, 1.5, float("nan")])
def test_a_rate_is_a_probability(rate):
    with pytest.raises(accel.UsageError, match="rate"):
        Dropout(rate=rate)
