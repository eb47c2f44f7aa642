import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.text import show
from accel_sdk.ir.verify import InvalidIRError, verify

F32 = np.dtype(np.float32)
N, ZERO, ONE = ir.Uniform("n", ir.INDEX), ir.index(0), ir.Const(np.float32(1))
X, K, V = ir.Array("x", F32, (N,), 0), ir.Var("k", ir.INDEX), ir.Var("v", F32)
AXIS, LET = ir.Range(K, ZERO, N), ir.Let(V, ONE)


def program(*body):
    return ir.Program("k", (X,), (N,), body)


BROKEN = {
    "`v` is declared twice": [ir.Block("a", (LET,)), ir.Block("b", (LET,))],
    "`a` is declared twice": [ir.Block("a", ()), ir.Block("a", ())],
    "`v` is not in scope": [ir.Block("a", (LET,)), ir.Store(X, (ZERO,), V)],
    "`k` is not in scope": [ir.For(ir.Range(K, ZERO, K), ())],
    "`y` is not in scope": [ir.Let(V, ir.Load(ir.Array("y", F32, ()), ()))],
    "`m` is not among": [ir.Let(K, ir.Uniform("m", ir.INDEX))],
    "the value is int64": [ir.Let(V, N)],
    "the dtypes differ": [ir.Store(X, (ZERO,), N)],
    "does not fit the shape": [ir.Store(X, (), ONE)],
    "an index is not signed": [ir.Store(X, (ONE,), ONE)],
    "add does not take": [ir.Let(V, apply("add", ONE, N))],
    "sqrt does not take": [ir.Let(K, apply("sqrt", N))],
    "less does not give": [ir.Let(V, ir.Apply("less", (ONE, ONE), F32))],
    "condition is not a bool": [ir.If(N, ())],
    "arms' dtypes differ": [ir.Let(V, ir.Select(ir.Const(np.True_), ONE, N))],
    "index is assigned": [ir.For(AXIS, (ir.Assign(K, N),))],
    "outside its block": [ir.Block("a", ()), ir.Exit("a")],
    "leaves a Parallel": [ir.Block("a", (ir.Parallel((AXIS,), (ir.Exit("a"),)),))],
    "starts past 0": [ir.Parallel((ir.Range(K, N, N),), ())],
    "no reduction is open": [ir.Yield(ONE)],
    "the reduction takes float32": [ir.Reduce(V, "add", F32, (AXIS,), (ir.Yield(K),))],
    "the result is int64": [ir.Reduce(V, "argmax", F32, (AXIS,), (ir.Yield(ONE),))],
}


@pytest.mark.parametrize("promise", BROKEN)
def test_a_broken_promise_is_named(promise):
    with pytest.raises(InvalidIRError, match=promise):
        verify(program(*BROKEN[promise]))


def test_a_valid_program_passes_and_reads_like_python():
    term = ir.Yield(apply("multiply", apply("add", ir.Load(X, (K,)), ONE), ONE))
    branch = ir.If(apply("isnan", V), (ir.Exit("done"),), (ir.Atomic("add", X, (ZERO,), V),))
    valid = program(ir.Block("done", (ir.Reduce(V, "add", F32, (AXIS,), (term,)), branch)))
    verify(valid)
    assert show(valid).splitlines() == [
        "kernel k(x: f32[n], n: i64):",
        "    block done:",
        "        v: f32 = reduce add over k in 0..n:",
        "            yield (x[k] + 1.0) * 1.0",
        "        if isnan(v):",
        "            exit done",
        "        else:",
        "            atomic_add(x[0], v)",
    ]


@pytest.mark.parametrize("use", [verify, show])
def test_an_unknown_statement_raises(use):
    with pytest.raises(TypeError, match="Const is not a node that can stand here"):
        use(program(ONE))


@pytest.mark.parametrize(
    ("op", "var", "expected", "promise"),
    [
        ("multiply", V, (), "not an atomic"),
        ("cas", V, (), "expects one value"),
        ("add", ir.Var("old", ir.BOOL), (), "dtypes differ"),
    ],
)
def test_a_fetch_has_the_operands_of_its_operation(op, var, expected, promise):
    fetch = ir.Fetch(op, X, (ZERO,), ir.Const(X.dtype.type(1)), var, expected)
    with pytest.raises(InvalidIRError, match=promise):
        verify(ir.Program("broken", (X,), (), (fetch,)))
