"""The operations of the language, one row each."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from accel_sdk.ir import _numeric
from accel_sdk.ir.nodes import BOOL, Apply, Cast, DType, Expr


@attrs.frozen
class Primitive:
    """An operation on operands of one dtype.

    `c` maps the dtype kinds that it takes to its C. A spelling with a `return` is the body of a
    function of `a` and `b`; any other is an expression of `$a` and `$b`. `$T` is the type, `$U` an
    unsigned one that is no narrower than it or `int`, `$bits` its width, `$f` the suffix of its
    library functions, and `$u32` and the like are the dialect's names for those types.

    `ulp` is the error that OpenCL or CUDA allows it on floats; 0 means exact or correctly rounded.
    """

    name: str
    arity: int
    numpy: Callable[..., Any]
    """Its meaning: a function of `arity` NumPy scalars or arrays."""
    c: Mapping[str, str]
    ulp: float = 0
    result: DType | None = None
    """The dtype of its result, where that is not the operands'."""
    operand: DType | None = None
    """The dtype of its operands, where it takes only one."""

    def spelling(self, dtype: DType) -> str | None:
        """Its C for operands of `dtype`, or `None` if it does not take them."""
        return next((text for kinds, text in self.c.items() if dtype.kind in kinds), None)


def _ufunc(ufunc: np.ufunc, result: DType | None = None, **c: str) -> Primitive:
    return Primitive(ufunc.__name__, ufunc.nin, ufunc, c, result=result)


def _library(ufunc: np.ufunc, c: str, ulp: float = 0) -> Primitive:
    call = f"{c}${{f}}({', '.join(('$a', '$b')[: ufunc.nin])})"
    return Primitive(ufunc.__name__, ufunc.nin, ufunc, {"f": call}, ulp)


def _extremum(ufunc: np.ufunc, beats: np.ufunc, operator: str) -> Primitive:
    most = f"a {operator} b ? a : b"
    c = {"f": f"$T most = {most};\nreturn a != a ? a : most;", "iub": f"return {most};"}
    return Primitive(ufunc.__name__, 2, _numeric.extremum(ufunc, beats), c)


def _wrapping(operator: str) -> str:
    return f"return ($T)(($U)a {operator} ($U)b);"


_FLOOR_DIVIDE = """\
if (b == 0) return 0;
if (b == -1) return ($T)(0 - ($U)a);
return a / b - (a % b != 0 && (a < 0) != (b < 0));"""

_REMAINDER = """\
if (b == 0 || b == -1) return 0;
$T rest = a % b;
return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;"""

_FLOAT_FLOOR_DIVIDE = """\
if (b == 0) return a / b;
$T rest = fmod$f(a, b), ratio = (a - rest) / b;
if (rest != 0 && (rest < 0) != (b < 0)) ratio -= 1;
if (ratio == 0) return copysign$f(($T)0, a / b);
$T whole = floor$f(ratio);
return ratio - whole > 0.5f ? whole + 1 : whole;"""

_FLOAT_REMAINDER = """\
$T rest = fmod$f(a, b);
if (rest == 0) return copysign$f(rest, b);
return (rest < 0) != (b < 0) ? rest + b : rest;"""

_POWER = """\
if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;
$U result = 1, square = a;
for (; b; b >>= 1, square *= square)
    if (b & 1) result *= square;
return ($T)result;"""

_PHILOX = """\
$u32 c0 = ($u32)(b >> 2), c1 = ($u32)(b >> 34), c2 = 0, c3 = 0;
$u32 k0 = ($u32)a, k1 = ($u32)(a >> 32), word = ($u32)b;
#pragma unroll
for (int turn = 0; turn < 10; turn++) {
    $u64 p = ($u64)c0 * 0xD2511F53u, q = ($u64)c2 * 0xCD9E8D57u;
    c0 = ($u32)(q >> 32) ^ c1 ^ k0, c1 = ($u32)q;
    c2 = ($u32)(p >> 32) ^ c3 ^ k1, c3 = ($u32)p;
    k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
}
return word & 2 ? (word & 1 ? c3 : c2) : (word & 1 ? c1 : c0);"""

_U32, _U64 = np.dtype(np.uint32), np.dtype(np.uint64)
_ROWS = (
    _ufunc(np.add, f="$a + $b", iu=_wrapping("+"), b="$a | $b"),
    _ufunc(np.subtract, f="$a - $b", iu=_wrapping("-")),
    _ufunc(np.multiply, f="$a * $b", iu=_wrapping("*"), b="$a & $b"),
    _ufunc(np.divide, f="$a / $b"),
    _ufunc(np.floor_divide, f=_FLOAT_FLOOR_DIVIDE, i=_FLOOR_DIVIDE, u="return b ? a / b : 0;"),
    _ufunc(np.remainder, f=_FLOAT_REMAINDER, i=_REMAINDER, u="return b ? a % b : 0;"),
    _ufunc(np.negative, f="-$a", iu="return ($T)(0 - ($U)a);"),
    _ufunc(np.absolute, f="fabs$f($a)", i="return a < 0 ? ($T)(0 - ($U)a) : a;", ub="$a"),
    _ufunc(
        np.sign,
        f="return a > 0 ? ($T)1 : a < 0 ? ($T)-1 : a == 0 ? ($T)0 : a;",
        iu="return ($T)((a > 0) - (a < 0));",
    ),
    Primitive("power", 2, _numeric.power, {"f": "pow$f($a, $b)", "iu": _POWER}, ulp=16),
    _extremum(np.maximum, np.greater, ">"),
    _extremum(np.minimum, np.less, "<"),
    _ufunc(np.bitwise_and, iub="$a & $b"),
    _ufunc(np.bitwise_or, iub="$a | $b"),
    _ufunc(np.bitwise_xor, iub="$a ^ $b"),
    _ufunc(np.invert, iu="return ($T)~a;", b="!$a"),
    _ufunc(np.left_shift, iu="return ($U)b < $bits ? ($T)(($U)a << b) : 0;"),
    _ufunc(np.right_shift, iu="return ($U)b < $bits ? a >> b : a < 0 ? ($T)-1 : 0;"),
    _ufunc(np.equal, BOOL, fiub="$a == $b"),
    _ufunc(np.not_equal, BOOL, fiub="$a != $b"),
    _ufunc(np.less, BOOL, fiub="$a < $b"),
    _ufunc(np.less_equal, BOOL, fiub="$a <= $b"),
    _ufunc(np.greater, BOOL, fiub="$a > $b"),
    _ufunc(np.greater_equal, BOOL, fiub="$a >= $b"),
    _ufunc(np.isnan, BOOL, f="return a != a;"),
    # With no arithmetic, such as `a - a`, for a compiler to contract or simplify.
    _ufunc(np.isinf, BOOL, f="return fabs$f(a) == INFINITY;"),
    _ufunc(np.isfinite, BOOL, f="return fabs$f(a) < INFINITY;"),
    _library(np.floor, "floor"),
    _library(np.ceil, "ceil"),
    _library(np.trunc, "trunc"),
    _library(np.rint, "rint"),
    _library(np.copysign, "copysign"),
    _library(np.fmod, "fmod"),
    _library(np.sqrt, "sqrt"),
    Primitive("cbrt", 1, _numeric.cbrt, {"f": "cbrt$f($a)"}, ulp=2),
    _library(np.hypot, "hypot", 4),
    _library(np.exp, "exp", 3),
    _library(np.exp2, "exp2", 3),
    _library(np.expm1, "expm1", 3),
    Primitive("log", 1, _numeric.in_double(np.log), {"f": "log$f($a)"}, ulp=3),
    _library(np.log2, "log2", 3),
    Primitive("log10", 1, _numeric.in_double(np.log10), {"f": "log10$f($a)"}, ulp=3),
    _library(np.log1p, "log1p", 2),
    _library(np.sin, "sin", 4),
    _library(np.cos, "cos", 4),
    _library(np.tan, "tan", 5),
    _library(np.arcsin, "asin", 4),
    _library(np.arccos, "acos", 4),
    _library(np.arctan, "atan", 5),
    _library(np.arctan2, "atan2", 6),
    _library(np.sinh, "sinh", 4),
    _library(np.cosh, "cosh", 4),
    _library(np.tanh, "tanh", 5),
    _library(np.arcsinh, "asinh", 4),
    _library(np.arccosh, "acosh", 4.5),  # CUDA allows 4 from the rounded result
    _library(np.arctanh, "atanh", 5),
    Primitive("erf", 1, _numeric.erf, {"f": "erf$f($a)"}, ulp=16),
    Primitive("random_bits", 2, _numeric.random_bits, {"u": _PHILOX}, result=_U32, operand=_U64),
)

PRIMITIVES: Mapping[str, Primitive] = {row.name: row for row in _ROWS}
"""Every operation that an `Apply` may name, under NumPy's name for it where it has one."""


def apply(op: str, *args: Expr) -> Apply:
    """A primitive on operands that already have the dtype that it takes."""
    return Apply(op, args, PRIMITIVES[op].result or args[0].dtype)


def cast(value: Expr, dtype: DType) -> Expr:
    """`value` as `dtype`, with no `Cast` if it is that already."""
    return value if value.dtype == dtype else Cast(value, dtype)
