"""Records what some Python code does with numbers, as straight-line code that can be run again.

The code is given `Symbol`s, which act like their values. Each comparison that it makes becomes a
*condition*, and so does the value itself once the code hashes it or converts it to a real number.
For other values that meet the conditions, the code would take the same path.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

_NUMBERS = int, float, np.integer, np.floating


class _Line(NamedTuple):
    target: str  # none for a condition
    text: str
    uses: frozenset[str]
    inputs: frozenset[int]  # that it depends on, by position


class Trace:
    def __init__(self, values: Sequence[Any]) -> None:
        self.inputs = [Symbol(self, f"x{n}", x, frozenset([n])) for n, x in enumerate(values)]
        self._lines: dict[str, _Line] = {}
        self._constants: dict[str, Any] = {}

    def _spell(self, value: Any) -> str:
        if type(value) is Symbol and value.trace is self:
            return value.name
        if type(value := concrete(value)) in (int, bool):
            return f"({value})"
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def _record(self, form: str, operands: Sequence[Any], named: bool) -> _Line:
        text = form.format(*map(self._spell, operands))
        if text not in self._lines:
            own = [each for each in operands if type(each) is Symbol and each.trace is self]
            uses, inputs = (s.name for s in own), (n for s in own for n in s.inputs)
            target = f"t{len(self._lines)}" * named
            self._lines[text] = _Line(target, text, frozenset(uses), frozenset(inputs))
        return self._lines[text]

    def compute(self, form: str, value: Any, *operands: Any) -> Symbol:
        line = self._record(form, operands, named=True)
        return Symbol(self, line.target, value, line.inputs)

    def decide(self, form: str, outcome: Any, *operands: Any) -> bool:
        self._record(f"not ({form})" if outcome else form, operands, named=False)
        return bool(outcome)

    def function(
        self, results: Sequence[Any] = (), changing: Collection[int] | None = None
    ) -> Callable[..., list[Any] | None] | None:
        """From other inputs to `results`, or to None if a condition fails.

        It leaves out the conditions on inputs that are not `changing`. If that leaves it nothing
        to do, there is no function.
        """
        lines, spelled = list[str](), [self._spell(each) for each in results]
        needed = set(spelled)
        for target, text, uses, inputs in reversed(self._lines.values()):
            if target in needed if target else changing is None or inputs.intersection(changing):
                lines.append(f"{target} = {text}" if target else f"if {text}: return None")
                needed |= uses
        if not lines and not results:
            return None
        body = [*reversed(lines), f"return [{', '.join(spelled)}]"]
        return define("traced", [each.name for each in self.inputs], body, self._constants)


def define(
    name: str, parameters: Sequence[str], body: Sequence[str], names: dict[str, Any]
) -> Callable[..., Any]:
    """A function of these lines, whose globals are `names`."""
    text = "\n    ".join([f"def {name}({', '.join(parameters)}):", *body])
    exec(compile(text, f"<{name}>", "exec"), names, defined := dict[str, Any]())
    return defined[name]  # type: ignore[no-any-return]


def concrete(value: Any) -> Any:
    return value.value if type(value) is Symbol else value


def as_float(value: Any) -> float:
    """`float(value)`, which can be traced."""
    if type(value) is Symbol:
        return value.trace.compute("float({})", float(value.value), value)  # type: ignore[return-value]
    return float(value)


def _arithmetic(function: Callable[..., Any], form: str, swapped: bool = False) -> Any:
    def method(self: Symbol, *others: Any) -> Any:
        if not all(isinstance(concrete(other), _NUMBERS) for other in others):
            return NotImplemented
        operands = (*others, self) if swapped else (self, *others)
        try:
            value = function(*map(concrete, operands))
        except (ArithmeticError, ValueError):  # the code may catch it, and so take another path
            for each in operands:
                if type(each) is Symbol:
                    each.pinned()
            raise
        return self.trace.compute(form, value, *operands)

    return method


def _comparison(function: Callable[..., Any], sign: str) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(concrete(other), _NUMBERS):
            return function(self.pinned(), other)
        outcome = function(self.value, concrete(other))
        return self.trace.decide(f"{{}} {sign} {{}}", outcome, self, other)

    return method


class Symbol:
    """Not a subclass of `int` or `float`, whose value C code could read without our knowing."""

    __slots__ = ("inputs", "name", "trace", "value")
    __array_priority__ = 1000  # so that NumPy's scalars leave the arithmetic to it

    def __init__(self, trace: Trace, name: str, value: Any, inputs: frozenset[int]) -> None:
        self.trace, self.name, self.value, self.inputs = trace, name, value, inputs

    def pinned(self) -> Any:
        """Its value, on condition that it stays the same."""
        if isinstance(self.value, int) or self.value:
            self.trace.decide("{} == {}", True, self, self.value)
        else:  # a zero has a sign
            self.trace.decide("repr({}) == {}", True, self, repr(self.value))
        return self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        self.trace.decide("type({}) is {}", True, self, type(self.value))
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __float__(self) -> float:
        return float(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __str__(self) -> str:
        return str(self.pinned())

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)

    def __bool__(self) -> bool:
        return self.trace.decide("{}", self.value, self)

    bit_length = _arithmetic(int.bit_length, "{}.bit_length()")
    __neg__, __abs__ = _arithmetic(operator.neg, "-{}"), _arithmetic(abs, "abs({})")
    __add__, __radd__ = (_arithmetic(operator.add, "{} + {}", side) for side in (False, True))
    __sub__, __rsub__ = (_arithmetic(operator.sub, "{} - {}", side) for side in (False, True))
    __mul__, __rmul__ = (_arithmetic(operator.mul, "{} * {}", side) for side in (False, True))
    __truediv__, __rtruediv__ = (
        _arithmetic(operator.truediv, "{} / {}", side) for side in (False, True)
    )
    __mod__, __rmod__ = (_arithmetic(operator.mod, "{} % {}", side) for side in (False, True))
    __pow__, __rpow__ = (_arithmetic(operator.pow, "{} ** {}", side) for side in (False, True))
    __floordiv__, __rfloordiv__ = (
        _arithmetic(operator.floordiv, "{} // {}", side) for side in (False, True)
    )
    __rshift__, __rrshift__ = (
        _arithmetic(operator.rshift, "{} >> {}", side) for side in (False, True)
    )
    __eq__, __ne__ = _comparison(operator.eq, "=="), _comparison(operator.ne, "!=")
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")
