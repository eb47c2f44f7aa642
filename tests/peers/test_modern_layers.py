"""The layers of transformers and residual networks, and what steers training, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.optim import lr_scheduler

import accel_sdk as accel
from accel_sdk import units
from peers.beside_torch import assert_agree, assert_layer_agrees, leaf, pixels, planes

shapes = pytest.mark.parametrize("shape", [(4, 3), (2, 5, 70)])


@shapes
def test_layer_norm(device, draw, shape):
    def peer(x, weights, bias):
        return F.layer_norm(x, shape[-1:], weights, bias, 0.01)

    layer = units.LayerNorm(
        x=draw(*shape) + 3, weights=draw(shape[-1]), bias=draw(shape[-1]), epsilon=0.01
    )
    assert_layer_agrees(device, draw, layer, peer, "x", "weights", "bias")


@shapes
def test_rms_norm(device, draw, shape):
    layer = units.RMSNorm(x=draw(*shape), weights=draw(shape[-1]), epsilon=0.01)
    assert_layer_agrees(
        device, draw, layer, lambda x, w: F.rms_norm(x, shape[-1:], w, 0.01), "x", "weights"
    )


@shapes
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(device, draw, shape, training):
    state = {"mean": draw(shape[-1]), "variance": draw(shape[-1]) ** 2 + 1}
    mean, variance = (leaf(each).detach() for each in state.values())

    def peer(x, weights, bias):
        return F.batch_norm(x.movedim(-1, 1), mean, variance, weights, bias, training).movedim(
            1, -1
        )

    layer = units.BatchNorm(x=draw(*shape) + 3, weights=draw(shape[-1]), training=training, **state)
    assert_layer_agrees(device, draw, layer, peer, "x", "weights", "bias")
    assert_agree(layer.mean, mean)
    assert_agree(layer.variance, variance)


def test_embedding(device, draw):
    ids = np.array([[1, 4, 1], [0, 1, 4]])
    layer = units.Embedding(x=ids, weights=draw(6, 20))
    assert_layer_agrees(device, draw, layer, lambda w: F.embedding(torch.tensor(ids), w), "weights")


@pytest.mark.parametrize(
    ("queries", "keys", "kind"),
    [(5, 5, None), (131, 131, "causal"), (259, 40, "padding"), (7, 20, "added"), (3, 9, "causal")],
)
def test_attention(device, draw, queries, keys, kind):
    padding = np.arange(keys) < np.array([keys - 3, 0]).reshape(2, 1, 1, 1)
    mask = {"padding": padding, "added": draw(3, queries, keys)}.get(kind)

    def peer(q, k, v, added=None):
        own = torch.tensor(mask) if kind == "padding" else added
        return F.scaled_dot_product_attention(q, k, v, own, is_causal=kind == "causal")

    q, k, v = draw(2, 3, queries, 16), draw(2, 3, keys, 16), draw(2, 3, keys, 20)
    layer = units.Attention(q=q, k=k, v=v, mask=mask, causal=kind == "causal")
    assert_layer_agrees(device, draw, layer, peer, "q", "k", "v", *["mask"] * (kind == "added"))


@pytest.mark.parametrize(("a", "b"), [((4, 3), (3,)), ((4, 1), (2, 1, 5)), ((), (2, 3))])
@pytest.mark.parametrize(("cls", "peer"), [(units.Add, torch.add), (units.Multiply, torch.mul)])
def test_broadcasting(device, draw, a, b, cls, peer):
    assert_layer_agrees(device, draw, cls(a=np.asarray(draw(*a)), b=draw(*b)), peer, "a", "b")


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "dilation", "stride"),
    [(3, 5, 1, (2, 3), 1), (6, 40, 2, 1, 2), (20, 20, 20, 2, 1), (4, 8, 4, 1, (2, 1))],
)
def test_grouped_and_dilated_convolution(device, draw, channels, filters, groups, dilation, stride):
    def peer(x, weights, bias):
        return pixels(
            F.conv2d(planes(x), planes(weights), bias, stride, 1, dilation, groups)
        ).tanh()

    settings = {"groups": groups, "dilation": dilation, "stride": stride, "activation": "tanh"}
    layer = units.Conv2D(x=draw(2, 9, 11, channels), filters=filters, size=3, padding=1, **settings)
    assert_layer_agrees(device, draw, layer, peer, "x", "weights", "bias")


@pytest.mark.parametrize(
    ("layer", "peer"),
    [
        (lambda: units.MaxPool2D(size=3, stride=2, padding=1), torch.nn.MaxPool2d(3, 2, 1)),
        (
            lambda: units.AvgPool2D(size=3, stride=2, padding=(1, 0)),
            torch.nn.AvgPool2d(3, 2, (1, 0)),
        ),
        (units.GlobalAvgPool2D, lambda x: x.mean((2, 3))),
        (units.GlobalMaxPool2D, lambda x: x.amax((2, 3))),
    ],
)
def test_padded_and_global_pooling(device, draw, layer, peer):
    (layer := layer()).x = draw(2, 7, 8, 3) - 2
    assert_layer_agrees(device, draw, layer, lambda x: peer(planes(x)).movedim(1, -1), "x")


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"final": 0.1}, lambda o: lr_scheduler.CosineAnnealingLR(o, 8, 0.1)),
        ({"curve": "linear"}, lambda o: lr_scheduler.LinearLR(o, 1, 0, 8)),
        ({"curve": "exponential", "final": 0.5**8}, lambda o: lr_scheduler.ExponentialLR(o, 0.5)),
        ({"curve": "step", "final": 0.5, "length": 3}, lambda o: lr_scheduler.StepLR(o, 3, 0.5)),
        ({"warmup": 4, "final": 1}, lambda o: lr_scheduler.LinearLR(o, 1 / 4, 1, 3)),
    ],
)
def test_schedules(device, settings, peer):
    ours = units.Schedule(**{"length": 8} | settings).init(device)
    theirs = peer(optimizer := torch.optim.SGD([leaf(0)], lr=1))
    for _ in range(9):
        ours.run()
        assert float(ours.y) == pytest.approx(theirs.get_last_lr()[0], rel=1e-5, abs=1e-7)
        optimizer.step(), theirs.step()


def test_training_with_a_schedule_decay_and_clipping(device, draw):
    x, labels = draw(12, 5), np.arange(12) % 3
    layers = [units.Dense(features=8), units.LayerNorm(), units.Activation(function="silu")]
    net = units.Sequential([*layers, units.Dense(features=3)], x=x)
    loss = units.SoftmaxCrossEntropy(x=net.y, labels=labels)
    settings = {"rate": 0.05, "decay": 0.1, "bias_decay": None, "epsilon": 0.01, "clip": 0.3}
    learn = units.backpropagate(
        net, loss, units.Adam, schedule=units.Schedule(length=6), **settings
    )
    flow = accel.Workflow([net, loss, *learn]).init(device)
    p = [leaf(array) for array in net.parameters().values()]
    optimizer = torch.optim.AdamW(p, 0.05, eps=0.01, weight_decay=0.1)
    schedule = lr_scheduler.CosineAnnealingLR(optimizer, 6)
    for _ in range(5):
        hidden = F.silu(F.layer_norm(F.linear(leaf(x), *p[:2]), [8], *p[2:4]))
        optimizer.zero_grad()
        F.cross_entropy(F.linear(hidden, *p[4:]), torch.tensor(labels)).backward()
        assert torch.nn.utils.clip_grad_norm_(p, 0.3) > 0.3
        optimizer.step(), schedule.step(), flow.run()
    for array, tensor in zip(net.parameters().values(), p, strict=True):
        assert_agree(array, tensor)
