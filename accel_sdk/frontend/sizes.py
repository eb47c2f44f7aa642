"""Reasons about extents and indices as sums of symbols.

What cannot be proved for all arguments is *decided* for the ones at hand. The translation then
holds only on that condition, which every call checks.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from accel_sdk import ir
from accel_sdk.frontend import formulas
from accel_sdk.frontend.builder import Builder
from accel_sdk.frontend.numbers import INT, NATURAL, WIDE_INT
from accel_sdk.frontend.symbolic import Computed, Host, is_literal
from accel_sdk.ir.analysis import affine
from accel_sdk.ir.analysis.affine import Affine
from accel_sdk.ir.tree import size

ROW = 4  # the longest extent that a kernel is specialised on
_LARGEST_ATOM = 40  # nodes
_DEEPEST = 10  # eliminations in one proof


class Sizes:
    """It takes integers whose loads and variables have been held."""

    def __init__(self, b: Builder) -> None:
        self.b, self.example, self.decide = b, b.example, b.decide
        self._equal: dict[Hashable, Affine] = {}  # what the decisions have made of some atoms
        self._ranges: dict[Hashable, tuple[Any, Any]] = {}  # from the first to before the second
        self._forms: dict[ir.Expr, Affine | None] = {}
        self._simplest: dict[Any, Any] = {}
        self._seen: dict[Hashable, int] = {}

    def spell(self, shape: Sequence[Any]) -> str:
        extents = ["?" if (known := self.example(n)) is None else str(known) for n in shape]
        return f"({', '.join(extents)}{',' * (len(shape) == 1)})"

    def declare(self, value: Any, start: Any, stop: Any) -> None:
        """Notes that an integer lies in `range(start, stop)`."""
        if isinstance(value, ir.Var):
            self._ranges[value] = start, stop
        elif (form := self.form(value)).atoms and [form] == [*map(affine.atom, form.atoms)]:
            self._ranges.setdefault(form.atoms.pop(), (start, stop))

    def form(self, value: Any) -> Affine:
        found = self._unresolved(value)
        assert found is not None
        return found.substitute(self._equal) if self._equal else found

    def _unresolved(self, value: Any) -> Affine | None:
        """None if it can change, as a load can."""
        match value:
            case Host(formula):
                return self._unresolved(formula)
            case Computed(expr):
                return self._unresolved(expr)
            case ir.Const(number) | formulas.Literal(number) | (int() as number):
                return affine.constant(int(number))
            case formulas.Compute(op, args):
                return affine.combine(op, [*map(self._unresolved, args)]) or self._atom(value)
            case ir.Uniform() if value in self.b.meanings:
                return self._unresolved(self.b.meanings[value])
        if not isinstance(value, ir.Expr):
            return self._atom(value)
        if value not in self._forms:
            self._forms[value] = self._on_device(value)
        return self._forms[value]

    def _on_device(self, expr: ir.Expr) -> Affine | None:
        if ir.find(expr, ir.Load) or not self.b.mutable.isdisjoint(ir.find(expr, ir.Var)):
            return None
        if isinstance(expr, ir.Var) and (meant := self.b.definitions.get(expr)):
            return (size(meant) <= _LARGEST_ATOM and self._unresolved(meant)) or self._atom(expr)
        if isinstance(expr, ir.Apply):
            if expr.dtype == ir.INDEX and expr.op in ("add", "subtract", "multiply", "negative"):
                return affine.combine(expr.op, [*map(self._unresolved, expr.args)])
        return self._atom(expr)

    def _atom(self, meaning: Hashable) -> Affine:
        self._seen.setdefault(meaning, len(self._seen))
        return affine.atom(meaning)

    def value(self, form: Affine) -> Any:
        """Equal forms give equal values, with all that the host knows in one uniform."""
        apply, groups = self.b.apply, dict[tuple[Any, ...], Any]()

        def joined(op: str, a: Any, b: Any) -> Any:
            neutral = int(op == "multiply")
            return b if a is neutral else a if b is neutral else apply(op, a, b)

        ordered = sorted((sorted(map(self._seen.__getitem__, t)), t) for t in form.terms if t)
        for term in [*(term for _, term in ordered), *[()] * bool(form.offset)]:
            scale: Any = form.terms[term]
            for atom in (atom for atom in term if not isinstance(atom, ir.Expr)):
                scale = joined("multiply", scale, Host(atom, INT))  # type: ignore[arg-type]
            key = tuple(atom for atom in term if isinstance(atom, ir.Expr))
            groups[key] = joined("add", groups.get(key, 0), scale)
        total: Any = 0
        for key, scale in sorted(groups.items(), key=lambda group: (group[1] == -1, not group[0])):
            op, scale = ("subtract", 1) if key and scale == -1 else ("add", scale)
            factors = (Computed(atom, WIDE_INT) for atom in key)
            product = functools.reduce(functools.partial(joined, "multiply"), factors, scale)
            total = joined(op, total, product) if op == "add" else apply(op, total, product)
        return total

    def simplified(self, value: Any) -> Any:
        is_plain = type(value) is int or (isinstance(value, Host) and not self._equal)
        if not is_plain and value not in self._simplest:
            self._simplest[value] = self.value(self.form(value))
        return value if is_plain else self._simplest[value]

    def sum(self, *terms: Any, less: Any = 0) -> Any:
        return self.value(sum(map(self.form, terms), -self.form(less)))

    def product(self, factors: Sequence[Any]) -> Any:
        forms = [affine.constant(1), *map(self.form, factors)]
        return self.value(functools.reduce(Affine.__mul__, forms))

    def at_most(self, low: Any, high: Any) -> bool:
        """Whether `low <= high` is sure, in every iteration of the loops around them."""
        return self._is_natural(self.form(high) - self.form(low), 0)

    def _is_natural(self, form: Affine, depth: int) -> bool:
        are_extents = all(isinstance(atom, formulas.Extent) for atom in form.atoms)
        if are_extents and min(form.terms.values(), default=0) >= 0:
            return True
        least = self._least(form, depth)
        return least is not None and self.decide(self.b.apply("less_equal", 0, least))

    def capacity(self, extent: Any) -> Any:
        """A number that the host knows and that it never exceeds, or None."""
        if not isinstance(extent, Computed):
            return extent
        least = self._least(-self.form(extent), 0)
        if least is None:
            return None
        return most if self.at_most(0, most := self.sum(less=least)) else 0

    def _least(self, form: Affine, depth: int) -> Any:
        """A lower bound that the host knows. It replaces the innermost symbol with its limit."""
        if not (atoms := [atom for atom in form.atoms if isinstance(atom, ir.Expr)]):
            return self.value(form)
        atom = max(atoms, key=self._age)
        scale = form.coefficient(atom)
        if depth > _DEEPEST or atom in scale.atoms:
            return None
        rises = self._is_natural(scale, depth + 1)
        if not rises and not self._is_natural(-scale, depth + 1):
            return None
        needs_all, limits = self._limits(atom, not rises, depth + 1)
        found = [self._least(form.substitute({atom: limit}), depth + 1) for limit in limits]
        if not (known := [each for each in found if each is not None]):
            return None
        pick = functools.partial(self.b.apply, "minimum" if needs_all else "maximum")
        return None if needs_all and len(known) < len(found) else functools.reduce(pick, known)

    def _age(self, atom: ir.Expr) -> tuple[int, int]:
        return max(map(self.b.ages.__getitem__, ir.find(atom, ir.Var)), default=0), size(atom)

    def _limits(self, atom: ir.Expr, upper: bool, depth: int) -> tuple[bool, list[Affine]]:
        """Bounds on one side. Each of them holds, unless the flag says that only the worst does."""

        def resolved(*values: Any) -> list[Affine]:
            forms = (self._unresolved(value) for value in values if value is not None)
            return [form.substitute(self._equal) for form in forms if form]

        if atom in self._ranges:
            return False, [form - int(upper) for form in resolved(self._ranges[atom][upper])]
        if not isinstance(atom, ir.Apply) or len(sides := resolved(*atom.args)) != 2:
            return False, []
        if atom.op in ("minimum", "maximum"):
            return upper == (atom.op == "maximum"), sides
        divides = atom.op in ("remainder", "floor_divide") and self._is_natural(sides[1] - 1, depth)
        if divides and (atom.op == "remainder" or self._is_natural(sides[0], depth)):
            most = sides[1] - 1 if atom.op == "remainder" else sides[0]
            return False, [most if upper else affine.constant(0)]
        return False, []

    def equal(self, a: Any, b: Any) -> bool | None:
        """None if only the device can tell."""
        if (gap := self.form(a) - self.form(b)).constant is not None:
            return not gap.constant
        if any(isinstance(atom, ir.Expr) for atom in gap.atoms):
            return None
        if not self.decide(self.b.apply("equal", self.value(gap), 0)):
            return False
        alone = [atom for atom in gap.atoms if gap.coefficient(atom).constant in (1, -1)]
        if alone:
            atom = max(alone, key=lambda a: (not isinstance(a, formulas.Extent), self._seen[a]))
            meaning = {atom: affine.atom(atom) - gap * gap.coefficient(atom)}
            self._equal = {key: form.substitute(meaning) for key, form in self._equal.items()}
            self._equal |= meaning
            self._simplest.clear()
        return True

    def constants(self, shape: Sequence[Any], most: int = ROW) -> tuple[int, ...] | None:
        """The extents as constants, if none is past `most`."""
        extents = [*map(self.simplified, shape)]
        if any(isinstance(n, Computed) for n in extents):
            return None
        if not all(self.at_most(n, most) for n in sorted(extents, key=self.example, reverse=True)):
            return None
        known = tuple(int(self.example(n)) for n in extents)
        for extent, value in zip(extents, known, strict=True):
            self.equal(extent, value)
        return known

    def held(self, value: Any, hint: str) -> Any:
        """An integer in its simplest form, with a variable for it unless it is a plain sum."""
        value = self.simplified(self.b.hold(value, hint))
        if is_literal(value) or isinstance(value, Host):
            return value
        if all(isinstance(a, ir.Var) or not isinstance(a, ir.Expr) for a in self.form(value).atoms):
            return value
        return self.b.remember(value.expr, lambda: self.b.hold(value, hint))

    def index(self, var: ir.Var) -> Computed:
        """Of a loop that counts from 0."""
        return Computed(var, WIDE_INT, bounds=NATURAL)
