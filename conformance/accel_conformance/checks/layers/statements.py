"""The kernels of the constructs layer, as the text that a failure's script quotes."""

from typing import NamedTuple

from accel_conformance.inputs.values import LONG as _LONG
from accel_conformance.inputs.values import WIDE

SMALL = {
    "for": """\
@kernel
def for_loops(x, y):
    for i in parallel(len(x)):
        total, stop = 0, x[i, 0]
        for k in range(-2, stop):
            stop -= 1
            for m in range(k, -3, -2):
                total = total * 3 + m
        for k in range(x.shape[1]):
            total += x[i, k]
            y[i, k] = total
""",
    "while": """\
@kernel
def while_loops(x, y):
    for i, j in parallel(x.shape):
        n, turns = abs(x[i, j]), 0
        while n > 1:
            n = 3 * n + 1 if n & 1 else n >> 1
            turns += 1
        y[i, j] = turns
""",
    "exits": """\
@function
def first_above(x, i, bar):
    for k in range(x.shape[1]):
        if x[i, k] > bar:
            return k
    return -1


@kernel
def exits(x, y):
    for i, j in parallel(x.shape):
        if x[i, j] < -6:
            continue
        total, n = first_above(x, i, x[i, j]), 0
        while True:
            n += 1
            if n == 2:
                continue
            for k in range(x.shape[1]):
                if x[i, k] < 0:
                    continue
                if x[i, k] + n > 8:
                    break
                total += k + n
            if n > x[i, j]:
                break
        y[i, j] = total
""",
    "in-place": """\
@kernel
def in_place(x, y):
    for i in parallel(len(x)):
        for sweep in range(2):
            for k in range(1, x.shape[1]):
                if x[i, k] != sweep:
                    x[i, k] += x[i, k - 1]
                y[i, k] = x[i, k]
""",
    "nested-parallel": """\
@kernel
def nested_parallel(x, y):
    for i in parallel(len(x)):
        peak = max(x[i, k] for k in range(x.shape[1]))
        for k in parallel(x.shape[1]):
            y[i, k] = x[i, k] - peak
        if x[i, 0] > -5:
            for k in parallel(x.shape[1]):
                x[i, k] = y[i, x.shape[1] - 1 - k]
        y[i, 0] += x[i, x.shape[1] - 1]
""",
    "generators": """\
@kernel
def generators(x, y):
    rows, columns = x.shape
    for i, j in parallel(x.shape):
        kept = sum(x[i, k] * m for k in range(j, columns) for m in range(3) if x[i, k] > m)
        found = argmin(x[i, k] for k in range(j + 1, columns))
        y[i, j] = kept + 1000 * found + max(sum(m for m in range(k)) for k in range(j % 4 + 1))
""",
    "top-level": """\
@kernel
def top_level(x, y):
    rows, columns = x.shape
    if rows == 0:
        return
    seen = local(2, np.int32)
    seen[1] += x[0, 0]
    total = sum(x[i, k] for i in range(rows) for k in range(columns))
    if x[0, 0] + 1000 * (rows - 2) > 20:
        for i in parallel(y.shape):
            y[i] = total + seen[0] - seen[1]
    else:
        for i in parallel(rows):
            y[i, 0] = total
    if columns == 9:
        return
    y[0, 0] += 7
""",
    "time-loops": """\
@kernel
def time_loops(x, y):
    rows, columns = x.shape
    if rows == 0:
        return
    for t in range(1, 4):
        for i, j in parallel(x.shape):
            y[i, j] = x[rows - 1 - i, j] + t
        for i, j in parallel(x.shape):
            x[i, j] = y[i, columns - 1 - j] * 2
    x[0, 0] = 99
    while max(x[i, 0] for i in range(rows)) > 3:
        for i in parallel(rows):
            x[i, 0] >>= 1
""",
    "atomics": """\
@kernel
def atomics(x, y):
    rows, columns = x.shape
    for i in parallel(rows):
        for k in range(columns):
            if x[i, k] > 0:
                atomic_add(y, (x[i, k] % rows, k), i)
    for i in parallel(rows):
        for k in parallel(columns):
            atomic_min(y, (0, k // 2), x[i, k])
""",
    "accumulation": """\
@kernel
def accumulation(x, y):
    if len(x) == 0:
        return
    total = 0
    for i, j in parallel(x.shape):
        total += x[i, j]
        y[x[i, j] % len(y), j] += x[i, j]
    for j in parallel(x.shape[1]):
        x[0, j] = total
""",
    "local": """\
@kernel
def local_arrays(x, y):
    for i in parallel(len(x)):
        counts = local((4, 5), np.int32)
        large = local(1100, np.int32)
        for k in range(x.shape[1]):
            fresh = local(3, np.int32)
            fresh[k % 3] += x[i, k]
            counts[k & 3, x[i, k] % 5] += 1
            large[1099 - 50 * (x[i, k] % 19)] += 1
            y[i, k] = fresh[0] + 20 * counts[k & 3, 2] + 999 * large[1099 - 50 * (k % 19)]
""",
}
"""Each takes two int32 matrices of one shape. `x` holds -9 to 9."""

TYPED = {
    "local": """\
        kept_{d} = local(3, np.{d})
        before_{d} = kept_{d}[i % 3]
        kept_{d}[order[i] % 3] = x_{d}[i]
        y_{d}[i] = before_{d} if order[i] & 4 else kept_{d}[order[i] % 3]
""",
    "variables": """\
        held_{d} = x_{d}[i]
        if order[i] & 1:
            held_{d} = x_{d}[len(order) - 1 - i]
        y_{d}[i] = held_{d}
""",
    "indirect": """\
        y_{d}[clip(order[i], 0, len(order) - 1)] = x_{d}[order[len(order) - 1 - i] % len(order)]
""",
}
"""Statements for the dtype `d`, in a loop over `i`. `order` is a permutation."""

GUARDS = """\
@kernel
def guards(at, x, stored, counted, y):
    for i in parallel(len(at)):
        kept = local(5, np.int32)
        kept[at[i, 0]] = x[at[i, 1]]
        total = sum(x[at[i, 2] * k] for k in range(2))
        atomic_add(counted, at[i, 3], 1)
        if i < 5:
            stored[at[i, 4]] = 7
        y[i] = total + kept[2]
"""

FAILED_GUARDS = """\
at = np.zeros(({n}, 5), np.int64)
at[:5, 4] = range(5)
at[-4:, :4] = 5 * np.eye(4)
x, stored, counted = np.arange(1, 16, dtype=np.int32).reshape(3, 5)
y = np.full({n}, -1, np.int32)
wanted = {{"y": np.where(at[:, :4].any(1), -1, 2), "counted": [{n} + 7, 12, 13, 14, 15]}}
raises = True
"""
"""An iteration whose guard fails ends there, and the others go on."""


class Long(NamedTuple):
    """A kernel, a recipe for it in terms of `n`, and the values of `n` that each level adds."""

    source: str
    recipe: str
    quick: tuple[int, ...]
    full: tuple[int, ...] = ()


LONG = {
    "for": Long(
        """\
@kernel
def long_for(x, y):
    for i in parallel(len(y)):
        for k in range(x.shape[1]):
            y[i] ^= x[i, k]
""",
        """\
x = np.arange(1, 2 * n + 1, dtype=np.int32).reshape(2, n) * 40503
y = np.zeros(2, np.int32)
wanted = {"y": np.bitwise_xor.reduce(x, 1)}
""",
        (300, WIDE),
    ),
    "while": Long(
        """\
@kernel
def long_while(x, y):
    for i in parallel(len(y)):
        k, stop, step = np.int32(0), x[i], y[i]
        while k < stop:
            k += step
        y[i] = k
""",
        """\
x, y = np.array([n, 3 * n - 1], np.int32), np.array([1, 3], np.int32)
wanted = {"y": y * n}
""",
        (300, WIDE),
    ),
    "far-indices": Long(
        """\
@kernel
def far_indices(first, y):
    for i in parallel(len(y)):
        for k in range(first, first + 3):
            y[i, 0] += k
        y[i, 1] = max(k + i for k in range(first, first + 3))
""",
        """\
first, y = n, np.zeros((2, 2), np.int64)
wanted = {"y": [[3 * n + 3, n + 2], [3 * n + 3, n + 3]]}
""",
        (2**31 - 2, -(2**31) - 2, 2**40),
    ),
    "time-loop": Long(
        """\
@kernel
def long_time_loop(turns, y):
    for t in range(turns):
        for i in parallel(len(y)):
            y[i] += t
""",
        """\
turns, y = n, np.zeros(3, np.int64)
wanted = {"y": [n * (n - 1) // 2] * 3}
""",
        (4099,),
        (WIDE,),
    ),
    "time-while": Long(
        """\
@kernel
def long_time_while(y):
    while y[0] < 0:
        for i in parallel(len(y)):
            y[i] += 1
""",
        """\
y = np.array([-n, 0], np.int32)
wanted = {"y": [0, n]}
""",
        (1031,),
    ),
    "nested-parallel": Long(
        """\
@kernel
def long_nest(x, y):
    for i in parallel(len(x)):
        kept = local(2, np.int32)
        kept[i & 1] += x[i, 0]
        first = kept[0] - kept[1]
        for k in parallel(x.shape[1]):
            if x[i, k] & 1:
                y[i, k] = x[i, k] + first
            else:
                y[i, k] = 1
""",
        """\
x = np.arange(3 * abs(n), dtype=np.int32).reshape((n, 3) if n > 0 else (3, -n))
y = np.full_like(x, -1)
wanted = {"y": np.where(x & 1, x + x[:, :1] * (1 - np.arange(len(x)) % 2 * 2)[:, None], 1)}
""",
        (WIDE, -WIDE, _LONG, -_LONG),
    ),
}
