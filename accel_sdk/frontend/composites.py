"""The values of a kernel that are made of several numbers."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.checks import spell_array


@attrs.frozen
class Complex:
    """Two floats of one type."""

    real: Any
    imag: Any


class Listed(tuple[Any, ...]):
    """A list, which a kernel cannot change. It differs from a tuple only as an index."""


class Position(tuple[Any, ...]):
    """The target of a loop over several axes. Inside an index, it stands for its items."""


class Struct(tuple[Any, ...]):
    """The fields of a named tuple, a dataclass or an attrs class."""

    kind: type

    @classmethod
    def of(cls, kind: type, items: Iterable[Any]) -> Struct:
        made = cls(items)
        made.kind = kind
        return made


def field_names(kind: type) -> tuple[str, ...] | None:
    """None unless it is a kind of struct."""
    if attrs.has(kind):
        return tuple(attrs.fields_dict(kind))
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def like(original: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple, a list or a struct of the same kind."""
    if isinstance(original, Struct):
        return Struct.of(original.kind, items)
    if kind := field_names(type(original)) and type(original):
        return Struct.of(kind, items)
    return type(original)(items) if isinstance(original, Listed | Position) else tuple(items)


def mapped(value: Any, convert: Callable[[Any], Any], leaves: Any = ()) -> Any:
    """A plain tuple, list or struct of the same kind, with each of its parts converted.

    Instances of `leaves` are not taken apart.
    """
    kind = list if type(value) is Listed else value.kind if type(value) is Struct else type(value)
    if kind in (tuple, list, Position):
        return (list if kind is list else tuple)(mapped(item, convert, leaves) for item in value)
    if isinstance(value, leaves) or (names := field_names(kind)) is None:
        return convert(value)
    given = value if isinstance(value, tuple) else (getattr(value, name) for name in names)
    items = [mapped(item, convert, leaves) for item in given]
    if issubclass(kind, tuple):
        return kind._make(items)  # type: ignore[attr-defined]
    made: Any = object.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(made, name, item)
    return made


class ArrayValue(abc.ABC):
    """An array as the translator holds it: a shape, and a function from indices to a number."""

    name = "an array"
    dtype: ir.DType
    born: int  # when it came into being, by the translator's clock
    sources: frozenset[Any]  # the arrays with memory that its elements come from
    cost = 1  # roughly, the operations that an element takes
    uses = 0  # as an operand of other arrays

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[Any, ...]: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def label(self) -> str:
        """How a message refers to it."""
        return spell_array("" if self.name == ArrayValue.name else self.name)

    @property
    def root(self) -> Any:
        """The array whose elements it shows, which is itself unless it is a view."""
        return self

    @property
    def operands(self) -> tuple[ArrayValue, ...]:
        return ()

    @property
    def signature(self) -> Any:
        """Equal only for arrays that are sure to have the same elements."""
        return self

    def is_guarded(self, axis: int) -> bool:
        """Whether an index past this axis is also past the memory, where a guard will catch it."""
        return False

    @abc.abstractmethod
    def read(self, index: tuple[Any, ...], site: ir.Site | None = None) -> Any: ...

    @abc.abstractmethod
    def write(self, index: tuple[Any, ...], value: Any, site: ir.Site | None = None) -> None:
        """With the `site` of a read, it is an update of that element."""


def arrays_in(value: Any) -> Iterator[ArrayValue]:
    if isinstance(value, ArrayValue):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from arrays_in(item)
