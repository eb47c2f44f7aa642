"""Parallel iterations that add to one variable or element lose no term."""

import itertools
import warnings

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir
from language.agreement import assert_same, in_python, on_device, together
from language.authors import define, undecorated
from language.programs import assert_text, body_of

HEAD = "@kernel\ndef k(x, at, y, z):\n    rows, cols = x.shape\n    "


def make(body):
    return define(HEAD + body.strip("\n").replace("\n", "\n    "))


def arguments(dtype="f4", rows=37, cols=5):
    rng = np.random.default_rng(rows)
    x = rng.integers(0, 4, (rows, cols)).astype(dtype)
    return x, rng.integers(0, 3, rows), np.ones(max(rows * cols, 9), dtype), np.ones_like(x)


def check(device, bodies, *args):
    calls = [(make(body), *args) for body in bodies]
    for body, call, results in zip(bodies, calls, together(device, calls), strict=True):
        expected = [arg.copy() for arg in args]
        with np.errstate(over="ignore"):
            undecorated(call[0])(*expected)
        for found in [results, *([in_python(*call)] if len(args[0]) < 99 else [])]:
            for actual, right in zip(found, expected, strict=True):
                assert_same(actual, right, body)


LOCALS = [
    "s = 0\nfor i in parallel(rows): s += x[i, 0]\ny[0] = s",
    "s = 7\nfor i, k in parallel(x.shape): s = x[i, k] + s - 1\ny[0] = s",
    "s = 0\nfor i in parallel(rows):\n  for k in parallel(cols): s -= x[i, k]\ny[0] = s",
    "s = 0\nfor i in parallel(rows):\n  for k in range(at[i]): s += x[i, k]\ny[0] = s",
    "a, b = 0, 9\nfor i in parallel(rows):\n  a = max(a, x[i, 1])\n  b = np.minimum(x[i, 0] + 1, b)"
    "\ny[0], y[1] = a, b",
    "n = 0\nfor i in parallel(rows):\n  if at[i] == 1: continue\n  n += 1\n  z[i, 0] = 5\ny[0] = n",
    "n = 0\nfor i in parallel(rows):\n  if x[i, 0] > 1:\n    x[i, 0] = 0\n    n += 1\ny[0] = n",
    "s = 0\nfor i in parallel(rows):\n  x[i, 0] += 2\n  s += x[i, 0]\ny[0] = s",
    "n = 0\nfor i in parallel(rows):\n  x[i, 0] += 2\n  while x[i, 0] > 2:\n    x[i, 0] -= 1"
    "\n    n += 1\ny[0] = n",
    "n = 0\nfor i in parallel(rows):\n  for k in range(cols):\n    x[i, k] += 1"
    "\n    if x[i, k] > 2:\n      x[i, k] = 0\n      n += 1\ny[0] = n",
    "n = 0\nfor i in parallel(rows):\n  for t in range(2):\n    for k in range(cols):"
    "\n      x[i, k] += 1\n      if x[i, k] > 2:\n        x[i, k] = 0\n        n += 1\ny[0] = n",
    "s = 0\nfor i in parallel(rows):\n  for k in range(cols):\n    old = x[i, k]"
    "\n    x[i, k] = 2 * old\n    s += old\ny[0] = s",
    "s = 1\nfor t in range(3):\n  for i in parallel(rows): s += x[i, t]\n  y[t] = s",
    "for i in parallel(rows):\n  s = 0\n  for k in parallel(cols):\n    z[i, k] = 2 * x[i, k]"
    "\n    s += z[i, k]\n  y[i] = s",
    "s = 0\nfor i in parallel(rows):\n  p = local(2, x.dtype)\n  p[at[i] & 1] += x[i, 0]"
    "\n  s += p[1]\n  z[i, 0] = p[0]\ny[0] = s",
    "s = 0\nfor i in parallel(at[0] + 2):\n  at[i] = 0\n  s += 1\ny[0] = s",
    "s = 0\nfor i in parallel(0): s += x[i, 0]\ny[0] = s",
    "k = t = 5\nfor i in parallel(rows):\n  for k in range(3):\n    t = k + 1\n    y[i] += t",
    "k = 0\nfor t in range(2):\n  for k in parallel(rows): y[k] += t",
]
ELEMENTS = [
    "for i in parallel(rows): y[0] += x[i, 0]",
    "for i in parallel(rows): y[at[i]] -= x[i, 0]",
    "for i, k in parallel(x.shape): y[k] += x[i, k]",
    "for i, k in parallel(x.shape): y[i + k] += 1",
    "for i in parallel(rows):\n  for k in range(cols): y[k] += x[i, k]",
    "for i in parallel(rows):\n  y[i] = 0\n  for k in parallel(cols): y[i] += x[i, k]",
    "for i in parallel(rows):\n  for k in parallel(cols): y[0] += x[i, k]",
    "for i in parallel(rows):\n  y[i] += x[i, 0]\n  y[i + 1] += x[i, 1]",
    "for i in parallel(rows):\n  y[i // 2] += x[i, 0]",
    "for i in parallel(rows):\n  y[0] += x[i, 0] * y[2]\n  if at[i]: y[1] += 1\n  z[i, 0] = 3",
    "for i in parallel(rows):\n  y[0] += 1\n  y[at[i]] += 1",
    "for i in parallel(rows):\n  z[i, 0] = 0"
    "\n  for k in parallel(cols): z[i, at[k] + 1] += x[i, k]",
    "for i in parallel(rows):\n  if i == 0: y[0] += 5\n  if at[i] < 3: y[i] = 0",
    "for i in parallel(rows): z[at[i], 0] += x[i, 0] * z[at[i], -1]",
    "for i in parallel(rows):\n  for d in range(2): z[at[i], d] += x[i, d] * z[at[i], 2]",
    "for i in parallel(at[0] + rows): at[0] += 1",
    "for i in parallel(rows): y[-1] += x[i, 0] * y[0]",
    "for i in parallel(rows):\n  if at[i] > 5: y[10**6] += 1",
    "for i in parallel(rows):\n  for k in range(cols + 1): y[i * (cols - 1) // 2 + k] += 1",
]


@pytest.mark.parametrize("bodies", [LOCALS, ELEMENTS], ids=["locals", "elements"])
def test_every_shape_of_loop(device, bodies):
    check(device, bodies, *arguments())
    check(device, bodies, *arguments(rows=3001))


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_every_dtype(device, dtype):
    add = "for i in parallel(rows): y[at[i]] += x[i, 0]"
    check(device, [LOCALS[0], ELEMENTS[0], add], *arguments(dtype, rows=601))


def test_updates_that_no_atomic_can_make_are_made_in_order(device):
    bodies = ["y[at[i]] |= 1 << i % 30", "y[0] ^= i", "y[at[i]] += x[i, 0] - 1.5"]
    check(device, [f"for i in parallel(rows): {body}" for body in bodies], *arguments("i4", 500))


def test_a_long_float32_total_does_not_stall(device):
    k = define(
        "@kernel\ndef k(y, n):\n  s = np.float32(0)\n  for i in parallel(n):"
        "\n    y[0] += 1\n    s += 1\n  y[1] = s"
    )
    assert on_device(device, k, np.zeros(2, "f4"), 2**24 + 2**20)[0].tolist() == [2**24 + 2**20] * 2


def program(body, dtype="f4"):
    """Without its guards."""
    step = make(body).bind(*map(accel.device("numpy").array, arguments(dtype)))
    return step.variant.translation.program


@pytest.mark.parametrize(
    "body",
    [
        "for i in parallel(rows): y[i] += 1",
        "for i in parallel(rows): y[rows - 1 - i] += 1",
        "for i in parallel(rows):\n  j = 2 * i\n  y[j] += 1\n  y[j + 1] -= 1",
        "for i, k in parallel(x.shape): y[i * cols + k] += 1",
        "for i in parallel(x.shape): y[flat_index(i, x.shape)] += 1",
        "for i in parallel(rows):\n  for k in range(cols): y[k * rows + i] += 1",
        "for i in parallel(rows):\n  for k in range(4 * i, 4 * i + 4): y[k] += 1",
        "for i in parallel(rows):\n  for k in parallel(cols): z[i, k] += 1",
        "for i in parallel(x.size): z[i // cols, i % cols] += 1",
        "for i in parallel(rows): z[i, at[i]] += 1",
        "w = cols // 2\nfor i, k in parallel(rows - 2, w - 2): y[(i + 1) * w + k + 1] += 1",
        "for i in parallel(9):\n  for k in range(i * cols, min(i * cols + cols, rows)): y[k] += 1",
        "for i in parallel(rows):\n  for k in range(1, cols - 1): y[i * cols + k] += 1",
        "for t in range(2):\n  for i in parallel(rows - 1): y[i + at[t]] += 1",
        "for i in parallel(rows): y[at[i]] = y[at[i]] + 1",
        "for i in parallel(rows):\n  y[at[i]] = 0\n  y[at[i]] += 1",
    ],
)
def test_an_element_that_an_iteration_owns_is_a_plain_store(body):
    lowered = program(body).body
    assert ir.find(lowered, ir.Parallel)
    assert not ir.find(lowered, ir.Atomic, ir.Reduce)


@pytest.mark.parametrize("body", [*LOCALS[:10], *LOCALS[11:], *ELEMENTS])
def test_backends_see_parallel_work_with_pure_reductions_and_unique_names(body):
    lowered = program(body).body
    assert not any(loop.axis.index.name == "i" for loop in ir.find(lowered, ir.For))
    for reduce in ir.find(lowered, ir.Reduce):
        assert all(array.space == "private" for array in ir.written(reduce))
        assert not ir.find(reduce, ir.Parallel)
    names = [node.var.name for node in ir.find(lowered, ir.Let, ir.Reduce)]
    names += [axis.index.name for axis in ir.find(lowered, ir.Range)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "s = 0.0\nfor i in parallel(n): y[i] = x[i]; s += x[i]",
            """
            s: f32 = 0.0
            s_all: f32 = reduce add over i_2 in 0..n:
                yield x[i_2]
            s = s + s_all
            parallel i in 0..n:
                y[i] = x[i]
            """,
        ),
        (
            "for i in parallel(n): y[at[i]] += x[i]",
            """
            parallel i in 0..n:
                atomic_add(y[at[i]], x[i])
            """,
        ),
        (
            "for i in parallel(n): at[i // 2] |= i",
            """
            for i in 0..n:
                at[i // 2] = at[i // 2] | i
            """,
        ),
    ],
    ids=["reduction", "atomic", "serial"],
)
def test_what_each_kind_of_update_becomes(text, expected):
    assert_text(body_of(text), expected)


def test_quotients_and_remainders_by_two_divisors_prove_nothing():
    body = "for i in parallel(9):\n  z[i // 2, i % 2] += 1\n  z[i // 3, i % 3] += 1"
    assert len(ir.find(program(body).body, ir.Atomic)) == 2


def test_a_total_that_is_sure_to_be_out_of_range_is_refused_when_bound():
    with pytest.raises(IndexError, match="index 1000 is out of range"):
        program("for i in parallel(rows): y[1000] += 0")


def test_ownership_is_never_claimed_where_iterations_meet():
    """Against brute force, over small affine indices."""
    coefficients = ["0", "1", "-1", "2", "3", "cols"]
    for a, b, c in itertools.product(coefficients, coefficients, ["0", "1", "2", "cols"]):
        first, second = f"{a} * i + {b} * k + 20", f"{a} * i + {b} * k + 20 + {c}"
        body = "for i in parallel(3):\n  for k in range(cols):"
        body += f"\n    y[{first}] += 1\n    y[{second}] += 1"
        if not ir.find(program(body).body, ir.Atomic, ir.Reduce):
            for cols in range(1, 5):
                reached = [
                    {
                        eval(e, {"i": i, "k": k, "cols": cols})
                        for k in range(cols)
                        for e in (first, second)
                    }
                    for i in range(3)
                ]
                assert sum(map(len, reached)) == len(set().union(*reached)), body


@pytest.mark.parametrize(
    "body",
    [
        "for i in parallel(rows):\n  y[0] = x[i, 0]",
        "for i in parallel(rows):\n  y[0] = y[0] + x[i, 0]",
        "for i in parallel(rows):\n  y[0] *= x[i, 0]",
        "for i in parallel(rows):\n  y[0] = max(y[0], x[i, 0])",
        "for i in parallel(rows):\n  y[i // 2] = x[i, 0]",
        "for i in parallel(rows):\n  y[i] = y[rows - 1 - i]",
        "for i in parallel(rows):\n  if i > 0: y[i] += y[i - 1]",
        "for i, k in parallel(x.shape):\n  y[i] = x[i, k]",
        "for i in parallel(rows):\n  y[i] = x[i, 0]\n  z[i, 0] = y[(i + 1) % rows]",
        "for i in parallel(rows):\n  y[i] = x[i, 0]\n  y[i + 1] = 0",
        "for i in parallel(rows):\n  for k in parallel(cols): y[i] = x[i, k]",
        "for i in parallel(rows):\n  for k in range(cols): y[k] = x[i, k]",
    ],
)
def test_any_other_sure_collision_warns_with_its_line(body):
    with pytest.warns(RuntimeWarning, match=r"in k: one iteration .* writes `y\[\d+\]`") as seen:
        on_device(accel.device("numpy"), make(body), *arguments())
    assert [warning.lineno for warning in seen] == [5]


@pytest.mark.parametrize(
    "body",
    [
        "for i in parallel(1): y[0] = x[i, 0]",
        "for i in parallel(rows):\n  if i == 3: y[0] = x[i, 0]",
        "for i in parallel(rows):\n  if i != 3: continue\n  y[0] = x[i, 0]",
        "for i in parallel(rows):\n  if x[i, 0] > 9: y[0] = i",
        "for i in parallel(rows): y[0] = 1",
        "for i in parallel(rows): y[i // 2] = x[i // 2, 0]",
        "for i, j in parallel(x.shape): y[i] = sum(x[i, k] for k in range(cols))",
        "for i, k in parallel(x.shape): y[i] = x[i, 0]",
        "for i in parallel(rows // 2): y[i], y[rows - 1 - i] = y[rows - 1 - i], y[i]",
        "for i in parallel(rows):\n  if i % 2: y[i] = y[i - 1] + y[i + 1]",
        "for t in range(1, rows):\n  for k in parallel(cols): z[t, k] = z[t - 1, cols - 1 - k]",
        "if rows < 2:\n  for i in parallel(rows): y[0] = x[i, 0]",
    ],
)
def test_iterations_that_may_well_be_independent_get_no_warning(body):
    with warnings.catch_warnings(record=True, action="always") as seen:
        on_device(accel.device("numpy"), make(body), *arguments())
    assert not seen


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("s = 0\nfor i in parallel(rows):\n  s += 1\n  y[i] = s", "read it after the loop"),
        ("s = 1\nfor i in parallel(rows): s *= 2", "gather a result with `\\+=`"),
        ("s = 1\nfor i in parallel(rows): s = 2 - s", "gather a result"),
        ("s = 0\nfor i in parallel(rows): s = x[i, 0]\ny[0] = s", "each iteration has its own"),
        ("s = 0\nfor t in range(2):\n  y[t] = s\n  for i in parallel(rows): s = 1", "has its own"),
    ],
)
def test_what_would_depend_on_the_order_is_refused(body, remedy):
    with pytest.raises(accel.KernelError, match=remedy):
        program(body)


def test_a_flat_index_of_the_highest_rank_is_seen_to_be_unshared():
    k = define(
        "@kernel\ndef k(x, y):\n    for i in parallel(x.shape): y[flat_index(i, x.shape)] += x[i]"
    )
    x, y = np.ones((2, *(1,) * 14, 3)), np.ones(6)
    step = k.bind(x, y)
    step()
    assert y.tolist() == [2] * 6
    assert not ir.find(step.step.program.body, ir.Atomic)


@pytest.mark.parametrize(
    "dead", ["unused = y[at[i] + 999]", "own = local(3, np.int32); own[at[i] + 3] = 1"]
)
def test_an_index_is_checked_although_no_result_needs_it(device, dead):
    k = make(f"s = 0.0\nfor i in parallel(rows):\n  {dead}\n  s += x[i, 0]\ny[0] = s")
    with pytest.raises(IndexError, match="out of"):
        on_device(device, k, *arguments())


def test_a_loop_may_overwrite_what_its_bound_was_read_from(device):
    bodies = [
        "y[0] = 30\nfor i in parallel(int(y[0])): y[i] = 0",
        "for r in parallel(rows):\n  z[r, 0] = 5\n  for c in parallel(int(z[r, 0])): z[r, c] = 0",
    ]
    check(device, bodies, *arguments())
