"""This SDK, as a user would write it, on `$ACCEL_DEVICE`."""

from collections.abc import Iterator, Sequence

import numpy as np
from workloads import BINS, HIGH, LOW, MOMENTUM, RATE, STEP_RATE, Array, Job, Shape, Work, accuracy

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.cli import probes
from accel_sdk.lang import kernel, parallel, rsqrt, sqrt, square
from accel_sdk.units import arithmetic, layer

device = accel.device()


def _waiting(work: Work, times: int = 1) -> Work:
    def run() -> None:
        for _ in range(times):
            work()
        device.synchronize()

    return run


def _kernel(
    body: accel.Kernel,
    *inputs: Array | int,
    shape: Shape | int | None = None,
    dtype: type = np.float32,
) -> Job:
    given = [device.array(x) if isinstance(x, np.ndarray) else x for x in inputs]
    y = device.empty(given[0].shape if shape is None else shape, dtype)
    return _waiting(body.bind(*given, y)), y.numpy


def _units(result: accel.Array, *listed: accel.Unit) -> Job:
    return _waiting(accel.Workflow(listed).init(device).run), result.numpy


@kernel
def _layer_norm(x, gain, bias, y):
    rows, cols = x.shape
    for i in parallel(rows):
        mean = sum(x[i, k] for k in range(cols)) / cols
        scale = rsqrt(sum(square(x[i, k] - mean) for k in range(cols)) / cols + 1e-5)
        for k in parallel(cols):
            y[i, k] = (x[i, k] - mean) * scale * gain[k] + bias[k]


@kernel
def _stencil(x, y):
    for i, j in parallel(x.shape[0] - 2, x.shape[1] - 2):
        around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
        y[i + 1, j + 1] = 0.2 * (x[i + 1, j + 1] + around)


@kernel
def _mandelbrot(real, imaginary, limit, counts):
    for i, j in parallel(counts.shape):
        x, y, count = real[j], imaginary[i], 0
        while count < limit and x * x + y * y <= 4:
            x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
            count += 1
        counts[i, j] = count


@kernel
def _gravity(at, mass, pull):
    for i in parallel(len(mass)):
        x = y = z = 0.0
        for j in range(len(mass)):
            dx, dy, dz = at[0, j] - at[0, i], at[1, j] - at[1, i], at[2, j] - at[2, i]
            squared = dx * dx + dy * dy + dz * dz + 0.01
            force = mass[j] / (squared * sqrt(squared))
            x, y, z = x + force * dx, y + force * dy, z + force * dz
        pull[0, i], pull[1, i], pull[2, i] = x, y, z


@kernel
def _affine(x, y, gain, shift):
    for i in parallel(y.shape):
        y[i] = x[i] * gain + shift


@accel.define
class Affine(accel.Unit):
    gain: float = 1.0
    shift: float = 0.0
    x: accel.Array = accel.input("...")
    y: accel.Array = accel.output("...")

    def steps(self) -> Iterator[accel.Step]:
        yield _affine.bind(self.x, self.y, self.gain, self.shift)


def copy(x: Array) -> Job:
    return _kernel(accel.copy, x)


def add(a: Array, b: Array) -> Job:
    return _kernel(arithmetic.add, a, b)


def chain(x: Array) -> Job:
    scaled = Affine(x=x, gain=1.5)
    raised = Affine(x=scaled.y, shift=0.25)
    product = units.Multiply(a=raised.y, b=scaled.x)
    lowered = Affine(x=product.y, shift=-0.5)
    last = units.Activation(x=lowered.y, function="tanh")
    return _units(last.y, scaled, raised, product, lowered, last)


def total(x: Array) -> Job:
    return _kernel(probes.total, x, shape=())


def softmax(x: Array) -> Job:
    return _kernel(probes.softmax, x)


def layer_norm(x: Array, gain: Array, bias: Array) -> Job:
    return _kernel(_layer_norm, x, gain, bias)


def column_sums(x: Array) -> Job:
    return _kernel(layer.sum_columns, x, shape=x.shape[1])


def transpose(x: Array) -> Job:
    return _kernel(probes.transpose, x, shape=x.shape[::-1])


def histogram(x: Array) -> Job:
    unit = units.Histogram(x=x, bins=BINS, low=LOW, high=HIGH, accumulate=False)
    return _units(unit.counts, unit)


def uniform(count: int) -> Job:
    return _units((unit := units.Uniform(shape=count)).y, unit)


def normal(count: int) -> Job:
    return _units((unit := units.Normal(shape=count)).y, unit)


def rotation(image: Array, angle: float) -> Job:
    unit = units.Rotate(x=image[None, :, :, None], angle=angle)
    return _units(unit.y, unit)[0], lambda: unit.y.numpy().squeeze()


def kmeans(points: Array, centres: Array, iterations: int) -> Job:
    start = device.array(centres)
    unit = units.KMeans(x=points, centres=centres, clusters=len(centres), iterations=iterations)
    flow, restart = accel.Workflow([unit]).init(device), accel.copy.bind(start, unit.centres)
    return _waiting(lambda: (restart(), flow.run())), unit.inertia.numpy


def stencil(grid: Array, steps: int) -> Job:
    a, b = device.array(grid), device.array(grid)
    there_and_back = _stencil.bind(a, b), _stencil.bind(b, a)
    return _waiting(accel.repeat(steps // 2, *there_and_back)), a.numpy


def mandelbrot(real: Array, imaginary: Array, limit: int) -> Job:
    shape = len(imaginary), len(real)
    return _kernel(_mandelbrot, real, imaginary, limit, shape=shape, dtype=np.int32)


def gravity(at: Array, mass: Array) -> Job:
    return _kernel(_gravity, at, mass)


def matmul(a: Array, b: Array, times: int) -> Job:
    a, b = (device.array(m) if m.flags.c_contiguous else device.array(m.T).T for m in (a, b))
    out = device.empty((a.shape[0], b.shape[1]), a.dtype)
    return _waiting(accel.matmul.bind(a, b, out), times), out.numpy


def _dense(x: Array | accel.Array, weights: list[Array]) -> list[units.Dense]:
    layers = []
    for w in weights:
        given = {
            "weights": w,
            "bias": w[:, 0] * 0,
            "activation": None if w is weights[-1] else "relu",
        }
        layers.append(units.Dense(x=layers[-1].y if layers else x, features=len(w), **given))
    return layers


def training(
    layers: Sequence[accel.Unit],
    labels: Array | accel.Array,
    rate: float,
    loader: units.BatchLoader | None = None,
) -> accel.Workflow:
    layers = [*layers, units.Softmax(x=layers[-1].y)]
    loss = units.CrossEntropy(x=layers[-1].y, labels=labels, use_confusion=False)
    learn = units.backpropagate(layers, loss, rate=rate, momentum=MOMENTUM, decay=0)
    return accel.Workflow([*[loader] * bool(loader), *layers, loss, *learn]).init(device)


def step(x: Array, labels: Array, weights: list[Array], times: int) -> Job:
    flow = training(layers := _dense(x, weights), labels, STEP_RATE)
    return _waiting(lambda: flow.run(times)), layers[0].bias.numpy


def convnet(x: Array, labels: Array, weights: list[Array], dropout: float) -> Job:
    layers = []
    for w in weights[:2]:
        given = {"weights": w, "bias": w[:, 0, 0, 0] * 0, "activation": "relu"}
        layers.append(
            units.Conv2D(x=layers[-1].y if layers else x, filters=len(w), size=5, **given)
        )
        layers.append(units.MaxPool2D(x=layers[-1].y))
    hidden, last = _dense(layers[-1].y, weights[2:])
    dropped = units.Dropout(x=hidden.y, rate=dropout)
    last.x = dropped.y
    flow = training([*layers, hidden, dropped, last], labels, STEP_RATE)
    return _waiting(flow.run), layers[0].bias.numpy


def epoch(data: Array, labels: Array, weights: list[Array], batch: int) -> Job:
    loader = units.BatchLoader(data=data, targets=labels, batch_size=batch)
    flow = training(layers := _dense(loader.y, weights), loader.labels, RATE, loader)
    return (
        _waiting(lambda: flow.run(times=loader.batches)),
        lambda: accuracy(data, labels, [(d.weights.numpy(), d.bias.numpy()) for d in layers]),
    )
