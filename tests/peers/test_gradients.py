"""Derived gradients against JAX's, in float64. Where it can, JAX runs the very same text."""

import types

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.frontend.gradients.rules import RULES
from accel_sdk.lang import Const, erf, parallel

CASES = {}
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def case(*args, peer=None):
    """Lists of numbers become arrays. The gradient is by every argument of floats."""

    def register(function):
        given = [np.array(x) if isinstance(x, list) else x for x in args]
        CASES[function.__name__] = function, peer or in_jax(function), given
        return function

    return register


def in_jax(function):
    names = {"np": jnp, "parallel": range, "erf": jax.scipy.special.erf}
    return types.FunctionType(function.__code__, function.__globals__ | names)


def assert_gradients_agree(function, peer, args):
    names = function.__code__.co_varnames
    floats = [n for n, x in enumerate(args) if np.asarray(x).dtype.kind == "f"]

    def of_floats(*values):
        given = dict(zip(floats, values, strict=True))
        return peer(*(given.get(n, x) for n, x in enumerate(args)))

    with jax.enable_x64():
        primals, rng = [args[n] for n in floats], np.random.default_rng(1)
        shapes = jax.eval_shape(of_floats, *primals)
        weights = jax.tree.map(lambda y: rng.uniform(0.5, 1.5, y.shape), shapes)
        theirs = jax.jit(lambda *x: jax.vjp(of_floats, *x)[1](weights))(*primals)
    ours = accel.vjp(function, [names[n] for n in floats])(*args, *jax.tree.leaves(weights))
    for n, mine, expected in zip(floats, ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, 1e-9, 1e-12, equal_nan=False, err_msg=names[n])


@pytest.fixture(autouse=True)
def _without_a_compiler(monkeypatch):
    """A gradient is derived before any backend sees it."""
    monkeypatch.setenv("ACCEL_DEVICE", "numpy")


# Routines at their awkward points.


@case([0.0, 1, -800, 800, 3], [0.0, 1, 5, -800, -2])
def logaddexp(x, y):
    return np.logaddexp(x, y)


@case([0.0, 1, -0.3, 2.5, 1e-3])
def sinc(x):
    return np.sinc(x)


@case([[1.0, 1, 1], [0, 2, -1]], normal(4, 3))
def variance(x, y):
    return np.var(x, axis=1), np.std(y, axis=0, ddof=1)


@case([-2.0, -1, 0, 1, 2], -1.0, 1.0)
def clip(x, low, high):
    return np.clip(x, low, high)


@case([-1.0, 0.2, 1.7, 2.9, 9], [0.0, 1, 2.5, 3], normal(4))
def interp(x, xp, fp):
    return np.interp(x, xp, fp)


@case([0.0, 1, 2.5], normal(4))
def interp_at_the_knots(x, fp):
    return np.interp(x, np.array([0.0, 1, 2.5, 3]), fp)


@case(normal(2, 3, 4), normal(2, 4, 3), normal(3, 3))
def einsum(a, b, c):
    return np.einsum("bij,bjk->bik", a, b), np.einsum("ii,ij->j", c, c)


@case(normal(5), normal(3, 3))
def pad(x, m):
    return np.pad(x, 2), np.pad(x, (3, 1), "reflect"), np.pad(x, 2, "wrap"), np.pad(m, 1, "edge")


@case([[0.0, 3, -4], [1, 0, 0]], [1.0, -2, 0.5])
def norms(m, x):
    return np.linalg.norm(m, axis=1), np.linalg.norm(x, 1), np.linalg.norm(x, np.inf)


@case([0.0, 0, 0], peer=lambda x: (x * x).sum())
def squared_norm_at_zero(x):
    return np.linalg.norm(x) ** 2


@case([2.0, 0, 3, 4], [0.0, 2, 0, 5])
def products_with_zeros(x, y):
    return np.prod(x), np.prod(y), np.cumprod(x), np.cumprod(y)


@case([0.0, 1, 2], [0.0, 1, -3])
def ties(x, y):
    return np.maximum(x, y), np.minimum(x, y), np.maximum(x, 0)


@case([1.0, 3, 3, 1], peer=lambda x: (x[jnp.argmax(x)], x[jnp.argmin(x)]))
def the_first_extreme_takes_all(x):
    return x.max(), x.min()


@case([0.0, 30, -30, 1], peer=jax.nn.softplus)
def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@case([0.0, 2, -1], peer=lambda x: jnp.where(x > 0, x * jnp.log(jnp.where(x > 0, x, 1)), 0))
def entropy_in_the_arm_not_taken(x):
    return np.where(x > 0, x * np.log(x), 0)


@case([0.0, 2, -1.5])
def powers_at_zero(x):
    return x**2, x**3, x**1, x**0, np.square(x), np.polyval(np.array([1.0, -2, 3]), x)


@case([3.0, 1, 3, 2, 0.5], normal(6))
def order_statistics(x, y):
    return np.sort(x), np.median(y), np.quantile(y, 0.3), np.ptp(y)


@case([1.0, np.nan, 3, -2])
def missing_values(x):
    return np.nansum(x), np.nanmean(x), np.nanmax(x), np.nan_to_num(x), np.fmax(x, 0.5)


@case(normal(7), normal(3))
def signals(x, taps):
    return np.convolve(x, taps, "same"), np.correlate(x, taps), np.gradient(x), np.trapezoid(x)


@case(normal(3, 4))
def scans(x):
    return np.cumsum(x, axis=1), np.diff(x, 2), np.roll(x, 1, 0) * x


@case(normal(2, 3))
def arrangements(x):
    return np.tile(x, (2, 1)).T, np.repeat(x, 2, 1), np.concatenate([x, x[::-1] ** 2]), np.triu(x)


@case(normal(3, 6), [1.0, 2, 0, 1, 3, 1])
def statistics(x, w):
    return np.cov(x), np.corrcoef(x), np.average(x, axis=1, weights=w)


@case(normal(3), normal(3), normal(2, 2))
def vector_products(a, b, m):
    return np.cross(a, b), np.outer(a, b), np.kron(m, m), np.trace(m @ m)


@case(normal(5, 5) + 3 * np.eye(5), normal(5))
def solve(a, b):
    return np.linalg.solve(a, b)


@case(normal(3, 3), normal(5, 5))
def inverse_and_determinant(a, b):
    return np.linalg.inv(a), np.linalg.det(b)


@case([[1.0, 2], [2, 4]])
def determinant_of_a_singular_matrix(a):
    return np.linalg.det(a)


@case(normal(4, 4))
def cholesky(a):
    return np.linalg.cholesky(a @ a.T + np.eye(len(a)))


@case(normal(4), normal(4))
def through_complex_numbers(x, y):
    z = np.exp(x + 1j * y) / (2 + 1j * x)
    return np.abs(z), np.angle(z)


# Models, in NumPy's style.


@case(normal(4, 5), [0, 4, 4, 2])
def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    logp = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -logp[np.arange(len(labels)), labels].mean()


@case(normal(3, 4), normal(4), normal(4))
def layer_norm_and_gelu(x, gain, bias):
    z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias
    return 0.5 * z * (1 + erf(z / np.sqrt(2)))


@case(normal(4, 3), normal(4, 3), normal(4, 2))
def causal_attention(q, k, v):
    scores = np.where(np.tri(len(q)) > 0, q @ k.T / np.sqrt(q.shape[1]), -np.inf)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True) @ v


@case(normal(6, 2), normal(3, 2), normal(3))
def gaussian_mixture(x, means, log_scales):
    squares = ((x[:, None] - means) ** 2).sum(-1) * np.exp(-2 * log_scales)
    return np.log(np.exp(-0.5 * squares - 2 * log_scales).sum(1)).sum()


# Loops.


@case(normal(5, 2), normal(3, 2), normal(3, 3))
def recurrent_network(xs, w, u):
    h = np.zeros(len(u))
    for t in range(len(xs)):
        h = np.tanh(w @ xs[t] + u @ h)
    return h


@case([2.0, 2, 0, 2])
def product_loop(x):
    p = 1.0
    for i in range(len(x)):
        p *= x[i]
    return p


@case(0.7, 9.8, 0.05)
def pendulum(angle, g, dt):
    speed = 0.0
    for _ in range(40):
        speed -= dt * g * np.sin(angle)
        angle += dt * speed
    return angle, speed


@case(normal(4, 3), 0.9)
def lennard_jones(x, sigma):
    total = 0.0
    for i in parallel(len(x)):
        for j in range(i):
            s = (sigma / np.linalg.norm(x[i] - x[j])) ** 6
            total += 4 * (s * s - s)
    return total


@case(7.0, peer=jnp.sqrt)
def newton(a):
    x = a
    while abs(x * x - a) > 1e-14:
        x = 0.5 * (x + a / x)
    return x


@case([-3.0, -0.5, 0, 1, 2], peer=lambda x: jnp.where(abs(x) < 1, x * x / 2, abs(x) - 0.5).sum())
def huber(x):
    total = 0.0
    for i in parallel(len(x)):
        if abs(x[i]) < 1:
            total += 0.5 * x[i] ** 2
        else:
            total += abs(x[i]) - 0.5
    return total


@case(normal(6), [2, 0, 2, 2, 1, 0], peer=lambda x, at: jnp.zeros(4).at[at].add(x * x))
def scatter(x, at):
    bins = np.zeros(4)
    for i in parallel(len(x)):
        bins[at[i]] += x[i] * x[i]
    return bins


def relaxed(u, rate):
    for _ in range(3):
        for i in range(1, len(u) - 1):
            u = u.at[i].add(rate * (u[i - 1] * u[i + 1] - u[i]))
    return u


@case(normal(6), 0.3, peer=relaxed)
def gauss_seidel(start, rate):
    u = start.copy()
    for _ in range(3):
        for i in range(1, len(u) - 1):
            u[i] += rate * (u[i - 1] * u[i + 1] - u[i])
    return u


@case([0.5, 0.9, 0.8, 0.7], peer=lambda x: x[0] + (1 - x[0]) * x[1] + 0 * x[2])
def opacity_of_a_ray(alpha):
    seen = 0.0
    for a in alpha:
        seen += (1 - seen) * a
        if seen > 0.9:
            break
    return seen


@pytest.mark.parametrize(("function", "peer", "args"), CASES.values(), ids=CASES)
def test_kernel(function, peer, args):
    assert_gradients_agree(function, peer, args)


def unary(x, op: Const):
    return op(x)


def binary(x, y, op: Const):
    return op(x, y)


@pytest.mark.parametrize("name", [name for name, partials in RULES.items() if any(partials)])
def test_primitive(name):
    ours, theirs = getattr(np, name, erf), getattr(jnp, name, jax.scipy.special.erf)
    x, y = np.array([0.3, 0.85, -0.6, -0.1]), np.array([0.7, -0.2, 0.25, -1.3])
    if name in ("sqrt", "power", "log", "log2", "log10", "arccosh"):
        x = 1 + abs(x)
    function, args = (unary, [x]) if ir.PRIMITIVES[name].arity == 1 else (binary, [x, y])
    assert_gradients_agree(function, lambda *args: theirs(*args[:-1]), [*args, ours])
