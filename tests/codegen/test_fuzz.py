"""Whatever is written in a kernel, the outcome is a working program or one of our own errors."""

import ast
import contextlib
import random

import numpy as np
import pytest

import accel_sdk as accel
from accel_opencl.dialect import OPENCL
from accel_sdk import ir
from accel_sdk.codegen import CpuSchedule
from language.authors import define

SEED = """
@function
def pair(u, w=2):
    return u + w, u < w

@kernel
def k(a, b, y, s, mode: Const):
    rows, cols = a.shape
    assert rows > 0, "no rows"
    peak = max(a[i] for i in parallel(a.shape))
    for i in parallel(rows):
        t, flag = pair(a[i, 0], w=s)
        p = local((2, 2), np.float32)
        for j in range(1, cols, 2):
            if flag and b[j] != 3 or mode == "all":
                t += exp(-t) if j else p[0, -1]
            else:
                break
        atomic_add(b, argmin(a[i, j] for j in range(cols)), 1)
        y[i] = sample(a, (t, peak), address="wrap") + np.int8(flat_index((i, 0), a.shape))
"""
EXPRESSIONS = """a; b; y; s; mode; i; j; t; p; k; pair; np; math; None; ...; "x"; b"x"; 1j; 0; -1;
    2.5; True; 2**70; 10**400; 1e999; (); (i, j); ((i,),); [1]; {1}; {1: 2}; f"{i}"; a.T;
    a.dtype; a.dtype.type; a.shape; a.shape[2]; a.shape[i]; a.shape[::0]; a.shape[1.5]; a[i];
    a[0:1, 0]; b[b[i]]; b[True]; np.pi; np.nothing; np.ones(2); np.finfo(a.dtype);
    np.iinfo(a.dtype).max;
    np.dtype("c8"); np.float16; np.longdouble(1); range(3); range; parallel(2); parallel(); print;
    (u for u in range(2)); (u for u in a); lambda: 0; (z := 1); local(2, int); mode[0]; mode[9];
    np.uint64(1); np.bool_(1); a == a; mode.upper; np.c_; np.typecodes; np.sctypeDict""".split(";")
WRAPPERS = """-X; ~X; not X; +X; X + Y; X * Y; X // Y; X ** Y; X << Y; X @ Y; X % Y; X < Y; X == Y;
    X != Y; X is Y; X in Y; X and Y; X or Y; X if Y else X; Y if i else X; X[Y]; X(Y); X(); (X, Y);
    (*X, Y); X.shape; X.dtype; len(X); int(X); float(X); bool(X); abs(X); max(X); min(X, Y);
    sum(X); math.prod(X); divmod(X, Y); round(X, Y); sum(X for _ in Y); max(X for u in range(Y));
    argmax(X for u in parallel(Y)); local(X, Y); local(2, X); sample(X, Y); sample(b, 1, X, Y);
    flat_index(X, Y); atomic_max(X, Y, 1); random_normal(X, Y); where(X, Y, 0); pair(X, w=Y);
    pair(**X); np.dtype(X); np.finfo(X); range(X, Y); parallel(X, Y); max(X, key=Y); np.uint8(X);
    local(2, int, hint=X); atomic_add(b, 0, 1, site=X); exp(X, out=Y)""".split(";")
STATEMENTS = """pass|return|return X|t = X|t += X|t, j = X|t, *j = X|y[X] = Y|X[0] = Y|a.x = X|del t
    |assert X, Y|X|t: int = X|a = X|i = X|import os|raise X|yield X|with X: pass|class C: pass
    |if X: t = Y|if X: return Y|if s: p = X|for t in X: pass|for t, j in parallel(X): pass
    |for y[0] in range(X): pass|while X: break|for _ in range(2): t = X|for _ in range(2): a = X
    |t = j = X|X[Y] += 1|continue|break|try: pass\nfinally: pass""".split("|")


class Mutation(ast.NodeTransformer):
    def __init__(self, seed):
        self.random = random.Random(seed)

    def snippet(self, choices, original=None):
        text = self.random.choice(choices).strip()
        for hole in "XY":
            fill = original if original and hole == "X" else self.random.choice(EXPRESSIONS).strip()
            text = text.replace(hole, f"({fill})")
        return ast.parse(text).body[0]

    def text(self):
        tree = ast.parse(SEED)
        nodes = [node for f in tree.body for line in f.body for node in ast.walk(line)]
        self.target = self.random.choice([n for n in nodes if isinstance(n, ast.expr | ast.stmt)])
        return ast.unparse(self.visit(tree))

    def visit(self, node):
        if node is not self.target:
            return self.generic_visit(node)
        if isinstance(node, ast.stmt):
            return [self.snippet(STATEMENTS), node]
        original = ast.unparse(node) if self.random.random() < 0.6 else None
        return self.snippet(WRAPPERS if self.random.random() < 0.7 else EXPRESSIONS, original).value


def attempt(seed):
    """Whether a mutant was accepted, or None if it is not even Python."""
    try:
        k = define(Mutation(seed).text())
    except (SyntaxError, SyntaxWarning):
        return None
    arrays = np.ones((3, 4), np.float32), np.arange(4, dtype=np.int32), np.zeros(3, np.float32)
    try:
        step = k.bind(*map(accel.device("numpy").array, arrays), 0.5, "all")
    except accel.Error:
        return False
    CpuSchedule(dialect=OPENCL, cores=2).generate([step.program])
    if not ir.find(step.program.body, ir.Loop):
        with contextlib.suppress(accel.BoundsError):
            step()
            step.device.synchronize()
    return True


@pytest.mark.filterwarnings("ignore:.*one iteration of a parallel loop")  # a mutant may race
@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.exhaustive) for first in (300, 600, 900))]
)
def test_mutants_run_or_are_refused(first):
    outcomes = [attempt(seed) for seed in range(first, first + 300)]
    assert outcomes.count(True) > 10
    assert outcomes.count(False) > 100
