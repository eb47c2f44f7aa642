import math

import numpy as np

from corpus.cases import case, f32, parallel


@case(lambda r: (r.uniform(-1, 1, (700, 700)), 0.01, np.zeros((700, 700))))
def phase_field(u, dt, out):
    n, m = u.shape
    for i in parallel(n):
        for j in range(m):
            around = u[(i + 1) % n, j] + u[(i - 1) % n, j] + u[i, (j + 1) % m] + u[i, (j - 1) % m]
            out[i, j] = u[i, j] + dt * (around - 4 * u[i, j] + u[i, j] - u[i, j] ** 3)


@case(lambda r: (10, r.random((80, 80, 80)), np.zeros((80, 80, 80))))
def heat_3d(steps, a, b):
    n, m, p = a.shape
    for _ in range(steps):
        for h in parallel(n - 2):
            i = h + 1
            for j in range(1, m - 1):
                for k in range(1, p - 1):
                    sides = a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k]
                    b[i, j, k] = 0.4 * a[i, j, k] + 0.1 * (sides + a[i, j, k - 1] + a[i, j, k + 1])
        for h in parallel(n - 2):
            for j in range(1, m - 1):
                for k in range(1, p - 1):
                    a[h + 1, j, k] = b[h + 1, j, k]


@case(lambda r: (r.random((2000, 3)), r.random(2000), np.zeros((2000, 3))))
def gravity(x, mass, a):
    n = len(x)
    for i in parallel(n):
        ax = ay = az = 0.0
        for j in range(n):
            if j != i:
                dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                pull = mass[j] / (dx * dx + dy * dy + dz * dz + 1e-4) ** 1.5
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
        a[i, 0], a[i, 1], a[i, 2] = ax, ay, az


@case(lambda r: (r.random((1500, 3)) * 12, 12.0, np.zeros(1500)))
def lennard_jones(x, box, energy):
    n = len(x)
    for i in parallel(n):
        total = 0.0
        for j in range(i + 1, n):
            r2 = 0.0
            for k in range(3):
                d = x[i, k] - x[j, k]
                d -= box * np.rint(d / box)
                r2 += d * d
            if r2 < 9.0:
                s = 1.0 / (r2 + 0.5) ** 3
                total += 4 * (s * s - s)
        energy[i] = total


@case(lambda r: (r.random((9000, 3)), r.integers(0, 9000, (9000, 40)), np.zeros(9000)))
def neighbour_density(x, near, density):
    for i in parallel(len(x)):
        total = 0.0
        for k in range(near.shape[1]):
            j = near[i, k]
            r2 = (x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2 + (x[i, 2] - x[j, 2]) ** 2
            total += math.exp(-4 * r2)
        density[i] = total


@case(lambda r: (r.uniform(-2, 2, 4000), 200, 0.01, np.zeros(4000)))
def pendulums(start, steps, dt, angle):
    for i in parallel(len(start)):
        theta, omega = start[i], 0.0
        for _ in range(steps):
            omega -= dt * (math.sin(theta) + 0.1 * omega)
            theta += dt * omega
        angle[i] = theta


@case(lambda r: (r.random(300_000) * 6, r.random(300_000) * 0.8, np.zeros(300_000)))
def kepler(mean, eccentricity, anomaly):
    for i in parallel(len(mean)):
        e, x = eccentricity[i], mean[i]
        for _ in range(30):
            step = (x - e * math.sin(x) - mean[i]) / (1 - e * math.cos(x))
            x -= step
            if abs(step) < 1e-12:
                break
        anomaly[i] = x


@case(lambda r: (r.random((4000, 200)), np.zeros((4000, 200)), np.zeros((4000, 200))))
def tridiagonal(rhs, upper, x):
    systems, n = rhs.shape
    for s in parallel(systems):
        upper[s, 0], x[s, 0] = -0.25, rhs[s, 0] / 4
        for k in range(1, n):
            pivot = 4 + upper[s, k - 1]
            upper[s, k] = -1 / pivot
            x[s, k] = (rhs[s, k] + x[s, k - 1]) / pivot
        for k in range(n - 2, -1, -1):
            x[s, k] -= upper[s, k] * x[s, k + 1]


@case(lambda r: (*r.random((3, 900, 900), f32), np.zeros((900, 900), f32)))
def wave(before, now, speed, after):
    n, m = now.shape
    for i in parallel(n):
        for j in range(m):
            if 0 < i < n - 1 and 0 < j < m - 1:
                around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
                bend = around - f32(4) * now[i, j]
                after[i, j] = f32(2) * now[i, j] - before[i, j] + speed[i, j] * bend
            else:
                after[i, j] = 0


@case(lambda r: (r.random(10**6) * 9, r.normal(size=10**6), 0.5, 9.0, np.zeros(10**6)))
def drift(x, v, dt, box, moved):
    for i in parallel(len(x)):
        moved[i] = (x[i] + dt * v[i]) % box
