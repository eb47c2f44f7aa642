"""The numbers and arrays of a kernel that runs in plain Python. They follow the language."""

import contextvars
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, BoundsError, ShapeError
from accel_sdk.frontend import numbers
from accel_sdk.frontend.composites import Position
from accel_sdk.frontend.functions import flatten
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH, WIDE_INT, Precision, Type

PRECISION = contextvars.ContextVar("precision", default=Precision())  # noqa: B039
_COMPLEX = complex | np.complexfloating
_SCALARS = frozenset(dtype.type for dtype in ir.DTYPES)
_OPERATORS: dict[str, Callable[..., Any]] = {"absolute": abs}  # Python's, by primitive
_WIDENING = frozenset(
    "neg pos abs add sub mul truediv pow floordiv mod where clip mean var std cumsum cumprod diff "
    "norm tril triu".split()
)


class Value:
    """A number. A `varying` one is computed on the device, and any other on the host.

    `type` is given where `raw` does not show it. `as_float` stands for an int beside floats.
    """

    __slots__ = ("as_float", "raw", "type", "varying")
    __array_ufunc__ = None  # NumPy's scalars then leave mixed arithmetic to us
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, raw: Any, varying: bool = True, type: Type | None = None, as_float: Any = None
    ) -> None:
        self.raw, self.varying, self.type, self.as_float = raw, varying, type, as_float

    @property
    def dtype(self) -> Any:
        return ARITHMETIC.type(self).dtype if self.varying else self.raw.dtype

    def __getattr__(self, name: str) -> Any:
        """What NumPy's scalars have, such as `real` and `astype`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return self if name == "real" else attribute(self.raw, name)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __index__(self) -> int:
        return range(self.raw).stop

    def __float__(self) -> float:
        return float(self.raw)

    def __pos__(self) -> Any:
        return ARITHMETIC.cast(self, INT) if ARITHMETIC.type(self) == TRUTH else self

    def __repr__(self) -> str:
        return str(self.raw)

    def __format__(self, spec: str) -> str:
        return format(self.raw, spec)


class Literal(Value):
    """A constant on the right of an operator, which then has the language's meaning: `1 // 0`."""


class Elements:
    """An array as a kernel sees it. All that takes more than one element is left to NumPy."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, name: str, array: NDArray[Any]) -> None:
        vars(self).update(name=name, array=array, sampling={})

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(Value(extent, False) for extent in self.array.shape)

    @property
    def size(self) -> Value:
        return Value(self.array.size, False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return attribute(self.array, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.array, name, unwrapped(value))

    def __repr__(self) -> str:
        return repr(self.array)

    def __format__(self, spec: str) -> str:
        return format(self.array, spec)

    def __str__(self) -> str:
        return str(self.array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return in_numpy(getattr(ufunc, method), *args, **kwargs)

    def locate(self, index: Any) -> tuple[Any, ...]:
        return _plain_position(index, self.array.shape) or self._locate(index)

    def _locate(self, index: Any) -> tuple[Any, ...]:
        parts, shape = flatten(index), self.array.shape
        are_numbers = all(numbers.is_number(raw(part)) for part in parts)
        if isinstance(index, tuple) and not (are_numbers and len(parts) == len(shape)):
            parts = tuple(x for part in index for x in (part if type(part) is Position else [part]))
        if not all(numbers.is_number(raw(part)) for part in parts):
            return tuple(map(unwrapped, parts))
        if len(parts) > len(shape):
            raise ShapeError(
                f"`{self.name}` has the shape {shape}, so it cannot take {len(parts)} indices"
            )
        at = tuple(
            range(part).stop + (extent if not isinstance(part, Value) and part < 0 else 0)
            for part, extent in zip(parts, shape, strict=False)
        )
        if not all(0 <= position < extent for position, extent in zip(at, shape, strict=False)):
            raise BoundsError(f"index {parts} is out of range for `{self.name}` of shape {shape}")
        return at

    def __getitem__(self, index: Any) -> Any:
        return wrapped(self.array[self.locate(index)], self.name)

    def __setitem__(self, index: Any, value: Any) -> None:
        dtype, plain = self.array.dtype, unwrapped(value)
        if dtype.kind != "c" and numbers.is_number(plain):
            plain = convert(value, dtype)
        elif dtype.kind != "c" and getattr(plain, "dtype", ir.BOOL).kind == "f":
            plain = ir.convert(plain, dtype)
        self.array[self.locate(index)] = plain


def _plain_position(index: Any, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The short way for most indices, which are a Python int in range for each axis."""
    at = raw(index) if isinstance(index, tuple) else (raw(index),)
    if len(at) != len(shape):
        return None
    for position, extent in zip(at, shape, strict=True):
        if type(position) is not int or not 0 <= position < extent:
            return None
    return at


def unwrapped(value: Any) -> Any:
    """As NumPy takes it."""
    if isinstance(value, Value | Elements):
        return value.raw if isinstance(value, Value) else value.array
    if isinstance(value, slice):
        return slice(*unwrapped((value.start, value.stop, value.step)))
    return type(value)(map(unwrapped, value)) if type(value) in (tuple, list, Position) else value


def wrapped(value: Any, name: str = "array") -> Any:
    """What NumPy has given, as the device would hold it."""
    if isinstance(value, np.ndarray):
        return Elements(name, value)
    if isinstance(value, np.generic) and numbers.is_number(value):
        return Value(value.astype(numbers.SINGLE) if type(value) is np.float16 else value)
    return type(value)(map(wrapped, value)) if type(value) in (tuple, list) else value


def _widens(function: Any) -> bool:
    """Whether a kernel computes it in float32, where NumPy would stay in float16."""
    name = getattr(function, "__name__", "")
    is_ufunc = isinstance(function, np.ufunc) or name == "__call__"
    return (is_ufunc and function is not np.matmul) or name in _WIDENING


def _widened(value: Any) -> Any:
    is_half = isinstance(value, np.ndarray) and value.dtype == np.float16
    return value.astype(np.float32) if is_half else value


def in_numpy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    args = unwrapped(args)
    if _widens(function):
        count = getattr(function, "nin", len(args))  # any further argument is an output
        args = *map(_widened, args[:count]), *args[count:]
    with np.errstate(all="ignore"):
        result = function(*args, **{k: unwrapped(v) for k, v in kwargs.items()})
    if isinstance(result, np.ndarray) and PRECISION.get().is_arbitrary:
        PRECISION.set(Precision())
    return wrapped(result[()] if function is np.where and not np.ndim(result) else result)


def attribute(owner: Any, name: str) -> Any:
    found = getattr(_widened(owner) if name in _WIDENING else owner, name)
    return functools.partial(in_numpy, found) if callable(found) else wrapped(found)


def raw(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(raw, value))
    return value.raw if isinstance(value, Value) else value


def varies(value: Any) -> bool:
    return isinstance(value, Value) and value.varying


def _is_strong(value: Any) -> bool:
    """Whether it is a NumPy scalar on the device, to which no rule for Python's numbers applies."""
    return varies(value) and type(value.raw) in _SCALARS and not (value.type and value.type.weak)


def vary(value: Any) -> Any:
    """`value` as the device holds it."""
    if isinstance(value, tuple):
        return tuple(map(vary, value))
    if varies(value) or not numbers.is_number(plain := raw(value)):
        return value
    return Value(numbers.cast(plain, ARITHMETIC.type(plain)))


def convert(value: Any, dtype: ir.DType) -> Any:
    """A varying Python number is cast as the device holds it; one from the host must fit."""
    if isinstance(value, Value) and value.as_float is not None and dtype.kind == "f":
        value = value.as_float
    plain, type_ = raw(value), ARITHMETIC.type(value)
    if varies(value) and not isinstance(plain, np.generic):
        plain = type_.dtype.type(plain)
    return numbers.convert(plain, dtype)


class _Arithmetic:
    @property
    def precision(self) -> Precision:
        return PRECISION.get()

    def type(self, value: Any) -> Type:
        if isinstance(value, Value) and value.type:
            return value.type
        if not numbers.is_number(plain := raw(value)):
            raise ArgumentError(f"expected a number, not {plain!r}")
        return Type(self.precision.real, True) if type(plain) is float else numbers.type_of(plain)

    def _operand(self, value: Any, chosen: bool) -> numbers.Operand:
        checked = not varies(value) and (isinstance(value, Value) or not chosen)
        bounds = (plain, plain) if type(plain := raw(value)) is int else numbers.UNBOUNDED
        return numbers.Operand(self.type(value), bounds, checked)

    def apply(self, op: str, *values: Any) -> Any:
        if op != "power" and all(map(_is_strong, values)):  # the short way, for most operations
            dtype, type_ = numbers.resolve(op, tuple(map(self.type, values)), self.precision.real)
            return Value(numbers.evaluate(op, raw(values), dtype, type_), type=type_)
        values = tuple(value.raw if type(value) is Literal else value for value in values)
        if not all(map(numbers.is_number, raw(values))):
            if any(isinstance(value, Elements | np.ndarray | _COMPLEX) for value in values):
                return in_numpy(_OPERATORS.get(op) or ir.PRIMITIVES[op].numpy, *values)
            return NotImplemented
        if op == "power":
            values = values[0], numbers.exponent(self.type(values[0]), values[1])
        raws = raw(values)
        if not any(map(varies, values)):
            result = numbers.compute(op, *raws)
            return Value(result, False) if any(isinstance(v, Value) for v in values) else result
        chosen = op in ("maximum", "minimum")
        types = numbers.operand_types([self._operand(value, chosen) for value in values])
        dtype, type_ = numbers.resolve(op, types, self.precision.real)
        if type_ == INT and op in ("add", "subtract") and not all(map(varies, values)):
            type_ = WIDE_INT  # a counter, whose later values cannot be known here
        if op not in numbers.COMPARISONS and numbers.mixes_signs(op, types):
            bits = np.uint64(numbers.compute(op, *map(int, raws)) % 2**64)
            return self.cast(Value(bits), type_)
        if op == "power" and numbers.is_number(values[1]) and values[1] == 2:
            op, values = "multiply", (values[0], values[0])
        exact = op in numbers.COMPARISONS and all(isinstance(v, int | np.integer) for v in raws)
        result = numbers.evaluate(op, raws if exact else values, dtype, type_, convert)
        if op == "power" and numbers.is_python_int(type_) and raws[1] < 0:
            return Value(result, type=type_, as_float=self.cast(values[0], FLOAT) ** values[1])
        return Value(result, type=type_)

    def cast(self, value: Any, to: Type) -> Any:
        source = self.type(value)
        if not varies(value):
            result = numbers.cast(raw(value), to)
            return Value(result, False) if isinstance(value, Value) else result
        to = numbers.cast_on_device(source, to, self.precision.real)
        return Value(numbers.cast(convert(value, to.dtype), to), type=to if to.weak else None)

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        value = then if condition else otherwise
        return vary(value) if varies(condition) else value

    def shared(self, value: Any) -> Any:
        return value

    def rounded(self, whole: Any) -> Any:
        integer = self.cast(whole, WIDE_INT)
        return Value(integer.raw, type=WIDE_INT, as_float=whole + 0) if varies(whole) else integer


ARITHMETIC = _Arithmetic()


def _overload() -> None:
    binary = {
        "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
        "floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or",
        "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
    }  # fmt: skip
    comparisons = numbers.COMPARISON_METHODS
    for method, op in {"neg": "negative", "invert": "invert", **binary, **comparisons}.items():
        setattr(Value, f"__{method}__", lambda *args, op=op: ARITHMETIC.apply(op, *args))
        _OPERATORS[op] = getattr(operator, f"__{method}__")
    for method, op in binary.items():
        setattr(Value, f"__r{method}__", lambda a, b, op=op: ARITHMETIC.apply(op, b, a))
    updates = [f"i{method}" for method in (*binary, "matmul")]
    for method in ("neg", "pos", "abs", "invert", "matmul", *binary, *comparisons, *updates):
        function = getattr(operator, f"__{method}__")
        setattr(Elements, f"__{method}__", lambda *args, f=function: in_numpy(f, *args))
        setattr(Elements, f"__r{method}__", lambda a, b, f=function: in_numpy(f, b, a))


_overload()
