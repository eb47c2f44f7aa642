"""Calls: of the language's own functions, of NumPy's, of helpers and of other kernels."""

import ast
import builtins
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend import advice, forms, generators, host_calls, iteration, numbers
from accel_sdk.frontend.arrays import assignment, elementwise, table
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.callees import Builtin, Helper, KernelFunction, helper, meaning, rule_of
from accel_sdk.frontend.composites import (
    ArrayValue,
    Complex,
    Listed,
    Struct,
    arrays_in,
    field_names,
)
from accel_sdk.frontend.frame import Closure, Frame
from accel_sdk.frontend.functions import flatten, takes_numbers
from accel_sdk.frontend.gradients import custom
from accel_sdk.frontend.gradients.calls import differentiate
from accel_sdk.frontend.gradients.values import stop_gradient
from accel_sdk.frontend.interface import HostFunction
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.printing import Formatted
from accel_sdk.frontend.symbolic import describe, is_literal

_CONSTANT_CALLS = (np.dtype, np.finfo, np.iinfo)
_WORTH_THE_HOST = 1 << 12  # elements


@attrs.frozen(eq=False)
class Method:
    function: Any
    owner: Any


def values(f: Frame, nodes: list[ast.expr]) -> tuple[Any, ...]:
    found: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            found += iteration.items(f.w, f.value(node.value), "what `*` unpacks")
        else:
            found.append(f.value(node))
    return tuple(found)


def _printed(f: Frame, node: ast.expr) -> Any:
    if not isinstance(node, ast.JoinedStr):
        return values(f, [node])
    parts: list[Any] = []
    for part in node.values:
        if not isinstance(part, ast.FormattedValue):
            parts.append(ast.literal_eval(part))
            continue
        specs = getattr(part.format_spec, "values", [])
        if not all(isinstance(spec, ast.Constant) for spec in specs):
            raise Refusal(
                "in a kernel a format must be written out, as in `{x:.3f}`, and not computed"
            )
        conversion = f"!{chr(part.conversion)}" if part.conversion > 0 else ""
        parts.append((f.value(part.value), conversion, "".join(spec.value for spec in specs)))
    return (Formatted(tuple(parts)),)


def _reducer(callee: Any) -> str | None:
    """The name of a function that takes a generator of any length."""
    if isinstance(called := meaning(callee), Builtin):
        return name if (name := called.name.removeprefix("np.")) in generators.OPS else None
    return callee.__name__ if callee is any or callee is all else None


def call(f: Frame, node: ast.Call) -> Any:
    callee, w = f.value(node.func), f.w
    hint = f.root[1] if f.root[0] is node else ""
    match node.args, node.keywords:
        case [ast.GeneratorExp() | ast.ListComp() as generator], [] if name := _reducer(callee):
            found = generators.reduced(f, name, generator, hint or name)
            is_row = isinstance(found, ArrayValue)
            return w.run(np.sum, found) if callee is np.sum and is_row else found
    if any(keyword.arg is None for keyword in node.keywords):
        raise Refusal("`**` is not supported: name each argument")
    if callee is print:
        args = tuple(value for each in node.args for value in _printed(f, each))
    else:
        args = values(f, node.args)
    kwargs = {str(keyword.arg): f.value(keyword.value) for keyword in node.keywords}
    began, changes = w.nest.now(), len(w.nest.changes)
    result = apply(f, callee, args, kwargs, ast.unparse(node.func), hint)
    if f.root[0] is not node and any(born < began for born in w.nest.changes[changes:]):
        raise Refusal("this call writes to an array: put it in a statement of its own")
    return result


def _are_plain(args: tuple[Any, ...]) -> bool:
    """Whether the functions of numbers will do for them."""
    are_lists = any(isinstance(arg, Listed) for arg in args)
    return not are_lists and not any(isinstance(x, ArrayValue | Complex) for x in flatten(args))


def _takes_only_numbers(called: Builtin, args: tuple[Any, ...]) -> bool:
    """Whether an array with no axis stands for its element here, as it does in Python."""
    if called.name in ("max", "min", "sum"):
        return len(args) > 1
    return called.name == "parallel" or called.name in forms.ON_NUMBERS


def _lookup(known: Mapping[Any, Any], callee: Any) -> Any:
    return known.get(callee) if callable(callee) and isinstance(callee, Hashable) else None


def apply(
    f: Frame,
    callee: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    name: str = "",
    hint: str = "",
) -> Any:
    if isinstance(callee, Method):
        return apply(f, callee.function, (callee.owner, *args), kwargs, name, hint)
    if isinstance(callee, Closure):
        return _closure(f, callee, args, kwargs)
    name = name or getattr(callee, "__name__", "")
    if isinstance(callee, KernelFunction) and (derivative := callee.derivative):
        arguments = forms.bind(derivative.signature, *derivative.by_keyword(args, kwargs))
        arguments = {key: f.imported(value) for key, value in arguments.items()}
        run = functools.partial(by_name, f, derivative.primal, derivative.primal.signature)
        return differentiate(f.w, derivative, arguments, run)
    called = meaning(callee)
    if f.w.differentiating and (rule := _rule(f, callee, called)):
        return _with_rule(f, callee, rule, args, kwargs, name)
    if isinstance(callee, Builtin):
        callee = table.INTRINSICS.get(callee.name, callee)
    routine = _lookup(table.ROUTINES, callee) or _lookup(_ROUTINES, callee)
    is_numpys = str(getattr(callee, "__module__", "numpy")).startswith("numpy")
    if isinstance(called, Builtin) and not is_numpys and _takes_only_numbers(called, args):
        args = tuple(x.read(()) if isinstance(x, ArrayValue) and not x.ndim else x for x in args)
    is_plain = _are_plain((*args, *kwargs.values()))
    if isinstance(callee, np.ufunc) and len(args) == callee.nin + 1 == callee.nargs:
        args, kwargs = args[:-1], kwargs | {"out": args[-1]}
    if is_numpys and not isinstance(callee, Builtin) and "out" in kwargs:
        rest = {key: value for key, value in kwargs.items() if key != "out"}
        result = apply(f, callee, args, rest, name, hint)
        if (out := kwargs["out"]) is None:
            return result
        assignment.check_casting(forms.array(out), elementwise.result_type(f.w, result))
        assignment.assign(f.w, out, result)
        return out
    if callee is print:
        return _checked(f.context.printer.print, args, kwargs, name)
    is_scalar = (isinstance(called, Builtin) or callee is np.clip) and is_plain and not kwargs
    if routine and not (is_scalar and takes_numbers(callee, args)):
        if is_numpys and kwargs.get("order", "C") in ("C", "K" * (callee is not np.ravel)):
            kwargs = {key: value for key, value in kwargs.items() if key != "order"}
        if not (inspect.isfunction(routine) and routine.__module__.startswith(table.LIBRARY)):
            return _checked(functools.partial(routine, f.w), args, kwargs, name)
        called = helper(
            table.WHEN_DIFFERENTIATED.get(routine, routine) if f.w.differentiating else routine
        )
    match called:
        case Helper(source=source):
            arguments = forms.bind(source.signature, args, kwargs, name * source.is_library)
            arguments = {key: f.imported(value) for key, value in arguments.items()}
            if (host := table.ON_HOST.get(source.function)) and _suits_host(f, host, arguments):
                return host_calls.emit(f.w, host, arguments)
            return f.inline(source, arguments)
        case Builtin(name="stop_gradient"):
            return _checked(functools.partial(stop_gradient, f.w), args, kwargs, name)
        case Builtin(name=own) if own in forms.ON_ARRAYS:
            form = forms.ON_ARRAYS[own]
            extra = {"hint": hint or own} if own == "local" else {}
            return _checked(functools.partial(form, f.w), args, kwargs | extra, name)
        case Builtin() | numbers.Type():
            return _of_numbers(f, called, args, kwargs, name, is_numpys)
    return _other(f, callee, args, kwargs, name)


def by_name(f: Frame, callee: Any, signature: inspect.Signature, arguments: dict[str, Any]) -> Any:
    bound = inspect.BoundArguments(signature, arguments)
    return apply(f, callee, bound.args, bound.kwargs)


def _function(callee: Any, called: Any) -> Any:
    return (
        called.source.function if isinstance(called, Helper) else getattr(callee, "function", None)
    )


def _rule(f: Frame, callee: Any, called: Any) -> Any:
    """Its own rule for gradients, unless that is what is being translated."""
    if not isinstance(called, Helper) and not isinstance(callee, KernelFunction):
        return None
    if (function := _function(callee, called)) in f.context.ruled:
        return None
    return table.RULES.get(function) or f.watch(functools.partial(rule_of, function))


def _with_rule(
    f: Frame, callee: Any, rule: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str
) -> Any:
    signature = inspect.signature(function := _function(callee, meaning(callee)))
    arguments = {key: f.imported(x) for key, x in forms.bind(signature, args, kwargs).items()}
    run = functools.partial(by_name, f, callee, signature)
    f.context.ruled.add(function)
    result = custom.call(f.w, name, arguments, run, lambda *own: apply(f, rule, own, {}))
    f.context.ruled.remove(function)
    return result


def _closure(f: Frame, callee: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if callee.frame.has_returned:
        raise Refusal("a function can be called only while the one that defined it is running")
    signature = callee.source.signature
    defaults = zip(reversed(signature.parameters), reversed(callee.defaults), strict=False)
    left = {
        name: value for name, value in defaults if name not in [*signature.parameters][: len(args)]
    }
    return f.inline(callee.source, forms.bind(signature, args, left | kwargs), callee.frame)


def _checked(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], name: str
) -> Any:
    forms.bind(inspect.signature(function), args, kwargs, name)
    return function(*args, **kwargs)


def _suits_host(f: Frame, host: HostFunction, arguments: dict[str, Any]) -> bool:
    if f.w.differentiating and host.name == "np.linalg.cholesky":
        return False  # it has no rule, so its gradient comes from its body
    if not f.w.is_on_host or host_calls.obstacle(f.w, arguments):
        return False
    first = next(arrays_in(tuple(arguments.values())))
    return f.w.sizes.at_most(_WORTH_THE_HOST, f.w.sizes.product(first.shape))


def _of_numbers(
    f: Frame,
    called: Builtin | numbers.Type,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    name: str,
    is_numpys: bool,
) -> Any:
    w, b = f.w, f.b
    if isinstance(called, Builtin) and called.name in forms.ON_NUMBERS:
        form = functools.partial(forms.ON_NUMBERS[called.name], b)
        if not called.name.startswith("np.") or _are_plain(args):
            return _checked(form, args, kwargs, name)
        forms.bind(inspect.signature(form), args, kwargs, name)
        return elementwise.apply(w, form, called, *args)
    arity = ir.PRIMITIVES[called.name].arity if isinstance(called, Builtin) else 1
    if kwargs or len(args) != arity:
        raise Refusal(
            f"in a kernel `{name}` takes {arity} argument{'s' * (arity > 1)}, and no keywords"
        )
    if isinstance(called, Builtin):
        args = tuple(elementwise.as_array(w, x) if type(x) is Listed else x for x in args)
        return elementwise.primitive(w, called.name, *args)
    if (
        isinstance(value := args[0], ArrayValue)
        and called.weak
        and w.sizes.equal(w.sizes.product(value.shape), 1)
    ):
        value = value.read((0,) * value.ndim)
    if _are_plain((value,)) or called.weak:
        return b.cast(b.truth(value) if called == numbers.TRUTH else value, called)
    value = elementwise.operand(w, value)
    is_same = isinstance(value, ArrayValue) and value.dtype == called.dtype
    return value if is_same else elementwise.cast(w, value, called.dtype)


def _other(f: Frame, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str) -> Any:
    if isinstance(callee, KernelFunction):
        arguments = forms.bind(inspect.signature(callee.function), args, kwargs)
        if reason := host_calls.obstacle(f.w, arguments):
            raise Refusal(f"`{name}` is opaque, so it runs on the host: call it {reason}")
        return host_calls.emit(f.w, callee, arguments)  # type: ignore[arg-type]
    if isinstance(callee, type) and (names := field_names(callee)):
        arguments = forms.bind(inspect.signature(callee), args, kwargs)
        if tuple(arguments) != names or not _only_stores(callee):
            raise Refusal(
                f"a kernel cannot make a {callee.__name__}, as its constructor does more than "
                "store its arguments: make it outside, and pass it in"
            )
        return Struct.of(callee, map(f.imported, arguments.values()))
    if not any(callee is constant for constant in _CONSTANT_CALLS):
        raise Refusal(advice.unknown_call(name, str(getattr(callee, "__module__", ""))))
    if kwargs or len(args) != 1 or not isinstance(args[0], np.dtype | type | str):
        raise Refusal(f"expected a dtype, not {' and '.join(map(describe, args)) or 'nothing'}")
    try:
        return callee(*args)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from None


def _only_stores(kind: type) -> bool:
    if hasattr(kind, "__post_init__") or hasattr(kind, "__attrs_post_init__"):
        return False
    fields = attrs.fields(kind) if attrs.has(kind) else ()
    return not any(field.converter or field.validator for field in fields)


def replace(w: Workspace, struct: Struct, **changes: Any) -> Struct:
    fields = dict(zip(field_names(struct.kind) or (), struct, strict=True))
    if strays := changes.keys() - fields.keys():
        raise Refusal(f"{describe(struct)} has no field `{min(strays)}`")
    return Struct.of(struct.kind, (fields | changes).values())


def _is_instance(w: Workspace, value: Any, kinds: Any, /) -> bool:
    if isinstance(value, ArrayValue | Struct | Listed):
        own = np.ndarray if isinstance(value, ArrayValue) else getattr(value, "kind", list)
    elif elementwise.is_scalar(value) and not (is_literal(value) and type(value) is not Complex):
        dtype = elementwise.result_type(w, value)
        is_weak = w.b.type(value.real if isinstance(value, Complex) else value).weak
        own = type(dtype.type(0).item()) if is_weak else dtype.type
    else:
        own = type(value)
    return issubclass(own, kinds)


_ROUTINES: dict[Any, Callable[..., Any]] = {
    zip: iteration.zipped,
    enumerate: iteration.enumerated,
    reversed: iteration.backwards,
    tuple: iteration.as_tuple,
    list: iteration.as_list,
    np.ndindex: iteration.indices,
    builtins.slice: lambda w, *bounds: slice(*w.b.hold(bounds, "bound")),
    isinstance: _is_instance,
    replace: replace,
}
