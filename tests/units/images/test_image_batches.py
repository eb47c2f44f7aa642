"""Order, parts, resuming and threads."""

import gc
import pickle
import threading

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import Copy, ImageLoader
from accel_sdk.units.images.framing import Framing

AUGMENTED = {"crop": (3, 3), "mirror": "random", "rotations": (0, 0.3), "batch_size": 4}


@pytest.fixture
def make(save, noise, tmp_path):
    """Loaders of 7 images, whose first pixel is their number. Those from 5 on are of class b."""
    for n in range(7):
        pixels = noise(5, 5)
        pixels[0, 0] = n
        save(f"{'ab'[n // 5]}/{n}.png", pixels)
    return lambda **settings: ImageLoader(folder=tmp_path, **settings).init("numpy")


def batches(loader, count, port="y"):
    found = []
    for _ in range(count):
        loader.run()
        found.append(getattr(loader, port).numpy())
    return found


def test_each_epoch_gives_every_image_once_with_its_label(make, tmp_path, device):
    loader = ImageLoader(folder=tmp_path, batch_size=3)
    copy = Copy(x=loader.y)
    flow = accel.Workflow([loader, copy]).init(device)
    orders = [[], []]
    for order in orders:
        for size in (3, 3, 1):
            flow.run()
            indices = loader.indices.numpy()
            assert len(indices) == size
            np.testing.assert_array_equal(copy.y.numpy()[:, 0, 0, 0], indices)
            np.testing.assert_array_equal(loader.labels.numpy(), indices // 5)
            order += indices.tolist()
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(7))
    assert orders[0] != orders[1]
    assert (loader.batches, loader.epoch, loader.position) == (3, 2, 0)


def test_shuffle_limit_freezes_the_order(make):
    first, second, third = (o.tolist() for o in batches(make(shuffle_limit=2), 3, "indices"))
    assert first != second == third


def test_parts_share_no_image_and_keep_every_class(make):
    training = make(validation_ratio=0.2, seed=1)
    validation = make(validation_ratio=0.2, part="validation", name="other")
    assert sorted(training.files + validation.files) == make().files
    assert batches(validation, 1, "labels")[0].tolist() == [0, 1]
    assert sorted(batches(training, 1, "labels")[0]) == [0, 0, 0, 0, 1]
    assert (training.shuffle, validation.shuffle) == (True, False)


def test_impossible_parts_are_refused(make, save):
    with pytest.raises(accel.ArgumentError, match="needs a `validation_ratio`"):
        make(part="validation")
    save("c/only.png", np.zeros((5, 5)))
    with pytest.raises(accel.UsageError, match="'c' has one image"):
        make(validation_ratio=0.5)


def test_threads_and_batch_size_change_no_sample(make):
    wanted = np.concatenate(batches(make(**AUGMENTED, workers=1, prefetch=0), 8))
    others = AUGMENTED | {"batch_size": 7, "workers": 3, "prefetch": 5}
    np.testing.assert_array_equal(np.concatenate(batches(make(**others), 4)), wanted)


def test_every_kind_of_copy_resumes_in_the_middle_of_an_epoch(make, tmp_path):
    loader, restored, placed = (make(**AUGMENTED, normalization="mean_disp") for _ in range(3))
    batches(loader, 5)
    batches(placed, 1)  # it has decoded ahead from the wrong place
    placed.epoch, placed.position = 1, 4
    loader.save(tmp_path / "loader.safetensors")
    restored.load(tmp_path / "loader.safetensors")
    copies = restored, placed, loader.clone(), pickle.loads(pickle.dumps(loader))
    wanted = batches(loader, 4)
    for copy in copies:
        np.testing.assert_equal(batches(copy, 4), wanted)


def test_a_snapshot_outlives_a_move_of_the_folder(make, tmp_path):
    loader = make(batch_size=2)
    loader.folder = str(tmp_path)
    loader.run()
    loader.save(tmp_path / "loader.safetensors")
    (moved := tmp_path / ".moved").mkdir()
    for name in "ab":
        (tmp_path / name).rename(moved / name)
    loader = ImageLoader(folder=str(moved), batch_size=2).init("numpy")
    loader.load(tmp_path / "loader.safetensors")
    loader.run()
    assert loader.position == 4


def test_shards_deal_out_each_batch(make):
    whole = batches(make(**AUGMENTED), 5)
    for rank in range(3):  # the fourth batch has 2 samples, so none for the last rank
        shares = batches(make(**AUGMENTED, shard=(rank, 3)), 5)
        np.testing.assert_equal(shares, [batch[rank::3] for batch in whole])


def test_new_settings_take_effect_at_the_next_run(make):
    loader = make(batch_size=2, shuffle=False)
    loader.run()
    loader.scale, loader.color_space, loader.batch_size = (3, 4), "GRAY", 5
    wanted = batches(make(scale=(3, 4), color_space="GRAY", shuffle=False), 1)[0][2:]
    np.testing.assert_array_equal(batches(loader, 1)[0], wanted, strict=True)


def test_worker_threads_decode_ahead_and_end_with_the_loader(make, monkeypatch):
    cut, threads, ahead = Framing.cut, set(), threading.Event()

    def watched(framing, sample):
        threads.add(threading.current_thread())
        if sample.number == 5:
            ahead.set()
        return cut(framing, sample)

    monkeypatch.setattr(Framing, "cut", watched)
    loader = make(batch_size=2, shuffle=False, prefetch=2)
    loader.run()
    assert ahead.wait(60)
    assert threading.current_thread() not in threads
    del loader
    gc.collect()
    for thread in list(threads):
        thread.join(60)
        assert not thread.is_alive()
