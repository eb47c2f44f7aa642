"""PyTorch, eager, with preallocated outputs and the fused optimiser."""

import torch
from workloads import MOMENTUM, RATE, accuracy


def softmax(x):
    x = torch.from_numpy(x).clone()
    y = torch.empty_like(x)
    return lambda: torch.softmax(x, 1, out=y), y.numpy


def matmul(a, b):
    a, b = torch.from_numpy(a), torch.from_numpy(b)
    out = torch.empty(len(a), b.shape[1])
    return lambda: torch.mm(a, b, out=out), out.numpy


def epoch(data, labels, weights, batch):
    x, y = torch.from_numpy(data), torch.from_numpy(labels).long()
    layers = [
        (torch.tensor(w).requires_grad_(), torch.zeros(len(w), requires_grad=True)) for w in weights
    ]
    optimiser = torch.optim.SGD([p for layer in layers for p in layer], RATE, MOMENTUM, fused=True)

    def run():
        for picked in torch.randperm(len(x)).view(-1, batch):
            scores = x.index_select(0, picked)
            for n, layer in enumerate(layers):
                scores = torch.nn.functional.linear(scores.relu_() if n else scores, *layer)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(scores, y[picked]).backward()
            optimiser.step()

    return run, lambda: accuracy(
        data, labels, [[p.detach().numpy() for p in layer] for layer in layers]
    )
