import pickle

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from units.layers import normal


def network(x=None):
    first = units.Dense(features=4, activation="gelu")
    block = units.Sequential([units.BatchNorm(), units.Dropout(rate=0.3), units.Add(b=first.y)])
    return units.Sequential([first, block, units.Dense(features=3)], x=x)


def evaluated(net, x):
    """The formula of `network`, as it is outside training."""
    state = {key.split(".", key.count(".") - 1)[-1]: a for key, a in net.state_dict().items()}
    hidden = net["dense"].reference(x, state["dense.weights"], state["dense.bias"])["y"]
    normed = (hidden - state["batch_norm.mean"]) / np.sqrt(state["batch_norm.variance"] + 1e-5)
    total = normed * state["batch_norm.weights"] + state["batch_norm.bias"] + hidden
    return total @ state["dense_2.weights"].T + state["dense_2.bias"]


def training(device, **options):
    data = normal(40, 5)
    loader = units.BatchLoader(data=data, targets=data[:, :3].argmax(1), batch_size=10)
    net = network(loader.y)
    loss = units.SoftmaxCrossEntropy(x=net.y, labels=loader.labels)
    learn = units.backpropagate(net, loss, units.Adam, rate=0.05, **options)
    return accel.Workflow([loader, net, loss, *learn]).init(device)


def test_it_links_its_layers_and_nests():
    net = network(normal(2, 5))
    first, block, last = net.units
    assert block.x is first.y is block["batch_norm"].x
    assert block["add"].a is block["dropout"].y
    assert last.x is block.y is block["add"].y
    assert net.y is last.y
    assert net.x is first.x


def test_a_derived_one_evaluates_with_the_parameters_of_the_moment(device):
    flow, x = training(device), normal(10, 5, seed=1)
    net = flow["sequential"]
    tester = net.derive(x=x, training=False).init(device)
    assert net.training
    assert not tester.training
    for _ in range(2):
        flow.run(5)
        before = flow.state_dict()
        tester.run()
        np.testing.assert_allclose(tester.y.numpy(), evaluated(net, x), atol=1e-5)
        np.testing.assert_equal(flow.state_dict(), before)


def test_assigning_training_reaches_every_layer(device):
    net = network(x := normal(6, 5)).init(device)
    net.training = False
    net.run()
    np.testing.assert_allclose(net.y.numpy(), evaluated(net, x), atol=1e-5)


def test_a_new_input_reaches_every_layer_that_read_the_old_one(device):
    x = device.array(np.float32([[-1, 2]]))
    net = units.Sequential([units.Activation(), units.Add(b=x)], x=x).init(device)
    twin = net.derive(x=np.float32([[3, -4]])).init(device)
    net.x = np.float32([[1, -1], [5, 0]])
    net.run(), twin.run()
    assert net.y.numpy().tolist() == [[2, -1], [10, 0]]
    assert twin.y.numpy().tolist() == [[6, -4]]


def test_backward_gives_the_gradients_of_the_input_and_the_parameters(device):
    x, w, dy = normal(2, 3), normal(4, 3, seed=1), normal(2, 4, seed=2)
    layers = [units.Dense(features=4, weights=w), units.Sequential([units.Activation()])]
    net = units.Sequential(layers, x=x)
    gradient = net.backward(dy)
    accel.Workflow([net, gradient], outputs=[net.y, gradient.dx]).init(device).run()
    delta = dy * (net.y.numpy() > 0)
    np.testing.assert_allclose(gradient.dx.numpy(), delta @ w, atol=1e-6)
    np.testing.assert_allclose(gradient.gradients["dense.weights"].numpy(), delta.T @ x, atol=1e-6)


def test_a_schedule_and_clipping_resume_exactly(device, tmp_path):
    def make():
        return training(device, schedule=units.Schedule(length=9, warmup=2), clip=0.5, decay=0.1)

    flow, resumed = make(), make()
    flow.run(5)
    flow.save(tmp_path / "saved")
    resumed.load(tmp_path / "saved")
    twins = resumed, flow.clone(), pickle.loads(pickle.dumps(flow))
    flow.run(4)
    assert 0 < float(flow["schedule"].runs) == 9
    for twin in twins:
        twin.run(4)
        np.testing.assert_equal(twin.state_dict(), flow.state_dict())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: units.Sequential([]), "at least one layer"),
        (
            lambda: units.Sequential([units.Dense(features=1), units.MeanSquaredError()]),
            "cannot be a layer",
        ),
        (lambda: units.Sequential([units.Dense(features=1)]).init(), "needs its input `x`"),
        (lambda: network().derive(units.Dense), "derives only another"),
        (lambda: network().derive(train=False), "no argument `train`: it takes `x`, `training`"),
    ],
)
def test_misuse_names_its_cause(make, message):
    with pytest.raises(accel.Error, match=message):
        make()


def test_a_subclass_is_derived_with_its_settings_and_attributes():
    @accel.define
    class Block(units.Sequential):
        width: int = 3

        def __init__(self, width):
            super().__init__([dense := units.Dense(features=width)], width=width)
            self.dense = dense

    twin = Block(5).derive(x=normal(1, 2))
    assert twin.width == 5
    assert twin.dense is twin.units[0]


def learning(optimizer, **settings):
    layer = units.Dense(x=normal(2, 2), features=2)
    loss = units.MeanSquaredError(x=layer.y, targets=normal(2, 2))
    return accel.Workflow([layer, loss, *units.backpropagate(layer, loss, optimizer, **settings)])


def test_an_optimiser_keeps_a_clip_of_its_own():
    @accel.define
    class Clipping(units.GradientDescent):
        clip: float = 5.0

    assert learning(Clipping, clip=0.5)["clipping"].clip == 0.5


def test_an_optimiser_that_would_ignore_clipping_is_refused():
    @accel.define
    class Copying(units.GradientDescent):
        def steps(self):
            yield accel.copy.bind(self.dweights, self.weights)

    with pytest.raises(accel.UsageError, match="do not read its `gradient_factor`"):
        learning(Copying, clip=0.5).init("numpy")


def test_a_class_in_place_of_a_layer_is_told_to_be_called():
    with pytest.raises(accel.ArgumentError, match=r"make one of it, with Softmax\(\.\.\.\)"):
        units.Sequential([units.Dense(features=2), units.Softmax])
