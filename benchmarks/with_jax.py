"""JAX, compiled, writing into donated buffers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from workloads import MOMENTUM, STEP_RATE, Array, Job, Work


def _carrying(
    function: Callable, state: Any, *inputs: Array | int, times: int = 1
) -> tuple[Work, Callable[[], Any]]:
    """Calls `state = function(state, *inputs)`."""
    compiled = jax.jit(function, donate_argnums=0, keep_unused=True)
    held, inputs = [jax.tree.map(jnp.array, state)], [jnp.array(x) for x in inputs]

    def run() -> None:
        for _ in range(times):
            held[0] = compiled(held[0], *inputs)
        jax.block_until_ready(held[0])

    return run, lambda: jax.tree.map(np.array, held[0])


def _donating(function: Callable, *inputs: Array | int, times: int = 1) -> Job:
    result = jax.eval_shape(function, *inputs)
    spare = np.zeros(result.shape, result.dtype)
    return _carrying(lambda _, *args: function(*args), spare, *inputs, times=times)


def add(a: Array, b: Array) -> Job:
    return _donating(jnp.add, a, b)


def chain(x: Array) -> Job:
    return _donating(lambda x: jnp.tanh((x * 1.5 + 0.25) * x - 0.5), x)


def total(x: Array) -> Job:
    return _donating(jnp.sum, x)


def softmax(x: Array) -> Job:
    return _donating(jax.nn.softmax, x)


def layer_norm(*inputs: Array) -> Job:
    return _donating(
        lambda x, gain, bias: jax.nn.standardize(x, epsilon=1e-5) * gain + bias, *inputs
    )


def column_sums(x: Array) -> Job:
    return _donating(lambda x: x.sum(0), x)


def transpose(x: Array) -> Job:
    return _donating(jnp.transpose, x)


def uniform(count: int) -> Job:
    return _donating(lambda seed: jax.random.uniform(jax.random.key(seed), (count,)), 0)


def normal(count: int) -> Job:
    return _donating(lambda seed: jax.random.normal(jax.random.key(seed), (count,)), 0)


def stencil(grid: Array, steps: int) -> Job:
    def turn(_, a):
        around = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]
        return a.at[1:-1, 1:-1].set(0.2 * (a[1:-1, 1:-1] + around))

    return _carrying(lambda a: jax.lax.fori_loop(0, steps, turn, a), grid)


def gravity(at: Array, mass: Array) -> Job:
    def pull(at, mass):
        def on(body):
            apart = at - body[:, None]
            squared = (apart * apart).sum(0) + 0.01
            return (apart * (mass / (squared * jnp.sqrt(squared)))).sum(1)

        return jax.lax.map(on, at.T, batch_size=32).T

    return _donating(pull, at, mass)


def matmul(a: Array, b: Array, times: int) -> Job:
    flips = [not m.flags.c_contiguous for m in (a, b)]

    def product(*stored):
        return jnp.matmul(*(m.T if flip else m for m, flip in zip(stored, flips, strict=True)))

    return _donating(product, a.T if flips[0] else a, b.T if flips[1] else b, times=times)


def _training(
    forward: Callable, x: Array, labels: Array, weights: list[Array], times: int = 1
) -> Job:
    def loss(layers, key, x, labels):
        scores = jax.nn.log_softmax(forward(layers, x, jax.random.key(key)))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    def learn(state, x, labels):
        layers, velocity, key = state
        slopes = jax.grad(loss)(layers, key, x, labels)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v - STEP_RATE * g, velocity, slopes)
        return jax.tree.map(jnp.add, layers, velocity), velocity, key + 1

    # With the outputs' axis last, as Flax has it.
    layers = [(np.moveaxis(w, 0, -1).copy(), np.zeros(len(w), w.dtype)) for w in weights]
    start = layers, jax.tree.map(np.zeros_like, layers), np.int32(0)
    run, state = _carrying(learn, start, x, labels, times=times)
    return run, lambda: state()[0][0][1]


def step(x: Array, labels: Array, weights: list[Array], times: int) -> Job:
    def forward(layers, x, _):
        for n, (w, bias) in enumerate(layers):
            x = (jax.nn.relu(x) if n else x) @ w + bias
        return x

    return _training(forward, x, labels, weights, times)


def convnet(x: Array, labels: Array, weights: list[Array], dropout: float) -> Job:
    def forward(layers, x, key):
        for w, bias in layers[:2]:
            axes = ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=axes) + bias
            batch, height, width, channels = x.shape
            x = jax.nn.relu(x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4)))
        x = jax.nn.relu(x.reshape(len(x), -1) @ layers[2][0] + layers[2][1])
        x = x * jax.random.bernoulli(key, 1 - dropout, x.shape) / (1 - dropout)
        return x @ layers[3][0] + layers[3][1]

    return _training(forward, x, labels, weights)
