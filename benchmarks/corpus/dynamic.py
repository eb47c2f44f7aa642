"""Dynamic programming, and whole numbers."""

import numpy as np

from corpus.cases import case, f32, parallel


def words(r):
    return *r.integers(0, 4, (2, 1000, 60), np.uint8), np.zeros((1000, 61), np.int32)


@case(lambda r: (*words(r), np.zeros(1000, np.int32)))
def edit_distance(a, b, row, distance):
    n, m = a.shape[1], b.shape[1]
    for p in parallel(len(a)):
        for j in range(m + 1):
            row[p, j] = j
        for i in range(n):
            diagonal = row[p, 0]
            row[p, 0] = i + 1
            for j in range(m):
                change = diagonal + (0 if a[p, i] == b[p, j] else 1)
                diagonal = row[p, j + 1]
                row[p, j + 1] = min(change, min(diagonal, row[p, j]) + 1)
        distance[p] = row[p, m]


@case(lambda r: (r.random((400, 90)), r.random(90), np.zeros((400, 2, 91)), np.zeros(400)))
def time_warp(series, query, cost, distance):
    n, m = series.shape[1], len(query)
    for s in parallel(len(series)):
        for j in range(m + 1):
            cost[s, 0, j] = 1e30
        cost[s, 0, 0] = 0
        for i in range(n):
            old, new = i % 2, (i + 1) % 2
            cost[s, new, 0] = 1e30
            for j in range(m):
                best = min(cost[s, old, j], cost[s, old, j + 1], cost[s, new, j])
                cost[s, new, j + 1] = best + abs(series[s, i] - query[j])
        distance[s] = cost[s, n % 2, m]


@case(lambda r: (*r.integers(1, 900, (2, 100)), np.zeros((101, 20_000), np.int64)))
def knapsack(weights, worth, best):
    for k in range(len(weights)):
        for room in parallel(best.shape[1]):
            if room >= weights[k]:
                best[k + 1, room] = max(best[k, room], best[k, room - weights[k]] + worth[k])
            else:
                best[k + 1, room] = best[k, room]


@case(
    lambda r: (r.random((24, 24), f32), r.random((200, 60, 24), f32), np.zeros((200, 61, 24), f32))
)
def viterbi(moves, seen, score):
    count, steps, states = seen.shape
    for s in parallel(count):
        for t in range(steps):
            for j in range(states):
                best = f32(-1e30)
                for i in range(states):
                    best = max(best, score[s, t, i] + moves[i, j])
                score[s, t + 1, j] = best + seen[s, t, j]


@case(lambda r: (np.zeros(50_000, np.int32),))
def collatz(steps):
    for i in parallel(len(steps)):
        n, count = np.int64(i) + 1, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            count += 1
        steps[i] = count


@case(lambda r: (r.integers(0, 256, (20_000, 64), np.uint8), 1_000_003, np.zeros(20_000, np.int64)))
def string_hashes(text, modulus, hashes):
    for i in parallel(len(text)):
        h = 0
        for k in range(text.shape[1]):
            h = (h * 257 + np.int64(text[i, k])) % modulus
        hashes[i] = h
