"""Finds the interior of a loop: the iterations at which its tests of its index all go one way.

There `(j + 1) % n` is `j + 1`, `max(j - 1, 0)` is `j - 1`, `if j > 0` holds, and no guard on
`x[j + shift]` fails. So indices step evenly, and the loop vectorises.
"""

import functools
from typing import Any, NamedTuple

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.ir.analysis import affine, effects
from accel_sdk.ir.analysis.affine import Affine
from accel_sdk.ir.analysis.bounds import FALSE, TRUE
from accel_sdk.ir.primitives import apply
from accel_sdk.ir.tree import axes, size, substitute, traits
from accel_sdk.passes import guards

_SMALL, _MOST_WEIGHT = 2**44, 2**16  # of a symbol, and of a form's coefficients: nothing overflows
_UNSIGNED = np.dtype(np.uint64)
_LARGEST = 64  # nodes of a symbol
# For `a op b`: the sign of `a - b` and the gap that make a form which is not negative.
_ORDERS = {"less": (-1, 1), "less_equal": (-1, 0), "greater": (1, 1), "greater_equal": (1, 0)}


class Interior(NamedTuple):
    """From `start` to `stop`, `body` does what the loop's does, provided that `holds`."""

    start: ir.Expr
    stop: ir.Expr
    holds: ir.Expr
    body: ir.Body
    only_guards: bool  # so the interior is all of the loop, unless the kernel fails


def interior(axis: ir.Range, body: ir.Body) -> Interior | None:
    """The bounds of `axis` must be readable at any time."""
    finder = _Finder(axis, body)
    simpler = finder.block(body)
    if not finder.starts and not finder.stops and not finder.tests:
        return None
    small = (test for test in map(_is_small, finder.symbols) if test != TRUE)
    return Interior(
        _joined("maximum", [axis.start, *finder.starts]),
        _joined("minimum", [axis.stop, *finder.stops]),
        _joined("bitwise_and", [TRUE, *small, *finder.tests]),
        simpler,
        finder.only_guards,
    )


def _is_small(symbol: ir.Expr) -> ir.Expr:
    if isinstance(symbol, ir.Const):
        return TRUE if abs(int(symbol.value)) < _SMALL else FALSE
    sides = apply("add", symbol, ir.index(_SMALL)), ir.index(2 * _SMALL)
    return apply("less", *(ir.Cast(side, _UNSIGNED) for side in sides))


def _joined(op: str, terms: list[ir.Expr]) -> ir.Expr:
    return functools.reduce(functools.partial(apply, op), terms)


class _Finder:
    def __init__(self, axis: ir.Range, body: ir.Body) -> None:
        self.index, self.scope = axis.index, affine.Scope(body, {})
        self.scope.vary(axis.index, affine.atom(axis.index))
        self.declared = effects.declared(body) | {axis.index}
        self.moving = effects.dependents(body, [axis.index])
        self.values: dict[ir.Var, ir.Expr] = {}  # of its invariant variables, from outside it
        self.inner: dict[Any, tuple[Affine, Affine]] = {}  # the first and last of each inner index
        self.starts: dict[ir.Expr, None] = {}
        self.stops: dict[ir.Expr, None] = {}
        self.tests: dict[ir.Expr, None] = {}
        self.symbols: dict[ir.Expr, None] = dict.fromkeys((axis.start, axis.stop))
        self.only_guards = True
        # A remainder whose quotient is used too wraps all the time.
        self.divided = [c.args for c in ir.find(body, ir.Apply) if c.op == "floor_divide"]

    def outside(self, expr: Any) -> ir.Expr | None:
        """An invariant value, as it can be evaluated before the loop."""
        value: ir.Expr = substitute(expr, self.values)
        unseen = self.declared & effects.variables(value) or ir.find(value, ir.Load)
        return None if unseen or size(value) > _LARGEST else value

    def form(self, expr: ir.Expr) -> Affine | None:
        return self.scope.form(expr) if expr.dtype == ir.INDEX else None

    def slope(self, form: Affine | None) -> int | None:
        return form.coefficient(self.index).constant if form else None

    def least(self, form: Affine) -> tuple[ir.Expr, list[ir.Expr]] | None:
        """Over the inner loops, and with this loop's index at 0. Then the symbols in that."""
        form, symbols = form.substitute({self.index: affine.constant(0)}), []
        parts = [form]
        for index, ends in reversed(self.inner.items()):
            if (step := form.coefficient(index).constant) is None:
                return None
            if step:
                form, parts = form.substitute({index: ends[step < 0]}), [*parts, *ends]
        if sum(abs(n) for each in (*parts, form) for n in each.terms.values()) > _MOST_WEIGHT:
            return None
        products: dict[affine.Term, ir.Expr] = {}
        for term in (term for each in (*parts, form) for term in each.terms if term):
            if len(term) == 1 and term[0] in self.inner:
                continue
            factors: list[Any] = [self.outside(factor) for factor in term]
            if not all(factors):
                return None
            symbols.append(
                products.setdefault(term, _joined("multiply", sorted(factors, key=repr)))
            )
        terms = [
            products[term] if n == 1 else apply("multiply", products[term], ir.index(n))
            for term, n in form.terms.items()
            if term
        ]
        return _joined("add", [*terms, ir.index(form.offset)]), symbols

    def assume(self, *forms: Affine | None, guard: bool = False) -> bool:
        """Narrows the interior to where none of them is negative, if it can."""
        slopes = [self.slope(form) for form in forms]
        if None in slopes or not (guard or any(slopes)):
            return False
        found: list[Any] = [form and self.least(form) for form in forms]
        if not all(found) or any(abs(slope or 0) > _MOST_WEIGHT for slope in slopes):
            return False
        for slope, (rest, symbols) in zip(slopes, found, strict=True):
            self.symbols |= dict.fromkeys(symbols)
            if not slope:
                self.tests[apply("greater_equal", rest, ir.index(0))] = None
                continue
            reach = rest if abs(slope) == 1 else apply("floor_divide", rest, ir.index(abs(slope)))
            if slope > 0:
                self.starts[apply("negative", reach)] = None
            else:
                self.stops[apply("add", reach, ir.index(1))] = None
        self.only_guards &= guard
        return True

    def is_within(self, value: ir.Expr, extent: ir.Expr, guard: bool = False) -> bool:
        a, n = self.form(value), self.form(extent)
        return bool(a and n and self.assume(a, n - a - 1, guard=guard))

    def decided(self, test: ir.Expr, outcome: bool) -> ir.Expr:
        """`test`, with those of its comparisons taken for granted that lead to `outcome`."""
        match test:
            case ir.Apply("invert", (inner,)):
                inner = self.decided(inner, not outcome)
                return (
                    ir.Const(~inner.value)
                    if isinstance(inner, ir.Const)
                    else apply("invert", inner)
                )
            case ir.Select(a, b, c) if not outcome and b == TRUE:
                return _chosen(self.decided(a, outcome), b, self.decided(c, outcome))
            case ir.Select(a, b, c) if outcome and c == FALSE:
                return _chosen(self.decided(a, outcome), self.decided(b, outcome), c)
            case ir.Apply(op, args) if op == ("bitwise_and" if outcome else "bitwise_or"):
                return apply(op, *(self.decided(each, outcome) for each in args))
            case ir.Apply(op, (a, b)) if (x := self.form(a)) and (y := self.form(b)):
                if self.compares(op, x, y, outcome):
                    return TRUE if outcome else FALSE
        return test

    def compares(self, op: str, x: Affine, y: Affine, outcome: bool) -> bool:
        if not all(self.slope(side) is not None and self.least(side) for side in (x, y)):
            return False
        if op in _ORDERS:
            sign, gap = _ORDERS[op]
            form = (x - y) * sign - gap
            is_assumed = self.assume(form if outcome else -form - 1)
        elif outcome == (op == "not_equal") and (slope := self.slope(x - y)):
            # An index that is singled out is taken for the first if constant, or else the last.
            past = (x - y) * (1 if slope > 0 else -1)
            bound = y if self.slope(y) == 0 else x
            is_size = all(isinstance(each, ir.Uniform) for each in bound.atoms)
            is_assumed = is_size and self.assume(-past - 1 if bound.atoms else past - 1)
        else:
            return False
        for side in (x, y) if is_assumed else ():  # as a symbol may cancel in their difference
            self.symbols |= dict.fromkeys(self.least(side)[1])  # type: ignore[index]
        return is_assumed

    def expression(self, node: Any) -> Any:
        match node:
            case ir.Apply("remainder", (a, n)) if (a, n) not in self.divided:
                return a if self.is_within(a, n) else node
            case ir.Apply("minimum" | "maximum" as op, (a, b)):
                a, b = (a, b) if self.moving & effects.variables(a) else (b, a)
                test = apply("less_equal" if op == "minimum" else "greater_equal", a, b)
                if (
                    self.moving.isdisjoint(effects.variables(b))
                    and self.decided(test, True) == TRUE
                ):
                    return a
            case ir.Select(test, a, b) if node.dtype != ir.BOOL:
                return _chosen(self.decided(test, self.weight(a) >= self.weight(b)), a, b)
        return node

    def weight(self, value: ir.Expr) -> tuple[int, bool, int]:
        """The usual arm reads more, or follows the index, or is the simpler."""
        return len(ir.accesses(value)), bool(self.moving & effects.variables(value)), -size(value)

    def branch(self, branch: ir.If) -> ir.Body:
        match branch.condition if guards.is_guard(branch) else None:
            case ir.Apply("greater_equal", (ir.Cast(at, dtype), ir.Cast(n))) if dtype == _UNSIGNED:
                return () if self.is_within(at, n, guard=True) else (branch,)
        then, otherwise = (len(ir.accesses(arm)) for arm in (branch.then, branch.otherwise))
        test = self.decided(branch.condition, then > otherwise or then == otherwise > 0)
        if isinstance(test, ir.Const):
            return self.block(branch.then if test.value else branch.otherwise)
        return (ir.If(test, self.block(branch.then), self.block(branch.otherwise)),)

    def block(self, body: ir.Body) -> ir.Body:
        result: list[ir.Stmt] = []
        for each in body:
            row = traits(each)
            parts: Any = {n: ir.rewrite(getattr(each, n), self.expression) for n in row.operands}
            statement = attrs.evolve(each, **parts)
            if isinstance(statement, ir.If):
                result += self.branch(statement)
                continue
            for axis in axes(statement):
                self.enter(axis)
            parts = {name: self.block(getattr(statement, name)) for name in row.bodies}
            result.append(attrs.evolve(statement, **parts))
            self.scope.declare(statement)
            if isinstance(statement, ir.Let) and self.scope.is_invariant(statement.var):
                if value := self.outside(statement.value):
                    self.values[statement.var] = value
        return tuple(result)

    def enter(self, axis: ir.Range) -> None:
        first, stop = self.form(axis.start), self.form(axis.stop)
        if first and stop and self.slope(first) == self.slope(stop) == 0:
            self.inner[axis.index] = first, stop - 1
        self.scope.vary(axis.index, affine.atom(axis.index) if axis.index in self.inner else None)


def _chosen(test: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
    if isinstance(test, ir.Const):
        return then if test.value else otherwise
    return then if then == otherwise else ir.Select(test, then, otherwise)
