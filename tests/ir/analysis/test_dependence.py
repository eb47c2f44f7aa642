"""The dependence test, on loops that people write and against brute force."""

import collections
import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel_sdk import ir
from accel_sdk.ir.analysis import affine
from accel_sdk.ir.analysis.dependence import dependence, in_place_safe, is_parallel
from accel_sdk.ir.analysis.references import Assumptions, references
from accel_sdk.ir.text import show
from language.programs import body_of, translated

ANY, LATER = (-math.inf, math.inf), (1, math.inf)
SQUARE = "for i in range(n):\n for j in range(m):\n  "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SQUARE + "a[i, j] = a[i - 1, j + 2]", [1, -2]),
        (SQUARE + "a[i, j] = a[j, i]", [ANY, ANY]),
        (SQUARE + "y[j] += 1", [ANY, 0]),
        (SQUARE + "y[i + j] += 1", [ANY, ANY]),
        (SQUARE + "y[i * m + j] = y[(i - 1) * m + j]", [1, 0]),
        (SQUARE + "y[j * n + i] += 1", [0, 0]),
        (SQUARE + "a[i + j, j] = a[i + j - 3, j - 1]", [2, 1]),
        (SQUARE + "a[i, at[j]] += 1", [0, ANY]),
        (SQUARE + "y[2 * i] = y[2 * j + 1]", None),
        (SQUARE + "y[i] = y[n + j]", None),
        (SQUARE + "y[i] = y[i - j - 1]", [LATER, ANY]),
        ("for i in range(n):\n for j in range(i, n): y[j] += 1", [ANY, 0]),
        ("for i in range(n):\n for j in range(4 * i, 4 * i + 4): y[j] += 1", [0, 0]),
        ("for i in range(n):\n for j in range(3): y[i + j] += 1", [(-2, 2), (-2, 2)]),
        ("for i in range(n):\n p = local(2, y.dtype)\n for j in range(m): p[0] += 1", [0, ANY]),
        ("for i in range(4): y[i] = y[i + 4]", None),
        ("for i in range(n): y[i] = y[i + m]", [ANY]),
        ("for i in range(n): a[i // 3, i % 3] += 1", [0]),
        ("for i in range(n): a[i // m, i % m] += 1", [ANY]),
        ("while x[0] > 0:\n for i in range(n): y[i] += 1", [ANY, 0]),
    ],
)
def test_distances_from_a_store_to_a_load(text, expected):
    load, store = references(body_of(text))
    bounds = expected and tuple(d if isinstance(d, tuple) else (d, d) for d in expected)
    assert dependence(store, load) == bounds


@pytest.mark.parametrize("leaves", [False, True])
def test_a_loop_that_may_end_early_may_have_a_stop_that_wrapped(leaves):
    """With m = -2**63 and n = -1, `range(m, m + n)` is not empty, and `k - m` gets to `n + 1`."""
    k = ir.Var("k", ir.INDEX)
    indices = apply("subtract", k, M), apply("add", N, 1)
    body = [ir.Store(TABLE, (index,), ir.index(0)) for index in indices] + [ir.Exit("end")] * leaves
    loop = ir.For(ir.Range(k, M, apply("add", M, N)), tuple(body))
    assert dependence(*references((loop,))) == ((ANY,) if leaves else None)


def test_known_values_decide_what_symbols_leave_open():
    program = translated("for i in range(n): y[i] = y[i + m]").program
    uniforms = {uniform.name: uniform for uniform in program.uniforms}
    for m, expected in [(3, ((-3, -3),)), (8, None)]:
        values = {uniforms["n"]: affine.constant(8), uniforms["m"]: affine.constant(m)}
        load, store = references(program.body, Assumptions(values))
        assert dependence(store, load) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("y[i] = x[i + 1] + y[i]", True),
        ("y[n - i + at[0]] += 1", True),
        ("j = 2 * i; y[j] = y[j + 1]", True),
        ("for k in range(m): y[i * m + k] = 0", True),
        ("s = 0\n for k in range(m): s += a[i, k]\n y[i] = s", True),
        ("y[i] = sum(a[i, k] for k in range(m))", True),
        ("p = local(2, y.dtype); p[at[i]] = 1; y[i] = p[0]", True),
        ("if x[i] > 0: continue\n y[i] = 0", True),
        ("a[n, i] = a[i, n]", True),
        ("a[m, m + i + 1] -= a[m, m]", True),
        ("y[i] = y[i - 1]", False),
        ("y[0] = i", False),
        ("y[i * m] = i", False),
        ("y[i * 2**62] = i", False),
        ("y[np.int8(i)] = i", False),
        ("y[at[i]] = i", False),
        ("atomic_add(y, 0, 1)", False),
        ("at[i] = i; y[i + at[i]] = i", False),
        ("for k in range(m):\n  y[i * m + k] = i\n  break", False),
        ("y[i] = t; t = x[i]", False),
        ("if x[i] > 0: break\n y[i] = 0", False),
        ("a[i, 0] = sample(a, (1.5, 0.5))", False),
    ],
)
def test_which_loops_are_parallel(lines, expected):
    body = body_of(f"t = 0.0\nfor i in range(n):\n {lines}")
    assert is_parallel(ir.find(body, ir.For)[-1]) is expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("a[i, j] = a[i, j]", True),
        ("a[n - i, 2 * j] = a[n - i, 2 * j + 1]", True),
        ("a[i, j] = a[j, i]", False),
        ("a[i, j] = a[i, 0]", False),
        ("a[i, 0] = j", False),
    ],
)
def test_in_place_work_needs_each_iteration_to_keep_to_its_own_elements(lines, expected):
    program = translated(f"for i, j in parallel(n, m): {lines}").program
    assert in_place_safe(program, "a") is expected


N, M = ir.Uniform("n", ir.INDEX), ir.Uniform("m", ir.INDEX)
GRID = ir.Array("grid", ir.INDEX, (ir.Uniform("rows", ir.INDEX), ir.Uniform("cols", ir.INDEX)))
TABLE = ir.Array("table", ir.INDEX, (ir.index(3),))
HUGE = [2**62, -(2**63), 2**63 - 1, 2**32]


def apply(op, *args):
    operands = (ir.index(arg) if isinstance(arg, int) else arg for arg in args)
    return ir.Apply(op, tuple(operands), ir.BOOL if op == "less" else ir.INDEX)


class Nests:
    """Random loops with every kind of index: symbolic, named, assigned, loaded and wrapping."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), itertools.count()
        self.spelled = []
        # Each nest has few kinds of step, or its accesses would seldom meet.
        self.factors = [1, 1, -1, self.rng.choice([1, 2, 3, N, N, self.rng.choice(HUGE)])]
        self.offsets = [0, 0, self.rng.choice([0, N, M])]

    def var(self):
        return ir.Var(f"v{next(self.numbers)}", ir.INDEX)

    def integer(self, names):
        rng = self.rng
        visible = [e for e in self.spelled if set(ir.find(e, ir.Var)) <= set(names)]
        if visible and rng.random() < 0.5:  # accesses meet most where they are nearly alike
            return apply("add", rng.choice(visible), rng.choice([0, 0, 1, -1, N]))
        total = apply("add", rng.randint(-1, 2), rng.choice(self.offsets))
        for name in rng.sample(names, min(len(names), rng.randint(1, 2))):
            total = apply("add", total, apply("multiply", name, rng.choice(self.factors)))
        if rng.random() < 0.3:
            loaded = ir.Load(TABLE, (apply("remainder", rng.choice([total, total, N]), 3),))
            narrowed = ir.Cast(ir.Cast(apply("multiply", total, 127), np.dtype("i1")), ir.INDEX)
            total = apply("add", rng.choice([0, total, total]), rng.choice([loaded, narrowed]))
        self.spelled.append(total)
        return total

    def index(self, names):
        value, by = self.integer(names), self.rng.choice([0, 2, N])
        divided = apply("floor_divide", value, by), apply("remainder", value, by)
        return self.rng.choice([divided, (value, self.integer(names)), *[(value, ir.index(0))] * 2])

    def loop(self, names, depth):
        rng, index, label = self.rng, self.var(), self.var().name
        start = rng.choice([ir.index(0)] * 3 + [N, self.integer(names)])
        end = apply("add", start, rng.choice([1, 2, 3, 5, N, M]))
        stop = rng.choice([end, end, N, apply("minimum", end, M), self.integer(names)])
        body = self.block([*names, index], depth + 1)
        if rng.random() < 0.8:
            return ir.For(ir.Range(index, start, stop), body)
        early = ir.If(apply("less", 3, apply("subtract", index, start)), (ir.Exit(label),))
        return ir.Block(label, (ir.For(ir.Range(index, start, stop), (*body, early)),))

    def block(self, names, depth):
        rng, body = self.rng, []
        for _ in range(rng.randint(1, 3)):
            match rng.choice(["let", "assign", "table", "if", *["store"] * 4, *["loop"] * 3]):
                case "let":
                    body.append(ir.Let(var := self.var(), self.integer(names)))
                    names = [*names, var]
                case "assign":
                    body.append(ir.Let(var := self.var(), self.integer(names)))
                    body += [self.store([*names, var]), ir.Assign(var, self.integer(names))]
                    names = [*names, var]
                case "table":
                    body.append(ir.Store(TABLE, (ir.index(rng.randrange(3)),), self.integer(names)))
                case "if":
                    body.append(ir.If(apply("less", self.integer(names), 2), (self.store(names),)))
                case "loop" if depth < 3:
                    body.append(self.loop(names, depth))
                case _:
                    body.append(self.store(names))
        return tuple(body)

    def store(self, names):
        return ir.Store(GRID, self.index(names), ir.index(0))


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


class EndlessError(Exception):
    pass


class Trace:
    """Runs loops, and keeps the loop indices with which each store reaches each element."""

    def __init__(self, body, values):
        self.values, self.table, self.steps = dict(values), [2, 0, 1], itertools.count()
        self.visits = collections.defaultdict(lambda: collections.defaultdict(set))
        self.run(body, ())

    def value(self, expr):
        match expr:
            case ir.Const(value):
                return int(value)
            case ir.Load(_, (at,)):
                return self.table[self.value(at)]
            case ir.Cast(value, dtype):
                return int(np.int64(self.value(value)).astype(dtype))
            case ir.Apply(op, args):
                with np.errstate(all="ignore"):
                    return int(getattr(np, op)(*(np.int64(self.value(arg)) for arg in args)))
        return self.values[expr]

    def run(self, body, indices):
        """Says whether it met an exit."""
        for statement in body:
            match statement:
                case ir.Let(var, value) | ir.Assign(var, value):
                    self.values[var] = self.value(value)
                case ir.Store(array, (at,), value) if array is TABLE:
                    self.table[self.value(at)] = self.value(value)
                case ir.Store(_, index):
                    self.visits[id(statement)][tuple(map(self.value, index))].add(indices)
                case ir.If(condition, then):
                    if self.value(condition) and self.run(then, indices):
                        return True
                case ir.Block(_, inner):
                    self.run(inner, indices)
                case ir.For(ir.Range(var, start, stop), inner):
                    for at in range(self.value(start), self.value(stop)):
                        self.values[var] = at
                        if next(self.steps) > 150:
                            raise EndlessError
                        if self.run(inner, (*indices, (var, at))):
                            return True
                case ir.Exit():
                    return True
        return False

    def distances(self, first, second):
        ours, theirs = self.visits[id(first.access)], self.visits[id(second.access)]
        return {
            tuple(wrapped(j - i) for (u, i), (v, j) in zip(a, b, strict=False) if u == v)
            for element in ours.keys() & theirs.keys()
            for a, b in itertools.product(ours[element], theirs[element])
        }


def allows(claim, real):
    return claim and all(low <= d <= high for d, (low, high) in zip(real, claim, strict=True))


def check_sound(seed):
    nests = Nests(seed)
    body = (nests.loop([], 0),)
    stores = [each for each in references(body) if each.access.array is GRID]
    stores = nests.rng.sample(stores, min(len(stores), 4))
    claims = [(a, b, dependence(a, b)) for a, b in itertools.product(stores, repeat=2)]
    for _ in range(5):
        values = {u: nests.rng.choice([*range(-2, 5), 2, 3, *HUGE]) for u in (N, M)}
        try:
            trace = Trace(body, values)
        except EndlessError:
            continue
        for first, second, claim in claims:
            for real in trace.distances(first, second):
                assert allows(claim, real), f"{real}, {claim}, {values}\n{show(body)}"


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_no_real_distance_is_ever_left_out(seed):
    check_sound(seed)


SMALL = st.integers(-3, 3)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(SMALL, st.integers(1, 4)), min_size=1, max_size=3),
    st.tuples(*[st.tuples(st.integers(0, 2), SMALL, SMALL, SMALL)] * 2),
)
def test_it_is_exact_where_each_subscript_has_one_index_with_the_same_step(ranges, subscripts):
    """The literature's ZIV and strong SIV, in loops of constant length."""
    indices = [ir.Var(f"i{n}", ir.INDEX) for n in range(len(ranges))]
    moving = [apply("multiply", indices[n % len(ranges)], step) for n, step, _, _ in subscripts]
    body = tuple(
        ir.Store(
            GRID,
            tuple(apply("add", e, row[side]) for e, row in zip(moving, subscripts, strict=True)),
            ir.index(0),
        )
        for side in (2, 3)
    )
    for index, (start, trips) in zip(indices, ranges, strict=True):
        body = (ir.For(ir.Range(index, ir.index(start), ir.index(start + trips)), body),)
    trace = Trace(body, {})
    for pair in itertools.product(references(body), repeat=2):
        real = trace.distances(*pair)
        hull = tuple((min(column), max(column)) for column in zip(*real, strict=True))
        assert dependence(*pair) == (hull or None)
