"""Proves, for any shapes and scalars, that no two iterations of a parallel loop share an element.

An index is read as a polynomial. It tells an axis' iterations apart if one step along that axis
moves it further than all else can, as `i` does in `i * cols + k` while `0 <= k < cols`.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from accel_sdk import ir
from accel_sdk.frontend import formulas

_LARGEST_RESOLVED = 64  # nodes: a chain of definitions can double at each link

Meanings: TypeAlias = Mapping[ir.Uniform, formulas.Formula]
# Each term is a product of atoms, which are numbered. No coefficient is zero.
Polynomial: TypeAlias = dict[tuple[int, ...], int]
Linear: TypeAlias = dict[int | None, Polynomial]  # by loop index, with the rest under None


def _sum(*parts: Polynomial) -> Polynomial:
    total: collections.Counter[tuple[int, ...]] = collections.Counter()
    for part in parts:
        total.update(part)
    return {term: times for term, times in total.items() if times}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return _sum(*({tuple(sorted(s + t)): m * n} for s, m in a.items() for t, n in b.items()))


def _negative(a: Polynomial) -> Polynomial:
    return _product(a, {(): -1})


def declared(tree: Any) -> set[ir.Var]:
    """The variables and loop indices that `tree` brings into being."""
    indices = {axis.index for axis in ir.find(tree, ir.Range)}
    return indices | {node.var for node in ir.find(tree, ir.Let, ir.Reduce)}


def disjoint(a: Sequence[ir.Expr], b: Sequence[ir.Expr]) -> bool:
    """Whether two indices have different constants along some axis."""
    pairs = zip(a, b, strict=True)
    return any(isinstance(x, ir.Const) and isinstance(y, ir.Const) and x != y for x, y in pairs)


class Ownership:
    """What is known of one loop's indices. `meanings` has the uniforms that are Python ints."""

    def __init__(self, loop: ir.Parallel, meanings: Meanings) -> None:
        self.loop, self.meanings = loop, meanings
        self._assigned, self._written = ir.assigned(loop), ir.written(loop)
        self._written |= {local.array for local in ir.find(loop, ir.Local)}
        self._declared = declared(loop)
        self._ranges = {axis.index: axis for axis in ir.find(loop, ir.Range)}
        self._definitions: dict[ir.Var, ir.Expr] = {}
        self._atoms: dict[Hashable, int] = {}
        self._counts: dict[int, Polynomial | None] = {}  # of each loop index, where it is fixed
        self._extents: set[int] = set()
        for let in ir.find(loop, ir.Let):
            value = self.resolved(let.value)
            if let.var not in self._assigned and self._is_stable(value):
                if len(ir.find(value, object)) <= _LARGEST_RESOLVED:
                    self._definitions[let.var] = value

    def resolved(self, tree: Any) -> Any:
        """`tree` with the loop's own variables spelled out, where they always mean the same."""
        return ir.rewrite(tree, lambda e: self._definitions.get(e, e) if type(e) is ir.Var else e)

    def _is_stable(self, tree: Any) -> bool:
        loaded = {load.array for load in ir.find(tree, ir.Load)}
        return self._assigned.isdisjoint(ir.find(tree, ir.Var)) and not loaded & self._written

    def depends_only_on(self, tree: Any, variables: Iterable[ir.Expr] = ()) -> bool:
        """Whether a resolved `tree` is the same throughout the loop, but for `variables`."""
        inner = self._declared.difference(variables)
        return self._is_stable(tree) and inner.isdisjoint(ir.find(tree, ir.Var))

    def owns(self, accesses: Iterable[ir.Access]) -> bool:
        """Whether no element is reached, through these accesses, by two iterations."""
        indices = {self.resolved(access.index) for access in accesses}
        columns = [
            _outermost(forms)
            for column in [*zip(*indices, strict=True), *self._dividends(indices)]
            if all(forms := [self._linear(part) for part in column])
        ]
        axes = {self._atom(axis.index) for axis in self.loop.axes}
        known: set[int] = set()  # the indices, of inner loops too, that an element determines
        while found := {
            atom
            for atom in self._counts.keys() - known
            if any(self._tells(atom, column, known) for column in columns)
        }:
            known |= found
        return axes <= known

    def is_affine(self, index: Sequence[ir.Expr]) -> bool:
        """Whether a resolved index is linear in the loop's indices, and moves along each axis."""
        forms: list[Any] = [self._linear(part) for part in index]
        axes = (self._atom(axis.index) for axis in self.loop.axes)
        return all(forms) and all(any(axis in form for form in forms) for axis in axes)

    def _dividends(self, indices: Collection[Sequence[ir.Expr]]) -> Iterator[list[ir.Expr]]:
        """The `e` of each index, where all are `[e // n, e % n]` on two axes, with the one `n`."""
        for quotients, remainders in itertools.permutations(zip(*indices, strict=True), 2):
            pairs = [_division(*pair) for pair in zip(quotients, remainders, strict=True)]
            found = [pair for pair in pairs if pair and self.depends_only_on(pair[1])]
            if len(found) == len(pairs) and len({divisor for _, divisor in found}) == 1:
                yield [dividend for dividend, _ in found]

    def _tells(self, axis: int, column: list[Any], known: set[int]) -> bool:
        """Whether equal values in `column` imply equal `axis`, given that the `known` are equal."""
        step = column[0].get(axis)
        fixed = {a for a in (axis, *known) if all(f.get(a) == column[0].get(a) for f in column)}
        if not step or axis not in fixed:
            return False
        for a, b in itertools.product(column, repeat=2):
            naturals = self._extents | self._running(a) | self._running(b)
            most = self._end(a, fixed, naturals, highest=True)
            least = self._end(b, fixed, naturals, highest=False)
            if most is None or least is None:
                return False
            slack = _sum(least, _negative(most), {(): -1})
            if not any(_is_natural(_sum(s, slack), naturals) for s in (step, _negative(step))):
                return False
        return True

    def _running(self, form: Linear) -> set[int]:
        """The atoms that count the turns of loops around an access, and so are positive."""
        counts = (self._counts[atom] or {} for atom in form if atom is not None)
        return {t[0] for count in counts for t in count if len(t) == 1 and count == {t: 1}}

    def _end(
        self, form: Linear, fixed: set[int], naturals: set[int], highest: bool
    ) -> Polynomial | None:
        total = form[None]
        for atom, step in form.items():
            if atom is None or atom in fixed:
                continue
            rises, count = _is_natural(step, naturals), self._counts[atom]
            if count is None or not (rises or _is_natural(_negative(step), naturals)):
                return None
            if rises == highest:
                total = _sum(total, _product(step, _sum(count, {(): -1})))
        return total

    def _atom(self, meaning: Hashable) -> int:
        return self._atoms.setdefault(meaning, len(self._atoms))

    def _linear(self, expr: ir.Expr) -> Linear | None:
        if (polynomial := self._polynomial(expr)) is None:
            return None
        form: Linear = {None: {}}
        for term, times in polynomial.items():
            if len(indices := [atom for atom in term if atom in self._counts]) > 1:
                return None
            index = indices[0] if indices else None
            form.setdefault(index, {})[tuple(atom for atom in term if atom != index)] = times
        return form

    def _polynomial(self, part: Any) -> Polynomial | None:
        """Of an expression or a formula. Each loop index is its start plus an atom from 0."""
        match part:
            case ir.Const(value) | formulas.Literal(int(value)):
                return _sum({(): int(value)})
            case ir.Uniform() if part in self.meanings:
                return self._polynomial(self.meanings[part])
            case ir.Var() if part in self._ranges:
                return self._index(self._ranges[part])
            case ir.Apply(op, args) | formulas.Compute(op, args) if op in _RING:
                operands: list[Any] = [self._polynomial(arg) for arg in args]
                return None if None in operands else _RING[op](*operands)
            case formulas.Extent():
                self._extents.add(self._atom(part))
            case _ if isinstance(part, ir.Expr) and not self.depends_only_on(part):
                return None
        return {(self._atom(part),): 1}

    def _index(self, axis: ir.Range) -> Polynomial:
        atom = self._atom(axis.index)
        self._counts.setdefault(atom, None)
        start, stop = self._polynomial(self.resolved(axis.start)), self.resolved(axis.stop)
        for limit in stop.args if getattr(stop, "op", "") == "minimum" else [stop]:
            if start is not None and (end := self._polynomial(limit)) is not None:
                count = _sum(end, _negative(start))
                if not any(each in self._counts for term in count for each in term):
                    self._counts[atom] = count
                    break
        return _sum(start or {}, {(atom,): 1})


_RING: dict[str, Any] = {
    "add": _sum,
    "subtract": lambda a, b: _sum(a, _negative(b)),
    "multiply": _product,
    "negative": _negative,
}


def _is_natural(polynomial: Polynomial, naturals: set[int]) -> bool:
    return all(times > 0 and naturals.issuperset(term) for term, times in polynomial.items())


def _outermost(forms: list[Any]) -> list[Linear]:
    """Of forms that differ only by a constant, the least and the greatest."""
    groups = collections.defaultdict(list)
    for form in sorted(forms, key=lambda form: form[None].get((), 0)):
        terms = ((index, *term) for index, step in form.items() for term in step.items())
        groups[frozenset(term for term in terms if term[:2] != (None, ()))].append(form)
    return [form for group in groups.values() for form in group[:: max(len(group) - 1, 1)]]


def _division(quotient: ir.Expr, remainder: ir.Expr) -> tuple[ir.Expr, ...] | None:
    match quotient, remainder:
        case ir.Apply("floor_divide", operands), ir.Apply("remainder", others) if (
            operands == others
        ):
            return operands
    return None
