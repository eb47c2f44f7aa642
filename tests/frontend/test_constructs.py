"""Each thing that can be written, against its result in NumPy."""

import math

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import (
    Const,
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
from language.agreement import agree, assert_same, on_device
from language.authors import define


@kernel
def numbered(y):
    for i in parallel(y.shape):
        y[i] = flat_index(i, y.shape)


def test_one_index_serves_any_rank(device):
    for (y,) in agree(
        device, *((numbered, np.ones(s, np.int32)) for s in [(), (5,), (2, 3, 1, 4)])
    ):
        assert y.ravel().tolist() == list(range(y.size))


@kernel
def collatz(starts, lengths):
    for i in parallel(len(starts)):
        n, steps = starts[i], 0
        if n < 1:
            continue
        while True:
            if n == 1:
                break
            steps += 1
            if n % 2:
                n = 3 * n + 1
                continue
            n //= 2
        lengths[i] = steps


def test_while_break_and_continue(device):
    ((_, lengths),) = agree(device, (collatz, np.arange(41), np.full(41, -1)))
    assert lengths[[0, 1, 2, 3, 6, 7, 27]].tolist() == [-1, 0, 1, 7, 8, 16, 111]


@function
def find(x, i, wanted, missing=-1):
    for k in range(x.shape[1] - 1, -1, -1):
        if x[i, k] == wanted:
            return k, True
    return missing, False


@function
def put(y, i, value):
    y[i] = value


@kernel
def last_places(x, y, wanted):
    for i in parallel(len(x)):
        place, found = find(x, i, wanted=wanted)
        put(y, i, place if found else 10 * place)


def test_helpers_return_early_give_tuples_and_write(device):
    x = np.array([[3, 1, 3, 0], [0, 0, 0, 0], [3, 0, 0, 0]])
    assert agree(device, (last_places, x, np.zeros(3, np.int8), 3))[0][1].tolist() == [2, -10, 0]


@kernel
def medians(x, y, size: Const[int]):
    for i in parallel(len(y)):
        window = local(size, x.dtype)
        for k in range(size):
            window[k] = x[i + k]
            while k > 0 and window[k - 1] > window[k]:
                window[k - 1], window[k] = window[k], window[k - 1]
                k -= 1
        y[i] = window[size // 2]


@kernel
def moments(x, y):
    for j in parallel(x.shape[1]):
        sums = local((2, 1), np.float32)
        for i in range(len(x)):
            sums[0, 0] += x[i, j]
            sums[1, 0] += x[i, j] ** 2
        y[j] = sums[-1, 0] - sums[0, 0]


def test_local_arrays_are_private_and_start_at_zero(device):
    x = np.random.default_rng(0).integers(9, size=(3, 23)).astype(np.float32)
    (_, middles), (_, excess) = agree(device, (medians, x[0], x[0, 4:], 5), (moments, x, x[0]))
    assert_same(middles, np.median(np.lib.stride_tricks.sliding_window_view(x[0], 5), axis=1))
    assert_same(excess, (x * x - x).sum(0))


@kernel
def tally(keys, values, sums, lows, highs):
    for i in parallel(len(keys)):
        atomic_add(sums, keys[i], values[i])
        atomic_min(lows, keys[i], values[i])
        atomic_max(highs, (keys[i],), values[i])


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("count", [50, 300_007])
def test_atomics_lose_no_update(device, dtype, count):
    rng = np.random.default_rng(1)
    keys, values = rng.integers(7, size=count), rng.integers(-99, 99, count).astype(dtype)
    results = on_device(device, tally, keys, values, *np.ones((3, 8), dtype))[2:]
    for result, ufunc in zip(results, (np.add, np.minimum, np.maximum), strict=True):
        ufunc.at(expected := np.ones(8, dtype), keys, values)
        assert_same(result, expected)


@kernel
def relax(x, following, rounds):
    """Top-level loops, branches and reductions, with parallel work between them."""
    for turn in range(100):
        low = argmin(x[i] for i in range(len(x)))
        spread = max(x[i] for i in parallel(len(x))) - x[low]
        if spread < 2:
            rounds[()] = turn
            return
        for i in parallel(len(x)):
            following[i] = (x[i] + x[low]) // 2
        for i in parallel(len(x)):
            x[i] = following[i]


@pytest.mark.parametrize("count", [5, 400_009])
def test_top_level_statements_run_in_order(device, count):
    x = np.full(count, 9, np.int32)
    x[count // 2], x[-1] = 3, 67
    result, _, rounds = on_device(device, relax, x, x, np.array(-1))
    assert rounds == 6
    assert_same(result, (x - 3 >> 6) + 3)


@kernel
def rotate_rows(x, spare):
    for i in parallel(len(x)):
        cols = x.shape[1]
        for k in parallel(cols):
            spare[i, k] = x[i, (k + 1) % cols]
        for k in parallel(cols):
            x[i, k] = spare[i, cols - 1 - k]


def test_a_nested_parallel_loop_synchronises(device):
    x = np.arange(3 * 301.0).reshape(3, 301)
    assert_same(on_device(device, rotate_rows, x, x * 0)[0], np.roll(x, -1, 1)[:, ::-1])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[0] = sum(x[k] for k in range(1, 5, 2) if x[k] > 2)", 4),
        ("y[0] = sum(x[j] * k for k in range(3) for j in range(k))", 7),
        ("y[0] = sum(k for k in range(4, 0, -n))", 6),
        ("y[0] = sum(1 for k in range(0, 4, n - 2))", 0),
        ("y[0] = argmax(-abs(x[k] - 4) for k in range(1, 5))", 2),
        ("y[0] = max(x[k] for k in range(0))", -np.inf),
        ("y[0] = max(x[0], 2.5, n) + min((x[3], x[4]))", 6.5),
        ("y[0] = math.prod(x.shape) + x.size + x.ndim + len(x.shape)", 12),
        ("y[0] = math.floor(x[2] / 2) + np.ceil(0.2) + round(x[4] / 2) + pow(x[1], 3)", 12),
        ("y[0] = x[-1] + x[-5]", 6),
        ("y[0] = np.int8(x[4] * 100) + y.dtype.type(np.uint8(int(x[4]) * 100))", 371),
        ("y[0] = 1 < x[1] <= n < 3", 1),
        ("y[0] = (x[0] - 1 or x[1]) + (x[2] and n)", 4),
        ("y[0] = n > 9 and x[n * 100] > 0", 0),
        ("y[0] = n in (1, 2) and x[0] not in (2, 3)", 1),
        ("y[0] = np.finfo(x.dtype).eps * 2**52", 1),
        ("y[0] = where(x[0] > 1, 1, clip(x[4], 0, n)) + square(n) + rsqrt(x[3])", 6.5),
        ("a, *b = 1, x[1], x[2]; a, b = b[1], a; y[0] = 10 * a + b", 31),
        ("a = x[0]; x[0] = 9; y[0] = a", 1),
        ("a = b = x[1]; a += 1; y[0] = a * b", 6),
        ("a: float = 1; a = a / 2; y[0] = a", 0.5),
        ("y[0] = divmod(-7, n)[0] + n**-1", -3.5),
    ],
)
def test_spellings(body, expected):
    k = define(f"@kernel\ndef k(x, y, n):\n    {body}")
    ((_, y),) = agree(accel.device("numpy"), (k, np.arange(1.0, 6), np.zeros(1), 2))
    assert y[0] == expected


def test_intrinsics_and_helpers_work_outside_a_kernel():
    assert exp(1) == pytest.approx(math.e, rel=1e-15)
    assert list(parallel(2, 1)) == [(0, 0), (1, 0)]
    assert find(np.array([[4, 5]]), 0, 5) == (1, True)


def test_plain_python_prints(capsys):
    define("@kernel\ndef k(x):\n    print(x[0] / 4, f'{x[0]:.1f}')").python(np.ones(1))
    assert capsys.readouterr().out == "0.25 1.0\n"


NAMES = """kernel float größe int long half constant global_ private exp expf fabs get_group_id item
    first last scratch lanes lane begin stop count x_offset x_stride0 add_i64 M_PI NAN NULL uint
    barrier float4 size_t __global _ __ threadIdx dot 数 y_2 done register this""".split()


def test_names_never_alter_the_generated_code(device):
    lets = "".join(f"\n        {name} = x[i, 0] + {n}" for n, name in enumerate(NAMES))
    k = define(
        f"@kernel\ndef größe(x, double):\n    for i in parallel(len(x)):{lets}\n"
        f"        double[i] = {' + '.join(NAMES)} "
        "+ np.exp(0 * sum(abs(x[i, k]) for k in range(x.shape[1])))",
        name="größe",
    )
    ((_, y),) = agree(device, (k, np.ones((3, 2), np.float32), np.zeros(3, np.float32)))
    assert y.tolist() == [sum(range(len(NAMES) + 1)) + 1] * 3
