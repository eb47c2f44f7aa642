"""What a schedule gives a backend: source to build, and a way to bind each program in it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.protocols import Driver, Launch, Slot, View


class Launcher(Protocol):
    """A function, which the backend supplies, that prepares one launch of the code it has built."""

    def __call__(self, entry: str, arguments: Sequence[Any], groups: int, size: int, /) -> Launch:
        """Returns a `Launch` that runs the entry point named `entry`. Nothing runs yet.

        `arguments` are in the order of its parameters. Each is one of the driver's buffers, a NumPy
        scalar, `None` for scratch memory that is not needed, or a `Slot` if the driver is
        `Preparing`. The launch has `groups` work-groups, each of `size` work-items.
        """


class Scheduled(Protocol):
    """One program of a `Module`, which may take several launches of several entry points."""

    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch:
        """Returns one `Launch` that runs the whole program. Call it from the driver's own `bind`.

        `views` and `uniforms` are as the driver was given them. It sizes the work, gets any
        scratch memory from `driver`, and calls `launcher` for each launch that it needs.
        """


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
    """What a schedule's `generate` returns."""

    source: str
    """The text to compile, in one piece, with the entry points of all the programs."""
    programs: Sequence[Scheduled]
    """One for each program that `generate` was given, in the same order."""


class Schedule(Protocol):
    """Turns programs into source for one kind of device, as `CpuSchedule` and `GpuSchedule` do."""

    def generate(self, programs: Sequence[ir.Program]) -> Module:
        """The source of these programs, and a way to bind each. It compiles nothing."""
