import types

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import BatchLoader, Mirror

DATA = np.arange(10, dtype=np.float32).reshape(5, 2)


def mirrored_loader():
    loader = BatchLoader(data=DATA, targets=np.arange(5), batch_size=3, shuffle=False)
    return loader, Mirror(inputs=[loader.y, loader.labels], settings={loader: ["position"]})


def test_the_copy_stays_while_the_loader_works_ahead_and_follows_a_short_batch(device):
    loader, mirror = mirrored_loader()
    y, labels = mirror.outputs
    loader.init(device).run()
    mirror.init(device).run()
    loader.run()
    np.testing.assert_array_equal(y.numpy(), DATA[:3], strict=True)
    np.testing.assert_array_equal(labels.numpy(), np.arange(3), strict=True)
    assert (mirror.values, loader.position) == ({"position": 3}, 0)
    mirror.run()
    np.testing.assert_array_equal(y.numpy(), DATA[3:])
    assert mirror.values == {"position": 0}


def test_in_a_cloned_workflow_it_follows_the_cloned_loader():
    flow = accel.Workflow(mirrored_loader()).init("numpy")
    twin = flow.clone()
    twin.run()
    assert twin["mirror"].outputs[1].numpy().tolist() == [0, 1, 2]
    assert (twin["mirror"].values, flow["mirror"].values) == ({"position": 3}, {"position": 0})


@pytest.mark.parametrize(
    ("first", "second"),
    [([[1]], [[2], 3]), ({"a": 1}, {"b": 2}), ({1}, {2}), (np.zeros(2), np.ones(2))],
)
def test_containers_are_refreshed_in_place(first, second):
    source = accel.Unit()
    source.notes = first
    mirror = Mirror(inputs=[DATA], settings={source: ["notes"]}).init("numpy")
    held, source.notes = mirror.values["notes"], second
    np.testing.assert_equal(held, first)
    mirror.run()
    assert mirror.values["notes"] is held
    assert held is not second
    np.testing.assert_equal(held, second)


def test_other_values_are_copied_deeply():
    source = accel.Unit()
    source.notes = types.SimpleNamespace(seen=[1])
    mirror = Mirror(inputs=[DATA], settings={source: ["notes"]}).init("numpy")
    source.notes.seen.append(2)
    assert mirror.values["notes"].seen == [1]
    mirror.run()
    assert mirror.values["notes"].seen == [1, 2]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("epoch", "lists of names"),
        (["epohc"], "BatchLoader has no `epohc`"),
        (["y"], "list it in `inputs`"),
        (["epoch", "epoch"], "mirrored twice"),
    ],
)
def test_bad_names_are_refused(names, message):
    with pytest.raises(accel.Error, match=message):
        Mirror(inputs=[DATA], settings={BatchLoader(data=DATA): names})
