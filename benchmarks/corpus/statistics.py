import math

import numpy as np

from corpus.cases import case, f32, parallel


@case(lambda r: (r.normal(size=1500), r.normal(size=1000), 0.2, np.zeros(1000)))
def kernel_density(samples, at, width, density):
    for i in parallel(len(at)):
        total = 0.0
        for j in range(len(samples)):
            total += math.exp(-0.5 * ((at[i] - samples[j]) / width) ** 2)
        density[i] = total / (len(samples) * width)


@case(lambda r: (r.normal(size=(1000, 150)), np.zeros((150, 150))))
def covariance(x, out):
    n, m = x.shape
    for a in parallel(m):
        for b in range(a + 1):
            total = 0.0
            for i in range(n):
                total += x[i, a] * x[i, b]
            out[a, b] = out[b, a] = total / (n - 1)


@case(lambda r: (r.normal(size=(2000, 400)), np.zeros((2000, 400))))
def standardise(x, z):
    n, m = x.shape
    for i in parallel(n):
        mean = 0.0
        for k in range(m):
            mean += x[i, k]
        mean /= m
        variance = 0.0
        for k in range(m):
            variance += (x[i, k] - mean) ** 2
        deviation = math.sqrt(variance / m)
        for k in range(m):
            z[i, k] = (x[i, k] - mean) / deviation


@case(lambda r: (r.normal(size=(50_000, 16)), r.normal(size=16), r.random(50_000), np.zeros(1)))
def logistic_loss(x, w, y, loss):
    total = 0.0
    for i in parallel(len(x)):
        z = 0.0
        for k in range(len(w)):
            z += x[i, k] * w[k]
        total += math.log1p(math.exp(z)) - y[i] * z
    loss[0] = total


@case(lambda r: (r.normal(size=200_049), 50, np.zeros(200_000)))
def rolling_deviation(x, window, out):
    for i in parallel(len(out)):
        total = squares = 0.0
        for k in range(i, i + window):
            total += x[k]
            squares += x[k] * x[k]
        out[i] = math.sqrt(squares / window - (total / window) ** 2)


@case(lambda r: (r.integers(0, 64, (400, 5000), np.int32), np.zeros((400, 64), np.int32)))
def row_histograms(x, counts):
    for i in parallel(len(x)):
        for b in range(counts.shape[1]):
            counts[i, b] = 0
        for k in range(x.shape[1]):
            counts[i, x[i, k]] += 1


@case(lambda r: (r.normal(size=10**6).astype(f32), np.zeros(10**6, f32)))
def gelu(x, y):
    for i in parallel(len(x)):
        y[i] = f32(0.5) * x[i] * (f32(1) + math.erf(x[i] * f32(0.70710678)))


@case(lambda r: (*r.random((2, 4000)), np.zeros(4000, np.int64)))
def concordant_pairs(x, y, count):
    for i in parallel(len(x)):
        count[i] = 0
        for j in range(i):
            if (x[i] - x[j]) * (y[i] - y[j]) > 0:
                count[i] += 1
