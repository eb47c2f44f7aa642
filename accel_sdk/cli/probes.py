"""Everyday kernels, written as a user would write them, for measuring and tuning a device."""

# mypy: allow-untyped-defs
from accel_sdk.lang import exp, kernel, parallel, rsqrt, sqrt, square, tanh


@kernel
def add(a, b, y):
    for i in parallel(y.shape):
        y[i] = a[i] + b[i]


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
def layer_norm(x, gain, bias, y):
    rows, cols = x.shape
    for i in parallel(rows):
        mean = sum(x[i, k] for k in range(cols)) / cols
        scale = rsqrt(sum(square(x[i, k] - mean) for k in range(cols)) / cols + 1e-5)
        for k in parallel(cols):
            y[i, k] = (x[i, k] - mean) * scale * gain[k] + bias[k]


@kernel
def column_sums(x, y):
    for j in parallel(len(y)):
        y[j] = sum(x[i, j] for i in range(len(x)))


@kernel
def transpose(x, y):
    for i, j in parallel(y.shape):
        y[i, j] = x[j, i]


@kernel
def stencil(x, y):
    for i, j in parallel(x.shape[0] - 2, x.shape[1] - 2):
        around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
        y[i + 1, j + 1] = 0.2 * (x[i + 1, j + 1] + around)


@kernel
def mandelbrot(real, imaginary, limit, counts):
    for i, j in parallel(counts.shape):
        x, y, count = real[j], imaginary[i], 0
        while count < limit and x * x + y * y <= 4:
            x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
            count += 1
        counts[i, j] = count


@kernel
def gravity(at, mass, pull):
    for i in parallel(len(mass)):
        x = y = z = 0.0
        for j in range(len(mass)):
            dx, dy, dz = at[0, j] - at[0, i], at[1, j] - at[1, i], at[2, j] - at[2, i]
            squared = dx * dx + dy * dy + dz * dz + 0.01
            force = mass[j] / (squared * sqrt(squared))
            x, y, z = x + force * dx, y + force * dy, z + force * dz
        pull[0, i], pull[1, i], pull[2, i] = x, y, z
