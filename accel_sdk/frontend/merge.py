"""Values that are assigned on several paths, and the one type that each then needs."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from accel_sdk import ir
from accel_sdk.frontend import advice, complex_numbers, numbers
from accel_sdk.frontend.arrays.elementwise import is_scalar
from accel_sdk.frontend.arrays.merging import ArrayMerge
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.composites import ArrayValue, Complex, Listed, arrays_in, like
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import INT, UNSIGNED, Type, hull
from accel_sdk.frontend.symbolic import Computed, bounds_of, describe

Path = tuple[int, ...]
Sharing = Callable[[ArrayValue], bool]
"""Whether an array can still be reached other than through the value that is being merged."""


def sharing(values: Iterable[Any], began: int) -> Sharing:
    """True of the arrays that are older than `began`, or that `values` show more than once."""
    roots = [array.root for array in arrays_in(tuple(values))]
    return lambda array: array.root.born < began or roots.count(array.root) > 1


class Merge:
    """A value that is assigned on several paths, which parted at the time `began`: a variable, an
    array, or a tuple of them.

    Its type must cover assignments that have not been read yet. When one changes the type, the
    translation starts again from the new one.
    """

    def __init__(self, w: Workspace, key: Hashable, hint: str, began: int) -> None:
        self.w, self.builder, self.key, self.hint, self.began = w, w.b, key, hint, began
        self._value: Any = None
        self._first: tuple[Any, ...] = ()
        self._variables: dict[Path, ir.Var] = {}
        self._values: dict[Path, list[Any]] = defaultdict(list)
        self._arrays: dict[Path, ArrayMerge] = {}

    @property
    def is_assigned(self) -> bool:
        return bool(self._first)

    def current(self) -> Any:
        """The value, from the point where the paths have met."""

        def resolved(value: Any) -> Any:
            if isinstance(value, tuple):
                return like(value, map(resolved, value))
            return value.current() if isinstance(value, ArrayMerge) else value

        return resolved(self._value)

    def assign(
        self, value: Any, is_shared: Sharing, emit: type[ir.Let | ir.Assign] = ir.Assign
    ) -> None:
        self.prepare(value, is_shared, emit)()

    def prepare(
        self, value: Any, is_shared: Sharing, emit: type[ir.Let | ir.Assign] = ir.Assign
    ) -> Callable[[], None]:
        """Reads `value`, and gives what assigns it, so that several can be assigned at once."""
        if _has_no_axis(value) and self.builder.knows((self.key, "number")):
            value = value.read(())
        self._first = self._first or (value,)
        if _structure(value) != _structure(first := self._first[0]):
            if all(_has_no_axis(each) or is_scalar(each) for each in (first, value)):
                self.builder.learn((self.key, "number"))
                raise Retry
            if is_scalar(first) and isinstance(value, ArrayValue):  # as a total that starts at 0
                if not any(isinstance(n, Computed) for n in value.shape):
                    if not self.builder.knows((self.key, "array")):
                        self.builder.learn((self.key, "array"), (value.shape, value.dtype))
                        raise Retry
            if isinstance(first, Listed) and isinstance(value, Listed) and len(first) != len(value):
                raise Refusal(f"`{self.hint}` changes its length, but {advice.FIXED_LIST}")
            raise Refusal(
                f"`{self.hint}` is {describe(first)} at one place and {describe(value)} at "
                "another, but a branch or a loop can only give a number another number, and an "
                "array another array"
            )
        if isinstance(value, tuple | Complex):
            value = self.builder.hold(value, self.hint)
        copies: list[tuple[ArrayMerge, Any]] = []

        def read(item: Any, path: Path) -> Any:
            if isinstance(item, tuple):
                return like(item, (read(each, (*path, n)) for n, each in enumerate(item)))
            if not isinstance(item, ArrayValue):
                return item
            fresh = ArrayMerge(self.w, (self.key, path), self.hint, self.began)
            merge = self._arrays.setdefault(path, fresh)
            copies.append((merge, merge.prepared(item, is_shared(item))))
            return merge

        def finish() -> None:
            for merge, prepared in copies:
                if emit is ir.Let:
                    self.builder.emit(*merge.declarations)
                    merge.is_carried = True
                merge.assign(prepared)
            self._value = self._assign(marked, (), emit)

        marked = read(value, ())
        return finish

    def declarations(self) -> list[ir.Stmt]:
        zeros = [ir.Let(var, ir.Const(var.dtype.type(0))) for var in self._variables.values()]
        return [*zeros, *(each for array in self._arrays.values() for each in array.declarations)]

    def _assign(self, value: Any, path: Path, emit: type[ir.Let | ir.Assign]) -> Any:
        if isinstance(value, tuple):
            return like(value, (self._assign(x, (*path, n), emit) for n, x in enumerate(value)))
        if not is_scalar(value):
            return value
        builder = self.builder
        if isinstance(value, Complex) and path in self._variables:
            builder.learn((self.key, path, "complex"))
            raise Retry
        if isinstance(value, Complex) or builder.knows((self.key, path, "complex")):
            builder.learned.facts[self.key, path, "complex"] = True
            pair = complex_numbers.of(builder, *(*complex_numbers.parts(value), 0)[:2])
            return Complex(*self._assign((pair.real, pair.imag), path, emit))
        self._values[path].append(value)
        declared = self._type(path)
        if path not in self._variables:
            self._variables[path] = builder.var(self.hint, declared.dtype)
            builder.mutable.add(self._variables[path])
        builder.emit(emit(self._variables[path], builder.lower(value, declared.dtype)))
        return Computed(self._variables[path], declared, bounds=self._bounds(path, declared))

    def _bounds(self, path: Path, declared: Type) -> numbers.Bounds:
        """They are widened only once all types have settled, since most ints become NumPy's."""
        key, seen = (self.key, path), hull(*map(bounds_of, self._values[path]))
        assumed = self.builder.learned.bounds.get(key, bounds_of(self._values[path][0]))
        if numbers.is_python_int(declared) and (needed := hull(assumed, seen)) != assumed:
            if key in self.builder.learned.bounds:  # it keeps growing, as a counter does
                needed = hull(needed, numbers.NATURAL if needed[0] >= 0 else numbers.UNBOUNDED)
            self.builder.outgrown[key] = needed
        return assumed

    def _type(self, path: Path) -> Type:
        builder, values, learned = self.builder, self._values[path], self.builder.learned.types
        types = builder.operand_types(values, chosen=True)
        join = functools.partial(builder.join, what=f"`{self.hint}`")
        seen = functools.reduce(join, types, types[0])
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


def _has_no_axis(value: Any) -> bool:
    return isinstance(value, ArrayValue) and not value.ndim


def _structure(value: Any) -> Any:
    """What must be the same on every path."""
    if isinstance(value, tuple):
        return getattr(value, "kind", None), *map(_structure, value)
    return Computed if is_scalar(value) else ArrayValue if isinstance(value, ArrayValue) else value


def _are_naturals(values: list[Any]) -> bool:
    return all(getattr(v, "type", None) == UNSIGNED or bounds_of(v)[0] >= 0 for v in values)
