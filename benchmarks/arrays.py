"""Times kernels on rows beside the same in scalars, and `np.sort` in a kernel beside NumPy's."""

import statistics
import time

import numpy as np

from accel_sdk.lang import kernel, parallel

GRAVITY = np.array([0, 0, -9.8])


@kernel
def fall(x, v, dt):
    for i in parallel(len(x)):
        v[i] += dt * (GRAVITY - np.linalg.norm(v[i]) * v[i])
        x[i] += dt * v[i]


@kernel
def fall_in_scalars(x, v, dt):
    for i in parallel(len(x)):
        a, b, c = v[i, 0], v[i, 1], v[i, 2]
        speed = np.sqrt(a * a + b * b + c * c)
        a, b, c = a + dt * (0 - speed * a), b + dt * (0 - speed * b), c + dt * (-9.8 - speed * c)
        v[i, 0], v[i, 1], v[i, 2] = a, b, c
        x[i, 0], x[i, 1], x[i, 2] = x[i, 0] + dt * a, x[i, 1] + dt * b, x[i, 2] + dt * c


@kernel
def attract(x, force, soft):
    for i in parallel(len(x)):
        total = np.zeros(3)
        for j in range(len(x)):
            d = x[j] - x[i]
            square = d @ d + soft
            total += d * (1 / (square * np.sqrt(square)))
        force[i] = total


@kernel
def attract_in_scalars(x, force, soft):
    for i in parallel(len(x)):
        p = q = r = 0.0
        for j in range(len(x)):
            a, b, c = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
            square = a * a + b * b + c * c + soft
            scale = 1 / (square * np.sqrt(square))
            p, q, r = p + a * scale, q + b * scale, r + c * scale
        force[i, 0], force[i, 1], force[i, 2] = p, q, r


@kernel
def normals(x, corners, out):
    for i in parallel(len(corners)):
        a, b, c = corners[i]
        out[i] = np.cross(x[b] - x[a], x[c] - x[a])


@kernel
def normals_in_scalars(x, corners, out):
    for i in parallel(len(corners)):
        a, b, c = corners[i, 0], corners[i, 1], corners[i, 2]
        p, q, r = x[b, 0] - x[a, 0], x[b, 1] - x[a, 1], x[b, 2] - x[a, 2]
        u, v, w = x[c, 0] - x[a, 0], x[c, 1] - x[a, 1], x[c, 2] - x[a, 2]
        out[i, 0], out[i, 1], out[i, 2] = q * w - r * v, r * u - p * w, p * v - q * u


@kernel
def sort(x):
    return np.sort(x)


def compare(name, ours, other, *arguments):
    """The median of interleaved rounds, once the two are seen to agree."""
    copies = [[np.copy(a) if np.ndim(a) else a for a in arguments] for _ in range(2)]
    results = ours(*copies[0]), other(*copies[1])
    for pair in [*zip(*copies, strict=True), results][: None if results[0] is not None else -1]:
        np.testing.assert_allclose(*pair, 1e-12)
    times, end = ([], []), time.perf_counter() + 2
    while len(times[0]) < 7 or time.perf_counter() < end:
        for function, own in zip((ours, other), times, strict=True):
            start = time.perf_counter()
            function(*copies[0])
            own.append(time.perf_counter() - start)
    mine, theirs = (1e3 * statistics.median(own) for own in times)
    print(f"| {name} | {mine:.3g} | {theirs:.3g} | {theirs / mine:.2f} |")


def main():
    rng, n = np.random.default_rng(0), 100_000
    print("| Kernel | Ours, ms | Beside, ms | Ratio |\n|---|---|---|---|")
    compare("fall", fall, fall_in_scalars, *rng.random((2, n, 3)), 1e-6)
    compare("attract", attract, attract_in_scalars, *rng.random((2, 1500, 3)), 0.01)
    mesh = rng.random((9000, 3)), rng.integers(0, 9000, (n, 3)), np.zeros((n, 3))
    compare("normals", normals, normals_in_scalars, *mesh)
    compare("sort", sort, np.sort, rng.random(2**24, np.float32))


if __name__ == "__main__":
    main()
