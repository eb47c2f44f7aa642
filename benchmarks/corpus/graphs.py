"""Graphs, and sparse and dense algebra."""

import numpy as np

from corpus.cases import case, f32, parallel, sparse


def matrix(r, rows, mean):
    starts, columns = sparse(r, rows, mean)
    return starts, columns, r.random(len(columns))


@case(lambda r: (*matrix(r, 60_000, 16), r.random(60_000), np.zeros(60_000)))
def sparse_product(starts, columns, values, x, y):
    for i in parallel(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total


@case(lambda r: (*matrix(r, 8000, 12), r.random((8000, 48)), np.zeros((8000, 48))))
def sparse_times_dense(starts, columns, values, x, y):
    for i in parallel(len(y)):
        for j in range(y.shape[1]):
            y[i, j] = 0
        for k in range(starts[i], starts[i + 1]):
            for j in range(y.shape[1]):
                y[i, j] += values[k] * x[columns[k], j]


@case(lambda r: (*sparse(r, 80_000, 8), *r.random((2, 80_000), f32) + 1, np.zeros(80_000, f32)))
def page_rank(starts, sources, rank, degree, new):
    for v in parallel(len(new)):
        total = f32(0)
        for e in range(starts[v], starts[v + 1]):
            total += rank[sources[e]] / degree[sources[e]]
        new[v] = f32(0.15) + f32(0.85) * total


@case(lambda r: (r.integers(1, 99, (300, 300), np.int32), np.zeros((300, 300), np.int32)))
def min_plus(d, out):
    n = len(d)
    for i in parallel(n):
        for j in range(n):
            best = d[i, j]
            for k in range(n):
                best = min(best, d[i, k] + d[k, j])
            out[i, j] = best


@case(lambda r: (r.random((300, 300)), np.zeros((300, 300))))
def floyd_warshall(edges, d):
    n = len(d)
    for i in parallel(n):
        for j in range(n):
            d[i, j] = edges[i, j]
    for k in range(n):
        for i in parallel(n):
            if i != k:
                for j in range(n):
                    d[i, j] = min(d[i, j], d[i, k] + d[k, j])


@case(lambda r: (r.random((1000, 1000)), r.random(1000), np.zeros(1000)))
def matrix_vector(a, x, y):
    for i in parallel(len(y)):
        total = 0.0
        for k in range(len(x)):
            total += a[i, k] * x[k]
        y[i] = total


@case(lambda r: (*r.random((2, 300, 300)), 1.5, np.zeros((300, 300))))
def scaled_product(a, b, scale, c):
    for i in parallel(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] = 0
            for k in range(len(b)):
                c[i, j] += scale * a[i, k] * b[k, j]


@case(lambda r: (*r.random((2, 500, 500), f32), np.zeros((500, 500), f32)))
def product_by_rows(a, b, c):
    for i in parallel(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] = 0
        for k in range(len(b)):
            for j in range(c.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
