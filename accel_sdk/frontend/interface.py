"""What the host does for a kernel besides launching it: memory, results and printed lines."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.formulas import Formula
from accel_sdk.ir.tree import Private, Traits, private_node


@attrs.frozen(eq=False)
class Allocation:
    """A dense array that is passed after the author's arguments. Only a constant has `data`."""

    name: str
    dtype: ir.DType
    shape: tuple[Formula, ...]
    data: np.ndarray[Any, Any] | None = None


@attrs.frozen
class ReturnedNumber:
    array: str


@attrs.frozen
class ReturnedArray:
    """If the device decides its shape, it is the first `lengths` of `array`."""

    array: str
    lengths: tuple[ReturnedNumber, ...] = ()


class Opaque(Protocol):
    """What a step needs of the kernel that it runs. An opaque one is a function of ndarrays."""

    name: str
    function: Callable[..., Any]
    writes: frozenset[str]
    implementations: dict[str, list[Callable[..., Any]]]

    def implementations_for(self, device: Any) -> list[Callable[..., Any]]: ...

    def apply(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any: ...

    def __hash__(self) -> int: ...


@attrs.define(eq=False)
class HostFunction:
    """Does the work of one of the library's routines, where the host has the arrays anyway."""

    name: str
    function: Callable[..., Any]
    writes: frozenset[str]
    implementations: dict[str, list[Callable[..., Any]]] = attrs.Factory(dict)

    def implementations_for(self, device: Any) -> list[Callable[..., Any]]:
        return self.implementations.get(device.backend, [])

    def apply(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        return function(**arguments)


@private_node(Traits())
@attrs.frozen(eq=False)
class HostCall(Private):
    """A step of its own, between two parts of a kernel."""

    callee: Opaque
    memory: Mapping[str, ir.Array]  # by parameter
    scalars: Mapping[str, Formula]
    line: str

    @property
    def arrays(self) -> dict[str, str]:
        return {parameter: array.name for parameter, array in self.memory.items()}

    @property
    def written(self) -> list[ir.Array]:
        return [array for name, array in self.memory.items() if name in self.callee.writes]


@attrs.frozen
class Field:
    """A number in a printed line, which lies in a `column` of one of the log's arrays."""

    column: int
    dtype: ir.DType
    is_weak: bool


@attrs.frozen(eq=False)
class Log:
    """The names of the arrays that `print` fills. `integers` starts each row with a line's number.

    A line is a function that takes a way to read its fields, and gives its text.
    """

    count: str
    integers: str
    floats: str | None
    lines: tuple[Callable[[Callable[[Field], Any]], str], ...]


@attrs.frozen(eq=False)
class Interface:
    allocations: tuple[Allocation, ...] = ()
    result: Any = None  # tuples and structs of what is returned, and constants
    outputs: frozenset[str] = frozenset()  # the allocations that it names
    numbers: frozenset[str] = frozenset()  # and those of them that stand for numbers
    log: Log | None = None
