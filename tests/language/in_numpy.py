"""Runs one text as a kernel and as plain NumPy, and compares all that each returns or changes."""

import ast
import copy
import textwrap

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import kernel
from language.authors import define, undecorated


def samples(m, n):
    """`x` and `y` are vectors, `a` and `b` matrices, `at` has indices and `z` is complex."""
    rng = np.random.default_rng(m * n)
    return {
        **{name: rng.normal(size=n) for name in "xy"},
        **{name: rng.normal(size=(m, n)) for name in "ab"},
        "square": rng.normal(size=(n, n)) + n * np.eye(n),
        "cube": rng.normal(size=(2, m, n)),
        "points": rng.normal(size=(n, 3)),
        "single": rng.normal(size=n).astype(np.float32),
        "u": rng.integers(0, 256, n, np.uint8),
        "at": rng.integers(-n, max(n, 1), m),
        "z": rng.normal(size=n) + 1j * rng.normal(size=n),
        "m": m,
        "n": n,
        "h": 0.25,
    }


def function_of(text, helpers=""):
    """A function of the samples that `text` names. It returns a last line that is an expression."""
    tree = ast.parse(text := textwrap.dedent(text).strip("\n"))
    if isinstance(tree.body[-1], ast.Expr):
        lines = text.splitlines()
        lines[tree.body[-1].lineno - 1] = f"return {lines[tree.body[-1].lineno - 1]}"
        text = "\n".join(lines)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    head = f"def k({', '.join(name for name in samples(1, 1) if name in names)}):"
    return define(f"{textwrap.dedent(helpers)}\n{head}\n{textwrap.indent(text, '    ')}")


def bound(text, m=50, n=70):
    function = function_of(text)
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    device, given = accel.device("numpy"), [samples(m, n)[name] for name in names]
    return kernel(function).bind(*(device.array(a) if np.ndim(a) else a for a in given))


def assert_close(actual, expected, what=""):
    if isinstance(expected, tuple | list):
        assert isinstance(actual, tuple | list), what
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, what)
    elif expected is None:
        assert actual is None, what
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (what, expected)
        error = 1e4 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
        np.testing.assert_allclose(actual, expected, error, error / 10, err_msg=what)


def check(device, function, *sizes, python=True):
    """At each of `sizes`, twice: the second call takes the prepared path."""
    made, count = kernel(function), function.__code__.co_argcount
    for m, n in sizes or [(5, 7)]:
        given = [samples(m, n)[name] for name in function.__code__.co_varnames[:count]]
        with np.errstate(all="ignore"):
            expected = undecorated(made)(*(left := copy.deepcopy(given)))
        for _ in range(2):
            args = [device.array(a) if isinstance(a, np.ndarray) else a for a in given]
            assert_close((made(*args), args), (expected, left), f"at {m, n}")
        if python:
            args = copy.deepcopy(given)
            assert_close((made.python(*args), args), (expected, left), f"in Python at {m, n}")
    return made
