"""Hand-written NumPy, in place wherever it can be. Its matrix products are OpenBLAS's."""

import numpy as np
from workloads import MOMENTUM, RATE, accuracy


def chain(x):
    y = np.empty_like(x)

    def run():
        np.multiply(x, 1.5, out=y)
        np.add(y, 0.25, out=y)
        np.multiply(y, x, out=y)
        np.subtract(y, 0.5, out=y)
        np.tanh(y, out=y)

    return run, lambda: y


def softmax(x):
    y = np.empty_like(x)

    def run():
        np.subtract(x, x.max(1, keepdims=True), out=y)
        np.exp(y, out=y)
        np.divide(y, y.sum(1, keepdims=True), out=y)

    return run, lambda: y


def matmul(a, b):
    out = np.empty((len(a), b.shape[1]), a.dtype)
    return lambda: np.matmul(a, b, out=out), lambda: out


def epoch(data, labels, weights, batch):
    layers = [(w.copy(), np.zeros(len(w), w.dtype)) for w in weights]
    velocities = [tuple(map(np.zeros_like, layer)) for layer in layers]
    rng, rows = np.random.default_rng(0), np.arange(batch)

    def step(x, label):
        inputs = []
        for n, (w, bias) in enumerate(layers):
            inputs.append(np.maximum(x, 0, out=x) if n else x)
            x = x @ w.T
            x += bias
        delta = np.exp(x - x.max(1, keepdims=True))
        delta /= delta.sum(1, keepdims=True)
        delta[rows, label] -= 1
        delta /= batch
        for n in reversed(range(len(layers))):
            gradients = delta.T @ inputs[n], delta.sum(0)
            if n:
                delta = (delta @ layers[n][0]) * (inputs[n] > 0)
            for value, velocity, gradient in zip(layers[n], velocities[n], gradients, strict=True):
                gradient *= RATE
                velocity *= MOMENTUM
                velocity -= gradient
                value += velocity

    def run():
        for picked in rng.permutation(len(data)).reshape(-1, batch):
            step(data[picked], labels[picked])

    return run, lambda: accuracy(data, labels, layers)
