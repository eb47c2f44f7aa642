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
    """Declares an array that the unit only reads: `x: accel.Array = accel.input("B N")`.

    An ndarray or a number that it is given is copied. An Array, such as another unit's output, is
    linked, so that each run sees its latest values. Reading the port gives an Array.

    Args:
        shape: The names of its dimensions, each of which has one length throughout the unit: "B N",
            "B 3", "B ..." for any further axes, "" for one element, or with a setting, as in
            "B features". It may also be a function of the unit that returns a tuple.
        dtype: A dtype, a tuple of them, or the name of a port or setting whose dtype it shares.
            The default is any float.
        within: The half-open range of valid values, such as `(0, "C")`, where a string names a
            dimension or a setting. Conformance draws from it, and the mode "debug" enforces it.
        optional: Whether it may be None. Annotate such a port as `accel.OptionalArray`.
        many: Whether it takes a list of arrays, in which a dimension named `_` may differ.
            Annotate such a port as `accel.ArrayList`.
    """
    return _field(Port("input", shape, dtype, within, optional, many))


def output(shape: Shape, dtype: Any = None, *, each: str | None = None) -> Any:
    """Declares an array that every run fills anew. Its values are undefined before the first.

    It is one Array from the unit's construction on, so other units can be linked to it at once.
    To have the unit fill an Array of yours, pass that to the constructor.

    Args:
        shape: As for `input`. A function may return None, if the settings leave the port unused.
        dtype: As for `input`. The default is the first input's.
        each: The name of an earlier input that takes `many`. The port is then a tuple with an array
            for each of that input's, and `shape` is a function that returns a list of shapes.
    """
    return _field(Port("output", shape, dtype, many=each is not None, each=each))


def state(shape: Shape, dtype: Any = None, *, init: Any = 0, within: Within | None = None) -> Any:
    """Declares an array that is kept between runs, cloned and saved.

    An ndarray that it is given is its first value. An Array is shared, and never initialised again.

    Args:
        shape: As for `output`.
        dtype: As for `output`.
        init: Its first value: a number, an ndarray, or a function that returns one. That may take
            any of `unit`, `shape`, `dtype` and `rng`, a NumPy generator that is seeded from the
            unit's `random_seed`.
        within: As for `input`.
    """
    return _field(Port("state", shape, dtype, within, init=init))


def parameter(shape: Shape, dtype: Any = None, *, init: Any = 0) -> Any:
    """Declares `state` that is trainable. The arguments are those of `state`.

    `Unit.parameters` lists it, and the gradient unit has an output for it.
    """
    return _field(Port("parameter", shape, dtype, init=init))


def counter(start: int = 0) -> Any:
    """Declares an integer on the host that begins at `start`, and is cloned and saved.

    It is for `on_run`. Changing it does not call `steps` again, so they must not depend on it.
    """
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
