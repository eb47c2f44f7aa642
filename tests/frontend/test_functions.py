"""Every operator and function, on every dtype, against real Python and NumPy in type and value."""

import builtins
import functools
import itertools
import math
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir, lang
from accel_sdk.frontend.callees import FORMS, meaning
from language.agreement import in_python, together
from language.authors import define

NUMPY_ONE = """abs absolute fabs negative sign invert square floor ceil trunc rint round isnan isinf
    isfinite sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh
    cosh tanh arcsinh arccosh arctanh""".split()
NUMPY_TWO = """add subtract multiply divide floor_divide remainder fmod power maximum minimum
    bitwise_and bitwise_or bitwise_xor left_shift right_shift equal not_equal less less_equal
    greater greater_equal copysign hypot arctan2""".split()
MATH_ONE = """fabs floor ceil trunc isnan isinf isfinite sqrt cbrt exp exp2 expm1 log log2 log10
    log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh""".split()
CASTS = ["int", "float", "bool", *(f"np.{dtype.name}" for dtype in ir.DTYPES)]
OPERATORS = "+ - * / // % ** & | ^ << >> == != < <= > >=".split()

ONE = [
    *(f"{name}(p)" for name in ("abs", "round", *CASTS)),
    *(f"np.{name}(p)" for name in NUMPY_ONE),
    *(f"math.{name}(p)" for name in MATH_ONE),
    *("-p", "+p", "~p", "not p", "p in (1, 3)", "(p, 1) == (1, 1)", "p ** 2", "p * 0.5", "p + 1"),
    *("math.pow(p, 2)", "np.clip(p, 1, None)", "sum((p, p, 1))", "int(p) % 1000", "int(p) // -7"),
]
TWO = [
    *(f"p {operator} q" for operator in OPERATORS),
    *(f"np.{name}(p, q)" for name in NUMPY_TWO),
    *(f"math.{name}(p, q)" for name in "pow atan2 hypot fmod copysign log".split()),
    *(f"{name}((p, q))" for name in "sum np.sum np.prod math.prod np.max np.min".split()),
    *(f"{name}(p, q)[{n}]" for name in ("divmod", "np.divmod") for n in (0, 1)),
    *("max(p, q)", "min(p, q)", "pow(p, q)", "np.where(p > 1, p, q)", "np.clip(p, q, q)"),
    *(f"int(p) {operator} int(q)" for operator in ("//", "%", "<", "==")),
]
MIXED = "? u1; u1 i1; i2 f4; u4 i4; i4 f4; u8 i8; i8 u8; u8 i1; f4 f8; f2 u1; ? f4".split("; ")


def values(dtype):
    if dtype.kind == "f":
        return [0, -0.0, 0.5, -0.5, 1, 2.5, -3.5, 200, 60000, np.inf, np.nan]
    if dtype.kind == "b":
        return [False, True]
    limits = np.iinfo(dtype)
    return [v for v in (0, 1, 2, 3, 7, -1, -7, limits.max - 2, limits.min) if v >= limits.min]


# Each deliberate difference has the words that begin its row in the manual.
HALF = "float16"
SUMS = "`sum` of small integers"
EXTREMES = "`max` and `min` of two types"
NAN = "`max` and `min` with a NaN"
SATURATES = "A float that does not fit an integer"
WRAPS = "A Python int past 64 bits"
RAISES = "Where Python or NumPy raises"


def test_each_deliberate_difference_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/reference/language.md").read_text("utf-8")
    for row in (HALF, SUMS, EXTREMES, NAN, SATURATES, WRAPS, RAISES):
        assert f"\n| {row}" in manual


def test_the_table_has_every_name_that_the_language_knows():
    used = set(re.findall(r"[\w.]+(?=\()", " ".join(ONE + TWO)))
    covered = {meaning(eval(name, {"np": np, "math": math})) for name in used}
    for module in (builtins, math, np, lang):
        for name, callee in vars(module).items():
            if (called := meaning(callee)) and called not in covered:
                of_numbers = getattr(called, "name", None) not in FORMS
                assert module is lang or not of_numbers, f"{module.__name__}.{name}"


@functools.cache
def compiled(text):
    return compile(text, text, "eval")


def real(text, p, q):
    """What Python gives, but for the deliberate differences, or None if any answer will do."""
    p, q = (np.float32(v) if v.dtype == np.float16 else v for v in (p, q))  # HALF
    name = text.partition("(")[0]
    if name == "sum" and p.dtype != bool and np.result_type(p, q).kind != "f":  # SUMS
        common = np.result_type(p, q) if "q" in text else np.result_type(p, 1)
        wide = (
            np.uint64
            if common == np.uint64 or (common.kind, "q" in text) == ("u", True)
            else np.int64
        )
        p, q = wide(p), wide(q)
    try:
        with warnings.catch_warnings(action="ignore"):
            result = eval(compiled(text), {"np": np, "math": math, "p": p, "q": q})
            if getattr(result, "dtype", None) == np.float16:  # HALF
                narrowed = name == "np.float16"
                return np.float32(result) if narrowed else real(text, np.float32(p), np.float32(q))
    except (ArithmeticError, ValueError, TypeError):  # RAISES
        return None
    if name in ("max", "min"):
        if {p.dtype.kind, q.dtype.kind} == {"i", "u"} and np.result_type(p, q).kind == "f":
            return int(result)  # EXTREMES
        return np.result_type(p, q).type(result if p == p and q == q else np.nan)  # NAN
    if name in CASTS and p.dtype.kind == "f" and np.asarray(result).dtype.kind in "iu":
        if not math.isfinite(p) or int(p) != result:  # SATURATES
            return None
    if type(result) is int and result >= 2 ** (64 if p.dtype == q.dtype == np.uint64 else 63):
        return None  # WRAPS
    if type(result) is int and result < -(2**63):
        return None
    return result[()] if isinstance(result, np.ndarray) else result


@lang.function
def describe(r):
    """Sizes of what `r` promotes to, which tell all the types apart, weak or strong."""
    return (
        r.dtype.num,
        (r * np.float32(1)).dtype.itemsize,
        (r + True).dtype.num,
        (r * 0.5).dtype.num,
    )


def described(result):
    def dtype(value):
        return np.asarray(value).dtype

    one = type(result)(1)
    probes = dtype(one).num, dtype(one * np.float32(1)).itemsize, dtype(one + True).num
    return [*probes, dtype(one * 0.5).num]


def table(expressions, a, b):
    """A call that gives each expression as a float, as an integer, and `describe`d."""
    rows = "".join(
        f"\n        r = {text}"
        f"\n        floats[{n}, i], bits[{n}, i] = r, r"
        f"\n        if i == 0: "
        f"types[{n}, 0], types[{n}, 1], types[{n}, 2], types[{n}, 3] = describe(r)"
        for n, text in enumerate(expressions)
    )
    head = "@kernel\ndef k(a, b, floats, bits, types):\n    for i in parallel(len(a)):"
    k = define(f"{head}\n        p, q = a[i], b[i]{rows}", describe=describe)
    shape = len(expressions), len(a)
    return k, a, b, np.zeros(shape), np.zeros(shape, np.int64), np.zeros((shape[0], 4), np.int64)


@functools.cache
def cases(dtypes):
    """The expressions that NumPy takes for these dtypes, what it gives, and the operands."""
    first, second = map(np.dtype, (dtypes.split() * 2)[:2])
    pairs = list(itertools.product(values(first), values(second)))
    a, b = np.array([p for p, _ in pairs], first), np.array([q for _, q in pairs], second)
    results = {
        text: [real(text, p, q) for p, q in zip(a, b, strict=True)]
        for text in TWO + ONE * (first == second)
    }
    return {text: row for text, row in results.items() if any(r is not None for r in row)}, a, b


def differences(results, a, b, floats, bits, types):
    for n, (text, row) in enumerate(results.items()):
        for i, result in enumerate(row):
            if result is None:
                continue
            if isinstance(result, float | np.floating):
                exact = not re.search(r"exp|log|erf|cbrt|sin|cos|tan|hypot|pow|\*\*", text)
                ulp = 0 if exact else 20 * np.spacing(abs(result if np.isfinite(result) else 0))
                right = floats[n, i] == result or abs(floats[n, i] - result) <= ulp
                right = right or (result != result and np.isnan(floats[n, i]))
            else:
                right = (int(bits[n, i]) - int(result)) % 2**64 == 0 and floats[n, i] == float(
                    result
                )
            found = types[n].tolist()
            if type(result) is int:  # that of a uint64 is held unsigned
                found = [
                    np.dtype(np.int64).num if f == np.dtype(np.uint64).num else f for f in found
                ]
            if not right or found != described(result):
                yield f"{text} of {a[i]!r}, {b[i]!r}: {floats[n, i]} {found}, not {result!r}"
                break


@pytest.mark.parametrize("dtypes", [*(dtype.str[1:] for dtype in ir.DTYPES), *MIXED])
def test_types_and_values_are_pythons(device, dtypes):
    results, a, b = cases(dtypes)
    call = table(list(results), a, b)
    outputs = together(device, [call])
    if device.backend == "numpy":
        outputs.append(in_python(*call))
    with np.errstate(all="ignore"):
        assert [line for each in outputs for line in differences(results, *each)] == []


@pytest.mark.parametrize(
    ("text", "x", "dtype", "expected"),
    [
        ("math.pow(p, 4)", np.uint8(201), "i8", 201**4),
        ("math.pow(i + 4097, 2)", np.uint8(0), "i8", 4097**2),
        ("int(math.sqrt(p))", np.int64((2**26 + 1) ** 2), "i8", 2**26 + 1),
        ("math.fabs(p) - 2**24", np.int32(-(2**24) - 1), "f4", 1),
        ("math.floor(p)", np.float32(1e30), "f4", np.float32(1e30)),
        ("round(p) * 0.5", np.float32(-1e30), "f4", np.float32(-5e29)),
        ("x[math.floor(p)] + x[round(p)]", np.float32(0.25), "f4", 0.5),
        ("math.ceil(p) << 2", np.float32(2.5), "i4", 12),
        ("2 ** -(i + 3) + 1", np.int8(0), "f4", 1.125),
        ("8 * p * 2 ** (i - 2) + p * pow(2, -i - 1) + 3 ** (i + 2)", np.float32(1), "f4", 11.5),
        ("(int(p) & -2) >> 61", np.uint64(2**63 + 1), "i8", 4),
        ("max(p, i - 5)", np.uint32(3), "i8", 3),
        ("min(p, i - 5)", np.uint64(3), "i8", -5),
        ("(int(p) + 1) % 1000", np.uint64(2**63 + 1), "i8", 810),
        ("int(p) % len(x) + int(p) % (i - 1000)", np.uint64(2**63 + 1), "i8", -191),
        ("int(p) - 10", np.uint64(3), "f8", -7),
        ("(int(p) if p else 0) >> 60", np.uint64(2**63), "i8", 8),
        ("(i - 5) % int(p) // 2**62", np.uint64(2**63 + 5), "i8", 2),
    ],
)
def test_python_numbers_keep_their_precision_and_their_sign(device, text, x, dtype, expected):
    k = define(f"@kernel\ndef k(x, y):\n  for i in parallel(1):\n    p = x[i]\n    y[i] = {text}")
    call = k, np.array([x]), np.zeros(1, dtype)
    assert together(device, [call])[0][1][0] == in_python(*call)[1][0] == expected


def test_math_in_a_float32_kernel_needs_no_float64():
    k = define("@kernel\ndef k(x, n):\n    x[0] = math.exp(x[0]) * math.sqrt(2) + math.sin(n[0])")
    step = k.bind(*map(accel.device("numpy").array, (np.ones(1, "f4"), np.ones(1, "u1"))))
    assert all(
        getattr(node, "dtype", None) != "f8" for node in ir.find(step.program.body, ir.Apply)
    )
