"""Writes what the host computes for each call as lines of Python, which run with no interpreter.

The lines take the usual cases. For any other they raise one of `DECLINED`, and the formulas are
then evaluated one by one, which also gives the error.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import Error
from accel_sdk.frontend import formulas, numbers
from accel_sdk.frontend.frame import contents
from accel_sdk.frontend.source import MISSING, Source
from accel_sdk.frontend.translate import Translation
from accel_sdk.ir.analysis.tracing import define

DECLINED = ArithmeticError, Error
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*"} | dict(
    zip(numbers.COMPARISONS, "== != < <= > >=".split(), strict=True)
)
_LOGICAL = {"bitwise_and": "and", "bitwise_or": "or", "equal": "==", "not_equal": "!="}
_PYTHON = {"b": bool, "i": int, "u": int, "f": float}
_EXACT_IN_FLOAT = 2**53


class Lines:
    """The body of a function. `leaf` spells an argument or an extent, and gives its type."""

    def __init__(self, leaf: Callable[[Any], tuple[str, type]]) -> None:
        self.body: list[str] = []
        self.names: dict[str, Any] = {}
        self._leaf = leaf
        self._known: dict[formulas.Formula, tuple[str, type]] = {}

    def constant(self, value: Any) -> str:
        self.names[name := f"k{len(self.names)}"] = value
        return name

    def function(self, name: str, parameters: Sequence[str], *last: str) -> Callable[..., Any]:
        return define(name, parameters, [*self.body, *last], self.names)

    def uniforms(self, translation: Translation) -> list[str]:
        """Checks the assertions, and spells each uniform as a number that its dtype can take."""
        self.conditions(translation)
        for requirement in translation.requirements:
            self.body.append(f"if not {self._value(requirement.holds)[0]}: raise ArithmeticError")
        pairs = zip(translation.program.uniforms, translation.formulas, strict=True)
        return [self._converted(formula, uniform.dtype) for uniform, formula in pairs]

    def conditions(self, translation: Translation) -> None:
        for formula, outcome in translation.conditions:
            self.body.append(
                f"if {'not ' * outcome}{self._value(formula)[0]}: raise ArithmeticError"
            )

    def _held(self, text: str) -> str:
        self.body.append(f"{(name := f'v{len(self.body)}')} = {text}")
        return name

    def _value(self, formula: formulas.Formula) -> tuple[str, type]:
        """Its name, and its type, which is `object` if that is not known."""
        if formula not in self._known:
            text, kind = self._spelled(formula)
            self._known[formula] = text if text.isidentifier() else self._held(text), kind
        return self._known[formula]

    def _spelled(self, formula: formulas.Formula) -> tuple[str, type]:
        parts = [self._value(part) for part in formulas.parts(formula)]
        match formula, parts:
            case formulas.Literal(value), _:
                return self.constant(value), type(value)
            case formulas.Choose(), [(test, _), (then, kind), (otherwise, other)]:
                return f"{then} if {test} else {otherwise}", kind if kind is other else object
            case formulas.Convert(_, to), [(name, kind)]:
                if to.weak and (kind, to.dtype) in ((int, ir.INDEX), (float, numbers.DOUBLE)):
                    return name, kind
                return f"{self.constant(numbers.cast)}({name}, {self.constant(to)})", object
            case formulas.Marked(), [part]:
                return part
            case formulas.Compute(op), _:
                return self._computed(op, parts)
        return self._leaf(formula)

    def _computed(self, op: str, parts: list[tuple[str, type]]) -> tuple[str, type]:
        names, kinds = [name for name, _ in parts], {kind for _, kind in parts}
        compares = op in numbers.COMPARISONS
        if kinds == {int} and op in ("add", "subtract"):
            return f" {_SIGNS[op]} ".join(names), int
        if kinds == {int} and op in numbers.EXACT:
            return f"{self.constant(numbers.EXACT[op])}({', '.join(names)})", int
        if kinds == {int} and compares:
            return f" {_SIGNS[op]} ".join(names), bool
        if kinds == {bool} and op in _LOGICAL:
            return f" {_LOGICAL[op]} ".join(names), bool
        general = f"{self.constant(numbers.compute)}({op!r}, {', '.join(names)})"
        if kinds <= {int, float}:
            floats = [name if kind is float else f"float({name})" for name, kind in parts]
            if op in _SIGNS:
                return f" {_SIGNS[op]} ".join(floats), bool if compares else float
            if op == "negative":
                return f"-{names[0]}", float
            if op == "divide":
                return f"{' / '.join(floats)} if {names[1]} else {general}", float
        return general, object

    def _converted(self, formula: formulas.Formula, dtype: ir.DType) -> str:
        name, kind = self._value(formula)
        general = f"{self.constant(numbers.convert)}({name}, {self.constant(dtype)}).item()"
        if isinstance(formula, formulas.Extent) and dtype == ir.INDEX:
            return name
        if (kind, dtype) in ((bool, ir.BOOL), (float, numbers.DOUBLE)):
            return name
        if kind is int and dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            return self._held(f"{name} if {low} <= {name} <= {high} else {general}")
        if kind in (int, float) and dtype.kind == "f":
            most = min(float(np.finfo(dtype).max), _EXACT_IN_FLOAT if kind is int else math.inf)
            return self._held(f"{name} if -{most} < {name} < {most} else {general}")
        if kind is dtype.type:
            return self._held(f"{self.constant(_PYTHON[dtype.kind])}({name})")
        return self._held(general)

    def unchanged(self, translation: Translation) -> str:
        """A condition that the values which were compiled in still hold."""
        tests = {}
        for read, value in translation.watched:
            key = getattr(read.func, "__self__", read.func), *map(_key, read.args)
            if key not in tests:
                tests[key] = self._is_still(read, self.constant(value))
        quick = " and ".join(tests.values()) or "True"
        return f"({quick} or {self.constant(translation.current)}())"

    def _is_still(self, read: Any, value: str) -> str:
        """By identity, and with no call where the value is an entry of a dictionary."""
        source, name = getattr(read.func, "__self__", None), read.args[-1]
        missing = self.constant(MISSING)
        if isinstance(source, Source) and name not in source.function.__code__.co_freevars:
            names = self.constant(source.function.__globals__)
            if name in source.function.__globals__:
                return f"{names}.get({name!r}, {missing}) is {value}"
            return f"{name!r} not in {names} and __builtins__.get({name!r}) is {value}"
        if read.func is getattr:
            return f"getattr({self.constant(read.args[0])}, {name!r}, {missing}) is {value}"
        if read.func is contents:
            return f"{self.constant(read)}() == {value}"
        return f"{self.constant(_tried)}({self.constant(read)}) is {value}"


def _key(argument: object) -> object:
    return argument if isinstance(argument, str) else id(argument)


def _tried(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except (AttributeError, LookupError, TypeError):
        return MISSING


def compile_current(translation: Translation) -> Callable[[], bool]:
    """`translation.current`, but quicker."""
    lines = Lines(lambda formula: ("", object))
    return lines.function("current", [], f"return {lines.unchanged(translation)}")


def compile_uniforms(
    translation: Translation, example: Mapping[str, Any]
) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
    """From arguments of the same types as `example` to the values of the uniforms."""

    def leaf(formula: Any) -> tuple[str, type]:
        if isinstance(formula, formulas.Contiguous):
            return f"arguments[{formula.array!r}].contiguous", bool
        if isinstance(formula, formulas.Extent):
            return f"arguments[{formula.array!r}].placement.shape[{formula.axis}]", int
        return f"arguments[{formula.name!r}]", type(example[formula.name])

    lines = Lines(leaf)
    values = lines.uniforms(translation)
    return lines.function(
        "uniforms", ["arguments"], f"return ({''.join(v + ', ' for v in values)})"
    )
