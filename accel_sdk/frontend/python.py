"""Runs a kernel's own function, one element at a time, with the language's meaning.

Numbers that a device would see are wrapped in `Value`, whose operators follow the language. The
function keeps its file and lines, so `print` and `pdb` work. Nothing here uses the translator or
the IR's statements, which makes it an independent check of both.
"""

import ast
import copy
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, KernelError
from accel_sdk.frontend import numbers, sampling, values
from accel_sdk.frontend.callees import FORMS, Builtin, Helper, KernelFunction, meaning
from accel_sdk.frontend.composites import Position, mapped
from accel_sdk.frontend.functions import FUNCTIONS, REDUCTIONS, flatten, takes_numbers
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import FLOAT, INT, WIDE_INT, Precision, Type
from accel_sdk.frontend.source import RESULT, Source
from accel_sdk.frontend.syntax import has_negated_exponent
from accel_sdk.frontend.values import (
    ARITHMETIC,
    Elements,
    Literal,
    Value,
    convert,
    raw,
    varies,
    vary,
)


def _index(position: int) -> Value:
    return Value(position, type=WIDE_INT)


class _Range(Sequence[Value]):
    def __init__(self, *bounds: Any) -> None:
        self._positions = range(0) if len(bounds) == 3 and not bounds[2] else range(*bounds)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, at: Any) -> Any:
        return _index(self._positions[at])

    def __iter__(self) -> Iterator[Value]:
        return map(_index, self._positions)


def _parallel(*extents: Any) -> Iterator[Any]:
    axes = [each if isinstance(each, _Range) else _Range(each) for each in flatten(extents)]
    is_one = len(extents) == 1 and not isinstance(extents[0], tuple)
    return iter(axes[0]) if is_one else map(Position, itertools.product(*axes))


def _flat_index(index: Any, shape: Any) -> Any:
    flat = 0
    for part, extent in zip(flatten(index), flatten(shape), strict=True):
        flat = flat * extent + ARITHMETIC.cast(part, INT)
    return flat


def _function_of_numbers(name: str, *args: Any) -> Any:
    op = REDUCTIONS.get(name)
    if op and len(args) == 1 and isinstance(args[0], Iterator | _Range):
        terms = vary(tuple(args[0]))
        return _reduce(op, terms) if _are_plain(terms) else sum(terms)
    if len(args) == 1 and isinstance(args[0], Iterator):
        args = (tuple(args[0]),)
    try:
        return FUNCTIONS[name](ARITHMETIC, *args)
    except Refusal as refusal:
        raise KernelError(str(refusal)) from None


def _reduce(op: str, terms: Sequence[Any]) -> Any:
    if not terms:  # there is no element to tell the dtype
        real = ARITHMETIC.precision.real
        return _index(0) if op == "add" else Value(ir.identity(op, real).item())
    if op == "add":
        terms = [ARITHMETIC.cast(v, numbers.sum_type(ARITHMETIC.type(v))) for v in terms]
        terms = (ARITHMETIC.cast(Value(0), ARITHMETIC.type(terms[0])), *terms)
    return functools.reduce(functools.partial(ARITHMETIC.apply, op), terms)


def _search(find: Callable[[Any], Any], terms: Iterable[Any]) -> Value:
    raws = raw(vary(tuple(terms)))
    return _index(int(find(raws)) if raws else 0)


def _atomic(op: str, array: Any, index: Any, value: Any) -> Any:
    old, term = array[index], ARITHMETIC.cast(value, Type(array.dtype))
    array[index] = raw(term if op == "exchange" else ARITHMETIC.apply(op, old, term))
    return old


def _atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    old, term = array[index], ARITHMETIC.cast(value, Type(array.dtype))
    if raw(old).tobytes() == raw(ARITHMETIC.cast(expected, Type(array.dtype))).tobytes():
        array[index] = raw(term)
    return old


def _sample(image: Elements, *args: Any, **options: Any) -> Any:
    request = sampling.request(image, args, options, image.sampling)
    dtype = request.coordinate_dtype(ARITHMETIC.type, ARITHMETIC.precision.real)
    at = [convert(value, dtype) for value in request.at]
    fill = convert(request.fill, request.dtype)
    read = functools.partial(ir.sample, request.sampler, request.dtype, image.array)
    return request.result(lambda origin: Value(read(image.locate(origin), at, fill)))


def _copied(value: Any) -> Any:
    return values.in_numpy(np.copy, value) if isinstance(value, Elements | np.ndarray) else value


_FORMS: dict[str, Callable[..., Any]] = {
    "parallel": _parallel,
    "range": _Range,
    "len": lambda value: value.shape[0] if isinstance(value, Elements) else len(value),
    "local": lambda shape, dtype: Elements("local", np.zeros(raw(shape), dtype)),
    "flat_index": _flat_index,
    "sample": _sample,
    **{name: functools.partial(_function_of_numbers, name) for name in FUNCTIONS},
    "argmax": functools.partial(_search, np.argmax),
    "argmin": functools.partial(_search, np.argmin),
    "atomic_add": functools.partial(_atomic, "add"),
    "atomic_min": functools.partial(_atomic, "minimum"),
    "atomic_max": functools.partial(_atomic, "maximum"),
    "atomic_exchange": functools.partial(_atomic, "exchange"),
    "atomic_cas": _atomic_cas,
    "stop_gradient": lambda value: mapped(value, _copied),
}


def _are_plain(values: tuple[Any, ...]) -> bool:
    """Whether the language's functions of numbers take them."""
    kinds = Elements, np.ndarray, list, complex, np.complexfloating
    return not any(isinstance(value, kinds) for value in flatten(values))


def _callee(callee: Any) -> Any:
    """The language's own function for single numbers, and NumPy's for all else."""
    called, numpy = meaning(callee), functools.partial(values.in_numpy, callee)
    match called:
        case Builtin(name) if name in FORMS and not name.startswith("arg"):
            return _FORMS[name]
        case Builtin(name):
            own = _FORMS.get(name) or functools.partial(ARITHMETIC.apply, name)
            if isinstance(callee, Builtin):
                general = getattr(np, name.removeprefix("np."), None) or ir.PRIMITIVES[name].numpy
                numpy = functools.partial(values.in_numpy, general)
        case Helper(source=source) if _HOOKS.keys() & source.function.__code__.co_freevars:
            return callee  # it was defined inside a kernel, and so has its hooks
        case Helper(source=source):
            try:
                own = _function(source)
            except KernelError:  # no kernel could call it, but it may help to debug one
                return callee
            if callee is not np.clip:
                return own
        case Type():
            own = functools.partial(lambda to, value: ARITHMETIC.cast(value, to), called)
        case _ if isinstance(callee, KernelFunction):
            return functools.partial(values.in_numpy, callee.function)
        case _:
            is_numpys = str(getattr(callee, "__module__", "")).startswith("numpy")
            is_numpys |= isinstance(getattr(callee, "__self__", callee), np.ufunc | np.ndarray)
            is_numpys |= callee is isinstance or callee is complex
            return numpy if is_numpys else callee

    def either(*args: Any, **kwargs: Any) -> Any:
        is_own = _are_plain(args) and not kwargs and takes_numbers(callee, args)
        return own(*args) if is_own else numpy(*args, **kwargs)

    return either


def _operand(value: Any) -> Any:
    return Literal(value, False) if numbers.is_number(value) else value


def _negated_exponent(base: Any, exponent: Any) -> Any:
    if varies(base) or varies(exponent):
        if all(numbers.is_python_int(ARITHMETIC.type(value)) for value in (base, exponent)):
            exponent = ARITHMETIC.cast(exponent, FLOAT)
    return base ** _operand(exponent)


def _choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    value = then() if condition else otherwise()
    return vary(value) if varies(condition) else value


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "In": lambda item, container: item in container,
    "NotIn": lambda item, container: item not in container,
    "Is": lambda left, right: _unwrapped(left) is _unwrapped(right),
    "IsNot": lambda left, right: _unwrapped(left) is not _unwrapped(right),
}


def _unwrapped(value: Any) -> Any:
    return value.raw if isinstance(value, Value) else value


def _compare(op: str, left: Any, right: Any) -> Any:
    """For the comparisons that Python answers itself, with a bool that would lose its origin."""
    answer, operands = _COMPARISONS[op](left, right), flatten((left, right))
    return Value(answer) if type(answer) is bool and any(map(varies, operands)) else answer


def _not(value: Any) -> Any:
    return Value(not value, value.varying) if isinstance(value, Value) else not value


_HOOKS: dict[str, Callable[..., Any]] = {
    f"_accel_{hook.__name__}": hook
    for hook in (_callee, vary, raw, _choose, _operand, _not, _compare, _negated_exponent)
}


def _hook(hook: Callable[..., Any], *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"_accel_{hook.__name__}", ast.Load()), list(args), [])


class _Instrument(ast.NodeTransformer):
    """Adds the few hooks that operators cannot provide."""

    def __init__(self, varying: set[str]) -> None:
        self.varying = varying

    def round_varying(self, names: Iterable[str]) -> list[ast.stmt]:
        return [
            ast.Assign([ast.Name(name, ast.Store())], _hook(vary, ast.Name(name, ast.Load())))
            for name in names
            if name in self.varying
        ]

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.BinOp) and has_negated_exponent(node.op, node.right):
            return _hook(_negated_exponent, node.left, node.right)
        if isinstance(node, ast.BinOp):
            node.right = _hook(_operand, node.right)
        elif isinstance(node, ast.AugAssign):
            node.value = _hook(_operand, node.value)
        match node:
            case ast.Call(callee):
                node.func = _hook(_callee, callee)
            case ast.Slice():
                bounds = (each and _hook(raw, each) for each in (node.lower, node.upper, node.step))
                return ast.Slice(*bounds)
            case ast.UnaryOp(ast.Not(), operand):
                return _hook(_not, operand)
            case ast.Compare(left, [op], [right]) if type(op).__name__ in _COMPARISONS:
                return _hook(_compare, ast.Constant(type(op).__name__), left, right)
            case ast.IfExp(test, then, otherwise):
                nothing = ast.arguments([], [], None, [], [], None, [])
                return _hook(_choose, test, *(ast.Lambda(nothing, e) for e in (then, otherwise)))
            case ast.Return(ast.expr() as value) if RESULT in self.varying:
                node.value = _hook(vary, value)
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign(value=ast.expr()):
                stores = (n for n in ast.walk(node) if isinstance(n, ast.Name))
                after = self.round_varying(n.id for n in stores if isinstance(n.ctx, ast.Store))
                return [node, *(ast.copy_location(statement, node) for statement in after)]
        return node


@functools.lru_cache(maxsize=1024)
def _code(source: Source) -> types.CodeType:
    tree = copy.deepcopy(source.tree)
    instrument = _Instrument(source.varying)
    tree.decorator_list = []
    instrument.generic_visit(tree)
    tree.body[:0] = instrument.round_varying(source.signature.parameters)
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


def _returned(value: Any) -> Any:
    plain = values.unwrapped(value)
    if isinstance(plain, complex | int | float) and not isinstance(plain, np.generic):
        parts = ARITHMETIC.type(plain.real if isinstance(plain, complex) else value).dtype
        return (np.result_type(parts, 1j) if isinstance(plain, complex) else parts).type(plain)
    return plain


def run(
    source: Source,
    arguments: Mapping[str, Any],
    constants: set[str],
    sampling: Mapping[str, Iterable[tuple[str, Any]]] | None = None,
) -> Any:
    """Runs a kernel on ndarrays, of which some may have defaults for the keywords of `sample`."""
    dtypes, bound = list[ir.DType](), source.signature.bind_partial()

    def wrap(name: str, value: Any) -> Any:
        dtypes.extend([value.dtype] if isinstance(value, np.ndarray) else [])
        return _wrap(name, value)

    for name, value in arguments.items():
        own = value if name in constants else mapped(value, functools.partial(wrap, name))
        bound.arguments[name] = own
    for name, defaults in (sampling or {}).items():
        bound.arguments[name].sampling.update(defaults)
    precision = Precision.of(dtypes)
    returns = any(isinstance(node, ast.Return) and node.value for node in ast.walk(source.tree))
    token = values.PRECISION.set(Precision() if returns and precision.is_arbitrary else precision)
    try:
        return mapped(_function(source)(*bound.args, **bound.kwargs), _returned)
    finally:
        values.PRECISION.reset(token)


def call(callee: Builtin | Helper, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Calls an intrinsic or a helper from outside any kernel, with plain values in and out."""
    result = _callee(callee)(
        *(_wrap("array", arg) if isinstance(arg, np.ndarray) else arg for arg in args), **kwargs
    )
    if result is NotImplemented:
        raise ArgumentError(f"{callee!r} takes single numbers")
    return map(raw, result) if isinstance(result, Iterator) else values.unwrapped(result)
