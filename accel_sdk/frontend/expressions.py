"""Python expressions to numbers, arrays, tuples and constants."""

import ast
import enum
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import BoundsError, Error
from accel_sdk.frontend import (
    advice,
    calls,
    comparisons,
    complex_numbers,
    generators,
    numbers,
    other_languages,
)
from accel_sdk.frontend.arrays import creation, elementwise, indexing, reductions, table
from accel_sdk.frontend.calls import Method
from accel_sdk.frontend.composites import ArrayValue, Listed, Struct, arrays_in, field_names, like
from accel_sdk.frontend.frame import Closure, Frame, Unusable
from accel_sdk.frontend.functions import flatten
from accel_sdk.frontend.limits import MAX_TERMS, MAX_VALUE, Refusal
from accel_sdk.frontend.merge import sharing
from accel_sdk.frontend.numbers import FLOAT, INT, TRUTH
from accel_sdk.frontend.source import MISSING, nested
from accel_sdk.frontend.symbolic import Computed, Host, describe, is_literal, is_number
from accel_sdk.frontend.syntax import has_negated_exponent

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
    ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift", ast.RShift: "right_shift", ast.USub: "negative", ast.Invert: "invert",
}  # fmt: skip
_Arm: TypeAlias = Callable[[], Any]  # translates it


class Expressions(Frame):
    def value(self, node: ast.expr) -> Any:
        with self.at(node):
            return self.imported(self._counted(node))

    def _owner(self, node: ast.expr) -> Any:
        """A global array or list stays as it is, as one item of it may be all that is read."""
        with self.at(node):
            return self._counted(node)

    def _counted(self, node: ast.expr) -> Any:
        self.context.terms += 1
        if self.context.terms > MAX_TERMS:
            raise Refusal(
                "this kernel is too long: with its helpers written out it may have at most "
                f"{MAX_TERMS} terms (names, constants and operations), so use loops, or split it up"
            )
        return self._value(node)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self.name(name)
            case ast.Tuple(items):
                return calls.values(self, items)
            case ast.List(items):
                return Listed(calls.values(self, items))
            case ast.ListComp() | ast.GeneratorExp():
                return Listed(generators.written_out(self, node))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.value(part) for part in (lower, upper, step)))
            case ast.Attribute(owner, name):
                if name in other_languages.THREAD_INDICES:
                    self._refuse_other_language(node)
                return self._attribute(self._owner(owner), name)
            case ast.Subscript(owner, index):
                return self.element(self._owner(owner), self.value(index), self.b.site())
            case ast.UnaryOp(ast.Not(), operand):
                return comparisons.negate(self.b, self.test(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                if isinstance(value := self.value(operand), ArrayValue):
                    return self.w.copy(value)
                is_truth = self.b.type(complex_numbers.parts(value)[0]) == TRUTH
                return self.b.cast(value, INT) if is_truth else value
            case ast.UnaryOp(op, operand):
                return elementwise.primitive(self.w, OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(left, op, right):
                return self.binary(op, self.value(left), right)
            case ast.Compare(left):
                return self._chain(node, self.value(left), 0)
            case ast.BoolOp():
                return self._logic(node, 0, self.value)
            case ast.IfExp(test, then, otherwise):
                yes, no = (functools.partial(self.value, arm) for arm in (then, otherwise))
                return self._choose(node, self.test(test), yes, no)
            case ast.Lambda():
                return self.closure(node)
            case ast.Call():
                try:
                    return calls.call(self, node)
                except (Refusal, Error):
                    self._refuse_other_language(node.func)
                    raise
        raise advice.unsupported(node)

    def _refuse_other_language(self, node: ast.expr) -> None:
        """If it names something of Numba, Warp or Taichi, whose insides would only puzzle."""
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name) and root.id not in {*self.names, *self.source.locals}:
            if text := other_languages.advice(ast.unparse(node), self.source.lookup(root.id)):
                raise Refusal(text) from None

    def test(self, node: ast.expr) -> Any:
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return self._logic(node, 0, self.test)
            return self.b.truth(self.value(node))

    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        defaults = self.b.hold(tuple(map(self.value, node.args.defaults)), "default")
        return Closure(nested(self.source, node), self, defaults)

    def name(self, name: str) -> Any:
        if isinstance(value := self.names.get(name, MISSING), Unusable):
            raise Refusal(value.reason)
        if value is MISSING and name in self.source.locals:
            raise Refusal(f"`{name}` is read before it is assigned")
        if value is MISSING and isinstance(self.outer, Expressions):
            return self.outer.name(name)
        if value is MISSING:
            value = self.watch(functools.partial(self.source.lookup, name))
        if value is MISSING:
            raise Refusal(advice.undefined(name))
        return value

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, np.ndarray) and name not in ("shape", "size", "ndim", "dtype"):
            owner = self.imported(owner)
        if isinstance(owner, complex | np.complexfloating):
            owner = self.imported(owner)
        is_numeric = isinstance(owner, ArrayValue) or elementwise.is_scalar(owner)
        if is_numeric and name in table.METHODS:
            return Method(table.METHODS[name], owner)
        if is_numeric and not numbers.is_number(owner):
            return table.attribute(self.w, owner, name)
        if isinstance(owner, np.ufunc) and name in table.UFUNC_METHODS:
            return Method(table.UFUNC_METHODS[name], owner)
        if isinstance(owner, Listed | list):
            raise Refusal(advice.FIXED_LIST)
        if isinstance(owner, Struct):
            if name in (names := field_names(owner.kind) or ()):
                return owner[names.index(name)]
            if name == "_replace":
                return Method(calls.replace, owner)
            member = self.watch(functools.partial(getattr, owner.kind, name))
            if isinstance(member, property):
                return calls.apply(self, member.fget, (owner,), {})
            is_method = inspect.isfunction(inspect.getattr_static(owner.kind, name))
            return Method(member, owner) if is_method else member
        if inspect.isfunction(inspect.getattr_static(type(owner), name, None)):
            return Method(self.watch(functools.partial(getattr, type(owner), name)), owner)
        return self.watch(functools.partial(getattr, owner, name))

    def element(self, owner: Any, index: Any, site: ir.Site | None = None) -> Any:
        if owner is np.mgrid or owner is np.ogrid:
            return creation.grid(self.w, index, sparse=owner is np.ogrid)
        if owner is np.r_ or owner is np.c_:
            return creation.joined(self.w, index, as_columns=owner is np.c_)
        parts = (index.start, index.stop, index.step) if isinstance(index, slice) else index
        is_plain = all(type(part) is int for part in flatten(index)) and type(index) is not Listed
        if isinstance(owner, np.ndarray) and is_plain and len(flatten(index)) == owner.ndim:
            return self.watch(functools.partial(operator.getitem, owner, index))
        if isinstance(owner, np.ndarray) or not is_literal(parts) or isinstance(index, slice):
            owner = self.imported(owner)
        if isinstance(owner, ArrayValue):
            return indexing.subscript(self.w, owner, index, site)
        if isinstance(owner, Host | Computed):
            raise Refusal(f"expected an array, not {describe(owner)}")
        if not is_literal(parts):
            return self._item(owner, index)
        if not isinstance(owner, tuple):
            if any(arrays_in(index)):
                raise Refusal(
                    f"{describe(owner)} cannot be indexed by an array: make it one, with `np.array`"
                )
            return self.watch(functools.partial(operator.getitem, owner, index))
        try:
            found = owner[index]
        except (LookupError, TypeError, ValueError) as error:
            raise Refusal(f"this cannot be read: {error}") from None
        if numbers.is_number(found) and not isinstance(found, enum.Enum):
            return numbers.cast(found, numbers.type_of(found))
        return Listed(found) if isinstance(index, slice) and type(owner) is Listed else found

    def _item(self, owner: Any, index: Any) -> Any:
        """Of a tuple, at an index that is no constant."""
        b = self.b
        if not isinstance(owner, tuple) or isinstance(index, slice):
            raise Refusal(
                f"this index is not a constant, so {describe(owner)} cannot take it: use an array"
            )
        b.unroll(index := b.hold(b.index(index, "an index"), "at"))
        if isinstance(index, Host):
            for n in range(-len(owner), len(owner)):
                if b.example(index) == n and b.decide(b.apply("equal", index, n)):
                    return owner[n]
            raise BoundsError(f"index {b.example(index)} is out of range for {len(owner)} items")
        if not owner or not all(map(elementwise.is_scalar, flatten(owner))):
            raise Refusal("a tuple takes a computed index only if it holds numbers: use an array")
        b.check_index(index, len(owner), "an index was out of range for a tuple")
        found = owner[0]
        for n, other in enumerate(owner[1:], 1):
            found = b.hold(
                complex_numbers.select(b, b.apply("equal", index, n), other, found), "item"
            )
        return found

    def binary(self, op: ast.operator, left: Any, operand: ast.expr) -> Any:
        sides = left, right = left, self.value(operand)
        if isinstance(op, ast.MatMult):
            return reductions.matmul(self.w, left, right)
        if isinstance(op, ast.Add) and isinstance(left, tuple) and isinstance(right, tuple):
            return (Listed if type(left) is Listed else tuple)(left + right)
        if isinstance(op, ast.Mult) and {type(left), type(right)} in ({tuple, int}, {Listed, int}):
            items, times = (left, right) if type(right) is int else (right, left)
            return like(items, items * min(times, MAX_VALUE + 1))
        if has_negated_exponent(op, operand) and any(isinstance(side, Computed) for side in sides):
            if all(is_number(side) and numbers.is_python_int(self.b.type(side)) for side in sides):
                right = self.b.cast(right, FLOAT)
        return elementwise.primitive(self.w, OPERATORS[type(op)], left, right)

    def _chain(self, node: ast.Compare, left: Any, n: int) -> Any:
        right = self.value(node.comparators[n])
        right = right if n + 1 == len(node.ops) else self.b.shared(right)
        holds = comparisons.compare(self.w, node.ops[n], left, right)
        if n + 1 == len(node.ops):
            return holds
        rest = functools.partial(self._chain, node, right, n + 1)
        return self._choose(node.comparators[n], self.b.truth(holds), rest, lambda: False, "both")

    def _logic(self, node: ast.BoolOp, n: int, read: Callable[[ast.expr], Any]) -> Any:
        first = read(node.values[n])
        if n + 1 == len(node.values):
            return first
        first = first if self.b.truth(first) is first else self.b.shared(first)
        truth, either = self.b.truth(first), isinstance(node.op, ast.Or)
        settled = either if truth is first else first
        rest = functools.partial(self._logic, node, n + 1, read)
        if either:
            return self._choose(node.values[n], truth, lambda: settled, rest, "holds")
        return self._choose(node.values[n], truth, rest, lambda: settled, "holds")

    def _choose(
        self, node: ast.AST, condition: Any, then: _Arm, otherwise: _Arm, hint: str = "chosen"
    ) -> Any:
        """Evaluates only the arm that `condition` picks, unless the other is harmless."""
        if is_literal(condition := self.settled(node, condition)):
            return then() if condition else otherwise()
        b, began, blocks, arms = self.b, self.w.nest.now(), [], []
        with self.branching(node, condition):
            for arm in (then, otherwise):
                with b.into() as block:
                    arms.append(arm())
                blocks.append(block)
            if all(map(is_number, arms)) and not any(blocks) and _loads(*arms) <= _loads(condition):
                return b.select(condition, *arms)
            result = self.merge(node, hint, began)
            for block, value in zip(blocks, arms, strict=True):
                with b.into(block):
                    result.assign(value, sharing([value], began))
        b.emit(*result.declarations(), ir.If(b.lower(condition, ir.BOOL), *map(tuple, blocks)))
        return result.current()


def _loads(*values: Any) -> set[ir.Load]:
    exprs = tuple(value.expr for value in values if isinstance(value, Computed))
    return set(ir.find(exprs, ir.Load))
