"""Values that are assigned on several paths, and the one type that each then needs."""

import functools
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from accel_sdk import ir
from accel_sdk.frontend import numbers
from accel_sdk.frontend.builder import Builder, Computed, Retry, bounds_of, describe, is_number
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import INT, UNSIGNED, Type, hull


class Merge:
    """A value that is assigned on several paths: a variable, or a tuple of them.

    Its type must cover assignments that have not been read yet. When one changes the type, the
    translation starts again from the new one.
    """

    def __init__(self, builder: Builder, key: Hashable, hint: str) -> None:
        self.builder, self.key, self.hint = builder, key, hint
        self.value: Any = None
        self._variables: dict[tuple[int, ...], ir.Var] = {}
        self._values: dict[tuple[int, ...], list[Any]] = defaultdict(list)
        self._assigned = False

    def assign(self, value: Any, emit: type[ir.Let | ir.Assign] = ir.Assign) -> None:
        if self._assigned and _structure(value) != _structure(self.value):
            if isinstance(value, ir.Array) and isinstance(self.value, ir.Array):
                raise Refusal(
                    f"`{self.hint}` names one array here and another before: a loop or a branch "
                    "cannot swap arrays, so write out both steps, or swap them between calls"
                )
            raise Refusal(
                f"`{self.hint}` is {describe(self.value)} on one path and {describe(value)} on "
                "another: only numbers can depend on a branch or a loop"
            )
        self._assigned = True
        self.value = self._assign(value, (), emit)

    def declarations(self) -> list[ir.Stmt]:
        return [ir.Let(var, ir.Const(var.dtype.type(0))) for var in self._variables.values()]

    def _assign(self, value: Any, path: tuple[int, ...], emit: type[ir.Let | ir.Assign]) -> Any:
        if isinstance(value, tuple):
            return tuple(self._assign(item, (*path, n), emit) for n, item in enumerate(value))
        if _structure(value) is not Computed:
            return value
        builder = self.builder
        self._values[path].append(value)
        declared = self._type(path)
        if path not in self._variables:
            self._variables[path] = builder.var(self.hint, declared.dtype)
            builder.mutable.add(self._variables[path])
        builder.emit(emit(self._variables[path], builder.lower(value, declared.dtype)))
        return Computed(self._variables[path], declared, bounds=self._bounds(path, declared))

    def _bounds(self, path: tuple[int, ...], declared: Type) -> numbers.Bounds:
        """They are widened only once all types have settled, since most ints become NumPy's."""
        key, seen = (self.key, path), hull(*map(bounds_of, self._values[path]))
        assumed = self.builder.learned.bounds.get(key, bounds_of(self._values[path][0]))
        if numbers.is_python_int(declared) and (needed := hull(assumed, seen)) != assumed:
            if key in self.builder.learned.bounds:  # it keeps growing, as a counter does
                needed = hull(needed, numbers.NATURAL if needed[0] >= 0 else numbers.UNBOUNDED)
            self.builder.outgrown[key] = needed
        return assumed

    def _type(self, path: tuple[int, ...]) -> Type:
        builder, values, learned = self.builder, self._values[path], self.builder.learned.types
        types = builder.operand_types(values, chosen=True)
        seen = functools.reduce(builder.join, types, types[0])
        declared = learned.setdefault((self.key, path), seen)
        if not seen.weak and not declared.wide:
            needed = seen
        elif {seen, declared} == {INT, UNSIGNED} and _are_naturals(values):
            needed = UNSIGNED
        else:
            needed = numbers.promote([declared, seen], builder.real)
        if needed == declared:
            return declared
        learned[self.key, path] = needed
        raise Retry


def _structure(value: Any) -> Any:
    """What must be the same on every path."""
    if isinstance(value, tuple):
        return tuple(map(_structure, value))
    return Computed if is_number(value) else value


def _are_naturals(values: list[Any]) -> bool:
    return all(getattr(v, "type", None) == UNSIGNED or bounds_of(v)[0] >= 0 for v in values)
