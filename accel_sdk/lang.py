"""What kernel authors import.

The mathematics has NumPy's types, and `sum`, `max`, `min`, `abs` and `pow` are Python's own.
Outside a kernel, all of these work on single numbers. A parameter that is annotated `Const` is
fixed when the kernel is compiled: it takes a number, a string, a tuple or a helper.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs
import inspect
from builtins import abs, max, min, pow, sum  # noqa: UP029
from collections.abc import Callable
from typing import Any, TypeVar

from accel_sdk.frontend import library as _library
from accel_sdk.frontend.library import random_normal, random_uniform
from accel_sdk.frontend.vocabulary import Const
from accel_sdk.frontend.vocabulary import Function as function
from accel_sdk.frontend.vocabulary import Intrinsic as _Intrinsic
from accel_sdk.runtime.kernel import kernel

_T = TypeVar("_T")


def _documents(meaning: _T) -> Callable[[Callable[..., Any]], _T]:
    """Binds a `def`'s name to `meaning`, and gives that the `def`'s signature and docstring.

    So one text serves `help` and the reference, which is generated without running this file.
    """

    def document(declaration: Callable[..., Any]) -> _T:
        signature = inspect.Signature([*inspect.signature(declaration).parameters.values()])
        text = inspect.getdoc(declaration)
        usage = f"{declaration.__name__}{signature}"  # `help` shows that only for a real function
        vars(meaning).update(__doc__=text and f"{usage}\n\n{text}", __signature__=signature)
        return meaning

    return document


@_documents(_Intrinsic("parallel"))
def parallel(*extents) -> Any:
    """Loops over iterations that are independent, so that a device may run them all at once.

    Each extent is a count or a `range`, and gives one index: `for i, j in parallel(n, m)`.
    `for i in parallel(x.shape)` gives one index for an array of any rank. Iterations may add to the
    same variable or element with `+=`, and no term is lost. `break` and `return` cannot leave it.
    """


@_documents(_Intrinsic("local"))
def local(shape, dtype) -> Any:
    """A private array of zeros, with a constant shape and at most 4,096 elements."""


@_documents(_Intrinsic("flat_index"))
def flat_index(index, shape) -> Any:
    """The position of `index` among the elements of an array of this `shape`, in C order."""


@_documents(_Intrinsic("argmax"))
def argmax(terms, /) -> Any:
    """The position, counted from 0, of the largest term of a generator with one `for` and no `if`.

    It gives the first NaN, or else the first of equal terms, and 0 if there are no terms.
    """


@_documents(_Intrinsic("argmin"))
def argmin(terms, /) -> Any:
    """The position of the smallest term of a generator, as `argmax` gives that of the largest."""


@_documents(_Intrinsic("atomic_add"))
def atomic_add(array, index, value) -> Any:
    """Adds `value` to `array[index]` in one step, and returns the element's old value.

    Atomics take arrays of 32 or 64 bits, and iterations take their turns in any order. They order
    no other access, so they cannot make a lock: an iteration must never wait for another.
    """


@_documents(_Intrinsic("atomic_min"))
def atomic_min(array, index, value) -> Any:
    """Lowers `array[index]` to at most `value`, atomically, and returns its old value."""


@_documents(_Intrinsic("atomic_max"))
def atomic_max(array, index, value) -> Any:
    """Raises `array[index]` to at least `value`, atomically, and returns its old value."""


@_documents(_Intrinsic("atomic_exchange"))
def atomic_exchange(array, index, value) -> Any:
    """Stores `value` in `array[index]`, atomically, and returns its old value."""


@_documents(_Intrinsic("atomic_cas"))
def atomic_cas(array, index, expected, value) -> Any:
    """Stores `value` in `array[index]` if that is `expected`, atomically. Returns its old value.

    It compares bits, so `0.0` does not match `-0.0`, and a NaN can match.
    """


@_documents(_Intrinsic("random_bits"))
def random_bits(seed, counter, /) -> Any:
    """32 random bits, which depend only on two unsigned 64-bit integers, on every backend.

    They are word `counter % 4` of the Philox4x32-10 block `counter // 4`, with `seed` as the key.
    For two draws in iteration `i`, use the counters `2 * i` and `2 * i + 1`.
    """


@_documents(_Intrinsic("sample"))
def sample(
    image,
    at,
    filter="linear",
    address="clamp",
    normalized=False,
    fill=0,
    *,
    scaled=False,
    layer=(),
    channel=None,
) -> Any:
    """Reads between the elements of an array, as a texture unit does. Texel `i` is at `i + 0.5`.

    Args:
        image: An array or a `Texture` that is an argument of the kernel.
        at: One to three coordinates, such as `(y, x)`. They never read out of bounds.
        filter: "linear", or "point" for the texel that the coordinate falls in.
        address: What lies outside: "clamp", "border", "wrap" or "mirror", or one for each axis.
        normalized: Whether coordinates run from 0 to 1.
        fill: The value outside, with "border". It is not scaled.
        scaled: Whether unsigned texels are divided by their dtype's maximum.
        layer: Exact indices of leading axes, such as a batch.
        channel: An exact index of the last axis. A tuple of them gives a tuple of results.

    Returns:
        A float32, or a float64 for an image of float64 or of 32 or 64-bit integers.
    """


@_documents(_Intrinsic("stop_gradient"))
def stop_gradient(value, /) -> Any:
    """A copy of a number or an array, which no gradient passes."""


@_documents(_library.clip)
def clip(value, low, high) -> Any:
    """`value`, raised to `low` and then lowered to `high`. Either limit may be None."""


@_documents(_library.where)
def where(condition, then, otherwise) -> Any:
    """`then` where `condition` is true, and `otherwise` elsewhere."""


@_documents(_library.square)
def square(value) -> Any:
    """`value * value`."""


@_documents(_library.rsqrt)
def rsqrt(value) -> Any:
    """`1 / sqrt(value)`."""


@_documents(_Intrinsic("np.floor"))
def floor(x, /) -> Any:
    """The largest whole number that is not above `x`, in the dtype of `x`."""


@_documents(_Intrinsic("np.ceil"))
def ceil(x, /) -> Any:
    """The smallest whole number that is not below `x`, in the dtype of `x`."""


@_documents(_Intrinsic("np.trunc"))
def trunc(x, /) -> Any:
    """`x` rounded towards zero, in its own dtype."""


@_documents(_Intrinsic("rint"))
def rint(x, /) -> Any:
    """`x` rounded to the nearest whole number, with ties to the even one, as a float."""


@_documents(_Intrinsic("sign"))
def sign(x, /) -> Any:
    """-1, 0 or 1, as `x` is negative, zero or positive. NaN gives NaN."""


@_documents(_Intrinsic("copysign"))
def copysign(x, y, /) -> Any:
    """The magnitude of `x`, with the sign of `y`."""


@_documents(_Intrinsic("np.fmod"))
def fmod(x, y, /) -> Any:
    """The remainder of `x / y` with the sign of `x`, where `%` has that of `y`."""


@_documents(_Intrinsic("isnan"))
def isnan(x, /) -> Any:
    """Whether `x` is NaN."""


@_documents(_Intrinsic("isinf"))
def isinf(x, /) -> Any:
    """Whether `x` is an infinity."""


@_documents(_Intrinsic("isfinite"))
def isfinite(x, /) -> Any:
    """Whether `x` is neither NaN nor an infinity."""


@_documents(_Intrinsic("maximum"))
def maximum(x, y, /) -> Any:
    """The larger of `x` and `y`, or NaN if either is."""


@_documents(_Intrinsic("minimum"))
def minimum(x, y, /) -> Any:
    """The smaller of `x` and `y`, or NaN if either is."""


@_documents(_Intrinsic("sqrt"))
def sqrt(x, /) -> Any:
    """The square root of `x`, or NaN if `x` is negative."""


@_documents(_Intrinsic("cbrt"))
def cbrt(x, /) -> Any:
    """The cube root of `x`."""


@_documents(_Intrinsic("hypot"))
def hypot(x, y, /) -> Any:
    """`sqrt(x * x + y * y)`, with no overflow on the way."""


@_documents(_Intrinsic("exp"))
def exp(x, /) -> Any:
    """`e ** x`."""


@_documents(_Intrinsic("exp2"))
def exp2(x, /) -> Any:
    """`2 ** x`."""


@_documents(_Intrinsic("expm1"))
def expm1(x, /) -> Any:
    """`exp(x) - 1`, accurate also near zero."""


@_documents(_Intrinsic("log"))
def log(x, /) -> Any:
    """The natural logarithm of `x`."""


@_documents(_Intrinsic("log2"))
def log2(x, /) -> Any:
    """The logarithm of `x` to base 2."""


@_documents(_Intrinsic("log10"))
def log10(x, /) -> Any:
    """The logarithm of `x` to base 10."""


@_documents(_Intrinsic("log1p"))
def log1p(x, /) -> Any:
    """`log(1 + x)`, accurate also near zero."""


@_documents(_Intrinsic("erf"))
def erf(x, /) -> Any:
    """The error function of `x`."""


@_documents(_Intrinsic("sin"))
def sin(x, /) -> Any:
    """The sine of `x` radians."""


@_documents(_Intrinsic("cos"))
def cos(x, /) -> Any:
    """The cosine of `x` radians."""


@_documents(_Intrinsic("tan"))
def tan(x, /) -> Any:
    """The tangent of `x` radians."""


@_documents(_Intrinsic("sinh"))
def sinh(x, /) -> Any:
    """The hyperbolic sine of `x`."""


@_documents(_Intrinsic("cosh"))
def cosh(x, /) -> Any:
    """The hyperbolic cosine of `x`."""


@_documents(_Intrinsic("tanh"))
def tanh(x, /) -> Any:
    """The hyperbolic tangent of `x`."""


@_documents(_Intrinsic("arcsin"))
def asin(x, /) -> Any:
    """The angle in [-pi/2, pi/2] whose sine is `x`."""


@_documents(_Intrinsic("arccos"))
def acos(x, /) -> Any:
    """The angle in [0, pi] whose cosine is `x`."""


@_documents(_Intrinsic("arctan"))
def atan(x, /) -> Any:
    """The angle in [-pi/2, pi/2] whose tangent is `x`."""


@_documents(_Intrinsic("arctan2"))
def atan2(y, x, /) -> Any:
    """The angle in [-pi, pi] of the point `(x, y)`."""


@_documents(_Intrinsic("arcsinh"))
def asinh(x, /) -> Any:
    """The inverse of `sinh`."""


@_documents(_Intrinsic("arccosh"))
def acosh(x, /) -> Any:
    """The inverse of `cosh`, or NaN if `x` is below 1."""


@_documents(_Intrinsic("arctanh"))
def atanh(x, /) -> Any:
    """The inverse of `tanh`, or NaN if `x` is outside [-1, 1]."""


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
