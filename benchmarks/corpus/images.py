import math

import numpy as np

from corpus.cases import case, f32, parallel


def pixels(r, *shape):
    return r.integers(0, 256, shape, np.uint8)


@case(lambda r: (pixels(r, 1080, 1920, 3), np.zeros((1080, 1920), np.uint8)))
def to_grey(rgb, grey):
    for i in parallel(grey.shape[0]):
        for j in range(grey.shape[1]):
            r, g, b = np.int32(rgb[i, j, 0]), np.int32(rgb[i, j, 1]), np.int32(rgb[i, j, 2])
            grey[i, j] = (77 * r + 150 * g + 29 * b) >> 8


@case(lambda r: (r.random((600, 800), f32), r.random((5, 5), f32), np.zeros((600, 800), f32)))
def blur(image, weights, out):
    height, width = image.shape
    radius = len(weights) // 2
    for i in parallel(height):
        for j in range(width):
            total = f32(0)
            for a in range(-radius, radius + 1):
                for b in range(-radius, radius + 1):
                    y, x = min(max(i + a, 0), height - 1), min(max(j + b, 0), width - 1)
                    total += weights[a + radius, b + radius] * image[y, x]
            out[i, j] = total


@case(lambda r: (r.random((1000, 1000), f32), np.zeros((998, 998), f32)))
def sobel(p, edges):
    for i in parallel(edges.shape[0]):
        for j in range(edges.shape[1]):
            corners, others = p[i + 2, j + 2] - p[i, j], p[i, j + 2] - p[i + 2, j]
            gx = corners + others + f32(2) * (p[i + 1, j + 2] - p[i + 1, j])
            gy = corners - others + f32(2) * (p[i + 2, j + 1] - p[i, j + 1])
            edges[i, j] = math.hypot(gx, gy)


@case(lambda r: (r.random((200, 240)), 2, np.zeros((200, 240))))
def bilateral(image, radius, out):
    height, width = image.shape
    for i in parallel(height):
        for j in range(width):
            total = weights = 0.0
            for a in range(-radius, radius + 1):
                for b in range(-radius, radius + 1):
                    y, x = i + a, j + b
                    if 0 <= y < height and 0 <= x < width:
                        gap = image[y, x] - image[i, j]
                        weight = math.exp(-(a * a + b * b) / 8 - gap * gap / 0.02)
                        total += weight * image[y, x]
                        weights += weight
            out[i, j] = total / weights


@case(lambda r: (r.random((500, 500), f32), np.zeros((900, 900), f32)))
def resize(image, out):
    height, width = image.shape
    for i in parallel(out.shape[0]):
        for j in range(out.shape[1]):
            y, x = i * (height - 1) / out.shape[0], j * (width - 1) / out.shape[1]
            top, left = int(y), int(x)
            upper = image[top, left] + (x - left) * (image[top, left + 1] - image[top, left])
            lower = image[top + 1, left] * (1 - x + left) + image[top + 1, left + 1] * (x - left)
            out[i, j] = upper + (y - top) * (lower - upper)


@case(lambda r: (r.integers(0, 2, (1000, 1000), np.uint8), np.zeros((1000, 1000), np.uint8)))
def life(cells, after):
    n, m = cells.shape
    for i in parallel(n):
        for j in range(m):
            count = 0
            for a in range(-1, 2):
                for b in range(-1, 2):
                    count += cells[(i + a) % n, (j + b) % m]
            after[i, j] = count == 3 or (count == 4 and cells[i, j] == 1)


@case(lambda r: (r.random((500, 600, 3), f32), f32(0.45), np.zeros((500, 600, 3), f32)))
def gamma(image, exponent, out):
    for i in parallel(image.shape[0]):
        for j in range(image.shape[1]):
            for c in range(3):
                out[i, j, c] = image[i, j, c] ** exponent
