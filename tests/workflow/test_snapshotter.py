import math

import numpy as np
import pytest

import accel_sdk as accel
from networks import bits, network, parts


def training(folder, **settings):
    saver = accel.Snapshotter(path=folder / "mlp.safetensors", **settings)
    return accel.Workflow([*parts(), saver]).init("numpy"), saver


def watching(folder, values, **settings):
    """The values of `watch` that were saved."""
    score = accel.device("numpy").zeros(())
    saver = accel.Snapshotter(path=folder / "best", watch=score, keep=99, **settings)
    flow, saved = accel.Workflow([saver]).init(), []
    saver.resume()
    for score[...] in values:
        count = len(saver.files)
        flow.run()
        saved += [saver.best] * (len(saver.files) - count)
    return saved


def test_it_saves_by_interval_and_keeps_the_last_few(tmp_path):
    flow, saver = training(tmp_path, every=2, keep=2)
    flow.run(9)
    assert [file.name for file in saver.files] == [f"mlp-00000{n}.safetensors" for n in (3, 4)]
    assert sorted(tmp_path.iterdir()) == saver.files
    for file, runs in zip(saver.files, (6, 8), strict=True):
        (plain := network()).load(file)
        assert bits(plain) == bits(network(runs=runs))


def test_it_removes_no_file_but_its_own(tmp_path):
    names = "mlp.safetensors", "mlp-1.safetensors", "mlp-000001.txt", "xmlp-000001.safetensors"
    for name in names:
        (tmp_path / name).touch()
    training(tmp_path, keep=1)[0].run(3)
    assert {file.name for file in tmp_path.iterdir()} == {*names, "mlp-000003.safetensors"}


def test_it_resumes_from_the_newest(tmp_path):
    flow, saver = training(tmp_path / "new", every=4)
    assert not saver.resume()
    flow.run(10)
    flow, saver = training(tmp_path / "new", every=4)
    assert saver.resume()
    assert saver.runs == 8
    flow.run(4)
    assert bits(flow) == bits(network(runs=12))
    assert len(saver.files) == 3


def test_it_saves_on_improvement(tmp_path):
    values = math.nan, 5, 6, 5, 3, math.nan, 4, 9
    assert watching(tmp_path / "lower", values) == [5, 3]
    assert watching(tmp_path / "higher", values, better="higher") == [5, 6, 9]
    assert watching(tmp_path / "sparse", [1, 8, 0, 9, 0, 7], every=2) == [8, 7]


def test_the_best_value_survives_a_restart(tmp_path):
    watching(tmp_path, [5, 3])
    assert watching(tmp_path, [4, 2]) == [2]


def test_it_watches_a_loss(device, tmp_path):
    units = parts()
    loss = next(unit for unit in units if unit.name == "loss").loss
    saver = accel.Snapshotter(path=tmp_path / "mlp", watch=loss)
    flow, losses = accel.Workflow([*units, saver]).init(device), []
    for _ in range(6):
        flow.run()
        losses.append(loss.numpy())
    assert saver.best == min(losses)


def test_a_failed_save_removes_nothing(tmp_path, monkeypatch):
    flow, saver = training(tmp_path, keep=1)
    flow.run()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(accel.FileError, match="No space"):
        flow.run()
    assert [file.name for file in saver.files] == ["mlp-000001.safetensors"]


def test_a_clones_snapshotter_saves_the_clone(tmp_path):
    flow, saver = training(tmp_path)
    flow.clone().run(2)
    (plain := network()).load(saver.files[-1])
    assert bits(plain) == bits(network(runs=2))


def test_misuse_is_refused_at_init(tmp_path):
    with pytest.raises(accel.StateError, match="list it in one"):
        accel.Snapshotter(path=tmp_path / "a").init("numpy")
    with pytest.raises(accel.UsageError, match=r"before fc1\.weights has changed.*list it last"):
        accel.Workflow([accel.Snapshotter(path=tmp_path / "a"), *parts()]).init("numpy")
    with pytest.raises(accel.FileError, match="it is a folder"):
        accel.Workflow([accel.Snapshotter(path=tmp_path)]).init("numpy")
    with pytest.raises(accel.ShapeError, match="watch has shape"):
        accel.Workflow([accel.Snapshotter(path="a", watch=np.ones(2))]).init("numpy")
    with pytest.raises(accel.UsageError, match="keep"):
        accel.Snapshotter(path="a", keep=0)


def test_a_damaged_newest_file_is_refused_and_the_one_before_is_named(tmp_path):
    flow, saver = training(tmp_path)
    flow.run(2)
    saver.files[-1].write_bytes(b"short")
    with pytest.raises(accel.SnapshotError, match=r"resume from .*mlp-000001"):
        saver.resume()
