import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_unit
from accel_sdk.units import BatchLoader


def loader(count, device="numpy", **settings):
    data = np.arange(count * 6, dtype=np.float32).reshape(count, 2, 3)
    return BatchLoader(data=data, targets=-np.arange(count), **settings).init(device)


def batches(unit, runs=None):
    found = []
    for _ in range(unit.batches if runs is None else runs):
        unit.run()
        found.append(unit.indices.numpy().tolist())
        np.testing.assert_array_equal(unit.y, unit.data.numpy()[found[-1]], strict=True)
        np.testing.assert_array_equal(unit.labels, unit.targets.numpy()[found[-1]], strict=True)
    return found


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17, 64, 65, 1000])
def test_each_epoch_visits_every_sample_once(count):
    unit = loader(count, batch_size=max(count // 3, 1) + 1)
    for epoch in 1, 2:
        assert sorted(np.concatenate(batches(unit))) == list(range(count))
        assert (unit.epoch, unit.position) == (epoch, 0)


def test_without_shuffling_the_order_is_the_datas_and_the_last_batch_is_short(device):
    unit = loader(7, device, batch_size=3, shuffle=False)
    assert batches(unit, 4) == [[0, 1, 2], [3, 4, 5], [6], [0, 1, 2]]


def test_the_order_is_the_references_on_every_device(device):
    unit = loader(23, device, batch_size=10, shard=(1, 2))
    for _ in range(7):
        wanted = unit.reference(unit.data.numpy())["indices"].tolist()
        assert batches(unit, 1) == [wanted]


def test_the_order_never_changes_between_releases():
    assert batches(loader(10, batch_size=10, seed=1)) == [[0, 7, 5, 8, 4, 1, 2, 6, 3, 9]]


def test_epochs_names_and_seeds_give_other_orders():
    first = loader(50)
    others = loader(50, name="other"), loader(50, seed=1), loader(50, seed=2)
    assert len({str(batches(unit)) for unit in (first, first, *others)}) == 5


def test_every_sample_is_as_likely_at_every_place():
    unit, counts = loader(5), np.zeros((5, 5))
    for unit.epoch in range(500):
        counts[range(5), unit.reference(np.arange(5))["indices"]] += 1
    chi_square = ((counts - 100) ** 2 / 100).sum() * 4 / 5  # rows and columns have fixed sums
    assert chi_square < 39.3  # the 99.9% point for 16 degrees of freedom


def test_setting_the_position_resumes(device):
    straight, resumed = (loader(20, device, batch_size=6) for _ in range(2))
    batches(straight, 6)
    resumed.epoch, resumed.position = 1, 12
    assert batches(resumed, 4) == batches(straight, 4)


def test_a_new_batch_size_goes_on_from_the_same_place():
    unit = loader(10, batch_size=2, shuffle=False)
    batches(unit, 2)
    unit.batch_size = 5
    assert batches(unit, 3) == [[4, 5, 6, 7, 8], [9], [0, 1, 2, 3, 4]]


def test_new_data_takes_effect_at_the_next_run():
    unit = loader(4, batch_size=5, shuffle=False)
    batches(unit)
    unit.data, unit.targets = np.ones((6, 2), np.uint8), np.eye(6)
    assert batches(unit) == [[0, 1, 2, 3, 4], [5]]


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_shards_deal_out_each_batch(ranks):
    whole = batches(loader(11, batch_size=5), 6)
    for rank in range(ranks):
        shard = loader(11, batch_size=5, shard=(rank, ranks))
        assert batches(shard, 6) == [batch[rank::ranks] for batch in whole]


def test_no_samples_give_empty_batches():
    assert batches(loader(0), 2) == [[], []]


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), (0,), (0.0, 1)])
def test_an_impossible_shard_is_refused(shard):
    with pytest.raises(accel.UsageError, match="0 <= rank < ranks"):
        loader(4, shard=shard)


@pytest.mark.parametrize(
    ("name", "value"), [("position", 4), ("position", -1), ("position", 1.5), ("epoch", -1)]
)
def test_an_impossible_place_is_refused(name, value):
    with pytest.raises(accel.Error, match=name):
        loader(4, **{name: value}).run()


def test_targets_must_be_as_many_as_the_data():
    with pytest.raises(accel.ShapeError, match=r"targets has shape \(3,\), but must have \(4,\)"):
        BatchLoader(data=np.ones((4, 2)), targets=np.arange(3)).init("numpy")


def test_it_conforms(device):
    check_unit(BatchLoader, device=device, forms=4 if device.backend == "numpy" else 1)
