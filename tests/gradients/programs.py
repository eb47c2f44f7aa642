"""Programs that return a float, each with its arguments. Plain NumPy can run all but a few."""

import numpy as np

from accel_sdk import matmul
from accel_sdk.lang import argmin, atomic_add, atomic_max, local, parallel, sample

PROGRAMS = {}
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape)


def given(*args):
    def register(function):
        PROGRAMS[function.__name__] = function, args
        return function

    return register


@given(normal(9), 2.0)
def spring_energy(x, k):
    return 0.5 * k * np.sum((x[1:] - x[:-1]) ** 2)


@given(normal(7))
def product_loop(x):
    p = 1.0
    for i in range(len(x)):
        p *= x[i]
    return p


@given(normal(40))
def log_sum_exp(x):
    peak = x.max()
    return peak + np.log(np.sum(np.exp(x - peak)))


@given(normal(20, 6), normal(6), normal(20))
def least_squares(a, x, b):
    return np.sum((a @ x - b) ** 2)


@given(normal(9, 7), normal(7, 8), normal(8), normal(8, 5))
def perceptron(x, w, b, v):
    return np.mean((np.tanh(x @ w + b) @ v) ** 2)


@given(normal(6, 9), normal(6, 9))
def softmax_in_loops(x, weights):
    y = np.empty_like(x)
    for i in parallel(len(x)):
        peak = max(x[i, k] for k in range(x.shape[1]))
        total = sum(np.exp(x[i, k] - peak) for k in range(x.shape[1]))
        for k in parallel(x.shape[1]):
            y[i, k] = np.exp(x[i, k] - peak) / total
    return np.sum(y * weights)


@given(normal(30, 5), normal(6, 5), normal(6, 5), normal(6))
def mixture(x, mean, log_scale, logits):
    z = (x[:, None] - mean) * np.exp(-log_scale)
    terms = logits - log_scale.sum(1) - 0.5 * np.sum(z**2, 2)
    peak = terms.max(1)
    return np.sum(peak + np.log(np.exp(terms - peak[:, None]).sum(1)))


@given(normal(5, 6, 7), normal(7, 20), normal(5, 20), normal(20))
def lstm(x, w, u, b):
    n = len(u)
    h, c = np.zeros((x.shape[1], n)), np.zeros((x.shape[1], n))
    for t in range(len(x)):
        z = x[t] @ w + h @ u + b
        gates = 1 / (1 + np.exp(-z[:, : 3 * n]))
        c = gates[:, :n] * c + gates[:, n : 2 * n] * np.tanh(z[:, 3 * n :])
        h = gates[:, 2 * n :] * np.tanh(c)
    return np.sum(h**2)


@given(normal(12), 0.2, 7)
def heat(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u**2)


@given(normal(12), 0.2, 700)
def long_reaction(u, rate, steps):
    for _ in range(steps):
        u = u + 0.01 * (rate * (np.roll(u, 1) - u) + np.sin(u))
    return np.sum(u**2)


@given(normal(7, 8), normal(7, 8), 0.1, 5)
def swapped_buffers(a, b, rate, steps):
    for _ in range(steps):
        for i, j in parallel(range(1, a.shape[0] - 1), range(1, a.shape[1] - 1)):
            around = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]
            b[i, j] = a[i, j] + rate * (around - 4 * np.tanh(a[i, j]))
        a, b = b, a
    return np.sum(a * b)


@given(np.abs(normal(9)) + 1)
def newton(x):
    total = 0.0
    for i in parallel(len(x)):
        root = x[i]
        while abs(root * root - x[i]) > 1e-13:
            root = 0.5 * (root + x[i] / root)
        total += root
    return total


@given(normal(9), 0.9)
def until_small(x, decay):
    while np.abs(x).max() > 0.01:
        x = decay * np.sin(x)
    return x.sum()


@given(normal(20))
def early_exits(x):
    total = 1.0
    for i in range(len(x)):
        if x[i] < -1:
            continue
        total = np.sin(total) + x[i]
        if i > 12 and total > 0:
            break
        if total > 50:
            return total
    return total * x[0]


@given(normal(6, 5), rng.integers(0, 6, 20), normal(20, 5))
def embedding(table, tokens, target):
    return np.sum(np.tanh(table[tokens]) * target)


@given(normal(20), rng.integers(0, 6, 20), 0.0)
def scatter_and_total(x, cell, offset):
    grid, out = np.zeros(6), np.zeros(8)
    for i in parallel(len(x)):
        grid[cell[i]] += x[i] ** 2
        if x[i] > 0:
            out[0] += x[i] * offset
    return np.sum(np.sin(grid)) + out[0]


@given(normal(10, 3), np.abs(normal(10)))
def pairs(x, mass):
    energy = 0.0
    for i in parallel(len(x)):
        for j in range(len(x)):
            if i != j:
                energy -= mass[i] * mass[j] / np.linalg.norm(x[i] - x[j])
    return energy


@given(normal(8))
def in_place_recurrence(a):
    for i in range(1, len(a)):
        a[i] = a[i] * np.tanh(a[i - 1])
    return a.sum()


@given(normal(7, 7) + 5 * np.eye(7))
def elimination(a):
    for k in range(len(a)):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(a**2)


@given(normal(7, 7) + 5 * np.eye(7), normal(7))
def solved(a, b):
    return np.sum(np.linalg.solve(a, b) ** 2) + np.log(abs(np.linalg.det(a)))


@given(np.diag([1.0, 2, 3, 4]), normal(4, 4))
def small_inverse(a, weights):
    return np.sum(np.linalg.inv(a) * weights) + np.linalg.det(a)


@given(normal(6, 6))
def cholesky(a):
    return np.sum(np.linalg.cholesky(a @ a.T + np.eye(6)) ** 3)


@given(normal(40))
def sorted_and_scanned(x):
    return np.sum(np.cumsum(np.sort(x)) ** 2) + np.median(x) + np.cumprod(np.cos(x / 9))[-1]


@given(normal(2, 7, 8, 3), normal(4, 3, 3, 3), 2)
def convolution(x, w, stride):
    y = np.empty((len(x), 4, 4, len(w)))
    for b, i, j, f in parallel(y.shape):
        y[b, i, j, f] = sum(
            pixel(x, b, i * stride + u - 1, j * stride + v - 1, c) * w[f, u, v, c]
            for u in range(w.shape[1])
            for v in range(w.shape[2])
            for c in range(w.shape[3])
        )
    return np.sum(y**2)


def pixel(x, b, i, j, c):
    return x[b, i, j, c] if 0 <= i < x.shape[1] and 0 <= j < x.shape[2] else 0


@given(normal(6, 7), normal(9, 2) + 3)
def resampled(image, points):
    return sum(sample(image, (points[i, 0], points[i, 1])) ** 2 for i in range(len(points)))


@given(normal(9, 6))
def with_locals(x):
    total = 0.0
    for i in parallel(len(x)):
        window = local(6, np.float64)
        for k in range(6):
            window[k] = x[i, k] * (1 + window[max(k - 1, 0)])
        total += sum(window[k] ** 2 for k in range(6))
    return total


@given(normal(20))
def extremes(x):
    peak, best = -np.inf, np.full(5, -9.0)
    for i in parallel(len(x)):
        peak = max(peak, np.sin(x[i]))
    for i in parallel(len(x)):
        atomic_max(best, i % 5, x[i])
    return peak * np.sum(best**2) + min(x[i] ** 2 for i in range(len(x)) if x[i] > 0)


@given(normal(20))
def compaction(x):
    count, kept = np.zeros(1, np.int32), np.zeros(len(x))
    for i in parallel(len(x)):
        if x[i] > 0:
            kept[atomic_add(count, 0, 1)] = np.log(x[i])
    return np.sum(kept**2) + np.sum(x[x < 0] ** 3)


@given(normal(9), normal(9), 0.05, 30)
def pendulums(angle, speed, dt, steps):
    for i in parallel(len(angle)):
        for _ in range(steps):
            speed[i] -= dt * np.sin(angle[i])
            angle[i] += dt * speed[i]
    return np.sum(angle * speed)


@given(normal(5, 8), 1500)
def long_rows(x, steps):
    for i in parallel(len(x)):
        for _ in range(steps):
            x[i] += 0.001 * np.sin(x[i, ::-1])
    return np.sum(x**2)


@given(normal(8), normal(9))
def soft_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), 30.0)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            near = np.exp(-cost[i, j]) + np.exp(-cost[i + 1, j]) + np.exp(-cost[i, j + 1])
            cost[i + 1, j + 1] = (a[i] - b[j]) ** 2 - np.log(near)
    return cost[-1, -1]


@given(normal(9), 0.3)
def oscillation(x, rate):
    z = np.exp(1j * rate * x) / (x + 2j)
    return np.sum(np.abs(z) + np.angle(z)) * (1 - rate) ** 3


@given(normal(6, 8), normal(8))
def layer_norm(x, gain):
    y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    return np.sum(np.sin(y * gain))


@given(normal(2, 6, 5), normal(2, 7, 5), normal(2, 7, 5))
def attention(q, k, v):
    scores = np.einsum("bid,bjd->bij", q, k)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.sum((weights / weights.sum(-1, keepdims=True) @ v) ** 2)


@given(normal(9), rng.permutation(9))
def permuted(x, order):
    y = np.zeros(len(x))
    for i in parallel(len(x)):
        y[order[i]] = x[i] * x[0]
    return np.sum(np.diff(y) ** 2)


@given(normal(12), 0.3)
def trajectory(start, rate):
    states = np.zeros((8, len(start)))
    states[0] = start
    for t in range(7):
        states[t + 1] = states[t] + rate * np.cos(states[t][::-1])
    return np.sum(states**2)


@given(np.array([0.1, 0.2, 3, 0.4, 0.5, 0.6]))
def overwritten_until_a_break(x):
    y = np.cos(x)
    for i in range(len(x)):
        y[i] = x[i] ** 2
        if x[i] > 1:
            break
    return np.sum(y * y)


@given(normal(9))
def read_before_an_atomic(x):
    y = x[:5].copy()
    return y[0] * atomic_add(y, 0, x[6]) + y[0] ** 2


@given(normal(9))
def counter_that_indexes(x):
    count, at, total = np.zeros(5, np.int64), np.zeros(5, np.int64), 0.0
    for t in range(3):
        for i in parallel(5):
            total += x[count[0] + i] ** 2
        at[t] = atomic_add(count, 0, 1)
    return total * at.sum()


@given(normal(5, 30))
def atomic_peaks_in_an_inner_loop(x):
    peak, scale, first = np.full(1, -9.0), np.zeros(2), np.zeros(len(x))
    for i in parallel(len(x)):
        first[i] = x[i, 0]
        for j in parallel(x.shape[1]):
            atomic_max(peak, 0, x[i, j])
    for i, j in parallel(x.shape):
        atomic_max(scale, j % 2, x[i, j])
        first[i] += x[i, j] ** 2
    return peak[0] ** 2 + first.sum() * int(100 * scale[0])


def _counted(totals, value):
    atomic_add(totals, 0, value**2)
    return value


@given(normal(9))
def reductions_that_write(x):
    totals = np.zeros(1)
    peak = max(_counted(totals, x[i]) for i in range(len(x)))
    _ = sum(_counted(totals, 2 * x[i]) for i in range(len(x)))
    least = argmin(_counted(totals, x[i]) for i in range(2, len(x)))
    return peak + totals[0] * (1 + least)


@given(normal(9), normal(9))
def advection_in_place(speed, u):
    for _ in range(3):
        moved = np.empty_like(u)
        for i in parallel(len(u)):
            moved[i] = sample(u, i + 0.7 + 0.1 * speed[i])
        u[:] = moved
    return np.sum(u**2)


@given(0.3, normal(5))
def formulas_of_scalars(k, x):
    short, long = np.logaddexp(k, k * k) / np.sqrt(1 + k * (2 + k * (3 + k))), k
    for _ in (1, 2, 3, 4, 5, 6):
        long = long / (1 + np.sin(long))
    return short * x[0] + long * x[1]


@given(0.3)
def nested_functions_of_a_scalar(k):
    return np.sin(np.sin(np.sin(np.sin(np.sin(np.sin(np.sin(np.logaddexp(k, k * k))))))))


@given(normal(4, 5), 2.0)
def norms_by_their_order(x, p):
    return np.linalg.norm(x, p, 1).sum() + np.linalg.norm(x[0], p / 2) + np.linalg.norm(x, 1.0)


@given(normal(5, 5) + 3 * np.eye(5), normal(5))
def complex_system(a, b):
    return np.sum(np.abs(np.linalg.solve(a + 1j * a.T, b * (1 + 2j) + b[0])) ** 2)


@given(normal(5, 6), normal(6, 7), 0.3)
def complex_matmul(a, b, k):
    out = (a @ b) * (1 + 1j)
    matmul(a + 1j * a * a, b * (2 - 1j), out, k + 2j, 1 + k * 1j)
    return np.sum(np.abs(out + 1))
