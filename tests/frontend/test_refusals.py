"""What is refused says where it stands and what to write instead."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import lang
from accel_sdk.frontend import advice
from accel_sdk.lang import kernel, parallel
from language.agreement import on_device
from language.authors import define

HELPERS = """
TABLE = np.zeros(9)
@function
def again(v): return again(v)
@function
def poke(y): y[0] = 1; return 0
"""


def bind(body, helpers=HELPERS):
    lines = body.replace("\n", "\n        ")
    k = define(
        f"{helpers}@kernel\ndef k(x, y, n):\n    for i in parallel(len(x)):\n        {lines}"
    )
    return k.bind(np.ones(3, np.float32), np.ones(3, np.int8), 2)


def test_a_refusal_has_file_line_caret_and_remedy():
    @kernel
    def listed(größe):
        for i in parallel(3):
            größe[i] = sum({1, 2})

    with pytest.raises(accel.KernelError) as refusal:
        listed(np.ones(3))
    assert str(refusal.value).splitlines() == [
        f"{__file__}:{listed.function.__code__.co_firstlineno + 3}: in listed: "
        "sets are not supported: use a tuple",
        "    größe[i] = sum({1, 2})",
        "                   ^^^^^^",
    ]


@pytest.mark.parametrize(
    ("body", "marked", "remedy"),
    [
        ("breakpoint()", "breakpoint()", "kernel.python"),
        ("x[i] = np.fft.fft(x)[0]", "np.fft.fft(x)", "opaque=True"),
        ("x[i] = np.random.rand()", "np.random.rand()", "random_uniform"),
        ("x[i] = x + 1", "x[i]", "cannot take an array of shape (3,)"),
        ("x[i] = math.exp(x)", "math.exp(x)", "use a function of `np`"),
        ("if x > 0: pass", "x > 0", "`.any()`"),
        ("x[i] = x.tolist()", "x.tolist", "has no `tolist`"),
        ("x[i] = x.sum(initial=1)", "x.sum(initial=1)", "takes a, axis, dtype, keepdims"),
        ("x[i] = x.sum(n)", "x.sum(n)", "`Const`"),
        ("x[i] = (x + x[1:])[0]", "x + x[1:]", "the shapes (3,) and (2,) do not broadcast"),
        ("x[i] = x[1:] @ x", "x[1:] @ x", "(2,) and (3,) do not fit"),
        ("x[1:] = x", "x[1:]", "shape (3,) to an array of shape (2,)"),
        ("y += 0.5", "y += 0.5", "cannot take in place"),
        ("x[i] = 1j", "x[i]", "take its `.real`"),
        ("x[y] += 1", "x[y] += 1", "np.add.at"),
        (
            "p = np.zeros(y[i] * y[i] + int(x[i]))\np[0] = 1",
            "np.zeros(y[i] * y[i] + int(x[i]))",
            "slice it",
        ),
        ("p = [1, 2]\np[0] = 3", "p[0]", "cannot change a list"),
        ("p = [1, 2]\np.append(3)", "p.append", "cannot change a list"),
        ("p = []\nfor k in range(n): p = p + [k]", "p", "changes its length"),
        ("x[i] = random_uniform(0.5, i)", "random_uniform(0.5, i)", "takes integers"),
        ("for k in x: y[k] = 0", "x", "`parallel(x.shape)`"),
        ("for k in prange(n): pass", "prange", "`for i in parallel(n):`"),
        ("p = [k for k in range(i)]", "range(i)", "constant length"),
        ("TABLE[0] = 1", "TABLE[0]", "pass it as an argument"),
        ("p = x if x[i] else x + 1\np[0] = 1", "p[0]", "`.copy()`"),
        (
            "p = x[:1]\nfor k in range(n): p = np.append(p, 1)",
            "for k in range(n): p = np.append(p, 1)",
            "float32 at one place",
        ),
        (
            "p = x\nfor k in range(n): p = np.append(p, x)",
            "for k in range(n): p = np.append(p, x)",
            "keeps growing",
        ),
        ("x[i] = x[i / 2]", "x[i / 2]", "use int"),
        ("x[i, 0] = 1", "x[i, 0]", "has 1 axis"),
        ("x[i] = x[i] << 1", "x[i] << 1", "cast first"),
        ("x[i] = (x, y)[i][0]", "(x, y)[i]", "computed index"),
        ("for k in parallel(1, n): x[k + 1] = 0", "k + 1", "parallel(range(start, stop))"),
        ("x[i] = missing", "missing", "not defined"),
        ("x[i] = x[i] if i else y[i]", "x[i] if i else y[i]", "cast both to one"),
        ("if i: t = x[i]\nelse: t = y[i]\nx[i] = t", "t", "`t` is float32 at one place"),
        ("if i: t = 1\nx[i] = t", "t", "before the `if`"),
        ("for k in range(n - 2): t = 1\nx[i] = t", "t", "may not run"),
        ("t = 0\nfor k in parallel(n): t *= 2", "t", "gather a result"),
        ("x[i] = (x[i] > 0) is True", "(x[i] > 0) is True", "use `==`"),
        ("x[i] = round(x[i], 2)", "round(x[i], 2)", "np.round(x, 2)"),
        ("x[i] = n is i", "n is i", "use `==`"),
        ("x[i] = x[i] < 1j", "x[i] < 1j", "does not take complex"),
        ("x[i] = max((x[i], 9), (0, 0))[0]", "max((x[i], 9), (0, 0))", "not tuples"),
        ("x[i] = np.max(x[i], 0)", "np.max(x[i], 0)", "for an axis"),
        (
            "p = local(2, int)\nfor k in parallel(2): p[k] = 1",
            "for k in parallel(2): p[k] = 1",
            "outside",
        ),
        ("for v in n: pass", "n", "ranges, arrays and tuples"),
        ("break", "break", "use `continue`"),
        ("return", "return", "use `continue`"),
        ("raise n", "raise n", "class of exception"),
        ("p = local(n, int)", "local(n, int)", "`Const`"),
        ("p = local(5000, int)", "local(5000, int)", "np.zeros"),
        ("atomic_add(y, i, 1)", "atomic_add(y, i, 1)", "32 or 64 bits"),
        ("x[i] = 1 + poke(y)", "poke(y)", "statement of its own"),
        ("x[i] = again(1)", "again(v)", "use a loop"),
        ("x[i] = len(x.shape[::0])", "x.shape[::0]", "cannot be read"),
    ],
)
def test_unsupported_constructs(body, marked, remedy):
    with pytest.raises(accel.Error) as refusal:
        bind(body)
    message, line, carets = str(refusal.value).splitlines()
    assert remedy in message
    assert line[carets.index("^") : len(carets)] == marked


def test_a_name_that_was_not_imported_is_said_to_be_in_lang_only_if_it_is():
    hinted = {name for name in advice._IN_LANG if "accel_sdk.lang" in advice.undefined(name)}
    assert {"parallel", "exp"} <= hinted <= set(lang.__all__)


def doubling_helpers(depth):
    calls = (f"@function\ndef f{n + 1}(v): return f{n}(v) + f{n}(v)\n" for n in range(depth))
    return "@function\ndef f0(v): return v\n" + "".join(calls)


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("x[i] = f15(x[i])", "at most 20000 terms"),
        ("x[i] = x[i]" + " + x[i]" * 200, "nested more than 128 deep"),
        ("x[i] = x[i]" + " + x[i]" * 900, "nested more than 128 deep"),
        ("t = n\n" + "t = t * t\n" * 50, "more than 4096 parts"),
        ("t = 3\n" + "t = t * t\n" * 50, "more than 4096 bits"),
        ("t = (1, 2)\n" + "t = t, t\n" * 50, "more than 4096 parts"),
        ("p = local(4096, np.float64)\n" * 33, "take 1,081,344 bytes together"),
        ("for k in parallel(" + "1, " * 30 + "): pass", "more than 24 parallel"),
    ],
    ids=lambda text: text[-24:],
)
def test_oversized_kernels(body, limit):
    with pytest.raises(accel.Error, match=limit):
        bind(body, doubling_helpers(15))


def test_kernels_just_within_the_limits_run(device):
    long = "x[i]" + " + x[i]" * 120
    squares, choices = "(" * 40 + "x[i]" + " ** 2)" * 40, "(" * 40 + "x[i]" + " or 2)" * 40
    k = define(
        f"@kernel\ndef k(x):\n  for i in parallel(3): x[i] = {long} + ({squares} + {choices})"
    )
    assert on_device(device, k, np.ones(3, np.float32))[0].tolist() == [123] * 3


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_as_many_local_arrays_as_are_allowed_fit_the_stack(opencl, schedule):
    use = "\n    p = local(4096, np.float64)\n    p[x[i] & 4095] = 1\n    x[i] += int(p[i & 4095])"
    k = define("@kernel\ndef k(x):\n  for i in parallel(len(x)):" + use * 32)
    device = accel.device(f"{opencl.spec},schedule={schedule}")
    assert on_device(device, k, np.arange(300))[0].tolist() == list(range(1, 301))


def test_an_assertion_is_checked_on_the_host_before_anything_is_written():
    @kernel
    def fill(x, y, value):
        assert x.shape == y.shape, "the shapes differ"
        assert value > 0
        x[0] = value

    x = np.zeros(2)
    with pytest.raises(accel.ShapeError, match="the shapes differ"):
        fill(x, np.zeros(3), 1)
    with pytest.raises(accel.UsageError, match="value > 0"):
        fill(x, x, 0)
    assert not x.any()


def test_a_kernel_with_no_source_says_where_to_define_it():
    scope = {}
    exec("def {}(x): pass".replace("{}", "k"), scope)  # so that no frame holds the text
    with pytest.raises(accel.KernelError, match="in a file or a notebook"):
        kernel(scope["k"])(np.ones(1))


def test_a_refusal_is_not_buried_under_the_translator_s_frames():
    with pytest.raises(accel.KernelError) as raised:
        define("@kernel\ndef k(x):\n  for i in parallel(1):\n    x[i] = {1: 2}[1]")(np.ones(1))
    assert [entry.name for entry in raised.traceback if "frontend" in str(entry.path)][1:] == [
        "translate"
    ]
