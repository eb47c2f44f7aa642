"""Derivatives of what the host folds: a formula stays on the host, and so does its slope."""

import functools
import operator

import attrs

from accel_sdk.frontend import formulas, numbers
from accel_sdk.frontend.formulas import Formula, Marked
from accel_sdk.frontend.gradients import rules
from accel_sdk.frontend.gradients.rules import OnHost


def slope(formula: Formula, mark: Marked) -> Formula | None:
    """Its derivative by the number that has this mark, or None if that is 0 everywhere."""

    def as_float(part: Formula) -> OnHost:
        return OnHost(formulas.Convert(part, numbers.FLOAT))

    @functools.cache
    def of(part: Formula) -> OnHost | None:
        match part:
            case Marked(value):
                return OnHost(formulas.Literal(1.0)) if part == mark else of(value)
            case formulas.Convert(value, to) if to.dtype.kind == "f":
                return of(value)
            case formulas.Choose(condition, then, otherwise) if of(then) or of(otherwise):
                first = of(then) or OnHost(formulas.Literal(0.0))
                return first.where(OnHost(condition), of(otherwise) or 0)
            case formulas.Compute(op, args):
                operands = [*map(as_float, (part, *args))]
                shares = [
                    rules.kept_at_zero(rules.passed_on(op, n, g, *operands), g)
                    for n, arg in enumerate(args)
                    if rules.RULES[op][n] and (g := of(arg))
                ]
                return functools.reduce(operator.add, shares) if shares else None  # type: ignore[return-value]
        return None

    found = of(formula)
    return found and found.value  # type: ignore[return-value]


def unmarked(formula: Formula) -> Formula:
    match formula:
        case Marked(value):
            return unmarked(value)
        case formulas.Compute(op, args):
            return formulas.Compute(op, tuple(map(unmarked, args)))
        case formulas.Convert(value):
            return attrs.evolve(formula, value=unmarked(value))
        case formulas.Choose():
            return formulas.Choose(*map(unmarked, formulas.parts(formula)))
    return formula
