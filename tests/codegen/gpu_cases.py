"""Kernels, and sizes that send each down every path of the gpu schedule.

The values are small integers, so every order of summation gives the numpy backend's bits. The
tests on PoCL, on Oclgrind and on CUDA all run these.
"""

import copy

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import (
    argmax,
    argmin,
    atomic_add,
    atomic_max,
    atomic_min,
    exp,
    flat_index,
    function,
    kernel,
    local,
    parallel,
)


def numbers(*shape, dtype=np.float32, low=-4, high=5):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def blank(*shape, dtype=np.float32):
    return np.full(shape, 77, dtype)


@attrs.frozen
class Part:
    """An argument that is a view of a larger array, all of which is compared."""

    whole: np.ndarray
    take: object


def place(device, arguments):
    """The arrays that own memory on `device`, and the arguments for a kernel there."""
    owners, placed = [], []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            argument = Part(argument, lambda array: array)
        if isinstance(argument, Part):
            owners.append(device.array(argument.whole))
            argument = argument.take(owners[-1])
        placed.append(argument)
    return owners, placed


def results(device, function, arguments):
    owners, placed = place(device, arguments)
    function(*placed)
    return [owner.numpy() for owner in owners]


def check(device, name):
    function, calls = CASES[name]
    for n, arguments in enumerate(calls):
        expected = results(accel.device("numpy"), function, arguments)
        for actual, wanted in zip(results(device, function, arguments), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"{name}, call {n}", strict=True)


@kernel
def scale_and_add(a, b, y):
    for i in parallel(y.shape):
        y[i] = 2 * a[i] + b[i] + flat_index(i, y.shape) % 3


@function
def rectified(value):
    if value < 0:
        return value * 0
    return value


@kernel
def add_bias(x, bias, marks):
    for i, j in parallel(x.shape):
        x[i, j] = rectified(x[i, j] + bias[j])
        if x[i, j] > 2:
            marks[i, j] = 1


@kernel
def two_updates(a, b, c):
    for i in parallel(a.shape):
        a[i] += 1
    for j in parallel(b.shape):
        b[j] *= 2
    for k in parallel(c.shape[0]):
        c[k] = b[b.shape[0] - 1 - k]


@kernel
def centre_rows(x, y, winner):
    rows, columns = x.shape
    for i in parallel(rows):
        peak = max(x[i, k] for k in range(columns))
        winner[i] = argmax(x[i, k] for k in range(columns))
        total = sum(x[i, k] - peak for k in range(columns))
        for k in parallel(columns):
            y[i, k] = x[i, k] - total


@kernel
def mirror_rows(x, y, turns):
    """Each nested loop reads what other items wrote in the one before."""
    rows, columns = x.shape
    for i in parallel(rows):
        for _ in range(turns):
            for k in parallel(columns):
                y[i, k] = x[i, columns - 1 - k] + 1
            y[i, 0] += y[i, columns - 1]
            for k in parallel(columns):
                x[i, k] = y[i, columns - 1 - k] + y[i, 0]


@kernel
def gather_rows(x, where, y):
    for i in parallel(y.shape[0]):
        y[i] = sum(x[where[i, k]] for k in range(where.shape[1]))


@kernel
def sum_columns(x, y):
    for j in parallel(x.shape[1]):
        y[j] = sum(x[i, j] for i in range(x.shape[0]))


@kernel
def private_rows(x, y):
    for i in parallel(x.shape[0]):
        tally = local(3, np.float32)
        for k in range(x.shape[1]):
            tally[k % 3] += x[i, k]
        for k in parallel(x.shape[1]):
            y[i, k] = tally[k % 3]


@kernel
def summarise(x, total, lowest):
    total[()] = sum(x[i] for i in range(x.shape[0]))
    lowest[()] = argmin(x[i] for i in range(3, x.shape[0]))


@kernel
def halve_until_small(x, turns):
    turns[()] = 0
    while max(x[i] for i in range(x.shape[0])) > 1:
        for i in parallel(x.shape[0]):
            x[i] //= 2
        turns[()] += 1


@kernel
def scatter(x, bins, counts, sums, least, most):
    for i in parallel(x.shape[0]):
        atomic_add(counts, bins[i], 1)
        atomic_add(sums, (bins[i], i % 2), x[i])
        atomic_min(least, bins[i], x[i])
        atomic_max(most, (), bins[i])


@kernel
def convolve(x, w, bias, y):
    _, size, channels = w.shape
    for n, i, f in parallel(y.shape):
        total = sum(x[n, i + k, c] * w[f, k, c] for k in range(size) for c in range(channels))
        y[n, i, f] = rectified(total + bias[f])


@kernel
def product(a, b, out):
    for i, j in parallel(out.shape):
        out[i, j] = sum(a[i, k] * b[k, j] for k in range(a.shape[1])) + out[i, j]


@kernel
def batched_product(a, b, out):
    for n, i, h, j in parallel(out.shape):
        out[n, i, h, j] = sum(a[n, h, i, k] * b[n, k, h, j] for k in range(a.shape[3]))


@kernel
def scale_rows(x, y):
    """Its loops share a load and a function, and it may run in place."""
    rows, columns = x.shape
    for i in parallel(rows):
        peak = max(x[i, k] for k in range(columns))
        count = sum(int(exp(x[i, k] - peak) > 0.5) for k in range(columns))
        for k in parallel(columns):
            y[i, k] = x[i, k] + count * int(exp(x[i, k] - peak) > 0.2)


@kernel
def scale_in_place(x):
    scale_rows(x, x)


@kernel
def centre_columns(x, y, winner):
    rows, columns = x.shape
    for j in parallel(columns):
        winner[j] = argmin(x[i, j] for i in range(rows))
        total = sum(x[i, j] for i in range(1, rows))
        for i in parallel(rows):
            y[i, j] = x[i, j] - total


@kernel
def sum_clauses(x, channels, planes, total):
    a, b, c = x.shape
    for k in parallel(c):
        channels[k] += sum(x[i, j, k] for i in range(a) for j in range(b))
    for i in parallel(a):
        planes[i] = max(x[i, j, k] + j for j in range(b) for k in range(c))
    total[()] = sum(x[i, j, k] for i in range(a) for j in range(b) for k in range(c))


@kernel
def swap_fields(x, y, z):
    for i in parallel(len(y)):
        y[i, 0], y[i, 1] = x[i, 1], x[i, 0]
        if x[i, 0] > 0:
            z[i, 0], z[i, 2] = 1, x[i, 1]


@kernel
def add_transposed(a, b, y):
    for n, i, j in parallel(y.shape):
        y[n, i, j] = a[n, j, i] - b[j, i] * i + y[n, i, j]


@kernel
def running_totals(x, y, last):
    for i in parallel(len(x)):
        total = y[i, 0] = x[i, 0]
        for k in range(1, x.shape[1]):
            total += x[i, k]
            y[i, k] = total
        last[i] = y[i, x.shape[1] - 1]


@kernel
def scan(x, y):
    y[...] = np.cumsum(x, -1)


@kernel
def count_in_rows(x, taken, last):
    for i in parallel(len(x)):
        for k in parallel(x.shape[1]):
            if x[i, k] > 0:
                slot = atomic_add(taken, i, 1)
                atomic_max(last, i, slot)


@kernel
def add_zeros(terms, y):
    for i, j in parallel(terms.shape):
        atomic_add(y, j, terms[i, j])


@kernel
def signs_after_zeros(terms, y, signs):
    add_zeros(terms, y)
    for j in parallel(len(y)):
        signs[j] = np.copysign(np.float32(1), y[j])


def _reversed(*shape):
    return Part(numbers(*shape), lambda a: a[::-1])


def _zeros(count):
    terms, y = np.zeros((2, count), np.float32), np.zeros(count, np.float32)
    terms[:, ::2], y[::3], y[1::5] = -0.0, -0.0, 3
    return terms, y, blank(count)


def _shifted(rows, columns, by):
    return Part(
        numbers(rows * columns + 8), lambda a: a[by : by + rows * columns].reshape(rows, -1)
    )


def _with_nans(rows, columns):
    x = numbers(rows, columns)
    x[0], x[1, [columns // 2, -1]], x[2, -1] = -np.inf, np.nan, 9
    return x


def _scatter(count, bins):
    where = numbers(count, dtype=np.int32, low=0, high=bins)
    tallies = blank(bins, dtype=np.int64), blank(bins, 2), blank(bins), np.zeros((), np.int32)
    return numbers(count), where, *tallies


def _lowest_at(count, *places):
    x = numbers(count)
    x[list(places)] = -9
    return x, blank(), blank(dtype=np.int64)


# For two cores or one: an item, a warp and a group to a row.
_ROWS = [(70, 5), (70, 44), (3, 61), (3, 1030)]

CASES = {
    "elementwise": (
        scale_and_add,
        [
            *([numbers(*s), numbers(*s, high=9), blank(*s)] for s in [(0, 3), (1, 1), (37, 31)]),
            [_shifted(9, 7, 1), _shifted(9, 7, 4), _shifted(9, 7, 3)],
            *(
                [Part(numbers(6, 12, high=h), lambda a, n=n: a[:, :n]) for h in (5, 6, 7)]
                for n in (7, 8)
            ),
        ],
    ),
    "elementwise, mixed dtypes": (
        scale_and_add,
        [[numbers(35, dtype=np.int8), numbers(35, dtype=np.float16), blank(35, dtype=np.float16)]],
    ),
    "elementwise, transposed and reversed": (
        scale_and_add,
        [
            [
                Part(numbers(9, 8), lambda a: a[::-1, ::-1]),
                Part(numbers(8, 9), lambda a: a.T),
                Part(blank(8, 9), lambda a: a.T),
            ]
        ],
    ),
    "in place, with a store that is not certain": (
        add_bias,
        [[numbers(9, n), numbers(n), blank(9, n, dtype=np.uint8)] for n in (12, 13)],
    ),
    "loops in a row": (two_updates, [[numbers(7, 3), numbers(2100), blank(2100)]]),
    "rows": (
        centre_rows,
        [[_with_nans(*s), blank(*s), blank(s[0], dtype=np.int32)] for s in _ROWS],
    ),
    "rows that read their own writes": (mirror_rows, [[numbers(*s), blank(*s), 2] for s in _ROWS]),
    "guarded rows": (
        gather_rows,
        [[numbers(9), numbers(*s, dtype=np.int32, low=0, high=9), blank(s[0])] for s in _ROWS],
    ),
    "columns": (sum_columns, [[numbers(*s), blank(s[1])] for s in [(40, 70), (300, 3), (0, 3)]]),
    "rows with a private array": (private_rows, [[numbers(3, 40), blank(3, 40)]]),
    "whole arrays": (
        summarise,
        [_lowest_at(4, 3), _lowest_at(9001, 0, 9000), _lowest_at(9001, 4700, 4499, 8000)],
    ),
    "a loop around stages": (
        halve_until_small,
        [[numbers(300, dtype=np.int16, high=20), blank(dtype=np.int32)]],
    ),
    "scatter": (scatter, [_scatter(1500, 7), _scatter(600, 3000)]),
    "convolution": (
        convolve,
        [[numbers(2, 9, 3), numbers(5, 3, 3), numbers(5), blank(2, 7, 5)]],
    ),
    "product": (
        product,
        [
            [numbers(m, k), numbers(k, n), blank(m, n)]
            for m, n, k in [(67, 5, 19), (3, 2, 530), (2, 3, 0), (0, 3, 2), (130, 129, 9)]
        ],
    ),
    "product, reversed": (product, [[_reversed(9, 5), _reversed(5, 7), _reversed(9, 7)]]),
    "batched product": (
        batched_product,
        [
            [numbers(n, h, m, k), numbers(n, k, h, 17), blank(n, m, h, 17)]
            for n, h, m, k in [(2, 2, 18, 5), (1, 1, 16, 520), (3, 2, 4, 5), (2, 2, 16, 0)]
        ],
    ),
    "rows in registers": (
        scale_rows,
        [[numbers(*s), blank(*s)] for s in [(70, 33), (3, 1030), (300, 5)]],
    ),
    "rows in place": (scale_in_place, [[numbers(*s)] for s in [(9, 45), (1, 9001), (300, 5)]]),
    "split rows": (centre_rows, [[_with_nans(3, 8300), blank(3, 8300), blank(3, dtype=np.int32)]]),
    "split columns": (
        centre_columns,
        [[numbers(*s), blank(*s), blank(s[1], dtype=np.int32)] for s in [(2801, 3), (70, 130)]],
    ),
    "several clauses": (
        sum_clauses,
        [[numbers(a, b, c), blank(c), blank(a), blank()] for a, b, c in [(2, 900, 10), (3, 2, 2)]],
    ),
    "short rows": (
        swap_fields,
        [
            [numbers(300, 2), blank(300, 2), blank(300, 3, dtype=np.int8)],
            [
                _reversed(310, 5),
                Part(blank(300, 7), lambda a: a[:, 1:5]),
                blank(301, 4, dtype="i1"),
            ],
        ],
    ),
    "transposes": (
        add_transposed,
        [
            [_reversed(n, j, i), numbers(j, i), blank(n, i, j)]
            for n, i, j in [(2, 37, 65), (2, 3, 40)]
        ],
    ),
    "recurrences": (
        running_totals,
        [[_reversed(*s), blank(*s), blank(s[0])] for s in [(35, 70), (2, 33), (0, 40)]],
    ),
    "scans": (scan, [[numbers(*s), blank(*s)] for s in [(8500,), (2, 8300)]]),
    "rows with returning atomics": (
        count_in_rows,
        [[numbers(3, 70), np.zeros(3, np.int32), np.zeros(3, np.int32)]],
    ),
    "atomic sums of zeros": (signs_after_zeros, [_zeros(30), _zeros(4200)]),
}


def check_guards(device):
    """A failed guard stops its row, or its kernel, with no item left waiting at a barrier."""
    for rows, columns in _ROWS:
        where = numbers(rows, columns, dtype=np.int32, low=0, high=9)
        expected = numbers(9)[where].sum(1)
        where[1, -1], expected[1] = 9, 77
        _, (x, where, y) = place(device, [numbers(9), where, blank(rows)])
        gather_rows(x, where, y)
        with pytest.raises(IndexError, match="gather_rows"):
            device.synchronize()
        np.testing.assert_array_equal(y.numpy(), expected)


@kernel
def mark_the_end(y, count):
    for i in parallel(count):
        if i >= count - 3:
            y[count - 1 - i] = i


def check_long_loop(device):
    y, count = device.zeros(3, np.int64), 2**31 + 5
    mark_the_end(y, count)
    assert y.numpy().tolist() == [count - 1, count - 2, count - 3]


def limited(device, **limits):
    """`device` as it would be with other limits."""

    def opened():
        driver = copy.copy(device.driver)
        driver.schedule = attrs.evolve(driver.schedule, **limits)
        return driver

    return accel.Device(f"{device.spec} with {limits}", device.backend, device.info, opened)
