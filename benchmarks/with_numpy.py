"""Hand-written NumPy, in place wherever it can be. Its matrix products are OpenBLAS's."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from workloads import BINS, HIGH, LOW, MOMENTUM, RATE, STEP_RATE, Array, Job, accuracy


def _into(y: Array, work: Callable[[Array], object]) -> Job:
    return lambda: work(y), lambda: y


def _returning(work: Callable[[], Array | float]) -> Job:
    held = []
    return lambda: held.__setitem__(slice(None), [work()]), lambda: held[0]


def copy(x: Array) -> Job:
    return _into(np.empty_like(x), lambda y: np.copyto(y, x))


def add(a: Array, b: Array) -> Job:
    return _into(np.empty_like(a), lambda y: np.add(a, b, out=y))


def chain(x: Array) -> Job:
    def work(y: Array) -> None:
        np.multiply(x, 1.5, out=y)
        y += 0.25
        y *= x
        y -= 0.5
        np.tanh(y, out=y)

    return _into(np.empty_like(x), work)


def total(x: Array) -> Job:
    return _returning(x.sum)


def softmax(x: Array) -> Job:
    def work(y: Array) -> None:
        np.exp(np.subtract(x, x.max(1, keepdims=True), out=y), out=y)
        y /= y.sum(1, keepdims=True)

    return _into(np.empty_like(x), work)


def layer_norm(x: Array, gain: Array, bias: Array) -> Job:
    def work(y: Array) -> None:
        np.subtract(x, x.mean(1, keepdims=True), out=y)
        y /= np.sqrt(np.einsum("ij,ij->i", y, y)[:, None] / x.shape[1] + 1e-5)
        y *= gain
        y += bias

    return _into(np.empty_like(x), work)


def column_sums(x: Array) -> Job:
    ones = np.ones(len(x), x.dtype)
    return _into(np.empty_like(x[0]), lambda y: np.matmul(ones, x, out=y))


def transpose(x: Array) -> Job:
    return _into(np.empty(x.shape[::-1], x.dtype), lambda y: np.copyto(y, x.T))


def histogram(x: Array) -> Job:
    return _returning(lambda: np.histogram(x, BINS, (LOW, HIGH))[0])


def _random(count: int, draw: Callable) -> Job:
    cores = len(os.sched_getaffinity(0))
    pool, streams = ThreadPoolExecutor(cores), np.random.default_rng(0).spawn(cores)

    def work(y: Array) -> None:
        parts = np.array_split(y, cores)
        list(pool.map(lambda rng, part: draw(rng, dtype=y.dtype, out=part), streams, parts))

    return _into(np.empty(count, np.float32), work)


def uniform(count: int) -> Job:
    return _random(count, np.random.Generator.random)


def normal(count: int) -> Job:
    return _random(count, np.random.Generator.standard_normal)


def kmeans(points: Array, centres: Array, iterations: int) -> Job:
    def nearest(means: Array) -> Array:
        return ((means * means).sum(1) / 2 - points @ means.T).argmin(1)

    def work() -> float:
        means = centres
        for _ in range(iterations):
            labels = nearest(means)
            sums = [np.bincount(labels, column, len(means)) for column in points.T]
            means = (sums / np.bincount(labels, None, len(means))).T.astype(points.dtype)
        return np.square(points - means[nearest(means)]).sum(dtype="f8")

    return _returning(work)


def stencil(grid: Array, steps: int) -> Job:
    def work(a: Array, b: Array = grid.copy()) -> None:  # noqa: B008
        for _ in range(steps):
            inner = np.add(a[:-2, 1:-1], a[2:, 1:-1], out=b[1:-1, 1:-1])
            for part in (a[1:-1, :-2], a[1:-1, 2:], a[1:-1, 1:-1]):
                inner += part
            inner *= 0.2
            a, b = b, a

    return _into(grid.copy(), work)


def mandelbrot(real: Array, imaginary: Array, limit: int) -> Job:
    def work(counts: Array) -> None:
        z = c = (real + 1j * imaginary[:, None]).astype(np.complex64).ravel()
        alive, counts[...] = np.arange(c.size), limit
        for count in range(limit):
            inside = z.real * z.real + z.imag * z.imag <= 4
            counts.flat[alive[~inside]] = count
            alive, c = alive[inside], c[inside]
            z = np.square(z[inside]) + c

    return _into(np.empty((len(imaginary), len(real)), np.int32), work)


def gravity(at: Array, mass: Array) -> Job:
    def work(pull: Array) -> None:
        for start in range(0, len(mass), 16):
            apart = at[:, None, :] - at[:, start : start + 16, None]
            squared = np.einsum("aij,aij->ij", apart, apart) + 0.01
            force = mass / (squared * np.sqrt(squared))
            pull[:, start : start + 16] = np.einsum("aij,ij->ai", apart, force)

    return _into(np.empty_like(at), work)


def matmul(a: Array, b: Array, times: int) -> Job:
    out = np.empty((len(a), b.shape[1]), a.dtype)
    return _into(out, lambda y: [np.matmul(a, b, out=y) for _ in range(times)])


def _network(
    weights: list[Array], rate: float
) -> tuple[list[tuple[Array, Array]], Callable[[Array, Array], None]]:
    layers = [(w.copy(), np.zeros(len(w), w.dtype)) for w in weights]
    velocities = [tuple(map(np.zeros_like, layer)) for layer in layers]

    def learn(x: Array, label: Array) -> None:
        inputs = []
        for n, (w, bias) in enumerate(layers):
            inputs.append(np.maximum(x, 0, out=x) if n else x)
            x = x @ w.T
            x += bias
        delta = np.exp(x - x.max(1, keepdims=True))
        delta /= delta.sum(1, keepdims=True)
        delta[np.arange(len(x)), label] -= 1
        delta /= len(x)
        for n in reversed(range(len(layers))):
            gradients = delta.T @ inputs[n], delta.sum(0)
            if n:
                delta = (delta @ layers[n][0]) * (inputs[n] > 0)
            for value, velocity, gradient in zip(layers[n], velocities[n], gradients, strict=True):
                gradient *= rate
                velocity *= MOMENTUM
                velocity -= gradient
                value += velocity

    return layers, learn


def step(x: Array, labels: Array, weights: list[Array], times: int) -> Job:
    layers, learn = _network(weights, STEP_RATE)
    return lambda: [learn(x, labels) for _ in range(times)], lambda: layers[0][1]


def epoch(data: Array, labels: Array, weights: list[Array], batch: int) -> Job:
    (layers, learn), rng = _network(weights, RATE), np.random.default_rng(0)

    def run() -> None:
        for picked in rng.permutation(len(data)).reshape(-1, batch):
            learn(data[picked], labels[picked])

    return run, lambda: accuracy(data, labels, layers)
