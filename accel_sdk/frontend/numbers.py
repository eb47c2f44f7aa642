"""NumPy 2's rules for scalars: the type of an operation, and its value on the host.

Python numbers are *weak*: they take the dtype of what they meet. NumPy scalars are strong.

NumPy raises for a Python int that does not fit the dtype it meets. A device cannot, so its indices,
and any int that might not fit, are *wide*: beside an 8 or 16-bit integer they keep their 64 bits.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, RangeError

HALF, SINGLE, DOUBLE = map(np.dtype, (np.float16, np.float32, np.float64))
UINT64 = np.dtype(np.uint64)
ARRAY_DTYPES = (*ir.DTYPES, np.dtype(np.complex64), np.dtype(np.complex128))
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_KEEP_BOOLS = (*COMPARISONS, "bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum")
_PYTHON: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float}
_BOOLS_AS_BYTES = ("floor_divide", "remainder", "power", "left_shift", "right_shift")
_EXACT_IN_SIGN = ("floor_divide", "remainder", "bitwise_and", "maximum", "minimum")
_SIGN_OF = {"left_shift": 0, "right_shift": 0, "power": 0, "remainder": 1}  # which operand's
_MAX_BITS = 4096


@attrs.frozen(cache_hash=True)
class Type:
    dtype: ir.DType
    weak: bool = False
    wide: bool = False

    def __str__(self) -> str:
        return f"a Python {_PYTHON[self.dtype.kind].__name__}" if self.weak else self.dtype.name


INT = Type(ir.INDEX, weak=True)
TRUTH = Type(ir.BOOL, weak=True)
FLOAT = Type(DOUBLE, weak=True)
WIDE_INT = Type(ir.INDEX, weak=True, wide=True)
UNSIGNED = Type(UINT64, weak=True, wide=True)  # `int` of a uint64, which no int64 could hold
WIDE_FLOAT = Type(DOUBLE, weak=True, wide=True)  # a double, whatever the kernel's arrays are
_STRONG = {dtype: Type(dtype) for dtype in ir.DTYPES} | {HALF: Type(SINGLE)}


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype in _STRONG
    return isinstance(value, int | float)


def is_python_int(type_: Type) -> bool:
    return type_.weak and type_.dtype.kind in "iu"


def widened(dtype: ir.DType) -> ir.DType:
    """float16 is storage only."""
    return SINGLE if dtype == HALF else dtype


@attrs.frozen
class Precision:
    """The dtypes that stand for Python's float on a device."""

    real: ir.DType = DOUBLE  # of weak floats
    math: ir.DType = DOUBLE  # the least that the functions of `math` compute in

    @classmethod
    def of(cls, dtypes: Sequence[ir.DType]) -> "Precision":
        """For a kernel whose arrays have these dtypes."""
        if DOUBLE in dtypes or np.complex128 in dtypes:
            return cls()
        return cls(SINGLE, SINGLE if any(dtype.kind in "fc" for dtype in dtypes) else DOUBLE)

    @property
    def is_arbitrary(self) -> bool:
        """Whether no array of floats has had a say."""
        return self.real != self.math


def type_of(value: Any) -> Type:
    if isinstance(value, np.generic):
        return _STRONG[value.dtype]
    return TRUTH if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT


Bounds: TypeAlias = tuple[int, int]  # the least and the greatest value
UNBOUNDED: Bounds = (-(2**63), 2**63 - 1)
NATURAL: Bounds = (0, UNBOUNDED[1])


def hull(*values: Bounds) -> Bounds:
    return min(low for low, _ in values), max(high for _, high in values)


class Operand(NamedTuple):
    type: Type
    bounds: Bounds = UNBOUNDED  # of a Python int
    checked: bool = False  # whether the host raises if it does not fit what it meets


@functools.cache
def _narrow_bounds(types: tuple[Type, ...]) -> Bounds | None:
    """The range of the strong types' common dtype, if that is an integer of 8 or 16 bits."""
    common = np.result_type(ir.BOOL, *(type_.dtype for type_ in types if not type_.weak))
    is_narrow = common.kind in "iu" and common.itemsize < 4
    return (np.iinfo(common).min, np.iinfo(common).max) if is_narrow else None


def operand_types(operands: Sequence[Operand]) -> tuple[Type, ...]:
    """Their types, but for a Python int whose bounds make it wide or unsigned among the others."""
    types = tuple(operand.type for operand in operands)
    if not any(map(is_python_int, types)):
        return types
    narrow = _narrow_bounds(types)

    def adjusted(type_: Type, bounds: Bounds, checked: bool) -> Type:
        if type_ in (INT, WIDE_INT) and UNSIGNED in types and bounds[0] >= 0:
            return UNSIGNED
        fits = narrow is None or (narrow[0] <= bounds[0] and bounds[1] <= narrow[1])
        return WIDE_INT if type_ == INT and not (checked or fits) else type_

    return tuple(adjusted(*operand) for operand in operands)


def promote(types: Sequence[Type], real: ir.DType) -> Type:
    """The common type. `real` is the dtype of a weak float."""
    common = np.result_type(*(_PYTHON[t.dtype.kind]() if t.weak else t.dtype for t in types))
    weak, wide = all(t.weak for t in types), any(t.wide for t in types)
    if common.kind in "iu" and wide and (weak or common.itemsize < 4):
        return WIDE_INT if any(t.dtype.kind == "i" for t in types) else UNSIGNED
    if not weak:
        return Type(common)
    if WIDE_FLOAT in types:
        return WIDE_FLOAT
    return Type({"b": ir.BOOL, "i": ir.INDEX, "f": real}[common.kind], weak=True)


def mixes_signs(op: str, types: Sequence[Type]) -> bool:
    """Whether no dtype holds both operands, though the result depends on their whole values."""
    if not any(t.dtype.kind == "i" for t in types):
        return False
    if op in COMPARISONS:
        return any(t.dtype == UINT64 for t in types)
    return UNSIGNED in types and op in _EXACT_IN_SIGN


@functools.cache
def resolve(op: str, types: tuple[Type, ...], real: ir.DType) -> tuple[ir.DType, Type]:
    """The dtype that a primitive's operands are cast to, and the type of its result."""
    row, common = ir.PRIMITIVES[op], promote(types, real)
    if row.operand is not None:
        if any(t.dtype.kind == "f" for t in types):
            raise DTypeError(f"{op} takes integers, not {' and '.join(map(str, types))}")
        return row.operand, Type(row.result or row.operand)
    if UNSIGNED in types and common in (UNSIGNED, WIDE_INT):
        common = _beside_unsigned(op, types, common)
    dtype = common.dtype
    if op in COMPARISONS and dtype.kind in "iu":  # a Python integer need not fit
        if UNSIGNED in types:
            dtype = UINT64
        elif dtype.itemsize < 8 and any(t.weak and t.dtype.kind == "i" for t in types):
            dtype = ir.INDEX
    if common == TRUTH and op not in _KEEP_BOOLS:
        dtype = ir.INDEX
    if dtype.kind == "b" and op in _BOOLS_AS_BYTES:
        dtype = np.dtype(np.int8)
    if dtype.kind != "f" and set(row.c) == {"f"}:
        narrow = op != "divide" or row.result is not None
        dtype = real if common.weak else np.promote_types(dtype, SINGLE if narrow else DOUBLE)
    if row.spelling(dtype) is None:
        raise DTypeError(f"{op} does not take {' and '.join(map(str, types))}: cast first")
    result = row.result or dtype
    return dtype, common if result == common.dtype else Type(result, common.weak)


def _beside_unsigned(op: str, types: tuple[Type, ...], common: Type) -> Type:
    """The result is unsigned only where it cannot be negative."""
    if op in ("subtract", "negative", "invert"):
        return WIDE_INT
    if op in _SIGN_OF:
        return WIDE_INT if types[_SIGN_OF[op]].dtype.kind == "i" else UNSIGNED
    return UNSIGNED if op in ("maximum", "bitwise_and") else common


def cast_on_device(source: Type, to: Type, real: ir.DType) -> Type:
    """What an explicit cast of a computed number rounds to."""
    if to == INT and source.dtype.kind != "b":
        return UNSIGNED if source.dtype == UINT64 else WIDE_INT
    return source if (source, to) == (WIDE_FLOAT, FLOAT) else promote([to], real)


def sum_type(item: Type) -> Type:
    """Sums widen small integers."""
    if item.dtype.kind == "f" or item.wide:
        return item
    return WIDE_INT if item.weak else Type(UINT64 if item.dtype.kind == "u" else ir.INDEX)


def convert(value: Any, dtype: ir.DType) -> Any:
    """A cast on the host. A Python integer must fit."""
    if not isinstance(value, np.generic):
        if isinstance(value, int) and dtype != ir.BOOL:
            try:
                with np.errstate(all="ignore"):
                    return dtype.type(value)
            except OverflowError:
                raise RangeError(f"the integer {value} is out of range for {dtype}") from None
        value = np.bool_(value) if dtype == ir.BOOL else np.float64(value)
    if value.dtype == dtype:
        return value
    with np.errstate(all="ignore"):
        return ir.convert(value, dtype)


def cast(value: Any, to: Type) -> Any:
    """An explicit cast on the host, where Python's integers have no bounds."""
    if to.weak and to.dtype == ir.INDEX:
        if isinstance(value, int | np.integer) or (to.wide and math.isfinite(value)):
            return int(value)
    result = convert(value, to.dtype)
    return result.item() if to.weak else convert(result, widened(to.dtype))


def _bounded(bits: int) -> None:
    if bits > _MAX_BITS:
        raise RangeError(f"an integer of more than {_MAX_BITS} bits is out of range")


def _power(a: int, b: int) -> int:
    if b < 0 and abs(a) != 1:
        raise RangeError(f"{a} ** {b} is not an integer: make the base a float")
    if abs(a) > 1:
        _bounded(a.bit_length() * b)
    return int(a ** abs(b))


def exponent(base: Type, literal: Any) -> Any:
    """`n ** -2` is a float, as it is in Python, where the sign of the exponent is written out."""
    negative = type(literal) is int and literal < 0
    return float(literal) if negative and is_python_int(base) else literal


def _multiply(a: int, b: int) -> int:
    _bounded(a.bit_length() + b.bit_length())
    return a * b


def _left_shift(a: int, b: int) -> int:
    _bounded(b)
    return a << b if b >= 0 else 0


# On the host, Python's integers keep their unbounded size: `2**64 - 1` is a fine mask.
EXACT: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": _multiply,
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "power": _power,
    "negative": operator.neg,
    "absolute": abs,
    "maximum": max,
    "minimum": min,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _left_shift,
    "right_shift": lambda a, b: a >> b if b >= 0 else -(a < 0),
}
COMPARISON_METHODS = dict(zip("eq ne lt le gt ge".split(), COMPARISONS, strict=True))
_COMPARE = {op: getattr(operator, method) for method, op in COMPARISON_METHODS.items()}


def compute(op: str, *values: Any) -> Any:
    """Applies a primitive to host scalars."""
    if op in EXACT and all(type(value) is int for value in values):
        return EXACT[op](*values)
    dtype, result = resolve(op, tuple(map(type_of, values)), DOUBLE)
    return evaluate(op, values, dtype, result)


def evaluate(
    op: str, values: Sequence[Any], dtype: ir.DType, result: Type, to: Callable[..., Any] = convert
) -> Any:
    """Applies a resolved primitive, with `to` as the cast of its operands."""
    if op in COMPARISONS and all(isinstance(value, int | np.integer) for value in values):
        answer = np.bool_(_COMPARE[op](*map(int, values)))  # exact, whatever their signs
    else:
        with np.errstate(all="ignore"):
            answer = ir.PRIMITIVES[op].numpy(*(to(value, dtype) for value in values))
    return answer.item() if result.weak else answer
