import gc
import os
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.lang import kernel
from accel_sdk.units import Dense, MeanSquaredError, backpropagate
from units.layers import normal, ran, values

X = normal(3, 2)


def squared(layer, dtype=np.float32):
    return MeanSquaredError(x=layer.y, targets=np.zeros_like(X, dtype))


def assert_descends(layers, losses):
    """One step at a rate of 1 moves each parameter by the slope of the summed losses."""
    forward = accel.Workflow([*layers, *losses]).init("numpy")
    start = {name: array.numpy() for name, array in forward.parameters().items()}
    slopes = {name: np.zeros_like(host) for name, host in start.items()}
    for name, array in forward.parameters().items():
        for at in np.ndindex(array.shape):
            for step in (1e-6, -1e-6):
                array[at] = start[name][at] + step
                forward.run()
                slopes[name][at] += sum(values(loss.loss) for loss in losses) / (2 * step)
            array[at] = start[name][at]
    ran(accel.Workflow([*layers, *losses, *backpropagate(layers, losses, rate=1, decay=0)]))
    for name, array in forward.parameters().items():
        assert start[name] - array.numpy() == pytest.approx(slopes[name], abs=1e-7), name


def test_gradients_add_up_over_branches_shared_weights_and_losses():
    x = np.float64(X)
    first = Dense(x=x, features=2, activation="tanh")
    again = Dense(x=first.y, features=2, weights=first.weights)
    square = units.Multiply(a=again.y, b=again.y)
    skip = units.Add(a=square.y, b=first.y)
    joined = units.Concat(inputs=[skip.y, x, first.y, first.y])
    head = Dense(x=joined.y, features=3, use_bias=False)
    softmax = units.Softmax(x=head.y)
    losses = [
        units.CrossEntropy(x=softmax.y, labels=[2, -1, 0]),
        units.SoftmaxCrossEntropy(x=head.y, labels=[-1, 1, 1]),
        MeanSquaredError(x=softmax.y, targets=np.eye(3)),
        MeanSquaredError(x=again.y, targets=x),
    ]
    assert_descends([first, again, square, skip, joined, head, softmax], losses)


def test_a_decoder_trains_the_weights_that_it_shares():
    x, window = np.float64(normal(2, 5, 5, 1)), {"size": 3, "stride": 2}
    conv = units.Conv2D(x=x, filters=2, activation="sigmoid", **window)
    back = units.ConvTranspose2D(x=conv.y, weights=conv.weights, overlap="mean", **window)
    assert_descends([conv, back], [MeanSquaredError(x=back.y, targets=x)])


@kernel
def moments(x, gain, mean, spread):
    mean[:] = (gain * x).mean(1)
    spread[...] = np.tanh(gain * x - mean[:, None]) ** 2


@accel.define
class Moments(accel.Unit):
    x: accel.Array = accel.input("B N")
    gain: accel.Array = accel.parameter("N", init=0.7)
    unused: accel.Array = accel.parameter(lambda unit: None)
    mean: accel.Array = accel.output("B")
    spread: accel.Array = accel.output("B N")

    def steps(self):
        yield moments.bind(self.x, self.gain, self.mean, self.spread)


@kernel
def quartic(x, loss):
    loss[()] = (x**4).sum()


@accel.define
class Quartic(accel.Unit):
    x: accel.Array = accel.input("...")
    loss: accel.Array = accel.output("")

    def steps(self):
        yield quartic.bind(self.x, self.loss)


def test_units_without_a_backward_are_layers_and_losses():
    first = Dense(x=np.float64(X), features=2, activation="tanh")
    both = Moments(x=first.y)
    again = Moments(x=both.spread, gain=both.gain)
    skip = units.Add(a=again.spread, b=first.y)
    losses = [Quartic(x=both.mean), Quartic(x=first.weights), squared(skip, np.float64)]
    assert_descends([first, accel.Workflow([both, again]), skip], losses)


def test_gradients_pass_through_views():
    first = Dense(x=np.float64(X), features=4, activation="tanh").init("numpy")
    sliced = Dense(x=first.y[::-1, 1::2], features=2)
    turned = Moments(x=first.y.T)
    folded = Dense(x=first.y.reshape(6, 2), features=1)
    ends = turned.mean, folded.y, first.y[0], first.weights[1]
    losses = [squared(sliced, np.float64), *(Quartic(x=end) for end in ends)]
    assert_descends([first, sliced, turned, folded], losses)


def test_a_transposed_parameter_is_updated_once_with_its_original():
    def trained(is_view):
        first = Dense(x=np.float64(X), features=3, use_bias=False).init("numpy")
        first.weights[...] = normal(*first.weights.shape)
        tied = first.weights.T if is_view else first.weights
        back = Dense(x=first.y, features=2, weights=tied, transposed=not is_view, use_bias=False)
        loss = squared(back, np.float64)
        ran(accel.Workflow([first, back, loss, *backpropagate([first, back], loss, units.Adam)]))
        return first.weights.numpy()

    assert trained(True) == pytest.approx(trained(False))


@pytest.mark.parametrize("is_view", [False, True])
def test_weights_that_a_layer_computes_pass_their_gradient_on(is_view):
    maker = Dense(x=np.float64(normal(2, 3)), features=2, use_bias=False).init("numpy")
    made = maker.y.T if is_view else maker.y
    user = Dense(x=np.float64(X), features=2, weights=made, use_bias=False)
    start, losses = maker.weights.numpy(), [squared(user, np.float64), Quartic(x=maker.y)]
    more = backpropagate([maker, user], losses, rate=1, decay=0)
    ran(accel.Workflow([maker, user, *losses, *more]))
    y, x = maker.y.numpy(), np.float64(X)
    by_made = (x @ made.numpy().T).T @ x / len(x)
    slope = (4 * y**3 + (by_made.T if is_view else by_made)).T @ maker.x.numpy()
    assert y == pytest.approx(maker.x.numpy() @ start.T)
    assert start - maker.weights.numpy() == pytest.approx(slope)


def test_what_a_hand_written_gradient_leaves_out_is_derived():
    x = np.float64(X)
    first = Dense(x=x, features=2)
    scaled = units.Normalize(x=np.float64(normal(4, 3, 2)), mean=first.y, scale=first.y)
    error = squared(first, np.float64)
    assert_descends([first, scaled, error], [Quartic(x=scaled.y), Quartic(x=error.loss)])


@accel.define
class Halves(accel.Unit):
    inputs: list[accel.Array] = accel.input("B N", many=True)
    parts: tuple[accel.Array, ...] = accel.output(
        lambda unit: [array.shape for array in unit.inputs], each="inputs"
    )

    def steps(self):
        return map(accel.copy.bind, self.inputs[::-1], self.parts)


def test_lists_of_inputs_and_of_outputs_may_be_used_in_part():
    first = Dense(x=np.float64(X), features=2)
    swapped = Halves(inputs=[first.y, np.float64(X), first.y])
    assert_descends([first, swapped], [Quartic(x=swapped.parts[0])])


def test_a_loss_of_ones_own_stays_readable_and_falls(device):
    layer = Moments(x=np.float32([[2, 0], [-1, 2]]))
    loss = Quartic(x=layer.spread)
    flow = ran(accel.Workflow([layer, loss, *backpropagate([layer], loss, rate=0.5)]), device)
    first = float(loss.loss)
    assert layer.mean.numpy() == pytest.approx([0.7, 0.35], rel=1e-5)
    flow.run(20)
    assert float(loss.loss) < first / 2


def test_nothing_is_computed_for_what_comes_before_the_first_parameter():
    copy = units.Copy(x=X)
    dense = Dense(x=copy.y, features=2, transposed=True)
    gradient, update = backpropagate([copy, dense], squared(dense), momentum=0.5)
    assert not gradient.need_dx
    assert (update.weights, update.bias) == (dense.weights, dense.bias)
    assert (update.momentum, update.transposed) == (0.5, True)


def test_a_bias_beside_shared_weights_keeps_the_bias_settings():
    first = Dense(x=X, features=2)
    second = Dense(x=first.y, features=2, weights=first.weights)
    settings = {"rate": 0.5, "decay": 0.1, "bias_momentum": 0.9, "orthogonality": 1}
    update = backpropagate([first, second], squared(second), **settings)[-1]
    assert update.weights is second.bias
    assert (update.rate, update.decay, update.momentum, update.orthogonality) == (0.5, 0, 0.9, 0)


def test_mistakes_that_would_train_wrongly_are_refused():
    first = Dense(x=X, features=2, name="first").init("numpy")
    second = Dense(x=first.y, features=2, name="second")
    third = Dense(x=second.y, features=2)
    blend = units.BlendColumns(x=X, y=first.y)
    softmax, gated = units.Softmax(x=first.y), accel.When([second], flag=np.ones(1))
    wide = accel.device("numpy").zeros((3, 4))
    left, whole = Dense(x=X, features=2, y=wide[:, :2]), Dense(x=wide, features=2)
    for layers, loss, message in [
        ([second, first], squared(second), "list first before second"),
        ([first, first], squared(first), "first is listed twice"),
        ([first], squared(second), "no parameter of these layers has any effect"),
        ([first], units.CrossEntropy(x=first.y), "put a Softmax after first"),
        ([first, softmax], units.SoftmaxCrossEntropy(x=softmax.y), "takes logits"),
        ([left, whole], squared(whole), "give both layers the same view"),
        ([first, blend], squared(blend), "overwrites the `y` of first"),
        ([first, gated], squared(second), "do not pass through When"),
        ([first, third], squared(third), "first.weights would never learn: list every layer"),
        ([first, first.y], squared(first), "each layer must be a unit"),
        ([first], units.AddGradient(dy=first.y), "cannot be a loss"),
    ]:
        with pytest.raises(accel.Error, match=message):
            backpropagate(layers, loss)
    with pytest.raises(accel.ShapeError, match=r"second.y has shape .* a loss is one number"):
        accel.Workflow([first, second, *backpropagate([first], second)]).init()


def convnet(x, labels):
    layers = [units.Conv2D(x=x, filters=2, size=3, stride=2, padding=1, activation="relu")]
    layers.append(units.MaxPool2D(x=layers[-1].y))
    layers.append(units.Dropout(x=layers[-1].y))
    layers.append(Dense(x=layers[-1].y, features=3))
    layers.append(units.Softmax(x=layers[-1].y))
    loss = units.CrossEntropy(x=layers[-1].y, labels=labels)
    return [*layers, loss, *backpropagate(layers, loss, units.Adam)]


def test_an_empty_batch_teaches_nothing(device):
    flow = accel.Workflow(convnet(normal(0, 8, 8, 1), np.zeros(0, int))).init(device)
    before = {name: values(array) for name, array in flow.parameters().items()}
    flow.run()
    assert {name: values(array) for name, array in flow.parameters().items()} == before
    assert (values(flow["cross_entropy"].loss), values(flow["cross_entropy"].seen)) == (0, 0)


def test_squared_error_of_an_empty_batch_leaves_its_tallies():
    loss = ran(MeanSquaredError(x=X[:0], targets=X[:0]))
    found = loss.loss, loss.total_error, loss.largest_error, loss.smallest_error
    assert list(map(values, found)) == [0, 0, 0, np.inf]


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_memory_stays_flat_over_ten_thousand_steps(opencl):
    """With shuffling, a short last batch, and a rate that keeps changing."""
    loader = units.BatchLoader(data=normal(38, 8, 8, 1), targets=np.arange(38) % 3, batch_size=4)
    flow = accel.Workflow([loader, *convnet(loader.y, loader.labels)]).init(opencl)

    def train(epochs):
        for epoch in range(epochs):
            if epoch % 5 == 0:
                flow["adam"].rate = 0.01 / (1 + epoch)
            flow.run(times=loader.batches)
            opencl.synchronize()
        gc.collect()
        return resident(), len(gc.get_objects())

    filled = train(300)  # by now the caches are full: the largest holds 256 epochs' proofs
    memory, objects = np.diff([filled, *(train(200) for _ in range(5))], axis=0).T
    assert values(flow["adam"].runs) == 3000 + 10_000
    assert objects.sum() < 100
    # A leak shows in every stretch of 2,000 steps, while an allocator may take more pages in one.
    assert np.median(memory) < 2000 * 32
