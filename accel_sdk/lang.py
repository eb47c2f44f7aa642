"""What kernel authors import.

The mathematics has NumPy's types, and `sum`, `max`, `min`, `abs` and `pow` are Python's own.
Outside a kernel, all of these work on single numbers.
"""

from builtins import abs, max, min, pow, sum  # noqa: UP029

from accel_sdk.frontend.library import clip, random_normal, random_uniform, rsqrt, square, where
from accel_sdk.frontend.vocabulary import Const
from accel_sdk.frontend.vocabulary import Function as function
from accel_sdk.frontend.vocabulary import Intrinsic as _Intrinsic
from accel_sdk.runtime.kernel import kernel

parallel = _Intrinsic("parallel")
local = _Intrinsic("local")
flat_index = _Intrinsic("flat_index")

argmax = _Intrinsic("argmax")
argmin = _Intrinsic("argmin")

atomic_add = _Intrinsic("atomic_add")
atomic_min = _Intrinsic("atomic_min")
atomic_max = _Intrinsic("atomic_max")
atomic_exchange = _Intrinsic("atomic_exchange")
atomic_cas = _Intrinsic("atomic_cas")
random_bits = _Intrinsic("random_bits")
sample = _Intrinsic("sample")
stop_gradient = _Intrinsic("stop_gradient")

floor = _Intrinsic("np.floor")
ceil = _Intrinsic("np.ceil")
trunc = _Intrinsic("np.trunc")
rint = _Intrinsic("rint")
sign = _Intrinsic("sign")
copysign = _Intrinsic("copysign")
fmod = _Intrinsic("np.fmod")
isnan = _Intrinsic("isnan")
isinf = _Intrinsic("isinf")
isfinite = _Intrinsic("isfinite")
maximum = _Intrinsic("maximum")
minimum = _Intrinsic("minimum")

sqrt = _Intrinsic("sqrt")
cbrt = _Intrinsic("cbrt")
hypot = _Intrinsic("hypot")
exp = _Intrinsic("exp")
exp2 = _Intrinsic("exp2")
expm1 = _Intrinsic("expm1")
log = _Intrinsic("log")
log2 = _Intrinsic("log2")
log10 = _Intrinsic("log10")
log1p = _Intrinsic("log1p")
erf = _Intrinsic("erf")

sin = _Intrinsic("sin")
cos = _Intrinsic("cos")
tan = _Intrinsic("tan")
sinh = _Intrinsic("sinh")
cosh = _Intrinsic("cosh")
tanh = _Intrinsic("tanh")

asin = _Intrinsic("arcsin")
acos = _Intrinsic("arccos")
atan = _Intrinsic("arctan")
atan2 = _Intrinsic("arctan2")
asinh = _Intrinsic("arcsinh")
acosh = _Intrinsic("arccosh")
atanh = _Intrinsic("arctanh")

__all__ = [
    "Const",
    "abs",
    "acos",
    "acosh",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atomic_add",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "cbrt",
    "ceil",
    "clip",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "flat_index",
    "floor",
    "fmod",
    "function",
    "hypot",
    "isfinite",
    "isinf",
    "isnan",
    "kernel",
    "local",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "maximum",
    "min",
    "minimum",
    "parallel",
    "pow",
    "random_bits",
    "random_normal",
    "random_uniform",
    "rint",
    "rsqrt",
    "sample",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stop_gradient",
    "sum",
    "tan",
    "tanh",
    "trunc",
    "where",
]  # fmt: skip
