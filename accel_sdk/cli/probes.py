"""Everyday kernels, written as a user would write them, for measuring and tuning a device."""

# mypy: allow-untyped-defs
from accel_sdk.lang import exp, kernel, parallel, tanh


@kernel
def chain(x, y):
    for i in parallel(y.shape):
        y[i] = tanh((x[i] * 1.5 + 0.25) * x[i] - 0.5)


@kernel
def total(x, y):
    y[()] = sum(x[i] for i in range(len(x)))


@kernel
def softmax(x, y):
    rows, cols = x.shape
    for i in parallel(rows):
        peak = max(x[i, k] for k in range(cols))
        total = sum(exp(x[i, k] - peak) for k in range(cols))
        for k in parallel(cols):
            y[i, k] = exp(x[i, k] - peak) / total


@kernel
def transpose(x, y):
    for i, j in parallel(y.shape):
        y[i, j] = x[j, i]
