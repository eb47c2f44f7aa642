"""Runs a step's kernel as Python, and says how near to the body's bounds that must come."""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Mapping
from types import CodeType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle import structs
from accel_conformance.oracle.intervals import Intervals
from accel_sdk.lang import stop_gradient

# Of NumPy's functions and methods that are no ufuncs, those that round as a kernel does.
_ALIKE = frozenset(
    """all any arange argmax argmin argsort array asarray astype clip copy empty empty_like flip
    full full_like max min ones ones_like reshape roll sort stack sum where zeros zeros_like
    """.split()
)
_ORDINARY = 2.0**12  # powers of numbers up to this, or down to its inverse, stay in range
_SLACK = 16  # times the body's own error, for another formula's


def in_python(kernel: Any, step: Any, hosts: Mapping[str, NDArray[Any]]) -> Any:
    """Changes `hosts`, which stand for the step's arrays, and gives what the kernel returns."""
    by_layout = {step.arguments[name].layout: host for name, host in hosts.items()}

    def on_host(name: str, value: Any) -> Any:
        return by_layout[value.layout] if isinstance(value, accel.Array) else value

    given = {n: structs.mapped(n, v, on_host) for n, v in step.arguments.items() if " " not in n}
    with np.errstate(all="ignore"):
        return kernel.apply(getattr(kernel, "python", kernel.function), given)


def _is_routine(name: str) -> bool:
    found = getattr(np.linalg, name, None) or getattr(np, name, None)
    return name not in _ALIKE and callable(found) and not isinstance(found, np.ufunc | type)


def has_other_formulas(function: Any, seen: set[Any] | None = None) -> bool:
    """Whether it or a helper leaves work to NumPy that a kernel does by a formula of its own."""
    function, seen = inspect.unwrap(function), set() if seen is None else seen
    if not inspect.isfunction(function) or function in seen:
        return False
    seen.add(function)
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
        around = inspect.getclosurevars(function).nonlocals
    except (OSError, SyntaxError, ValueError):
        return False
    for node in nodes:
        match node:
            case ast.Constant(complex()) | ast.Name("complex"):
                return True
            case ast.Attribute(attr="complex64" | "complex128"):
                return True
            case ast.Call(ast.Attribute(attr=name)) if _is_routine(name):
                return True
            case ast.Call(ast.Name(name)):
                callee = around.get(name, function.__globals__.get(name))
                if str(getattr(callee, "__module__", "")).partition(".")[0] == "numpy":
                    if _is_routine(name):
                        return True
                elif has_other_formulas(callee, seen):
                    return True
    return False


def stops_gradient(callee: Any, seen: set[Any] | None = None) -> bool:
    """Whether a kernel, or anything that it names, uses `stop_gradient`."""
    while own := getattr(callee, "derivative", None):
        callee = own.primal
    function = inspect.unwrap(getattr(callee, "function", callee))
    seen = set() if seen is None else seen
    if not inspect.isfunction(function) or function in seen:
        return False
    seen.add(function)
    around = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    names = {*_names(function.__code__), *function.__code__.co_freevars}
    modules = [vars(around[name]) for name in names if inspect.ismodule(around.get(name))]
    named = [scope[name] for scope in (around, *modules) for name in names if name in scope]
    return any(x is stop_gradient or (callable(x) and stops_gradient(x, seen)) for x in named)


def _names(code: CodeType) -> set[str]:
    """With those of its generators and inner functions."""
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def are_ordinary(arrays: Iterable[NDArray[Any]]) -> bool:
    """Two formulas may differ at will on overflow, infinities and NaN."""
    sizes = (np.abs(each[each != 0]) for each in arrays if each.dtype.kind in "fc")
    return all(((each >= 1 / _ORDINARY**2) & (each <= _ORDINARY)).all() for each in sizes)


def for_another_formula(allowed: Intervals) -> Intervals:
    """From bounds that hold the exact result. Their width shows how ill-conditioned it is."""
    if (dtype := iv.dtype_of(allowed)).kind != "f":
        return allowed
    with np.errstate(all="ignore"):
        low, high = allowed["low"], allowed["high"]
        finite = np.isfinite(high - low)
        widest, largest = (np.max(x, initial=0, where=finite) for x in (high - low, abs(high)))
        radius = _SLACK * (widest + np.finfo(dtype).eps * max(largest, 1))
        return iv.undecided_at(iv.between(low - radius, high + radius), ~finite)
