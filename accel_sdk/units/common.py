"""What several units need."""

import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, Literal, TypeAlias, TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_sdk.ir.analysis import tracing
from accel_sdk.unit.declare.base import state_of

Filling: TypeAlias = Literal["uniform", "gaussian", "constant"]
Host: TypeAlias = NDArray[Any]
Results: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]
Steps: TypeAlias = Iterator[accel.Step]
A = TypeVar("A", accel.Array, Host)

INTEGERS = tuple(map(np.dtype, ["i4", "i8", "i2", "i1", "u1", "u2", "u4", "u8"]))
FLOATS = tuple(map(np.dtype, ["f4", "f8", "f2"]))
NUMBERS = FLOATS + INTEGERS
ANYTHING = (*NUMBERS, np.dtype(bool))

as_float = tracing.as_float  # unlike `float`, it leaves a changed setting its quick way to a plan


def must(wanted: str, holds: Callable[[Any], bool]) -> Callable[..., None]:
    """A validator of a setting, which says what is `wanted` of a value that fails."""

    def check(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
        if not holds(value):
            raise ValueError(f"`{field.name}` takes {wanted}, not {value!r}")

    return check


def _is_shard(value: Any) -> bool:
    are_whole = all(isinstance(n, int | np.integer) for n in value)
    return len(value) == 2 and are_whole and 0 <= value[0] < value[1]


valid_shard = must("(rank, ranks) with 0 <= rank < ranks", _is_shard)


def given(unit: accel.Unit, name: str) -> bool:
    """Whether a state port holds what the caller passed, and not what the unit made for itself."""
    state = state_of(unit)
    return state.own.get(name) is not getattr(unit, name) or name in state.preset


def counter(most: int) -> type[np.signedinteger[Any]]:
    """The dtype for atomics that count up to `most`. Some GPUs have no atomics of 64 bits."""
    return np.int32 if most < 2**31 else np.int64


def widened(array: accel.Array) -> np.dtype[Any]:
    """The dtype for what adds up over many runs, which float16 would soon overflow or round off."""
    return np.promote_types(array.dtype, np.float32)


def fill(filling: Filling, scale: float, shape: Shape, rng: np.random.Generator) -> Host:
    """Uniform within ±`scale`, normal with that deviation and clipped at 5, or all `scale`."""
    if filling == "uniform":
        return scale * rng.uniform(-1, 1, shape)
    if filling == "gaussian":
        return np.asarray(scale * rng.standard_normal(shape).clip(-5, 5))
    return np.full(shape, scale)


def as_rows(array: A) -> A:
    """With one row for each sample. Of an Array, it is always a view."""
    return array.reshape(array.shape[0], math.prod(array.shape[1:]))


def viewed(
    unit: accel.Unit, array: accel.Array, *shape: int
) -> Generator[accel.Step, None, accel.Array]:
    """An input in another shape, by way of a copy if its strides allow no view."""
    try:
        return array.reshape(shape)
    except accel.ShapeError:
        dense = unit.scratch(array.shape, array.dtype)
    yield accel.copy.bind(array, dense)
    return dense.reshape(shape)


def rows(unit: accel.Unit, array: accel.Array) -> Generator[accel.Step, None, accel.Array]:
    """An input with one row for each sample."""
    return viewed(unit, array, array.shape[0], math.prod(array.shape[1:]))
