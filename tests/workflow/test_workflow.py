from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.workflow import Mode, Pass
from toys import Count, Roll, Scale, chain, normal


def test_a_unit_listed_before_its_producer_is_refused_by_name():
    a, b = chain(normal(3), [partial(Scale, name="a"), partial(Scale, name="b")])
    with pytest.raises(accel.UsageError, match="b is listed before a"):
        accel.Workflow([b, a]).init("numpy")
    a.x = b.y
    with pytest.raises(accel.UsageError, match="cycle: a -> b -> a"):
        accel.Workflow([a, b]).init("numpy")


def test_a_unit_listed_twice_is_refused_by_name():
    unit = Scale(x=normal(3), name="again")
    with pytest.raises(accel.UsageError, match="again is listed 2 times"):
        accel.Workflow([unit, accel.Workflow([unit])])


def test_an_output_of_some_other_unit_is_refused():
    with pytest.raises(accel.UsageError, match="at no port of these units"):
        accel.Workflow([Scale(x=normal(3))], outputs=[Scale().y])


def test_nested_workflows_are_planned_as_one(device):
    a, b, c = chain(x := normal(5), [Scale] * 3)
    flow = accel.Workflow([accel.Workflow([a, b], name="inner"), c]).init(device)
    flow.run()
    assert flow.launches == 1
    assert flow["inner.scale_2"] is b
    np.testing.assert_array_equal(c.y.numpy(), 8 * x)


def test_new_scalars_and_inputs_cost_no_replanning_and_shapes_only_once(plug):
    plans = []
    plug(accel_passes=lambda: [Pass("count", lambda plan: plans.append(plan) or plan)])
    a, b = chain(np.float32([1, 2]), [Scale] * 2)
    flow = accel.Workflow([a, b], mode=Mode().including("count")).init("numpy")
    for gain, x in [(3.0, [1, 2]), (4.0, [5, 6]), (5.0, [1]), (6.0, [2, 3]), (7.0, [4])]:
        b.gain, a.x = gain, np.float32(x)
        flow.run()
        assert b.y.numpy().tolist() == [2 * gain * value for value in x]
    assert len(plans) == 2


def test_a_run_that_raises_leaves_the_workflow_usable(device):
    a, b = chain(normal(2, 3), [Scale, units.Softmax])
    loss = units.CrossEntropy(x=b.y, labels=np.int32([0, 3]))
    flow = accel.Workflow([a, b, loss]).init(device)
    flow.run()
    with pytest.raises(IndexError, match="out of range"):
        device.synchronize()
    a.x = normal(4, 3)
    with pytest.raises(accel.ShapeError, match="labels"):
        flow.run()
    a.x, loss.labels = np.zeros((4, 3), np.float32), np.int32([0, 1, 2, 0])
    flow.run()
    assert loss.loss.numpy() == pytest.approx(np.log(3))


def test_host_work_sees_its_inputs_and_its_resized_outputs_are_followed(device):
    @accel.define
    class Head(accel.Unit):
        x: accel.Array = accel.input("N")
        y: accel.Array = accel.output("N")

        def on_run(self):
            positive = self.x.numpy()[self.x.numpy() > 0]
            self.resize(y=positive.shape)
            self.y[...] = positive

    listed = chain(np.float32([1, -1, 2]), [Scale, Head, Scale, Scale])
    accel.Workflow(listed).init(device).run()
    assert listed[-1].y.numpy().tolist() == [8, 16]


def test_until_repeats_its_body_and_when_runs_it_only_if_told(device):
    inner, outer, gated = Count(goal=4), Count(goal=2), Count(name="gated")
    loop = accel.Until([inner], flag=inner.done)
    flow = accel.Workflow([loop, outer, accel.When([gated], flag=outer.done)]).init(device)
    flow.run(times=5)
    assert [int(unit.total.numpy()) for unit in (inner, outer, gated)] == [20, 5, 2]
    assert loop.turns == 4
    loop.limit = 3
    twin = flow.clone()
    twin.run()
    assert twin["until.count"].total.numpy() == 23
    assert inner.total.numpy() == 20


def test_a_flag_has_one_element():
    with pytest.raises(accel.ShapeError, match="must have one element"):
        accel.When([], flag=np.ones(2)).init("numpy")


def test_ten_thousand_units_need_no_recursion():
    listed = chain(np.zeros((1, 1), np.float32), [partial(Scale, gain=1.0, shift=1.0)] * 10_000)
    accel.Workflow(listed).init("numpy").run()
    assert listed[-1].y.numpy() == 10_000


def test_explain_lists_each_launch_with_its_units():
    flow = accel.Workflow(chain(normal(4, 4), [Scale, Scale, Roll]))
    with pytest.raises(accel.StateError, match="call `init` first"):
        flow.explain()
    lines = [line.strip() for line in flow.init("numpy").explain().splitlines()]
    assert lines[:4] == [
        "workflow on numpy:0 (fast_run): 2 launches, 192 bytes",
        "Launches",
        "1. scale (scale, scale_2)",
        "2. roll (roll)",
    ]
    assert "scale_2.y: bytes 0 to 64 of pool 0" in lines


def test_draw_gives_a_picture_in_which_names_stay_text(monkeypatch):
    name = 'a"]; b -> \\N &lt; <größe>'
    flow = accel.Workflow(chain(normal(4, 4), [partial(Scale, name=name), Scale, Roll]))
    assert "u0 -> u1" in flow.draw()
    drawing = flow.init("numpy").draw()
    assert 'u1 -> u2 [label="x\\nfloat32 (4, 4)", style=dashed]' in drawing
    if picture := drawing._repr_mimebundle_().get("image/svg+xml"):
        assert name in ElementTree.fromstring(picture).itertext()
    monkeypatch.setenv("PATH", "")
    assert "Install Graphviz" in drawing._repr_mimebundle_()["text/plain"]
