"""Integers as sums of loop indices, with coefficients that may be symbols: `cols * i + k + 1`.

A form equals its expression modulo 2**64, as int64 arithmetic wraps.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from accel_sdk.ir import nodes as ir
from accel_sdk.ir import tree

Term: TypeAlias = tuple[Hashable, ...]  # a product of atoms: loop counters and symbols

_MOST_PARTS = 256  # of a form, as a chain of definitions can double it at each link
_RING: dict[str, Callable[..., Affine]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
}


class _Terms(dict[Term, int]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _collected(terms: Iterable[tuple[Term, int]]) -> _Terms:
    total: dict[Term, int] = {}
    for term, times in terms:
        total[term] = total.get(term, 0) + times
    return _Terms({term: times for term, times in total.items() if times})


@attrs.frozen(cache_hash=True)
class Affine:
    """A sum of terms, each with a coefficient that is not zero."""

    terms: _Terms = attrs.field(converter=_collected)

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """Its value, if it has no atoms."""
        return None if any(self.terms) else self.offset

    @property
    def atoms(self) -> set[Hashable]:
        return {each for term in self.terms for each in term}

    def __add__(self, other: Affine | int) -> Affine:
        return Affine((*self.terms.items(), *_terms(other)))

    def __sub__(self, other: Affine | int) -> Affine:
        return Affine((*self.terms.items(), *((term, -times) for term, times in _terms(other))))

    def __neg__(self) -> Affine:
        return Affine((term, -times) for term, times in self.terms.items())

    def __mul__(self, other: Affine | int) -> Affine:
        return Affine(
            (tuple(sorted(s + t, key=hash)) if s and t else s + t, m * n)
            for s, m in self.terms.items()
            for t, n in _terms(other)
        )

    def coefficient(self, of: Hashable) -> Affine:
        """What the atom `of` is multiplied by."""
        found = ((term, term.index(of), n) for term, n in self.terms.items() if of in term)
        return Affine((term[:at] + term[at + 1 :], times) for term, at, times in found)

    def substitute(self, values: Mapping[Any, Affine]) -> Affine:
        """With other forms in place of some atoms."""
        terms: list[tuple[Term, int]] = []
        for term, times in self.terms.items():
            kept = Affine([(tuple(each for each in term if each not in values), times)])
            factors = (values[each] for each in term if each in values)
            terms += functools.reduce(operator.mul, factors, kept).terms.items()
        return Affine(terms)


def _terms(value: Affine | int) -> Iterable[tuple[Term, int]]:
    return value.terms.items() if isinstance(value, Affine) else [((), value)]


def constant(value: int) -> Affine:
    return Affine([((), value)])


def atom(meaning: Hashable) -> Affine:
    return Affine([((meaning,), 1)])


def combine(op: str, operands: Sequence[Affine | None]) -> Affine | None:
    """The form of a primitive's result, if it has one."""
    if op not in _RING or not all(operands):
        return None
    form = _RING[op](*operands)
    parts = sum(len(term) + 1 + times.bit_length() // 64 for term, times in form.terms.items())
    return form if parts <= _MOST_PARTS else None


class Scope:
    """Gives the forms of the integers in `body`, once it has been told of their variables.

    A value that is the same throughout `body`, but is not a sum or a product, is a symbol.
    """

    def __init__(
        self, body: ir.Body, given: Mapping[ir.Uniform, Affine], unsigned: bool = False
    ) -> None:
        self.words = {ir.INDEX, np.dtype(np.uint64)} if unsigned else {ir.INDEX}
        self.forms: dict[ir.Expr, Affine | None] = dict(given.items())
        self.definitions: dict[ir.Expr, ir.Expr] = {}  # of the variables that are never assigned
        self.varying: set[ir.Var] = set()
        self.written: set[str] = set()
        for statement in tree.statements(body):
            self.varying.update(getattr(statement, name) for name in tree.traits(statement).assigns)
            if array := getattr(statement, "array", None):
                self.written.add(array.name)

    def is_invariant(self, part: tree.Tree) -> bool:
        for node in tree.walk(part):
            if type(node) is ir.Var:
                if node in self.varying:
                    return False
            elif (array := getattr(node, "array", None)) and array.name in self.written:
                return False
        return True

    def vary(self, var: ir.Var, form: Affine | None = None) -> None:
        self.varying.add(var)
        self.forms[var] = form

    def declare(self, statement: ir.Stmt) -> None:
        """Takes note of the variable that a statement declares, if any."""
        if isinstance(statement, ir.Let) and statement.var not in self.varying:
            var, value = statement.var, statement.value
            if var.dtype in self.words:
                self.forms[var] = self.form(value)
                self.definitions[var] = self.definition(value)
            if not self.is_invariant(value):
                self.varying.add(var)
        elif tree.traits(statement).declares == "var" and not self.is_invariant(statement):
            self.varying.add(statement.var)  # type: ignore[union-attr]

    def definition(self, expr: ir.Expr) -> ir.Expr:
        return self.definitions.get(expr, expr) if type(expr) is ir.Var else expr

    def form(self, expr: ir.Expr) -> Affine | None:
        """None if it varies in some other way, as a loaded index or a counter does."""
        match expr:
            case ir.Const(value):
                return constant(int(value))
            case ir.Var() | ir.Uniform() if expr in self.forms:
                return self.forms[expr]
            case ir.Cast(value, dtype) if {dtype, value.dtype} <= self.words:
                return self.form(value)
            case ir.Apply(op, args, dtype) if op in _RING and dtype in self.words:
                if form := combine(op, [self.form(arg) for arg in args]):
                    return form
        return atom(expr) if self.is_invariant(expr) else None


@attrs.frozen
class _Loop:
    index: ir.Var
    body: ir.Body = attrs.field(eq=id)  # as comparing bodies takes longer than reading them


@functools.lru_cache(64)
def _scope(loop: _Loop) -> Scope:
    scope = Scope(loop.body, {}, unsigned=True)
    scope.vary(loop.index, atom(loop.index))
    for statement in tree.statements(loop.body):
        for axis in tree.axes(statement):
            if axis.index != loop.index and not scope.is_invariant(axis.start):
                scope.vary(axis.index)
        scope.declare(statement)
    return scope


def step(expr: ir.Expr, index: ir.Var, body: ir.Body) -> int | None:
    """By how much a 64-bit integer in `body` grows with each step of `index`, if constant.

    The indices of other loops stand still, unless they start from something that moves.
    """
    form = _scope(_Loop(index, body)).form(expr)
    growth = form and form.coefficient(index).constant
    return growth if isinstance(growth, int) and abs(growth) < 2**63 else None
