"""Values and gradients against PyTorch, which computes in float64 from the same float32 data."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import accel_sdk as accel
from accel_sdk import units
from peers.beside_torch import assert_agree, assert_layer_agrees, leaf, pixels, planes

# Image height and width, window, stride, padding.
GEOMETRIES = [
    ((9, 8), (3, 3), (1, 1), ((0, 0), (0, 0))),
    ((11, 12), (3, 4), (2, 3), ((2, 0), (1, 3))),
    ((7, 10), (1, 2), (3, 4), ((0, 1), (3, 0))),
    ((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0))),
    ((1, 1), (3, 2), (2, 1), ((1, 1), (0, 2))),
]
ACTIVATIONS = {
    None: lambda z: z,
    "relu": F.relu,
    "softplus": F.softplus,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "scaled_tanh": lambda z: 1.7159 * torch.tanh(0.6666 * z),
    "gelu": F.gelu,
    "gelu_tanh": lambda z: F.gelu(z, approximate="tanh"),
    "silu": F.silu,
}

batches = pytest.mark.parametrize("batch", [1, 17])
geometries = pytest.mark.parametrize(("image", "size", "stride", "padding"), GEOMETRIES)


@batches
@geometries
def test_convolution(device, draw, batch, image, size, stride, padding):
    def peer(x, weights, bias):
        padded = F.pad(planes(x), (*padding[1], *padding[0]))
        return pixels(F.conv2d(padded, planes(weights), bias, stride)).tanh()

    geometry = {"size": size, "stride": stride, "padding": padding}
    layer = units.Conv2D(x=draw(batch, *image, 3), filters=5, activation="tanh", **geometry)
    assert_layer_agrees(device, draw, layer, peer, "x", "weights", "bias")


@batches
@geometries
@pytest.mark.parametrize("overlap", ["sum", "mean"])
def test_transposed_convolution(device, draw, batch, image, size, stride, padding, overlap):
    (top, bottom), (left, right) = padding

    def paint(x, weights):
        whole = F.conv_transpose2d(planes(x), planes(weights), stride=stride)
        whole = F.pad(whole, (0, stride[1] + right, 0, stride[0] + bottom))
        return pixels(whole[:, :, top : top + image[0], left : left + image[1]])

    def peer(x, weights, bias):
        hits = paint(torch.ones_like(x[..., :1]), torch.ones_like(weights[:1])).clamp(min=1)
        return paint(x, weights) / (hits if overlap == "mean" else 1) + bias

    stops = (np.add(image, np.sum(padding, 1)) - size) // stride + 1
    layer = units.ConvTranspose2D(
        x=draw(batch, *stops, 5),
        weights=draw(5, *size, 3),
        stride=stride,
        padding=padding,
        output_size=image,
        overlap=overlap,
        use_bias=True,
    )
    assert_layer_agrees(device, draw, layer, peer, "x", "weights", "bias")


@batches
@pytest.mark.parametrize(
    ("image", "size", "stride"),
    [((9, 8), 2, None), ((11, 12), (3, 2), (2, 3)), ((6, 5), 3, 1), ((1, 1), 1, None)],
)
@pytest.mark.parametrize(
    ("pool", "function"), [(units.MaxPool2D, F.max_pool2d), (units.AvgPool2D, F.avg_pool2d)]
)
def test_pooling_with_ties(device, draw, batch, image, size, stride, pool, function):
    layer = pool(x=draw(batch, *image, 3).round(), size=size, stride=stride)
    assert_layer_agrees(
        device, draw, layer, lambda x: pixels(function(planes(x), size, stride)), "x"
    )


@batches
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_dense_over_a_sequence(device, draw, batch, activation):
    def peer(*arguments):
        return ACTIVATIONS[activation](F.linear(*arguments))

    layer = units.Dense(x=draw(3, batch, 7), features=4, activation=activation, batch_axes=2)
    assert_layer_agrees(device, draw, layer, peer, "x", "weights", "bias")


@batches
def test_softmax(device, draw, batch):
    assert_layer_agrees(device, draw, units.Softmax(x=draw(batch, 6)), lambda x: x.softmax(-1), "x")


@batches
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_cross_entropy(device, draw, batch, reduction):
    logits, labels = draw(batch, 6), (np.arange(batch) + 3) % 7 - 1
    softmax = units.Softmax(x=logits)
    loss = units.CrossEntropy(x=softmax.y, labels=labels, mean=reduction == "mean")
    accel.Workflow([softmax, loss]).init(device).run()
    x = leaf(logits)
    theirs = F.cross_entropy(x, torch.tensor(labels), ignore_index=-1, reduction=reduction)
    theirs.backward()
    assert_agree(loss.loss, theirs)
    assert_agree(loss.gradient, x.grad)


@batches
@pytest.mark.parametrize("mean", [True, False])
def test_mean_squared_error(device, draw, batch, mean):
    loss = units.MeanSquaredError(x=draw(batch, 4, 3), targets=draw(batch, 4, 3), mean=mean)
    loss.init(device).run()
    x = leaf(loss.x)
    squares = F.mse_loss(x, leaf(loss.targets), reduction="none")
    theirs = squares.sum() / 2 / (batch if mean else 1)
    theirs.backward()
    assert_agree(loss.loss, theirs)
    assert_agree(loss.gradient, x.grad)
    assert_agree(loss.sample_errors, squares.mean((1, 2)).sqrt())


OPTIMIZERS = [
    (units.GradientDescent, torch.optim.SGD, {"momentum": 0.9}),
    (units.Adam, torch.optim.AdamW, {}),
]


@pytest.mark.parametrize(("ours", "theirs", "settings"), OPTIMIZERS)
def test_twenty_updates(device, draw, ours, theirs, settings):
    ports = {"weights": draw(5, 3), "dweights": draw(5, 3), "bias": draw(5), "dbias": draw(5)}
    update = ours(**ports, rate=0.05, decay=0.1, bias_rate=0.2, **settings).init(device)
    weights, bias = leaf(update.weights), leaf(update.bias)
    groups = [{"params": [weights]}, {"params": [bias], "lr": 0.2, "weight_decay": 0}]
    peer = theirs(groups, lr=0.05, weight_decay=0.1, **settings)
    for _ in range(20):
        update.dweights[...], update.dbias[...] = draw(5, 3), draw(5)
        weights.grad, bias.grad = leaf(update.dweights), leaf(update.dbias)
        update.run()
        peer.step()
        assert_agree(update.weights, weights)
        assert_agree(update.bias, bias)


@batches
@pytest.mark.parametrize(("ours", "theirs", "settings"), OPTIMIZERS)
def test_training_a_branched_convnet(device, draw, batch, ours, theirs, settings):
    images, labels = draw(batch, 8, 8, 2), np.arange(batch) % 3
    conv = units.Conv2D(x=images, filters=4, size=3, padding=1, activation="tanh")
    peaks, means = units.MaxPool2D(x=conv.y), units.AvgPool2D(x=conv.y)
    both = units.Concat(inputs=[peaks.y, means.y])
    dense = units.Dense(x=both.y, features=3)
    layers = [conv, peaks, means, both, dense, units.Softmax(x=dense.y)]
    loss = units.CrossEntropy(x=layers[-1].y, labels=labels)
    learn = units.backpropagate(layers, loss, ours, rate=0.01, decay=0, **settings)
    flow = accel.Workflow([*layers, loss, *learn]).init(device)
    parameters = [conv.weights, conv.bias, dense.weights, dense.bias]
    leaves = list(map(leaf, parameters))
    peer = theirs(leaves, lr=0.01, weight_decay=0, **settings)
    for _ in range(3):
        maps = F.conv2d(planes(leaf(images)), planes(leaves[0]), leaves[1], padding=1).tanh()
        pooled = pixels(torch.cat([F.max_pool2d(maps, 2), F.avg_pool2d(maps, 2)], 1))
        error = F.cross_entropy(F.linear(pooled.flatten(1), *leaves[2:]), torch.tensor(labels))
        peer.zero_grad()
        error.backward()
        peer.step()
        flow.run()
        assert_agree(loss.loss, error)
    for array, tensor in zip(parameters, leaves, strict=True):
        assert_agree(array, tensor)
