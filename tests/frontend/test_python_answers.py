"""Ordinary code gives what its undecorated text gives, or is refused."""

import enum
import importlib
import sys

import numpy as np
import pytest

import accel_sdk as accel
from language.agreement import assert_same, in_python, on_device, together
from language.authors import define, undecorated


def loop(body, parameters="", **names):
    lines = body.replace("\n", "\n    ")
    head = f"@kernel\ndef k(x, y, {parameters}):\n  for i in parallel(len(y)):"
    return define(f"{head}\n    {lines}", **names)


def check(device, kernels, x, y, *scalars, wide=False):
    """With `wide`, against the same text on int64, since NumPy itself would raise or wrap."""
    calls = [(k, x, y, *scalars) for k in kernels]
    for call, (_, found) in zip(calls, together(device, calls), strict=True):
        undecorated(call[0])(x.astype(np.int64) if wide else x.copy(), right := y.copy(), *scalars)
        assert_same(found, right)
        assert_same(in_python(*call)[1], right)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
def test_an_index_keeps_its_width_beside_a_narrow_integer(device, dtype):
    bodies = [
        *(f"y[i] = 300 * i {op} x[i]" for op in ("+", "-", "*", "//", "%", "|", "^", ">>")),
        "y[i] = min(x[i], 300 * i) + max(x[i], -i * 300)",
        "y[i] = x[i] if i % 2 else 300 * i",
        "t = x[i]\nif i % 2: t = 300 * i\ny[i] = t",
        "y[i] = int(i * 300.0) + x[i] + np.where(i % 2, x[i], 300 * i)",
        "k = 0\nwhile k < 300 * i: k += 30000\ny[i] = k + x[i]",
        "y[i] = 70000 * (i > 0) + x[i] + max(x[i], -1 if i else 0) + min(x[i], 70000)",
        "base = 0\nif i > 0: base = len(x) * 300\ny[i] = base + x[i]",
        "s = 1\nfor k in range(i % 20): s *= 2\ny[i] = s + x[i] + np.clip(x[i], -1, 70000)",
        "best = -70000\nfor k in range(2): best = max(best, x[k])\ny[i] = best",
        "y[i] = sum(300 for k in range(i % 9)) + x[i]",
    ]
    x = np.arange(300).astype(dtype) % 7 + 1
    check(device, map(loop, bodies), x, np.zeros(300, np.int64), wide=True)


def test_narrow_integers_wrap_where_no_index_meets_them(device):
    bodies = [
        "h = 0\nfor k in range(len(x)): h = h * 31 + x[k]\ny[i] = h",
        "a, b = 0, 0\nfor k in range(len(x)):\n  b += a\n  a += x[k]\ny[i] = b",
        "y[i] = x[i] + (100 if i else 99)",
        "a, b = 50 if i else 0, 50 if i > 1 else 0\ny[i] = x[i] + (a + b)",
        "c = x[i]\nfor k in range(8): c = (c << 1) ^ (7 if c & 128 else 0)\ny[i] = c",
    ]
    with np.errstate(over="ignore"):
        check(device, map(loop, bodies), np.full(5, 200, np.uint8), np.zeros(5, np.int64))


def test_the_int_of_a_uint64_stays_positive_through_loops(device):
    bodies = [
        "n, total = int(x[i]), 0\nwhile n > 0: n, total = n // 10, total + n % 10\ny[i] = total",
        "y[i] = (int(x[i]) | i) % 1000 + (int(x[i]) ^ len(x)) % 7 + (int(x[i]) + i) % 11",
        "best = 0\nfor k in range(len(x)): best = max(best, int(x[k]))\ny[i] = best % 1000",
    ]
    check(device, map(loop, bodies), np.array([2**64 - 3, 5], np.uint64), np.zeros(2, np.int64))


class Mode(enum.IntEnum):
    FAST = 1
    SLOW = 2


@pytest.mark.parametrize("flag", [True, False, np.True_, 1])
def test_comparisons(device, flag):
    bodies = [
        "y[i] = (flag is True) + 2 * (flag is not False) + 4 * (flag is None)",
        "y[i] = ((i > 0) is True) + 2 * (mode is Mode.SLOW) + 4 * (mode is Mode.FAST)",
        "y[i] = (x[i] in (1, 2)) + (x[i] not in (0, None)) + ((x[i], i) != (0, 0))",
        "y[i] = math.isnan(x[i]) + math.isfinite(x[i]) + (not x[i]) + (not x[i])",
        "y[i] = (x.dtype == 'float32') + 2 * (x[i] == 'a') + 4 * (x.shape == (3, 1))",
    ]
    kernels = [loop(body, "flag, mode: Const", Mode=Mode) for body in bodies]
    if flag is not True and flag is not False:
        kernels = kernels[:1]
    check(device, kernels, np.arange(3, dtype="f4"), np.zeros(3, np.int64), flag, Mode.SLOW)


def test_a_range_keeps_the_bounds_that_it_was_made_with(device):
    bodies = [
        "n = 2\nfor t in range(2):\n  span = range(n)\n  n += 5\n  for k in span: y[i] += 1",
        "y[i] = 3\nspans = range(1, y[i]), range(9, 0, -y[i])\ny[i] = 50"
        "\nfor k in spans[0]: y[i] += k\ny[i] += sum(k for k in spans[1])",
    ]
    check(device, map(loop, bodies), np.zeros(3), np.zeros(3, np.int64))


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i] + by if by < 256 else 9",
        "if by < 256: y[i] = x[i] + by",
        "if by > 255: continue\ny[i] = x[i] + by",
        "y[i] = by < 256 and x[i] + by",
        "y[i] = x[i] * 2**-by if by < 0 else 1",
        "if by == 0: y[i] = 1000",
        "if x[i] > 1: y[i] = x[i] + by",
        "y[i] = x[i] + by if x[i] > 1 else 9",
        "for k in range(0): y[i] = x[i] + by",
        "y[i] = sum(x[k] + by for k in range(3) if x[k] > 1)",
    ],
)
def test_an_overflow_in_a_branch_that_is_not_taken_is_no_error(device, body):
    check(device, [loop(body, "by")], np.ones(3, np.uint8), np.zeros(3, np.uint8), 300)


@pytest.mark.parametrize("body", ["if x[i]: y[i] = x[i] + by", "y[i] = x[i] + by if x[i] else 0"])
def test_an_overflow_that_data_leads_to_raises_with_its_line(device, body):
    with pytest.raises(accel.RangeError, match=r":4: in k: from by: the integer 300 is out of"):
        on_device(device, loop(body, "by"), np.arange(3, dtype="u1"), np.zeros(3, "u1"), 300)


def test_an_assertion_after_a_return_that_is_taken_is_not_checked():
    k = define("@kernel\ndef k(x):\n  if len(x) == 0: return\n  assert len(x) > 1\n  x[0] = 1")
    k(np.zeros(0))
    with pytest.raises(accel.UsageError, match="does not hold"):
        k(np.zeros(1))


def test_nothing_depends_on_how_numpy_prints_numbers(device):
    near, nearer = np.float32(1.0000001), np.float32(1.0000002)
    k = loop("y[i] = x[i] * G + (s * G + s * H) * c", "s, c: Const", G=near, H=nearer)
    with np.printoptions(legacy="1.13"):
        for g, c in ((near, near), (nearer, near), (nearer, nearer), (0.0, 1), (-0.0, -0.0)):
            k.function.__globals__["G"] = g
            check(device, [k], np.ones(1, "f4"), np.zeros(1, "f4"), np.float32(3), c)


FACTORY = """from accel_sdk.lang import kernel
def make():
  @kernel
  def k(y):
    y[0] = 1
  return k
"""


@pytest.mark.parametrize(
    ("edited", "refused"),
    [
        (FACTORY.replace("= 1", "= 2"), True),
        (FACTORY.replace("= 1\n", "= 1\n    y[0] += 1\n"), True),
        ("def make():\n  @kernel\n  def k(y):\n    y[0] = 3\n" * 2, True),
        (FACTORY + "def more(:\n", True),
        (FACTORY + "def more(): pass\n", False),
    ],
)
def test_a_kernel_is_never_compiled_from_an_edited_file(tmp_path, monkeypatch, edited, refused):
    (path := tmp_path / "factory.py").write_text(FACTORY)
    monkeypatch.syspath_prepend(tmp_path)
    factory = importlib.import_module("factory")
    del sys.modules["factory"]
    earlier, y = factory.make(), np.zeros(1)
    path.write_text(edited)
    if refused:
        with pytest.raises(accel.KernelError, match="edited since it was imported"):
            factory.make()(y)
    (earlier if refused else factory.make())(y)
    assert y[0] == 1
