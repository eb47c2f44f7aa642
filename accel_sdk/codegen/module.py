"""What a schedule gives a backend: source to build, and a way to bind each program in it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.protocols import Driver, Launch, Slot, View


class Launcher(Protocol):
    """A backend's way to launch what it has built."""

    def __call__(self, entry: str, arguments: Sequence[Any], groups: int, size: int, /) -> Launch:
        """Binds an entry point of the built module to buffers, NumPy scalars and any `Slot`s."""


class Scheduled(Protocol):
    """One program of a module. It knows its entry points, and their sizes and arguments."""

    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch: ...


@attrs.frozen
class Signature:
    """An entry point's first parameters: each array's buffer, offset and strides, then uniforms."""

    arrays: tuple[ir.Array, ...]
    uniforms: tuple[ir.Uniform, ...]

    def arguments(self, views: Sequence[View], uniforms: Mapping[str, Any]) -> list[Any]:
        arguments: list[Any] = []
        for array, view in zip(self.arrays, views, strict=True):
            if array.space == "texture":
                arguments += view.buffer
                continue
            offset: Any = view.offset
            strides = [*map(np.int64, view.strides)]
            if array.unit_axis is not None:
                del strides[array.unit_axis]
            arguments += view.buffer, offset if type(offset) is Slot else np.int64(offset), *strides
        return arguments + [uniforms[uniform.name] for uniform in self.uniforms]


@attrs.frozen
class Module:
    """Source for one build, and its programs in the order given."""

    source: str
    programs: Sequence[Scheduled]


class Schedule(Protocol):
    """Turns programs into C for one kind of device."""

    def generate(self, programs: Sequence[ir.Program]) -> Module: ...
