import math

import numpy as np

from corpus.cases import case, f32, parallel


@case(lambda r: (*r.uniform(-1.5, 1.5, (2, 600)), np.zeros((600, 600))))
def haversine(lat, lon, distance):
    for i in parallel(len(lat)):
        for j in range(len(lat)):
            across = math.cos(lat[i]) * math.cos(lat[j]) * math.sin((lon[j] - lon[i]) / 2) ** 2
            h = math.sin((lat[j] - lat[i]) / 2) ** 2 + across
            distance[i, j] = 12742 * math.asin(math.sqrt(h))


@case(lambda r: (r.random((900, 32)), np.zeros((900, 900))))
def pairwise_distances(x, distance):
    n, dimensions = x.shape
    for i in parallel(n):
        for j in range(i + 1, n):
            total = 0.0
            for k in range(dimensions):
                total += (x[i, k] - x[j, k]) ** 2
            distance[i, j] = distance[j, i] = math.sqrt(total)


@case(lambda r: (r.random((30_000, 12), f32), r.random((40, 12), f32), np.zeros(30_000, np.int32)))
def nearest_centre(x, centres, label):
    for i in parallel(len(x)):
        best, nearest = f32(np.inf), 0
        for c in range(len(centres)):
            total = f32(0)
            for k in range(x.shape[1]):
                d = x[i, k] - centres[c, k]
                total += d * d
            if total < best:
                best, nearest = total, c
        label[i] = nearest


@case(lambda r: (r.random((30_000, 2)), r.random((60, 2)), np.zeros(30_000, np.bool_)))
def inside_polygon(points, corners, inside):
    n = len(corners)
    for i in parallel(len(points)):
        x, y, odd = points[i, 0], points[i, 1], False
        for k in range(n):
            ax, ay = corners[k, 0], corners[k, 1]
            bx, by = corners[(k + 1) % n, 0], corners[(k + 1) % n, 1]
            if (ay > y) != (by > y) and x < (bx - ax) * (y - ay) / (by - ay) + ax:
                odd = not odd
        inside[i] = odd


@case(lambda r: (r.normal(size=(400_000, 3)).astype(f32), np.zeros((400_000, 3), f32)))
def to_spherical(x, out):
    for i in parallel(len(x)):
        radius = math.sqrt(x[i, 0] * x[i, 0] + x[i, 1] * x[i, 1] + x[i, 2] * x[i, 2])
        out[i, 0] = radius
        out[i, 1] = math.acos(x[i, 2] / radius)
        out[i, 2] = math.atan2(x[i, 1], x[i, 0])


@case(lambda r: (r.random((20_000, 3)), r.integers(0, 20_000, (300_000, 3)), np.zeros(300_000)))
def triangle_areas(v, faces, area):
    for f in parallel(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        ux, uy, uz = v[b, 0] - v[a, 0], v[b, 1] - v[a, 1], v[b, 2] - v[a, 2]
        wx, wy, wz = v[c, 0] - v[a, 0], v[c, 1] - v[a, 1], v[c, 2] - v[a, 2]
        nx, ny, nz = uy * wz - uz * wy, uz * wx - ux * wz, ux * wy - uy * wx
        area[f] = 0.5 * math.sqrt(nx * nx + ny * ny + nz * nz)


@case(lambda r: (100, np.zeros((400, 500), np.int32)))
def julia(most, turns):
    height, width = turns.shape
    for i in parallel(height):
        for j in range(width):
            x, y, n = 3.0 * j / width - 1.5, 2.0 * i / height - 1, 0
            while n < most and x * x + y * y < 4:
                x, y = x * x - y * y - 0.4, 2 * x * y + 0.3
                n += 1
            turns[i, j] = n
