"""Runs a kernel's own function, one element at a time, with the language's meaning.

Numbers that a device would see are wrapped in `Value`, whose operators follow the language. The
function keeps its file and lines, so `print` and `pdb` work. Nothing here uses the translator or
the IR's statements, which makes it an independent check of both.
"""

from __future__ import annotations

import ast
import contextvars
import copy
import functools
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, BoundsError, ShapeError
from accel_sdk.frontend import numbers, sampling
from accel_sdk.frontend.forms import flatten
from accel_sdk.frontend.numbers import DOUBLE, INT, Type
from accel_sdk.frontend.source import RESULT, Source
from accel_sdk.frontend.vocabulary import Function, Intrinsic, meaning

_real = contextvars.ContextVar("real", default=DOUBLE)


class Value:
    """A number. A `varying` one is computed on the device, and any other on the host."""

    __slots__ = ("raw", "varying")
    __array_ufunc__ = None  # NumPy's scalars then leave mixed arithmetic to us
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, raw: Any, varying: bool = True) -> None:
        self.raw, self.varying = raw, varying

    @property
    def dtype(self) -> Any:
        return self.raw.dtype

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __index__(self) -> int:
        return range(self.raw).stop

    def __float__(self) -> float:
        return float(self.raw)

    def __pos__(self) -> Value:
        return self

    def __repr__(self) -> str:
        return str(self.raw)

    def __format__(self, spec: str) -> str:
        return format(self.raw, spec)


class _Literal(Value):
    """A constant on the right of an operator, which then has the language's meaning: `1 // 0`."""


def _raw(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_raw, value))
    return value.raw if isinstance(value, Value) else value


def _varies(value: Any) -> bool:
    return isinstance(value, Value) and value.varying


def _type(value: Any) -> Type:
    raw = _raw(value)
    return Type(_real.get(), weak=True) if type(raw) is float else numbers.type_of(raw)


def _convert(value: Any, dtype: ir.DType) -> Any:
    """A varying Python number is cast as the device holds it; one from the host must fit."""
    raw = _raw(value)
    if not numbers.is_number(raw):
        raise ArgumentError(f"expected a number, not {raw!r}")
    if _varies(value) and not isinstance(raw, np.generic):
        raw = _type(value).dtype.type(raw)
    return numbers.convert(raw, dtype)


def _apply(op: str, *values: Any) -> Any:
    values = tuple(value.raw if type(value) is _Literal else value for value in values)
    if not all(map(numbers.is_number, _raw(values))):
        return NotImplemented
    if op == "power":
        values = values[0], numbers.exponent(_type(values[0]), values[1])
    raws = _raw(values)
    if not any(map(_varies, values)):
        result = numbers.compute(op, *raws)
        return Value(result, False) if any(isinstance(v, Value) for v in values) else result
    dtype, type_ = numbers.resolve(op, tuple(map(_type, values)), _real.get())
    if op == "power" and numbers.is_number(values[1]) and values[1] == 2:
        op, values = "multiply", (values[0], values[0])
    exact = op in numbers.COMPARISONS and all(isinstance(raw, int | np.integer) for raw in raws)
    return Value(numbers.evaluate(op, raws if exact else values, dtype, type_, _convert))


def _overload() -> None:
    binary = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
    ops = "add subtract multiply divide floor_divide remainder power"
    ops += " bitwise_and bitwise_or bitwise_xor left_shift right_shift"
    for method, op in zip(binary.split(), ops.split(), strict=True):
        setattr(Value, f"__r{method}__", lambda a, b, op=op: _apply(op, b, a))
    methods = f"{binary} neg invert eq ne lt le gt ge".split()
    for method, op in zip(
        methods, [*ops.split(), "negative", "invert", *numbers.COMPARISONS], strict=True
    ):
        setattr(Value, f"__{method}__", lambda *args, op=op: _apply(op, *args))


_overload()


def _cast(to: Type, value: Any) -> Any:
    if not _varies(value):
        result = numbers.cast(_raw(value), to)
        return Value(result, False) if isinstance(value, Value) else result
    to = numbers.promote([to], _real.get())
    return Value(numbers.cast(_convert(value, to.dtype), to))


def _vary(value: Any) -> Any:
    """`value` as the device holds it."""
    if isinstance(value, tuple):
        return tuple(map(_vary, value))
    if _varies(value) or not numbers.is_number(raw := _raw(value)):
        return value
    return Value(numbers.cast(raw, _type(raw)))


class Elements:
    """An array as a kernel sees it."""

    def __init__(self, name: str, array: NDArray[Any]) -> None:
        self.name, self.array = name, array
        self.sampling: Mapping[str, Any] = {}
        self.dtype, self.ndim = array.dtype, array.ndim
        self.shape = tuple(Value(extent, False) for extent in array.shape)
        self.size = Value(array.size, False)

    def __repr__(self) -> str:
        return repr(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def locate(self, index: Any) -> tuple[int, ...]:
        parts, shape = flatten(index), self.array.shape
        if len(parts) != len(shape):
            raise ShapeError(f"`{self.name}` has {len(shape)} axes, not {len(parts)}")
        at = tuple(
            range(part).stop + (extent if not isinstance(part, Value) and part < 0 else 0)
            for part, extent in zip(parts, shape, strict=True)
        )
        if not all(0 <= position < extent for position, extent in zip(at, shape, strict=True)):
            raise BoundsError(f"index {parts} is out of range for `{self.name}` of shape {shape}")
        return at

    def __getitem__(self, index: Any) -> Value:
        return Value(self.array[self.locate(index)].astype(numbers.widened(self.dtype)))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[self.locate(index)] = _convert(value, self.dtype)


def _range(*bounds: Any) -> Iterator[Value]:
    return iter(()) if len(bounds) == 3 and not bounds[2] else map(Value, range(*bounds))


def _parallel(*extents: Any) -> Iterator[Any]:
    if len(extents) == 1 and not isinstance(extents[0], tuple):
        return _range(*extents)
    return itertools.product(*map(_range, flatten(extents)))


def _flat_index(index: Any, shape: Any) -> Any:
    flat = 0
    for part, extent in zip(flatten(index), flatten(shape), strict=True):
        flat = flat * extent + _cast(INT, part)
    return flat


def _reduce(op: str, *args: Any) -> Any:
    if not isinstance(args[0], Iterator):
        values = flatten(args)
        return (
            functools.reduce(functools.partial(_apply, op), values) if values else int(op != "add")
        )
    values = _vary(tuple(args[0]))
    if not values:  # there is no element to tell the dtype
        return Value(0) if op == "add" else Value(ir.identity(op, _real.get()).item())
    if op == "add":
        values = [_cast(numbers.sum_type(_type(value)), value) for value in values]  # type: ignore[assignment]
        values = (_cast(_type(values[0]), Value(0)), *values)
    return functools.reduce(functools.partial(_apply, op), values)


def _search(find: Callable[[Any], Any], values: Iterable[Any]) -> Value:
    raws = _raw(_vary(tuple(values)))
    return Value(int(find(raws)) if raws else 0)


def _atomic(op: str, array: Any, index: Any, value: Any) -> None:
    array[index] = _raw(_apply(op, array[index], _cast(Type(array.dtype), value)))


def _sample(image: Elements, *args: Any, **options: Any) -> Any:
    request = sampling.request(image, args, options, image.sampling)
    dtype = request.coordinate_dtype(_type, _real.get())
    at, fill = (
        [_convert(value, dtype) for value in request.at],
        _convert(request.fill, request.dtype),
    )
    read = functools.partial(ir.sample, request.sampler, request.dtype, image.array)
    return request.result(lambda origin: Value(read(image.locate(origin), at, fill)))


_FORMS: dict[str, Callable[..., Any]] = {
    "parallel": _parallel,
    "range": _range,
    "len": lambda value: value.shape[0] if isinstance(value, Elements) else len(value),
    "local": lambda shape, dtype: Elements("local", np.zeros(_raw(shape), dtype)),
    "flat_index": _flat_index,
    "sample": _sample,
    "prod": functools.partial(_reduce, "multiply"),
    "divmod": lambda a, b: (_apply("floor_divide", a, b), _apply("remainder", a, b)),
    "sum": functools.partial(_reduce, "add"),
    "max": functools.partial(_reduce, "maximum"),
    "min": functools.partial(_reduce, "minimum"),
    "argmax": functools.partial(_search, np.argmax),
    "argmin": functools.partial(_search, np.argmin),
    "atomic_add": functools.partial(_atomic, "add"),
    "atomic_min": functools.partial(_atomic, "minimum"),
    "atomic_max": functools.partial(_atomic, "maximum"),
}


def _callee(callee: Any) -> Any:
    match called := meaning(callee):
        case Intrinsic(name):
            return _FORMS.get(name) or functools.partial(_apply, name)
        case Function(source=source):
            return _function(source)
        case Type():
            return functools.partial(_cast, called)
    return callee


def _operand(value: Any) -> Any:
    return _Literal(value, False) if numbers.is_number(value) else value


def _choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    value = then() if condition else otherwise()
    return _vary(value) if _varies(condition) else value


def _not(value: Any) -> Any:
    return Value(not value, value.varying) if isinstance(value, Value) else not value


_HOOKS = {
    "_accel_callee": _callee,
    "_accel_vary": _vary,
    "_accel_choose": _choose,
    "_accel_operand": _operand,
    "_accel_not": _not,
}


def _hook(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"_accel_{name}", ast.Load()), list(args), [])


class _Instrument(ast.NodeTransformer):
    """Adds the few hooks that operators cannot provide."""

    def __init__(self, varying: set[str]) -> None:
        self.varying = varying

    def settle(self, names: Iterable[str]) -> list[ast.stmt]:
        return [
            ast.Assign([ast.Name(name, ast.Store())], _hook("vary", ast.Name(name, ast.Load())))
            for name in names
            if name in self.varying
        ]

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.BinOp):
            node.right = _hook("operand", node.right)
        elif isinstance(node, ast.AugAssign):
            node.value = _hook("operand", node.value)
        match node:
            case ast.Call(callee):
                node.func = _hook("callee", callee)
            case ast.UnaryOp(ast.Not(), operand):
                return _hook("not", operand)
            case ast.IfExp(test, then, otherwise):
                nothing = ast.arguments([], [], None, [], [], None, [])
                return _hook("choose", test, *(ast.Lambda(nothing, e) for e in (then, otherwise)))
            case ast.Return(ast.expr() as value) if RESULT in self.varying:
                node.value = _hook("vary", value)
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign(value=ast.expr()):
                stores = (n for n in ast.walk(node) if isinstance(n, ast.Name))
                after = self.settle(n.id for n in stores if isinstance(n.ctx, ast.Store))
                return [node, *(ast.copy_location(statement, node) for statement in after)]
        return node


@functools.lru_cache(maxsize=1024)
def _code(source: Source) -> types.CodeType:
    tree = copy.deepcopy(source.tree)
    instrument = _Instrument(source.varying)
    tree.decorator_list = []
    instrument.generic_visit(tree)
    tree.body[:0] = instrument.settle(source.signature.parameters)
    # Compiled inside a function, so that the hooks and the original's closure are free variables.
    module = ast.parse(f"def _({', '.join([*_HOOKS, *source.function.__code__.co_freevars])}): 0")
    module.body[0].body = [tree]  # type: ignore[attr-defined]
    code = compile(ast.fix_missing_locations(module), source.file, "exec")
    for name in ("_", tree.name):
        code = next(c for c in code.co_consts if getattr(c, "co_name", None) == name)
    return code


def _function(source: Source) -> Callable[..., Any]:
    original, code = source.function, _code(source)
    cells = {name: types.CellType(hook) for name, hook in _HOOKS.items()}
    cells |= zip(original.__code__.co_freevars, original.__closure__ or (), strict=True)
    closure = tuple(
        cells.get(name) or types.CellType(source.lookup(name)) for name in code.co_freevars
    )
    function = types.FunctionType(code, original.__globals__, None, original.__defaults__, closure)
    function.__kwdefaults__ = original.__kwdefaults__
    return function


def _wrap(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return Elements(name, value)
    if numbers.is_number(value):
        return Value(numbers.cast(value, numbers.type_of(value)), False)
    return value


def run(
    source: Source,
    arguments: Mapping[str, Any],
    constants: set[str],
    sampling: Mapping[str, Iterable[tuple[str, Any]]] | None = None,
) -> None:
    """Runs a kernel on ndarrays, of which some may have defaults for the keywords of `sample`."""
    dtypes = [value.dtype for value in arguments.values() if isinstance(value, np.ndarray)]
    bound = source.signature.bind_partial()
    for name, value in arguments.items():
        bound.arguments[name] = value if name in constants else _wrap(name, value)
    for name, defaults in (sampling or {}).items():
        bound.arguments[name].sampling = dict(defaults)
    token = _real.set(numbers.real_of(dtypes))
    try:
        _function(source)(*bound.args, **bound.kwargs)
    finally:
        _real.reset(token)


def call(callee: Intrinsic | Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Calls an intrinsic or a helper from outside any kernel, with plain values in and out."""
    result = _callee(callee)(
        *(_wrap("array", arg) if isinstance(arg, np.ndarray) else arg for arg in args), **kwargs
    )
    if result is NotImplemented:
        raise ArgumentError(f"{callee!r} takes single numbers")
    return map(_raw, result) if isinstance(result, Iterator) else _raw(result)
