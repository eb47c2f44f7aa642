"""Statements on arrays mean what they do in NumPy, whatever is shared, changed or carried."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel
from language.in_numpy import bound, check, function_of

HELPERS = """
import collections, dataclasses
GRAVITY = np.array([0, 0, -9.8])
TABLE = np.arange(100) ** 2
WEIGHTS = [0.25, 0.5, 0.25]
Hit = collections.namedtuple("Hit", "distance normal")

@dataclasses.dataclass
class Spring:
    rest: float
    stiffness: float = 2.0

    def force(self, length):
        return self.stiffness * (length - self.rest)

def unit(v):
    return v / np.linalg.norm(v)

def bump(v, by=1):
    v += by

def larger(p, q):
    if p.sum() > q.sum():
        return p
    return q * 2
"""

OVERLAPS = """
x[1:] = x[:-1]
---
x[:-1] += x[1:]
x[:] = x[::-1]
---
a -= a[0]
a /= a.max(1, keepdims=True)
square[:] = square.T + square @ square
---
x[x > 0] = x[0] * 2
y[y > 0] **= 2
a[a > b] = b[a > b] - a[a > b]
a[a[:, 0] > 0] = 7
---
x[x > 0] = y[: np.count_nonzero(x > 0)]
a[:, y > 0] *= 2
---
x[at] = a[:, 0]
y[at] += 1
np.add.at(b[0], at, a[:, 1])
np.maximum.at(b[1], at, a[:, 1])
---
at[at % m] = np.arange(m)
x[[0, 1]] = x[[1, 0]]
---
x[:2], x[2:4] = x[2:4], x[:2]
y[:2], y[2:4] = y[2:4].copy(), y[:2].copy()
---
a.reshape(-1)[3:9] = 0
z.real[1:] = z.imag[:-1]
z *= z[::-1]
z[0] += z[0].conjugate() * 1j
np.fill_diagonal(b, h)
np.copyto(y, x)
np.add(x, y[::-1], y)
np.sqrt(abs(x), out=x)
x.sort()
cube[0].fill(2)
---
for k in range(n):
    square[:] = np.minimum(square, square[:, k, None] + square[k])
"""

VALUES = """
d = x + y
x[0] = 9
d, x + y
---
d = x * 2
for i in range(n):
    x[i] = d[n - 1 - i]
---
d = np.exp(x)
alias, part = d, d[1:]
part += 1
bump(alias, h)
d
---
kept = x[x > 0]
mask = y > 0
chosen = y[mask]
mask[:] = True
x[:] = 1
kept, chosen, y[mask]
---
first = x[0]
row = a[0]
d = a + first
x[0] = 5
a[0] = 1
row, d
---
d = a.copy()
d.shape = -1
d[::2] = 0
d, a
---
if x[0] > 0:
    d = x + 1
else:
    d = y[1:]
e = x * 2 if y[0] > 0 else np.zeros(n)
d, e, larger(x, y), larger(y, x)
---
columns, rows, copied = a.T.ravel(), a[1:].ravel(), np.take(a, 1, 0)
some, same, turned = a.flat[1:4], np.ascontiguousarray(b), np.ascontiguousarray(b.T)
y[:] = columns[:n]
rows[:2] = same[0] = 0
np.einsum("ii->i", square)[...] = np.float64(x)[0] = 7
some, copied, turned
---
scale, slope = 2, lambda v, by=h: np.roll(v, 1) * by * scale

def advanced(v):
    if v[0] > 0:
        return v + slope(v)
    return v - slope(v, by=1)

for t in range(m):
    scale = t
    x = advanced(x)
x
---
if m > n:
    return a @ x
return a[:, 0] @ a, n
"""

LOOPS = """
for _ in range(m):
    y[1:-1] = 0.5 * (x[2:] + x[:-2])
    x, y = y, x
x[0] = 3
x - y
---
for k in range(m):
    y[1:-1] = x[2:] - x[:-2]
    x, y = y, x
    if x[1] > 1:
        break
x, k
---
turns = 0
while abs(x - y).max() > h and turns < 9:
    y[1:-1] = 0.5 * (x[2:] + x[:-2])
    x, y = y, x
    turns += 1
x, turns
---
old, now, new = x.copy(), y.copy(), np.zeros(n)
for t in range(1, 2 * m, 2):
    new[1:] = 2 * now[1:] - old[:-1] + t
    old, now, new = now, new, old
    if now[1] > 20:
        break
now[0] = 1
now
---
for _ in range(m):
    x, y = y, x + h * np.roll(y, 1)
x, y
---
p = r = x.copy()
total = 0
for i in range(m):
    if a[i, 0] > 0:
        continue
    r = r - h * (square @ p) / n
    p = r + h * p
    total = total + a[i]
p, r, total + x
---
for i in range(m):
    best = a[i] * i
    last = i
best, last
---
left = x
while len(left) > 2:
    left = left[left > left.min()]
left
---
for i in range(1, n):
    square[i, :i] -= square[:i, :i] @ square[i, :i] / n**2
    y[:i] += h * np.flip(y[:i])
    x[i] = x[max(i - 2, 0) : i + 1].mean()
---
for j in range(1, m):
    gain = x[0] * j
    a[j] += a[j - 1] * gain
    y[y > 0] = a[j][y > 0]
for j in range(1, m):
    b[j] = b[j - 1] * b[j - 1, 0]
---
for k in range(n):
    for j in range(k + 1, n):
        square[:, j] -= square[:, k] * (square[:, k] @ square[:, j]) / n**3
---
t = np.arange(2**m) * h
for level in range(m):
    pairs = t.reshape(2**level, 2, -1)
    mixed = np.empty((2**level, 2, 2 ** (m - level - 1)))
    mixed[:, 0], mixed[:, 1] = pairs.sum(1), pairs[:, 0] - pairs[:, 1]
    t[:] = mixed.ravel()
t
---
for row, (i, scale) in zip(a, enumerate(x, 1)):
    row *= scale + i
for value in reversed(x):
    y[0] = y[0] * h + value
for i, j in np.ndindex(2, m):
    cube[i, j] = i
---
for each in (x, y, a[0]):
    each[::2] = 0
for dx, weight in zip((-1, 0, 1), WEIGHTS):
    if x[1] * dx > 0:
        break
    y[1:-1] += weight * x[1 + dx : n - 1 + dx]
---
for i in range(m):
    b[i] = np.sort(a[i]).cumsum() + np.linalg.solve(square, a[i])
"""

ROWS = """
for i in parallel(n):
    points[i] += h * (GRAVITY - np.linalg.norm(points[i]) * points[i])
---
out = np.zeros_like(points)
for i in parallel(n):
    force = np.zeros(3)
    for j in range(n):
        if i != j:
            d = points[j] - points[i]
            force += d / (d @ d + h) ** 1.5
    out[i] = force
out
---
total, cells = 0, np.zeros((4, 3))
for i in parallel(n):
    total += points[i]
    cells[u[i] % 4] += points[i]
total, cells
---
for i in parallel(range(1, n, 2)):
    p, q, r = points[i]
    turn = np.array([[p, -q], [q, p]])
    v = turn @ np.array([r, 1])
    v[u[i] % 2] = np.linalg.det(turn)
    x[i], y[i] = v
---
for i in parallel(n):
    best = points[0]
    for j in range(1, n):
        if points[j] @ points[i] < best @ points[i]:
            best = points[j]
    hit = Hit(x[i], normal=unit(np.cross(best + 1, points[i])))
    y[i] = Spring(h).force(hit.distance) + hit.normal[u[i] % 3] + hit._replace(distance=2)[0]
---
for i in parallel(n):
    pair = (x[i], i)
    squares = [points[i, k] ** 2 for k in range(3)]
    y[i] = sum(squares[k] * WEIGHTS[k] for k in range(3)) + pair[u[i] % 2] + TABLE[u[i] % 100]
    u[i] = any(v > 1 for v in squares) + 2 * all(a[k, i] > -1 for k in range(m))
    single[i] = max(v for v in (*squares, h) if v < 1)
---
for i in parallel(m):
    e = np.exp(a[i] - a[i].max())
    e[0] = 0
    b[i] = e[::-1] / e.sum() + np.median(a[i, :3])
---
for i in parallel(m):
    a[i][at] += b[i][at]
---
for i, j in parallel(range(1, m - 1), range(1, n - 1)):
    b[i, j] = a[i - 1 : i + 2, j - 1 : j + 2].max()
---
for i in parallel(n):
    w, turns = 0, 0
    while abs(w) < 2 and turns < 9:
        w = w * w + z[i] * h
        turns += 1
    z[i] = w
sum(z[i] * i for i in range(n))
"""

PROGRAMS = [text for group in (OVERLAPS, VALUES, LOOPS, ROWS) for text in group.split("---")]


def named(text):
    return text.strip().splitlines()[-1].strip()


@pytest.mark.parametrize("text", PROGRAMS, ids=named)
def test_programs(device, text):
    check(device, function_of(text, HELPERS), (5, 7), python=device.backend == "numpy")


@pytest.mark.parametrize("text", PROGRAMS, ids=named)
def test_programs_at_other_sizes(text):
    check(accel.device("numpy"), function_of(text, HELPERS), (4, 4), (8, 33), (9, 5))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("p = x if x[0] > 0 else y\nx[...] = 0\np", "`.copy\\(\\)`"),
        ("t = x + 1\np, q = (t, t) if x[0] > 0 else (y + 1, y + 2)\np[0] = 9\nq", "in place"),
        ("t = x.copy()\nfor v in t:\n    t[-1] = v\n    t = t * 2", "in place"),
        ("r = a.T.ravel()\na[...] = 0\nr", "unless it is dense"),
        ("a[:, 0].ravel()[0] = 5", "unless it is dense"),
        ("a[::2].reshape(-1)[0] = 5", "unless it is dense"),
        ("t = a.T * 2\nt.ravel()[1] = 9\nt", "unless it is dense"),
        ("s = 0.5\nfor k in range(n):\n    y += s\n    s = u", "and an array at another"),
        ("t = [1, 2]\ns = t\nt += [3]", "cannot change a list"),
        ("np.multiply(x, 2.5, out=u)", "cannot take in place"),
        ("x.imag[0] = 1", "read-only"),
        ("a.T.ravel(order='K')", "order"),
    ],
)
def test_what_numpy_would_share_in_another_way_is_refused(text, advice):
    with pytest.raises(accel.Error, match=advice):
        bound(text)


def test_whether_an_argument_is_dense_is_checked_at_every_call():
    clear = kernel(function_of("a.ravel()[0] = 0"))
    for _ in range(2):
        clear(np.ones((3, 4)))
    with pytest.raises(accel.KernelError, match="unless it is dense"):
        clear(np.ones((3, 5))[:, :4])
