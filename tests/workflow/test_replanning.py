import gc
import tracemalloc

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.lang import kernel, parallel
from accel_sdk.unit.execute.linked_plan import Optimised
from accel_sdk.workflow import Pass, Task
from accel_sdk.workflow.passes import usage
from toys import Roll, Scale, chain, normal, scale


@kernel
def outer(a, b, y):
    for i, j in parallel(y.shape):
        y[i, j] = a[i, 0] * b[j, 0]


@accel.define
class Outer(accel.Unit):
    a: accel.Array = accel.input("A _")
    b: accel.Array = accel.input("B _")
    y: accel.Array = accel.output("A B")

    def steps(self):
        yield outer.bind(self.a, self.b, self.y)


@accel.define
class Halves(accel.Unit):
    """Its two steps write views that are the same, overlap or are apart, as the size has it."""

    x: accel.Array = accel.input("B N")
    y: accel.Array = accel.output("B N")

    def steps(self):
        yield scale.bind(self.x, self.y, 1.0, 0.0)
        yield scale.bind(self.x[:2], self.y[:2], 3.0, 0.0)
        yield scale.bind(self.x[-2:], self.y[-2:], 5.0, 0.0)


def every_pass(first, second, gains):
    """Its first four units take the inputs and the gains. What passes can do depends on both."""
    a, twin, b = (Scale(x=x, gain=g) for x, g in zip([first, first, second], gains, strict=True))
    c = Scale(x=second)
    joined = units.Concat(inputs=[a.y, twin.y])
    left = chain(joined.y, [Roll, Scale, Halves, Scale])
    table = Outer(a=left[-1].y, b=b.y)
    unread, last = Roll(x=table.y), Scale(x=table.y)
    listed = [a, twin, b, c, joined, *left, table, unread, last]
    return accel.Workflow(listed, outputs=[c.y, left[-1].y, last.y])


def results(flow):
    flow.run()
    return [array.numpy() for array in flow.outputs]


SHAPES = st.tuples(st.integers(0, 5), st.sampled_from([3, 3, 3, 1, 2]))
GAINS = st.tuples(*[st.sampled_from([2.0, 2.0, 0.5, -3.0])] * 3)


@settings(max_examples=10)
@given(st.lists(st.tuples(SHAPES, SHAPES, st.lists(GAINS, max_size=4)), min_size=2, max_size=6))
def test_a_workflow_taken_through_sizes_and_settings_equals_a_fresh_one(device, stages):
    flow, gains = None, (2.0, 2.0, 2.0)
    for seed, (*shapes, schedule) in enumerate(stages):
        first, second = (device.array(normal(*shape, seed=seed)) for shape in shapes)
        flow = flow or every_pass(first, second, gains).init()
        for unit, x in zip(flow.units, [first, first, second, second], strict=False):
            unit.x = x
        for gains in schedule or [gains]:  # noqa: B020
            for unit, gain in zip(flow.units, gains, strict=False):
                unit.gain = gain
            fresh = every_pass(first, second, gains).init()
            for actual, expected in zip(results(flow), results(fresh), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)


def network(device, rows, **options):
    hidden = units.Dense(x=normal(rows, 5), features=4, activation="relu")
    scores = units.Dense(x=hidden.y, features=3)
    layers = [hidden, scores, units.Softmax(x=scores.y)]
    loss = units.CrossEntropy(x=layers[-1].y, labels=np.arange(rows) % 3)
    learn = units.backpropagate(layers, loss, rate=0.1, **options)
    return accel.Workflow([*layers, loss, *learn]).init(device)


def optimisers(flow):
    return [unit for unit in flow.units if isinstance(unit, units.GradientDescent)]


def trains_like_a_fresh_clone(flow):
    twin = flow.clone()
    flow.run()
    twin.run()
    return np.array_equal(flow.flat_parameters.numpy(), twin.flat_parameters.numpy())


def test_new_sizes_and_rates_run_no_pass_again(device, monkeypatch):
    flow = network(device, 6, decay=0.0)
    for rows in 7, 9, 6, 20, 7:
        flow["dense"].x, flow["cross_entropy"].labels = normal(rows, 5), np.arange(rows) % 3
        for unit in optimisers(flow):
            unit.rate = 1 / rows
        twin = flow.clone()
        with monkeypatch.context() as patch:
            patch.setattr(Optimised, "of", None)
            flow.run()
        twin.run()
        np.testing.assert_array_equal(flow.flat_parameters.numpy(), twin.flat_parameters.numpy())


def test_updates_that_agreed_by_coincidence_part_when_a_setting_changes(cpu):
    flow = network(cpu, 6, decay=0.0, bias_decay=None)
    optimisers(flow)[0].l1 = 0.5  # which has no effect without decay
    flow = flow.clone()
    for unit in optimisers(flow):
        unit.decay = 0.25
    assert trains_like_a_fresh_clone(flow)


@kernel
def shrink(weights, amount, limit):
    for i in parallel(min(limit, len(weights))):
        weights[i] -= amount / len(weights)


@accel.define
class Shrink(accel.Unit):
    amount: float = 0.0
    limit: int = 100
    weights: accel.Array = accel.parameter("3")

    def steps(self):
        yield shrink.bind(self.weights, self.amount, self.limit)


def test_an_update_that_depends_on_its_array_s_length_keeps_to_that_length(cpu):
    flow = accel.Workflow([Shrink(), Shrink()]).init(cpu)
    for unit in flow.units:
        unit.amount, unit.limit = 6.0, 2
    flow.run()
    assert flow.flat_parameters.numpy().tolist() == [-2, -2, 0] * 2


@pytest.mark.parametrize("change", ["setting", "size"])
def test_a_change_is_taken_after_another_workflow_has_hidden_an_array(cpu, change):
    a, b = Scale(x=normal(3, 2)), Scale(x=normal(4, 2))
    c, table = Scale(x=a.y), Outer(a=a.y, b=b.y)
    keeping = accel.Workflow([a, b, c, table], outputs=[a.y, c.y, table.y]).init(cpu)
    hiding = accel.Workflow([a, c]).init(cpu)
    hiding.run()
    if change == "setting":
        c.gain = 3.0
    else:
        b.x = normal(5, 2)
    first, scaled, product = results(keeping)
    np.testing.assert_array_equal(scaled, first * c.gain)
    np.testing.assert_array_equal(product, np.outer(first[:, 0], 2 * b.x.numpy()[:, 0]))


def by_length(plan):
    """Gives each step its array's length for a gain."""
    steps = (t.step.given({"gain": float(len(t.step.arguments["x"]))}) for t in plan.tasks)
    return [Task(step, task.units) for step, task in zip(steps, plan.tasks, strict=True)]


def after_one_of_ours(plan):
    plan = accel.Mode.named("fast_run").passes()[0].rewrite(plan)
    return attrs.evolve(plan, tasks=tuple(by_length(plan)))


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda plan: attrs.evolve(plan, tasks=tuple(by_length(plan))),
        lambda plan: usage.revised(plan, by_length(plan), ()),
        after_one_of_ours,
    ],
)
def test_a_plugin_s_pass_sees_every_new_size(plug, rewrite):
    plug(accel_passes=lambda: [Pass("by_length", rewrite, "fast_run")])
    unit = Scale(x=np.ones(2))
    flow = accel.Workflow([unit], outputs=[unit.y]).init("numpy")
    for size in 2, 3, 5:
        unit.x = np.ones(size)
        assert results(flow)[0].tolist() == [size] * size


def test_remembered_plans_keep_no_buffer_that_has_been_outgrown():
    x = accel.device("numpy").array(normal(1100, 256))
    first, *rest = chain(x[:1000], [Scale, Roll, Roll])
    flow = accel.Workflow([first, *rest], mode="fast_compile").init()
    tracemalloc.start()
    try:
        for rows in range(1001, 1021):
            first.x = x[:rows]
            flow.run()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * flow.nbytes
