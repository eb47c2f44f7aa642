"""Expressions of scalars and shapes alone, which the host evaluates for each bound step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.frontend import numbers
from accel_sdk.frontend.identity import fingerprint
from accel_sdk.ir.analysis import affine
from accel_sdk.ir.analysis.references import Assumptions


@attrs.frozen
class Literal:
    value: Any = attrs.field(eq=fingerprint)


@attrs.frozen
class Argument:
    name: str


@attrs.frozen
class Extent:
    array: str
    axis: int


@attrs.frozen
class Contiguous:
    """Whether an array's elements lie side by side in C order. It is only ever a condition."""

    array: str


@attrs.frozen(cache_hash=True)
class Compute:
    op: str
    args: tuple[Formula, ...]


@attrs.frozen
class Convert:
    value: Formula
    type: numbers.Type


@attrs.frozen
class Choose:
    condition: Formula
    then: Formula
    otherwise: Formula


@attrs.frozen
class Marked:
    """`value`, as a gradient is taken by it. The `mark` tells it from its other uses."""

    value: Formula
    mark: str


Formula: TypeAlias = Literal | Argument | Extent | Contiguous | Compute | Convert | Choose | Marked


def evaluate(formula: Formula, arguments: Mapping[str, Any]) -> Any:
    match formula:
        case Extent(array, axis):
            return arguments[array].shape[axis]
        case Argument(name):
            return arguments[name]
        case Contiguous(array):
            return arguments[array].contiguous
        case Literal(value):
            return value
        case Compute(op, args):
            return numbers.compute(op, *(evaluate(arg, arguments) for arg in args))
        case Convert(value, to):
            return numbers.cast(evaluate(value, arguments), to)
        case Marked(value):
            return evaluate(value, arguments)
        case Choose(condition, then, otherwise):
            return evaluate(then if evaluate(condition, arguments) else otherwise, arguments)


def parts(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case Compute(_, args):
            return args
        case Convert(value) | Marked(value):
            return (value,)
        case Choose(condition, then, otherwise):
            return condition, then, otherwise
    return ()


def mentions(formula: Formula) -> list[str]:
    """The arguments that a formula depends on, in order of appearance."""
    match formula:
        case Extent(name) | Argument(name):
            return [name]
    return list(dict.fromkeys(name for part in parts(formula) for name in mentions(part)))


def assumptions(meanings: Mapping[ir.Uniform, Formula]) -> Assumptions:
    """What follows, for any arguments, from the formulas of the uniforms that are Python ints."""
    extents = set()

    def form(formula: Formula) -> affine.Affine:
        match formula:
            case Literal(int(value)):
                return affine.constant(value)
            case Compute(op, args) if combined := affine.combine(op, [*map(form, args)]):
                return combined
            case Extent():
                extents.add(formula)
        return affine.atom(formula)

    values = {uniform: form(f) for uniform, f in meanings.items() if uniform.dtype == ir.INDEX}
    return Assumptions(values, frozenset(extents), strict=False)
