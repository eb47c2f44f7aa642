"""Ports: the arrays that a unit declares."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

from accel_sdk.errors import UsageError
from accel_sdk.runtime.memory.array import Array, PortValue

Shape: TypeAlias = str | Callable[[Any], Sequence[Any] | None]
Within: TypeAlias = tuple[float | str, float | str]
Role: TypeAlias = Literal["input", "output", "state", "parameter"]

_PORT, _COUNTER = "accel_sdk.port", "accel_sdk.counter"


@attrs.frozen
class Port:
    role: Role
    shape: Shape = attrs.field()
    dtype: Any = None
    within: Within | None = None
    optional: bool = False
    many: bool = False
    init: Any = 0
    each: str | None = None

    @shape.validator
    def _check(self, _: object, shape: object) -> None:
        if callable(shape):
            return
        names = shape.split() if isinstance(shape, str) else ["?"]
        if names.count("...") > 1 or not all(re.fullmatch(r"\w+|\.\.\.", name) for name in names):
            raise UsageError(
                f'{shape!r} is not a port\'s shape: name its dimensions, as in "B N", "B 3" or '
                '"B ...", or give a function of the unit'
            )

    @property
    def kept(self) -> bool:
        """Whether its contents last from run to run."""
        return self.role in ("state", "parameter")


class OptionalArray:
    """For type checkers, the annotation of an input that is `optional`.

    It reads as `Array | None`, but the unit's constructor also takes an ndarray for it.
    """

    if TYPE_CHECKING:

        def __get__(self, unit: object, owner: object) -> Array | None: ...
        def __set__(self, unit: object, value: PortValue | None) -> None: ...


class ArrayList:
    """For type checkers, the annotation of an input that takes `many`.

    It reads as a tuple of Arrays, and takes any sequence of Arrays and ndarrays.
    """

    if TYPE_CHECKING:

        def __get__(self, unit: object, owner: object) -> tuple[Array, ...]: ...
        def __set__(self, unit: object, value: Sequence[PortValue]) -> None: ...


def any_shape(_: object) -> None:
    """For an input that has no one shape, or whose shape something else checks."""


def _field(port: Port) -> Any:
    return attrs.field(default=None, metadata={_PORT: port})


def input(
    shape: Shape,
    dtype: Any = None,
    *,
    within: Within | None = None,
    optional: bool = False,
    many: bool = False,
) -> Any:
    """An array that the unit reads: an ndarray, which is copied, or an Array, which is linked.

    `shape` names dimensions ("B N", "B 3", "B ...", or a setting), or is a function of the unit.
    `dtype` is a dtype, a tuple of them, or the name of a port or setting; the default is any float.
    `within` is the half-open range of valid values. With `many`, the port takes a list of arrays,
    in which a dimension named `_` may differ.
    """
    return _field(Port("input", shape, dtype, within, optional, many))


def output(shape: Shape, dtype: Any = None, *, each: str | None = None) -> Any:
    """An array that every run fills. Its dtype follows the first input unless it is given.

    A `shape` function may return None, for a port that the unit's settings leave unused.
    With `each`, the name of an earlier input that takes `many`, the port is a tuple with an array
    for each of that input's, and `shape` is a function that returns a list of their shapes.
    """
    return _field(Port("output", shape, dtype, many=each is not None, each=each))


def state(shape: Shape, dtype: Any = None, *, init: Any = 0, within: Within | None = None) -> Any:
    """An array that is kept between runs, cloned and saved.

    `init` is applied once. It is a scalar, an ndarray, or a function that returns one, and that may
    take any of `unit`, `shape`, `dtype` and `rng`, a generator seeded from the unit's name.
    """
    return _field(Port("state", shape, dtype, within, init=init))


def parameter(shape: Shape, dtype: Any = None, *, init: Any = 0) -> Any:
    """Trainable `state`."""
    return _field(Port("parameter", shape, dtype, init=init))


def counter(start: int = 0) -> Any:
    """An integer of host state, for `on_run`: cloned and saved, but of no concern to `steps`."""
    return attrs.field(default=start, metadata={_COUNTER: True})


@attrs.frozen
class Fields:
    """A unit class's declarations, by name."""

    all: Mapping[str, attrs.Attribute[Any]]
    ports: Mapping[str, Port]
    counters: tuple[str, ...]
    settings: tuple[str, ...]
    inputs: tuple[str, ...]


_fields: dict[type, Fields] = {}  # mypy takes no unit class for a key of `functools.cache`


def fields(cls: type) -> Fields:
    return _fields.get(cls) or _fields.setdefault(cls, _declared(cls))


def _declared(cls: type) -> Fields:
    declared = attrs.fields_dict(cls)
    ports = {
        name: field.metadata[_PORT] for name, field in declared.items() if _PORT in field.metadata
    }
    counters = tuple(name for name, field in declared.items() if _COUNTER in field.metadata)
    rest = (name for name, field in declared.items() if field.init and name != "name")
    settings = tuple(name for name in rest if name not in (*ports, *counters))
    inputs = tuple(name for name, port in ports.items() if port.role == "input")
    return Fields(declared, ports, counters, settings, inputs)
