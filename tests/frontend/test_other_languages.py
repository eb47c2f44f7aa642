"""A function of Numba, Warp or Taichi is refused at the author's line, with what to write."""

import types

import numpy as np
import pytest

import accel_sdk as accel
from language.authors import define

# The shapes that those libraries' members have: classes, properties and functions of `*args`.
MEMBERS = """
class prange: pass
class threadIdx: x = property()
def ndrange(*args): pass
def sqrt(value): import math
def func(function):
    def wrapper(*args): pass
    wrapper.__module__ = function.__module__
    return wrapper
pi = 3.0
"""


def run(module, body):
    other = types.ModuleType(module)
    exec(MEMBERS, vars(other))
    k = define(f"@kernel\ndef k(x):\n    {body}")
    k.function.__globals__.update(other=other, prange=other.prange, own=other.func(lambda: 0))
    k(x := np.zeros(3))
    return x


@pytest.mark.parametrize(
    ("module", "body", "marked", "remedy"),
    [
        ("numba", "for i in prange(3): x[i] = 1", "prange(3)", "`for i in parallel(n):`"),
        ("numba.cuda", "x[other.threadIdx.x] = 1", "other.threadIdx", "`for i in parallel(n):`"),
        ("warp", "x[other.tid()] = 1", "other.tid()", "`for i in parallel(n):`"),
        ("warp", "other.atomic_add(x, 0, 1)", "other.atomic_add(x, 0, 1)", "`y[i] += value`"),
        (
            "taichi",
            "for i in other.ndrange(3): pass",
            "other.ndrange(3)",
            "parallel(rows, columns)",
        ),
        ("taichi", "x[0] = other.sqrt(2)", "other.sqrt(2)", "`np.sqrt`"),
        ("taichi", "x[0] = own()", "own()", "remove its decorator"),
    ],
)
def test_the_refusal_says_what_to_write(module, body, marked, remedy):
    with pytest.raises(accel.KernelError) as refusal:
        run(module, body)
    message, line, carets = str(refusal.value).splitlines()
    assert f"belongs to {module.partition('.')[0].title()}" in message
    assert remedy in message
    assert line[carets.index("^") : len(carets)] == marked


def test_their_constants_can_be_used():
    assert run("warp", "x[0] = other.pi")[0] == 3
