"""Checks the arrays that a unit was given, and infers the shapes and dtypes of those it makes."""

import operator
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, DTypeError, ShapeError, StateError
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import as_dtype, as_shape
from accel_sdk.unit.declare.base import BaseUnit
from accel_sdk.unit.declare.ports import Port, fields

_FLOATS = tuple(dtype for dtype in ir.DTYPES if dtype.kind == "f")


class Dimensions:
    """The extents that one unit's named dimensions have taken, and which port gave each."""

    def __init__(self, unit: BaseUnit) -> None:
        self.unit, self.fields = unit, fields(type(unit))
        self.extents: dict[str, tuple[int, ...]] = {}
        self.givers: dict[str, tuple[str, Array]] = {}

    def describe(self, name: str, array: Array) -> str:
        own = f"{self.unit.name}.{name}"
        return own if array.label in ("", own) else f"{own} (which is {array.label})"

    def _known(self, dimension: str) -> tuple[int, ...] | None:
        if dimension.isdigit():
            return (int(dimension),)
        if dimension in self.extents:
            return self.extents[dimension]
        value = getattr(self.unit, dimension, None) if dimension not in self.fields.ports else None
        if value is None or callable(value):
            return None
        return as_shape(value)

    def _has(self, name: str, array: Array) -> str:
        return f"{self.describe(name, array)} has shape {array.shape}"

    def _misfit(self, name: str, port: Port, array: Array, dimension: str = "") -> ShapeError:
        reason = ""
        if dimension in self.givers:
            reason = f": {dimension} differs, as {self._has(*self.givers[dimension])}"
        elif dimension and not dimension.isdigit():
            value = getattr(self.unit, dimension)
            reason = f": {dimension} differs, as {self.unit.name}.{dimension} is {value}"
        return ShapeError(f'{self._has(name, array)}, which does not fit "{port.shape}"{reason}')

    def match(self, name: str, port: Port, array: Array) -> None:
        """Checks a given array, and learns what it says of the dimensions."""
        if array.placement is None:
            raise StateError(
                f"{self.describe(name, array)} has no shape yet: `init` the unit that makes it "
                "first, or list both in a Workflow"
            )
        _, dtype, shape, _, _ = array.placement
        if dtype not in (allowed := self.dtypes(port)):
            reason = f", like {self.unit.name}.{port.dtype}" * self._is_field(port.dtype)
            raise DTypeError(
                f"{self.describe(name, array)} is {array.dtype}, but must be "
                f"{' or '.join(dtype.name for dtype in allowed)}{reason}"
            )
        if callable(port.shape):
            if (wanted := self.shape(name, port)) not in (None, shape):
                raise ShapeError(f"{self._has(name, array)}, but must have {wanted}")
            return
        if port.many and array.dtype != (first := getattr(self.unit, name)[0]).dtype:
            raise DTypeError(
                f"{self.describe(name, array)} is {array.dtype}, unlike "
                f"{self.describe(name, first)}, which is {first.dtype}"
            )
        dimensions = port.shape.split()
        ranks = [0 if d == "..." else len(self._known(d) or "1") for d in dimensions]
        spare, at = len(shape) - sum(ranks), 0
        if spare < 0 or (spare and "..." not in dimensions):
            raise self._misfit(name, port, array)
        for dimension, rank in zip(dimensions, ranks, strict=True):
            extents = shape[at : (at := at + (spare if dimension == "..." else rank))]
            if (wanted := self._known(dimension)) is None and dimension != "_":
                self.extents[dimension], self.givers[dimension] = extents, (name, array)
            elif wanted is not None and wanted != extents:
                raise self._misfit(name, port, array, dimension)

    def shape(self, name: str, port: Port, position: int | None = None) -> tuple[int, ...] | None:
        if callable(port.shape):
            if (shape := port.shape(self.unit)) is None:
                return None
            if position is not None and len(shape) != (count := len(getattr(self.unit, name))):
                raise ShapeError(
                    f"{self.unit.name} was made for {count} `{port.each}`, not {len(shape)}: "
                    "make a new unit"
                )
            return as_shape(shape if position is None else shape[position])
        parts = [self._known(dimension) for dimension in port.shape.split()]
        if None in parts:
            unknown = port.shape.split()[parts.index(None)]
            raise ShapeError(
                f'{self.unit.name}.{name} has shape "{port.shape}", but no input or setting '
                f"gives {unknown}"
            )
        return tuple(extent for part in parts for extent in part or ())

    def _is_field(self, dtype: Any) -> bool:
        return isinstance(dtype, str) and dtype in self.fields.all

    def dtypes(self, port: Port) -> tuple[ir.DType, ...]:
        """Those that a port takes, with the one that it makes first."""
        dtype = port.dtype
        if self._is_field(dtype):
            dtype = _dtype_of(getattr(self.unit, dtype))
        elif callable(dtype) and not isinstance(dtype, type):
            dtype = dtype(self.unit)
        if dtype is not None and not isinstance(dtype, tuple):
            return (as_dtype(dtype),)
        if port.role == "input":
            return tuple(map(as_dtype, dtype)) if dtype else _FLOATS
        first = None
        for name in self.fields.inputs:
            if (value := getattr(self.unit, name)) is not None:
                first = _dtype_of(value)
                break
        if dtype is None:
            return (np.dtype(np.float32), *ir.DTYPES) if first is None else (as_dtype(first),)
        options = map(as_dtype, dtype)
        return tuple(sorted(options, key=lambda option: first is None or option != first))

    def bounds(self, port: Port) -> tuple[Any, Any] | None:
        """The half-open range of a port's valid values."""
        if port.within is None:
            return None
        low, high = (self._bound(end) if isinstance(end, str) else end for end in port.within)
        return low, high

    def _bound(self, name: str) -> Any:
        if name in self.extents:
            return operator.index(*self.extents[name])
        try:
            return getattr(self.unit, name)
        except AttributeError:
            raise ArgumentError(f"{self.unit.name} has no dimension or setting `{name}`") from None


def _dtype_of(value: Any) -> Any:
    value = value[0] if isinstance(value, tuple) and value else value
    if isinstance(value, Array):
        return None if value.placement is None else value.placement.dtype
    return value
