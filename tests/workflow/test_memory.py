import itertools
from functools import partial

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from toys import Roll, Scale, chain, normal


def copies(flow):
    return flow.explain().count(". copy" if flow.mode == "fast_compile" else " stays: ")


def branching(device, mode, time, batch):
    """Brainstorm's example: the input feeds A and B, A and B feed C, and B and C feed D."""
    dense = partial(units.Dense, activation="tanh", batch_axes=2)
    x = device.array(normal(time, batch, 2))
    a, b = dense(x=x, features=3, name="A"), dense(x=x, features=5, name="B")
    ab = units.Concat(inputs=[a.y, b.y])
    c = dense(x=ab.y, features=7, name="C")
    bc = units.Concat(inputs=[b.y, c.y])
    d = dense(x=bc.y, features=11, name="D")
    layers = [a, b, ab, c, bc, d]
    loss = units.MeanSquaredError(x=d.y, targets=normal(time, batch, 11, seed=1))
    backward = units.backpropagate(layers, loss)
    gradients = [unit for unit in backward if not isinstance(unit, units.GradientDescent)]
    flow = accel.Workflow([*layers, loss, *gradients], outputs=[], mode=mode).init()
    flow.run()
    return flow


def test_brainstorms_example_needs_no_copy_and_no_more_memory(device):
    time, batch = 16, 32
    flow, plain = (branching(device, mode, time, batch) for mode in ("fast_run", "fast_compile"))
    parameters = flow.parameters()
    assert list(parameters) == [f"{unit}.{p}" for unit in "ABCD" for p in ("weights", "bias")]
    flow.flat_parameters[...] = np.arange(230)
    starts = [int(array.numpy().flat[0]) for array in parameters.values()]
    assert starts == [0, 6, 9, 19, 24, 80, 87, 219]
    assert (copies(plain), copies(flow)) == (8, 0)
    targets = flow["mean_squared_error"].targets  # the example ends at the gradient of D
    assert flow.nbytes - targets.nbytes <= 4 * (460 + 56 * time * batch)
    np.testing.assert_array_equal(flow.flat_gradients.numpy(), plain.flat_gradients.numpy())
    assert flow.flat_gradients.shape == (230,)
    assert flow.flat_gradients.numpy().all()


def joined(device, widths, groups, rows=3):
    sources = [Roll(x=normal(rows, width, seed=n)) for n, width in enumerate(widths)]
    joins = [units.Concat(inputs=[sources[n].y for n in group]) for group in groups]
    sinks = [Roll(x=join.y) for join in joins]
    flow = accel.Workflow([*sources, *joins, *sinks]).init(device)
    flow.run(times=2)
    for group, sink in zip(groups, sinks, strict=True):
        parts = [np.roll(sources[n].x.numpy(), (-1, -1), (0, 1)) for n in group]
        np.testing.assert_array_equal(sink.y.numpy(), np.roll(np.hstack(parts), (-1, -1), (0, 1)))
    return copies(flow)


@pytest.mark.parametrize(
    ("groups", "left"),
    [
        ([(0, 1), (1, 2)], 0),
        ([(0, 1), (0, 1, 2), (1, 2)], 0),
        ([(1, 2), (0, 1)], 0),
        ([(0, 1), (1, 2), (0, 2)], 2),
        ([(0, 1), (1, 0)], 1),
        ([(0, 0)], 1),
    ],
)
@pytest.mark.parametrize("rows", [1, 3])
def test_concatenation_copies_only_where_no_order_exists(groups, left, rows):
    assert joined("numpy", (2, 1, 4), groups, rows) == left


def test_every_pair_of_concatenations_gives_the_right_values():
    groups = [group for n in (2, 3) for group in itertools.product(range(3), repeat=n)][::3]
    assert {joined("numpy", (2, 2, 1), pair) for pair in itertools.product(groups, repeat=2)} > {0}


def test_two_hundred_overlapping_concatenations_need_no_search():
    assert joined("numpy", [2] * 201, [(n, n + 1) for n in range(200)]) == 0


def test_sources_are_written_straight_into_a_concatenation_that_is_an_output(device):
    a, b = Scale(x=normal(2, 3, 2)), Scale(x=normal(2, 3, 5))
    join = units.Concat(inputs=[a.y, b.y])
    flow = accel.Workflow([a, b, join]).init(device)
    flow.run()
    assert copies(flow) == 0
    np.testing.assert_array_equal(join.y.numpy(), 2 * np.concatenate([a.x, b.x], -1))


def test_an_elided_copy_follows_a_new_input():
    copy, scale = chain(normal(4), [units.Copy, Scale])
    flow = accel.Workflow([copy, scale]).init("numpy")
    assert copies(flow) == 0
    copy.x = np.ones(4, np.float32)
    flow.run()
    assert scale.y.numpy().tolist() == [2] * 4


def test_a_copy_of_state_keeps_the_value_from_before_its_update():
    weights = accel.device("numpy").array(np.ones((1, 2), np.float32))
    copy = units.Copy(x=weights)
    update = units.GradientDescent(weights=weights, dweights=np.ones((1, 2), "f4"), rate=1.0)
    scale = Scale(x=copy.y)
    accel.Workflow([copy, update, scale]).init().run()
    assert scale.y.numpy().tolist() == [[2, 2]]


def test_inference_through_fifty_layers_holds_three_activations(device):
    x = normal(64, 16)
    layers = chain(x, [partial(units.Dense, features=16, activation="tanh")] * 50)
    flow = accel.Workflow(layers).init(device)
    assert flow.nbytes - flow.flat_parameters.nbytes - x.nbytes <= 3 * x.nbytes
    with pytest.raises(accel.StateError, match="computes no gradient"):
        _ = flow.flat_gradients


def test_resizing_keeps_parameters_and_the_views_that_users_hold(device):
    first, last = chain(normal(2, 3), [partial(units.Dense, features=3)] * 2)
    flow = accel.Workflow([first, last]).init(device)
    flow.run()
    flat, row, weights = flow.flat_parameters, last.y[0], first.weights.T
    values, small = flat.numpy(), last.y.numpy()
    first.x = np.tile(first.x.numpy()[::-1], (500, 1))
    flow.run()
    assert last.y.shape == (1000, 3)
    np.testing.assert_array_equal(flat.numpy(), values)
    np.testing.assert_allclose(row.numpy(), small[1], rtol=1e-5)
    flat[...] = 7
    assert (weights.numpy() == 7).all()


def test_workflows_that_share_parameters_keep_each_others_flat_arrays_valid():
    a, b, c = chain(normal(2, 3), [partial(units.Dense, features=3)] * 3)
    inner = accel.Workflow([a, b]).init("numpy")
    held = inner.flat_parameters
    outer = accel.Workflow([inner, c]).init()
    outer.flat_parameters[...] = np.arange(36)
    assert held.numpy().tolist() == list(range(24))
    other = accel.Workflow(
        [units.Dense(x=a.x, features=3, **u.parameters()) for u in (c, a)]
    ).init()
    with pytest.raises(accel.StateError, match="laid out by another workflow"):
        _ = other.flat_parameters


def test_two_workflows_over_the_same_units_each_hide_their_own_arrays():
    a, b = chain(x := normal(3), [Scale] * 2)
    whole, part = accel.Workflow([a, b]).init("numpy"), accel.Workflow([a]).init()
    part.run()
    np.testing.assert_array_equal(a.y.numpy(), 2 * x)
    whole.run()
    np.testing.assert_array_equal(b.y.numpy(), 4 * x)
    with pytest.raises(accel.StateError, match="optimised away"):
        a.y.numpy()
