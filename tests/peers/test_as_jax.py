"""Kernels as JAX's functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import Const, kernel

X = np.random.default_rng(0).standard_normal((3, 5), np.float32)


@kernel
def energy(x, k=2.0):
    return 0.5 * k * np.sum(np.sin(x[1:] - x[:-1]) ** 2)


def peer(x, k=2.0):
    return 0.5 * k * jnp.sum(jnp.sin(x[1:] - x[:-1]) ** 2)


@kernel
def lookup(parts, rows, *, power: Const = 2):
    picked = (parts[0] * parts[1])[rows] ** power
    return picked, picked.sum(), np.argmax(picked)


def assert_close(ours, theirs):
    def same(a, b):
        assert isinstance(a, jax.Array)
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)

    jax.tree.map(same, ours, theirs)


TRANSFORMS = {
    "plain": lambda f: f(jnp.asarray(X[0])),
    "jit": lambda f: jax.jit(f)(X[0], 3.0),
    "grad": lambda f: jax.grad(f, (0, 1))(X[0], 3.0),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(f))(X[0], k=3.0),
    "grad of jit": lambda f: jax.grad(jax.jit(f), 1)(X[0], 3.0),
    "vmap of grad": lambda f: jax.vmap(jax.grad(f), (1, None))(X, 3.0),
    "grad of vmap": lambda f: jax.grad(lambda x: jax.vmap(f)(x).sum())(X),
    "second": lambda f: jax.jit(jax.jacrev(jax.grad(f)))(X[0]),
    "scan": lambda f: jax.grad(lambda x: jax.lax.scan(lambda k, r: (f(r, k), k), 1.0, x)[0])(X),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_it_transforms_as_jaxs_own_function_does(transform):
    assert_close(transform(accel.as_jax(energy)), transform(peer))


def test_tuples_integers_and_constants(device, monkeypatch):
    monkeypatch.setenv("ACCEL_DEVICE", device.spec)
    op, rows, parts = accel.as_jax(lookup), jnp.array([4, 0, 4]), (X[0], X[1])
    picked = (X[0] * X[1])[np.array(rows)] ** 3
    found = jax.jit(op, static_argnames="power")(parts, rows, power=3)
    assert_close(found, (picked, picked.sum(), np.int32(picked.argmax())))
    assert_close(
        jax.jit(jax.grad(lambda parts: op(parts, rows)[1]))(parts),
        jax.grad(lambda parts: ((parts[0] * parts[1])[rows] ** 2).sum())(parts),
    )


def test_a_python_float_does_not_widen_the_result_under_jit():
    with jax.enable_x64():
        assert jax.eval_shape(accel.as_jax(energy), X[0], 3.0).dtype == np.float32


def test_a_kernel_that_writes_to_an_argument_is_refused_as_it_is_traced():
    @kernel
    def double(x):
        x *= 2
        return x

    with pytest.raises(accel.UsageError, match="double writes to `x`"):
        jax.eval_shape(accel.as_jax(double), X)
