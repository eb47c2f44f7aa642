"""NumPy 2's rules for scalars: the type of an operation, and its value on the host.

Python numbers are *weak*: they take the dtype of what they meet. NumPy scalars are strong.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import DTypeError, RangeError

HALF, SINGLE, DOUBLE = map(np.dtype, (np.float16, np.float32, np.float64))
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_KEEP_BOOLS = (*COMPARISONS, "bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum")
_PYTHON: dict[str, type] = {"b": bool, "i": int, "f": float}
_MAX_BITS = 4096


@attrs.frozen(cache_hash=True)
class Type:
    dtype: ir.DType
    weak: bool = False

    def __str__(self) -> str:
        return f"a Python {_PYTHON[self.dtype.kind].__name__}" if self.weak else self.dtype.name


INT = Type(ir.INDEX, weak=True)
TRUTH = Type(ir.BOOL, weak=True)
FLOAT = Type(DOUBLE, weak=True)
_STRONG = {dtype: Type(dtype) for dtype in ir.DTYPES} | {HALF: Type(SINGLE)}


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype in _STRONG
    return isinstance(value, int | float)


def widened(dtype: ir.DType) -> ir.DType:
    """float16 is storage only."""
    return SINGLE if dtype == HALF else dtype


def real_of(dtypes: Sequence[ir.DType]) -> ir.DType:
    """The dtype of a kernel's weak floats: the widest float among its arrays."""
    return DOUBLE if DOUBLE in dtypes else SINGLE


def type_of(value: Any) -> Type:
    if isinstance(value, np.generic):
        return _STRONG[value.dtype]
    return TRUTH if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT


def promote(types: Sequence[Type], real: ir.DType) -> Type:
    """The common type. `real` is the dtype of a weak float."""
    common = np.result_type(*(_PYTHON[t.dtype.kind]() if t.weak else t.dtype for t in types))
    if all(t.weak for t in types):
        return Type({"b": ir.BOOL, "i": ir.INDEX, "f": real}[common.kind], weak=True)
    return Type(common)


@functools.cache
def resolve(op: str, types: tuple[Type, ...], real: ir.DType) -> tuple[ir.DType, Type]:
    """The dtype that a primitive's operands are cast to, and the type of its result."""
    row, common = ir.PRIMITIVES[op], promote(types, real)
    dtype = common.dtype
    if row.operand is not None:
        if any(t.dtype.kind == "f" for t in types):
            raise DTypeError(f"{op} takes integers, not {' and '.join(map(str, types))}")
        return row.operand, Type(row.result or row.operand)
    if op in COMPARISONS and dtype.kind in "iu" and dtype.itemsize < 8 and INT in types:
        dtype = ir.INDEX  # the Python integer need not fit
    if common == TRUTH and op not in _KEEP_BOOLS:
        dtype = ir.INDEX
    if dtype.kind != "f" and set(row.c) == {"f"}:
        narrow = op != "divide" or row.result is not None
        dtype = real if common.weak else np.promote_types(dtype, SINGLE if narrow else DOUBLE)
    if row.spelling(dtype) is None:
        raise DTypeError(f"{op} does not take {' and '.join(map(str, types))}: cast first")
    return dtype, Type(row.result or dtype, common.weak)


def sum_type(item: Type) -> Type:
    """Sums widen small integers."""
    if item.dtype.kind == "f":
        return item
    return Type(np.dtype(np.uint64) if item.dtype.kind == "u" else ir.INDEX, item.weak)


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
    if to == INT and isinstance(value, int):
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
    return float(literal) if base == INT and type(literal) is int and literal < 0 else literal


def _multiply(a: int, b: int) -> int:
    _bounded(a.bit_length() + b.bit_length())
    return a * b


def _left_shift(a: int, b: int) -> int:
    _bounded(b)
    return a << b if b >= 0 else 0


# On the host, Python's integers keep their unbounded size: `2**64 - 1` is a fine mask.
_UNBOUNDED: dict[str, Callable[..., int]] = {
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
_COMPARE = {
    name: getattr(operator, short)
    for name, short in zip(COMPARISONS, "eq ne lt le gt ge".split(), strict=True)
}


def compute(op: str, *values: Any) -> Any:
    """Applies a primitive to host scalars."""
    if op in _UNBOUNDED and all(type(value) is int for value in values):
        return _UNBOUNDED[op](*values)
    dtype, result = resolve(op, tuple(map(type_of, values)), DOUBLE)
    return evaluate(op, values, dtype, result, convert)


def evaluate(
    op: str,
    values: Sequence[Any],
    dtype: ir.DType,
    result: Type,
    to: Callable[[Any, ir.DType], Any],
) -> Any:
    """Applies a resolved primitive, with `to` as the cast of its operands."""
    if op in COMPARISONS and all(isinstance(value, int | np.integer) for value in values):
        answer = np.bool_(_COMPARE[op](*map(int, values)))  # exact, whatever their signs
    else:
        with np.errstate(all="ignore"):
            answer = ir.PRIMITIVES[op].numpy(*(to(value, dtype) for value in values))
    return answer.item() if result.weak else answer
