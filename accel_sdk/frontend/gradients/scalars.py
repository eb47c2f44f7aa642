"""Derivatives of what the host folds: a formula stays on the host, and so does its slope."""

import functools
import operator
from typing import Any

import attrs

from accel_sdk.frontend import formulas, numbers
from accel_sdk.frontend.formulas import Formula, Marked
from accel_sdk.frontend.gradients import rules
from accel_sdk.frontend.gradients.rules import OnHost


def _as_float(part: Formula) -> OnHost:
    if isinstance(part, formulas.Literal):
        return OnHost(formulas.Literal(float(part.value)))
    return OnHost(formulas.Convert(part, numbers.FLOAT))


def reaches(formula: Formula, mark: Marked) -> bool:
    """Whether it may have a slope by the number that has this mark."""
    match formula:
        case Marked(value):
            return formula == mark or reaches(value, mark)
        case formulas.Convert(value, to):
            return to.dtype.kind == "f" and reaches(value, mark)
        case formulas.Choose(_, then, otherwise):
            return reaches(then, mark) or reaches(otherwise, mark)
        case formulas.Compute(op, args):
            pairs = zip(rules.RULES[op], args, strict=True)
            return any(rule and reaches(arg, mark) for rule, arg in pairs)
    return False


def slope(formula: Formula, mark: Marked) -> Formula:
    """Its derivative by the number that has this mark.

    A formula is a tree, with no names for shared parts. So this works from the result down, and
    keeps tests outside the factor that it hands on, which would otherwise double at each level.
    """
    one = OnHost(formulas.Literal(1.0))

    def of(part: Formula, g: OnHost) -> Any:
        if not reaches(part, mark):
            return g.like(0)
        match part:
            case Marked(value) | formulas.Convert(value):
                return g if part == mark else of(value, g)
            case formulas.Choose(condition, then, otherwise):
                return of(then, g).where(OnHost(condition), of(otherwise, g))
            case formulas.Compute(op, args):
                wanted = (n for n, x in enumerate(args) if rules.RULES[op][n] and reaches(x, mark))
                return functools.reduce(operator.add, (through(part, n, g) for n in wanted))

    def through(part: formulas.Compute, n: int, g: OnHost) -> Any:
        op, operands = part.op, [*map(_as_float, (part, *part.args))]
        if op in rules.SELECTING:
            weight = rules.passed_on(op, n, one, *operands)
            return of(part.args[n], g * weight).unless_zero(weight)
        share: Any = rules.passed_on(op, n, g, *operands)
        found = of(part.args[n], share)
        if op not in rules.SINGULAR or g is one:
            return found
        return g.like(0).where(g.of("equal", 0).of("bitwise_and", share.of("isnan")), found)

    return of(formula, one).value  # type: ignore[no-any-return]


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
