"""This SDK, as a user would write it, on `$ACCEL_DEVICE`."""

from workloads import MOMENTUM, RATE, accuracy

import accel_sdk as accel
from accel_sdk.lang import exp, kernel, parallel, tanh

device = accel.device()


def _waiting(work):
    def run():
        work()
        device.synchronize()

    return run


def _map(body, x):
    x = device.array(x)
    y = device.empty(x.shape, x.dtype)
    return _waiting(body.bind(x, y)), y.numpy


@kernel
def _chain(x, y):
    for i in parallel(x.shape):
        y[i] = tanh((x[i] * 1.5 + 0.25) * x[i] - 0.5)


@kernel
def _softmax(x, y):
    rows, cols = x.shape
    for i in parallel(rows):
        peak = max(x[i, k] for k in range(cols))
        total = sum(exp(x[i, k] - peak) for k in range(cols))
        for k in parallel(cols):
            y[i, k] = exp(x[i, k] - peak) / total


def chain(x):
    return _map(_chain, x)


def softmax(x):
    return _map(_softmax, x)


def matmul(a, b):
    a, b = (device.array(m) if m.flags.c_contiguous else device.array(m.T).T for m in (a, b))
    out = device.empty((a.shape[0], b.shape[1]), a.dtype)
    return _waiting(accel.matmul.bind(a, b, out)), out.numpy


def epoch(data, labels, weights, batch):
    from accel_sdk import units

    loader = units.BatchLoader(data=data, targets=labels, batch_size=batch)
    layers, x = [], loader.y
    for w in weights:
        activation = None if w is weights[-1] else "relu"
        layers.append(
            units.Dense(x=x, features=len(w), weights=w, bias=w[:, 0] * 0, activation=activation)
        )
        x = layers[-1].y
    probabilities = units.Softmax(x=x)
    loss = units.CrossEntropy(x=probabilities.y, labels=loader.labels)
    learn = units.backpropagate(
        [*layers, probabilities], loss, rate=RATE, momentum=MOMENTUM, decay=0
    )
    flow = accel.Workflow([loader, *layers, probabilities, loss, *learn]).init(device)
    return (
        _waiting(lambda: flow.run(times=loader.batches)),
        lambda: accuracy(data, labels, [(d.weights.numpy(), d.bias.numpy()) for d in layers]),
    )
