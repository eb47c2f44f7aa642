"""Arithmetic follows NumPy 2, not C."""

import itertools

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.lang import (
    argmax,
    argmin,
    kernel,
    parallel,
    random_bits,
    random_normal,
    random_uniform,
)
from language.agreement import agree, assert_same, on_device, together
from language.authors import define

INTEGERS = "i1 u1 i2 u2 i4 u4 i8 u8".split()


def table(*expressions):
    """A kernel that puts each expression of `p` and `q` in a row of `y`."""
    rows = "".join(f"\n        y[{n}, i] = {text}" for n, text in enumerate(expressions))
    head = (
        "@kernel\ndef k(a, b, y, s=0):\n    for i in parallel(len(a)):\n        p, q = a[i], b[i]"
    )
    return define(head + rows)


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()


def check_against_numpy(device, expressions, operands):
    k = table(*expressions)
    calls = [(k, a, b, np.zeros((len(expressions), len(a)), a.dtype)) for a, b in operands]
    for p, q, rows in agree(device, *calls):
        for text, row in zip(expressions, rows, strict=True):
            with np.errstate(all="ignore"):
                expected = eval(text, {"np": np, "p": p, "q": q})
            assert_same(row, expected.astype(p.dtype), f"{text} on {p.dtype}")


def test_integers_wrap_floor_and_shift_as_in_numpy(device):
    expressions = """p + q; p - q; p * q; p // q; p % q; -p; abs(p); p << q; p >> q; ~p; p ^ q;
        p < q; p ** (q & 7); np.sign(p); np.maximum(p, q); p + 1 > p; p < 1000; p == -1"""
    operands = []
    for limits in map(np.iinfo, INTEGERS):
        values = {limits.min, limits.max, -7, -5, -1, 0, 1, 2, 3, limits.bits - 1, limits.bits, 65}
        operands.append(pairs(sorted(v for v in values if v >= limits.min), limits.dtype))
    check_against_numpy(device, [text.strip() for text in expressions.split(";")], operands)


def test_floats_round_once_and_pass_nan_as_in_numpy(device):
    expressions = """p + q; p * q + p; p / q; p // q; p % q; np.fmod(p, q); np.sqrt(p); np.rint(p);
        np.floor(p); np.ceil(p); np.trunc(p); np.maximum(p, q) + 0; np.minimum(p, q) + 0; -p;
        abs(p); p != q; np.isinf(p); np.isfinite(p); p * 0.1; p ** 2; (p + 1e8) - 1e8"""
    values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 0.1, -2.5, 3.5, -7, 1e30]
    operands = [pairs(values, dtype) for dtype in ("f4", "f8")]
    check_against_numpy(device, [text.strip() for text in expressions.split(";")], operands)


def test_a_float_saturates_to_an_integer_and_nan_gives_zero(device):
    x, k = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.9, -0.9], np.float32), table("p")
    for *_, y in agree(device, *((k, x, x, np.ones((1, 7), dtype)) for dtype in INTEGERS[::3])):
        low, high = np.iinfo(y.dtype).min, np.iinfo(y.dtype).max
        assert y[0].tolist() == [0, high, low, high, low, 2, 0]


def test_float16_is_widened_on_load_and_rounded_once_on_store(device):
    a = np.array([60000, 1, 2**-24, np.nan], np.float16)
    b = np.array([65520, 1 + 2**-11 + 2**-40, 2**-25, -np.inf])
    ((*_, y),) = agree(device, (table("p * p / p", "q"), a, b, np.zeros((2, 4), np.float16)))
    assert_same(y, np.array([a, [np.inf, 1 + 2**-10, 0, -np.inf]], np.float16))


@pytest.mark.parametrize(
    ("text", "dtypes", "expected"),
    [
        ("p * 0.5", "f4 f8", "f4"),
        ("p * i", "f4 f4", "f4"),
        ("p + i", "i1 i1", "i8"),
        ("p + i", "i4 i4", "i4"),
        ("p * 0.5", "i4 f4", "f8"),
        ("p / q", "i2 i2", "f8"),
        ("p + q", "i1 u1", "i2"),
        ("p + q", "i8 u8", "f8"),
        ("p + q", "i4 f4", "f8"),
        ("p + q", "f2 f2", "f4"),
        ("sqrt(p)", "u1 u1", "f4"),
        ("floor(p)", "f4 f4", "f4"),
        ("p < q", "f4 i8", "?"),
        ("sum(a[k] for k in range(2))", "i1 i1", "i8"),
        ("sum(a[k] for k in range(2))", "u2 u2", "u8"),
        ("sum(a[k] > 0 for k in range(2))", "f4 f4", "i8"),
    ],
)
def test_dtypes_promote(text, dtypes, expected):
    k = table(f"({text}).dtype == np.dtype('{expected}')")
    operands = (np.ones(2, dtype) for dtype in dtypes.split())
    assert agree(accel.device("numpy"), (k, *operands, np.zeros((1, 2), bool)))[0][2].all()


def test_uint64_and_signed_integers_compare_exactly(device):
    a, b = np.array([2**63, 2**53 + 1, 0], np.uint64), np.array([-(2**63), 2**53, 0])
    ((*_, y),) = agree(device, (table("p > q", "q == p", "p > -1"), a, b, np.zeros((3, 3), bool)))
    assert y.astype(int).tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 1]]


def test_scalars_are_computed_in_double_and_other_weak_floats_in_the_widest_dtype(device):
    k, s = table("(s + 1e-9) - s", "p * (1 - s) ** 3", "i * 0.1", "2 ** -2", "1 // 0"), 0.999
    single, double = agree(
        device, *((k, np.ones(4, t), np.ones(4, t), np.zeros((5, 4), t), s) for t in ("f4", "f8"))
    )
    for *_, y in (single, double):
        real = y.dtype.type
        assert y[:, 3].tolist() == [real(s + 1e-9 - s), real((1 - s) ** 3), 3 * real(0.1), 0.25, 0]


@pytest.mark.parametrize("text", ["p + s", "p + 300", "2 ** -s", "s << 5000"])
def test_a_python_integer_that_does_not_fit_raises(text):
    for run in (table(text), table(text).python):
        with pytest.raises(accel.RangeError):
            run(np.ones(1, np.int8), np.ones(1), np.ones((1, 1)), 300)


@kernel
def extremes(x, values, places):
    rows, cols = x.shape
    for i in parallel(rows):
        values[0, i] = max(x[i, k] for k in range(cols))
        values[1, i] = min(x[i, k] for k in range(cols))
        places[0, i] = argmax(x[i, k] for k in range(cols))
        places[1, i] = argmin(x[i, k] for k in range(cols))


@pytest.mark.parametrize("cols", [1, 7, 9, 33, 131])
def test_nan_wins_at_any_position_and_ties_take_the_first(device, cols):
    x = np.random.default_rng(0).integers(1, 9, (3 * cols + 2, cols)).astype(np.float32)
    x[range(2 * cols), [*range(cols)] * 2] = np.nan
    x[cols : 2 * cols, -1], x[-1], x[-2] = np.nan, -np.inf, np.inf
    for data, layout in (
        (x, "dense"),
        (x, "transposed"),
        (np.clip(x[2 * cols :], 0, 9).astype("i2"), "dense"),
    ):
        outputs = np.zeros((2, len(data)), data.dtype), np.zeros((2, len(data)), np.int64)
        _, values, places = on_device(device, extremes, data, *outputs, layout=layout)
        assert_same(values, [data.max(1), data.min(1)])
        assert_same(places, [data.argmax(1), data.argmin(1)])


def test_a_written_loop_adds_in_its_own_order(device):
    @kernel
    def running(x, y):
        for i in parallel(len(y)):
            for k in range(x.shape[1]):
                y[i] += x[i, k]

    x = np.random.default_rng(1).normal(size=(3, 500)).astype(np.float32)
    assert_same(on_device(device, running, x, np.zeros(3, np.float32))[1], x.cumsum(1)[:, -1])


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # the known answers that come with Random123
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_the_published_vectors(counter, key, expected):
    def words(text):
        return tuple(int(word, 16) for word in text.split())

    assert ir.philox(words(counter), words(key)) == words(expected)


@kernel
def draw(seed, first, bits, uniforms, normals):
    for i in parallel(len(bits)):
        counter = np.uint64(first) + np.uint64(i)
        bits[i], uniforms[i] = random_bits(seed, counter), random_uniform(seed, counter)
        normals[i] = random_normal(seed, i)


def test_random_numbers_are_words_of_philox_blocks(device):
    count, starts = 40_000, [(0, 0), (2**64 - 59, 2**63 + 2**34 - 8)]
    outputs = np.zeros(count, np.uint32), np.zeros(count, np.float32), np.zeros(count, np.float32)
    results = together(device, [(draw, *start, *outputs) for start in starts])
    for (seed, first), (bits, uniforms, normals) in zip(starts, results, strict=True):
        blocks = (divmod(first // 4 + n, 2**32)[::-1] for n in range(10))
        words = [word for b in blocks for word in ir.philox((*b, 0, 0), divmod(seed, 2**32)[::-1])]
        assert bits[:40].tolist() == words
        assert_same(uniforms, ((bits >> 8) / 2**24).astype(np.float32))
        assert abs(normals.mean()) < 4 / count**0.5
        assert abs(normals.var() - 1) < 4 * (2 / count) ** 0.5
