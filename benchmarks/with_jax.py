"""JAX, compiled, writing into a donated buffer."""

import jax
import jax.numpy as jnp
import numpy as np


def _donating(function, *inputs):
    inputs = [jnp.asarray(x) for x in inputs]
    compiled = jax.jit(lambda _, *args: function(*args), donate_argnums=0, keep_unused=True)
    held = [function(*inputs)]

    def run():
        held[0] = compiled(held[0], *inputs).block_until_ready()

    return run, lambda: np.array(held[0])


def chain(x):
    return _donating(lambda x: jnp.tanh((x * 1.5 + 0.25) * x - 0.5), x)


def softmax(x):
    return _donating(jax.nn.softmax, x)


def matmul(a, b):
    return _donating(jnp.matmul, a, b)
