"""Whatever reads an array that a workflow has left unfilled gets an error, never old values."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from toys import Roll, Scale, scale

OLD, NEW = np.float32([[1, 2]]), np.float32([[5, 6]])


def refused():
    return pytest.raises(accel.StateError, match=r"first\.y was optimised away")


@pytest.fixture
def first(device):
    unit = Scale(name="first", x=OLD).init(device)
    unit.run()
    return unit


@pytest.fixture(params=[Scale, Roll], ids=["fused", "pooled"])
def hide(request, first):
    """Runs `first` on new values, in a workflow that does not keep its output."""
    flows = []

    def run():
        flows[:] = flows or [accel.Workflow([first, request.param(x=first.y)]).init()]
        first.x[...] = NEW
        flows[0].run()

    return run


def by_unit(source):
    unit = units.Copy(x=source).init()
    return unit.run, unit.y


def by_workflow(source):
    copy = units.Copy(x=source)
    last = Scale(x=copy.y, gain=1.0)
    return accel.Workflow([copy, last]).init().run, last.y


def by_step(source):
    out = source.device.empty(source.shape)
    return scale.bind(source, out, 1.0, 0.0), out


def by_repeated_step(source):
    step, out = by_step(source)
    return accel.repeat(2, step), out


def by_view(source):
    return by_unit(source[:, :])


def by_assignment(source):
    view, out = source[...], source.device.empty(source.shape)
    return lambda: out.__setitem__(..., view), out


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize(
    "reader", [by_unit, by_workflow, by_step, by_repeated_step, by_view, by_assignment]
)
def test_an_earlier_reader_is_refused_until_the_array_is_filled_again(first, hide, reader, used):
    read, out = reader(first.y)
    if used:
        read()
    for _ in range(2):
        hide()
        for _ in range(2):
            with refused():
                read()
        first.run()
        read()
        np.testing.assert_array_equal(out.numpy(), 2 * NEW)


def test_planning_to_keep_an_array_does_not_fill_it(first, hide):
    hide()
    keeper = accel.Workflow([first]).init()
    read, out = by_step(first.y)  # binding is in order, as the keeper may run first
    for attempt in (read, first.y.numpy, by_unit(first.y)[0]):
        with refused():
            attempt()
    keeper.run()
    read()
    np.testing.assert_array_equal(out.numpy(), 2 * NEW)


@pytest.mark.parametrize("mode", ["r", "rw"])
def test_a_mapping_shows_no_old_values(first, hide, mode):
    hide()
    first.init()
    with refused(), first.y.map(mode):
        pass


def test_a_workflow_hides_an_array_again_after_its_unit_was_planned_anew(first, hide):
    hide(), hide(), hide()
    first.init().run()
    hide()
    with refused():
        first.y.numpy()


def test_writing_a_part_does_not_make_the_rest_fresh(first, hide):
    part = units.Copy(x=OLD[:, :1], y=first.y[:, :1]).init()
    hide()
    part.run()
    with refused():
        first.y.numpy()


def test_a_clone_must_be_given_the_input_that_was_optimised_away(first, hide):
    watcher = units.Copy(x=first.y).init()
    hide()
    twin = watcher.clone()
    with refused():
        twin.run()
    twin.x[...] = NEW
    twin.run()
    np.testing.assert_array_equal(twin.y.numpy(), NEW)


def test_an_array_that_another_library_has_taken_since_is_filled():
    first = Scale(x=OLD)
    flow = accel.Workflow([first, Scale(x=first.y)]).init("numpy")
    flow.run()
    first.init()
    shared = np.from_dlpack(first.y)
    first.x[...] = NEW
    flow.run()
    np.testing.assert_array_equal(shared, 2 * NEW)


def test_workflows_that_take_turns_to_hide_an_array_relink_nothing(first, hide):
    hide()
    epoch = first.device.epoch
    for _ in range(3):
        first.run()
        hide()
    assert first.device.epoch == epoch
