"""Compares units with PyTorch, which computes in float64 from the same float32 data."""

import numpy as np
import torch


def leaf(array):
    return torch.tensor(np.asarray(array), dtype=torch.float64, requires_grad=True)


def planes(images):
    return images.permute(0, 3, 1, 2)


def pixels(images):
    return images.permute(0, 2, 3, 1)


def assert_agree(ours, theirs):
    theirs = theirs.detach().numpy()
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.numpy(), theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


def assert_layer_agrees(device, draw, layer, peer, *ports):
    """`peer` takes the layer's `ports` as tensors, and gives `y`."""
    layer.init(device).run()
    leaves = [leaf(getattr(layer, port)) for port in ports]
    y, dy = peer(*leaves), draw(*layer.y.shape)
    assert_agree(layer.y, y)
    y.backward(leaf(dy))
    backward = layer.backward(dy).init(device)
    backward.run()
    for port, tensor in zip(ports, leaves, strict=True):
        assert_agree(getattr(backward, f"d{port}"), tensor.grad)
