"""What a schedule gives a backend: source to build, and a way to bind each program in it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import attrs

from accel_sdk import ir
from accel_sdk.protocols import Driver, Launch, View


class Launcher(Protocol):
    """A backend's way to launch what it has built."""

    def __call__(self, entry: str, arguments: Sequence[Any], groups: int, size: int, /) -> Launch:
        """Binds an entry point of the built module to buffers and NumPy scalars."""


class Scheduled(Protocol):
    """One program of a module. It knows its entry points, and their sizes and arguments."""

    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch: ...


@attrs.frozen
class Module:
    """Source for one build, and its programs in the order given."""

    source: str
    programs: Sequence[Scheduled]


class Schedule(Protocol):
    """Turns programs into C for one kind of device."""

    def generate(self, programs: Sequence[ir.Program]) -> Module: ...
